//! Refuses a container whose limits the engine has dropped. One without cgroups of its own, as a
//! rootless engine often is, only warns.

use bollard::models::HostConfig;

use crate::sandbox::{ContainerSpec, EngineError};

/// `kept` is the configuration of the container as the engine has created it.
pub fn check(spec: &ContainerSpec, kept: &HostConfig) -> Result<(), EngineError> {
    let is_set = |limit: Option<i64>| limit > Some(0);
    let (what, flag) = if spec.memory_mb.is_some() && !is_set(kept.memory) {
        ("memory", "--memory")
    } else if spec.cpus.is_some() && !is_set(kept.nano_cpus) && !is_set(kept.cpu_quota) {
        ("CPUs", "--cpus")
    } else {
        return Ok(());
    };
    Err(EngineError::Refused(format!(
        "the engine cannot enforce the task's limit on {what}. A rootless engine needs cgroup v2 \
         with delegation. To run without the limit, pass `{flag} ignore`"
    )))
}
