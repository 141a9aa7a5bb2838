//! Does for a service of a pod what Compose and the engine do on Docker: starts it when its turn
//! has come, checks its health, and starts it again.

use std::collections::BTreeMap;
use std::future::pending;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::mounts::SHARED_MEMORY;
use super::settings::{Healthcheck, starts_again};
use crate::input::lossy_text;
use crate::sandbox::stack::{QUOTED_LINES, ended, unhealthy, with_last_lines};
use crate::sandbox::stream::{Command, Exit, Guest, GuestError, Output, Program, WindowSize};
use crate::task::compose::{MAIN, entries, tmpfs_of};

/// On Docker, about this long passes between a service's start and the next step. Tasks rely on it.
const HEAD_START: Duration = Duration::from_secs(1);
const IDLE_PATIENCE: Duration = Duration::from_secs(5);
/// It doubles with each short run, up to the next.
const FIRST_RESTART_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_RESTART_PAUSE: Duration = Duration::from_secs(60);
const SHORT_RUN: Duration = Duration::from_secs(10);
const TAIL_BYTES: usize = 2000;
const KILLED: i32 = 137;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// For its turn, or for its head start to pass.
    Waiting,
    /// It has ended, and is about to run again.
    Restarting,
    /// It has no health check.
    Running,
    /// Its check has neither passed nor failed often enough.
    Checking,
    Healthy,
    /// With the check's output.
    Unhealthy(String),
    Ended {
        code: i32,
        out_of_memory: bool,
    },
    /// With the reason.
    NotStarted(String),
    /// Its stream has ended.
    Lost,
}

pub type States = BTreeMap<String, State>;

impl State {
    /// None while that is still open. `condition` is one of `depends_on`.
    pub fn meets(&self, condition: &str) -> Option<bool> {
        match (self, condition) {
            (Self::Waiting, _) => None,
            (Self::NotStarted(_) | Self::Lost, _) => Some(false),
            (Self::Checking | Self::Restarting, "service_healthy") => None,
            (_, "service_healthy") => Some(*self == Self::Healthy),
            (Self::Ended { code, .. }, "service_completed_successfully") => Some(*code == 0),
            (_, "service_completed_successfully") => None,
            _ => Some(true),
        }
    }

    /// How it ended, if that was with an error.
    pub fn failure(&self, service: &str) -> Option<String> {
        match *self {
            Self::Ended {
                code,
                out_of_memory,
            } if code != 0 => Some(ended(service, code.into(), out_of_memory)),
            _ => None,
        }
    }

    /// Why it will not become ready.
    pub fn trouble(&self, service: &str) -> Option<String> {
        match self {
            Self::Unhealthy(output) => Some(unhealthy(service, output)),
            Self::NotStarted(why) => Some(format!("the service {service} did not start: {why}")),
            _ => self.failure(service),
        }
    }
}

/// The end of a program's output.
#[derive(Default)]
pub struct Tail(Mutex<Vec<u8>>);

impl Write for &Tail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut kept = self.0.lock();
        kept.extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
        let surplus = kept.len().saturating_sub(TAIL_BYTES);
        kept.drain(..surplus);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Tail {
    fn lines(&self) -> String {
        let text = lossy_text(&self.0.lock()).into_owned();
        let lines = Vec::from_iter(text.lines());
        lines[lines.len().saturating_sub(QUOTED_LINES)..].join("\n")
    }
}

/// On Docker, a container that starts again gets new ones.
pub async fn empty_tmpfs(guest: &Guest, service: &Value) -> Result<(), GuestError> {
    let targets = tmpfs_of(service).into_iter().map(|it| it.target);
    for target in targets.chain([SHARED_MEMORY.to_owned()]) {
        match guest.reset_dirs(&[&target]).await {
            // Something is mounted inside it.
            Err(GuestError::Refused(_)) => {}
            emptied => emptied?,
        }
    }
    Ok(())
}

pub struct Service {
    pub name: String,
    /// Its table in the compose file.
    pub settings: Value,
    pub guest: Guest,
    /// Empty for `main`, whose command the trial starts.
    pub argv: Vec<String>,
    pub check: Option<Healthcheck>,
    pub output: Tail,
    pub states: watch::Sender<States>,
}

impl Service {
    pub fn trouble(&self, state: &State) -> Option<String> {
        Some(with_last_lines(
            state.trouble(&self.name)?,
            &self.output.lines(),
        ))
    }

    fn set(&self, state: State) {
        (self.states).send_modify(|all| _ = all.insert(self.name.clone(), state));
    }

    pub async fn run(self: Arc<Self>) {
        let ran = match self.await_turn().await {
            Err(why) => Err(GuestError::Refused(why)),
            Ok(()) if self.name == MAIN => self.check_health(Instant::now()).await,
            Ok(()) => self.keep_running().await,
        };
        match ran {
            Ok(()) => {}
            Err(GuestError::Refused(why)) => self.set(State::NotStarted(why)),
            Err(_) => self.set(State::Lost),
        }
    }

