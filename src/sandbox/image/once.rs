//! Work that is done once for everyone who asks, and stops when nobody waits for it any more.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, WeakShared};
use parking_lot::Mutex;

use super::log::{Log, Sink};
use crate::sandbox::ImageError;

enum Slot<V> {
    /// Only those who wait own the work, so it is dropped with the last of them.
    Running(
        WeakShared<BoxFuture<'static, Result<V, ImageError>>>,
        Arc<Log>,
    ),
    Done(V),
    Failed(ImageError, Arc<Log>),
}

pub struct OncePerKey<K, V> {
    slots: Mutex<HashMap<K, Slot<V>>>,
}

impl<K, V> Default for OncePerKey<K, V> {
    fn default() -> Self {
        Self {
            slots: Mutex::default(),
        }
    }
}

impl<K, V> OncePerKey<K, V>
where
    K: Clone + Eq + Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    /// Waits for the work on `key`, and starts it if nobody has. `sink` gets its whole log.
    pub async fn join<Work>(
        self: &Arc<Self>,
        key: K,
        sink: Sink,
        work: impl FnOnce(Arc<Log>) -> Work,
    ) -> Result<V, ImageError>
    where
        Work: Future<Output = Result<V, ImageError>> + Send + 'static,
    {
        let (outcome, log) = {
            let mut slots = self.slots.lock();
            let known = match slots.get(&key) {
                Some(Slot::Done(value)) => return Ok(value.clone()),
                Some(Slot::Failed(error, log)) => {
                    Some((std::future::ready(Err(error.clone())).boxed(), log.clone()))
                }
                Some(Slot::Running(work, log)) => {
                    work.upgrade().map(|work| (work.boxed(), log.clone()))
                }
                None => None,
            };
            known.unwrap_or_else(|| {
                let log = Arc::new(Log::default());
                let settle = self
                    .clone()
                    .settle(key.clone(), work(log.clone()), log.clone());
                let shared = settle.boxed().shared();
                slots.extend(
                    shared
                        .downgrade()
                        .map(|work| (key, Slot::Running(work, log.clone()))),
                );
                (shared.boxed(), log)
            })
        };
        let _following = log.follow(sink);
        outcome.await
    }

    async fn settle(
        self: Arc<Self>,
        key: K,
        work: impl Future<Output = Result<V, ImageError>>,
        log: Arc<Log>,
    ) -> Result<V, ImageError> {
        let outcome = work.await;
        let mut slots = self.slots.lock();
        match &outcome {
            Ok(value) => slots.insert(key, Slot::Done(value.clone())),
            Err(ImageError::Changed(_) | ImageError::Registry(_) | ImageError::Engine(_)) => {
                slots.remove(&key)
            }
            Err(error) => slots.insert(key, Slot::Failed(error.clone(), log)),
        };
        outcome
    }

    pub fn value(&self, key: &K) -> Option<V> {
        match self.slots.lock().get(key) {
            Some(Slot::Done(value)) => Some(value.clone()),
            _ => None,
        }
    }

    /// Forgets finished work. Work that is under way goes on.
    pub fn forget(&self, key: &K) {
        let mut slots = self.slots.lock();
        if matches!(slots.get(key), Some(Slot::Done(_))) {
            slots.remove(key);
        }
    }
}
