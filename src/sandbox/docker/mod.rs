//! The backend for Docker engines.

mod attach;
mod clean;
mod container;
mod emulation;
mod engine;
mod firewall;
mod helper;
mod images;
mod last_moments;
mod limits;
mod pauses;
mod podman;
#[cfg(test)]
pub mod scratch;
mod stack;
#[cfg(test)]
mod tests;
mod volumes;

use std::net::IpAddr;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tokio::sync::OnceCell;

use super::image::builder::Builder;
use super::stream::Guest;
use super::{
    Backend, Cleaner, ContainerSpec, EngineError, EngineInfo, Fate, HelperError, Image, ImageError,
    ImageOptions, ImageRequest, JOB_LABEL, Leftover, Machine, OWNER_LABEL, Sidecars, guest_program,
};
use crate::problem::Problem;
use container::Containers;
use engine::{Engine, Settings};
use images::Images;
pub use images::pin_context;

/// On all that belongs to a container with sidecars: the name of that container.
const STACK_LABEL: &str = "bench.stack";

pub struct Docker {
    engine: Engine,
    images: Images,
    containers: Containers,
    stacks: stack::Stacks,
    /// The addresses of an engine that had to be asked for them.
    addresses: OnceCell<Vec<IpAddr>>,
}

impl Docker {
    /// Finds the engine as the docker command does, and checks that trials can run on it.
    pub async fn connect(options: ImageOptions) -> Result<Self, Problem> {
        let settings = Settings::load(&|name| std::env::var(name).ok())?;
        Self::on(Engine::connect(&settings).await?, settings, options).await
    }

    /// The same on Podman's socket, whichever engine the docker command would use.
    pub async fn connect_podman(options: ImageOptions) -> Result<Self, Problem> {
        let variable = |name: &str| std::env::var(name).ok();
        let settings = Settings {
            host: Some(podman::find(&variable)?),
            ..Settings::load(&variable)?
        };
        let reworded = |problem: Problem| {
            let cause = problem.cause.replace("from DOCKER_HOST", "Podman's");
            Problem::new(cause, podman::START_REMEDY)
        };
        let engine = Engine::connect(&settings).await.map_err(reworded)?;
        Self::on(engine, settings, options).await
    }

    async fn on(
        mut engine: Engine,
        settings: Settings,
        options: ImageOptions,
    ) -> Result<Self, Problem> {
        // The guest is static, so the engine's own build runs in an image of any platform.
        let containers = Containers::new(&engine)?;
        let images = Images::new(engine.clone(), settings, options.clone());
        engine.info.arch = options.platform.unwrap_or(engine.info.arch);
        Ok(Self {
            images,
            containers,
            stacks: Default::default(),
            addresses: OnceCell::new(),
            engine,
        })
    }

    pub fn connect_builder(
        options: ImageOptions,
    ) -> BoxFuture<'static, Result<Box<dyn Builder>, Problem>> {
        Box::pin(async { Ok(Box::new(Self::connect(options).await?.images) as _) })
    }
}

#[async_trait]
impl Cleaner for Docker {
    async fn leftovers(&self) -> Result<Vec<Leftover>, EngineError> {
        clean::list(&self.engine.client).await
    }

    async fn remove_leftover(&self, leftover: &Leftover) -> Result<(), EngineError> {
        clean::remove(&self.engine.client, leftover).await
    }
}

#[async_trait]
impl Backend for Docker {
    fn engine(&self) -> &EngineInfo {
        &self.engine.info
    }

    async fn provide_image(&self, request: &ImageRequest) -> Result<Image, ImageError> {
        self.images.provide(request).await
    }

    async fn remove_image(&self, image: &Image) -> Result<(), EngineError> {
        self.images.remove(image).await
    }

    fn allows_spares(&self) -> bool {
        true
    }

    async fn create(&self, spec: &ContainerSpec) -> Result<(), EngineError> {
        self.containers.create(spec).await
    }

    async fn start(&self, spec: &ContainerSpec) -> Result<Guest, EngineError> {
        let lease = match self.stacks.has(&spec.name) {
            true => Some(container::LEASE),
            false => self.containers.lease,
        };
        self.containers.start(lease, spec).await
    }

    async fn run_helper(&self, spec: &ContainerSpec) -> Result<(), HelperError> {
        helper::isolate(&self.engine.client, &self.containers, spec).await
    }

    async fn fate(&self, name: &str) -> Result<Fate, EngineError> {
        self.containers.fate(name).await
    }

    async fn bytes_written(&self, name: &str) -> Result<u64, EngineError> {
        self.containers.bytes_written(name).await
    }

    async fn destroy(&self, name: &str) -> Result<(), EngineError> {
        if self.stacks.forget(name) {
            return self.remove_labelled(STACK_LABEL, name).await.map(drop);
        }
        container::remove(&self.engine.client, name).await
    }

    async fn sweep(&self, job_id: &str) -> Result<usize, EngineError> {
        self.remove_labelled(JOB_LABEL, job_id).await
    }

    async fn machine(&self) -> Option<Machine> {
        self.containers.limits.machine().await.ok()
    }

    async fn machine_addresses(&self, spec: &ContainerSpec) -> Vec<IpAddr> {
        self.find_machine(spec).await
    }

    fn sidecars(&self) -> Option<&dyn Sidecars> {
        Some(self)
    }
}
