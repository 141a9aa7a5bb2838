//! Installs conda packages from their archives, where micromamba would lose files to a disk that
//! ignores letter case. A file whose name is taken in another spelling is kept in memory.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use bzip2::read::MultiBzDecoder;
use memchr::memmem;
use serde::Deserialize;
use serde_json::Value;

use crate::agent::program::letter_case::Spellings;
use crate::tree::{Content, Entry};

/// `info/paths.json`.
#[derive(Deserialize)]
struct Manifest {
    paths: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    #[serde(rename = "_path")]
    path: PathBuf,
    /// The prefix that the file was built for.
    prefix_placeholder: Option<String>,
    file_mode: Option<String>,
}

struct Python {
    program: String,
    site_packages: PathBuf,
}

pub struct Unpacker {
    dir: PathBuf,
    prefix: String,
    python: Option<Python>,
    spellings: Spellings,
    set_aside: BTreeMap<PathBuf, Entry>,
}

impl Unpacker {
    pub fn new(dir: &Path, prefix: &str) -> Self {
        Self {
            dir: dir.into(),
            prefix: prefix.into(),
            python: None,
            spellings: Spellings::default(),
            set_aside: BTreeMap::new(),
        }
    }

    /// The Python that gets the packages that fit any.
    pub fn use_python(&mut self, version: &str, site_packages: Option<String>) {
        let name = format!(
            "python{}",
            Vec::from_iter(version.split('.').take(2)).join(".")
        );
        let usual = || format!("lib/{name}/site-packages");
        self.python = Some(Python {
            program: format!("{}/bin/{name}", self.prefix),
            site_packages: site_packages.unwrap_or_else(usual).into(),
        });
    }

    pub fn finish(self) -> Vec<Entry> {
        self.set_aside.into_values().collect()
    }

    pub fn add(&mut self, archive: &Path) -> io::Result<()> {
        fs::create_dir_all(&self.dir)?;
        let (mut manifest, mut link) = (None::<Manifest>, Value::Null);
        read_part(archive, "info-", &mut |path, entry| {
            if path == Path::new("info/paths.json") {
                manifest = Some(serde_json::from_reader(BufReader::new(entry))?);
            } else if path == Path::new("info/link.json") {
                link = serde_json::from_reader(BufReader::new(entry))?;
            }
            Ok(())
        })?;
        let manifest = manifest.ok_or_else(|| io::Error::other("it has no info/paths.json"))?;
        let listed: HashMap<&Path, &Listed> =
            (manifest.paths.iter().map(|file| (&*file.path, file))).collect();
        let fits_any_python = link["noarch"]["type"] == "python";
        read_part(archive, "pkg-", &mut |path, entry| match listed.get(path) {
            Some(file) => self.add_file(file, entry, fits_any_python),
            None => Ok(()),
        })?;
        let commands = link["noarch"]["entry_points"].as_array().into_iter();
        (commands.flatten().filter_map(Value::as_str)).try_for_each(|it| self.add_command(it))
    }

    fn add_file(&mut self, file: &Listed, entry: &mut Member, is_python: bool) -> io::Result<()> {
        let path = self.place_of(&file.path, is_python);
        let (kind, mode) = (entry.header().entry_type(), entry.header().mode()? & 0o777);
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        if kind.is_dir() {
            return self.put(path, 0o755, Content::Directory);
        }
        if kind.is_symlink() {
            return self.put(path, 0o777, Content::Link(target));
        }
        let mut bytes = Vec::new();
        if kind.is_hard_link() {
            bytes = self.read_back(&self.place_of(&target, is_python))?;
        }
        entry.read_to_end(&mut bytes)?;
        if let Some(old) = file.prefix_placeholder.as_ref().filter(|it| !it.is_empty()) {
            let is_binary = file.file_mode.as_deref() == Some("binary");
            bytes = relocate(&bytes, old.as_bytes(), self.prefix.as_bytes(), is_binary)?;
        }
        self.put(path, mode, Content::Bytes(bytes))
    }

    fn place_of(&self, path: &Path, is_python: bool) -> PathBuf {
        let Some(python) = self.python.as_ref().filter(|_| is_python) else {
            return path.into();
        };
        let moved = |from: &str, to: &Path| Some(to.join(path.strip_prefix(from).ok()?));
        moved("site-packages", &python.site_packages)
            .or_else(|| moved("python-scripts", Path::new("bin")))
            .unwrap_or_else(|| path.into())
    }

