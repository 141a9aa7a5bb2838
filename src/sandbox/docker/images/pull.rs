//! Pulls one image.

use std::pin::pin;

use bollard::errors::Error;
use bollard::query_parameters::CreateImageOptions;
use futures_util::TryStreamExt;

use super::Images;
use super::progress::{plain, write_status};
use crate::sandbox::docker::engine::{complaint, failure, reported};
use crate::sandbox::image::ImageName;
use crate::sandbox::image::credentials;
use crate::sandbox::image::log::Log;
use crate::sandbox::image::retry::{Setback, Trouble, is_engine_fault};
use crate::sandbox::{Arch, ImageError};

/// Unless the job names a platform, an image with none for the engine comes for the other.
pub async fn pull(images: &Images, name: &ImageName, log: &Log) -> Result<(), ImageError> {
    let (asked, limits) = (images.options.platform, &images.options.pull_limits);
    limits.check(&name.registry)?;
    let mut pulled = pull_for(images, name, asked, log).await;
    if asked.is_none() && matches!(&pulled, Err(ImageError::NotFound(it)) if lacks_platform(it)) {
        pulled = pull_for(images, name, Some(images.arch().other()), log).await;
    }
    pulled?;
    limits.note_pull(&name.registry);
    Ok(())
}

async fn pull_for(
    images: &Images,
    name: &ImageName,
    arch: Option<Arch>,
    log: &Log,
) -> Result<(), ImageError> {
    let platform = arch.map(Arch::platform);
    log.line(&match &platform {
        Some(platform) => format!("Pulling {name} for {platform}"),
        None => format!("Pulling {name}"),
    });
    let login = credentials::login(&images.settings, &name.registry, log).await;
    let attempt = || async {
        let (client, _hang_up) = images.engine.long_call()?;
        let options = CreateImageOptions {
            from_image: Some(name.repository()),
            tag: Some(name.version().to_owned()),
            platform: platform.clone().unwrap_or_default(),
            ..Default::default()
        };
        let events = client.create_image(Some(options), None, login.clone());
        let mut events = pin!(reported(events));
        while let Some(event) = events
            .try_next()
            .await
            .map_err(|error| setback(name, error, log))?
        {
            write_status(log, event.id, event.status, event.progress_detail);
        }
        Ok(())
    };
    let limits = &images.options.pull_limits;
    images.backoff.retry(log, || limits.watch(attempt())).await
}

/// In the words of Docker's two stores, and of Podman.
fn lacks_platform(message: &str) -> bool {
    [
        "no matching manifest",
        "no match for platform",
        "no image found in ",
    ]
    .iter()
    .any(|sign| message.contains(sign))
}

fn setback(name: &ImageName, error: Error, log: &Log) -> Setback {
    let message = complaint(&error).map(plain);
    log.line(&format!(
        "ERROR: {}",
        message.clone().unwrap_or(error.to_string())
    ));
    match message.filter(|message| !is_engine_fault(message)) {
        Some(message) if lacks_platform(&message) => ImageError::NotFound(format!(
            "cannot pull {name}: {message}; --platform chooses another, such as linux/amd64"
        ))
        .into(),
        Some(message) => (Trouble::of(&message).unwrap_or(Trouble::Unreachable)).into_setback(
            &format!("cannot pull {name}: {message}"),
            Some(name.clone()),
        ),
        None => failure(&format!("pull {name}"), error).into(),
    }
}
