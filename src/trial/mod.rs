//! One trial. Its phases, in order: start, treatment, then for the task or for each of its steps
//! set-up, agent, collect and verify, and at last blame, record and destroy.
//!
//! A `Stage` is the task or step at hand, and never changes. The `Journal` owns the result and the
//! faults. `Resources` owns what has to be released, however the trial ends. A `Container` owns its
//! guest and what is known of it.

mod agent;
mod context;
mod environment;
mod failure;
mod journal;
mod shell;
mod stage;
mod steps;
mod treatment;
mod turns;
mod verify;
mod work;

use self::agent::TrialAgent;
pub use self::agent::{check_equipment, enforcement};
pub use self::context::{
    Assignment, Context, FinishedTrial, Interrupt, ReadyAgent, Signal, Work, host_variable,
};
use self::context::{unless, winding_down};
use self::environment::container::{Container, Purpose};
pub use self::environment::context_pins::ContextPins;
pub use self::environment::images::{ImagePins, Obtained};
pub use self::environment::removals::Removals;
use self::environment::resources::Resources;
pub use self::environment::spares::{MAX_SPARES, discard_spare, discard_spares, start_spare};
use self::environment::{entrypoint, exhaustion};
pub use self::failure::Failure;
use self::failure::{Result, TrialError};
use self::journal::Journal;
pub use self::journal::attempts;
use self::journal::blame::{Blame, Scope};
pub use self::shell::{ShellInput, ShellRequest, shell};
use self::stage::Stage;
pub use self::stage::step_dir;
pub use self::verify::stand_in_for_judges;
use self::verify::tampering;
use self::work::collect::collect;
use self::work::handover::{self, SavedWork};
pub use self::work::handover::{
    agent_checksum_of, deposit_handover, has_gradable_snapshot, has_gradable_work, has_handover,
    masked_variables, needs_only_tests,
};
pub use self::work::kept::discard_kept;
pub use self::work::reopen::TrialWork;
pub use self::work::snapshot::discard_snapshot;
use self::work::{kept, snapshot};
use crate::record::error::ErrorKind;
use crate::treatment::Treatment;

pub async fn run(context: &Context, assignment: Assignment<'_>) -> FinishedTrial {
    let (work, treatment) = (assignment.work, assignment.treatment);
    let whole = &Stage::whole(context, assignment.task, assignment.dir);
    let mut journal = Journal::new(context, assignment.dir, assignment.blank);
    journal.lock = assignment.lock;
    let mut resources = Resources::new(context);
    let ending = match attempt(whole, &mut journal, &mut resources, work, treatment).await {
        Ok(()) => None,
        Err(error) => Some(exhaustion::explain(whole, &mut journal, &resources, error).await),
    };
    resources.close_gates(&mut journal);
    if let Err(edit) = whole.check_task_is_unchanged(&journal.result) {
        journal.fault(Scope::Grading, edit);
    }
    let Blame { failure, voids_run } = journal.blame(ending);
    kept::settle(whole, &mut journal, voids_run);
    if voids_run {
        handover::withdraw(whole.trial_dir);
    }
    let failure = steps::conclude(whole, &mut journal, failure);
    let failure = turns::grade(whole, &mut journal, &mut resources, failure).await;
    let retry_after = failure.as_ref().and_then(|failure| failure.retry_after);
    let saved = tokio::task::block_in_place(|| journal.record(failure));
    if saved && journal.result.verifier_result.is_some() {
        // One that stays does no harm, and `bench clean` frees it.
        let _ = discard_snapshot(whole.trial_dir);
    }
    kept::discard_if_unwanted(whole, &journal.result);
    resources.release(&mut journal, &context.removals).await;
    discard_spare(context, whole.trial_dir).await;
    FinishedTrial {
        result: journal.result,
        saved,
        retry_after,
        images: resources.images,
    }
}

