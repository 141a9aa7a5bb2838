//! Runs the agent, settles what it left running, and saves its trajectory and usage.

mod between_turns;
mod class;
mod ending;
mod equipment;
mod guard;
mod launch;
mod logs;
mod mcp;
mod replay;
mod search;
mod settle;
mod start;
mod supervise;
mod usage;

use std::time::Duration;

use futures_util::future::OptionFuture;

use self::ending::{Judgement, Observed};
pub use self::equipment::check_equipment;
use self::guard::RunningGuard;
pub use self::guard::enforcement;
pub use self::launch::upload_solution;
pub use self::logs::upload_logs;
pub use self::replay::{check_source, is_at_its_turn, read_recording, source_file};
pub use self::start::{TrialAgent, first_request, start};
use super::environment::container::AGENT_LOGS;
use super::environment::lost_time::{Deadline, LostTime};
use super::environment::{exhaustion, outage};
use super::journal::blame::Scope;
use super::work::snapshot;
use super::{Container, Failure, Journal, ReadyAgent, Result, Stage, TrialError};
use crate::model::Limit;
use crate::record;
use crate::record::error::{ErrorKind, Rerun};
use crate::record::names::{RECORDING_FILE, TRAJECTORY_FILE};
use crate::record::trial::{FlagKind, Phase, StopReason};
use crate::relay::gateway::Metered;
use crate::sandbox::stream::{Exit, GuestError, Stopped};

/// What the container's death leaves in place of the agent's exit.
const KILLED: Exit = Exit {
    code: 137,
    stopped: None,
};
/// Returns with the agent ended and its output saved. An error means that there is nothing to grade.
pub async fn run(
    stage: &Stage<'_>,
    journal: &mut Journal,
    container: &mut Container,
    agent: &TrialAgent<'_>,
) -> Result<()> {
    let (ready, budget) = (agent.ready, &agent.budget);
    journal.is_paid = ready.agent.is_paid();
    journal.enter(Phase::AgentSetup);
    if let Some(gate) = &container.gate {
        gate.enter_agent(&stage.network.agent);
    }
    if budget.used_up().is_some() && !journal.result.steps().is_empty() {
        journal.note("the earlier steps used up the cost limit");
        journal.result.bench.stop_reason = Some(StopReason::CostLimit);
        return settle::settle(stage, journal, container, None).await;
    }
    // As the gateway would fail within one step, if it could not price an earlier step's request.
    if let Some(model) = budget.unpriced().filter(|_| ready.gateway.is_some()) {
        return Err(ending::unpriced(&model).into());
    }
    let instruction = (stage.task.instruction()).map_err(Failure::of(ErrorKind::Environment))?;
    let mut launch = launch::prepare(stage, journal, container, agent, &instruction).await?;
    match class::set_up(stage, journal, container, agent, &mut launch, &instruction).await {
        Err(TrialError::Known(failure)) if failure.kind == ErrorKind::AgentExit => {
            journal.result.bench.stop_reason = Some(StopReason::AgentError);
            journal.set_exception(&failure);
            return settle::settle(stage, journal, container, None).await;
        }
        other => other?,
    }
    let unmetered_since = match ready.agent.is_paid() && launch.relay.is_none() {
        true => Some(container.guest.mark_time().await?),
        false => None,
    };

    journal.enter(Phase::Agent);
    let mut deadline = agent.timeout(stage).map(Deadline::new);
    let lost_before = LostTime::so_far(&container.guest);
    let mut exit = Ok(Exit {
        code: 0,
        stopped: None,
    });
    if let Some(it) = launch.invocation.take() {
        exit = supervise::run(
            stage,
            journal,
            container,
            it,
            deadline.as_mut(),
            &mut launch,
        )
        .await;
    }
    let lost = LostTime::since(lost_before, &container.guest);
    journal.stop_clock();
    let searched = OptionFuture::from(launch.search.map(|session| session.close())).await;
    if matches!(exit, Err(GuestError::Lost(_)))
        && exhaustion::restart_after_oom(stage, journal, container).await
    {
        exit = Ok(KILLED);
    }
    let known_exit = exit.as_ref().ok().copied();
    let stopped = known_exit.and_then(|exit| exit.stopped);
    let mut settled = settle::settle(stage, journal, container, stopped).await;
    if exit.is_ok()
        && matches!(settled, Err(TrialError::Guest(GuestError::Lost(_))))
        && exhaustion::restart_after_oom(stage, journal, container).await
    {
        settled = Ok(());
    }
    let served = OptionFuture::from(launch.guard.map(RunningGuard::close)).await;
    let metered = match launch.relay {
        Some((_, session)) => Some(session.close().await),
        None => None,
    };
    let metered = metered.as_ref();
    if let Err(error) = launch.recorder.finish(
        known_exit.is_none() || stopped.is_some(),
        stopped == Some(Stopped::Deadline),
    ) {
        let detail = format_args!("{RECORDING_FILE} lacks its end: {error}");
        journal.flag(FlagKind::OutputCut, detail);
    }

    // What was spent is recorded whatever else went wrong.
    let mut class = launch.class;
    let fetched = logs::fetch(stage, journal, container, class.as_mut(), exit.is_err()).await;
    let outcome = class.as_ref().map(|it| &it.outcome);
    let report = usage::record(
        stage,
        journal,
        agent,
        &instruction,
        known_exit,
        metered,
        outcome,
    );
    (launch.rollouts.iter()).for_each(|rollouts| usage::record_rollouts(journal, rollouts));
    let recorded = report.and_then(|mut report| {
        let own = (class.as_ref()).map(|it| it.take_trajectory(stage, journal, &mut report));
        let has_own = own.transpose()? == Some(true);
        let rules = agent.rules(stage);
        let denials = guard::record(stage, journal, rules, served, &mut report);
        if let Some(treatment) = &agent.treatment {
            treatment.note_uptake(journal, &report.trajectory);
        }
        if !has_own {
            record::write_json(&stage.agent_dir().join(TRAJECTORY_FILE), &report.trajectory)?;
        }
        denials.map(|()| (report.ending, report.time_lost))
    });
    if let Some(tally) = &searched {
        search::record(journal, budget, tally);
    }
    outage::check_agent(stage, journal, container, &agent.hosts).await;

    let exit = exit?;
    let (said, provider) = recorded?;
    let lost = LostTime { provider, ..lost };
    // With no gateway, only the search tools can have met the job's limit.
    let judgement = match metered.is_none() && budget.was_cut() {
        true => ending::at_limit(Limit::JobCost),
        false => ending::judge(Observed {
            exit,
            said,
            metered,
            deadline,
            lost,
        }),
    };
    let judgement = launch.mcp.conclude(journal, judgement);
    let judgement = replay::conclude(stage, journal, &launch.recorder, judgement);
    let has_failed = matches!(judgement, Judgement::Grade(StopReason::AgentError, _));
    let applied = apply(journal, judgement, ready, metered);
    if let Some(class) = class {
        class.conclude(stage, journal, agent, metered);
    }
    applied?;
    settled?;
    if let Some(since) = unmetered_since.filter(|_| has_failed && exit.stopped.is_none()) {
        check_agent_began(journal, container, since).await?;
    }
    Ok(fetched?)
}

