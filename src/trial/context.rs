//! What a job gives its trials, and what they tell it.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;

use super::environment::context_pins::ContextPins;
use super::environment::images::{ImagePins, Prefetches};
use super::environment::removals::Removals;
use super::environment::spares::Spares;
use super::{Failure, Result};
use crate::agent::{Agent, Bridge};
use crate::model::{Budget, Prices};
use crate::record::equipment::Equipment;
use crate::record::error::ErrorKind;
use crate::record::plan::Plan;
use crate::record::trial::{Phase, TrialResult};
use crate::relay::egress::Egress;
use crate::relay::gateway::Gateway;
use crate::relay::search::Search;
use crate::sandbox::{Backend, Image, Libc, PullLimit};
use crate::secrets::Secrets;
use crate::task::{self, ImageSource, Task};
use crate::treatment::Treatment;

/// How long a phase that was told to stop may take to save its logs.
const WIND_DOWN: Duration = Duration::from_secs(20);

/// The same for every trial of a job.
pub struct Context {
    pub backend: Arc<dyn Backend>,
    pub plan: Arc<Plan>,
    pub egress: Arc<Egress>,
    pub search: Option<Arc<Search>>,
    pub secrets: Secrets,
    pub prices: Arc<Prices>,
    pub budget: Arc<Budget>,
    pub interrupt: Interrupt,
    pub signals: UnboundedSender<Signal>,
    /// By id, the images whose C library turned out not to be the one that was tried first.
    pub known_libcs: Mutex<HashMap<String, Libc>>,
    pub prefetches: Prefetches,
    pub context_pins: Arc<ContextPins>,
    pub image_pins: ImagePins,
    pub spares: Spares,
    pub removals: Arc<Removals>,
}

pub struct Assignment<'a> {
    pub task: &'a Task,
    pub dir: &'a Path,
    /// The result with all that is known before the start.
    pub blank: TrialResult,
    /// The content of its `lock.json`.
    pub lock: serde_json::Value,
    pub work: Work<'a>,
    pub treatment: Option<&'a Treatment>,
}

/// Where the work to be graded comes from.
#[derive(Clone, Copy)]
pub enum Work<'a> {
    Agent(&'a ReadyAgent),
    /// The trial's own directory holds it, from an attempt whose verifier did not finish.
    Saved,
    /// The directory of another job's trial holds it.
    CopiedFrom(&'a Path),
}

pub struct FinishedTrial {
    pub result: TrialResult,
    /// Whether `result` is on disk.
    pub saved: bool,
    pub retry_after: Option<Duration>,
    pub images: Vec<(ImageSource, Image)>,
}

/// An agent whose program and credential have been checked.
pub struct ReadyAgent {
    /// Among the plan's agents, which hold its limits and its timeout.
    pub index: usize,
    pub agent: Agent,
    pub version: String,
    /// The build of its program that is tried first.
    pub libc: Libc,
    /// Set for an agent that is a Python class.
    pub bridge: Option<Bridge>,
    /// None in direct mode and for an agent with no model.
    pub gateway: Option<Gateway>,
    pub env: BTreeMap<String, String>,
    /// With its variables filled in.
    pub equipment: Equipment,
    /// One for each trial that may be in the agent's phase at once.
    pub slots: Semaphore,
}

#[derive(Clone, Debug)]
pub enum Signal {
    Phase {
        trial: String,
        phase: Phase,
    },
    Notice {
        text: String,
    },
    /// The trial needs no slot until it is woken. Dropping `wake` interrupts it.
    Paused {
        trial: String,
        limit: PullLimit,
        wake: UnboundedSender<()>,
    },
}

/// The two stages of stopping a job.
#[derive(Clone)]
pub struct Interrupt {
    /// Stops everything but the tests of work that was paid for and would be lost.
    pub soft: CancellationToken,
    /// Stops those too, and implies `soft`.
    pub hard: CancellationToken,
}

impl Default for Interrupt {
    fn default() -> Self {
        let hard = CancellationToken::new();
        Self {
            soft: hard.child_token(),
            hard,
        }
    }
}

/// Drops `phase` when `stop` fires.
pub async fn unless<T>(
    stop: &CancellationToken,
    phase: impl Future<Output = Result<T>>,
) -> Result<T> {
    stop.run_until_cancelled(phase)
        .await
        .unwrap_or_else(|| Err(Failure::cancelled().into()))
}

/// For a phase that watches `stop` itself: drops it only if it does not end soon after.
pub async fn winding_down<T>(
    stop: &CancellationToken,
    phase: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        result = phase => result,
        () = async { stop.cancelled().await; tokio::time::sleep(WIND_DOWN).await } => Err(Failure::cancelled().into()),
    }
}

/// Values for variables that are not set, where a replay does not need the real ones.
pub(super) static STAND_INS: OnceLock<BTreeMap<String, String>> = OnceLock::new();

pub fn host_variable(name: &str) -> Option<String> {
    (std::env::var(name).ok()).or_else(|| STAND_INS.get()?.get(name).cloned())
}

/// One of a task's `env` tables, filled in from this machine's variables.
pub fn filled(table: &BTreeMap<String, String>) -> Result<BTreeMap<String, String>, Failure> {
    let resolved = task::resolve_env(table, &host_variable);
    (resolved.map(|it| it.values)).map_err(Failure::of(ErrorKind::Environment))
}
