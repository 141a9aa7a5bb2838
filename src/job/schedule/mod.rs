//! Runs a job's trials side by side, and owns all that changes while they run.

mod admission;
mod image_use;
mod look_ahead;
mod pull_limit;
mod worker;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use admission::Admission;
use image_use::ImageUse;
use look_ahead::LookAhead;
use worker::{Retry, Worker};

use super::{Event, Job, Observer, Progress, spend, summary};
use crate::record::error::ErrorKind;
use crate::record::job::JobSummary;
use crate::record::plan::Plan;
use crate::record::row::Row;
use crate::record::trial::Phase;
use crate::record::trial::Rewards;
use crate::record::{self, RESULT_FILE};
use crate::runtimes;
use crate::sandbox::Image;
use crate::task::ImageSource;
use crate::trial::{self, FinishedTrial, Interrupt, Signal};
use crate::units::count;

/// This many trials in a row that end with the same general fault halt the job.
const FAULTS_IN_A_ROW: usize = 5;

/// The job's result.json is derived data, so a large job need not rewrite it for every trial.
const SUMMARY_INTERVAL: Duration = Duration::from_secs(2);
/// Writing it takes longer as a job grows, so the pause is also this many times the last write.
const SUMMARY_PAUSE_FACTOR: u32 = 50;

pub struct Finished {
    pub summary: JobSummary,
    pub(super) plan: Arc<Plan>,
    pub(super) rows: Vec<Option<Row>>,
}

struct Dispatcher<'a> {
    worker: Arc<Worker>,
    observer: Observer<'a>,
    rows: Vec<Option<Row>>,
    known_rewards: Vec<Arc<Rewards>>,
    queue: VecDeque<usize>,
    running: JoinSet<(usize, FinishedTrial)>,
    progress: Progress,
    halted: Option<String>,
    streak: Option<(ErrorKind, usize)>,
    admission: Admission,
    look_ahead: LookAhead,
    waiting: pull_limit::Waiting,
    image_use: ImageUse,
    removals: JoinSet<()>,
}

impl Job {
    pub async fn run(mut self, interrupt: &Interrupt, observer: Observer<'_>) -> Finished {
        let (signal_sender, mut signals) = mpsc::unbounded_channel();
        let (retry_sender, mut retries) = mpsc::unbounded_channel();
        let context = self.context(interrupt, signal_sender);
        let (rows, queue) = (
            std::mem::take(&mut self.standing.rows),
            std::mem::take(&mut self.standing.pending),
        );
        let budget = context.budget.clone();
        let worker = Worker {
            job: self,
            context,
            retries: retry_sender,
            no_more_tries: interrupt.soft.child_token(),
        };
        let mut dispatcher = Dispatcher::new(worker, rows, queue, observer);

        dispatcher.begin().await;
        let (mut summary_due, mut summary_pause) = (None, dispatcher.refresh_summary());
        loop {
            dispatcher.fill_slots();
            if dispatcher.running.is_empty() && dispatcher.waiting.work.is_empty() {
                break;
            }
            tokio::select! {
                biased;
                Some(signal) = signals.recv() => dispatcher.on_signal(signal),
                () = budget.charged() => dispatcher.on_charge(),
                Some(Retry { result, wait }) = retries.recv() => dispatcher.emit(&Event::Retrying { result: &result, wait }),
                Some(ended) = dispatcher.running.join_next() => {
                    while let Ok(signal) = signals.try_recv() {
                        dispatcher.on_signal(signal);
                    }
                    match ended {
                        Ok((index, outcome)) => dispatcher.on_outcome(index, outcome),
                        Err(panic) => dispatcher.halt(format!("a trial met a bug in bench: {panic}")),
                    }
                    summary_due.get_or_insert(Instant::now() + summary_pause);
                }
                Some(news) = dispatcher.waiting.work.join_next() => match news {
                    Ok(news) => dispatcher.on_news(news),
                    Err(panic) => dispatcher.halt(format!("a trial met a bug in bench: {panic}")),
                },
                Some(made) = dispatcher.look_ahead.work.join_next() => dispatcher.on_early_image(made.ok().flatten()),
                () = tokio::time::sleep_until(summary_due.unwrap_or_else(Instant::now)), if summary_due.is_some() => {
                    summary_due = None;
                    summary_pause = dispatcher.refresh_summary();
                }
            }
        }
        dispatcher.finish().await
    }

    fn image_sources(&self, trial: usize) -> Vec<ImageSource> {
        self.inputs.tasks[&self.plan.trials[trial].task]
            .image_sources(self.plan.settings.force_build)
    }
}

