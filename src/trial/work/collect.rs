//! Runs the collect hooks and copies the artifacts out of the agent's container.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;

use crate::record::error::ErrorKind;
use crate::record::listing::{self, Cursor, Listed, ListedKind};
use crate::record::manifest::{ArtifactKind, ArtifactStatus, ManifestEntry};
use crate::record::names::{ARTIFACTS_DIR, MANIFEST_FILE};
use crate::record::trial::{FlagKind, Phase};
use crate::record::{self};
use crate::sandbox::stream::{Command, Download, Downloaded, FileKind, GuestError, Program};
use crate::task::{Artifact, CollectHook, Task};
use crate::trial::environment::container::ARTIFACT_LOGS;
use crate::trial::environment::exhaustion;
use crate::trial::environment::services::sidecars;
use crate::trial::journal::listed;
use crate::trial::journal::log::Log;
use crate::trial::{Container, Failure, Journal, Result, Stage, TrialAgent};

/// How many links in a row are followed to a sidecar's artifact.
const MAX_SIDECAR_LINKS: usize = 8;

#[derive(Default)]
struct Collected {
    manifest: Vec<ManifestEntry>,
    /// One for each entry of the manifest.
    listings: Vec<Vec<Listed>>,
    /// The first hook without which the work is not whole.
    failed_hook: Option<Failure>,
    /// The sources of required artifacts that are not there.
    missing: Vec<String>,
    /// The first artifact that had to be saved whole and was not.
    cut: Option<Failure>,
}

impl Collected {
    /// A hook may have been meant to make what is missing. A cut cannot excuse it.
    fn failure(self) -> Option<Failure> {
        let missing = (!self.missing.is_empty()).then(|| {
            let sources = self.missing.join(", ");
            let message = format!("the agent did not leave these required artifacts: {sources}");
            Failure::new(ErrorKind::ArtifactMissing, message)
        });
        self.failed_hook.or(missing).or(self.cut)
    }

    /// Where artifacts overlap, the file on the host is the later one's, and so are its masks.
    fn share_masks(&mut self, later: &ManifestEntry, listing: &[Listed]) {
        let mut cursor = Cursor::new(Path::new(&later.destination));
        let with_path = |it: &Listed| cursor.step(it.depth, &it.name.saved());
        let paths = listing.iter().map(with_path).zip(listing);
        let files: HashMap<_, _> = paths.filter(|(_, it)| has_content(it)).collect();
        for (artifact, earlier) in self.manifest.iter().zip(&mut self.listings) {
            let mut cursor = Cursor::new(Path::new(&artifact.destination));
            for entry in earlier {
                if let Some(file) = files.get(&cursor.step(entry.depth, &entry.name.saved())) {
                    entry.masked.clone_from(&file.masked);
                }
            }
        }
    }
}

fn has_content(entry: &Listed) -> bool {
    entry.kind == ListedKind::File && entry.same_as.is_none()
}

/// Why an artifact that bench did not save whole cannot be graded. None if it is whole.
pub(super) fn incomplete(entry: &ManifestEntry) -> Option<Failure> {
    let remedy = match entry.status {
        _ if entry.cut.is_empty() => return None,
        ArtifactStatus::Skipped => "Give it a `destination` of its own",
        _ => "List less under `artifacts`, or `exclude` what the tests do not need",
    };
    let (source, cut) = (&entry.source, listed(&entry.cut));
    let message = format!("the artifact {source} was not saved whole: {cut}. {remedy}");
    Some(Failure::new(ErrorKind::WorkIncomplete, message))
}

/// From the agent's container first, and then from its sidecars.
pub async fn collect(
    stage: &Stage<'_>,
    journal: &mut Journal,
    container: &mut Container,
    agent: &TrialAgent<'_>,
) -> Result<()> {
    collect_without(stage, journal, container, &agent.excluded()).await
}

/// `excluded` are the treatment's paths, which the hooks are to leave out.
pub async fn collect_without(
    stage: &Stage<'_>,
    journal: &mut Journal,
    container: &mut Container,
    excluded: &[String],
) -> Result<()> {
    journal.enter(Phase::Collect);
    fs::create_dir_all(stage.dir.join(ARTIFACTS_DIR))?;
    let (verifier, artifacts) = (&stage.task.config.verifier, artifacts_of(stage.task));
    let exclude = [&verifier.capture_exclude, excluded].concat();
    let mut collected = Collected::default();
    for of_sidecars in [false, true] {
        // What the agent left running could still change what a sidecar holds.
        if of_sidecars && container.services.is_some() && verifier.is_separate && stage.is_last() {
            container.guest.kill_survivors().await?;
        }
        let is_due = |service: &Option<String>| service.is_some() == of_sidecars;
        for hook in verifier.collect.iter().filter(|it| is_due(&it.service)) {
            let failure = run_hook(stage, journal, container, hook, &exclude).await?;
            collected.failed_hook = collected.failed_hook.or(failure);
        }
        for artifact in artifacts.iter().filter(|it| is_due(&it.service)) {
            save(stage, journal, container, artifact, &mut collected).await?;
        }
    }
    listing::write(&stage.dir, collected.listings.iter().flatten())?;
    record::write_json(&stage.dir.join(MANIFEST_FILE), &collected.manifest)?;
    exhaustion::check(stage, journal, container).await?;
    collected.failure().map_or(Ok(()), |it| Err(it.into()))
}

