//! What is said on a channel.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::codec::{Violation, Wire, wire};
use super::firewall::Firewall;
use super::snapshot::Changes;
use super::tooling::{Listed, Swap, Watch};

/// Above what the kernel lets a program's arguments and variables take.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;

/// How much of a file or a stream is read for one message.
pub const CHUNK_BYTES: usize = 60 << 10;

wire! {
    /// Opens a channel. The guest's last message is the one named here, or `Refused`.
    enum Request {
        /// Comes before any other. `Ready`.
        1 => Setup(setup: Setup),
        /// `Data`, one `Done` and one `Exited` come out. The channel stays open.
        2 => StartEntrypoint(startup: Startup),
        /// `Data` and `Resize` go in, `Data` and `Stderr` come out. `Exited`.
        3 => Run(launch: Launch),
        /// `Done`.
        4 => ResetDirs(paths: Vec<String>),
        /// `Put` goes in, and after that of a file its `Data`. `Done`.
        5 => Upload(target: Target),
        /// `Done`.
        140 => OpenLogDir(path: String, stale: Vec<String>),
        /// `BackedUp`, and after that of a file its `Data`, come out. `Done`.
        141 => BackUp(dir: String),
        /// What `BackUp` gave goes in. `Done`.
        142 => RestoreBackup,
        /// `Found`, the `Data` of each file, `Omitted` and `Cut` come out. `Done`.
        6 => Download(source: Source),
        /// `Done`.
        7 => MarkEnvironment,
        /// `Processes`.
        8 => Survivors,
        /// `Processes`.
        9 => KillSurvivors,
        /// `Count`.
        10 => MemoryKills,
        /// `Listening`, on any port for 0. The guest then opens a channel of plain bytes for each
        /// connection.
        11 => Listen(port: u16),
        /// The guest opens a channel of plain bytes, and sends its `Destination`, for each
        /// connection to the outside.
        12 => ServeGate,
        /// In a pod with services: gives these names these addresses. `Done`.
        220 => ServeNames(hosts: Vec<(String, String)>),
        /// Waits until no process is at work, for at most that long. `Done`.
        221 => AwaitIdle(patience: Duration),
        /// Begins to note the hosts that programs look up and dial. `Done`.
        170 => WatchNetwork,
        /// Ends that. `Contacts`.
        171 => Contacts,
        /// `Connected`, with a channel of plain bytes that the guest has opened.
        172 => Dial(host: String, port: u16),
        /// `Settings`.
        173 => MirrorSettings,
        /// `Count`.
        20 => FreeBytes,
        /// `Saved` goes in, and after that of a file its `Data`. Then `Omitted` comes out. `Done`.
        21 => RestoreArtifacts(restoration: Restoration),
        /// The size of the files that have changed since the container was made. `Count`.
        30 => WrittenBytes,
        /// Waits for `guest isolate` to make a view with its own directories at these paths. `Done`.
        60 => ReceiveView(paths: Vec<String>),
        /// Later requests are served in that view, if there is one. `Isolated`.
        61 => EnterView,
        /// `Done`.
        62 => LeaveView,
        /// `Count`: 1 if the connection is that of one of the agent's processes.
        63 => IsAgents(flow: Flow),
        /// A request to stop the agent that runs now will count as its deadline. `Done`.
        64 => Expire,
        /// Whether the container's own use explains a memory kill. `Count`, 1 or 0.
        80 => HasFilledMemory(limit_bytes: Option<u64>, is_limit_above: bool),
        /// Nanoseconds since the Unix epoch. `Count`.
        81 => MarkTime,
        /// `Count`, 1 or 0.
        82 => ShowsWork(changes: Changes),
        /// `Data` comes out. `Gap`.
        83 => Snapshot(changes: Changes),
        /// `Data` goes in. `Gap`.
        84 => Restore(skipped: Vec<String>),
        /// `Files` come out. `Count`, of the nanoseconds since the Unix epoch.
        200 => List(watches: Vec<Watch>),
        /// `Done` comes out once they are in place. They are undone when the runner finishes. `Done`.
        201 => Swap(swaps: Vec<Swap>),
    }
}

wire! {
    enum Message {
        1 => Done,
        2 => Refused(reason: String),
        3 => Ready(loader: Option<Loader>, has_bash: bool, is_gvisor: bool),
        4 => Data(bytes: Vec<u8>),
        5 => Stderr(bytes: Vec<u8>),
        6 => Resize(size: WindowSize),
        7 => Exited(exit: Exit),
        8 => Put(path: PathBuf, node: Node),
        140 => BackedUp(entry: BackupEntry),
        9 => Found(found: Found),
        10 => Omitted(path: PathBuf, reason: String),
        /// As `Omitted`, for what a whole copy would hold.
        70 => Cut(path: PathBuf, reason: String),
        71 => Saved(path: PathBuf, node: Node, modified: Option<Duration>),
        11 => Processes(processes: Vec<Process>),
        12 => Count(count: u64),
        13 => Listening(port: u16),
        14 => Destination(host: String, flow: Flow),
        60 => Isolated(state: Isolated),
        80 => Gap(first: Option<String>),
        200 => Files(files: Vec<Listed>),
        170 => Contacts(contacts: Vec<Contact>),
        171 => Connected,
        172 => Settings(programs_and_texts: Vec<(String, String)>),
    }
}

wire! {
    /// A host that a program tried to reach.
    struct Contact {
        host: String,
        /// None for the lookup of its name.
        port: Option<u16>,
        failure: Option<String>,
    }
}

