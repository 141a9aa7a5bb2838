//! Takes one trial to its end, trying again after faults that are not the agent's or the task's.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio_util::sync::CancellationToken;

use crate::agent::Agent;
use crate::job::Job;
use crate::model::Budget;
use crate::record::row::Row;
use crate::record::trial::TrialResult;
use crate::relay::egress::Egress;
use crate::runtimes;
use crate::task::Needs;
use crate::treatment::Treatment;
use crate::trial::{
    self, Assignment, Context, Failure, FinishedTrial, ImagePins, Interrupt, ShellRequest, Signal,
    Work,
};

/// What the running trials of a job share.
pub struct Worker {
    pub job: Job,
    pub context: Context,
    pub retries: UnboundedSender<Retry>,
    /// Fires when the job is halted or interrupted.
    pub no_more_tries: CancellationToken,
}

pub struct Retry {
    pub result: TrialResult,
    pub wait: Duration,
}

impl Worker {
    pub async fn run(&self, index: usize) -> FinishedTrial {
        let mut outcome = self.attempt(index).await;
        let rule = &self.job.plan.settings.retry;
        for retry in 0..self.job.plan.settings.max_retries {
            let may_pass = Row::from(&outcome.result)
                .fault()
                .is_some_and(|kind| rule.covers(kind));
            let Some(wait) = rule
                .wait(retry, outcome.retry_after)
                .filter(|_| may_pass && !self.no_more_tries.is_cancelled())
            else {
                break;
            };
            let _ = self.retries.send(Retry {
                result: outcome.result.clone(),
                wait,
            });
            if self
                .no_more_tries
                .run_until_cancelled(tokio::time::sleep(wait))
                .await
                .is_none()
            {
                break;
            }
            outcome = self.attempt(index).await;
        }
        outcome
    }

    /// Starts the container of a waiting trial, if the job has its image.
    pub fn start_spare(self: &Arc<Self>, index: usize) {
        let (job, spares) = (&self.job, &self.context.spares);
        let dir = job.trial_dir(index);
        if spares.has_room_for(&dir)
            && let Some((source, _)) = job.needs(index).images.first()
            && let Some(image) = spares.image(source)
        {
            let (worker, key) = (self.clone(), dir.clone());
            let starting = async move {
                let (job, planned) = (&worker.job, &worker.job.plan.trials[index]);
                let (task, work) = (&job.inputs.tasks[&planned.task], job.work(index, &dir));
                let (work, stop) = ((work, job.treatment(index)), &worker.no_more_tries);
                trial::start_spare(&worker.context, (task, &dir), work, &image, stop).await
            };
            spares.add(key, runtimes::for_trial(index).spawn(starting));
        }
    }

    async fn attempt(&self, index: usize) -> FinishedTrial {
        let dir = self.job.trial_dir(index);
        trial::run(&self.context, self.job.assignment(index, &dir)).await
    }
}

impl Job {
    /// Sets the first trial up as a run would, for a person to enter.
    pub async fn shell(
        self,
        interrupt: &Interrupt,
        request: ShellRequest<'_>,
    ) -> Result<i32, Failure> {
        let context = self.context(interrupt, mpsc::unbounded_channel().0);
        let dir = self.trial_dir(0);
        trial::shell(&context, self.assignment(0, &dir), request).await
    }

    pub(super) fn context(
        &self,
        interrupt: &Interrupt,
        signals: UnboundedSender<Signal>,
    ) -> Context {
        Context {
            backend: self.backend.clone(),
            plan: self.plan.clone(),
            egress: Egress::new(self.plan.settings.network.connect_to.clone()),
            search: self.search.clone(),
            secrets: self.secrets.clone(),
            prices: self.inputs.prices.clone(),
            budget: Arc::new(Budget::new(self.plan.settings.job_cost_limit_usd)),
            interrupt: interrupt.clone(),
            signals,
            known_libcs: Mutex::default(),
            prefetches: Default::default(),
            spares: Default::default(),
            removals: trial::Removals::new(self.backend.clone()),
            context_pins: self.context_pins.clone(),
            image_pins: ImagePins::new(self.standing.image_pins.clone()),
        }
    }

    pub(super) fn trial_dir(&self, index: usize) -> PathBuf {
        self.dir.path.join(&self.plan.trials[index].name)
    }

    pub(super) fn needs(&self, index: usize) -> Needs {
        let planned = &self.plan.trials[index];
        let work = self.work(index, &self.trial_dir(index));
        let task = &self.inputs.tasks[&planned.task];
        let has_agent = matches!(work, Work::Agent(_));
        task.needs(has_agent, self.plan.settings.force_build)
    }

    fn work(&self, index: usize, dir: &Path) -> Work<'_> {
        let planned = &self.plan.trials[index];
        match (&planned.regrade_of, self.ready.get(&planned.agent)) {
            (Some(source), _) if !trial::has_handover(dir) => Work::CopiedFrom(source),
            (None, Some(agent)) if !trial::needs_only_tests(dir) => Work::Agent(agent),
            _ => Work::Saved,
        }
    }

    fn treatment(&self, index: usize) -> Option<&Treatment> {
        let name = self.plan.trials[index].treatment.as_ref()?;
        self.inputs.treatments.get(name)
    }

    /// `dir` is the trial's directory.
    pub(super) fn assignment<'a>(&'a self, index: usize, dir: &'a Path) -> Assignment<'a> {
        let planned = &self.plan.trials[index];
        let task = &self.inputs.tasks[&planned.task];
        let kwargs = self.inputs.agents.get(planned.agent).map(Agent::options);
        let lock = self.plan.trial_lock(planned, task, kwargs.clone());
        let mut blank = (self.plan).blank_result(planned, &self.dir.path, task, kwargs);
        blank.bench.replay = self.plan.replayed(planned);
        Assignment {
            task,
            dir,
            blank,
            lock,
            work: self.work(index, dir),
            treatment: self.treatment(index),
        }
    }
}
