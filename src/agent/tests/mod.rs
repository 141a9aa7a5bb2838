mod claude_code;
mod providers;

use std::os::unix::fs::FileExt;

use super::*;
use crate::record::trajectory::{Source, ToolResult};

pub fn request(name: &str, options: &[(&str, &str)]) -> Request {
    Request {
        name: name.into(),
        model: Some("anthropic/claude-opus-4-6".into()),
        options: options
            .iter()
            .map(|(k, v)| (k.to_string(), v.to_string()))
            .collect(),
        ..Request::default()
    }
}

pub fn agent(name: &str, options: &[(&str, &str)]) -> Agent {
    Agent::resolve(&request(name, options)).unwrap()
}

/// Reads the logs, and checks the trajectory.
pub fn read(
    agent: &Agent,
    dir: &Path,
    exit_code: Option<i32>,
    metered: Option<&[ModelCall]>,
) -> Report {
    let report = agent.read(&Evidence {
        dir,
        instruction: "Fix add().",
        version: "1.0.0",
        exit_code,
        metered,
        transcript: None,
        prices: &Prices::load(None).unwrap(),
    });
    let saved = serde_json::to_vec(&report.trajectory).unwrap();
    assert_follows_atif(&serde_json::from_slice(&saved).unwrap());
    report
}

fn assert_follows_atif(trajectory: &Trajectory) {
    assert!(!trajectory.steps.is_empty());
    for (step, id) in trajectory.steps.iter().zip(1..) {
        assert_eq!(step.step_id, id);
        let is_bare = step.tool_calls.is_empty() && step.metrics.is_none();
        assert!(step.source == Source::Agent || is_bare && step.model_name.is_none());
        for result in step.observation.iter().flat_map(|seen| &seen.results) {
            let mut ids = step.tool_calls.iter().map(|call| &call.tool_call_id);
            assert!(ids.any(|id| Some(id) == result.source_call_id.as_ref()));
        }
    }
    let mut ids = std::collections::BTreeSet::new();
    for subagent in &trajectory.subagent_trajectories {
        assert!(ids.insert(subagent.trajectory_id.as_ref().unwrap()));
        assert_follows_atif(subagent);
    }
}

pub fn results(trajectory: &Trajectory) -> Vec<&ToolResult> {
    let seen = trajectory.steps.iter().flat_map(|step| &step.observation);
    seen.flat_map(|seen| &seen.results).collect()
}

/// Input, cache reads, short and long cache writes, and output.
pub fn total(report: &Report) -> [u64; 5] {
    report
        .calls
        .iter()
        .fold([0; 5], |sum, ModelCall { tokens: t, .. }| {
            let part = [
                t.input,
                t.cache_read,
                t.cache_write_5m,
                t.cache_write_1h,
                t.output,
            ];
            std::array::from_fn(|index| sum[index] + part[index])
        })
}

fn refusal(request: &Request) -> String {
    Agent::resolve(request).err().unwrap().to_string()
}

fn invoke(agent: &Agent) -> Option<Invocation> {
    agent.invocation(&Context {
        instruction: "/usage {instruction}",
        program: None,
        disallowed_tools: &["websearch".into()],
        limits: Limits {
            max_turns: Some(7),
            cost_usd: Some(0.5),
        },
    })
}

fn words(agent: &Agent) -> Vec<String> {
    match invoke(agent).unwrap().program {
        Program::Argv(words) => words,
        other => panic!("{other:?}"),
    }
}

fn values_of(flag: &str, agent: &Agent) -> Vec<String> {
    let value = |word: &String| Some(word.strip_prefix(flag)?.strip_prefix('=')?.to_owned());
    words(agent).iter().filter_map(value).collect()
}

fn with_model(model: &str, direct: bool) -> Request {
    Request {
        model: Some(model.into()),
        direct,
        ..request("claude-code", &[])
    }
}

#[test]
fn every_listed_agent_resolves_and_fits_the_schema() {
    let (listings, _) = catalog().unwrap();
    let names = Vec::from_iter(listings.iter().filter(|listing| !listing.is_class));
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/agents")).unwrap();
    assert_eq!(names.len(), files.count());
    for listing in &listings {
        assert_eq!(listing.file, None);
        let request = Request {
            model: Some("litellm_proxy/some-model".into()),
            direct: listing.direct_only,
            ..request(&listing.name, &[])
        };
        assert_eq!(Agent::resolve(&request).unwrap().name(), listing.name);
    }
    let listed = serde_json::to_value(describe("claude-code").unwrap()).unwrap();
    assert_eq!(listed["model_api"], "anthropic");
    assert_eq!(listed["program_sources"][4], "pip claude-agent-sdk");
    assert_eq!(listed["options"][0]["type"], "rules");
    assert!(schema().as_value()["properties"]["run"].is_object());
}

