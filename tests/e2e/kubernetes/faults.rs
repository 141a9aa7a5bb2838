//! A cluster that has no room, takes a pod away or cannot be reached, and a runner that dies.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, thread};

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// Goes on once `release` has been called for its pod.
const WAITING: &str =
    "echo waiting; until [ -e /dev/shm/go ]; do sleep 0.1; done; echo done > answer.txt";

fn await_agent(home: &Namespace, task: &str) -> String {
    let job = home.space.job();
    wait_until("the agent runs", || {
        job.has_logged(task, "agent/oracle.txt", "waiting")
    });
    home.pods()[0]["metadata"]["name"]
        .as_str()
        .unwrap()
        .to_owned()
}

fn release(home: &Namespace, pod: &str) {
    home.kubectl(&["exec", pod, "-c", "main", "--", "touch", "/dev/shm/go"]);
}

#[test]
#[ignore = "needs a cluster: scripts/test-kubernetes"]
fn a_pod_that_no_node_or_quota_has_room_for_is_a_named_fault_and_is_retried() {
    let home = Namespace::new();
    home.space.task("huge").config("environment.cpus = 900");
    Ran::of(&mut home.run_command("job", &["--ek=start_timeout_sec=4", "-r", "1"])).expect(1);
    let trial = home.space.job().trial("huge");
    trial.assert_error(
        "PodUnschedulableError",
        &["Insufficient cpu", "start_timeout_sec"],
    );
    assert_eq!(trial.detail("attempt"), 2);
    assert!(home.pods().is_empty());

    home.kubectl(&["create", "quota", "none", "--hard=pods=0"]);
    wait_until("the quota counts", || {
        home.kubectl(&["get", "quota"]).contains("0/0")
    });
    Ran::of(&mut home.run_command("full", &["--ek=start_timeout_sec=1"])).expect(1);
    (home.space.job_named("full").trial("huge"))
        .assert_error("PodUnschedulableError", &["exceeded quota"]);
}

#[test]
#[ignore = "needs a cluster: scripts/test-kubernetes"]
fn an_eviction_is_a_named_fault_even_after_a_memory_kill() {
    let home = Namespace::new();
    let task = home
        .space
        .task("evicted")
        .config("environment.memory_mb = 32");
    task.solution(&format!("tail /dev/zero; {WAITING}"));
    let running = Running::start(&mut home.run_command("job", &[]));
    let pod = await_agent(&home, "evicted");
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
    let file = home.space.path("eviction.json");
    fs::write(&file, eviction.to_string()).unwrap();
    let address = format!("/api/v1/namespaces/{}/pods/{pod}/eviction", home.name);
    home.kubectl(&[
        "create",
        "--raw",
        &address,
        "--filename",
        file.to_str().unwrap(),
    ]);
    running.wait().expect(1);
    (home.space.job().trial("evicted"))
        .assert_error("PodEvictedError", &["the cluster ended the pod"]);
}

#[test]
#[ignore = "needs a cluster: scripts/test-kubernetes"]
fn a_stream_that_is_cut_reconnects_and_loses_nothing() {
    let home = Namespace::new();
    let wire = home.wire();
    let counting =
        "echo waiting; for n in $(seq 150); do echo $n; sleep 0.04; done; echo done > answer.txt";
    home.space.task("counts").solution(counting);
    let running = Running::start(&mut home.run_command("job", &[]));
    let job = home.space.job();
    for line in ["\n10\n", "\n90\n"] {
        wait_until("the agent has come that far", || {
            job.has_logged("counts", "agent/oracle.txt", line)
        });
        wire.cut();
        thread::sleep(std::time::Duration::from_secs(1));
        wire.mend();
    }
    running.wait().expect(0);
    let trial = job.trial("counts");
    let numbers: String = (1..=150).map(|n| format!("{n}\n")).collect();
    assert_eq!(
        trial.assert_reward(1.0).text("agent/oracle.txt"),
        format!("waiting\n{numbers}")
    );
    assert_eq!(
        (trial.detail("attempt"), trial.detail("flags")),
        (json!(1), json!([]))
    );
}

#[test]
#[ignore = "needs a cluster: scripts/test-kubernetes"]
fn a_timeout_after_a_long_cut_has_no_verdict() {
    let home = Namespace::new();
    let wire = home.wire();
    let task = home.space.task("slow").config("agent.timeout_sec = 15");
    task.solution(WAITING);
    let running = Running::start(&mut home.run_command("job", &[]));
    await_agent(&home, "slow");
    wire.cut();
    thread::sleep(std::time::Duration::from_secs(2));
    wire.mend();
    running.wait().expect(1);
    let trial = home.space.job().trial("slow");
    trial.assert_error("ConnectionCutError", &["out of reach for"]);
}

