//! What a user can ask of a job. Each field is a job file's key, and a flag unless it is skipped.
//! Its comment is the flag's help and the key's description in the schema.

mod agent;
mod containers;
mod foreign;
mod layers;
mod older;
mod search;
mod source;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

pub use agent::{AgentOptions, McpServerOptions, McpServers};
pub use containers::{ArtifactOptions, EnvironmentOptions, MountOptions, VerifierOptions};
pub use foreign::{FOREIGN, Foreign};
pub use layers::{merge, merge_at};
pub use search::SearchOptions;
pub use source::TaskSource;
use values::{Count, Dollars, Multiplier, Times, Version, Wait, Whole};
pub use values::{Pairs, Text};

use super::checks::HostUse;
use super::document::{AsTyped, Document, Located, TableOr};
use crate::problem::Problem;
use crate::record::origin::TaskOrigin;
use crate::record::retry::RetryRule;
use crate::record::sample::Pick;
use crate::record::settings::{Arch, Keep};
use crate::record::verdict::Outcome;
use crate::task::Survivors;

/// A job file in its plain form. bench also takes a null for any key, one value for a list, and
/// the keys of Harbor's that change nothing.
#[derive(Debug, Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default)]
#[command(next_help_heading = "Job")]
#[schemars(deny_unknown_fields)]
pub struct JobOptions {
    #[arg(skip)]
    pub schema_version: Option<Version>,

