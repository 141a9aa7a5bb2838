use serde_json::json;

use super::*;

fn obstacles(model: Value) -> Vec<String> {
    let task_dir = std::path::PathBuf::from("/");
    let project = Project {
        files: vec!["docker-compose.yaml".into()],
        dir: task_dir.clone(),
        reaches: super::super::reach::find(&model, "/proc".as_ref()),
        task_dir,
        model,
        from_host: Default::default(),
        secrets: Default::default(),
        command_waits: false,
    };
    let problems = project.obstacles_to_one_pod().into_iter();
    problems.map(|it| it.cause).collect()
}

#[test]
fn only_what_a_pod_keeps_as_on_docker_passes() {
    let bind = |source| json!([{"type": "bind", "source": source, "target": "/a", "bind": {"create_host_path": true}}]);
    // Each with whether `main` may have it, and whether a sidecar may.
    for (key, value, expected) in [
        ("restart", json!("always"), [true, true]),
        ("x-note", json!(1), [true, true]),
        ("privileged", json!(false), [true, true]),
        ("privileged", json!(true), [false, false]),
        ("a_later_key", json!(1), [false, false]),
        ("ulimits", json!({"nofile": 9}), [false, false]),
        ("pids_limit", json!(9), [true, false]),
        ("read_only", json!(true), [false, true]),
        ("hostname", json!("desk-1"), [true, true]),
        ("hostname", json!("Desk.test"), [false, true]),
        ("network_mode", json!("none"), [true, true]),
        ("network_mode", json!("service:db"), [false, false]),
        ("pid", json!("service:main"), [false, false]),
        (
            "networks",
            json!({"a": null, "b": {"aliases": ["c"]}}),
            [true, true],
        ),
        (
            "networks",
            json!({"a": {"ipv4_address": "10.0.0.2"}}),
            [false, false],
        ),
        ("extra_hosts", json!(["a=host-gateway"]), [false, false]),
        ("cap_add", json!(["cap_net_admin"]), [false, false]),
        ("cap_add", json!(["SYS_PTRACE"]), [true, false]),
        (
            "security_opt",
            json!(["seccomp=unconfined"]),
            [false, false],
        ),
        ("tmpfs", json!(["/a:size=1g,exec"]), [true, true]),
        ("tmpfs", json!(["/a"]), [false, true]),
        ("tmpfs", json!(["/a:exec,uid=7"]), [false, false]),
        ("tmpfs", json!(["/a:exec,size=50%"]), [false, false]),
        ("volumes", bind("/proc/sys"), [true, true]),
        (
            "configs",
            json!([{"source": "a", "target": "/etc/hosts"}]),
            [false, false],
        ),
        ("volumes", bind("/etc"), [false, false]),
        (
            "volumes",
            json!([{"type": "volume", "target": "/a", "volume": {"subpath": "b"}}]),
            [false, false],
        ),
        (
            "secrets",
            json!([{"source": "a", "uid": "7"}]),
            [false, false],
        ),
        (
            "deploy",
            json!({"replicas": 1, "placement": {}, "resources": {"limits": {"memory": "9"}}}),
            [true, true],
        ),
        ("deploy", json!({"replicas": 2}), [true, false]),
        (
            "deploy",
            json!({"resources": {"reservations": {"devices": [{}]}}}),
            [false, false],
        ),
    ] {
        for (name, passes) in [MAIN, "db"].into_iter().zip(expected) {
            let found = obstacles(json!({"services": {name: {key: value}}}));
            assert_eq!(found.is_empty(), passes, "{name} {key} {value}: {found:?}");
            let place = format!("`{key}` of the service {name} ");
            assert!(found.iter().all(|it| it.starts_with(&place)), "{found:?}");
        }
    }
}

#[test]
fn networks_volumes_and_mounted_secrets_have_to_be_the_trials_own() {
    let found = obstacles(json!({
        "services": {MAIN: {"secrets": [{"source": "run"}]}},
        "networks": {"plain": {"name": "a", "ipam": {}, "driver": "bridge"}, "fixed": {"ipam": {"config": [{}]}}},
        "volumes": {"plain": {"name": "a"}, "shared": {"external": true}},
        "secrets": {"run": {"file": "/etc/passwd"}, "build": {"file": "/etc/passwd"}},
    }));
    let places = found.iter().map(|it| it.split(" cannot").next().unwrap());
    assert_eq!(
        Vec::from_iter(places),
        [
            "`file` of the secret run",
            "`ipam` of the network fixed",
            "`external` of the volume shared"
        ]
    );
}

proptest::proptest! {
    #[test]
    fn a_size_is_read_or_refused(text in "[0-9]{0,21}[kKmgé%]{0,2}") {
        let tmpfs = Tmpfs::parse(&format!("/a:size={text}"));
        assert_eq!(tmpfs.bytes.is_some(), tmpfs.obstacle(false).is_none());
    }
}
