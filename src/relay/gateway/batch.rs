//! Gathers a reply's events. Each write to the agent wakes the engine and the guest, and then this
//! thread once more, which costs more than reading and metering the event.

use std::future::pending;
use std::pin::Pin;
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

const MAX_BYTES: usize = 64 << 10;
/// The least time between two batches, and so the most by which an event is delayed.
const INTERVAL: Duration = Duration::from_millis(100);

pub struct Batch {
    events: Vec<u8>,
    timer: Pin<Box<Sleep>>,
}

impl Batch {
    pub fn new() -> Self {
        Self {
            events: Vec::new(),
            timer: Box::pin(sleep(Duration::ZERO)),
        }
    }

    /// Returns the earlier events if `event` does not fit beside them.
    pub fn add(&mut self, event: Vec<u8>) -> Option<Vec<u8>> {
        if self.events.is_empty() || self.events.len() + event.len() > MAX_BYTES {
            let earlier = std::mem::replace(&mut self.events, event);
            return (!earlier.is_empty()).then_some(earlier);
        }
        self.events.extend(event);
        None
    }

    pub fn is_due(&self) -> bool {
        let is_time = || self.timer.deadline() <= Instant::now();
        self.events.len() >= MAX_BYTES || (!self.events.is_empty() && is_time())
    }

    /// Never ends while there are no events.
    pub async fn until_due(&mut self) {
        match self.events.is_empty() {
            true => pending().await,
            false => self.timer.as_mut().await,
        }
    }

    pub fn take(&mut self) -> Vec<u8> {
        // A new timer, unlike a reset one, wakes nobody before it is waited for.
        self.timer.set(sleep(INTERVAL));
        std::mem::take(&mut self.events)
    }
}
