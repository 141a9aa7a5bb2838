//! Takes what the tests printed out of a trial's page. A failed assertion shows the hidden answer.

use serde_json::Value;

use crate::analysis::jobs::result::TrialResult;
use crate::json::items_mut;
use crate::record::RESULT_FILE;
use crate::text::CUT_MARK;

pub const NOTE: &str = "The tests' output is left out of this report, since it can show hidden \
    answers. `bench report --html --with-test-logs` includes it.";
const MARK: &str = "[left out: it may quote the tests]";

/// The errors whose messages are about the agent or its provider.
const AGENT_ERRORS: [&str; 4] = ["Agent", "NonZeroAgent", "ContextWindow", "Api"];
const EARLY_PHASES: [&str; 4] = ["environment", "agent_setup", "agent", "collect"];

/// Messages quote the tests in many ways, so of a trial whose tests have begun, only text that is
/// known to be about something else stays.
pub fn leave_out(page: &mut Value, result: Option<&TrialResult>) {
    let mut have_begun = result.is_none_or(|result| {
        result.verifier.is_some() || result.step_results.iter().any(|it| it.verifier.is_some())
    });
    for part in items_mut(&mut page["parts"]) {
        have_begun |= !part["test_log"].take().is_null();
    }
    page["failure"] = Value::Null;
    page["test_logs_note"] = NOTE.into();
    if !have_begun {
        return;
    }

    let error = page["error"].as_str().unwrap_or_default();
    if !error.is_empty() && !AGENT_ERRORS.iter().any(|start| error.starts_with(start)) {
        page["error_message"] = MARK.into();
    }
    for flag in items_mut(&mut page["flags"]) {
        if !EARLY_PHASES.iter().any(|phase| flag["phase"] == *phase) {
            flag["detail"] = MARK.into();
        }
    }
    for finding in items_mut(&mut page["audit"]["findings"]) {
        // These repeat a flag's detail.
        if finding["file"] == RESULT_FILE {
            finding["evidence"] = MARK.into();
        }
    }
    if let Some(log) = page["log"].as_str() {
        page["log"] = format!("{}{MARK}\n", before_the_tests(log)).into();
    }
}

/// Empty for Harbor's log, which does not say where they begin, and for one that is cut before that.
fn before_the_tests(log: &str) -> &str {
    const START: &str = "phase: verifier\n";
    let before = log.find(START).map(|at| &log[..at + START.len()]);
    (before.filter(|text| !text.contains(CUT_MARK))).unwrap_or_default()
}
