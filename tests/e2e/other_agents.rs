//! The other real agents against the scripted model, in containers that reach nothing else.

use serde_json::{Value, json};

use crate::support::*;

pub const OFFLINE: &str = "environment.network_mode = \"no-network\"";
const SOLVE: &str = "echo done > /app/answer.txt; echo $((6 * 7))x; env";

pub const CLAUDE: (&str, [f64; 3]) = ("anthropic/claude-opus-4-6", [5.0, 0.5, 25.0]);
const GPT: (&str, [f64; 3]) = ("openai/gpt-5.5", [5.0, 0.5, 30.0]);
const OLD_GPT: (&str, [f64; 3]) = ("openai/gpt-4.1", [2.0, 0.5, 8.0]);
pub const GEMINI: (&str, [f64; 3]) = ("gemini/gemini-3.1-pro-preview", [2.0, 0.2, 12.0]);

pub fn call(tool: &str, input: Value) -> Value {
    let usage = json!({"input": 1200, "cache_read": 3400, "output": 56, "reasoning": 7});
    json!({"thinking": "Hm.", "text": "On it.", "tool_calls": [{"name": tool, "input": input}], "usage": usage})
}

pub fn run(space: &Workspace, model: &Model, agent: &str, name: &str, flags: &[&str]) -> Ran {
    let args = [
        &["--agent", agent, "--model", name, "--max-retries=0"],
        flags,
    ]
    .concat();
    Ran::of(&mut model.serve(space.run_command(&args)))
}

/// Runs one task, and checks the reward, the tokens, the cost and the form of the job.
fn solve(
    agent: &str,
    (name, prices): (&str, [f64; 3]),
    script: Value,
    config: &str,
    flags: &[&str],
) -> Solved {
    let (space, model) = (Workspace::new(), Model::start(script));
    space.task("one").config(&format!("{OFFLINE}\n{config}"));
    let ran = run(&space, &model, agent, name, flags);
    let trial = space
        .job()
        .find("one")
        .unwrap_or_else(|| panic!("{}", ran.stderr));
    trial.assert_reward(1.0);
    let (served, result) = (model.totals(), trial.result());
    assert_eq!(trial.detail("stop_reason"), "completed", "{result}");
    assert_eq!(trial.detail("flags"), json!([]), "{name}");
    let counts = ["input", "cache_read", "output"].map(|kind| served[kind].as_u64().unwrap());
    let used = &result["agent_result"];
    assert_eq!(used["n_input_tokens"], counts[0] + counts[1]);
    assert_eq!(used["n_cache_tokens"], counts[1]);
    assert_eq!(used["n_output_tokens"], counts[2]);
    let cost: f64 = counts
        .iter()
        .zip(prices)
        .map(|(count, price)| *count as f64 * price / 1e6)
        .sum();
    assert!((used["cost_usd"].as_f64().unwrap() - cost).abs() < 1e-9);
    space.job().assert_nowhere(KEY);
    let requests = model.requests();
    assert!(
        requests
            .iter()
            .all(|request| !request["body"].to_string().contains(KEY))
    );
    let trajectory = trial.json("agent/trajectory.json");
    assert_eq!(
        trajectory["final_metrics"]["total_completion_tokens"],
        counts[2]
    );
    Solved {
        space,
        trial,
        trajectory,
        requests,
    }
}

struct Solved {
    space: Workspace,
    trial: Trial,
    trajectory: Value,
    requests: Vec<Value>,
}

impl Solved {
    /// The step that holds this call's text.
    fn step(&self, text: &str) -> &Value {
        let mut steps = self.trajectory["steps"].as_array().unwrap().iter();
        let found = steps.find(|step| step["tool_calls"].to_string().contains(text));
        found.unwrap_or_else(|| panic!("{}", self.trajectory))
    }

    fn assert_shows_the_work(&self, turns: usize) {
        let step = self.step("answer.txt");
        assert_eq!(step["message"], "On it.");
        assert_eq!(step["metrics"]["prompt_tokens"], 4600);
        assert_has(&step["observation"].to_string(), &["42x"]);
        assert_eq!(self.trial.detail("turns"), turns);
        self.space.job().assert_harbor_reads();
    }
}

fn exec_command(command: &str) -> Value {
    call("exec_command", json!({"cmd": command}))
}

