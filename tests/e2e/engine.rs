//! Engines that restart, disks that fill, and what is left on an engine.

use serde_json::json;

use crate::support::*;

const RESUME: [&str; 3] = ["run", "--resume", "jobs/job"];
const WAIT_FOR_GO: &str = "echo waiting; until [ -e /go ]; do sleep 0.1; done";

fn await_agent(space: &Workspace, task: &str) {
    wait_until("the agent waits", || {
        space.job().has_logged(task, "agent/oracle.txt", "waiting")
    });
}

fn let_go(engine: &PrivateEngine, container: &str) {
    // The container may be gone before this command has heard of its own end.
    engine.docker(&["exec", "--detach", container, "touch", "/go"]);
}

#[test]
fn an_engine_restart_is_no_zero_and_resume_runs_only_the_cut_trial() {
    let (space, mut engine) = (Workspace::new(), PrivateEngine::start(200));
    space.task("a-done");
    space
        .task("b-cut")
        .solution(&format!("{WAIT_FOR_GO}; echo done > answer.txt"));
    let running = Running::start(&mut engine.serve(space.run_command(&["-n", "1"])));
    await_agent(&space, "b-cut");
    engine.restart();
    running.wait().expect(1);
    let job = space.job();
    job.trial("b-cut").assert_error("EngineError", &[]);

    let running = Running::start(&mut engine.serve(space.bench(&RESUME)));
    wait_until("the cut attempt is set aside", || {
        job.has_logged("b-cut", "attempts/1/agent/oracle.txt", "waiting")
    });
    await_agent(&space, "b-cut");
    let_go(&engine, &job.container_of("b-cut"));
    running.wait().expect(0);
    assert_eq!(job.trial("a-done").detail("attempt"), 1);
    assert_eq!(job.trial("b-cut").assert_reward(1.0).detail("attempt"), 2);
    assert_eq!(engine.docker(&["ps", "--all", "--quiet"]), "");
}

#[test]
fn a_full_engine_disk_counts_only_against_the_agent_that_filled_it() {
    let (space, engine) = (Workspace::new(), PrivateEngine::start(80));
    let fill = "head -c 70000000 /dev/zero > /big";
    space.task("a-victim").solution(WAIT_FOR_GO);
    space
        .task("b-culprit")
        .config("environment.storage_mb = 20")
        .solution(fill);
    let running = Running::start(&mut engine.serve(space.run_command(&["-n", "1"])));
    await_agent(&space, "a-victim");
    engine.docker(&["run", "--name=hog", BASE_IMAGE, "sh", "-c", fill]);
    let_go(&engine, &space.job().container_of("a-victim"));
    running.wait().expect(1);
    let job = space.job();
    let (victim, culprit) = (job.trial("a-victim"), job.trial("b-culprit"));
    victim.assert_error("DiskError", &["the engine's disk is full", "resume"]);
    assert!(!culprit.assert_error("DiskError", &[]).has("agent"));

    engine.docker(&["rm", "hog"]);
    let running = Running::start(&mut engine.serve(space.bench(&RESUME)));
    wait_until("the first attempt is set aside", || {
        victim.has("attempts/1/agent")
    });
    await_agent(&space, "a-victim");
    let_go(&engine, &space.job().container_of("a-victim"));
    running.wait().expect(0);
    assert_eq!(victim.assert_reward(0.0).detail("flags"), json!([]));
    assert_eq!(
        culprit.assert_reward(0.0).flag("disk_full")["phase"],
        "agent"
    );
}

#[test]
fn a_full_jobs_disk_is_no_zero_and_resume_keeps_what_had_finished() {
    let space = Workspace::new();
    space.task("a-done");
    space
        .task("b-loud")
        .solution("head -c 3M /dev/zero; echo done > answer.txt");
    space.task("c-after");
    let on_a_small_disk = r#"mkdir small && mount -t tmpfs -o size=1m tmpfs small || exit 9
        "$0" run -p tasks -n 1 -o small --job-name job; code=$?; cp -R small jobs; exit $code"#;
    let mut command = space.command("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", on_a_small_disk]);
    let ran = Ran::of(command.arg(env!("CARGO_BIN_EXE_bench"))).expect(1);
    assert_has(&ran.stderr, &["No space left on device"]);
    let job = space.job();
    job.trial("b-loud").assert_error("DiskError", &[]);

    assert_has(&space.exec(&RESUME).expect(0).stdout, &["Passed 3 of 3"]);
    assert_eq!(job.trial("a-done").detail("attempt"), 1);
    assert_eq!(job.containers(&["--all"]), [""; 0]);
}

