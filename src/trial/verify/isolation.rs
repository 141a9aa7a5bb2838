//! Hides the tests and the reward from what the agent left running in the same container.

use std::path::Path;

use crate::record::error::ErrorKind;
use crate::record::trial::Phase;
use crate::sandbox::stream::{GuestError, Isolated};
use crate::sandbox::{EngineError, HelperError, PodFault};
use crate::trial::environment::container::{TESTS_DIR, VERIFIER_LOGS};
use crate::trial::journal::log;
use crate::trial::{Container, Failure, Journal, Result, Stage, TrialError};

/// Before the last, the survivors are ended. If only that one works, they were in the helper's way.
const ATTEMPTS: u32 = 3;
const OTHER_WAYS: &str = "If the tests need none of the agent's processes, use `--survivors kill`";

/// Call it before the tests are uploaded. With no survivor it starts nothing.
pub async fn hide_tests(
    stage: &Stage<'_>,
    journal: &mut Journal,
    container: &Container,
) -> Result<()> {
    let guest = &container.guest;
    // An earlier step may have made a view.
    let mut isolated = guest.enter_view().await?;
    if isolated == Isolated::NoView && !guest.survivors().await?.is_empty() {
        isolated = make_view(stage, journal, container).await?;
    }
    journal.result.bench.tests_hidden |= isolated != Isolated::NoView;
    if isolated == Isolated::ButForVolume && !guest.kill_survivors().await?.is_empty() {
        let message = format!(
            "what the agent left running was ended before the tests, because {TESTS_DIR} or \
             {VERIFIER_LOGS} is a volume that a process of main holds open, or that main mounts \
             twice. Share another folder with the sidecar. {OTHER_WAYS}"
        );
        let failure = Failure::new(ErrorKind::VerifierStart, message);
        journal.fault(Phase::Verifier, failure);
    }
    Ok(())
}

/// In the view both directories are mounts, which cannot be moved or linked to from elsewhere.
pub fn check_view_was_harmless(journal: &mut Journal, log: &Path) {
    let is_obstacle = |line: &&str| {
        (line.contains(TESTS_DIR) || line.contains(VERIFIER_LOGS))
            && (line.contains("resource busy") || line.contains("cross-device link"))
    };
    if journal.result.bench.tests_hidden
        && let Some(line) = log::head(log).lines().find(is_obstacle)
    {
        let message = format!(
            "the tests were hidden from what the agent left running, and so could not move or \
             link to their directories. Have them copy instead. {OTHER_WAYS}. They printed:\n\
             {line:.300}"
        );
        let failure = Failure::new(ErrorKind::VerifierStart, message);
        journal.fault(Phase::Verifier, failure);
    }
}

async fn make_view(
    stage: &Stage<'_>,
    journal: &mut Journal,
    container: &Container,
) -> Result<Isolated> {
    let guest = &container.guest;
    if guest.facts().is_gvisor {
        return Err(unisolated("gVisor lets no other container into this one"));
    }
    let mut cause = String::new();
    for attempt in 1..=ATTEMPTS {
        if attempt == ATTEMPTS {
            guest.kill_survivors().await?;
            journal.note("ended what the agent left running");
        }
        let outcome = run_helper(stage, container).await?;
        // The helper may have failed after its work was done.
        let isolated = guest.enter_view().await?;
        if isolated != Isolated::NoView {
            journal.note("the tests are hidden from what the agent left running");
            return Ok(isolated);
        }
        cause = match outcome {
            Err(HelperError::Engine(
                EngineError::Refused(cause) | EngineError::Pod(PodFault::Refused, cause),
            )) => return Err(unisolated(&cause)),
            Err(HelperError::Engine(outage)) => return Err(outage.into()),
            Err(HelperError::Failed(cause)) => cause,
            Ok(()) => "their directories were moved".to_owned(),
        };
        journal.note(format_args!("cannot hide the tests: {cause}"));
    }
    Err(unisolated(&cause))
}

async fn run_helper(
    stage: &Stage<'_>,
    container: &Container,
) -> Result<Result<(), HelperError>, GuestError> {
    let receiving = container.guest.receive_view(&[TESTS_DIR, VERIFIER_LOGS]);
    let mut helping = stage.context.backend.run_helper(&container.spec);
    tokio::select! {
        ended = &mut helping => Ok(ended),
        received = receiving => match received {
            Ok(()) => Ok(helping.await),
            Err(GuestError::Refused(cause)) => Ok(Err(HelperError::Failed(cause))),
            Err(error) => Err(error),
        },
    }
}

fn unisolated(cause: &str) -> TrialError {
    let message = format!(
        "the agent left processes running, and the tests cannot be hidden from them: {cause}. That \
         takes Linux 5.2 and a short-lived container with SYS_ADMIN; on a cluster, the role of \
         deploy/kubernetes-rbac.yaml and a namespace at the level `privileged`. {OTHER_WAYS}"
    );
    Failure::new(ErrorKind::VerifierStart, message).into()
}
