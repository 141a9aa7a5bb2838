//! A build context: its digest, and the archive that the engine gets.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tar::EntryType;
use tokio_util::sync::CancellationToken;

use super::dockerfile::Dockerfile;
use super::known_contexts::{ContextDigest, Summary};
use crate::input::read_text;
use crate::problem::Problem;
use crate::record::settings::{Arch, ImageMap};
use crate::sandbox::{ContextPin, ImageError, roots_header};
use crate::task::dockerfile::ignore::{IGNORE_FILE, Ignore};
use crate::task::{BuildOptions, known_digest, read_for_digest};

const DOCKERFILE: &str = "Dockerfile";

/// Holds no list of files, so its size does not grow with theirs.
pub struct Context {
    pub dir: PathBuf,
    pub dockerfile: Dockerfile,
    pub options: BuildOptions,
    /// Of the Dockerfile as it is sent, and of each file's path, mode and content.
    pub digest: String,
    ignore: Ignore,
    ignore_file: &'static str,
}

type Archive<'a> = tar::Builder<&'a mut dyn Write>;

/// What a walk does with the content of a file.
enum Pass<'a, 'b> {
    /// Reads nothing, and fails at a file whose digest is not known. It gives only the summary.
    Recall,
    Read,
    /// Adds all but the named files to the archive. It gives only the digest.
    Send(&'a mut Archive<'b>, &'a [&'a str]),
}

/// It blocks. None for a context that cannot be read.
pub fn pin_context(
    dir: &Path,
    options: BuildOptions,
    maps: &[ImageMap],
    arch: Arch,
) -> Option<ContextPin> {
    let never = CancellationToken::new();
    let context = Context::read(dir.to_owned(), options, maps, arch.image_name(), &never);
    let digest = context.ok()?.digest;
    Some(ContextPin { digest, arch })
}

pub fn check_pin(
    read: Result<Context, ImageError>,
    pin: Option<ContextPin>,
) -> Result<Context, ImageError> {
    match (read, pin) {
        (Ok(context), Some(pin)) if context.digest != pin.digest => Err(changed(&context.dir)),
        // It could be read when it was pinned.
        (Err(ImageError::Build(cause)), Some(_)) => Err(ImageError::Changed(cause)),
        (read, _) => read,
    }
}

fn changed(dir: &Path) -> ImageError {
    let remedy = "Restore its files and resume, or start a new job.";
    let problem = Problem::new("changed during the job", remedy);
    ImageError::Changed(problem.in_file(dir).to_string())
}

impl Context {
    /// It may read every file, so it blocks. `arch` is the engine's, as Docker spells it.
    pub fn read(
        dir: PathBuf,
        options: BuildOptions,
        maps: &[ImageMap],
        arch: &str,
        stop: &CancellationToken,
    ) -> Result<Self, ImageError> {
        let path = dir.join(options.dockerfile.as_deref().unwrap_or(DOCKERFILE));
        let text = options
            .inline
            .clone()
            .map_or_else(|| read_text(&path), Ok)?;
        let dockerfile = Dockerfile::parse(&text, &options, maps, arch)
            .map_err(|problem| problem.in_file(path))?;
        let (ignore, ignore_file) = Ignore::of(&dir)?;
        let mut context = Self {
            dir,
            dockerfile,
            options,
            digest: String::new(),
            ignore,
            ignore_file,
        };
        let recalled = context.walk(Pass::Recall, stop).ok();
        context.digest = hex::encode(match recalled.and_then(|(_, summary)| summary.digest()) {
            Some(digest) => digest,
            None => {
                let (digest, summary) = context.walk(Pass::Read, stop)?;
                summary.remember(digest);
                digest
            }
        });
        Ok(context)
    }

    /// Whether a COPY could take the Dockerfile although the ignore file leaves it out.
    pub fn may_leak_dockerfile(&self) -> bool {
        self.ignore.excludes(DOCKERFILE) && self.dockerfile.copies_from_root
    }

    /// Writes the archive. It fails before the last entry if the files no longer match the digest.
    pub fn pack(
        &self,
        out: &mut dyn Write,
        dockerfile: &str,
        for_buildkit: bool,
        stop: &CancellationToken,
    ) -> Result<(), ImageError> {
        // The classic builder drops the Dockerfile from the context if `.dockerignore` lists it.
        let sends_own_rules = self.ignore_file == IGNORE_FILE && !self.ignore.excludes(IGNORE_FILE);
        let needs_rules = !for_buildkit && self.ignore.excludes(DOCKERFILE) && !sends_own_rules;
        let withheld: &[&str] = if needs_rules { &[IGNORE_FILE] } else { &[] };
        let mut archive = tar::Builder::new(out);
        let (sent, _) = self.walk(Pass::Send(&mut archive, withheld), stop)?;
        if hex::encode(sent) != self.digest {
            return Err(changed(&self.dir));
        }
        let unsent = |error| unreadable(&self.dir.join(DOCKERFILE), error);
        let metadata = fs::metadata(self.dir.join(DOCKERFILE));
        let metadata = metadata
            .or_else(|_| fs::metadata(&self.dir))
            .map_err(unsent)?;
        let rules = needs_rules.then_some((IGNORE_FILE, "Dockerfile\n.dockerignore\n"));
        for (name, text) in rules.into_iter().chain([(DOCKERFILE, dockerfile)]) {
            let mut header = header(&metadata, EntryType::Regular, text.len() as u64);
            (archive.append_data(&mut header, name, text.as_bytes())).map_err(unsent)?;
        }
        archive.finish().map_err(unsent)?;
        Ok(())
    }

