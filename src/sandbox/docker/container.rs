//! Creates, starts and removes containers whose PID 1 is the guest.

use std::collections::HashMap;
use std::time::Duration;

use bollard::errors::Error;
use bollard::models::{
    ContainerCreateBody, ContainerInspectResponse, ContainerSummary, DeviceRequest, HealthConfig,
    HostConfig, HostConfigLogConfig, Mount, MountType,
};
use bollard::query_parameters::{
    CreateContainerOptions, InspectContainerOptions, ListContainersOptions, RemoveContainerOptions,
};
use futures_util::{StreamExt, stream};
use tokio::time::timeout;

use super::emulation::Emulator;
use super::engine::{
    Engine, complaint, failure, repeat_while, status, unless_missing, with_labels,
};
use super::limits::Limits;
use super::volumes::{Bytes, Content, Volumes};
use super::{JOB_LABEL, OWNER_LABEL, attach, guest_program, last_moments, pauses};
use crate::problem::Problem;
use crate::sandbox::stream::capabilities::WITHHELD_VARIABLE;
use crate::sandbox::stream::{Guest, GuestError, Transport};
use crate::sandbox::{ContainerSpec, EngineError, Fate, GUEST_PATH, Limited, Network};
use crate::task::MountKind;

const OWNER: &str = "container";
/// How long a container on a remote engine lives on without its runner.
pub(super) const LEASE: Duration = Duration::from_secs(60);
/// How long the engine may take to notice that a container has ended.
const NOTICE_TIMEOUT: Duration = Duration::from_secs(5);
const PARALLEL_REMOVALS: usize = 8;
const KILLED: i64 = 137;

pub struct Containers {
    client: bollard::Docker,
    pub(super) volumes: Volumes,
    pub(super) limits: Limits,
    guest: Content,
    is_podman: bool,
    emulator: Emulator,
    /// None where the stream is the container's stdio.
    pub(super) lease: Option<Duration>,
}

impl Containers {
    pub fn new(engine: &Engine) -> Result<Self, Problem> {
        let (client, info) = (engine.client.clone(), &engine.info);
        let guest = guest_program::find(info.arch)?;
        let files = vec![("guest".to_owned(), Bytes::Memory(guest.bytes))];
        Ok(Self {
            guest: Content::new("guest", &guest.digest, files).with_setgid(guest_program::NOGROUP),
            volumes: Volumes::new(client.clone()),
            limits: Limits::new(engine),
            lease: (!info.is_local).then_some(LEASE),
            is_podman: engine.is_podman,
            emulator: Emulator::default(),
            client,
        })
    }

    pub async fn guest_mount(&self, at: &str, spec: &ContainerSpec) -> Result<Mount, EngineError> {
        self.volumes.mount(&self.guest, at, spec).await
    }

    /// The guest's, and then the payloads' and the job's.
    pub async fn mounts(&self, spec: &ContainerSpec) -> Result<Vec<Mount>, EngineError> {
        let guest = self.guest_mount(guest_program::MOUNT_POINT, spec);
        let mut mounts = vec![guest.await?];
        for payload in &spec.payloads {
            let (content, target) = (payload.into(), payload.mount_point());
            mounts.push(self.volumes.mount(&content, &target, spec).await?);
        }
        mounts.extend(spec.mounts.iter().map(|mount| Mount {
            typ: Some(match mount.kind {
                MountKind::Bind => MountType::BIND,
                MountKind::Volume => MountType::VOLUME,
            }),
            source: Some(mount.source.clone()),
            target: Some(mount.target.clone()),
            read_only: Some(mount.read_only),
            ..Default::default()
        }));
        Ok(mounts)
    }

