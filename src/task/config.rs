//! task.toml, with legacy spellings folded in and defaults applied.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::McpServer;
use super::format::{
    AgentTable, ArtifactEntry, CollectTable, EnvironmentTable, HealthcheckTable, RewardStrategy,
    TaskFile, VerifierMode, VerifierTable,
};
use crate::policy::network::TaskNetwork;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq)]
pub struct TaskConfig {
    pub metadata: serde_json::Map<String, serde_json::Value>,
    pub artifacts: Vec<Artifact>,
    pub environment: Environment,
    pub network: TaskNetwork,
    pub agent: AgentSettings,
    pub verifier: VerifierSettings,
    pub solution_env: BTreeMap<String, String>,
    pub reward_strategy: RewardStrategy,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Environment {
    pub build_timeout: Duration,
    pub docker_image: Option<String>,
    pub workdir: Option<String>,
    pub cpus: Option<f64>,
    pub memory_mb: Option<u64>,
    pub storage_mb: Option<u64>,
    pub gpus: u32,
    pub env: BTreeMap<String, String>,
    pub healthcheck: Option<Healthcheck>,
    pub mcp_servers: Vec<McpServer>,
    /// In the container.
    pub skills_dir: Option<String>,
    pub overridden: Overridden,
}

/// The resources that the job has settled, whatever a compose file says of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Overridden {
    pub cpus: bool,
    pub memory: bool,
    pub gpus: bool,
    /// Whether the sidecars lose their limits too.
    pub ignores_cpus: bool,
    pub ignores_memory: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Healthcheck {
    pub command: String,
    pub interval: Duration,
    pub timeout: Duration,
    pub retries: u32,
    pub start_period: Duration,
    pub start_interval: Duration,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentSettings {
    pub timeout: Option<Duration>,
    pub user: Option<String>,
    pub disallowed_tools: Vec<String>,
    pub blocked_commands: Vec<String>,
    /// From the job, as is all that follows.
    pub extra_instructions: Vec<String>,
    pub mounts: Vec<Mount>,
    pub compose_files: Vec<PathBuf>,
    /// A trial ends once the agent could start.
    pub is_only_installed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct VerifierSettings {
    pub timeout: Duration,
    pub user: Option<String>,
    pub env: BTreeMap<String, String>,
    pub collect: Vec<CollectHook>,
    pub capture_exclude: Vec<String>,
    pub survivors: Survivors,
    pub is_separate: bool,
    /// Only a job sets this.
    pub is_disabled: bool,
    /// `[verifier.environment]`. A separate verifier without it has the settings of `[environment]`.
    pub environment: Option<Box<Environment>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CollectHook {
    /// None for the agent's container.
    pub service: Option<String>,
    pub command: String,
    pub timeout: Duration,
    pub user: Option<String>,
    pub required: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Mount {
    #[serde(rename = "type")]
    pub kind: MountKind,
    /// An absolute path on this machine, or a volume's name.
    pub source: String,
    pub target: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum MountKind {
    Bind,
    Volume,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Artifact {
    /// None for the agent's container.
    pub service: Option<String>,
    pub source: String,
    pub destination: Option<String>,
    pub exclude: Vec<String>,
    pub required: bool,
}

/// What happens to the processes that the agent left running.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Survivors {
    /// They go on running for the tests, and a flag names them.
    #[default]
    Keep,
    /// They are ended before anything is collected or tested.
    Kill,
}

impl From<TaskFile> for TaskConfig {
    fn from(file: TaskFile) -> Self {
        let network = super::network::read(&file);
        let solution_env = file.solution.and_then(|solution| solution.env);
        Self {
            metadata: file.metadata.map(|all| all.0).unwrap_or_default(),
            artifacts: each_into(file.artifacts),
            reward_strategy: file.multi_step_reward_strategy.unwrap_or_default(),
            environment: file.environment.unwrap_or_default().into(),
            network,
            agent: file.agent.unwrap_or_default().into(),
            verifier: file.verifier.unwrap_or_default().into(),
            solution_env: solution_env.map(|env| env.0).unwrap_or_default(),
        }
    }
}

impl From<EnvironmentTable> for Environment {
    fn from(table: EnvironmentTable) -> Self {
        Self {
            docker_image: table.image().map(Into::into),
            build_timeout: table
                .build_timeout_sec
                .map_or(DEFAULT_TIMEOUT, |time| time.0),
            workdir: table.workdir.and_then(|path| unless_empty(path.0)),
            cpus: table.cpus.map(|cpus| cpus.0),
            memory_mb: table
                .memory_mb
                .map(|mb| mb.0)
                .or(table.memory.map(|mb| mb.0)),
            storage_mb: (table.storage_mb.map(|mb| mb.0)).or(table.storage.map(|mb| mb.0)),
            env: table.env.map(|env| env.0).unwrap_or_default(),
            healthcheck: table.healthcheck.map(Into::into),
            gpus: table.gpus.map_or(0, |count| count.0 as u32),
            mcp_servers: each_into(table.mcp_servers),
            skills_dir: table.skills_dir.and_then(unless_empty),
            overridden: Overridden::default(),
        }
    }
}

impl From<HealthcheckTable> for Healthcheck {
    fn from(table: HealthcheckTable) -> Self {
        let seconds = Duration::from_secs;
        Self {
            command: table.command.0,
            interval: table.interval_sec.map_or(seconds(5), |time| time.0),
            timeout: table.timeout_sec.map_or(seconds(30), |time| time.0),
            retries: table.retries.map_or(3, |count| count.0),
            start_period: table.start_period_sec.map_or(seconds(0), |time| time.0),
            start_interval: table.start_interval_sec.map_or(seconds(5), |time| time.0),
        }
    }
}

impl From<AgentTable> for AgentSettings {
    fn from(table: AgentTable) -> Self {
        let entries = table.disallowed_tools.into_iter().flatten();
        Self {
            timeout: table.timeout_sec.map(|time| time.0),
            user: table.user.and_then(|user| unless_empty(user.0)),
            disallowed_tools: entries.flat_map(|rules| rules.0).collect(),
            blocked_commands: (table.blocked_commands.into_iter().flatten())
                .map(|expression| expression.0)
                .collect(),
            ..Self::default()
        }
    }
}

impl From<VerifierTable> for VerifierSettings {
    fn from(table: VerifierTable) -> Self {
        Self {
            is_disabled: false,
            is_separate: table.mode() == Some(VerifierMode::Separate),
            timeout: table.timeout_sec.map_or(DEFAULT_TIMEOUT, |time| time.0),
            user: table.user.and_then(|user| unless_empty(user.0)),
            env: table.env.map(|env| env.0).unwrap_or_default(),
            collect: each_into(table.collect),
            capture_exclude: each_into(table.capture_exclude),
            survivors: table.survivors.unwrap_or_default(),
            environment: table.environment.map(|own| Box::new(own.into())),
        }
    }
}

impl From<CollectTable> for CollectHook {
    fn from(table: CollectTable) -> Self {
        Self {
            service: table.service.and_then(|name| name.sidecar()),
            command: table.command.0,
            required: table.required.unwrap_or_default(),
            timeout: table
                .timeout_sec
                .map_or(Duration::from_secs(60), |time| time.0),
            user: table.user.and_then(|user| unless_empty(user.0)),
        }
    }
}

impl From<ArtifactEntry> for Artifact {
    fn from(entry: ArtifactEntry) -> Self {
        match entry {
            ArtifactEntry::Path(source) => Self {
                source: source.0,
                ..Self::default()
            },
            ArtifactEntry::Table(table) => Self {
                service: table.service.and_then(|name| name.sidecar()),
                source: table.source.0,
                destination: table.destination.and_then(|path| unless_empty(path.0)),
                exclude: each_into(table.exclude),
                required: table.required.unwrap_or_default(),
            },
        }
    }
}

fn each_into<T, U: From<T>>(list: Option<Vec<T>>) -> Vec<U> {
    list.into_iter().flatten().map(Into::into).collect()
}

/// Generators write an empty string for a setting that they leave open.
fn unless_empty(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}
