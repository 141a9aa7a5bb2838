//! Git LFS pointers that stand in place of the task's files.

use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;

use super::{Finding, Folder, Lint, Severity};
use crate::problem::Problem;
use crate::task::{INSTRUCTION_FILE, ImageSource, read_start};

const POINTER_BYTES: RangeInclusive<u64> = 50..=1024;

type IsUsed<'a> = &'a dyn Fn(&Path) -> bool;

/// One that no trial would use is only a warning.
pub fn find(lint: &Lint) -> Vec<Finding> {
    let (task, usage) = (lint.task, lint.usage);
    let instruction = Folder::list(task.stage_dir.join(INSTRUCTION_FILE));
    let workdir = Folder::list(task.stage_dir.join("workdir"));
    let is_uploaded = |path: &Path| !task.layout.ignored.excludes(path);
    let is_built = matches!(
        task.agent_container(usage.force_build).image,
        ImageSource::Build(_)
    );
    let in_environment = |path: &Path| {
        let is_used = task.layout.has_workdir_files
            // It may mount any file, or build other images.
            || task.layout.compose_file.is_some()
            || (is_built && lint.dockerfile.reads(lint.environment.below(path)));
        // A task about Git LFS has pointers on purpose.
        is_used && !task.instruction().is_ok_and(|text| is_about_lfs(&text))
    };
    let folders: [(&Folder, IsUsed); 5] = [
        (&instruction, &|_| usage.has_agent),
        (&workdir, &|_| true),
        (&lint.environment, &in_environment),
        (&lint.tests, &|path| {
            task.built_tests().is_some() || is_uploaded(path)
        }),
        (&lint.solution, &|path| {
            usage.has_solution && is_uploaded(path)
        }),
    ];
    let mut findings = Vec::new();
    for (folder, is_used) in folders {
        for (path, size) in &folder.files {
            if POINTER_BYTES.contains(size) && is_lfs_pointer(path) {
                let problem = Problem::new(
                    "is a Git LFS pointer, not the file that it stands for",
                    "Run `git lfs pull`, or delete it if the task does not need it.",
                );
                let severity = Severity::error_if(is_used(path));
                findings.push(severity.finding("lfs-pointer", problem.in_file(path)));
            }
        }
    }
    findings
}

pub fn is_lfs_pointer(path: &Path) -> bool {
    const START: &[u8] = b"version https://git-lfs.";
    fs::metadata(path).is_ok_and(|file| POINTER_BYTES.contains(&file.len()))
        && read_start(path, START.len() as u64).is_ok_and(|start| *start == *START)
        && fs::read_to_string(path).is_ok_and(|text| text.contains("\noid sha256:"))
}

fn is_about_lfs(instruction: &str) -> bool {
    let mut words = instruction.split(|c: char| !c.is_alphanumeric());
    words.any(|word| word.eq_ignore_ascii_case("lfs"))
}
