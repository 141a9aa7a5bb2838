//! Jobs that are interrupted, killed, continued and graded again.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

const RESUME: [&str; 3] = ["run", "--resume", "jobs/job"];
const SEPARATE: &str = "artifacts = ['/app/answer.txt']\nverifier.environment_mode = 'separate'";

/// Hangs unless the runner was given TEST_GO, so that a resumed trial ends although its task is unchanged.
const HANG: &str = r#"echo waiting; [ "$GO" = yes ] || sleep 600"#;
const GO: &str = r#"environment.env = { GO = "${TEST_GO:-no}" }"#;

fn resume_with_go(space: &Workspace, args: &[&str]) -> Ran {
    Ran::of(
        space
            .bench(&RESUME)
            .arg("-y")
            .args(args)
            .env("TEST_GO", "yes"),
    )
}

/// A job whose first trial has ended, whose second hangs in its agent, and whose third has not begun.
fn hanging_job(space: &Workspace) -> Running {
    space.task("a-done").solution("true");
    space
        .task("b-cut")
        .config(GO)
        .solution(&format!("{HANG}; echo done > answer.txt"));
    space.task("c-waiting");
    let running = Running::start(&mut space.run_command(&["-n", "1"]));
    wait_until("the second trial hangs", || {
        space
            .job()
            .has_logged("b-cut", "agent/oracle.txt", "waiting")
    });
    running
}

fn assert_resume_finishes(space: &Workspace) {
    let job = space.job();
    let first_result = job.trial("a-done").text("result.json");
    assert_has(
        &resume_with_go(space, &[]).expect(0).stderr,
        &["Running 2 of 3 trials"],
    );
    assert_eq!(job.trial("a-done").text("result.json"), first_result);
    assert_eq!(
        job.trial("b-cut")
            .assert_reward(1.0)
            .text("attempts/1/agent/oracle.txt"),
        "waiting\n"
    );
    assert_eq!(
        job.trial("c-waiting").assert_reward(1.0).detail("attempt"),
        1
    );
    let totals = job.json("result.json");
    assert_eq!(
        (
            &totals["bench"]["n_passed"],
            &totals["stats"]["n_completed_trials"]
        ),
        (&json!(2), &json!(3))
    );
    assert!(totals["finished_at"].is_string());
    assert_eq!(job.containers(&["--all"]), [""; 0]);
    assert_has(&space.exec(&RESUME).expect(0).stdout, &["Passed 2 of 3"]);
}

#[test]
fn ctrl_c_stops_cleanly_and_resume_runs_the_rest() {
    let space = Workspace::new();
    let running = hanging_job(&space);
    assert_has(
        &space.exec(&RESUME).expect(2).stderr,
        &["another bench is running this job"],
    );
    assert_has(&space.run(&[]).expect(2).stderr, &["exists", "--resume"]);
    running.signal(Signal::INT);
    assert_has(
        &running.wait().expect(130).stdout,
        &["bench run --resume jobs/job"],
    );
    let job = space.job();
    assert_eq!(
        job.trial("b-cut")
            .assert_error("CancelledError", &[])
            .detail("stop_reason"),
        "cancelled"
    );
    assert_eq!(
        (
            job.containers(&["--all"]),
            &job.json("result.json")["finished_at"]
        ),
        (vec![], &json!(null))
    );
    assert_resume_finishes(&space);
}

#[test]
fn a_killed_runner_leaves_nothing_running_and_resume_removes_what_stopped() {
    let space = Workspace::new();
    let running = hanging_job(&space);
    running.signal(Signal::KILL);
    running.wait();
    wait_until("the container stops", || {
        space.job().containers(&[]).is_empty()
    });
    assert!(!space.job().containers(&["--all"]).is_empty());
    assert_resume_finishes(&space);
}

#[test]
fn a_task_that_changed_is_refused_by_name_and_tasks_that_moved_are_found() {
    let space = Workspace::new();
    let running = hanging_job(&space);
    running.signal(Signal::TERM);
    running.wait().expect(130);
    fs::write(
        space.path("tasks/c-waiting/instruction.md"),
        "Something easier.",
    )
    .unwrap();
    fs::rename(space.path("tasks"), space.path("moved")).unwrap();
    assert_has(&resume_with_go(&space, &[]).expect(2).stderr, &["--path"]);
    assert_has(
        &resume_with_go(&space, &["-p", "moved"]).expect(2).stderr,
        &["the task c-waiting has changed"],
    );
    assert_has(
        &resume_with_go(&space, &["-p", "moved", "--skip-invalid"])
            .expect(1)
            .stdout,
        &["1 not run"],
    );
    space.job().trial("b-cut").assert_reward(1.0);
}

#[test]
fn a_container_that_the_engine_loses_is_retried_and_a_failing_task_is_not() {
    let space = Workspace::new();
    space
        .task("a-lost")
        .solution("echo waiting; until [ -e /tmp/go ]; do sleep 0.1; done; echo done > answer.txt");
    space.task("b-broken").tests("true");
    let running = Running::start(&mut space.run_command(&["-r", "3", "-n", "1"]));
    let job = space.job();
    wait_until("the agent runs", || {
        job.has_logged("a-lost", "agent/oracle.txt", "waiting")
    });
    docker(&["kill", &job.container_of("a-lost")]);
    wait_until("it runs again", || {
        job.trial("a-lost").has("attempts/1/agent")
            && job.has_logged("a-lost", "agent/oracle.txt", "waiting")
    });
    docker(&["exec", &job.container_of("a-lost"), "touch", "/tmp/go"]);
    running.wait().expect(1);
    assert_eq!(
        job.trial("a-lost")
            .assert_reward(1.0)
            .json("attempts/1/result.json")["bench"]["error"],
        "engine"
    );

    space.exec(&RESUME).expect(1);
    assert_eq!(job.trial("b-broken").detail("attempt"), 1);
    assert_has(
        &space
            .exec(&["job", "resume", "-p", "jobs/job", "-f", "Typo"])
            .expect(1)
            .stderr,
        &["RewardFileNotFoundError"],
    );
    space
        .exec(&[
            "job",
            "resume",
            "-p",
            "jobs/job",
            "-f",
            "RewardFileNotFoundError",
        ])
        .expect(1);
    assert_eq!(job.trial("b-broken").detail("attempt"), 2);
}

