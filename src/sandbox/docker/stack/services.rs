//! The running services of a stack: their states, and commands and files in them.

use std::io;
use std::path::Path;

use bollard::exec::StartExecResults;
use bollard::models::{ContainerState, ExecConfig, HealthStatusEnum as Health};
use bollard::query_parameters::{DownloadFromContainerOptions, LogsOptions};
use futures_util::{StreamExt, TryStreamExt};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::PLATFORM_LABEL;
use crate::sandbox::EngineError;
use crate::sandbox::docker::engine::{failure, status};
use crate::sandbox::docker::{STACK_LABEL, container, emulation};
use crate::sandbox::stack::{QUOTED_LINES, ended, unhealthy, with_last_lines};
use crate::sandbox::stream::{self, Download, Downloaded, Exit, GuestError, Sink, Stopped};
use crate::task::CollectHook;

const SERVICE_LABEL: &str = "com.docker.compose.service";

pub struct Service {
    pub name: String,
    pub id: String,
    foreign_platform: Option<String>,
    state: ContainerState,
}

pub async fn list(client: &bollard::Docker, stack: &str) -> Result<Vec<Service>, EngineError> {
    let label = vec![format!("{STACK_LABEL}={stack}")];
    let failed = |error| container::outage("look at the services", error);
    let mut services = Vec::new();
    for found in container::list(client, label).await.map_err(failed)? {
        let id = found.id.unwrap_or_default();
        let inspected = container::inspect(client, &id, None)
            .await
            .map_err(failed)?;
        let mut labels = found.labels.unwrap_or_default();
        services.push(Service {
            name: labels.remove(SERVICE_LABEL).unwrap_or_default(),
            foreign_platform: labels.remove(PLATFORM_LABEL).filter(|it| !it.is_empty()),
            state: inspected.state.unwrap_or_default(),
            id,
        });
    }
    services.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(services)
}

fn lost(doing: &str, error: bollard::errors::Error) -> GuestError {
    match failure(doing, error) {
        EngineError::Refused(reason) => GuestError::Refused(reason),
        error => GuestError::Lost(error.to_string()),
    }
}

impl Service {
    fn health(&self) -> Option<Health> {
        let health = self.state.health.as_ref()?;
        health.status.filter(|_| self.state.running == Some(true))
    }

    pub fn is_starting(&self) -> bool {
        self.state.restarting == Some(true) || self.health() == Some(Health::STARTING)
    }

    /// How it ended, if that was with an error.
    pub fn failure(&self) -> Option<String> {
        let code = self.state.exit_code.filter(|code| *code != 0)?;
        let out_of_memory = self.state.oom_killed == Some(true);
        (self.state.running != Some(true)).then(|| ended(&self.name, code, out_of_memory))
    }

    /// Why it will not become ready, with its last output. An error where the engine is the reason.
    pub async fn trouble(&self, client: &bollard::Docker) -> Result<Option<String>, EngineError> {
        let check = || {
            self.state
                .health
                .as_ref()?
                .log
                .as_ref()?
                .last()?
                .output
                .as_deref()
        };
        let trouble = match self.health() {
            Some(Health::UNHEALTHY) => Some(unhealthy(&self.name, check().unwrap_or_default())),
            _ => self.failure(),
        };
        let Some(trouble) = trouble else {
            return Ok(None);
        };
        let options = LogsOptions {
            stdout: true,
            stderr: true,
            tail: QUOTED_LINES.to_string(),
            ..Default::default()
        };
        let lines = client.logs(&self.id, Some(options));
        let lines: Vec<_> = lines.try_collect().await.unwrap_or_default();
        let text: String = lines.iter().map(ToString::to_string).collect();
        if let Some(platform) = &self.foreign_platform
            && emulation::is_lacking(&text, true)
        {
            let doing = format!("run the service {} ({platform})", self.name);
            return Err(emulation::lacking(&doing));
        }
        Ok(Some(with_last_lines(trouble, &text)))
    }

    pub async fn run(
        &self,
        client: &bollard::Docker,
        hook: &CollectHook,
        sink: Sink<'_>,
    ) -> Result<Exit, GuestError> {
        let failed = |error| lost(&format!("run it in the service {}", self.name), error);
        let config = ExecConfig {
            cmd: Some(vec!["sh".into(), "-c".into(), hook.command.clone()]),
            user: hook.user.clone(),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..Default::default()
        };
        let exec = client.create_exec(&self.id, config).await.map_err(failed)?;
        let running = async {
            let started = client.start_exec(&exec.id, None).await.map_err(failed)?;
            if let StartExecResults::Attached { mut output, .. } = started {
                while let Some(chunk) = output.next().await {
                    sink.write_all(chunk.map_err(failed)?.as_ref())?;
                }
            }
            // A command can close its output before it ends.
            loop {
                let found = client.inspect_exec(&exec.id).await.map_err(failed)?;
                match found.exit_code.filter(|_| found.running != Some(true)) {
                    Some(code) => return Ok::<_, GuestError>(code as i32),
                    None => tokio::time::sleep(super::POLL_INTERVAL).await,
                }
            }
        };
        let code = tokio::time::timeout(hook.timeout, running)
            .await
            .ok()
            .transpose()?;
        Ok(Exit {
            code: code.unwrap_or(-1),
            stopped: code.is_none().then_some(Stopped::Deadline),
        })
    }

    pub async fn download(
        &self,
        client: &bollard::Docker,
        source: &str,
        destination: &Path,
        how: Download<'_>,
    ) -> Result<Downloaded, GuestError> {
        let options = DownloadFromContainerOptions {
            path: source.to_owned(),
        };
        let mut chunks = client
            .download_from_container(&self.id, Some(options))
            .boxed();
        let first = match chunks.next().await.transpose() {
            Ok(first) => first,
            // The engine answers 500 where a file stands in place of a directory on the way.
            Err(error)
                if status(&error) == Some(404) || error.to_string().contains("not a directory") =>
            {
                return Ok(Downloaded::default());
            }
            Err(error) => {
                return Err(lost(
                    &format!("copy {source} from the service {}", self.name),
                    error,
                ));
            }
        };
        let chunks = futures_util::stream::iter(first.map(Ok)).chain(chunks);
        let archive = SyncIoBridge::new(StreamReader::new(chunks.map_err(io::Error::other)));
        let (source, destination) = (source.to_owned(), destination.to_owned());
        let (exclude, secrets) = (how.exclude.to_vec(), how.secrets.clone());
        let unpacking = tokio::task::spawn_blocking(move || {
            let how = Download {
                exclude: &exclude,
                secrets: &secrets,
            };
            stream::unpack(archive, &source, &destination, how)
        });
        unpacking.await.map_err(io::Error::from)?
    }
}