#[test]
fn unknown_names_get_the_known_ones() {
    assert_eq!(agent("Claude_Code", &[]).name(), "claude-code");
    for (request, advice) in [
        (
            request("claude", &[]),
            "Did you mean claude-code? The agents are aider, auggie, claude-code,",
        ),
        (
            request("claude-code", &[("max-turn", "1")]),
            "Did you mean max_turns? The options are allowed_tools,",
        ),
        (
            request("claude-code", &[("memory_dir", "m")]),
            "memory_dir is not supported",
        ),
        (request("oracle", &[("max_turns", "1")]), "It takes none"),
    ] {
        let refusal = refusal(&request);
        assert!(refusal.contains(advice), "{refusal}");
    }
}

#[test]
fn values_have_their_declared_types_and_survive_being_stored() {
    let first = agent(
        "claude-code",
        &[
            ("version", "2.10"),
            ("max_turns", " 200 "),
            ("max_budget_usd", "\"2.5\""),
            ("reasoning_effort", "HIGH"),
            ("disable_web_search", "True"),
            ("append_system_prompt", r#""a\nb""#),
            ("allowed_tools", r#"["Edit", "Bash(ls *), Read"]"#),
            ("disallowed_tools", "['Write', 'Bash(a, b)']"),
            ("fallback_model", "None"),
        ],
    );
    let expected = serde_json::json!({
        "version": "2.10",
        "max_turns": 200,
        "max_budget_usd": 2.5,
        "reasoning_effort": "high",
        "disable_web_search": true,
        "append_system_prompt": "a\nb",
        "allowed_tools": ["Edit", "Bash(ls *)", "Read"],
        "disallowed_tools": ["Write", "Bash(a, b)"],
    });
    assert_eq!(Value::from(first.options()), expected);
    assert_eq!(
        first.limits(),
        Limits {
            max_turns: Some(200),
            cost_usd: Some(2.5)
        }
    );
    let stored = Request {
        options: first
            .options()
            .into_iter()
            .map(|(k, v)| (k, v.to_string()))
            .collect(),
        ..request("claude-code", &[])
    };
    assert_eq!(Agent::resolve(&stored).unwrap().options(), first.options());
}

#[test]
fn bad_values_are_refused_by_key() {
    for (key, value) in [
        ("max_turns", "0"),
        ("max_turns", "1.5"),
        ("max_turns", "99999999999"),
        ("max_budget_usd", "inf"),
        ("max_budget_usd", "-1"),
        ("command_timeout_sec", "0"),
        ("reasoning_effort", "extreme"),
        ("disable_web_search", "maybe"),
        ("disallowed_tools", "Bash(git fetch *"),
        ("binary", ""),
        ("append_system_prompt", r#""a\u0000""#),
        ("append_system_prompt", &"x".repeat(200_000)),
    ] {
        let refusal = refusal(&request("claude-code", &[(key, value)]));
        assert!(refusal.starts_with(&format!("--ak {key}: ")), "{refusal}");
    }
}

#[test]
fn text_stays_text() {
    let text = "--help $(id) {program} {value} {milliseconds}";
    let agent = agent("claude-code", &[("append_system_prompt", text)]);
    assert_eq!(values_of("--append-system-prompt", &agent), [text]);
    assert_eq!(invoke(&agent).unwrap().stdin, b"\n/usage {instruction}");
}

#[test]
fn rules_of_options_and_task_are_denied_once_each() {
    let options = [
        ("disallowed_tools", "bash(git pull *),Edit"),
        ("disable_web_search", "true"),
    ];
    assert_eq!(
        values_of("--disallowedTools", &agent("claude-code", &options)),
        ["Bash(git pull *)", "Edit", "WebFetch", "WebSearch"]
    );
    let switched_off = agent("claude-code", &[("disable_web_search", "false")]);
    assert_eq!(values_of("--disallowedTools", &switched_off), ["WebSearch"]);
}

#[test]
fn limits_reach_the_command_in_direct_mode_only() {
    let mut request = request(
        "claude-code",
        &[("max_turns", "200"), ("max_budget_usd", "9")],
    );
    let metered = Agent::resolve(&request).unwrap();
    assert!(
        !words(&metered)
            .iter()
            .any(|word| word.starts_with("--max-"))
    );
    request.direct = true;
    let direct = Agent::resolve(&request).unwrap();
    assert_eq!(values_of("--max-turns", &direct), ["7"]);
    assert_eq!(values_of("--max-budget-usd", &direct), ["0.5"]);
}

#[test]
fn only_a_known_providers_prefix_is_dropped() {
    for (typed, id, subagents) in [
        ("Anthropic/claude-opus-4-6", "claude-opus-4-6", None),
        ("sonnet", "sonnet", None),
        (
            "bedrock/us.anthropic.claude-x",
            "us.anthropic.claude-x",
            None,
        ),
        ("z-ai/glm-5", "z-ai/glm-5", Some("z-ai/glm-5")),
    ] {
        let agent = Agent::resolve(&with_model(typed, true)).unwrap();
        assert_eq!(values_of("--model", &agent), [id]);
        let env = invoke(&agent).unwrap().env;
        assert_eq!(
            env.get("CLAUDE_CODE_SUBAGENT_MODEL").map(String::as_str),
            subagents
        );
    }
    let unset = Request {
        model: None,
        ..request("claude-code", &[("fallback_model", "anthropic/x")])
    };
    let unset = Agent::resolve(&unset).unwrap();
    assert!(values_of("--model", &unset).is_empty());
    assert_eq!(values_of("--fallback-model", &unset), ["x"]);
    assert!(refusal(&with_model("bedrock/x", false)).contains("--direct"));
    assert!(refusal(&with_model("anthropic/", false)).contains("not a model's name"));
}

#[test]
fn direct_mode_passes_on_one_providers_variables() {
    let passed = |model, host: &str| {
        let agent = Agent::resolve(&with_model(model, true)).unwrap();
        let host: BTreeMap<_, _> = host.split(' ').filter_map(|v| v.split_once('=')).collect();
        let env = agent.direct_env(None, &|name| host.get(name).map(|value| value.to_string()));
        env.map(|env| env.into_keys().collect::<Vec<_>>())
            .map_err(|problem| problem.remedy)
    };
    let host = "ANTHROPIC_API_KEY=a AWS_ACCESS_KEY_ID=b AWS_REGION=c HOME=d";
    let bedrock = ["AWS_ACCESS_KEY_ID", "AWS_REGION", "CLAUDE_CODE_USE_BEDROCK"];
    assert_eq!(passed("opus", host).unwrap(), ["ANTHROPIC_API_KEY"]);
    assert_eq!(passed("bedrock/x", host).unwrap(), bedrock);
    assert_eq!(
        passed("anthropic/x", &format!("{host} CLAUDE_CODE_USE_BEDROCK=1")).unwrap(),
        bedrock
    );
    assert_eq!(
        passed("opus", &format!("{host} CLAUDE_CODE_USE_BEDROCK=0")).unwrap(),
        ["ANTHROPIC_API_KEY"]
    );
    assert!(
        passed("opus", "ANTHROPIC_API_KEY=")
            .unwrap_err()
            .starts_with("Set ANTHROPIC_API_KEY or")
    );
    assert_eq!(
        passed("vertex/x", host).unwrap_err(),
        "Set ANTHROPIC_VERTEX_PROJECT_ID."
    );
}

#[test]
fn an_image_that_could_only_score_zero_is_refused() {
    let check = |name, libc, has_bash| {
        let facts = Facts {
            libc,
            has_bash,
            workdir: "/".into(),
            is_gvisor: false,
        };
        agent(name, &[])
            .check_image(&facts)
            .map_err(|problem| problem.cause)
    };
    assert!(check("claude-code", Some(Libc::Musl), true).is_ok());
    assert!(
        check("claude-code", Some(Libc::Musl), false)
            .unwrap_err()
            .ends_with("no bash")
    );
    assert!(
        check("claude-code", None, true)
            .unwrap_err()
            .ends_with("neither glibc nor musl")
    );
    assert!(check("oracle", None, false).is_ok());
}

#[test]
fn nop_runs_nothing_and_has_a_trajectory() {
    let nop = agent("nop", &[]);
    assert!(invoke(&nop).is_none() && !nop.uses_model() && nop.model_id().is_none());
    let report = read(&nop, Path::new("missing"), None, None);
    assert_eq!(report.ending, Ending::Completed);
    assert_eq!(report.trajectory.steps[0].message, "Fix add().");
}

#[test]
fn oracle_runs_the_solution_and_shows_both_ends_of_a_huge_log() {
    let oracle = agent("oracle", &[]);
    let run = invoke(&oracle).unwrap();
    assert!(matches!(run.program, Program::Script(path) if path == "/solution/solve.sh"));
    assert_eq!(run.env["DEBIAN_FRONTEND"], "noninteractive");
    assert!(oracle.uses_solution() && run.grace.is_zero());

    let dir = tempfile::tempdir().unwrap();
    let log = std::fs::File::create(dir.path().join(run.log)).unwrap();
    log.write_all_at(b"first\xff", 0).unwrap();
    log.write_all_at(b"last", 200 << 20).unwrap();
    let report = read(&oracle, dir.path(), Some(3), None);
    assert_eq!(report.ending, Ending::Failed("exit code 3".into()));
    let step = &report.trajectory.steps[1];
    assert_eq!(
        step.tool_calls[0].arguments["command"],
        "/solution/solve.sh"
    );
    let shown = step.observation.as_ref().unwrap().results[0]
        .content
        .as_ref()
        .unwrap();
    assert!(shown.starts_with("first\u{fffd}") && shown.ends_with("last"));
    assert!(shown.contains("bytes left out") && shown.len() < 70_000);
}
