//! Works out what is left of an earlier job.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::checks::{self, HostUse, checksum};
use super::overrides::apply_to_all;
use super::parts::path_below;
use super::{
    Draft, Inputs, JobOptions, Standing, Target, Treatments, agents, grow, limits, mended,
};
use crate::agent::Agent;
use crate::model::Prices;
use crate::problem::{Problem, Refusal};
use crate::record::equipment::Pinned;
use crate::record::job_dir::JobDir;
use crate::record::plan::{Plan, PlannedTask};
use crate::record::row::Row;
use crate::record::trial::TrialResult;
use crate::record::{self, RESULT_FILE};
use crate::task::{self, Found, Task};

/// `options` hold only what leaves the measurement alone, or adds to it. `error_types` are the exceptions of
/// trials with no verdict that run again besides the usual ones.
pub fn resume(
    job_dir: &Path,
    options: &JobOptions,
    error_types: &[String],
) -> Result<Draft, Refusal> {
    let (dir, earlier) = JobDir::open(job_dir)?;
    let moved_to = options.moved_to(&earlier);
    let moved_to = moved_to.as_deref();
    let root = moved_to.map(|path| task::task_dir(path).canonicalize().ok());
    // The plan is saved with the new place, so the tasks have to be there even if none is left to run.
    let has_moved = (root.as_ref()).is_some_and(|root| *root != Some(PathBuf::from(&earlier.root)));
    let (mut plan, agents) = for_this_run(earlier, options, root.flatten())?;
    let (n_tasks, root_before) = (plan.tasks.len(), plan.root.clone());
    let mut warnings = grow::grow(&mut plan, options, &agents)?;
    let has_new_tasks = plan.tasks.len() > n_tasks;
    let moved_to = moved_to.filter(|_| plan.root == root_before);
    if plan.replays_judges() {
        plan.settings.direct_judge = false;
        crate::trial::stand_in_for_judges(&plan.host_variables);
    }
    let (rows, image_pins) = read_rows(job_dir, &plan)?;
    let mut pending = pending(error_types, &rows);

    let mut kept = Unchanged::default();
    let find = || Unchanged::find(job_dir, &plan, &rows, &agents, moved_to);
    if !pending.is_empty() || has_moved {
        kept = find()?;
    } else if rows.iter().flatten().any(|row| row.fault().is_some()) {
        // The job is over unless a task was mended, so its tasks need not exist any more.
        kept = (find().ok().filter(|it| !it.mended.is_empty())).unwrap_or_default();
    }
    // A 0 that the old version gave would not be the new one's.
    let is_mended = |index: &usize| kept.mended.contains_key(&plan.trials[*index].task);
    pending.retain(|index| !is_mended(index));
    pending.extend((0..rows.len()).filter(is_mended));
    pending.retain(|index| kept.tasks.contains_key(&plan.trials[*index].task));
    if !kept.problems.is_empty() && (!options.skip_invalid || pending.is_empty()) {
        let advice = (!pending.is_empty()).then(|| {
            "Nothing was started. --skip-invalid continues with the other tasks.".to_owned()
        });
        return Err(Refusal {
            problems: kept.problems,
            advice,
        });
    }
    for (index, checksum) in kept.mended {
        let task = &mut plan.tasks[index];
        (task.checksum, task.digest) = (Some(checksum), None);
        plan.origins.remove(&task.path);
    }
    let runs_agents = plan.runs_agents() && !pending.is_empty();
    let (treatments, used) = match runs_agents {
        true => Treatments::load(&mut plan.settings.treatments, &agents)?,
        false => Default::default(),
    };
    kept.host_use.add(used);
    let inputs = Inputs {
        tasks: kept.tasks,
        agents,
        treatments,
        prices: Arc::new(Prices::load(plan.settings.prices.as_deref())?),
    };
    if runs_agents {
        limits::check_cost_limits(&plan, &inputs)?;
        warnings.extend(changed_prices(&plan, &inputs.prices));
    }
    warnings.extend(unmatched_type(error_types, &rows));
    warnings.extend(kept.problems);
    Ok(Draft {
        plan,
        target: Target::Existing(dir),
        inputs,
        standing: Standing {
            rows,
            image_pins,
            pending,
        },
        host_use: kept.host_use,
        typed_secrets: BTreeMap::new(),
        must_fit_engine: has_new_tasks && !options.skip_invalid,
        supplied: None,
        warnings,
    })
}

