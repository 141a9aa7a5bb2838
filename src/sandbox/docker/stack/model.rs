//! Turns a task's compose file into the one that a trial runs.

use std::collections::HashMap;

use bollard::models::{Mount, MountType};
use serde_json::{Map, Value, json};

use super::PLATFORM_LABEL;
use crate::sandbox::docker::container::LEASE;
use crate::sandbox::stack::{awaits_health_of_main, capabilities};
use crate::sandbox::stream::GATE_ADDRESS;
use crate::sandbox::{ContainerSpec, GUEST_PATH, Image, Network, Stack};
use crate::task::compose::{MAIN, entries, entries_mut, items, push};

/// What belongs to the container that owns a network namespace, and not to one that joins it.
const NAMESPACE_KEYS: [&str; 7] = [
    "networks",
    "hostname",
    "domainname",
    "mac_address",
    "extra_hosts",
    "dns",
    "dns_search",
];

pub struct Model {
    pub value: Value,
    /// The name of the main container, and of the project.
    name: String,
    /// The services that are gates.
    pub gates: Vec<String>,
}

fn remove(table: &mut Value, keys: &[&str]) {
    if let Some(table) = table.as_object_mut() {
        table.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

fn name_platform(service: &mut Value, image: &Image) {
    if image.foreign_arch.is_some() {
        service["platform"] = image.platform().into();
    }
}

/// Gives a service another name on each of its networks.
fn add_alias(service: &mut Value, alias: &str) {
    for (_, settings) in entries_mut(service.get_mut("networks")) {
        push(&mut settings["aliases"], alias);
    }
}

impl Model {
    /// `mounts` are the guest's, and then the payloads' and the job's.
    pub fn new(spec: &ContainerSpec, stack: &Stack, mounts: &[Mount]) -> Self {
        let mut model = Self {
            value: stack.project.model.clone(),
            name: spec.name.clone(),
            gates: Vec::new(),
        };
        model.value["name"] = spec.name.as_str().into();
        model.keep_apart(spec, stack);
        let mounts = Vec::from_iter(mounts.iter().map(|mount| model.declare(mount)));
        let mut guest = json!({
            "image": spec.image.id,
            "pull_policy": "never",
            "entrypoint": [GUEST_PATH],
            "command": ["lease", LEASE.as_millis().to_string()],
            "user": "0:0",
            "working_dir": "/",
            "init": false,
            "stop_signal": "SIGKILL",
            "logging": {"driver": "none"},
        });
        name_platform(&mut guest, &spec.image);
        model.give_main_its_guest(spec, &guest, &mounts);
        if stack.outside != Network::Bridge {
            model.confine();
        }
        if matches!(stack.outside, Network::Gate(_)) {
            model.add_gates(&guest, &mounts[0]);
        }
        model
    }

    pub fn services(&mut self) -> impl Iterator<Item = (&String, &mut Value)> {
        entries_mut(self.value.get_mut("services"))
    }

    pub fn container_name(&self, gate: &str) -> String {
        format!("{}-{gate}", self.name)
    }

    /// Takes out every name and port that two trials would both want, and settles the images.
    fn keep_apart(&mut self, spec: &ContainerSpec, stack: &Stack) {
        for (name, service) in self.services() {
            if let Some(alias) = service["container_name"].as_str().map(str::to_owned) {
                add_alias(service, &alias);
            }
            remove(
                service,
                &[
                    "container_name",
                    "ports",
                    "build",
                    "platform",
                    "develop",
                    "profiles",
                ],
            );
            if let Some(image) = stack.images.get(name) {
                service["image"] = image.id.as_str().into();
                name_platform(service, image);
                service["labels"][PLATFORM_LABEL] = image.platform().into();
                service["pull_policy"] = "never".into();
                service["logging"] = json!({"driver": "json-file", "options": {"max-size": "8m"}});
                // Compose refuses a service whose limits are in both of their spellings.
                let max_processes = match service.pointer_mut("/deploy/resources/limits") {
                    Some(limits) => &mut limits["pids"],
                    None => &mut service["pids_limit"],
                };
                if max_processes.is_null() {
                    *max_processes = spec.max_processes.into();
                }
            }
        }
        for (_, volume) in entries_mut(self.value.get_mut("volumes")) {
            if volume["external"] != true {
                remove(volume, &["name"]);
            }
        }
    }

    /// Returns the mount as a service lists it.
    fn declare(&mut self, mount: &Mount) -> Value {
        let volume = mount.source.as_deref().unwrap_or_default();
        let is_read_only = mount.read_only == Some(true);
        if mount.typ == Some(MountType::BIND) {
            return json!({"type": "bind", "source": volume, "target": mount.target, "read_only": is_read_only});
        }
        // Under its own name it would replace a volume of the file's, which trials would then share.
        let key = format!("bench-mount-{volume}");
        self.value["volumes"][&key] = json!({"name": volume, "external": true});
        json!({"type": "volume", "source": key, "target": mount.target, "read_only": is_read_only, "volume": {"nocopy": true}})
    }

    /// The guest starts the file's own entrypoint and command, with its user and variables.
    fn give_main_its_guest(&mut self, spec: &ContainerSpec, guest: &Value, mounts: &[Value]) {
        let is_awaited = awaits_health_of_main(&self.value);
        let main = &mut self.value["services"][MAIN];
        let devices = main["deploy"]["resources"]["reservations"]["devices"].clone();
        remove(main, &["restart", "tty", "stdin_open", "scale", "deploy"]);
        remove(main, &["cpus", "mem_limit", "memswap_limit", "pids_limit"]);
        for (key, value) in entries(guest) {
            main[key] = value.clone();
        }
        if main["healthcheck"].is_null() && !is_awaited {
            main["healthcheck"] = json!({"disable": true});
            remove(main, &["environment"]);
        } else if let Some(workdir) = spec.workdir.as_ref().or(spec.image.workdir.as_ref()) {
            main["working_dir"] = workdir.as_str().into();
        }
        capabilities::lend_to_guest(main, spec.network.has_gate());
        main["container_name"] = spec.name.as_str().into();
        for mount in mounts {
            push(&mut main["volumes"], mount.clone());
        }
        if let Some(mb) = spec.memory_mb {
            main["memswap_limit"] = format!("{mb}m").into();
            main["deploy"]["resources"]["limits"]["memory"] = format!("{mb}m").into();
        }
        let reserved = main["mem_reservation"].clone();
        let resources = &mut main["deploy"]["resources"];
        // Compose wants it in both places once there is a reservation of devices.
        if !reserved.is_null() {
            resources["reservations"]["memory"] = reserved;
        }
        resources["limits"]["pids"] = spec.max_processes.into();
        if let Some(cpus) = spec.cpus {
            resources["limits"]["cpus"] = cpus.to_string().into();
        }
        if spec.gpus > 0 {
            let wanted = json!({"driver": "nvidia", "count": spec.gpus, "capabilities": ["gpu"]});
            resources["reservations"]["devices"] = json!([wanted]);
        } else if !devices.is_null() {
            resources["reservations"]["devices"] = devices;
        }
    }

    /// Leaves each service only the trial's own networks, from which nothing leads out.
    fn confine(&mut self) {
        let mut uses_default = false;
        for (_, service) in self.services() {
            if service["network_mode"] == "bridge" || service["network_mode"] == "default" {
                remove(service, &["network_mode"]);
                service["networks"] = json!({"default": null});
                uses_default = true;
            }
            // With a raw socket it could address the host's end of the bridge.
            if !items(&service["cap_drop"]).any(|it| it == "NET_RAW") {
                push(&mut service["cap_drop"], "NET_RAW");
            }
            remove(service, &["dns_opt"]);
            if !service["networks"].is_null() {
                // The engine would pass other names on to the host's name servers.
                service["dns"] = json!([GATE_ADDRESS.to_string()]);
                service["dns_search"] = json!(["."]);
            }
        }
        if uses_default && self.value["networks"]["default"].is_null() {
            self.value["networks"]["default"] = json!({});
        }
    }

    /// Moves each service that would have a way out into the network namespace of a gate.
    fn add_gates(&mut self, guest: &Value, guest_mount: &Value) {
        self.turn_links_into_aliases();
        let networks = self.value["networks"].clone();
        let leads_out = |name: &String| networks[name]["internal"] != true;
        let mut gates = Map::new();
        let project = self.name.clone();
        for (name, service) in self.services() {
            if !entries(&service["networks"]).any(|(name, _)| leads_out(name)) {
                continue;
            }
            let gate_name = format!("bench-gate-{name}");
            let mut gate = guest.clone();
            add_alias(service, name);
            for (key, value) in entries(service) {
                if NAMESPACE_KEYS.contains(&key.as_str()) {
                    gate[key] = value.clone();
                }
            }
            remove(service, &NAMESPACE_KEYS);
            remove(service, &["expose"]);
            if let Some(Value::Object(settings)) = service.get_mut("sysctls") {
                let of_network = settings.iter().filter(|(key, _)| key.starts_with("net."));
                gate["sysctls"] = of_network
                    .map(|(key, value)| (key.clone(), value.clone()))
                    .collect();
                settings.retain(|key, _| !key.starts_with("net."));
            }
            service["network_mode"] = format!("service:{gate_name}").into();
            gate["container_name"] = format!("{project}-{gate_name}").into();
            gate["cap_add"] = json!(["NET_ADMIN"]);
            gate["volumes"] = json!([guest_mount]);
            gate["healthcheck"] = json!({"disable": true});
            // The guest of `main` listens in the same namespace.
            gate["environment"] = json!({"BENCH_GUEST_SOCKET": "bench-gate"});
            gates.insert(gate_name, gate);
        }
        for (name, gate) in gates {
            self.value["services"][&name] = gate;
            self.gates.push(name);
        }
    }

    /// A container that joins another's namespace can have no links.
    fn turn_links_into_aliases(&mut self) {
        let mut links = Vec::new();
        for (_, service) in self.services() {
            links.extend(items(&service["links"]).cloned());
            remove(service, &["links"]);
        }
        for (target, alias) in links.iter().filter_map(|it| it.as_str()?.split_once(':')) {
            add_alias(&mut self.value["services"][target], alias);
        }
    }

    pub fn label(
        &mut self,
        of_containers: &HashMap<String, String>,
        of_volumes: &HashMap<String, String>,
    ) {
        let add = |item: &mut Value, labels: &HashMap<String, String>| {
            for (key, value) in labels {
                item["labels"][key] = value.as_str().into();
            }
        };
        for (_, service) in self.services() {
            add(service, of_containers);
        }
        for (_, volume) in entries_mut(self.value.get_mut("volumes")) {
            if volume["external"] != true {
                add(volume, of_volumes);
            }
        }
    }
}
