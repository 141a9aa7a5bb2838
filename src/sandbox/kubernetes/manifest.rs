//! Describes a trial's pod. Whoever may list pods reads this, so it holds no key and none of the task's variables.

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::options::{ARCH_LABEL, Options};
use super::programs::GUEST_DIR;
use crate::sandbox::stream::capabilities::WITHHELD_VARIABLE;
use crate::sandbox::stream::pod::{NETWORK_SETTINGS, PROGRAMS_SOURCE, PROGRAMS_TARGET, PodNetwork};
use crate::sandbox::{
    Arch, ContainerSpec, EngineError, GUEST_PATH, JOB_LABEL, Network, OWNER_LABEL, guest_program,
};

pub const MAIN: &str = "main";
/// How the name of each sidecar's container begins.
pub const SIDECAR: &str = "sidecar-";
pub const KEEPER: &str = "keeper";
/// For how many seconds after its creation a runner may still wait for the pod to start.
pub const PATIENCE_NOTE: &str = "bench.start-timeout-sec";

/// The taints of a node that has stopped reporting, or reports that it does not work.
const NODE_TROUBLES: [&str; 2] = [
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/not-ready",
];

pub struct PodImages {
    pub task: String,
    pub programs: String,
    pub arch: Arch,
}

pub fn pod_name(container: &str) -> String {
    container.to_lowercase().replace(['_', '.'], "-")
}

/// Where a container of the pod has its guest. That of a sidecar starts with rights over the pod, so it
/// lies where no link in an image and no mount of a compose file, both older than the pod's name, can lead.
pub fn guest_dir(pod: &str, container: &str) -> String {
    match container {
        MAIN => guest_program::MOUNT_POINT.to_owned(),
        _ => format!("/.{pod}"),
    }
}

/// The guest's program, in the image of the programs.
pub fn helper_path() -> String {
    format!("{PROGRAMS_SOURCE}/{GUEST_DIR}/guest")
}

pub fn hostname(container: &str) -> String {
    let name = format!("{:.63}", pod_name(container));
    name.trim_end_matches('-').to_owned()
}

pub fn pod_network(network: &Network) -> PodNetwork {
    match network {
        Network::Bridge | Network::Firewall(_) => PodNetwork::Open,
        Network::Gate(_) => PodNetwork::Gated,
        // The last two need a container beside the pod.
        Network::None | Network::BehindGate(_) | Network::BehindFirewall(_) => PodNetwork::Closed,
    }
}

