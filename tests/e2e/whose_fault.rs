//! What is not the agent's doing is never a 0, and what is its doing is in every figure.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

const WAIT: &str = "echo waiting; until [ -e /tmp/go ]; do sleep 0.1; done";

fn release(job: &Job) {
    for container in job.containers(&[]) {
        docker(&["exec", &container, "touch", "/tmp/go"]);
    }
}

#[test]
fn tests_that_give_no_reward_count_as_zero_unless_they_never_started() {
    let space = Workspace::new();
    space.task("passes");
    (space.task("hangs").config("verifier.timeout_sec = 1")).tests("sleep 60");
    space.task("crashes").tests("exit 3");
    space
        .task("no-interpreter")
        .file("tests/test.sh", "#!/bin/none\n");
    let report = r#"echo '{"cause": "error", "detail": "no data"}' > /logs/verifier/grade.json"#;
    space.task("own-fault").tests(report);
    let ran = space.run(&["-r2"]).expect(1);
    assert_has(
        &ran.stdout,
        &[
            "Passed 1 of 5 trials (20.0%), 95% interval 3.6–62.4%; 33.3% of the 3 with a verdict",
            "(counted as 0)",
        ],
    );
    let job = space.job();
    job.trial("own-fault")
        .assert_error("VerifierStartError", &["no data"]);
    for (task, owner) in [
        ("hangs", "agent"),
        ("crashes", "agent"),
        ("no-interpreter", "task"),
    ] {
        let trial = job.trial(task);
        assert_eq!((trial.reward(), trial.detail("attempt")), (None, json!(1)));
        assert_eq!(trial.detail("owner"), owner);
    }
    let report = space
        .exec(&["report", "jobs/job", "--json"])
        .expect(0)
        .json();
    let (totals, arm) = (&job.json("result.json")["bench"], &report["arms"][0]);
    for mean in [
        &totals["mean_reward"],
        &arm["reward"]["mean"],
        &arm["pass_rate_graded"],
    ] {
        assert_eq!(mean, 1.0 / 3.0);
    }
}

#[test]
fn rewards_outside_0_to_1_have_a_mean_and_no_pass_rate() {
    let space = Workspace::new();
    let score = |solved, idle| {
        format!("[ -e answer.txt ] && r={solved} || r={idle}\necho $r > /logs/verifier/reward.txt")
    };
    space.task("high").tests(&score(80, 5));
    space.task("negative").tests(&score(-2, -9));
    let closing = space.run(&[]).expect(0).stdout;
    assert_has(&closing, &["no pass rate", "Mean reward: 39"]);
    space
        .exec(&["run", "-ptasks", "-anop", "--job-name=idle"])
        .expect(0);
    assert_eq!(
        space.job().json("result.json")["bench"]["pass_rate"],
        json!(null)
    );
    for args in [
        &["report", "jobs/job"][..],
        &["compare", "jobs/idle", "jobs/job"],
    ] {
        let text = space.exec(args).expect(0).stdout;
        assert_has(&text, &["Mean reward", "39", "no pass rate"]);
        assert!(!text.contains('%'), "{text}");
    }
    assert_has(
        &space.exec(&["validate", "-ptasks"]).expect(0).stdout,
        &["sound: 2"],
    );
}

#[test]
fn a_suspended_runner_or_a_paused_container_voids_a_timeout_and_a_failed_test() {
    for pauses in [false, true] {
        let space = Workspace::new();
        (space.task("agent").config("agent.timeout_sec = 20")).solution("echo waiting; sleep 60");
        (space.task("tests").solution("true")).passes_if(&format!("{WAIT}\nfalse"));
        (space.task("unharmed").config("agent.timeout_sec = 600"))
            .solution(&format!("{WAIT}; echo done > answer.txt"));
        let (running, job) = (Running::start(&mut space.run_command(&[])), space.job());
        wait_until("all are under way", || {
            ["agent", "unharmed"]
                .iter()
                .all(|it| job.has_logged(it, "agent/oracle.txt", "waiting"))
                && job.has_logged("tests", "verifier/test-stdout.txt", "waiting")
        });
        let containers = job.containers(&[]);
        let switch = |verb, signal| match pauses {
            true => containers.iter().for_each(|it| _ = docker(&[verb, it])),
            false => running.signal(signal),
        };
        switch("pause", Signal::STOP);
        sleep(Duration::from_secs(5));
        switch("unpause", Signal::CONT);
        release(&job);
        assert_has(
            &running.wait().expect(1).stdout,
            &["To run the 2 trials left"],
        );
        for task in ["agent", "tests"] {
            let trial = job.trial(task);
            trial.assert_error(
                "TrialSuspendedError",
                &["suspended, or the container paused"],
            );
            assert_eq!(trial.detail("owner"), "outside");
        }
        job.trial("unharmed").assert_reward(1.0);
    }
}

