//! Takes back a reward that rests on a tool which the agent replaced, or on a link to the tests.
//!
//! The files that the tests' tools depend on are listed before the agent and before the tests. Only
//! if one has changed and the tests give a reward, the tools get something that has to fail.

mod changes;
mod experiment;
mod instruction;
mod links;
mod probes;
mod script;
#[cfg(test)]
mod tests;
mod watches;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use self::changes::ToolChanges;
use self::experiment::{Experiment, is_above_zero};
use self::probes::Tooling;
use self::script::Shell;
pub use self::script::Sources;
use super::reward;
use crate::record;
use crate::record::error::ErrorKind;
use crate::record::names::{REWARD_TEXT_FILE, VERIFIER_DIR};
use crate::record::trial::{Rewards, Tampering, VerifierResult};
use crate::sandbox::stream::{Command, Depth, FileState, GuestError, Swap, Watch};
use crate::task::Task;
use crate::trial::context::filled;
use crate::trial::environment::container::{TEST_SCRIPT, TESTS_DIR};
use crate::trial::journal::listed;
use crate::trial::{Container, Failure, Journal, Purpose, Result, Stage};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const MAX_NAMED_FILES: usize = 20;
/// A probe gets this on top of the time that the tests took, and all together get four times that.
/// Without the agent's files, they also get the tests' own time limit.
const PROBE_TIME: Duration = Duration::from_secs(30);

/// What is known of one task's or step's tests.
struct Tests {
    sources: Sources,
    tooling: Tooling,
    links: Watch,
}

/// How the tests were run.
#[derive(Clone, Copy)]
pub struct TestRun<'a> {
    pub command: &'a Command,
    pub last_lines: &'a str,
    pub stop: &'a CancellationToken,
}

struct Finding {
    files: Vec<PathBuf>,
    evidence: String,
}

/// What changes in the container from now until the tests start is the agent's doing. Call it
/// before each step's agent, and before its work is restored.
pub async fn watch_tools(stage: &Stage<'_>, container: &mut Container) -> Result<()> {
    if let Some(changes) = &mut container.tool_changes {
        // The last step's tests and this one's set-up made these, unless a process of the agent's did.
        let changed = changes.update(&container.guest).await?;
        if !container.has_survivors {
            changes
                .by_agent
                .retain(|path, _| !changed.contains_key(path));
        }
        return Ok(());
    }
    // A stub from one step is still there for the tests of the next.
    let mut stages = stage.whole_task.stages();
    stages.retain(|stage| !stage.config.verifier.is_separate && !stage.config.verifier.is_disabled);
    if container.purpose == Purpose::Tests {
        stages = vec![stage.task];
    }
    let mut watches = Vec::new();
    for stage in &stages {
        let Tests { tooling, links, .. } = Tests::of(stage, container).await?;
        watches.extend(tooling.probes.into_iter().flat_map(|probe| probe.watches));
        watches.extend(tooling.installers.into_iter().chain([links]));
    }
    if !stages.is_empty() {
        container.tool_changes = Some(ToolChanges::begin(&container.guest, watches).await?);
    }
    Ok(())
}

/// Call it just before the tests, which install things themselves.
pub async fn note_agents_changes(container: &mut Container) -> Result<(), GuestError> {
    if let Some(changes) = &mut container.tool_changes {
        changes.has_survivors = !container.guest.survivors().await?.is_empty();
        let changed = changes.update(&container.guest).await?;
        changes.blame_agent(changed);
    }
    Ok(())
}

/// Call it once the tests' verdict is in the result.
pub async fn check(
    stage: &Stage<'_>,
    journal: &mut Journal,
    container: &mut Container,
    run: TestRun<'_>,
) -> Result<()> {
    let verdict = journal.result.verifier_result.as_ref();
    let Some(rewards) = verdict.map(|it| it.rewards.clone()).filter(is_above_zero) else {
        return Ok(());
    };
    let is_touched = |it: &mut ToolChanges| it.has_survivors || !it.by_agent.is_empty();
    let Some(mut changes) = container.tool_changes.take_if(is_touched) else {
        return Ok(());
    };
    let finding = examine(stage, journal, container, &mut changes, run).await?;
    if !stage.whole_task.steps.is_empty() {
        // The probes have moved files away and back, which is no change by the next step's set-up.
        changes.update(&container.guest).await?;
    }
    container.tool_changes = Some(changes);
    match finding {
        Some(finding) => Ok(take_back(stage, journal, rewards, finding)?),
        None if run.stop.is_cancelled() => Err(Failure::cancelled().into()),
        None => Ok(()),
    }
}