    async fn await_turn(&self) -> Result<(), String> {
        let mut states = self.states.subscribe();
        for (other, wish) in entries(&self.settings["depends_on"]) {
            let condition = wish["condition"].as_str().unwrap_or_default();
            // One that a profile leaves out is not waited for.
            let verdict =
                |all: &States| all.get(other).map_or(Some(true), |it| it.meets(condition));
            let settled = states.wait_for(|all| verdict(all).is_some()).await;
            if !settled.is_ok_and(|all| verdict(&all) == Some(true)) && wish["required"] != false {
                return Err(format!("{other} does not meet its condition {condition}"));
            }
        }
        Ok(())
    }

    async fn keep_running(&self) -> Result<(), GuestError> {
        let (mut n_restarts, mut pause) = (0, Duration::ZERO);
        loop {
            let (began, kills) = (Instant::now(), self.guest.memory_kills().await?);
            let watching = async {
                sleep(HEAD_START).await;
                self.guest.await_idle(IDLE_PATIENCE).await?;
                self.check_health(began).await?;
                pending::<Result<Exit, GuestError>>().await
            };
            let exit = tokio::select! {
                exit = self.run_once() => exit?,
                failed = watching => failed?,
            };
            // On Docker, the container would have ended with it.
            self.guest.kill_survivors().await?;
            let code = exit.stopped.map_or(exit.code, |_| KILLED);
            if !starts_again(&self.settings, code, n_restarts) {
                let out_of_memory = self.guest.memory_kills().await? > kills;
                self.set(State::Ended {
                    code,
                    out_of_memory,
                });
                return Ok(());
            }
            self.set(State::Restarting);
            empty_tmpfs(&self.guest, &self.settings).await?;
            n_restarts += 1;
            pause = match began.elapsed() < SHORT_RUN {
                true => (pause * 2).clamp(FIRST_RESTART_PAUSE, LONGEST_RESTART_PAUSE),
                false => FIRST_RESTART_PAUSE,
            };
            sleep(pause).await;
        }
    }

    async fn run_once(&self) -> Result<Exit, GuestError> {
        let (command, mut sink) = (Command::new(Program::Argv(self.argv.clone())), &self.output);
        if self.settings["tty"] == true {
            // Its input stays open, which is what keeps a bare shell alive.
            let (_keys, input) = mpsc::channel(1);
            let size = WindowSize {
                rows: 0,
                columns: 0,
            };
            return self.guest.terminal(&command, size, input, &mut sink).await;
        }
        let never = CancellationToken::new();
        (self.guest.run(&command, Output::Merged(&mut sink), &never)).await
    }

    /// In `main` it ends with the first verdict, since a later check would pass for the agent's.
    async fn check_health(&self, began: Instant) -> Result<(), GuestError> {
        let Some(check) = &self.check else {
            self.set(State::Running);
            return Ok(());
        };
        self.set(State::Checking);
        let (mut last, mut n_failures) = (began, 0);
        let mut is_starting = !check.start_period.is_zero();
        loop {
            // Never sooner than on Docker: a check may pass too early, as that of a database being set up does.
            let pause = if is_starting {
                check.start_interval
            } else {
                check.interval
            };
            sleep(pause.saturating_sub(last.elapsed())).await;
            is_starting &= began.elapsed() < check.start_period;
            let complaint = self.probe(check).await?;
            last = Instant::now();
            is_starting &= complaint.is_some();
            n_failures = (n_failures + u64::from(!is_starting)) * u64::from(complaint.is_some());
            let verdict = match complaint {
                None => Some(State::Healthy),
                Some(output) => (n_failures >= check.retries).then_some(State::Unhealthy(output)),
            };
            if let Some(verdict) = verdict {
                self.set(verdict);
                if self.name == MAIN {
                    return Ok(());
                }
            }
        }
    }

    /// None if the check passes, and else what it printed.
    async fn probe(&self, check: &Healthcheck) -> Result<Option<String>, GuestError> {
        let command = Command {
            // As on Docker, where `main` is the guest's container.
            user: (self.name == MAIN).then(|| "0:0".to_owned()),
            deadline: Some(check.timeout),
            ..Command::new(Program::Argv(check.argv.clone()))
        };
        let (output, never) = (Tail::default(), CancellationToken::new());
        let mut sink = &output;
        match self
            .guest
            .run(&command, Output::Merged(&mut sink), &never)
            .await
        {
            Ok(exit) => Ok((!exit.is_success()).then(|| output.lines())),
            Err(GuestError::Refused(why)) => Ok(Some(why)),
            Err(error) => Err(error),
        }
    }
}
