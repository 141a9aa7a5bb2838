//! Remembers what was read from a task's files, so that a job reads each of them once.
//!
//! A file is known by its inode and the time of its last change, which no program can set back.
//! Nothing is kept from one job to the next.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

/// Two edits this close together can get the same time.
const TICK: Duration = Duration::from_millis(25);
/// The same, on a file system that keeps only whole seconds.
const COARSE_TICK: Duration = Duration::from_secs(2).saturating_add(TICK);
/// Reading less than this again is quicker than waiting for a tick.
const LARGE_BYTES: u64 = 1 << 20;
/// What an entry takes beside its value's own memory.
const ENTRY_BYTES: usize = 80;
const LOCKS: usize = 32;

pub type FileDigest = [u8; 32];

static DIGESTS: Memo<FileDigest> = Memo::new(16 << 20, |_| 0);
static STARTS: Memo<Arc<[u8]>> = Memo::new(1 << 20, |bytes| bytes.len());

/// The SHA-256 of the file, in hex.
pub fn file_digest(path: &Path) -> io::Result<String> {
    let digest = DIGESTS.read(path, u64::MAX, |file| digest_of(file, |_| Ok(())));
    digest.map(hex::encode)
}

/// Set if the file has been read as it is now.
pub fn known_digest(path: &Path) -> Option<FileDigest> {
    DIGESTS.get(&Version::of(&File::open(path).ok()?, u64::MAX).ok()?)
}

/// Gives the whole file to `take`. The file's digest then needs no read of its own.
pub fn read_for_digest(
    path: &Path,
    take: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<FileDigest> {
    let file = File::open(path)?;
    let version = Version::of(&file, u64::MAX)?;
    DIGESTS.fill(&file, &version, true, |file| digest_of(file, take))
}

/// The file's first `limit` bytes.
pub fn read_start(path: &Path, limit: u64) -> io::Result<Arc<[u8]>> {
    STARTS.read(path, limit, |file| {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(bytes.into())
    })
}

fn digest_of(
    file: &mut dyn Read,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<FileDigest> {
    let mut reader = BufReader::with_capacity(64 << 10, file);
    let mut hasher = Sha256::new();
    loop {
        let chunk = reader.fill_buf()?;
        if chunk.is_empty() {
            return Ok(hasher.finalize().into());
        }
        hasher.update(chunk);
        take(chunk)?;
        let length = chunk.len();
        reader.consume(length);
    }
}

/// One result for each version of a file.
pub struct Memo<T> {
    entries: Mutex<Entries<T>>,
    /// Held during a read, so that trials which want one file at the same time share the read.
    reading: [Mutex<()>; LOCKS],
    room: usize,
    memory_of: fn(&T) -> usize,
}

struct Entries<T> {
    /// Those that take next to nothing beside what it takes to read them again.
    lasting: BTreeMap<Key, T>,
    /// Forgotten all at once when they outgrow the room.
    others: BTreeMap<Key, T>,
    bytes_of_others: usize,
}

type Key = [u8; 16];

impl<T: Clone> Memo<T> {
    pub const fn new(room: usize, memory_of: fn(&T) -> usize) -> Self {
        Self {
            entries: Mutex::new(Entries {
                lasting: BTreeMap::new(),
                others: BTreeMap::new(),
                bytes_of_others: 0,
            }),
            reading: [const { Mutex::new(()) }; LOCKS],
            room,
            memory_of,
        }
    }

    /// What `read` makes of the file's first `limit` bytes, as they are now.
    pub fn read(
        &self,
        path: &Path,
        limit: u64,
        read: impl FnOnce(&mut dyn Read) -> io::Result<T>,
    ) -> io::Result<T> {
        let file = File::open(path)?;
        let version = Version::of(&file, limit)?;
        if let Some(known) = self.get(&version) {
            return Ok(known);
        }
        let _alone = self.reading[usize::from(version.key[0]) % LOCKS].lock();
        match self.get(&version) {
            Some(known) => Ok(known),
            None => self.fill(&file, &version, version.bytes >= LARGE_BYTES, read),
        }
    }

    fn get(&self, Version { key, .. }: &Version) -> Option<T> {
        let entries = self.entries.lock();
        (entries.lasting.get(key).or(entries.others.get(key))).cloned()
    }

    fn fill(
        &self,
        file: &File,
        version: &Version,
        may_wait: bool,
        read: impl FnOnce(&mut dyn Read) -> io::Result<T>,
    ) -> io::Result<T> {
        let left = version.rest_of_tick(jiff::Timestamp::now());
        let wait = left.filter(|left| may_wait || left.is_zero());
        wait.into_iter().for_each(std::thread::sleep);
        let value = read(&mut file.take(version.limit))?;
        if wait.is_some() && Version::of(file, version.limit)?.key == version.key {
            self.keep(version, value.clone());
        }
        Ok(value)
    }

    fn keep(&self, version: &Version, value: T) {
        let (memory, mut entries) = (ENTRY_BYTES + (self.memory_of)(&value), self.entries.lock());
        if version.bytes / 1000 >= memory as u64 {
            entries.lasting.insert(version.key, value);
        } else if memory <= self.room {
            entries.bytes_of_others += memory;
            if entries.bytes_of_others > self.room {
                entries.others.clear();
                entries.bytes_of_others = memory;
            }
            entries.others.insert(version.key, value);
        }
    }
}

/// The start of a file, between two edits.
struct Version {
    key: Key,
    limit: u64,
    bytes: u64,
    /// In seconds and nanoseconds.
    changed_at: (i64, i64),
}

impl Version {
    /// It takes an open file, since a network's file system may give a path's old times.
    fn of(file: &File, limit: u64) -> io::Result<Self> {
        let metadata: Metadata = file.metadata()?;
        let (bytes, changed_at) = (
            metadata.len().min(limit),
            (metadata.ctime(), metadata.ctime_nsec()),
        );
        let mut hasher = Sha256::new();
        for number in [metadata.dev(), metadata.ino(), metadata.len(), bytes] {
            hasher.update(number.to_le_bytes());
        }
        let modified_at = (metadata.mtime(), metadata.mtime_nsec());
        for number in [changed_at.0, changed_at.1, modified_at.0, modified_at.1] {
            hasher.update(number.to_le_bytes());
        }
        let hash = hasher.finalize();
        Ok(Self {
            key: std::array::from_fn(|index| hash[index]),
            limit,
            bytes,
            changed_at,
        })
    }

    /// For how long an edit could still leave the version as it is. None if that cannot be told:
    /// the file system keeps no such time, or its clock is ahead of ours.
    fn rest_of_tick(&self, now: jiff::Timestamp) -> Option<Duration> {
        let (seconds, nanoseconds) = self.changed_at;
        let tick = if nanoseconds == 0 { COARSE_TICK } else { TICK };
        let changed_at = i128::from(seconds) * 1_000_000_000 + i128::from(nanoseconds);
        let age = u64::try_from(now.as_nanosecond() - changed_at).ok()?;
        (seconds > 0).then(|| tick.saturating_sub(Duration::from_nanos(age)))
    }
}

#[cfg(test)]
mod tests;
