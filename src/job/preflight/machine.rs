//! Refuses, before the job, the tasks that the engine's machine is too small for or cannot limit.

use std::collections::BTreeSet;

use crate::plan::Draft;
use crate::problem::Problem;
use crate::sandbox::{Backend, Limited};
use crate::task::Task;

const NAMED_TASKS: usize = 5;

/// Returns the machine's memory. The engine is asked only if a task to run has a limit.
pub async fn check(draft: &Draft, backend: &dyn Backend) -> Result<Option<u64>, Problem> {
    let (plan, has_agent) = (&draft.plan, draft.plan.runs_agents());
    let pending = draft.standing.pending.iter();
    let mut limited = Vec::new();
    for index in BTreeSet::from_iter(pending.map(|index| plan.trials[*index].task)) {
        let task = &draft.inputs.tasks[&index];
        let needs = task.needs(has_agent, plan.settings.force_build);
        let wanted = Limited {
            memory: needs.memory_mb > 0,
            cpus: needs.cpus > 0.0,
        };
        limited.extend((wanted != Limited::default()).then_some((task, wanted, needs.cpus)));
    }
    if limited.is_empty() {
        return Ok(None);
    }
    let Some(machine) = backend.machine().await else {
        return Ok(None);
    };
    if draft.must_fit_engine {
        for (task, wanted, _) in &limited {
            if let Some((cause, remedy)) = machine.can_limit.lack(*wanted) {
                return Err(task.locate("environment", Problem::new(cause, remedy)));
            }
        }
        if let Some(present) = machine.n_cpus {
            check_cpus(
                limited.iter().map(|(task, _, cpus)| (*task, *cpus)),
                present,
            )?;
        }
    }
    Ok(machine.memory_mb)
}

fn check_cpus<'a>(
    needs: impl Iterator<Item = (&'a Task, f64)>,
    present: f64,
) -> Result<(), Problem> {
    let needs = Vec::from_iter(needs.filter(|(_, most)| *most > present));
    let Some((first, _)) = needs.first() else {
        return Ok(());
    };
    let named = needs.iter().take(NAMED_TASKS);
    let mut asked = Vec::from_iter(named.map(|(it, most)| format!("{} {most}", it.name)));
    let n_others = needs.len() - asked.len();
    asked.extend((n_others > 0).then(|| format!("and {n_others} more")));
    let cause = format!(
        "the engine has {present} CPUs, and these tasks ask for more: {}",
        asked.join(", ")
    );
    let remedy = format!(
        "Use a larger machine, leave them out with -x, or let their trials fail with --skip-invalid. `bench run` also takes --override-cpus {present}, which a sidecar does not get."
    );
    Err(first.locate("environment.cpus", Problem::new(cause, remedy)))
}
