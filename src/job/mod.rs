//! A planned job: check what it needs, run its trials, and sum them up.

pub mod doctor;
mod event;
pub mod merge;
mod preflight;
mod schedule;
mod snapshots;
pub mod spend;
mod summary;
pub mod validate;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

pub use event::{Event, Observer, Progress};
pub use schedule::Finished;
pub use snapshots::Snapshots;

use crate::plan::{Inputs, Standing};
use crate::record::job_dir::JobDir;
use crate::record::plan::Plan;
use crate::relay::search::Search;
use crate::sandbox::Backend;
use crate::secrets::Secrets;
use crate::trial::{ContextPins, ReadyAgent};

/// A job that is on disk and ready to run.
pub struct Job {
    plan: Arc<Plan>,
    dir: JobDir,
    inputs: Inputs,
    standing: Standing,
    backend: Arc<dyn Backend>,
    /// None on a cluster, and where no task has a limit.
    machine_memory_mb: Option<u64>,
    /// By index into the plan's agents, for those that will run.
    ready: BTreeMap<usize, ReadyAgent>,
    search: Option<Arc<Search>>,
    secrets: Secrets,
    context_pins: Arc<ContextPins>,
    is_resumed: bool,
}

impl Job {
    pub fn path(&self) -> &Path {
        &self.dir.path
    }
}
