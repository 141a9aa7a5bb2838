//! A task's docker-compose.yaml, as Docker Compose itself reads it.

mod images;
mod main_service;
mod one_pod;
mod program;
mod reach;
mod sources;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

pub use images::IMAGE_CONTEXT;
#[cfg(feature = "kubernetes")]
pub use one_pod::tmpfs_of;
pub use program::compose_command;
pub use reach::{Reach, within};

use super::{ContainerPlan, Overridden, Task, VerifierPlan, resolve_env};
use crate::input::{read_text, unreadable};
use crate::problem::Problem;
use crate::text::pattern;
use sources::Sources;

/// The service in which the agent or the tests run.
pub const MAIN: &str = "main";
/// Stands for the image that the task has without its compose file.
const MAIN_IMAGE: &str = "bench-main-image";
/// Stands for /logs on the host, which older files mount. Nothing is there.
pub const LOGS_STAND_IN: &str = "/.bench-logs";

type Variables = BTreeMap<String, String>;

/// Each file is read once, so a trial runs what the user agreed to.
pub(super) type Projects = Arc<Mutex<BTreeMap<Recipe, Arc<Project>>>>;

/// All that a project is made from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Recipe {
    /// Each is laid over those before it.
    files: Vec<PathBuf>,
    /// Where their relative paths start. Canonical, if it exists.
    dir: PathBuf,
    variables: Variables,
    overridden: Overridden,
}

#[derive(Debug)]
pub struct Project {
    files: Vec<PathBuf>,
    dir: PathBuf,
    /// Canonical.
    pub task_dir: PathBuf,
    /// What `docker compose config` printed, with each `$` single.
    pub model: Value,
    /// The variables of this machine that the file names.
    pub from_host: Variables,
    /// The values of the secrets that come from variables, by the secret's name.
    pub secrets: Variables,
    pub reaches: Vec<Reach>,
    /// `main` starts ahead of services that it depends on, so its command has to wait for them.
    pub command_waits: bool,
}

pub fn entries(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table.as_object().into_iter().flatten()
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn entries_mut(table: Option<&mut Value>) -> impl Iterator<Item = (&String, &mut Value)> {
    table.and_then(Value::as_object_mut).into_iter().flatten()
}

pub fn push(list: &mut Value, item: impl Into<Value>) {
    *list = Value::from_iter(items(list).cloned().chain([item.into()]));
}

/// A file may write it in either case, and with or without `CAP_`.
pub fn capability_name(item: &Value) -> String {
    let word = item.as_str().unwrap_or_default().to_uppercase();
    word.trim_start_matches("CAP_").to_owned()
}

fn host(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

impl Task {
    /// Reads the plan's compose file, if it has one. That may also give it another image.
    pub fn with_services<'a>(
        &self,
        mut plan: ContainerPlan<'a>,
    ) -> Result<ContainerPlan<'a>, Problem> {
        let own_file = plan.compose_file.as_ref();
        let files = Vec::from_iter(own_file.into_iter().chain(plan.added_files).cloned());
        if files.is_empty() {
            return Ok(plan);
        }
        let real = |dir: &Path| dir.canonicalize().map_err(|error| unreadable(dir, error));
        let dir = match own_file.and_then(|file| file.parent()) {
            Some(dir) => real(dir)?,
            None => real(&self.dir)?.join("environment"),
        };
        let recipe = Recipe {
            variables: self.compose_variables(&plan, &dir),
            overridden: plan.settings.overridden,
            files,
            dir,
        };
        let mut known = self.projects.lock();
        if !known.contains_key(&recipe) {
            let project = Project::read(real(&self.dir)?, recipe.clone());
            let project = project.map_err(|problem| locate_complaint(&recipe.files, problem))?;
            known.insert(recipe.clone(), Arc::new(project));
        }
        let project = known[&recipe].clone();
        plan.image = project.main_image(plan.image)?;
        plan.project = Some(project);
        Ok(plan)
    }

    /// The compose files of the agent's container and of a separate verifier's. Also checks that
    /// they have the services that task.toml names.
    pub fn projects(&self, force_build: bool) -> Result<[Option<Arc<Project>>; 2], Problem> {
        let agents = self
            .with_services(self.agent_container(force_build))?
            .project;
        let config = &self.config;
        let of_artifacts = config.artifacts.iter().map(|it| ("artifacts", &it.service));
        let of_hooks = (config.verifier.collect.iter()).map(|it| ("verifier.collect", &it.service));
        let known = Vec::from_iter(agents.iter().flat_map(|project| project.sidecars()));
        for (key, service) in of_artifacts.chain(of_hooks) {
            if let Some(name) = service.as_ref().filter(|name| !known.contains(name)) {
                let cause = format!(
                    "`{key}` names the service {name}, and the task's sidecars are {known:?}"
                );
                let remedy =
                    "Correct the name, or add the service to environment/docker-compose.yaml.";
                return Err(self.locate(key, Problem::new(cause, remedy)));
            }
        }
        let verifiers = match self.verifier_plan(force_build) {
            VerifierPlan::Separate { container, .. } => self.with_services(container)?.project,
            VerifierPlan::Shared => None,
        };
        Ok([agents, verifiers])
    }

    fn compose_variables(&self, plan: &ContainerPlan, dir: &Path) -> Variables {
        let settings = plan.settings;
        // One that is not set is reported where task.toml is checked.
        let filled = resolve_env(&settings.env, &|name| host(name));
        let mut variables = filled.map(|env| env.values).unwrap_or_default();
        let mut set = |name: &str, value: Option<String>| {
            variables.extend(value.map(|value| (name.to_owned(), value)));
        };
        let named_image = settings.docker_image.as_ref();
        let named_image = named_image.or(self.config.environment.docker_image.as_ref());
        set("CONTEXT_DIR", Some(dir.display().to_string()));
        set("MAIN_IMAGE_NAME", Some(MAIN_IMAGE.to_owned()));
        set(
            "PREBUILT_IMAGE_NAME",
            named_image.map(|_| MAIN_IMAGE.to_owned()),
        );
        set("CPUS", settings.cpus.map(|cpus| cpus.to_string()));
        set("MEMORY", settings.memory_mb.map(|mb| format!("{mb}M")));
        set("TEST_DIR", Some("/tests".to_owned()));
        for (name, folder) in [
            ("AGENT_LOGS", "agent"),
            ("VERIFIER_LOGS", "verifier"),
            ("ARTIFACTS", "artifacts"),
        ] {
            set(
                &format!("HOST_{name}_PATH"),
                Some(format!("{LOGS_STAND_IN}/{folder}")),
            );
            set(&format!("ENV_{name}_PATH"), Some(format!("/logs/{folder}")));
        }
        variables
    }
}

