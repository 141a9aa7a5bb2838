//! What a job cannot have on a cluster.

use crate::problem::Problem;
use crate::record::settings::{BackendChoice, BackendKind, Settings};
use crate::task::Task;

pub fn check_settings(settings: &Settings) -> Result<(), Problem> {
    settings.environment.check()?;
    let has_mounts = !settings.overrides.environment.mounts.is_empty();
    if has_mounts && settings.environment.kind == BackendKind::Kubernetes {
        return Err(Problem::new(
            "a pod cannot mount a path of this machine or a volume of Docker's",
            "Put the files into the task's image, or run the job on Docker.",
        ));
    }
    Ok(())
}

pub fn check_task(task: &Task, backend: &BackendChoice) -> Result<(), Vec<Problem>> {
    if backend.kind != BackendKind::Kubernetes {
        return Ok(());
    }
    let mut problems = Vec::new();
    for stage in task.stages() {
        // A file that cannot be read is reported by the checks that every task passes.
        for project in stage.projects(false).into_iter().flatten().flatten() {
            for problem in project.obstacles_to_one_pod() {
                if !problems.contains(&problem) {
                    problems.push(problem);
                }
            }
        }
    }
    match problems.is_empty() {
        true => Ok(()),
        false => Err(problems),
    }
}