async fn save(
    stage: &Stage<'_>,
    journal: &mut Journal,
    container: &Container,
    artifact: &Artifact,
    collected: &mut Collected,
) -> Result<()> {
    let (mut entry, mut listing) = (blank_entry(artifact), Vec::new());
    if entry.destination == MANIFEST_FILE
        || (collected.manifest.iter()).any(|other| clashes(other, &entry))
    {
        entry.cut = vec![format!("it would overwrite {}", entry.destination)];
    } else {
        listing = fetch(stage, journal, container, artifact, &mut entry, collected).await?;
    }
    let is_needed = artifact.required || stage.task.config.verifier.is_separate;
    match incomplete(&entry) {
        Some(failure) if is_needed => _ = collected.cut.get_or_insert(failure),
        Some(failure) => journal.flag(FlagKind::FilesOmitted, failure.message),
        None if artifact.required && entry.status == ArtifactStatus::Failed => {
            collected.missing.push(artifact.source.clone());
        }
        None => {}
    }
    // Most trials have only this, and need no listing.
    if entry.status == ArtifactStatus::Empty && artifact.source == ARTIFACT_LOGS {
        listing.clear();
    }
    entry.listed = listing.len();
    for redaction in listing.iter().flat_map(Listed::redactions) {
        (entry.masked.get_or_insert_default()).extend(redaction.variable.clone());
    }
    collected.manifest.push(entry);
    collected.listings.push(listing);
    Ok(())
}

async fn download(
    stage: &Stage<'_>,
    container: &Container,
    artifact: &Artifact,
    place: &Path,
) -> Result<Downloaded> {
    let how = Download {
        exclude: &artifact.exclude,
        secrets: &stage.context.secrets,
    };
    let Some(service) = &artifact.service else {
        let got = (container.guest).download_artifact(&artifact.source, place, how);
        return Ok(got.await?);
    };
    // The engine follows the links on the way to a path, but not one at its end.
    let (name, mut source) = (&container.spec.name, PathBuf::from(&artifact.source));
    let mut link: Option<Downloaded> = None;
    for _ in 0..=MAX_SIDECAR_LINKS {
        let path = source.to_string_lossy().into_owned();
        let got = sidecars(stage)?.download(name, service, &path, place, how);
        let mut got = got.await?;
        let Some(root) = got.listing.first_mut() else {
            return Ok(link.filter(|_| got.cuts.is_empty()).unwrap_or(got));
        };
        // A guest has followed it already.
        if root.kind != ListedKind::Link && root.target.is_some() {
            return Ok(got);
        }
        let Some(target) = &root.target else {
            root.target = link.and_then(|mut link| link.listing.remove(0).target);
            return Ok(got);
        };
        source.pop();
        source.push(target.saved());
        link.get_or_insert(got);
    }
    Ok(link.unwrap_or_default())
}

/// Returns why the work cannot be graded, if the hook is the cause. It is to leave `exclude` out.
async fn run_hook(
    stage: &Stage<'_>,
    journal: &mut Journal,
    container: &Container,
    hook: &CollectHook,
    exclude: &[String],
) -> Result<Option<Failure>> {
    let env = [("BENCH_CAPTURE_EXCLUDE".to_owned(), exclude.join("\n"))].into();
    let command = Command {
        env,
        user: hook.user.clone(),
        deadline: Some(hook.timeout),
        ..Command::new(Program::Shell(hook.command.clone()))
    };
    let ran = match &hook.service {
        Some(service) => {
            let mut log = Log::unsaved(&stage.context.secrets)?;
            let exit = sidecars(stage)?
                .run_hook(&container.spec.name, service, hook, &mut log)
                .await;
            exit.and_then(|exit| Ok((exit, log.close()?)))
        }
        None => container.run_logged(&command, None).await,
    };
    let (trouble, has_ended, remedy) = match ran {
        Ok((exit, _)) if exit.is_success() => return Ok(None),
        Ok((exit, output)) => {
            let remedy = match exit.stopped {
                Some(_) => "Raise its `timeout_sec`, or give it less to do",
                None => "Mend the hook",
            };
            (output.ending(exit), exit.stopped.is_none(), remedy)
        }
        Err(GuestError::Refused(reason)) => {
            (format!("did not start: {reason}"), false, "Mend the hook")
        }
        Err(error) => return Err(error.into()),
    };
    let name = hook.command.lines().next().unwrap_or_default();
    let message = format!("the collect hook `{name}` {trouble}");
    // An optional hook that fails by itself has met what the agent left, as when it copies a
    // file that the agent did not make. Excusing that would take the agent's zeros away.
    if hook.required || (stage.task.config.verifier.is_separate && !has_ended) {
        let message = format!("{message}\nThe work is not graded without it. {remedy}");
        return Ok(Some(Failure::new(ErrorKind::WorkIncomplete, message)));
    }
    journal.flag(FlagKind::CollectFailed, message);
    Ok(None)
}

