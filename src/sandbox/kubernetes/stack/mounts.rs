//! Turns what the services mount into the volumes of their pod.

use std::path::Path;

use serde_json::{Value, json};

use crate::sandbox::stream::pod::{ETC_DIR, ETC_FILES, PROGRAMS_TARGET, TMPFS_DIR, VOLUMES_DIR};
use crate::task::compose::{MAIN, items, tmpfs_of};

/// The pod's volume that holds the task's files, the compose file's volumes and the sidecars' /etc.
const SHARED: &str = "services";
/// Where a container that seeds volumes has that. An image could have something at a plainer path.
const SEEDED: &str = "/.bench-volumes";
pub const SHARED_MEMORY: &str = "/dev/shm";
const SHARED_MEMORY_BYTES: u64 = 64 << 20;

/// `model` has the task's files at paths below the shared volume.
pub struct Mounts<'a> {
    model: &'a Value,
    /// The name of each of the compose file's volumes so far, unless it is anonymous.
    named: Vec<Option<&'a str>>,
    n_sidecars: usize,
    pub volumes: Vec<Value>,
    /// Those of the init container that prepares them all.
    pub to_prepare: Vec<Value>,
}

#[derive(Default)]
pub struct ServiceMounts {
    pub mounts: Vec<Value>,
    /// The arguments of `guest seed`.
    pub to_seed: Vec<String>,
}

fn shared(part: &str, target: &str, is_read_only: bool) -> Value {
    json!({"name": SHARED, "subPath": part, "mountPath": target, "readOnly": is_read_only})
}

/// For a container that runs `guest seed`.
pub fn seeded() -> Value {
    json!({"name": SHARED, "mountPath": SEEDED})
}

/// Each secret and config of a service: its section, its name and its path in the container.
pub fn secrets_and_configs(service: &Value) -> Vec<(&'static str, &str, String)> {
    let mut found = Vec::new();
    for (section, dir) in [("secrets", "/run/secrets"), ("configs", "/")] {
        for item in items(&service[section]) {
            let name = item["source"].as_str().unwrap_or_default();
            let path = Path::new(dir).join(item["target"].as_str().unwrap_or(name));
            found.push((section, name, path.to_string_lossy().into_owned()));
        }
    }
    found
}

impl<'a> Mounts<'a> {
    pub fn new(model: &'a Value) -> Self {
        Self {
            model,
            named: Vec::new(),
            n_sidecars: 0,
            volumes: vec![json!({"name": SHARED, "emptyDir": {}})],
            to_prepare: vec![json!({"name": SHARED, "mountPath": PROGRAMS_TARGET})],
        }
    }

    /// The last arguments of `guest wire`.
    pub fn counts(&self) -> [String; 2] {
        [self.n_sidecars, self.named.len()].map(|count| count.to_string())
    }

    /// Call it once for each service.
    pub fn add(&mut self, name: &str) -> ServiceMounts {
        let service: &'a Value = &self.model["services"][name];
        let mut own = ServiceMounts::default();
        for mount in items(&service["volumes"]) {
            let (source, target) = (mount["source"].as_str(), mount["target"].as_str());
            let target = target.unwrap_or_default();
            let part = match mount["type"].as_str() {
                Some("bind") => source.unwrap_or_default().to_owned(),
                Some("volume") => self.volume(source),
                _ => continue,
            };
            if mount["type"] == "volume" && mount["volume"]["nocopy"] != true {
                (own.to_seed).extend([target.to_owned(), format!("{SEEDED}/{part}")]);
            }
            (own.mounts).push(shared(&part, target, mount["read_only"] == true));
        }
        for (section, source, target) in secrets_and_configs(service) {
            let file = self.model[section][source]["file"].as_str();
            own.mounts.extend(file.map(|it| shared(it, &target, true)));
        }
        for tmpfs in tmpfs_of(service) {
            own.mounts.push(self.tmpfs(&tmpfs.target, tmpfs.bytes));
        }

        // What the pod has once, and each container on Docker for itself.
        let mut defaults = Vec::new();
        let is_free = |path: &str| !own.mounts.iter().any(|it| it["mountPath"] == path);
        let size = service["shm_size"].as_str().and_then(|it| it.parse().ok());
        if (name != MAIN || size.is_some()) && is_free(SHARED_MEMORY) {
            defaults.push(self.tmpfs(SHARED_MEMORY, size.or(Some(SHARED_MEMORY_BYTES))));
        }
        if name != MAIN {
            for file in ETC_FILES {
                let part = format!("{ETC_DIR}/{}/{file}", self.n_sidecars);
                defaults.push(shared(&part, &format!("/etc/{file}"), false));
            }
            self.n_sidecars += 1;
        }
        own.mounts.extend(defaults);
        own
    }

    fn volume(&mut self, name: Option<&'a str>) -> String {
        let known = (self.named.iter()).position(|it| it.is_some() && *it == name);
        let index = known.unwrap_or_else(|| {
            self.named.push(name);
            self.named.len() - 1
        });
        format!("{VOLUMES_DIR}/{index}")
    }

    fn tmpfs(&mut self, target: &str, bytes: Option<u64>) -> Value {
        let name = format!("tmpfs-{}", self.volumes.len());
        let settings = json!({"medium": "Memory", "sizeLimit": bytes.map(|it| it.to_string())});
        self.volumes
            .push(json!({"name": name, "emptyDir": settings}));
        let place = format!("{PROGRAMS_TARGET}/{TMPFS_DIR}/{name}");
        (self.to_prepare).push(json!({"name": name, "mountPath": place}));
        json!({"name": name, "mountPath": target})
    }
}
