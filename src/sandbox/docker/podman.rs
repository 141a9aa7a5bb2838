//! Finds the socket at which Podman serves Docker's API.

use std::path::{Path, PathBuf};

use crate::problem::Problem;

const ROOT_SOCKET: &str = "/run/podman/podman.sock";

/// The address in `CONTAINER_HOST`, or else that of the user's own Podman, or else root's.
pub fn find(variable: &dyn Fn(&str) -> Option<String>) -> Result<String, Problem> {
    find_before(Path::new(ROOT_SOCKET), variable)
}

fn find_before(last: &Path, variable: &dyn Fn(&str) -> Option<String>) -> Result<String, Problem> {
    let variable = |name| variable(name).filter(|value| !value.trim().is_empty());
    if let Some(address) = variable("CONTAINER_HOST") {
        // That would reach the Docker of the other machine.
        if address.trim().starts_with("ssh:") {
            return Err(Problem::new(
                "bench cannot reach Podman at the ssh address in CONTAINER_HOST",
                "Forward its socket with `ssh -L`, and set CONTAINER_HOST to unix:///PATH.",
            ));
        }
        return Ok(address);
    }
    let below = |name, path| Some(Path::new(&variable(name)?).join(path));
    let places: Vec<PathBuf> = [
        below("XDG_RUNTIME_DIR", "podman/podman.sock"),
        // Only there is that folder the user's own.
        below("TMPDIR", "podman/podman-machine-default-api.sock")
            .filter(|_| cfg!(target_os = "macos")),
        Some(last.to_owned()),
    ]
    .into_iter()
    .flatten()
    .collect();
    match places.iter().find(|place| place.exists()) {
        Some(socket) => Ok(format!("unix://{}", socket.display())),
        None => {
            let tried = Vec::from_iter(places.iter().map(|it| it.display().to_string()));
            Err(Problem::new(
                format!("Podman has no socket at {}", tried.join(" or ")),
                START_REMEDY,
            ))
        }
    }
}

pub const START_REMEDY: &str = "Run `systemctl --user start podman.socket`, or on macOS `podman \
    machine start`. If it listens elsewhere, set CONTAINER_HOST.";

#[cfg(test)]
mod tests;
