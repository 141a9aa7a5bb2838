//! What is asked of a backend about images, and what it answers.

pub mod builder;
pub mod credentials;
pub mod limit;
pub mod log;
mod map;
mod name;
pub mod once;
mod queued;
#[cfg_attr(not(feature = "kubernetes"), allow(dead_code))]
pub mod registry;
pub mod retry;
pub mod settings;

use std::path::PathBuf;
use std::sync::Arc;

use super::EngineError;
use crate::record::settings::ImageMap;
use crate::secrets::Secrets;
use crate::task::ImageSource;
pub use limit::PullLimit;
pub use map::mapped;
pub use name::{DOCKER_HUB, ImageName};
pub use queued::Queued;

#[derive(Clone, Debug, Default)]
pub struct ImageOptions {
    pub force_build: bool,
    pub image_maps: Vec<ImageMap>,
    pub platform: Option<super::Arch>,
    /// No image will be removed, so there is no need to track which are in use.
    pub keeps_images: bool,
    /// How many of each may run at once. None is any number.
    pub max_pulls: Option<usize>,
    pub max_builds: Option<usize>,
    /// Shared by all that pulls for one job.
    pub pull_limits: Arc<limit::PullLimits>,
}

pub struct ImageRequest {
    pub source: ImageSource,
    /// Where the output of a build or pull goes. Not created when there is neither.
    pub log: PathBuf,
    pub secrets: Secrets,
    pub queued: Queued,
    /// The build context as it has to be.
    pub pin: Option<ContextPin>,
}

#[derive(Clone)]
pub struct ContextPin {
    pub digest: String,
    /// For another one, the same Dockerfile may name other images.
    pub arch: super::Arch,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Image {
    pub name: String,
    pub id: String,
    /// Its architecture, if that is not the engine's own.
    pub foreign_arch: Option<super::Arch>,
    /// If bench built it: the id of each image that it was built from, by name.
    pub bases: std::collections::BTreeMap<String, String>,
    pub user: Option<String>,
    pub workdir: Option<String>,
    pub entrypoint: Vec<String>,
    /// What a compose file gives the ENTRYPOINT, in place of a command that only waits.
    pub command: Option<Vec<String>>,
    /// `NAME=value`.
    pub env: Vec<String>,
}

impl Image {
    /// What an engine needs beside the id to pick the right variant. Empty for its own.
    pub fn platform(&self) -> String {
        (self.foreign_arch.map(super::Arch::platform)).unwrap_or_default()
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ImageError {
    /// The task is at fault. The text shows the failing step and its last output.
    #[error("{0}")]
    Build(String),
    /// The build context is not as the job found it. Another try may work.
    #[error("{0}")]
    Changed(String),
    /// The image does not exist, or the user may not pull it.
    #[error("{0}")]
    NotFound(String),
    /// The registry cannot be reached or kept refusing. Another try may work.
    #[error("{0}")]
    Registry(String),
    #[error(transparent)]
    Engine(#[from] EngineError),
}
