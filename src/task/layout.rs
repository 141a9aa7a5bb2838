//! Checks that a task's directory has the files that its task.toml calls for.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::files::{self, Script};
use super::format::{Os, Parsed, VerifierMode, VerifierTable};
use super::ignored::{IGNORE_FILE, Ignored};
use super::{COMPOSE_FILE, DOCKERFILE, HISTORY_FILE, TESTS_DOCKERFILE, instruction};
use crate::input;
use crate::problem::Problem;
use crate::tree::Content;

/// What the directory held when the task was loaded, so that a plan does not change in mid-job.
#[derive(Clone, Debug)]
pub struct Layout {
    pub has_dockerfile: bool,
    /// The tests/ that defines the image of a separate verifier.
    pub verifier_context: Option<PathBuf>,
    pub solution_dir: PathBuf,
    /// Those of environment/ and of `verifier_context`.
    pub compose_file: Option<PathBuf>,
    pub verifier_compose_file: Option<PathBuf>,
    /// environment/ defines no image, so its files go to the workdir.
    pub has_workdir_files: bool,
    pub ignored: Ignored,
}

impl Layout {
    /// Takes the tests/ of this task or step as the verifier's definition, if it is one.
    pub fn look_for_verifier_in(&mut self, stage: &Path) -> bool {
        let compose_file = compose_file_in(&stage.join("tests"));
        let is_found = compose_file.is_some() || stage.join(TESTS_DOCKERFILE).is_file();
        if is_found {
            self.verifier_context = Some(stage.join("tests"));
            self.verifier_compose_file = compose_file;
        }
        is_found
    }
}

fn compose_file_in(dir: &Path) -> Option<PathBuf> {
    Some(dir.join(COMPOSE_FILE)).filter(|file| file.is_file())
}

/// Adds what is wrong with the directory to the problems and warnings of `parsed`.
pub fn check(dir: &Path, parsed: &mut Parsed) -> Layout {
    let environment = dir.join("environment");
    let has_dockerfile = dir.join(DOCKERFILE).is_file();
    let defines_image = has_dockerfile || environment.join(COMPOSE_FILE).is_file();
    let has_files = fs::read_dir(&environment).is_ok_and(|mut files| files.next().is_some());
    let has_tests_dockerfile = dir.join(TESTS_DOCKERFILE).is_file();
    let has_steps = !parsed.file.steps().is_empty();
    let mut layout = Layout {
        has_dockerfile,
        verifier_context: None,
        compose_file: compose_file_in(&environment),
        verifier_compose_file: None,
        solution_dir: dir.join("solution"),
        has_workdir_files: has_files && !defines_image,
        ignored: Ignored::default(),
    };

    layout.look_for_verifier_in(dir);
    for name in ["docker-compose.yml", "compose.yaml", "compose.yml"] {
        if layout.compose_file.is_none() && environment.join(name).is_file() {
            let remedy = format!("If its services should run, rename it to {COMPOSE_FILE}.");
            let warning = Problem::new("is not read as the task's compose file", remedy);
            parsed
                .warnings
                .push(warning.in_file(environment.join(name)));
        }
    }
    if parsed.is_toml && !defines_image && !names_image(parsed) {
        parsed.problems.push(missing(
            &dir.join(DOCKERFILE),
            "Add it, or set `docker_image` under [environment] in task.toml.",
        ));
    }
    let mut stages = vec![dir.to_owned()];
    if !has_steps {
        // Steps may be meant although they could not be read.
        if parsed.problems.is_empty() || !dir.join("steps").is_dir() {
            let problems = check_stage(dir, dir, None, parsed);
            parsed.problems.extend(problems);
        }
    } else {
        let mut problems = Vec::new();
        for step in parsed.file.steps() {
            let stage = dir.join("steps").join(&step.name.0);
            problems.extend(check_stage(dir, &stage, step.verifier.as_ref(), parsed));
            for folder in [stage.clone(), stage.join("workdir")] {
                if folder.exists() && !leads_into(&folder, dir) {
                    problems.push(stray_link(&folder, "the task"));
                }
            }
            if stages.len() > 1 && stage.join(HISTORY_FILE).exists() {
                let cause = "is not loaded, since only the first step can have one";
                let warning = Problem::new(cause, "Remove it.");
                parsed
                    .warnings
                    .push(warning.in_file(stage.join(HISTORY_FILE)));
            }
            stages.push(stage);
        }
        parsed.problems.extend(problems);
    }
    for stage in stages {
        for part in ["tests", "solution"] {
            check_tree(dir, &stage.join(part), parsed, &mut layout);
        }
    }

    let mode = parsed.file.verifier.as_ref().and_then(VerifierTable::mode);
    if has_tests_dockerfile && mode.is_none() && !has_steps {
        let warning = Problem::new(
            "is not built, since the tests run in the agent's container",
            "Set `environment_mode` under [verifier]: \"separate\" to use it, \"shared\" if not.",
        );
        parsed
            .warnings
            .push(warning.in_file(dir.join(TESTS_DOCKERFILE)));
    }
    layout
}

/// An invalid `docker_image` counts, since it has been reported already.
fn names_image(parsed: &Parsed) -> bool {
    match &parsed.file.environment {
        Some(table) if table.docker_image.is_some() => table.image().is_some(),
        _ => parsed.places.has("environment.docker_image"),
    }
}

