//! Tests that ask a model.

use serde_json::{Value, json};

use crate::network::sites::Sites;
use crate::support::*;

const ANTHROPIC: &str = "verifier.environment.env.ANTHROPIC_API_KEY = '${ANTHROPIC_API_KEY}'\n\
    verifier.env.ANTHROPIC_BASE_URL = '${ANTHROPIC_BASE_URL}'";
/// As SWE-Atlas names them.
const RENAMED: &str = "verifier.env.EVAL_API_KEY = '${OPENAI_API_KEY}'\n\
    verifier.env.EVAL_BASE_URL = '${OPENAI_BASE_URL}'";
const ONLY_KEY: &str = "verifier.env.OPENAI_API_KEY = '${OPENAI_API_KEY}'";

/// A line of test.sh that asks about `point`, and fails unless the answer is yes.
fn ask(url: &str, header: &str, point: &str) -> String {
    let message = json!({"role": "user", "content": format!("<{point}>")});
    let body = json!({"model": "claude-opus-4-6", "max_tokens": 9, "messages": [message]});
    format!("curl -sf \"{url}\" -H \"{header}\" -d '{body}' | grep -q yes")
}

fn ask_chat(point: &str) -> String {
    let url = "$EVAL_BASE_URL/chat/completions";
    ask(url, "Authorization: Bearer $EVAL_API_KEY", point)
}

fn thread(point: &str, error: Value) -> Value {
    let mut step = json!({"text": "yes", "usage": {"input": 1000, "output": 100}});
    if !error.is_null() {
        step["error"] = error;
    }
    json!({"match": format!("<{point}>"), "steps": [step]})
}

#[test]
fn a_judge_gets_a_token_and_its_cost_stands_apart() {
    let space = Workspace::new();
    let model = Model::start(json!({"threads": [thread("fine", Value::Null)]}));
    // The key would be masked in the log, so the tests look for it themselves.
    let has_no_key = "[ -z \"$(cat /proc/*/environ | grep -a that-stays-in)\" ]";
    let url = "$ANTHROPIC_BASE_URL/v1/messages";
    let messages = ask(url, "x-api-key: $ANTHROPIC_API_KEY", "fine");
    let apart = "verifier.environment.network_mode = 'no-network'";
    (space.task("shared").config(RENAMED))
        .passes_if(&format!("{has_no_key}\n{}", ask_chat("fine")));
    (space.task("apart").config(&format!("{ANTHROPIC}\n{apart}")))
        .passes_if(&format!("{has_no_key}\n{messages}\n{messages}"));

    let ran = Ran::of(&mut model.serve(space.run_command(&["-y"]))).expect(0);
    let job = space.job();
    job.trial("shared").assert_reward(1.0);
    let trial = job.trial("apart");
    let judge = trial.assert_reward(1.0).detail("judge");
    let expected = json!({
        "n_requests": 2, "models": ["claude-opus-4-6"], "n_input_tokens": 2000,
        "n_output_tokens": 200, "cost_usd": 0.015, "cost_is_lower_bound": false,
    });
    assert_eq!(judge, expected);
    assert_eq!(trial.result()["agent_result"]["cost_usd"], Value::Null);
    let totals = &job.json("result.json")["bench"];
    assert_eq!(totals["judge_cost_usd"], 0.0225);
    assert_eq!(totals["spent_usd"], 0.0225);
    assert_has(&ran.stdout, &["Judge's cost: $0.02"]);
    let report = space.exec(&["report", "jobs/job"]).expect(0);
    assert_has(&report.stdout, &["Judge's cost", "$0.02"]);
    job.assert_nowhere(KEY);
    job.assert_harbor_reads();
}