fn for_this_run(
    earlier: Plan,
    options: &JobOptions,
    root: Option<PathBuf>,
) -> Result<(Plan, Vec<Agent>), Problem> {
    let began_on = earlier.settings.environment.kind;
    let settings = options.settings_over(earlier.settings.clone())?;
    if settings.environment.kind != began_on {
        return Err(Problem::new(
            format!("the job began with -e {}", record::trial::label(began_on)),
            "Leave out -e, or start a new job.",
        ));
    }
    settings.environment.check()?;
    let (planned, agents) = match earlier.runs_agents() {
        true => agents::reload(&earlier.agents, options.agents[0].base_url.as_ref())?,
        false => (earlier.agents, Vec::new()),
    };
    let plan = Plan {
        root: root.map_or(earlier.root, |root| root.to_string_lossy().into_owned()),
        settings,
        agents: planned,
        ..earlier
    };
    Ok((plan, agents))
}

/// Only a warning, so that a script can resume with the same flags until nothing is left.
fn unmatched_type(error_types: &[String], rows: &[Option<Row>]) -> Option<Problem> {
    let present: BTreeSet<_> = rows.iter().flatten().filter_map(type_of).collect();
    let unknown = (error_types.iter()).find(|name| !present.contains(name.as_str()))?;
    let remedy = match Vec::from_iter(present).join(", ") {
        names if names.is_empty() => "No trial ended without a verdict.".to_owned(),
        names => format!("The job has these: {names}."),
    };
    let cause = format!("no trial that lacks a verdict has the error type `{unknown}`");
    Some(Problem::new(cause, remedy))
}

/// Trials that never ended come first, so that those that fail every time cannot halt the job before them.
fn pending(error_types: &[String], rows: &[Option<Row>]) -> Vec<usize> {
    let is_named = |row: &Row| {
        type_of(row).is_some_and(|name| error_types.iter().any(|wanted| wanted == name))
    };
    let mut pending: Vec<_> = (0..rows.len())
        .filter(|index| {
            rows[*index]
                .as_ref()
                .is_none_or(|row| row.is_resumable() || is_named(row))
        })
        .collect();
    pending.sort_by_key(|index| rows[*index].as_ref().is_some_and(|row| !row.is_cancelled()));
    pending
}

/// Only warnings: the user may have mended a price, and a newer bench has newer ones.
fn changed_prices<'a>(plan: &'a Plan, prices: &'a Prices) -> impl Iterator<Item = Problem> + 'a {
    let has_changed =
        |(model, then): &(&String, &String)| prices.fingerprint(model).as_ref() != Some(then);
    let changed = plan.price_fingerprints.iter().filter(has_changed);
    changed.map(|(model, _)| {
        Problem::new(
            format!("the price of `{model}` has changed since the job began"),
            "Finished trials keep their costs. For costs at one price, restore it or start a new job.",
        )
    })
}

fn type_of(row: &Row) -> Option<&'static str> {
    row.fault().map(|kind| kind.exception_type())
}

/// Each trial's row, and the images that the job has to keep to.
type Results = (Vec<Option<Row>>, BTreeMap<String, String>);

pub fn read_rows(job_dir: &Path, plan: &Plan) -> Result<Results, Problem> {
    let (mut rows, mut images) = (Vec::new(), BTreeMap::new());
    for trial in &plan.trials {
        let result = record::read_result_in_brief(&job_dir.join(&trial.name).join(RESULT_FILE));
        let result: Option<TrialResult> = result.map_err(|problem| Problem {
            remedy: format!(
                "{} To run that trial again, delete the file.",
                problem.remedy
            ),
            ..problem
        })?;
        // A resume that took up a mended task was cut before it came to this trial.
        let is_outdated = |result: &TrialResult| {
            let planned = plan.tasks[trial.task].checksum.as_ref();
            result.verifier_result.is_none() && planned != Some(&result.task_checksum)
        };
        let result = result.filter(|result| !is_outdated(result));
        rows.push(result.as_ref().map(Row::from));
        let rewarded = result.filter(|result| result.verifier_result.is_some());
        images.extend(
            rewarded
                .into_iter()
                .flat_map(|result| result.bench.image_pins()),
        );
    }
    Ok((rows, images))
}

