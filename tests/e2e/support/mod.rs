//! A scratch directory with tasks, the command, and what it leaves behind.

mod browser;
#[cfg_attr(not(feature = "kubernetes"), allow(dead_code))]
mod cluster;
mod engine;
mod job;
mod model;
mod process;
mod saved;
mod server;
mod task;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub use browser::Browser;
#[cfg(feature = "kubernetes")]
pub use cluster::{Namespace, ON_SPOT, SpotNode, cluster_file, mock_registry_socket};
pub use engine::{PrivateEngine, as_root};
pub use job::{Job, Trial};
pub use model::{KEY, MODEL, Model, bash};
pub use process::{Ran, Running};
pub use saved::{SavedJob, step_on_file};
pub use server::Server;
pub use task::TaskDir;

pub const BASE_IMAGE: &str = "local/base:1";
pub const MAP_ALL: &str = "--image-map=*=local/base:1";

pub struct Workspace {
    dir: tempfile::TempDir,
}

impl Workspace {
    pub fn new() -> Self {
        Self {
            dir: tempfile::Builder::new()
                .prefix("bench-test-")
                .tempdir()
                .unwrap(),
        }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.dir.path().join(relative)
    }

    /// A sound task in `tasks/`: the answer is the word `done` in /app/answer.txt.
    pub fn task(&self, name: &str) -> TaskDir {
        TaskDir::new(self.path("tasks").join(name))
    }

    /// The command, in this directory, with none of the providers' variables.
    pub fn bench(&self, args: &[&str]) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_bench"));
        cluster::send_to_cluster(&mut command, args);
        command
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.dir.path()).stdin(Stdio::null());
        let is_providers = |name: &str| {
            [
                "ANTHROPIC",
                "CLAUDE",
                "OPENAI",
                "CODEX",
                "GEMINI",
                "GOOGLE",
                "CURSOR",
                "AUGMENT",
                "WINDSURF",
                "AWS_",
            ]
            .iter()
            .any(|start| name.starts_with(start))
        };
        for (name, _) in std::env::vars().filter(|(name, _)| is_providers(name)) {
            command.env_remove(name);
        }
        command
    }

    /// `bench run` on `tasks/`, into `jobs/job`.
    pub fn run_command(&self, args: &[&str]) -> Command {
        self.bench(&[&["run", "-p", "tasks", "--job-name", "job"], args].concat())
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.run_command(args))
    }

    /// With an agent that could cost money and has no gateway. It runs its instruction as a script.
    pub fn paid_command(&self, args: &[&str]) -> Command {
        let agent = "run = { command = ['sh'], stdin = '{instruction}', log = 'paid.txt' }";
        fs::write(self.path("paid.toml"), agent).unwrap();
        self.run_command(&[&["--agent=./paid.toml"], args].concat())
    }

    pub fn run_paid(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.paid_command(args))
    }

    pub fn exec(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.bench(args))
    }

    pub fn job(&self) -> Job {
        self.job_named("job")
    }

    pub fn job_named(&self, name: &str) -> Job {
        Job {
            dir: self.path("jobs").join(name),
        }
    }
}

pub fn checkout(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

pub fn copy_dir(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    Ran::of(Command::new("cp").arg("-R").arg(from.join(".")).arg(to)).expect(0);
}

pub fn docker(args: &[&str]) -> String {
    Ran::of(Command::new("docker").args(args)).expect(0).stdout
}

/// Statically linked, so that it runs in an image that has nothing else.
pub fn busybox() -> String {
    let found = Ran::of(Command::new("sh").args(["-c", "command -v busybox"]));
    found.expect(0).stdout.trim().to_owned()
}

/// The Python that `scripts/test` sets up, which has Harbor and its dependencies.
pub fn harbor_python() -> Command {
    Command::new(
        std::env::var("BENCH_TEST_HARBOR_PYTHON").expect("run the tests with scripts/test"),
    )
}

/// Every file below `dir` for which there is a schema.
#[track_caller]
pub fn assert_fits_the_schemas(dir: &Path) {
    let script = checkout("tests/support/check_schemas.py");
    Ran::of(
        harbor_python()
            .arg(script)
            .arg(checkout("schemas"))
            .arg(dir),
    )
    .expect(0);
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(240);
    while !is_so() {
        assert!(Instant::now() < deadline, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
