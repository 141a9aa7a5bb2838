//! Resolves a job's agents, and loads those of a plan.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::document::Located;
use super::options::{AgentOptions, JobOptions};
use super::overrides::{refuse_tokens, withhold_secrets};
use super::settings::{files, plain};
use super::{addresses, checks, equipment};
use crate::agent::{self, Agent};
use crate::model::{Limits, ProviderChoice, Providers, params};
use crate::problem::Problem;
use crate::record::equipment::Equipment;
use crate::record::overrides::TimeRule;
use crate::record::plan::{PlannedAgent, ToolRequest};

#[derive(Default)]
pub struct Resolved {
    pub planned: Vec<PlannedAgent>,
    pub agents: Vec<Agent>,
    /// By variable. `planned` holds only their names.
    pub typed_secrets: BTreeMap<String, String>,
    pub warnings: Vec<Problem>,
}

impl JobOptions {
    /// These agents in place of the one that the flags describe.
    pub fn for_agents(self, names: &[&str]) -> Self {
        let named = |name: &&str| {
            let mut agent = self.agents[0].clone();
            agent.value.name = Some(name.to_string());
            agent
        };
        Self {
            agents: names.iter().map(named).collect(),
            ..self
        }
    }
}

/// Each of the options' agents, once for every `--model` if it calls one.
pub fn resolve(options: &JobOptions) -> Result<Resolved, Problem> {
    let providers = options.providers.as_ref().map(|file| file.path());
    let providers = ProviderChoice::Among(Providers::load(providers.as_deref())?);
    let mut all = Resolved::default();
    for given in &options.agents {
        let mut asked = as_asked(given)?;
        withhold_secrets([&mut asked.env], &mut all.typed_secrets)?;
        refuse_tokens(&asked.options)?;
        let mut models = Vec::from_iter(options.models.iter().cloned().map(Some));
        if models.is_empty() {
            models.push(given.model_name.clone());
        }
        for model in models {
            let asked = PlannedAgent {
                model: model.clone(),
                ..asked.clone()
            };
            let (planned, agent) = settle(asked, providers.clone()).map_err(|problem| {
                if problem.file.is_some() || given.origin.file.is_none() {
                    return problem;
                }
                let with = if options.has_agent_flags {
                    " with the flags"
                } else {
                    ""
                };
                let fault = format!("cannot run{with}: {}", problem.cause);
                given.origin.problem(fault, problem.remedy)
            })?;
            checks::check_given(&agent, &planned.equipment)?;
            // A baseline that a file lists beside other agents runs once, whatever the models.
            let is_named = given.name.is_some() || given.import_path.is_some();
            let is_typed = is_named && given.origin.file.is_none();
            let is_once = !agent.uses_model() && !is_typed && !options.models.is_empty();
            let unused = model.filter(|_| !agent.uses_model() && !is_once);
            (all.warnings).extend(unused.map(|model| unused_model(&agent, &model)));
            all.planned.push(planned);
            all.agents.push(agent);
            if is_once {
                break;
            }
        }
    }
    if let Some(model) = options.models.first()
        && !all.agents.iter().any(Agent::uses_model)
        && all.warnings.is_empty()
    {
        return Err(Problem::new(
            format!("no agent is named that calls the model `{model}`"),
            "Add one, such as --agent claude-code. Without it, `oracle` would run the tasks' own solutions.",
        ));
    }
    addresses::check(&all.planned, &all.agents)?;
    Ok(all)
}

/// The first agent as `Agent::without_model` gives it.
pub fn without_model(options: &JobOptions) -> Result<(Agent, bool), Problem> {
    let asked = as_asked(&options.agents[0])?;
    Agent::without_model(&agent::Request {
        name: asked.name,
        options: asked.options,
        ..Default::default()
    })
}

/// The agents that a job began with. `base_url` is where their model is now.
pub(super) fn reload(
    planned: &[PlannedAgent],
    base_url: Option<&String>,
) -> Result<(Vec<PlannedAgent>, Vec<Agent>), Problem> {
    let again = |earlier: &PlannedAgent| {
        let mut now = earlier.clone();
        if let Some(url) = base_url {
            let options = now.options.iter_mut();
            let addresses = options.filter(|(key, _)| matches!(&***key, "base_url" | "api_base"));
            addresses.for_each(|(_, typed)| typed.clone_from(url));
            (now.base_url, now.upstream) = (Some(url.clone()), None);
        }
        settle(now, ProviderChoice::Kept(earlier.provider.clone()))
    };
    let (planned, agents): (Vec<_>, Vec<_>) =
        planned.iter().map(again).collect::<Result<_, _>>()?;
    addresses::check(&planned, &agents)?;
    Ok((planned, agents))
}

