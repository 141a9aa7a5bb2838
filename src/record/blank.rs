//! What the plan says of a trial before it starts.

use std::path::{Path, PathBuf};

use super::config::{
    AgentConfig, EnvironmentConfig, Kwargs, OWN_ENVIRONMENT, TaskReference, TrialConfig,
};
use super::origin::{DIGEST_PREFIX, TaskOrigin};
use super::plan::{Plan, PlannedAgent, PlannedTrial};
use super::settings::{BackendChoice, BackendKind};
use super::trial::{AgentInfo, Details, ModelInfo, TaskId, TrialResult, VerifierMode, label};
use crate::record::{self, FORMAT};
use crate::task::Task;

impl PlannedAgent {
    /// `checked` are its options with their types, which only an agent that runs can tell.
    pub fn config(&self, checked: Option<Kwargs>) -> AgentConfig {
        let as_typed = (self.options.iter()).map(|(key, text)| (key.clone(), text.clone().into()));
        AgentConfig {
            name: self.name.clone(),
            model_name: self.model.clone(),
            kwargs: checked.unwrap_or_else(|| as_typed.collect()),
            env: self.env.clone(),
            time: self.time,
            override_setup_timeout_sec: self.override_setup_timeout_sec,
            mcp_servers: self.equipment.mcp_servers.clone(),
            skills: (self.equipment.skills.iter().map(|it| it.path.clone())).collect(),
            load_trajectory: self.equipment.history.clone().map(|file| file.path),
        }
    }
}

impl Plan {
    pub fn task_reference(&self, below_root: &str) -> TaskReference {
        let mut task = TaskReference {
            source: self.source_of(below_root).map(str::to_owned),
            ..TaskReference::default()
        };
        match self.task_id(below_root) {
            TaskId::Local { path } => task.path = Some(path),
            TaskId::Git {
                git_url,
                git_commit_id,
                path,
            } => {
                task.path = Some(path);
                (task.git_url, task.git_commit_id) = (Some(git_url), Some(git_commit_id));
            }
            TaskId::Hub {
                org,
                name,
                reference,
            } => {
                (task.name, task.reference) = (Some(format!("{org}/{name}")), Some(reference));
            }
        }
        task
    }

    fn task_id(&self, below_root: &str) -> TaskId {
        match self.origins.get(below_root).cloned() {
            None => {
                let path = PathBuf::from_iter(Path::new(&self.root).join(below_root).components());
                TaskId::Local {
                    path: path.to_string_lossy().into_owned(),
                }
            }
            Some(TaskOrigin::Git { url, commit, path }) => TaskId::Git {
                git_url: url,
                git_commit_id: commit,
                path,
            },
            Some(TaskOrigin::Hub { name, digest }) => {
                let (org, name) = name.split_once('/').unwrap_or_default();
                TaskId::Hub {
                    org: org.to_owned(),
                    name: name.to_owned(),
                    reference: format!("{DIGEST_PREFIX}{digest}"),
                }
            }
        }
    }

    pub fn environment(&self) -> EnvironmentConfig {
        let added = self.settings.overrides.compose_files.iter();
        let BackendChoice { kind, kwargs } = &self.settings.environment;
        let is_harbors = *kind != BackendKind::Kubernetes;
        EnvironmentConfig {
            kind: is_harbors.then(|| label(kind)),
            import_path: (!is_harbors).then(|| format!("{OWN_ENVIRONMENT}{}", label(kind))),
            kwargs: kwargs.clone(),
            extra_docker_compose: added.map(|file| file.path.clone()).collect(),
            force_build: self.settings.force_build,
            overrides: self.settings.overrides.environment.clone(),
        }
    }

    /// A trial's result, with what is known before it starts.
    pub fn blank_result(
        &self,
        trial: &PlannedTrial,
        job_dir: &Path,
        task: &Task,
        kwargs: Option<Kwargs>,
    ) -> TrialResult {
        let (planned_task, planned_agent) = (&self.tasks[trial.task], &self.agents[trial.agent]);
        let reference = self.task_reference(&planned_task.path);
        let uri = std::path::absolute(job_dir.join(&trial.name))
            .ok()
            .and_then(|dir| reqwest::Url::from_file_path(dir).ok());
        TrialResult {
            id: uuid::Uuid::new_v4().to_string(),
            task_name: planned_task.name.clone(),
            trial_name: trial.name.clone(),
            trial_uri: uri.map(String::from).unwrap_or_default(),
            task_id: self.task_id(&planned_task.path),
            source: reference.source.clone(),
            task_checksum: planned_task.checksum.clone().unwrap_or_default(),
            config: TrialConfig {
                task: reference,
                trial_name: trial.name.clone(),
                trials_dir: job_dir.to_string_lossy().into_owned(),
                job_id: self.id.clone(),
                agent: planned_agent.config(kwargs),
                environment: self.environment(),
                overrides: self.settings.overrides.trial.clone(),
            },
            agent_info: AgentInfo {
                name: planned_agent.name.clone(),
                version: planned_agent.version.clone().unwrap_or_default(),
                model_info: planned_agent.model.as_deref().map(ModelInfo::parse),
            },
            agent_result: None,
            verifier_result: None,
            verifier_environment_mode: VerifierMode::of(task),
            exception_info: None,
            started_at: record::now(),
            finished_at: None,
            environment_setup: None,
            agent_setup: None,
            agent_execution: None,
            verifier: None,
            step_results: None,
            bench: Details {
                format: FORMAT,
                agent_label: (self.agents.len() > 1).then(|| self.agent_label(trial.agent)),
                treatment: trial.treatment.clone(),
                ..Details::default()
            },
        }
    }
}
