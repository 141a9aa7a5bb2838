//! Checks the engine, the agents' programs and the keys once, and only then makes the job's directory.

pub(super) mod access;
pub(super) mod class;
mod machine;
mod saved_secrets;
mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::{Job, Observer};
use crate::agent::Agent;
use crate::input::unreadable;
use crate::model::ModelApi;
use crate::plan::{Draft, HostUse, Inputs, Supplied, Target};
use crate::problem::{Problem, unwritable};
use crate::record;
use crate::record::job_dir::JobDir;
use crate::record::names::{CONFIG_FILE, LOCK_FILE, PLAN_FILE};
use crate::record::plan::Plan;
use crate::record::settings::{Arch, BackendChoice};
use crate::relay::gateway::Gateway;
use crate::relay::search::Search;
use crate::sandbox::{Backend, ImageOptions};
use crate::secrets::Secrets;
use crate::task::{Mount, MountKind};
use crate::trial::{self, ContextPins, ReadyAgent, host_variable};

impl Job {
    /// The user has agreed to what the draft asks of this machine.
    pub async fn prepare(draft: Draft, observer: Observer<'_>) -> Result<Self, Problem> {
        let (backend, environment) = connect(&draft).await?;
        let machine_memory_mb = machine::check(&draft, &*backend).await?;

        let mut secrets = draft.host_use.secrets.clone();
        let keys = (ModelApi::CREDENTIAL_VARIABLES.iter()).filter_map(|name| host_variable(name));
        secrets.extend(keys.map(|key| key.trim().to_owned()));
        let mut named = saved_secrets::find(&draft)?;
        secrets.extend(named.values().cloned());
        named.extend(draft.typed_secrets.clone());

        let to_run = agents_to_run(&draft);
        let search = search::open(&draft, &to_run).await?;
        secrets.extend(search.iter().flat_map(|search| search.secrets()));
        let mut ready = BTreeMap::new();
        for index in to_run {
            let arch = backend.engine().arch;
            let (agent, its_secrets) = access::make_ready(&draft, index, arch, observer).await?;
            secrets.extend(its_secrets);
            ready.insert(index, agent);
        }

        let is_resumed = matches!(draft.target, Target::Existing(_));
        let mut plan = pin(
            draft.plan,
            environment,
            &ready,
            search.as_deref(),
            &draft.host_use,
        );
        let (pending, arch) = (&draft.standing.pending, backend.engine().arch);
        let context_pins = read_tasks(&mut plan, &draft.inputs, pending, is_resumed, arch)?;
        let (plan, dir) = store(plan, draft.target, &draft.inputs, draft.supplied)?;
        Ok(Self {
            plan: Arc::new(plan),
            dir,
            inputs: draft.inputs,
            standing: draft.standing,
            backend,
            machine_memory_mb,
            ready,
            search,
            secrets: Secrets::new(secrets).with_names(named),
            context_pins: Arc::new(context_pins),
            is_resumed,
        })
    }
}

async fn connect(draft: &Draft) -> Result<(Arc<dyn Backend>, BackendChoice), Problem> {
    let settings = &draft.plan.settings;
    let options = ImageOptions {
        force_build: settings.force_build,
        image_maps: settings.image_maps.clone(),
        platform: settings.platform,
        keeps_images: !settings.remove_images,
        max_pulls: Some(settings.capacity.max_pulls()),
        max_builds: Some(settings.capacity.max_builds()),
        pull_limits: Arc::default(),
    };
    let (backend, choice) = settings.environment.connect(options).await?;
    let is_bind = |mount: &Mount| mount.kind == MountKind::Bind;
    if !backend.engine().is_local && settings.overrides.environment.mounts.iter().any(is_bind) {
        return Err(Problem::new(
            "the engine is on another machine, so it cannot mount a path of this one",
            "Fill a volume on that engine, and mount that.",
        ));
    }
    Ok((backend, choice))
}

/// Trials that only need their tests need no program and no key.
fn agents_to_run(draft: &Draft) -> BTreeSet<usize> {
    let is_saved = |name: &str| match &draft.target {
        Target::Existing(dir) => trial::needs_only_tests(&dir.path.join(name)),
        Target::New { .. } => false,
    };
    let (mut agents, runs_agents) = (BTreeSet::new(), draft.plan.runs_agents());
    for trial in draft
        .standing
        .pending
        .iter()
        .map(|it| &draft.plan.trials[*it])
    {
        if runs_agents && !agents.contains(&trial.agent) && !is_saved(&trial.name) {
            agents.insert(trial.agent);
        }
    }
    agents
}