/// A replayed agent, with what the flags change about it.
pub(super) fn revise(
    earlier: &PlannedAgent,
    options: &JobOptions,
    typed_secrets: &mut BTreeMap<String, String>,
) -> Result<(PlannedAgent, Agent), Problem> {
    let (mut given, mut now) = (options.agents[0].clone(), earlier.clone());
    let is_renamed = given.name.is_some();
    if !is_renamed {
        // How an option's value is read depends on the kind of agent.
        let file = earlier
            .file
            .as_ref()
            .map(|it| it.path.to_string_lossy().into_owned());
        given.value.name = file.or(Some(earlier.name.clone()));
    }
    let mut asked = as_asked(&given)?;
    withhold_secrets([&mut asked.env], typed_secrets)?;
    refuse_tokens(&asked.options)?;
    if is_renamed {
        (now.name, now.file, now.version) = (asked.name, None, None);
    }
    // The places of another machine are looked for anew.
    let is_usual = asked.python.is_some() || !runs_own_python(earlier);
    (now.class).take_if(|it| is_usual || !it.python.exists() || !it.dir.is_dir());
    now.python = asked.python.or(now.python);
    if asked
        .options
        .keys()
        .any(|key| matches!(&**key, "version" | "binary"))
    {
        now.version = None;
    }
    let is_address = |key: &String| matches!(&**key, "base_url" | "api_base");
    let mut provider = ProviderChoice::Kept(earlier.provider.clone());
    if let Some(model) = options.models.last() {
        let file = options.providers.as_ref().map(|file| file.path());
        provider = ProviderChoice::Among(Providers::load(file.as_deref())?);
        now.model = Some(model.clone());
        let prefix = |model: &Option<String>| Some(model.as_ref()?.split_once('/')?.0.to_owned());
        // The address of one provider must not get the key of another.
        if prefix(&now.model) != prefix(&earlier.model) {
            now.base_url = None;
            now.options.retain(|key, _| !is_address(key));
        }
    }
    if asked.base_url.is_some() || asked.options.keys().any(is_address) {
        now.base_url = asked.base_url;
    }
    if let Some(url) = &now.base_url {
        let addresses = now.options.iter_mut().filter(|(key, _)| is_address(key));
        addresses.for_each(|(_, typed)| typed.clone_from(url));
    }
    now.option_files
        .retain(|key, _| !asked.options.contains_key(key));
    now.options.extend(asked.options);
    now.env.extend(asked.env);
    now.model_params.extend(asked.model_params);
    let (flags, own) = (asked.limits, load_with(&now, provider.clone())?.limits());
    now.limits = Limits {
        max_turns: flags.max_turns.or(own.max_turns).or(now.limits.max_turns),
        cost_usd: flags.cost_usd.or(own.cost_usd).or(now.limits.cost_usd),
    };
    settle(now, provider)
}

/// Whether it is a class for which the plan, and not bench, says what runs on this machine.
pub(super) fn runs_own_python(agent: &PlannedAgent) -> bool {
    agent.python.is_some()
        || agent.name.contains(':')
        || (agent.file.is_some() && agent.class.is_some())
}

/// One more instance of an agent that has been resolved.
pub fn load(planned: &PlannedAgent) -> Result<Agent, Problem> {
    load_with(planned, ProviderChoice::Kept(planned.provider.clone()))
}

fn load_with(planned: &PlannedAgent, provider: ProviderChoice) -> Result<Agent, Problem> {
    Agent::resolve(&agent::Request {
        name: planned.name.clone(),
        model: planned.model.clone(),
        options: planned.options.clone(),
        model_params: planned.model_params.clone(),
        option_files: planned.option_files.clone(),
        direct: planned.direct,
        tools: planned.tools.clone(),
        version: planned.version.clone(),
        file: planned.file.clone(),
        provider,
    })
}

