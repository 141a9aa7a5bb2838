//! Grades one snapshot in a new container, by the phases that a trial's own work goes through.

use std::fs;

use super::{HAS_JUDGE, TurnWork};
use crate::record::error::ErrorKind;
use crate::record::names::{ARTIFACTS_DIR, BUILD_LOG, LISTING_FILE, TURNS_DIR};
use crate::sandbox::stream::StoredSnapshot;
use crate::trial::environment::{self, ContainerRequest, exhaustion, images};
use crate::trial::verify::{self, tampering};
use crate::trial::work::collect::collect_without;
use crate::trial::work::handover::SavedWork;
use crate::trial::{Failure, Journal, Purpose, Resources, Result, Stage, unless};

/// Its logs and the tests' output go to `turns/N`. The error is why there is no reward.
pub async fn grade(
    whole: &Stage<'_>,
    trial: &Journal,
    work: &TurnWork,
    snapshot: &StoredSnapshot,
    turn: u32,
) -> Result<f64, Failure> {
    let dir = whole.dir.join(TURNS_DIR).join(turn.to_string());
    let stage = &Stage::whole(whole.context, whole.task, &dir);
    let journal = &mut trial.apart(whole.context, &dir)?;
    let resources = &mut Resources::new(whole.context);
    let grading = run(stage, journal, resources, work, snapshot);
    let ending = match unless(&whole.context.interrupt.soft, grading).await {
        Ok(()) => None,
        Err(error) => Some(exhaustion::explain(stage, journal, resources, error).await),
    };
    resources.close_gates(journal);
    resources.destroy_all(journal).await;
    // A copy for each turn could fill the disk.
    let _ = tokio::task::block_in_place(|| fs::remove_dir_all(dir.join(ARTIFACTS_DIR)));
    let _ = fs::remove_file(dir.join(LISTING_FILE));
    if journal.result.bench.judge.is_some() {
        return Err(Failure::new(ErrorKind::WorkIncomplete, HAS_JUDGE));
    }
    if let Some(failure) = journal.blame(ending).failure {
        journal.void_in(&dir, &failure);
        return Err(failure);
    }
    let missing = || Failure::new(ErrorKind::RewardMissing, "the tests did not run");
    journal.result.verdict().score().ok_or_else(missing)
}

async fn run(
    stage: &Stage<'_>,
    journal: &mut Journal,
    resources: &mut Resources,
    work: &TurnWork,
    snapshot: &StoredSnapshot,
) -> Result<()> {
    let request = &ContainerRequest::new(stage, Purpose::Agent)?;
    let plan = &request.plan;
    let image = images::provide(stage, journal, resources, plan, &plan.image, BUILD_LOG).await?;
    let container = &mut environment::start(stage, journal, resources, request, &image).await?;
    environment::prepare(stage, journal, resources, request, container).await?;
    tampering::watch_tools(stage, container).await?;
    container.guest.mark_environment().await?;
    if let Some(gate) = &container.gate {
        gate.enter_agent(&stage.network.agent);
    }
    let skipped = work.changes.skipped.clone();
    let restoring = work.series.restore(snapshot, &container.guest, skipped);
    if let Some(lacking) = restoring.await? {
        let message = format!("a copy of the work lacks {lacking}");
        return Err(Failure::new(ErrorKind::WorkIncomplete, message).into());
    }
    collect_without(stage, journal, container, &work.excluded).await?;
    if !stage.task.config.verifier.is_separate {
        let stop = &stage.context.interrupt.soft;
        return verify::in_place(stage, journal, container, stop).await;
    }
    let saved = SavedWork::of_artifacts(stage, container)?;
    resources.destroy(Purpose::Agent, journal).await;
    verify::in_new_container(stage, journal, resources, &saved).await
}
