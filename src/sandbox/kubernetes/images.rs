//! Gives each image of a task a reference, by digest, that a node can pull.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::registry::{Published, Repository};
use crate::sandbox::image::builder::{Builder, ConnectBuilder};
use crate::sandbox::image::log::{Log, Sink, sink_for};
use crate::sandbox::image::once::OncePerKey;
use crate::sandbox::image::retry::Trouble;
use crate::sandbox::image::{ImageName, mapped};
use crate::sandbox::{Arch, EngineError, Image, ImageError, ImageOptions, ImageRequest};
use crate::task::ImageSource;

pub struct Images {
    own: Arc<Repository>,
    arch: Arch,
    options: ImageOptions,
    connect: ConnectBuilder,
    /// A job whose images are all in registries needs none.
    engine: OnceCell<Box<dyn Builder>>,
    found: Arc<OncePerKey<ImageName, Image>>,
    pushed: Arc<OncePerKey<String, ()>>,
    /// By the image's id.
    published: Mutex<HashMap<String, Published>>,
}

impl Images {
    pub fn new(
        own: Arc<Repository>,
        arch: Arch,
        options: ImageOptions,
        connect: ConnectBuilder,
    ) -> Self {
        Self {
            own,
            arch,
            options,
            connect,
            engine: OnceCell::new(),
            found: Arc::default(),
            pushed: Arc::default(),
            published: Mutex::default(),
        }
    }

    pub fn published(&self, image: &Image) -> Published {
        let known = self.published.lock().get(&image.id).cloned();
        known.unwrap_or_else(|| Published {
            reference: image.name.clone(),
            ..Published::default()
        })
    }

    async fn engine(&self) -> Result<&dyn Builder, EngineError> {
        let connect = || (self.connect)(self.options.clone());
        self.engine
            .get_or_try_init(connect)
            .await
            .map(AsRef::as_ref)
            .map_err(|problem| {
                EngineError::Unavailable(format!(
                    "it takes a Docker engine to build the image, and {problem}"
                ))
            })
    }

    pub async fn provide(self: &Arc<Self>, request: &ImageRequest) -> Result<Image, ImageError> {
        let sink = sink_for(request);
        let ImageSource::Prebuilt(named) = &request.source else {
            let image = self.engine().await?.build(request).await?;
            return self.publish(image, sink).await;
        };
        let parse = |text: &str| text.parse::<ImageName>().map_err(ImageError::NotFound);
        let named = named.trim();
        let text = mapped(&self.options.image_maps, &parse(named)?).unwrap_or(named.to_owned());
        let (this, name) = (self.clone(), parse(&text)?);
        let key = name.clone();
        let find = |log| async move { this.find(&name, &log).await };
        let image = self.found.join(key, sink, find).await?;
        Ok(Image {
            name: text,
            ..image
        })
    }

    /// An image that only the local engine has goes through the job's registry.
    async fn find(self: &Arc<Self>, name: &ImageName, log: &Arc<Log>) -> Result<Image, ImageError> {
        let local = match self.engine().await {
            Ok(engine) => engine.local(name).await?,
            Err(_) => None,
        };
        let Some(local) = local else {
            return self.look_up(name, log).await;
        };
        if let Some(copy) = &local.copy
            && let Ok(published) = self.look_up(copy, log).await
        {
            return Ok(published);
        }
        self.publish(local.image, log.sink()).await
    }

    async fn look_up(&self, name: &ImageName, log: &Log) -> Result<Image, ImageError> {
        let repository = self.own.sibling(name)?;
        let limits = &self.options.pull_limits;
        limits.check(&name.registry)?;
        let found = match repository.image(name.version(), self.arch, log).await {
            Err(ImageError::Registry(text)) if Trouble::of(&text) == Some(Trouble::Limited) => {
                return Err(limits.reached(name).await.into());
            }
            found => found?,
        };
        limits.note_pull(&name.registry);
        let Some((published, image)) = found else {
            return Err(ImageError::NotFound(format!(
                "there is no image {name}\n  Check the name, or name another image with --image-map."
            )));
        };
        self.published.lock().insert(image.id.clone(), published);
        Ok(image)
    }

    async fn publish(self: &Arc<Self>, image: Image, sink: Sink) -> Result<Image, ImageError> {
        let (this, id, local) = (self.clone(), image.id.clone(), image.clone());
        let push = |log: Arc<Log>| async move {
            let mut tag = format!("task-{}", id.trim_start_matches("sha256:"));
            // In the containerd store, all variants of an image have one id.
            if this.arch != Arch::X86_64 {
                tag = format!("{tag}-{}", this.arch.image_name());
            }
            let mut found = this.own.image(&tag, this.arch, &log).await?;
            if found.is_none() {
                let engine = this.engine().await?;
                engine.push(&local, &this.own.tagged(&tag)?, &log).await?;
                found = this.own.image(&tag, this.arch, &log).await?;
            }
            let lost = || ImageError::Registry(format!("the registry has lost the tag {tag}"));
            this.published.lock().insert(id, found.ok_or_else(lost)?.0);
            Ok(())
        };
        self.pushed.join(image.id.clone(), sink, push).await?;
        Ok(image)
    }

    /// From the engine that built it. Nodes and registries collect their own.
    pub async fn remove(&self, image: &Image) -> Result<(), EngineError> {
        match self.engine.get() {
            Some(engine) => engine.discard(image).await,
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests;
