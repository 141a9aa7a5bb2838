//! Takes an engine's images to a registry, for a cluster to pull.

use std::pin::pin;

use async_trait::async_trait;
use bollard::query_parameters::{PushImageOptions, RemoveImageOptions, TagImageOptions};
use futures_util::TryStreamExt;

use super::Images;
use super::progress::{plain, write_status};
use super::variants::as_json;
use crate::sandbox::docker::engine::{complaint, failure, reported};
use crate::sandbox::image::ImageName;
use crate::sandbox::image::builder::{Builder, LocalImage};
use crate::sandbox::image::credentials;
use crate::sandbox::image::log::Log;
use crate::sandbox::image::retry::{Setback, Trouble};
use crate::sandbox::{EngineError, Image, ImageError, ImageRequest};

#[async_trait]
impl Builder for Images {
    async fn build(&self, request: &ImageRequest) -> Result<Image, ImageError> {
        self.provide(request).await
    }

    async fn discard(&self, image: &Image) -> Result<(), EngineError> {
        self.remove(image).await
    }

    async fn local(&self, name: &ImageName) -> Result<Option<LocalImage>, EngineError> {
        let text = name.spellings().swap_remove(0);
        let found = self.variant(&text, self.options.platform).await?;
        Ok(found.map(|found| {
            let copies = found.repo_digests.iter().flatten();
            let mut copies = copies.flat_map(|copy| copy.parse::<ImageName>());
            let copy = copies.find(|copy| copy.repository() == name.repository());
            let image = self.describe(text, found);
            LocalImage { image, copy }
        }))
    }

    async fn push(&self, image: &Image, target: &ImageName, log: &Log) -> Result<(), ImageError> {
        log.line(&format!("Pushing {target}"));
        let login = credentials::login(&self.settings, &target.registry, log).await;
        let (repository, tag) = (target.repository(), Some(target.version().to_owned()));
        let attempt = || async {
            let (client, _hang_up) = self.engine.long_call()?;
            let name = TagImageOptions {
                repo: Some(repository.clone()),
                tag: tag.clone(),
            };
            let named = client.tag_image(&image.id, Some(name)).await;
            named.map_err(|error| failure("name the image", error))?;
            let options = PushImageOptions {
                tag: tag.clone(),
                platform: image.foreign_arch.map(as_json),
            };
            let events = client.push_image(&repository, Some(options), login.clone());
            let mut events = pin!(reported(events));
            let setback = |error| setback(target, error, log);
            while let Some(event) = events.try_next().await.map_err(setback)? {
                write_status(log, None, event.status, event.progress_detail);
            }
            Ok(())
        };
        let pushed = self.backoff.retry(log, attempt).await;
        // The image keeps its own name. With this one too, `bench clean` could not remove it.
        let (client, name) = (&self.engine.client, target.to_string());
        let _ = (client.remove_image(&name, None::<RemoveImageOptions>, None)).await;
        pushed
    }
}

fn setback(target: &ImageName, error: bollard::errors::Error, log: &Log) -> Setback {
    let Some(message) = complaint(&error).map(plain) else {
        return failure(&format!("push {target}"), error).into();
    };
    log.line(&format!("ERROR: {message}"));
    let error = ImageError::Registry(format!(
        "cannot push {target}: {message}\n  Check that the Docker engine reaches that registry, and log in with `docker login`."
    ));
    if matches!(
        Trouble::of(&message),
        Some(Trouble::Limited | Trouble::Passing)
    ) || is_race(&message)
    {
        return Setback::passing(error);
    }
    error.into()
}

/// Another runner that pushes the same image writes the same blobs, and takes the name away when it
/// is done.
fn is_race(message: &str) -> bool {
    message.contains("blob unknown") || message.contains("does not exist")
}

#[cfg(test)]
mod tests;