    /// A task, or a directory with tasks at any depth
    #[arg(short, long, value_name = "PATH", help_heading = "Tasks")]
    pub path: Option<Text>,
    /// Data sets and directories of tasks, in place of `path`
    #[arg(skip)]
    pub datasets: Vec<Located<TaskSource>>,
    /// Single tasks, in place of `path`
    #[arg(skip)]
    pub tasks: Vec<Located<TaskSource>>,
    /// Take only the tasks with this directory name, task name or glob. Alone, ORG/NAME is a task of Harbor's Hub
    #[arg(
        short = 't',
        long = "task",
        value_name = "NAME",
        help_heading = "Tasks"
    )]
    #[arg(
        visible_short_alias = 'i',
        visible_alias = "include-task-name",
        alias = "task-name"
    )]
    pub task_names: Vec<String>,
    /// Take only the tasks named in this file, one on a line, or those of this job
    #[arg(long, value_name = "PATH", help_heading = "Tasks")]
    pub tasks_from: Option<Text>,
    /// With --tasks-from JOB, take only the tasks that have such a trial there
    #[arg(
        long,
        value_name = "OUTCOME",
        ignore_case = true,
        help_heading = "Tasks"
    )]
    pub only: Option<Outcome>,
    /// In a job's own `config.json`: the outcomes by which its tasks were chosen
    #[arg(skip)]
    pub picks: Vec<Pick>,
    /// The names that `tasks_from` stands for, where it is a job.
    #[arg(skip)]
    #[serde(skip)]
    pub listed: Option<Vec<String>>,
    /// Whether names choose tasks, and whether a count does. Fetching uses the filters up.
    #[arg(skip)]
    #[serde(skip)]
    pub is_filtered: bool,
    #[arg(skip)]
    #[serde(skip)]
    pub is_limited: bool,
    /// Leave out the tasks with this directory name, task name or glob
    #[arg(short = 'x', long = "exclude-task-name", value_name = "NAME")]
    #[arg(help_heading = "Tasks")]
    pub exclude_task_names: Vec<String>,
    /// Take at most this many tasks, after the other filters
    #[arg(short = 'l', long, value_name = "N", help_heading = "Tasks")]
    pub n_tasks: Option<Count>,
    /// Take the I-th of N even shares of those tasks. `bench merge` makes one job of the shares
    #[arg(long, value_name = "I/N", help_heading = "Tasks")]
    pub shard: Option<Text>,

    /// Each runs every task
    #[arg(skip)]
    pub agents: Vec<Located<AgentOptions>>,
    /// The model, such as anthropic/claude-opus-4-6; with several, each agent runs with each
    #[arg(short, long = "model", value_name = "NAME", help_heading = "Agent")]
    pub models: Vec<String>,
    /// A TOML file of model prices that extends the built-in ones
    #[arg(long, value_name = "FILE", help_heading = "Agent")]
    pub prices: Option<Text>,
    /// A TOML file of model providers that extends the built-in ones
    #[arg(long, value_name = "FILE", help_heading = "Agent")]
    pub providers: Option<Text>,

    /// How many trials each task gets; with --resume, how many in all [default: 1]
    #[arg(short = 'k', long, value_name = "N")]
    pub n_attempts: Option<Times>,
    /// An arm of an experiment: none, a built-in treatment, a directory or a script; can be repeated
    #[arg(long = "treatment", value_name = "NAME")]
    pub treatments: Vec<Text>,
    /// The directory that holds the jobs [default: jobs]
    #[arg(short = 'o', long, value_name = "DIR")]
    pub jobs_dir: Option<Text>,
    /// The name of the job's directory [default: the date and time]
    #[arg(long, value_name = "NAME")]
    pub job_name: Option<String>,
    /// How many trials run at once [default: 4]
    #[arg(short = 'n', long = "n-concurrent", value_name = "N")]
    pub n_concurrent_trials: Option<Count>,
    /// How many images are pulled at once [default: 4]
    #[arg(long, value_name = "N")]
    pub n_concurrent_pulls: Option<Count>,
    /// How many images are built at once [default: 4]
    #[arg(long, value_name = "N")]
    pub n_concurrent_builds: Option<Count>,
    /// Prepare images and containers for this many waiting trials [default: as many as -n]
    #[arg(long, value_name = "N")]
    pub look_ahead: Option<Whole>,
    /// The memory that running trials may declare in all, such as 48G, or off [default: engine]
    #[arg(long, value_name = "SIZE")]
    pub memory_budget: Option<Text>,
    /// Stop the job once it has cost this much. The trials that this cuts can be resumed
    #[arg(long = "job-cost-limit", value_name = "USD")]
    pub job_cost_limit_usd: Option<Dollars>,
    /// Remove each image that bench built or pulled after its task's last trial
    #[arg(long)]
    pub remove_images: bool,
    /// Give tests that ask a model the provider's key itself, so that they bypass the gateway
    #[arg(long)]
    pub direct_judge: bool,
    /// Do not keep the model's requests and replies, which replay, fork and training data need
    #[arg(long)]
    pub no_record: bool,
    /// Save the files of these trials' containers, for `bench shell` and `bench regrade`
    #[arg(long, value_name = "WHICH", ignore_case = true)]
    pub keep: Option<Keep>,
    /// Run the valid tasks and record the others, rather than stop
    #[arg(long)]
    pub skip_invalid: bool,
    /// Show no progress
    #[arg(skip)]
    pub quiet: bool,
    #[arg(skip)]
    pub retry: RetryOptions,

    /// Multiply the tasks' timeouts
    #[arg(long, value_name = "X", help_heading = "Overrides")]
    pub timeout_multiplier: Option<Multiplier>,
    /// Multiply the agent's timeout by this instead
    #[arg(long, value_name = "X", help_heading = "Overrides")]
    pub agent_timeout_multiplier: Option<Multiplier>,
    /// Multiply the time for a Python agent's set-up by this instead
    #[arg(long, value_name = "X", help_heading = "Overrides")]
    pub agent_setup_timeout_multiplier: Option<Multiplier>,
    /// Multiply the tests' timeout by this instead
    #[arg(long, value_name = "X", help_heading = "Overrides")]
    pub verifier_timeout_multiplier: Option<Multiplier>,
    /// Multiply the time to build and start a container by this instead
    #[arg(long, value_name = "X", help_heading = "Overrides")]
    pub environment_build_timeout_multiplier: Option<Multiplier>,
    /// Add this text to each instruction
    #[arg(long = "extra-instruction", value_name = "TEXT")]
    #[arg(allow_hyphen_values = true, help_heading = "Overrides")]
    pub extra_instructions: Vec<Text>,
    /// Add this file's text to each instruction, ahead of --extra-instruction
    #[arg(long = "extra-instruction-path", value_name = "FILE")]
    #[arg(help_heading = "Overrides")]
    pub extra_instruction_paths: Vec<Text>,
    /// Also save this path of the agent's container
    #[arg(long = "artifact", value_name = "PATH", help_heading = "Overrides")]
    pub artifacts: Vec<Located<TableOr<ArtifactOptions, String>>>,
    /// Only start each task's containers with the agent's program; needs no key
    #[arg(long, help_heading = "Overrides")]
    pub install_only: bool,
    #[arg(skip)]
    pub environment: EnvironmentOptions,
    #[arg(skip)]
    pub verifier: VerifierOptions,

    /// Pull, build and run images for this platform, such as linux/amd64 on an Arm machine
    #[arg(long, value_name = "OS/ARCH", ignore_case = true)]
    #[arg(help_heading = "Containers")]
    pub platform: Option<Arch>,
    /// Use the image TO wherever a task names FROM; one * carries over
    #[arg(
        long = "image-map",
        value_name = "FROM=TO",
        help_heading = "Containers"
    )]
    pub image_maps: Vec<Text>,
    /// What happens to processes that the agent leaves running, whatever the tasks say
    #[arg(long, value_name = "WHAT", help_heading = "Containers")]
    pub survivors: Option<Survivors>,

    /// Keep the agent from this name, *.name, address or CIDR range
    #[arg(long = "block-host", value_name = "HOST", help_heading = "Network")]
    pub blocked_hosts: Vec<Text>,
    /// Keep the agent from this URL and all below it; * and ** are wildcards
    #[arg(long = "block-url", value_name = "URL", help_heading = "Network")]
    pub blocked_urls: Vec<Text>,
    /// Keep the agent from this repository and its forks, on GitHub and GitLab
    #[arg(long = "block-repo", value_name = "OWNER/NAME", value_delimiter = ',')]
    #[arg(help_heading = "Network")]
    pub blocked_repos: Vec<Text>,
    /// Let trials with a public network reach this name, address or CIDR range, although it is on
    /// the engine's machine or link-local; 0.0.0.0/0 turns their firewall off
    #[arg(
        long = "allow-local-host",
        value_name = "HOST",
        help_heading = "Network"
    )]
    pub local_hosts: Vec<Text>,
    /// Send allowed connections for HOST:PORT to ADDR:PORT, as seen from this machine
    #[arg(long, value_name = "HOST:PORT=ADDR:PORT", help_heading = "Network")]
    pub connect_to: Vec<Text>,

    #[arg(skip)]
    pub search: Option<Located<SearchOptions>>,
    /// Harbor's. bench computes only the mean
    #[arg(skip)]
    pub metrics: Vec<Metric>,

    /// What the job files ask of this machine. They may be anybody's, unlike the flags.
    #[arg(skip)]
    #[serde(skip)]
    pub of_files: HostUse,
    #[arg(skip)]
    #[serde(skip)]
    pub has_agent_flags: bool,
    #[arg(skip)]
    #[serde(skip)]
    pub warnings: Vec<Problem>,
    /// The `environment` of each file, and then that of the flags.
    #[arg(skip)]
    #[serde(skip)]
    pub layers: Vec<Document>,
    /// Where the tasks that were fetched came from, by their directories.
    #[arg(skip)]
    #[serde(skip)]
    pub origins: BTreeMap<PathBuf, TaskOrigin>,
}

