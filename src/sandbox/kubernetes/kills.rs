//! Tells a container that keeps the runner out from a cluster that is out of reach.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::sandbox::{EngineError, PodFault};

pub struct Kills {
    lease: Duration,
    /// The first kill of `guest attach` since one last answered. Further kills mostly hit the exec
    /// half-way, and show only as failures of the runtime.
    first: Mutex<Option<Instant>>,
}

impl Kills {
    pub fn new(lease: Duration) -> Self {
        let first = Mutex::default();
        Self { lease, first }
    }

    pub fn note_kill(&self) {
        self.first.lock().get_or_insert_with(Instant::now);
    }

    pub fn note_answer(&self) {
        *self.first.lock() = None;
    }

    /// A guest whose lease runs out kills the connection too, and a runner that was suspended hears
    /// of that only at the end.
    pub fn began_the_silence(&self) -> bool {
        (self.first.lock()).is_some_and(|at| at.elapsed() > self.lease / 2)
    }

    /// A silence that began with a kill is the container's doing, if its node is known to live.
    pub fn blame(&self, fault: EngineError) -> EngineError {
        let was_killed = self.began_the_silence();
        match fault {
            EngineError::Pod(PodFault::Unreachable, _) if was_killed => {
                let text = "something in the container kept killing bench's connection to it";
                EngineError::Pod(PodFault::Severed, text.to_owned())
            }
            fault => fault,
        }
    }
}

#[cfg(test)]
mod tests;
