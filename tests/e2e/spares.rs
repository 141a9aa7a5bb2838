//! Containers that start before their trials.

use rustix::process::Signal;

use crate::other_agents::OFFLINE;
use crate::support::*;

const WAITING: [&str; 3] = ["b", "c", "d"];

/// Returns once `a` waits for the file /go, and each other trial has its container.
fn job_with_spares(space: &Workspace) -> (Running, Vec<String>) {
    let wait = "echo waiting; until [ -e /go ]; do sleep 0.1; done; echo done > answer.txt";
    space.task("a").solution(wait);
    for name in WAITING {
        // A firewall's spare goes stale when another test gives the machine a new network.
        let config = format!("environment.env.OWNER = '{name}'\n{OFFLINE}");
        (space.task(name).config(&config)).passes_if(&format!("test $OWNER = {name}"));
    }
    let mut command = space.run_command(&["-n1", "--look-ahead=3"]);
    let (running, job) = (Running::start(&mut command), space.job());
    let names = || {
        let label = format!("--filter=label=bench.job={}", job.json("plan.json")["id"]);
        let listed = docker(&["ps", "--format={{.Names}}", &label.replace('"', "")]);
        Vec::from_iter(listed.lines().map(str::to_owned))
    };
    wait_until("all four containers run", || {
        job.has_logged("a", "agent/oracle.txt", "waiting") && names().len() == 4
    });
    assert_eq!(job.trials().len(), 1);
    let mut spares = names();
    spares.retain(|name| *name != job.container_of("a"));
    (running, spares)
}

#[test]
fn a_trial_takes_its_own_spare_or_a_new_container_if_that_has_died() {
    let space = Workspace::new();
    let ((running, spares), job) = (job_with_spares(&space), space.job());
    assert_eq!(docker(&["top", &spares[0]]).lines().count(), 2);
    docker(&["kill", &spares[0]]);
    docker(&["exec", &job.container_of("a"), "touch", "/go"]);

    assert_has(&running.wait().expect(0).stdout, &["Passed 4 of 4"]);
    let used = WAITING.map(|task| job.container_of(task));
    let was_used = Vec::from_iter(spares.iter().map(|name| used.contains(name)));
    assert_eq!(was_used, [false, true, true]);
    assert_eq!(job.containers(&["--all"]), [""; 0]);
}

#[test]
fn spares_end_with_their_runner_and_cost_their_trials_no_attempt() {
    for signal in [Signal::INT, Signal::KILL] {
        let space = Workspace::new();
        let ((running, _), job) = (job_with_spares(&space), space.job());
        running.signal(signal);
        running.wait();
        wait_until("nothing runs", || job.containers(&[]).is_empty());
        let n_stopped = if signal == Signal::KILL { 4 } else { 0 };
        assert_eq!(job.containers(&["--all"]).len(), n_stopped);
        assert_eq!(job.trials().len(), 1);

        let resumed = Running::start(&mut space.bench(&["run", "--resume", "jobs/job"]));
        wait_until("a runs again", || {
            job.trial("a").has("attempts/1/agent")
                && job.has_logged("a", "agent/oracle.txt", "waiting")
        });
        docker(&["exec", &job.container_of("a"), "touch", "/go"]);
        resumed.wait().expect(0);
        for task in WAITING {
            assert_eq!(job.trial(task).assert_reward(1.0).detail("attempt"), 1);
        }
        assert_eq!(job.containers(&["--all"]), [""; 0]);
    }
}