    /// From `name = module:function`.
    fn add_command(&mut self, declared: &str) -> io::Result<()> {
        let parts = (declared.split_once('='))
            .and_then(|(name, target)| Some((name.trim(), target.trim().split_once(':')?)));
        let Some(((name, (module, function)), python)) = parts.zip(self.python.as_ref()) else {
            return Err(io::Error::other(format!(
                "its command {declared:?} cannot be made"
            )));
        };
        let (python, first) = (&python.program, function.split('.').next());
        let script = format!(
            "#!{python}\nimport sys\nfrom {module} import {}\n\
             if __name__ == '__main__':\n    sys.exit({function}())\n",
            first.unwrap_or(function)
        );
        let path = Path::new("bin").join(name);
        self.put(path, 0o755, Content::Bytes(script.into_bytes()))
    }

    fn read_back(&self, path: &Path) -> io::Result<Vec<u8>> {
        if let Some(Content::Bytes(bytes)) = self.set_aside.get(path).map(|it| &it.content) {
            return Ok(bytes.clone());
        }
        let place = self.dir.join(path);
        self.check_inside(&place)?;
        fs::read(place)
    }

    /// A later package's file replaces an earlier one's.
    fn put(&mut self, path: PathBuf, mode: u32, content: Content) -> io::Result<()> {
        if !(path.components()).all(|part| matches!(part, Component::Normal(_))) {
            return Err(outside(&path));
        }
        if self.spellings.add(&path).is_err() {
            let entry = Entry {
                path: path.clone(),
                mode,
                content,
            };
            self.set_aside.insert(path, entry);
            return Ok(());
        }
        let place = self.dir.join(path);
        let parent = place.parent().unwrap_or(&self.dir);
        let existing = parent.ancestors().find(|dir| dir.exists());
        self.check_inside(existing.unwrap_or(parent))?;
        fs::create_dir_all(parent)?;
        if place.symlink_metadata().is_ok_and(|old| !old.is_dir()) {
            fs::remove_file(&place)?;
        }
        match content {
            Content::Link(target) => symlink(target, place),
            Content::Bytes(bytes) => {
                fs::write(&place, bytes)?;
                fs::set_permissions(place, fs::Permissions::from_mode(mode | 0o600))
            }
            Content::Directory | Content::File(_) => fs::create_dir_all(place),
        }
    }

    /// A package's link could lead anywhere on this machine.
    fn check_inside(&self, place: &Path) -> io::Result<()> {
        match place.canonicalize()?.starts_with(self.dir.canonicalize()?) {
            true => Ok(()),
            false => Err(outside(place)),
        }
    }
}

fn outside(path: &Path) -> io::Error {
    io::Error::other(format!("{} leads out of the environment", path.display()))
}

type Member<'a, 'b> = tar::Entry<'a, Box<dyn Read + 'b>>;
type Visit<'a> = &'a mut dyn FnMut(&Path, &mut Member) -> io::Result<()>;

/// A `.conda` is a zip of two tarballs, whose names start with `info-` and `pkg-`. The older
/// `.tar.bz2` has both in one.
fn read_part(archive: &Path, start: &str, visit: Visit) -> io::Result<()> {
    let file = BufReader::new(File::open(archive)?);
    if archive.extension().is_some_and(|it| it == "bz2") {
        return read_tarball(Box::new(MultiBzDecoder::new(file)), visit);
    }
    let mut zip = zip::ZipArchive::new(file)?;
    let name = (zip.file_names().flatten())
        .find(|name| name.starts_with(start))
        .map(|name| name.into_owned())
        .ok_or_else(|| io::Error::other(format!("it has no {start} part")))?;
    let part = zstd::Decoder::new(zip.by_name(&name)?)?;
    read_tarball(Box::new(part), visit)
}

fn read_tarball(tarball: Box<dyn Read + '_>, visit: Visit) -> io::Result<()> {
    let mut tarball = tar::Archive::new(tarball);
    for entry in tarball.entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        visit(path.strip_prefix(".").unwrap_or(&path), &mut entry)?;
    }
    Ok(())
}

/// Puts `new` in the place of `old`. In a binary, each string is then padded to its former length.
pub(super) fn relocate(
    bytes: &[u8],
    old: &[u8],
    new: &[u8],
    is_binary: bool,
) -> io::Result<Vec<u8>> {
    if is_binary && new.len() > old.len() {
        return Err(io::Error::other("the cache's path is too long for it"));
    }
    let (mut result, mut rest) = (Vec::with_capacity(bytes.len()), bytes);
    while let Some(start) = memmem::find(rest, old) {
        result.extend(&rest[..start]);
        rest = &rest[start..];
        let end = match is_binary {
            true => memchr::memchr(0, &rest[old.len()..]).map_or(rest.len(), |it| old.len() + it),
            false => old.len(),
        };
        let (string, former_end) = (&rest[old.len()..end], result.len() + end);
        result.extend(new);
        if is_binary {
            result.extend(relocate(string, old, new, false)?);
            result.resize(former_end, 0);
        }
        rest = &rest[end..];
    }
    result.extend(rest);
    Ok(result)
}
