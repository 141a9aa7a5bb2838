//! A trial's `result.json`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::config::TrialConfig;
use super::equipment::Given;
use super::error::{ErrorKind, Owner};
use super::judge::JudgeUse;
use super::replay::Replayed;
use super::rollout::Rollouts;
use super::search::SearchUse;
use super::settings::Arch;
use super::steps::StepResult;
use super::tools::ToolConditions;
use super::turns::TurnReward;
use crate::model::{Limits, ModelCall};
use crate::policy::network::{NetworkMode, Phases};
use crate::task::{Survivors, Task};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TrialResult {
    pub id: String,
    pub task_name: String,
    pub trial_name: String,
    pub trial_uri: String,
    pub task_id: TaskId,
    pub source: Option<String>,
    pub task_checksum: String,
    pub config: TrialConfig,
    pub agent_info: AgentInfo,
    /// Null if the trial did not reach its agent.
    pub agent_result: Option<AgentResult>,
    /// Null if the tests gave no reward, or it does not count.
    pub verifier_result: Option<VerifierResult>,
    pub verifier_environment_mode: VerifierMode,
    pub exception_info: Option<ExceptionInfo>,
    #[schemars(with = "String")]
    pub started_at: Timestamp,
    #[schemars(with = "Option<String>")]
    pub finished_at: Option<Timestamp>,
    pub environment_setup: Option<Timing>,
    pub agent_setup: Option<Timing>,
    pub agent_execution: Option<Timing>,
    pub verifier: Option<Timing>,
    /// One for each step that began. Null for a task without steps.
    pub step_results: Option<Vec<StepResult>>,
    pub bench: Details,
}

