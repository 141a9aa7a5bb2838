//! A trial's result while it is being filled in, and `trial.log` beside it.

pub mod attempts;
pub mod blame;
pub mod log;

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tokio::sync::mpsc::UnboundedSender;

use self::blame::{Blame, Facts, Fault, Scope};
use self::log::{Closed, MAX_LOG_BYTES};
use super::turns::TurnWork;
use super::verify::reward;
use super::work::handover::has_handover;
use super::work::snapshot::discard_snapshot;
use super::{Context, Failure, Signal};
use crate::record::error::{ErrorKind, Owner};
use crate::record::names::{
    CONFIG_FILE, EXCEPTION_FILE, LOCK_FILE, RESULT_FILE, TRIAL_LOG, VERIFIER_DIR,
};
use crate::record::trial::{
    Details, ExceptionInfo, Flag, FlagKind, Phase, Timing, TrialResult, label,
};
use crate::record::{self, Reserved};
use crate::sandbox::stream::Downloaded;
use crate::secrets::Secrets;

/// These keep a result small, whatever an agent or a test prints.
const MAX_MESSAGE_CHARS: usize = 6000;
const MAX_DETAIL_CHARS: usize = 600;
const MAX_FLAGS: usize = 50;
const MAX_LISTED: usize = 5;

pub struct Journal {
    pub result: TrialResult,
    /// The content of `lock.json`.
    pub lock: serde_json::Value,
    pub phase: Phase,
    /// The step that the result's own fields are about for now.
    pub step: Option<String>,
    /// What other than the agent may have decided the trial, oldest first.
    pub faults: Vec<Fault>,
    /// Whether an agent that costs money has begun in this attempt.
    pub is_paid: bool,
    /// Whether a container has ended on an engine that keeps none of its files.
    pub has_lost_files: bool,
    /// Set while turns are yet to be graded.
    pub turn_work: Option<TurnWork>,
    secrets: Secrets,
    signals: UnboundedSender<Signal>,
    dir: PathBuf,
    log: Option<File>,
    reserved: Option<Reserved>,
}

impl Journal {
    pub fn new(context: &Context, dir: &Path, result: TrialResult) -> Self {
        Self {
            result,
            lock: serde_json::Value::Null,
            phase: Phase::Environment,
            step: None,
            faults: Vec::new(),
            is_paid: false,
            has_lost_files: false,
            turn_work: None,
            secrets: context.secrets.clone(),
            signals: context.signals.clone(),
            dir: dir.to_owned(),
            log: None,
            reserved: None,
        }
    }

    /// Moves what an earlier attempt left out of the way, and begins this one's files.
    pub fn open(&mut self, keep_agents_work: bool) -> io::Result<()> {
        if !keep_agents_work {
            discard_snapshot(&self.dir)?;
        }
        self.result.bench.attempt = attempts::archive(&self.dir, keep_agents_work)? + 1;
        fs::create_dir_all(&self.dir)?;
        record::write_json(&self.dir.join(CONFIG_FILE), &self.result.config)?;
        record::write_json(&self.dir.join(LOCK_FILE), &self.lock)?;
        let log = File::create(self.dir.join(TRIAL_LOG))?;
        // It only tells readers that the trial still runs.
        let _ = log.lock();
        self.log = Some(log);
        self.reserved = Some(Reserved::new(&self.dir.join(RESULT_FILE))?);
        Ok(())
    }

    /// For grading other work than the trial's own, in `dir`. It tells nobody and writes no result.
    pub fn apart(&self, context: &Context, dir: &Path) -> io::Result<Self> {
        fs::create_dir_all(dir)?;
        let result = TrialResult {
            verifier_result: None,
            bench: Details {
                // So that no judge is asked live.
                replay: self.result.bench.replay.clone(),
                ..Details::default()
            },
            ..self.result.clone()
        };
        Ok(Self {
            log: Some(File::create(dir.join(TRIAL_LOG))?),
            signals: tokio::sync::mpsc::unbounded_channel().0,
            ..Self::new(context, dir, result)
        })
    }

    pub fn note(&mut self, text: impl Display) {
        if let Some(log) = &mut self.log {
            let text = crate::printable::log_entry(text);
            let line = self.secrets.mask(&format!("{} {text}\n", record::now()));
            // A full disk must not cost the trial its result for the sake of this log.
            let _ = log.write_all(line.as_bytes());
        }
    }

    pub fn enter(&mut self, phase: Phase) {
        self.stop_clock();
        self.phase = phase;
        if let Some(timing) = self.timing() {
            *timing = Some(Timing {
                started_at: record::now(),
                finished_at: None,
            });
        }
        self.note(format_args!("phase: {}", label(phase)));
        let _ = self.signals.send(Signal::Phase {
            trial: self.result.trial_name.clone(),
            phase,
        });
    }

    pub fn stop_clock(&mut self) {
        if let Some(Some(timing)) = self.timing() {
            timing.finished_at.get_or_insert_with(record::now);
        }
    }

    fn timing(&mut self) -> Option<&mut Option<Timing>> {
        match self.phase {
            Phase::Environment => Some(&mut self.result.environment_setup),
            Phase::AgentSetup => Some(&mut self.result.agent_setup),
            Phase::Agent => Some(&mut self.result.agent_execution),
            Phase::Collect => None,
            Phase::Verifier => Some(&mut self.result.verifier),
        }
    }

    pub fn close_step(&mut self) {
        if let Some(name) = self.step.take() {
            self.stop_clock();
            self.result.close_step(&name);
        }
    }

