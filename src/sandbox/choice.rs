//! Where a job's containers run: `-e` and `--ek`, as the plan stores them.

use std::sync::Arc;

use super::docker::Docker;
#[cfg(feature = "kubernetes")]
use super::kubernetes::{Cluster, Kubernetes, Options};
use super::{Backend, Cleaner, ImageOptions};
use crate::problem::Problem;
use crate::record::settings::{BackendChoice, BackendKind};
use crate::record::trial::label;

impl BackendChoice {
    /// For a job. It needs no engine and no cluster.
    pub fn check(&self) -> Result<(), Problem> {
        match self.kind {
            BackendKind::Docker | BackendKind::Podman => self.kwargs.keys().next().map_or(Ok(()), |key| {
                Err(Problem::new(
                    format!("the environment {} takes no options, and `{key}` is given", label(self.kind)),
                    "Leave it out, or add -e kubernetes. To look into a container, use --keep and `bench shell`.",
                ))
            }),
            #[cfg(feature = "kubernetes")]
            BackendKind::Kubernetes => Options::parse(&self.kwargs)?.registry().map(drop),
            #[cfg(not(feature = "kubernetes"))]
            BackendKind::Kubernetes => Err(Problem::new(
                "this bench was built without Kubernetes",
                "Build it again with its default features, or with --features kubernetes.",
            )),
        }
    }

    /// Checks that trials can run there. The choice that comes back names the cluster, so that a resumed job finds
    /// it again whatever the kubeconfig points to by then.
    pub async fn connect(&self, images: ImageOptions) -> Result<(Arc<dyn Backend>, Self), Problem> {
        self.check()?;
        #[cfg(feature = "kubernetes")]
        if self.kind == BackendKind::Kubernetes {
            let backend =
                Kubernetes::connect(Options::parse(&self.kwargs)?, images, super::LOCAL_BUILDER)
                    .await?;
            let mut found = self.clone();
            found.kwargs.extend(backend.whereabouts());
            return Ok((Arc::new(backend), found));
        }
        Ok((Arc::new(self.engine(images).await?), self.clone()))
    }

    pub async fn cleaner(&self) -> Result<Box<dyn Cleaner>, Problem> {
        #[cfg(feature = "kubernetes")]
        if self.kind == BackendKind::Kubernetes {
            let options = Options::parse(&self.kwargs)?;
            return Ok(Box::new(Cluster::connect(&options).await?));
        }
        self.check()?;
        Ok(Box::new(self.engine(ImageOptions::default()).await?))
    }

    async fn engine(&self, images: ImageOptions) -> Result<Docker, Problem> {
        match self.kind {
            BackendKind::Podman => Docker::connect_podman(images).await,
            _ => Docker::connect(images).await,
        }
    }
}
