//! Keeps track of commands: reaps them, ends their trees, and clears floods of processes.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::hash::Hash;
use std::io;
use std::rc::{Rc, Weak};
use std::time::Duration;

use crate::cgroup::Cgroup;
use crate::executor::{self, beside, race, sleep, timeout, until};
use crate::processes::{self, Freeze, Origin, Process};
use crate::wire::message::{self, Stopped};
use crate::{Result, deadline, gvisor, sys};

const LIMIT_CHECK_INTERVAL: Duration = Duration::from_millis(50);
const MAX_NAMED_PROCESSES: usize = 1000;

/// A command's first process. The command counts as running until this is dropped.
pub struct Child {
    pub pid: i32,
    pub origin: Origin,
    /// The runner, which keeps the agent's clock, has said that its time is up.
    has_expired: Cell<bool>,
    pub code: Cell<Option<i32>>,
    /// It has used up the process limit.
    pub has_flooded: Cell<bool>,
    /// No earlier command had left a process behind when it started.
    began_alone: bool,
}

impl Child {
    pub async fn exited(&self) -> i32 {
        until(|| self.code.get()).await
    }
}

pub struct Supervisor {
    pub cgroup: Cgroup,
    child_signals: File,
    children: RefCell<Vec<Weak<Child>>>,
    entrypoint: RefCell<Option<Rc<Child>>>,
    last_origin: Cell<Origin>,
    /// Processes of this origin or an earlier one are the environment.
    environment: Cell<Origin>,
    refused_forks: Cell<u64>,
    /// A process limit that the kernel does not enforce. Passing it counts as a refused fork.
    own_limit: Option<u64>,
}

impl Supervisor {
    /// The guest keeps to `max_processes` itself in a pod, and where the engine has set no limit.
    pub fn new(max_processes: u64, is_pod: bool) -> io::Result<Self> {
        let mut cgroup = Cgroup::own();
        let own_limit = if gvisor::is_the_kernel() {
            Some(max_processes / gvisor::TASKS_PER_PROCESS)
        } else if is_pod {
            Some(max_processes)
        } else if cgroup.task_limit() == Some(max_processes) {
            None
        } else {
            cgroup.ignore_tasks();
            Some(max_processes)
        };
        Ok(Self {
            refused_forks: cgroup.refused_forks().into(),
            cgroup,
            own_limit,
            child_signals: sys::child_signals()?,
            children: RefCell::default(),
            entrypoint: RefCell::default(),
            last_origin: Cell::new(0),
            environment: Cell::new(0),
        })
    }

    /// Reaps children and orphans and minds the process limit, for as long as the guest runs.
    pub async fn watch(&self) -> Result<()> {
        let reap = async {
            while executor::read(&self.child_signals).await.is_some() {
                while let Some((pid, code)) = sys::reap() {
                    let children =
                        (self.running().into_iter()).chain(self.entrypoint.borrow().clone());
                    for child in children.filter(|child| child.pid == pid) {
                        child.code.set(child.code.get().or(Some(code)));
                    }
                    executor::share_time().await;
                }
            }
            Err("cannot wait for child processes".into())
        };
        let mind_limit = async {
            loop {
                sleep(LIMIT_CHECK_INTERVAL).await;
                self.check_limit().await;
            }
        };
        beside(reap, mind_limit).await
    }

    /// Goes on noting the ENTRYPOINT's exit code, but no longer counts it as a running command.
    pub fn adopt(&self, entrypoint: &Rc<Child>) {
        let is_other = |child: &Weak<Child>| child.as_ptr() != Rc::as_ptr(entrypoint);
        self.children.borrow_mut().retain(is_other);
        self.entrypoint.replace(Some(entrypoint.clone()));
    }

    fn task_limit(&self) -> Option<u64> {
        let limits = self.cgroup.task_limit().into_iter().chain(self.own_limit);
        limits.min()
    }

    fn is_past_own_limit(&self, times: u64) -> bool {
        (self.own_limit).is_some_and(|limit| self.n_tasks() > limit * times)
    }

