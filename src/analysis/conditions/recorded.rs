//! The conditions that a trial's result and its job's plan hold, under the names that users know.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::analysis::files;
use crate::analysis::study::{Arm, Run, Setup};
use crate::record::RESULT_FILE;
use crate::secrets::is_secret;

/// Values by the names of their fields. One that is absent or at its default is left out.
pub type Settings = BTreeMap<String, String>;

/// Where a condition is recorded.
pub struct ConditionSource {
    pub condition: &'static str,
    /// A trial that lacks this part of the record does not say what the condition was.
    section: &'static str,
    /// Below the section. With none, all of it that earlier sources have left.
    fields: &'static [&'static str],
    /// Whether it means anything to compare these two arms in it.
    pub applies: fn(&Setup, &Setup) -> bool,
}

const fn source(
    condition: &'static str,
    section: &'static str,
    fields: &'static [&'static str],
) -> ConditionSource {
    ConditionSource {
        condition,
        section,
        fields,
        applies: |_, _| true,
    }
}

const fn of_same_agent(source: ConditionSource) -> ConditionSource {
    ConditionSource {
        applies: |a, b| a.agent == b.agent,
        ..source
    }
}

pub const MODEL: &str = "model";
pub const MODEL_SERVER: &str = "model server";
pub const IMAGE: &str = "image";
/// What was in force, which only bench records.
const IN_FORCE: &str = "/bench/conditions";
/// What the user asked for, which Harbor records too.
const ASKED: &str = "/config";

/// Of a condition's sources, the first that both arms have decides. The last two take every field
/// that has no name here, so that one which is added to the record is compared at once.
#[rustfmt::skip]
pub const SOURCES: &[ConditionSource] = &[
    source("agent's time limit", IN_FORCE, &["timeout_sec"]),
    source("agent's time limit", ASKED, &["agent_timeout_multiplier", "agent/override_timeout_sec", "agent/max_timeout_sec"]),
    source("tests' time limit", ASKED, &["verifier_timeout_multiplier", "verifier/override_timeout_sec", "verifier/max_timeout_sec"]),
    source("set-up time limits", ASKED, &["environment_build_timeout_multiplier", "agent_setup_timeout_multiplier", "agent/override_setup_timeout_sec"]),
    source("memory", IN_FORCE, &["memory_mb"]),
    source("memory", ASKED, &["environment/override_memory_mb", "environment/memory_enforcement_policy"]),
    source("CPUs", IN_FORCE, &["cpus"]),
    source("CPUs", ASKED, &["environment/override_cpus", "environment/cpu_enforcement_policy"]),
    source("GPUs", IN_FORCE, &["gpus"]),
    source("GPUs", ASKED, &["environment/override_gpus"]),
    source("network rules", "/bench/conditions/network_policy", &[]),
    source("network rules", IN_FORCE, &["network"]),
    source("network rules", ASKED, &["agent/extra_allowed_hosts", "environment/extra_allowed_hosts"]),
    source("tool rules", "/bench/conditions/tools", &[]),
    source("cost limit", IN_FORCE, &["limits/cost_usd"]),
    source("turn limit", IN_FORCE, &["limits/max_turns"]),
    source(MODEL, "/setup/model", &[]),
    source("model settings", IN_FORCE, &["model_params"]),
    source("agent options", ASKED, &["agent/kwargs"]),
    source("files in agent options", IN_FORCE, &["option_files"]),
    source(MODEL_SERVER, "/plan/agent/upstream", &[]),
    source(MODEL_SERVER, ASKED, &["agent/base_url"]),
    source("gateway", IN_FORCE, &["direct"]),
    of_same_agent(source("agent version", "/agent_info/version", &[])),
    of_same_agent(source("agent file", "/plan/agent/file/digest", &[])),
    ConditionSource {
        applies: |a, b| a.treatment == b.treatment,
        ..source("treatment files", "/plan/treatment/sha256", &[])
    },
    source("MCP servers", ASKED, &["agent/mcp_servers"]),
    source("skills and history", "/plan/agent/equipment", &["skills", "history"]),
    source("skills and history", ASKED, &["agent/skills", "agent/load_trajectory"]),
    source("search tools", "/plan", &["search"]),
    source(IMAGE, "/image_ids", &[]),
    source(IMAGE, "/bench/conditions/image_id", &[]),
    source("platform", "/platforms", &[]),
    source("task files", "/task_checksum", &[]),
    source("other conditions", IN_FORCE, &[]),
    source("other settings", ASKED, &[]),
];

/// These name a trial, set up the runner, or repeat what another field says better.
const NO_CONDITIONS: &[&str] = &[
    "/bench/conditions/given",
    "/bench/conditions/image",
    "/bench/conditions/tools/guard",
    "/config/agent/concurrency_group",
    "/config/agent/import_path",
    "/config/agent/model_api_key_name",
    "/config/agent/model_name",
    "/config/agent/n_concurrent",
    "/config/agent/name",
    "/config/artifacts",
    "/config/environment/delete",
    "/config/environment/force_build",
    "/config/environment/stream",
    "/config/environment/suppress_override_warnings",
    "/config/job_id",
    "/config/schema_version",
    "/config/source_trial",
    "/config/task",
    "/config/trial_name",
    "/config/trials_dir",
];

