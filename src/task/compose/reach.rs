//! What a compose file asks for beyond its own containers and its task's files.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use super::images::{IMAGE_CONTEXT, SERVICE_CONTEXT};
use super::{LOGS_STAND_IN, capability_name, entries, items};
use crate::text::is_among;

/// Any other key of a service needs the user's consent, so one that Compose gains later does too.
const CONTAINED_KEYS: &str = "annotations attach build cap_drop command configs container_name \
    cpu_count cpu_percent cpu_period cpu_quota cpu_shares cpus cpuset depends_on develop dns dns_opt \
    dns_search domainname entrypoint environment expose extra_hosts group_add healthcheck hostname \
    image init label_file labels links logging mac_address mem_limit mem_reservation mem_swappiness \
    memswap_limit networks pids_limit platform ports profiles pull_policy read_only restart scale \
    secrets shm_size stdin_open stop_grace_period stop_signal sysctls tmpfs tty ulimits user volumes \
    working_dir";
/// With one of these, a container could make a way around its gate.
pub(super) const NETWORK_CAPABILITIES: [&str; 5] =
    ["ALL", "NET_ADMIN", "NET_RAW", "SYS_ADMIN", "SYS_MODULE"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reach {
    /// The service, volume or network, and its key: enough to find the line.
    pub place: [String; 2],
    /// Reads as the object of "asks for".
    pub what: String,
    /// No network rule can be kept if it is granted.
    pub evades_rules: bool,
}

impl Reach {
    pub fn new(owner: &str, key: &str, what: String, evades_rules: bool) -> Self {
        Self {
            place: [owner.to_owned(), key.to_owned()],
            what,
            evades_rules,
        }
    }
}

/// Where `path` is below the task's canonical directory, with links followed. None if it is outside.
pub fn within(task_dir: &Path, path: &Path) -> Option<PathBuf> {
    let existing = (path.ancestors()).find(|it| it.symlink_metadata().is_ok())?;
    let rest = path.strip_prefix(existing).ok()?;
    let is_plain = |part| matches!(part, Component::Normal(_));
    let mut real = existing.canonicalize().ok()?;
    real.extend(rest.components().all(is_plain).then_some(rest)?);
    real.strip_prefix(task_dir).map(Path::to_owned).ok()
}

/// Whether `path` is among the task's files or its logs, however Compose hands it on.
fn is_the_trials(task_dir: &Path, path: &Path, is_mount: bool) -> bool {
    let in_logs = path.strip_prefix(LOGS_STAND_IN).ok().map(Path::to_owned);
    let Some(rest) = in_logs.or_else(|| within(task_dir, path)) else {
        return false;
    };
    // buildx reads what follows a comma in the path of a secret or a key as a further setting.
    let is_one_path = is_mount || !rest.to_string_lossy().contains(',');
    is_one_path && rest.iter().all(|part| part != "..")
}

/// `model` has its variables filled in.
pub fn find(model: &Value, task_dir: &Path) -> Vec<Reach> {
    let mut found = Vec::new();
    let mut host_path = |owner: &str, key, path: &Value| {
        let path = Path::new(path.as_str()?);
        if !is_the_trials(task_dir, path, key == "volumes") {
            let holds = |socket| Path::new(socket).starts_with(path);
            let is_socket = path.extension().is_some_and(|ending| ending == "sock")
                || ["/run/docker.sock", "/var/run/docker.sock"]
                    .into_iter()
                    .any(holds);
            let what = format!("the host's {}", path.display());
            found.push(Reach::new(owner, key, what, is_socket));
        }
        Some(())
    };
    for (name, service) in entries(&model["services"]) {
        for mount in items(&service["volumes"]).filter(|mount| mount["type"] == "bind") {
            host_path(name, "volumes", &mount["source"]);
        }
        for path in build_paths(&service["build"]) {
            host_path(name, "build", &path.to_string_lossy().into());
        }
    }
    for (name, item) in entries(&model["secrets"]).chain(entries(&model["configs"])) {
        host_path(name, "file", &item["file"]);
    }

    for (name, service) in entries(&model["services"]) {
        // A build has the network in any case.
        let of_build = build_privileges(&service["build"]).into_iter();
        found.extend(of_build.map(|what| Reach::new(name, "build", what, false)));
        for (key, value) in entries(service) {
            if let Some(evades_rules) = privilege(key, value) {
                let what = format!("`{key}: {:.200}`", value.to_string());
                found.push(Reach::new(name, key, what, evades_rules));
            }
        }
    }
    for (kind, plain_driver) in [("volume", "local"), ("network", "bridge")] {
        for (name, item) in entries(&model[format!("{kind}s")]) {
            let is_plain = |(key, value): &(&String, &Value)| match key.as_str() {
                "external" => **value == false,
                "driver" => *value == plain_driver,
                "driver_opts" => kind == "volume" && is_in_memory(value),
                _ => true,
            };
            for (key, value) in entries(item).filter(|entry| !is_plain(entry)) {
                let what = format!("the {kind} {name} with `{key}: {:.200}`", value.to_string());
                found.push(Reach::new(name, key, what, kind == "network"));
            }
        }
    }
    found
}

fn contexts(build: &Value) -> impl Iterator<Item = &str> {
    let further = entries(&build["additional_contexts"]).map(|(_, context)| context);
    let all = further.chain([&build["context"]]).filter_map(Value::as_str);
    all.filter(|it| !it.starts_with(IMAGE_CONTEXT) && !it.starts_with(SERVICE_CONTEXT))
}

/// The file of each SSH key, or None for this machine's agent.
fn ssh_keys(build: &Value) -> impl Iterator<Item = Option<&str>> {
    items(&build["ssh"]).map(|key| Some(key.as_str()?.split_once('=')?.1))
}

/// What a build reads of this machine, apart from its secrets.
fn build_paths(build: &Value) -> Vec<PathBuf> {
    let keys = ssh_keys(build).flatten();
    let mut paths = Vec::from_iter(contexts(build).map(PathBuf::from));
    if let (Some(context), Some(file)) = (build["context"].as_str(), build["dockerfile"].as_str()) {
        paths.push(Path::new(context).join(file));
    }
    paths.retain(|path| path.is_absolute());
    paths.extend(keys.map(PathBuf::from));
    paths
}

fn build_privileges(build: &Value) -> Vec<String> {
    // The builder fetches one with the user's logins.
    let remote = contexts(build).filter(|context| !Path::new(context).is_absolute());
    let mut found = Vec::from_iter(remote.map(|context| format!("a build from {context}")));
    if ssh_keys(build).any(|file| file.is_none()) {
        found.push("this machine's SSH agent in a build".to_owned());
    }
    // buildx reads `a,env=B` as the secret `a` with the value of this machine's `B`.
    let names = items(&build["secrets"]).flat_map(|it| [&it["source"], &it["target"]]);
    let lists = names
        .filter_map(Value::as_str)
        .filter(|it| it.contains(','));
    found.extend(lists.map(|name| format!("whatever the build secret `{name}` stands for")));
    for key in ["entitlements", "privileged"] {
        let value = &build[key];
        found.extend((!value.is_null()).then(|| format!("a build with `{key}: {value}`")));
    }
    found
}

/// With the flag `bind`, the kernel ignores the type and mounts the host's `device`.
fn is_in_memory(options: &Value) -> bool {
    let flags = options["o"].as_str().unwrap_or_default();
    options["type"] == "tmpfs" && !flags.contains("bind")
}

/// Some for a setting that needs consent, with whether it gets around network rules.
fn privilege(key: &str, value: &Value) -> Option<bool> {
    let text = value.as_str().unwrap_or_default();
    let mut words = items(value).filter_map(Value::as_str);
    let is_off = value.is_null() || *value == false;
    match key {
        _ if is_off || key.starts_with("x-") => None,
        _ if is_among(key, CONTAINED_KEYS) => None,
        "network_mode" | "pid" | "ipc" | "uts" | "cgroup" => {
            let own = ["none", "bridge", "default", "private", "shareable"];
            let is_own = own.contains(&text) || text.starts_with("service:");
            (!is_own).then_some(matches!(key, "network_mode" | "pid"))
        }
        "cap_add" => {
            Some(items(value).any(|it| NETWORK_CAPABILITIES.contains(&&*capability_name(it))))
        }
        "security_opt" => (!words.all(|it| it.starts_with("no-new-privileges"))).then_some(false),
        "volumes_from" => words
            .any(|it| it.starts_with("container:"))
            .then_some(false),
        "deploy" => (!value["resources"]["reservations"]["devices"].is_null()).then_some(false),
        "post_start" | "pre_stop" => items(value)
            .any(|it| it["privileged"] == true)
            .then_some(true),
        "devices" | "gpus" | "oom_kill_disable" | "oom_score_adj" | "storage_opt" => Some(false),
        _ => Some(true),
    }
}

#[cfg(test)]
mod tests;