pub fn init_container(name: &str, image: &Value) -> Value {
    json!({
        "name": name,
        "image": image,
        "workingDir": "/",
        // It is over before the others start, so this adds nothing to what the pod asks for.
        "resources": {
            "requests": {"cpu": "0", "memory": "0"},
            "limits": {"cpu": "1", "memory": "256Mi"},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}

pub fn typed(pod: Value) -> Result<Pod, EngineError> {
    serde_json::from_value(pod)
        .map_err(|error| EngineError::Refused(format!("cannot describe the pod: {error}")))
}

pub fn pod(
    spec: &ContainerSpec,
    hostname: &str,
    images: &PodImages,
    options: &Options,
) -> Result<Value, EngineError> {
    if !spec.mounts.is_empty() {
        return Err(EngineError::Refused(
            "a pod cannot have the job's mounts".into(),
        ));
    }
    let (name, network) = (pod_name(&spec.name), pod_network(&spec.network));

    let mut volumes = Vec::new();
    let (mut to_fill, mut to_read) = (Vec::new(), Vec::new());
    let payloads = spec.payloads.iter();
    let payloads = payloads.map(|it| ((!it.is_empty()).then_some(&*it.name), it.mount_point()));
    let guest = (Some(GUEST_DIR), guest_program::MOUNT_POINT.to_owned());
    for (index, (dir, mount_point)) in [guest].into_iter().chain(payloads).enumerate() {
        let name = format!("programs-{index}");
        let target = dir.map(|dir| format!("{PROGRAMS_TARGET}/{dir}"));
        to_fill.extend(target.map(|path| json!({"name": name, "mountPath": path})));
        to_read.push(json!({"name": name, "mountPath": mount_point, "readOnly": true}));
        volumes.push(json!({"name": name, "emptyDir": {}}));
    }

    let is_open = spec.network == Network::Bridge;
    let (helper, resources) = (helper_path(), resources(spec, options));
    let mut prepare = init_container("prepare", &images.programs.as_str().into());
    prepare["command"] = json!([helper, "prepare", network.as_str(), hostname]);
    prepare["volumeMounts"] = to_fill.into();
    let needed = Vec::from_iter((!is_open).then_some("NET_ADMIN"));
    prepare["securityContext"] = json!({"capabilities": {"add": needed}});
    if let Network::Firewall(firewall) = &spec.network {
        let mut firewall = firewall.clone();
        firewall.machine.push("$(NODE_ADDRESS)".into());
        let node = json!({"fieldRef": {"fieldPath": "status.hostIP"}});
        prepare["env"] = json!([{"name": "NODE_ADDRESS", "valueFrom": node}]);
        prepare["args"] = json!(firewall.arguments());
    }
    let keeper = json!({
        "name": KEEPER,
        "image": images.programs,
        "command": [helper, "keep"],
        "resources": {
            "requests": {"cpu": "1m", "memory": "16Mi"},
            "limits": {"cpu": "500m", "memory": "64Mi"},
        },
        "securityContext": {"capabilities": {"drop": ["ALL"]}},
    });
    let (lease, max_processes) = (options.lease.as_millis(), spec.max_processes);
    let (added, withheld) = spec.network.guest_capabilities();
    let main = json!({
        "name": MAIN,
        "image": images.task,
        "command": [GUEST_PATH, "pod", lease.to_string(), network.as_str(), max_processes.to_string()],
        "workingDir": "/",
        "env": [{"name": WITHHELD_VARIABLE, "value": withheld}],
        "volumeMounts": to_read,
        "resources": resources,
        // With raw sockets, a task could pose as another pod of its node. Behind a firewall, only
        // the guest keeps them.
        "securityContext": {"capabilities": {"add": added, "drop": Vec::from_iter(is_open.then_some("NET_RAW"))}},
    });

    let mut node_selector = options.node_selector.clone();
    node_selector.insert("kubernetes.io/os".into(), "linux".into());
    (node_selector.entry(ARCH_LABEL.into())).or_insert(images.arch.image_name().into());
    let secrets = options.image_pull_secrets.iter();
    // By default a pod would wait five minutes on a node that is lost. The user's own come first.
    let mut tolerations = options.tolerations.clone();
    let seconds = options.lease.as_secs();
    tolerations.extend(NODE_TROUBLES.map(|key| {
        json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds})
    }));
    Ok(json!({
        "metadata": {
            "name": name,
            "labels": {OWNER_LABEL: "pod", JOB_LABEL: spec.job_id, "sidecar.istio.io/inject": "false"},
            "annotations": {
                PATIENCE_NOTE: options.start_timeout.as_secs().to_string(),
                "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
                "karpenter.sh/do-not-disrupt": "true",
                "linkerd.io/inject": "disabled",
            },
        },
        "spec": {
            "hostname": hostname,
            "initContainers": [prepare],
            "containers": [keeper, main],
            "volumes": volumes,
            // So that the work of an agent that ran out of memory can be graded.
            "restartPolicy": "OnFailure",
            // With 0, the scheduler would give the pod's room away while the node still counts it.
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {
                "runAsUser": 0,
                "runAsGroup": 0,
                "seccompProfile": {"type": "RuntimeDefault"},
                "sysctls": NETWORK_SETTINGS.map(|(name, value)| json!({"name": name, "value": value})),
            },
            "nodeSelector": node_selector,
            "tolerations": tolerations,
            "imagePullSecrets": Vec::from_iter(secrets.map(|name| json!({"name": name}))),
        },
    }))
}

/// The cluster takes most of a minute to notice a lost node, and meanwhile sees it as the emptiest.
pub fn avoid_nodes(pod: &mut Pod, nodes: &[String]) {
    let is_other =
        |node: &String| json!({"key": "metadata.name", "operator": "NotIn", "values": [node]});
    let wish = json!({"weight": 100, "preference": {"matchFields": Vec::from_iter(nodes.iter().map(is_other))}});
    let affinity =
        json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}});
    if let Some(spec) = pod.spec.as_mut().filter(|_| !nodes.is_empty()) {
        spec.affinity = serde_json::from_value(affinity).ok();
    }
}

/// Takes away the capabilities that only serve to keep an agent's processes from the tests.
pub fn forgo_isolation(pod: &mut Pod) {
    let containers = pod.spec.iter_mut().flat_map(|spec| &mut spec.containers);
    for security in containers.filter_map(|it| it.security_context.as_mut()) {
        if let Some(capabilities) = &mut security.capabilities {
            capabilities.add = None;
        }
    }
}

pub fn resources(spec: &ContainerSpec, options: &Options) -> Value {
    let millicpus = spec.cpus.map(|cpus| (cpus * 1e3).ceil() as u64);
    let bytes = spec.memory_mb.map(|mb| mb.saturating_mul(1 << 20));
    let mut resources = json!({"limits": {}, "requests": {}});
    for (name, unit, limit, request) in [
        ("cpu", "m", millicpus, options.cpu_request),
        ("memory", "", bytes, options.memory_request),
    ] {
        for (side, amount) in [("limits", limit), ("requests", request.under(limit))] {
            if let Some(amount) = amount {
                resources[side][name] = format!("{amount}{unit}").into();
            }
        }
    }
    if spec.gpus > 0 {
        resources["limits"]["nvidia.com/gpu"] = spec.gpus.to_string().into();
    }
    resources
}
