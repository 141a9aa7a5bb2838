//! A cluster of several nodes, one of which is lost in mid-job.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;

use crate::support::*;

const LIVING: &str = "test-node";
/// Goes on once the test has made /dev/shm/go.
const WAIT: &str = "touch /dev/shm/waiting; until [ -e /dev/shm/go ]; do sleep 0.1; done";

fn pods_on(home: &Namespace, node: &str) -> Vec<String> {
    let pods = home.pods().into_iter();
    let there = pods.filter(|pod| pod["spec"]["nodeName"] == node);
    let name = |pod: Value| pod["metadata"]["name"].as_str().unwrap().to_owned();
    there.map(name).collect()
}

/// Returns the next pod on the node that is not among `seen`, once it waits.
fn await_next(home: &Namespace, node: &str, seen: &mut BTreeSet<String>) -> String {
    let mut found = None;
    wait_until(&format!("another pod waits on {node}"), || {
        // Each look starts several programs.
        sleep(Duration::from_millis(500));
        let mut new = pods_on(home, node)
            .into_iter()
            .filter(|it| !seen.contains(it));
        found = new.find(|pod| home.exec(pod, "ls /dev/shm").stdout.contains("waiting"));
        found.is_some()
    });
    seen.extend(found.clone());
    found.unwrap()
}

fn release(home: &Namespace, pod: &str) {
    // The pod may be gone before the answer is.
    home.exec(pod, "touch /dev/shm/go");
}

fn await_no_pod(home: &Namespace) {
    wait_until("not even a terminating pod is left", || {
        home.kubectl(&["get", "pods", "-oname"]).is_empty()
    });
}

/// The other pod's own firewall refuses the connection, which shows that there is a route.
fn assert_apart(home: &Namespace, from: &str, to: &str) {
    let address = home.exec(to, "hostname -i").expect(0).stdout;
    let python = |pod, code: &str| {
        let script = format!(
            "python3 -c \"from socket import *; import os; at = ('{}', 4000)\n{code}\"",
            address.trim()
        );
        home.exec(pod, &script).expect(0).stdout
    };
    let listen = "t = create_server(at); u = socket(type=SOCK_DGRAM); u.bind(at)
if not os.fork(): os.closerange(0, 3); os.write(os.open('/tmp/first', 65), u.recv(9))";
    python(to, listen);
    let send = |word| format!("socket(type=SOCK_DGRAM).sendto(b'{word}', at)");
    let knock = format!(
        "{}; print(os.strerror(socket().connect_ex(at)))",
        send("far")
    );
    assert_eq!(python(from, &knock), "Connection refused\n");
    python(to, &send("near"));
    let first = home.exec(
        to,
        "until [ -s /tmp/first ]; do sleep 0.1; done; cat /tmp/first",
    );
    assert_eq!(first.stdout, "near");
}

