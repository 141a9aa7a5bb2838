//! One metered request, from sending it to booking it.
//!
//! It runs apart from the agent's connection, and reads on after a hang-up: the count of output
//! tokens comes last, so a reply that was dropped there would be paid for but not metered.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use hyper::StatusCode;
use hyper::body::Frame;
use hyper::header::CONTENT_TYPE;
use reqwest::Response;
use tokio::sync::oneshot;

use super::batch::Batch;
use super::judge::{self, RequestId};
use super::ledger::{RequestEnd, Settlement, Ticket};
use super::meter::Meter;
use super::pace::{Awaiting, Pace};
use super::recorder::PendingReply;
use super::reply::{self, Chunks, MAX_HELD_BYTES, Reply};
use super::request::Ask;
use super::serve::{Sending, Server};
use super::sse::{self, Splitter};
use super::{anthropic, errors, openai};
use crate::model::ProviderFault;

struct Exchange {
    server: Arc<Server>,
    /// None once the request is booked.
    ticket: Option<Ticket>,
    /// Set for a judge's request.
    id: Option<RequestId>,
    agent: Agent,
    /// Once the agent has hung up: how many of the stalls it had waited through.
    hung_up: Option<usize>,
    meter: Meter,
    hides_usage: bool,
    status: Option<u16>,
    streamed: bool,
    pace: Pace,
    /// For what and since when the upstream is waited for, while it is.
    waiting: Option<(Awaiting, Instant)>,
    pending: PendingReply,
}

enum Agent {
    AwaitsReply(oneshot::Sender<Reply>),
    Reads(Chunks),
    Answered,
}

/// The work, which must be run to its end, and where the agent's reply will come.
pub fn start(
    server: Arc<Server>,
    ticket: Ticket,
    ask: &Ask,
    request: Sending,
    pending: PendingReply,
) -> (impl Future<Output = ()> + use<>, oneshot::Receiver<Reply>) {
    let (sender, receiver) = oneshot::channel();
    let closing = server.closing.clone();
    let self_hosted = server.upstream.is_self_hosted();
    let pace = Pace::new(server.silence, self_hosted, *server.longest_start.lock());
    let mut exchange = Exchange {
        server,
        ticket: Some(ticket),
        id: ask.id,
        agent: Agent::AwaitsReply(sender),
        hung_up: None,
        meter: Meter::new(ask.dialect),
        hides_usage: ask.hides_usage,
        status: None,
        streamed: ask.streamed,
        pace,
        waiting: None,
        pending,
    };
    let work = async move {
        match closing.run_until_cancelled(exchange.run(request)).await {
            Some(Ok(())) => {}
            Some(Err(Stop::Broken(fault))) => {
                exchange.pending.reply.is_broken = true;
                exchange.settle(RequestEnd::Failed(fault.clone()));
                closing
                    .run_until_cancelled(exchange.agent.fail(&fault))
                    .await;
            }
            Some(Err(Stop::GivenUp)) | None => exchange.give_up(),
        }
    };
    (work, receiver)
}

enum Stop {
    Broken(ProviderFault),
    /// The agent has hung up, and nothing more is to be learnt from the upstream.
    GivenUp,
}

impl Exchange {
    /// Books the request before the agent sees its end, so that the next one meets the right caps.
    async fn run(&mut self, request: Sending) -> Result<(), Stop> {
        let response = self.wait(false, request).await?;
        self.status = Some(response.status().as_u16());
        if !response.status().is_success() {
            let (reply, fault) = reply::failure(&self.server.upstream, response).await;
            self.settle(RequestEnd::Failed(fault));
            let reply = self.pending.note_whole(reply).await;
            self.agent.reply(reply, Agent::Answered);
            return Ok(());
        }
        let kind = response.headers().get(CONTENT_TYPE);
        let kind = kind.map(|kind| kind.as_bytes().to_ascii_lowercase());
        // ChatGPT's streams have no content type.
        let is_bare_stream = self.streamed && response.content_length().is_none();
        if kind.map_or(is_bare_stream, |kind| {
            kind.starts_with(b"text/event-stream")
        }) {
            self.pass_events(response).await
        } else {
            self.pass_whole(response).await
        }
    }