    /// Names the running step before `text`, if there is one.
    pub fn in_step(&self, text: impl Display) -> String {
        match &self.step {
            Some(name) => format!("step {name}: {text}"),
            None => text.to_string(),
        }
    }

    pub fn flag(&mut self, kind: FlagKind, detail: impl Display) {
        self.note(format_args!("flag {}: {detail}", label(kind)));
        let detail = self.fit(&self.in_step(detail), MAX_DETAIL_CHARS);
        let flags = &mut self.result.bench.flags;
        if flags.len() < MAX_FLAGS || flags.iter().all(|flag| flag.kind != kind) {
            flags.push(Flag {
                kind,
                phase: self.phase,
                detail,
            });
        }
    }

    /// Notes something other than the agent that may have decided the trial. It goes on for now.
    pub fn fault(&mut self, scope: impl Into<Scope>, failure: Failure) {
        self.note(format_args!("fault: {}", failure.message));
        let scope = scope.into();
        self.faults.push(Fault { scope, failure });
    }

    /// As `fault`. Before the agent has begun it ends the trial at once, so that nothing is spent.
    pub fn fault_now(&mut self, failure: Failure) -> Result<(), Failure> {
        match self.phase {
            Phase::Environment | Phase::AgentSetup => return Err(failure),
            phase => self.fault(phase, failure),
        }
        Ok(())
    }

    /// Work that no score can make count is neither tested nor handed over.
    pub fn stop_if_run_is_void(&self) -> Result<(), Failure> {
        let of_run = (self.faults.iter()).find(|fault| fault.scope == Scope::Run);
        of_run.map_or(Ok(()), |fault| Err(fault.failure.clone()))
    }

    pub fn is_work_lost(&self) -> bool {
        self.is_paid && !has_handover(&self.dir)
    }

    pub fn blame(&self, ending: Option<Failure>) -> Blame {
        let verdict = self.result.verifier_result.as_ref();
        blame::blame(Facts {
            ending,
            rewards: verdict.map(|verdict| &verdict.rewards),
            is_tampered: self.result.bench.error == Some(ErrorKind::Tampering),
            faults: &self.faults,
            is_work_lost: self.is_work_lost(),
        })
    }

    pub fn flag_cut(&mut self, name: &str, log: &Closed) {
        if log.bytes_cut > 0 {
            let (cut, limit) = (log.bytes_cut, MAX_LOG_BYTES >> 20);
            let detail = format!("{name} lacks at least {cut} bytes past its limit of {limit} MiB");
            self.flag(FlagKind::OutputCut, detail);
        }
    }

    pub fn flag_omissions(&mut self, source: &str, downloaded: &Downloaded) {
        let left_out = downloaded.left_out(source);
        if !left_out.is_empty() {
            self.flag(
                FlagKind::FilesOmitted,
                format_args!("from {source}: {}", listed(&left_out)),
            );
        }
    }

    pub fn set_exception(&mut self, failure: &Failure) {
        let name = failure.kind.exception_type();
        self.note(format_args!("{name}: {}", failure.message));
        self.result.bench.error = Some(failure.kind);
        self.result.exception_info = Some(ExceptionInfo {
            exception_type: name.to_owned(),
            exception_message: self.fit(&failure.message, MAX_MESSAGE_CHARS),
            exception_traceback: String::new(),
            occurred_at: record::now(),
        });
    }

    /// Writes result.json, and says whether that worked. `failure` is why there is no verdict.
    pub fn record(&mut self, failure: Option<Failure>) -> bool {
        self.stop_clock();
        self.result.finished_at = Some(record::now());
        if let Some(failure) = &failure {
            self.void(failure);
        }
        let owner = failure.map_or(Owner::Agent, |failure| failure.kind.owner());
        self.result.bench.owner = Some(owner);
        if let Some(exception) = &self.result.exception_info
            && self.reserved.is_some()
        {
            let (name, message) = (&exception.exception_type, &exception.exception_message);
            let text = crate::printable::plain(format!("{name}: {message}\n"));
            let _ = fs::write(self.dir.join(EXCEPTION_FILE), self.secrets.mask(&text));
        }
        let _locked_log = self.log.take();
        let Some(reserved) = self.reserved.take() else {
            return false;
        };
        reserved
            .commit(&self.result)
            .map_err(|error| self.void(&error.into()))
            .is_ok()
    }

    fn void(&mut self, failure: &Failure) {
        self.void_in(&self.dir.clone(), failure);
    }

    /// Takes back the verdict of the trial or step whose directory is `dir`.
    pub fn void_in(&mut self, dir: &Path, failure: &Failure) {
        self.result.verifier_result = None;
        self.result.bench.rewards_all_steps = None;
        self.set_exception(failure);
        if let Err(error) = reward::reject(&dir.join(VERIFIER_DIR)) {
            self.note(format_args!("cannot set the reward files aside: {error}"));
        }
    }

    fn fit(&self, text: &str, max_chars: usize) -> String {
        let masked = self.secrets.mask(text);
        match masked.char_indices().nth(max_chars) {
            Some((end, _)) => format!("{} [cut]", &masked[..end]),
            None => masked,
        }
    }
}

/// The first few items, and how many more there are.
pub fn listed(items: &[String]) -> String {
    let shown = items[..items.len().min(MAX_LISTED)].join("; ");
    match items.len().saturating_sub(MAX_LISTED) {
        0 => shown,
        more => format!("{shown}; and {more} more"),
    }
}
