//! Containers: the backend trait, its implementations, and the runner's end of the guest's stream.

mod choice;
#[cfg(test)]
mod conformance;
pub mod docker;
mod guest_program;
mod image;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod leftover;
mod machine;
mod stack;
pub mod stream;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;

use crate::record::settings::Arch;
use crate::text::sha256;
pub use image::{ContextPin, Image, ImageError, ImageOptions, ImageRequest, PullLimit};
pub use leftover::{Cleaner, Leftover, LeftoverKind};
pub use machine::{Limited, Machine};
pub use stack::{Sidecars, Stack};
use stream::{Firewall, GateSetup, Guest, Trust, capabilities};

/// The guest's program, in every container.
pub const GUEST_PATH: &str = "/.bench/guest";

/// Marks every container, volume and built image of ours. Its value says which of those it is,
/// since containers inherit their image's labels.
const OWNER_LABEL: &str = "bench.owned";
const JOB_LABEL: &str = "bench.job";

/// Builds images for a backend that cannot.
const LOCAL_BUILDER: image::builder::ConnectBuilder = docker::Docker::connect_builder;

/// What `guest isolate` needs in order to enter another container and mount there.
const HELPER_CAPABILITIES: [&str; 3] = ["SYS_ADMIN", "SYS_PTRACE", "SYS_CHROOT"];
/// It works for milliseconds. The rest is for a busy engine.
const HELPER_TIMEOUT: Duration = Duration::from_secs(60);

/// What a place to run containers has to provide. Everything else goes through the guest.
#[async_trait]
pub trait Backend: Send + Sync {
    fn engine(&self) -> &EngineInfo;

    /// Finds, pulls or builds the image. Callers that race for one image share the work.
    async fn provide_image(&self, request: &ImageRequest) -> Result<Image, ImageError>;

    /// Removes an image if bench built or pulled it and no container uses it.
    async fn remove_image(&self, image: &Image) -> Result<(), EngineError>;

    /// How long a container may wait for its turn and its image, besides the task's own time.
    fn queue_time(&self) -> Duration {
        Duration::ZERO
    }

    /// Whether a container in which only the guest runs keeps nothing from the others.
    fn allows_spares(&self) -> bool {
        false
    }

    async fn create(&self, spec: &ContainerSpec) -> Result<(), EngineError>;

    /// Starts the container and greets its guest. One that has died starts again with its files.
    async fn start(&self, spec: &ContainerSpec) -> Result<Guest, EngineError>;

    /// Runs `guest isolate` to its end, among the container's processes and with the right to mount.
    async fn run_helper(&self, spec: &ContainerSpec) -> Result<(), HelperError>;

    /// Why the container's stream ended. Waits a moment for the engine to notice.
    async fn fate(&self, name: &str) -> Result<Fate, EngineError>;

    /// The size of the files that the container has added to its image or changed. Slow.
    async fn bytes_written(&self, name: &str) -> Result<u64, EngineError>;

    /// Removes the container. One that does not exist is no error.
    async fn destroy(&self, name: &str) -> Result<(), EngineError>;

    /// Removes every container of the job, and returns how many there were.
    async fn sweep(&self, job_id: &str) -> Result<usize, EngineError>;

    /// None for a cluster, whose own scheduler admits pods, and for an engine that does not answer.
    async fn machine(&self) -> Option<Machine> {
        None
    }

    /// Those of the machine that would run this container, as far as the runner can know them.
    async fn machine_addresses(&self, _spec: &ContainerSpec) -> Vec<IpAddr> {
        Vec::new()
    }

    /// None where a container can have no sidecars.
    fn sidecars(&self) -> Option<&dyn Sidecars> {
        None
    }
}

