//! Finds out whether an engine can run an image that is for another processor.
//!
//! The guest is the engine's own build, so such a container starts, and only its commands fail.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::sandbox::stream::{Command, Guest, GuestError, Output, Program};
use crate::sandbox::{EngineError, Image};
use crate::text::pattern;

const PROBE_TIMEOUT: Duration = Duration::from_secs(60);

const REMEDY: &str = "Give the engine an emulator (Rosetta or QEMU in Docker Desktop, the \
    package qemu-user-static on Linux) and resume, or choose other images with --platform or \
    --image-map.";

#[derive(Default)]
pub struct Emulator {
    is_proven: AtomicBool,
}

impl Emulator {
    /// Runs the image's shell, until that has worked once on this engine.
    pub async fn check(&self, guest: &Guest, image: &Image) -> Result<(), EngineError> {
        if image.foreign_arch.is_none() || self.is_proven.load(Relaxed) {
            return Ok(());
        }
        let probe = Command {
            user: Some("0".to_owned()),
            deadline: Some(PROBE_TIMEOUT),
            ..Command::new(Program::Shell(":".to_owned()))
        };
        let (mut output, never) = (std::io::sink(), CancellationToken::new());
        match guest.run(&probe, Output::Merged(&mut output), &never).await {
            Err(GuestError::Refused(reason)) if reason.contains("Exec format error") => {
                let image = format!("{} ({})", image.name, image.platform());
                Err(lacking(&format!("run the image {image}")))
            }
            // Any other failure recurs where the trial can explain it.
            ran => {
                self.is_proven.fetch_or(ran.is_ok(), Relaxed);
                Ok(())
            }
        }
    }
}

/// Whether a build's or a service's output says that the engine cannot start its program. Where the
/// image is not known to be for another processor, only its shell counts.
pub fn is_lacking(output: &str, is_foreign: bool) -> bool {
    // As runc, crun and Docker's init say it. A shell that meets a broken program has other words.
    let failure = pattern!(
        r"(\S*): exec format error"
        r"|exec container process `(.*)`: Exec format error"
        r"|FATAL tini.* exec (.*) failed: Exec format error"
    );
    failure.captures_iter(output).any(|found| {
        let (_, [program]) = found.extract();
        is_foreign || program.ends_with("/sh") || program.ends_with("/bash")
    })
}

/// `doing` reads like "run the image". It is the engine's fault, so a resume runs the trial again.
pub fn lacking(doing: &str) -> EngineError {
    EngineError::Unavailable(format!(
        "cannot {doing}: the image is for another processor than the engine's, and the engine has \
         no emulator for it\n  {REMEDY}"
    ))
}

#[cfg(test)]
mod tests;