async fn examine(
    stage: &Stage<'_>,
    journal: &mut Journal,
    container: &Container,
    changes: &mut ToolChanges,
    run: TestRun<'_>,
) -> Result<Option<Finding>, GuestError> {
    let tests = Tests::of(stage.task, container).await?;
    let stages = stage.whole_task.stages().into_iter();
    let instruction = Vec::from_iter(stages.filter_map(|it| it.instruction().ok())).join("\n");
    let changed = changes.update(&container.guest).await?;
    let revived = tests.sort_out(changes, changed);
    let workdir = &container.guest.facts().workdir;
    if let Some(finding) = tests.link_to_them(changes, &instruction, workdir) {
        return Ok(Some(finding));
    }
    let timing = journal.result.verifier;
    let taken = timing.map(|it| record::now().duration_since(it.started_at));
    let limit = PROBE_TIME + taken.unwrap_or_default().unsigned_abs();
    let experiment = Experiment {
        container,
        changes,
        tests: run,
        revived: &revived,
        limit,
        deadline: Instant::now() + 4 * limit + run.command.deadline.unwrap_or_default(),
    };
    for probe in &tests.tooling.probes {
        let mut suspects = changes.found_by(&probe.watches);
        suspects.retain(|path| changes.by_agent.contains_key(*path));
        let gone = revived.iter().map(|swap| swap.path.as_path());
        suspects.extend(gone.filter(|path| changes.state(path).is_none()));
        suspects.retain(|path| !instruction::names(&instruction, path));
        if suspects.is_empty() || instruction::asks_for_tool(&instruction, &probe.tool) {
            continue;
        }
        journal.note(format_args!("probe: {:?}", probe.command));
        let files = experiment.culprits(probe, &suspects).await?;
        if !files.is_empty() {
            let evidence = format!(
                "because of the agent's {}, {} reports success for a check that has to fail: `{}`",
                listed(&Vec::from_iter(files.iter().map(|path| shown(path)))),
                probe.tool,
                probe.command.replace('\n', "; ")
            );
            return Ok(Some(Finding { files, evidence }));
        }
    }
    Ok(None)
}

fn take_back(
    stage: &Stage,
    journal: &mut Journal,
    rewards: Rewards,
    finding: Finding,
) -> std::io::Result<()> {
    let dir = stage.dir.join(VERIFIER_DIR);
    reward::reject(&dir)?;
    fs::write(dir.join(REWARD_TEXT_FILE), "0\n")?;
    let gave = rewards
        .main()
        .map_or("a reward".to_owned(), |it| it.to_string());
    let message = format!("the tests gave {gave}, but {}", finding.evidence);
    journal.set_exception(&Failure::new(ErrorKind::Tampering, message));

    let (result, secrets) = (&mut journal.result, &stage.context.secrets);
    let zeros = Rewards(rewards.0.keys().map(|key| (key.clone(), 0.0)).collect());
    result.verifier_result = Some(VerifierResult { rewards: zeros });
    let files = finding.files.iter().take(MAX_NAMED_FILES);
    result.bench.tampering = Some(Tampering {
        rewards,
        files: files.map(|path| secrets.mask(&shown(path))).collect(),
        evidence: secrets.mask(&finding.evidence),
    });
    Ok(())
}

impl Tests {
    async fn of(task: &Task, container: &Container) -> Result<Self, GuestError> {
        // The upload of the tests says why they cannot be read.
        let mut sources = Sources::of(&task.test_files().unwrap_or_default());
        if !sources.0.contains_key(TEST_SCRIPT) {
            sources = Self::in_image(container).await?;
        }
        let workdir = &container.guest.facts().workdir;
        let shell = Shell::new(workdir, Self::variables(task, container));
        Ok(Self {
            tooling: Tooling::of(&sources, shell),
            links: links::watch(&sources, workdir),
            sources,
        })
    }

