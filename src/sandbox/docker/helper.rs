//! Short-lived containers in which the guest does one thing for a trial's container.

use std::time::Duration;

use bollard::container::LogOutput;
use bollard::errors::Error;
use bollard::models::{ContainerCreateBody, HostConfig};
use bollard::query_parameters::AttachContainerOptions;
use futures_util::StreamExt;
use tokio::time::timeout;

use super::container::{Containers, guest_config, remove, unnamed};
use super::engine::{complaint, failure};
use crate::sandbox::{
    ContainerSpec, EngineError, HELPER_CAPABILITIES, HELPER_TIMEOUT, HelperError,
};

pub enum HelperExit {
    NotStarted(Error),
    TimedOut,
    Ended {
        code: i64,
        stdout: String,
        stderr: String,
    },
}

/// Runs `guest isolate` among the processes of the spec's container.
pub async fn isolate(
    client: &bollard::Docker,
    containers: &Containers,
    spec: &ContainerSpec,
) -> Result<(), HelperError> {
    // The image is the task's. With a link and a VOLUME, it could put its own program at a known path.
    let dir = format!("/.bench-{}", uuid::Uuid::new_v4().simple());
    let strings = |words: &[&str]| Some(words.iter().map(|it| (*it).to_owned()).collect());
    let host = HostConfig {
        mounts: Some(vec![containers.guest_mount(&dir, spec).await?]),
        pid_mode: Some(format!("container:{}", spec.name)),
        network_mode: Some("none".to_owned()),
        cap_add: strings(&HELPER_CAPABILITIES),
        // The default profiles forbid mounts.
        security_opt: strings(&["apparmor=unconfined", "seccomp=unconfined", "label=disable"]),
        ..Default::default()
    };
    let config = guest_config(spec, &format!("{dir}/guest"), vec!["isolate".into()], host);
    let cause = match run(client, spec, config, HELPER_TIMEOUT).await? {
        HelperExit::Ended { code: 0, .. } => return Ok(()),
        HelperExit::Ended { code, stderr, .. } => {
            format!("the helper ended with exit code {code}, {}", stderr.trim())
        }
        HelperExit::TimedOut => "the helper did not end".to_owned(),
        HelperExit::NotStarted(error) => match complaint(&error) {
            Some(text) => format!("cannot start the helper: {text}"),
            None => return Err(failure("start the helper", error).into()),
        },
    };
    Err(HelperError::Failed(cause))
}

pub async fn run(
    client: &bollard::Docker,
    spec: &ContainerSpec,
    config: ContainerCreateBody,
    limit: Duration,
) -> Result<HelperExit, EngineError> {
    let (client, options) = (client.clone(), unnamed(spec));
    // A task of its own removes the container even if the trial stops waiting.
    let life = tokio::spawn(async move {
        let created = client.create_container(Some(options), config).await;
        let created = created.map_err(|error| failure("create the helper", error))?;
        let exit = timeout(limit, attend(&client, &created.id)).await;
        remove(&client, &created.id).await?;
        exit.unwrap_or(Ok(HelperExit::TimedOut))
    });
    (life.await).map_err(|error| EngineError::Unavailable(error.to_string()))?
}

async fn attend(client: &bollard::Docker, id: &str) -> Result<HelperExit, EngineError> {
    let options = AttachContainerOptions {
        stream: true,
        stdout: true,
        stderr: true,
        ..Default::default()
    };
    let attached = client.attach_container(id, Some(options)).await;
    let mut output = (attached.map_err(|error| failure("attach to the helper", error))?).output;
    if let Err(error) = client.start_container(id, None).await {
        return Ok(HelperExit::NotStarted(error));
    }
    let (mut stdout, mut stderr) = (String::new(), String::new());
    while let Some(piece) = output.next().await {
        match piece.map_err(|error| failure("read from the helper", error))? {
            piece @ LogOutput::StdOut { .. } => stdout += &piece.to_string(),
            piece => stderr += &piece.to_string(),
        }
    }
    let code = match client.wait_container(id, None).next().await {
        Some(Err(Error::DockerContainerWaitError { code, .. })) => code,
        Some(Err(error)) => return Err(failure("wait for the helper", error)),
        Some(Ok(_)) | None => 0,
    };
    Ok(HelperExit::Ended {
        code,
        stdout,
        stderr,
    })
}
