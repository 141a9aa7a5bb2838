//! What the tests of engines, images and cleaning share.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use tempfile::TempDir;

use super::ImageOptions;
use super::engine::{Engine, Settings};
use super::images::Images;
use crate::sandbox::{Image, ImageError, ImageRequest};
use crate::task::ImageSource;

pub const BASE: &str = "local/base:1";

pub fn try_docker(arguments: &[&str]) -> Result<String, String> {
    let output = Command::new("docker").args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(text(&output.stderr))
    }
}

pub fn docker(arguments: &[&str]) -> String {
    try_docker(arguments).unwrap()
}

pub fn exists(image: &str) -> bool {
    try_docker(&["image", "inspect", image]).is_ok()
}

pub fn run(image: &str, script: &str) -> String {
    docker(&["run", "--rm", "--network=none", image, "sh", "-c", script])
}

/// The address of the engine that the tests run on.
pub fn engine_address() -> String {
    docker(&[
        "context",
        "inspect",
        "--format",
        "{{.Endpoints.docker.Host}}",
    ])
}

/// A directory with an empty Docker configuration. What is noted in it leaves the engine with it.
pub struct Scratch {
    dir: TempDir,
    /// Unique, and fit for the name of an image or a container.
    pub id: String,
    made: Mutex<Vec<(&'static str, String)>>,
}

impl Scratch {
    pub fn new() -> Self {
        Self {
            dir: TempDir::new().unwrap(),
            id: format!("bench-test-{}", uuid::Uuid::new_v4().simple()),
            made: Mutex::default(),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Puts a shell script on the PATH that `settings` gives.
    pub fn program(&self, name: &str, script: &str) {
        // Written by a child: a file that this process has open while it forks cannot be run.
        let source = self.write("bin/source", &format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(&source, fs::Permissions::from_mode(0o755)).unwrap();
        let copied = Command::new("cp")
            .arg(source)
            .arg(self.path("bin").join(name))
            .status();
        assert!(copied.unwrap().success());
    }

    /// A context whose Dockerfile no other test has.
    pub fn context(&self, name: &str, dockerfile: &str) -> ImageSource {
        self.write(
            &format!("{name}/Dockerfile"),
            &format!("{dockerfile}\n# {}\n", self.id),
        );
        ImageSource::Build(self.path(name))
    }

    pub fn settings(
        &self,
        variables: &[(&str, &str)],
    ) -> Result<Settings, crate::problem::Problem> {
        let path = format!(
            "{}:{}",
            self.path("bin").display(),
            std::env::var("PATH").unwrap()
        );
        let config = self.path("config");
        let mut all = HashMap::from([("PATH", &*path), ("DOCKER_CONFIG", text(&config))]);
        all.extend(variables.iter().copied());
        Settings::load(&|name| all.get(name).map(|value| value.to_string()))
    }

    /// The images of a new job.
    pub async fn job(&self, variables: &[(&str, &str)], options: ImageOptions) -> Images {
        let address = engine_address();
        let settings = self
            .settings(&[&[("DOCKER_HOST", &*address)], variables].concat())
            .unwrap();
        Images::new(Engine::connect(&settings).await.unwrap(), settings, options)
    }

    pub async fn provide(
        &self,
        job: &Images,
        source: &ImageSource,
        log: &str,
    ) -> Result<Image, ImageError> {
        let request = ImageRequest {
            source: source.clone(),
            log: self.path(log),
            secrets: Default::default(),
            queued: Default::default(),
            pin: None,
        };
        let image = job.provide(&request).await?;
        if image.name != BASE {
            self.note("image", &image.name);
        }
        Ok(image)
    }

    pub fn note(&self, kind: &'static str, name: &str) {
        self.made.lock().unwrap().push((kind, name.to_owned()));
    }

    /// Makes a container that has not started.
    pub fn create(&self, suffix: &str, arguments: &[&str]) -> String {
        let name = format!("{}-{suffix}", self.id);
        self.note("container", &name);
        docker(&[&["create", "--network=none", "--name", &name], arguments].concat());
        name
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let mut made = std::mem::take(self.made.get_mut().unwrap());
        made.dedup();
        for (kind, name) in made.iter().rev() {
            if name.starts_with("bench-image:") {
                let retired = try_docker(&[
                    "images",
                    "--format={{.Repository}}:{{.Tag}}",
                    &format!("{name}-old-*"),
                ]);
                retired
                    .iter()
                    .flat_map(|names| names.lines())
                    .for_each(|old| drop(try_docker(&["rmi", old])));
            }
            let _ = try_docker(&[kind, "rm", "--force", name]);
        }
    }
}

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// Fails if `condition` does not come to hold within a minute.
pub async fn until(condition: impl Fn() -> bool) {
    for _ in 0..600 {
        if condition() {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    panic!("the condition never held");
}

#[track_caller]
pub fn assert_has(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(
        parts.iter().all(|part| text.contains(part)),
        "{parts:?} in:\n{text}"
    );
}