impl<'a> Dispatcher<'a> {
    fn new(
        worker: Worker,
        rows: Vec<Option<Row>>,
        queue: Vec<usize>,
        observer: Observer<'a>,
    ) -> Self {
        let job = &worker.job;
        let mut image_use = ImageUse::default();
        let mut is_settled: Vec<_> = rows.iter().map(Option::is_some).collect();
        for index in &queue {
            if job.plan.settings.remove_images {
                image_use.expect_trial(job.image_sources(*index));
            }
            is_settled[*index] = false;
        }
        let budget = &worker.context.budget;
        if job.is_resumed {
            budget.charge(spend::so_far(&job.dir.path, &job.plan));
        }
        let mut progress = Progress {
            n_total: rows.len(),
            spent: budget.spent(),
            ..Progress::default()
        };
        rows.iter()
            .zip(is_settled)
            .filter_map(|(row, is_settled)| row.as_ref().filter(|_| is_settled))
            .for_each(|row| count_in(&mut progress, row));
        let budget_mb = (job.plan.settings.capacity).budget_mb(job.machine_memory_mb);
        Self {
            admission: Admission::new(budget_mb),
            look_ahead: LookAhead::new(&queue),
            worker: Arc::new(worker),
            observer,
            known_rewards: Vec::new(),
            rows,
            queue: queue.into(),
            running: JoinSet::new(),
            progress,
            halted: None,
            streak: None,
            waiting: Default::default(),
            image_use,
            removals: JoinSet::new(),
        }
    }

    fn job(&self) -> &Job {
        &self.worker.job
    }

    fn no_more_tries(&self) -> &CancellationToken {
        &self.worker.no_more_tries
    }

    fn emit(&self, event: &Event) {
        if let Some(line) = event.line() {
            self.job().dir.log(&self.job().secrets.mask(&line));
        }
        (self.observer)(event);
    }

    async fn begin(&mut self) {
        if self.job().is_resumed {
            self.sweep().await;
        }
        self.emit(&Event::Started {
            dir: &self.job().dir.path,
            n_to_run: self.queue.len(),
            n_total: self.rows.len(),
        });
        self.emit(&Event::Spent(self.progress));
    }

    fn fill_slots(&mut self) {
        self.release_paused();
        while self.waiting.slots_taken(self.running.len()) < self.job().plan.settings.n_concurrent
            && let Some(&index) = self.queue.front()
        {
            self.check_spending();
            if self.no_more_tries().is_cancelled() || !self.admit(index) {
                break;
            }
            self.queue.pop_front();
            if self.diverts(index) {
                continue;
            }
            let worker = self.worker.clone();
            let trial = async move { (index, worker.run(index).await) };
            self.running.spawn_on(trial, &runtimes::for_trial(index));
        }
        self.look_ahead.advance(&self.worker, &self.queue);
    }

    fn admit(&mut self, index: usize) -> bool {
        let job = &self.worker.job;
        let task = &job.plan.tasks[job.plan.trials[index].task].name;
        let decision = (self.admission).admit(index, task, || job.needs(index).memory_mb);
        if let Some(notice) = decision.notice {
            self.emit(&Event::Notice(notice));
        }
        decision.is_admitted
    }

    fn overspent(&self) -> Option<String> {
        let budget = &self.worker.context.budget;
        let (limit, spent) = (budget.used_up()?, budget.spent().usd);
        Some(format!(
            "${spent:.2} is spent, and --job-cost-limit is ${limit:.2}; resume with a higher one"
        ))
    }

    fn check_spending(&mut self) {
        if let Some(reason) = self.overspent() {
            self.halt(reason);
        }
    }

    fn on_charge(&mut self) {
        self.progress.spent = self.worker.context.budget.spent();
        self.emit(&Event::Spent(self.progress));
        self.check_spending();
    }

    fn halt(&mut self, reason: String) {
        self.no_more_tries().cancel();
        if !self.queue.is_empty() || !self.waiting.work.is_empty() {
            self.announce_halt(reason);
        }
    }

    fn announce_halt(&mut self, reason: String) {
        if self.halted.is_none() {
            self.emit(&Event::Halted { reason: &reason });
            self.halted = Some(reason);
        }
    }

    fn on_signal(&mut self, signal: Signal) {
        match signal {
            Signal::Phase { trial, phase } => {
                self.look_ahead.has_begun |= phase != Phase::Environment;
                self.emit(&Event::Phase {
                    trial: &trial,
                    phase,
                });
            }
            Signal::Paused { trial, limit, wake } => self.on_pause(&trial, limit, wake),
            Signal::Notice { text } => self.emit(&Event::Notice(text)),
        }
    }

