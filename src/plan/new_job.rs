//! Plans a job that has not begun.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::agents::{self, Resolved};
use super::checks::{self, HostUse};
use super::layout::lay_out;
use super::overrides::{apply_to_all, withhold_secrets};
use super::parts::{self, path_below};
use super::{Draft, Inputs, JobOptions, Supplied, Target, Treatments};
use super::{cluster, equipment, limits};
use crate::input::unreadable;
use crate::model::Prices;
use crate::problem::{Problem, Refusal};
use crate::record::job::SkippedTask;
use crate::record::plan::{Plan, PlannedAgent, PlannedTask};
use crate::record::{self, FORMAT};
use crate::task::{self, Found, InvalidTask, Task};

pub enum Purpose {
    Run,
    /// A person enters the task, so what would falsify its scores is no obstacle.
    Shell,
    /// The options' agents are not used.
    Grade(Supplied),
}

pub fn new_job(options: JobOptions, purpose: Purpose) -> Result<Draft, Refusal> {
    let mut settings = options.settings()?;
    cluster::check_settings(&settings)?;
    let Resolved {
        planned,
        agents,
        mut typed_secrets,
        mut warnings,
    } = match &purpose {
        Purpose::Grade(supplied) => supplier_of(supplied),
        Purpose::Run | Purpose::Shell => agents::resolve(&options)?,
    };
    let (treatments, mut host_use) = Treatments::load(&mut settings.treatments, &agents)?;
    let gathered = parts::gather(&options)?;
    let found = options.selection()?.apply(&gathered.root, gathered.found)?;
    let (found, sample) = options.sample(&gathered.root, found)?;

    // The tasks get the secrets, and the plan only their names.
    let overrides = &mut settings.overrides;
    let found = apply_to_all(overrides, found);
    let tables = [
        &mut overrides.trial.verifier.env,
        &mut overrides.environment.env,
    ];
    let host_variables = withhold_secrets(tables, &mut typed_secrets)?;

    let modes = Vec::from_iter(agents.iter().zip(planned.iter().map(|it| it.direct)));
    let network = &settings.network;
    let mut sorted = sort_out(found, &gathered.root, options.skip_invalid, |task| {
        cluster::check_task(task, &settings.environment)?;
        treatments.check(task)?;
        match purpose {
            Purpose::Run => checks::check_new(task, &modes, network, settings.force_build),
            Purpose::Shell => checks::check(task, &modes, network),
            Purpose::Grade(_) => checks::check_separate(task)
                .and_then(|()| checks::check_new(task, &[], network, false)),
        }
    })?;
    let tasks = Vec::from_iter(&sorted.tasks);
    warnings.extend(treatments.warnings(&sorted.tasks));
    warnings.extend(tasks.iter().flat_map(|task| task.warnings.clone()));
    warnings.extend(checks::idle_allowlist(tasks.iter().copied(), network));
    warnings.extend(checks::spared_rules(&agents, &tasks, network));
    let servers = Vec::from_iter(planned.iter().map(|it| &it.equipment.mcp_servers));
    (host_use.variables).extend(equipment::variables_in(&servers));
    host_use.secrets.extend(typed_secrets.values().cloned());
    host_use.add(std::mem::take(&mut sorted.host_use));

    let target = Target::new(options.jobs_dir(), options.job_name.as_deref())?;
    let prices = Arc::new(Prices::load(settings.prices.as_deref())?);
    let models = planned.iter().filter_map(|agent| agent.model.as_ref());
    let names = Vec::from_iter(tasks.iter().map(|task| task.dir_name.as_str()).enumerate());
    let plan = Plan {
        trials: lay_out(&names, planned.len(), &settings, &[])?,
        sample,
        price_fingerprints: models
            .filter_map(|model| Some((model.clone(), prices.fingerprint(model)?)))
            .collect(),
        agents: planned,
        settings,
        host_variables,
        origins: (options.origins.into_iter())
            .map(|(dir, origin)| (path_below(&gathered.root, &dir), origin))
            .collect(),
        ..of_tasks(
            &mut sorted,
            &gathered.root,
            gathered.sources,
            options.job_name,
        )?
    };
    let inputs = Inputs {
        tasks: sorted.tasks.into_iter().enumerate().collect(),
        agents,
        treatments,
        prices,
    };
    warnings.extend(limits::check_search(&plan, &inputs)?);
    limits::check_cost_limits(&plan, &inputs)?;
    host_use.add(options.of_files);
    Ok(Draft {
        supplied: match purpose {
            Purpose::Grade(supplied) => Some(supplied),
            Purpose::Run | Purpose::Shell => None,
        },
        warnings,
        ..Draft::new(
            plan,
            target,
            inputs,
            host_use,
            typed_secrets,
            options.skip_invalid,
        )
    })
}