#[test]
fn a_kill_for_the_machines_memory_is_not_the_agents() {
    // A small cgroup above the container stands in for a machine that others have filled.
    let space = Workspace::new();
    let name = space
        .path("")
        .file_name()
        .unwrap()
        .to_string_lossy()
        .into_owned();
    let (root, limit) = match Path::new("/sys/fs/cgroup/memory").exists() {
        true => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
        false => ("/sys/fs/cgroup", "memory.max"),
    };
    let small = format!("mkdir {root}/{name} && echo 100M > {root}/{name}/{limit}");
    Ran::of(as_root("sh").args(["-c", &small])).expect(0);
    let compose = format!("services: {{main: {{cgroup_parent: /{name}}}}}");
    let greedy = "python3 -c 'b\"x\" * (200 << 20)'; echo done > answer.txt";
    for (task, config) in [
        ("limited", "environment.memory_mb = 1024"),
        ("unlimited", ""),
    ] {
        (space.task(task).config(config).services(&compose)).solution(greedy);
    }
    // No kill frees what lies in /dev/shm, so the guest's own turn comes.
    let roomy = compose.replace("main: {", "main: {shm_size: 1g, ");
    let fatal = "echo done > answer.txt; echo 1000 > /proc/1/oom_score_adj
        echo 0 > /proc/$$/oom_score_adj; exec cat /dev/zero > /dev/shm/fill";
    space.task("whole").services(&roomy).solution(fatal);
    let ran = space.run(&["-y", "-n1"]);
    let free = format!("rmdir /sys/fs/cgroup/*/{name} /sys/fs/cgroup/{name}");
    Ran::of(as_root("sh").args(["-c", &free]));
    assert_has(&ran.expect(1).stdout, &["To run the 3 trials left"]);
    for (task, cause) in [
        ("limited", "processes killed: 1"),
        ("unlimited", "processes killed: 1"),
        ("whole", "ended the whole container"),
    ] {
        (space.job().trial(task)).assert_error("MachineOutOfMemoryError", &[cause]);
    }
}

#[test]
fn an_unmetered_agent_that_failed_before_it_changed_anything_has_no_verdict() {
    let space = Workspace::new();
    let refused = "mkdir ~/.cache; touch ~/.cache/a /tmp/agent.log; echo 401 bad key; exit 1";
    for (task, script) in [
        ("refused", refused),
        ("wrong", "echo no > answer.txt; exit 1"),
        ("deleted", "rm /etc/issue.net; exit 1"),
        ("elsewhere", "echo no > /tmp/answer; exit 1"),
        ("gave-up", "exit 0"),
    ] {
        space.task(task).file("instruction.md", script);
    }
    (space
        .task("hidden")
        .file("instruction.md", "touch ~/.done; exit 1"))
    .passes_if("[ -e ~/.done ]");
    space.run_paid(&[]).expect(1);
    let job = space.job();
    let trial = job.trial("refused");
    trial.assert_error("AgentSetupError", &["before it changed anything"]);
    assert!(!trial.has("handover.json") && !trial.has("work.snapshot"));
    for task in ["wrong", "deleted", "elsewhere", "gave-up"] {
        job.trial(task).assert_reward(0.0);
    }
    job.trial("hidden").assert_reward(1.0);
}

#[test]
fn a_task_that_is_edited_while_the_job_runs_has_no_verdict_until_it_is_restored() {
    let space = Workspace::new();
    let task = space
        .task("edited")
        .solution(&format!("[ $GO ] || {{ {WAIT}; }}"));
    let task = task.config("solution.env = { GO = '${GO:-}' }");
    let (tests, job) = (task.dir.join("tests/test.sh"), space.job());
    let original = fs::read(&tests).unwrap();
    let running = Running::start(&mut space.run_command(&["-y", "-k2", "-n1"]));
    let has_begun = |trial: &Trial| trial.has("agent/oracle.txt");
    wait_until("the agent runs", || {
        job.has_logged("edited", "agent/oracle.txt", "waiting")
    });
    task.passes_if("true");
    release(&job);
    running.wait().expect(1);
    for trial in job.trials() {
        trial.assert_error("TaskChangedError", &["Restore them"]);
    }
    assert_eq!(job.trials().iter().filter(|it| has_begun(it)).count(), 1);

    let resume = || {
        Ran::of(
            space
                .bench(&["run", "-y", "--resume", "jobs/job"])
                .env("GO", "1"),
        )
    };
    assert_has(&resume().expect(2).stderr, &["has changed"]);
    fs::write(tests, original).unwrap();
    resume().expect(0);
    job.trials().iter().for_each(|it| _ = it.assert_reward(0.0));
}

#[test]
fn an_image_that_moved_before_a_resume_is_not_run() {
    let space = Workspace::new();
    let unique = space
        .path("")
        .file_name()
        .unwrap()
        .to_string_lossy()
        .to_lowercase();
    let tag = format!("local/moving:{unique}");
    docker(&["tag", BASE_IMAGE, &tag]);
    let named = format!("environment = {{ docker_image = '{tag}', workdir = '/app' }}");
    space.task("named").file("task.toml", named);
    (space.task("built").file("task.toml", "")).file(
        "environment/Dockerfile",
        format!("FROM {tag}\nWORKDIR /app\n"),
    );
    space.run(&["-k2"]).expect(0);
    let job = space.job();
    for task in ["named", "built"] {
        fs::remove_dir_all(job.trial(task).dir).unwrap();
    }
    let container = docker(&["create", BASE_IMAGE]);
    let moved = docker(&["commit", container.trim(), &tag]);
    docker(&["rm", container.trim()]);

    let resume = || space.exec(&["run", "--resume", "jobs/job"]);
    assert_has(&resume().expect(1).stderr, &["docker tag sha256:"]);
    assert_eq!(
        job.json("result.json")["bench"]["errors"],
        json!({"task_changed": 2})
    );
    docker(&["tag", BASE_IMAGE, &tag]);
    resume().expect(0);
    docker(&["rmi", &tag]);
    // The image that was built from it may still hold it.
    Ran::of(space.command("docker").args(["rmi", moved.trim()]));
}