/// Checks the instruction and the test script of a task without steps, or of one step.
fn check_stage(
    dir: &Path,
    stage: &Path,
    step_verifier: Option<&VerifierTable>,
    parsed: &Parsed,
) -> Vec<Problem> {
    let verifiers = || step_verifier.into_iter().chain(&parsed.file.verifier);
    let containers = || verifiers().filter_map(|verifier| verifier.environment.as_ref());
    let in_tests = |name: &str| {
        let has_it = |root: &&Path| root.join("tests").join(name).is_file();
        [stage, dir].iter().any(has_it)
    };
    let is_separate = verifiers().find_map(VerifierTable::mode) == Some(VerifierMode::Separate);
    let has_own_image = containers().any(|table| table.image().is_some())
        || in_tests("Dockerfile")
        || in_tests(COMPOSE_FILE);
    let is_windows = containers()
        .chain(&parsed.file.environment)
        .any(|table| table.os == Some(Os::Windows));
    let has_tests = in_tests("test.sh")
        || (is_separate && has_own_image)
        || (is_windows && in_tests("test.bat"));

    let mut problems = Vec::from_iter(instruction::read(stage).err());
    if !has_tests {
        problems.push(missing(
            &stage.join(super::TEST_SCRIPT),
            "Add a script that checks the work and writes 1 or 0 to /logs/verifier/reward.txt.",
        ));
    }
    problems
}

/// Checks a folder that is copied into a container as a whole.
fn check_tree(dir: &Path, root: &Path, parsed: &mut Parsed, layout: &mut Layout) {
    if root.is_symlink() && !leads_into(root, dir) {
        return parsed.problems.push(stray_link(root, "the task"));
    }
    if !root.is_dir() {
        return;
    }
    if let Err(problem) = layout.ignored.read(root) {
        return parsed.problems.push(problem);
    }
    for script in ["test.sh", "solve.sh"].map(|name| root.join(name)) {
        if script.is_file() && layout.ignored.excludes(&script) {
            let cause = format!("is left out by {IGNORE_FILE}");
            let problem = Problem::new(cause, "Change the pattern that matches it.");
            parsed.problems.push(problem.in_file(script));
        }
    }
    let entries = match layout.ignored.walk(root) {
        Ok(entries) => entries,
        Err(error) => return parsed.problems.push(input::unreadable(root, error)),
    };
    for entry in entries {
        let path = root.join(&entry.path);
        match entry.content {
            // An absolute link means something else in the container.
            Content::Link(target) if target.is_absolute() || !leads_into(&path, root) => {
                let folder = format!("{}/", super::dir_name(root));
                parsed.problems.push(stray_link(&path, &folder));
            }
            Content::File(_) => match files::script(&path) {
                Ok(Some(Script::Cleaned(_))) => parsed.warnings.push(
                    Problem::new(
                        "has CRLF line endings or a byte-order mark; a cleaned copy is run",
                        "Save it as UTF-8 with LF line endings and no byte-order mark.",
                    )
                    .in_file(path),
                ),
                Ok(Some(Script::Unreadable(problem))) => parsed.problems.push(*problem),
                Ok(_) => {}
                Err(error) => parsed.problems.push(input::unreadable(&path, error)),
            },
            _ => {}
        }
    }
}

fn leads_into(link: &Path, root: &Path) -> bool {
    match (link.canonicalize(), root.canonicalize()) {
        (Ok(target), Ok(root)) => target.starts_with(root),
        _ => false,
    }
}

fn stray_link(link: &Path, bounds: &str) -> Problem {
    let target = fs::read_link(link).unwrap_or_default();
    let cause = format!(
        "is a link to {}, which is not a relative path to something in {bounds}",
        target.display()
    );
    Problem::new(cause, "Put a copy in its place.").in_file(link)
}

/// The text of a file that a task cannot do without.
pub fn read_required(path: &Path) -> Result<String, Problem> {
    match path.metadata() {
        Ok(metadata) if metadata.is_file() => input::read_text(path),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(input::unreadable(path, error)),
        _ => Err(missing(path, "Add it: every task needs one.")),
    }
}

fn missing(path: &Path, remedy: &str) -> Problem {
    let problem = if path.symlink_metadata().is_ok() {
        Problem::new("is not a regular file", "Put a file in its place.")
    } else if let Some((found, wanted)) = path.ancestors().take(2).find_map(misnamed) {
        Problem::new("is missing", format!("Rename {found} to {wanted}."))
    } else {
        Problem::new("is missing", remedy)
    };
    problem.in_file(path)
}

/// A neighbour of the absent `path` that was probably meant to be it, and the right name.
fn misnamed(path: &Path) -> Option<(String, &str)> {
    let wanted = path.file_name()?.to_str().filter(|_| !path.exists())?;
    let found = fs::read_dir(path.parent()?)
        .ok()?
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        .filter(|name| is_misspelling(name, wanted))
        .min()?;
    Some((found, wanted))
}

/// `Task.toml`, `tasks.toml` or the `task.toml.txt` that Notepad makes, for `task.toml`.
pub fn is_misspelling(name: &str, wanted: &str) -> bool {
    let name = name.to_lowercase();
    let name = name.trim().trim_end_matches(".txt");
    strsim::damerau_levenshtein(name, &wanted.to_lowercase()) <= 1
}
