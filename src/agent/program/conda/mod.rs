//! Makes environments of conda-forge's packages, with micromamba.

mod micromamba;
#[cfg(test)]
mod tests;
mod unpack;

use std::path::{Path, PathBuf};

use serde::Deserialize;
use walkdir::WalkDir;

use super::bundle::{GLIBC, unwritable};
use super::cache::{Receipt, VersionCache};
use super::fetch::Clients;
use super::{letter_case, off_thread};
use crate::problem::Problem;
use crate::tree::Entry;

/// With `--quiet` it would not say why it failed.
const CREATE: &str = "create --yes --override-channels --channel conda-forge --no-pyc";
/// It brings npm, to a machine that has none.
const NODE_VERSION: &str = "22";

pub struct Environment<'a> {
    /// Where its files are written.
    pub dir: &'a Path,
    /// Where its programs will find them.
    pub prefix: &'a Path,
    /// Such as `linux-64`. None for this machine's.
    pub platform: Option<&'a str>,
    pub packages: &'a [String],
}

#[derive(Deserialize)]
struct Solution {
    actions: Actions,
}

#[derive(Deserialize)]
struct Actions {
    #[serde(rename = "LINK")]
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    #[serde(rename = "fn")]
    file: String,
    python_site_packages_path: Option<String>,
}

impl Environment<'_> {
    /// Returns the files that the disk cannot hold beside the others, by their paths from `dir`.
    pub async fn create(&self, clients: &Clients, scratch: &Path) -> Result<Vec<Entry>, Problem> {
        let (dir, prefix) = (self.dir.to_string_lossy(), self.prefix.to_string_lossy());
        let mut args = Vec::from_iter(CREATE.split(' '));
        args.extend(self.platform.into_iter().flat_map(|it| ["--platform", it]));
        args.extend(self.packages.iter().map(String::as_str));
        let mut env = Vec::from_iter(self.platform.map(|_| ("CONDA_OVERRIDE_GLIBC", GLIBC)));

        // On macOS, micromamba's own cache ignores case wherever bench's is. Packages that were
        // made for macOS are safe there.
        let could_lose_files = if cfg!(target_os = "macos") {
            self.platform.is_some()
        } else {
            letter_case::is_ignored(scratch).map_err(unwritable)?
        };
        if !could_lose_files {
            args.extend(["--prefix", &*dir, "--relocate-prefix", &*prefix]);
            micromamba::run(clients, &args, scratch, &env).await?;
            return Ok(Vec::new());
        }

        // In a cache of its own, micromamba has to leave each archive.
        let (downloads, unused) = (scratch.join("conda-downloads"), scratch.join("conda-empty"));
        let places = [&downloads, &unused].map(|path| path.to_string_lossy().into_owned());
        env.push(("CONDA_PKGS_DIRS", places[0].as_str()));
        args.extend(["--prefix", places[1].as_str(), "--download-only", "--json"]);
        let answer = micromamba::run(clients, &args, scratch, &env).await;
        _ = std::fs::remove_dir_all(&unused);
        if answer.is_err() {
            // Only without `--json` does it print its errors as errors.
            micromamba::run(clients, &args[..args.len() - 1], scratch, &env).await?;
        }
        let answer = answer?;
        let solution: Solution = serde_json::from_str(&answer).map_err(|error| {
            Problem::new(
                format!("micromamba's list of packages cannot be read: {error}"),
                "Update micromamba, or take it off your PATH so that bench fetches its own.",
            )
        })?;
        let mut unpacker = unpack::Unpacker::new(self.dir, &prefix);
        off_thread(move || {
            let packages = solution.actions.packages;
            if let Some(python) = packages.iter().find(|package| package.name == "python") {
                unpacker.use_python(&python.version, python.python_site_packages_path.clone());
            }
            for package in &packages {
                let archive = downloaded(&downloads, &package.file);
                let unpacked = archive.and_then(|archive| unpacker.add(&archive));
                unpacked.map_err(|error| {
                    Problem::new(
                        format!("cannot unpack {}: {error}", package.file),
                        "Check that the cache has room for it, then try again.",
                    )
                })?;
            }
            Ok(unpacker.finish())
        })
        .await
    }
}

/// The layout of micromamba's cache depends on its version.
fn downloaded(cache: &Path, file: &str) -> std::io::Result<PathBuf> {
    let is_unpacked = |dir: &Path| dir.join("info/index.json").exists();
    (WalkDir::new(cache).into_iter())
        .filter_entry(|found| !is_unpacked(found.path()))
        .flatten()
        .find(|found| found.file_name() == file)
        .map(|found| found.into_path())
        .ok_or_else(|| std::io::Error::other("micromamba did not download it"))
}

/// The directory with bench's own `node` and `npm`. None where bench may fetch nothing.
pub async fn node_programs(clients: &Clients) -> Result<Option<PathBuf>, Problem> {
    let Some(tools) = clients.own_tools() else {
        return Ok(None);
    };
    let versions = VersionCache::at(tools.join("nodejs"), "bin/node");
    let mut programs = versions.program(NODE_VERSION);
    programs.pop();
    if versions.find(NODE_VERSION).is_some() {
        return Ok(Some(programs));
    }
    let filling = versions.begin_fill(|| {}).await?;
    if versions.find(NODE_VERSION).is_none() {
        let (node, package) = (filling.program(), format!("nodejs={NODE_VERSION}"));
        let environment = Environment {
            dir: node.ancestors().nth(2).unwrap_or(&node),
            prefix: programs.parent().unwrap_or(&programs),
            platform: None,
            packages: std::slice::from_ref(&package),
        };
        environment.create(clients, filling.scratch()).await?;
        filling.commit(&Receipt {
            version: NODE_VERSION.into(),
            digest: crate::text::sha256(package),
            size: node.metadata().map_err(unwritable)?.len(),
        })?;
    }
    Ok(Some(programs))
}
