//! A run of Docker Compose that acts on the engine.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::input::lossy_text;
use crate::sandbox::EngineError;
use crate::task::compose::compose_command;

const QUOTED_LINES: usize = 4;

/// All that Compose is given. It stays in memory, since it may hold secrets.
#[derive(Clone)]
pub struct Order {
    model: String,
    variables: Vec<(String, String)>,
}

impl Order {
    /// Compose reads the model with nothing left to fill in.
    pub fn new(model: &serde_json::Value, variables: Vec<(String, String)>) -> Self {
        let model = model.to_string().replace('$', "$$");
        Self { model, variables }
    }
}

/// Dropping it ends Compose, and leaves what that has made.
pub struct Up {
    child: Child,
    output: File,
}

fn broken(error: io::Error) -> EngineError {
    EngineError::Unavailable(format!("cannot run Docker Compose: {error}"))
}

impl Up {
    /// Starts `services`, or all if there are none.
    pub async fn start(order: &Order, services: &[String]) -> Result<Self, EngineError> {
        let mut arguments = vec!["up", "--detach", "--no-build", "--no-recreate"];
        arguments.extend(services.iter().map(String::as_str));
        Self::run(order, &arguments).await
    }

    pub async fn run(order: &Order, arguments: &[&str]) -> Result<Self, EngineError> {
        let words = compose_command().map_err(|problem| EngineError::Unavailable(problem.cause))?;
        let output = tempfile::tempfile().map_err(broken)?;
        let mut command = Command::new(words[0]);
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"COMPOSE_") || name == "DOCKER_DEFAULT_PLATFORM"
            {
                command.env_remove(name);
            }
        }
        command
            .args(&words[1..])
            .args(["--ansi=never", "--env-file=/dev/null", "--file=-"])
            .args(arguments)
            .envs(order.variables.clone())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(output.try_clone().map_err(broken)?)
            .stderr(output.try_clone().map_err(broken)?);
        let mut up = Self {
            child: command.spawn().map_err(broken)?,
            output,
        };
        if let Some(mut input) = up.child.stdin.take() {
            // If it has ended already, it has said why.
            let _ = input.write_all(order.model.as_bytes()).await;
        }
        Ok(up)
    }

    /// What it has written so far to either stream, after its first `offset` bytes.
    pub fn output_from(&self, offset: u64) -> Result<Vec<u8>, EngineError> {
        let length = self.output.metadata().map_err(broken)?.len();
        let mut said = vec![0; length.saturating_sub(offset) as usize];
        (self.output.read_exact_at(&mut said, offset)).map_err(broken)?;
        Ok(said)
    }

    /// It may be called again. A refusal holds Compose's last lines.
    pub async fn wait(&mut self) -> Result<(), EngineError> {
        let status = self.child.wait().await.map_err(broken)?;
        if status.success() {
            return Ok(());
        }
        let said = self.output_from(0)?;
        let said = lossy_text(&said);
        // The lines about its progress are indented.
        let lines = Vec::from_iter(said.lines().filter(|line| !line.starts_with(' ')));
        let last = lines[lines.len().saturating_sub(QUOTED_LINES)..].join("\n");
        let message = format!("Docker Compose could not start the services ({status}): {last}");
        Err(match status.code() {
            Some(_) => EngineError::Refused(message),
            None => EngineError::Unavailable(message),
        })
    }
}

impl Drop for Up {
    fn drop(&mut self) {
        // The docker command runs Compose as its child.
        if let Some(group) = self.child.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}
