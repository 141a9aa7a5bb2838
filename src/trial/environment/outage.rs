//! Decides whether a host that the agent or the tests depend on was down.

use std::collections::BTreeMap;
use std::path::Path;

use futures_util::future::join_all;
use hyper::StatusCode;

use super::firewall::AgentHosts;
use super::network::Gate;
use crate::input::MAX_TEXT_BYTES;
use crate::policy::network::{Dependencies, Dependency, Host, Policy, Role, python_commands};
use crate::record::error::ErrorKind;
use crate::record::trial::Phase;
use crate::relay::egress::{Egress, Health, UNANSWERED};
use crate::sandbox::Network;
use crate::sandbox::stream::{Contact, GuestError};
use crate::task::read_start;
use crate::tree::Content;
use crate::trial::context::filled;
use crate::trial::journal::listed;
use crate::trial::{Container, Failure, Journal, Stage};

/// Of the test scripts that are read.
const MAX_SCRIPTS: usize = 20;

/// Has the guest note from here on which hosts the tests try. Returns whether that is needed.
pub async fn watch_tests(
    stage: &Stage<'_>,
    journal: &mut Journal,
    container: &Container,
    has_judge: bool,
) -> Result<bool, GuestError> {
    if !has_own_way_out(container) {
        return Ok(false);
    }
    let mut needed = needed_by_tests(stage, container);
    needed.complete(&stage.network.verifier, &[]);
    if needed.all.is_empty() && !has_judge {
        return Ok(false);
    }
    match container.guest.watch_network().await {
        Err(GuestError::Refused(why)) => {
            journal.note(format_args!("cannot watch the tests' network: {why}"))
        }
        watched => watched?,
    }
    Ok(true)
}

/// Call it when the tests have ended.
pub async fn contacts_of_tests(
    container: &Container,
    is_watched: bool,
) -> Result<Vec<Contact>, GuestError> {
    Ok(match &container.gate {
        _ if is_watched => container.guest.contacts().await?,
        Some(gate) => gate.session.take_contacts(),
        None => Vec::new(),
    })
}

/// It may ask the hosts, so call it only where an outage could decide the trial.
pub async fn check_tests(
    stage: &Stage<'_>,
    journal: &mut Journal,
    container: &Container,
    contacts: &[Contact],
) {
    let needed = needed_by_tests(stage, container);
    judge(stage, journal, container, Phase::Verifier, needed, contacts).await;
}

/// Only the relay sees the agent's connections.
pub async fn check_agent(
    stage: &Stage<'_>,
    journal: &mut Journal,
    container: &Container,
    given: &AgentHosts,
) {
    let Some(Gate { session, .. }) = &container.gate else {
        return;
    };
    if let Some(host) = session.take_distrusted() {
        let message = format!(
            "a client in the container turned down the job's CA, and so could not reach {host}. \
             Have that client trust /opt/bench/ca-bundle.pem, or use rules for whole hosts, \
             which need no CA"
        );
        let failure = Failure::new(ErrorKind::CaDistrusted, journal.in_step(message));
        journal.fault(Phase::Agent, failure);
    }
    let contacts = session.take_contacts();
    if contacts.iter().all(|contact| contact.failure.is_none()) {
        return;
    }
    let mut needed = Dependencies::default();
    needed.use_all_installers();
    let variables = container.variables().into_iter();
    for (name, value) in variables.chain(given.variables.clone()) {
        needed.read_variable(&name, &value);
    }
    needed.add(Role::Service, given.servers.clone());
    judge(stage, journal, container, Phase::Agent, needed, &contacts).await;
}

fn needed_by_tests(stage: &Stage, container: &Container) -> Dependencies {
    let (mut needed, mut variables) = (Dependencies::default(), container.variables());
    variables.extend(filled(&stage.task.config.verifier.env).unwrap_or_default());
    let mut scripts = stage.task.test_files().unwrap_or_default();
    let is_python = |path: &Path| path.extension().is_some_and(|ending| ending == "py");
    scripts.retain(|it| is_python(&it.path) || it.path.extension().is_some_and(|it| it == "sh"));
    let order = |path: &Path| {
        (
            path.as_os_str() != "test.sh",
            is_python(path),
            path.iter().count(),
        )
    };
    scripts.sort_by_key(|it| order(&it.path));
    for script in scripts.into_iter().take(MAX_SCRIPTS) {
        let bytes = match script.content {
            Content::File(path) => read_start(&path, MAX_TEXT_BYTES).unwrap_or_default(),
            Content::Bytes(bytes) => bytes.into(),
            _ => continue,
        };
        let text = String::from_utf8_lossy(&bytes);
        match is_python(&script.path) {
            true => needed.read_script(&python_commands::as_script(&text), &variables),
            false => needed.read_script(&text, &variables),
        }
    }
    for (name, value) in &variables {
        needed.read_variable(name, value);
    }
    needed
}

