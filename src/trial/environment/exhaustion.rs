//! Notices that a container ran out of memory or disk, and whose doing that was, and names the
//! cause when a guest fails.

use super::resources::Held;
use super::services;
use crate::record::error::ErrorKind;
use crate::record::trial::{FlagKind, Phase};
use crate::sandbox::stream::GuestError;
use crate::sandbox::{EngineError, Fate, MemoryKill, PodFault};
use crate::trial::{Container, Failure, Journal, Resources, Result, Stage, TrialError};

/// Programs that fail on a full disk often remove what they had half written.
const NEARLY_FULL_BYTES: u64 = 16 << 20;
/// The size that engines give /dev/shm.
const SHARED_MEMORY_MB: u64 = 64;
const OUT_OF_MEMORY: &str = "the memory limit ended the whole container";
const FEWER_TRIALS: &str = "Run fewer trials at once, or set --memory-budget";

/// Flags the limits that the container has run into since the last call.
pub async fn check(
    stage: &Stage<'_>,
    journal: &mut Journal,
    container: &mut Container,
) -> Result<()> {
    let guest = &container.guest;
    let (kills, free_bytes) = tokio::try_join!(guest.memory_kills(), guest.free_bytes())?;
    if let n_killed @ 1.. = kills.saturating_sub(container.memory_kills) {
        let is_above = stage.context.backend.engine().limits_parent_cgroup;
        if guest
            .has_filled_memory(container.spec.memory_mb, is_above)
            .await?
        {
            let limit = (container.spec.memory_mb).map_or("the host's memory".to_owned(), |mb| {
                format!("the memory limit of {mb} MB")
            });
            let detail = format_args!("{limit} ran out; processes killed: {n_killed}");
            journal.flag(FlagKind::OomKill, detail);
        } else {
            let message = format!(
                "the machine ran out of memory while this container kept within its share; \
                 processes killed: {n_killed}. {FEWER_TRIALS}"
            );
            journal.fault_now(Failure::new(ErrorKind::MachineMemory, message))?;
        }
    }
    container.memory_kills = kills;
    services::check(stage, journal, container).await?;
    if free_bytes < NEARLY_FULL_BYTES {
        blame_full_disk(stage, journal, &container.spec.name).await?;
    }
    Ok(())
}

/// Files in /dev/shm count as memory and no kill frees them, so under a small limit they would
/// leave none for the tests.
pub async fn free_shared_memory(
    journal: &mut Journal,
    container: &Container,
) -> Result<(), GuestError> {
    let is_small = |limit_mb| limit_mb <= 2 * SHARED_MEMORY_MB;
    if container.memory_kills > 0 && container.spec.memory_mb.is_some_and(is_small) {
        journal.note("emptied /dev/shm after the memory kill");
        container.guest.reset_dirs(&["/dev/shm"]).await?;
    }
    Ok(())
}

/// An error unless the trial itself wrote more than its task allows. The reward plays no part,
/// since running only the failures again would raise the score.
async fn blame_full_disk(
    stage: &Stage<'_>,
    journal: &mut Journal,
    name: &str,
) -> Result<(), Failure> {
    let written_mb = stage.context.backend.bytes_written(name).await? >> 20;
    let allowed_mb = stage.storage_mb();
    let detail = format!(
        "the engine's disk is full; this container wrote {written_mb} of its {allowed_mb} MB"
    );
    journal.flag(FlagKind::DiskFull, &detail);
    if written_mb > allowed_mb {
        return Ok(());
    }
    let remedy = "Free some space, for instance with `bench clean`, and resume";
    Err(Failure::new(ErrorKind::Disk, format!("{detail}. {remedy}")))
}

/// Asks the engine about a container whose stream has ended, and flags a memory kill.
async fn fate(stage: &Stage<'_>, journal: &mut Journal, name: &str) -> Result<Fate, EngineError> {
    let fate = stage.context.backend.fate(name).await;
    journal.note(format_args!("the stream ended; the engine says {fate:?}"));
    if memory_kill(&fate) == Some(MemoryKill::WithLimit) {
        journal.flag(FlagKind::OomKill, OUT_OF_MEMORY);
    }
    fate
}

