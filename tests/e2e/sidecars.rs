//! Tasks with a docker-compose.yaml.

use std::collections::HashSet;
use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// The containers, networks and volumes of trials with sidecars that `docker` lists for a label.
fn remains(docker: impl Fn(&[&str]) -> String, label: &str) -> [usize; 3] {
    let filter = format!("--filter=label={label}");
    [["ps", "--all"], ["network", "ls"], ["volume", "ls"]].map(|list| {
        docker(&[list[0], list[1], "--quiet", &filter])
            .lines()
            .count()
    })
}

fn job_label(job: &Job) -> String {
    format!(
        "bench.job={}",
        job.json("plan.json")["id"].as_str().unwrap()
    )
}

#[test]
fn services_start_in_order_and_give_artifacts_to_a_verifier_with_its_own() {
    let space = Workspace::new();
    let shop = space
        .task("shop")
        .config(
            r#"environment.env = { PRICE = "5$ \"each\"\n\\" }
artifacts = [
  { source = "/srv", service = "api", exclude = ["*.tmp"] },
  { source = "/nothing", service = "api" },
]
verifier.environment_mode = "separate"
verifier.collect = [
  { command = "id -u > /srv/hook; touch /srv/a.tmp; ln -s /etc/passwd /srv/link", service = "api" },
]"#,
        )
        .services(
            r#"services:
  main:
    command: [sh, -c, 'echo $$GREETING > /tmp/greeting; sleep infinity']
    environment: {GREETING: hello, ASKED: "${PRICE}"}
    healthcheck: {test: test -s /tmp/greeting, interval: 500ms, retries: 100}
    depends_on: {api: {condition: service_healthy}}
  seed:
    image: BASE
    command: sh -c 'echo seeded > /srv/stock; cat /run/secrets/word >> /srv/stock'
    volumes: ["data:/srv"]
    secrets: [word]
  api:
    build: {context: ./api, dockerfile: Api, target: served, args: {PORT: "8000"}}
    container_name: the-api
    ports: ["8000:8000"]
    volumes: ["data:/srv", "./orders:/srv/orders"]
    depends_on: {seed: {condition: service_completed_successfully}}
    healthcheck: {test: "curl -fs localhost:8000", interval: 500ms, retries: 200}
  late:
    image: BASE
    command: sh -c 'echo late > /out/late; sleep infinity'
    volumes: ["${HOST_ARTIFACTS_PATH}:/out"]
    depends_on: {main: {condition: service_healthy}}
volumes: {data: {name: shared-by-all}}
secrets: {word: {file: ./orders}}
"#,
        )
        .file("environment/orders", "none\n")
        .file(
            "environment/api/Api",
            format!(
                "FROM {BASE_IMAGE} AS served\nARG PORT\nENV PORT=$PORT\n\
                 CMD echo changed >> /srv/orders; exec python3 -m http.server -d /srv $PORT\nFROM never/pulled\n"
            ),
        )
        .solution(r#"cd /logs/artifacts; curl -fs the-api:8000/stock > seen; cat /tmp/greeting >> seen; [ "$ASKED" = "$PRICE" ] && echo same >> seen"#)
        .file("tests/Dockerfile", format!("FROM {BASE_IMAGE}\nCOPY . /tests/"))
        .file(
            "tests/docker-compose.yaml",
            "services: {judge: {image: '${MAIN_IMAGE_NAME}', command: sleep infinity}}",
        )
        .passes_if(
            r#"[ "$(cat /logs/artifacts/seen /logs/artifacts/late /srv/hook /srv/orders | xargs)" = "seeded none hello same late 0 none changed" ]
getent hosts judge"#,
        );
    space
        .task("older")
        .built("", "environment = { cpus = 1, memory_mb = 256 }")
        .services(
            "\u{feff}services:\r
  main:\r
    build: {context: '${CONTEXT_DIR}'}\r
    image: ${MAIN_IMAGE_NAME}\r
    command: [sh, -c, sleep infinity]\r
    network_mode: ${NETWORK_MODE:-bridge}\r
    environment: ['TEST_DIR=${TEST_DIR}']\r
    volumes: ['${HOST_VERIFIER_LOGS_PATH}:${ENV_VERIFIER_LOGS_PATH}', '${HOST_AGENT_LOGS_PATH}:${ENV_AGENT_LOGS_PATH}']\r
    deploy: {resources: {limits: {cpus: '${CPUS}', memory: '${MEMORY}'}}}\r
",
        )
        .passes_if("grep done answer.txt; [ $TEST_DIR = /tests ]; cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes | grep 268435456");
    space.task("broken").services(
        "services: {main: {depends_on: {db: {condition: service_healthy}}},
  db: {image: BASE, command: sh -c 'echo no disk; exit 3', healthcheck: {test: 'false', interval: 500ms}}}",
    );

    space.run(&[]).expect(1);
    let job = space.job();
    let trial = job.trial("shop");
    let manifest = trial.assert_reward(1.0).json("artifacts/manifest.json");
    assert_eq!(
        (&manifest[1]["service"], &manifest[2]["status"]),
        (&json!("api"), &json!("failed"))
    );
    assert!(!trial.has("artifacts/srv/a.tmp") && !trial.has("artifacts/srv/link"));
    let orders = fs::read_to_string(shop.dir.join("environment/orders"));
    assert_eq!(orders.unwrap(), "none\n");
    job.trial("older").assert_reward(1.0);
    job.trial("broken").assert_error(
        "EnvironmentError",
        &["db ended with exit code 3", "no disk"],
    );
    assert_eq!(remains(docker, &job_label(&job)), [0; 3]);
    assert_fits_the_schemas(&job.dir);
}

