//! Reads from a pod's status what it waits for, how it ended, and whose doing that was.

use k8s_openapi::api::core::v1::{
    ContainerStateTerminated as Terminated, ContainerStatus, Pod, PodCondition,
};

use super::manifest::{KEEPER, MAIN, PATIENCE_NOTE, SIDECAR};
use crate::sandbox::image::ImageName;
use crate::sandbox::image::retry::Trouble;
use crate::sandbox::stream::pod::EXIT_CLOSED;
use crate::sandbox::{EngineError, Fate, MemoryKill, PodFault};
use crate::text::pattern;

const KILLED: i32 = 137;
/// The kubelet names every sidecar that has no limit. Below this, one is not why its node ran short.
const HOARD_MB: u64 = 1024;
const TERMINATION_PATIENCE_SEC: i64 = 60;

/// How often the main container had been started again before the run in question.
pub type Life = i32;

pub enum Progress {
    Running,
    /// With what to report if it goes on for too long.
    Waiting(EngineError),
    Failed(EngineError),
    /// The node has reached the pull limit of the registry of that image.
    Limited(ImageName),
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let lists = pod
        .status
        .iter()
        .flat_map(|it| [&it.init_container_statuses, &it.container_statuses]);
    lists.flatten().flatten()
}

fn container<'a>(pod: &'a Pod, name: &str) -> Option<&'a ContainerStatus> {
    containers(pod).find(|status| status.name == name)
}

fn condition<'a>(pod: &'a Pod, kind: &str, status: &str) -> Option<&'a PodCondition> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    conditions.find(|it| it.type_ == kind && it.status == status)
}

fn is_running(status: &ContainerStatus) -> bool {
    status.state.as_ref().is_some_and(|it| it.running.is_some())
}

fn last_end(status: &ContainerStatus) -> Option<&Terminated> {
    let mut states = [&status.state, &status.last_state].into_iter().flatten();
    states.find_map(|state| state.terminated.as_ref())
}

fn end_of_life(status: &ContainerStatus, life: Life) -> Option<&Terminated> {
    let is_waiting = status.state.as_ref().is_some_and(|it| it.waiting.is_some());
    match status.restart_count - life {
        1.. => status.last_state.as_ref()?.terminated.as_ref(),
        0 if is_waiting => status.last_state.as_ref()?.terminated.as_ref(),
        0 => status.state.as_ref()?.terminated.as_ref(),
        _ => None,
    }
}

fn said(reason: &Option<String>, message: &Option<String>) -> String {
    let parts = [reason, message].into_iter().flatten().map(|it| it.trim());
    let text = Vec::from_iter(parts.filter(|it| !it.is_empty())).join(": ");
    format!("{:.1000}", text.replace(char::is_control, " "))
}

/// Whether it still holds the root directory that it was last given.
pub fn has_its_keeper(pod: &Pod) -> bool {
    container(pod, KEEPER).is_some_and(|keeper| keeper.restart_count == 0 && is_running(keeper))
}

/// None until that ephemeral container has ended. Then, unless it succeeded, what it said.
pub fn helper_ending(pod: &Pod, name: &str) -> Option<Result<(), String>> {
    let mut helpers = pod
        .status
        .as_ref()?
        .ephemeral_container_statuses
        .iter()
        .flatten();
    let end = last_end(helpers.find(|status| status.name == name)?)?;
    Some(match end.exit_code {
        0 => Ok(()),
        code => Err(format!(
            "exit code {code}, {}",
            said(&end.reason, &end.message)
        )),
    })
}

pub fn deleted() -> EngineError {
    evicted("it was deleted")
}

fn evicted(why: &str) -> EngineError {
    let text = format!("the cluster ended the pod: {why}");
    let uses = uses_mb(why);
    if let Some((name, HOARD_MB..)) = uses.iter().max_by_key(|(_, mb)| *mb)
        && name.starts_with(SIDECAR)
    {
        return EngineError::Pod(PodFault::EvictedForSidecar, text);
    }
    let of_main = uses.iter().find(|(name, _)| *name == MAIN);
    let is_disk = why.contains("low on resource: ephemeral-storage");
    let written_mb = of_main.filter(|_| is_disk).map(|(_, mb)| *mb);
    EngineError::Pod(PodFault::Evicted { written_mb }, text)
}

