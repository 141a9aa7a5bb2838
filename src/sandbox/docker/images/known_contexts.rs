//! The digest of each build context that has been read, by its summary.
//!
//! The digest covers the files' bytes, so only a read gives it. The summary covers the same with
//! each file's own digest in place of its bytes, so the read for the task's checksum gives that.
//! Neither depends on a time or a place, so no entry goes stale.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use parking_lot::Mutex;

use crate::cache::cache_dir;
use crate::destination;

/// A smaller context is not worth a file in the cache.
const LEAST_SAVED_BYTES: u64 = 1 << 20;

pub type ContextDigest = [u8; 16];

static KNOWN: Mutex<BTreeMap<[u8; 32], ContextDigest>> = Mutex::new(BTreeMap::new());

pub struct Summary {
    pub hash: [u8; 32],
    /// Of all the files.
    pub bytes: u64,
}

impl Summary {
    pub fn digest(&self) -> Option<ContextDigest> {
        let known = KNOWN.lock().get(&self.hash).copied();
        known.or_else(|| {
            let text = fs::read(self.file()?).ok()?;
            hex::decode(text).ok()?.try_into().ok()
        })
    }

    pub fn remember(&self, digest: ContextDigest) {
        KNOWN.lock().insert(self.hash, digest);
        if let Some(file) = self.file() {
            // A cache that cannot be written costs only time.
            _ = fs::create_dir_all(file.parent().unwrap_or(&file))
                .and_then(|()| destination::replace(&file, hex::encode(digest).as_bytes()));
        }
    }

    fn file(&self) -> Option<PathBuf> {
        let dir = (self.bytes >= LEAST_SAVED_BYTES).then(cache_dir)?.ok()?;
        Some(dir.join("contexts").join(hex::encode(self.hash)))
    }
}
