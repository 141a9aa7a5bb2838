//! The part of a plan that holds for every trial.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::overrides::{Overrides, is_default};
use super::retry::RetryRule;
use crate::policy::network::NetworkOptions;
use crate::problem::Problem;
use crate::task::{Survivors, size_in_mb};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Settings {
    pub n_attempts: u32,
    pub n_concurrent: usize,
    pub capacity: Capacity,
    pub max_retries: u32,
    pub job_cost_limit_usd: Option<f64>,
    pub force_build: bool,
    pub image_maps: Vec<ImageMap>,
    pub remove_images: bool,
    /// Whether tests get a provider's key itself, and not a token for the gateway.
    #[serde(default, skip_serializing_if = "is_default")]
    pub direct_judge: bool,
    #[serde(default)]
    pub no_record: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep: Keep,
    pub survivors: Option<Survivors>,
    pub prices: Option<PathBuf>,
    /// Read only for a new job. Each agent keeps the entry that it began with.
    pub providers: Option<PathBuf>,
    pub network: NetworkOptions,
    pub platform: Option<Arch>,
    pub overrides: Overrides,
    pub retry: RetryRule,
    /// The arms of an experiment.
    pub treatments: Vec<Arm>,
    /// Null unless an arm has the search tools.
    pub search: Option<SearchSettings>,
    pub environment: BackendChoice,
}

/// Which trials' containers are saved.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Keep {
    #[default]
    None,
    /// Those that did not pass
    Failed,
    All,
}

/// Null stands for the default.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Capacity {
    pub n_concurrent_pulls: Option<usize>,
    pub n_concurrent_builds: Option<usize>,
    /// For how many waiting trials the images are made ready. By default `n_concurrent`.
    pub look_ahead: Option<usize>,
    pub memory_budget: Option<MemoryBudget>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum MemoryBudget {
    /// All of the engine's memory. On a cluster, no limit.
    #[default]
    Engine,
    Off,
    Mb(u64),
}

impl Capacity {
    const DEFAULT_SLOTS: usize = 4;

    pub fn max_pulls(&self) -> usize {
        self.n_concurrent_pulls.unwrap_or(Self::DEFAULT_SLOTS)
    }

    pub fn max_builds(&self) -> usize {
        self.n_concurrent_builds.unwrap_or(Self::DEFAULT_SLOTS)
    }

    pub fn budget_mb(&self, engine_mb: Option<u64>) -> Option<u64> {
        match self.memory_budget.unwrap_or_default() {
            MemoryBudget::Engine => engine_mb,
            MemoryBudget::Off => None,
            MemoryBudget::Mb(mb) => Some(mb),
        }
    }
}

impl FromStr for MemoryBudget {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_lowercase().as_str() {
            "engine" => Ok(Self::Engine),
            "off" => Ok(Self::Off),
            size => (size_in_mb(size).filter(|mb| *mb > 0).map(Self::Mb))
                .ok_or("expected a size with its unit, such as 48G, or `engine` or `off`"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BackendChoice {
    #[serde(rename = "type")]
    pub kind: BackendKind,
    /// `--ek`, as typed. A job also notes the context and the namespace that it began with.
    #[serde(default)]
    pub kwargs: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BackendKind {
    #[default]
    Docker,
    Podman,
    Kubernetes,
}

impl FromStr for BackendKind {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let remedy = match text.trim().to_lowercase().as_str() {
            "docker" => return Ok(Self::Docker),
            "kubernetes" | "k8s" => return Ok(Self::Kubernetes),
            "podman" => return Ok(Self::Podman),
            "gke" | "ack" | "openshift" => {
                "Give -e kubernetes --ek registry=HOST/REPOSITORY, with that cluster in your kubeconfig."
            }
            _ => {
                "Give -e docker to run the same job on this machine or at DOCKER_HOST, or \
                 -e kubernetes --ek registry=HOST/REPOSITORY to run it on a cluster. \
                 Either outranks a job file."
            }
        };
        Err(Problem::new(
            format!(
                "bench has no environment {text:?}, and none of Harbor's hosted providers or classes"
            ),
            remedy,
        ))
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
pub enum Arch {
    #[serde(rename = "linux/amd64", alias = "amd64", alias = "linux/x86_64")]
    #[value(name = "linux/amd64", aliases = ["amd64", "linux/x86_64"])]
    X86_64,
    #[serde(rename = "linux/arm64", alias = "arm64", alias = "linux/arm64/v8")]
    #[value(name = "linux/arm64", aliases = ["arm64", "linux/arm64/v8"])]
    Aarch64,
}

impl Arch {
    /// As images and nodes name it.
    pub fn image_name(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Aarch64 => "arm64",
        }
    }

    /// Takes the kernel's names too.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "amd64" | "x86_64" => Some(Self::X86_64),
            "arm64" | "aarch64" => Some(Self::Aarch64),
            _ => None,
        }
    }

    pub fn platform(self) -> String {
        format!("linux/{}", self.image_name())
    }

    pub fn other(self) -> Self {
        match self {
            Self::X86_64 => Self::Aarch64,
            Self::Aarch64 => Self::X86_64,
        }
    }
}

/// One `--image-map FROM=TO`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ImageMap {
    pub from: String,
    pub to: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Arm {
    /// `none` is the control.
    pub name: String,
    /// The treatment's directory or script. Null for the control and for a built-in one.
    pub path: Option<PathBuf>,
    /// Of all its files. Null for the control.
    pub sha256: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SearchSettings {
    pub service: SearchService,
    /// Null for SerpAPI's own.
    pub url: Option<String>,
    /// For one request to the service.
    pub price_usd: Option<f64>,
    pub reader: PageReader,
    /// Null for Jina's own.
    pub reader_url: Option<String>,
    /// For a million of the reader's tokens.
    pub reader_price_usd: Option<f64>,
    pub summary_model: Option<String>,
    pub summary_url: Option<String>,
    /// Where summaries are asked for, without any password. Null in a dry run.
    pub summary_upstream: Option<String>,
    /// A page's text is cut to this length.
    pub page_chars: usize,
    /// Queries and pages together, for each trial.
    pub limit: u64,
    /// For one call of a tool.
    pub timeout_sec: u64,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum SearchService {
    Serpapi,
    Searxng,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum PageReader {
    Direct,
    Jina,
}