    pub async fn create(&self, spec: &ContainerSpec) -> Result<(), EngineError> {
        let wanted = Limited::of(spec);
        self.limits.check_engine(wanted).await?;
        let mounts = self.mounts(spec).await?;
        let options = CreateContainerOptions {
            name: Some(spec.name.clone()),
            ..unnamed(spec)
        };
        let config = self.config(spec, mounts);
        let error = match self.client.create_container(Some(options), config).await {
            Ok(_) => return self.limits.check_container(&spec.name, wanted).await,
            Err(error) => error,
        };
        if let Some(wanted) = spec.cpus
            && let Ok(Some(present)) = self.limits.machine().await.map(|it| it.n_cpus)
            && wanted > present
        {
            return Err(EngineError::Refused(format!(
                "the task asks for {wanted} CPUs, but the engine has only {present}; ask for fewer, \
                 as --override-cpus does, or use a larger machine"
            )));
        }
        Err(match status(&error) {
            // The image has been removed since it was provided, or the name is still taken.
            Some(404 | 409) => outage("create the container", error),
            _ => failure("create the container", error),
        })
    }

    fn config(&self, spec: &ContainerSpec, mounts: Vec<Mount>) -> ContainerCreateBody {
        let memory = spec
            .memory_mb
            .map(|mb| i64::try_from(mb.saturating_mul(1 << 20)).unwrap_or(i64::MAX));
        let uses_stdio = Some(self.lease.is_none());
        let (mut added, withheld) = spec.network.guest_capabilities();
        // The guest gives it up before it starts any command.
        let sets_rules = matches!(spec.network, Network::Gate(_) | Network::Firewall(_));
        added.extend(sets_rules.then_some("NET_ADMIN"));
        let arguments = match self.lease {
            Some(lease) => vec!["lease".to_owned(), lease.as_millis().to_string()],
            None => vec!["stdio".to_owned()],
        };
        let host = HostConfig {
            mounts: Some(mounts),
            nano_cpus: spec.cpus.map(|cpus| (cpus * 1e9).round() as i64),
            memory,
            memory_swap: memory,
            device_requests: (spec.gpus > 0).then(|| {
                vec![DeviceRequest {
                    driver: Some("nvidia".to_owned()),
                    count: Some(spec.gpus.into()),
                    capabilities: Some(vec![vec!["gpu".to_owned()]]),
                    ..Default::default()
                }]
            }),
            pids_limit: Some(spec.max_processes.into()),
            network_mode: (!matches!(spec.network, Network::Bridge | Network::Firewall(_)))
                .then(|| "none".to_owned()),
            cap_add: Some(added.into_iter().map(str::to_owned).collect()),
            ..Default::default()
        };
        ContainerCreateBody {
            env: Some(vec![format!("{WITHHELD_VARIABLE}={withheld}")]),
            attach_stdin: uses_stdio,
            attach_stdout: uses_stdio,
            attach_stderr: uses_stdio,
            open_stdin: uses_stdio,
            stdin_once: uses_stdio,
            // The guest takes no other signal, so `docker stop` would wait in vain.
            stop_signal: Some("SIGKILL".to_owned()),
            ..guest_config(spec, GUEST_PATH, arguments, host)
        }
    }

    /// `lease` is the one that the container was made with.
    pub async fn start(
        &self,
        lease: Option<Duration>,
        spec: &ContainerSpec,
    ) -> Result<Guest, EngineError> {
        let booted = self.boot(&spec.name, lease).await;
        let (transport, created) = booted.map_err(|error| blame_gpus(spec.gpus, error))?;
        self.greet(transport, spec, created).await
    }

    /// Greets the guest of a container that Compose has started.
    pub async fn join(&self, spec: &ContainerSpec) -> Result<Guest, EngineError> {
        let found = self.inspect(&spec.name).await?.unwrap_or_default();
        let dial = attach::dialer(self.client.clone(), spec.name.clone());
        let transport = Transport::Attach { dial, lease: LEASE };
        self.greet(transport, spec, created(&found)).await
    }