#[test]
fn codex_solves_a_task_with_no_search_and_a_command_denied() {
    let steps = [exec_command("git -C /app fetch"), exec_command(SOLVE)];
    let flags = [
        "--disallow-tool",
        "Bash(git fetch *)",
        "--ak",
        "reasoning_effort=low",
    ];
    let solved = solve("codex", GPT, json!({"steps": steps}), "", &flags);
    solved.assert_shows_the_work(3);
    assert_eq!(solved.trial.detail("blocked")["tools"], 1);
    let denied = solved.step("fetch");
    assert_eq!(
        denied["observation"]["results"][0]["extra"]["denied_by"],
        "guard"
    );
    assert_eq!(denied["reasoning_content"], "Hm.");
    let body = &solved.requests[0]["body"];
    assert_eq!(body["reasoning"]["effort"], "low");
    assert!(!body["tools"].to_string().contains("\"web_search\""));
}

#[test]
fn codex_meets_its_caps_and_a_providers_fault_is_no_zero() {
    let space = Workspace::new();
    let in_javascript = |usage: u32| {
        let code = "text(await tools.exec_command({cmd: 'echo done > /app/answer.txt'}))";
        json!({"tool_calls": [{"name": "exec", "input": code}], "repeat": 9, "usage": {"input": usage}})
    };
    let failing = |message: &str| json!({"error": {"status": 400, "message": message}});
    let threads = [
        ("turns", json!([in_javascript(10)])),
        ("cost", json!([in_javascript(250_000)])),
        (
            "credit",
            json!([failing("You exceeded your current quota")]),
        ),
        (
            "context",
            json!([{"tool_calls": [{"name": "exec", "input": "1"}]}, failing("over the context window")]),
        ),
    ];
    let model = Model::with_tasks(&space, OFFLINE, &threads);
    run(
        &space,
        &model,
        "codex",
        "gpt-6-sol",
        &["--max-turns=2", "--cost-limit=0.5"],
    )
    .expect(1);
    let job = space.job();
    for (name, reason, turns, reward) in [
        ("turns", "max_turns", 2, 1.0),
        ("cost", "cost_limit", 1, 1.0),
        ("context", "agent_error", 1, 0.0),
    ] {
        let trial = job.trial(name);
        assert_eq!(trial.assert_reward(reward).detail("stop_reason"), reason);
        assert_eq!(
            (trial.detail("turns"), trial.detail("flags")),
            (json!(turns), json!([]))
        );
    }
    assert_eq!(job.trial("credit").reward(), None);
    assert_has(&job.trial("credit").text("result.json"), &["current quota"]);
}

fn gemini_script() -> Value {
    let shell = |command| call("run_shell_command", json!({"command": command}));
    json!({"steps": [shell("git -C /app fetch"), shell(SOLVE)]})
}

#[test]
#[ignore = "slow: makes a bundle of 250 MB"]
fn gemini_cli_solves_a_task_from_its_bundle_with_no_search_and_a_command_denied() {
    let solved = solve(
        "gemini-cli",
        GEMINI,
        gemini_script(),
        "",
        &["--disallow-tool", "Bash(git fetch *)"],
    );
    solved.assert_shows_the_work(3);
    assert_eq!(solved.trial.detail("blocked")["tools"], 1);
    let tools = solved.requests[0]["body"]["tools"].to_string();
    assert!(!tools.contains("\"google_web_search\"") && !tools.contains("\"web_fetch\""));
}

#[test]
#[ignore = "slow: makes two bundles for musl"]
fn node_and_python_bundles_run_in_an_image_with_musl() {
    let image = format!("local/musl-for-bundles:{}", std::process::id());
    let make = checkout("tests/fixtures/musl-image/make.sh");
    Ran::of(std::process::Command::new(make).arg(&image)).expect(0);
    let map = format!("--image-map={BASE_IMAGE}={image}");
    let solved = std::panic::catch_unwind(|| {
        solve("gemini-cli", GEMINI, gemini_script(), "", &[&map]);
        solve("mini-swe-agent", CLAUDE, mini_script(), "", &[&map]);
    });
    docker(&["rmi", "--force", &image]);
    solved.unwrap();
}

fn mini_script() -> Value {
    let bash = |command| call("bash", json!({"command": command}));
    json!({"steps": [bash(SOLVE), bash("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")]})
}

#[test]
#[ignore = "slow: makes a bundle of 800 MB"]
fn mini_swe_agent_solves_a_task_over_each_api() {
    let checks = Workspace::new().exec(&["doctor", "--agent=mini-swe-agent"]);
    assert_has(
        &checks.expect(0).stdout,
        &["mini-swe-agent 2.", "not checked"],
    );
    for model in [CLAUDE, OLD_GPT, GEMINI] {
        solve("mini-swe-agent", model, mini_script(), "", &[]).assert_shows_the_work(2);
    }
}

