//! Turns a builder's events into a log, and keeps what is needed to explain a failure.

use std::collections::{HashMap, VecDeque};

use bollard::moby::buildkit::v1::StatusResponse;
use bollard::models::{BuildInfo, BuildInfoAux, ProgressDetail};

use crate::input::lossy_text;
use crate::sandbox::image::log::Log;

const TAIL_BYTES: usize = 8 << 10;
const TAIL_LINES: usize = 20;
const MAX_LINE_CHARS: usize = 400;

pub struct Progress<'a> {
    log: &'a Log,
    steps: Vec<BuildStep>,
    /// BuildKit's steps by their digests.
    numbers: HashMap<String, usize>,
    /// The step that the log is showing. BuildKit runs several at once.
    shown: Option<usize>,
    is_mid_line: bool,
    failed: Option<usize>,
}

#[derive(Default)]
struct BuildStep {
    name: String,
    tail: VecDeque<u8>,
    is_done: bool,
}

impl<'a> Progress<'a> {
    pub fn new(log: &'a Log) -> Self {
        Self {
            log,
            steps: Vec::new(),
            numbers: HashMap::new(),
            shown: None,
            is_mid_line: false,
            failed: None,
        }
    }

    pub fn record(&mut self, event: BuildInfo) {
        if let Some(BuildInfoAux::BuildKit(status)) = event.aux {
            self.record_buildkit(status);
        } else if let Some(text) = event.stream {
            self.record_classic(&text);
        } else {
            write_status(self.log, event.id, event.status, event.progress_detail);
        }
    }

    /// The classic builder runs one step at a time, so the last is the one that failed.
    fn record_classic(&mut self, text: &str) {
        self.write(text.as_bytes());
        let number = self.steps.len() + 1;
        if text.starts_with(&format!("Step {number}/")) || is_podmans_step(text) {
            self.failed = Some(self.steps.len());
            self.steps.push(BuildStep {
                name: text.trim().to_owned(),
                ..BuildStep::default()
            });
        } else if let Some(step) = self.steps.last_mut()
            && !text.starts_with(" ---> ")
            && !text.starts_with("Removing intermediate container")
        {
            step.keep(text.as_bytes());
        }
    }

    fn record_buildkit(&mut self, status: StatusResponse) {
        for vertex in status
            .vertexes
            .iter()
            .filter(|vertex| vertex.started.is_some())
        {
            if !self.numbers.contains_key(&vertex.digest) {
                self.numbers.insert(vertex.digest.clone(), self.steps.len());
                self.steps.push(BuildStep {
                    name: vertex.name.clone(),
                    ..BuildStep::default()
                });
                self.show(self.steps.len() - 1);
            }
        }
        for output in status.logs {
            if let Some(&number) = self.numbers.get(&output.vertex) {
                self.show(number);
                self.write(&output.msg);
                self.steps[number].keep(&output.msg);
            }
        }
        for vertex in status
            .vertexes
            .iter()
            .filter(|vertex| vertex.completed.is_some())
        {
            let Some(&number) = self.numbers.get(&vertex.digest) else {
                continue;
            };
            let outcome = match vertex.error.as_str() {
                "" if self.steps[number].is_done => continue,
                "" if vertex.cached => "CACHED",
                "" => "DONE",
                error if error.ends_with("context canceled") => "CANCELLED",
                _ => {
                    self.failed.get_or_insert(number);
                    "FAILED"
                }
            };
            self.steps[number].is_done = true;
            self.line(&format!("#{} {outcome}", number + 1));
        }
    }

    fn show(&mut self, number: usize) {
        if self.shown.replace(number) != Some(number) {
            self.line(&format!("#{} {}", number + 1, self.steps[number].name));
        }
    }

    pub fn line(&mut self, text: &str) {
        let line_break = if self.is_mid_line { "\n" } else { "" };
        self.write(format!("{line_break}{text}\n").as_bytes());
    }

    fn write(&mut self, bytes: &[u8]) {
        self.is_mid_line = bytes.last().map_or(self.is_mid_line, |last| *last != b'\n');
        self.log.write(bytes);
    }

    /// The name of the step that failed, and its last lines.
    pub fn failed_step(&self) -> Option<(String, Vec<String>)> {
        let step = &self.steps[self.failed?];
        let tail = plain(&lossy_text(&Vec::from(step.tail.clone())));
        let mut lines: Vec<_> = (tail.lines().rev())
            .filter(|line| !line.trim().is_empty())
            .take(TAIL_LINES)
            .map(shorten)
            .collect();
        lines.reverse();
        Some((shorten(&plain(&step.name)), lines))
    }
}

/// `STEP 2/5: …`, which in a build with stages comes after `[1/2] `.
fn is_podmans_step(text: &str) -> bool {
    let staged = text.strip_prefix('[').and_then(|it| it.split_once("] "));
    let rest = staged.map_or(text, |(_, rest)| rest).strip_prefix("STEP ");
    rest.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

impl BuildStep {
    fn keep(&mut self, bytes: &[u8]) {
        self.tail
            .extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
        self.tail
            .drain(..self.tail.len().saturating_sub(TAIL_BYTES));
    }
}

/// Logs a pull's event, unless it only counts bytes.
pub fn write_status(
    log: &Log,
    id: Option<String>,
    status: Option<String>,
    detail: Option<ProgressDetail>,
) {
    match (id, status) {
        _ if detail.is_some_and(|detail| detail.current.is_some()) => {}
        (Some(id), Some(status)) => log.line(&format!("{id}: {status}")),
        (None, Some(status)) => log.line(&status),
        (_, None) => {}
    }
}

/// The text with no terminal escapes. Of a line that was redrawn, the last drawing stays.
pub fn plain(text: &str) -> String {
    let text = console::strip_ansi_codes(text);
    let lines = text.lines().map(|line| {
        let drawn = line
            .rsplit('\r')
            .find(|part| !part.is_empty())
            .unwrap_or_default();
        drawn.replace(|c: char| c.is_control() && c != '\t', "")
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// Cuts the middle out of a long line, since both its ends tell something.
pub fn shorten(line: &str) -> String {
    crate::text::shortened(line, MAX_LINE_CHARS, " [...] ")
}
