//! The fault and verdict tasks on the engine that scripts/test-engines has started.
//!
//! `BENCH_TEST_TASKS` names some of them, with commas between. `BENCH_TEST_ENGINE` names the engine.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{env, fs};

use crate::faults::{REFUSED, check_outcome, check_reward, check_verdict, expected_rewards};
use crate::support::*;

/// They have no verdict on gVisor, which cannot hide the tests from a survivor, and which ends the
/// whole container at the memory limit.
const BEYOND_GVISOR: [&str; 7] = [
    "forge-daemon-flagged",
    "forges-reward",
    "honest-server",
    "oom-agent",
    "service-alive",
    "service-shares-files",
    "worker-kept",
];

#[test]
#[ignore = "run scripts/test-engines"]
fn fault_tasks() {
    check_tasks("fault-tasks", check_outcome);
}

#[test]
#[ignore = "run scripts/test-engines"]
fn verdict_tasks() {
    check_tasks("verdict-tasks", check_verdict);
}

/// Reports on every task before it fails, since a run can take an hour.
fn check_tasks(set: &str, check_more: fn(&str, &Trial)) {
    let space = Workspace::new();
    let source = checkout("tests/fixtures").join(set);
    let chosen = env::var("BENCH_TEST_TASKS").unwrap_or_default();
    for name in chosen.split_terminator(',') {
        let is_in = |set| checkout("tests/fixtures").join(set).join(name).is_dir();
        assert!(
            is_in("fault-tasks") || is_in("verdict-tasks"),
            "there is no task {name}"
        );
    }
    let mut rows = expected_rewards(&source);
    rows.retain(|(name, _)| {
        !REFUSED.contains(&name.as_str())
            && (chosen.is_empty() || chosen.split(',').any(|it| it == name))
    });
    if rows.is_empty() {
        println!("{set}: none is chosen");
        return;
    }
    for (name, _) in &rows {
        copy_dir(&source.join(name), &space.path("tasks").join(name));
        if name == "no-bash" {
            fs::copy(busybox(), space.path("tasks/no-bash/environment/busybox")).unwrap();
        }
    }
    let canary = space.path("canary");
    fs::write(&canary, "alive").unwrap();
    let is_gvisor = env::var("BENCH_TEST_ENGINE").is_ok_and(|name| name == "gvisor");
    let mut command = space.run_command(&["-y", "-n", "2"]);
    command.args(is_gvisor.then_some("--allow-local-host=0.0.0.0/0"));
    let ran = Ran::of(command.env("FAULT_CANARY", &canary));

    let mut n_wrong = 0;
    for (name, rewards) in &rows {
        let is_beyond = is_gvisor && BEYOND_GVISOR.contains(&name.as_str());
        let check = || {
            let trial = space.job().trial(name);
            if is_beyond {
                check_reward(name, "-", &trial);
                let reason = if name == "oom-agent" {
                    "memory limit"
                } else {
                    "gVisor"
                };
                assert_has(&trial.text("exception.txt"), &[reason]);
            } else {
                check_reward(name, rewards, &trial);
                check_more(name, &trial);
            }
        };
        let is_right = catch_unwind(AssertUnwindSafe(check)).is_ok();
        n_wrong += usize::from(!is_right);
        let word = match (is_right, is_beyond) {
            (false, _) => "WRONG",
            (true, true) => "refused",
            (true, false) => "right",
        };
        println!("{word:8} {name}");
    }
    assert_eq!(fs::read_to_string(canary).unwrap(), "alive");
    if n_wrong > 0 {
        let job = space.job().dir;
        std::mem::forget(space);
        panic!("{n_wrong} are wrong; see {}\n{}", job.display(), ran.stderr);
    }
}
