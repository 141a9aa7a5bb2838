//! Removes containers while the next trials run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::sandbox::Backend;

/// Past this many at once a trial keeps its slot, so that a slow engine slows the job down.
const MAX_UNDER_WAY: u32 = 8;
/// For the container to end by itself. That is quicker than a kill, for which the engine runs runc.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Removals {
    backend: Arc<dyn Backend>,
    room: Arc<Semaphore>,
    needs_sweep: AtomicBool,
}

impl Removals {
    pub fn new(backend: Arc<dyn Backend>) -> Arc<Self> {
        Arc::new(Self {
            backend,
            room: Arc::new(Semaphore::new(MAX_UNDER_WAY as usize)),
            needs_sweep: AtomicBool::new(false),
        })
    }

    /// Its guest must have been dropped, which ends all that runs in it.
    pub async fn begin(self: &Arc<Self>, name: String) {
        let place = self.room.clone().acquire_owned().await;
        let this = self.clone();
        tokio::spawn(async move {
            let _ = timeout(PATIENCE, this.backend.fate(&name)).await;
            if this.backend.destroy(&name).await.is_err() {
                this.ask_for_sweep();
            }
            drop(place);
        });
    }

    /// For a container that the engine may yet create, after its removal has found nothing.
    pub fn ask_for_sweep(&self) {
        self.needs_sweep.store(true, Ordering::Relaxed);
    }

    pub fn needs_sweep(&self) -> bool {
        self.needs_sweep.load(Ordering::Relaxed)
    }

    /// Waits for those that have begun.
    pub async fn finish(&self) {
        drop(self.room.acquire_many(MAX_UNDER_WAY).await);
    }
}
