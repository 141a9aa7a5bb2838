//! Turns flags and job files into a plan, with no engine and at no cost.

mod addresses;
pub mod agents;
mod arms;
mod backend;
mod checks;
mod cluster;
mod config;
pub mod document;
mod enter;
mod equipment;
mod grow;
mod layout;
mod limits;
mod matched;
mod mended;
mod mounts;
mod new_job;
pub mod options;
mod overrides;
mod parts;
mod regrade;
mod replay;
mod resume;
pub mod roots;
mod settings;
mod shard;
mod sources;
mod target;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

pub use arms::Treatments;
pub use checks::{HostUse, check_given, host_use};
pub use enter::enter_trial;
pub use new_job::{Purpose, new_job};
pub use options::JobOptions;
pub use parts::find_tasks;
pub use regrade::regrade;
pub use replay::replay;
pub use resume::{read_rows, resume};
pub use target::Target;

use crate::agent::Agent;
use crate::model::Prices;
use crate::problem::Problem;
use crate::record::plan::Plan;
use crate::record::row::Row;
use crate::task::{Mount, Task};

/// A job whose input has been checked. Nothing of it is on disk until its preflight has passed.
pub struct Draft {
    pub plan: Plan,
    pub target: Target,
    pub inputs: Inputs,
    pub standing: Standing,
    pub host_use: HostUse,
    /// The secrets that were given as values of variables, which the plan holds only by name.
    pub typed_secrets: BTreeMap<String, String>,
    /// Whether a task that the engine is too small for stops the job. A job that has begun goes on.
    pub must_fit_engine: bool,
    pub supplied: Option<Supplied>,
    pub warnings: Vec<Problem>,
}

/// What the plan names, loaded.
pub struct Inputs {
    /// By index into the plan's, for those that have trials to run.
    pub tasks: BTreeMap<usize, Task>,
    /// As in the plan. Empty unless the plan runs them.
    pub agents: Vec<Agent>,
    pub treatments: Treatments,
    pub prices: Arc<Prices>,
}

/// How far a job has come.
#[derive(Default)]
pub struct Standing {
    /// What each trial has come to so far.
    pub rows: Vec<Option<Row>>,
    /// The id of each image, by name, on which a reward of the job rests.
    pub image_pins: BTreeMap<String, String>,
    /// The trials to run, in order.
    pub pending: Vec<usize>,
}

/// Work that was made elsewhere, to be graded as if an agent had left it.
pub struct Supplied {
    /// Stands in results where an agent's name would, and `model` where its model's would.
    pub name: &'static str,
    pub model: String,
    pub artifacts: Supplier,
    /// A JSON file that the job's directory has before its plan.
    pub attachment: (&'static str, serde_json::Value),
}

/// Gives a task's artifacts: each an absolute `source` of the task's, with the file's content.
pub type Supplier = Box<dyn Fn(&Task) -> io::Result<Vec<(String, Vec<u8>)>> + Send + Sync>;

impl Draft {
    /// For a job that has not begun, with no supplied work and no warnings.
    fn new(
        plan: Plan,
        target: Target,
        inputs: Inputs,
        host_use: HostUse,
        typed_secrets: BTreeMap<String, String>,
        skip_invalid: bool,
    ) -> Self {
        Self {
            standing: Standing {
                rows: vec![None; plan.trials.len()],
                image_pins: BTreeMap::new(),
                pending: (0..plan.trials.len()).collect(),
            },
            plan,
            target,
            inputs,
            host_use,
            typed_secrets,
            must_fit_engine: !skip_invalid,
            supplied: None,
            warnings: Vec::new(),
        }
    }
}

/// What the user has yet to agree to.
impl Draft {
    pub fn unapproved_variables(&self) -> Vec<&str> {
        let names = self.host_use.variables.iter();
        let new = names.filter(|name| !self.plan.host_variables.contains(name));
        new.map(String::as_str).collect()
    }

    pub fn unapproved_mounts(&self) -> &[Mount] {
        match self.target {
            Target::New { .. } => &self.plan.settings.overrides.environment.mounts,
            Target::Existing(_) => &[],
        }
    }

    /// Each with a task or a file that asks for it.
    pub fn unapproved_grants(&self) -> Vec<String> {
        let grants = self.host_use.grants.iter();
        let new = grants.filter(|(what, _)| !self.plan.host_grants.contains(what));
        new.map(|(what, asker)| format!("{what} ({asker})"))
            .collect()
    }
}