impl Project {
    fn read(task_dir: PathBuf, recipe: Recipe) -> Result<Self, Problem> {
        let (files, dir, mut variables) = (recipe.files, recipe.dir, recipe.variables);
        let real = |file: &PathBuf| {
            read_text(file)?;
            file.canonicalize().map_err(|error| unreadable(file, error))
        };
        let paths = files.iter().map(real).collect::<Result<Vec<_>, _>>()?;
        let sources = Sources::of(&task_dir, &dir, &paths);

        // Compose cannot read every file with its variables left open. The text has them too.
        let searched = match program::config(&dir, &paths, None) {
            Ok(unfilled) => {
                unfilled.to_string() + &read_text(&dir.join(".env")).unwrap_or_default()
            }
            Err(_) => sources.text,
        };
        let mut from_host = Variables::new();
        for name in named_variables(&searched) {
            if !variables.contains_key(name) {
                from_host.extend(host(name).map(|value| (name.to_owned(), value)));
            }
        }
        variables.extend(from_host.clone());
        let mut model = program::config(&dir, &paths, Some(&variables))?;
        from_host.extend(program::passed_on(&dir, &paths, &variables, &model)?);
        main_service::drop_overridden(&mut model, recipe.overridden);

        let filled = entries(&model["secrets"]).chain(entries(&model["configs"]));
        let names = BTreeSet::from_iter(filled.filter_map(|(_, it)| it["environment"].as_str()));
        let own_values = program::own_values(&dir, &Vec::from_iter(names), &variables)?;
        let mut lookup = |name: &str| {
            let asked = || {
                Some(
                    from_host
                        .entry(name.to_owned())
                        .or_insert(host(name)?)
                        .clone(),
                )
            };
            let value = variables.get(name).cloned().or_else(asked);
            value.or_else(|| own_values.get(name).cloned())
        };
        fill_in_bare_names(&mut model, &mut lookup);
        let secret = |(name, secret): (&String, &Value)| {
            let value = lookup(secret["environment"].as_str()?);
            Some((name.clone(), value.unwrap_or_default()))
        };
        let secrets = entries(&model["secrets"]).filter_map(secret).collect();

        let mut reaches = reach::find(&model, &task_dir);
        reaches.extend(sources.reaches);
        let mut project = Self {
            files,
            dir,
            task_dir,
            model,
            from_host,
            secrets,
            reaches,
            command_waits: false,
        };
        project.check()?;
        project.turn_pid_around()?;
        Ok(project)
    }

    fn check(&self) -> Result<(), Problem> {
        let refuse = |name: &str, key: &str, why: &str| {
            let problem =
                Problem::new(format!("`{key}` of the service {name} {why}"), "Remove it.");
            Err(self.locate([name, key], problem))
        };
        if self.service(MAIN).is_null() {
            return refuse(
                MAIN,
                "profiles",
                "keeps it, and so the guest, from starting",
            );
        }
        for (name, service) in entries(&self.model["services"]) {
            let is_set = |key: &&str| !service[*key].is_null();
            if let Some(key) = ["provider", "models"].into_iter().find(is_set) {
                let why = "runs outside any container, where bench can neither confine nor end it";
                return refuse(name, key, why);
            }
        }
        Ok(())
    }