impl JobOptions {
    /// What is valid under Harbor, and has no effect here.
    fn idle_values(&self) -> impl Iterator<Item = Problem> {
        let names = self.retry.include_exceptions.iter();
        let names = names
            .filter(|name| RetryRule::passing(name).is_none())
            .map(|name| {
                let known = Vec::from_iter(RetryRule::names()).join(", ");
                name.origin.problem(
                    format!("has no effect: bench never tries {} again", name.value),
                    format!("A second chance could change the score, so only these are: {known}."),
                )
            });
        let metrics = self
            .metrics
            .iter()
            .filter_map(|metric| metric.kind.as_ref());
        let metrics = metrics
            .filter(|kind| !kind.eq_ignore_ascii_case("mean"))
            .map(|kind| {
                let fault = format!("has no effect: bench computes no {} metric", kind.value);
                (kind.origin).problem(fault, "`bench export` gives each trial's rewards.")
            });
        names.chain(metrics)
    }
}

#[derive(Debug, Default, clap::Args, Deserialize, JsonSchema)]
#[serde(default)]
#[command(next_help_heading = "Job")]
#[schemars(deny_unknown_fields)]
pub struct RetryOptions {
    /// How often to try a trial again after an infrastructure or provider fault [default: 0]
    #[arg(short = 'r', long, value_name = "N")]
    pub max_retries: Option<Whole>,
    /// With -r, try only the faults of this exception type again
    #[arg(long = "retry-include", value_name = "TYPE")]
    pub include_exceptions: Vec<Text>,
    /// With -r, do not try the faults of this exception type again
    #[arg(long = "retry-exclude", value_name = "TYPE")]
    pub exclude_exceptions: Vec<Text>,
    /// The wait before the first retry [default: 1]
    #[arg(skip)]
    pub min_wait_sec: Option<Wait>,
    /// The longest wait [default: 60]
    #[arg(skip)]
    pub max_wait_sec: Option<Wait>,
    /// By how much each wait grows [default: 2]
    #[arg(skip)]
    pub wait_multiplier: Option<Multiplier>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[expect(dead_code, reason = "`kwargs` is only checked")]
#[schemars(deny_unknown_fields)]
pub struct Metric {
    #[serde(rename = "type")]
    kind: Option<Text>,
    kwargs: Option<Pairs<AsTyped>>,
}

/// A table that Harbor fills and bench needs empty.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct NoKeys {}
