//! Plans the container in which a person looks at a finished trial.

use std::path::Path;
use std::sync::Arc;

use super::new_job::{of_tasks, sort_out};
use super::resume::find_again;
use super::{Draft, Inputs, JobOptions, Target, Treatments, agents, checks, cluster};
use crate::input::unreadable;
use crate::model::Prices;
use crate::problem::{Problem, Refusal};
use crate::record::names::PLAN_FILE;
use crate::record::plan::{Plan, PlannedTrial};
use crate::record::settings::{Keep, Settings};

/// A job of one trial, with the task and the settings of the trial in `trial_dir`. The options
/// give its agent and its place. The trial's own job is only read, so it may still be running.
pub fn enter_trial(trial_dir: &Path, options: JobOptions) -> Result<Draft, Refusal> {
    let old = plan_of_one(trial_dir)?;
    let mut settings = Settings {
        keep: Keep::None,
        treatments: Vec::new(),
        search: None,
        prices: None,
        job_cost_limit_usd: None,
        remove_images: false,
        force_build: options.environment.force_build || old.settings.force_build,
        platform: options.platform.or(old.settings.platform),
        ..options.settings_over(old.settings.clone())?
    };
    settings.overrides.trial.install_only = false;
    cluster::check_settings(&settings)?;

    let resolved = agents::resolve(&options)?;
    let modes = Vec::from_iter(resolved.agents.iter().map(|agent| (agent, false)));
    let path = (options.path.as_ref()).map_or_else(|| old.root.clone().into(), |it| it.path());
    let mut sorted = sort_out(find_again(&old, Some(&path))?, &path, false, |task| {
        cluster::check_task(task, &settings.environment)?;
        checks::check(task, &modes, &settings.network)
    })?;
    let task = &sorted.tasks[0];
    let has_changed = Some(checks::checksum(task)?) != old.tasks[0].checksum;
    let warning = has_changed.then(|| {
        let remedy = "The image and the tests are today's.";
        Problem::new("has changed since the trial ran", remedy).in_file(&task.dir)
    });
    let plan = Plan {
        trials: vec![PlannedTrial::new(&task.dir_name, 0, 0)],
        agents: resolved.planned,
        settings,
        ..of_tasks(&mut sorted, &path, old.parts, None)?
    };
    let target = Target::new(options.jobs_dir(), None)?;
    let inputs = Inputs {
        tasks: sorted.tasks.into_iter().enumerate().collect(),
        agents: resolved.agents,
        treatments: Treatments::default(),
        prices: Arc::new(Prices::load(None)?),
    };
    let (host_use, typed_secrets) = (sorted.host_use, resolved.typed_secrets);
    Ok(Draft {
        warnings: Vec::from_iter(warning),
        ..Draft::new(plan, target, inputs, host_use, typed_secrets, false)
    })
}

/// The plan of the trial's job, with only that trial's task.
fn plan_of_one(trial_dir: &Path) -> Result<Plan, Problem> {
    let real = (trial_dir.canonicalize()).map_err(|error| unreadable(trial_dir, error))?;
    let stranger = || {
        let remedy = "Name a trial's folder in its job, such as jobs/NAME/TASK__ID. For a trial \
                      of Harbor's, `bench shell TASK` opens its task.";
        Problem::new("is not a trial of a job that bench ran", remedy).in_file(trial_dir)
    };
    let job_dir = real.parent().filter(|dir| dir.join(PLAN_FILE).is_file());
    let mut plan = Plan::of_job(job_dir.ok_or_else(stranger)?)?;
    let trial = (plan.trials.iter()).find(|trial| real.ends_with(&trial.name));
    plan.tasks = vec![plan.tasks.swap_remove(trial.ok_or_else(stranger)?.task)];
    plan.trials.clear();
    Ok(plan)
}
