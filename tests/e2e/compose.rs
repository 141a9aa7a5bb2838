//! Compose files under a job's flags, and the builds and settings that bench cannot take as they are.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::support::*;

const MEMORY_LIMIT: &str =
    "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes";

/// A volume of the user's, with the file `word`.
struct Volume(String);

impl Volume {
    fn new(word: &str) -> Self {
        let volume = Self(format!("bench-test-{}", uuid::Uuid::new_v4().simple()));
        let (mount, fill) = (
            format!("-v{}:/v", volume.0),
            format!("echo {word} > /v/word"),
        );
        docker(&["run", "--rm", &mount, BASE_IMAGE, "sh", "-c", &fill]);
        volume
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        Ran::of(Command::new("docker").args(["volume", "rm", &self.0]));
    }
}

#[test]
fn a_jobs_overrides_mounts_and_files_outrank_the_tasks_compose_file() {
    let (space, volume) = (Workspace::new(), Volume::new("mine"));
    let services = format!(
        "services:
  main:
    cpus: 4000
    mem_limit: 900m
    deploy: {{resources: {{reservations: {{memory: 800m, devices: [{{capabilities: [gpu]}}]}}}}}}
    environment: {{WHO: task}}
    volumes: ['{0}:/own']
  db: {{image: BASE, command: sleep 600, cpus: 0.5, mem_limit: 100m, volumes: ['{0}:/own']}}
volumes: {{{0}: }}",
        volume.0
    );
    let sees_the_job = format!(
        "[ $WHO = job ]; grep mine /given/word; getent hosts added; {MEMORY_LIMIT} | grep -x 314572800"
    );
    let hook = format!("{MEMORY_LIMIT} > /limit 2>/dev/null; true");
    (space.task("own").services(&services))
        .config(&format!("verifier.collect = [{{ service = 'db', command = '{hook}' }}]\nartifacts = [{{ service = 'db', source = '/limit' }}]"))
        .solution("touch /own/trials")
        .passes_if(&format!("{sees_the_job}; [ $(ls /own) = trials ]; [ $(ls /given) = word ]"));
    (space
        .task("plain")
        .solution(&format!("{sees_the_job} && touch /logs/artifacts/seen")))
    .config("verifier.environment_mode = 'separate'")
    .passes_if(r#"[ -e /logs/artifacts/seen ]; [ -z "$WHO" ]"#);
    let added = format!(
        "services:\n  main: {{environment: {{WHO: job}}}}\n  added: {{image: '{BASE_IMAGE}', hostname: guest, command: sleep 600, deploy: {{resources: {{limits: {{memory: 100m}}}}}}}}\n"
    );
    fs::write(space.path("added.yaml"), &added).unwrap();
    let job_file = json!({
        "artifacts": [{"source": "/etc/hostname", "service": "added"}],
        "environment": {"delete": false, "override_gpus": 0},
    });
    fs::write(space.path("job.json"), job_file.to_string()).unwrap();
    let mounts = json!([{"type": "volume", "source": volume.0, "target": "/given"}]);
    let flags = format!(
        "-y -c job.json --extra-docker-compose added.yaml --override-cpus 1 --override-memory-mb 300 --mounts {mounts}"
    );
    space.run(&Vec::from_iter(flags.split(' '))).expect(0);

    let job = space.job();
    for trial in job.trials() {
        let conditions = trial.assert_reward(1.0).detail("conditions");
        assert_eq!(
            ["cpus", "memory_mb"].map(|key| conditions[key].as_f64()),
            [1.0, 300.0].map(Some)
        );
        assert_eq!(trial.text("artifacts/etc/hostname"), "guest\n");
    }
    assert_eq!(job.trial("own").text("artifacts/limit"), "104857600\n");
    job.assert_harbor_reads();

    fs::remove_dir_all(job.trial("plain").dir).unwrap();
    fs::write(space.path("added.yaml"), added.replace("hostname", "host")).unwrap();
    let resumed = space.exec(&["run", "--resume", "jobs/job"]).expect(2);
    assert_has(&resumed.stderr, &["added.yaml", "has changed"]);
    let check = |more: &[&str]| space.exec(&[&["run", "-ptasks", "--dry-run"], more].concat());
    let misspelt = check(&["--extra-docker-compose=added.yaml"]).expect(2);
    assert_has(&misspelt.stderr, &["added.yaml:3", "host"]);
    assert_has(
        &check(&["-cjob.json"]).expect(2).stderr,
        &["the service added"],
    );
}

#[test]
fn compose_builds_with_secrets_and_keys_and_main_shares_a_sidecars_processes() {
    let space = Workspace::new();
    let task = space
        .task("private")
        .services(
            "services:
  main:
    pid: service:db
    mem_reservation: 50m
    command: [sh, -c, 'ls /data > /tmp/found; sleep 600']
    volumes: ['data:/data']
    depends_on: {db: {condition: service_healthy}}
    build: {secrets: [file, {source: variable, target: token}], ssh: ['deploy=./key']}
  db:
    extends: {file: base.yaml, service: base}
volumes: {data: }
secrets: {file: {file: ./word}, variable: {environment: TEST_TOKEN}}",
        )
        .file(
            "environment/base.yaml",
            "services: {base: {image: far.test/db, volumes: ['data:/data'], command: sh -c 'sleep 1; touch /data/ready; exec sleep 777',
  healthcheck: {test: ls /data/ready, interval: 500ms, retries: 200}}}",
        )
        .file("environment/word", "open\n")
        .file(
            "environment/Dockerfile",
            "FROM far.test/main\nWORKDIR /app\nRUN --mount=type=secret,id=file --mount=type=secret,id=token --mount=type=ssh,id=deploy \\
             test -S $SSH_AUTH_SOCK && cat /run/secrets/file /run/secrets/token | tee /built && echo",
        )
        .file("task.toml", "verifier.survivors = 'kill'")
        .passes_if(r"grep -x open /built; grep a-token /built; grep ready /tmp/found; cat /proc/*/cmdline | tr '\0' ' ' | grep 'sleep 777'");
    let mut make_key = Command::new("openssl");
    make_key.args(["genpkey", "-algorithm=ed25519", "-out"]);
    Ran::of(make_key.arg(task.dir.join("environment/key"))).expect(0);
    (space.task("contexts"))
        .services(
            "services:
  main: {build: {additional_contexts: {files: ../solution, made: 'service:maker', far: 'docker-image://far.test/a'}}}
  maker: {build: {dockerfile_inline: \"FROM BASE\\nRUN touch /made\"}, command: sleep 600}",
        )
        .built("COPY --from=files solve.sh /\nCOPY --from=made /made /\nCOPY --from=far /etc/passwd /far", "")
        .passes_if("ls /solve.sh /made /far");
    (space.task("failing").built("RUN echo no luck; exit 4", ""))
        .services("services: {main: {build: {shm_size: 100m}}}");

    let token = "a-token-of-this-machine";
    let run = |args: &[&str]| Ran::of(space.run_command(args).env("TEST_TOKEN", token));
    assert_has(&run(&[]).expect(2).stderr, &["TEST_TOKEN", "add -y"]);
    run(&["-y", MAP_ALL]).expect(1);
    let job = space.job();
    let trial = job.trial("private");
    assert_has(
        &trial.assert_reward(1.0).text("build.log"),
        &["with Docker Compose"],
    );
    assert_eq!(trial.detail("flags"), json!([]));
    job.assert_nowhere(token);
    job.trial("failing")
        .assert_error("SandboxBuildFailedError", &["no luck", "exit code: 4"]);
    let contexts = job.trial("contexts");
    match docker(&["version", "--format={{.Server.Version}}"]).starts_with("20.") {
        true => contexts.assert_error("SandboxBuildFailedError", &["needs Docker 23"]),
        false => contexts.assert_reward(1.0),
    };
}

#[test]
fn what_the_guest_or_the_engine_cannot_bear_is_refused_before_the_job() {
    let space = Workspace::new();
    fs::write(
        space.path("out.yaml"),
        "services: {a: {environment: {A: b}}}",
    )
    .unwrap();
    for (main, words) in [
        ("{pid: host}", "docker-compose.yaml:2: `pid`"),
        (
            "{pid: 'service:db', ipc: 'service:db'}",
            "cannot start without db",
        ),
        (
            "{extends: {file: ../../../out.yaml, service: a}}",
            "/out.yaml (one)",
        ),
        ("{cpus: 3000}", "one 3000"),
    ] {
        (space.task("one")).services(&format!("services:\n  main: {main}\n  db: {{image: BASE}}"));
        assert_has(&space.run(&[]).expect(2).stderr, &[words]);
    }
    space.task("two").config("environment.cpus = 4000");
    let refused = space.run(&["-xone"]).expect(2);
    assert_has(
        &refused.stderr,
        &["task.toml:3", "two 4000", "--override-cpus"],
    );
    assert!(!space.path("jobs").exists());
    space.run(&["-xone", "--skip-invalid"]).expect(1);
    space
        .job()
        .trial("two")
        .assert_error("EnvironmentError", &["4000 CPUs"]);
    fs::remove_dir_all(space.job().trial("two").dir).unwrap();
    space.exec(&["run", "--resume", "jobs/job"]).expect(1);
    (space.job().trial("two")).assert_error("EnvironmentError", &["4000 CPUs"]);
}

#[test]
fn a_secret_and_a_config_take_their_variables_from_the_tasks_own_file() {
    let space = Workspace::new();
    (space.task("own"))
        .services(
            "services: {main: {secrets: [s], configs: [c]}}
secrets: {s: {environment: OWN_SECRET}}
configs: {c: {environment: OWN_CONFIG}}",
        )
        .file("environment/.env", "OWN_SECRET='a$b'\nOWN_CONFIG=plain\n")
        .passes_if("grep -Fx 'a$b' /run/secrets/s; grep -x plain /c");
    space.run(&[]).expect(0);
    space.job().trial("own").assert_reward(1.0);
}

#[test]
fn a_variable_that_compose_itself_needs_reaches_a_service_only_with_consent() {
    let space = Workspace::new();
    let path = std::env::var("PATH").unwrap() + r":/a\b";
    let run = || Ran::of(space.run_command(&[]).env("PATH", &path));
    for asking in [
        "environment: [PATH]",
        "build: {args: [PATH]}",
        "env_file: names",
    ] {
        (space.task("asks"))
            .services(&format!("services: {{main: {{{asking}}}}}"))
            .file("environment/names", "COPY=${PATH}\n");
        assert_has(&run().expect(2).stderr, &["PATH", "add -y"]);
    }
    let same = json!({"services": {"main": {"environment": {"A": path}}}});
    space.task("asks").services(&same.to_string());
    run().expect(0);
}

#[test]
fn a_job_that_ignores_a_limit_lifts_it_from_the_sidecars_too() {
    let space = Workspace::new();
    let hook = format!("{MEMORY_LIMIT} > /limit 2>/dev/null; true");
    let services = "services: {db: {image: BASE, command: sleep 600, cpus: 4000, mem_limit: 100m, memswap_limit: 200m}}";
    (space.task("a").services(services)).config(&format!(
        "verifier.collect = [{{ service = 'db', command = '{hook}' }}]\nartifacts = [{{ service = 'db', source = '/limit' }}]"
    ));
    space.run(&["--memory=ignore", "--cpus=ignore"]).expect(0);
    let trial = space.job().trial("a");
    let limit = trial.assert_reward(1.0).text("artifacts/limit");
    assert!(limit == "max\n" || limit.starts_with("922337"), "{limit}");
}