    async fn pass_whole(&mut self, mut response: Response) -> Result<(), Stop> {
        let mut body = Vec::new();
        while let Some(chunk) = self.wait(self.pace.has_output(), response.chunk()).await? {
            // Some providers keep the connection alive with white space.
            if !chunk.trim_ascii().is_empty() {
                self.pace.output(chunk.len(), Instant::now());
            }
            check_held(body.len() + chunk.len())?;
            body.extend_from_slice(&chunk);
        }
        body.shrink_to_fit();
        if !self.meter.whole(&body) {
            body = self.server.upstream.mask_bytes(&body);
        }
        self.settle_if_ended();
        let fault = ProviderFault::new(Some(502), "the upstream's reply is not a finished message");
        self.settle(RequestEnd::Failed(fault));
        let reply = reply::like(&self.server.upstream, &response, reply::whole(body));
        let reply = self.pending.note_whole(reply).await;
        self.agent.reply(reply, Agent::Answered);
        Ok(())
    }

    async fn pass_events(&mut self, mut response: Response) -> Result<(), Stop> {
        let (chunks, body) = reply::streamed();
        let reply = reply::like(&self.server.upstream, &response, body);
        self.pending.note_head(&reply);
        self.pending.reply.is_stream = true;
        self.agent.reply(reply, Agent::Reads(chunks));
        let (mut splitter, mut batch) = (Splitter::default(), Batch::new());
        let read = (self.read_events(&mut response, &mut splitter, &mut batch)).await;
        self.agent.send(batch.take()).await;
        read?;
        let rest = self.meter_event(splitter.take_rest());
        self.settle(if self.meter.has_stop_reason && self.meter.final_count {
            RequestEnd::Served
        } else {
            RequestEnd::Failed(ProviderFault::new(
                None,
                "the reply ended before it was complete",
            ))
        });
        self.agent.send(rest).await;
        Ok(())
    }

    /// Leaves the last whole events in `batch`.
    async fn read_events(
        &mut self,
        response: &mut Response,
        splitter: &mut Splitter,
        batch: &mut Batch,
    ) -> Result<(), Stop> {
        loop {
            let next = async {
                tokio::select! {
                    biased;
                    chunk = response.chunk() => chunk,
                    () = batch.until_due() => Ok(Some(Bytes::new())),
                }
            };
            let Some(chunk) = self.wait(splitter.pending_bytes() > 0, next).await? else {
                return Ok(());
            };
            let mut chunk = &chunk[..];
            while let Some(event) = splitter.next(&mut chunk) {
                if let Some(earlier) = batch.add(self.meter_event(event)) {
                    self.agent.send(earlier).await;
                }
            }
            if let Some(ticket) = &mut self.ticket {
                self.server.ledger.note_usage(ticket, &self.meter);
            }
            // The end of the reply is never held back.
            if self.ticket.is_none() || batch.is_due() {
                self.agent.send(batch.take()).await;
            }
            check_held(splitter.pending_bytes())?;
        }
    }

    /// Returns what the agent gets. The model's own words are never masked: a local server's key
    /// can be an everyday word.
    fn meter_event(&mut self, event: Vec<u8>) -> Vec<u8> {
        let pieces = self.meter.words.pieces;
        let (is_part, is_hidden) = if let Some(error) = sse::error(&event) {
            self.meter.fail(&error);
            (false, false)
        } else {
            let data = sse::data(&event);
            let is_hidden = self.hides_usage && openai::chat::holds_only_usage(&data);
            (self.meter.event(&data), is_hidden)
        };
        if self.meter.words.pieces > pieces {
            self.pace.output(event.len(), Instant::now());
        }
        self.settle_if_ended();
        let event = match is_part {
            true => event,
            false => self.server.upstream.mask_bytes(&event),
        };
        self.pending.push(&event);
        match is_part && is_hidden {
            true => Vec::new(),
            false => event,
        }
    }