    /// Goes through all files but the Dockerfile.
    fn walk(
        &self,
        mut pass: Pass,
        stop: &CancellationToken,
    ) -> Result<(ContextDigest, Summary), Problem> {
        let mut hasher = Hasher::default();
        hasher.field(self.dockerfile.text.as_bytes());
        let arguments = self.options.arguments.iter();
        for text in arguments
            .flat_map(|(name, value)| [name, value])
            .chain(&self.options.target)
        {
            hasher.field(text.as_bytes());
        }
        hasher.update(&[u8::from(self.ignore.excludes(DOCKERFILE))]);
        let mut pending = self
            .children(Path::new(""))
            .map_err(|error| unreadable(&self.dir, error))?;
        // Excluded directories above the current path. They are sent only if something in them is.
        let mut held_back: Vec<PathBuf> = Vec::new();
        while let Some(path) = pending.pop() {
            let failed = |error| unreadable(&self.dir.join(&path), error);
            let text = path.to_string_lossy();
            held_back.retain(|dir| path.starts_with(dir));
            if self.ignore.excludes(&text) {
                if self.ignore.may_keep_below(&text) && !self.dir.join(&path).is_symlink() {
                    pending.extend(self.children(&path).unwrap_or_default());
                    held_back.push(path);
                }
                continue;
            }
            let kind = fs::symlink_metadata(self.dir.join(&path))
                .map_err(failed)?
                .file_type();
            if kind.is_dir() {
                pending.extend(self.children(&path).map_err(failed)?);
            } else if kind.is_socket() || text == DOCKERFILE {
                continue;
            }
            for entry in held_back.drain(..).chain([path.clone()]) {
                (self.add(&entry, &mut hasher, &mut pass, stop)).map_err(failed)?;
            }
        }
        Ok(hasher.finish())
    }

    /// Sorted backwards, to be popped in order.
    fn children(&self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        let mut paths = fs::read_dir(self.dir.join(dir))?
            .map(|entry| Ok(dir.join(entry?.file_name())))
            .collect::<io::Result<Vec<_>>>()?;
        paths.sort_by(|a, b| b.cmp(a));
        Ok(paths)
    }

    fn add(
        &self,
        path: &Path,
        hasher: &mut Hasher,
        pass: &mut Pass,
        stop: &CancellationToken,
    ) -> io::Result<()> {
        let source = self.dir.join(path);
        let metadata = fs::symlink_metadata(&source)?;
        let is_recall = matches!(pass, Pass::Recall);
        let archive = match pass {
            Pass::Send(archive, withheld) if !withheld.iter().any(|it| path == Path::new(it)) => {
                Some(archive)
            }
            _ => None,
        };
        hasher.field(path.as_os_str().as_bytes());
        hasher.update(&metadata.mode().to_le_bytes());
        if metadata.is_symlink() {
            let target = fs::read_link(&source)?;
            hasher.field(target.as_os_str().as_bytes());
            let mut header = header(&metadata, EntryType::Symlink, 0);
            archive.map_or(Ok(()), |archive| {
                archive.append_link(&mut header, path, target)
            })
        } else if metadata.is_dir() {
            let mut header = header(&metadata, EntryType::Directory, 0);
            archive.map_or(Ok(()), |archive| {
                archive.append_data(&mut header, path, io::empty())
            })
        } else if metadata.is_file() {
            hasher.update(&metadata.len().to_le_bytes());
            hasher.bytes += metadata.len();
            let mut take = |chunk: &[u8]| {
                hasher.digest.update(chunk);
                match stop.is_cancelled() {
                    true => Err(io::Error::other("nobody waits for the build")),
                    false => Ok(()),
                }
            };
            if let Some(archive) = archive {
                let content = Inspected(File::open(&source)?.take(metadata.len()), &mut take);
                let mut header = header(&metadata, EntryType::Regular, metadata.len());
                return archive.append_data(&mut header, path, content);
            }
            let digest = match is_recall {
                true => known_digest(&source).ok_or(io::ErrorKind::NotFound)?,
                false => read_for_digest(&source, take)?,
            };
            hasher.summary.update(digest);
            Ok(())
        } else {
            Err(io::Error::other("it is a pipe or a device"))
        }
    }
}

impl From<Problem> for ImageError {
    fn from(problem: Problem) -> Self {
        Self::Build(problem.to_string())
    }
}

fn unreadable(path: &Path, error: io::Error) -> Problem {
    let remedy = "Make it a readable file, or list it in .dockerignore.";
    Problem::new(format!("cannot be sent to the build: {error}"), remedy).in_file(path)
}

/// Times are kept, as Docker keeps them: make and zip depend on them.
fn header(metadata: &Metadata, kind: EntryType, size: u64) -> tar::Header {
    let mut header = roots_header(metadata.mode() & 0o7777, size);
    header.set_entry_type(kind);
    header.set_mtime(metadata.mtime().try_into().unwrap_or(0));
    header
}

#[derive(Default)]
struct Hasher {
    digest: Sha256,
    summary: Sha256,
    bytes: u64,
}

impl Hasher {
    fn update(&mut self, bytes: &[u8]) {
        self.digest.update(bytes);
        self.summary.update(bytes);
    }

    fn field(&mut self, bytes: &[u8]) {
        self.update(&(bytes.len() as u64).to_le_bytes());
        self.update(bytes);
    }

    fn finish(self) -> (ContextDigest, Summary) {
        let digest = self.digest.finalize();
        let summary = Summary {
            hash: self.summary.finalize().into(),
            bytes: self.bytes,
        };
        (std::array::from_fn(|index| digest[index]), summary)
    }
}

/// Shows all that is read to a function, which can stop the reading.
struct Inspected<'a>(io::Take<File>, &'a mut dyn FnMut(&[u8]) -> io::Result<()>);

impl Read for Inspected<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        (self.1)(&buffer[..count])?;
        Ok(count)
    }
}
