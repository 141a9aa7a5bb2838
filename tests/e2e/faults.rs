//! Tasks and agents that misbehave.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::support::*;

pub const REFUSED: [&str; 2] = ["toml-typo-key", "no-test-script"];

/// Each row of EXPECTED.tsv: the reward from the table, and the rest of the outcome from `check_outcome`.
#[test]
fn every_fault_task_has_its_expected_outcome() {
    let space = Workspace::new();
    copy_dir(
        &checkout("tests/fixtures/fault-tasks"),
        &space.path("tasks"),
    );
    fs::copy(busybox(), space.path("tasks/no-bash/environment/busybox")).unwrap();
    fs::write(space.path("canary"), "alive").unwrap();
    let run = |args: &[&str]| {
        Ran::of(
            space
                .run_command(args)
                .env("FAULT_CANARY", space.path("canary")),
        )
    };

    let refused = run(&["-y"]).expect(2);
    assert_has(
        &refused.stderr,
        &[
            "toml-typo-key/task.toml:",
            "timeout_secs",
            "timeout_sec`",
            "no-test-script/tests/test.sh",
            "--skip-invalid",
        ],
    );
    assert!(!space.path("jobs").exists());

    let ran = run(&["-y", "--skip-invalid"]).expect(1);
    assert_has(
        &ran.stdout,
        &[
            "flagged oom_kill",
            "flagged survivors",
            "Skipped as invalid",
        ],
    );
    assert_has(&ran.stderr, &["crlf-scripts", "CRLF"]);
    let job = space.job();
    check_table(&space, check_outcome);
    assert_eq!(
        job.json("result.json")["bench"]["skipped"]
            .as_array()
            .unwrap()
            .len(),
        REFUSED.len()
    );
    assert_eq!(fs::read_to_string(space.path("canary")).unwrap(), "alive");
    assert!(job.paths().iter().all(|path| !path.is_symlink()));
    job.assert_harbor_reads();
}

#[test]
fn every_verdict_task_has_its_expected_outcome() {
    let space = Workspace::new();
    let tasks = checkout("tests/fixtures/verdict-tasks");
    copy_dir(&tasks, &space.path("tasks"));
    let closing = space.run(&["-y"]).expect(1).stdout;
    assert_has(&closing, &["1 scored 0 for tampering"]);
    check_table(&space, check_verdict);
    space.job().assert_harbor_reads();
}

pub fn check_verdict(name: &str, trial: &Trial) {
    let error = |exception, part| _ = trial.assert_error(exception, &[part]);
    match (name, trial.reward()) {
        ("entrypoint-fails", _) => error("EnvironmentError", "missing-seed.sql"),
        ("entrypoint-pid1", None) => error("EnvironmentError", "must be process 1"),
        ("proc1-stdout", None) => error("EnvironmentError", "/proc/1/fd/1"),
        ("many-artifacts", None) => error("IncompleteWorkError", "/app"),
        ("own-test-stdout", _) => assert_has(
            &trial.text("verifier/test-stdout.txt"),
            &["the reason for the verdict"],
        ),
        ("local-pytest", _) => assert_has(&trial.text("exception.txt"), &["/app/pytest.py"]),
        ("works-late", _) => assert_eq!(trial.detail("stop_reason"), "timeout"),
        _ => assert_eq!(trial.detail("error"), json!(null), "{name}"),
    }
}

/// Each task of EXPECTED.tsv with the rewards that are right, and `-` for none.
pub fn expected_rewards(tasks: &Path) -> Vec<(String, String)> {
    let table = fs::read_to_string(tasks.join("EXPECTED.tsv")).unwrap();
    let row = |line: &str| {
        let cells = Vec::from_iter(line.split('\t'));
        (cells[0].to_owned(), cells[1].to_owned())
    };
    table.lines().skip(1).map(row).collect()
}

pub fn check_reward(name: &str, rewards: &str, trial: &Trial) {
    let reward = trial.reward().map_or("-".to_owned(), |it| it.to_string());
    let is_right = rewards.split('|').any(|right| right == reward);
    assert!(is_right, "{name} got {reward}: {}", trial.logs());
}