async fn judge(
    stage: &Stage<'_>,
    journal: &mut Journal,
    container: &Container,
    phase: Phase,
    mut needed: Dependencies,
    contacts: &[Contact],
) {
    let phases = &stage.network;
    let (policy, who, flag) = match phase {
        Phase::Verifier => (&phases.verifier, "the tests need", "--allow-verifier-host"),
        _ => (&phases.agent, "the agent needs", "--allow-agent-host"),
    };
    if needed.uses_installers() {
        for (installer, text) in container.guest.mirror_settings().await.unwrap_or_default() {
            needed.read_settings(&installer, &text);
        }
    }
    // A host that the instruction speaks of may be the agent's to provide.
    let instruction = stage.task.instruction().unwrap_or_default().to_lowercase();
    let is_agents = |it: &Dependency| instruction.contains(&it.named.host.bare());
    (needed.all).retain(|it| it.role == Role::Mirror || !is_agents(it));
    needed.complete(policy, &phases.connect_to);

    let mut by_host = BTreeMap::<String, Vec<Dependency>>::new();
    for dependency in needed.all {
        let host = dependency.named.host.bare();
        let mut services = container.services.iter();
        if !services.any(|it| it.has_host(&host)) {
            by_host.entry(host).or_default().push(dependency);
        }
    }
    let egress = &*stage.context.egress;
    let checks = by_host.iter().map(|(host, ports)| async move {
        let is_wanted = |port| ports.iter().any(|it| it.port == port);
        let is_its = |it: &&Contact| it.host == *host && it.port.is_none_or(is_wanted);
        let seen = Vec::from_iter(contacts.iter().filter(is_its));
        let why = why_down(egress, container, (phase, policy), ports, &seen);
        Some(format!("{host} ({})", why.await?))
    });
    let down = Vec::from_iter(join_all(checks).await.into_iter().flatten());
    if !down.is_empty() {
        let message = format!(
            "a host that {who} is down: {}. Run again once it is back. If it is on the engine's \
             machine, or has a private address under network rules, list its address with {flag}",
            listed(&down)
        );
        let failure = Failure::new(ErrorKind::NetworkDown, journal.in_step(message));
        journal.fault(phase, failure);
    }
}

/// `ports` are those of one host, and `seen` is what became of the tries to reach them.
async fn why_down(
    egress: &Egress,
    container: &Container,
    (phase, policy): (Phase, &Policy),
    ports: &[Dependency],
    seen: &[&Contact],
) -> Option<String> {
    let failure = seen.iter().find_map(|it| it.failure.clone());
    let is_service = ports.iter().all(|it| it.role == Role::Service);
    // No packet leaves for an address that the firewall closes or that has no route.
    let may_be_unseen =
        |it: &Dependency| it.role == Role::Mirror && matches!(it.named.host, Host::Address(_));
    match (phase, &failure) {
        (Phase::Verifier, Some(why)) if !is_service && why != UNANSWERED => return failure,
        (_, Some(_)) => {}
        (Phase::Verifier, None) if !seen.is_empty() => {}
        (Phase::Verifier, None)
            if has_own_way_out(container) && ports.iter().any(may_be_unseen) => {}
        _ => return None,
    }

    // A host that serves only HTTPS is not down because the agent has tried its port 80.
    let was_dialled = |it: &Dependency| seen.iter().any(|seen| seen.port == Some(it.port));
    let checks_all = is_service || !ports.iter().any(was_dialled);
    let checked = Vec::from_iter(ports.iter().filter(|it| checks_all || was_dialled(it)));
    let probes = (checked.iter()).map(|it| probe(egress, container, policy, it));
    let found = join_all(probes).await;
    let mut unreachable = Vec::new();
    for (dependency, health) in checked.iter().zip(found) {
        let counts = |status| match status {
            // An agent can bring this one about.
            StatusCode::TOO_MANY_REQUESTS => phase == Phase::Verifier,
            // A service that works may have no better answer for its front page.
            StatusCode::INTERNAL_SERVER_ERROR => !is_service || failure.is_some(),
            _ => true,
        };
        match health {
            Health::Failing(status) if was_dialled(dependency) && counts(status) => {
                return Some(format!("it answers {status}"));
            }
            Health::Unreachable(why) => unreachable.push(why),
            Health::NoTls(why) if failure.is_some() => unreachable.push(why),
            _ => {}
        }
    }
    (unreachable.len() == checked.len()).then(|| failure.or(unreachable.pop()))?
}

async fn probe(
    egress: &Egress,
    container: &Container,
    policy: &Policy,
    what: &Dependency,
) -> Health {
    if !has_own_way_out(container) {
        return egress.probe(policy, what).await;
    }
    let address = (what.named.host.bare(), what.port);
    let probing = (container.guest).dial(address, |connection| egress.probe_over(connection, what));
    match probing.await {
        Ok(health) => health,
        Err(GuestError::Refused(why)) => Health::Unreachable(why),
        Err(_) => Health::Up,
    }
}

fn has_own_way_out(container: &Container) -> bool {
    matches!(
        container.spec.network,
        Network::Bridge | Network::Firewall(_) | Network::BehindFirewall(_)
    )
}