    fn on_outcome(&mut self, index: usize, outcome: FinishedTrial) {
        self.admission.release(index);
        self.on_charge();
        let mut row = Row::from(&outcome.result);
        row.share_rewards(&mut self.known_rewards);
        count_in(&mut self.progress, &row);
        self.emit(&Event::Finished {
            result: &outcome.result,
            progress: self.progress,
        });

        self.streak = match (row.fault().filter(|kind| kind.is_general()), self.streak) {
            (Some(kind), Some((last, count))) if kind == last => Some((kind, count + 1)),
            (fault, _) => fault.map(|kind| (kind, 1)),
        };
        if let Some((kind, count @ FAULTS_IN_A_ROW..)) = self.streak {
            self.halt(format!(
                "{count} trials in a row ended with {}",
                kind.exception_type()
            ));
        }
        if row.fault() == Some(ErrorKind::JobCostLimit)
            && let Some(reason) = self.overspent()
        {
            self.announce_halt(reason);
        }
        if !outcome.saved {
            self.halt(format!(
                "results cannot be written to {}",
                self.job().dir.path.display()
            ));
        }
        if self.job().plan.settings.job_cost_limit_usd.is_some() && row.has_unknown_cost() {
            self.halt("a trial's cost is unknown, so --job-cost-limit cannot hold; check its model's price and its flags".to_owned());
        }
        self.rows[index] = outcome.saved.then_some(row);
        if self.job().plan.settings.remove_images {
            let sources = self.job().image_sources(index);
            let spent = self.image_use.end_trial(sources, outcome.images);
            self.remove_images(spent);
        }
    }

    fn on_early_image(&mut self, made: Option<(ImageSource, Image)>) {
        if let Some((source, image)) = made.filter(|_| self.job().plan.settings.remove_images) {
            let spent = self.image_use.add_early(source, image);
            self.remove_images(spent);
        }
    }

    fn remove_images(&mut self, images: impl IntoIterator<Item = Image>) {
        while self.removals.try_join_next().is_some() {}
        for image in images {
            let worker = self.worker.clone();
            self.removals.spawn(async move {
                worker.context.removals.finish().await;
                if let Err(error) = worker.job.backend.remove_image(&image).await {
                    worker
                        .job
                        .dir
                        .log(&format!("the image {} stays: {error}", image.name));
                }
            });
        }
    }

    async fn sweep(&self) {
        match self.job().backend.sweep(&self.job().plan.id).await {
            Ok(0) => {}
            Ok(n_removed) => self.emit(&Event::Notice(format!(
                "Removed {} left by this job",
                count(n_removed, "container")
            ))),
            Err(error) => self.emit(&Event::Notice(format!(
                "Containers of this job may be left; resume or `bench clean` removes them: {error}"
            ))),
        }
    }

    /// Returns how long the next write should wait.
    fn refresh_summary(&self) -> Duration {
        let began = Instant::now();
        self.write_summary();
        SUMMARY_INTERVAL.max(began.elapsed() * SUMMARY_PAUSE_FACTOR)
    }

    fn write_summary(&self) -> JobSummary {
        let job = self.job();
        let state = summary::State {
            n_running: self.running.len(),
            spent: self.worker.context.budget.spent(),
            halted: self.halted.clone(),
        };
        let result = summary::derive(&job.plan, &job.dir.path, &self.rows, state);
        if let Err(error) = record::write_json(&job.dir.path.join(RESULT_FILE), &result) {
            self.emit(&Event::Notice(format!(
                "The job's {RESULT_FILE} is out of date until it is resumed: {error}"
            )));
        }
        result.bench
    }

    async fn finish(mut self) -> Finished {
        self.look_ahead.work.abort_all();
        trial::discard_spares(&self.worker.context).await;
        while let Some(made) = self.look_ahead.work.join_next().await {
            self.on_early_image(made.ok().flatten());
        }
        let unused = self.image_use.take_unused();
        self.remove_images(unused);
        std::mem::take(&mut self.removals).join_all().await;
        // A step that was cut may have been in the middle of creating a container.
        let was_cut = self.rows.iter().any(|row| {
            row.as_ref()
                .is_none_or(|row| row.is_resumable() || row.attempt > 1)
        });
        let removals = &self.worker.context.removals;
        removals.finish().await;
        if was_cut || removals.needs_sweep() {
            self.sweep().await;
        }
        Finished {
            summary: self.write_summary(),
            plan: self.job().plan.clone(),
            rows: self.rows,
        }
    }
}

fn count_in(progress: &mut Progress, row: &Row) {
    progress.n_done += 1;
    progress.n_passed += usize::from(row.is_pass());
    progress.n_errors += usize::from(row.fault().is_some());
}
