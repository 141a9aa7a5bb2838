//! The container's processes, as /proc shows them.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::time::Duration;

use crate::executor::{sleep, timeout};
use crate::gvisor;
use crate::sys::{self, EVERYONE, SIGCONT, SIGINT, SIGKILL, SIGSTOP};

/// A process that is stuck in the kernel for longer can run no more of its own code anyway.
const DEATH_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_COMMAND_BYTES: u64 = 256;

/// The number of the command that a process descends from, counted from 1. It is 0 for a process
/// that the engine started.
///
/// It is kept in a hard resource limit that the kernel does not enforce, and which each command
/// gets one lower than the last. Every child inherits that, however it detaches, and root in the
/// container cannot raise it, so no process can pass for one of an earlier command.
pub type Origin = u64;

/// The limit that holds the origin.
struct Carrier {
    resource: i32,
    /// Its line in /proc/PID/limits.
    label: &'static str,
    highest: u64,
}

fn carrier() -> Carrier {
    match gvisor::is_the_kernel() {
        false => Carrier {
            resource: sys::RLIMIT_LOCKS,
            label: "Max file locks",
            highest: i32::MAX as u64,
        },
        // It refuses to set the other. Programs may read this one, so it stays above any memory.
        true => Carrier {
            resource: sys::RLIMIT_RSS,
            label: "Max resident set",
            highest: 1 << 50,
        },
    }
}

fn base_limit() -> u64 {
    let carrier = carrier();
    sys::hard_limit(carrier.resource).min(carrier.highest)
}

/// What is added to the origin of an agent's command. Its processes can then pass for no other
/// command's, not even a later one's.
pub fn agents_offset() -> Origin {
    base_limit() / 2
}

pub fn set_own_origin(origin: Origin) -> io::Result<()> {
    sys::set_limit(carrier().resource, base_limit().saturating_sub(origin))
}

#[derive(Clone, Debug, Default)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    pub name: String,
    /// What it takes of the process limit.
    pub threads: u64,
    pub is_zombie: bool,
    pub ignores_sigint: bool,
    pub origin: Origin,
    started: u64,
}

impl Process {
    fn read(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        Self::parse(pid, &String::from_utf8_lossy(&stat))
    }

    fn parse(pid: i32, stat: &str) -> Option<Self> {
        // The name is the process's own choice, and may hold spaces and brackets.
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<&str> = rest.split_whitespace().collect();
        let threads = fields.get(17)?.parse::<u64>().ok()?.max(1);
        let ignored = fields.get(30).and_then(|mask| mask.parse().ok());
        Some(Self {
            pid,
            parent: fields.get(1)?.parse().ok()?,
            group: fields.get(2)?.parse().ok()?,
            session: fields.get(3)?.parse().ok()?,
            name: name.to_owned(),
            threads,
            // A process whose first thread has ended shows as a zombie while the others run.
            is_zombie: matches!(fields[0], "Z" | "X") && threads == 1,
            ignores_sigint: ignored.unwrap_or(0_u64) >> (SIGINT - 1) & 1 == 1,
            origin: 0,
            started: fields.get(19)?.parse().ok()?,
        })
    }

    /// Whether it descends from an agent's command, of this step or an earlier one.
    pub fn is_agents(&self) -> bool {
        self.origin > agents_offset()
    }

    /// Tells it from a later process with the same pid.
    pub fn identity(&self) -> (i32, u64) {
        (self.pid, self.started)
    }

    /// The start of its command line.
    pub fn command(&self) -> String {
        let mut bytes = Vec::new();
        let _ = File::open(format!("/proc/{}/cmdline", self.pid))
            .and_then(|file| file.take(MAX_COMMAND_BYTES).read_to_end(&mut bytes));
        match String::from_utf8_lossy(&bytes)
            .replace(char::is_control, " ")
            .trim()
        {
            "" => self.name.replace(char::is_control, " "),
            line => line.to_owned(),
        }
    }

    /// A zombie counts as gone unless it is for the guest to reap.
    fn is_gone(&self) -> bool {
        Self::read(self.pid)
            .is_none_or(|now| now.started != self.started || (now.is_zombie && now.parent != 1))
    }
}

