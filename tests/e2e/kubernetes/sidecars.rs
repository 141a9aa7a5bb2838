//! What only a pod with sidecars has. The tests that Docker shares are listed in scripts/test-kubernetes.

use crate::support::*;

#[test]
#[ignore = "needs a cluster: scripts/test-kubernetes"]
fn a_sidecar_is_behind_the_pods_firewall_and_no_variable_is_in_the_pods_description() {
    let home = Namespace::new();
    let node = home.kubectl(&[
        "get",
        "node/test-node",
        "-o=jsonpath={.status.addresses[0].address}",
    ]);
    let knock = format!("curl -sm9 -o /dev/null {node}:10250 && echo open || echo closed");
    let server = format!(
        "{{image: BASE, environment: {{WORD: hidden-word}}, working_dir: /srv, command: [sh, -c, '({knock}) > seen; exec python3 -m http.server 80'], healthcheck: {{test: curl -s localhost, interval: 1s, retries: 99}}"
    );
    let services = |of_main: &str| {
        format!(
            "services:\n  main: {{networks: [{of_main}]}}\n  out: {server}, networks: [default, back]}}\n  in: {server}, networks: [back]}}\nnetworks: {{back: {{internal: true}}}}"
        )
    };
    let solution = format!("{knock}; curl -s out/seen in/seen");
    let waiting = format!("{solution}; echo waiting; until [ -e /dev/shm/go ]; do sleep 0.1; done");
    (home.space.task("both").services(&services("default, back"))).solution(&waiting);
    (home.space.task("inner").services(&services("back"))).solution(&solution);

    let named = format!("--allow-local-host={node}");
    for (name, flag, both, inner) in [
        (
            "plain",
            "-n2",
            "closed closed closed",
            "closed closed closed",
        ),
        ("named", &named, "open open closed", "closed open closed"),
    ] {
        let (running, job) = (
            Running::start(&mut home.run_command(name, &[flag])),
            home.space.job_named(name),
        );
        wait_until("the agent has knocked", || {
            job.has_logged("both", "agent/oracle.txt", "waiting")
        });
        for pod in home.pods() {
            assert!(
                !pod.to_string().contains("hidden-word")
                    && !pod.to_string().contains("http.server")
            );
            let name = pod["metadata"]["name"].as_str().unwrap();
            if job.has_logged("both", "trial.log", name) {
                home.exec(name, "touch /dev/shm/go");
            }
        }
        running.wait().expect(0);
        for (task, expected) in [("both", both), ("inner", inner)] {
            let said = job.trial(task).text("agent/oracle.txt").replace('\n', " ");
            assert!(said.starts_with(expected), "{name} {task}: {said}");
        }
    }
}

#[test]
#[ignore = "needs a cluster: scripts/test-kubernetes"]
fn a_sidecars_death_gives_no_verdict_and_main_keeps_its_peers_when_it_starts_again() {
    let home = Namespace::new();
    let dying = |ending: &str| {
        format!(
            "services: {{db: {{image: BASE, mem_limit: 32m, volumes: ['${{HOST_AGENT_LOGS_PATH}}:/logs'],
  command: [flock, /logs/lock, sh, -c, 'until [ -e /logs/quit ]; do sleep 0.1; done; {ending}']}}}}"
        )
    };
    for (name, ending) in [("quits", "exit 9"), ("greedy", "exec tail /dev/zero")] {
        (home.space.task(name).services(&dying(ending)))
            .solution("touch /logs/agent/quit; flock /logs/agent/lock sleep 3");
    }
    (home.space.task("wrecked").config("environment.memory_mb = 64"))
        .services("services: {web: {image: BASE, command: python3 -m http.server 80, healthcheck: {test: curl -s localhost, interval: 1s, retries: 99}}}")
        .solution("echo done > answer.txt; head -c 100M /dev/zero > /dev/shm/fill; while :; do cat /dev/zero >> /dev/shm/fill; done")
        .passes_if("grep done answer.txt; curl -fs web");
    (home.space.task("edited"))
        .solution("echo 192.0.2.7 mine >> /etc/hosts; setsid sleep 600 >/dev/null 2>&1 &")
        .passes_if("getent hosts mine");
    // `worker` fails until `main` runs. Its mount and its image's link are aimed at the guest.
    let services = "services:
  main: {depends_on: [worker], command: python3 -m http.server 80}
  worker:
    build: ./worker
    restart: on-failure
    command: sh -c 'curl -fs main && exec sleep 900'
    volumes: ['./worker/Dockerfile:/link/guest']";
    let mtu = r#"python3 -c "import fcntl, socket as s; print(int.from_bytes(fcntl.ioctl(s.socket(), 0x8921, b'eth0'.ljust(40, b'\0'))[16:20], 'little'))" > /mtu"#;
    (home.space.task("patient").services(services))
        .file("environment/worker/Dockerfile", format!("FROM {BASE_IMAGE}\nRUN mkdir /.bench && ln -s /.bench /link"))
        .config(&format!("verifier.collect = [{{ service = 'worker', command = '''{mtu}''' }}]\nartifacts = [{{ service = 'worker', source = '/mtu' }}]"));
    Ran::of(&mut home.run_command("job", &["-r1"])).expect(1);
    let job = home.space.job();
    for (name, words) in [
        ("quits", "db ended with exit code 9"),
        ("greedy", "137, out of memory"),
    ] {
        assert_eq!(
            job.trial(name)
                .assert_error("SidecarError", &[words])
                .detail("attempt"),
            1
        );
    }
    let log = job.trial("wrecked").assert_reward(1.0).text("trial.log");
    assert_has(&log, &["started the container again"]);
    assert_eq!(
        job.trial("edited")
            .assert_reward(1.0)
            .detail("tests_hidden"),
        true
    );
    assert_eq!(
        job.trial("patient")
            .assert_reward(1.0)
            .text("artifacts/mtu"),
        "1400\n"
    );
    assert!(home.pods().is_empty());
}
