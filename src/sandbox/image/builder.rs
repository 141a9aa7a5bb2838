//! What a backend that builds nothing itself asks of an engine on this machine.

use async_trait::async_trait;
use futures_util::future::BoxFuture;

use super::log::Log;
use super::{Image, ImageError, ImageName, ImageOptions, ImageRequest};
use crate::problem::Problem;
use crate::sandbox::EngineError;

pub type ConnectBuilder = fn(ImageOptions) -> BoxFuture<'static, Result<Box<dyn Builder>, Problem>>;

pub struct LocalImage {
    pub image: Image,
    /// Its name by digest in its own repository. Only the registry knows whether it has that, since
    /// the containerd store gives one to every image.
    pub copy: Option<ImageName>,
}

#[async_trait]
pub trait Builder: Send + Sync {
    async fn build(&self, request: &ImageRequest) -> Result<Image, ImageError>;

    /// Pulls nothing.
    async fn local(&self, name: &ImageName) -> Result<Option<LocalImage>, EngineError>;

    async fn push(&self, image: &Image, target: &ImageName, log: &Log) -> Result<(), ImageError>;

    async fn discard(&self, image: &Image) -> Result<(), EngineError>;
}
