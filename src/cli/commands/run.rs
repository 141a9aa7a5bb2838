//! `bench run` and `bench job resume`.

use std::path::PathBuf;

use crate::cli::flags::OutputFlags;
use crate::cli::flags::foreign::ForeignFlags;
use crate::cli::flags::gate::FailUnder;
use crate::cli::flags::job::{
    ALL, ATTEMPTS, EACH_RUN, FILTER, IN_PLACE_OF_PATH, JobFlags, Place, SOURCE, of_set,
};
use crate::cli::flags::resumable::{Resumable, group, named};
use crate::cli::render::{dry_run, fetching, output};
use crate::cli::{Exit, Status, launch};
use crate::plan::{self, Draft, Purpose};
use crate::problem::Problem;

/// The flags that `-h` shows.
const COMMON: &str = "path dataset task n-tasks agent model ak base-url max-turns cost-limit config resume \
    n-attempts job-name jobs-dir n-concurrent max-retries job-cost-limit dry-run json yes env-file";

#[derive(clap::Args)]
#[command(
    mut_arg("path", |path| path.required_unless_present_any(["resume", "config"].iter().chain(&IN_PLACE_OF_PATH))),
    resumable_with(&[group::<EachRunFlags>(), named(&["!environment.force_build"]), of_set(SOURCE | FILTER | ATTEMPTS)]),
    mut_args(|flag| {
        let is_common = COMMON.split(' ').any(|name| flag.get_long() == Some(name));
        flag.hide_short_help(!is_common)
    }),
)]
pub struct Args {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    job: JobFlags<ALL>,
    /// A job file, YAML or JSON, in Harbor's shape. Later files outrank it, and so do flags
    #[arg(short, long, value_name = "FILE", help_heading = "Job")]
    config: Vec<PathBuf>,
    /// Continue this job: run what was interrupted, never started or lost to a fault.
    /// With -k it gets more attempts, and with -t, -l or --tasks-from more tasks
    #[arg(long, value_name = "JOB", help_heading = "Job")]
    resume: Option<PathBuf>,
    #[command(flatten)]
    each_run: EachRunFlags,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    /// The job's directory
    #[arg(short = 'p', long, value_name = "JOB")]
    job_path: PathBuf,
    #[command(flatten)]
    job: JobFlags<EACH_RUN>,
    #[command(flatten)]
    each_run: EachRunFlags,
}

#[derive(clap::Args)]
struct EachRunFlags {
    /// When resuming, also run the trials that have no verdict and this exception type
    #[arg(
        short = 'f',
        long = "filter-error-type",
        value_name = "TYPE",
        help_heading = "Job"
    )]
    error_types: Vec<String>,
    /// Check the input and print the plan; run nothing
    #[arg(long, help_heading = "Job")]
    dry_run: bool,
    /// The same as --dry-run --json
    #[arg(long, help_heading = "Job")]
    print_config: bool,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    gate: FailUnder,
    #[command(flatten)]
    foreign: ForeignFlags,
}

pub async fn execute(args: Args) -> Exit {
    let mut flags = args.each_run;
    flags.foreign.check()?.iter().for_each(output::warning);
    let options = args.job.at(args.place).over(&args.config)?;
    flags.output.quiet |= options.quiet;
    let options = fetching::with_tasks(options, args.resume.as_deref(), flags.output.quiet).await?;
    let draft = match args.resume {
        Some(job) => plan::resume(&job, &options, &flags.error_types)?,
        None if flags.error_types.is_empty() => plan::new_job(options, Purpose::Run)?,
        None => {
            let cause = "--filter-error-type picks trials of an earlier job";
            return Err(Problem::new(cause, "Use it with --resume.").into());
        }
    };
    run(draft, &flags).await
}

pub async fn resume(args: ResumeArgs) -> Exit {
    let flags = args.each_run;
    flags.foreign.check()?.iter().for_each(output::warning);
    let (job, options) = (&args.job_path, args.job.options()?);
    let options = fetching::with_tasks(options, Some(job), flags.output.quiet).await?;
    let draft = plan::resume(job, &options, &flags.error_types)?;
    run(draft, &flags).await
}

async fn run(draft: Draft, flags: &EachRunFlags) -> Exit {
    if !(flags.dry_run || flags.print_config) {
        return launch::run_and_gate(draft, &flags.output, &flags.gate).await;
    }
    launch::show_warnings(&draft);
    if flags.output.json || flags.print_config {
        output::json(&draft.plan);
    } else {
        output::result(dry_run::render(&draft));
    }
    Ok(Status::Success)
}