impl TrialResult {
    /// Whether it lacks a verdict only because the job ran no tests.
    pub fn is_unverified(&self) -> bool {
        let is_gradable = |kind: ErrorKind| kind.owner() == Owner::Agent && !kind.counts_as_zero();
        self.config.overrides.verifier.disable && self.bench.error.is_none_or(is_gradable)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum TaskId {
    Git {
        git_url: String,
        git_commit_id: String,
        path: String,
    },
    Hub {
        org: String,
        name: String,
        #[serde(rename = "ref")]
        reference: String,
    },
    Local {
        path: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AgentInfo {
    pub name: String,
    pub version: String,
    pub model_info: Option<ModelInfo>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ModelInfo {
    pub name: String,
    pub provider: Option<String>,
}

impl ModelInfo {
    /// From `provider/model` or `model`.
    pub fn parse(model: &str) -> Self {
        let (provider, name) = model
            .split_once('/')
            .map_or((None, model), |(provider, name)| (Some(provider), name));
        Self {
            name: name.to_owned(),
            provider: provider.map(str::to_owned),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct AgentResult {
    #[serde(flatten)]
    pub usage: Usage,
    pub model_usage: Option<BTreeMap<String, Usage>>,
    /// As an agent that is a Python class gave it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<serde_json::Value>,
    /// The gateway's with `--rollout-details`, or else such a class's. With steps, each has its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout_details: Option<Rollouts>,
}

impl AgentResult {
    pub fn from_calls(calls: &[ModelCall]) -> Self {
        let of_model =
            |model: &str| Usage::of_calls(calls.iter().filter(|call| call.model == model));
        let mut by_model = BTreeMap::new();
        for call in calls {
            by_model
                .entry(call.model.clone())
                .or_insert_with(|| of_model(&call.model));
        }
        Self {
            usage: Usage::of_calls(calls.iter()),
            model_usage: Some(by_model),
            ..Self::default()
        }
    }
}

/// All null for an agent that uses no model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// Cached input included.
    pub n_input_tokens: Option<u64>,
    pub n_cache_tokens: Option<u64>,
    pub n_output_tokens: Option<u64>,
    /// Null if the cost of any part is unknown.
    pub cost_usd: Option<f64>,
}

impl Usage {
    fn of_calls<'a>(calls: impl Iterator<Item = &'a ModelCall>) -> Self {
        let nothing = Self {
            n_input_tokens: Some(0),
            n_cache_tokens: Some(0),
            n_output_tokens: Some(0),
            cost_usd: Some(0.0),
        };
        calls
            .map(|call| Self {
                n_input_tokens: Some(call.tokens.prompt()),
                n_cache_tokens: Some(call.tokens.cache_read),
                n_output_tokens: Some(call.tokens.output),
                cost_usd: call.cost_usd,
            })
            .fold(nothing, Self::plus)
    }

    pub fn total(parts: impl Iterator<Item = Self>) -> Self {
        parts
            .filter(|part| *part != Self::default())
            .reduce(Self::plus)
            .unwrap_or_default()
    }

    fn plus(self, other: Self) -> Self {
        let add = |a: Option<u64>, b: Option<u64>| Some(a?.saturating_add(b?));
        Self {
            n_input_tokens: add(self.n_input_tokens, other.n_input_tokens),
            n_cache_tokens: add(self.n_cache_tokens, other.n_cache_tokens),
            n_output_tokens: add(self.n_output_tokens, other.n_output_tokens),
            cost_usd: self
                .cost_usd
                .zip(other.cost_usd)
                .map(|(a, b)| round_usd(a + b)),
        }
    }
}

/// Drops the noise that adding binary fractions leaves, far below the price of one token.
pub fn round_usd(usd: f64) -> f64 {
    (usd * 1e12).round() / 1e12
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct VerifierResult {
    pub rewards: Rewards,
}

/// One or more finite numbers, by name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rewards(pub BTreeMap<String, f64>);

impl Rewards {
    pub const MAIN_KEY: &str = "reward";

    /// The value under `reward`, or the only one.
    pub fn main(&self) -> Option<f64> {
        let only = || self.0.values().next().filter(|_| self.0.len() == 1);
        self.0.get(Self::MAIN_KEY).or_else(only).copied()
    }

    /// With no main reward, a value above 1 is a count, perhaps of failures.
    pub fn is_pass(&self) -> bool {
        self.main().map_or_else(
            || self.0.values().all(|value| *value == 1.0),
            |main| main >= 1.0,
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum VerifierMode {
    Shared,
    Separate,
}

impl VerifierMode {
    pub fn of(task: &Task) -> Self {
        if task.config.verifier.is_separate {
            Self::Separate
        } else {
            Self::Shared
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExceptionInfo {
    pub exception_type: String,
    pub exception_message: String,
    /// Always empty. Harbor requires the field.
    pub exception_traceback: String,
    #[schemars(with = "String")]
    pub occurred_at: Timestamp,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Timing {
    #[schemars(with = "String")]
    pub started_at: Timestamp,
    #[schemars(with = "Option<String>")]
    pub finished_at: Option<Timestamp>,
}

/// What bench adds to Harbor's fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Details {
    pub format: u32,
    /// Why the agent ended. Null if it did not start, or if its container was lost.
    pub stop_reason: Option<StopReason>,
    /// The kind of `exception_info`.
    pub error: Option<ErrorKind>,
    /// Whose doing the trial's end is. Only the agent's trials are in a mean.
    #[serde(default)]
    pub owner: Option<Owner>,
    /// The id that each image's name stood for. For a built image, those that it was built from.
    #[serde(default)]
    pub images: BTreeMap<String, String>,
    /// What each image ran as, by its name. Several platforms' variants can share one id.
    #[serde(default)]
    pub platforms: BTreeMap<String, Arch>,
    /// What is worth knowing, and did not change the reward.
    pub flags: Vec<Flag>,
    /// Whether the tests had to be hidden from processes that the agent left.
    #[serde(default)]
    pub tests_hidden: bool,
    pub blocked: Blocked,
    /// The trial's arm: `none` for the control, and null in a job with no treatments.
    pub treatment: Option<String>,
    /// Null in a job with no treatments, and if the container did not start.
    pub experiment: Option<Experiment>,
    /// Null unless the agent had the search tools.
    #[serde(default)]
    pub search: Option<SearchUse>,
    /// Null unless the tests were given a provider's key, and asked through the gateway.
    #[serde(default)]
    pub judge: Option<JudgeUse>,
    /// Tells the agents of a job apart. Null where it has only one.
    #[serde(default)]
    pub agent_label: Option<String>,
    /// Whether more than `agent_result.cost_usd` may have been billed, as for a reply that was cut.
    #[serde(default)]
    pub cost_is_lower_bound: bool,
    /// 1, plus the number of earlier attempts under `attempts/`.
    pub attempt: u32,
    /// Only with `bench replay --grade-turns`. Empty if the trial has the flag `turns_not_graded`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn_rewards: Option<Vec<TurnReward>>,
    /// Model requests of the main conversation.
    pub turns: Option<u32>,
    pub agent_exit_code: Option<i32>,
    pub verifier_exit_code: Option<i32>,
    /// Time that the agent lost to the provider's throttling and outages.
    pub provider_delay_sec: Option<f64>,
    /// What the agent ran under. Null if its container did not start.
    pub conditions: Option<Conditions>,
    /// The trial whose agent's work this one graded again.
    pub regrade_of: Option<String>,
    /// Null unless the trial is a replay or a fork.
    #[serde(default)]
    pub replay: Option<Replayed>,
    /// The rewards with each step that was skipped counted as 0. Null unless one was.
    pub rewards_all_steps: Option<Rewards>,
    /// Null unless the tests' reward was taken back. With steps, that of the first such step.
    pub tampering: Option<Tampering>,
}

impl Details {
    /// What has to stay the same for all of a job's trials.
    pub fn image_pins(self) -> impl Iterator<Item = (String, String)> {
        let platforms = self.platforms.into_iter();
        let platforms = platforms.map(|(name, arch)| (platform_pin(&name), arch.platform()));
        self.images.into_iter().chain(platforms)
    }
}

/// The key of an image's platform among the pins. No image's name has a space.
pub fn platform_pin(image: &str) -> String {
    format!("{image} (platform)")
}

/// Why the reward is 0 although the tests gave more.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Tampering {
    /// The tests' own.
    pub rewards: Rewards,
    /// The agent's files that they rest on, by their paths in the container.
    pub files: Vec<String>,
    pub evidence: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Experiment {
    /// Of the instruction that the agent got, or of its steps' with a line break between them.
    pub prompt_sha256: String,
    /// Whether the agent used the treatment. Null for the control, and where that cannot be told.
    pub used: Option<bool>,
    /// What the treatment's own command measured.
    pub metrics: BTreeMap<String, f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Conditions {
    pub image: String,
    pub image_id: String,
    /// The mode of the agent's phase.
    pub network: NetworkMode,
    /// The rules of every phase. Null in results that are older than this field.
    pub network_policy: Option<Phases>,
    pub cpus: Option<f64>,
    pub memory_mb: Option<u64>,
    pub max_processes: u32,
    pub timeout_sec: Option<f64>,
    pub limits: Limits,
    pub survivors: Survivors,
    /// Whether the agent reached its provider without the gateway, so that usage is its own word.
    pub direct: bool,
    #[serde(default)]
    pub tools: ToolConditions,
    #[serde(default)]
    pub gpus: u32,
    #[serde(default)]
    pub given: Given,
    /// The fields that `--model-param` set on every model request.
    #[serde(default)]
    pub model_params: BTreeMap<String, serde_json::Value>,
    /// By option, the SHA-256 of the file that the agent was given.
    #[serde(default)]
    pub option_files: BTreeMap<String, String>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    Completed,
    Timeout,
    MaxTurns,
    CostLimit,
    AgentError,
    Cancelled,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Blocked {
    pub network: u64,
    pub tools: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Flag {
    pub kind: FlagKind,
    pub phase: Phase,
    pub detail: String,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum FlagKind {
    OomKill,
    ProcessLimit,
    DiskFull,
    Survivors,
    RewardsDisagree,
    VerifierDoubt,
    OutputCut,
    FilesOmitted,
    ArtifactMasked,
    CollectFailed,
    ProviderDelay,
    ProviderFault,
    UsageIncomplete,
    TaskChanged,
    RequestFiltered,
    RuleBroken,
    CallUnchecked,
    McpUnchecked,
    WiderNetwork,
    CaDistrusted,
    NetworkFault,
    TreatmentFault,
    TreatmentOverlap,
    SearchFault,
    StepsSkipped,
    TurnsNotGraded,
    RolloutIncomplete,
    SidecarFailed,
    ConnectionCut,
    ReplayDiffers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Environment,
    AgentSetup,
    Agent,
    Collect,
    Verifier,
}

/// The name that a value of one of these enums has in JSON.
pub fn label(value: impl Serialize) -> String {
    match serde_json::to_value(value) {
        Ok(serde_json::Value::String(name)) => name,
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests;
