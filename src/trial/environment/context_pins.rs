//! Keeps a job to the build contexts that it began with.
//!
//! A backend reads a context when the image is first wanted, and keeps that image for the job. An
//! edit at that time would so reach later trials, also if it were undone before they check.

use std::collections::HashMap;
use std::path::Path;

use crate::record::plan::Plan;
use crate::record::settings::Arch;
use crate::sandbox::ContextPin;
use crate::sandbox::docker::pin_context;
use crate::task::{BuildOptions, ImageSource, PARTS, Task};

#[derive(Default)]
pub struct ContextPins(HashMap<ImageSource, ContextPin>);

impl ContextPins {
    /// Call it just before the task's checksum is taken, so that one read serves both. What is
    /// wrong with a context is left for the trial that needs the image.
    pub fn add(&mut self, plan: &Plan, has_agent: bool, task: &Task, arch: Arch) {
        for (source, _) in task.needs(has_agent, plan.settings.force_build).images {
            let (dir, how) = match &source {
                ImageSource::Prebuilt(_) => continue,
                ImageSource::Build(dir) => (dir, BuildOptions::default()),
                ImageSource::BuildWith(dir, how) => (dir, how.clone()),
            };
            if is_part_of(dir, &task.dir)
                && let Some(pin) = pin_context(dir, how, &plan.settings.image_maps, arch)
            {
                self.0.insert(source, pin);
            }
        }
    }

    pub(super) fn of(&self, source: &ImageSource) -> Option<ContextPin> {
        self.0.get(source).cloned()
    }
}

/// A compose file's contexts have absolute paths. They may lie anywhere, even around the job's output.
fn is_part_of(dir: &Path, task_dir: &Path) -> bool {
    let is_below = |root: &Path| PARTS.iter().any(|part| dir.starts_with(root.join(part)));
    is_below(task_dir) || task_dir.canonicalize().is_ok_and(|real| is_below(&real))
}
