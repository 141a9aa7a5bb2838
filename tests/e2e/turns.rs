//! `bench replay --grade-turns`, against real runs under each limit.

use serde_json::{Value, json};

use crate::other_agents::OFFLINE;
use crate::support::*;
use crate::training::run_chat_agent;
use crate::viewer::Viewer;

const SOLVE: &str = "echo done > /app/answer.txt";

fn report(space: &Workspace, job: &str) -> Value {
    let ran = space.exec(&["report", &format!("jobs/{job}"), "--json"]);
    ran.expect(0).json()["arms"][0].take()
}

fn column(trial: &Trial, key: &str) -> Value {
    let turns = trial.detail("turn_rewards");
    let turns = turns.as_array().unwrap().iter();
    turns.map(|turn| turn[key].clone()).collect()
}

fn graded_turns(trial: &Trial) -> Vec<u32> {
    Vec::from_iter((1..9).filter(|turn| trial.has(&format!("turns/{turn}"))))
}

#[test]
fn the_curves_of_one_replay_equal_real_runs_under_each_limit() {
    let space = Workspace::new();
    let dear = |command: &str| {
        let mut step = bash(command);
        step["usage"] = json!({"input": 50_000, "output": 0});
        step
    };
    let broken = [
        dear("mkdir draft; echo done > draft/answer.txt"),
        dear("mv draft/* ."),
        dear("ls /app"),
        dear("rm answer.txt"),
    ];
    let threads = [
        ("broken", json!(broken)),
        (
            "separate",
            json!([bash("ls"), bash("echo no > answer.txt"), bash(SOLVE)]),
        ),
        (
            "server",
            json!([bash("setsid sleep 999 > /dev/null 2>&1 &")]),
        ),
        ("changed", json!([bash(SOLVE)])),
    ];
    let model = Model::with_tasks(&space, OFFLINE, &threads);
    let task = |name: &str, config: &str| {
        let task = space.task(name).config(&format!("{OFFLINE}\n{config}"));
        task.file("instruction.md", format!("Task <{name}>"))
    };
    // The agent would see what the tests and the hook write, if they ran in its container.
    task("broken", "").passes_if("touch /app/tested; grep -qx done /app/answer.txt");
    let separate = "artifacts = [{source = '/app/copy', required = true}]\n\
        verifier.environment_mode = 'separate'\n\
        verifier.collect = [{command = 'mv /app/answer.txt /app/copy'}]";
    task("separate", separate).passes_if("grep -qx done /app/copy");
    task("server", "").passes_if("pgrep -x sleep");
    run_chat_agent(&space, &model, &["--job-name=job"]).expect(0);
    let limited = |flag: String| {
        let name = flag.replace(['=', '-'], "");
        let flags = ["--job-name", &name, "-t=broken", "-t=separate", &flag];
        run_chat_agent(&space, &model, &flags);
        let arm = report(&space, &name);
        assert_eq!(arm["n_graded"], 2);
        (
            arm["n_passed"].clone(),
            arm["cost"]["total"].as_f64().unwrap(),
        )
    };
    let by_turns = [1, 2, 3, 4, 5].map(|turns| limited(format!("--max-turns={turns}")));
    let by_cost = [0.1, 0.12, 0.35].map(|usd| (usd, limited(format!("--cost-limit={usd}"))));
    drop(model);

    task("changed", "").passes_if("false");
    let flags = ["--grade-turns", "--job-name=graded", "--fast"];
    let ran = space.exec(&[&["replay", "jobs/job"], &flags[..]].concat());
    assert_has(&ran.expect(0).stdout, &["bench report"]);
    let job = space.job_named("graded");
    let (broken, separate) = (job.trial("broken"), job.trial("separate"));
    assert_eq!(
        column(&broken, "reward"),
        json!([0.0, 1.0, 1.0, 0.0, 0.0]),
        "{}",
        broken.logs()
    );
    assert_eq!(
        column(&broken, "cost_usd"),
        json!([0.1, 0.2, 0.3, 0.4, 0.40036])
    );
    assert_eq!(
        column(&separate, "reward"),
        json!([0.0, 0.0, 1.0, 1.0]),
        "{}",
        separate.logs()
    );
    assert_eq!(graded_turns(&broken), [1, 2, 4]);
    assert_has(
        &broken.text("turns/2/verifier/test-stdout.txt"),
        &["grep -qx done"],
    );
    assert_eq!(broken.detail("flags"), json!([]));
    let server = job.trial("server");
    let flag = server.assert_reward(1.0).flag("turns_not_graded");
    assert_has(flag["detail"].as_str().unwrap(), &["running process"]);
    assert!(job.containers(&["--all"]).is_empty());
    job.assert_harbor_reads();

    let curves = report(&space, "graded")["curves"].take();
    let assert_is = |point: &Value, (n_passed, cost): &(Value, f64)| {
        let is_same = (point["cost_usd"].as_f64().unwrap() - cost).abs() < 1e-9;
        assert!(
            is_same && point["n_passed"] == *n_passed,
            "{point} {n_passed} {cost}"
        );
    };
    let points = |key: &str| curves[key].as_array().unwrap().iter();
    assert_eq!(
        json!(by_turns.clone().map(|it| it.0)),
        json!([0, 1, 2, 1, 1])
    );
    assert_eq!(points("by_turns").len(), by_turns.len());
    (points("by_turns").zip(&by_turns)).for_each(|(point, real)| assert_is(point, real));
    for (usd, real) in &by_cost {
        assert_is(
            points("by_cost").find(|it| it["limit"] == *usd).unwrap(),
            real,
        );
    }
    let counts = ["n_trials", "n_other_reward", "n_not_graded", "n_broken"];
    assert_eq!(json!(counts.map(|key| &curves[key])), json!([2, 1, 1, 1]));

    let ran = space.exec(&["report", "jobs/graded", "--markdown", "--charts=charts"]);
    let rows = [
        "| 3 | 2/2 | 100.0% (34.2–100.0%) | \\$0.30 | \\$0.15 |",
        "| 2/2 | 2.5 (2–3) | \\$0.20 (50.0%) | 1 |",
        "| 2 | 4 |",
        "leave out 1 trial whose replay ended with another reward, and 1 trial whose task",
    ];
    assert_has(&ran.expect(0).stdout, &rows);
    for chart in ["rate-against-turns", "rate-against-cost-limit"] {
        let svg = std::fs::read_to_string(space.path(&format!("charts/{chart}.svg")));
        assert_has(&svg.unwrap(), &["against a limit on", "curves leave out"]);
    }

    let viewer = Viewer::start(&space);
    let mut browser = viewer.browse("job=graded&tab=Report");
    browser.wait_for(".report", "Solved and then broken");
    browser.wait_until("document.querySelectorAll('.charts img[alt*=\"a limit on\"]').length == 2");
    let name = broken.dir.file_name().unwrap().to_str().unwrap();
    browser.eval(&format!(
        "location.hash = 'job=graded&trial={name}&tab=Overview'"
    ));
    browser.wait_for("section.part", "It first passed after turn 2 of 5");

    // It stopped a trial at $0.20, and what a higher limit would have given is unknown.
    let replay = [
        "replay",
        "jobs/costlimit0.12",
        "--grade-turns",
        "--job-name=capped",
    ];
    space.exec(&replay).expect(0);
    let capped = report(&space, "capped")["curves"].take();
    let last = capped["by_cost"].as_array().unwrap().last().unwrap();
    assert_eq!(
        json!([last["limit"], capped["n_stopped_by_cost"]]),
        json!([0.2, 1])
    );
}

