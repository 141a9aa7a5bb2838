//! Keeps a job going at a registry's pull limit.
//!
//! A running trial that meets the limit gives its slot up. From then on each trial's images are
//! made before it starts, and one that lacks an image is set aside. Both kinds return to the queue
//! when a pull is worth another try.

use std::collections::{HashMap, HashSet};

use tokio::sync::mpsc::UnboundedSender;
use tokio::task::JoinSet;

use super::Dispatcher;
use crate::job::{Event, Job};
use crate::sandbox::PullLimit;
use crate::trial::{Obtained, discard_spare};

#[derive(Default)]
pub struct Waiting {
    /// Empty until the job meets a limit.
    notices: HashSet<String>,
    /// The trials that wait for each limit to be over.
    set_aside: Vec<(PullLimit, Vec<usize>)>,
    /// The trials that have begun and have no slot, each with the way to wake it.
    paused: HashMap<usize, UnboundedSender<()>>,
    /// How many trials hold a slot while their images are made.
    n_obtaining: usize,
    /// The trials for which that is done.
    supplied: HashSet<usize>,
    pub work: JoinSet<News>,
}

pub enum News {
    Obtained(usize, Obtained),
    Over(PullLimit),
}

impl Waiting {
    /// How many slots are taken, if `n_running` trials have begun and not ended.
    pub fn slots_taken(&self, n_running: usize) -> usize {
        let n_paused = self.paused.values().filter(|it| !it.is_closed()).count();
        (n_running + self.n_obtaining).saturating_sub(n_paused)
    }
}

impl Job {
    /// Such a trial must not meet a limit once it has begun: it would wait with its agent's
    /// container alive, and with paid work that no resume could take up.
    fn verifies_between_steps(&self, index: usize) -> bool {
        let steps = &self.inputs.tasks[&self.plan.trials[index].task].steps;
        let mut earlier = steps.iter().rev().skip(1);
        earlier.any(|step| step.task.config.verifier.is_separate)
    }
}

impl Dispatcher<'_> {
    /// Takes over a trial that has just got a slot, unless it is to start now.
    pub(super) fn diverts(&mut self, index: usize) -> bool {
        let waiting = &mut self.waiting;
        if let Some(wake) = waiting.paused.remove(&index) {
            if wake.send(()).is_err() {
                self.admission.release(index);
            }
            return true;
        }
        let is_due = !waiting.notices.is_empty() || self.worker.job.verifies_between_steps(index);
        if !is_due || waiting.supplied.remove(&index) {
            return false;
        }
        waiting.n_obtaining += 1;
        let (worker, images) = (self.worker.clone(), self.worker.job.needs(index).images);
        waiting.work.spawn(async move {
            let obtained = Obtained::all(&worker.context, images, &worker.no_more_tries).await;
            News::Obtained(index, obtained)
        });
        true
    }

    pub(super) fn on_pause(&mut self, trial: &str, limit: PullLimit, wake: UnboundedSender<()>) {
        let mut trials = self.job().plan.trials.iter();
        if let Some(index) = trials.position(|planned| planned.name == trial) {
            self.waiting.paused.insert(index, wake);
            self.admission.release(index);
            self.set_aside(index, limit);
        }
    }

    pub(super) fn on_news(&mut self, news: News) {
        match news {
            News::Obtained(index, Obtained { images, limit }) => {
                self.waiting.n_obtaining -= 1;
                self.admission.release(index);
                for made in images {
                    self.on_early_image(Some(made));
                }
                match limit {
                    Some(limit) => self.set_aside(index, limit),
                    None => {
                        self.waiting.supplied.insert(index);
                        self.queue.push_front(index);
                    }
                }
            }
            News::Over(limit) => {
                let over = self.waiting.set_aside.extract_if(.., |it| it.0 == limit);
                self.queue.extend(over.flat_map(|(_, trials)| trials));
                let paused = &self.waiting.paused;
                (self.queue.make_contiguous()).sort_by_key(|it| (!paused.contains_key(it), *it));
                self.look_ahead.rewind(&self.queue);
            }
        }
    }

    /// Ends the paused trials as interrupted, once nothing more is to start.
    pub(super) fn release_paused(&mut self) {
        if self.no_more_tries().is_cancelled() {
            self.waiting.paused.clear();
        }
    }

    fn set_aside(&mut self, index: usize, limit: PullLimit) {
        let (worker, dir) = (self.worker.clone(), self.job().trial_dir(index));
        (self.removals).spawn(async move { discard_spare(&worker.context, &dir).await });
        if self.waiting.notices.insert(limit.notice().to_owned()) {
            self.emit(&Event::Notice(limit.notice().to_owned()));
        }
        let waiting = &mut self.waiting;
        if let Some((_, trials)) = waiting.set_aside.iter_mut().find(|it| it.0 == limit) {
            return trials.push(index);
        }
        waiting.set_aside.push((limit.clone(), vec![index]));
        let stop = self.worker.no_more_tries.clone();
        waiting.work.spawn(async move {
            stop.run_until_cancelled(limit.wait()).await;
            News::Over(limit)
        });
    }
}