/// It also runs on a cluster, where all of these are one pod.
#[test]
fn each_service_has_its_own_ports_names_and_files_and_only_its_own_networks() {
    let space = Workspace::new();
    let image = format!(
        r#"FROM {BASE_IMAGE}
RUN mkdir /data && echo seeded > /data/stock && chown -R 7:8 /data
HEALTHCHECK --interval=500ms --retries=200 CMD curl -fs localhost && curl -fs localhost:81
ENTRYPOINT ["sh", "-c"]
CMD ["echo $(id -u) $PWD $WORD $(stat -c %u:%a /data /cache) $(cat /note) > facts; python3 -m http.server -b 127.0.0.1 81 & exec python3 -m http.server 80"]
"#
    );
    let services = "services:
  main:
    hostname: desk
    extra_hosts: ['far.test:192.0.2.7']
    volumes: ['data:/data:ro']
    depends_on: {web: {condition: service_healthy}}
  web:
    build: ./web
    user: '7'
    working_dir: /data
    environment: {WORD: given}
    tmpfs: [/cache]
    volumes: ['data:/data', './note:/note:ro']
    networks: {default: {aliases: [shop.test]}, back: }
  vault:
    image: BASE
    hostname: safe
    command: [sh, -c, 'touch /dev/shm/own; exec python3 -m http.server -d /etc 80']
    healthcheck: {test: curl -fs localhost, interval: 500ms, retries: 200}
    networks: [back]
  scout:
    image: BASE
    command: [sh, -c, 'curl -fs vault/hostname > /data/scouted; getent hosts safe | cut -d\" \" -f1 > /data/address; getent hosts main || echo unknown >> /data/scouted']
    volumes: ['data:/data']
    depends_on: {vault: {condition: service_healthy}, web: {condition: service_healthy}}
    networks: [back]
  last:
    image: BASE
    tty: true
    restart: on-failure
    command: [sh, -c, '[ -e /tried ] || { touch /tried /dev/shm/old; exit 1; }; exec sh']
    depends_on: {scout: {condition: service_completed_successfully}}
    network_mode: none
networks: {back: {internal: true}}
volumes: {data: }";
    let look = r#"hostname; curl -fs shop.test/facts; cat /data/stock /data/scouted; ls /dev/shm
getent hosts far.test vault | xargs
for place in web web:81 localhost localhost:81 $(cat /data/address); do curl -sm3 -o /dev/null $place && echo open || echo closed; done | xargs
touch /data/mine 2>/dev/null || echo read-only
python3 -c 'from socket import *
create_server(("", 80)); s = socket(type=SOCK_DGRAM); s.settimeout(60)
s.sendto(b"id\1\0\0\1" + bytes(6) + b"\3web\0\0\1\0\1", ("127.0.0.11", 53))
print(inet_ntoa(s.recv(512)[-4:]) == gethostbyname("web"))'"#;
    (space.task("town").services(services).solution(look))
        .file("environment/web/Dockerfile", image)
        .file("environment/note", "mounted")
        .config("verifier.collect = [{ service = 'last', command = 'ls /proc/sys/net/ipv4/conf | grep -c eth > /count; grep CapBnd /proc/self/status >> /count; unshare -U true || echo refused >> /count; ls /dev/shm >> /count' }]\nartifacts = [{ service = 'last', source = '/count' }]")
        .passes_if("curl -fs web/stock");
    space.run(&[]).expect(0);
    let trial = space.job().trial("town");
    assert_eq!(
        trial.assert_reward(1.0).text("agent/oracle.txt"),
        "desk\n7 /data given 7:755 0:1777 mounted\nseeded\nsafe\nunknown\n192.0.2.7 far.test\n\
         open closed closed closed closed\nread-only\nTrue\n"
    );
    assert_eq!(
        trial.text("artifacts/count"),
        "0\nCapBnd:\t00000000a80425fb\nrefused\n"
    );
}