#[test]
fn claude_codes_subagent_counts_in_its_turn_and_a_turn_that_only_reads_is_not_graded() {
    let space = Workspace::new();
    space.task("one").config(OFFLINE);
    let helper = json!({"description": "Solve", "prompt": "SUBTASK", "subagent_type": "general-purpose", "run_in_background": false});
    let steps = [
        bash("ls"),
        bash("pwd"),
        json!({"tool_calls": [{"name": "Agent", "input": helper}]}),
        bash("ls"),
    ];
    let threads = json!([{"match": "SUBTASK", "steps": [bash(SOLVE)]}]);
    let model = Model::start(json!({"steps": steps, "threads": threads}));
    model.run_claude(&space, &[]).expect(0);
    drop(model);
    let replay = ["replay", "jobs/job", "--grade-turns", "--job-name=graded"];
    space.exec(&replay).expect(0);
    let trial = space.job_named("graded").trial("one");
    assert_eq!(
        column(&trial, "reward"),
        json!([0.0, 0.0, 1.0, 1.0, 1.0]),
        "{}",
        trial.logs()
    );
    assert_eq!(
        column(&trial, "cost_usd"),
        json!([0.001, 0.002, 0.005, 0.006, 0.007])
    );
    let graded = graded_turns(&trial);
    // Claude Code writes files of its own at times that vary, and such a turn is graded.
    let is_graded = [1, 2, 3, 4].map(|turn| graded.contains(&turn));
    assert!(
        matches!(is_graded, [true, false, true, _] | [true, _, true, false]),
        "{graded:?}"
    );
}