    async fn greet(
        &self,
        transport: Transport,
        spec: &ContainerSpec,
        created: Duration,
    ) -> Result<Guest, EngineError> {
        let greeted = Guest::connect(transport, spec, created).await;
        let guest = greeted.map_err(GuestError::at_greeting)?;
        self.emulator.check(&guest, &spec.image).await?;
        let (client, name) = (self.client.clone(), spec.name.clone());
        tokio::spawn(pauses::watch(client, name, guest.remote()));
        Ok(guest)
    }

    pub async fn is_running(&self, name: &str) -> Result<bool, EngineError> {
        Ok(fate_of(self.inspect(name).await?.as_ref()) == Fate::Running)
    }

    /// Starts the container. Returns the way to its guest, and when the container was created.
    pub(super) async fn boot(
        &self,
        name: &str,
        lease: Option<Duration>,
    ) -> Result<(Transport, Duration), EngineError> {
        let gone = || EngineError::Unavailable(format!("the container {name} no longer exists"));
        let found = self.inspect(name).await?.ok_or_else(gone)?;
        if fate_of(Some(&found)) == Fate::Running {
            // Its guest belongs to a stream that is lost. It may also be ending by itself.
            let _ = self.client.kill_container(name, None).await;
            self.fate(name).await?;
        }
        let transport = match lease {
            Some(lease) => Transport::Attach {
                dial: attach::dialer(self.client.clone(), name.to_owned()),
                lease,
            },
            None => {
                let pipe = attach::stdio(&self.client, name).await;
                Transport::Stdio(pipe.map_err(|error| outage("attach to the container", error))?)
            }
        };
        let started = self.client.start_container(name, None).await;
        started.map_err(|error| outage("start the container", error))?;
        Ok((transport, created(&found)))
    }

    async fn inspect(&self, name: &str) -> Result<Option<ContainerInspectResponse>, EngineError> {
        let answer = inspect(&self.client, name, None).await;
        unless_missing("inspect the container", answer)
    }

    pub async fn fate(&self, name: &str) -> Result<Fate, EngineError> {
        // Any exit code but 0 comes as an error, and the inspection tells it all anyway.
        let _ = timeout(
            NOTICE_TIMEOUT,
            self.client.wait_container(name, None).next(),
        )
        .await;
        let found = self.inspect(name).await?;
        let mut fate = fate_of(found.as_ref());
        if let (Fate::Exited { code, memory_kill }, Some(found)) = (&mut fate, &found)
            && *code == KILLED
        {
            *memory_kill = last_moments::memory_kill(&self.client, found, self.is_podman).await?;
        }
        Ok(fate)
    }

    pub async fn bytes_written(&self, name: &str) -> Result<u64, EngineError> {
        let with_size = InspectContainerOptions { size: true };
        let found = inspect(&self.client, name, Some(with_size)).await;
        let found = found.map_err(|error| outage("measure the container", error))?;
        Ok(found.size_rw.unwrap_or(0).try_into().unwrap_or(0))
    }

    /// Removes those of ours that have the label `KEY=VALUE`, and counts them.
    pub async fn remove_labelled(&self, label: &str) -> Result<usize, EngineError> {
        let labels = vec![format!("{OWNER_LABEL}={OWNER}"), label.to_owned()];
        let listed = list(&self.client, labels).await;
        let listed = listed.map_err(|error| failure("list containers", error))?;
        let ids: Vec<String> = listed.into_iter().filter_map(|found| found.id).collect();
        let removals = stream::iter(ids).map(|id| async move { remove(&self.client, &id).await });
        let results: Vec<_> = removals.buffer_unordered(PARALLEL_REMOVALS).collect().await;
        results.into_iter().map(|result| result.map(|()| 1)).sum()
    }
}

/// Since the Unix epoch.
fn created(container: &ContainerInspectResponse) -> Duration {
    let nanos = container
        .created
        .map_or(0, |time| time.unix_timestamp_nanos());
    Duration::from_nanos(nanos.try_into().unwrap_or(0))
}

/// A failure that is not the task's fault, whatever status the engine gave it.
pub(super) fn outage(doing: &str, error: Error) -> EngineError {
    EngineError::Unavailable(failure(doing, error).to_string())
}

