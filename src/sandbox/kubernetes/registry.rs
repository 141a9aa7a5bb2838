//! Just enough of the OCI distribution API to read an image's settings and to push a small image.

#[cfg(test)]
mod tests;

use reqwest::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use reqwest::{Method, Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use tempfile::TempPath;

use crate::sandbox::image::ImageName;
use crate::sandbox::image::log::Log;
pub use crate::sandbox::image::registry::OCI_MANIFEST;
use crate::sandbox::image::registry::{Client, MANIFESTS};
use crate::sandbox::{Arch, Image, ImageError};

pub struct Repository {
    name: ImageName,
    is_plain: bool,
    client: Client,
}

pub struct Blob {
    pub path: TempPath,
    pub digest: String,
    pub size: u64,
}

/// What a cluster needs of an image, beyond what any backend does.
#[derive(Clone, Debug, Default)]
pub struct Published {
    /// By digest.
    pub reference: String,
    /// Its CMD.
    pub command: Vec<String>,
    pub healthcheck: serde_json::Value,
}

/// That of one image, or an index of several.
#[derive(Deserialize)]
struct Manifest {
    #[serde(default)]
    manifests: Vec<Descriptor>,
    config: Option<Descriptor>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    #[serde(default)]
    platform: Platform,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
}

#[derive(Deserialize)]
struct Config {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Settings>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Settings {
    user: Option<String>,
    working_dir: Option<String>,
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    env: Option<Vec<String>>,
    healthcheck: Option<serde_json::Value>,
}

pub fn digest_of(hash: Sha256) -> String {
    format!("sha256:{}", hex::encode(hash.finalize()))
}

impl Repository {
    /// The job's own, to which it pushes.
    pub fn new(name: &ImageName, is_plain: bool) -> Result<Self, ImageError> {
        Self::with_rights(name, is_plain, "pull,push")
    }

    /// Another, to read from. Plain HTTP is meant for the job's own registry alone.
    pub fn sibling(&self, name: &ImageName) -> Result<Self, ImageError> {
        let is_plain = self.is_plain && name.registry == self.name.registry;
        Self::with_rights(name, is_plain, "pull")
    }

    fn with_rights(name: &ImageName, is_plain: bool, rights: &str) -> Result<Self, ImageError> {
        Ok(Self {
            client: Client::new(name, is_plain, rights)?,
            name: name.clone(),
            is_plain,
        })
    }

    pub fn tagged(&self, tag: &str) -> Result<ImageName, ImageError> {
        let text = format!("{}:{tag}", self.name.repository());
        text.parse().map_err(ImageError::NotFound)
    }

    fn reference(&self, digest: &str) -> String {
        format!("{}@{digest}", self.name.repository())
    }

    /// The image with that tag or digest. No layer is fetched.
    pub async fn image(
        &self,
        version: &str,
        arch: Arch,
        log: &Log,
    ) -> Result<Option<(Published, Image)>, ImageError> {
        let Some((mut digest, mut manifest)) =
            self.read::<Manifest>("manifests", version, log).await?
        else {
            return Ok(None);
        };
        let fits = |it: &Platform| it.os == "linux" && it.architecture == arch.image_name();
        let name = format!("{}:{version}", self.name.repository());
        let lacking = || {
            ImageError::NotFound(format!(
                "there is no image {name} for linux/{}; --platform chooses another",
                arch.image_name()
            ))
        };
        if let Some(entry) = manifest.manifests.iter().find(|it| fits(&it.platform)) {
            let found = self.read("manifests", &entry.digest, log).await?;
            (digest, manifest) = found.ok_or_else(lacking)?;
        }
        let config = manifest.config.ok_or_else(lacking)?;
        let found = self.read::<Config>("blobs", &config.digest, log).await?;
        let (id, config) = found
            .filter(|(_, it)| fits(&it.platform))
            .ok_or_else(lacking)?;
        let settings = config.config.unwrap_or_default();
        let image = Image {
            name,
            id,
            foreign_arch: None,
            bases: Default::default(),
            user: settings.user.filter(|user| !user.is_empty()),
            workdir: settings.working_dir.filter(|dir| !dir.is_empty()),
            entrypoint: settings.entrypoint.unwrap_or_default(),
            command: None,
            env: settings.env.unwrap_or_default(),
        };
        let published = Published {
            reference: self.reference(&digest),
            command: settings.cmd.unwrap_or_default(),
            healthcheck: settings.healthcheck.unwrap_or_default(),
        };
        Ok(Some((published, image)))
    }

    /// A JSON document, with its digest.
    async fn read<T: DeserializeOwned>(
        &self,
        kind: &str,
        version: &str,
        log: &Log,
    ) -> Result<Option<(String, T)>, ImageError> {
        let broken = |cause: String| {
            self.client
                .failure(format!("{kind}/{version:.100} {cause}"))
        };
        if !(version.chars()).all(|c| c.is_ascii_alphanumeric() || ":._-".contains(c)) {
            return Err(broken("is no tag or digest".to_owned()));
        }
        let url = self.client.url(&format!("{kind}/{version}"))?;
        let accept = |it: reqwest::RequestBuilder| Ok(it.header(ACCEPT, MANIFESTS.join(", ")));
        let response = self.client.send(Method::GET, url, accept, log).await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let bytes = self.client.body(response).await?;
        let digest = digest_of(Sha256::new_with_prefix(&bytes));
        if version.starts_with("sha256:") && version != digest {
            return Err(broken(format!("has the digest {digest}")));
        }
        let document = serde_json::from_slice(&bytes);
        let document = document.map_err(|error| broken(format!("is not valid: {error}")))?;
        Ok(Some((digest, document)))
    }

    pub async fn push_blob(&self, blob: &Blob, log: &Log) -> Result<(), ImageError> {
        let client = &self.client;
        let url = client.url(&format!("blobs/{}", blob.digest))?;
        if client
            .send(Method::HEAD, url, Ok, log)
            .await?
            .status()
            .is_success()
        {
            return Ok(());
        }
        let empty = |request: reqwest::RequestBuilder| Ok(request.header(CONTENT_LENGTH, 0));
        let begun = client.send(Method::POST, client.url("blobs/uploads/")?, empty, log);
        let begun = self.taken(begun.await?)?;
        let location = begun.headers().get(LOCATION);
        let url = location.and_then(|it| begun.url().join(it.to_str().ok()?).ok());
        let mut url = url.ok_or_else(|| client.failure("it names no place for the upload"))?;
        url.query_pairs_mut().append_pair("digest", &blob.digest);
        let with_content = |request: reqwest::RequestBuilder| {
            let file = tokio::fs::File::from_std(std::fs::File::open(&blob.path)?);
            let pieces = tokio_util::io::ReaderStream::with_capacity(file, 256 << 10);
            Ok((request.header(CONTENT_TYPE, "application/octet-stream"))
                .header(CONTENT_LENGTH, blob.size)
                .body(reqwest::Body::wrap_stream(pieces)))
        };
        let response = client.send(Method::PUT, url, with_content, log).await?;
        self.taken(response).map(drop)
    }

    /// Returns the image's reference by digest.
    pub async fn push_manifest(
        &self,
        tag: &str,
        manifest: String,
        log: &Log,
    ) -> Result<String, ImageError> {
        let url = self.client.url(&format!("manifests/{tag}"))?;
        let with_content = |request: reqwest::RequestBuilder| {
            Ok(request
                .header(CONTENT_TYPE, OCI_MANIFEST)
                .body(manifest.clone()))
        };
        self.taken(
            self.client
                .send(Method::PUT, url, with_content, log)
                .await?,
        )?;
        Ok(self.reference(&digest_of(Sha256::new_with_prefix(&manifest))))
    }

    fn taken(&self, response: Response) -> Result<Response, ImageError> {
        match response.status() {
            StatusCode::NOT_FOUND => Err(self
                .client
                .failure("there is no such repository to push to")),
            _ => Ok(response),
        }
    }
}
