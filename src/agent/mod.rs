//! Agents: their definitions, their programs, and the readers of their output.

mod catalog;
mod class;
mod command;
mod compatible;
mod definition;
mod equipment;
mod first_party;
mod guidance;
mod history;
mod lookup;
mod option_files;
mod options;
mod output;
mod places;
mod program;
mod provider;
mod script;
#[cfg(test)]
mod tests;
mod tools;
mod validate;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde_json::Value;

pub use catalog::{Listing, catalog, describe, schema};
pub use class::{
    Arguments, Bridge, BridgeSetup, Connection, Done, EXEC_TOOL, Outcome, RanCommand, is_known,
    kwarg,
};
use compatible::Route;
use definition::{Definition, OptionKind, OutputFormat, Role};
pub use equipment::{McpFailure, Placed};
pub use output::under_way::{ConversationLog, calls_so_far, trajectory_so_far};
pub use places::{FILES_DIR, STATE_DIR};
pub use program::harbor;
use program::{Platform, Supply};
pub use tools::Enforcement;

use crate::model::params::ModelParams;
use crate::model::transcript::Transcript;
use crate::model::{Limit, Limits, ModelCall, Prices, ProviderChoice, ProviderFault};
use crate::problem::Problem;
use crate::record::plan::{AgentFile, ToolRequest};
use crate::record::settings::Arch;
use crate::record::trajectory::Trajectory;
use crate::sandbox::stream::{Facts, Program};
use crate::sandbox::{Libc, Payload};

/// What the user asked for.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub name: String,
    /// As typed, such as `anthropic/claude-opus-4-6`.
    pub model: Option<String>,
    /// `--ak`: keys and values as typed, split at the first `=`.
    pub options: BTreeMap<String, String>,
    pub model_params: ModelParams,
    /// The digests of the options' files when a job began.
    pub option_files: BTreeMap<String, String>,
    /// The agent reaches its provider by itself, with no gateway.
    pub direct: bool,
    pub tools: ToolRequest,
    /// The version that a job began with. It outranks the option, which may say `latest`.
    pub version: Option<String>,
    /// The agent file that a job began with. It outranks `name`.
    pub file: Option<AgentFile>,
    pub provider: ProviderChoice,
}

/// A definition with checked options.
pub struct Agent {
    definition: Definition,
    /// As typed. None for an agent that calls no model.
    model: Option<String>,
    /// Set where the model's prefix names a provider that is not in the agent's own file.
    route: Option<Route>,
    given: BTreeMap<String, Value>,
    defaults: BTreeMap<String, Value>,
    model_params: ModelParams,
    /// By option, the text of its file.
    option_files: BTreeMap<String, String>,
    direct: bool,
    tools: ToolRequest,
    /// The tool rules of the flags and of the options.
    rules: Vec<String>,
    supply: Option<Supply>,
}

/// The agent's program on this machine.
#[derive(Clone, Debug)]
pub struct Installed {
    pub version: String,
    pub payload: Payload,
}

/// What one trial adds to an agent's command.
pub struct Context<'a> {
    pub instruction: &'a str,
    pub program: Option<&'a Installed>,
    /// The task's rules, on top of those in the options.
    pub disallowed_tools: &'a [String],
    /// Given to the agent's own flags in direct mode only, since the gateway applies them otherwise.
    pub limits: Limits,
}

pub struct Invocation {
    pub program: Program,
    pub env: BTreeMap<String, String>,
    pub stdin: Vec<u8>,
    pub grace: Duration,
    /// The file in `agent/` for standard output, and for standard error unless that has its own.
    pub log: String,
    pub stderr_log: Option<String>,
}

impl Invocation {
    /// Adds arguments and variables from their templates. A script takes no arguments.
    fn add(
        &mut self,
        args: &[String],
        env: &BTreeMap<String, String>,
        fill: impl Fn(&String) -> String,
    ) {
        if let Program::Argv(words) = &mut self.program {
            words.extend(args.iter().map(&fill));
        }
        for (name, template) in env {
            self.env.insert(name.clone(), fill(template));
        }
    }
}

/// What is on disk and known once the agent has ended.
pub struct Evidence<'a> {
    /// The trial's `agent/`, with the logs and a copy of `/logs/agent`.
    pub dir: &'a Path,
    pub instruction: &'a str,
    pub version: &'a str,
    pub exit_code: Option<i32>,
    /// What the gateway saw. None in direct mode and for agents with no model.
    pub metered: Option<&'a [ModelCall]>,
    pub transcript: Option<&'a Transcript>,
    pub prices: &'a Prices,
}