/// Adds what was found and agreed to, which a resume has to find again.
fn pin(
    mut plan: Plan,
    environment: BackendChoice,
    ready: &BTreeMap<usize, ReadyAgent>,
    search: Option<&Search>,
    agreed: &HostUse,
) -> Plan {
    fn union<'a>(earlier: Vec<String>, more: impl Iterator<Item = &'a String>) -> Vec<String> {
        Vec::from_iter(BTreeSet::from_iter(
            earlier.into_iter().chain(more.cloned()),
        ))
    }
    plan.settings.environment = environment;
    for (index, agent) in ready {
        plan.agents[*index].version = Some(agent.version.clone());
        plan.agents[*index].class = agent.bridge.as_ref().map(|it| it.place.clone());
        plan.agents[*index].upstream = agent.gateway.as_ref().map(Gateway::upstream);
        if !plan.is_offline() {
            plan.agents[*index].key_variable = agent.gateway.as_ref().map(Gateway::key_variable);
        }
    }
    if let Some((settings, search)) = plan.settings.search.as_mut().zip(search) {
        settings.summary_upstream = search.summary_upstream();
    }
    plan.host_variables = union(plan.host_variables, agreed.variables.iter());
    plan.host_grants = union(plan.host_grants, agreed.grants.keys());
    plan
}

/// Gives a new job its tasks' checksums, and pins the build contexts of the trials to run.
fn read_tasks(
    plan: &mut Plan,
    inputs: &Inputs,
    pending: &[usize],
    is_resumed: bool,
    arch: Arch,
) -> Result<ContextPins, Problem> {
    let to_run = BTreeSet::from_iter(pending.iter().map(|trial| plan.trials[*trial].task));
    let (mut pins, has_agent) = (ContextPins::default(), plan.runs_agents());
    for (index, task) in &inputs.tasks {
        if to_run.contains(index) {
            pins.add(plan, has_agent, task, arch);
        } else if is_resumed && plan.tasks[*index].digest.is_some() {
            continue;
        }
        let read = task.checksum_and_digest();
        let (checksum, digest) = read.map_err(|error| unreadable(&task.dir, error))?;
        let planned = &mut plan.tasks[*index];
        // The resume checked it earlier, and a pin must not hold what was edited since.
        if is_resumed && planned.checksum.as_ref().is_some_and(|it| *it != checksum) {
            let problem = Problem::new("was edited while the job started", "Resume it again.");
            return Err(problem.in_file(&task.dir));
        }
        if !is_resumed || planned.digest.is_none() {
            planned.digest = Some(digest);
        }
        planned.checksum = Some(checksum);
    }
    Ok(pins)
}

/// A new job gets its directory's name. The plan never changes after this.
fn store(
    mut plan: Plan,
    target: Target,
    inputs: &Inputs,
    supplied: Option<Supplied>,
) -> Result<(Plan, JobDir), Problem> {
    let dir = match target {
        Target::Existing(dir) => dir,
        Target::New {
            jobs_dir,
            is_name_chosen,
        } => {
            let dir = JobDir::create(&jobs_dir, &plan.name, is_name_chosen)?;
            let name = dir.path.file_name().unwrap_or_default();
            plan.name = name.to_string_lossy().into_owned();
            dir
        }
    };
    let write = |dir: &Path| {
        supplied.map_or(Ok(()), |work| deposit(&work, &plan, dir, inputs))?;
        record::write_json_durably(&dir.join(PLAN_FILE), &plan)?;
        if inputs.tasks.len() == plan.tasks.len() {
            let kwargs = Vec::from_iter(inputs.agents.iter().map(Agent::options));
            record::write_json(&dir.join(LOCK_FILE), &plan.job_lock(&inputs.tasks, &kwargs))?;
        }
        record::write_json(&dir.join(CONFIG_FILE), &plan.job_file(dir, &inputs.agents))
    };
    write(&dir.path).map_err(|error| unwritable(&dir.path, error))?;
    Ok((plan, dir))
}

/// Saves each trial's work as if an agent had left it, so that a resumed job needs no supplier.
fn deposit(work: &Supplied, plan: &Plan, job_dir: &Path, inputs: &Inputs) -> io::Result<()> {
    let (name, content) = &work.attachment;
    record::write_json_durably(&job_dir.join(name), content)?;
    for planned in &plan.trials {
        let (task, dir) = (&inputs.tasks[&planned.task], job_dir.join(&planned.name));
        let blank = plan.blank_result(planned, job_dir, task, None);
        trial::deposit_handover(&dir, task, &(work.artifacts)(task)?, blank)?;
    }
    Ok(())
}
