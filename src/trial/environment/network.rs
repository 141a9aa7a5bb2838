//! Gives each container its kind of network, and each phase its policy.

use std::fs::File;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::policy::network::Policy;
use crate::record::error::ErrorKind;
use crate::record::names::{NETWORK_LOG, VERIFIER_NETWORK_LOG};
use crate::record::trial::FlagKind;
use crate::relay::egress::{Fault, Session};
use crate::sandbox::Network;
use crate::sandbox::stream::{GateSetup, Guest, GuestError, Sockets};
use crate::trial::verify::judge::Judges;
use crate::trial::{Container, Failure, Journal, Purpose, Result, Stage};

/// The runner's end of a container's connections, under network rules.
#[derive(Clone)]
pub struct Gate {
    pub session: Arc<Session>,
    survivors: Arc<Mutex<SurvivorRules>>,
}

/// Keeps what the agent left running under the agent's policy, whatever a later phase has.
#[derive(Default)]
struct SurvivorRules {
    /// That of the last agent that ran.
    policy: Option<Arc<Policy>>,
    /// Set while the connections have to be told apart.
    sockets: Option<Sockets>,
}

impl Gate {
    pub(super) fn open(stage: &Stage, purpose: Purpose) -> io::Result<Self> {
        // The tests have a log of their own, since the agent's may be kept while they run again.
        let (phase, name) = match purpose {
            Purpose::Agent => ("environment", NETWORK_LOG),
            Purpose::Tests => ("verifier_environment", VERIFIER_NETWORK_LOG),
        };
        let log = Box::new(File::create(stage.dir.join(name))?);
        let secrets = stage.context.secrets.clone();
        let session = Arc::new(stage.context.egress.session(log, secrets));
        session.switch(phase, &policies(stage, purpose)[0]);
        let survivors = Arc::default();
        Ok(Self { session, survivors })
    }

    /// Serves a guest that has just started, or started again, until it ends.
    pub(super) async fn serve(&self, guest: &Guest) -> Result<(), GuestError> {
        let (mut connections, gate) = (guest.gate().await?, self.clone());
        tokio::spawn(async move {
            while let Some((host, flow, client)) = connections.accept().await {
                let (sockets, policy) = {
                    let survivors = gate.survivors.lock();
                    let Some(sockets) = survivors.sockets.clone() else {
                        // Under the lock, so that no switch comes in between.
                        gate.session.serve(&host, flow.port, client);
                        continue;
                    };
                    (sockets, survivors.policy.clone())
                };
                let is_agents = sockets.is_agents(flow).await.unwrap_or(true);
                let policy = policy.filter(|_| is_agents);
                gate.session.serve_under(policy, &host, flow.port, client);
            }
        });
        Ok(())
    }

    pub fn enter_environment(&self, policy: &Policy) {
        self.session.switch("environment", policy);
    }

    pub fn enter_agent(&self, policy: &Policy) {
        self.session.switch("agent", policy);
        *self.survivors.lock() = SurvivorRules {
            policy: Some(Arc::new(policy.clone())),
            sockets: None,
        };
    }

    /// Cuts the connections and counts the refusals.
    pub(super) fn close(self, journal: &mut Journal) {
        journal.result.bench.blocked.network += self.session.close();
        let describe = |it: &Fault| format!("{} (phase {}): {}", it.host, it.phase, it.reason);
        let faults = Vec::from_iter(self.session.take_faults().iter().map(describe));
        if !faults.is_empty() {
            let faults = faults.join("; ");
            let detail = format!("the runner did not reach a host that the rules allow: {faults}");
            journal.flag(FlagKind::NetworkFault, detail);
        }
    }
}

/// The policies that a container will have, in their order.
pub(super) fn policies(stage: &Stage, purpose: Purpose) -> Vec<Policy> {
    let of_stage = |Stage { network, .. }| match (network.verifier_environment, purpose) {
        (Some(start), Purpose::Tests) => vec![start, network.verifier],
        (Some(_), Purpose::Agent) => vec![network.environment, network.agent],
        (None, _) => vec![network.environment, network.agent, network.verifier],
    };
    stage.stages().into_iter().flat_map(of_stage).collect()
}

pub(super) fn kind(stage: &Stage, purpose: Purpose, judges: &Judges) -> Result<Network, Failure> {
    let policies = policies(stage, purpose);
    if policies.iter().all(|policy| policy.is_closed()) {
        return Ok(Network::None);
    }
    let is_plain = |policy: &Policy| !policy.has_rules();
    let has_judge = judges.need_interception();
    if policies.iter().all(is_plain) && !has_judge && stage.network.connect_to.is_empty() {
        return Ok(Network::Bridge);
    }
    let mut setup = GateSetup {
        trust: None,
        has_peers: false,
    };
    if has_judge || policies.iter().any(|policy| policy.blocks.has_path_rules()) {
        let trust = stage.context.egress.trust();
        let trust = trust.map_err(|reason| Failure::new(ErrorKind::Environment, reason))?;
        setup.trust = Some(trust.clone());
    }
    Ok(Network::Gate(setup))
}

/// Call it before the switch to a policy that may be wider. It holds until the next agent starts.
pub async fn confine_survivors(container: &Container) -> Result<(), GuestError> {
    if let Some(gate) = &container.gate
        && !container.guest.survivors().await?.is_empty()
    {
        gate.survivors.lock().sockets = Some(container.guest.sockets());
    }
    Ok(())
}

/// Gives the tests their network, which what the agent left running does not gain.
pub async fn enter_verifier(
    stage: &Stage<'_>,
    journal: &mut Journal,
    container: &Container,
) -> Result<()> {
    let phases = &stage.network;
    // The agent's work may come from an earlier run, under another version of the task.
    let conditions = journal.result.bench.conditions.as_mut();
    if let Some(recorded) = conditions.and_then(|it| it.network_policy.as_mut()) {
        recorded.verifier_environment = phases.verifier_environment.clone();
        recorded.verifier = phases.verifier.clone();
    }
    if phases.verifier_environment.is_none() && phases.verifier.may_exceed(&phases.agent) {
        confine_survivors(container).await?;
    }
    if let Some(gate) = &container.gate {
        gate.session.switch("verifier", &phases.verifier);
    }
    Ok(())
}
