//! Removes containers while the next trials run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Semaphore;

use crate::sandbox::Backend;

/// Past this many at once a trial keeps its slot, so that a slow engine slows the job down.
const MAX_UNDER_WAY: u32 = 8;

pub struct Removals {
    backend: Arc<dyn Backend>,
    room: Arc<Semaphore>,
    has_failed: AtomicBool,
}

impl Removals {
    pub fn new(backend: Arc<dyn Backend>) -> Arc<Self> {
        Arc::new(Self {
            backend,
            room: Arc::new(Semaphore::new(MAX_UNDER_WAY as usize)),
            has_failed: AtomicBool::new(false),
        })
    }

    /// Its guest must have been dropped, which ends all that runs in it.
    pub async fn begin(self: &Arc<Self>, name: String) {
        let place = self.room.clone().acquire_owned().await;
        let this = self.clone();
        tokio::spawn(async move {
            let failed = this.backend.destroy(&name).await.is_err();
            this.has_failed.fetch_or(failed, Ordering::Relaxed);
            drop(place);
        });
    }

    /// Waits for those that have begun, and says whether all of the job's have worked.
    pub async fn finish(&self) -> bool {
        drop(self.room.acquire_many(MAX_UNDER_WAY).await);
        !self.has_failed.load(Ordering::Relaxed)
    }
}
