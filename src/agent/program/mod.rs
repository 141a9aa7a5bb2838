//! Provides an agent's program: the user's own, the cached one, or one fetched once.

mod bundle;
mod cache;
mod conda;
mod executable;
mod fetch;
pub mod harbor;
mod letter_case;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;

use cache::{Receipt, VersionCache};
use fetch::Clients;

use super::definition::{Definition, ProgramSource};
use super::{Installed, places};
use crate::cache::cache_dir;
use crate::problem::Problem;
use crate::record::settings::Arch;
use crate::sandbox::{Libc, Payload};

type Announce<'a> = &'a (dyn Fn(&str) + Sync);

const LATEST: &str = "latest";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Platform {
    pub arch: Arch,
    pub libc: Libc,
}

pub struct Supply {
    agent: String,
    source: ProgramSource,
    wanted: Option<String>,
    binary: Option<PathBuf>,
    cache: Result<PathBuf, Problem>,
    clients: Clients,
    /// Settled by the first platform that asks, for all.
    version: OnceCell<String>,
    provided: Mutex<HashMap<Platform, Arc<OnceCell<Installed>>>>,
}

impl Definition {
    /// The program's name in the cache. Agents share one only if they get it in the same way.
    pub fn cache_name(&self) -> Result<String, Problem> {
        let Some(source) = &self.program else {
            return Ok(self.name.clone());
        };
        let recipe = match &source.bundle {
            Some(bundle) => serde_json::json!(bundle).to_string(),
            None => {
                let mut built_in = Self::built_in()?.into_iter();
                match built_in.find(|other| other.program == self.program) {
                    Some(other) => return Ok(other.name),
                    None => format!("{source:?}"),
                }
            }
        };
        let mut hash = Sha256::new_with_prefix(recipe);
        let projects = source.bundle.iter().flat_map(|it| &it.projects);
        places::hash_files(&mut hash, projects.flatten());
        Ok(format!(
            "{}-{:.8}",
            source.file,
            hex::encode(hash.finalize())
        ))
    }
}

impl Supply {
    pub fn new(
        agent: &str,
        source: &ProgramSource,
        version: Option<&str>,
        binary: Option<&str>,
    ) -> Self {
        Self {
            agent: agent.into(),
            source: source.clone(),
            wanted: version
                .or(source.bundle.as_ref().map(|bundle| bundle.version.as_str()))
                .or(source.version.as_deref().filter(|_| binary.is_none()))
                .map(|typed| typed.to_lowercase().trim_start_matches('v').into()),
            binary: binary.map(PathBuf::from),
            cache: cache_dir(),
            clients: Clients::of_this_machine(),
            version: OnceCell::new(),
            provided: Mutex::default(),
        }
    }

    pub async fn get(
        &self,
        platform: Platform,
        announce: Announce<'_>,
    ) -> Result<Installed, Problem> {
        let cell = (self.provided.lock()).entry(platform).or_default().clone();
        let provide = || async {
            match self
                .binary
                .as_ref()
                .filter(|_| self.source.bundle.is_none())
            {
                Some(binary) => self.users_own(binary, platform).await,
                None => self.packaged(platform, announce).await,
            }
        };
        cell.get_or_try_init(provide).await.cloned()
    }

    async fn users_own(&self, binary: &Path, platform: Platform) -> Result<Installed, Problem> {
        let (named, marker) = (binary.to_owned(), self.source.version_marker.clone());
        let cache = self.cache.clone().ok();
        let (path, receipt) = off_thread(move || {
            let path =
                (named.canonicalize()).map_err(|error| executable::unreadable(&named, &error))?;
            executable::check(&path, platform)?;
            let receipt = cache::examine_once(cache.as_deref(), &path, &marker);
            let receipt = receipt.map_err(|error| executable::unreadable(&path, &error))?;
            Ok((path, receipt))
        })
        .await?;
        if let Some(wanted) = self.wanted.as_ref().filter(|v| **v != receipt.version) {
            let cause = format!("is version {}, not {wanted}", receipt.version);
            return Err(Problem::new(cause, "Drop --ak version or --ak binary.").in_file(binary));
        }
        Ok(self.installed(path, receipt))
    }

    async fn packaged(
        &self,
        platform: Platform,
        announce: Announce<'_>,
    ) -> Result<Installed, Problem> {
        let cache = self.cache.as_ref().map_err(Problem::clone)?;
        let file = match self.source.bundle {
            Some(_) => bundle::ARCHIVE,
            None => &self.source.file,
        };
        let versions = VersionCache::new(cache, &self.agent, platform, file);
        let settle = || self.settle_version(&versions, platform, announce);
        let version = self.version.get_or_try_init(settle).await?;
        let receipt = match versions.find(version) {
            Some(receipt) => receipt,
            None => {
                self.fill(&versions, platform, Some(version), announce)
                    .await?
            }
        };
        if receipt.version != *version {
            return Err(Problem::new(
                format!(
                    "{} {version} is wanted, but the package holds {}",
                    self.agent, receipt.version
                ),
                "Only npm can fetch a chosen version, since pip's package is numbered otherwise. \
                 Give --ak version=latest, or name a build with --ak binary=PATH.",
            ));
        }
        Ok(self.installed(versions.program(version), receipt))
    }

