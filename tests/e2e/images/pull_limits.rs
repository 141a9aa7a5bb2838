//! A job whose registry has no pulls left for it.

use std::fs;
use std::process::Command;

use rustix::process::Signal;

use super::registry::{PASSWORD, USER};
use super::*;

const NOTICE: &str = "Reached the pull limit";

fn start(space: &Workspace, mut command: Command) -> Running {
    Running::start(command.env("DOCKER_CONFIG", space.path("docker")))
}

fn n_notices(job: &Job) -> usize {
    let log = fs::read_to_string(job.dir.join("job.log"));
    log.unwrap_or_default().matches(NOTICE).count()
}

fn has_ended(job: &Job, task: &str) -> bool {
    job.find(task).is_some_and(|trial| trial.has("result.json"))
}

fn with_verifier_image(task: TaskDir, own: &str, verifiers: &str) -> TaskDir {
    let toml = format!(
        "artifacts = ['/app/answer.txt']\nenvironment = {{docker_image = '{own}', workdir = '/app'}}\n\
         verifier.environment_mode = 'separate'"
    );
    let dockerfile = format!("FROM {verifiers}\nCOPY test.sh /tests/");
    task.file("task.toml", toml)
        .file("tests/Dockerfile", dockerfile)
}

#[test]
fn trials_with_images_go_on_and_the_rest_wait_through_a_resume_until_the_user_logs_in() {
    let (space, registry) = (Workspace::new(), Registry::start());
    let image = |name| registry.push(name, NATIVE, name);
    let present = image("present");
    docker(&["pull", &present]);
    prebuilt(&space, "a-prebuilt", &image("a"));
    built(&space, "b-base", &format!("FROM {}", image("b")));
    with_sidecar(prebuilt(&space, "c-sidecar", &present), &image("c"));
    composed(&space, "d-composed", &format!("FROM {}", image("d")));
    built(
        &space,
        "e-builders",
        &format!("FROM --platform=linux {}", image("e")),
    );
    prebuilt(&space, "f-prebuilt", &image("f"));
    prebuilt(&space, "z-present", &present);
    registry.limit(3600);

    let job = space.job();
    let running = start(&space, space.run_command(&["-n1"]));
    wait_until("the last trial has passed the others", || {
        has_ended(&job, "z-present")
    });
    assert_eq!(job.trials().len(), 2);
    assert!(!has_ended(&job, "a-prebuilt"));
    running.signal(Signal::INT);
    let said = running.wait().expect(130).stderr;
    assert_eq!(said.matches(NOTICE).count(), 1, "{said}");
    let login = format!("`docker login {}`", registry.host);
    assert_has(
        &said,
        &["(100 in 6h00m)", "The quota returns in 1h00m, at ", &login],
    );

    let running = start(&space, space.bench(&["run", "--resume", "jobs/job"]));
    wait_until("the resumed job waits", || n_notices(&job) == 2);
    let mut login = space.command("docker");
    login.args([
        "login",
        "--username",
        USER,
        "--password",
        PASSWORD,
        &registry.host,
    ]);
    start(&space, login).wait().expect(0);
    running.wait().expect(0);
    assert_all_pass(&job, 7);
    assert_eq!(n_notices(&job), 2);
}

#[test]
fn a_trial_waits_for_its_verifiers_image_with_no_slot_until_the_quota_returns() {
    let (space, registry) = (Workspace::new(), Registry::start());
    let image = |name| registry.push(name, NATIVE, name);
    let present = image("present");
    docker(&["pull", &present]);
    with_verifier_image(space.task("a"), &present, &image("a"));
    with_verifier_image(space.task("b"), &present, &image("b"));
    prebuilt(&space, "c", &present);
    registry.limit(1);

    let job = space.job();
    let running = start(&space, space.run_command(&["-n1", "--max-retries=0"]));
    wait_until("c has ended", || has_ended(&job, "c"));
    // More refusals than would halt a job, were they errors.
    wait_until("it has asked again and again", || registry.n_refusals() > 6);
    assert!(job.has_logged("a", "trial.log", "pull limit") && job.find("b").is_none());
    registry.limit(0);
    running.wait().expect(0);
    assert_all_pass(&job, 3);
    assert_eq!(n_notices(&job), 1);
    assert!(!job.trial("a").has("attempts"));
}

#[test]
fn an_agent_does_not_begin_steps_between_which_it_would_have_to_wait() {
    let (space, registry) = (Workspace::new(), Registry::start());
    let image = |name| registry.push(name, NATIVE, name);
    let present = image("present");
    docker(&["pull", &present]);
    let toml = format!(
        "environment.docker_image = '{present}'\nverifier.environment_mode = 'separate'\n\
         steps = [{{name = 'one'}}, {{name = 'two'}}]"
    );
    let pass = "echo 1 > /logs/verifier/reward.txt";
    let dockerfile = format!("FROM {}\nCOPY test.sh /tests/", image("verifier"));
    let mut task = space.task("a").file("task.toml", toml);
    for step in ["one", "two"] {
        let path = format!("steps/{step}/tests/Dockerfile");
        task = task.step(step, "true", pass).file(&path, &dockerfile);
    }
    registry.limit(1);

    let job = space.job();
    let running = start(&space, space.run_command(&[]));
    wait_until("the job waits", || n_notices(&job) == 1);
    assert!(job.trials().is_empty());
    registry.limit(0);
    running.wait().expect(0);
    assert_all_pass(&job, 1);
}