/// Grades saved work, or else starts the agent's container and takes it through every stage.
async fn attempt(
    whole: &Stage<'_>,
    journal: &mut Journal,
    resources: &mut Resources,
    work: Work<'_>,
    treatment: Option<&Treatment>,
) -> Result<()> {
    if !matches!(work, Work::Saved) {
        discard_kept(whole.trial_dir)?;
    }
    journal.open(matches!(work, Work::Saved))?;
    let ready = match work {
        Work::Agent(ready) => ready,
        Work::Saved => {
            let (stage, saved) = handover::resume(whole, journal)?;
            return verify::in_new_container(&stage, journal, resources, &saved).await;
        }
        Work::CopiedFrom(source) => {
            let saved = handover::copy(whole, journal, source)?;
            return verify::in_new_container(whole, journal, resources, &saved).await;
        }
    };
    let soft = &whole.context.interrupt.soft;
    agent::check_source(whole, journal, ready)?;
    let starting = agent::start(whole, journal, resources, ready, treatment);
    let (mut container, mut agent) = unless(soft, starting).await?;
    let setting_up = treatment::set_up(whole, journal, &container, treatment);
    agent.treatment = unless(soft, setting_up).await?;
    if whole.task.config.agent.is_only_installed {
        return agent::install(whole, journal, &mut container, &agent).await;
    }
    turns::begin(whole, journal, &container, &agent)?;
    let stages = async {
        for stage in &whole.stages() {
            run_stage(stage, journal, resources, &mut container, &mut agent).await?;
            if !steps::may_go_on(stage, journal)? {
                break;
            }
        }
        Ok(())
    };
    let worked = stages.await;
    if matches!(worked, Err(TrialError::Known(_))) {
        kept::save_ungraded(whole, journal, &container).await;
    }
    entrypoint::check_late_crash(whole, journal, &container, &worked).await;
    worked
}

/// The phases of a whole task, or of one step.
async fn run_stage(
    stage: &Stage<'_>,
    journal: &mut Journal,
    resources: &mut Resources,
    container: &mut Container,
    agent: &mut TrialAgent<'_>,
) -> Result<()> {
    let Interrupt { soft, hard } = &stage.context.interrupt;
    // After the agent's run, a first interrupt spares the work that was paid for.
    let stop = if agent.ready.agent.uses_model() {
        hard
    } else {
        soft
    };
    steps::enter(stage, journal)?;
    unless(soft, steps::set_up(stage, journal, container)).await?;
    unless(soft, tampering::watch_tools(stage, container)).await?;

    let slot = unless(soft, async { Ok(agent.ready.slots.acquire().await) }).await?;
    let ran = winding_down(hard, agent::run(stage, journal, container, agent)).await;
    drop(slot);
    let has_worked = journal.result.bench.stop_reason.is_some();
    if has_worked && matches!(&ran, Err(TrialError::Known(it)) if it.kind != ErrorKind::Disk) {
        // It is not graded, but it was paid for. The first failure is the one to report.
        let _ = unless(stop, collect(stage, journal, container, agent)).await;
    }
    ran?;
    if agent::is_at_its_turn(stage, journal) {
        return Ok(());
    }
    let last_turn = journal.result.bench.turns.unwrap_or(0);
    turns::note(stage, journal, container, last_turn).await;
    unless(stop, agent::upload_logs(stage, journal, container, agent)).await?;
    let measuring = treatment::measure(stage, journal, container, agent.treatment.as_mut());
    unless(stop, measuring).await?;
    unless(stop, collect(stage, journal, container, agent)).await?;
    journal.stop_if_run_is_void()?;

    if !stage.task.config.verifier.is_separate {
        if stage.is_last() {
            unless(stop, snapshot::save(stage, journal, container)).await?;
        }
        unless(stop, kept::save(stage, journal, container)).await?;
        return verify::in_place(stage, journal, container, stop).await;
    }
    let saved = SavedWork::of_artifacts(stage, container)?;
    if stage.is_last() {
        resources.close_gate(Purpose::Agent, journal);
        handover::write(stage, journal, &saved.workdir, None)?;
    }
    // After the handover, which a kill during this copy must not cost.
    unless(stop, kept::save(stage, journal, container)).await?;
    if stage.is_last() {
        resources.destroy(Purpose::Agent, journal).await;
    }
    verify::in_new_container(stage, journal, resources, &saved).await?;
    if !stage.is_last() {
        resources.close_gate(Purpose::Tests, journal);
        resources.destroy(Purpose::Tests, journal).await;
    }
    Ok(())
}
