//! The runner's end of the stream to a guest.

mod archive;
mod backup;
mod command;
mod download;
mod entrypoint;
mod gate;
mod isolation;
mod link;
mod network;
mod relay;
mod remote;
mod series;
mod session;
mod snapshot;
#[cfg(test)]
pub(super) mod tests;
mod tooling;
mod upload;
#[path = "../../guest/wire/mod.rs"]
mod wire;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

pub use archive::unpack;
pub use backup::Backup;
pub use command::TerminalInput;
pub use download::Downloaded;
pub use entrypoint::EntrypointEvent;
pub use isolation::Sockets;
pub use link::{Dial, Pipe, Transport};
pub use relay::Listener;
pub use remote::Remote;
pub use series::{SnapshotSeries, StoredSnapshot};
pub use tooling::Listing;
pub use upload::SavedEntry;
pub use wire::firewall::{Firewall, WAY_OUT};
pub use wire::message::Contact;
pub use wire::message::Isolated;
pub use wire::message::{Exit, FileKind, GateSetup, Process, Program, Stopped, Trust, WindowSize};
pub use wire::message::{Node, Replaced, Restoration};
pub use wire::snapshot::Changes;
pub use wire::tooling::{Depth, FileState, Swap, Watch};
pub use wire::{GATE_ADDRESS, capabilities, pod};

use super::{ContainerSpec, EngineError, Libc, Network};
use crate::secrets::Secrets;
use session::Session;
use wire::message::{Loader, Message, Request, Setup};

/// How long a guest may take to answer for the first time, on a machine that is very busy.
const GREETING_TIMEOUT: Duration = Duration::from_secs(120);

/// A running guest. Calls may overlap. Dropping it ends the stream, and with it the container.
pub struct Guest {
    session: Arc<Session>,
    is_borrowed: bool,
    facts: Facts,
    entrypoint: Vec<String>,
    command: Option<Vec<String>>,
}

#[derive(Clone, Debug)]
pub struct Facts {
    /// None for an image with no dynamic loader.
    pub libc: Option<Libc>,
    pub has_bash: bool,
    /// No helper can enter such a container, and its files end with it.
    pub is_gvisor: bool,
    /// Where commands start.
    pub workdir: String,
}

#[derive(Clone, Debug)]
pub struct Command {
    pub program: Program,
    /// Added to the image's and the container's variables.
    pub env: BTreeMap<String, String>,
    /// Whether it gets the variables that name the job's CA, where the container has that.
    pub needs_job_ca: bool,
    /// Its deadline ends every process of an agent's, detached or not.
    pub is_agent: bool,
    /// `name`, `uid`, or either with `:group`. None is the image's USER.
    pub user: Option<String>,
    pub stdin: Vec<u8>,
    pub deadline: Option<Duration>,
    /// The time between SIGINT and the kill when it is stopped. Zero kills at once.
    pub grace: Duration,
}

impl Command {
    pub fn new(program: Program) -> Self {
        Self {
            program,
            env: BTreeMap::new(),
            needs_job_ca: true,
            is_agent: false,
            user: None,
            stdin: Vec::new(),
            deadline: None,
            grace: Duration::ZERO,
        }
    }
}

pub type Sink<'a> = &'a mut (dyn Write + Send);

