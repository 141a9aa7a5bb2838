//! A job file's `environment`, `verifier` and `artifacts`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::NoKeys;
use super::values::{Cpus, Gpus, Megabytes, Pairs, Seconds, Text};
use crate::plan::document::{AsTyped, Located};
use crate::task::MountKind;

#[derive(Debug, Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default)]
#[command(next_help_heading = "Overrides")]
#[schemars(deny_unknown_fields)]
pub struct EnvironmentOptions {
    /// Where containers run: docker, podman or kubernetes [default: docker]
    #[arg(id = "type", short = 'e', long = "env", value_name = "KIND")]
    #[arg(help_heading = "Containers")]
    #[serde(rename = "type")]
    pub kind: Option<Text>,
    /// `bench:kubernetes`, which is how a job's config.json names a cluster
    #[arg(skip)]
    pub import_path: Option<Text>,
    /// An option of kubernetes, such as registry=HOST/REPOSITORY or namespace=NAME
    #[arg(
        long = "ek",
        visible_alias = "environment-kwarg",
        value_name = "KEY=VALUE"
    )]
    #[arg(help_heading = "Containers")]
    pub kwargs: Pairs<Option<AsTyped>>,
    /// Build the images again, without the cache, also where a task names a docker_image
    #[arg(long, help_heading = "Containers")]
    pub force_build: bool,
    /// Harbor's. Neither value changes anything
    #[arg(skip)]
    delete: bool,
    /// Give each container this many CPUs
    #[arg(long, value_name = "N")]
    pub override_cpus: Option<Cpus>,
    /// Give each container this much memory
    #[arg(long, value_name = "MB")]
    pub override_memory_mb: Option<Megabytes>,
    /// In place of the tasks' storage_mb, which is not enforced
    #[arg(long, value_name = "MB")]
    pub override_storage_mb: Option<Megabytes>,
    /// Give each container this many GPUs
    #[arg(long, value_name = "N")]
    pub override_gpus: Option<Gpus>,
    /// `ignore` sets no limit on CPUs [default: limit]
    #[arg(long = "cpus", value_name = "POLICY")]
    pub cpu_enforcement_policy: Option<Text>,
    /// `ignore` sets no limit on memory [default: limit]
    #[arg(long = "memory", value_name = "POLICY")]
    pub memory_enforcement_policy: Option<Text>,
    /// Mounts for the agent's container: [{"type":"bind","source":…,"target":…,"read_only":true}]
    #[arg(long, value_name = "JSON", alias = "mounts-json")]
    pub mounts: Vec<Located<MountOptions>>,
    /// Harbor's older name of `mounts`
    #[arg(skip)]
    pub mounts_json: Vec<Located<MountOptions>>,
    /// Lay this compose file over each task's, for the agent's container and its sidecars
    #[arg(long, value_name = "FILE")]
    pub extra_docker_compose: Vec<Text>,
    /// Variables for every phase, over the task's
    #[arg(skip)]
    pub env: Pairs<Text>,
    /// Add a name, *.name, address or CIDR range to the allowlist of [environment]
    #[arg(long = "allow-environment-host", value_name = "HOST")]
    #[arg(help_heading = "Network")]
    pub extra_allowed_hosts: Vec<Text>,
}

#[derive(Debug, Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default)]
#[command(next_help_heading = "Overrides")]
#[schemars(deny_unknown_fields)]
pub struct VerifierOptions {
    /// A variable for the tests
    #[arg(long = "ve", visible_alias = "verifier-env", value_name = "KEY=VALUE")]
    pub env: Pairs<Text>,
    /// Run no tests, so that no trial has a verdict
    #[arg(long = "disable-verification")]
    pub disable: bool,
    /// In place of each task's timeout for the tests
    #[arg(skip)]
    pub override_timeout_sec: Option<Seconds>,
    /// The longest that timeout may be, before any multiplier
    #[arg(skip)]
    pub max_timeout_sec: Option<Seconds>,
    /// Add a name, *.name, address or CIDR range to the allowlist of the tests
    #[arg(
        long = "allow-verifier-host",
        value_name = "HOST",
        help_heading = "Network"
    )]
    pub extra_allowed_hosts: Vec<Text>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[expect(dead_code, reason = "`volume` is only checked")]
#[schemars(deny_unknown_fields)]
pub struct MountOptions {
    #[serde(rename = "type")]
    pub kind: MountKind,
    /// A path of this machine, or a volume's name
    pub source: Text,
    pub target: Text,
    #[serde(default)]
    pub read_only: bool,
    pub bind: Option<BindOptions>,
    volume: Option<NoKeys>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct BindOptions {
    /// Refused if true
    pub create_host_path: Option<Located<bool>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct ArtifactOptions {
    /// A path in the container
    pub source: Text,
    /// A relative path under the trial's artifacts/
    pub destination: Option<Text>,
    #[serde(default)]
    pub exclude: Vec<String>,
    #[serde(default)]
    pub required: bool,
    /// The sidecar that holds it
    pub service: Option<String>,
}
