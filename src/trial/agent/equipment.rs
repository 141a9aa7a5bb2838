//! Gives the agent its MCP servers, skills and earlier conversation: the task's and the job's.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::mcp::McpCheck;
use crate::agent::{Agent, Invocation, Placed};
use crate::problem::Problem;
use crate::record::equipment::{Equipment, Given};
use crate::record::error::ErrorKind;
use crate::sandbox::stream::{Listener, Owner, Program, Upload};
use crate::task::{Filler, McpServer, Task};
use crate::tree::{self, Content, Entry};
use crate::trial::treatment::ActiveTreatment;
use crate::trial::{Container, Failure, Journal, Result, Stage, TrialAgent, host_variable};

const COPY_TIMEOUT: Duration = Duration::from_secs(120);
/// Where the job's skills wait until they are copied, as the agent's user, to its own folder.
const STAGED_SKILLS: &str = "/opt/bench/skills";

/// `$1` is the agent's folder for skills, and the others are the folders to copy from.
const COPY_SKILLS: &str = r#"set -e
case $1 in "~/"*) to=$HOME/${1#"~/"} ;; *) to=$1 ;; esac
shift
mkdir -p "$to"
for from; do
  [ -d "$from" ] || { echo "$from is not a directory"; exit 1; }
  for skill in "$from"/*; do
    [ -e "$skill" ] || continue
    rm -rf "$to/.next"
    cp -RL "$skill" "$to/.next"
    rm -rf "$to/${skill##*/}"
    mv "$to/.next" "$to/${skill##*/}"
  done
done"#;

/// Whether the agent can be given what the task has for it. Fills in `filler` on the way.
pub fn check_equipment(agent: &Agent, task: &Task, filler: &mut Filler) -> Result<(), Problem> {
    if !agent.takes_equipment() {
        return Ok(());
    }
    let at = |key| move |problem| task.locate(key, problem);
    task_servers(task, filler)
        .and_then(|servers| agent.check_servers(&servers))
        .map_err(at("environment.mcp_servers"))?;
    if task.config.environment.skills_dir.is_some() {
        agent.skills_dir().map_err(at("environment.skills_dir"))?;
    }
    task.history_file().map_or(Ok(()), |file| {
        (agent.check_history(&file)).map_err(|problem| problem.in_file(file))
    })
}

fn task_servers(task: &Task, filler: &mut Filler) -> Result<Vec<McpServer>, Problem> {
    let mut servers = task.config.environment.mcp_servers.clone();
    (servers.iter_mut()).try_for_each(|server| filler.headers(server))?;
    Ok(servers)
}

/// Returns the port of the search tools, if it has them, and the check on its MCP servers.
pub async fn equip(
    stage: &Stage<'_>,
    journal: &mut Journal,
    container: &Container,
    agent: &TrialAgent<'_>,
    invocation: &mut Invocation,
) -> Result<(Option<Listener>, McpCheck)> {
    let (treatment, agent) = (agent.treatment.as_ref(), agent.ready);
    let (added, user) = (&agent.equipment, stage.agent_user());
    let unready = Failure::of(ErrorKind::AgentSetup);
    tokio::task::block_in_place(|| added.verify()).map_err(unready)?;
    let mut servers =
        task_servers(stage.task, &mut Filler::new(&host_variable)).map_err(unready)?;
    let search_port = match treatment.is_some_and(ActiveTreatment::has_search) {
        true => Some(container.guest.listen().await?),
        false => None,
    };
    let search = (search_port.as_ref()).map(|it| crate::relay::search::server(it.port));
    let of_treatment = treatment.iter().flat_map(|it| &it.servers);
    for server in added.mcp_servers.iter().chain(of_treatment).chain(&search) {
        servers.retain(|earlier| earlier.name != server.name);
        servers.push(server.clone());
    }
    let history = (added.history.as_ref().map(|file| file.path.clone()))
        .filter(|_| stage.task.is_first_stage())
        .or_else(|| stage.task.history_file());
    let given = Given {
        mcp_servers: servers.iter().map(|server| server.name.clone()).collect(),
        skills_dir: stage.task.config.environment.skills_dir.clone(),
        skills: added.skills.clone(),
        history: history.clone(),
    };

    give_skills(stage, container, &agent.agent, added).await?;
    let guidance = treatment.map(|it| it.guidance(&agent.agent));
    for file in guidance.transpose()?.unwrap_or_default() {
        let path = below_home(container, user, &file.path).await?;
        agent.agent.point_at_guidance(&file, &path, invocation);
        place(container, user, Placed { path, ..file }).await?;
    }
    if let Some(file) = history {
        let placed = agent.agent.give_history(&file, invocation);
        place(container, user, placed.map_err(unready)?).await?;
    }
    let mut mcp = McpCheck::default();
    if !servers.is_empty() {
        mcp = McpCheck::open(container, agent, &mut servers).await?;
        let placed = agent.agent.give_servers(&servers, invocation);
        if let Some(placed) = placed.map_err(unready)? {
            place(container, user, placed).await?;
        }
    }
    if let Some(conditions) = &mut journal.result.bench.conditions {
        conditions.given = given;
    }
    Ok((search_port, mcp))
}

