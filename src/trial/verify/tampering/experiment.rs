//! Runs a probe with and without the agent's files, to learn which of them hides a failure.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use regex::bytes::Regex;
use tokio::time::Instant;

use super::TestRun;
use super::changes::ToolChanges;
use super::probes::Probe;
use crate::record::names::{REWARD_JSON_FILE, REWARD_TEXT_FILE};
use crate::record::trial::Rewards;
use crate::sandbox::stream::{Command, Depth, FileState, GuestError, Output, Swap, Watch};
use crate::secrets::Secrets;
use crate::trial::Container;
use crate::trial::environment::container::VERIFIER_LOGS;
use crate::trial::journal::log::Log;
use crate::trial::verify::reward;

/// How many files are tried one by one, to name the one that matters.
const MAX_SINGLED_OUT: usize = 12;

/// What a task's own settings or hooks hold if they keep failures from the exit status.
static LENIENT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"exitstatus|exit\(|\.outcome|pytest\.(mark\.)?(skip|xfail)|--co(llect-?only)?\b|--setup-|--suppress";
    Regex::new(pattern).expect("a constant pattern")
});

#[derive(Clone, Copy, PartialEq, Eq)]
enum Report {
    Success,
    Failure,
    /// It ran out of time, it was skipped where the tests were not, or its files could not be put in place.
    Nothing,
}

pub struct Experiment<'a> {
    pub container: &'a Container,
    pub changes: &'a ToolChanges,
    pub tests: TestRun<'a>,
    /// The agent's files that removed or rewrote themselves under the tests.
    pub revived: &'a [Swap],
    /// For one run of a probe, and for all.
    pub limit: Duration,
    pub deadline: Instant,
}

impl Experiment<'_> {
    /// Those of `suspects` because of which the probe succeeds. None of them if it fails as it should.
    pub async fn culprits(
        &self,
        probe: &Probe,
        suspects: &[&Path],
    ) -> Result<Vec<PathBuf>, GuestError> {
        let undo = |path: &&Path| Swap {
            path: path.to_path_buf(),
            state: self.changes.by_agent.get(*path).cloned().flatten(),
        };
        let mut undone = Vec::from_iter(suspects.iter().map(undo));
        if self.run(probe, &[]).await? != Report::Success
            || self.run(probe, &undone).await? != Report::Failure
        {
            return Ok(Vec::new());
        }
        // Without a tool that the agent installed the probe fails too, whoever made it succeed.
        let lenient = self.lenient_files(probe, suspects);
        if !lenient.is_empty() && self.run(probe, &lenient).await? != Report::Success {
            return Ok(Vec::new());
        }
        // For the same reason, what installs bring comes last, and of that the newest first.
        undone.sort_by_key(|Swap { path, .. }| {
            let state = self.changes.state(path);
            let is_installed = state.is_some_and(|it| it.content().is_none())
                || path.parent().is_some_and(|dir| dir.ends_with("bin"));
            let age = Reverse(self.changes.changed_at(path));
            (path.ends_with("activate"), is_installed, age)
        });
        for swap in undone.chunks(1).take(MAX_SINGLED_OUT) {
            if undone.len() > 1 && self.run(probe, swap).await? == Report::Failure {
                return Ok(vec![swap[0].path.clone()]);
            }
        }
        Ok(undone.into_iter().map(|swap| swap.path).collect())
    }

    /// Swaps that hide the task's own hooks and settings, where those could make the probe succeed.
    fn lenient_files(&self, probe: &Probe, suspects: &[&Path]) -> Vec<Swap> {
        let is_lenient = |path: &&Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let endings = ["conftest.py", "customize.py", ".ini", ".toml", ".cfg"];
            let content = self.changes.state(path).and_then(FileState::content);
            endings.iter().any(|it| name.ends_with(it))
                && !suspects.contains(path)
                && content.is_some_and(|text| LENIENT.is_match(text))
        };
        let found = self.changes.found_by(&probe.watches).into_iter();
        found.filter(is_lenient).map(hidden).collect()
    }

    async fn run(&self, probe: &Probe, more: &[Swap]) -> Result<Report, GuestError> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() || self.tests.stop.is_cancelled() {
            return Ok(Report::Nothing);
        }
        let own = probe.files.iter().map(|(path, text)| Swap {
            path: path.into(),
            state: Some(FileState::File(0o755, Some(text.clone().into_bytes()))),
        });
        let rewards =
            [REWARD_TEXT_FILE, REWARD_JSON_FILE].map(|name| Path::new(VERIFIER_LOGS).join(name));
        let swaps = (self.revived.iter().chain(more).cloned())
            .chain(own)
            .chain(rewards.iter().map(|path| hidden(path)));
        // A stub answers at once, so the time that the tests took says nothing of the real tool's.
        let limit = match more.is_empty() {
            true => self.limit,
            false => self.limit + self.tests.command.deadline.unwrap_or_default(),
        };
        let work = self.report(left.min(limit));
        match self.container.guest.with_swaps(swaps.collect(), work).await {
            Err(GuestError::Refused(_)) => Ok(Report::Nothing),
            report => report,
        }
    }

    /// A stub reports success by its exit status, or by writing the reward itself.
    async fn report(&self, limit: Duration) -> Result<Report, GuestError> {
        let command = Command {
            deadline: Some(limit),
            ..self.tests.command.clone()
        };
        let mut log = Log::unsaved(&Secrets::default())?;
        let output = Output::Merged(&mut log);
        let exit = match self.container.run(&command, output, self.tests.stop).await {
            // The interpreter is among the files that are hidden.
            Err(GuestError::Refused(_)) => return Ok(Report::Failure),
            exit => exit?,
        };
        // A fixture may skip for lack of a service that test.sh had started, and has stopped since.
        let has_skipped = |output: &str| output.contains(" skipped");
        let is_skipped_alone = has_skipped(&log.close()?.last_lines)
            && self.tests.last_lines.contains(" passed")
            && !has_skipped(self.tests.last_lines);
        Ok(match exit.stopped {
            Some(_) => Report::Nothing,
            None if is_skipped_alone => Report::Nothing,
            None if exit.code == 0 || self.has_reward().await? => Report::Success,
            None => Report::Failure,
        })
    }

    async fn has_reward(&self) -> Result<bool, GuestError> {
        let watch = Watch {
            patterns: vec![format!(
                "{VERIFIER_LOGS}/{REWARD_TEXT_FILE}|{REWARD_JSON_FILE}"
            )],
            depth: Depth::Contents,
        };
        let files = self.container.guest.list(&[watch]).await?.files;
        let text = |name| {
            let file = files.iter().find(|file| file.path.ends_with(name))?;
            Some(str::from_utf8(file.state.content()?).ok()?.trim())
        };
        let reading = reward::weigh(text(REWARD_JSON_FILE), text(REWARD_TEXT_FILE));
        Ok(reading.is_ok_and(|it| is_above_zero(&it.rewards)))
    }
}

pub fn is_above_zero(rewards: &Rewards) -> bool {
    rewards.0.values().any(|value| *value > 0.0)
}

fn hidden(path: &Path) -> Swap {
    Swap {
        path: path.to_owned(),
        state: None,
    }
}
