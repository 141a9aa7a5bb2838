//! Writes and reads `handover.json`, with which a trial can be graded without running its agent.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::collect::{artifacts_of, blank_entry};
use super::kept;
use super::snapshot::{self, discard_snapshot};
use crate::record;
use crate::record::error::ErrorKind;
use crate::record::handover::{Handover, Snapshot};
use crate::record::manifest::{ArtifactStatus, ManifestEntry};
use crate::record::names::{
    AGENT_DIR, ARTIFACTS_DIR, DENIAL_LOG, HANDOVER_FILE, KEPT_SNAPSHOT_FILE, LISTING_FILE,
    MANIFEST_FILE, NETWORK_LOG, RECORDING_FILE, RESULT_FILE, SEARCH_LOG, SNAPSHOT_FILE,
    TREATMENT_DIR, TURNS_DIR,
};
use crate::record::trial::TrialResult;
use crate::task::{Artifact, Task};
use crate::tree;
use crate::trial::journal::attempts;
use crate::trial::stage::step_dir;
use crate::trial::{Container, Failure, Journal, Stage, steps};

pub struct SavedWork {
    pub snapshot: Option<Snapshot>,
    pub workdir: String,
    pub manifest: Vec<ManifestEntry>,
}

impl SavedWork {
    /// What has just been collected from the agent's container.
    pub fn of_artifacts(stage: &Stage, container: &Container) -> Result<Self, Failure> {
        Ok(Self {
            snapshot: None,
            workdir: container.guest.facts().workdir.clone(),
            manifest: read(&stage.dir.join(MANIFEST_FILE))?,
        })
    }

    /// Where the artifact stood in the agent's container.
    pub fn path_of(&self, artifact: &ManifestEntry) -> PathBuf {
        let path = Path::new(&self.workdir).join(&artifact.source);
        path.components().collect()
    }
}

/// Whether the trial in `dir` can be graded without running its agent.
pub fn has_handover(dir: &Path) -> bool {
    dir.join(HANDOVER_FILE).is_file()
}

/// Whether another job can grade the work of the trial in `dir`.
pub fn has_gradable_work(dir: &Path) -> bool {
    has_handover(dir) || kept::read(dir).is_some_and(|kept| kept.is_gradable)
}

/// Whether it can do so with tests that share the agent's container.
pub fn has_gradable_snapshot(dir: &Path) -> bool {
    match has_handover(dir) {
        true => dir.join(SNAPSHOT_FILE).is_file(),
        false => has_gradable_work(dir),
    }
}

/// The trial's handover, or else that of its kept container, with the name of its snapshot's file.
fn gradable_work(dir: &Path) -> Result<(Handover, &'static str), Failure> {
    match kept::read(dir).filter(|kept| kept.is_gradable && !has_handover(dir)) {
        Some(kept) => Ok((kept.handover, KEPT_SNAPSHOT_FILE)),
        None => Ok((read_handover(dir)?, SNAPSHOT_FILE)),
    }
}

/// Whether the trial's next try runs no agent. Work that has proved incomplete is not tried again.
pub fn needs_only_tests(dir: &Path) -> bool {
    let result = || read::<TrialResult>(&dir.join(RESULT_FILE)).ok();
    // The snapshots of its turns are gone.
    let grades_turns = dir.join(TURNS_DIR).exists();
    has_handover(dir)
        && !grades_turns
        && result().and_then(|it| it.bench.error) != Some(ErrorKind::WorkIncomplete)
}

/// The variables that are needed to grade the work in a trial's directory.
pub fn masked_variables(trial_dir: &Path, task: &Task) -> Vec<String> {
    let (dir, graded) = match task.steps.last() {
        Some(step) => (step_dir(trial_dir, &step.name), &step.task),
        None => (trial_dir.to_owned(), task),
    };
    if !graded.config.verifier.is_separate {
        let handover = gradable_work(trial_dir).ok();
        let masked = handover.and_then(|(it, _)| it.snapshot).map(|it| it.masked);
        return Vec::from_iter(masked.into_iter().flatten().flat_map(|it| it.variable));
    }
    // The trial itself reports a manifest that cannot be read.
    let manifest: Vec<ManifestEntry> =
        record::read_json(&dir.join(MANIFEST_FILE)).unwrap_or_default();
    let masked = manifest.into_iter().filter_map(|entry| entry.masked);
    masked.flatten().collect()
}

pub fn agent_checksum_of(dir: &Path) -> Option<String> {
    gradable_work(dir).ok()?.0.agent_checksum
}

/// Saves files that were made elsewhere, each under one of the task's artifacts, as a trial's finished work.
pub fn deposit_handover(
    dir: &Path,
    task: &Task,
    files: &[(String, Vec<u8>)],
    result: TrialResult,
) -> io::Result<()> {
    let mut manifest: Vec<_> = artifacts_of(task).iter().map(blank_entry).collect();
    fs::create_dir_all(dir.join(ARTIFACTS_DIR))?;
    for (source, content) in files {
        let Some(entry) = manifest.iter_mut().find(|entry| entry.source == *source) else {
            let name = &task.name;
            let cause = format!("the task {name} does not list {source} as an artifact");
            return Err(io::Error::other(cause));
        };
        let path = dir.join(&entry.destination);
        fs::create_dir_all(path.parent().unwrap_or(dir))?;
        fs::write(path, content)?;
        entry.status = ArtifactStatus::Ok;
    }
    record::write_json(&dir.join(MANIFEST_FILE), &manifest)?;
    let handover = Handover {
        workdir: "/".to_owned(),
        result,
        snapshot: None,
        agent_checksum: task.agent_checksum().ok(),
    };
    record::write_json(&dir.join(HANDOVER_FILE), &handover)
}

