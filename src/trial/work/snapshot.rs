//! Keeps a paid agent's work where the tests share its container, so that they can run again alone.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use super::handover;
use crate::agent;
use crate::record::error::ErrorKind;
use crate::record::handover::Snapshot;
use crate::record::names::{HANDOVER_FILE, SNAPSHOT_FILE};
use crate::sandbox::stream::{Changes, GuestError};
use crate::secrets::{Originals, Unmasked};
use crate::trial::environment::images::arch_of;
use crate::trial::journal::blame::Scope;
use crate::trial::{Container, Failure, Journal, Result, Stage};

/// What the kernel, the engine and bench provide anew in each container.
const PROVIDED: [&str; 8] = [
    "/proc",
    "/sys",
    "/dev",
    "/run/secrets",
    "/.bench",
    "/opt/bench",
    agent::FILES_DIR,
    agent::STATE_DIR,
];

/// The changes to the container's own files since then.
pub fn changes(container: &Container, since: Duration) -> Changes {
    let spec = &container.spec;
    let skipped = (PROVIDED.into_iter().map(str::to_owned))
        .chain(spec.payloads.iter().map(|it| it.mount_point()))
        .chain(spec.mounts.iter().map(|it| it.target.clone()))
        .collect();
    Changes { since, skipped }
}

/// Deletes the snapshot of the trial in `dir`, so that another try would run its agent.
pub fn discard_snapshot(dir: &Path) -> io::Result<()> {
    if !dir.join(SNAPSHOT_FILE).exists() {
        return Ok(());
    }
    match fs::remove_file(dir.join(HANDOVER_FILE)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => fs::remove_file(dir.join(SNAPSHOT_FILE)),
    }
}

/// Comes before the tests, which change the container too. They run whether or not this works.
pub async fn save(stage: &Stage<'_>, journal: &mut Journal, container: &Container) -> Result<()> {
    let Some(since) = container.began.filter(|_| journal.is_paid) else {
        return Ok(());
    };
    match write(stage, journal, container, since).await {
        Err(lost @ GuestError::Lost(_)) => Err(lost.into()),
        Err(error) => {
            journal.note(format_args!("the agent's work is not saved: {error}"));
            Ok(discard_snapshot(stage.trial_dir)?)
        }
        Ok(()) => Ok(()),
    }
}

async fn write(
    stage: &Stage<'_>,
    journal: &Journal,
    container: &Container,
    since: Duration,
) -> Result<(), GuestError> {
    let snapshot = take(
        stage,
        container,
        since,
        &stage.trial_dir.join(SNAPSHOT_FILE),
    )
    .await?;
    let workdir = &container.guest.facts().workdir;
    Ok(handover::write(stage, journal, workdir, Some(snapshot))?)
}

/// Writes what has changed in the container to the file `path`, with its secrets masked.
pub async fn take(
    stage: &Stage<'_>,
    container: &Container,
    since: Duration,
    path: &Path,
) -> Result<Snapshot, GuestError> {
    if container.services.is_some() {
        let cause = "a part of it may lie in the volumes and services of the compose file";
        return Err(GuestError::Refused(cause.into()));
    }
    let (guest, changes) = (&container.guest, changes(container, since));
    let skipped = changes.skipped.clone();
    let file = File::create(path)?;
    let mut file = stage.context.secrets.reversible_writer(file);
    let max_bytes = stage.storage_mb().saturating_mul(1 << 20);
    let gap = guest.save_snapshot(changes, max_bytes, &mut file).await?;
    file.end()?;
    let mount = container.spec.mounts.first();
    // It runs again in the new container, and the snapshot then overwrites what it prepared.
    let has_entrypoint = (container.spec.image.entrypoint.iter()).any(|it| !it.is_empty());
    let entrypoint = has_entrypoint.then(|| "the state of its ENTRYPOINT".to_owned());
    Ok(Snapshot {
        image_id: container.spec.image.id.clone(),
        platform: Some(arch_of(stage, &container.spec.image)),
        skipped,
        masked: file.take_redactions(),
        gap: (gap.map(|gap| stage.context.secrets.mask(&gap)))
            .or(mount.map(|mount| format!("the mount {}", mount.target)))
            .or(entrypoint),
    })
}

/// A snapshot never changes, so two trials or names can share one file.
pub fn link(from: &Path, to: &Path) -> io::Result<()> {
    fs::hard_link(from, to)
        .or_else(|_| tokio::task::block_in_place(|| fs::copy(from, to)).map(drop))
}

/// Lays the snapshot in `path` over a new container. Returns the first thing that it then lacks.
pub async fn put_back(
    stage: &Stage<'_>,
    container: &Container,
    path: &Path,
    snapshot: &Snapshot,
    originals: &Originals,
) -> Result<Option<String>> {
    let mut file = Unmasked::new(File::open(path)?, originals);
    let skipped = snapshot.skipped.clone();
    let lacking = container.guest.restore_snapshot(skipped, &mut file).await?;
    let image = &container.spec.image;
    let old_image = match snapshot.platform.filter(|it| *it != arch_of(stage, image)) {
        Some(other) => Some(format!("its image for {}", other.platform())),
        None => (image.id != snapshot.image_id).then(|| "its image as it was".to_owned()),
    };
    Ok(snapshot.gap.clone().or(lacking).or(old_image))
}

/// Gives a new container the agent's changes.
pub async fn restore(
    stage: &Stage<'_>,
    journal: &mut Journal,
    container: &Container,
    snapshot: &Snapshot,
    originals: &Originals,
) -> Result<()> {
    let file = stage.trial_dir.join(SNAPSHOT_FILE);
    if let Some(gap) = put_back(stage, container, &file, snapshot, originals).await? {
        let message = format!(
            "the tests did not pass on the saved work, which lacks {gap}. To run the agent \
             again, resume with `-f {}`",
            ErrorKind::WorkIncomplete.exception_type()
        );
        let failure = Failure::new(ErrorKind::WorkIncomplete, message);
        journal.fault(Scope::Tests, failure);
    }
    Ok(())
}