#[test]
fn what_reaches_beyond_the_containers_needs_consent_and_bad_files_are_placed() {
    let space = Workspace::new();
    fs::write(space.path("outside"), "of the host").unwrap();
    let task = space
        .task("greedy")
        .services(
            "services:
  main:
    environment: [TEST_TOKEN]
    volumes: ['../../../outside:/outside:ro']
    cap_add: [NET_RAW]
  quits:
    image: BASE
    command: flock /logs/lock sh -c 'until [ -e /logs/quit ]; do sleep 0.1; done; exit 9'
    volumes: ['${HOST_AGENT_LOGS_PATH}:/logs']
",
        )
        .solution("cat /outside; echo \" $TEST_TOKEN\"; touch /logs/agent/quit; flock /logs/agent/lock sleep 2");
    let token = "a-token-of-this-machine";
    let with_token = |args: &[&str]| Ran::of(space.run_command(args).env("TEST_TOKEN", token));
    assert_has(&with_token(&[]).expect(2).stderr, &["TEST_TOKEN", "add -y"]);
    assert_has(
        &space.run(&[]).expect(2).stderr,
        &["/outside (greedy)", "cap_add", "add -y"],
    );
    assert_has(
        &space.run(&["-y", "--block-host=a.test"]).expect(2).stderr,
        &["docker-compose.yaml:5", "network rules cannot be kept"],
    );
    assert!(!space.path("jobs").exists());
    with_token(&["-y", "-r1"]).expect(1);
    let trial = space.job().trial("greedy");
    assert_eq!(trial.text("agent/oracle.txt"), "of the host [redacted]\n");
    space.exec(&["run", "--resume", "jobs/job"]).expect(1);
    trial.assert_error("SidecarError", &["exit code 9"]);
    assert_eq!(trial.detail("attempt"), 1);

    let task = task.services("services:\n  db:\n    imag: BASE\n");
    assert_has(
        &space.exec(&["lint", "tasks"]).expect(1).stdout,
        &["docker-compose.yaml:3", "imag"],
    );
    task.services("services: {db: {image: BASE}}")
        .config("artifacts = [{ source = '/a', service = 'bd' }]");
    assert_has(
        &space.exec(&["lint", "tasks"]).expect(1).stdout,
        &["task.toml:3", "bd", "\"db\""],
    );
}