wire! {
    struct Setup {
        /// Later ones win.
        env: Vec<(String, String)>,
        user: Option<String>,
        workdir: String,
        /// When the container was created, since the Unix epoch. Older links are the image's.
        created: Duration,
        max_processes: u64,
        gate: Option<GateSetup>,
        firewall: Option<Firewall>,
        /// For a container whose gate is in another.
        trust: Option<Trust>,
    }
}

wire! {
    struct GateSetup {
        /// None where no connection is intercepted.
        trust: Option<Trust>,
        /// Whether the container is on networks of the engine, whose members it reaches directly.
        has_peers: bool,
    }
}

wire! {
    /// Certificates in PEM.
    struct Trust {
        authority: String,
        /// The runner's machine's, for clients in an image that has no trust store. Every
        /// container's description has these 200 kB.
        public_roots: Arc<str>,
    }
}

wire! {
    #[derive(Copy)]
    enum Loader {
        1 => Glibc,
        2 => Musl,
    }
}

wire! {
    enum Program {
        1 => Argv(argv: Vec<String>),
        /// Run by `bash -c`, or by `sh -c` where there is no bash.
        2 => Shell(text: String),
        /// Run by its path; by the shell if it has no `#!` line.
        3 => Script(path: String),
    }
}

wire! {
    struct Launch {
        program: Program,
        env: Vec<(String, String)>,
        needs_job_ca: bool,
        is_agent: bool,
        user: Option<String>,
        deadline: Option<Duration>,
        grace: Duration,
        streams: Streams,
        /// A file to take the merged streams in place of a pipe, and how many bytes it may hold.
        log: Option<(String, u64)>,
    }
}

wire! {
    struct Startup {
        entrypoint: Vec<String>,
        arguments: Vec<String>,
        script_patience: Duration,
    }
}

wire! {
    struct BackupEntry {
        /// As in `Found`.
        depth: u32,
        name: PathBuf,
        kind: BackupKind,
        owner: (u32, u32),
        mode: u32,
        /// Since the Unix epoch.
        modified: Duration,
    }
}

wire! {
    enum BackupKind {
        1 => Directory,
        2 => File,
        3 => Link(target: PathBuf),
    }
}

wire! {
    #[derive(Copy)]
    enum Streams {
        1 => Merged,
        2 => Split,
        3 => Terminal(size: WindowSize),
    }
}

wire! {
    #[derive(Copy)]
    struct WindowSize {
        rows: u16,
        columns: u16,
    }
}

wire! {
    #[derive(Copy)]
    struct Exit {
        /// As a shell reports it: 128 + N for signal N.
        code: i32,
        stopped: Option<Stopped>,
    }
}

wire! {
    /// Why the guest ended a command and its process tree.
    #[derive(Copy)]
    enum Stopped {
        1 => Deadline,
        2 => ProcessLimit,
        3 => Requested,
    }
}

wire! {
    struct Target {
        destination: String,
        replace: bool,
        /// None is the image's USER.
        owner: Option<String>,
    }
}

wire! {
    enum Node {
        1 => Directory(mode: u32),
        2 => File(mode: u32),
        3 => Link(target: PathBuf),
        4 => HardLink(first: PathBuf),
    }
}

wire! {
    /// All paths are absolute.
    struct Restoration {
        artifacts: Vec<Replaced>,
        /// Nothing is removed or written there, and no link may lead there.
        protected: Vec<PathBuf>,
        is_agents_image: bool,
        /// None is the image's USER.
        owner: Option<String>,
    }
}

wire! {
    /// What a saved copy takes the place of.
    struct Replaced {
        path: PathBuf,
        /// The sidecar that the copy is from.
        service: Option<String>,
        exclude: Vec<String>,
        is_directory: bool,
        /// For a copy that was saved without its links.
        keeps_links: bool,
    }
}

wire! {
    struct Source {
        path: String,
        exclude: Vec<String>,
        limits: Limits,
        /// An artifact may be reached through links, keeps its hard links, and has no part of a file.
        is_artifact: bool,
    }
}

wire! {
    /// The guest cuts a download to these, and the runner checks that it did.
    #[derive(Copy)]
    struct Limits {
        file_bytes: u64,
        total_bytes: u64,
        entries: u32,
        depth: u32,
    }
}

wire! {
    struct Found {
        /// 0 is the source itself. Any other lies in the last directory that was one less deep.
        depth: u32,
        name: Vec<u8>,
        kind: FileKind,
        mode: u32,
        /// Since the Unix epoch.
        modified: Duration,
        /// Of a link, or of the link that the source is and that was followed.
        target: Option<PathBuf>,
        /// For a hard link, which has no `Data`: the number of the file's first `Found`, from 0.
        same_as: Option<u32>,
    }
}

wire! {
    #[derive(Copy)]
    enum FileKind {
        1 => File,
        2 => Directory,
        3 => Link,
    }
}

wire! {
    /// A connection that came to a gate, and where it was going.
    #[derive(Copy)]
    struct Flow {
        source_port: u16,
        address: u32,
        port: u16,
    }
}

wire! {
    #[derive(Copy)]
    enum Isolated {
        1 => NoView,
        2 => Wholly,
        /// One of the directories is a volume that can still be reached from outside the view.
        3 => ButForVolume,
    }
}

wire! {
    struct Process {
        pid: u32,
        command: String,
    }
}