#[test]
#[ignore = "slow: makes a bundle of 250 MB"]
fn opencode_solves_a_task_over_each_api() {
    let script =
        json!({"steps": [call("bash", json!({"command": SOLVE, "description": "Solve"}))]});
    for model in [CLAUDE, GPT, GEMINI] {
        let solved = solve(
            "opencode",
            model,
            script.clone(),
            "",
            &["--disallow-tool=WebFetch"],
        );
        solved.assert_shows_the_work(2);
        assert!(solved.requests[0]["body"]["max_output_tokens"].is_null());
        assert!(
            !solved.requests[0]["body"]["tools"]
                .to_string()
                .contains("\"webfetch\"")
        );
    }
}

#[test]
#[ignore = "slow: makes a bundle of 900 MB"]
fn openhands_solves_a_task_over_each_api() {
    let script =
        json!({"steps": [call("terminal", json!({"command": SOLVE, "security_risk": "LOW"}))]});
    for model in [CLAUDE, GPT, GEMINI] {
        solve("openhands", model, script.clone(), "", &[]).assert_shows_the_work(2);
    }
}

#[test]
#[ignore = "slow: makes a bundle of 900 MB"]
fn aider_solves_a_task_over_each_api() {
    // Its prompt holds sample replies, which the scripted model counts as steps.
    let edit = "answer.txt\n```\n<<<<<<< SEARCH\n=======\ndone\n>>>>>>> REPLACE\n```\n";
    let script = json!({"steps": [{"text": edit, "repeat": 20, "usage": {"cache_read": 900}}]});
    let older_gemini = ("gemini/gemini-2.5-pro", [1.25, 0.125, 10.0]);
    for model in [CLAUDE, OLD_GPT, older_gemini] {
        let solved = solve("aider", model, script.clone(), "", &[]);
        assert_eq!(solved.trial.detail("turns"), 1);
        let steps = solved.trajectory["steps"].as_array().unwrap();
        assert_eq!(steps.last().unwrap()["message"], edit);
        solved.space.job().assert_harbor_reads();
    }
}

#[test]
fn an_agent_with_no_gateway_needs_direct_mode_its_key_and_no_limit_that_cannot_hold() {
    let space = Workspace::new();
    space.task("one");
    for (agent, key) in [
        ("auggie", "AUGMENT_SESSION_AUTH"),
        ("cursor-cli", "CURSOR_API_KEY"),
        ("windsurf", "WINDSURF_API_KEY"),
    ] {
        let refusal = |flags: &[&str]| {
            space
                .run(&[&["--agent", agent], flags].concat())
                .expect(2)
                .stderr
        };
        assert_has(&refusal(&[]), &["--direct"]);
        assert_has(&refusal(&["--direct"]), &[key]);
        assert_has(
            &refusal(&["--direct", "--cost-limit=1"]),
            &["nothing holds"],
        );
        assert_has(
            &space.exec(&["agents", agent]).expect(0).stdout,
            &["Not run"],
        );
    }
}

#[test]
fn cursor_and_windsurf_hand_the_instruction_to_a_stand_in_and_a_failed_install_is_no_zero() {
    let instruction = "--help $(false) \"it's\"";
    for (agent, program, key, check) in [
        (
            "cursor-cli",
            "cursor-agent",
            "CURSOR_API_KEY",
            "tail -1 args | grep -xFf expected",
        ),
        (
            "windsurf",
            "devin",
            "WINDSURF_API_KEY",
            "cmp expected $(sed -n s/^--prompt-file=//p args)\ngrep dummy ~/.local/share/devin/credentials.toml",
        ),
    ] {
        let space = Workspace::new();
        let task = |name| {
            let config = "environment.healthcheck.command = 'install -m 755 bin/* /usr/local/bin'";
            let task = space.task(name).config(config);
            task.file(
                "environment/bin/curl",
                "#!/bin/sh\necho no route >&2; exit 6",
            )
        };
        task("bare");
        task("installed")
            .file(
                &format!("environment/bin/{program}"),
                "#!/bin/sh\nprintf '%s\\n' \"$@\" > args",
            )
            .file("instruction.md", instruction)
            .file("environment/expected", instruction)
            .passes_if(&format!("grep -x -e --model=m args\n{check}"));
        let mut command =
            space.run_command(&["-a", agent, "-m", "m", "--direct", "--max-retries=0"]);
        Ran::of(command.env(key, "dummy-key-of-an-account")).expect(1);
        space.job().trial("installed").assert_reward(1.0);
        (space.job().trial("bare")).assert_error("AgentSetupError", &["no route"]);
    }
}
