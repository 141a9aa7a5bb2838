//! A task directory: parse, check, discover, digest.

mod checksum;
pub mod compose;
mod config;
mod discover;
pub mod dockerfile;
mod env;
mod files;
mod format;
mod history;
mod ignored;
mod instruction;
mod layout;
mod lint;
mod mcp;
mod memo;
mod needs;
mod network;
mod plan;
mod scaffold;
mod selection;
mod steps;
#[cfg(test)]
mod tests;
mod unsupported;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use checksum::content_digest;
pub use config::*;
pub use discover::{dir_of, discover, is_job_output};
pub use env::{ResolvedEnv, resolve_env};
pub use format::size_in_mb;
pub use format::{RewardStrategy, is_destination, schema};
pub use history::HISTORY_RULES;
pub use lint::{Finding, Severity, Usage, flaws, is_lfs_pointer, lint};
pub use mcp::{Filler, McpEndpoint, McpLink, McpServer};
pub use memo::{file_digest, known_digest, read_for_digest, read_start};
pub use needs::Needs;
pub use plan::{BuildOptions, ComposeBuild, ContainerPlan, ImageSource, VerifierPlan};
pub use scaffold::scaffold;
pub use selection::Selection;
pub use steps::{SETUP_SCRIPT, Step};

use crate::problem::Problem;
use format::Places;
use layout::Layout;

pub const CONFIG_FILE: &str = "task.toml";
const INSTRUCTION_FILE: &str = "instruction.md";
const HISTORY_FILE: &str = "trajectory.json";
const TEST_SCRIPT: &str = "tests/test.sh";
const SOLUTION_SCRIPT: &str = "solution/solve.sh";
const DOCKERFILE: &str = "environment/Dockerfile";
const TESTS_DOCKERFILE: &str = "tests/Dockerfile";
const COMPOSE_FILE: &str = "docker-compose.yaml";
/// The files and the folders that have a meaning inside a task.
pub const FILES: [&str; 3] = [CONFIG_FILE, INSTRUCTION_FILE, HISTORY_FILE];
pub const PARTS: [&str; 4] = ["environment", "tests", "solution", "steps"];

#[derive(Clone, Debug)]
pub struct Task {
    /// As reached from the path that the user gave.
    pub dir: PathBuf,
    /// The directory's own name, also when `dir` is `.`.
    pub dir_name: String,
    /// `[task].name`, else `dir_name`.
    pub name: String,
    /// Boxed, since a job moves thousands of tasks from one list to the next.
    pub config: Box<TaskConfig>,
    pub warnings: Vec<Problem>,
    pub steps: Vec<Step>,
    /// Set in the task that a step is.
    step_index: Option<usize>,
    /// Where the instruction is: in `dir`, or in the step's directory.
    stage_dir: PathBuf,
    places: Arc<Places>,
    layout: Layout,
    projects: compose::Projects,
    unsupported: Vec<Problem>,
    unknown_rules: Vec<Problem>,
}

/// A task directory that cannot be run, with everything that is wrong with it.
#[derive(Clone, Debug)]
pub struct InvalidTask {
    pub dir: PathBuf,
    pub dir_name: String,
    /// `[task].name` where it can still be read, else `dir_name`.
    pub name: String,
    pub problems: Vec<Problem>,
}

pub type Found = Result<Task, InvalidTask>;

