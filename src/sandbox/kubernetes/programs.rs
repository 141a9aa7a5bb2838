//! Makes the small image from which a pod's init container copies the guest and the agent's program.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::registry::{Blob, OCI_MANIFEST, Repository, digest_of};
use crate::sandbox::guest_program::{GuestProgram, NOGROUP};
use crate::sandbox::image::log::Log;
use crate::sandbox::image::once::OncePerKey;
use crate::sandbox::stream::pod::PROGRAMS_SOURCE;
use crate::sandbox::{Arch, EngineError, ImageError, Payload, roots_header};
use crate::text::sha256;

/// No payload can have this name.
pub const GUEST_DIR: &str = ".guest";

type Archive<'a> = tar::Builder<&'a mut dyn Write>;

pub struct Programs {
    repository: Arc<Repository>,
    arch: Arch,
    guest: GuestProgram,
    /// For each tag, the reference by digest.
    pushed: Arc<OncePerKey<String, String>>,
}

struct Layer {
    blob: Blob,
    /// That of the archive before it was compressed.
    content_digest: String,
}

impl Programs {
    pub fn new(repository: Arc<Repository>, arch: Arch, guest: GuestProgram) -> Self {
        Self {
            repository,
            arch,
            guest,
            pushed: Arc::default(),
        }
    }

    /// Its tag names its content, so it is pushed once, whoever asks.
    pub async fn image(self: &Arc<Self>, payloads: &[Payload]) -> Result<String, ImageError> {
        let payloads = Vec::from_iter(payloads.iter().filter(|it| !it.is_empty()).cloned());
        let content = payloads
            .iter()
            .map(|it| format!(" {}={}", it.name, it.digest));
        let content = self.guest.digest.clone() + &String::from_iter(content);
        let tag = format!("programs-{:.32}", sha256(content));
        let (this, key) = (self.clone(), tag.clone());
        let push = |log: Arc<Log>| async move {
            match this.repository.image(&tag, this.arch, &log).await? {
                Some((published, _)) => Ok(published.reference),
                None => this.push(payloads, &tag, &log).await,
            }
        };
        self.pushed.join(key, Box::new(|_| {}), push).await
    }

    async fn push(
        self: &Arc<Self>,
        payloads: Vec<Payload>,
        tag: &str,
        log: &Log,
    ) -> Result<String, ImageError> {
        let (this, arch) = (self.clone(), self.arch.image_name());
        let pack = move || {
            let mut layers = vec![layer(|archive| add_guest(archive, &this.guest))?];
            for payload in &payloads {
                layers.push(layer(|archive| add_payload(archive, payload))?);
            }
            let digests = Vec::from_iter(layers.iter().map(|layer| &layer.content_digest));
            let config = json!({
                "architecture": arch,
                "os": "linux",
                "config": {},
                "rootfs": {"type": "layers", "diff_ids": digests},
            });
            let config = blob(|file| Ok(serde_json::to_writer(file, &config)?))?;
            io::Result::Ok((config, layers))
        };
        let packed = tokio::task::spawn_blocking(pack).await;
        let (config, layers) =
            (packed.unwrap_or_else(|error| Err(error.into()))).map_err(|error| {
                EngineError::Unavailable(format!("cannot pack the agent's program: {error}"))
            })?;

        let entry = |kind: &str, blob: &Blob| {
            let kind = format!("application/vnd.oci.image.{kind}");
            json!({"mediaType": kind, "digest": blob.digest, "size": blob.size})
        };
        let blobs = Vec::from_iter(layers.into_iter().map(|layer| layer.blob));
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": OCI_MANIFEST,
            "config": entry("config.v1+json", &config),
            "layers": Vec::from_iter(blobs.iter().map(|blob| entry("layer.v1.tar+gzip", blob))),
        });
        for blob in blobs.iter().chain([&config]) {
            self.repository.push_blob(blob, log).await?;
        }
        (self
            .repository
            .push_manifest(tag, manifest.to_string(), log))
        .await
    }
}

/// Counts and hashes what passes through it.
pub struct Hashing<W> {
    inner: W,
    pub hash: Sha256,
    size: u64,
}

impl<W: Write> Hashing<W> {
    pub fn new(inner: W) -> Self {
        Self {
            inner,
            hash: Sha256::new(),
            size: 0,
        }
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(bytes)?;
        self.hash.update(&bytes[..count]);
        self.size += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

fn blob(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Blob> {
    let (file, path) = NamedTempFile::with_prefix("bench-layer-")?.into_parts();
    let mut out = Hashing::new(BufWriter::new(file));
    write(&mut out)?;
    out.flush()?;
    Ok(Blob {
        path,
        digest: digest_of(out.hash),
        size: out.size,
    })
}

fn layer(fill: impl FnOnce(&mut Archive) -> io::Result<()>) -> io::Result<Layer> {
    let mut content_digest = String::new();
    let blob = blob(|file| {
        let mut content = Hashing::new(GzEncoder::new(file, Compression::fast()));
        let mut archive = Archive::new(&mut content);
        fill(&mut archive)?;
        archive.into_inner()?;
        content_digest = digest_of(content.hash);
        content.inner.finish().map(drop)
    })?;
    Ok(Layer {
        blob,
        content_digest,
    })
}

fn place(dir: &str, name: impl AsRef<Path>) -> std::path::PathBuf {
    let dir = Path::new(PROGRAMS_SOURCE.trim_start_matches('/')).join(dir);
    dir.join(name).components().collect()
}

fn add_guest(archive: &mut Archive, guest: &GuestProgram) -> io::Result<()> {
    let mut header = roots_header(0o2755, guest.bytes.len() as u64);
    header.set_gid(NOGROUP);
    archive.append_data(&mut header, place(GUEST_DIR, "guest"), &guest.bytes[..])
}

fn add_payload(archive: &mut Archive, payload: &Payload) -> io::Result<()> {
    let open = |path: &Path| {
        File::open(path).map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
    };
    for (name, path) in &payload.files {
        let file = open(path)?;
        let mut header = roots_header(0o755, file.metadata()?.len());
        archive.append_data(&mut header, place(&payload.name, name), file)?;
    }
    let Some(path) = &payload.archive else {
        return Ok(());
    };
    for entry in tar::Archive::new(io::BufReader::new(open(path)?)).entries()? {
        let entry = entry?;
        let (mut header, path) = (entry.header().clone(), place(&payload.name, entry.path()?));
        match entry.link_name()?.map(|target| target.into_owned()) {
            Some(target) => archive.append_link(&mut header, path, target)?,
            None => archive.append_data(&mut header, path, entry)?,
        }
    }
    Ok(())
}
