//! `bench doctor`.

use crate::cli::flags::job::{AGENT, BACKEND, JOBS_DIR, JobFlags};
use crate::cli::render::output;
use crate::cli::render::progress::Display;
use crate::cli::{Exit, Status};
use crate::job::{Event, doctor};
use crate::plan::agents;
use crate::problem::Problem;

#[derive(clap::Args)]
pub struct Args {
    /// Print an array with an object for each check
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    job: JobFlags<{ AGENT | JOBS_DIR | BACKEND }>,
}

pub async fn execute(args: Args) -> Exit {
    let options = args.job.options()?;
    let has_agent = options.agents[0].name.is_some();
    if options.models.len() > 1 {
        let cause = "this command takes one model";
        return Err(Problem::new(cause, "Run it once for each --model.").into());
    }
    if !has_agent {
        // A model with no agent is a slip in the command, and no check that failed.
        agents::resolve(&options)?;
    }
    let display = Display::new(false);
    let observer = |event: &Event| display.show(event);
    let backend = options.backend_over(Default::default())?;
    let checks = doctor::examine(backend, &options, &observer).await;
    if args.json {
        output::json(&checks);
    } else {
        for check in &checks {
            let detail = check.detail.replace('\n', "\n             ");
            output::result(format_args!(
                "{:<6} {:<7} {detail}",
                match (check.ok, check.is_note) {
                    (false, _) => "FAILED",
                    (true, true) => "note",
                    (true, false) => "ok",
                },
                check.name
            ));
        }
        if !has_agent {
            output::message("Add --agent NAME to check an agent's program and key too.");
        }
    }
    Ok(if checks.iter().all(|check| check.ok) {
        Status::Success
    } else {
        Status::Refused
    })
}
