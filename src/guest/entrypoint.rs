//! Runs the image's ENTRYPOINT beside the commands, and tells the runner what becomes of it.

use std::cell::Cell;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::channel::Channel;
use crate::command::{Output, forward_until};
use crate::container::Container;
use crate::executor::{beside, sleep};
use crate::launch::{self, Stdio};
use crate::processes::{self, Process};
use crate::supervisor::Child;
use crate::wire::message::{Exit, Message, Program, Startup, Streams};
use crate::{Result, files};

/// For one that has no arguments to reach.
const LAUNCH_PATIENCE: Duration = Duration::from_millis(200);
const ARRIVAL_PATIENCE: Duration = Duration::from_secs(5);
/// For the servers that it has started in the background to come up or fail.
const IDLE_PATIENCE: Duration = Duration::from_secs(2);
const MAX_TEXT_BYTES: u64 = 256 << 10;

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ash", "zsh"];
const INITS: [&str; 4] = ["tini", "tini-static", "dumb-init", "catatonit"];

/// Sends `Data` for as long as the container lives, `Done` once the trial may go on, and `Exited`.
pub async fn run(channel: &Channel, container: &Container, startup: &Startup) -> Result<()> {
    let program = Program::Argv([&startup.entrypoint[..], &startup.arguments].concat());
    let (stdio, ends) = Stdio::connect(Streams::Merged)?;
    drop(ends.input);
    let started = launch::start(
        container,
        &program,
        container.ca_variables(),
        None,
        stdio,
        false,
    )
    .await;
    let (child, complaint) = started?;
    container.supervisor.mark_environment();
    container.supervisor.adopt(&child);

    let mut outputs = Output::all(ends.outputs);
    let is_ready = Cell::new(false);
    let preparation = async {
        await_ready(&child, startup).await;
        is_ready.set(true);
    };
    let forwarding = forward_until(channel, &mut outputs, || is_ready.get());
    beside(forwarding, preparation).await;
    (complaint.check()).map_err(|error| format!("the image's ENTRYPOINT: {error}"))?;
    check_cron()?;

    // The runner may have closed the channel, and the output still has to be read.
    let has_ended_early = child.code.get().is_some();
    if !has_ended_early {
        let _ = channel.send(Message::Done).await;
    }
    forward_until(channel, &mut outputs, || child.code.get().is_some()).await;
    let (code, stopped) = (child.exited().await, None);
    let _ = channel.send(Message::Exited(Exit { code, stopped })).await;
    if has_ended_early {
        let _ = channel.send(Message::Done).await;
    }
    forward_until(channel, &mut outputs, || false).await;
    Ok(())
}

async fn await_ready(child: &Child, startup: &Startup) {
    let arguments = &startup.arguments;
    let patience = if startup.entrypoint.is_empty() || arguments.is_empty() {
        LAUNCH_PATIENCE
    } else {
        ARRIVAL_PATIENCE
    };
    let is_arrival = |process: &Process| {
        let command = process.command();
        Some(&command) == arguments.last() || command == arguments.join(" ")
    };
    let began = Instant::now();
    let mut prepared_at = None;
    loop {
        let mut own = processes::list();
        own.retain(|process| process.origin == child.origin);
        let waited = began.elapsed();
        let is_prepared = child.code.get().is_some()
            || own.iter().any(is_arrival)
            || waited >= patience
                && (waited >= startup.script_patience || !is_in_wrapper(child.pid, &own));
        prepared_at = is_prepared.then(|| prepared_at.unwrap_or_else(Instant::now));
        // A process that has ended since it was listed may have left a child that is not.
        let is_idle = || own.iter().all(is_waiting) && has_same_processes(child, &own);
        if prepared_at.is_some_and(|time| time.elapsed() >= IDLE_PATIENCE || is_idle()) {
            return;
        }
        sleep((waited / 20).clamp(Duration::from_millis(5), Duration::from_millis(100))).await;
    }
}