#[derive(Clone, Debug)]
pub struct EngineInfo {
    pub address: String,
    pub version: String,
    /// The engine's own, unless the job asks for another platform. See also `Image::foreign_arch`.
    pub arch: Arch,
    /// Reached through a socket of this machine, so a stream does not drop by itself.
    pub is_local: bool,
    /// A container's memory limit is also on the cgroup above its own, as with Podman.
    pub limits_parent_cgroup: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Libc {
    Glibc,
    Musl,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ContainerSpec {
    /// Unique on the engine, and made of `[a-zA-Z0-9_.-]`.
    pub name: String,
    pub job_id: String,
    pub image: Image,
    pub cpus: Option<f64>,
    pub memory_mb: Option<u64>,
    pub gpus: u32,
    pub max_processes: u32,
    pub network: Network,
    /// Added to the image's variables for every command and for the ENTRYPOINT. They travel over
    /// the stream, so the engine never stores them.
    pub env: BTreeMap<String, String>,
    /// In place of the image's WORKDIR. Created if it is missing.
    pub workdir: Option<String>,
    pub payloads: Vec<Payload>,
    pub mounts: Vec<crate::task::Mount>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Network {
    /// The engine's own, with no rules.
    Bridge,
    /// The engine's own, without other trials, the engine's machine and link-local addresses.
    Firewall(Firewall),
    /// It has sidecars, and `Sidecars::protect` gives each service that firewall.
    BehindFirewall(Firewall),
    /// Loopback only.
    None,
    /// Loopback only, and the guest hands each connection to the outside to the runner.
    Gate(GateSetup),
    /// It has sidecars, and another container is its gate. It only has to trust that.
    BehindGate(Option<Trust>),
}

impl Network {
    fn has_gate(&self) -> bool {
        matches!(self, Self::Gate(_) | Self::BehindGate(_))
    }

    /// The capabilities to add to the engine's own, and the value of `WITHHELD_VARIABLE`.
    fn guest_capabilities(&self) -> (Vec<&'static str>, String) {
        let unusual = capabilities::unusual(self.has_gate());
        let withheld = Vec::from_iter(unusual.iter().map(|it| it.name));
        // Docker gives it to every container, and some other engines do not.
        let added = [&withheld[..], &[capabilities::SYS_CHROOT.name]].concat();
        (added, withheld.join(","))
    }
}

/// Host files that containers see read-only. They are copied to each engine once.
#[derive(Clone, Debug, PartialEq)]
pub struct Payload {
    /// Made of `[a-z0-9-]`.
    pub name: String,
    /// Hex SHA-256 of the content.
    pub digest: String,
    /// Each file's name in the mount, and where it is on the host. All are executable.
    pub files: Vec<(String, PathBuf)>,
    /// A tar file whose content is mounted in place of `files`.
    pub archive: Option<PathBuf>,
    /// In place of the directory that is named after it.
    pub mount_at: Option<String>,
}

impl Payload {
    /// Hides what the image has at `path`, and lets nobody write there.
    pub fn empty_dir(path: &str) -> Self {
        Self {
            name: "empty".into(),
            digest: sha256([]),
            files: Vec::new(),
            archive: None,
            mount_at: Some(path.into()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.archive.is_none()
    }

    pub fn mount_point(&self) -> String {
        (self.mount_at.clone()).unwrap_or_else(|| format!("/opt/bench/{}", self.name))
    }
}

/// For an entry of an archive that root owns.
fn roots_header(mode: u32, size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(size);
    header
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Running,
    Exited {
        code: i64,
        memory_kill: Option<MemoryKill>,
    },
    Gone,
}

/// A kill of a whole container for memory. It goes by the engine's word on the limit, since a
/// cluster may have added one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKill {
    WithLimit,
    WithoutLimit,
}

impl MemoryKill {
    fn of(has_limit: bool) -> Self {
        match has_limit {
            true => Self::WithLimit,
            false => Self::WithoutLimit,
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum EngineError {
    /// The engine cannot be reached or failed by itself. Another try may work.
    #[error("{0}")]
    Unavailable(String),
    /// The engine refused what the task asks for, such as more CPUs than it has.
    #[error("{0}")]
    Refused(String),
    #[error("{1}")]
    Pod(PodFault, String),
    /// A registry gives no more images for now. The trial waits, and then asks again.
    #[error(transparent)]
    PullLimit(PullLimit),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum HelperError {
    #[error(transparent)]
    Engine(#[from] EngineError),
    /// It was let in, and so a process of the container may be the cause.
    #[error("{0}")]
    Failed(String),
}

/// What a cluster can do to a trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodFault {
    /// Its rules forbid the pod.
    Refused,
    Unschedulable,
    ImagePull,
    /// The pod did not start in time, and the cluster names no obstacle.
    Slow,
    /// With what the container had written, if the node ran out of disk.
    Evicted {
        written_mb: Option<u64>,
    },
    /// A sidecar had filled the node, which the agent may have made it do.
    EvictedForSidecar,
    Unreachable,
    /// Its node has stopped reporting, or was taken out of service.
    NodeLost,
    /// The container itself kept the runner out.
    Severed,
}