fn as_asked(given: &Located<AgentOptions>) -> Result<PlannedAgent, Problem> {
    let class = given.import_path.as_deref();
    if let Some((name, class)) = given.name.as_deref().zip(class)
        && agent::is_known(name)
    {
        let cause = format!("both the agent {name} and the class {class} are named");
        return Err((given.origin).locate(Problem::new(cause, "Leave one out.")));
    }
    if let Some(class) = class.filter(|class| !class.contains(':')) {
        let cause = format!("{class:?} is not an import path");
        let problem = Problem::new(cause, "Write it as in my_package.agent:MyAgent.");
        return Err(given.origin.locate(problem));
    }
    let name = (given.file.as_deref()).or(class).or(given.name.as_deref());
    let is_class = name.is_some_and(|it| agent::describe(it).is_ok_and(|it| it.is_class));
    if name.is_none() && given.model_name.is_some() {
        let remedy = "Add one, such as `name: claude-code`. Without it, `oracle` would run the tasks' own solutions.";
        return Err((given.origin).problem("has a `model_name` but no `name`", remedy));
    }
    if given.rollout_details && given.direct {
        let cause = "--rollout-details needs the gateway, which --direct turns off";
        return Err((given.origin).locate(Problem::new(cause, "Give only one of them.")));
    }
    let mut model_params = BTreeMap::new();
    for (key, value) in &given.model_params.0 {
        value.check(|_| params::check_key(key))?;
        model_params.insert(key.clone(), value.value.clone());
    }
    let listed = given.mcp_servers.as_ref().map(equipment::mcp_servers);
    let mut mcp_servers = listed.transpose()?.unwrap_or_default();
    mcp_servers.extend(files(&given.mcp_config, equipment::mcp_config)?.concat());
    let options = given.kwargs.0.iter();
    Ok(PlannedAgent {
        name: name.unwrap_or("oracle").to_owned(),
        options: options
            .map(|(key, it)| (key.clone(), it.0[usize::from(is_class)].clone()))
            .collect(),
        python: (given.python.as_ref().filter(|_| is_class)).map(|it| program(it.path())),
        override_setup_timeout_sec: plain(given.override_setup_timeout_sec),
        env: given.env.variables()?,
        model_params,
        base_url: given.base_url.clone(),
        direct: given.direct,
        rollout_details: given.rollout_details,
        tools: ToolRequest {
            disallowed_tools: given.disallowed_tools.clone(),
            blocked_commands: given.blocked_commands.clone(),
            allow_provider_tools: given.allow_provider_tools,
            allow_unenforced_rules: given.allow_unenforced_rules,
        },
        equipment: Equipment {
            mcp_servers,
            skills: files(&given.skills, equipment::skills)?.concat(),
            history: files(given.load_trajectory.as_slice(), equipment::history)?.pop(),
        },
        time: TimeRule {
            override_timeout_sec: plain(given.override_timeout_sec),
            max_timeout_sec: plain(given.max_timeout_sec),
        },
        n_concurrent: plain(given.n_concurrent),
        limits: Limits {
            max_turns: plain(given.max_turns),
            cost_usd: plain(given.cost_limit_usd),
        },
        ..PlannedAgent::default()
    })
}

/// A bare name is left for `PATH`. No link is followed, since a virtual environment's Python is one.
fn program(typed: PathBuf) -> PathBuf {
    match typed.components().count() {
        1 => typed,
        _ => std::path::absolute(&typed).unwrap_or(typed),
    }
}

/// Adds what the agent's definition tells, and the caps and the address that stand in its options.
fn settle(
    mut asked: PlannedAgent,
    providers: ProviderChoice,
) -> Result<(PlannedAgent, Agent), Problem> {
    let agent = load_with(&asked, providers)?;
    let (flags, options) = (asked.limits, agent.limits());
    let own_url = agent.base_url().map(str::to_owned);
    let base_url = agree("--base-url", asked.base_url, own_url)?;
    base_url.as_deref().map_or(Ok(()), check_base_url)?;
    asked.options.extend(agent.absolute_path_options());
    let planned = PlannedAgent {
        name: agent.name().to_owned(),
        file: agent.file().cloned(),
        provider: agent.routed_provider(),
        // Its work must not be recorded as that model's.
        model: asked.model.filter(|_| agent.uses_model()),
        model_params: agent.model_params().clone(),
        option_files: agent.option_digests(),
        limits: Limits {
            max_turns: agree("--max-turns", flags.max_turns, options.max_turns)?,
            cost_usd: agree("--cost-limit", flags.cost_usd, options.cost_usd)?,
        },
        base_url,
        ..asked
    };
    Ok((planned, agent))
}

/// Only a warning, since scripts for Harbor give the oracle a model as they do every agent.
fn unused_model(agent: &Agent, model: &str) -> Problem {
    let name = agent.name();
    Problem::new(
        format!("{name} calls no model, so `{model}` is neither used nor recorded"),
        "To measure that model, name an agent that calls it. `bench agents` lists them.",
    )
}

fn agree<T: PartialEq>(
    flag: &str,
    from_flag: Option<T>,
    from_option: Option<T>,
) -> Result<Option<T>, Problem> {
    match (from_flag, from_option) {
        (Some(a), Some(b)) if a != b => Err(Problem::new(
            format!("{flag} and the --ak option of the same meaning differ"),
            "Give only one of them.",
        )),
        (a, b) => Ok(a.or(b)),
    }
}

fn check_base_url(url: &str) -> Result<(), Problem> {
    if reqwest::Url::parse(url).is_ok_and(|url| {
        !url.username().is_empty() || url.password().is_some() || url.query().is_some()
    }) {
        let cause =
            "the base URL has a user name, password or query, which would be saved with the job";
        return Err(Problem::new(
            cause,
            "Put that URL in the provider's variable, such as ANTHROPIC_BASE_URL, which is not saved.",
        ));
    }
    Ok(())
}