/// What the agent's own output says. It is the agent's word: the gateway's outranks it.
pub struct Report {
    pub trajectory: Trajectory,
    /// The metered calls where there are any, else those that the output shows.
    pub calls: Vec<ModelCall>,
    pub ending: Ending,
    /// How many tool calls a rule or a hook refused.
    pub denied_tools: u64,
    /// How long the agent waited to repeat failed requests. For direct mode, which has no gateway.
    pub time_lost: Duration,
    /// False where the agent may have used a model that neither the gateway nor its output shows.
    pub knows_usage: bool,
    /// Whether the result of every tool call that failed says so.
    pub marks_errors: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Completed,
    Limit(Limit),
    Provider(ProviderFault),
    /// The program ended before it began the task, with this message. That is set-up, not a score.
    NeverStarted(String),
    Failed(String),
}

impl Agent {
    pub fn resolve(request: &Request) -> Result<Self, Problem> {
        let mut definition = match &request.file {
            Some(before) => Self::unchanged(before)?,
            None => Definition::named(&request.name)?,
        };
        if request.model.is_none() {
            definition.model.take_if(|model| model.optional);
        }
        Self::defined_by(definition, request)
    }

    /// Only for fetching the program of an agent that cannot run as asked. With it comes whether
    /// the agent has to be given a model.
    pub fn without_model(request: &Request) -> Result<(Self, bool), Problem> {
        let mut definition = Definition::named(&request.name)?;
        let needs_model = (definition.model.take()).is_some_and(|model| model.must_be_named());
        Ok((Self::defined_by(definition, request)?, needs_model))
    }

    fn defined_by(mut definition: Definition, request: &Request) -> Result<Self, Problem> {
        let mut typed = options_of(request, &definition)?;
        definition.configure_class(&mut typed, request.model.as_deref())?;
        let given = options::check_all(&definition, &typed)?;
        let mut defaults = BTreeMap::new();
        for (key, spec) in &definition.options {
            if let Some(typed) = &spec.default {
                defaults.insert(key.clone(), options::check(key, spec, typed)?);
            }
        }
        let model = request
            .model
            .as_deref()
            .filter(|_| definition.model.is_some());
        let mut agent = Self {
            model: model.map(|typed| typed.trim().to_owned()),
            route: None,
            model_params: match definition.model {
                Some(_) => request.model_params.clone(),
                None => ModelParams::new(),
            },
            option_files: option_files::read(&definition, &given, &request.option_files)?,
            definition,
            given,
            defaults,
            direct: request.direct,
            tools: request.tools.clone(),
            rules: Vec::new(),
            supply: None,
        };
        agent.route = agent.find_route(&request.provider)?;
        agent.check_models(&request.provider)?;
        agent.check_model_params()?;
        agent.rules = agent.own_rules()?;
        agent.enforcement(&Default::default(), false, None)?;
        if let Some(source) = &agent.definition.program {
            let text = |role| agent.value(role).and_then(Value::as_str);
            let (version, binary) = (text(Role::Version), text(Role::Binary));
            let version = request
                .version
                .as_deref()
                .filter(|_| binary.is_none())
                .or(version);
            agent.supply = Some(Supply::new(
                &agent.definition.cache_name()?,
                source,
                version,
                binary,
            ));
        }
        Ok(agent)
    }

    fn unchanged(before: &AgentFile) -> Result<Definition, Problem> {
        let definition = Definition::from_file(&before.path)?;
        if definition.file.as_ref() == Some(before) {
            return Ok(definition);
        }
        let cause = "this agent, or a file that it names, has changed since the job began";
        Err(Problem::new(cause, "Restore it, or start a new job.").in_file(&before.path))
    }

    /// None for a built-in agent.
    pub fn file(&self) -> Option<&AgentFile> {
        self.definition.file.as_ref()
    }

    /// Whether its trajectory is built from what the gateway saw.
    pub fn needs_transcript(&self) -> bool {
        let run = self.definition.run.as_ref();
        run.is_some_and(|run| matches!(run.output, OutputFormat::Text))
    }

    pub fn name(&self) -> &str {
        &self.definition.name
    }

    /// The options that were given, as typed values.
    pub fn options(&self) -> serde_json::Map<String, serde_json::Value> {
        match self.class() {
            Some(class) => class.kwargs().clone(),
            None => self.given.clone().into_iter().collect(),
        }
    }

    pub fn model_params(&self) -> &ModelParams {
        &self.model_params
    }

    fn check_model_params(&self) -> Result<(), Problem> {
        if self.direct && !self.model_params.is_empty() {
            return Err(Problem::new(
                "in direct mode, no gateway sets the model parameters",
                "Leave out --model-param or --direct.",
            ));
        }
        Ok(())
    }

    /// Whether it calls a model, through the gateway or directly.
    pub fn uses_model(&self) -> bool {
        self.definition.model.is_some()
    }

    /// Whether a run may cost money. A script of the user's may reach a model by itself.
    pub fn is_paid(&self) -> bool {
        self.definition.run.is_some() && !self.uses_solution()
    }

