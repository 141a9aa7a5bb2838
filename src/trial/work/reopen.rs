//! Finds what is left of a finished trial's container, and puts it into a new one for a person.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::handover::SavedWork;
use super::{kept, restore, snapshot};
use crate::record;
use crate::record::handover::{Handover, Snapshot};
use crate::record::manifest::{ArtifactStatus, ManifestEntry};
use crate::record::names::{HANDOVER_FILE, KEPT_SNAPSHOT_FILE, MANIFEST_FILE, SNAPSHOT_FILE};
use crate::secrets::{Originals, Redaction};
use crate::task::Task;
use crate::trial::journal::listed;
use crate::trial::stage::step_dir;
use crate::trial::{Container, Journal, Result, Stage};

pub struct TrialWork {
    pub trial_dir: PathBuf,
    /// The step after which it was saved.
    pub step: Option<String>,
    content: Content,
}

enum Content {
    Snapshot(PathBuf, Snapshot),
    /// With the trial's or the step's folder.
    Artifacts(PathBuf, Vec<ManifestEntry>),
}

impl TrialWork {
    /// The most that the trial in `dir` has: a kept container, saved work, or else artifacts.
    pub fn find(dir: &Path, task: &Task) -> Option<Self> {
        let found = |step, content| Self {
            trial_dir: dir.to_owned(),
            step,
            content,
        };
        let of_kept = || {
            let kept = kept::read(dir)?;
            let content = Content::Snapshot(dir.join(KEPT_SNAPSHOT_FILE), kept.handover.snapshot?);
            Some(found(kept.step, content))
        };
        let of_handover = || {
            let handover: Handover = record::read_json(&dir.join(HANDOVER_FILE)).ok()?;
            let content = Content::Snapshot(dir.join(SNAPSHOT_FILE), handover.snapshot?);
            Some(found(task.steps.last().map(|it| it.name.clone()), content))
        };
        let of_artifacts = || {
            let mut steps = task.steps.iter().map(|step| step.name.clone());
            let step = steps.rfind(|name| step_dir(dir, name).join(MANIFEST_FILE).is_file());
            let folder = (step.as_ref()).map_or(dir.to_owned(), |name| step_dir(dir, name));
            let mut manifest: Vec<ManifestEntry> =
                record::read_json(&folder.join(MANIFEST_FILE)).ok()?;
            // A cut one would be refused, and a sidecar's was never in the agent's container.
            let is_whole = |it: &ManifestEntry| it.cut.is_empty() && it.service.is_none();
            for entry in manifest.iter_mut().filter(|it| !is_whole(it)) {
                (entry.status, entry.cut) = (ArtifactStatus::Skipped, Vec::new());
            }
            let has_any = manifest.iter().any(|it| it.status == ArtifactStatus::Ok);
            has_any.then(|| found(step, Content::Artifacts(folder, manifest)))
        };
        of_kept().or_else(of_handover).or_else(of_artifacts)
    }

    /// Whether it has what the set-up of the task's steps made.
    pub fn is_whole_container(&self) -> bool {
        matches!(self.content, Content::Snapshot(..))
    }

    /// The variables whose values are masked in it.
    pub fn masked_variables(&self) -> BTreeSet<&String> {
        match &self.content {
            Content::Snapshot(_, it) => it.masked.iter().flat_map(|it| &it.variable).collect(),
            Content::Artifacts(_, all) => all.iter().flat_map(|it| &it.masked).flatten().collect(),
        }
    }

    /// Returns a sentence for each way in which the container is not as the agent left it.
    pub(in crate::trial) async fn put_into(
        &self,
        stage: &Stage<'_>,
        journal: &mut Journal,
        container: &Container,
    ) -> Result<Vec<String>> {
        match &self.content {
            Content::Snapshot(file, saved) => {
                let (originals, unknown) = originals_or_stars(stage, &saved.masked);
                let gap = snapshot::put_back(stage, container, file, saved, &originals).await?;
                let gap = gap.map(|gap| format!("The container lacks {gap}."));
                let stars = unknown.into_iter().map(|name| {
                    format!("Its files have * in place of {name}, which is not set as it was.")
                });
                Ok(gap.into_iter().chain(stars).collect())
            }
            Content::Artifacts(dir, manifest) => {
                let source = Stage {
                    dir: dir.clone(),
                    ..stage.clone()
                };
                let work = SavedWork {
                    snapshot: None,
                    workdir: container.guest.facts().workdir.clone(),
                    manifest: manifest.clone(),
                };
                restore::artifacts(&source, journal, container, &work, true).await?;
                let saved = manifest.iter().filter(|it| it.status == ArtifactStatus::Ok);
                Ok(vec![format!(
                    "This trial's container was not kept. This is a new one with only the trial's \
                     artifacts: {}. `bench run --keep failed` keeps all that an agent changed.",
                    listed(&Vec::from_iter(saved.map(|it| it.source.clone())))
                )])
            }
        }
    }
}

/// A person can do without a secret, where the tests could not. Also names those that are unknown.
fn originals_or_stars(stage: &Stage, masked: &[Redaction]) -> (Originals, BTreeSet<String>) {
    let (mut originals, mut unknown) = (Originals::new(), BTreeSet::new());
    for place in masked {
        match (stage.context.secrets).originals(std::slice::from_ref(place)) {
            Ok(known) => originals.extend(known),
            Err(_) => {
                originals.push((place.at, "*".repeat(place.length)));
                unknown.insert((place.variable.clone()).unwrap_or("a secret".to_owned()));
            }
        }
    }
    (originals, unknown)
}
