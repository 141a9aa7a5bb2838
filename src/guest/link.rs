//! The two ways in which the stream reaches the guest: its own stdio, or `guest attach`.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use crate::cgroup::Cgroup;
use crate::channel::with_mux;
use crate::executor::{self, race, sleep, timeout, until};
use crate::wire::mux::Mux;
use crate::wire::{GREETING_BYTES, Greeting, Token, heartbeat};
use crate::{Result, gvisor, processes, sys};

/// If the memory limit kills something in this many heartbeats of one silence, it leaves no room
/// for `guest attach`. The guest then ends as if it had been killed too, since a lost lease would
/// excuse the agent.
const MAX_STARVED_BEATS: u32 = 4;

/// An abstract address: it has no file that could be replaced.
/// Guests that share a network namespace are given different ones.
fn socket_address() -> io::Result<SocketAddr> {
    let name = std::env::var("BENCH_GUEST_SOCKET");
    SocketAddr::from_abstract_name(name.as_deref().unwrap_or("bench-guest"))
}

struct Link {
    input: File,
    output: File,
}

impl Link {
    fn new(input: OwnedFd, output: OwnedFd) -> io::Result<Self> {
        sys::set_nonblocking(&input)?;
        sys::set_nonblocking(&output)?;
        Ok(Self {
            input: input.into(),
            output: output.into(),
        })
    }

    fn stdio() -> io::Result<Self> {
        let input = io::stdin().as_fd().try_clone_to_owned()?;
        Self::new(input, io::stdout().as_fd().try_clone_to_owned()?)
    }

    fn socket(socket: UnixStream) -> io::Result<Self> {
        Self::new(socket.try_clone()?.into(), socket.into())
    }

    /// The runner sends nothing more until it has the answer.
    async fn greeting(&self) -> Result<Greeting> {
        let mut bytes = Vec::new();
        while bytes.len() < GREETING_BYTES {
            let more = executor::read(&self.input).await;
            bytes.extend(more.ok_or("the stream ended before the runner's greeting")?);
        }
        Ok(Greeting::decode(&bytes)?)
    }

    /// Answers the greeting, then moves frames until the connection ends or the runner says so.
    async fn carry(&self, on_input: impl Fn()) -> Result<()> {
        let mut bytes = Greeting {
            token: Token::default(),
            received: with_mux(|mux| mux.received()),
        }
        .encode();
        let receive = async {
            while !has_heard_bye()
                && let Some(bytes) = executor::read(&self.input).await
            {
                on_input();
                with_mux(|mux| mux.input(&bytes))?;
            }
            Ok(())
        };
        let send = async {
            while executor::write_all(&self.output, &bytes).await.is_ok() {
                bytes = until(|| with_mux(Mux::output)).await;
            }
            Ok(())
        };
        race(receive, send).await
    }
}

fn has_heard_bye() -> bool {
    with_mux(|mux| mux.has_heard_bye)
}

pub async fn over_stdio() -> Result<()> {
    let link = Link::stdio()?;
    if gvisor::is_the_kernel() {
        // There /proc/1/fd is open, and a script's log for `docker logs` would break the stream.
        sys::discard_output()?;
    }
    link.greeting().await?;
    link.carry(|| ()).await
}

#[derive(Debug)]
pub struct LeaseOver;

impl std::fmt::Display for LeaseOver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the runner did not come back within the lease")
    }
}

impl std::error::Error for LeaseOver {}

/// Serves one connection after another, until the runner has not been heard for `lease`.
pub async fn under_lease(lease: Duration) -> Result<()> {
    let listener = UnixListener::bind_addr(&socket_address()?)?;
    listener.set_nonblocking(true)?;
    let heard = Cell::new(Instant::now());
    let hear = || heard.set(Instant::now());
    let connections = async {
        // Nothing else runs in the container before the first greeting, so that is the runner's.
        let (mut link, token) = admit(&listener, None, lease).await;
        loop {
            hear();
            let current = async {
                link.carry(hear).await?;
                if !has_heard_bye() {
                    drop(link);
                    std::future::pending::<()>().await;
                }
                Result::Ok(None)
            };
            let next = async { Ok(Some(admit(&listener, Some(&token), lease).await)) };
            match race(current, next).await? {
                Some((admitted, _)) => link = admitted,
                None => return Ok(()),
            }
        }
    };
    let expiry = async {
        let (cgroup, mut kills, mut starved_beats) = (Cgroup::own(), 0, 0);
        while heard.get().elapsed() < lease {
            with_mux(Mux::beat);
            sleep(heartbeat(lease)).await;
            let before = std::mem::replace(&mut kills, cgroup.memory_kills());
            let is_silent = heard.get().elapsed() > heartbeat(lease) * 2;
            starved_beats = (starved_beats + u32::from(kills > before)) * u32::from(is_silent);
            if starved_beats == MAX_STARVED_BEATS {
                std::process::exit(128 + sys::SIGKILL);
            }
        }
        Err(LeaseOver.into())
    };
    race(connections, expiry).await
}

/// The next connection that comes from outside the container and knows the token.
async fn admit(listener: &UnixListener, token: Option<&Token>, lease: Duration) -> (Link, Token) {
    loop {
        executor::readable(&[listener.as_raw_fd()]).await;
        if let Ok((socket, _)) = listener.accept()
            && sys::peer_pid(&socket).is_ok_and(processes::came_from_outside)
            && let Ok(link) = Link::socket(socket)
            && let Some(Ok(greeting)) = timeout(lease / 4, link.greeting()).await
            && token.is_none_or(|token| is_same(token, &greeting.token))
            // One that the runner has long given up on may still arrive, with an old count.
            && with_mux(|mux| mux.resume(greeting.received)).is_ok()
        {
            return (link, greeting.token);
        }
    }
}

/// Takes the same time wherever the two differ.
fn is_same(one: &Token, other: &Token) -> bool {
    let differences = one.iter().zip(other).map(|(a, b)| a ^ b);
    differences.fold(0, |all, bits| all | bits) == 0
}

/// Joins this process's stdio to the guest of the container.
pub async fn attach() -> Result<()> {
    let address = socket_address()?;
    let connect = async {
        loop {
            match UnixStream::connect_addr(&address) {
                Ok(socket) => return socket,
                // The container has only just started.
                Err(_) => sleep(Duration::from_millis(2)).await,
            }
        }
    };
    let socket = timeout(Duration::from_secs(10), connect).await;
    let socket = socket.ok_or("no guest listens in this container")?;
    // gVisor names no peer. Each container has addresses of its own there, and the guest came first.
    if !gvisor::is_the_kernel() && sys::peer_pid(&socket)? != 1 {
        return Err("another process has the guest's address".into());
    }
    let (runner, guest) = (Link::stdio()?, Link::socket(socket)?);
    race(copy(&runner, &guest), copy(&guest, &runner)).await;
    Ok(())
}

async fn copy(from: &Link, to: &Link) {
    while let Some(bytes) = executor::read(&from.input).await
        && executor::write_all(&to.output, &bytes).await.is_ok()
    {}
}
