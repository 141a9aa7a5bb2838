//! Matches an earlier job's tasks and trials with the tasks as they are today.

use std::collections::HashMap;
use std::path::Path;

use super::parts::path_below;
use crate::record::plan::{Plan, PlannedTrial};
use crate::task::Task;

pub struct Matched<'a> {
    old_trials: &'a [PlannedTrial],
    /// For each of the earlier tasks, the index of today's that has its path.
    pub today: Vec<Option<usize>>,
}

impl<'a> Matched<'a> {
    pub fn new(old: &'a Plan, root: &Path, tasks: &[Task]) -> Self {
        let by_path: HashMap<_, _> = (tasks.iter().enumerate())
            .map(|(index, task)| (path_below(root, &task.dir), index))
            .collect();
        let today = old.tasks.iter().map(|it| by_path.get(&it.path).copied());
        Self {
            old_trials: &old.trials,
            today: today.collect(),
        }
    }

    /// Those whose task is still there, each with that task's index of today.
    pub fn trials(&self) -> impl Iterator<Item = PlannedTrial> {
        self.old_trials.iter().filter_map(|trial| {
            Some(PlannedTrial {
                task: self.today[trial.task]?,
                ..trial.clone()
            })
        })
    }
}
