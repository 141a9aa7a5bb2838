//! What limits a job beside `-n`: images ahead of their trials, slots for builds, and memory.

use std::fs;

use jiff::{SignedDuration, Timestamp};
use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

const AWAIT_RELEASE: &str = "until [ -e /go ]; do sleep 0.1; done; echo done > /app/answer.txt";
const ENDLESS: &str = "echo begun-$((1 + 1)); sleep 3000";

/// Builds that no other test has, and whose images are known by a label.
struct Builds(String);

impl Builds {
    fn new() -> Self {
        Self(uuid::Uuid::new_v4().simple().to_string())
    }

    fn task(&self, space: &Workspace, name: &str, script: &str, toml: &str) {
        let id = &self.0;
        let lines = format!("RUN : {id} {name}; {script}\nLABEL test-{id}={name}");
        space.task(name).built(&lines, toml);
    }

    fn has_image(&self, name: &str) -> bool {
        let filter = format!("--filter=label=test-{}={name}", self.0);
        !docker(&["images", "--quiet", &filter, "bench-image"]).is_empty()
    }
}

fn span(job: &Job, task: &str) -> [Timestamp; 2] {
    let result = job.trial(task).result();
    ["started_at", "finished_at"].map(|key| result[key].as_str().unwrap().parse().unwrap())
}

fn overlap(job: &Job, one: &str, other: &str) -> bool {
    let ([start, end], [others_start, others_end]) = (span(job, one), span(job, other));
    start < others_end && others_start < end
}

#[test]
fn the_next_images_are_built_while_a_trial_runs_and_their_logs_reach_their_trials() {
    let (space, builds) = (Workspace::new(), Builds::new());
    space.task("a").solution(AWAIT_RELEASE);
    builds.task(&space, "b", "echo broken-$((1 + 1)); false", "");
    builds.task(&space, "c", "echo built-$((1 + 1))", "");
    builds.task(&space, "d", "true", "");
    let flags = ["-n1", "--look-ahead=2", "--remove-images"];
    let running = Running::start(&mut space.run_command(&flags));

    let job = space.job();
    wait_until("c has its image", || builds.has_image("c"));
    assert_eq!(job.trials().len(), 1);
    assert!(!builds.has_image("d"));
    docker(&["exec", &job.container_of("a"), "touch", "/go"]);

    assert_has(&running.wait().expect(1).stdout, &["Passed 3 of 4"]);
    let broken = job.trial("b");
    assert_has(&broken.text("exception.txt"), &["broken-2"]);
    for (task, output) in [("b", "broken-2"), ("c", "built-2")] {
        let log = job.trial(task).text("build.log");
        assert_has(&log, &[output]);
        assert_eq!(log.matches("Building ").count(), 1, "{log}");
    }
    assert!(!builds.has_image("c") && !builds.has_image("d"));
}

#[test]
fn ctrl_c_ends_a_build_that_runs_ahead_and_removes_an_image_that_no_trial_used() {
    let (space, builds) = (Workspace::new(), Builds::new());
    space.task("a").solution(AWAIT_RELEASE);
    builds.task(&space, "b", ENDLESS, "environment.build_timeout_sec = 3000");
    builds.task(&space, "c", "true", "");
    let scratch = space.path("tmp");
    fs::create_dir(&scratch).unwrap();
    let mut command = space.run_command(&["-n1", "--look-ahead=2", "--remove-images"]);
    let running = Running::start(command.env("TMPDIR", &scratch));

    // A finished build's log is kept once, and a running one's twice.
    let n_logs_with = |text: &str| {
        let logs = fs::read_dir(&scratch).unwrap().flatten();
        let texts = logs.filter_map(|log| fs::read_to_string(log.path()).ok());
        texts.filter(|log| log.contains(text)).count()
    };
    wait_until("b is being built and c is done", || {
        n_logs_with("begun-2") > 0 && builds.has_image("c") && n_logs_with("tasks/c") == 1
    });
    running.signal(Signal::INT);
    running.wait().expect(130);
    assert_eq!(space.job().trials().len(), 1);
    assert!(!builds.has_image("c"));
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
}