pub fn node(pod: &Pod) -> Option<&String> {
    pod.spec.as_ref()?.node_name.as_ref()
}

/// Whether the cluster has given up on the pod's node.
fn is_written_off(pod: &Pod) -> bool {
    let reason = condition(pod, "DisruptionTarget", "True").and_then(|it| it.reason.as_deref());
    matches!(reason, Some("DeletionByTaintManager" | "DeletionByPodGC"))
}

/// Whether no kubelet answers for the pod. Only the cluster takes `Ready` from one whose containers are.
pub fn is_stranded(pod: &Pod) -> bool {
    let is_silent = condition(pod, "Ready", "False").and(condition(pod, "ContainersReady", "True"));
    is_silent.is_some() || is_written_off(pod)
}

/// Whether it was deleted, and would stay for good, since no kubelet confirms its end.
pub fn cannot_terminate(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.as_ref().is_some_and(|due| {
        let seconds_late = jiff::Timestamp::now().as_second() - due.0.as_second();
        is_stranded(pod) || seconds_late > TERMINATION_PATIENCE_SEC
    })
}

pub fn node_lost(pod: &Pod) -> EngineError {
    let node = node(pod).map_or("", String::as_str);
    let text = format!("the pod's node {node} was lost, or taken out of service");
    EngineError::Pod(PodFault::NodeLost, text)
}

/// Why the cluster has taken the pod away.
fn eviction(pod: &Pod) -> Option<EngineError> {
    if is_written_off(pod) {
        return Some(node_lost(pod));
    }
    let status = pod.status.as_ref();
    let failed = status.filter(|it| it.phase.as_deref() == Some("Failed") && it.reason.is_some());
    let disrupted = condition(pod, "DisruptionTarget", "True");
    (failed.map(|it| evicted(&said(&it.reason, &it.message))))
        .or(disrupted.map(|it| evicted(&said(&it.reason, &it.message))))
        .or(pod.metadata.deletion_timestamp.as_ref().map(|_| deleted()))
}

/// How much each container had of what its node was short of. The kubelet tells this only in words.
fn uses_mb(message: &str) -> Vec<(&str, u64)> {
    let uses = pattern!(r"Container (\S+) was using (\d+)([KMGT])i").captures_iter(message);
    let uses = uses.filter_map(|found| {
        let (_, [name, amount, unit]) = found.extract();
        let kib = (amount.parse::<u64>().ok()?).checked_mul(1 << (10 * "KMGT".find(unit)?))?;
        Some((name, kib >> 10))
    });
    uses.collect()
}

/// None while that run of the container goes on.
pub fn ending(pod: &Pod, name: &str, life: Life) -> Option<Result<Fate, EngineError>> {
    if let Some(eviction) = eviction(pod) {
        return Some(Err(eviction));
    }
    let end = end_of_life(container(pod, name)?, life)?;
    let out_of_memory = end.exit_code == KILLED
        && match end.reason.as_deref() {
            Some("OOMKilled") => true,
            // The runtime can miss the kernel's notice. Nothing else kills one container of a pod alone.
            Some("Error") => has_its_keeper(pod),
            _ => false,
        };
    let code = match end.exit_code {
        0 => return Some(Err(out_of_reach())),
        code if code == i32::from(EXIT_CLOSED) => 0,
        code => code.into(),
    };
    Some(Ok(Fate::Exited {
        code,
        memory_kill: out_of_memory.then(|| MemoryKill::of(has_memory_limit(pod, name))),
    }))
}

fn has_memory_limit(pod: &Pod, name: &str) -> bool {
    let all = pod.spec.iter().flat_map(|spec| &spec.containers);
    let resources = all
        .filter(|it| it.name == name)
        .flat_map(|it| &it.resources);
    (resources.flat_map(|it| &it.limits)).any(|limits| limits.contains_key("memory"))
}

