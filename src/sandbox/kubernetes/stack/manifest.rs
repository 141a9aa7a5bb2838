//! Adds the services of a compose file to the description of a pod. Their commands and variables
//! are not in it: those travel over each guest's stream.

use serde_json::{Value, json};

use super::mounts::{self, Mounts};
use super::networks::Networks;
use crate::sandbox::kubernetes::Options;
use crate::sandbox::kubernetes::manifest::{
    SIDECAR, guest_dir, helper_path, init_container, pod_name, pod_network, resources,
};
use crate::sandbox::stack::capabilities::lend_to_guest;
use crate::sandbox::stream::capabilities::WITHHELD_VARIABLE;
use crate::sandbox::stream::pod::Membership;
use crate::sandbox::{ContainerSpec, Network};
use crate::task::compose::{MAIN, capability_name, entries, items, push};

pub struct Sidecar {
    pub service: String,
    /// In the pod.
    pub container: String,
    /// Its image, as a node pulls it.
    pub reference: String,
    pub spec: ContainerSpec,
}

pub struct Services<'a> {
    /// The compose file, with the task's files at their places in the pod's volume.
    pub model: &'a Value,
    pub networks: &'a Networks<'a>,
    pub main: &'a ContainerSpec,
    pub sidecars: &'a [Sidecar],
    /// The image that has the guest and the task's files.
    pub files_image: String,
}

/// A service may have any name, and a container only a label of DNS.
pub fn container_name(index: usize, service: &str) -> String {
    let plain = service.to_lowercase();
    let plain = plain.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let name = format!("{SIDECAR}{index}-{plain:.40}");
    name.trim_end_matches('-').to_owned()
}

/// Kubernetes would fill in `$(NAME)`.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

/// `more` are capabilities that the guest gives up before any command starts.
fn secure(container: &mut Value, service: &Value, has_gate: bool, more: &[&str]) {
    let mut service = service.clone();
    lend_to_guest(&mut service, has_gate);
    let names = |key: &str| Vec::from_iter(items(&service[key]).map(capability_name));
    let (mut added, mut dropped) = (names("cap_add"), names("cap_drop"));
    added.extend(more.iter().map(|it| (*it).to_owned()));
    // Docker lets `cap_add` win, and a node `cap_drop`.
    dropped.retain(|it| !added.contains(it));
    let mut options = items(&service["security_opt"]).filter_map(Value::as_str);
    let gains_nothing = options.any(|it| !it.ends_with("false"));
    container["securityContext"] = json!({
        "capabilities": {"add": added, "drop": dropped},
        "allowPrivilegeEscalation": gains_nothing.then_some(false),
        "readOnlyRootFilesystem": service["read_only"] == true,
    });
    let withheld = &service["environment"][WITHHELD_VARIABLE];
    container["env"] = json!([{"name": WITHHELD_VARIABLE, "value": withheld}]);
}

fn drop_raw_sockets(container: &mut Value) {
    push(
        &mut container["securityContext"]["capabilities"]["drop"],
        "NET_RAW",
    );
}

/// Each service comes after those that it depends on. So the same image fills a volume as on Docker.
fn in_order<'a>(model: &'a Value, name: &'a str, order: &mut Vec<&'a str>) {
    let service = &model["services"][name];
    if service.is_null() || order.contains(&name) {
        return;
    }
    // Compose has refused any cycle.
    for (other, _) in entries(&service["depends_on"]) {
        in_order(model, other, order);
    }
    order.push(name);
}

/// `pod` has the containers that `main` would have alone, with `main` last.
pub fn add_services(pod: &mut Value, services: &Services, options: &Options) {
    let (model, networks, network) = (services.model, services.networks, &services.main.network);
    let is_confined = matches!(network, Network::None | Network::Gate(_));
    let spec = &mut pod["spec"];
    let mut containers = Vec::from_iter(items(&spec["containers"]).cloned());
    let mut main = containers.pop().unwrap_or_default();
    let guest_dir = guest_dir(&pod_name(&services.main.name), "");
    let (guest, mut guest_mount) = (
        format!("{guest_dir}/guest"),
        main["volumeMounts"][0].clone(),
    );
    guest_mount["mountPath"] = guest_dir.into();

    let mut order = Vec::new();
    for (name, _) in entries(&model["services"]) {
        in_order(model, name, &mut order);
    }
    let (mut mounts, mut seeders, mut sidecars) = (Mounts::new(model), Vec::new(), Vec::new());
    let mut pulled = vec![main["image"].clone()];
    for name in order {
        let (service, own) = (&model["services"][name], mounts.add(name));
        let container = match services.sidecars.iter().find(|it| it.service == name) {
            Some(sidecar) => {
                let mut container = sidecar_container(sidecar, &guest, networks, options);
                container["volumeMounts"] = json!([guest_mount]);
                let more = ["SYS_ADMIN", "NET_ADMIN"];
                secure(&mut container, service, false, &more);
                if is_confined {
                    drop_raw_sockets(&mut container);
                }
                sidecars.push(container);
                let last = sidecars.len() - 1;
                &mut sidecars[last]
            }
            None => {
                secure(&mut main, service, network.has_gate(), &[]);
                // Behind a firewall, the guest keeps them from its commands.
                if !matches!(network, Network::Firewall(_)) {
                    drop_raw_sockets(&mut main);
                }
                &mut main
            }
        };
        for mount in own.mounts {
            push(&mut container["volumeMounts"], mount);
        }
        // A guest's lease runs from its start, so none may wait for the pull of a later one's image.
        let image = container["image"].clone();
        if !own.to_seed.is_empty() || !pulled.contains(&image) {
            let arguments = own.to_seed.iter().map(|it| literal(it));
            let command = [guest.clone(), "seed".to_owned()].into_iter();
            let mut seeder = init_container(&format!("seed-{}", seeders.len()), &image);
            seeder["command"] = command.chain(arguments).collect();
            seeder["volumeMounts"] = json!([guest_mount, mounts::seeded()]);
            seeders.push(seeder);
            pulled.push(image);
        }
    }

    let mut wire = init_container("wire", &services.files_image.as_str().into());
    let (hostname, [n_sidecars, n_volumes]) = (networks.hostname(MAIN), mounts.counts());
    let memberships = Membership::argument(&networks.memberships(MAIN));
    wire["command"] = json!([
        helper_path(),
        "wire",
        hostname,
        memberships,
        n_sidecars,
        n_volumes
    ]);
    wire["volumeMounts"] = mounts.to_prepare.into();
    wire["securityContext"] = json!({"capabilities": {"add": ["NET_ADMIN"]}});
    for container in [wire].into_iter().chain(seeders) {
        push(&mut spec["initContainers"], container);
    }
    for volume in mounts.volumes {
        push(&mut spec["volumes"], volume);
    }
    spec["containers"] = (containers.into_iter().chain([main]).chain(sidecars)).collect();
}

fn sidecar_container(
    sidecar: &Sidecar,
    guest: &str,
    networks: &Networks,
    options: &Options,
) -> Value {
    let (name, spec) = (&sidecar.service, &sidecar.spec);
    json!({
        "name": sidecar.container,
        "image": sidecar.reference,
        "command": [
            guest,
            "sidecar",
            options.lease.as_millis().to_string(),
            pod_network(&spec.network).as_str(),
            spec.max_processes.to_string(),
            literal(networks.hostname(name)),
            networks.host(name).to_string(),
            Membership::argument(&networks.memberships(name)),
        ],
        "workingDir": "/",
        "resources": resources(spec, options),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}