/// For a sidecar, so that a server which has just started is up before anything calls it.
pub async fn await_idle(patience: Duration) {
    const IDLE_LOOKS: u32 = 4;
    let (began, mut looks) = (Instant::now(), 0);
    while looks < IDLE_LOOKS && began.elapsed() < patience {
        sleep(Duration::from_millis(50)).await;
        let is_idle = (processes::list().iter()).all(|it| it.origin == 0 || is_waiting(it));
        looks = (looks + 1) * u32::from(is_idle);
    }
}

fn is_waiting(process: &Process) -> bool {
    let status = text(Path::new(&format!("/proc/{}/status", process.pid)));
    let state = status.lines().find_map(|line| line.strip_prefix("State:"));
    // The guest has yet to reap its own zombies, and so to learn their exit codes.
    state.is_some_and(|state| match state.trim().chars().next() {
        Some('Z') => process.parent != 1,
        state => !matches!(state, Some('R' | 'D')),
    })
}

fn has_same_processes(child: &Child, before: &[Process]) -> bool {
    let now = processes::list();
    let own = now.iter().filter(|process| process.origin == child.origin);
    (own.map(Process::identity)).eq(before.iter().map(Process::identity))
}

/// Whether the process is a shell script that has yet to reach the command it ends with.
fn is_in_wrapper(pid: i32, own: &[Process]) -> bool {
    let command = text(Path::new(&format!("/proc/{pid}/cmdline")));
    let mut words = command.split('\0');
    let name = words.next().and_then(|path| path.rsplit('/').next());
    if name.is_some_and(|name| INITS.contains(&name)) {
        let first = own.iter().find(|process| process.parent == pid);
        return first.is_some_and(|first| is_in_wrapper(first.pid, own));
    }
    if !name.is_some_and(|name| SHELLS.contains(&name)) {
        return false;
    }
    let mut is_inline = false;
    let script = words.find(|word| {
        is_inline |= word.starts_with('-') && !word.starts_with("--") && word.contains('c');
        !word.starts_with('-')
    });
    match script {
        Some(script) if is_inline => hands_over(script),
        Some(path) => hands_over(&text(&Path::new(&format!("/proc/{pid}/cwd")).join(path))),
        None => false,
    }
}

/// Whether a script runs its arguments, or ends by becoming another program.
fn hands_over(script: &str) -> bool {
    let has_exec = |line: &str| line.split([' ', '\t', ';', '&']).any(|word| word == "exec");
    let runs_arguments = |line: &str| has_exec(line) && line.replace('{', "").contains("$@");
    let ends_well = |line: &str| has_exec(line) || line.trim_matches('"') == "$@";
    code_lines(script).any(runs_arguments) || code_lines(script).last().is_some_and(ends_well)
}

fn code_lines(text: &str) -> impl Iterator<Item = &str> {
    (text.lines().map(str::trim)).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// A job whose output cannot be opened does not run, and cron tells nobody.
fn check_cron() -> Result<()> {
    let is_cron = |process: &Process| matches!(process.name.as_str(), "cron" | "crond");
    if !processes::list().iter().any(is_cron) {
        return Ok(());
    }
    let dirs = [
        "/etc/cron.d",
        "/etc/crontabs",
        "/var/spool/cron",
        "/var/spool/cron/crontabs",
    ];
    let tables = dirs.into_iter().flat_map(fs::read_dir).flatten().flatten();
    let mut tables = (tables.map(|entry| entry.path())).chain([PathBuf::from("/etc/crontab")]);
    match tables.find(|path| code_lines(&text(path)).any(|line| line.contains("/proc/1/fd/"))) {
        Some(path) => Err(format!(
            "{} writes to /proc/1/fd, which bench keeps closed. Write to a file instead",
            path.display()
        )
        .into()),
        None => Ok(()),
    }
}

/// Empty if it cannot be read.
fn text(path: &Path) -> String {
    let mut bytes = Vec::new();
    let _ = files::open_regular(path, 0)
        .and_then(|file| file.take(MAX_TEXT_BYTES).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests;
