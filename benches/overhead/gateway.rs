//! What the gateway adds to a streamed reply. One agent asks with and without it, in turns.

use std::fs;

use serde_json::json;

use super::model::{self, Model};
use super::process::{Running, Usage, result_of};
use super::table::{Table, median};
use super::task::Task;
use crate::{Options, Result};

const TARGET: f64 = 1.05;
/// About ten times as fast as a large model writes, so that a delay weighs ten times as much.
const EVENTS_PER_SECOND: usize = 1000;
const EVENTS: usize = 500;
/// As such a model does write. Each event then finds the processor's caches colder.
const SLOW_EVENTS_PER_SECOND: usize = 100;
const SLOW_EVENTS: usize = 200;
/// A conversation of about 50,000 tokens.
const REQUEST_BYTES: usize = 200_000;
const SHORT_REPLIES: usize = 50;

const AGENT: &str = r#"
[run]
command = ["bash", "/app/ask.sh"]
log = "times.txt"

[model]
api = "anthropic"
"#;

/// Prints the way, the status, the bytes and the seconds.
const ASK: &str = r#"set -e
ask() {
  curl -sS -o /dev/null --noproxy '*' -H "x-api-key: $ANTHROPIC_API_KEY" \
    -H 'content-type: application/json' --data-binary "@/app/$REPLY_KIND.json" "$2/v1/messages" \
    -w "$1 %{http_code} %{size_download} %{time_total}\n"
}
for ((turn = 0; turn < TURNS; turn++)); do
  if ((turn % 2 == 0)); then ask direct "$DIRECT_URL"; fi
  ask gateway "$ANTHROPIC_BASE_URL"
  if ((turn % 2 == 1)); then ask direct "$DIRECT_URL"; fi
done
: >/app/done
"#;

pub fn measure(options: &Options, table: &mut Table) -> Result<()> {
    let case = format!("A reply of {EVENTS} events through the gateway, against directly");
    eprintln!("{case}");
    let thread = |kind: &str, times: usize, per_second: usize| {
        let step = json!({"text": "word ", "drip": {"times": times, "per_second": per_second}});
        json!({"match": format!("<{kind}>"), "steps": [step]})
    };
    let script = json!({"threads": [
        thread("long", EVENTS, EVENTS_PER_SECOND),
        thread("slow", SLOW_EVENTS, SLOW_EVENTS_PER_SECOND),
    ]});
    let model = Model::start(&options.image, &script)?;
    let dockerfile = format!("FROM {}\nWORKDIR /app\nCOPY . .\n", options.image);
    let mut task = (Task::new(&options.image)?.with("agent.toml", AGENT)?)
        .with("environment/Dockerfile", &dockerfile)?
        .with("environment/ask.sh", ASK)?;
    for kind in ["short", "long", "slow"] {
        let text = format!("<{kind}>{}", "word ".repeat(REQUEST_BYTES / 5));
        let messages = json!([{"role": "user", "content": text}]);
        let request = json!({"model": model::NAME, "stream": true, "messages": messages});
        task = task.with(&format!("environment/{kind}.json"), &request.to_string())?;
    }
    let ask = |kind: &str, turns: usize| -> Result<(Usage, String)> {
        let flags = [
            format!("--agent={}", task.dir.join("agent.toml").display()),
            format!("--model={}", model::NAME),
            format!("--ae=DIRECT_URL={}", model.url()),
            format!("--ae=REPLY_KIND={kind}"),
            format!("--ae=TURNS={turns}"),
        ];
        let flags = flags.each_ref().map(String::as_str);
        let mut job = Running::job(model.serve(options.bench()), &task.dir, &flags)?;
        let (usage, trial) = (job.pass(1)?, &job.ended_trials()[0]);
        if result_of(trial)?["bench"]["turns"] != turns {
            return Err(job.complaint("did not meter every reply"));
        }
        Ok((usage, fs::read_to_string(trial.join("agent/times.txt"))?))
    };

    let turns = 3 * options.rounds();
    ask("short", 1)?;
    let (long, lines) = ask("long", turns)?;
    let rows = Vec::from_iter(lines.lines().map(|line| Vec::from_iter(line.split(' '))));
    if (rows.iter()).any(|row| row.len() != 4 || row[1] != "200" || row[2] != rows[0][2]) {
        return Err(format!("the replies differ:\n{lines}").into());
    }
    let seconds = |way: &str| -> Result<Vec<f64>> {
        let of_way = rows.iter().filter(|row| row[0] == way);
        of_way.map(|row| Ok(row[3].parse()?)).collect()
    };
    let (relayed, direct) = (seconds("gateway")?, seconds("direct")?);
    table.ratio(&case, &relayed, &direct, Some(TARGET));
    let delay = median(&relayed) - median(&direct);
    table.figure("It ends later by", delay * 1e3, "ms", None);

    let cpu_seconds = |turns| Result::Ok(ask("short", turns)?.0.cpu_seconds);
    let (few, many) = (cpu_seconds(turns)?, cpu_seconds(turns + SHORT_REPLIES)?);
    let each_request = (many - few) / SHORT_REPLIES as f64;
    let cost = |what: &str| format!("The runner's CPU time for each {what}");
    table.figure(&cost("request of 200 kB"), each_request * 1e3, "ms", None);
    for (usage, n_events, per_second) in [
        (long, EVENTS, EVENTS_PER_SECOND),
        (ask("slow", turns)?.0, SLOW_EVENTS, SLOW_EVENTS_PER_SECOND),
    ] {
        let each = (usage.cpu_seconds - few) / (turns * n_events) as f64;
        let case = cost(&format!("event, at {per_second} a second"));
        table.figure(&case, each * 1e6, "µs", None);
    }
    Ok(())
}