/// For a container whose stream has ended. Whether it ended for lack of memory, and runs again.
pub async fn restart_after_oom(
    stage: &Stage<'_>,
    journal: &mut Journal,
    container: &mut Container,
) -> bool {
    let kill = memory_kill(&fate(stage, journal, &container.spec.name).await);
    if kill == Some(MemoryKill::WithoutLimit) {
        // It is still started, for the sake of the agent's logs.
        journal.fault(Phase::Agent, lost_to_the_machine());
    }
    kill.is_some() && super::restart(stage, journal, container).await
}

/// What an error means, going by the phase and by the fate of the newest container.
pub async fn explain(
    stage: &Stage<'_>,
    journal: &mut Journal,
    resources: &Resources,
    error: TrialError,
) -> Failure {
    match (error, resources.newest_container()) {
        (TrialError::Known(failure), _) => failure,
        (TrialError::Guest(GuestError::Host(error)), _) => error.into(),
        (TrialError::Guest(GuestError::Refused(message)), held) => {
            if let Some(held) = held.filter(|_| message.contains("No space left on device"))
                && let Err(failure) = blame_full_disk(stage, journal, &held.name).await
            {
                return failure;
            }
            let kind = match journal.phase {
                Phase::Environment => ErrorKind::Environment,
                Phase::AgentSetup | Phase::Agent => ErrorKind::AgentSetup,
                Phase::Collect | Phase::Verifier => ErrorKind::VerifierStart,
            };
            Failure::new(kind, message)
        }
        (TrialError::Guest(lost), Some(held)) => explain_loss(stage, journal, held, lost).await,
        (TrialError::Guest(lost), None) => Failure::new(ErrorKind::Engine, lost.to_string()),
    }
}

async fn explain_loss(
    stage: &Stage<'_>,
    journal: &mut Journal,
    container: &Held,
    lost: GuestError,
) -> Failure {
    let allowed_mb = stage.storage_mb();
    match fate(stage, journal, &container.name).await {
        Ok(Fate::Exited {
            memory_kill: Some(kill),
            ..
        }) => blame_memory_kill(journal.phase, journal.has_lost_files, kill),
        Err(EngineError::Pod(
            PodFault::Evicted {
                written_mb: Some(mb),
            },
            why,
        )) if mb > allowed_mb => {
            let detail = format!("the container wrote {mb} of its {allowed_mb} MB");
            journal.flag(FlagKind::DiskFull, &detail);
            Failure::new(ErrorKind::ContainerDied, format!("{detail}, and {why}"))
        }
        Err(fault @ EngineError::Pod(..)) => fault.into(),
        _ => Failure::new(ErrorKind::Engine, lost.to_string()),
    }
}

/// For a kill of the whole container, after which nobody can say how much memory it had used.
fn blame_memory_kill(phase: Phase, has_lost_files: bool, kill: MemoryKill) -> Failure {
    if kill == MemoryKill::WithoutLimit {
        return lost_to_the_machine();
    }
    let kind = match phase {
        Phase::Environment | Phase::AgentSetup => ErrorKind::Environment,
        Phase::Agent | Phase::Collect if !has_lost_files => ErrorKind::VerifierStart,
        Phase::Agent | Phase::Collect | Phase::Verifier => ErrorKind::ContainerDied,
    };
    Failure::new(kind, OUT_OF_MEMORY)
}

fn lost_to_the_machine() -> Failure {
    let message = format!(
        "the machine ran out of memory and ended the whole container, which has no limit of its \
         own. {FEWER_TRIALS}"
    );
    Failure::new(ErrorKind::MachineMemory, message)
}

fn memory_kill(fate: &Result<Fate, EngineError>) -> Option<MemoryKill> {
    match fate {
        Ok(Fate::Exited { memory_kill, .. }) => *memory_kill,
        _ => None,
    }
}

#[cfg(test)]
mod tests;
