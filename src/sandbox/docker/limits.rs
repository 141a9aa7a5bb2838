//! Refuses a container whose limits would not hold. An engine without cgroups of its own, as a
//! rootless one often is, may create it all the same.
//!
//! Docker says what it can do, but may keep a limit that it ignores. Podman is the reverse.

use bollard::models::HostConfig;
use tokio::sync::OnceCell;

use super::container::inspect;
use super::engine::{Engine, failure};
use crate::sandbox::{ContainerSpec, EngineError};

/// The resources that have a limit, or can have one.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Limited {
    pub memory: bool,
    pub cpus: bool,
}

pub struct Limits {
    client: bollard::Docker,
    is_podman: bool,
    of_engine: OnceCell<Limited>,
}

impl Limits {
    pub fn new(engine: &Engine) -> Self {
        Self {
            client: engine.client.clone(),
            is_podman: engine.is_podman,
            of_engine: OnceCell::new(),
        }
    }

    /// Call it before the container is created, which Docker may refuse as if the task were at fault.
    pub async fn check_engine(&self, wanted: Limited) -> Result<(), EngineError> {
        if self.is_podman || wanted == Limited::default() {
            return Ok(());
        }
        let offered = self.of_engine.get_or_try_init(|| self.offered()).await?;
        offered.check(wanted)
    }

    /// Call it once the container has been created.
    pub async fn check_container(&self, name: &str, wanted: Limited) -> Result<(), EngineError> {
        if !self.is_podman || wanted == Limited::default() {
            return Ok(());
        }
        self.kept(name).await?.check(wanted)
    }

    async fn offered(&self) -> Result<Limited, EngineError> {
        let info = self.client.info().await;
        let info = info.map_err(|error| failure("ask the engine for its limits", error))?;
        Ok(Limited {
            memory: info.memory_limit != Some(false),
            cpus: info.cpu_cfs_quota != Some(false),
        })
    }

    async fn kept(&self, name: &str) -> Result<Limited, EngineError> {
        let found = inspect(&self.client, name, None).await;
        let found = found.map_err(|error| failure("inspect the container", error))?;
        let kept: HostConfig = found.host_config.unwrap_or_default();
        Ok(Limited {
            memory: kept.memory > Some(0),
            cpus: kept.nano_cpus > Some(0) || kept.cpu_quota > Some(0),
        })
    }
}

impl Limited {
    pub fn of(spec: &ContainerSpec) -> Self {
        Self {
            memory: spec.memory_mb.is_some(),
            cpus: spec.cpus.is_some(),
        }
    }

    fn check(self, wanted: Self) -> Result<(), EngineError> {
        let (what, flag) = if wanted.memory && !self.memory {
            ("memory", "--memory")
        } else if wanted.cpus && !self.cpus {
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