#[test]
fn a_judge_that_was_not_served_leaves_no_verdict_and_only_the_tests_run_again() {
    let space = Workspace::new();
    let once = |status| json!({"status": status, "times": 1});
    let too_long = json!({"status": 400, "message": "prompt is too long: 300000 tokens"});
    let model = Model::start(json!({"threads": [
        thread("fine", Value::Null), thread("down", once(503)), thread("skipped", once(429)),
        thread("retried", once(500)), thread("spent", once(402)), thread("long", too_long),
        thread("odd", once(400)),
    ]}));
    let (fine, retried) = (ask_chat("fine"), ask_chat("retried"));
    for (name, script) in [
        ("down", ask_chat("down")),
        // It passes without the point that it could not ask about.
        (
            "skipped",
            format!("{} || true\n{fine}", ask_chat("skipped")),
        ),
        ("retried", format!("{retried} || {retried}")),
        ("spent", ask_chat("spent")),
        ("long", ask_chat("long")),
        // Of a panel, one model is never served.
        (
            "panel",
            format!("{fine}\n{}", ask_chat("odd").replace("opus", "sonnet")),
        ),
    ] {
        let task = space.task(name).config(RENAMED).passes_if(&script);
        task.file("instruction.md", "cat /proc/sys/kernel/random/uuid");
    }
    Ran::of(&mut model.serve(space.paid_command(&["-y", "-r0"]))).expect(1);
    let job = space.job();
    for (name, error, status) in [
        ("down", "JudgeProviderError", "HTTP 503"),
        ("skipped", "JudgeProviderError", "HTTP 429"),
        ("spent", "JudgeRefusedError", "HTTP 402"),
        ("panel", "JudgeRefusedError", "HTTP 400"),
    ] {
        let trial = job.trial(name);
        assert_eq!(trial.assert_error(error, &[status]).reward(), None);
    }
    job.trial("retried").assert_reward(1.0);
    job.trial("long").assert_reward(0.0).flag("provider_fault");

    let voided = ["down", "skipped", "spent", "panel"];
    let runs = || voided.map(|name| job.trial(name).text("agent/paid.txt"));
    let before = runs();
    Ran::of(&mut model.serve(space.bench(&["run", "--resume", "jobs/job"]))).expect(0);
    assert_eq!(runs(), before);
    for name in voided {
        job.trial(name).assert_reward(1.0);
    }
    // Two requests of earlier attempts are in what was spent, and in no result.
    let totals = &job.json("result.json")["bench"];
    assert_eq!(totals["judge_cost_usd"], 0.0495);
    assert_eq!(totals["spent_usd"], 0.0645);
}

#[test]
fn a_judge_with_no_address_or_a_written_one_passes_the_gateway_and_a_hidden_one_is_noticed() {
    let space = Workspace::new();
    let sites = Sites::start();
    let tls = ["site.pem", "site.key"].map(|name| sites.path(name));
    let model = Model::start(json!({"tls": tls, "threads": [thread("fine", Value::Null)]}));
    let route = model.url("").replace("http://", "--connect-to=*:*=");
    let header = "Authorization: Bearer $OPENAI_API_KEY";
    let unchecked = |line: String| line.replace("curl -sf", "curl -ksf");
    let hidden = "https://api.$(echo openai).com/v1/chat/$(echo completions)";
    for (name, script) in [
        (
            "usual",
            ask("$OPENAI_BASE_URL/chat/completions", header, "fine"),
        ),
        (
            "written",
            ask("https://api.openai.com/v1/chat/completions", header, "fine"),
        ),
        ("hidden", unchecked(ask(hidden, header, "fine"))),
    ] {
        space.task(name).config(ONLY_KEY).passes_if(&script);
    }
    let mut run = space.run_command(&["-y", &route, "--keep=all"]);
    run.env("SSL_CERT_FILE", sites.path("ca.pem"));
    Ran::of(run.env("OPENAI_API_KEY", KEY)).expect(1);
    // Tests that shared the agent's container now get a new one.
    let mut regrade = space.bench(&["regrade", "jobs/job", "-y", "-twritten", "--job-name=again"]);
    regrade.env("SSL_CERT_FILE", sites.path("ca.pem"));
    Ran::of(regrade.env("OPENAI_API_KEY", KEY)).expect(0);
    let (job, again) = (space.job(), space.job_named("again"));
    for (job, name) in [(&job, "usual"), (&job, "written"), (&again, "written")] {
        let judge = job.trial(name).assert_reward(1.0).detail("judge");
        assert_eq!(judge["n_output_tokens"], 100, "{name}");
    }
    let parts = ["api.openai.com", "--direct-judge"];
    job.trial("hidden")
        .assert_error("JudgeRefusedError", &parts);

    let mut resume = space.bench(&["run", "--resume", "jobs/job", "--direct-judge"]);
    Ran::of(resume.env("OPENAI_API_KEY", KEY)).expect(0);
    assert_eq!(
        job.trial("hidden").assert_reward(1.0).detail("judge"),
        Value::Null
    );
}
