//! Images for the other processor.

use std::fs;

use super::registry::FOREIGN;
use super::*;

/// It writes down which processor its program is for.
const AGENT: &str = r#"
[program]
file = "either"
version_marker = "BusyBox v"
npm.path = "either"
npm.packages = { x86_64-glibc = "amd64", aarch64-glibc = "arm64" }

[options.binary]
help = "Your own build"
type = "path"
role = "binary"

[run]
command = ["sh", "-c", """
case $(busybox od -An -j18 -N1 -tx1 $0) in *3e) echo amd64 ;; *b7) echo arm64 ;; esac > /app/agent
""", "{program}"]
stdin = "{instruction}"
"#;

/// A stand-in that hands out the files beside it.
const NPM: &str = r#"#!/bin/sh
[ "$1" = view ] || tar -C "${0%/*}/${2%@*}" -czf package.tgz either
"#;

fn run_agent(space: &Workspace, flags: &[&str]) -> Ran {
    let mut program = fs::read(busybox()).unwrap();
    for (arch, machine) in [("amd64", 0x3e), ("arm64", 0xb7)] {
        program[18] = machine;
        fs::create_dir_all(space.path(&format!("npm/{arch}"))).unwrap();
        fs::write(space.path(&format!("npm/{arch}/either")), &program).unwrap();
    }
    fs::write(space.path("either.toml"), AGENT).unwrap();
    fs::write(space.path("script"), NPM).unwrap();
    Ran::of(space.command("install").args(["script", "npm/npm"])).expect(0);
    let (npm, usual) = (space.path("npm"), std::env::var("PATH").unwrap());
    let mut command = space.run_command(&[&["--agent=./either.toml"], flags].concat());
    command.env("PATH", format!("{}:{usual}", npm.display()));
    Ran::of(command.env("BENCH_CACHE_DIR", space.path("cache")))
}

fn all_are(arch: &str, files: &str) -> String {
    format!("for file in /mark /app/agent {files}; do grep -x {arch} $file; done")
}

#[test]
fn the_platform_that_is_asked_for_is_run_beside_the_engines_own() {
    let registry = Registry::start();
    let image = registry.push_variants("both", &[NATIVE, FOREIGN]);
    let mut built_as = Vec::new();
    let foreign = format!("--platform=linux/{FOREIGN}");
    for (arch, flags) in [(NATIVE, &[][..]), (FOREIGN, &[foreign.as_str()])] {
        let space = Workspace::new();
        with_sidecar(prebuilt(&space, "sidecar", &image), &image)
            .passes_if(&all_are(arch, "/shared/mark"));
        prebuilt(&space, "prebuilt", &image).passes_if(&all_are(arch, ""));
        built(&space, "built", &format!("FROM {image}")).passes_if(&all_are(arch, "/built"));
        let ran = run_agent(&space, flags).expect(0);
        assert_all_pass(&space.job(), 3);
        assert!(!ran.stderr.contains("emulation"), "{}", ran.stderr);
        built_as.push(space.job().trial("built").detail("conditions")["image"].take());
    }
    assert_ne!(built_as[0], built_as[1]);
}

#[test]
fn an_image_that_exists_only_for_the_other_processor_gets_that_processors_agent() {
    let (space, registry) = (Workspace::new(), Registry::start());
    let listed = registry.push_variants("listed", &[FOREIGN]);
    let plain = registry.push("plain", FOREIGN, FOREIGN);
    let both = registry.push_variants("both", &[FOREIGN, NATIVE]);
    let other = registry.push_variants("other", &[NATIVE, FOREIGN]);
    prebuilt(&space, "listed", &listed).passes_if(&all_are(FOREIGN, ""));
    prebuilt(&space, "plain", &plain).passes_if(&all_are(FOREIGN, ""));
    with_sidecar(prebuilt(&space, "native", &both), &listed).passes_if(&format!(
        "{}; grep -x {FOREIGN} /shared/mark",
        all_are(NATIVE, "")
    ));
    let staged = format!("FROM {listed} AS first\nFROM first");
    built(&space, "staged", &staged).passes_if(&all_are(FOREIGN, "/built"));
    composed(&space, "composed", &format!("FROM {listed}")).passes_if(&all_are(FOREIGN, "/built"));
    let named = format!("FROM --platform=linux/{FOREIGN} {other}");
    built(&space, "named", &named).passes_if(&all_are(FOREIGN, "/built"));

    let ran = run_agent(&space, &[]).expect(0);
    assert_all_pass(&space.job(), 6);
    assert_eq!(
        ran.stderr.matches("under emulation").count(),
        1,
        "{}",
        ran.stderr
    );
}

#[test]
fn the_users_own_build_of_an_agent_may_be_for_the_images_processor() {
    let (space, registry) = (Workspace::new(), Registry::start());
    let image = registry.push("plain", FOREIGN, FOREIGN);
    prebuilt(&space, "a", &image).passes_if(&all_are(FOREIGN, ""));
    let ran = run_agent(&space, &[&format!("--ak=binary=npm/{FOREIGN}/either")]).expect(0);
    assert!(!ran.stderr.contains("Fetching"), "{}", ran.stderr);
    assert_all_pass(&space.job(), 1);
}

#[test]
fn the_lack_of_an_emulator_is_the_engines_fault_and_no_score() {
    let (space, registry) = (Workspace::new(), Registry::start());
    let image = registry.push_unrunnable("alien");
    prebuilt(&space, "prebuilt", &image);
    built(&space, "built", &format!("FROM {image}"));
    let direct = format!("FROM {image}\nRUN [\"/bin/cp\", \"/mark\", \"/copy\"]");
    built(&space, "built-with-no-shell", &direct);
    composed(&space, "composed-with-no-shell", &direct);
    with_sidecar(
        prebuilt(&space, "sidecar", &registry.push("own", NATIVE, "")),
        &image,
    );
    // They run together, since five such errors halt a job.
    space.run(&["--max-retries=0", "-n5"]).expect(1);

    let trials = space.job().trials();
    assert_eq!(trials.len(), 5);
    for trial in trials {
        trial.assert_error("EngineError", &["no emulator", "--platform"]);
    }
}