pub enum Output<'a> {
    /// Both streams, in the order in which they were written.
    Merged(Sink<'a>),
    Split {
        stdout: Sink<'a>,
        stderr: Sink<'a>,
    },
    /// Both streams go to a new file in the container, and `sink` gets what is written to that
    /// file in any way. Of what lies past `limit` bytes, only the end is certain to arrive.
    File {
        path: &'a str,
        limit: u64,
        sink: Sink<'a>,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum GuestError {
    /// The stream ended or the guest broke the protocol. The backend knows the container's fate.
    #[error("lost the container: {0}")]
    Lost(String),
    /// The guest works but cannot do this: no such user, program or interpreter, for instance.
    #[error("{0}")]
    Refused(String),
    /// Reading or writing on the host failed.
    #[error(transparent)]
    Host(#[from] io::Error),
}

impl GuestError {
    /// What it means when `Guest::connect` fails with this.
    pub fn at_greeting(self) -> EngineError {
        match self {
            Self::Refused(reason) => EngineError::Refused(reason),
            error => {
                EngineError::Unavailable(format!("cannot reach the container's guest: {error}"))
            }
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Upload<'a> {
    /// Removes whatever stands at the destination first.
    pub replace: bool,
    pub owner: Owner<'a>,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Owner<'a> {
    #[default]
    Root,
    /// As in `Command::user`.
    User(Option<&'a str>),
}

#[derive(Clone, Copy)]
pub struct Download<'a> {
    /// As `tar --exclude` reads them.
    pub exclude: &'a [String],
    pub secrets: &'a Secrets,
}

impl Guest {
    /// Greets the guest of a container that has just started, and that was created at `created`
    /// after the Unix epoch by its engine's clock.
    pub async fn connect(
        transport: Transport,
        spec: &ContainerSpec,
        created: Duration,
    ) -> Result<Self, GuestError> {
        let mut workdir = Path::new("/").to_owned();
        workdir.extend([&spec.image.workdir, &spec.workdir].into_iter().flatten());
        let workdir = workdir.to_string_lossy().into_owned();
        let image_env = spec
            .image
            .env
            .iter()
            .filter_map(|pair| pair.split_once('='));
        let image_env = image_env.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let (gate, firewall, trust) = match spec.network.clone() {
            Network::Gate(gate) => (Some(gate), None, None),
            Network::Firewall(firewall) => (None, Some(firewall), None),
            Network::BehindGate(trust) => (None, None, trust),
            _ => (None, None, None),
        };
        let setup = Request::Setup(Setup {
            env: image_env.chain(spec.env.clone()).collect(),
            user: spec.image.user.clone(),
            workdir: workdir.clone(),
            created,
            max_processes: spec.max_processes.into(),
            gate,
            firewall,
            trust,
        });

        let mut guest = Self {
            session: link::start(transport),
            is_borrowed: false,
            facts: Facts {
                libc: None,
                has_bash: false,
                is_gvisor: false,
                workdir,
            },
            entrypoint: spec.image.entrypoint.clone(),
            command: spec.image.command.clone(),
        };
        let answer = tokio::time::timeout(GREETING_TIMEOUT, guest.session.ask(setup)).await;
        let answer = answer.map_err(|_| guest.session.end("the guest did not answer"))?;
        let Message::Ready(loader, has_bash, is_gvisor) = answer? else {
            return Err(guest.session.out_of_turn());
        };
        guest.facts.has_bash = has_bash;
        guest.facts.is_gvisor = is_gvisor;
        guest.facts.libc = loader.map(|loader| match loader {
            Loader::Glibc => Libc::Glibc,
            Loader::Musl => Libc::Musl,
        });
        Ok(guest)
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    /// For how long in all the stream has been cut before it reconnected.
    pub fn outage(&self) -> Duration {
        Duration::from_millis(self.session.outage_ms.load(Ordering::Relaxed))
    }

    /// For how long in all the engine has had the container paused.
    pub fn paused(&self) -> Duration {
        Duration::from_millis(self.session.paused_ms.load(Ordering::Relaxed))
    }

    /// Makes `path` a directory that all may write to. It keeps what it holds, except for links
    /// and the entries that are named in `stale`.
    pub async fn open_log_dir(&self, path: &str, stale: &[String]) -> Result<(), GuestError> {
        self.order(Request::OpenLogDir(path.to_owned(), stale.to_vec()))
            .await
    }

    /// Makes each path an empty, real directory that all may write to, whatever stood there.
    pub async fn reset_dirs(&self, paths: &[&str]) -> Result<(), GuestError> {
        let paths = paths.iter().map(|path| (*path).to_owned()).collect();
        self.order(Request::ResetDirs(paths)).await
    }

    /// Counts the processes that run now, and those that they start, as part of the environment.
    pub async fn mark_environment(&self) -> Result<(), GuestError> {
        self.order(Request::MarkEnvironment).await
    }

    /// The live processes that are not part of the environment; the first 1,000 of them.
    pub async fn survivors(&self) -> Result<Vec<Process>, GuestError> {
        self.processes(Request::Survivors).await
    }

    /// Ends those processes, however fast they fork, and names them.
    pub async fn kill_survivors(&self) -> Result<Vec<Process>, GuestError> {
        self.processes(Request::KillSurvivors).await
    }

    /// How many processes the memory limit has killed since the container started.
    pub async fn memory_kills(&self) -> Result<u64, GuestError> {
        self.session.count(Request::MemoryKills).await
    }

    /// Whether the container's own use explains those kills, and not the rest of its machine's.
    pub async fn has_filled_memory(
        &self,
        limit_mb: Option<u64>,
        is_limit_above: bool,
    ) -> Result<bool, GuestError> {
        let limit = limit_mb.map(|mb| mb.saturating_mul(1 << 20));
        let request = Request::HasFilledMemory(limit, is_limit_above);
        Ok(self.session.count(request).await? > 0)
    }

    /// The room that is left on the disk that holds the container's files.
    pub async fn free_bytes(&self) -> Result<u64, GuestError> {
        self.session.count(Request::FreeBytes).await
    }

    async fn order(&self, request: Request) -> Result<(), GuestError> {
        self.session.request(&request).await?.done().await
    }

    async fn processes(&self, request: Request) -> Result<Vec<Process>, GuestError> {
        match self.session.ask(request).await? {
            Message::Processes(processes) => Ok(processes),
            _ => Err(self.session.out_of_turn()),
        }
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if !self.is_borrowed {
            self.session.end("the runner closed the stream");
        }
    }
}
