//! A backend's own hold on a stream whose `Guest` it has handed over.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::session::Session;
use super::wire::message::Request;
use super::{Guest, GuestError};

#[derive(Clone)]
pub struct Remote(Arc<Session>);

impl Guest {
    pub fn remote(&self) -> Remote {
        Remote(self.session.clone())
    }

    /// A second handle, whose drop leaves the stream open.
    pub fn borrowed(&self) -> Self {
        Self {
            session: self.session.clone(),
            is_borrowed: true,
            facts: self.facts.clone(),
            entrypoint: self.entrypoint.clone(),
            command: self.command.clone(),
        }
    }

    /// In a pod with services. Each host is a name in lower case, and an address.
    pub async fn serve_names(&self, hosts: Vec<(String, String)>) -> Result<(), GuestError> {
        self.order(Request::ServeNames(hosts)).await
    }

    /// Returns when no process of the container is at work, or after `patience`.
    pub async fn await_idle(&self, patience: Duration) -> Result<(), GuestError> {
        self.order(Request::AwaitIdle(patience)).await
    }
}

impl Remote {
    pub fn close(&self) {
        self.end("the runner closed the stream");
    }

    pub fn end(&self, reason: &str) {
        self.0.end(reason);
    }

    /// Returns when the guest has answered.
    pub async fn ping(&self) -> Result<(), GuestError> {
        self.0.ask(Request::MemoryKills).await.map(drop)
    }

    pub fn add_pause(&self, time: Duration) {
        (self.0.paused_ms).fetch_add(time.as_millis() as u64, Ordering::Relaxed);
    }

    /// Whether the stream ended because there was no connection for a whole lease.
    pub fn has_lapsed(&self) -> bool {
        self.0.has_lapsed.load(Ordering::Relaxed)
    }

    /// The size of the files that the container has added to its image or changed. Slow.
    pub async fn written_bytes(&self) -> Result<u64, GuestError> {
        self.0.count(Request::WrittenBytes).await
    }
}