#[test]
fn the_lack_of_an_emulator_shows_under_the_engines_init_too() {
    let (space, registry) = (Workspace::new(), Registry::start());
    let alien = registry.push_unrunnable("alien");
    prebuilt(&space, "a", &registry.push("own", NATIVE, "")).services(&format!(
        "services:
  main: {{depends_on: {{side: {{condition: service_completed_successfully}}}}}}
  side: {{image: '{alien}', init: true, command: cp /mark /copy}}"
    ));
    space.run(&["--max-retries=0"]).expect(1);
    (space.job().trial("a")).assert_error("EngineError", &["no emulator"]);
}

#[test]
fn a_services_own_broken_program_is_not_blamed_on_the_emulator() {
    let (space, registry) = (Workspace::new(), Registry::start());
    let image = registry.push("plain", FOREIGN, FOREIGN);
    let said = "cannot execute binary file: Exec format error";
    prebuilt(&space, "a", &image).services(&format!(
        "services:
  main: {{depends_on: {{side: {{condition: service_completed_successfully}}}}}}
  side: {{image: '{image}', command: [sh, -c, 'echo {said}; exit 126']}}"
    ));
    space.run(&["--max-retries=0"]).expect(1);
    let trial = space.job().trial("a");
    assert_eq!(trial.detail("owner"), "task");
    trial.assert_error("EnvironmentError", &["the service side", said]);
}

#[test]
fn work_that_fails_on_another_platforms_variant_has_no_verdict() {
    let (space, registry) = (Workspace::new(), Registry::start());
    let image = registry.push_variants("both", &[NATIVE, FOREIGN]);
    docker(&["pull", &format!("--platform=linux/{FOREIGN}"), &image]);
    let task = prebuilt(&space, "a", &image).solution("cp /mark compiled");
    task.passes_if("cmp /mark compiled");
    space.run(&["--keep=all"]).expect(0);
    space.job().trial("a").assert_reward(1.0);

    docker(&["pull", &format!("--platform=linux/{NATIVE}"), &image]);
    (space.exec(&["regrade", "jobs/job", "--job-name=again"])).expect(1);
    let lacking = format!("lacks its image for linux/{FOREIGN}");
    (space.job_named("again").trial("a")).assert_error("IncompleteWorkError", &[&lacking]);
}

#[test]
fn a_resume_does_not_move_to_another_platforms_variant() {
    let (space, registry) = (Workspace::new(), Registry::start());
    let image = registry.push_variants("both", &[NATIVE, FOREIGN]);
    docker(&["pull", &format!("--platform=linux/{FOREIGN}"), &image]);
    prebuilt(&space, "prebuilt", &image).passes_if("true");
    built(&space, "built", &format!("FROM {image}")).passes_if("true");
    space.run(&[]).expect(0);
    let platforms = space.job().trial("prebuilt").detail("platforms");
    assert_eq!(platforms[&image], format!("linux/{FOREIGN}"));

    docker(&["pull", &format!("--platform=linux/{NATIVE}"), &image]);
    (space.exec(&["run", "--resume", "jobs/job", "-k2"])).expect(1);
    let trials = space.job().trials();
    let added = Vec::from_iter(trials.iter().filter(|it| it.reward().is_none()));
    assert_eq!(added.len(), 2);
    for trial in added {
        trial.assert_error("TaskChangedError", &["earlier trials"]);
    }
}

#[test]
fn a_service_runs_on_the_platform_that_it_names_or_not_at_all() {
    let (space, registry) = (Workspace::new(), Registry::start());
    let both = registry.push_variants("both", &[NATIVE, FOREIGN]);
    let only = registry.push_variants("only", &[FOREIGN]);
    let foreign = format!("platform: linux/{FOREIGN}");
    let side =
        |image| format!("services: {{side: {{image: '{image}', {foreign}, command: 'sh -c :'}}}}");
    prebuilt(&space, "main", &both).services(&format!("services: {{main: {{{foreign}}}}}"));
    prebuilt(&space, "side", &both).services(&side(&both));
    (prebuilt(&space, "fitting", &both).services(&side(&only))).passes_if("true");
    space.run(&[]).expect(1);
    space.job().trial("fitting").assert_reward(1.0);
    for name in ["main", "side"] {
        let remedy = format!("--platform linux/{FOREIGN}");
        let parts = [&format!("the service {name}"), remedy.as_str()];
        (space.job().trial(name)).assert_error("ImageNotFoundError", &parts);
    }

    let space = Workspace::new();
    let task = prebuilt(&space, "overruled", &both).services(&side(&both));
    task.passes_if("true");
    (space.run(&[&format!("--platform=linux/{NATIVE}")])).expect(0);
    assert_all_pass(&space.job(), 1);
}

#[test]
fn removing_a_jobs_images_leaves_a_name_that_the_user_had_for_another_platform() {
    let (space, registry) = (Workspace::new(), Registry::start());
    let image = registry.push_variants("both", &[NATIVE, FOREIGN]);
    docker(&["pull", &image]);
    prebuilt(&space, "a", &image).passes_if(&format!("grep -x {FOREIGN} /mark"));
    (space.run(&["--remove-images", &format!("--platform=linux/{FOREIGN}")])).expect(0);
    assert_all_pass(&space.job(), 1);
    assert_ne!(docker(&["images", "--quiet", &image]), "");
}
