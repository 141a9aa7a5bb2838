//! Moves a session's bytes over a connection, and over the next one where it may drop.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::session::{Session, printable};
use super::wire::codec::Violation;
use super::wire::mux::Mux;
use super::wire::{GREETING_BYTES, Greeting, Token, heartbeat};
use crate::input::lossy_text;

/// How long the connection stays open for the guest to get the runner's last frames.
const FAREWELL: Duration = Duration::from_secs(2);
const FIRST_REDIAL_PAUSE: Duration = Duration::from_millis(20);

/// One connection to a guest.
pub struct Pipe {
    pub reader: Pin<Box<dyn AsyncBufRead + Send>>,
    pub writer: Pin<Box<dyn AsyncWrite + Send>>,
}

/// Starts `guest attach` in the container. An error of kind `NotFound` says that the container has
/// ended. Any other is worth another try.
pub type Dial = Box<dyn Fn() -> BoxFuture<'static, io::Result<Pipe>> + Send + Sync>;

pub enum Transport {
    /// The container's own stdio. When it closes, the container ends.
    Stdio(Pipe),
    /// Connections that may drop. The container ends if there is none for `lease`.
    Attach { dial: Dial, lease: Duration },
}

enum Break {
    Connection(io::Error),
    Protocol(Violation),
}

impl From<io::Error> for Break {
    fn from(error: io::Error) -> Self {
        Self::Connection(error)
    }
}

pub fn start(transport: Transport) -> Arc<Session> {
    let session = Arc::new(Session::new());
    let mut token = Token::default();
    for half in token.chunks_mut(16) {
        half.copy_from_slice(Uuid::new_v4().as_bytes());
    }
    let mut link = Link {
        session: session.clone(),
        token,
        lease: None,
        heard: Instant::now(),
        broke: None,
    };
    tokio::spawn(async move {
        let session = link.session.clone();
        let farewell = async {
            session.ended.cancelled().await;
            sleep(FAREWELL).await;
        };
        tokio::select! {
            reason = link.run(transport) => drop(session.end(printable(&reason))),
            () = farewell => {}
        }
    });
    session
}

struct Link {
    session: Arc<Session>,
    token: Token,
    lease: Option<Duration>,
    heard: Instant,
    /// When the last connection that worked stopped working.
    broke: Option<Instant>,
}

impl Link {
    /// Returns why the stream is over.
    async fn run(&mut self, transport: Transport) -> String {
        let (dial, lease) = match transport {
            Transport::Attach { dial, lease } => (dial, lease),
            Transport::Stdio(pipe) => {
                return match self.carry(pipe).await {
                    Break::Connection(error) => error.to_string(),
                    Break::Protocol(violation) => violation.to_string(),
                };
            }
        };
        self.lease = Some(lease);
        let mut pause = Duration::ZERO;
        loop {
            let heard_before = self.heard;
            let broken = match within(self.lease, dial()).await {
                Ok(pipe) => self.carry(pipe).await,
                Err(error) if error.kind() == io::ErrorKind::NotFound => return error.to_string(),
                Err(error) => error.into(),
            };
            match broken {
                Break::Protocol(violation) => return violation.to_string(),
                Break::Connection(error)
                    if self.session.ended.is_cancelled() || self.heard.elapsed() > lease =>
                {
                    let has_lapsed = !self.session.ended.is_cancelled();
                    self.session.has_lapsed.store(has_lapsed, Ordering::Relaxed);
                    return format!("no connection to the guest for {lease:?}: {error}");
                }
                Break::Connection(error) if self.heard > heard_before => {
                    pause = Duration::ZERO;
                    let fell_silent = error.kind() == io::ErrorKind::TimedOut;
                    self.broke = Some(match fell_silent {
                        true => self.heard,
                        false => Instant::now(),
                    });
                }
                Break::Connection(_) => pause = (pause * 2).max(FIRST_REDIAL_PAUSE),
            }
            pause = pause.min(heartbeat(lease));
            sleep(pause).await;
        }
    }

    async fn greet(&self, pipe: &mut Pipe) -> io::Result<[u8; GREETING_BYTES]> {
        let greeting = Greeting {
            token: self.token,
            received: self.session.update(|mux| mux.received()),
        };
        pipe.writer.write_all(&greeting.encode()).await?;
        pipe.writer.flush().await?;
        let mut answer = [0; GREETING_BYTES];
        pipe.reader.read_exact(&mut answer).await?;
        Ok(answer)
    }

    async fn carry(&mut self, mut pipe: Pipe) -> Break {
        let Err(broken) = self.try_carry(&mut pipe).await;
        broken
    }

    async fn try_carry(&mut self, pipe: &mut Pipe) -> Result<std::convert::Infallible, Break> {
        let answer = within(self.lease, self.greet(pipe)).await?;
        // An engine that cannot start a program writes why to the program's output.
        let greeting = Greeting::decode(&answer).map_err(|violation| {
            io::Error::other(format!("{violation}: {}", lossy_text(&answer)))
        })?;
        let Self {
            session,
            lease,
            heard,
            broke,
            ..
        } = self;
        let resumed = session.update(|mux| mux.resume(greeting.received));
        resumed.map_err(Break::Protocol)?;
        *heard = Instant::now();
        if let Some(broke) = broke.take() {
            let outage = broke.elapsed().as_millis() as u64;
            session.outage_ms.fetch_add(outage, Ordering::Relaxed);
        }

        let receive = async {
            loop {
                let bytes = within(*lease, pipe.reader.fill_buf()).await?;
                if bytes.is_empty() {
                    return Err(io::Error::other("the stream ended").into());
                }
                *heard = Instant::now();
                let count = bytes.len();
                session
                    .update(|mux| mux.input(bytes))
                    .map_err(Break::Protocol)?;
                pipe.reader.consume(count);
            }
        };
        let send = async {
            loop {
                let pause = lease.map_or(Duration::MAX, heartbeat);
                let Ok(bytes) = timeout(pause, session.output()).await else {
                    session.update(Mux::beat);
                    continue;
                };
                pipe.writer.write_all(&bytes).await?;
                pipe.writer.flush().await?;
            }
        };
        tokio::select! {
            biased;
            broken = receive => broken,
            broken = send => broken,
        }
    }
}

/// Under a lease, a connection that stays silent for a quarter of it counts as broken.
async fn within<T>(
    lease: Option<Duration>,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    match lease {
        Some(lease) => timeout(lease / 4, work).await?,
        None => work.await,
    }
}
