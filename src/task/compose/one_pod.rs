//! What keeps a compose file from running as one pod just as it does on Docker.

use serde_json::Value;

use super::reach::NETWORK_CAPABILITIES;
use super::{MAIN, Project, capability_name, entries, items};
use crate::problem::Problem;
use crate::text::is_among;

/// Of services, and of networks.
const MAX_COUNT: usize = 60;

/// Each is carried over, or changes nothing that a task can see. Any other key of a service is
/// refused, so one that Compose gains later is too.
const POD_KEYS: &str = "annotations attach build cap_drop command container_name cpu_shares cpus \
    depends_on develop entrypoint environment expose healthcheck image init label_file labels links \
    logging mem_limit mem_reservation mem_swappiness memswap_limit platform ports profiles \
    pull_policy restart shm_size stop_grace_period stop_signal tty user working_dir";
/// bench ignores these of `main`, on Docker too.
const IGNORED_OF_MAIN: &str = "pids_limit scale stdin_open";

const REMOVE: &str = "Remove it";

/// Why a key cannot be kept, and what to do instead.
type Obstacle = (String, &'static str);

fn because(why: &str) -> Option<Obstacle> {
    Some((why.to_owned(), REMOVE))
}

fn is_off(value: &Value) -> bool {
    match value {
        Value::Object(table) => table.values().all(is_off),
        Value::Array(list) => list.is_empty(),
        _ => value.is_null() || *value == false,
    }
}

/// The first key of `table` that is set and is not among `known`.
fn other_key(table: &Value, known: &str) -> Option<Obstacle> {
    let is_known = |key: &str| is_among(key, known) || key.starts_with("x-");
    let (key, _) = entries(table).find(|(key, value)| !is_known(key) && !is_off(value))?;
    Some((format!("a pod has nothing like its `{key}`"), "Remove that"))
}

#[derive(Debug, PartialEq, Eq)]
pub struct Tmpfs {
    pub target: String,
    pub bytes: Option<u64>,
    /// All but the size.
    options: Vec<String>,
}

/// From both of the keys that can ask for one.
#[cfg_attr(not(feature = "kubernetes"), allow(dead_code))]
pub fn tmpfs_of(service: &Value) -> Vec<Tmpfs> {
    let short = items(&service["tmpfs"]).filter_map(Value::as_str);
    let long = items(&service["volumes"]).filter(|it| it["type"] == "tmpfs");
    let long = long.map(|mount| Tmpfs {
        target: mount["target"].as_str().unwrap_or_default().to_owned(),
        bytes: mount["tmpfs"]["size"].as_str().and_then(size),
        options: Vec::new(),
    });
    short.map(Tmpfs::parse).chain(long).collect()
}

fn size(text: &str) -> Option<u64> {
    let text = text.to_lowercase();
    let digits = text.trim_end_matches(['k', 'm', 'g']);
    let steps = ["", "k", "m", "g"]
        .iter()
        .position(|it| *it == &text[digits.len()..])?;
    digits.parse::<u64>().ok()?.checked_mul(1 << (10 * steps))
}

impl Tmpfs {
    fn parse(text: &str) -> Self {
        let (target, options) = text.split_once(':').unwrap_or((text, ""));
        let as_size = |option: &str| size(option.strip_prefix("size=")?);
        let options = options.split_terminator(',');
        let others = options.clone().filter(|it| as_size(it).is_none());
        Self {
            target: target.to_owned(),
            bytes: options.filter_map(as_size).next_back(),
            options: others.map(str::to_owned).collect(),
        }
    }

    fn obstacle(&self, is_main: bool) -> Option<Obstacle> {
        let is_other = |it: &&String| !is_among(it, "rw exec noexec nosuid nodev mode=1777");
        if let Some(option) = self.options.iter().find(is_other) {
            return Some((
                format!("a pod's tmpfs cannot have `{option}`"),
                "Remove that",
            ));
        }
        let runs_programs = self.options.iter().any(|it| it == "exec");
        (is_main && !runs_programs).then(|| {
            let why = "the agent could run programs from a pod's tmpfs, and cannot from Docker's";
            (why.to_owned(), "Write it as `tmpfs: [PATH:exec]`")
        })
    }
}

fn of_target(mount: &Value) -> Option<Obstacle> {
    let target = mount["target"].as_str()?;
    let why = format!("bench writes the {target} of each service of a pod");
    is_among(target, "/etc/hosts /etc/hostname /etc/resolv.conf")
        .then_some((why, "Remove that mount"))
}

fn of_mount(mount: &Value, is_main: bool) -> Option<Obstacle> {
    let kind = mount["type"].as_str().unwrap_or_default();
    let (known, known_options) = match kind {
        "bind" => (
            "type source target read_only consistency bind",
            "create_host_path selinux",
        ),
        "volume" => (
            "type source target read_only consistency volume",
            "nocopy labels",
        ),
        "tmpfs" if is_main => return Tmpfs::parse("").obstacle(true),
        "tmpfs" => ("type target tmpfs", "size"),
        _ => return because(&format!("a pod has no mount of the type {kind}")),
    };
    other_key(mount, known).or_else(|| other_key(&mount[kind], known_options))
}

fn of_capability(name: &str, is_main: bool) -> Option<Obstacle> {
    // A sidecar's connection to bench starts with the right to leave its network.
    let reaches_out = NETWORK_CAPABILITIES.contains(&name) || (name == "SYS_PTRACE" && !is_main);
    let why = format!("with {name}, it could reach into the networks of the other services");
    reaches_out.then_some((why, "Remove that"))
}

fn of_key(name: &str, service: &Value, key: &str) -> Option<Obstacle> {
    let (value, is_main) = (&service[key], name == MAIN);
    let text = value.as_str().unwrap_or_default();
    let mut words = items(value).filter_map(Value::as_str);
    let is_label = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    match key {
        _ if is_off(value) || key.starts_with("x-") || is_among(key, POD_KEYS) => None,
        _ if is_main && is_among(key, IGNORED_OF_MAIN) => None,
        "read_only" if !is_main => None,
        "stdin_open" if service["tty"] == true => None,
        "scale" if *value == 1 => None,
        "hostname" if !is_main => None,
        "hostname"
            if text.len() < 64 && text.chars().all(is_label) && text == text.trim_matches('-') =>
        {
            None
        }
        "hostname" => Some((
            "a pod's name is at most 63 small letters, digits and hyphens".to_owned(),
            "Choose such a name",
        )),
        "network_mode" if is_among(text, "none bridge default") => None,
        "ipc" | "cgroup" if is_among(text, "private shareable") => None,
        // `Project::turn_pid_around` may have put it there.
        "pid" => Some((
            "no two services of a pod share their processes".to_owned(),
            "Remove it, here or from main",
        )),
        "network_mode" | "ipc" | "uts" | "cgroup" => {
            because("each service of a pod keeps its own namespaces")
        }
        "networks" => entries(value).find_map(|(_, it)| other_key(it, "aliases priority")),
        "extra_hosts" => (words.any(|it| it.ends_with("host-gateway")))
            .then(|| ("a pod has no `host-gateway`".to_owned(), "Give an address")),
        "security_opt" if words.all(|it| it.starts_with("no-new-privileges")) => None,
        "cap_add" => items(value).find_map(|it| of_capability(&capability_name(it), is_main)),
        "tmpfs" => words.find_map(|it| Tmpfs::parse(it).obstacle(is_main)),
        "volumes" => items(value).find_map(|it| of_mount(it, is_main).or(of_target(it))),
        "secrets" | "configs" => {
            items(value).find_map(|it| other_key(it, "source target").or(of_target(it)))
        }
        "deploy" if is_main => other_key(&value["resources"]["reservations"], "cpus memory"),
        "deploy" if value["replicas"].as_u64().is_some_and(|count| count != 1) => {
            because("a pod has one container for each service")
        }
        "deploy" => other_key(value, "resources replicas labels mode restart_policy")
            .or_else(|| other_key(&value["resources"]["limits"], "cpus memory"))
            .or_else(|| other_key(&value["resources"]["reservations"], "cpus memory")),
        _ => because("bench cannot give it to a container of a pod"),
    }
}

impl Project {
    pub fn obstacles_to_one_pod(&self) -> Vec<Problem> {
        let mut found = Vec::new();
        let mut refuse = |kind: &str, name: &str, key: &str, (why, remedy): Obstacle| {
            let cause = format!("`{key}` of the {kind} {name} cannot be kept on a cluster: {why}");
            let remedy = format!(
                "{remedy}, or leave the task out with -x or --skip-invalid and run it with -e docker."
            );
            found.push(self.locate([name, key], Problem::new(cause, remedy)));
        };
        for (name, service) in entries(&self.model["services"]) {
            for (key, _) in entries(service) {
                if let Some(obstacle) = of_key(name, service, key) {
                    refuse("service", name, key, obstacle);
                }
            }
        }
        // A build runs on this machine, and the other keys of a service have been judged.
        for reach in &self.reaches {
            let [name, key] = reach.place.each_ref().map(String::as_str);
            let kind = match key {
                "volumes" => "service",
                "file" if self.is_mounted("secrets", name) => "secret",
                "file" if self.is_mounted("configs", name) => "config",
                _ => continue,
            };
            let why = format!("a pod cannot mount {}", reach.what);
            refuse(kind, name, key, (why, "Put the files into the task"));
        }
        for (kind, known, plain_driver) in [
            ("network", "name labels internal attachable", "bridge"),
            ("volume", "name labels", "local"),
            ("secret", "name labels file environment", ""),
            ("config", "name labels file content", ""),
        ] {
            for (name, item) in entries(&self.model[format!("{kind}s")]) {
                for (key, value) in entries(item) {
                    let is_plain = is_among(key, known) || key.starts_with("x-");
                    if !(is_plain || is_off(value) || (key == "driver" && *value == plain_driver)) {
                        let why = format!("a pod has only plain {kind}s of its own");
                        refuse(kind, name, key, (why, REMOVE));
                    }
                }
            }
        }
        for key in ["services", "networks"] {
            if entries(&self.model[key]).count() > MAX_COUNT {
                let cause = format!("has more than {MAX_COUNT} {key}, which is the most for a pod");
                let problem = Problem::new(cause, "Run the task with -e docker.");
                found.push(self.locate([key, key], problem));
            }
        }
        found
    }

    /// Whether a service has that secret or config as it runs, and not only in its build.
    pub fn is_mounted(&self, section: &str, name: &str) -> bool {
        let mut used = entries(&self.model["services"]).flat_map(|(_, it)| items(&it[section]));
        used.any(|it| it["source"] == name)
    }
}

#[cfg(test)]
mod tests;