#[test]
#[ignore = "needs a cluster: scripts/test-kubernetes"]
fn a_pod_out_of_reach_is_a_named_fault_and_ends_itself_and_clean_removes_it() {
    let home = Namespace::new();
    let wire = home.wire();
    home.space.task("far").solution(WAITING);
    let running = Running::start(&mut home.run_command("job", &["--ek=lease_sec=15"]));
    let pod = await_agent(&home, "far");
    let clean = || {
        Ran::of(&mut home.bench(&["clean", "-e", "kubernetes"]))
            .expect(0)
            .stdout
    };
    assert_has(&clean(), &[&pod, "kept, since it is in use"]);
    wire.cut();
    running.wait().expect(1);
    (home.space.job().trial("far")).assert_error("PodUnreachableError", &["lease_sec"]);

    wait_until("the pod has ended", || {
        home.pods()[0]["status"]["phase"] == "Succeeded"
    });
    wire.mend();
    assert_has(&clean(), &[&pod, "removed"]);
    assert!(home.pods().is_empty());
}

#[test]
#[ignore = "needs a cluster: scripts/test-kubernetes"]
fn resume_finds_the_namespace_of_a_killed_runner_and_sweeps_it() {
    let home = Namespace::new();
    home.space.task("cut").solution(WAITING);
    let running = Running::start(&mut home.run_command("job", &[]));
    let first = await_agent(&home, "cut");
    running.signal(Signal::KILL);
    running.wait();

    home.set_kubeconfig(&home.kubeconfig().replace(&home.name, "elsewhere"));
    let moved = Ran::of(&mut home.bench(&["run", "--resume", "jobs/job", "-e", "docker"]));
    assert_has(&moved.expect(2).stderr, &["began with -e kubernetes"]);
    let running = Running::start(&mut home.bench(&["run", "--resume", "jobs/job"]));
    let is_new = |pod: &serde_json::Value| {
        pod["metadata"]["name"] != *first && pod["status"]["phase"] == "Running"
    };
    wait_until(
        "only a new pod runs",
        || matches!(&home.pods()[..], [pod] if is_new(pod)),
    );
    release(&home, &await_agent(&home, "cut"));
    assert_has(&running.wait().expect(0).stderr, &["Removed 1 container"]);
    home.space.job().trial("cut").assert_reward(1.0);
    assert!(home.pods().is_empty());
}

#[test]
#[ignore = "needs a cluster: scripts/test-kubernetes"]
fn an_agent_that_keeps_killing_the_connection_gets_no_second_try() {
    let home = Namespace::new();
    let task = home.space.task("killer").config("agent.timeout_sec = 60");
    task.solution("while :; do kill -KILL -1 2>/dev/null; sleep 0.01; done");
    Ran::of(&mut home.run_command("job", &["--ek=lease_sec=15", "-r", "1"]));
    let trial = home.space.job().trial("killer");
    // Now and then a connection may live long enough to keep the lease.
    let error = trial.result()["exception_info"]["exception_type"].take();
    assert!(
        error == "ContainerDiedError" || error == "AgentTimeoutError",
        "{error}"
    );
    assert_eq!(trial.detail("attempt"), 1);
}

#[test]
#[ignore = "needs a cluster: scripts/test-kubernetes"]
fn a_node_at_a_registrys_pull_limit_makes_the_trial_wait() {
    let home = Namespace::new();
    home.space.task("waits");
    let listener = UnixListener::bind(mock_registry_socket()).unwrap();
    static IS_LIMITED: AtomicBool = AtomicBool::new(true);
    let serve = |mut near: UnixStream| {
        let mut head = vec![0; 4096];
        let length = near.read(&mut head)?;
        let is_nodes = String::from_utf8_lossy(&head).contains("containerd/");
        if is_nodes && IS_LIMITED.load(Ordering::SeqCst) {
            return near.write_all(
                b"HTTP/1.1 429 Too Many Requests\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
            );
        }
        let mut far = TcpStream::connect(cluster_file("registry"))?;
        far.write_all(&head[..length])?;
        let (mut from, mut to) = (far.try_clone()?, near.try_clone()?);
        thread::spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both)));
        io::copy(&mut near, &mut far).and(far.shutdown(Shutdown::Both))
    };
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            thread::spawn(move || serve(near));
        }
    });
    let registry = format!("--ek=registry={}", cluster_file("mock-registry"));
    let running = Running::start(&mut home.run_command("job", &[&registry, "-r0"]));
    let job = home.space.job();
    wait_until("the trial waits", || {
        job.has_logged("waits", "trial.log", "pull limit")
    });
    IS_LIMITED.store(false, Ordering::SeqCst);
    assert_has(
        &running.wait().expect(0).stderr,
        &["Reached the pull limit", "image_pull_secrets"],
    );
    assert_eq!(job.trial("waits").assert_reward(1.0).detail("attempt"), 1);
    assert!(home.pods().is_empty());
}