    /// Whether the task's `solution/` and `[solution.env]` are given to it.
    pub fn uses_solution(&self) -> bool {
        self.definition.uses_solution
    }

    /// The files that hold what it prints, standard output first.
    pub fn log_names(&self) -> Vec<&str> {
        let runs = self.definition.run.iter();
        let names = runs.flat_map(|run| [Some(&run.log), run.stderr_log.as_ref()]);
        names.flatten().map(String::as_str).collect()
    }

    /// The caps in the options, such as `max_turns`.
    pub fn limits(&self) -> Limits {
        let turns = self.value(Role::MaxTurns).and_then(Value::as_u64);
        Limits {
            max_turns: turns.and_then(|turns| turns.try_into().ok()),
            cost_usd: self.value(Role::CostLimit).and_then(Value::as_f64),
        }
    }

    /// The upstream in the options.
    pub fn base_url(&self) -> Option<&str> {
        match self.class() {
            Some(class) => class.addresses().next(),
            None => self.value(Role::BaseUrl)?.as_str(),
        }
    }

    /// The options that name files, spelled so that they hold from any directory.
    pub fn absolute_path_options(&self) -> impl Iterator<Item = (String, String)> {
        let paths = self
            .definition
            .options
            .iter()
            .filter(|(_, spec)| matches!(spec.kind, OptionKind::Path | OptionKind::File));
        paths.filter_map(|(key, _)| {
            let path = std::path::absolute(self.given.get(key)?.as_str()?).ok()?;
            Some((key.clone(), path.to_str()?.to_owned()))
        })
    }

    /// Whether the user named a build of the program.
    pub fn has_own_binary(&self) -> bool {
        self.value(Role::Binary).is_some()
    }

    /// The definition's own version, for an agent with no program.
    pub fn version(&self) -> &str {
        &self.definition.version
    }

    /// The program for that platform: the user's, the cached one, or one fetched now, after a call
    /// of `announce`. Every platform gets the same version. None for an agent with no program.
    pub async fn program(
        &self,
        arch: Arch,
        libc: Libc,
        announce: &(dyn Fn(&str) + Sync),
    ) -> Result<Option<Installed>, Problem> {
        match &self.supply {
            Some(supply) => supply
                .get(Platform { arch, libc }, announce)
                .await
                .map(Some),
            None => Ok(None),
        }
    }

    /// Whether the agent can work in such an image at all.
    pub fn check_image(&self, facts: &Facts) -> Result<(), Problem> {
        let program = self.definition.program.as_ref();
        let command = self
            .definition
            .run
            .as_ref()
            .and_then(|run| run.command.first());
        let needs_bash = program.is_some_and(|program| program.needs_bash)
            || command.is_some_and(|word| word == "bash");
        let (lack, remedy) = if program.is_some() && facts.libc.is_none() {
            (
                "neither glibc nor musl",
                "Base the image on a distribution, such as Debian or Alpine.",
            )
        } else if needs_bash && !facts.has_bash {
            (
                "no bash",
                "Install bash in the task's Dockerfile. On Alpine: RUN apk add bash",
            )
        } else {
            return Ok(());
        };
        let cause = format!(
            "{} cannot work in this image, which has {lack}",
            self.name()
        );
        Err(Problem::new(cause, remedy))
    }

    /// None for an agent that runs nothing.
    pub fn invocation(&self, context: &Context) -> Option<Invocation> {
        Some(self.command(self.definition.run.as_ref()?, context))
    }

    /// Gives a valid trajectory whatever the output holds. Blocks while it reads the logs.
    pub fn read(&self, evidence: &Evidence) -> Report {
        output::read(&self.definition, self.model_id(), evidence)
    }

    fn value(&self, role: Role) -> Option<&Value> {
        let mut options = self.definition.options.iter();
        let (key, _) = options.find(|(_, spec)| spec.role == Some(role))?;
        self.option(key)
    }

    fn option(&self, key: &str) -> Option<&Value> {
        self.given.get(key).or(self.defaults.get(key))
    }
}

/// With Harbor's name for the address changed to the agent's.
fn options_of(
    request: &Request,
    definition: &Definition,
) -> Result<BTreeMap<String, String>, Problem> {
    const HARBORS: &str = "api_base";
    let mut options = request.options.clone();
    let mut specs = definition.options.iter();
    if let Some((key, _)) = specs.find(|(_, spec)| spec.role == Some(Role::BaseUrl))
        && !definition.options.contains_key(HARBORS)
        && let Some(url) = options.remove(HARBORS)
        && *options.entry(key.clone()).or_insert(url.clone()) != url
    {
        let cause = format!("--ak {HARBORS} and --ak {key} differ");
        return Err(Problem::new(cause, "Give only one of them."));
    }
    Ok(options)
}
