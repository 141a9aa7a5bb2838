//! Has a trial wait, with no slot and no time limit, while a registry refuses pulls.

use tokio::sync::mpsc;

use crate::trial::{Failure, Journal, Signal, Stage};

/// Returns when the trial may try again. Any other failure than a pull limit comes back as it is.
pub async fn wait_out(
    stage: &Stage<'_>,
    journal: &mut Journal,
    failure: Failure,
) -> Result<(), Failure> {
    let Some(limit) = failure.pull_limit.clone() else {
        return Err(failure);
    };
    let (wake, mut woken) = mpsc::unbounded_channel();
    let trial = journal.result.trial_name.clone();
    let pause = Signal::Paused {
        trial,
        limit: limit.clone(),
        wake,
    };
    // `bench shell` has no scheduler, and nothing else to go on with.
    if stage.context.signals.send(pause).is_err() {
        if !limit.is_brief() {
            return Err(failure);
        }
        limit.wait().await;
        return Ok(());
    }
    journal.note("waiting at a registry's pull limit");
    woken.recv().await.ok_or_else(Failure::cancelled)
}
