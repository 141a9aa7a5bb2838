//! Read-only volumes for the guest and for agents' programs, filled once for each engine.
//!
//! Each fill writes to a volume of its own. When that is complete, an empty volume named after the
//! content is created with a label that points to it. The engine keeps the first of those, so
//! runners that race agree, and nobody ever sees a fill that was cut short.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bollard::models::{
    ContainerCreateBody, HostConfig, Mount, MountType, MountVolumeOptions, VolumeCreateRequest,
};
use bollard::query_parameters::{RemoveVolumeOptions, UploadToContainerOptions};
use tokio::sync::Mutex;
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::OWNER_LABEL;
use super::container::{labels, remove, unnamed};
use super::engine::{failure, unless_missing};
use crate::sandbox::{ContainerSpec, EngineError, Payload, roots_header};

/// On a filled volume: the name of its content.
const CONTENT_LABEL: &str = "bench.content";
/// On the volume of that name: the filled one.
const FILLED_LABEL: &str = "bench.filled";
const FILL_DIR: &str = "/.bench-fill";
/// A large program may have to cross a slow network.
const FILL_TIMEOUT: Duration = Duration::from_secs(3600);
const BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub enum Bytes {
    File(PathBuf),
    Memory(Cow<'static, [u8]>),
}

/// What a volume holds.
#[derive(Clone)]
pub struct Content {
    name: String,
    files: Vec<(String, Bytes)>,
    archive: Option<PathBuf>,
    mode: u32,
    group: u64,
}

impl Content {
    pub fn new(name: &str, digest: &str, files: Vec<(String, Bytes)>) -> Self {
        Self {
            name: format!("bench-{name}-{digest:.32}"),
            files,
            archive: None,
            mode: 0o755,
            group: 0,
        }
    }

    pub fn with_setgid(self, group: u64) -> Self {
        Self {
            mode: self.mode | 0o2000,
            group,
            ..self
        }
    }

    fn write_tar(&self, mut out: impl Write) -> io::Result<()> {
        if let Some(path) = &self.archive {
            let named = |error| io::Error::other(format!("{}: {error}", path.display()));
            io::copy(&mut File::open(path).map_err(named)?, &mut out)?;
            return out.flush();
        }
        let mut archive = tar::Builder::new(out);
        for (name, bytes) in &self.files {
            let mut header = roots_header(self.mode, 0);
            header.set_gid(self.group);
            match bytes {
                Bytes::Memory(bytes) => {
                    header.set_size(bytes.len() as u64);
                    archive.append_data(&mut header, name, &bytes[..])?;
                }
                Bytes::File(path) => {
                    let named = |error| io::Error::other(format!("{}: {error}", path.display()));
                    let file = File::open(path).map_err(named)?;
                    header.set_size(file.metadata()?.len());
                    archive.append_data(&mut header, name, file)?;
                }
            }
        }
        archive.into_inner()?.flush()
    }
}

impl From<&Payload> for Content {
    fn from(payload: &Payload) -> Self {
        let files = payload.files.iter().cloned();
        let files = files.map(|(name, path)| (name, Bytes::File(path)));
        Self {
            archive: payload.archive.clone(),
            ..Self::new(&payload.name, &payload.digest, files.collect())
        }
    }
}

pub struct Volumes {
    client: bollard::Docker,
    /// The filled volume for each content. Its lock makes trials that race share one fill.
    known: Mutex<HashMap<String, Arc<Mutex<Option<String>>>>>,
}

impl Volumes {
    pub fn new(client: bollard::Docker) -> Self {
        let known = Mutex::default();
        Self { client, known }
    }

    /// A read-only mount of `content`, for the container `spec`.
    pub async fn mount(
        &self,
        content: &Content,
        target: &str,
        spec: &ContainerSpec,
    ) -> Result<Mount, EngineError> {
        let slot = (self
            .known
            .lock()
            .await
            .entry(content.name.clone())
            .or_default())
        .clone();
        let mut slot = slot.lock().await;
        // Somebody may have pruned it since, and the engine would mount an empty one in its place.
        let volume = match self.if_filled(slot.clone()).await? {
            Some(volume) => volume,
            None => self.provide(content, spec).await?,
        };
        *slot = Some(volume.clone());
        Ok(mount(volume, target, true))
    }

    async fn label(&self, volume: &str, label: &str) -> Result<Option<String>, EngineError> {
        let answer = self.client.inspect_volume(volume).await;
        let found = unless_missing("look for a volume", answer)?;
        Ok(found.and_then(|mut found| found.labels.remove(label)))
    }

    async fn if_filled(&self, volume: Option<String>) -> Result<Option<String>, EngineError> {
        let Some(volume) = volume else {
            return Ok(None);
        };
        Ok(self.label(&volume, CONTENT_LABEL).await?.map(|_| volume))
    }

    async fn provide(
        &self,
        content: &Content,
        spec: &ContainerSpec,
    ) -> Result<String, EngineError> {
        let published = self.label(&content.name, FILLED_LABEL).await?;
        if let Some(volume) = self.if_filled(published.clone()).await? {
            return Ok(volume);
        }
        if published.is_some() {
            self.discard(&content.name).await;
        }
        let ours = format!(
            "{}-{:.12}",
            content.name,
            uuid::Uuid::new_v4().simple().to_string()
        );
        self.create(&ours, CONTENT_LABEL, &content.name).await?;
        let packed = content.clone();
        if let Err(error) = self
            .fill(&ours, move |out| packed.write_tar(out), spec)
            .await
        {
            self.discard(&ours).await;
            return Err(error);
        }
        // Some engines refuse a name that is taken. Either way, the label says who was first.
        let _ = self.create(&content.name, FILLED_LABEL, &ours).await;
        let published = self.label(&content.name, FILLED_LABEL).await?;
        match self.if_filled(published).await? {
            Some(theirs) if theirs != ours => {
                self.discard(&ours).await;
                Ok(theirs)
            }
            _ => Ok(ours),
        }
    }

    async fn create(&self, name: &str, label: &str, value: &str) -> Result<(), EngineError> {
        let mut labels = volume_labels();
        labels.insert(label.to_owned(), value.to_owned());
        let request = VolumeCreateRequest {
            name: Some(name.to_owned()),
            labels: Some(labels),
            ..Default::default()
        };
        let created = self.client.create_volume(request).await;
        created
            .map(drop)
            .map_err(|error| failure("create a volume", error))
    }

    /// One that stays does no harm, and `bench clean` finds it by its label.
    async fn discard(&self, name: &str) {
        let _ = self
            .client
            .remove_volume(name, None::<RemoveVolumeOptions>)
            .await;
    }

    /// The API writes to a volume only through a container. This one is never started.
    pub async fn fill(
        &self,
        volume: &str,
        write_tar: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
        spec: &ContainerSpec,
    ) -> Result<(), EngineError> {
        let body = ContainerCreateBody {
            image: Some(spec.image.id.clone()),
            entrypoint: Some(vec![FILL_DIR.to_owned()]),
            labels: Some(labels(spec)),
            host_config: Some(HostConfig {
                mounts: Some(vec![mount(volume.to_owned(), FILL_DIR, false)]),
                network_mode: Some("none".to_owned()),
                ..Default::default()
            }),
            ..Default::default()
        };
        let holder = self
            .client
            .create_container(Some(unnamed(spec)), body)
            .await;
        let holder = holder.map_err(|error| failure("create a container", error))?;
        let copied = self.copy(&holder.id, write_tar).await;
        let removed = remove(&self.client, &holder.id).await;
        copied.and(removed)
    }

    async fn copy(
        &self,
        holder: &str,
        write_tar: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
    ) -> Result<(), EngineError> {
        let (reader, writer) = tokio::io::duplex(BUFFER_BYTES);
        let mut writer = io::BufWriter::with_capacity(BUFFER_BYTES, SyncIoBridge::new(writer));
        let packing = tokio::task::spawn_blocking(move || write_tar(&mut writer));
        let options = UploadToContainerOptions {
            path: FILL_DIR.to_owned(),
            ..Default::default()
        };
        let body = bollard::body_try_stream(ReaderStream::with_capacity(reader, BUFFER_BYTES));
        let client = self.client.clone().with_timeout(FILL_TIMEOUT);
        let sent = client
            .upload_to_container(holder, Some(options), body)
            .await;
        sent.map_err(|error| failure("copy files to the engine", error))?;
        // An archive that ends early can look whole to the engine.
        match packing.await.unwrap_or_else(|error| Err(error.into())) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(
                EngineError::Unavailable(format!("cannot copy files to the engine: {error}")),
            ),
            _ => Ok(()),
        }
    }
}

fn volume_labels() -> HashMap<String, String> {
    HashMap::from([(OWNER_LABEL.to_owned(), "volume".to_owned())])
}

fn mount(volume: String, target: &str, is_read_only: bool) -> Mount {
    Mount {
        typ: Some(MountType::VOLUME),
        source: Some(volume),
        target: Some(target.to_owned()),
        read_only: Some(is_read_only),
        volume_options: Some(MountVolumeOptions {
            no_copy: Some(true),
            labels: Some(volume_labels()),
            ..Default::default()
        }),
        ..Default::default()
    }
}
