//! A running container, and what the trial knows of it.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::entrypoint::Entrypoint;
use super::network::Gate;
use super::services::Services;
use crate::record::error::ErrorKind;
use crate::sandbox::ContainerSpec;
use crate::sandbox::stream::{
    Backup, Command, Download, Downloaded, Exit, Guest, GuestError, Output, Owner, Program, Upload,
};
use crate::secrets::Secrets;
use crate::task::Healthcheck;
use crate::tree::Entry;
use crate::trial::journal::log::{Closed, Log};
use crate::trial::verify::judge::Judges;
use crate::trial::verify::tampering::ToolChanges;
use crate::trial::{Failure, Result};

pub const AGENT_LOGS: &str = "/logs/agent";
pub const VERIFIER_LOGS: &str = "/logs/verifier";
pub const ARTIFACT_LOGS: &str = "/logs/artifacts";
pub const SOLUTION_DIR: &str = "/solution";
pub const TESTS_DIR: &str = "/tests";
pub const TEST_SCRIPT: &str = "/tests/test.sh";

/// Threads count too. A parallel build stays far below it, and a fork loop reaches it at once.
pub const MAX_PROCESSES: u32 = 4096;

/// How long past a deadline a guest may stay silent before it counts as lost.
const SILENCE: Duration = Duration::from_secs(120);

/// What a container was started for. Tests that share the agent's container run in the agent's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Agent,
    Tests,
}

pub struct Container {
    pub purpose: Purpose,
    pub spec: ContainerSpec,
    pub guest: Guest,
    pub secrets: Secrets,
    /// Set if its connections go through the runner.
    pub gate: Option<Gate>,
    pub services: Option<Services>,
    pub entrypoint: Option<Entrypoint>,
    /// Directories as they were before any agent ran.
    pub originals: BTreeMap<&'static str, Backup>,
    /// The count of memory kills that have been flagged.
    pub memory_kills: u64,
    /// Whether processes of an earlier step were running when this step was set up.
    pub has_survivors: bool,
    /// From when its changes count, if they are to be saved.
    pub began: Option<Duration>,
    /// What the agent has done to the tests' tools. None where no tests will run.
    pub tool_changes: Option<ToolChanges>,
    pub judges: Judges,
}

impl Container {
    /// As `Guest::run`, but a paused or frozen container cannot hold the job up for ever.
    pub async fn run(
        &self,
        command: &Command,
        output: Output<'_>,
        stop: &CancellationToken,
    ) -> Result<Exit, GuestError> {
        let patience = command
            .deadline
            .map_or(Duration::MAX, |deadline| deadline + command.grace + SILENCE);
        let silent = |_| GuestError::Lost("it did not answer after a command's deadline".into());
        timeout(patience, self.guest.run(command, output, stop))
            .await
            .map_err(silent)?
    }

    /// Runs a command to its end, with both of its streams in the file `log`, or in none.
    pub async fn run_logged(
        &self,
        command: &Command,
        log: Option<&Path>,
    ) -> Result<(Exit, Closed), GuestError> {
        let mut sink = Log::create(log.unwrap_or(Path::new("/dev/null")), &self.secrets)?;
        let never = CancellationToken::new();
        let exit = self.run(command, Output::Merged(&mut sink), &never).await;
        let closed = sink.close();
        Ok((exit?, closed?))
    }

    pub async fn run_as(
        &self,
        user: Option<&str>,
        program: Program,
        limit: Duration,
        log: Option<&Path>,
    ) -> Result<(Exit, Closed), GuestError> {
        let command = Command {
            user: user.map(str::to_owned),
            deadline: Some(limit),
            ..Command::new(program)
        };
        self.run_logged(&command, log).await
    }

    pub async fn await_health(&self, check: &Healthcheck, user: Option<&str>) -> Result<()> {
        let started = Instant::now();
        let mut failures = 0;
        loop {
            let is_starting = started.elapsed() < check.start_period;
            let program = Program::Shell(check.command.clone());
            let (exit, output) = self.run_as(user, program, check.timeout, None).await?;
            if exit.is_success() {
                return Ok(());
            }
            failures += u32::from(!is_starting);
            if failures >= check.retries.max(1) {
                let message = format!(
                    "the healthcheck `{}` failed {failures} times; the last {}",
                    check.command,
                    output.ending(exit)
                );
                return Err(Failure::new(ErrorKind::Healthcheck, message).into());
            }
            sleep(if is_starting {
                check.start_interval
            } else {
                check.interval
            })
            .await;
        }
    }

    /// Adds `files` to `dir`, as the user's own.
    pub async fn upload_as(
        &self,
        user: Option<&str>,
        dir: &str,
        files: &[Entry],
    ) -> Result<(), GuestError> {
        let how = Upload {
            replace: false,
            owner: Owner::User(user),
        };
        self.guest.upload(dir, files, how).await
    }

    /// Call it before any agent or any of its work has entered. The copy is kept in `scratch`.
    pub async fn keep_original(
        &mut self,
        dir: &'static str,
        scratch: &Path,
    ) -> Result<(), GuestError> {
        let backup = self.guest.back_up(dir, scratch).await?;
        self.originals.extend(backup.map(|backup| (dir, backup)));
        Ok(())
    }

    /// Leaves `dir` with only `files`, laid over its original if one was kept.
    pub async fn upload_over_original(&self, dir: &str, files: &[Entry]) -> Result<(), GuestError> {
        let original = self.originals.get(dir);
        if let Some(backup) = original {
            self.guest.restore_backup(backup).await?;
        }
        let how = Upload {
            replace: original.is_none(),
            ..Upload::default()
        };
        self.guest.upload(dir, files, how).await
    }

    /// The copy has its secrets masked.
    pub async fn download(
        &self,
        source: &str,
        copy: &Path,
        exclude: &[String],
    ) -> Result<Downloaded, GuestError> {
        let (guest, secrets) = (&self.guest, &self.secrets);
        (guest.download(source, copy, Download { exclude, secrets })).await
    }

    pub fn shell(&self) -> String {
        let has_bash = self.guest.facts().has_bash;
        if has_bash { "bash" } else { "sh" }.to_owned()
    }

    /// Those that every command starts with.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let of_image = (self.spec.image.env.iter()).filter_map(|pair| pair.split_once('='));
        let of_image = of_image.map(|(name, value)| (name.to_owned(), value.to_owned()));
        of_image.chain(self.spec.env.clone()).collect()
    }
}
