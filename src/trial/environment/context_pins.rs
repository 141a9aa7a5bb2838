//! Keeps a job to the build contexts that it began with.
//!
//! A backend reads a context when the image is first wanted, and keeps that image for the job. An
//! edit at that time would so reach later trials, also if it were undone before they check.

use std::collections::HashMap;
use std::path::Path;

use parking_lot::Mutex;

use crate::record::plan::Plan;
use crate::record::settings::Arch;
use crate::sandbox::ImageError;
use crate::sandbox::docker::{changed_context, context_digest};
use crate::task::{BuildOptions, ImageSource, Task};

/// The digest of each context inside a task, until its image has been provided.
pub struct ContextPins {
    digests: Mutex<HashMap<ImageSource, String>>,
    arch: Arch,
}

impl ContextPins {
    /// Call it before the tasks' checksums are taken, so that one read serves both. What is wrong
    /// with a context is left for the trial that needs the image.
    pub fn read<'a>(plan: &Plan, tasks: impl Iterator<Item = &'a Task>, arch: Arch) -> Self {
        let (mut digests, has_agent) = (HashMap::new(), plan.runs_agents());
        for task in tasks {
            for (source, _) in task.needs(has_agent, plan.settings.force_build).images {
                if let Some((dir, how)) = build_of(&source)
                    && is_inside(dir, &task.dir)
                    && let Some(digest) = context_digest(dir, how, &plan.settings.image_maps, arch)
                {
                    digests.insert(source, digest);
                }
            }
        }
        let digests = Mutex::new(digests);
        Self { digests, arch }
    }

    /// Reads no file that is as it was.
    pub(super) fn check(&self, plan: &Plan, source: &ImageSource) -> Result<(), ImageError> {
        let pinned = self.digests.lock().get(source).cloned();
        let Some((pinned, (dir, how))) = pinned.zip(build_of(source)) else {
            return Ok(());
        };
        let read = || context_digest(dir, how, &plan.settings.image_maps, self.arch);
        match tokio::task::block_in_place(read) == Some(pinned) {
            true => Ok(()),
            false => Err(changed_context(dir)),
        }
    }

    pub(super) fn release(&self, source: &ImageSource) {
        self.digests.lock().remove(source);
    }
}

fn build_of(source: &ImageSource) -> Option<(&Path, BuildOptions)> {
    match source {
        ImageSource::Prebuilt(_) => None,
        ImageSource::Build(dir) => Some((dir, BuildOptions::default())),
        ImageSource::BuildWith(dir, how) => Some((dir, how.clone())),
    }
}

/// A compose file's contexts have absolute paths, and may lie anywhere.
fn is_inside(dir: &Path, task_dir: &Path) -> bool {
    dir.starts_with(task_dir) || (task_dir.canonicalize()).is_ok_and(|real| dir.starts_with(real))
}
