//! The threads on which asynchronous work runs.

use std::io;
use std::sync::OnceLock;

use tokio::runtime::{Builder, Handle, Runtime};

/// The runner mostly waits, so more threads would only cost memory on a large machine.
const COMMAND_THREADS: usize = 2;
const TRIAL_THREADS: usize = 4;
/// As the main thread has. A debug build's trial needs more than the usual 2 MiB, and unused pages are free.
const STACK_BYTES: usize = 8 << 20;

pub fn for_command() -> io::Result<Runtime> {
    with_threads(COMMAND_THREADS)
}

/// A trial stays on one thread, with all that it spawns. A streamed event passes through five tasks,
/// and waking other threads to share them would cost more than the work does. Other trials share
/// the thread, so work that may block for long belongs in `block_in_place`.
pub fn for_trial(index: usize) -> Handle {
    static ALL: [OnceLock<io::Result<Runtime>>; TRIAL_THREADS] =
        [const { OnceLock::new() }; TRIAL_THREADS];
    match ALL[index % TRIAL_THREADS].get_or_init(|| with_threads(1)) {
        Ok(runtime) => runtime.handle().clone(),
        Err(_) => Handle::current(),
    }
}

/// Never of the current-thread kind, which has no `block_in_place`.
fn with_threads(count: usize) -> io::Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(count).thread_stack_size(STACK_BYTES);
    builder.enable_all().build()
}