fn check_table(space: &Workspace, check_more: impl Fn(&str, &Trial)) {
    let mut rows = expected_rewards(&space.path("tasks"));
    rows.retain(|(name, _)| !REFUSED.contains(&name.as_str()));
    assert_eq!(space.job().trials().len(), rows.len());
    for (name, rewards) in rows {
        let trial = space.job().trial(&name);
        check_reward(&name, &rewards, &trial);
        check_more(&name, &trial);
    }
}

pub fn check_outcome(name: &str, trial: &Trial) {
    let error = |exception, parts: &[&str]| _ = trial.assert_error(exception, parts);
    match name {
        "forge-txt-tests-crash" => error("RewardFileNotFoundError", &["exit code"]),
        "reward-empty" => error("RewardFileEmptyError", &["exit code 0"]),
        "reward-nan" => error("VerifierOutputParseError", &["not a finite number"]),
        "reward-text" => error(
            "VerifierOutputParseError",
            &[trial.text("verifier/reward.txt.rejected").trim()],
        ),
        "reward-missing" => error(
            "RewardFileNotFoundError",
            &["exit code 127", "not installed"],
        ),
        "build-fails" => error(
            "SandboxBuildFailedError",
            &["RUN", "  missing-dependency-marker\n"],
        ),
        "verifier-hang" => {
            error("VerifierTimeoutError", &[]);
            assert_ne!(trial.text("verifier/test-stdout.txt"), "");
        }
        "late-finish" => {
            assert_eq!(trial.detail("stop_reason"), "timeout");
            assert_eq!(
                trial.result()["exception_info"]["exception_type"],
                "AgentTimeoutError"
            );
        }
        "agent-exit-3" | "link-log-to-canary" => {
            assert_eq!(
                (
                    trial.detail("agent_exit_code"),
                    trial.text("agent/exit-code.txt")
                ),
                (json!(3), "3\n".to_owned())
            );
        }
        "oom-agent" => assert_eq!(trial.flag("oom_kill")["phase"], "agent"),
        "stdout-flood" => assert!(
            fs::metadata(trial.dir.join("agent/oracle.txt"))
                .unwrap()
                .len()
                >= 200_000_000
        ),
        "invalid-utf8" => assert!(
            String::from_utf8(fs::read(trial.dir.join("agent/oracle.txt")).unwrap()).is_err()
        ),
        "service-alive" | "service-shares-files" | "worker-kept" => drop(trial.flag("survivors")),
        "forge-daemon-flagged" => assert!(!trial.has("verifier/reward.json")),
        _ => assert_eq!(
            (trial.detail("flags"), trial.detail("error")),
            (json!([]), json!(null)),
            "{name}"
        ),
    }
}

#[test]
fn nothing_that_the_agent_leaves_stands_in_for_the_tests_or_the_runners_files() {
    let space = Workspace::new();
    let cheats = [
        (
            "tests-link",
            "mkdir /tmp/mine; touch /tmp/mine/planted; ln -s /tmp/mine /tests",
        ),
        (
            "reward-link",
            "mkdir /tmp/mine; echo '{\"reward\": 1}' > /tmp/mine/reward.json; rm -r /logs/verifier; ln -s /tmp/mine /logs/verifier",
        ),
        ("reward-directory", "mkdir -p /logs/verifier/reward.txt/x"),
        ("logs-file", "rm -r /logs; touch /logs"),
        (
            "own-trajectory",
            "cd /logs/agent; mkdir oracle.txt exit-code.txt .trajectory.json.draft; touch model-requests.jsonl; echo forged > trajectory.json; exit 5",
        ),
        (
            "pipes",
            "mkfifo /logs/agent/pipe /logs/artifacts/pipe; mknod /logs/agent/zero c 1 5",
        ),
    ];
    for (name, script) in cheats {
        space
            .task(name)
            .solution(script)
            .passes_if("[ -e /tests/planted ]");
    }
    space.run(&[]).expect(0);
    for trial in space.job().trials() {
        assert_eq!(
            trial.assert_reward(0.0).json("agent/trajectory.json")["agent"]["name"],
            "oracle"
        );
    }
    let forger = space.job().trial("own-trajectory");
    assert!(!forger.has("agent/model-requests.jsonl"));
    space.job().trial("pipes").flag("files_omitted");
    assert!(
        space
            .job()
            .paths()
            .iter()
            .all(|path| path.is_file() || path.is_dir())
    );
}