    fn n_tasks(&self) -> u64 {
        (self.cgroup.tasks()).unwrap_or_else(|| tasks(&processes::list()))
    }

    fn running(&self) -> Vec<Rc<Child>> {
        let mut children = self.children.borrow_mut();
        children.retain(|child| child.strong_count() > 0);
        children.iter().filter_map(Weak::upgrade).collect()
    }

    fn is_environment(&self, process: &Process) -> bool {
        process.origin <= self.environment.get()
    }

    pub fn last_origin(&self) -> Origin {
        self.last_origin.get()
    }

    pub fn mark_environment(&self) {
        self.environment.set(self.last_origin.get());
    }

    /// Runs `enter` in a new process, for which room is made if need be.
    pub async fn start(&self, enter: impl Fn(Origin), is_agent: bool) -> Result<Rc<Child>> {
        let limit = self.task_limit().unwrap_or(u64::MAX);
        if self.n_tasks() > limit / 4 * 3 {
            self.make_room().await;
        }
        // Forks that were refused before now are not this command's doing.
        self.check_limit().await;
        let began_alone = processes::list()
            .iter()
            .all(|process| self.is_environment(process));
        self.last_origin.set(self.last_origin.get() + 1);
        let origin = self.last_origin.get() + Origin::from(is_agent) * processes::agents_offset();
        let pid = match sys::fork(|| enter(origin)) {
            Ok(pid) => pid,
            Err(_) => {
                self.make_room().await;
                let again = sys::fork(|| enter(origin));
                again.map_err(|error| format!("the container cannot start a process: {error}"))?
            }
        };
        let child = Rc::new(Child {
            pid,
            origin,
            has_expired: Cell::new(false),
            code: Cell::new(None),
            has_flooded: Cell::new(false),
            began_alone,
        });
        self.children.borrow_mut().push(Rc::downgrade(&child));
        Ok(child)
    }

    pub fn expire(&self) {
        (self.running().iter()).for_each(|child| child.has_expired.set(true));
    }

    /// Ends the command's session and every descendant of it, and returns its exit code. An agent's
    /// deadline also ends what it has detached.
    pub async fn stop(&self, child: Rc<Child>, why: Stopped, grace: Duration) -> i32 {
        let is_out_of_time = child.origin > processes::agents_offset()
            && (why == Stopped::Deadline || child.has_expired.get());
        let mut known = HashSet::new();
        let tree = |table: &[Process], known: &HashSet<(i32, u64)>| {
            processes::trees(table, |process| {
                [process.pid, process.session].contains(&child.pid)
                    || known.contains(&process.identity())
            })
        };
        if !grace.is_zero() && child.code.get().is_none() {
            if is_out_of_time {
                deadline::interrupt(child.pid);
            } else {
                // A child in another session would look detached once SIGINT has ended its parent.
                let _freeze = Freeze::all();
                known = tree(&processes::list(), &known)
                    .iter()
                    .map(Process::identity)
                    .collect();
                sys::signal(-child.pid, sys::SIGINT);
            }
            // No fork is refused under the guest's own limit, so a flood would grow meanwhile.
            let overrun = async {
                while !self.is_past_own_limit(2) {
                    sleep(LIMIT_CHECK_INTERVAL).await;
                }
            };
            let exit = async { _ = child.exited().await };
            timeout(grace, race(exit, overrun)).await;
        }
        if is_out_of_time {
            processes::kill_all(Process::is_agents).await;
        } else {
            processes::kill(|table| tree(table, &known)).await;
        }
        let code = child.code.get().unwrap_or(128 + sys::SIGKILL);
        let has_flooded = child.has_flooded.get();
        drop(child);
        if has_flooded {
            self.make_room().await;
        }
        code
    }