    /// Fails if something could get around network rules. Call it for a container that has some.
    pub fn check_confinement(&self) -> Result<(), Problem> {
        let is_scaled = |(_, service): &(&String, &Value)| {
            let counts = [&service["scale"], &service["deploy"]["replicas"]];
            counts.iter().any(|count| count.as_u64() > Some(1))
        };
        let scaled = entries(&self.model["services"]).find(is_scaled);
        let scaled = scaled
            .map(|(name, _)| Reach::new(name, "replicas", format!("several of {name}"), true));
        let Some(reach) = self
            .reaches
            .iter()
            .chain(&scaled)
            .find(|it| it.evades_rules)
        else {
            return Ok(());
        };
        let cause = format!(
            "asks for {}, with which the network rules cannot be kept",
            reach.what
        );
        let problem = Problem::new(cause, "Remove that, or run the task with no network rules.");
        Err(self.locate_reach(reach, problem))
    }

    pub fn locate_reach(&self, reach: &Reach, problem: Problem) -> Problem {
        self.locate(reach.place.each_ref().map(String::as_str), problem)
    }

    /// Puts `problem` at the last file that has both keys, or else as near as the first comes.
    fn locate(&self, keys: [&str; 2], problem: Problem) -> Problem {
        let places = self.files.iter().map(|file| (file, lines_of(file, keys)));
        let places = Vec::from_iter(places);
        let whole = places.iter().rfind(|(_, lines)| lines.len() == keys.len());
        let (file, lines) = whole.unwrap_or(&places[0]);
        problem.in_file(*file).at_line(lines.last().copied())
    }

    pub fn service(&self, name: &str) -> &Value {
        &self.model["services"][name]
    }

    pub fn sidecars(&self) -> impl Iterator<Item = &String> {
        let names = entries(&self.model["services"]).map(|(name, _)| name);
        names.filter(|name| *name != MAIN)
    }

    /// The folders of /logs that `main` shares with a sidecar, or has in a second place.
    pub fn shared_logs(&self) -> BTreeSet<String> {
        let mut shared = BTreeSet::new();
        for (name, service) in entries(&self.model["services"]) {
            for mount in items(&service["volumes"]) {
                let source = mount["source"].as_str().unwrap_or_default();
                let Some(rest) = source.strip_prefix(LOGS_STAND_IN) else {
                    continue;
                };
                let folder = format!("/logs/{}", rest.split('/').nth(1).unwrap_or_default());
                if name != MAIN || mount["target"] != format!("/logs{rest}") {
                    shared.insert(folder);
                }
            }
        }
        shared
    }
}

/// The first line with the first key, and the first from there on with the second.
fn lines_of(file: &Path, keys: [&str; 2]) -> Vec<usize> {
    let text = read_text(file).unwrap_or_default();
    let mut lines = text.lines().zip(1..).peekable();
    let mut found = Vec::new();
    for key in keys.map(|key| format!("{key}:")) {
        while lines.next_if(|(line, _)| !line.contains(&key)).is_some() {}
        found.extend(lines.peek().map(|(_, number)| *number));
    }
    found
}

/// Compose names a key that it does not know, but not its line.
fn locate_complaint(files: &[PathBuf], problem: Problem) -> Problem {
    if problem.file.is_some() {
        return problem;
    }
    let is_named = |file: &&PathBuf| {
        let real = file.canonicalize().unwrap_or_else(|_| file.to_path_buf());
        problem.cause.contains(&*real.to_string_lossy())
    };
    let file = files.iter().find(is_named).unwrap_or(&files[0]);
    let unknown = problem.cause.split_once("Additional property ");
    let key = unknown.and_then(|(_, rest)| Some(rest.split_once(' ')?.0));
    let found = key.and_then(|key| lines_of(file, [key, key]).pop());
    let line = problem.line.or(found);
    problem.in_file(file).at_line(line)
}

fn named_variables(text: &str) -> impl Iterator<Item = &str> {
    let name = pattern!(r"\$\$|\$\{?([A-Za-z_][A-Za-z0-9_]*)");
    (name.captures_iter(text)).filter_map(|found| Some(found.get(1)?.as_str()))
}

/// A variable that is listed with no value takes the host's, or else stays unset.
fn fill_in_bare_names(model: &mut Value, lookup: &mut impl FnMut(&str) -> Option<String>) {
    for (_, service) in model["services"].as_object_mut().into_iter().flatten() {
        for pointer in ["/environment", "/build/args"] {
            if let Some(Value::Object(table)) = service.pointer_mut(pointer) {
                table.retain(|name, value| {
                    if value.is_null() {
                        *value = lookup(name).into();
                    }
                    !value.is_null()
                });
            }
        }
    }
    let configs = model.get_mut("configs").and_then(Value::as_object_mut);
    for (_, config) in configs.into_iter().flatten() {
        if let Some(Value::String(name)) = config
            .as_object_mut()
            .and_then(|it| it.remove("environment"))
        {
            config["content"] = lookup(&name).unwrap_or_default().into();
        }
    }
}
