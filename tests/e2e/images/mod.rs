//! Images from a real registry. `scripts/test` runs these on both of Docker's image stores.

mod platforms;
mod pull_limits;
#[path = "../../support/registry.rs"]
mod registry;

use crate::support::*;
use registry::{NATIVE, Registry};

fn prebuilt(space: &Workspace, name: &str, image: &str) -> TaskDir {
    let toml = format!("environment.docker_image = '{image}'\nenvironment.workdir = '/app'");
    space.task(name).file("task.toml", toml)
}

fn built(space: &Workspace, name: &str, lines: &str) -> TaskDir {
    let dockerfile = format!("{lines}\nWORKDIR /app\nRUN cp /mark /built # {name}\n");
    (space.task(name).file("task.toml", "")).file("environment/Dockerfile", dockerfile)
}

/// A secret leaves the build to Compose.
fn composed(space: &Workspace, name: &str, lines: &str) -> TaskDir {
    (built(space, name, lines).file("environment/word", "open"))
        .services("services: {main: {build: {secrets: [word]}}}\nsecrets: {word: {file: ./word}}")
}

/// The sidecar's mark appears as /shared/mark.
fn with_sidecar(task: TaskDir, image: &str) -> TaskDir {
    task.services(&format!(
        "services:
  main: {{volumes: ['shared:/shared'], depends_on: {{side: {{condition: service_completed_successfully}}}}}}
  side: {{image: '{image}', volumes: ['shared:/shared'], command: cp /mark /shared}}
volumes: {{shared: }}"
    ))
}

#[track_caller]
fn assert_all_pass(job: &Job, n_trials: usize) {
    assert_eq!(job.trials().len(), n_trials);
    for trial in job.trials() {
        trial.assert_reward(1.0);
    }
}

#[test]
fn the_engines_image_wins_over_the_registrys_of_that_name() {
    let (space, registry) = (Workspace::new(), Registry::start());
    let (base, stale) = (
        registry.push("base", NATIVE, "theirs"),
        registry.push("stale", NATIVE, "ours"),
    );
    docker(&["pull", &stale]);
    registry.push("stale", NATIVE, "theirs");
    // No registry has ever had this one.
    let container = docker(&["create", &stale, "none"]);
    docker(&["commit", container.trim(), &base]);
    docker(&["rm", container.trim()]);

    prebuilt(&space, "prebuilt", &base).passes_if("grep -x ours /mark");
    let copy = format!("ARG B={stale}\nFROM $B\nCOPY --from={base} /mark /copied");
    built(&space, "copy", &copy).passes_if("grep -x ours /built; grep -x ours /copied");
    built(&space, "from", &format!("FROM {base}")).passes_if("grep -x ours /built");
    composed(&space, "composed", &format!("FROM {base}")).passes_if("grep -x ours /built");
    // Nor does a build spend a pull.
    registry.limit(3600);
    space.run(&[]).expect(0);
    assert_all_pass(&space.job(), 4);
    assert_eq!(registry.n_refusals(), 0);
}