/// The engine finds out that it lacks the devices only when it starts the container.
fn blame_gpus(gpus: u32, error: EngineError) -> EngineError {
    let text = error.to_string();
    let signs = ["device driver", "nvidia-container"];
    if gpus == 0 || !signs.iter().any(|sign| text.contains(sign)) {
        return error;
    }
    EngineError::Refused(format!(
        "the engine cannot provide `gpus = {gpus}`, for which it needs the devices and the NVIDIA \
         Container Toolkit: {text}"
    ))
}

fn fate_of(found: Option<&ContainerInspectResponse>) -> Fate {
    let Some(state) = found.and_then(|found| found.state.as_ref()) else {
        return Fate::Gone;
    };
    if state.running == Some(true) {
        return Fate::Running;
    }
    Fate::Exited {
        code: state.exit_code.unwrap_or_default(),
        memory_kill: None,
    }
}

/// For a container of the spec's image, in that image's own variant.
pub(super) fn unnamed(spec: &ContainerSpec) -> CreateContainerOptions {
    CreateContainerOptions {
        name: None,
        platform: spec.image.platform(),
    }
}

/// A container of the spec's image that runs the guest at `program` as root, and nothing else.
pub(super) fn guest_config(
    spec: &ContainerSpec,
    program: &str,
    arguments: Vec<String>,
    host: HostConfig,
) -> ContainerCreateBody {
    ContainerCreateBody {
        image: Some(spec.image.id.clone()),
        entrypoint: Some(vec![program.to_owned()]),
        cmd: Some(arguments),
        user: Some("0:0".to_owned()),
        working_dir: Some("/".to_owned()),
        labels: Some(labels(spec)),
        healthcheck: Some(HealthConfig {
            test: Some(vec!["NONE".to_owned()]),
            ..Default::default()
        }),
        host_config: Some(HostConfig {
            init: Some(false),
            log_config: Some(HostConfigLogConfig {
                typ: Some("none".to_owned()),
                config: None,
            }),
            ..host
        }),
        ..Default::default()
    }
}

pub(super) fn labels(spec: &ContainerSpec) -> HashMap<String, String> {
    HashMap::from([
        (OWNER_LABEL.to_owned(), OWNER.to_owned()),
        (JOB_LABEL.to_owned(), spec.job_id.clone()),
    ])
}

/// The containers that have all these labels, running or not.
pub(super) async fn list(
    client: &bollard::Docker,
    labels: Vec<String>,
) -> Result<Vec<ContainerSummary>, Error> {
    let options = ListContainersOptions {
        all: true,
        filters: with_labels(labels),
        ..Default::default()
    };
    let call = || client.list_containers(Some(options.clone()));
    repeat_while(is_unsettled, call).await
}

pub(super) async fn inspect(
    client: &bollard::Docker,
    name: &str,
    options: Option<InspectContainerOptions>,
) -> Result<ContainerInspectResponse, Error> {
    let call = || client.inspect_container(name, options.clone());
    repeat_while(is_unsettled, call).await
}

/// Removes a container with its anonymous volumes.
pub(super) async fn remove(client: &bollard::Docker, name: &str) -> Result<(), EngineError> {
    let options = RemoveContainerOptions {
        force: true,
        v: true,
        link: false,
    };
    let call = || client.remove_container(name, Some(options.clone()));
    let answer = repeat_while(is_already_ending, call).await;
    unless_missing("remove the container", answer).map(drop)
}

/// While a container ends, Podman names a state that Docker does not have, or misses its process.
fn is_unsettled(error: &Error) -> bool {
    matches!(error, Error::JsonDataError { .. })
        || complaint(error).is_some_and(|text| text.contains("/proc/"))
}

/// Another removal is under way, or Podman tried to kill a container that was ending by itself.
fn is_already_ending(error: &Error) -> bool {
    status(error) == Some(409)
        || complaint(error).is_some_and(|text| text.contains("container state improper"))
}