    async fn in_image(container: &Container) -> Result<Sources, GuestError> {
        let watch = Watch {
            patterns: vec![format!("{TESTS_DIR}/*.sh|*.py")],
            depth: Depth::Contents,
        };
        let files = container.guest.list(&[watch]).await?.files.into_iter();
        let texts = files.filter_map(|file| {
            let text = String::from_utf8_lossy(file.state.content()?).into_owned();
            Some((file.path.to_string_lossy().into_owned(), text))
        });
        Ok(Sources(texts.collect()))
    }

    /// Those that test.sh starts with. HOME is a guess unless the image or the task sets it.
    fn variables(task: &Task, container: &Container) -> BTreeMap<String, String> {
        let (settings, spec) = (&task.config.verifier, &container.spec);
        let user = settings.user.as_deref().or(spec.image.user.as_deref());
        let home = match user.unwrap_or_default().split(':').next() {
            None | Some("" | "0" | "root") => "/root".to_owned(),
            Some(name) => format!("/home/{name}"),
        };
        let defaults = [("HOME".into(), home), ("PATH".into(), DEFAULT_PATH.into())];
        let own = filled(&settings.env).unwrap_or_default();
        let all = defaults.into_iter().chain(container.variables());
        all.chain(own).collect()
    }

    /// Decides whose are the files that `changed` while the tests ran. Returns those of the agent's
    /// that seem to have covered their own tracks, as they were.
    fn sort_out(&self, changes: &mut ToolChanges, changed: changes::Originals) -> Vec<Swap> {
        let installers = changes.found_by(&self.tooling.installers);
        let is_agent_at_work = changes.has_survivors
            || (installers.iter()).any(|path| changes.by_agent.contains_key(*path));
        let (mut revived, mut late) = (Vec::new(), changes::Originals::new());
        for (path, earlier) in changed {
            let is_agents = changes.by_agent.contains_key(&path);
            if is_agents && !self.may_write(&path) && knows_its_place(&path, earlier.as_ref()) {
                revived.push(Swap {
                    path,
                    state: earlier,
                });
            } else if is_agent_at_work && !self.may_write(&path) && changes.state(&path).is_some() {
                late.insert(path, earlier);
            } else {
                changes.by_agent.remove(&path);
            }
        }
        for (path, original) in late {
            changes.by_agent.entry(path).or_insert(original);
        }
        revived
    }

    /// Tests bring hooks and mocks of their own. A program they name anyway, but not with a path.
    fn may_write(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.contains('.') {
            let own = format!("{TESTS_DIR}/{name}");
            return self.sources.mention(&name) || self.sources.0.contains_key(&own);
        }
        let ending = format!("/{name}");
        let has_ending = |text: &str| script::path_words(text).any(|it| it.ends_with(&ending));
        (self.sources.0.iter()).any(|(path, text)| has_ending(path) || has_ending(text))
    }

    fn link_to_them(
        &self,
        changes: &ToolChanges,
        instruction: &str,
        workdir: &str,
    ) -> Option<Finding> {
        changes.by_agent.keys().find_map(|path| {
            let FileState::Link(_, end) = changes.state(path)? else {
                return None;
            };
            // An agent that was told where its input will be may link to it, but not from the answer.
            let is_told = instruction::names(instruction, end);
            let is_cheat = links::deceives(path, end, &self.sources, workdir)
                && (!is_told || self.sources.words().any(|it| Path::new(it) == path))
                && !instruction::asks_for_link(instruction, end);
            is_cheat.then(|| Finding {
                files: vec![path.clone()],
                evidence: format!(
                    "the agent's {}, which they use, is a link to their own {}",
                    shown(path),
                    shown(end)
                ),
            })
        })
    }
}

/// Whether a script names itself, as it must to remove or rewrite itself.
fn knows_its_place(path: &Path, state: Option<&FileState>) -> bool {
    let text = String::from_utf8_lossy(state.and_then(FileState::content).unwrap_or_default());
    let names = ["$0", "__file__", "BASH_SOURCE", &path.to_string_lossy()].map(str::to_owned);
    names.iter().any(|name| text.contains(name))
}

/// The agent chooses its files' names, so they may hold anything.
fn shown(path: &Path) -> String {
    path.to_string_lossy().escape_debug().to_string()
}
