//! Runs futures on one thread, over `poll`.
//!
//! There are no wakers. Each round polls every task, and a round in which any of them got further
//! is followed by another at once, so a task can wait for any condition by just testing it.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use crate::sys::{self, POLLIN, POLLOUT, PollFd};
use crate::wire::message::CHUNK_BYTES;

/// How long work that never has to wait may keep the other tasks waiting.
const TIME_SLICE: Duration = Duration::from_millis(2);

type Task = Pin<Box<dyn Future<Output = ()>>>;

thread_local! {
    static SPAWNED: RefCell<Vec<Task>> = const { RefCell::new(Vec::new()) };
    static WANTED: RefCell<Vec<PollFd>> = const { RefCell::new(Vec::new()) };
    static READY: RefCell<Vec<PollFd>> = const { RefCell::new(Vec::new()) };
    static NEXT_ROUND: Cell<Option<Instant>> = const { Cell::new(None) };
    static ROUND_BEGAN: Cell<Instant> = Cell::new(Instant::now());
}

pub fn run<T>(main: impl Future<Output = T>) -> T {
    let mut main = pin!(main);
    let mut tasks: Vec<Task> = Vec::new();
    let mut context = Context::from_waker(Waker::noop());
    loop {
        ROUND_BEGAN.set(Instant::now());
        if let Poll::Ready(value) = main.as_mut().poll(&mut context) {
            return value;
        }
        tasks.append(&mut SPAWNED.take());
        tasks.retain_mut(|task| task.as_mut().poll(&mut context).is_pending());

        let mut fds = WANTED.take();
        let next = NEXT_ROUND.take();
        sys::poll(&mut fds, next.map(|at| at - Instant::now()));
        fds.retain(|fd| fd.revents != 0);
        READY.set(fds);
    }
}

pub fn spawn(task: impl Future<Output = ()> + 'static) {
    SPAWNED.with_borrow_mut(|tasks| tasks.push(Box::pin(task)));
    another_round();
}

fn round_by(time: Instant) {
    NEXT_ROUND.set(Some(NEXT_ROUND.get().map_or(time, |next| next.min(time))));
}

fn another_round() {
    round_by(ROUND_BEGAN.get());
}

/// Waits until `attempt` gives a value. Every other way to wait is built on this one.
pub async fn until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let value = poll_fn(|_| attempt().map_or(Poll::Pending, Poll::Ready)).await;
    another_round();
    value
}

pub async fn when(mut condition: impl FnMut() -> bool) {
    until(|| condition().then_some(())).await;
}

/// Always lets the other tasks have a round.
pub async fn sleep(duration: Duration) {
    let end = Instant::now() + duration;
    let mut has_waited = false;
    when(|| {
        round_by(end);
        std::mem::replace(&mut has_waited, true) && Instant::now() >= end
    })
    .await;
}

pub async fn share_time() {
    if ROUND_BEGAN.get().elapsed() > TIME_SLICE {
        sleep(Duration::ZERO).await;
    }
}

async fn ready(fds: &[RawFd], events: i16) {
    let mut has_waited = false;
    when(|| {
        let revents = 0;
        let wanted = fds.iter().map(|&fd| PollFd {
            fd,
            events,
            revents,
        });
        WANTED.with_borrow_mut(|all| all.extend(wanted));
        // gVisor adds bits of its own to those that were asked for.
        let is_ours = |ready: &PollFd| ready.events & events != 0 && fds.contains(&ready.fd);
        std::mem::replace(&mut has_waited, true) && READY.with_borrow(|all| all.iter().any(is_ours))
    })
    .await;
}

pub async fn readable(fds: &[RawFd]) {
    ready(fds, POLLIN).await;
}

pub async fn writable(fd: RawFd) {
    ready(&[fd], POLLOUT).await;
}

/// None if there is nothing to read now. Empty at the end, which any failure counts as.
pub fn try_read(mut source: impl Read) -> Option<Vec<u8>> {
    let mut bytes = vec![0; CHUNK_BYTES];
    match source.read(&mut bytes) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => return None,
        count => bytes.truncate(count.unwrap_or(0)),
    }
    Some(bytes)
}

/// None at the end.
pub async fn read<S: AsRawFd>(source: &S) -> Option<Vec<u8>>
where
    for<'a> &'a S: Read,
{
    loop {
        readable(&[source.as_raw_fd()]).await;
        if let Some(bytes) = try_read(source) {
            return (!bytes.is_empty()).then_some(bytes);
        }
    }
}

pub async fn write_all<S: AsRawFd>(mut sink: &S, mut bytes: &[u8]) -> io::Result<()>
where
    for<'a> &'a S: Write,
{
    while !bytes.is_empty() {
        match sink.write(bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                ready(&[sink.as_raw_fd()], POLLOUT).await;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// The result of whichever ends sooner; that of `first` if both can.
pub async fn race<T>(first: impl Future<Output = T>, second: impl Future<Output = T>) -> T {
    let (mut first, mut second) = (pin!(first), pin!(second));
    poll_fn(|context| match first.as_mut().poll(context) {
        Poll::Pending => second.as_mut().poll(context),
        done => done,
    })
    .await
}

/// Runs `side` for as long as `main` takes, or less.
pub async fn beside<T>(main: impl Future<Output = T>, side: impl Future) -> T {
    race(main, async {
        side.await;
        std::future::pending().await
    })
    .await
}

pub async fn timeout<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    race(async { Some(work.await) }, async {
        sleep(limit).await;
        None
    })
    .await
}
