//! The conformance suite on a cluster, and what only a pod has.

use std::path::PathBuf;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::{Kubernetes, Options, status};
use crate::sandbox::conformance::{Job, check, sh, suite};
use crate::sandbox::{ContainerSpec, EngineError, Fate, LOCAL_BUILDER, Network, Payload, PodFault};

async fn backend() -> Kubernetes {
    let dir = std::env::var_os("BENCH_TEST_CLUSTER").expect("run scripts/test-kubernetes");
    let dir = PathBuf::from(dir);
    let kubeconfig = std::env::var_os("KUBECONFIG").map(PathBuf::from);
    assert_eq!(kubeconfig, Some(dir.join("kubeconfig")));
    let registry = std::fs::read_to_string(dir.join("registry")).unwrap();
    let options = Options::parse(&[("registry".to_owned(), registry)].into()).unwrap();
    Kubernetes::connect(options, Default::default(), LOCAL_BUILDER)
        .await
        .unwrap()
}

suite!(
    #[ignore = "needs a cluster: scripts/test-kubernetes"]
    backend().await
);

#[tokio::test]
#[ignore = "needs a cluster: scripts/test-kubernetes"]
async fn a_container_starts_again_with_every_kind_of_change_to_its_files() {
    check(&backend().await, async |job: &Job| {
        let spec = job.spec();
        let changes = "set -e; mkdir -p a/b; head -c 20M /dev/urandom > a/b/big; ln -s b/big a/link
            chown -h 7:8 a/b a/link; chmod 4710 a/b/big; touch -d 2001-02-03 a/b/big
            echo more >> /etc/passwd; rm /etc/group; rm -r /var/log /media; touch /media /dev/shm/gone
            rm /etc/issue; mkdir /etc/issue; chmod 700 /usr/share";
        let outline = "find /work /etc /var /media -printf '%p %y %m %U:%G %l\n' | sort | md5sum
            md5sum a/b/big /etc/passwd; stat -c %y a/b/big /bin/sh; stat -c %a /usr/share";
        let guest = job.start(&spec).await;
        sh(&guest, changes).await;
        let before = sh(&guest, outline).await;
        let written_mb = job.backend.bytes_written(&spec.name).await.unwrap() >> 20;
        assert_eq!(written_mb, 20);
        let guest = job.backend.start(&spec).await.unwrap();
        assert_eq!(sh(&guest, outline).await, before);
        assert_eq!(sh(&guest, "ls /dev/shm").await, "");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a cluster: scripts/test-kubernetes"]
async fn programs_are_read_only_and_only_an_open_pod_has_a_route() {
    let scratch = tempfile::tempdir().unwrap();
    let tool = scratch.path().join("tool");
    std::fs::write(&tool, "#!/bin/sh\necho ran").unwrap();
    let payload = Payload {
        name: "tool".into(),
        digest: "1".repeat(64),
        files: vec![("tool".into(), tool)],
        archive: None,
        mount_at: None,
    };
    check(&backend().await, async |job: &Job| {
        for (network, has_route) in [(Network::None, "0"), (Network::Bridge, "1")] {
            let spec = ContainerSpec {
                payloads: vec![payload.clone(), Payload::empty_dir("/etc/apt")],
                network,
                ..job.spec()
            };
            let guest = job.start(&spec).await;
            let script = "/opt/bench/tool/tool; ls /etc/apt; (rm /opt/bench/tool/tool || touch /etc/apt/x) 2>/dev/null
                echo $? $(grep -cP '^\\w+\\t0{8}' /proc/net/route) $(ls /run/secrets 2>/dev/null)";
            assert_eq!(sh(&guest, script).await, format!("ran\n1 {has_route}"));
        }
    })
    .await;
}

/// A pod whose main container has ended once with this code and reason.
fn ended(code: i32, reason: &str, keeper_restarts: i32, mut status: Value) -> Pod {
    let container = |name: &str, restarts: i32, state: Value| json!({"name": name, "restartCount": restarts, "state": state, "image": "", "imageID": "", "ready": false});
    status["containerStatuses"] = json!([
        container("keeper", keeper_restarts, json!({"running": {}})),
        container(
            "main",
            0,
            json!({"terminated": {"exitCode": code, "reason": reason}})
        ),
    ]);
    serde_json::from_value(json!({"status": status})).unwrap()
}

#[test]
fn a_kill_is_the_agents_only_if_the_cluster_had_no_hand_in_it() {
    let evicted =
        |message: &str| json!({"phase": "Failed", "reason": "Evicted", "message": message});
    let disk = "The node was low on resource: ephemeral-storage. Threshold quantity: 1Gi. \
                Container keeper was using 8Ki, request is 0. Container main was using 20971520Ki, request is 0.";
    let memory = "The node was low on resource: memory. Container main was using 20971520Ki";
    let of_sidecar = |amount| {
        evicted(&format!(
            "{memory}. Container sidecar-0-db was using {amount}, request is 0"
        ))
    };
    let drained = json!({"conditions": [{"type": "DisruptionTarget", "status": "True"}]});
    let eviction = |written_mb| Err(PodFault::Evicted { written_mb });
    for (pod, expected) in [
        (ended(137, "OOMKilled", 0, json!({})), Ok(true)),
        (ended(137, "Error", 0, json!({})), Ok(true)),
        (ended(137, "Error", 1, json!({})), Ok(false)),
        (
            ended(137, "ContainerStatusUnknown", 0, json!({})),
            Ok(false),
        ),
        (ended(75, "OOMKilled", 0, json!({})), Ok(false)),
        (
            ended(0, "OOMKilled", 0, json!({})),
            Err(PodFault::Unreachable),
        ),
        (ended(137, "OOMKilled", 0, drained), eviction(None)),
        (ended(137, "Error", 0, evicted(memory)), eviction(None)),
        (ended(137, "Error", 0, of_sidecar("9Gi")), eviction(None)),
        (
            ended(137, "Error", 0, of_sidecar("30Gi")),
            Err(PodFault::EvictedForSidecar),
        ),
        (ended(137, "Error", 0, evicted(disk)), eviction(Some(20480))),
    ] {
        let blame = match status::ending(&pod, "main", 0).unwrap() {
            Ok(Fate::Exited { memory_kill, .. }) => Ok(memory_kill.is_some()),
            Err(EngineError::Pod(fault, _)) => Err(fault),
            other => panic!("{other:?}"),
        };
        assert_eq!(blame, expected, "{:?}", pod.status);
    }
}

#[test]
fn a_kill_goes_by_the_limit_that_the_cluster_has_given_that_container() {
    use crate::sandbox::MemoryKill::{WithLimit, WithoutLimit};
    let limited = json!({"limits": {"memory": "64Mi"}});
    for (resources, kill) in [
        (&limited, WithLimit),
        (&json!({"limits": {"cpu": "1"}}), WithoutLimit),
        (&json!({"requests": {"memory": "1Gi"}}), WithoutLimit),
    ] {
        let mut pod = ended(137, "OOMKilled", 0, json!({}));
        let containers = json!([
            {"name": "keeper", "resources": limited},
            {"name": "main", "resources": resources},
        ]);
        pod.spec = serde_json::from_value(json!({"containers": containers})).unwrap();
        let (code, memory_kill) = (137, Some(kill));
        let fate = status::ending(&pod, "main", 0).unwrap().unwrap();
        assert_eq!(fate, Fate::Exited { code, memory_kill }, "{resources}");
    }
}

#[test]
fn a_deleted_pod_is_forced_out_only_if_no_kubelet_answers_for_it() {
    let is = |kind: &str, status: &str| json!({"type": kind, "status": status});
    let disrupted =
        |reason: &str| json!({"type": "DisruptionTarget", "status": "True", "reason": reason});
    let (ahead, long_ago) = ("9000-01-01T00:00:00Z", "1970-01-01T00:00:00Z");
    for (conditions, due, is_stuck) in [
        (
            json!([is("Ready", "True"), is("ContainersReady", "True")]),
            ahead,
            false,
        ),
        (
            json!([is("Ready", "False"), is("ContainersReady", "False")]),
            ahead,
            false,
        ),
        (json!([disrupted("EvictionByEvictionAPI")]), ahead, false),
        (
            json!([is("Ready", "False"), is("ContainersReady", "True")]),
            ahead,
            true,
        ),
        (json!([disrupted("DeletionByTaintManager")]), ahead, true),
        (json!([]), long_ago, true),
    ] {
        let pod =
            json!({"metadata": {"deletionTimestamp": due}, "status": {"conditions": conditions}});
        let pod: Pod = serde_json::from_value(pod).unwrap();
        assert_eq!(status::cannot_terminate(&pod), is_stuck, "{conditions}");
    }
}
