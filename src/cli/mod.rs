//! The command line: flags in, rendering out.

mod commands;
mod flags;
mod launch;
mod render;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use commands::*;
use flags::env_file;
use render::output;

use crate::problem::Refusal;

/// The exit codes, which scripts rely on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Success,
    /// The command ran, and some trial has no verdict or some task has a fault.
    Incomplete,
    /// Bad input or set-up. Nothing ran.
    Refused,
    /// `--fail-under` or `--fail-on-regression` found what it looks for.
    GateFailed,
    Interrupted,
    /// That of the user's own command in `bench shell`.
    Passed(u8),
}

type Exit = Result<Status, Refusal>;

/// Runs coding agents on benchmark tasks in containers and grades them.
#[derive(Parser)]
#[command(
    name = "bench",
    version,
    arg_required_else_help = true,
    args_override_self = true,
    after_help = example("run --path tasks --agent oracle")
)]
pub struct Cli {
    /// Set variables from this file of NAME=value lines, over those of the shell
    #[arg(long, global = true, value_name = "FILE", display_order = 900)]
    env_file: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
// Declaring the flags of every command would take longer than planning a small job.
#[command(defer = true)]
enum Command {
    /// Run an agent on tasks, or continue a job
    #[command(after_help = example("run --path tasks --agent claude-code --model anthropic/claude-opus-4-6"))]
    Run(Box<run::Args>),
    /// Harbor's spellings of `run`, `run --resume` and `regrade`
    #[command(subcommand, alias = "jobs")]
    #[command(after_help = example("job resume --job-path jobs/first"))]
    Job(JobCommand),
    /// Grade a job's saved work again with today's tests, into a new job
    #[command(after_help = example("regrade jobs/first --job-name mended-tests"))]
    Regrade(regrade::Args),
    /// Make one job of shards, or of more attempts
    #[command(after_help = example("merge jobs/shard-1 jobs/shard-2 --out jobs/all"))]
    Merge(merge::Args),
    /// Run a job's agents again on their recorded replies, with no key and at no cost
    #[command(after_help = example("replay jobs/first --job-name checked"))]
    Replay(replay::Args),
    /// Replay a trial up to a turn, and go on from there with a live model
    #[command(after_help = example("fork jobs/first/fix-git-bug__a1B2c3D --at 5 -k 4"))]
    Fork(fork::Args),
    /// Show why a trial failed, a job's failures, or the jobs
    #[command(after_help = example("show jobs/first"))]
    Show(show::Args),
    /// Show a job's pass rates, cost and behaviour
    #[command(after_help = example("report jobs/first --by difficulty"))]
    Report(report::Args),
    /// Test whether jobs, a job's arms or published results differ
    #[command(after_help = example("compare jobs/opus jobs/sonnet"))]
    Compare(compare::Args),
    /// Find the trials whose agent looked for the answer or tampered with the tests
    #[command(after_help = example("audit jobs/first"))]
    Audit(audit::Args),
    /// Browse jobs and their trials in a web page
    #[command(after_help = example("view jobs"))]
    View(view::Args),
    /// Show tasks
    #[command(after_help = example("list tasks"))]
    List(list::Args),
    /// Fetch a data set's tasks from a registry, a Git repository or Harbor's Hub
    #[command(after_help = example("download terminal-bench@2.0 --output-dir tasks"))]
    Download(download::Args),
    /// Make a new task
    #[command(after_help = example("init tasks/my-task"))]
    Init(init::Args),
    /// Find what will go wrong in tasks, without an engine
    #[command(after_help = example("lint tasks"))]
    Lint(lint::Args),
    /// Open a terminal in a task's environment, or in a trial's as the agent left it
    #[command(after_help = example("shell tasks/fix-git-bug --solution"))]
    Shell(shell::Args),
    /// Check that each task's solution passes and that doing nothing fails
    #[command(after_help = example("validate --path tasks -k 3"))]
    Validate(validate::Args),
    /// Turn rows of SWE-bench, SWE-bench-Live or BeyondSWE into tasks
    #[command(after_help = example("convert verified.jsonl --out tasks/verified"))]
    Convert(convert::Args),
    /// Grade patches that were made elsewhere, or the gold patches
    #[command(after_help = example("evaluate predictions.jsonl --path tasks/verified"))]
    Evaluate(Box<evaluate::Args>),
    /// Write a job's patches or results for another tool
    #[command(after_help = example("export jobs/first --format predictions --out predictions.jsonl"))]
    Export(export::Args),
    /// Show the agents and their options
    #[command(after_help = example("agents claude-code"))]
    Agents(agents::Args),
    /// Check the engine, an agent's program and its key
    #[command(after_help = example("doctor --agent claude-code"))]
    Doctor(doctor::Args),
    /// Remove the containers, images and volumes that bench created
    #[command(after_help = example("clean --dry-run"))]
    Clean(clean::Args),
    /// Print the JSON Schema of one of bench's files
    #[command(after_help = example("schema job"))]
    Schema(schema::Args),
    /// Print a script that completes bench's commands in your shell
    #[command(after_help = example("completions bash"))]
    Completions { shell: clap_complete::Shell },
    /// Print the man page, or write one for each command
    #[command(after_help = example("man --out ~/.local/share/man/man1"))]
    Man(man::Args),
}

#[derive(Subcommand)]
enum JobCommand {
    /// The same as `bench run`
    #[command(after_help = example("job start --config job.yaml"))]
    Start(Box<run::Args>),
    /// The same as `bench run --resume`
    #[command(after_help = example("job resume --job-path jobs/first"))]
    Resume(run::ResumeArgs),
    /// The same as `bench regrade`
    #[command(after_help = example("job regrade jobs/first"))]
    Regrade(regrade::Args),
}

fn example(line: &str) -> String {
    format!("Example:\n  bench {line}")
}

/// The command, and the variables of its `--env-file`.
pub fn parse() -> Result<(Cli, Vec<(String, String)>), ExitCode> {
    let cli = Cli::parse();
    match cli.env_file.as_deref().map(env_file::read).transpose() {
        Ok(variables) => Ok((cli, variables.unwrap_or_default())),
        Err(problem) => {
            output::error(&problem);
            Err(ExitCode::from(2))
        }
    }
}

pub async fn main(cli: Cli) -> ExitCode {
    let exit = match cli.command {
        Command::Run(args) | Command::Job(JobCommand::Start(args)) => run::execute(*args).await,
        Command::Job(JobCommand::Resume(args)) => run::resume(args).await,
        Command::Regrade(args) | Command::Job(JobCommand::Regrade(args)) => {
            regrade::execute(args).await
        }
        Command::Merge(args) => merge::execute(args).await,
        Command::Replay(args) => replay::execute(args).await,
        Command::Fork(args) => fork::execute(args).await,
        Command::Show(args) => show::execute(args),
        Command::Report(args) => report::execute(args),
        Command::Compare(args) => compare::execute(args),
        Command::Audit(args) => audit::execute(args),
        Command::View(args) => view::execute(args).await,
        Command::List(args) => list::execute(args).await,
        Command::Download(args) => download::execute(args).await,
        Command::Init(args) => init::execute(args),
        Command::Lint(args) => lint::execute(args).await,
        Command::Shell(args) => shell::execute(args).await,
        Command::Validate(args) => validate::execute(args).await,
        Command::Convert(args) => convert::execute(args).await,
        Command::Evaluate(args) => evaluate::execute(*args).await,
        Command::Export(args) => export::execute(args),
        Command::Agents(args) => agents::execute(args),
        Command::Doctor(args) => doctor::execute(args).await,
        Command::Clean(args) => clean::execute(args).await,
        Command::Schema(args) => schema::execute(args),
        Command::Completions { shell } => completions(shell),
        Command::Man(args) => man::execute(args),
    };
    let status = exit.unwrap_or_else(|refusal| {
        output::refusal(&refusal);
        Status::Refused
    });
    ExitCode::from(match status {
        Status::Success => 0,
        Status::Incomplete => 1,
        Status::Refused => 2,
        Status::GateFailed => 3,
        Status::Interrupted => 130,
        Status::Passed(code) => code,
    })
}

fn completions(shell: clap_complete::Shell) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "bench", &mut script);
    output::result(String::from_utf8_lossy(&script).trim_end());
    Ok(Status::Success)
}

impl Status {
    fn success_if(is_complete: bool) -> Self {
        if is_complete {
            Self::Success
        } else {
            Self::Incomplete
        }
    }
}

#[cfg(test)]
mod tests;