/// Saves the artifact, says in `entry` how that went, and returns its listing.
async fn fetch(
    stage: &Stage<'_>,
    journal: &mut Journal,
    container: &Container,
    artifact: &Artifact,
    entry: &mut ManifestEntry,
    collected: &mut Collected,
) -> Result<Vec<Listed>> {
    let destination = stage.dir.join(&entry.destination);
    // Another artifact holds this one or lies inside it, so some files are here already.
    let file_on_the_way = destination.ancestors().skip(1).find(|it| it.is_file());
    let scratch = (destination.exists() || file_on_the_way.is_some())
        .then(|| TempDir::with_prefix_in(".artifact-", &stage.dir))
        .transpose()?;
    let first_stop = scratch
        .as_ref()
        .map_or(destination.clone(), |scratch| scratch.path().join("copy"));
    let got = download(stage, container, artifact, &first_stop).await?;
    if scratch.is_some() && first_stop.exists() {
        file_on_the_way.map(fs::remove_file).transpose()?;
        fs::create_dir_all(destination.parent().unwrap_or(&stage.dir))?;
        tokio::task::block_in_place(|| move_over(&first_stop, &destination))?;
        collected.share_masks(entry, &got.listing);
    }
    if !got.omissions.is_empty() {
        let detail = format!("from {}: {}", artifact.source, listed(&got.omissions));
        journal.flag(FlagKind::FilesOmitted, detail);
    }
    if got.kind == Some(FileKind::Directory) {
        entry.kind = ArtifactKind::Directory;
    }
    entry.status = match (got.kind, got.listing.len()) {
        (None, _) => ArtifactStatus::Failed,
        _ if !got.cuts.is_empty() => ArtifactStatus::Failed,
        (Some(FileKind::Directory), 1) => ArtifactStatus::Empty,
        _ => ArtifactStatus::Ok,
    };
    entry.cut = got.cuts;
    Ok(got.listing)
}

/// Both trees hold only regular files and directories.
fn move_over(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_dir() && to.is_dir() {
        return fs::read_dir(from)?.try_for_each(|entry| {
            let name = entry?.file_name();
            move_over(&from.join(&name), &to.join(&name))
        });
    }
    // A process that still runs has put one kind in the other's place.
    if to.is_dir() {
        fs::remove_dir_all(to)?;
    } else if from.is_dir() && to.exists() {
        fs::remove_file(to)?;
    }
    fs::rename(from, to)
}

/// The task's own, after the one that every task has.
pub fn artifacts_of(task: &Task) -> Vec<Artifact> {
    let own = &task.config.artifacts;
    let is_logs =
        |it: &Artifact| it.service.is_none() && Path::new(&it.source) == Path::new(ARTIFACT_LOGS);
    let logs = (!own.iter().any(is_logs)).then(|| Artifact {
        source: ARTIFACT_LOGS.to_owned(),
        ..Artifact::default()
    });
    logs.into_iter().chain(own.iter().cloned()).collect()
}

/// The entry of an artifact of which nothing is saved yet.
pub fn blank_entry(artifact: &Artifact) -> ManifestEntry {
    let wanted = Path::new(artifact.destination.as_ref().unwrap_or(&artifact.source));
    let is_name = |part: &Component| matches!(part, Component::Normal(_));
    let mut place = PathBuf::from(ARTIFACTS_DIR);
    place.extend(wanted.components().filter(is_name));
    ManifestEntry {
        source: artifact.source.clone(),
        destination: place.to_string_lossy().into_owned(),
        kind: ArtifactKind::File,
        status: ArtifactStatus::Skipped,
        service: artifact.service.clone(),
        exclude: artifact.exclude.clone(),
        listed: 0,
        cut: Vec::new(),
        masked: None,
    }
}

/// Nested places are harmless where the sources nest in the same way, since the files are the same.
fn clashes(a: &ManifestEntry, b: &ManifestEntry) -> bool {
    let nests_otherwise = |outer: &ManifestEntry, inner: &ManifestEntry| {
        let rest = Path::new(&inner.destination).strip_prefix(&outer.destination);
        rest.is_ok_and(|rest| {
            outer.service != inner.service
                || Path::new(&outer.source).join(rest) != Path::new(&inner.source)
        })
    };
    (a.listed > 0 || a.status == ArtifactStatus::Empty)
        && (nests_otherwise(a, b) || nests_otherwise(b, a))
}