/// The plan's tasks that are still as they were or have been mended, and what is wrong with the others.
#[derive(Default)]
struct Unchanged {
    tasks: BTreeMap<usize, Task>,
    /// The new checksums of those that were mended.
    mended: BTreeMap<usize, String>,
    host_use: HostUse,
    problems: Vec<Problem>,
}

impl Unchanged {
    fn find(
        job_dir: &Path,
        plan: &Plan,
        rows: &[Option<Row>],
        agents: &[Agent],
        moved_to: Option<&Path>,
    ) -> Result<Self, Problem> {
        let modes = Vec::from_iter(agents.iter().zip(plan.agents.iter().map(|it| it.direct)));
        if plan.runs_agents() {
            (plan.settings.overrides.compose_files.iter()).try_for_each(Pinned::verify)?;
        }
        let mut trials_of = vec![Vec::new(); plan.tasks.len()];
        for (index, (trial, row)) in plan.trials.iter().zip(rows).enumerate() {
            trials_of[trial.task].push((index, row.as_ref()));
        }
        let mut kept = Self::default();
        for (index, (planned, found)) in plan
            .tasks
            .iter()
            .zip(find_again(plan, moved_to)?)
            .enumerate()
        {
            let checked = found.map_err(|invalid| invalid.problems).and_then(|task| {
                let checksum = checksum(&task).map_err(|problem| vec![problem])?;
                let changed = Some(checksum).filter(|now| Some(now) != planned.checksum.as_ref());
                if changed.is_some() {
                    mended::check(job_dir, plan, &trials_of[index], &task)
                        .map_err(|problem| vec![problem])?;
                }
                let used = checks::check(&task, &modes, &plan.settings.network)?;
                Ok((used, changed, task))
            });
            match checked {
                Ok((used, changed, task)) => {
                    kept.mended
                        .extend(changed.map(|checksum| (index, checksum)));
                    kept.host_use.add(used);
                    kept.tasks.insert(index, task);
                }
                Err(problems) => kept.problems.extend(problems),
            }
        }
        Ok(kept)
    }
}

/// Each of the plan's tasks as it is today, in the plan's order.
pub(super) fn find_again(plan: &Plan, moved_to: Option<&Path>) -> Result<Vec<Found>, Problem> {
    let root = task::task_dir(moved_to.unwrap_or(Path::new(&plan.root)));
    let moved = "If the tasks have moved, say where with --path.";
    let found = if plan.parts.is_empty() {
        task::discover(root).map_err(|problem| Problem {
            remedy: moved.to_owned(),
            ..problem
        })?
    } else {
        // The tasks of a part that is missing are reported as gone.
        let of_part =
            |dir: &String| task::discover(&root.join(dir).components().collect::<PathBuf>());
        plan.parts.keys().flat_map(of_part).flatten().collect()
    };
    let found = apply_to_all(&plan.settings.overrides, found);
    let mut by_path: HashMap<_, _> = found
        .into_iter()
        .map(|found| (path_below(root, task::dir_of(&found)), found))
        .collect();
    let gone = |planned: &PlannedTask| {
        let dir = root.join(&planned.path);
        let problems =
            vec![Problem::new(format!("the task {} is gone", planned.name), moved).in_file(&dir)];
        Err(task::InvalidTask {
            dir,
            dir_name: planned.path.clone(),
            name: planned.name.clone(),
            problems,
        })
    };
    Ok(plan
        .tasks
        .iter()
        .map(|planned| {
            by_path
                .remove(&planned.path)
                .unwrap_or_else(|| gone(planned))
        })
        .collect())
}