#[test]
fn a_build_has_its_whole_time_after_waiting_for_a_slot() {
    let (space, builds) = (Workspace::new(), Builds::new());
    for name in ["a", "b"] {
        builds.task(&space, name, ENDLESS, "environment.build_timeout_sec = 3");
    }
    space.run(&["--n-concurrent-builds=1"]).expect(1);

    let job = space.job();
    let has_waited = |task| job.has_logged(task, "build.log", "--n-concurrent-builds");
    assert_ne!(has_waited("a"), has_waited("b"));
    for trial in job.trials() {
        assert_has(&trial.text("exception.txt"), &["not ready within 3 s"]);
    }
    // Load can only lengthen this.
    let [start, end] = span(&job, if has_waited("a") { "a" } else { "b" });
    let first_end = span(&job, if has_waited("a") { "b" } else { "a" })[1];
    assert!(first_end < end && end.duration_since(start) > SignedDuration::from_secs(4));
}

#[test]
fn trials_start_in_order_while_their_declared_memory_fits_the_budget() {
    let space = Workspace::new();
    let declare =
        |name, mb: u32| (space.task(name)).config(&format!("environment.memory_mb = {mb}"));
    declare("a", 400);
    space.task("b-none");
    declare("c", 600);
    declare("d-large", 2000);
    declare("e", 100).services(
        r#"
services:
  older: {image: BASE, command: sleep 3000, mem_limit: 150m, cpus: 0.5}
  newer: {image: BASE, command: sleep 3000, deploy: {resources: {limits: {memory: 150m}}}}
"#,
    );
    space.task("f").passes_if("true").config(
        "environment.memory_mb = 100\nverifier.environment_mode = \"separate\"\n\
         verifier.environment.memory_mb = 700",
    );
    let ran = space.run(&["-n8", "--memory-budget=1000M"]).expect(0);

    let job = space.job();
    assert!(overlap(&job, "a", "b-none") && overlap(&job, "a", "c"));
    for other in ["a", "b-none", "c", "e", "f"] {
        assert!(!overlap(&job, "d-large", other), "{other}");
    }
    assert!(span(&job, "d-large")[1] <= span(&job, "e")[0]);
    assert!(!overlap(&job, "e", "f"));
    for once in [
        "Memory, not -n, limits",
        "d-large declares 2000 MB of memory",
    ] {
        assert_eq!(ran.stderr.matches(once).count(), 1, "{}", ran.stderr);
    }
    let saved = job.json("plan.json")["settings"]["capacity"].take();
    assert_eq!(saved["memory_budget"], json!({"mb": 1000}));
}

#[test]
fn the_budget_is_the_engines_memory_unless_it_is_lifted() {
    let total = docker(&["info", "--format={{.MemTotal}}"]);
    let total_mb = total.trim().parse::<u64>().unwrap() >> 20;
    let most = format!("--override-memory-mb={}", total_mb * 2 / 3);
    for (flags, is_limited) in [(&[][..], true), (&["--memory-budget=off"], false)] {
        let space = Workspace::new();
        space.task("a");
        space.task("b");
        let ran = space.run(&[flags, &[&most]].concat()).expect(0);
        assert_eq!(overlap(&space.job(), "a", "b"), !is_limited);
        assert_eq!(
            ran.stderr.contains(&format!("of {total_mb} MB")),
            is_limited
        );
    }

    // With no agent, the tests still take a container like the agent's.
    let space = Workspace::new();
    space.task("a");
    space.task("b");
    space.run(&["--keep=all", &most]).expect(0);
    (space.exec(&["regrade", "jobs/job", "--job-name=again"])).expect(0);
    assert!(!overlap(&space.job_named("again"), "a", "b"));
}
