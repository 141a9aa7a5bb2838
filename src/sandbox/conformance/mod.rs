//! What every backend has to do. A backend's tests call `suite!` with a way to make it.

pub mod commands;
pub mod files;
pub mod gate;
pub mod isolation;
pub mod life;
pub mod logs;
pub mod processes;

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::stream::{Command, Exit, Guest, GuestError, Output, Program};
use super::{Backend, ContainerSpec, Image, ImageRequest, Network};
use crate::task::ImageSource;

macro_rules! suite {
    (#[$mark:meta] $backend:expr) => {
        $crate::sandbox::conformance::suite!(#[$mark] $backend;
            commands::streams_and_exit_codes,
            commands::users_and_variables,
            commands::scripts_and_missing_programs,
            commands::terminal,
            commands::relayed_connections,
            processes::deadlines,
            processes::survivors_and_the_entrypoint,
            processes::fork_loops,
            processes::forks_at_the_deadline,
            files::round_trip,
            files::planted_obstacles,
            files::odd_downloads,
            gate::connections_by_name,
            isolation::a_view_is_out_of_a_survivors_reach,
            life::guest_is_out_of_reach,
            life::memory_kills_and_restart,
            life::lost_stream,
            logs::output_to_a_file,
        );
    };
    (#[$mark:meta] $backend:expr; $($module:ident::$case:ident,)*) => {$(
        #[tokio::test]
        #[$mark]
        async fn $case() {
            use $crate::sandbox::conformance::{$module, check};
            check(&$backend, $module::$case).await;
        }
    )*};
    ($backend:expr) => {
        $crate::sandbox::conformance::suite!(#[cfg(test)] $backend);
    };
}

pub(super) use suite;

/// One case's job on a backend.
pub struct Job<'a> {
    pub backend: &'a dyn Backend,
    pub id: String,
    image: Image,
}

/// Runs a case, and removes its containers however it ends.
pub async fn check(backend: &dyn Backend, case: impl AsyncFnOnce(&Job)) {
    let scratch = tempfile::tempdir().unwrap();
    let request = ImageRequest {
        source: ImageSource::Prebuilt("local/base:1".into()),
        log: scratch.path().join("log"),
        secrets: Default::default(),
        queued: Default::default(),
        pin: None,
    };
    let job = Job {
        backend,
        id: format!("bench-test-{}", uuid::Uuid::new_v4().simple()),
        image: backend.provide_image(&request).await.unwrap(),
    };
    let bounded = tokio::time::timeout(Duration::from_secs(300), case(&job));
    let outcome = AssertUnwindSafe(bounded).catch_unwind().await;
    backend.sweep(&job.id).await.unwrap();
    let ended = outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    ended.expect("the case hangs");
}

impl Job<'_> {
    pub fn spec(&self) -> ContainerSpec {
        ContainerSpec {
            name: format!("{}-{}", self.id, fastrand::u32(..)),
            job_id: self.id.clone(),
            image: self.image.clone(),
            cpus: None,
            memory_mb: None,
            gpus: 0,
            mounts: Vec::new(),
            max_processes: 200,
            network: Network::None,
            env: Default::default(),
            workdir: Some("/work".into()),
            payloads: Vec::new(),
        }
    }

    pub async fn start(&self, spec: &ContainerSpec) -> Guest {
        self.backend.create(spec).await.unwrap();
        self.backend.start(spec).await.unwrap()
    }

    pub async fn guest(&self) -> Guest {
        self.start(&self.spec()).await
    }
}

pub fn shell(script: &str) -> Command {
    Command::new(Program::Shell(script.into()))
}

pub async fn try_run(guest: &Guest, command: &Command) -> Result<(Exit, String), GuestError> {
    let (mut output, never) = (Vec::new(), CancellationToken::new());
    let exit = guest
        .run(command, Output::Merged(&mut output), &never)
        .await?;
    Ok((exit, String::from_utf8_lossy(&output).trim().to_owned()))
}

/// The output of a command that has to succeed.
pub async fn output_of(guest: &Guest, command: &Command) -> String {
    let (exit, output) = try_run(guest, command).await.unwrap();
    assert_eq!(
        (exit.code, exit.stopped),
        (0, None),
        "{:?}: {output}",
        command.program
    );
    output
}

pub async fn sh(guest: &Guest, script: &str) -> String {
    output_of(guest, &shell(script)).await
}

pub async fn wait_for(guest: &Guest, condition: &str) {
    sh(guest, &format!("until {condition}; do sleep 0.02; done")).await;
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T, GuestError>, part: &str) {
    let names_it = matches!(&result, Err(GuestError::Refused(text)) if text.contains(part));
    assert!(names_it, "{part:?} in {result:?}");
}

pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}
