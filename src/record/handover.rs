//! `handover.json`: the agent has finished, and the files beside it are enough to grade its work.

use serde::{Deserialize, Serialize};

use super::settings::Arch;
use super::trial::TrialResult;
use crate::secrets::Redaction;

#[derive(Serialize, Deserialize)]
pub struct Handover {
    /// Where the relative sources of artifacts start.
    pub workdir: String,
    /// As it stood before the tests.
    pub result: TrialResult,
    /// Set where the tests share the agent's container.
    pub snapshot: Option<Snapshot>,
    /// As `Task::agent_checksum`. None if that could not be read.
    pub agent_checksum: Option<String>,
}

/// `container.json`, which says what `--keep` has saved in the snapshot beside it.
#[derive(Serialize, Deserialize)]
pub struct KeptContainer {
    pub handover: Handover,
    /// The step after which it was saved.
    pub step: Option<String>,
    /// False if the agent had no fair run, or its trial ended before its last tests.
    pub is_gradable: bool,
}

/// What a handover says about the snapshot beside it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    pub image_id: String,
    /// Several platforms' variants can share one id.
    pub platform: Option<Arch>,
    pub skipped: Vec<String>,
    /// The first thing that the container had and the snapshot lacks.
    pub gap: Option<String>,
    pub masked: Vec<Redaction>,
}
