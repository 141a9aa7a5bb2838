//! Reads a trajectory that an agent wrote itself, which may use more of the format than bench does.

use std::path::Path;

use jiff::Timestamp;
use serde_json::Value;

use super::trajectory::Trajectory;
use crate::json::items_mut;
use crate::{density, input};

const MAX_BYTES: u64 = 256 << 20;

/// None unless the file holds JSON within the limits.
pub fn read_document(path: &Path) -> Option<Value> {
    let bytes = input::read_bytes(path, MAX_BYTES).ok()?;
    density::check_json(&bytes).ok()?;
    serde_json::from_slice(&bytes).ok()
}

impl Trajectory {
    /// None for what is no trajectory. Images, and references to other files, are left out.
    pub fn of_document(mut document: Value) -> Option<Self> {
        simplify(&mut document);
        let trajectory: Self = serde_json::from_value(document).ok()?;
        (!trajectory.steps.is_empty()).then_some(trajectory)
    }

    pub fn has_tool_calls(&self) -> bool {
        self.steps.iter().any(|step| !step.tool_calls.is_empty())
            || self.subagent_trajectories.iter().any(Self::has_tool_calls)
    }
}

fn simplify(trajectory: &mut Value) {
    for step in trajectory.get_mut("steps").into_iter().flat_map(items_mut) {
        as_text(step, "message");
        let is_bad_time = |time: &Value| {
            time.as_str()
                .is_none_or(|it| it.parse::<Timestamp>().is_err())
        };
        if let Some(time) = step.get_mut("timestamp").filter(|time| is_bad_time(time)) {
            time.take();
        }
        let results = step.pointer_mut("/observation/results");
        for result in results.into_iter().flat_map(items_mut) {
            as_text(result, "content");
            if let Some(Value::Array(references)) = result.get_mut("subagent_trajectory_ref") {
                references.retain(|it| {
                    it["trajectory_id"].is_string() && it["trajectory_path"].is_null()
                });
            }
            drop_nulls(result);
        }
        step.get_mut("metrics").into_iter().for_each(drop_nulls);
        drop_nulls(step);
    }
    let subagents = trajectory.get_mut("subagent_trajectories");
    subagents.into_iter().flat_map(items_mut).for_each(simplify);
    drop_nulls(trajectory);
}

fn as_text(parent: &mut Value, key: &str) {
    if let Some(parts) = parent.get(key).and_then(Value::as_array) {
        let texts = Vec::from_iter(parts.iter().filter_map(|part| part["text"].as_str()));
        parent[key] = texts.join("\n").into();
    }
}

fn drop_nulls(table: &mut Value) {
    if let Some(fields) = table.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
}
