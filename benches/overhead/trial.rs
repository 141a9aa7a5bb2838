//! What a trivial trial costs beside `docker run --rm IMAGE true`.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use super::process::{Running, Usage, docker};
use super::table::{Table, in_turns};
use super::task::Task;
use crate::{Options, Result};

const MEMORY_TARGET_MB: f64 = 35.0;

#[derive(Clone, Copy)]
pub struct Load {
    pub name: &'static str,
    trials: usize,
    concurrent: usize,
    pub samples_per_round: usize,
    ratio_target: f64,
}

pub const SINGLE: Load = Load {
    name: "1 trial",
    trials: 1,
    concurrent: 1,
    samples_per_round: 3,
    ratio_target: 1.0,
};
pub const BATCH: Load = Load {
    name: "24 trials, 4 at a time",
    trials: 24,
    concurrent: 4,
    samples_per_round: 1,
    ratio_target: 1.0,
};

pub fn measure(options: &Options, table: &mut Table) -> Result<()> {
    for (mode, network) in [("public", "default"), ("no-network", "none")] {
        let config = format!("[environment]\nnetwork_mode = \"{mode}\"\n");
        let task = Task::new(&options.image)?.with("task.toml", &config)?;
        let bare = ["run", "--rm", "--network", network, &options.image, "true"];
        let harbor = || options.harbor().filter(|_| mode == "public");
        eprintln!("building the image and warming up");
        SINGLE.time_docker(&bare)?;
        SINGLE.time_job(options.bench(), &task, &[])?;
        // The timed run reports a failure.
        let _ = harbor().map(|harbor| SINGLE.time_job(harbor, &task, &[]));
        for load in [SINGLE, BATCH] {
            let case = format!("{}, {mode}, against `docker run`", load.name);
            eprintln!("{case}");
            let (runs, against) = in_turns(
                options.rounds() * load.samples_per_round,
                || load.time_job(options.bench(), &task, &[]),
                || load.time_docker(&bare),
            )?;
            let targets = [load.ratio_target, MEMORY_TARGET_MB].map(Some);
            table.runs(&case, &runs, &against, targets);
            if let Some(harbor) = harbor() {
                table.harbor(load.time_job(harbor, &task, &[]), &against);
            }
        }
    }
    Ok(())
}

impl Load {
    pub fn time_job(self, program: Command, task: &Task, flags: &[&str]) -> Result<Usage> {
        let (trials, concurrent) = (self.trials.to_string(), self.concurrent.to_string());
        let flags = [&["-k", &trials, "-n", &concurrent], flags].concat();
        Running::job(program, &task.dir, &flags)?.pass(self.trials)
    }

    pub fn time_docker(self, arguments: &[&str]) -> Result<f64> {
        let taken = AtomicUsize::new(0);
        let work = || -> Result<()> {
            while taken.fetch_add(1, Ordering::Relaxed) < self.trials {
                docker(arguments)?;
            }
            Ok(())
        };
        let start = Instant::now();
        thread::scope(|scope| {
            let workers: Vec<_> = (0..self.concurrent).map(|_| scope.spawn(work)).collect();
            workers
                .into_iter()
                .try_for_each(|worker| worker.join().map_err(|_| "a worker panicked")?)
        })?;
        Ok(start.elapsed().as_secs_f64())
    }
}