#[test]
fn only_a_separate_verifier_runs_again_when_the_agent_had_finished() {
    let space = Workspace::new();
    space
        .task("split")
        .config(&format!("{GO}\n{SEPARATE}"))
        .solution("date +%N; echo done > answer.txt")
        .passes_if(&format!("{HANG}\ngrep -qx done answer.txt"));
    let running = Running::start(&mut space.run_command(&[]));
    wait_until("the tests hang", || {
        space
            .job()
            .has_logged("split", "verifier/test-stdout.txt", "waiting")
    });
    running.signal(Signal::KILL);
    running.wait();
    let trial = space.job().trial("split");
    let agents_log = trial.text("agent/oracle.txt");
    resume_with_go(&space, &[]).expect(0);
    assert_eq!(
        trial.assert_reward(1.0).text("agent/oracle.txt"),
        agents_log
    );
    assert!(trial.has("attempts/1/verifier/test-stdout.txt") && !trial.has("attempts/1/agent"));
    assert_eq!(trial.detail("stop_reason"), "completed");
}

#[test]
fn regrade_applies_a_mended_grader_without_the_agent_or_its_key() {
    let space = Workspace::new();
    let task = space
        .task("split")
        .config(SEPARATE)
        .passes_if("grep -qx dnoe answer.txt");
    space.task("shared");
    let model = Model::start(json!({"steps": [bash("echo done > /app/answer.txt")]}));
    Ran::of(&mut model.with_claude(space.run_command(&[]))).expect(0);
    let first = space.job().trial("split");
    let first_result = first.assert_reward(0.0).result();
    let task = task.passes_if("grep -qx done answer.txt");

    assert_has(
        &space.exec(&["regrade", "jobs/job"]).expect(2).stderr,
        &["shared/task.toml", "separate"],
    );
    let summary = space
        .exec(&[
            "regrade",
            "jobs/job",
            "--skip-invalid",
            "--job-name=again",
            "--json",
        ])
        .expect(0)
        .json();
    let second = space.job_named("again").trial("split");
    assert_eq!(
        second.assert_reward(1.0).result()["agent_result"],
        first_result["agent_result"]
    );
    assert_eq!(
        second.text("agent/trajectory.json"),
        first.text("agent/trajectory.json")
    );
    assert_ne!(
        second.result()["task_checksum"],
        first_result["task_checksum"]
    );
    assert_eq!(
        (first.result(), &summary["spent_usd"]),
        (first_result, &json!(0.0))
    );
    space.job_named("again").assert_harbor_reads();

    task.config(&SEPARATE.replace("answer.txt", "other.txt"));
    space
        .exec(&["regrade", "jobs/job", "-t", "split", "--job-name=lacking"])
        .expect(1);
    space
        .job_named("lacking")
        .trial("split")
        .assert_error("RegradeError", &["/app/other.txt"]);
}

#[test]
fn a_resume_warns_of_a_changed_price_and_not_of_a_file_that_was_saved_again() {
    let space = Workspace::new();
    space.task("any");
    let prices = "[models.own-model]\ninput = 1\noutput = 1\n";
    fs::write(space.path("prices.toml"), prices).unwrap();
    fs::write(space.path("idle.sh"), "true").unwrap();
    let run = |mut command: std::process::Command| {
        Ran::of(command.env("ANTHROPIC_API_KEY", KEY)).expect(0)
    };
    let flags = [
        "--agent=./idle.sh",
        "--direct",
        "--model=own-model",
        "--prices=prices.toml",
    ];
    run(space.run_command(&flags));
    for (edited, is_changed) in [
        (
            prices.replace("1\n", "1.0\r\n") + "[models.other]\ninput = 3\noutput = 3",
            false,
        ),
        (prices.replace("output = 1", "output = 2"), true),
    ] {
        fs::write(space.path("prices.toml"), edited).unwrap();
        fs::remove_file(space.job().trial("any").dir.join("result.json")).unwrap();
        let resumed = run(space.bench(&["run", "--resume", "jobs/job"]));
        let warning = "the price of `own-model` has changed";
        assert_eq!(resumed.stderr.contains(warning), is_changed);
    }
}

#[test]
fn a_regrade_resumes_without_the_prices_that_the_first_job_needed() {
    let space = Workspace::new();
    space.task("any").config(SEPARATE);
    let prices = "[models.own-model]\ninput = 1\noutput = 1\ncache_read = 1\ncache_write_5m = 1\ncache_write_1h = 1";
    fs::write(space.path("prices.toml"), prices).unwrap();
    let model = Model::start(json!({"steps": [bash("echo done > answer.txt")]}));
    let flags = [
        "--agent=claude-code",
        "--model=anthropic/own-model",
        "--prices=prices.toml",
        "--cost-limit=5",
    ];
    Ran::of(&mut model.serve(space.run_command(&flags))).expect(0);
    (space.exec(&["regrade", "jobs/job", "--job-name=again"])).expect(0);

    let trial = space.job_named("again").trial("any");
    fs::remove_file(trial.dir.join("result.json")).unwrap();
    space.exec(&["run", "--resume", "jobs/again"]).expect(0);
    trial.assert_reward(1.0);
}