/// Every process but the guest.
pub fn list() -> Vec<Process> {
    let (base, label) = (base_limit(), carrier().label);
    let names = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = names.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let described = pids.filter(|pid| *pid != 1).filter_map(|pid| {
        let limits = fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
        let values = limits.lines().find_map(|line| line.strip_prefix(label))?;
        let hard = values
            .split_whitespace()
            .nth(1)?
            .parse()
            .unwrap_or(u64::MAX);
        Some(Process {
            origin: base.saturating_sub(hard),
            ..Process::read(pid)?
        })
    });
    described.collect()
}

/// Whether the engine started it. No process in the container can make one without a parent there.
pub fn came_from_outside(pid: i32) -> bool {
    Process::read(pid).is_some_and(|process| process.parent == 0)
}

/// The processes that `is_root` picks, with all their descendants.
pub fn trees(table: &[Process], is_root: impl Fn(&Process) -> bool) -> Vec<Process> {
    let mut children: HashMap<i32, Vec<&Process>> = HashMap::new();
    for process in table {
        children.entry(process.parent).or_default().push(process);
    }
    let mut waiting: Vec<&Process> = table.iter().filter(|process| is_root(process)).collect();
    let mut seen = HashSet::new();
    let mut found = Vec::new();
    while let Some(process) = waiting.pop() {
        if seen.insert(process.pid) {
            waiting.extend(children.get(&process.pid).into_iter().flatten());
            found.push(process.clone());
        }
    }
    found
}

/// Holds every other process still while it lives. One system call stops them all, so none can
/// begin a fork, and a flood does not take the processor from the guest.
pub struct Freeze(());

impl Freeze {
    pub fn all() -> Self {
        sys::signal(EVERYONE, SIGSTOP);
        Self(())
    }

    pub fn end_except(self, stays: impl Fn(&Process) -> bool) {
        std::mem::forget(self);
        let others = list().into_iter().filter(|process| !stays(process));
        others.for_each(|process| sys::signal(process.pid, SIGCONT));
    }
}

impl Drop for Freeze {
    fn drop(&mut self) {
        sys::signal(EVERYONE, SIGCONT);
    }
}

/// Kills the processes that `choose` picks from a frozen table, and returns them once they are dead.
pub async fn kill(choose: impl FnOnce(&[Process]) -> Vec<Process>) -> Vec<Process> {
    let freeze = Freeze::all();
    let table = list();
    let mut victims = choose(&table);
    let strike = |victim: &Process| sys::signal(victim.pid, SIGKILL);
    victims.iter().for_each(strike);
    if !victims.is_empty() {
        let late = born_since(&table, &victims);
        late.iter().for_each(strike);
        victims.extend(late);
    }
    drop(freeze);
    let deaths = async {
        for victim in &victims {
            while !victim.is_gone() {
                sleep(Duration::from_millis(1)).await;
            }
        }
    };
    timeout(DEATH_TIMEOUT, deaths).await;
    victims
}

/// Kills the live processes that `is_victim` picks, however fast they fork.
pub async fn kill_all(mut is_victim: impl FnMut(&Process) -> bool) {
    let mut killed = HashSet::new();
    loop {
        let choose = |table: &[Process]| {
            let alive = table.iter().filter(|process| !process.is_zombie);
            let new = alive.filter(|it| !killed.contains(&it.identity()) && is_victim(it));
            let victims = Vec::from_iter(new.cloned());
            killed.extend(victims.iter().map(Process::identity));
            victims
        };
        // A timer can wake a frozen process, so only a pass that finds none is proof.
        if kill(choose).await.is_empty() {
            return;
        }
    }
}

/// A freeze lets a fork that has begun finish, and only a kill ends it. Such a child is born
/// frozen, so it is still in its parent's session.
fn born_since(table: &[Process], parents: &[Process]) -> Vec<Process> {
    let known: HashSet<_> = table.iter().map(Process::identity).collect();
    let sessions: HashSet<_> = parents.iter().map(|parent| parent.session).collect();
    let mut born = list();
    born.retain(|it| sessions.contains(&it.session) && !known.contains(&it.identity()));
    born
}

#[cfg(test)]
mod tests;
