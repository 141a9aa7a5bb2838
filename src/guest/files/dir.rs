//! Directories held by descriptor, so that nobody can swap a link into a path that was checked.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata, Permissions, ReadDir};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::executor::share_time;
use crate::gvisor;
use crate::processes::Freeze;
use crate::sys::{O_DIRECTORY, O_NOFOLLOW};

pub const MAX_LINKS: usize = 40;
/// How many directories a removal keeps open. Deeper ones are moved up and removed from there.
const MAX_OPEN_DIRS: usize = 64;
const FROZEN_ATTEMPTS: usize = 3;

/// A user and a group.
pub type Owner = (u32, u32);

pub struct Dir(File);

impl Dir {
    /// Fails if the last part of the path is a link.
    pub fn open(path: &Path) -> io::Result<Self> {
        let flags = O_DIRECTORY | O_NOFOLLOW;
        let open = || File::options().read(true).custom_flags(flags).open(path);
        if !gvisor::is_the_kernel() {
            return open().map(Self);
        }
        // With both flags, gVisor follows the link.
        let named = fs::symlink_metadata(path)?;
        let is_named = |found: Metadata| (found.dev(), found.ino()) == (named.dev(), named.ino());
        match named.is_dir().then(open).transpose()? {
            Some(dir) if is_named(dir.metadata()?) => Ok(Self(dir)),
            _ => Err(ErrorKind::NotADirectory.into()),
        }
    }

    /// A path to the entry `name` that holds while this is open, wherever the directory is moved.
    pub fn at(&self, name: impl AsRef<OsStr>) -> PathBuf {
        PathBuf::from(format!("/proc/self/fd/{}", self.0.as_raw_fd())).join(name.as_ref())
    }

    pub fn entries(&self) -> io::Result<ReadDir> {
        fs::read_dir(self.at("."))
    }

    pub fn let_all_pass(&self) -> io::Result<()> {
        match self.0.metadata()?.mode() {
            mode if mode & 0o111 == 0o111 => Ok(()),
            mode => self.0.set_permissions(Permissions::from_mode(mode | 0o111)),
        }
    }

    /// Puts an empty directory in the place of whatever has that name. A mount point is emptied.
    pub async fn renew(&self, name: &OsStr, owner: Owner, mode: u32) -> io::Result<Self> {
        let make = |path: &Path, is_pinned: bool| {
            if !is_pinned {
                fs::create_dir(path)?;
            }
            Self::open(path)
        };
        let dir = self.replace(name, make).await?;
        set_access(&dir.0, owner, mode)?;
        Ok(dir)
    }

    /// Calls `make`, which must fail if its path exists, and removes what is in its way. The flag
    /// that `make` gets says that a mount holds the path in place.
    pub async fn replace<T>(
        &self,
        name: &OsStr,
        make: impl Fn(&Path, bool) -> io::Result<T>,
    ) -> io::Result<T> {
        let path = self.at(name);
        let attempt = async || make(&path, remove(&path).await?);
        let mut result = attempt().await;
        for _ in 0..FROZEN_ATTEMPTS {
            if result.is_ok() {
                break;
            }
            // A live process may be putting things back.
            let _freeze = Freeze::all();
            result = attempt().await;
        }
        result
    }
}

pub fn set_access(file: &File, (uid, gid): Owner, mode: u32) -> io::Result<()> {
    fchown(file, Some(uid), Some(gid))?;
    file.set_permissions(Permissions::from_mode(mode))
}

/// Removes a file or a tree of any depth. Returns whether a mount has kept part of it in place.
async fn remove(path: &Path) -> io::Result<bool> {
    let mut is_pinned = false;
    let mut settle = |result: io::Result<()>| match result.as_ref().map_err(io::Error::kind) {
        Err(ErrorKind::NotFound) => Ok(()),
        Err(ErrorKind::DirectoryNotEmpty) if is_pinned => Ok(()),
        Err(ErrorKind::ResourceBusy) => {
            is_pinned = true;
            Ok(())
        }
        _ => result,
    };
    let mut open: Vec<(PathBuf, Dir, ReadDir)> = Vec::new();
    let mut moved_up = Vec::new();
    let mut next = Some(path.to_owned());
    loop {
        share_time().await;
        if let Some(path) = next.take() {
            match fs::remove_file(&path) {
                Err(error) if error.kind() != ErrorKind::IsADirectory => settle(Err(error))?,
                Err(_) if open.len() == MAX_OPEN_DIRS => {
                    let place = open[0]
                        .1
                        .at(format!(".deep-{}", fs::symlink_metadata(&path)?.ino()));
                    fs::rename(&path, &place)?;
                    moved_up.push(place);
                }
                Err(_) => {
                    let dir = Dir::open(&path)?;
                    let entries = dir.entries()?;
                    open.push((path, dir, entries));
                }
                Ok(()) => {}
            }
        }
        let is_at_top = open.len() == 1;
        let Some((path, dir, entries)) = open.last_mut() else {
            return Ok(is_pinned);
        };
        next = entries
            .next()
            .transpose()?
            .map(|entry| dir.at(entry.file_name()));
        next = next.or_else(|| moved_up.pop_if(|_| is_at_top));
        if next.is_none() {
            settle(fs::remove_dir(path))?;
            open.pop();
        }
    }
}

/// What came with the image is older than the container, and the time of a change cannot be set.
pub fn is_from_image(found: &Metadata, created: Duration) -> bool {
    super::changed_at(found) < created
}

/// Follows a path from the root. Only links that came with the image are followed.
pub struct Walk {
    pub dir: Dir,
    /// The parts that are left, the next one last.
    ahead: Vec<OsString>,
    created: Duration,
    links: usize,
}

impl Walk {
    pub fn new(path: &Path, created: Duration) -> io::Result<Self> {
        Ok(Self {
            dir: Dir::open(Path::new("/"))?,
            ahead: path.iter().rev().map(OsStr::to_owned).collect(),
            created,
            links: 0,
        })
    }

    /// The next name in `dir` that is no link of the image's. The caller moves `dir` on.
    pub fn next_name(&mut self) -> io::Result<Option<OsString>> {
        while let Some(name) = self.ahead.pop() {
            // A part "/" replaces the whole path here, and so leads back to the root.
            let path = self.dir.at(&name);
            let is_old_link = fs::symlink_metadata(&path)
                .is_ok_and(|found| found.is_symlink() && is_from_image(&found, self.created));
            if !is_old_link {
                return Ok(Some(name));
            }
            self.links += 1;
            if self.links > MAX_LINKS {
                return Err(io::Error::other("its links form a loop"));
            }
            self.ahead
                .extend(fs::read_link(path)?.iter().rev().map(OsStr::to_owned));
        }
        Ok(None)
    }

    pub fn is_at_end(&self) -> bool {
        self.ahead.is_empty()
    }
}