#[test]
fn the_sidecars_of_a_killed_job_are_removed_by_clean_and_by_resume() {
    let (space, engine) = (Workspace::new(), PrivateEngine::start(200));
    space
        .task("hangs")
        .config("environment.network_mode = 'no-network'\nenvironment.env = { GO = '${TEST_GO:-no}' }")
        .services("services: {db: {image: BASE, command: sleep 600, volumes: ['data:/data']}}\nvolumes: {data: }")
        .solution("echo waiting; [ $GO = yes ] || sleep 600; echo done > answer.txt");
    let (job, resume) = (space.job(), ["run", "--resume", "jobs/job", "-y"]);
    let left = || remains(|args| engine.docker(args), "bench.stack");
    let clean = || Ran::of(&mut engine.serve(space.bench(&["clean"]))).expect(0);
    let running = Running::start(&mut engine.serve(space.run_command(&[])));
    wait_until("it hangs", || {
        job.has_logged("hangs", "agent/oracle.txt", "waiting")
    });
    clean();
    assert_eq!(left(), [2, 1, 1]);
    let network = engine.docker(&["network", "ls", "-q", "--filter=label=bench.stack"]);
    assert_has(
        &engine.docker(&["network", "inspect", network.trim()]),
        &["\"Internal\": true", "inhibit_ipv4\": \"true\""],
    );
    running.signal(Signal::KILL);
    running.wait();
    // Its lease would end it a minute later.
    let main = engine.docker(&["ps", "-q", "--filter=label=com.docker.compose.service=main"]);
    engine.docker(&["kill", main.trim()]);
    clean();
    assert_eq!(left(), [0; 3]);

    let running = Running::start(&mut engine.serve(space.bench(&resume)));
    wait_until("it hangs again", || {
        job.trial("hangs").has("attempts/1/agent")
            && job.has_logged("hangs", "agent/oracle.txt", "waiting")
    });
    running.signal(Signal::KILL);
    running.wait();
    let resumed = Ran::of(engine.serve(space.bench(&resume)).env("TEST_GO", "yes"));
    assert_has(&resumed.expect(0).stderr, &["Removed 2 containers"]);
    job.trial("hangs").assert_reward(1.0);
    assert_eq!(left(), [0; 3]);
}

#[test]
#[ignore = "slow: starts a hundred containers"]
fn fifty_trials_with_sidecars_run_at_once() {
    let (space, engine) = (Workspace::new(), PrivateEngine::start(1000));
    space
        .task("many")
        .services("services: {web: {image: BASE, command: httpd -f -h /etc, ports: ['8080:80']}}")
        .solution("trap 'exit 0' USR1; echo $$ > /pid; echo waiting; sleep 3000 & wait")
        .passes_if(r#"wget -qO- web/hostname > name; [ -s name ]; [ "$(cat name)" != "$(hostname)" ]; cp name /logs/verifier"#);
    let running = Running::start(&mut engine.serve(space.run_command(&["-k", "50", "-n", "50"])));
    let job = space.job();
    let n_waiting = || {
        let log = |trial: &Trial| fs::read(trial.dir.join("agent/oracle.txt")).unwrap_or_default();
        job.trials()
            .iter()
            .filter(|trial| !log(trial).is_empty())
            .count()
    };
    for count in 1..=50 {
        wait_until("another agent runs", || n_waiting() >= count);
    }
    assert_eq!(
        remains(|args| engine.docker(args), "bench.stack"),
        [100, 50, 0]
    );
    let mains = engine.docker(&["ps", "-q", "--filter=label=com.docker.compose.service=main"]);
    for main in mains.lines() {
        engine.docker(&["exec", main, "sh", "-c", "kill -USR1 $(cat /pid)"]);
    }
    assert_has(&running.wait().expect(0).stdout, &["Passed 50 of 50"]);
    let servers: HashSet<_> = job
        .trials()
        .iter()
        .map(|it| it.text("verifier/name"))
        .collect();
    assert_eq!(servers.len(), 50);
    assert_eq!(remains(|args| engine.docker(args), "bench.stack"), [0; 3]);
}
