//! The digest by which a result names the exact task that it came from.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use ignore::gitignore::GitignoreBuilder;
use sha2::{Digest, Sha256};

use super::discover::is_job_output;
use super::ignored::Ignored;
use super::{FILES, PARTS, Task, file_digest};
use crate::input;
use crate::problem::Problem;
use crate::text::sha256;

const MAX_ENTRIES: usize = 2_000_000;
const MAX_DEPTH: usize = 256;
/// What Harbor leaves out of a package whose task has no .gitignore.
const UNPUBLISHED: &str = "__pycache__/\n*.pyc\n.DS_Store\n*.swp\n*.swo\n*~";

impl Task {
    /// Harbor's `task_checksum` of the directory as it is now.
    ///
    /// Job output inside the task is left out, or running a task from its own directory would
    /// change it.
    pub fn checksum(&self) -> io::Result<String> {
        self.read_all().map(|(checksum, _)| checksum)
    }

    /// The checksum, and the digest by which Harbor's `lock.json` and its Hub know the task.
    pub fn checksum_and_digest(&self) -> io::Result<(String, String)> {
        let (checksum, files) = self.read_all()?;
        let mut rules = GitignoreBuilder::new(".");
        let own = fs::read(self.dir.join(".gitignore")).ok();
        for line in own
            .as_deref()
            .map_or(UNPUBLISHED.into(), input::lossy_text)
            .lines()
        {
            // Git passes over a pattern that it cannot read, too.
            _ = rules.add_line(None, line);
        }
        let rules = rules.build().map_err(io::Error::other)?;
        let published = files.into_iter().filter_map(|(path, digest)| {
            let below = path.strip_prefix(&self.dir).ok()?;
            let has_meaning = FILES
                .iter()
                .chain(&["README.md"])
                .any(|it| below == Path::new(it))
                || PARTS.iter().any(|part| below.starts_with(part));
            let mut folders = below
                .ancestors()
                .skip(1)
                .filter(|dir| dir.iter().count() > 1);
            let is_linked = folders.any(|dir| self.dir.join(dir).is_symlink());
            let is_ignored = rules.matched_path_or_any_parents(below, false).is_ignore();
            (has_meaning && !is_linked && !is_ignored).then(|| (below.to_owned(), digest))
        });
        Ok((checksum, content_digest(published.collect())))
    }

    fn read_all(&self) -> io::Result<(String, Vec<(PathBuf, String)>)> {
        let mut walk = Walk::new(&self.layout.ignored, Vec::new());
        let checksum = walk.directory(&self.dir)?.unwrap_or_else(|| sha256(b""));
        Ok((checksum, walk.files))
    }

    /// A digest of what the agent is given: all but the tests and their settings.
    pub fn agent_checksum(&self) -> io::Result<String> {
        let unreadable = |problem: Problem| io::Error::other(problem.to_string());
        let text = input::read_text(&self.dir.join(super::CONFIG_FILE)).map_err(unreadable)?;
        let mut settings: toml::Table = toml::from_str(&text).map_err(io::Error::other)?;
        settings.retain(|key, _| !["verifier", "solution", "metadata"].contains(&key));
        let mut parts = vec![settings.to_string()];
        for stage in self.stages() {
            parts.push(stage.instruction().map_err(unreadable)?);
        }
        let mut walk = Walk::new(&self.layout.ignored, vec![self.dir.canonicalize()?]);
        parts.extend(walk.content(&self.dir.join("environment"))?);
        Ok(sha256(parts.join("\0").as_bytes()))
    }

    /// False only if the checksum is surely what it was then. Reads no file's content.
    pub fn was_touched_since(&self, time: jiff::Timestamp) -> bool {
        // File systems keep coarser times than the clock does.
        let since = time.as_second() - 2;
        let is_untouched = |entry: walkdir::DirEntry| {
            fs::metadata(entry.path()).is_ok_and(|metadata| {
                // This walk does not enter a linked folder, and that of the checksum does.
                let is_unseen = entry.depth() > 0 && entry.path_is_symlink() && metadata.is_dir();
                metadata.ctime() < since && !is_unseen
            })
        };
        !walkdir::WalkDir::new(&self.dir)
            .into_iter()
            .all(|entry| entry.is_ok_and(is_untouched))
    }
}

struct Walk<'a> {
    ignored: &'a Ignored,
    /// The real paths of the directories that are being read.
    open: Vec<PathBuf>,
    entries: usize,
    /// Those that were read, each with its digest.
    files: Vec<(PathBuf, String)>,
}

impl<'a> Walk<'a> {
    fn new(ignored: &'a Ignored, open: Vec<PathBuf>) -> Self {
        Self {
            ignored,
            open,
            entries: 0,
            files: Vec::new(),
        }
    }

    /// `None` for a directory with no file below it.
    fn directory(&mut self, dir: &Path) -> io::Result<Option<String>> {
        let is_task = self.open.is_empty();
        self.open.push(dir.canonicalize()?);
        let mut records = Vec::new();
        for entry in fs::read_dir(dir).map_err(|error| at(dir, error))? {
            let entry = entry?;
            let (path, name) = (entry.path(), entry.file_name());
            self.entries += 1;
            if self.entries > MAX_ENTRIES || self.open.len() > MAX_DEPTH {
                let limits = format!("more than {MAX_ENTRIES} files or {MAX_DEPTH} levels");
                return Err(at(&path, io::Error::other(limits)));
            }
            let is_part = PARTS.iter().any(|part| name == *part);
            if self.ignored.excludes(&path) || (is_task && !is_part && holds_jobs(&path)) {
                continue;
            }
            if let Some(content) = self.content(&path)? {
                records.push([content.as_bytes(), b"\0name:", name.as_bytes()].concat());
            }
        }
        self.open.pop();
        records.sort();
        Ok((!records.is_empty()).then(|| sha256(records.join(&b"\0\0"[..]))))
    }

    fn content(&mut self, path: &Path) -> io::Result<Option<String>> {
        if path.is_file() {
            let hash = file_digest(path).map_err(|error| at(path, error))?;
            self.files.push((path.to_owned(), hash.clone()));
            return Ok(Some(format!("data:{hash}")));
        }
        if path.is_dir() {
            let real = path.canonicalize()?;
            if !self.open.iter().any(|open| open.starts_with(&real)) {
                return Ok(self.directory(path)?.map(|hash| format!("dirhash:{hash}")));
            }
        }
        // A link that leads nowhere on the host, or in a circle, may still work in the image.
        let target = fs::read_link(path).ok();
        Ok(target.map(|target| format!("link:{}", sha256(target.as_os_str().as_bytes()))))
    }
}

fn holds_jobs(dir: &Path) -> bool {
    fs::read_dir(dir).is_ok_and(|children| {
        dir.ends_with("jobs") || children.flatten().any(|job| is_job_output(&job.path()))
    })
}

/// Harbor's content hash of a package. `files` are relative paths, each with its digest.
pub fn content_digest(mut files: Vec<(PathBuf, String)>) -> String {
    files.sort_by(|(a, _), (b, _)| a.as_os_str().cmp(b.as_os_str()));
    let mut hasher = Sha256::new();
    for (path, digest) in files {
        hasher.update([path.as_os_str().as_bytes(), b"\0", digest.as_bytes(), b"\n"].concat());
    }
    hex::encode(hasher.finalize())
}

fn at(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