    async fn settle_version(
        &self,
        versions: &VersionCache,
        platform: Platform,
        announce: Announce<'_>,
    ) -> Result<String, Problem> {
        let known = match self.wanted.as_deref() {
            None => versions.newest().map(|receipt| receipt.version),
            Some(LATEST) if self.source.bundle.is_none() => {
                self.clients.latest(&self.source, platform).await?
            }
            Some(version) if version_order(version).is_some() => Some(version.to_owned()),
            Some(other) => {
                return Err(Problem::new(
                    format!("--ak version: {other:?} does not name one version"),
                    match self.source.bundle {
                        Some(_) => "Give all three numbers, as in 1.2.3.",
                        None => "Give all three numbers, as in 2.1.358, or latest.",
                    },
                ));
            }
        };
        match known {
            Some(version) => Ok(version),
            None => Ok(self.fill(versions, platform, None, announce).await?.version),
        }
    }

    /// Fetches `version`, or the latest, unless another process did so while this one waited.
    async fn fill(
        &self,
        versions: &VersionCache,
        platform: Platform,
        version: Option<&str>,
        announce: Announce<'_>,
    ) -> Result<Receipt, Problem> {
        let what = format!(
            "{} {} for {platform}",
            self.agent,
            version.unwrap_or(LATEST)
        );
        let waiting = || {
            announce(&format!(
                "Waiting for another run that fetches {}",
                self.agent
            ))
        };
        let filling = versions.begin_fill(waiting).await?;
        let arrived = match version {
            Some(version) => versions.find(version),
            None => versions.newest().filter(|_| self.wanted.is_none()),
        };
        if let Some(receipt) = arrived {
            return Ok(receipt);
        }
        announce(&format!("Fetching {what} into the cache"));
        if let Some((bundle, version)) = self.source.bundle.as_ref().zip(version) {
            let maker = bundle::Maker {
                clients: &self.clients,
                bundle,
                platform,
                version,
                scratch: filling.scratch(),
            };
            let set_aside = maker.install(&self.source.file).await?;
            let version = version.to_owned();
            return off_thread(move || {
                let archive = filling.program();
                bundle::pack(filling.scratch(), &set_aside, &archive)?;
                let receipt = executable::examine(&archive, "");
                let receipt = receipt.map_err(|error| executable::unreadable(&archive, &error))?;
                let receipt = Receipt { version, ..receipt };
                filling.commit(&receipt)?;
                Ok(receipt)
            })
            .await;
        }
        let download = self
            .clients
            .download(&self.source, platform, version, filling.scratch());
        let package = download.await?;
        let marker = self.source.version_marker.clone();
        off_thread(move || {
            let program = filling.program();
            let numbered = package.unpack(&program).map_err(|error| {
                Problem::new(
                    format!("cannot unpack {what}: {error}"),
                    "Check that the cache has room for it, then try again.",
                )
            })?;
            executable::check(&program, platform)?;
            let receipt = executable::examine(&program, &marker);
            let mut receipt = receipt.map_err(|error| executable::unreadable(&program, &error))?;
            receipt.version = numbered.unwrap_or(receipt.version);
            if version_order(&receipt.version).is_none() {
                return Err(Problem::new(
                    format!("cannot tell which version the package of {what} holds"),
                    "Install npm, or name a build with --ak binary=PATH.",
                ));
            }
            filling.commit(&receipt)?;
            Ok(receipt)
        })
        .await
    }

    fn installed(&self, path: PathBuf, receipt: Receipt) -> Installed {
        let is_bundle = self.source.bundle.is_some();
        Installed {
            version: receipt.version,
            payload: Payload {
                name: self.agent.clone(),
                digest: receipt.digest,
                files: Vec::from_iter(
                    (!is_bundle).then(|| (self.source.file.clone(), path.clone())),
                ),
                archive: is_bundle.then_some(path),
                mount_at: is_bundle.then(|| bundle::MOUNT_POINT.to_owned()),
            },
        }
    }
}

pub fn is_version(text: &str) -> bool {
    version_order(text).is_some()
}

/// The sort key of `1.2.3` or `1.2.3-rc.1`. None for anything else, so that a version is safe as a
/// directory's name and is never a range or an address to npm.
fn version_order(version: &str) -> Option<([u64; 3], bool)> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '.' || c == '-';
    let release = version.split('-').next()?;
    let numbers: Option<Vec<u64>> = release.split('.').map(|part| part.parse().ok()).collect();
    let key = (numbers?.try_into().ok()?, release == version);
    (version.len() <= 64 && version.chars().all(is_plain)).then_some(key)
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    tokio::task::spawn_blocking(work).await.map_err(|error| {
        Problem::new(
            format!("preparing the agent's program failed: {error}"),
            "Try again.",
        )
    })?
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", arch_name(self.arch), libc_name(self.libc))
    }
}

fn libc_name(libc: Libc) -> &'static str {
    match libc {
        Libc::Glibc => "glibc",
        Libc::Musl => "musl",
    }
}

fn arch_name(arch: Arch) -> &'static str {
    match arch {
        Arch::X86_64 => "x86_64",
        Arch::Aarch64 => "aarch64",
    }
}
