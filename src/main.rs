//! Runs coding agents on benchmark tasks in containers and grades them.

mod agent;
mod analysis;
mod cache;
mod causes;
mod cli;
mod dataset;
mod density;
mod destination;
mod fetch;
mod input;
mod job;
mod json;
mod model;
mod plan;
mod policy;
mod printable;
mod problem;
mod record;
mod relay;
mod repeats;
mod rule_keys;
mod runtimes;
#[cfg_attr(not(feature = "kubernetes"), allow(dead_code, unused_imports))]
mod sandbox;
mod secrets;
mod task;
#[cfg(test)]
mod testing;
mod text;
mod tls;
mod treatment;
mod tree;
mod trial;
mod units;
mod web;

use std::process::ExitCode;

use rustix::process::{Resource, getrlimit, setrlimit};

fn main() -> ExitCode {
    raise_open_file_limit();
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    limit_freed_memory();
    let (command, variables) = match cli::parse() {
        Ok(parsed) => parsed,
        Err(code) => return code,
    };
    for (name, value) in variables {
        // SAFETY: no other thread exists yet.
        unsafe { std::env::set_var(name, value) };
    }
    match runtimes::for_command() {
        Ok(runtime) => {
            let code = runtime.block_on(cli::main(command));
            // A read of the terminal may still be waiting, and must not hold up the exit.
            runtime.shutdown_background();
            code
        }
        Err(error) => {
            eprintln!("error: cannot start threads: {error}");
            ExitCode::from(2)
        }
    }
}

/// Each running trial holds up to about ten files, and the usual soft limit is 256 or 1,024.
fn raise_open_file_limit() {
    // macOS refuses more.
    const WANTED: u64 = if cfg!(target_os = "macos") {
        10_240
    } else {
        65_536
    };
    let mut limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| current < WANTED) {
        limit.current = Some(limit.maximum.map_or(WANTED, |maximum| maximum.min(WANTED)));
        let _ = setrlimit(Resource::Nofile, limit);
    }
}

/// By itself, glibc gives each thread a heap, and keeps freed buffers of up to 32 MiB in each. A few
/// large messages in a row would then take five times the size of one.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn limit_freed_memory() {
    use std::ffi::c_int;
    const M_TRIM_THRESHOLD: c_int = -1;
    const M_MMAP_THRESHOLD: c_int = -3;
    const M_ARENA_MAX: c_int = -8;
    unsafe extern "C" {
        safe fn mallopt(option: c_int, value: c_int) -> c_int;
    }
    mallopt(M_TRIM_THRESHOLD, 2 << 20);
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    mallopt(M_ARENA_MAX, 2);
}