    /// If a fork has been refused, marks the running command that is at fault, or else clears the
    /// flood, so that the tests are not stopped for what the agent left behind.
    pub async fn check_limit(&self) {
        let refused = self.cgroup.refused_forks();
        if self.refused_forks.replace(refused) == refused && !self.is_past_own_limit(1) {
            return;
        }
        let running = self.running();
        let is_in_hand = running.iter().any(|child| child.has_flooded.get());
        let Some(limit) = self.task_limit().filter(|_| !is_in_hand) else {
            return;
        };
        let freeze = Freeze::all();
        let (environment, others): (Vec<_>, Vec<_>) =
            (processes::list().into_iter()).partition(|process| self.is_environment(process));
        let holder =
            largest(&others, |process| process.origin).filter(|(_, held)| *held >= limit / 4);
        let is_at_fault = |child: &&Rc<Child>| match holder {
            Some((origin, _)) => child.origin == origin,
            // The flood has collapsed already, unless it is the environment's.
            None => child.began_alone && tasks(&environment) <= limit / 4 * 3,
        };
        let culprits = running.iter().filter(is_at_fault);
        let has_culprit = culprits.map(|child| child.has_flooded.set(true)).count() > 0;
        drop((running, freeze));
        if !has_culprit {
            self.make_room().await;
        }
    }

    /// Thins out what ended commands have left, and the environment only if it leaves no room.
    async fn make_room(&self) {
        let Some(limit) = self.task_limit() else {
            return;
        };
        let spared: Vec<Origin> = self.running().iter().map(|child| child.origin).collect();
        processes::kill(|table| {
            let (environment, leftovers): (Vec<_>, Vec<_>) = (table.iter())
                .filter(|process| process.origin != 0 && !spared.contains(&process.origin))
                .cloned()
                .partition(|process| self.is_environment(process));
            [
                crowds(leftovers, limit / 4),
                crowds(environment, limit / 4 * 3),
            ]
            .concat()
        })
        .await;
        self.refused_forks.set(self.cgroup.refused_forks());
    }

    pub fn survivors(&self) -> Vec<message::Process> {
        // One that keeps forking and exiting can slip through a listing. It leaves zombies, which
        // the guest does not reap meanwhile.
        let survives = |it: &Process| !self.is_environment(it) && (!it.is_zombie || it.parent == 1);
        let survivors = processes::list().into_iter().filter(survives);
        (survivors.take(MAX_NAMED_PROCESSES).map(|it| name(&it))).collect()
    }

    pub async fn kill_survivors(&self) -> Vec<message::Process> {
        let mut named = Vec::new();
        processes::kill_all(|process| {
            let survives = !self.is_environment(process);
            named.extend((survives && named.len() < MAX_NAMED_PROCESSES).then(|| name(process)));
            survives
        })
        .await;
        named
    }
}

fn name(process: &Process) -> message::Process {
    message::Process {
        pid: process.pid.cast_unsigned(),
        command: process.command(),
    }
}

fn tasks(processes: &[Process]) -> u64 {
    processes.iter().map(|process| process.threads).sum()
}

/// The key under which the most tasks fall, and their number.
fn largest<K: Hash + Eq>(processes: &[Process], key: impl Fn(&Process) -> K) -> Option<(K, u64)> {
    let mut totals = HashMap::new();
    for process in processes {
        *totals.entry(key(process)).or_default() += process.threads;
    }
    totals.into_iter().max_by_key(|(_, total)| *total)
}

/// Whom to kill so that fewer than `allowed` tasks remain: the most common program first, with the
/// processes that start it and the sessions that it runs in. A lone server is the last to go.
fn crowds(mut remaining: Vec<Process>, allowed: u64) -> Vec<Process> {
    let mut victims = Vec::new();
    while tasks(&remaining) >= allowed
        && let Some((name, _)) = largest(&remaining, |process| process.name.clone())
    {
        let members = || remaining.iter().filter(|process| process.name == name);
        let sessions: HashSet<i32> = members().map(|process| process.session).collect();
        let parents: HashSet<i32> = members().map(|process| process.parent).collect();
        let crowd = processes::trees(&remaining, |process| {
            sessions.contains(&process.session) || parents.contains(&process.pid)
        });
        let pids: HashSet<i32> = crowd.iter().map(|process| process.pid).collect();
        remaining.retain(|process| !pids.contains(&process.pid));
        victims.extend(crowd);
    }
    victims
}
