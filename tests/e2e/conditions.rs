//! What `compare` says of jobs that did not run under the same conditions.

use std::fs;

use serde_json::{Value, json};

use crate::analysis::{assert_holds, json_of};
use crate::figures::{finished, make_harbors, stdout};
use crate::support::*;

const PASSES: [Option<f64>; 2] = [Some(1.0); 2];

fn set(record: &mut Value, path: &str, value: &Value) {
    *path.split('/').fold(record, |part, key| &mut part[key]) = value.clone();
}

#[test]
fn flags_that_change_a_real_jobs_conditions_are_named_and_no_others() {
    let space = Workspace::new();
    space.task("one").config("agent.timeout_sec = 60");
    let run = |name: &str, flags: &[&str]| {
        let args = ["run", "-p", "tasks", "-a", "oracle", "--job-name", name];
        space.exec(&[&args, flags].concat()).expect(0);
    };
    run("first", &[]);
    run("again", &["-n1", "-r2"]);
    let compare = |other| ["compare", "jobs/first", other];
    assert_holds(
        &json_of(&space, &compare("jobs/again")),
        json!({"differing_conditions": [], "unchecked_conditions": []}),
    );
    fs::write(space.path("tasks/one/instruction.md"), "Do it well.").unwrap();
    run(
        "other",
        &[
            "--timeout-multiplier=2",
            "--override-memory-mb=700",
            "--override-cpus=0.5",
            "--block-host=example.org",
        ],
    );
    let text = stdout(&space, &compare("jobs/other"));
    let (leaderboard, verdict) = text
        .split_once("oracle (first) against oracle (other)")
        .unwrap();
    let names = "agent's time limit, tests' time limit, set-up time limits, memory, CPUs, \
                 network rules, task files";
    assert_eq!(leaderboard.matches(names).count(), 2, "{text}");
    assert_has(
        verdict,
        &[
            "agent's time limit (timeout_sec 60 against 120)",
            "tests' time limit (verifier_timeout_multiplier unset against 2)",
            "against 700)",
            "agent.blocked_hosts unset against example.org",
        ],
    );
}

#[test]
fn each_recorded_condition_is_compared_and_one_with_no_name_too() {
    let space = Workspace::new();
    let today = |result: &mut Value| {
        result["bench"]["images"] = json!({"base": "sha256:11"});
        result["bench"]["platforms"] = json!({"base": "linux/amd64"});
        result["bench"]["conditions"]["tools"] = json!({"provider_tools": "open"});
    };
    finished(&space, "first", &PASSES, |_, result| today(result));
    let changes = json!({
        "bench/conditions/limits/cost_usd": [2.5, "cost limit"],
        "bench/conditions/limits/max_turns": [9, "turn limit"],
        "bench/conditions/model_params/temperature": [0, "model settings"],
        "bench/conditions/tools/disallowed_tools": [["Bash"], "tool rules"],
        "bench/conditions/network": ["no-network", "network rules"],
        "bench/conditions/direct": [true, "gateway"],
        "bench/conditions/made_up": [1, "other conditions"],
        "bench/images/base": ["sha256:22", "image"],
        "bench/platforms/base": ["linux/arm64", "platform"],
        "bench/platforms/sidecar": ["linux/amd64", null],
        "agent_info/version": ["2.0", "agent version"],
        "config/agent/kwargs/thinking": [false, "agent options"],
        "config/extra_instructions": [["Hurry."], "other settings"],
        "config/agent/env/MY_API_KEY": ["dummy-0123456789abcdef", null],
        "config/environment/force_build": [true, null],
        "bench/images": [{"mirror/base": "sha256:11"}, null],
    });
    for (path, change) in changes.as_object().unwrap() {
        finished(&space, "other", &PASSES, |trial, result| {
            today(result);
            if trial == 1 {
                set(result, path, &change[0]);
            }
        });
        let found = json_of(&space, &["compare", "jobs/first", "jobs/other"]);
        let names = Vec::from_iter(change[1].as_str());
        assert_eq!(found["differing_conditions"], json!(names), "{path}");
        for place in names.iter().flat_map(|_| ["/pairs/0", "/leaderboard/1"]) {
            assert_holds(
                &found.pointer(place).unwrap()["conditions"][0],
                json!({"condition": change[1], "task": "task-1", "n_tasks": 1, "n_compared": 2}),
            );
        }
    }
}

#[test]
fn harbors_jobs_are_compared_by_what_they_record_and_no_password_is_shown() {
    let space = Workspace::new();
    finished(&space, "ours", &PASSES, |_, _| {});
    for (name, multiplier) in [("same", 1.0), ("other", 3.0)] {
        let job = finished(&space, name, &PASSES, |_, result| {
            let config = &mut result["config"];
            config["timeout_multiplier"] = 1.0.into();
            config["agent_timeout_multiplier"] = multiplier.into();
            config["environment"]["memory_enforcement_policy"] = "auto".into();
            config["environment"]["delete"] = true.into();
            if name == "other" {
                config["agent"]["base_url"] = "http://me:hunter22@localhost/v1?key=abc".into();
            }
        });
        make_harbors(&job, 2);
    }
    let found = json_of(&space, &["compare", "jobs/ours", "jobs/same"]);
    assert_eq!(found["differing_conditions"], json!([]));
    let args = ["compare", "jobs/ours", "jobs/other", "--charts=charts"];
    let text = stdout(&space, &[&args[..], &["--dpi=48"]].concat());
    assert_has(
        &text,
        &[
            "agent's time limit (agent_timeout_multiplier unset against 3)",
            "model server (base_url unset against http://localhost/v1)",
            "and so not compared: cost limit, turn limit",
        ],
    );
    let chart = fs::read_to_string(space.path("charts/leaderboard.svg")).unwrap();
    assert_has(&chart, &["different conditions", "model server"]);
}
