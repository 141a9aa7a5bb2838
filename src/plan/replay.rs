//! Plans a job that plays another's recordings: a replay, or a fork that then goes on live.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::checks::{self, HostUse};
use super::matched::Matched;
use super::new_job::{of_tasks, sort_out};
use super::overrides::apply_to_all;
use super::resume::find_again;
use super::settings::plain;
use super::{Draft, Inputs, JobOptions, Target, Treatments};
use super::{addresses, agents, cluster, equipment, limits};
use crate::agent::Agent;
use crate::fetch::Store;
use crate::input::unreadable;
use crate::model::{Limit, Prices};
use crate::problem::{Problem, Refusal};
use crate::record::names::{PLAN_FILE, RECORDING_FILE, STEPS_DIR};
use crate::record::plan::{Plan, PlannedAgent, PlannedTrial, is_baseline};
use crate::record::recording::Recording;
use crate::record::replay::ReplayPlan;
use crate::record::settings::Settings;
use crate::task::{self, Found, Task};
use crate::units::{count, some_of};

/// `replay.source` is a job or one of its trials, as typed. The source is only read.
pub fn replay(mut replay: ReplayPlan, options: JobOptions) -> Result<Draft, Refusal> {
    let typed = std::mem::take(&mut replay.source);
    let at = replay.fork_at.or(replay.stop_at);
    let (job_dir, mut old) = open(&typed, at.is_some())?;
    replay.source.clone_from(&job_dir);
    let is_fork = replay.fork_at.is_some();
    let mut settings = settings(&old, &options, is_fork)?;
    cluster::check_settings(&settings)?;
    if !is_fork && !replay.live_judge {
        settings.direct_judge = false;
        crate::trial::stand_in_for_judges(&old.host_variables);
    }
    old.settings.overrides = settings.overrides.clone();

    let mut typed_secrets = BTreeMap::new();
    let (mut planned, mut agents) = (Vec::new(), Vec::new());
    for earlier in &old.agents {
        check_recorded(earlier, &old, &job_dir).map_err(|problem| problem.in_file(&typed))?;
        let (mut now, agent) = agents::revise(earlier, &options, &mut typed_secrets)?;
        if is_fork {
            check_same_api(earlier, &agent, &options)?;
            now.upstream = None;
        }
        planned.push(now);
        agents.push(agent);
    }
    if planned.len() > 1 && options.agents[0].name.is_some() {
        let remedy = "Leave out --agent, or name one trial.";
        return Err(Problem::new("has several agents", remedy)
            .in_file(&typed)
            .into());
    }
    addresses::check(&planned, &agents)?;
    let (treatments, mut host_use) = Treatments::load(&mut settings.treatments, &agents)?;
    host_use.add(asked_by(&old, &planned, is_fork, &job_dir));
    host_use.secrets.extend(typed_secrets.values().cloned());

    let (path, found) = find_tasks(&mut old, &options)?;
    let found = options.selection()?.apply(&path, found)?;
    let modes = Vec::from_iter(agents.iter().map(|agent| (agent, false)));
    let mut sorted = sort_out(found, &path, options.skip_invalid, |task| {
        cluster::check_task(task, &settings.environment)?;
        treatments.check(task)?;
        checks::check(task, &modes, &settings.network)
    })?;
    let root = task::task_dir(&path);
    let matched = Matched::new(&old, root, &sorted.tasks);
    let again = |trial: PlannedTrial| PlannedTrial {
        regrade_of: None,
        replay_of: Some(job_dir.join(&trial.name)),
        ..trial
    };
    let mut trials = Vec::from_iter(matched.trials().map(again));
    if let Some(at) = at {
        let (source, task) = (trials.swap_remove(0), &sorted.tasks[0]);
        let dir = job_dir.join(&source.name);
        let recordings = recordings(&dir, task)?;
        let checked = check_turn(at, &recordings).and_then(|()| match is_fork {
            true => check_goes_on(at, &recordings, [&old.agents[0], &planned[0]], &options),
            false => Ok(()),
        });
        checked.map_err(|problem| problem.in_file(&typed))?;
        let fork = |_| PlannedTrial {
            name: PlannedTrial::new(&task.dir_name, 0, 0).name,
            ..source.clone()
        };
        trials = (0..settings.n_attempts).map(fork).collect();
    }

    let mut warnings = Vec::from_iter(sorted.tasks.iter().flat_map(|task| task.warnings.clone()));
    warnings.extend(changed_tasks(&old, &matched, &sorted.tasks)?);
    host_use.add(std::mem::take(&mut sorted.host_use));
    sorted.skipped.append(&mut old.skipped);
    let beside = || job_dir.parent().unwrap_or(&job_dir).to_owned();
    let jobs_dir = (options.jobs_dir.as_ref()).map_or_else(beside, |dir| dir.path());
    let target = Target::new(jobs_dir, options.job_name.as_deref())?;
    let prices = Arc::new(Prices::load(settings.prices.as_deref())?);
    let models = planned.iter().filter_map(|agent| agent.model.as_ref());
    // The agents are given today's tasks.
    old.sample.given_earlier.clear();
    old.sample.picks.extend(options.picks.iter().cloned());
    if sorted.tasks.len() < old.tasks.len() || !typed.join(PLAN_FILE).is_file() {
        old.sample.is_filtered = true;
        (old.sample.splits.iter_mut()).for_each(|split| split.shards.clear());
    }
    (old.origins).retain(|path, origin| Store::leads_to(&root.join(path), origin));
    let plan = Plan {
        origins: old.origins,
        trials,
        price_fingerprints: (models.filter(|_| is_fork))
            .filter_map(|model| Some((model.clone(), prices.fingerprint(model)?)))
            .collect(),
        agents: planned,
        settings,
        replay: Some(replay),
        sample: old.sample,
        ..of_tasks(&mut sorted, &path, old.parts, options.job_name)?
    };
    let inputs = Inputs {
        tasks: sorted.tasks.into_iter().enumerate().collect(),
        agents,
        treatments,
        prices,
    };
    limits::check_cost_limits(&plan, &inputs)?;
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

/// The job's directory and plan. For a trial, the plan has only its task, agent and arm.
fn open(typed: &Path, needs_trial: bool) -> Result<(PathBuf, Plan), Problem> {
    let real = (typed.canonicalize()).map_err(|error| unreadable(typed, error))?;
    if real.join(PLAN_FILE).is_file() {
        let plan = Plan::of_job(&real)?;
        return match plan.trials.first().filter(|_| needs_trial) {
            Some(first) => {
                let remedy = format!(
                    "Name one of its trials, such as {}.",
                    typed.join(&first.name).display()
                );
                Err(Problem::new("is a job", remedy).in_file(typed))
            }
            None => Ok((real, plan)),
        };
    }
    let stranger = || {
        let remedy = "Name its folder, such as jobs/NAME or jobs/NAME/TASK__ID. Harbor's jobs have no recordings.";
        Problem::new("is not a job or a trial that bench ran", remedy).in_file(typed)
    };
    let job_dir = real.parent().filter(|dir| dir.join(PLAN_FILE).is_file());
    let job_dir = job_dir.ok_or_else(stranger)?;
    let mut plan = Plan::of_job(job_dir)?;
    let trial = (plan.trials.iter()).find(|trial| real.ends_with(&trial.name));
    let trial = trial.ok_or_else(stranger)?.clone();
    plan.tasks = vec![plan.tasks.swap_remove(trial.task)];
    plan.agents = vec![plan.agents.swap_remove(trial.agent)];
    (plan.settings.treatments).retain(|arm| Some(&arm.name) == trial.treatment.as_ref());
    (plan.settings.n_attempts, plan.skipped) = (1, Vec::new());
    plan.trials = vec![PlannedTrial {
        task: 0,
        agent: 0,
        ..trial
    }];
    Ok((job_dir.to_owned(), plan))
}

fn settings(old: &Plan, options: &JobOptions, is_fork: bool) -> Result<Settings, Problem> {
    let (earlier, given) = (&old.settings, options.settings()?);
    let mut settings = options.settings_over(Settings {
        n_attempts: plain(options.n_attempts).unwrap_or(earlier.n_attempts),
        job_cost_limit_usd: None,
        no_record: false,
        prices: given.prices.or(earlier.prices.clone()).filter(|_| is_fork),
        force_build: given.force_build || earlier.force_build,
        platform: given.platform.or(earlier.platform),
        ..earlier.clone()
    })?;
    let (trial, given) = (&mut settings.overrides.trial, given.overrides.trial);
    trial.agent_timeout_multiplier = given
        .agent_timeout_multiplier
        .or(trial.agent_timeout_multiplier);
    trial.verifier_timeout_multiplier = given
        .verifier_timeout_multiplier
        .or(trial.verifier_timeout_multiplier);
    trial.verifier.disable = false;
    Ok(settings)
}

fn check_recorded(agent: &PlannedAgent, old: &Plan, job_dir: &Path) -> Result<(), Problem> {
    let has_file = |trial: &PlannedTrial| {
        let dir = job_dir.join(&trial.name);
        let steps = dir
            .join(STEPS_DIR)
            .read_dir()
            .into_iter()
            .flatten()
            .flatten();
        let mut dirs = steps.map(|step| step.path()).chain([dir]);
        dirs.any(|dir| dir.join(RECORDING_FILE).is_file())
    };
    let (cause, remedy) = if agent.is_supplied {
        (
            "graded work that was made elsewhere",
            "Use `bench regrade` to grade it again.",
        )
    } else if agent.direct {
        (
            "was run with --direct, so no gateway recorded it",
            "Run it again without --direct.",
        )
    } else if old.settings.no_record {
        (
            "was run with --no-record",
            "Run it again without --no-record.",
        )
    } else if old.trials.iter().any(has_file) {
        return Ok(());
    } else if old.agents.iter().all(|agent| is_baseline(&agent.name)) {
        (
            "has no recording, since its agent calls no model",
            "Use `bench run` to run it again.",
        )
    } else {
        (
            "has no recording",
            "Only an agent that has asked its model through the gateway leaves one, and earlier versions of bench kept none.",
        )
    };
    Err(Problem::new(cause, remedy))
}

/// The recorded replies are in one API's format.
fn check_same_api(
    earlier: &PlannedAgent,
    now: &Agent,
    options: &JobOptions,
) -> Result<(), Problem> {
    let api = |agent: &Agent| agent.service().map(|it| (it.api, it.endpoint));
    match (options.models.as_slice(), &earlier.model) {
        ([_, _, ..], _) => Err(Problem::new(
            "a fork has one model",
            "Give --model once, and make a fork for each.",
        )),
        ([model], Some(before)) if api(&agents::load(earlier)?) != api(now) => Err(Problem::new(
            format!(
                "{} asks `{model}` through another API than `{before}`, whose replies are recorded",
                now.name()
            ),
            "Choose a model of the same API.",
        )),
        _ => Ok(()),
    }
}

/// The source may be anybody's, so what it asks of this machine needs agreement, as a job file's does.
fn asked_by(old: &Plan, agents: &[PlannedAgent], is_fork: bool, job_dir: &Path) -> HostUse {
    let (network, search) = (&old.settings.network, &old.settings.search);
    let mut asked = vec![
        ("local_hosts", serde_json::json!(network.local_hosts)),
        ("connect_to", serde_json::json!(network.connect_to)),
    ];
    if let Some(search) = search.as_ref().filter(|_| is_fork) {
        let urls = [&search.url, &search.reader_url, &search.summary_url];
        asked.push(("search", urls.into_iter().flatten().cloned().collect()));
    }
    let mut tables = Vec::new();
    for (agent, earlier) in agents.iter().zip(&old.agents) {
        if agents::runs_own_python(earlier) {
            let place = serde_json::json!([earlier.name, agent.python, agent.class]);
            asked.push(("Python code on this machine", place));
        }
        // These get the key.
        let address = earlier
            .base_url
            .iter()
            .filter(|url| is_fork && agent.base_url.as_ref() == Some(url));
        asked.push(("base_url", address.cloned().collect()));
        let is_own = |it: &&crate::model::Provider| {
            let built_in = crate::model::Providers::built_in().iter();
            is_fork
                && built_in
                    .map(|known| serde_json::json!(known))
                    .all(|known| known != serde_json::json!(it))
        };
        let own = agent.provider.as_deref().filter(is_own);
        asked.push((
            "provider",
            own.iter()
                .flat_map(|it| it.key_variables.iter().chain(&it.base_url))
                .cloned()
                .collect(),
        ));
        let withheld = BTreeSet::from_iter(agent.provider.iter().flat_map(|it| &it.key_variables));
        let env = earlier
            .env
            .iter()
            .filter(|(name, _)| is_fork || !withheld.contains(name));
        tables.push(serde_json::json!([
            BTreeMap::from_iter(env),
            earlier.equipment.mcp_servers
        ]));
    }
    asked.retain(|(_, values)| *values != serde_json::json!([]));
    let grant = |(key, values)| (format!("{key}: {values}"), job_dir.display().to_string());
    HostUse {
        variables: equipment::variables_in(&tables),
        grants: asked.into_iter().map(grant).collect(),
        ..HostUse::default()
    }
}

/// Where the tasks are, and each as it is today. `--path` may also name the only task itself.
fn find_tasks(old: &mut Plan, options: &JobOptions) -> Result<(PathBuf, Vec<Found>), Problem> {
    let path = (options.path.as_ref()).map_or_else(|| old.root.clone().into(), |it| it.path());
    let root = task::task_dir(&path);
    if let [only] = old.tasks.as_mut_slice()
        && options.path.is_some()
        && let Ok(found) = task::discover(root)
        && matches!(found.as_slice(), [one] if task::dir_of(one) == root)
    {
        (only.path, old.parts) = (String::new(), BTreeMap::new());
        return Ok((path, apply_to_all(&old.settings.overrides, found)));
    }
    let found = find_again(old, Some(&path))?;
    Ok((path, found))
}

fn changed_tasks(
    old: &Plan,
    matched: &Matched,
    tasks: &[Task],
) -> Result<Option<Problem>, Problem> {
    let mut names = Vec::new();
    for (planned, index) in old.tasks.iter().zip(&matched.today) {
        if let Some(index) = index
            && Some(checks::checksum(&tasks[*index])?) != planned.checksum
        {
            names.push(planned.name.clone());
        }
    }
    Ok((!names.is_empty()).then(|| {
        let cause = format!(
            "these tasks have changed since they were recorded: {}",
            some_of(&names)
        );
        Problem::new(cause, "The replay uses them as they are now.")
    }))
}

/// One for each step that has any, or else the trial's.
fn recordings(trial_dir: &Path, task: &Task) -> Result<Vec<Recording>, Problem> {
    let steps = (task.steps.iter()).map(|step| crate::trial::step_dir(trial_dir, &step.name));
    let read = |dir: PathBuf| Recording::read(&dir.join(RECORDING_FILE)).transpose();
    steps
        .chain([trial_dir.to_owned()])
        .filter_map(read)
        .collect()
}

/// The turns of a task's steps count one after the other.
fn check_turn(at: u32, recordings: &[Recording]) -> Result<(), Problem> {
    let n_turns: u32 = recordings.iter().map(Recording::n_turns).sum();
    if at > n_turns {
        let cause = format!("has {}", count(n_turns as usize, "turn"));
        return Err(Problem::new(
            cause,
            format!("Give --at a number from 0 to {n_turns}."),
        ));
    }
    Ok(())
}

/// A fork that asks no model would be graded as a copy of its source.
fn check_goes_on(
    at: u32,
    recordings: &[Recording],
    [then, now]: [&PlannedAgent; 2],
    options: &JobOptions,
) -> Result<(), Problem> {
    let n_turns: u32 = recordings.iter().map(Recording::n_turns).sum();
    let last = recordings.last().filter(|_| at == n_turns);
    let request = last.and_then(|it| it.exchanges.iter().rfind(|it| it.request.is_main));
    let (reply, end) = (
        request.and_then(|it| it.reply.as_ref()),
        last.and_then(|it| it.end),
    );
    let (limit, is_answered) = (
        reply.and_then(|it| it.limit),
        reply.is_some_and(|it| it.turn.is_some()),
    );
    let has_no_turn_left =
        recordings.len() == 1 && now.limits.max_turns.is_some_and(|max| max <= at);
    let raise = if has_no_turn_left
        || (limit == Some(Limit::Turns) && now.limits.max_turns <= then.limits.max_turns)
    {
        "Raise --max-turns, or give"
    } else if limit == Some(Limit::Cost) && now.limits.cost_usd <= then.limits.cost_usd {
        "Raise --cost-limit, or give"
    } else if end.is_some_and(|it| it.is_timeout) && options.agent_timeout_multiplier.is_none() {
        "Raise --agent-timeout-multiplier, or give"
    } else if is_answered && end.is_some_and(|it| !it.is_stopped) && now.limits == then.limits {
        "Give"
    } else {
        return Ok(());
    };
    let cause = format!("ends with turn {at}, so a fork there would ask no model");
    let remedy = format!("{raise} --at a number from 0 to {}.", at.saturating_sub(1));
    Err(Problem::new(cause, remedy))
}