    /// Waits for the upstream: without limit while the agent does too.
    async fn wait<T>(
        &mut self,
        is_in_mid_piece: bool,
        step: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, Stop> {
        if self.hung_up.is_some() && self.ticket.is_none() {
            return Err(Stop::GivenUp);
        }
        let awaiting = match (is_in_mid_piece, !self.streamed || self.meter.works_unseen) {
            (true, _) => Awaiting::Rest,
            (false, true) => Awaiting::UnseenWork,
            (false, false) => Awaiting::Event,
        };
        let since = Instant::now();
        self.waiting = Some((awaiting, since));
        let deadline = since + self.pace.time_left(awaiting);
        let mut step = std::pin::pin!(step);
        let result = loop {
            tokio::select! {
                biased;
                result = &mut step => break result,
                () = self.agent.hung_up(), if self.hung_up.is_none() => {
                    if self.ticket.is_none() || Instant::now() >= deadline {
                        return Err(Stop::GivenUp);
                    }
                    self.hung_up = Some(self.pace.stalls.len());
                }
                () = tokio::time::sleep_until(deadline.into()), if self.hung_up.is_some() => {
                    return Err(Stop::GivenUp);
                }
            }
        };
        self.end_wait();
        result.map_err(|error| Stop::Broken(self.server.upstream.network_fault(error)))
    }

    fn end_wait(&mut self) {
        if let Some((awaiting, since)) = self.waiting.take() {
            self.pace.waited(awaiting, since.elapsed());
        }
    }

    fn give_up(&mut self) {
        self.end_wait();
        let is_stalled = self.hung_up.is_none() && self.pace.is_stalled();
        // An agent that never got one word has not been tried, however short its wait was.
        let has_begun = self.meter.works_unseen || self.meter.words.pieces > 0;
        let never_answered = !has_begun && self.server.ledger.nothing_served();
        let outcome = if is_stalled || never_answered {
            let message = "the upstream took the request and stalled";
            RequestEnd::Failed(ProviderFault::new(None, message))
        } else {
            RequestEnd::Cut
        };
        self.settle(outcome);
    }

    fn settle_if_ended(&mut self) {
        if self.ticket.is_none() {
            return;
        }
        if let Some(error) = &self.meter.error {
            let fault = errors::fault(None, &self.server.upstream.mask_bytes(error.as_bytes()));
            self.settle(RequestEnd::Failed(fault));
        } else if self.meter.stopped {
            self.settle(RequestEnd::Served);
        }
    }

    /// Only the first call counts.
    fn settle(&mut self, outcome: RequestEnd) {
        let Some(ticket) = self.ticket.take() else {
            return;
        };
        if let Some(id) = self.id {
            let seen = self.hung_up.map_or(&outcome, |_| &RequestEnd::Cut);
            judge::note(&self.server.judged, id, seen);
        }
        // A failure that nobody waited for has cost the agent nothing.
        let outcome = match outcome {
            RequestEnd::Failed(_)
                if self.hung_up.is_some() && !self.server.ledger.nothing_served() =>
            {
                RequestEnd::Cut
            }
            outcome => outcome,
        };
        let cut_short = match outcome {
            RequestEnd::Served => anthropic::may_cost_more(&self.meter),
            RequestEnd::Failed(_) => self.meter.is_chargeable() && !self.meter.final_count,
            RequestEnd::Cut => {
                self.status.is_none_or(|status| status < 300) && !self.meter.final_count
            }
        };
        let used = self.meter.used();
        if matches!(outcome, RequestEnd::Served) {
            let output = used.iter().map(|used| used.tokens.output);
            (self.pace).served(output.fold(0, u64::saturating_add), Instant::now());
        }
        let mut silences = std::mem::take(&mut self.pace.stalls);
        silences.truncate(self.hung_up.unwrap_or(usize::MAX));
        let mut longest = self.server.longest_start.lock();
        *longest = self.pace.longest_start.max(*longest);
        drop(longest);
        let settlement = Settlement {
            outcome,
            status: self.status,
            used,
            said: std::mem::take(&mut self.meter.words).finish(),
            cut_short,
            silences,
        };
        self.pending.reply.is_abandoned = self.hung_up.is_some();
        (self.server.ledger).settle(ticket, settlement, &mut self.pending.reply);
    }
}

fn check_held(bytes: usize) -> Result<(), Stop> {
    if bytes > MAX_HELD_BYTES {
        let message = format!(
            "the upstream sent over {} MiB in one piece",
            MAX_HELD_BYTES >> 20
        );
        return Err(Stop::Broken(ProviderFault::new(None, &message)));
    }
    Ok(())
}

impl Agent {
    fn reply(&mut self, reply: Reply, next: Self) {
        if let Self::AwaitsReply(sender) = std::mem::replace(self, next) {
            // A hang-up shows at the next wait.
            let _ = sender.send(reply);
        }
    }

    async fn send(&mut self, bytes: Vec<u8>) {
        if let (Self::Reads(chunks), false) = (self, bytes.is_empty()) {
            let _ = chunks.send(Ok(Frame::data(bytes.into()))).await;
        }
    }

    async fn fail(&mut self, fault: &ProviderFault) {
        if let Self::Reads(chunks) = self {
            let _ = chunks
                .send(Err(io::Error::other(fault.message.clone())))
                .await;
        }
        self.reply(
            reply::error(StatusCode::BAD_GATEWAY, &fault.message),
            Self::Answered,
        );
    }

    async fn hung_up(&mut self) {
        match self {
            Self::AwaitsReply(sender) => sender.closed().await,
            Self::Reads(chunks) => chunks.closed().await,
            Self::Answered => {}
        }
    }
}
