//! Refuses a container whose limits would not hold. An engine without cgroups of its own, as a
//! rootless one often is, creates it all the same.

use bollard::models::HostConfig;
use tokio::sync::OnceCell;

use super::container::inspect;
use super::engine::{Engine, failure};
use crate::sandbox::{ContainerSpec, EngineError};

#[derive(Clone, Copy)]
struct Enforced {
    memory: bool,
    cpus: bool,
}

pub struct Limits {
    client: bollard::Docker,
    is_podman: bool,
    of_engine: OnceCell<Enforced>,
}

impl Limits {
    pub fn new(engine: &Engine) -> Self {
        Self {
            client: engine.client.clone(),
            is_podman: engine.is_podman,
            of_engine: OnceCell::new(),
        }
    }

    /// For a container that has been created.
    pub async fn check(&self, spec: &ContainerSpec) -> Result<(), EngineError> {
        if spec.memory_mb.is_none() && spec.cpus.is_none() {
            return Ok(());
        }
        // Docker says what it can do, but may keep a limit that it ignores. Podman is the reverse.
        let enforced = match self.is_podman {
            true => self.kept(&spec.name).await?,
            false => *self.of_engine.get_or_try_init(|| self.offered()).await?,
        };
        enforced.check(spec.memory_mb.is_some(), spec.cpus.is_some())
    }

    async fn offered(&self) -> Result<Enforced, EngineError> {
        let info = self.client.info().await;
        let info = info.map_err(|error| failure("ask the engine for its limits", error))?;
        Ok(Enforced {
            memory: info.memory_limit != Some(false),
            cpus: info.cpu_cfs_quota != Some(false),
        })
    }

    async fn kept(&self, name: &str) -> Result<Enforced, EngineError> {
        let found = inspect(&self.client, name, None).await;
        let found = found.map_err(|error| failure("inspect the container", error))?;
        let kept: HostConfig = found.host_config.unwrap_or_default();
        Ok(Enforced {
            memory: kept.memory > Some(0),
            cpus: kept.nano_cpus > Some(0) || kept.cpu_quota > Some(0),
        })
    }
}

impl Enforced {
    fn check(self, wants_memory: bool, wants_cpus: bool) -> Result<(), EngineError> {
        let (what, flag) = if wants_memory && !self.memory {
            ("memory", "--memory")
        } else if wants_cpus && !self.cpus {
            ("CPUs", "--cpus")
        } else {
            return Ok(());
        };
        // Not the task's fault, so a resume on a mended engine runs it.
        Err(EngineError::Unavailable(format!(
            "the engine cannot enforce the task's limit on {what}. A rootless engine needs cgroup \
             v2 with delegation. To run without the limit, pass `{flag} ignore`"
        )))
    }
}

#[cfg(test)]
mod tests;