fn supplier_of(work: &Supplied) -> Resolved {
    let planned = PlannedAgent {
        name: work.name.to_owned(),
        is_supplied: true,
        model: Some(work.model.clone()),
        version: Some("unknown".to_owned()),
        ..PlannedAgent::default()
    };
    Resolved {
        planned: vec![planned],
        ..Resolved::default()
    }
}

/// A plan with its identity and its tasks, and as yet no settings, agents or trials.
pub(super) fn of_tasks(
    sorted: &mut Sorted,
    path: &Path,
    parts: BTreeMap<String, Option<String>>,
    name: Option<String>,
) -> Result<Plan, Problem> {
    let root = task::task_dir(path);
    let absolute = (root.canonicalize()).map_err(|error| unreadable(root, error))?;
    let planned = |task: &mut Task| PlannedTask {
        name: task.name.clone(),
        path: path_below(root, &task.dir),
        checksum: None,
        digest: None,
        metadata: Some(std::mem::take(&mut task.config.metadata)),
    };
    let tasks = Vec::from_iter(sorted.tasks.iter_mut().map(planned));
    let has_one_source = parts.len() <= 1 && tasks.iter().any(|task| !task.path.is_empty());
    let source = absolute.file_name().filter(|_| has_one_source);
    let now = || {
        jiff::ZonedDateTime::now()
            .strftime("%Y-%m-%d__%H-%M-%S")
            .to_string()
    };
    Ok(Plan {
        format: FORMAT,
        bench_version: env!("CARGO_PKG_VERSION").to_owned(),
        id: uuid::Uuid::new_v4().to_string(),
        name: name.unwrap_or_else(now),
        created_at: record::now(),
        root: absolute.to_string_lossy().into_owned(),
        source: source.map(|name| name.to_string_lossy().into_owned()),
        parts,
        tasks,
        skipped: std::mem::take(&mut sorted.skipped),
        ..Plan::default()
    })
}

/// The tasks that can run, and those that were left out.
pub(super) struct Sorted {
    pub tasks: Vec<Task>,
    pub skipped: Vec<SkippedTask>,
    pub host_use: HostUse,
}

pub(super) fn sort_out(
    found: Vec<Found>,
    path: &Path,
    skip_invalid: bool,
    check: impl Fn(&Task) -> Result<HostUse, Vec<Problem>>,
) -> Result<Sorted, Refusal> {
    let total = found.len();
    let mut sorted = Sorted {
        tasks: Vec::new(),
        skipped: Vec::new(),
        host_use: HostUse::default(),
    };
    for found in found {
        let (name, dir, problems) = match found {
            Err(InvalidTask {
                name,
                dir,
                problems,
                ..
            }) => (name, dir, problems),
            Ok(task) => match check(&task) {
                Err(problems) => (task.name, task.dir, problems),
                Ok(used) => {
                    sorted.host_use.add(used);
                    sorted.tasks.push(task);
                    continue;
                }
            },
        };
        sorted.skipped.push(SkippedTask {
            name,
            path: path_below(task::task_dir(path), &dir),
            problems,
        });
    }
    if sorted.skipped.is_empty() || (skip_invalid && !sorted.tasks.is_empty()) {
        return Ok(sorted);
    }
    let advice = (!sorted.tasks.is_empty())
        .then(|| format!("{} of {total} tasks cannot run, so nothing was started. --skip-invalid runs the others.", sorted.skipped.len()));
    Err(Refusal {
        problems: sorted
            .skipped
            .into_iter()
            .flat_map(|task| task.problems)
            .collect(),
        advice,
    })
}
