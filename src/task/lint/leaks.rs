//! Tests and solutions that the agent can read. An error stops a job, so doubt makes it a warning.

use std::collections::HashMap;
use std::path::Path;

use super::dockerfile::Copy;
use super::{Finding, Folder, Lint, MAX_SOURCE_BYTES, Severity};
use crate::problem::Problem;
use crate::task::{DOCKERFILE, file_digest};

const ANSWER_MARKS: [&str; 5] = [
    "expected",
    "answer",
    "ground_truth",
    "groundtruth",
    "golden",
];

/// One of the two folders that the agent must not see.
struct Hidden<'a> {
    name: &'static str,
    rule: &'static str,
    folder: &'a Folder,
    /// Marks the names of the files that matter. Others are often inputs that both sides need.
    marks: &'a [&'static str],
    /// Whether a twin gives the task away, and is not a file that the agent is meant to have.
    gives_away: fn(&Lint, &Twin, &[Twin]) -> bool,
}

/// A file that reaches the agent and equals a hidden one.
struct Twin<'a> {
    visible: &'a Path,
    original: &'a Path,
    /// No later command of the Dockerfile removes it or closes it.
    stays: bool,
}

pub fn find(lint: &Lint) -> Vec<Finding> {
    let test_marks = [&["test_", "_test.", "test.sh", ".test."], &ANSWER_MARKS[..]].concat();
    let folders = [
        Hidden {
            name: "tests",
            rule: "tests-in-image",
            folder: &lint.tests,
            marks: &test_marks,
            gives_away: is_hidden_answer,
        },
        Hidden {
            name: "solution",
            rule: "solution-in-image",
            folder: &lint.solution,
            marks: &["solve", "solution", ".patch", ".diff"],
            gives_away: is_whole_solution,
        },
    ];
    folders.iter().filter_map(|it| it.worst(lint)).collect()
}

impl Hidden<'_> {
    fn worst(&self, lint: &Lint) -> Option<Finding> {
        let name = self.name;
        let finding = |is_certain, cause: String, file: &Path, line: Option<usize>| {
            let remedy = format!(
                "Keep it in {name}/ alone. bench puts that folder in place when it is needed."
            );
            let problem = Problem::new(cause, remedy).in_file(file).at_line(line);
            Severity::error_if(is_certain).finding(self.rule, problem)
        };
        let copies = lint.dockerfile.copies.iter();
        let of_copies = copies
            .filter(|copy| self.is_target(copy, lint))
            .map(|copy| {
                // Tests that the agent can see are sometimes meant.
                let is_certain = name == "solution" && !is_starter(copy, lint);
                let cause = format!("copies the {name} into the agent's image");
                finding(
                    is_certain,
                    cause,
                    &lint.task.dir.join(DOCKERFILE),
                    Some(copy.line),
                )
            });
        let twins = self.twins(lint);
        let of_twins = twins.iter().map(|twin| {
            let original = twin.original.strip_prefix(&lint.task.dir);
            let original = original.unwrap_or(twin.original).display();
            let verb = if twin.stays { "can" } else { "may be able to" };
            let cause = format!("is the same as {original}, and the agent {verb} read it");
            let is_certain = twin.stays && (self.gives_away)(lint, twin, &twins);
            finding(is_certain, cause, twin.visible, None)
        });
        (of_copies.chain(of_twins)).min_by_key(|finding| std::cmp::Reverse(finding.severity))
    }

    /// Whether `copy` fills the folder's place in the container, or reaches for it out of the context.
    fn is_target(&self, copy: &Copy, lint: &Lint) -> bool {
        let source = &copy.source.path;
        copy.destination.starts_with(Path::new("/").join(self.name))
            || source.starts_with(Path::new("..").join(self.name))
            || (source.starts_with(self.name) && !lint.environment.root.join(self.name).exists())
    }

    fn twins<'a>(&'a self, lint: &'a Lint) -> Vec<Twin<'a>> {
        let mut by_size = HashMap::<_, Vec<_>>::new();
        for (path, size) in &lint.environment.files {
            by_size.entry(size).or_default().push(path.as_path());
        }
        let mut twins = Vec::new();
        for (original, size) in &self.folder.files {
            let matters = (1..=MAX_SOURCE_BYTES).contains(size) && has_mark(original, self.marks);
            let Some(candidates) = by_size.get(size).filter(|_| matters) else {
                continue;
            };
            let digest = file_digest(original).unwrap_or_default();
            twins.extend(candidates.iter().filter_map(|visible| {
                let stays = stays_in_image(lint, visible)?;
                let is_same = file_digest(visible).is_ok_and(|other| other == digest);
                is_same.then_some(Twin {
                    visible,
                    original,
                    stays,
                })
            }));
        }
        twins
    }
}

/// None for a file of environment/ that never reaches the agent's container.
fn stays_in_image(lint: &Lint, file: &Path) -> Option<bool> {
    if lint.task.layout.has_workdir_files {
        return Some(true);
    }
    lint.dockerfile.keeps(lint.environment.below(file))
}

/// A task may have the agent work in /solution, and put files there to start from.
fn is_starter(copy: &Copy, lint: &Lint) -> bool {
    let files = lint.environment.files.iter().map(|(path, _)| path);
    let copied = Vec::from_iter(files.filter(|it| copy.source.covers(lint.environment.below(it))));
    !copied.is_empty() && !copied.iter().any(|path| path.ends_with("solve.sh"))
}

fn name_of(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().to_lowercase()
}

fn has_mark(path: &Path, marks: &[&str]) -> bool {
    let name = name_of(path);
    marks.iter().any(|mark| name.contains(mark))
}

/// solution/ also holds what the agent starts with, such as solver_utils.py or solution.h.
fn is_whole_solution(lint: &Lint, twin: &Twin, _: &[Twin]) -> bool {
    let is_patch = |path: &Path| has_mark(path, &[".patch", ".diff"]);
    let patches = (lint.solution.files.iter()).filter(|(path, _)| is_patch(path));
    let name = name_of(twin.original);
    let (stem, ending) = name.split_once('.').unwrap_or((&name, ""));
    (matches!(stem, "solve" | "solution" | "fix" | "gold")
        && !matches!(ending, "h" | "hpp" | "pyi" | "d.ts"))
        || (is_patch(twin.original) && patches.count() == 1)
}

/// Examples are told by their names, by the instruction's word, or by other answers that stay hidden.
fn is_hidden_answer(lint: &Lint, twin: &Twin, twins: &[Twin]) -> bool {
    let is_answer =
        |path: &Path| has_mark(path, &ANSWER_MARKS) && !has_mark(path, &["test_", "_test."]);
    let is_exposed = |path: &Path| twins.iter().any(|twin| twin.original == path);
    let mut answers = (lint.tests.files.iter()).filter(|(path, size)| *size > 0 && is_answer(path));
    let is_meant = || {
        let instruction = lint.task.instruction().unwrap_or_default().to_lowercase();
        let visible = lint.environment.below(twin.visible);
        let folder = visible.parent().map(name_of).unwrap_or_default();
        // "/app/" alone does not point to what lies in it.
        let names_folder =
            !matches!(&*folder, "" | "app" | "data" | "workspace") && instruction.contains(&folder);
        let path = visible.to_string_lossy().to_lowercase();
        names_folder
            || instruction.contains(&name_of(visible))
            || ["example", "sample", "public", "visible"]
                .iter()
                .any(|word| path.contains(word))
    };
    is_answer(twin.original)
        && is_answer(twin.visible)
        && answers.all(|(path, _)| is_exposed(path))
        && !is_meant()
}