impl Task {
    /// `dir` may also be the path of the task's task.toml.
    pub fn load(dir: &Path) -> Found {
        let dir = task_dir(dir);
        let (text, unread) = match layout::read_required(&dir.join(CONFIG_FILE)) {
            Ok(text) => (text, None),
            Err(problem) if dir.is_dir() => (String::new(), Some(problem)),
            Err(_) => {
                let problem = Problem::new("is not a directory", "Give a task's directory.");
                return Err(InvalidTask::new(dir, problem.in_file(dir)));
            }
        };
        let mut parsed = format::parse(&dir.join(CONFIG_FILE), &text);
        parsed.is_toml &= unread.is_none();
        parsed.problems.extend(unread);
        let layout = layout::check(dir, &mut parsed);

        let dir_name = dir_name(dir);
        let package = parsed.file.task.as_ref();
        let name = package.map_or(&dir_name, |table| &table.name.0).clone();
        if !parsed.problems.is_empty() {
            return Err(InvalidTask {
                dir: dir.to_owned(),
                dir_name,
                name,
                problems: [parsed.problems, parsed.unknown_rules].concat(),
            });
        }
        let unsupported = unsupported::find(&parsed);
        let mut file = parsed.file;
        let tables = file.steps.take().unwrap_or_default();
        let metadata = file.metadata.take();
        let mut task = Self {
            dir: dir.to_owned(),
            dir_name,
            name,
            config: Box::new(file.clone().into()),
            warnings: Vec::new(),
            steps: Vec::new(),
            step_index: None,
            stage_dir: dir.to_owned(),
            places: Arc::new(parsed.places),
            layout,
            projects: Default::default(),
            unsupported: Vec::new(),
            unknown_rules: parsed.unknown_rules,
        };
        task.steps = (tables.into_iter().enumerate())
            .map(|(index, table)| task.step(&file, index, table))
            .collect();
        // The steps need no copies of these.
        task.config.metadata = metadata.map(|all| all.0).unwrap_or_default();
        task.warnings = parsed.warnings;
        task.unsupported = unsupported;
        Ok(task)
    }

    /// What the task asks for that cannot be run, each by name and line.
    pub fn unsupported(&self) -> Vec<Problem> {
        self.unsupported.clone()
    }

    /// Puts `problem` at a key of task.toml, such as `verifier.env.API_KEY` or `artifacts[0]`.
    /// For a key that the file lacks, the line is that of the nearest table around it.
    pub fn locate(&self, key: &str, problem: Problem) -> Problem {
        self.places.locate(&self.full_key(key), problem)
    }

    /// The step's own key, if it has it.
    fn full_key(&self, key: &str) -> String {
        let own = self.step_index.map(|index| format!("steps[{index}].{key}"));
        own.filter(|own| self.places.has(own))
            .unwrap_or_else(|| key.to_owned())
    }

    /// The prompt, without its canary lines and with the job's extra instructions.
    pub fn instruction(&self) -> Result<String, Problem> {
        let mut parts = vec![instruction::read(&self.stage_dir)?];
        parts.extend_from_slice(&self.config.agent.extra_instructions);
        Ok(parts.join("\n\n"))
    }

    /// The conversation that the agent goes on with.
    pub fn history_file(&self) -> Option<PathBuf> {
        let file = self.stage_dir.join(HISTORY_FILE);
        (self.is_first_stage() && file.exists()).then_some(file)
    }

    /// False for a step that follows another.
    pub fn is_first_stage(&self) -> bool {
        self.step_index.unwrap_or(0) == 0
    }

    pub fn has_solution(&self) -> bool {
        self.missing_solution().is_none()
    }

    /// Where the first script that the solution lacks belongs.
    pub fn missing_solution(&self) -> Option<PathBuf> {
        let lacking = |stage: &&Task| !stage.layout.solution_dir.join("solve.sh").is_file();
        let stage = self.stages().into_iter().find(lacking)?;
        Some(stage.stage_dir.join(SOLUTION_SCRIPT))
    }
}

impl InvalidTask {
    fn new(dir: &Path, problem: Problem) -> Self {
        Self {
            dir: dir.to_owned(),
            dir_name: dir_name(dir),
            name: dir_name(dir),
            problems: vec![problem],
        }
    }
}

/// `path`, or its directory if it names a task.toml.
pub fn task_dir(path: &Path) -> &Path {
    let names_config = path
        .file_name()
        .is_some_and(|name| name.eq_ignore_ascii_case(CONFIG_FILE));
    match path.parent().filter(|_| names_config && path.is_file()) {
        Some(parent) if parent.as_os_str().is_empty() => Path::new("."),
        Some(parent) => parent,
        None => path,
    }
}

fn dir_name(dir: &Path) -> String {
    let own_name = |path: &Path| Some(path.file_name()?.to_string_lossy().into_owned());
    own_name(dir)
        .or_else(|| own_name(&dir.canonicalize().ok()?))
        .unwrap_or_else(|| "task".into())
}
