//! Makes the images and containers of the next trials while others run.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use tokio::task::JoinSet;

use super::worker::Worker;
use crate::sandbox::Image;
use crate::task::ImageSource;
use crate::trial::MAX_SPARES;

pub struct LookAhead {
    /// The end of the job's queue, from the first trial that has not been looked at.
    unseen: VecDeque<usize>,
    /// Until a trial is past its set-up, the first trials' own images have the slots to themselves.
    pub has_begun: bool,
    asked: HashSet<ImageSource>,
    pub work: JoinSet<Option<(ImageSource, Image)>>,
}

impl LookAhead {
    pub fn new(queue: &[usize]) -> Self {
        Self {
            unseen: queue.iter().copied().collect(),
            has_begun: false,
            asked: HashSet::new(),
            work: JoinSet::new(),
        }
    }

    /// For a queue that has got trials back.
    pub fn rewind(&mut self, queue: &VecDeque<usize>) {
        self.unseen.clone_from(queue);
        self.asked.clear();
    }

    pub fn advance(&mut self, worker: &Arc<Worker>, queue: &VecDeque<usize>) {
        let settings = &worker.job.plan.settings;
        let reach = (settings.capacity.look_ahead).unwrap_or(settings.n_concurrent);
        if !self.has_begun || reach == 0 || worker.no_more_tries.is_cancelled() {
            return;
        }
        for trial in queue.iter().take(reach.min(MAX_SPARES)) {
            worker.start_spare(*trial);
        }
        let n_waiting = queue.len();
        while self.unseen.len() > n_waiting.saturating_sub(reach)
            && let Some(trial) = self.unseen.pop_front()
        {
            // A trial that has started has asked for its first image itself.
            let n_own = usize::from(self.unseen.len() >= n_waiting);
            for (place, (source, limit)) in worker.job.needs(trial).images.into_iter().enumerate() {
                if self.asked.insert(source.clone())
                    && place >= n_own
                    && let Some(start) = worker.context.prefetches.announce(source, limit)
                {
                    let worker = worker.clone();
                    self.work.spawn(async move {
                        let stop = &worker.no_more_tries;
                        stop.run_until_cancelled(start.run(&worker.context)).await?
                    });
                }
            }
        }
    }
}
