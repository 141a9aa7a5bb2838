//! `-e kubernetes`. The tests in this file need no cluster.

mod faults;
mod firewall;
mod nodes;
mod pods;
mod sidecars;

use std::fs;

use serde_json::json;

use crate::support::*;

/// With a kubeconfig of the workspace's, which may not exist.
fn bench(space: &Workspace, flags: &str) -> Ran {
    let mut command = space.command(env!("CARGO_BIN_EXE_bench"));
    command.env("KUBECONFIG", space.path("kubeconfig"));
    Ran::of(command.args(flags.split(' ')))
}

#[test]
fn what_a_cluster_cannot_do_is_refused_before_anything_runs() {
    let space = Workspace::new();
    space.task("plain");
    space
        .task("composed")
        .services("services:\n  db:\n    image: BASE\n    ulimits: {nofile: 9}");
    fs::write(
        space.path("kubeconfig"),
        "users: [{name: a, user: {token: hidden-token}\n",
    )
    .unwrap();
    for (flags, words) in [
        ("--ek registry=", &["--ek registry=HOST/REPOSITORY"][..]),
        (
            "--ek name_space=a",
            &["`name_space`", "namespace, node_selector"],
        ),
        ("--ek cpu_request=lots", &["`cpu_request`", "25%"]),
        ("--ek namespace", &["KEY=VALUE"]),
        (
            "--dry-run",
            &[
                "composed/environment/docker-compose.yaml:4",
                "`ulimits` of the service db",
                "Remove it",
                "--skip-invalid",
            ],
        ),
        (
            r#"--mounts [{"type":"volume","source":"a","target":"/a"}]"#,
            &["a pod cannot mount"],
        ),
        ("-t plain", &["cannot use the kubeconfig"]),
    ] {
        let ran = bench(
            &space,
            &format!("run -p tasks -e kubernetes --ek registry=127.0.0.1:1 {flags}"),
        );
        assert!(!ran.stderr.contains("hidden-token"), "{}", ran.stderr);
        assert_has(&ran.expect(2).stderr, words);
    }
    assert!(!space.path("jobs").exists());
}

#[test]
fn flags_outrank_a_job_files_environment_and_the_plan_holds_both() {
    let space = Workspace::new();
    space.task("plain");
    let file = "environment:\n  type: Kubernetes\n  kwargs:\n    registry: r.test/bench\n    namespace: theirs\n    node_selector: {pool: big}\n";
    fs::write(space.path("job.yaml"), file).unwrap();
    let flags =
        "run -p tasks -c job.yaml --ek namespace=mine --ek tolerations=a --ek tolerations=b=c";
    let plan = bench(&space, &format!("{flags} --print-config"))
        .expect(0)
        .json();
    let kwargs = json!({"registry": "r.test/bench", "namespace": "mine", "node_selector": r#"{"pool":"big"}"#, "tolerations": "a,b=c"});
    assert_eq!(
        plan["settings"]["environment"],
        json!({"type": "kubernetes", "kwargs": kwargs})
    );
    let shown = bench(&space, &format!("{flags} --dry-run"))
        .expect(0)
        .stdout;
    assert_has(
        &shown,
        &["bench:kubernetes", "environment.kwargs.namespace: mine"],
    );

    let plan = bench(&space, "run -p tasks -c job.yaml -e docker --print-config")
        .expect(0)
        .json();
    assert_eq!(
        plan["settings"]["environment"],
        json!({"type": "docker", "kwargs": {}})
    );
}