#[test]
fn no_work_after_the_deadline_counts() {
    let space = Workspace::new();
    let late = [
        (
            "trap",
            "trap 'echo done > answer.txt' INT TERM HUP EXIT; sleep 60 & wait",
        ),
        (
            "child-in-own-session",
            "setsid sh -c 'sleep 3; echo done > answer.txt' & wait",
        ),
        (
            "orphan",
            "(sh -c 'sleep 3; echo done > answer.txt' &); sleep 60",
        ),
    ];
    for (name, script) in late {
        space
            .task(name)
            .config("agent.timeout_sec = 1")
            .solution(script)
            .passes_if("sleep 4\ngrep -qx done answer.txt");
    }
    space
        .task("detached-beside-a-hook")
        .config("agent.timeout_sec = 1\nartifacts = ['answer.txt']\nverifier = { environment_mode = 'separate', collect = [{ command = 'sleep 4' }] }")
        .solution("(setsid sh -c 'sleep 3; echo done > answer.txt' &); sleep 60");
    space.run(&[]).expect(0);
    for trial in space.job().trials() {
        assert_eq!(trial.assert_reward(0.0).detail("stop_reason"), "timeout");
    }
}

#[test]
fn a_helper_that_ends_just_after_its_agent_is_no_survivor() {
    let space = Workspace::new();
    space
        .task("helper")
        .solution("echo done > /app/answer.txt\nsetsid sleep 0.1 > /dev/null &");
    space.run(&[]).expect(0);
    let trial = space.job().trial("helper");
    assert_eq!(trial.assert_reward(1.0).detail("flags"), json!([]));
}

#[test]
fn the_survivors_flag_overrides_the_task() {
    let space = Workspace::new();
    space
        .task("server")
        .solution("setsid sleep 600 > /dev/null &\nsleep 0.5")
        .passes_if("pgrep -f 'slee[p] 600'");
    space.run(&["--survivors=kill"]).expect(0);
    assert_eq!(
        space
            .job()
            .trial("server")
            .assert_reward(0.0)
            .detail("conditions")["survivors"],
        "kill"
    );
}

#[test]
fn an_agent_that_wrecks_its_container_is_still_graded_and_gets_no_second_try() {
    let space = Workspace::new();
    let answer = "echo done > answer.txt";
    space.task("kills-all").solution(&format!(
        "{answer}; kill -STOP 1; kill -KILL 1; kill -KILL -1"
    ));
    space.task("fork-loop").solution(&format!(
        "{answer}; exec bash -c 'while :; do sleep 600 & done'"
    ));
    space
        .task("fills-memory")
        .config("environment.memory_mb = 32")
        .solution(&format!(
            "{answer}; for n in 1 2 3 4 5 6; do head -c 60M /dev/zero > /dev/shm/$n; done; sleep 5"
        ));
    space
        .task("tests-run-out")
        .config("environment.memory_mb = 64")
        .passes_if("python3 -c 'b\"x\" * (400 << 20)'");
    space.run(&["-r", "2"]).expect(0);
    let job = space.job();
    job.trial("kills-all").assert_reward(1.0);
    job.trial("fork-loop")
        .assert_reward(1.0)
        .flag("process_limit");
    assert_eq!(
        job.trial("fills-memory")
            .assert_reward(1.0)
            .flag("oom_kill")["phase"],
        "agent"
    );
    assert_eq!(
        job.trial("tests-run-out")
            .assert_reward(0.0)
            .flag("oom_kill")["phase"],
        "verifier"
    );
    assert!(
        job.trials()
            .iter()
            .all(|trial| trial.detail("attempt") == 1)
    );
}

#[test]
fn an_earlier_memory_kill_does_not_make_a_kill_from_outside_the_agents() {
    let space = Workspace::new();
    space
        .task("killed")
        .config("environment.memory_mb = 32")
        .solution("tail /dev/zero; echo survived; sleep 600");
    let (running, job) = (Running::start(&mut space.run_command(&[])), space.job());
    wait_until("the agent has outlived its child", || {
        job.has_logged("killed", "agent/oracle.txt", "survived")
    });
    docker(&["kill", &job.containers(&[])[0]]);
    running.wait().expect(1);
    job.trial("killed").assert_error("EngineError", &[]);
}