/// Takes up the work in the trial's own folder. Returns it with the stage whose tests are left.
pub fn resume<'a>(
    whole: &Stage<'a>,
    journal: &mut Journal,
) -> Result<(Stage<'a>, SavedWork), Failure> {
    let saved = read_handover(&whole.dir)?;
    let stage = whole.stages().pop().unwrap_or_else(|| whole.clone());
    if stage.step().is_some() {
        steps::enter(&stage, journal)?;
        attempts::archive(&stage.dir, true)?;
    }
    journal.note("the agent's work is saved, so only the tests run");
    adopt(&mut journal.result, saved.result);
    let work = SavedWork {
        snapshot: saved.snapshot,
        workdir: saved.workdir,
        manifest: read(&stage.dir.join(MANIFEST_FILE))?,
    };
    Ok((stage, work))
}

/// Takes up the work in `source`, the folder of another job's trial.
pub fn copy(stage: &Stage, journal: &mut Journal, source: &Path) -> Result<SavedWork, Failure> {
    let kind = ErrorKind::NothingToRegrade;
    let nothing = |why: &str| Failure::new(kind, format!("{} {why}", source.display()));
    if !has_gradable_work(source) {
        return Err(nothing("has no saved work of its agent"));
    }
    let (mut saved, snapshot_file) = gradable_work(source)?;
    let manifest: Vec<ManifestEntry> = read(&source.join(MANIFEST_FILE))?;
    for Artifact { source, .. } in artifacts_of(stage.task) {
        if manifest.iter().all(|entry| entry.source != source) {
            let why = format!("did not save {source}, which the task now lists as an artifact");
            return Err(nothing(&why));
        }
    }
    for name in [AGENT_DIR, ARTIFACTS_DIR, TREATMENT_DIR] {
        if source.join(name).is_dir() {
            tokio::task::block_in_place(|| tree::copy(&source.join(name), &stage.dir.join(name)))?;
        }
    }
    for log in [
        NETWORK_LOG,
        DENIAL_LOG,
        SEARCH_LOG,
        LISTING_FILE,
        RECORDING_FILE,
    ] {
        if source.join(log).is_file() {
            fs::copy(source.join(log), stage.dir.join(log))?;
        }
    }
    if saved.snapshot.is_some() {
        snapshot::link(&source.join(snapshot_file), &stage.dir.join(SNAPSHOT_FILE))?;
    }
    // Today's tests may come with other images.
    saved.result.bench.images.clear();
    saved.result.bench.platforms.clear();
    saved.result.bench.regrade_of = Some(source.to_string_lossy().into_owned());
    adopt(&mut journal.result, saved.result);
    write(stage, journal, &saved.workdir, saved.snapshot.clone())?;
    Ok(SavedWork {
        snapshot: saved.snapshot,
        workdir: saved.workdir,
        manifest,
    })
}

pub fn write(
    stage: &Stage,
    journal: &Journal,
    workdir: &str,
    snapshot: Option<Snapshot>,
) -> io::Result<()> {
    let saved = of(stage, journal, workdir, snapshot);
    record::write_json_durably(&stage.trial_dir.join(HANDOVER_FILE), &saved)
}

/// With the result as it stands.
pub fn of(stage: &Stage, journal: &Journal, workdir: &str, snapshot: Option<Snapshot>) -> Handover {
    Handover {
        workdir: workdir.to_owned(),
        result: journal.result.clone(),
        snapshot,
        agent_checksum: tokio::task::block_in_place(|| stage.whole_task.agent_checksum().ok()),
    }
}

/// So that another try runs the agent.
pub fn withdraw(trial_dir: &Path) {
    let _ = fs::remove_file(trial_dir.join(HANDOVER_FILE));
    let _ = discard_snapshot(trial_dir);
}

/// Takes over all that an earlier result says about the agent.
fn adopt(result: &mut TrialResult, mut earlier: TrialResult) {
    earlier.bench.attempt = result.bench.attempt;
    earlier.bench.turn_rewards = None;
    result.bench = earlier.bench;
    result.agent_info = earlier.agent_info;
    result.agent_result = earlier.agent_result;
    result.exception_info = earlier.exception_info;
    result.environment_setup = earlier.environment_setup;
    result.agent_setup = earlier.agent_setup;
    result.agent_execution = earlier.agent_execution;
    result.step_results = earlier.step_results;
    result.config.agent = earlier.config.agent;
}

fn read_handover(dir: &Path) -> Result<Handover, Failure> {
    read(&dir.join(HANDOVER_FILE))
}

fn read<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T, Failure> {
    record::read_json(path).map_err(Failure::of(ErrorKind::Disk))
}
