//! Plans a job that grades another job's saved work with today's tests.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::matched::Matched;
use super::new_job::{of_tasks, sort_out};
use super::parts::path_below;
use super::resume::find_again;
use super::{Draft, Inputs, JobOptions, Target, Treatments, checks, cluster};
use crate::fetch::Store;
use crate::input::unreadable;
use crate::model::Prices;
use crate::problem::{Problem, Refusal};
use crate::record::job_dir::JobDir;
use crate::record::plan::{Plan, PlannedTrial};
use crate::record::sample::Pick;
use crate::record::settings::{Keep, Settings};
use crate::record::verdict::Outcome;
use crate::{task, trial};

pub fn regrade(job_dir: &Path, options: JobOptions) -> Result<Draft, Refusal> {
    let (_lock, mut old) = JobDir::open(job_dir)?;
    let overrides = &mut old.settings.overrides;
    if overrides.trial.install_only {
        let cause = "was run with --install-only, so it has no work to grade";
        let problem = Problem::new(cause, "Run the agent first.");
        return Err(problem.in_file(job_dir).into());
    }
    overrides.trial.verifier.disable = false;
    // They were for the agent's container, which is not started.
    overrides.environment.mounts.clear();
    let settings = Settings {
        job_cost_limit_usd: None,
        prices: None,
        ..options.settings_over(old.settings.clone())?
    };
    cluster::check_settings(&settings)?;

    let job_dir = (job_dir.canonicalize()).map_err(|error| unreadable(job_dir, error))?;
    let path = (options.path.as_ref()).map_or_else(|| old.root.clone().into(), |it| it.path());
    let found = (options.selection()?).apply(&path, find_again(&old, Some(&path))?)?;
    let (root, has_all_tasks) = (task::task_dir(&path), found.len() == old.tasks.len());
    let with_snapshot: HashSet<_> = (old.trials.iter())
        .filter(|trial| trial::has_gradable_snapshot(&job_dir.join(&trial.name)))
        .map(|trial| old.tasks[trial.task].path.clone())
        .collect();
    let mut sorted = sort_out(found, &path, options.skip_invalid, |task| {
        cluster::check_task(task, &settings.environment)?;
        if !task.steps.is_empty() || !with_snapshot.contains(&path_below(root, &task.dir)) {
            checks::check_separate(task)?;
        }
        checks::check_new(task, &[], &settings.network, false)
    })?;
    sorted.skipped.append(&mut old.skipped);

    let again = |trial: PlannedTrial| PlannedTrial {
        regrade_of: Some(job_dir.join(&trial.name)),
        ..trial
    };
    let trials = Vec::from_iter(Matched::new(&old, root, &sorted.tasks).trials().map(again));
    let beside = || job_dir.parent().unwrap_or(&job_dir).to_owned();
    let jobs_dir = (options.jobs_dir.as_ref()).map_or_else(beside, |dir| dir.path());
    let target = Target::new(jobs_dir, options.job_name.as_deref())?;
    (old.origins).retain(|path, origin| Store::leads_to(&root.join(path), origin));
    let mut sample = old.sample;
    sample.picks.extend(options.picks);
    if !has_all_tasks {
        sample.is_filtered = true;
        // A part of a shard must not stand in for it in a merge.
        (sample.splits.iter_mut()).for_each(|split| split.shards.clear());
    }
    let given_now = Vec::from_iter(sorted.tasks.iter().map(|task| task.agent_checksum().ok()));
    for trial in &trials {
        let given = trial::agent_checksum_of(&job_dir.join(&trial.name));
        if let Some(given) = given.filter(|it| Some(it) != given_now[trial.task].as_ref()) {
            let name = sorted.tasks[trial.task].name.clone();
            sample.given_earlier.entry(name).or_insert(given);
        }
    }
    // The trials that passed have left nothing to grade.
    let has_work = |trial: &PlannedTrial| trial::has_gradable_work(&job_dir.join(&trial.name));
    let is_shared = |task: &task::Task| !task.config.verifier.is_separate;
    if old.settings.keep == Keep::Failed
        && sorted.tasks.iter().any(is_shared)
        && !old.trials.iter().all(has_work)
    {
        let (job, only) = (old.name, Outcome::Failed);
        sample.picks.push(Pick { job, only });
    }
    let plan = Plan {
        sample,
        origins: old.origins,
        trials,
        agents: old.agents,
        replay: old.replay,
        settings,
        ..of_tasks(&mut sorted, &path, old.parts, options.job_name)?
    };
    let warnings = Vec::from_iter(sorted.tasks.iter().flat_map(|task| task.warnings.clone()));
    let inputs = Inputs {
        tasks: sorted.tasks.into_iter().enumerate().collect(),
        agents: Vec::new(),
        treatments: Treatments::default(),
        prices: Arc::new(Prices::load(None)?),
    };
    let (host_use, typed_secrets) = (sorted.host_use, BTreeMap::new());
    Ok(Draft {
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
