//! Refuses a container whose limits would not hold. An engine without cgroups of its own, as a
//! rootless one often is, may create it all the same.
//!
//! Docker says what it can do, but may keep a limit that it ignores. Podman is the reverse.

use bollard::models::HostConfig;
use tokio::sync::OnceCell;

use super::container::inspect;
use super::engine::{Engine, failure};
use crate::sandbox::{EngineError, Limited, Machine};

pub struct Limits {
    client: bollard::Docker,
    is_podman: bool,
    machine: OnceCell<Machine>,
}

impl Limits {
    pub fn new(engine: &Engine) -> Self {
        Self {
            client: engine.client.clone(),
            is_podman: engine.is_podman,
            machine: OnceCell::new(),
        }
    }

    /// Call it before the container is created, which Docker may refuse as if the task were at fault.
    pub async fn check_engine(&self, wanted: Limited) -> Result<(), EngineError> {
        if self.is_podman || wanted == Limited::default() {
            return Ok(());
        }
        self.machine().await?.can_limit.check(wanted)
    }

    /// Call it once the container has been created.
    pub async fn check_container(&self, name: &str, wanted: Limited) -> Result<(), EngineError> {
        if !self.is_podman || wanted == Limited::default() {
            return Ok(());
        }
        self.kept(name).await?.check(wanted)
    }

    /// The engine is slow to answer, so it is asked once.
    pub async fn machine(&self) -> Result<Machine, EngineError> {
        let ask = || async {
            let info = self.client.info().await;
            let info = info.map_err(|error| failure("ask the engine for its limits", error))?;
            Ok(Machine {
                n_cpus: info.ncpu.map(|count| count as f64),
                memory_mb: (info.mem_total.filter(|it| *it > 0)).map(|it| it as u64 >> 20),
                can_limit: Limited {
                    memory: self.is_podman || info.memory_limit != Some(false),
                    cpus: self.is_podman || info.cpu_cfs_quota != Some(false),
                },
            })
        };
        self.machine.get_or_try_init(ask).await.copied()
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