/// All that comes before the agent's run, for `--install-only`.
pub async fn install(
    stage: &Stage<'_>,
    journal: &mut Journal,
    container: &mut Container,
    agent: &TrialAgent<'_>,
) -> Result<()> {
    if agent.ready.bridge.is_none() {
        return Ok(agent.check_image(container)?);
    }
    journal.enter(Phase::AgentSetup);
    let mut launch = launch::prepare(stage, journal, container, agent, "").await?;
    class::set_up(stage, journal, container, agent, &mut launch, "").await
}

/// Enters the judgement, and what the gateway holds against the run. An error voids the run.
fn apply(
    journal: &mut Journal,
    judgement: Judgement,
    agent: &ReadyAgent,
    metered: Option<&Metered>,
) -> Result<(), Failure> {
    if let Some(reason) = metered.and_then(|it| it.unpassed.as_ref()) {
        let message = format!("the gateway could not pass on the agent's request {reason}");
        let failure = Failure::new(ErrorKind::RequestNotPassed, message);
        journal.fault(Scope::Run, failure);
    }
    let details = &mut journal.result.bench;
    let (reason, failure) = match judgement {
        Judgement::Grade(reason, failure) => (reason, failure),
        Judgement::Void(reason, failure) => {
            details.stop_reason = Some(reason);
            return Err(failure);
        }
    };
    details.stop_reason = Some(reason);
    // Through the gateway, it got that time back.
    let delay = (details.provider_delay_sec).filter(|_| agent.gateway.is_none());
    if let (StopReason::Timeout, Some(lost @ 1.0..)) = (reason, delay) {
        journal.flag(
            FlagKind::ProviderDelay,
            format_args!("the agent lost {lost:.0} s to the provider before it timed out"),
        );
    }
    // As in Harbor, a solution script's exit code is recorded but is no exception.
    let is_excused = |it: &Failure| agent.agent.uses_solution() && it.kind == ErrorKind::AgentExit;
    if let Some(failure) = failure.filter(|it| !is_excused(it)) {
        journal.set_exception(&failure);
    }
    if let Some(metered) = metered {
        note_unserved(journal, metered);
    }
    Ok(())
}

/// The agent went on without an answer, as it does when a subagent's request fails.
fn note_unserved(journal: &mut Journal, metered: &Metered) {
    let too_large = (metered.rejected.as_ref()).filter(|fault| fault.status == Some(413));
    let Some(fault) = metered.unmended_fault().or(too_large) else {
        return;
    };
    let mut failure = Failure::from(fault.clone());
    failure.message = format!("a request was never served: {}", failure.message);
    // A server that refuses some kind of request does so in every run, as part of the set-up.
    if failure.kind.rerun() == Rerun::Soon || failure.kind == ErrorKind::Billing {
        journal.fault(Scope::Run, failure);
    } else {
        journal.flag(FlagKind::ProviderFault, failure.message);
    }
}

/// With no gateway, a refused key or an outage shows only as a failure with no work done.
async fn check_agent_began(
    journal: &mut Journal,
    container: &Container,
    since: Duration,
) -> Result<(), GuestError> {
    let (result, guest) = (&journal.result, &container.guest);
    let mut changes = snapshot::changes(container, since);
    changes.skipped.push(AGENT_LOGS.to_owned());
    let has_worked = result.bench.turns > Some(0)
        || !guest.survivors().await?.is_empty()
        || guest.shows_work(changes).await?;
    if let Some(exception) = result.exception_info.as_ref().filter(|_| !has_worked) {
        let message = format!(
            "the agent failed before it changed anything, and no gateway saw why: {}",
            exception.exception_message
        );
        let failure = Failure::new(ErrorKind::AgentSetup, message);
        journal.fault(Scope::Start, failure);
    }
    Ok(())
}