async fn give_skills(
    stage: &Stage<'_>,
    container: &Container,
    agent: &Agent,
    added: &Equipment,
) -> Result<()> {
    let mut sources = Vec::from_iter(stage.task.config.environment.skills_dir.as_deref());
    for skill in &added.skills {
        let how = Upload {
            replace: true,
            owner: Owner::User(stage.agent_user()),
        };
        let target = format!("{STAGED_SKILLS}/{}", skill.name());
        let files = tokio::task::block_in_place(|| tree::walk(&skill.path))?;
        container.guest.upload(&target, &files, how).await?;
    }
    sources.extend((!added.skills.is_empty()).then_some(STAGED_SKILLS));
    if sources.is_empty() {
        return Ok(());
    }
    let target = (agent.skills_dir()).map_err(Failure::of(ErrorKind::AgentSetup))?;
    let argv = [&["sh", "-c", COPY_SKILLS, "sh", target], &sources[..]].concat();
    let fault = "the skills cannot be copied";
    run(container, stage.agent_user(), fault, &argv).await?;
    Ok(())
}

async fn below_home(container: &Container, user: Option<&str>, path: &str) -> Result<String> {
    let Some(rest) = path.strip_prefix("~/") else {
        return Ok(path.to_owned());
    };
    let argv = ["sh", "-c", r#"printf %s "$HOME""#];
    let home = run(container, user, "the agent's home cannot be found", &argv);
    Ok(format!("{}/{rest}", home.await?.trim_end_matches('/')))
}

async fn place(container: &Container, user: Option<&str>, file: Placed) -> Result<()> {
    let path = Path::new(&file.path);
    let dir = path.parent().unwrap_or(path).to_string_lossy();
    // Made by the agent's user, who may need to write beside the file.
    let argv = ["mkdir", "-p", "--", &dir];
    let fault = "a folder for the agent cannot be made";
    run(container, user, fault, &argv).await?;
    let entry = Entry {
        path: PathBuf::from(path.file_name().unwrap_or_default()),
        mode: 0o600,
        content: Content::Bytes(file.text.into_bytes()),
    };
    Ok(container.upload_as(user, &dir, &[entry]).await?)
}

/// Returns the last lines that it printed.
async fn run(
    container: &Container,
    user: Option<&str>,
    fault: &str,
    argv: &[&str],
) -> Result<String> {
    let program = Program::Argv(argv.iter().map(|word| (*word).to_owned()).collect());
    let (exit, output) = container.run_as(user, program, COPY_TIMEOUT, None).await?;
    if exit.is_success() {
        return Ok(output.last_lines);
    }
    let message = format!("{fault}: the command {}", output.ending(exit));
    Err(Failure::new(ErrorKind::AgentSetup, message).into())
}
