//! What an engine's machine can give to containers.

use super::{ContainerSpec, EngineError};

/// A figure is None where the engine does not say.
#[derive(Clone, Copy)]
pub struct Machine {
    /// The highest limit that a container can have.
    pub n_cpus: Option<f64>,
    /// What its containers share.
    pub memory_mb: Option<u64>,
    pub can_limit: Limited,
}

/// The resources that have a limit, or can have one.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Limited {
    pub memory: bool,
    pub cpus: bool,
}

impl Limited {
    pub fn of(spec: &ContainerSpec) -> Self {
        Self {
            memory: spec.memory_mb.is_some(),
            cpus: spec.cpus.is_some(),
        }
    }

    /// The cause and the remedy, if a limit that is `wanted` is not among these.
    pub fn lack(self, wanted: Self) -> Option<(String, String)> {
        let (what, flag) = if wanted.memory && !self.memory {
            ("memory", "--memory")
        } else if wanted.cpus && !self.cpus {
            ("CPUs", "--cpus")
        } else {
            return None;
        };
        Some((
            format!("the engine cannot enforce the task's limit on {what}"),
            format!(
                "A rootless engine needs cgroup v2 with delegation. To run without the limit, \
                 pass `{flag} ignore`."
            ),
        ))
    }

    /// Not the task's fault, so a resume on a mended engine runs it.
    pub fn check(self, wanted: Self) -> Result<(), EngineError> {
        match self.lack(wanted) {
            Some((cause, remedy)) => Err(EngineError::Unavailable(format!("{cause}. {remedy}"))),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests;
