//! Linux packages may hold names that differ only in letter case. macOS's disk takes them for one.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use flate2::read::GzDecoder;
use unicode_normalization::UnicodeNormalization;
use walkdir::WalkDir;

use super::bundle::unwritable;
use crate::problem::Problem;

/// Whether the disk that holds `dir` ignores letter case.
pub fn is_ignored(dir: &Path) -> io::Result<bool> {
    let probe = tempfile::tempdir_in(dir)?;
    File::create(probe.path().join("a"))?;
    fs::exists(probe.path().join("A"))
}

/// Whether `root` holds `path` in just this spelling.
pub fn is_spelled_so(root: &Path, path: &Path) -> bool {
    path.ancestors().all(|path| {
        let Some((dir, name)) = path.parent().zip(path.file_name()) else {
            return true;
        };
        let mut entries = fs::read_dir(root.join(dir)).into_iter().flatten().flatten();
        entries.any(|entry| entry.file_name() == name)
    })
}

/// The paths that such a disk holds, each in the spelling that came first.
#[derive(Default)]
pub struct Spellings(HashMap<String, PathBuf>);

impl Spellings {
    /// Adds a path with its parents, or returns the other spelling that is in the way of one.
    pub fn add(&mut self, path: &Path) -> Result<(), PathBuf> {
        let mut so_far = PathBuf::new();
        for part in path.components() {
            match part {
                Component::Normal(name) => so_far.push(name),
                Component::ParentDir => _ = so_far.pop(),
                _ => continue,
            }
            let name = so_far.to_string_lossy();
            let folded = name.nfd().flat_map(char::to_lowercase).collect();
            let first = self.0.entry(folded).or_insert_with(|| so_far.clone());
            if *first != so_far {
                return Err(first.clone());
            }
        }
        Ok(())
    }

    fn demand(&mut self, path: &Path) -> Result<(), Problem> {
        self.add(path).map_err(|first| {
            Problem::new(
                format!(
                    "this agent's packages hold both {} and {}, and the cache's disk ignores letter case",
                    first.display(),
                    path.display()
                ),
                "Set BENCH_CACHE_DIR to a disk that does not. On macOS, Disk Utility adds a volume \
                 of the format \"APFS (Case-sensitive)\".",
            )
        })
    }
}

/// uv and npm overwrite one spelling with another and say nothing. This holds what is in `root`
/// against what they meant to install there.
pub fn check_installed(root: &Path, npm_cache: &Path) -> Result<(), Problem> {
    let (mut spellings, mut meant) = (Spellings::default(), Vec::new());
    for found in WalkDir::new(root).min_depth(1) {
        let found = found.map_err(|error| unwritable(error.into()))?;
        let path = found.path().strip_prefix(root).unwrap_or(found.path());
        spellings.demand(path)?;
        let base = path.ancestors().nth(2).unwrap_or(root);
        if base.ends_with("site-packages") && path.ends_with("RECORD") {
            let listed = recorded(found.path()).map_err(unwritable)?;
            meant.extend(listed.iter().map(|file| base.join(file)));
        } else if path == Path::new("package-lock.json") {
            meant.extend(locked(found.path()).map_err(unwritable)?);
        }
    }
    meant.iter().try_for_each(|path| spellings.demand(path))?;
    for found in WalkDir::new(npm_cache).into_iter().flatten() {
        let mut spellings = Spellings::default();
        // The cache's other files are no tarballs.
        for path in packed(found.path()).unwrap_or_default() {
            spellings.demand(&path)?;
        }
    }
    Ok(())
}

/// The files in a wheel's `RECORD`.
fn recorded(record: &Path) -> io::Result<Vec<PathBuf>> {
    let mut format = csv::ReaderBuilder::new();
    let rows = format.has_headers(false).flexible(true).from_path(record)?;
    let path = |row: csv::Result<csv::StringRecord>| -> io::Result<PathBuf> {
        Ok(row?.get(0).unwrap_or_default().into())
    };
    rows.into_records().map(path).collect()
}

/// The packages' directories in npm's lock file.
fn locked(lock: &Path) -> io::Result<Vec<PathBuf>> {
    let lock: serde_json::Value = serde_json::from_slice(&fs::read(lock)?)?;
    let packages = lock["packages"].as_object().into_iter().flatten();
    Ok(packages.map(|(path, _)| path.into()).collect())
}

fn packed(tarball: &Path) -> io::Result<Vec<PathBuf>> {
    let mut tarball = tar::Archive::new(GzDecoder::new(File::open(tarball)?));
    let mut paths = Vec::new();
    for entry in tarball.entries()? {
        paths.push(entry?.path()?.into_owned());
    }
    Ok(paths)
}