#[test]
#[ignore = "needs a cluster: scripts/test-kubernetes"]
fn trials_on_a_lost_node_run_again_on_the_other_and_saved_work_is_only_graded() {
    let (home, spot) = (Namespace::new(), SpotNode::start(2));
    (home.space.task("one"))
        .config("verifier.environment_mode = 'separate'")
        .solution(&format!("hostname > /logs/artifacts/pod; {WAIT}"))
        .passes_if(&format!("{WAIT}\ntest -s /logs/artifacts/pod"));
    home.steer_to(Some(LIVING));
    home.kubectl(&["create", "quota", "one", "--hard=pods=1"]);
    wait_until("the quota counts", || {
        home.kubectl(&["get", "quota"]).contains("0/1")
    });
    let flags = [ON_SPOT, "-k3", "-n3", "-r1"];
    let running = Running::start(&mut home.run_command("job", &flags));
    let seen = &mut BTreeSet::new();
    let bystander = await_next(&home, LIVING, seen);
    home.steer_to(Some(&spot.name));
    home.kubectl(&["delete", "quota", "one"]);
    let saved = await_next(&home, &spot.name, seen);
    let working = await_next(&home, &spot.name, seen);
    assert_apart(&home, &working, &bystander);
    release(&home, &saved);
    await_next(&home, &spot.name, seen);

    home.steer_to(None);
    spot.order("lose").expect(0);
    // One agent and two verifiers, and then the bystander's verifier.
    for _ in 0..3 {
        release(&home, &await_next(&home, LIVING, seen));
    }
    release(&home, &bystander);
    release(&home, &await_next(&home, LIVING, seen));
    assert_has(&running.wait().expect(0).stdout, &["Passed 3 of 3"]);

    let mut runs = Vec::new();
    for trial in home.space.job().trials() {
        let pod = trial
            .assert_reward(1.0)
            .text("artifacts/logs/artifacts/pod");
        let whose = [&bystander, &saved, &working]
            .iter()
            .position(|it| *it == pod.trim());
        runs.push((whose, trial.detail("attempt").as_u64().unwrap()));
        if whose != Some(0) {
            let first = trial.json("attempts/1/result.json");
            assert_eq!(
                first["exception_info"]["exception_type"],
                "PodUnreachableError"
            );
            assert_eq!(first["verifier_result"], Value::Null);
        }
    }
    runs.sort();
    assert_eq!(runs, [(None, 2), (Some(0), 1), (Some(1), 2)]);
    await_no_pod(&home);
}

#[test]
#[ignore = "needs a cluster: scripts/test-kubernetes"]
fn a_node_that_is_cut_off_costs_no_agent_its_score_and_a_resume_goes_on_without_it() {
    let (home, spot) = (Namespace::new(), SpotNode::start(3));
    let space = &home.space;
    let solution = format!("{WAIT}; echo done > answer.txt");
    // A machine that is shutting down kills the connection just so.
    let killing = solution.replace(
        "sleep 0.1",
        "[ -e /dev/shm/kill ] && kill -KILL -1; sleep 0.01",
    );
    space.task("killed").solution(&killing);
    (space.task("served").solution(&solution))
        .services("services: {db: {image: BASE, command: sleep 900}}");
    space.task("late");
    home.steer_to(Some(&spot.name));
    let running = Running::start(&mut home.run_command("job", &[ON_SPOT, "-xlate", "-n2", "-r0"]));
    let seen = &mut BTreeSet::new();
    let pods = [(); 2].map(|()| await_next(&home, &spot.name, seen));
    home.kubectl(&["create", "quota", "two", "--hard=pods=2"]);
    wait_until("the quota counts", || {
        home.kubectl(&["get", "quota"]).contains("2/2")
    });
    let late = Running::start(&mut home.run_command("late", &[ON_SPOT, "-tlate", "-r0"]));
    wait_until("a third trial asks for its pod", || {
        space
            .job_named("late")
            .has_logged("late", "trial.log", "container")
    });
    for pod in &pods {
        home.exec(pod, "touch /dev/shm/kill; sleep 2");
    }
    spot.order("cut").expect(0);

    // The cluster still takes the node for a living one.
    home.kubectl(&["delete", "quota", "two"]);
    wait_until("a third pod is given to it", || {
        pods_on(&home, &spot.name).len() == 3
    });
    home.steer_to(None);
    running.wait().expect(1);
    for trial in space.job().trials() {
        trial.assert_error("PodUnreachableError", &[]);
        assert_eq!(trial.reward(), None);
    }
    (space.job().trial("killed")).assert_error("PodUnreachableError", &["spot-3 was lost"]);
    late.wait().expect(0);
    assert_eq!(
        space
            .job_named("late")
            .trial("late")
            .assert_reward(1.0)
            .detail("attempt"),
        1
    );
    await_no_pod(&home);

    let resumed = Running::start(&mut home.bench(&["run", "--resume", "jobs/job"]));
    for _ in 0..2 {
        release(&home, &await_next(&home, LIVING, seen));
    }
    assert_has(&resumed.wait().expect(0).stdout, &["Passed 2 of 2"]);
    await_no_pod(&home);
}