/// Values that say the same as no value, which one writer leaves out and another does not.
const DEFAULTS: &[(&str, &str)] = &[
    ("_multiplier", "1"),
    ("_enforcement_policy", "auto"),
    ("_enforcement_policy", "limit"),
    ("gpus", "0"),
    ("provider_tools", "open"),
];

/// For each of `SOURCES`, what the run's record holds there.
pub fn read(arm: &Arm, run: &Run) -> Vec<Option<Settings>> {
    let result = (run.dir.as_ref()).and_then(|dir| files::read_json(dir, RESULT_FILE).ok()?);
    let mut record = result.filter(Value::is_object).unwrap_or(json!({}));
    complete(&mut record, arm);
    for pointer in NO_CONDITIONS {
        take(&mut record, pointer);
    }
    Vec::from_iter(SOURCES.iter().map(|source| source.take(&mut record)))
}

/// Adds what is known from elsewhere, and gives one form to what can be written in two.
fn complete(record: &mut Value, arm: &Arm) {
    record["setup"] = json!({"model": arm.setup.model});
    record["plan"] = arm.plan.clone();
    // The plan has the settings even if only another arm has the tools.
    if record["bench"]["search"].is_null() {
        take(record, "/plan/search");
    }
    // One image may go by two names. A built one is known by those that it was built from.
    for (by_name, list) in [("images", "image_ids"), ("platforms", "platforms")] {
        let by_name = record["bench"][by_name].as_object();
        record[list] = match by_name.filter(|it| !it.is_empty()) {
            Some(by_name) => by_name.values().cloned().collect(),
            None => Value::Null,
        };
    }
    if let Some(version) = record.pointer_mut("/agent_info/version")
        && version == "unknown"
    {
        version.take();
    }
    let shared = take(record, "/config/timeout_multiplier");
    if let Some(config) = record["config"].as_object_mut() {
        for phase in ["agent", "verifier", "environment_build"] {
            let own = config.entry(format!("{phase}_timeout_multiplier"));
            let own = own.or_insert(Value::Null);
            if own.is_null() {
                own.clone_from(&shared);
            }
        }
        let agent = config.get_mut("agent").and_then(Value::as_object_mut);
        if let Some((agent, url)) = agent.zip(arm.plan["agent"].get("base_url")) {
            agent.insert("base_url".into(), url.clone());
        }
    }
}

pub fn take(record: &mut Value, pointer: &str) -> Value {
    (record.pointer_mut(pointer).map(Value::take)).unwrap_or_default()
}

impl ConditionSource {
    fn take(&self, record: &mut Value) -> Option<Settings> {
        let section = record.pointer_mut(self.section)?;
        if section.is_null() || section == "" {
            return None;
        }
        let mut settings = Settings::new();
        if self.fields.is_empty() {
            flatten("", &section.take(), &mut settings);
        }
        for field in self.fields {
            let name = field.rsplit('/').next().unwrap_or(field);
            let name = match self.fields.iter().filter(|it| it.ends_with(name)).count() {
                1 => name.to_owned(),
                _ => field.replace('/', "."),
            };
            flatten(&name, &take(section, &format!("/{field}")), &mut settings);
        }
        // Comparisons are published, and one key is as good as another.
        settings.retain(|name, text| !is_secret(name.rsplit('.').next().unwrap_or(name), text));
        Some(settings)
    }
}

pub fn flatten(name: &str, value: &Value, settings: &mut Settings) {
    let below = |key: &str| match name {
        "" => key.to_owned(),
        _ => format!("{name}.{key}"),
    };
    // Among these, `false` is a choice, and the default may be `true`.
    let is_free_form = || name.contains("kwargs") || name.contains("model_params");
    let text = match value {
        Value::Null => return,
        Value::Bool(false) if !is_free_form() => return,
        Value::Object(fields) => {
            // A copy of a file is the same file.
            let is_pinned = fields.contains_key("sha256");
            let kept = fields
                .iter()
                .filter(|(key, _)| !is_pinned || *key != "path");
            return kept.for_each(|(key, value)| flatten(&below(key), value, settings));
        }
        Value::Array(items) if items.iter().all(Value::is_string) => {
            let mut items = Vec::from_iter(items.iter().filter_map(Value::as_str));
            if !is_free_form() && !name.ends_with("args") {
                items.sort_unstable();
                items.dedup();
            }
            Vec::from_iter(items.into_iter().map(without_login_or_query)).join(" ")
        }
        Value::Array(items) => {
            let numbered = items.iter().zip(1_usize..);
            return numbered.for_each(|(item, n)| flatten(&below(&n.to_string()), item, settings));
        }
        Value::String(text) => without_login_or_query(text),
        // So that 2 is 2.0.
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or(0.0).to_string(),
        other => other.to_string(),
    };
    let is_default = |(end, value): &(&str, &str)| name.ends_with(end) && text == *value;
    if !text.is_empty() && !DEFAULTS.iter().any(is_default) {
        settings.insert(name.to_owned(), text);
    }
}

/// For a URL of any scheme. Other text stays as it is.
fn without_login_or_query(text: &str) -> String {
    let url = (text.contains("://")).then(|| reqwest::Url::parse(text).ok());
    let Some(mut url) = url.flatten().filter(|_| text.contains(['@', '?'])) else {
        return text.to_owned();
    };
    let _ = (url.set_username(""), url.set_password(None));
    url.set_query(None);
    url.into()
}
