//! The backend for Kubernetes: each container is a pod, which its sidecars share.

mod attach;
mod cluster;
mod helper;
mod images;
mod kills;
mod manifest;
mod options;
mod pods;
mod programs;
mod registry;
mod run;
mod stack;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use super::image::builder::ConnectBuilder;
use super::stream::Guest;
use super::{
    Arch, Backend, ContainerSpec, EngineError, EngineInfo, Fate, HelperError, Image, ImageError,
    ImageOptions, ImageRequest, Payload, PodFault, Sidecars, guest_program,
};
use crate::problem::Problem;
use images::Images;
use manifest::PodImages;
use pods::Pods;
use programs::Programs;
use registry::Repository;
use stack::Stacks;

pub use cluster::Cluster;
pub use options::Options;

pub struct Kubernetes {
    info: EngineInfo,
    options: Options,
    images: Arc<Images>,
    programs: Arc<Programs>,
    pods: Pods,
    stacks: Stacks,
}

impl Kubernetes {
    /// Checks the account's rights and the registry.
    pub async fn connect(
        options: Options,
        mut images: ImageOptions,
        connect_builder: ConnectBuilder,
    ) -> Result<Self, Problem> {
        let arch = images.platform.or(options.arch()).unwrap_or(Arch::X86_64);
        images.platform = Some(arch);
        let cluster = Cluster::connect(&options).await?;
        cluster.check_rights().await?;

        let unusable = |error: ImageError| {
            let remedy = "Check --ek registry, and log in to it with `docker login`.";
            Problem::new(error.to_string(), remedy)
        };
        let own = Repository::new(options.registry()?, options.plain_http).map_err(unusable)?;
        let own = Arc::new(own);
        let programs = Arc::new(Programs::new(own.clone(), arch, guest_program::find(arch)?));
        programs.image(&[]).await.map_err(unusable)?;
        let pull_limits = images.pull_limits.clone();
        Ok(Self {
            info: EngineInfo {
                address: cluster.to_string(),
                version: cluster.version.clone(),
                arch,
                is_local: false,
                // The keeper's share puts a pod's limit above that of its main container.
                limits_parent_cgroup: false,
            },
            images: Arc::new(Images::new(own, arch, images, connect_builder)),
            programs,
            pods: Pods::new(cluster, options.start_timeout, options.lease, pull_limits),
            stacks: Stacks::default(),
            options,
        })
    }

    async fn programs_image(&self, payloads: &[Payload]) -> Result<String, EngineError> {
        let image = self.programs.image(payloads).await;
        image.map_err(|error| EngineError::Unavailable(error.to_string()))
    }

    async fn describe(&self, spec: &ContainerSpec, hostname: &str) -> Result<Value, EngineError> {
        let images = PodImages {
            task: self.images.published(&spec.image).reference,
            programs: self.programs_image(&spec.payloads).await?,
            arch: self.info.arch,
        };
        manifest::pod(spec, hostname, &images, &self.options)
    }

    /// The options that lead to this cluster and namespace again.
    pub fn whereabouts(&self) -> Vec<(String, String)> {
        let cluster = &self.pods.cluster;
        let context = cluster.context.clone().map(|it| ("context".to_owned(), it));
        let namespace = ("namespace".to_owned(), cluster.namespace.clone());
        context.into_iter().chain([namespace]).collect()
    }
}

#[async_trait]
impl Backend for Kubernetes {
    fn engine(&self) -> &EngineInfo {
        &self.info
    }

    async fn provide_image(&self, request: &ImageRequest) -> Result<Image, ImageError> {
        self.images.provide(request).await
    }

    async fn remove_image(&self, image: &Image) -> Result<(), EngineError> {
        self.images.remove(image).await
    }

    fn queue_time(&self) -> Duration {
        self.options.start_timeout
    }

    async fn create(&self, spec: &ContainerSpec) -> Result<(), EngineError> {
        let hostname = manifest::hostname(&spec.name);
        let mut pod = manifest::typed(self.describe(spec, &hostname).await?)?;
        match self.pods.create(&spec.name, &pod).await {
            // The policy may be against capabilities that most trials never use.
            Err(EngineError::Pod(PodFault::Refused, _)) => {
                manifest::forgo_isolation(&mut pod);
                self.pods.create(&spec.name, &pod).await
            }
            created => created,
        }
    }

    async fn run_helper(&self, spec: &ContainerSpec) -> Result<(), HelperError> {
        let image = self.programs_image(&spec.payloads).await?;
        helper::run(&self.pods.cluster, &spec.name, &image).await
    }

    async fn start(&self, spec: &ContainerSpec) -> Result<Guest, EngineError> {
        let guest = self.pods.start(spec).await?;
        self.stacks.restore_main(&spec.name, &guest).await?;
        Ok(guest)
    }

    async fn fate(&self, name: &str) -> Result<Fate, EngineError> {
        self.pods.fate_of(name, manifest::MAIN).await
    }

    async fn bytes_written(&self, name: &str) -> Result<u64, EngineError> {
        self.pods.bytes_written(name).await
    }

    async fn destroy(&self, name: &str) -> Result<(), EngineError> {
        self.stacks.forget(name);
        self.pods.destroy(name).await
    }

    async fn sweep(&self, job_id: &str) -> Result<usize, EngineError> {
        self.stacks.forget_job(job_id);
        self.pods.sweep(job_id).await
    }

    fn sidecars(&self) -> Option<&dyn Sidecars> {
        Some(self)
    }
}
