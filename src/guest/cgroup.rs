//! Reads the container's counters, from cgroup v1 or v2.

use std::fs;
use std::path::{Path, PathBuf};

pub struct Cgroup {
    pids: Option<PathBuf>,
    memory_events: PathBuf,
}

impl Cgroup {
    pub fn own() -> Self {
        let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        Self::find(Path::new("/sys/fs/cgroup"), &membership)
    }

    fn find(root: &Path, membership: &str) -> Self {
        let unified = membership
            .lines()
            .find_map(|line| line.strip_prefix("0::/"));
        // The path leads somewhere only if the container sees the machine's whole hierarchy.
        let unified = unified
            .map(|path| root.join(path))
            .filter(|dir| dir.is_dir());
        let unified = unified.unwrap_or_else(|| root.to_owned());
        let pick = |v1: &str, v2: PathBuf| {
            Some(root.join(v1))
                .filter(|path| path.exists())
                .unwrap_or(v2)
        };
        Self {
            memory_events: pick("memory/memory.oom_control", unified.join("memory.events")),
            pids: Some(pick("pids", unified)),
        }
    }

    /// Without a memory controller there is no limit, and so no kill.
    pub fn memory_kills(&self) -> u64 {
        number(&self.memory_events, "oom_kill ").unwrap_or(0)
    }

    /// Whether it ran into its own limit or, with none, took half of the machine. Otherwise a kill
    /// was for memory that others had used up. Where the kernel does not tell, it has.
    pub fn has_filled_memory(&self, limit_bytes: Option<u64>, is_limit_above: bool) -> bool {
        let total_kib = number(Path::new("/proc/meminfo"), "MemTotal:");
        self.has_filled(total_kib.map_or(0, |kib| kib << 10))
            || limit_bytes.is_some_and(|limit| self.has_filled_parent(limit, is_limit_above))
    }

    /// A cgroup above this one with the same limit fills first, since it holds a little memory of
    /// its own, and the kernel counts that there. crun makes one under any engine, which shows only
    /// in that this cgroup never met its own limit.
    fn has_filled_parent(&self, limit: u64, is_limit_above: bool) -> bool {
        (is_limit_above || number(&self.memory_events, "max ") == Some(0))
            && self
                .peak()
                .map_or(is_limit_above, |peak| peak + (4 << 20) >= limit)
    }

    /// Cgroup v2 keeps none before Linux 5.19.
    fn peak(&self) -> Option<u64> {
        self.either(["memory.peak", "memory.max_usage_in_bytes"])
    }

    fn either(&self, names: [&str; 2]) -> Option<u64> {
        let mut files = names.iter().map(|it| self.memory_events.with_file_name(it));
        files.find_map(|file| number(&file, ""))
    }

    fn has_filled(&self, machine_bytes: u64) -> bool {
        let peak = self.peak();
        let limit = self.either(["memory.max", "memory.limit_in_bytes"]);
        match (
            limit.filter(|it| *it < machine_bytes),
            number(&self.memory_events, "oom "),
        ) {
            (Some(_), Some(times_at_limit)) => times_at_limit > 0,
            // Cgroup v1 does not count those, and a charge that fails may be a huge page.
            (Some(limit), None) => peak.is_none_or(|peak| peak + (4 << 20) >= limit),
            (None, _) => peak.is_none_or(|peak| peak >= machine_bytes / 2),
        }
    }

    /// For a cgroup that other containers may share, whose tasks are not this one's.
    pub fn ignore_tasks(&mut self) {
        self.pids = None;
    }

    fn of_tasks(&self, file: &str, prefix: &str) -> Option<u64> {
        number(&self.pids.as_ref()?.join(file), prefix)
    }

    /// The limit on processes and threads together.
    pub fn task_limit(&self) -> Option<u64> {
        self.of_tasks("pids.max", "")
    }

    /// None where the container has no cgroup of its own.
    pub fn tasks(&self) -> Option<u64> {
        self.of_tasks("pids.current", "")
    }

    pub fn refused_forks(&self) -> u64 {
        self.of_tasks("pids.events", "max ").unwrap_or(0)
    }
}

fn number(file: &Path, prefix: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| {
        line.strip_prefix(prefix)?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    })
}

#[cfg(test)]
mod tests;