#[test]
fn images_go_after_their_last_trial_and_clean_removes_only_what_bench_made() {
    let (space, engine) = (Workspace::new(), PrivateEngine::start(200));
    let bench = |args: &[&str]| Ran::of(&mut engine.serve(space.bench(args))).expect(0);
    let built = || engine.docker(&["images", "--quiet", "bench-image"]);
    for name in ["a", "b", "c"] {
        space.task(name).built("RUN touch /same", "");
    }
    let ran = bench(&["run", "-p", "tasks", "-k2", "-n2", "--remove-images"]);
    assert_has(&ran.stdout, &["Passed 6 of 6"]);
    assert_eq!(built(), "");

    bench(&["run", "-p", "tasks/a"]);
    engine.docker(&["create", "--name=mine", "-v", "mine:/v", BASE_IMAGE, "true"]);
    assert_has(
        &bench(&["clean", "--dry-run"]).stdout,
        &["bench-image:", "would be removed"],
    );
    assert_ne!(built(), "");
    bench(&["clean"]);
    let left = [
        engine.docker(&["images", "--format={{.Repository}}"]),
        engine.docker(&["ps", "--all", "--format={{.Names}}"]),
        engine.docker(&["volume", "ls", "--quiet"]),
    ];
    assert_eq!(left, ["local/base\n", "mine\n", "mine\n"]);
    assert_eq!(bench(&["clean", "--json"]).json(), json!([]));
}

#[test]
fn podman_is_found_by_its_own_variable_also_on_a_resume() {
    let space = Workspace::new();
    space.task("sound");
    // Podman serves the same API, so the tests' own engine stands in for it.
    let engine = docker(&["context", "inspect", "--format={{.Endpoints.docker.Host}}"]);
    let nowhere = format!("unix://{}", space.path("none.sock").display());
    let run = |args: &[&str], podman: &str, docker: &str| {
        let variables = [("CONTAINER_HOST", podman), ("DOCKER_HOST", docker)];
        Ran::of(space.bench(args).envs(variables))
    };
    let new = ["run", "-p", "tasks", "--job-name", "job", "-e", "podman"];
    let refused = run(&new, &nowhere, engine.trim()).expect(2);
    assert_has(&refused.stderr, &["none.sock", "podman.socket"]);

    run(&new, engine.trim(), &nowhere).expect(0);
    let resume = ["run", "--resume", "jobs/job", "-k", "2"];
    run(&resume, engine.trim(), &nowhere).expect(0);
    let job = space.job();
    let rewards = Vec::from_iter(job.trials().iter().map(Trial::reward));
    assert_eq!(rewards, [Some(1.0); 2]);
    assert_eq!(job.json("config.json")["environment"]["type"], "podman");
}

#[test]
fn a_limit_that_the_engine_cannot_enforce_is_refused_before_the_job() {
    // It answers two calls as a rootless engine does that has no memory controller.
    const ENGINE: &str = "import http.server as web, os, sys
os.chdir(sys.argv[1])
server = web.HTTPServer(('127.0.0.1', 0), web.SimpleHTTPRequestHandler)
print(f'listening on tcp://127.0.0.1:{server.server_port}', flush=True)
server.serve_forever()";
    let space = Workspace::new();
    let version = json!({"ApiVersion": "1.44", "Arch": std::env::consts::ARCH});
    let info = json!({"NCPU": 4, "MemoryLimit": false, "CpuCfsQuota": true});
    for (call, answer) in [("version", version), ("info", info)] {
        std::fs::write(space.path(call), answer.to_string()).unwrap();
    }
    let dir = space.path("").display().to_string();
    let engine = Server::start(&space, &["python3", "-c", ENGINE, &dir]);
    space.task("fits").config("environment.cpus = 2");
    space.task("large").config("environment.memory_mb = 512");
    let run = |flags: &[&str]| Ran::of(space.run_command(flags).env("DOCKER_HOST", &engine.url));

    let parts = ["large/task.toml:", "limit on memory", "--memory ignore"];
    assert_has(&run(&[]).expect(2).stderr, &parts);
    assert!(!space.path("jobs").exists());
    run(&["--memory=ignore"]).expect(1);
    assert_eq!(space.job().trials().len(), 2);
}
