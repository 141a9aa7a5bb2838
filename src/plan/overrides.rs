//! Applies a job's overrides to its tasks, and keeps the secrets among them out of the plan.

use std::collections::BTreeMap;

use crate::problem::Problem;
use crate::record::overrides::{Overrides, ResourcePolicy, TimeRule};
use crate::secrets;
use crate::task::{Found, Overridden, Task};

pub fn apply_to_all(overrides: &Overrides, mut found: Vec<Found>) -> Vec<Found> {
    (found.iter_mut().flatten()).for_each(|task| apply(overrides, task));
    found
}

/// The agent's timeout is left as it is, since it may differ between the agents of a job.
fn apply(overrides: &Overrides, task: &mut Task) {
    for step in &mut task.steps {
        apply(overrides, &mut step.task);
    }
    let (trial, given, config) = (&overrides.trial, &overrides.environment, &mut task.config);
    let verifier = &mut config.verifier;
    let multiplier = trial.multiplier(trial.verifier_timeout_multiplier);
    let timeout = (trial.verifier.time).apply(Some(verifier.timeout), multiplier);
    verifier.timeout = timeout.unwrap_or(verifier.timeout);
    verifier.env.extend(trial.verifier.env.clone());
    verifier.is_disabled = trial.verifier.disable;
    config.agent.extra_instructions = trial.extra_instructions.clone();
    config.agent.mounts = given.mounts.clone();
    let files = overrides.compose_files.iter();
    config.agent.compose_files = files.map(|file| file.path.clone()).collect();
    config.agent.is_only_installed = trial.install_only;
    for artifact in &trial.artifacts {
        let is_same = |other: &crate::task::Artifact| {
            (&other.service, &other.source, &other.destination)
                == (&artifact.service, &artifact.source, &artifact.destination)
        };
        if !config.artifacts.iter().any(is_same) {
            config.artifacts.push(artifact.clone());
        }
    }

    let multiplier = trial.multiplier(trial.environment_build_timeout_multiplier);
    for container in
        std::iter::once(&mut config.environment).chain(verifier.environment.as_deref_mut())
    {
        let timeout = TimeRule::default().apply(Some(container.build_timeout), multiplier);
        container.build_timeout = timeout.unwrap_or(container.build_timeout);
        container.cpus = (given.override_cpus.or(container.cpus))
            .filter(|_| given.cpu_enforcement_policy == ResourcePolicy::Limit);
        container.memory_mb = (given.override_memory_mb.or(container.memory_mb))
            .filter(|_| given.memory_enforcement_policy == ResourcePolicy::Limit);
        container.storage_mb = given.override_storage_mb.or(container.storage_mb);
        container.gpus = given.override_gpus.unwrap_or(container.gpus);
        let ignores_cpus = given.cpu_enforcement_policy == ResourcePolicy::Ignore;
        let ignores_memory = given.memory_enforcement_policy == ResourcePolicy::Ignore;
        container.overridden = Overridden {
            cpus: given.override_cpus.is_some() || ignores_cpus,
            memory: given.override_memory_mb.is_some() || ignores_memory,
            ignores_cpus,
            ignores_memory,
            gpus: given.override_gpus.is_some(),
        };
        container.env.extend(given.env.clone());
    }
}

/// Replaces each secret in `tables` by a template of its own name, and adds its value to `withheld`.
pub fn withhold_secrets<'a>(
    tables: impl IntoIterator<Item = &'a mut BTreeMap<String, String>>,
    withheld: &mut BTreeMap<String, String>,
) -> Result<Vec<String>, Problem> {
    let is_template =
        |value: &str| value.starts_with("${") && value.ends_with('}') && !value.contains(":-");
    let mut names = Vec::new();
    for (name, value) in tables.into_iter().flatten() {
        if !secrets::is_secret(name, value) || is_template(value) {
            continue;
        }
        let secret = std::mem::replace(value, format!("${{{name}}}"));
        if *withheld.entry(name.clone()).or_insert(secret.clone()) != secret {
            return Err(Problem::new(
                format!("the secret {name} has two values, and the job can save only its name"),
                format!("Export each under a name of its own, and write {name}=${{THAT_NAME}}."),
            ));
        }
        names.push(name.clone());
    }
    Ok(names)
}

/// An option has no variable to be filled in from, so its value is saved as it is.
pub fn refuse_tokens(options: &BTreeMap<String, String>) -> Result<(), Problem> {
    match options
        .iter()
        .find(|(_, value)| secrets::holds_token(value))
    {
        None => Ok(()),
        Some((name, _)) => Err(Problem::new(
            format!("--ak {name} holds a token, which would be saved with the job"),
            "Give the token to the agent as a variable, with --ae NAME=VALUE.",
        )),
    }
}