pub fn out_of_reach() -> EngineError {
    let text = "the pod was out of reach for longer than its lease, which --ek lease_sec sets";
    EngineError::Pod(PodFault::Unreachable, text.to_owned())
}

/// How far the pod is on its way to that run of its main container.
pub fn progress(pod: &Pod, life: Life) -> Progress {
    if let Some(eviction) = eviction(pod) {
        return Progress::Failed(eviction);
    }
    if let Some(main) = container(pod, MAIN) {
        if main.restart_count == life && is_running(main) {
            // A sidecar that has died since the first life is reported for itself.
            let all = pod
                .status
                .iter()
                .flat_map(|it| &it.container_statuses)
                .flatten();
            if all
                .filter(|it| life == 0 || it.name == KEEPER)
                .all(is_running)
            {
                return Progress::Running;
            }
        } else if let Some(end) =
            last_end(main).filter(|end| main.restart_count >= life || end.exit_code == 0)
        {
            return Progress::Failed(early_end(MAIN, end));
        }
    }
    if let Some(refusal) = condition(pod, "PodScheduled", "False") {
        let text = format!(
            "no node took the pod: {}",
            said(&refusal.reason, &refusal.message)
        );
        return Progress::Waiting(EngineError::Pod(PodFault::Unschedulable, text));
    }
    containers(pod).find_map(obstacle).unwrap_or_else(|| {
        let waiting = containers(pod).find_map(|it| it.state.as_ref()?.waiting.as_ref());
        let state = waiting.map_or("Pending".to_owned(), |it| said(&it.reason, &it.message));
        Progress::Waiting(EngineError::Pod(
            PodFault::Slow,
            format!("the pod did not start: {state}"),
        ))
    })
}

fn obstacle(status: &ContainerStatus) -> Option<Progress> {
    if let Some(end) = last_end(status).filter(|end| status.name != MAIN && end.exit_code != 0) {
        return Some(Progress::Failed(early_end(&status.name, end)));
    }
    let waiting = status.state.as_ref()?.waiting.as_ref()?;
    let why = said(&waiting.reason, &waiting.message);
    match waiting.reason.as_deref()? {
        "ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" => {
            let text = format!(
                "the node cannot pull an image; does it need --ek image_pull_secrets? {why}"
            );
            let error = EngineError::Pod(PodFault::ImagePull, text);
            Some(match (Trouble::of(&why), status.image.parse()) {
                (Some(Trouble::Limited), Ok(image)) => Progress::Limited(image),
                (Some(Trouble::Missing), _) => Progress::Failed(error),
                // The kubelet tries again.
                _ => Progress::Waiting(error),
            })
        }
        "CreateContainerConfigError" => {
            let text = format!("the node refuses the pod: {why}");
            Some(Progress::Failed(EngineError::Pod(PodFault::Refused, text)))
        }
        _ => None,
    }
}

fn early_end(container: &str, end: &Terminated) -> EngineError {
    if end.exit_code == 0 {
        return out_of_reach();
    }
    EngineError::Unavailable(format!(
        "the pod's container `{container}` ended with exit code {} as it started: {}",
        end.exit_code,
        said(&end.reason, &end.message)
    ))
}

/// A pod that runs ends itself without a runner. One that waits cannot.
pub fn may_have_a_runner(pod: &Pod) -> bool {
    let is_awaited = || {
        let patience: i64 = pod
            .metadata
            .annotations
            .as_ref()?
            .get(PATIENCE_NOTE)?
            .parse()
            .ok()?;
        let created = pod.metadata.creation_timestamp.as_ref()?.0.as_second();
        Some(jiff::Timestamp::now().as_second() <= created.saturating_add(patience))
    };
    match pod.status.as_ref().and_then(|it| it.phase.as_deref()) {
        Some("Succeeded" | "Failed") => false,
        _ if pod.metadata.deletion_timestamp.is_some() => false,
        _ if container(pod, MAIN).is_some_and(is_running) => true,
        // The kubelet may be about to start it again.
        _ if container(pod, MAIN)
            .and_then(last_end)
            .is_some_and(|end| end.exit_code == KILLED) =>
        {
            true
        }
        _ => is_awaited() == Some(true),
    }
}
