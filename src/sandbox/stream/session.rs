//! The state of one stream, shared by its channels and by the task that moves its bytes.

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::GuestError;
use super::wire::codec::{Decoder, Wire, encode};
use super::wire::message::{MAX_MESSAGE_BYTES, Message, Request};
use super::wire::mux::{Frame, Id, Mux, ROOT};

pub struct Session {
    mux: Mutex<Mux>,
    /// For the channels: frames have arrived, a channel has closed or the stream has ended.
    changed: Notify,
    /// For the one task that sends. What a channel reads or writes concerns no other channel.
    may_have_output: Notify,
    /// The first reason for which the stream ended.
    reason: OnceLock<String>,
    pub ended: CancellationToken,
    /// There was no connection for a whole lease.
    pub has_lapsed: AtomicBool,
    /// The time between each break of a connection and the next connection, added up.
    pub outage_ms: AtomicU64,
    pub paused_ms: AtomicU64,
    /// For commands that nobody waits for. Each holds one of the stream's few channels.
    pub room_to_leave: Arc<tokio::sync::Semaphore>,
}

impl Session {
    pub fn new() -> Self {
        Self {
            mux: Mutex::new(Mux::new(true)),
            changed: Notify::new(),
            may_have_output: Notify::new(),
            reason: OnceLock::new(),
            ended: CancellationToken::new(),
            has_lapsed: AtomicBool::new(false),
            outage_ms: AtomicU64::new(0),
            paused_ms: AtomicU64::new(0),
            room_to_leave: Arc::new(tokio::sync::Semaphore::new(64)),
        }
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Mux) -> T) -> T {
        let value = change(&mut self.mux.lock());
        self.changed.notify_waiters();
        self.may_have_output.notify_waiters();
        value
    }

    /// The next bytes for the connection, even past the end of the stream.
    pub async fn output(&self) -> Vec<u8> {
        self.whenever(&self.may_have_output, Mux::output).await
    }

    async fn whenever<T>(
        &self,
        news: &Notify,
        mut attempt: impl FnMut(&mut Mux) -> Option<T>,
    ) -> T {
        loop {
            let notified = news.notified();
            if let Some(value) = attempt(&mut self.mux.lock()) {
                return value;
            }
            notified.await;
        }
    }

    /// What arrived before the stream ended can still be had.
    async fn until<T>(
        &self,
        mut attempt: impl FnMut(&mut Mux) -> Option<T>,
    ) -> Result<T, GuestError> {
        // A transfer that never has to wait must still let the thread's other trials run.
        tokio::task::coop::consume_budget().await;
        let outcome = self.whenever(&self.changed, |mux| {
            let loss = self.reason.get();
            let value = attempt(mux).map(Ok);
            value.or_else(|| loss.map(|reason| Err(GuestError::Lost(reason.clone()))))
        });
        let outcome = outcome.await;
        self.may_have_output.notify_waiters();
        outcome
    }

    /// Ends the stream and tells the guest, if that has not happened yet.
    pub fn end(&self, reason: impl ToString) -> GuestError {
        let reason = self.update(|mux| {
            self.reason.get_or_init(|| {
                mux.send(&Frame::Bye);
                reason.to_string()
            })
        });
        self.ended.cancel();
        GuestError::Lost(reason.clone())
    }

    pub fn out_of_turn(&self) -> GuestError {
        self.end("the guest sent a message that does not belong there")
    }

    pub async fn request(self: &Arc<Self>, request: &Request) -> Result<Channel, GuestError> {
        let channel = self.channel(|mux| mux.open(ROOT)).await?;
        channel.send(request).await?;
        Ok(channel)
    }

    /// For a request that one message answers.
    pub async fn ask(self: &Arc<Self>, request: Request) -> Result<Message, GuestError> {
        self.request(&request).await?.receive().await
    }

    pub async fn count(self: &Arc<Self>, request: Request) -> Result<u64, GuestError> {
        match self.ask(request).await? {
            Message::Count(count) => Ok(count),
            _ => Err(self.out_of_turn()),
        }
    }

    async fn channel(
        self: &Arc<Self>,
        obtain: impl FnMut(&mut Mux) -> Option<Id>,
    ) -> Result<Channel, GuestError> {
        Ok(Channel {
            id: self.until(obtain).await?,
            session: self.clone(),
            decoder: tokio::sync::Mutex::default(),
        })
    }
}

/// One future may read while another writes. Dropping it closes it.
pub struct Channel {
    session: Arc<Session>,
    id: Id,
    decoder: tokio::sync::Mutex<Decoder>,
}

impl Channel {
    pub async fn accept_child(&self) -> Result<Self, GuestError> {
        self.session.channel(|mux| mux.accept(self.id)).await
    }

    /// Empty once the guest has finished.
    pub async fn read(&self) -> Result<Vec<u8>, GuestError> {
        self.session.until(|mux| mux.read(self.id)).await
    }

    /// False if the guest has closed the channel. Its last message then says why.
    pub async fn write(&self, mut bytes: &[u8]) -> Result<bool, GuestError> {
        while !bytes.is_empty() {
            match self.session.until(|mux| mux.write(self.id, bytes)).await? {
                Ok(count) => bytes = &bytes[count..],
                Err(_) => return Ok(false),
            }
        }
        Ok(true)
    }

    pub async fn send(&self, value: &(impl Wire + Sync)) -> Result<bool, GuestError> {
        let record = encode(value);
        if record.len() > MAX_MESSAGE_BYTES {
            return Err(GuestError::Refused(format!(
                "the command and its variables are larger than {} MiB",
                MAX_MESSAGE_BYTES >> 20
            )));
        }
        self.write(&record).await
    }

    /// Turns the guest's refusal into an error.
    pub async fn receive(&self) -> Result<Message, GuestError> {
        let mut decoder = self.decoder.lock().await;
        loop {
            let message = decoder.pop(MAX_MESSAGE_BYTES);
            match message.map_err(|violation| self.session.end(violation))? {
                Some(Message::Refused(reason)) => {
                    return Err(GuestError::Refused(printable(&reason)));
                }
                Some(message) => return Ok(message),
                None => {}
            }
            let bytes = self.read().await?;
            if bytes.is_empty() {
                return Err(self.session.end("the guest left a request unanswered"));
            }
            decoder.push(&bytes);
        }
    }

    pub async fn done(&self) -> Result<(), GuestError> {
        match self.receive().await? {
            Message::Done => Ok(()),
            _ => Err(self.session.out_of_turn()),
        }
    }

    pub fn finish(&self) {
        self.session.update(|mux| mux.send(&Frame::Finish(self.id)));
    }

    pub fn interrupt(&self) {
        self.session
            .update(|mux| mux.send(&Frame::Interrupt(self.id)));
    }

    /// Completes when the guest has closed the channel or the stream has ended.
    pub async fn closed(&self) {
        let is_closed = |mux: &mut Mux| mux.peer(self.id).has_closed.then_some(());
        let _ = self.session.until(is_closed).await;
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.session.update(|mux| mux.close(self.id));
    }
}

/// Makes text from a container short, and safe to show on a terminal.
pub fn printable(text: &str) -> String {
    const MAX_CHARACTERS: usize = 1000;
    let shown = text.chars().take(MAX_CHARACTERS);
    shown
        .map(|c| if c.is_control() { '?' } else { c })
        .collect()
}
