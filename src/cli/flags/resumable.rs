//! Which flags go with `--resume`. Any other would make the job measure something else.

use clap::{Command, Id};

use super::OutputFlags;
use super::job::{EACH_RUN, PATH, is_in};

const RESUME: &str = "resume";

pub trait Resumable {
    /// Refuses each flag beside `--resume` but the path, the pace, the output and those in `free`.
    /// So a new flag is refused until it is known to be harmless.
    fn resumable_with(self, free: &[Vec<Id>]) -> Self;
}

impl Resumable for Command {
    fn resumable_with(self, free: &[Vec<Id>]) -> Self {
        let always = [named(&[RESUME, "place"]), group::<OutputFlags>()];
        let mut fixed = ids(&self);
        fixed.retain(|id| !is_in(PATH | EACH_RUN, id.as_str()));
        fixed.retain(|id| !always.iter().chain(free).any(|ids| ids.contains(id)));
        self.mut_arg(RESUME, |resume| resume.conflicts_with_all(fixed))
    }
}

pub fn group<Flags: clap::Args>() -> Vec<Id> {
    ids(&Flags::augment_args(Command::new("group")))
}

pub fn named(fields: &[&'static str]) -> Vec<Id> {
    fields.iter().copied().map(Id::from).collect()
}

/// Without the flags that every command has.
fn ids(command: &Command) -> Vec<Id> {
    let own = command.get_arguments().filter(|arg| !arg.is_global_set());
    own.map(|arg| arg.get_id().clone()).collect()
}

#[cfg(test)]
mod tests;
