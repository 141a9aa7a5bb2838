//! Imports an agent that is a Python class and makes one instance, so that a mistake costs nothing.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use tokio::net::TcpListener;

use crate::agent::{Agent, Bridge, BridgeSetup, Context};
use crate::job::{Event, Observer};
use crate::model::Service;
use crate::problem::Problem;
use crate::record::plan::PlannedAgent;
use crate::relay::gateway::Gateway;

/// How the class is to reach its model.
#[derive(Default)]
pub struct Given<'a> {
    pub gateway: Option<&'a Gateway>,
    /// `--ae`.
    pub env: BTreeMap<String, String>,
    /// Those of all of the job's agents.
    pub services: Vec<Service>,
    /// Those of `env` and of the tasks' variables.
    pub secrets: Vec<String>,
    /// False where no key was looked up.
    pub has_key: bool,
    /// No instance is made.
    pub only_imports: bool,
}

/// With the version that is recorded. None for another kind of agent.
pub async fn start(
    agent: &Agent,
    planned: &PlannedAgent,
    given: Given<'_>,
    observer: Observer<'_>,
) -> Result<Option<(Bridge, String)>, Problem> {
    let invocation = agent.invocation(&Context {
        instruction: "",
        program: None,
        disallowed_tools: &[],
        limits: planned.limits,
    });
    let Some((class, mut invocation)) = agent.class().zip(invocation) else {
        return Ok(None);
    };
    // It stands in for the gateway, which serves only trials.
    let listening = async {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        std::io::Result::Ok((listener.local_addr()?.port(), listener))
    };
    let (port, listener) = listening.await.map_err(|error| {
        let cause = format!("cannot listen on 127.0.0.1: {error}");
        Problem::new(cause, "Bring the loopback interface up.")
    })?;
    invocation.env.extend(given.env.clone());
    if let Some(gateway) = given.gateway {
        invocation.env.extend(gateway.idle_env(port));
        agent.connect(&mut invocation);
    } else if let Some(service) = agent.service().filter(|_| !planned.direct) {
        // A client may not be made without a key.
        let names = service.credential_variables.first().cloned();
        invocation
            .env
            .extend(names.map(|name| (name, "not-needed".into())));
    }
    let setup = BridgeSetup {
        name: agent.name(),
        class,
        arguments: agent.arguments(invocation.env, &given.env, planned),
        python: planned.python.as_deref(),
        earlier: planned.class.as_ref(),
        is_direct: planned.direct,
        has_key: given.has_key,
        services: given.services,
        secrets: given.secrets,
    };
    let announce = |text: &str| observer(&Event::Notice(text.to_owned()));
    let refusing = async {
        loop {
            _ = listener.accept().await;
        }
    };
    let bridge = tokio::select! {
        bridge = Bridge::start(setup, &announce) => bridge?,
        never = refusing => never,
    };
    if given.only_imports {
        let version = bridge.facts.version(None);
        return Ok(Some((bridge, version)));
    }
    // A constructor that calls the model cannot be tried here.
    let version = tokio::select! {
        version = bridge.try_instance() => version?,
        _ = listener.accept() => None,
    };
    let version = bridge.facts.version(version.as_deref());
    Ok(Some((bridge, version)))
}
