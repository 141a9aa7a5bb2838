//! Makes an agent ready: its program, its key and its way to the model.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::Semaphore;

use super::class;
use crate::agent::Agent;
use crate::job::{Event, Observer};
use crate::model::Prices;
use crate::plan::{self, Draft, host_use};
use crate::problem::Problem;
use crate::record::equipment::Equipment;
use crate::record::plan::PlannedAgent;
use crate::record::settings::Arch;
use crate::relay::gateway::Gateway;
use crate::sandbox::Libc;
use crate::secrets;
use crate::task::{self, Filler, Task};
use crate::trial::{self, ReadyAgent, host_variable};

/// The plan's agent of this index, and the secrets that it uses.
pub async fn make_ready(
    draft: &Draft,
    index: usize,
    arch: Arch,
    observer: Observer<'_>,
) -> Result<(ReadyAgent, BTreeSet<String>), Problem> {
    let (plan, inputs) = (&draft.plan, &draft.inputs);
    let (planned, trial) = (&plan.agents[index], &plan.settings.overrides.trial);
    let agent = plan::agents::load(planned)?;
    let mut access = match trial.install_only {
        true => Access::default(),
        false if plan.is_offline() => Access::offline(&agent, planned, draft)?,
        false => Access::open(&agent, planned, &draft.typed_secrets, &inputs.prices).await?,
    };
    if !planned.direct {
        // --ae goes to every agent, so one may hold the key of another's gateway.
        let behind_gateway = (inputs.agents.iter().zip(&plan.agents)).filter(|it| !it.1.direct);
        for service in behind_gateway.filter_map(|(agent, _)| agent.service()) {
            (service.withheld_variables()).for_each(|name| _ = access.env.remove(name));
        }
    }
    let (mut version, libc) = fetch_program(&agent, arch, observer).await?;
    let of_agent = (access.env.values()).filter(|value| access.secrets.contains(*value));
    let given = class::Given {
        gateway: access.gateway.as_ref(),
        env: access.env.clone(),
        services: inputs.agents.iter().filter_map(Agent::service).collect(),
        secrets: Vec::from_iter(of_agent.chain(&draft.host_use.secrets).cloned()),
        has_key: !trial.install_only,
        only_imports: false,
    };
    let mut bridge = None;
    if let Some(started) = class::start(&agent, planned, given, observer).await? {
        access
            .secrets
            .extend(bridge.insert(started.0).secrets.clone());
        version = started.1;
        plan::check_given(&agent, &planned.equipment)?;
    }
    for task in inputs.tasks.values().flat_map(Task::stages) {
        if bridge.is_some() {
            trial::check_equipment(&agent, task, &mut Filler::new(&host_variable))?;
        }
        trial::enforcement(&agent, Some(&version), task, &plan.settings.network)?;
    }
    if let Some(before) = planned.version.as_ref().filter(|it| **it != version) {
        let name = agent.name();
        return Err(Problem::new(
            format!("the job began with {name} {before}, and the program is now {version}"),
            "Put the earlier program back, or start a new job.",
        ));
    }
    let slots = planned.n_concurrent.unwrap_or(usize::MAX);
    let ready = ReadyAgent {
        index,
        agent,
        version,
        libc,
        bridge,
        gateway: access.gateway,
        env: access.env,
        equipment: access.equipment,
        slots: Semaphore::new(slots.clamp(1, Semaphore::MAX_PERMITS)),
    };
    Ok((ready, access.secrets))
}

/// How an agent reaches its model, and what it is given for that.
#[derive(Default)]
pub struct Access {
    pub gateway: Option<Gateway>,
    env: BTreeMap<String, String>,
    secrets: BTreeSet<String>,
    equipment: Equipment,
}

impl Access {
    pub async fn open(
        agent: &Agent,
        planned: &PlannedAgent,
        typed_secrets: &BTreeMap<String, String>,
        prices: &Arc<Prices>,
    ) -> Result<Self, Problem> {
        let access = Self::new(agent, planned, typed_secrets, prices, false)?;
        if let Some(gateway) = &access.gateway {
            gateway.check(agent.model_id()).await?;
            if planned.rollout_details {
                (gateway.check_rollouts(agent.model_id().unwrap_or_default())).await?;
            }
        }
        Ok(access)
    }

    /// For a replay, which needs none of the provider's variables.
    fn offline(agent: &Agent, planned: &PlannedAgent, draft: &Draft) -> Result<Self, Problem> {
        let mut planned = planned.clone();
        if let Some(service) = agent.service() {
            (service.withheld_variables()).for_each(|name| _ = planned.env.remove(name));
        }
        Self::new(
            agent,
            &planned,
            &draft.typed_secrets,
            &draft.inputs.prices,
            true,
        )
    }

    fn new(
        agent: &Agent,
        planned: &PlannedAgent,
        typed_secrets: &BTreeMap<String, String>,
        prices: &Arc<Prices>,
        is_offline: bool,
    ) -> Result<Self, Problem> {
        let resolved = task::resolve_env(&planned.env, &|name| {
            typed_secrets
                .get(name)
                .cloned()
                .or_else(|| host_variable(name))
        })
        .map_err(|problem| Problem {
            cause: format!("--ae: {}", problem.cause),
            ..problem
        })?;
        let mut secrets = host_use(&resolved).secrets;
        let mut env = resolved.values;
        // A credential that was given with --ae outranks every kind of credential on the host.
        let service = agent.service();
        let credentials = Vec::from_iter(
            service
                .iter()
                .flat_map(|service| service.provider.key_variables.clone()),
        );
        let is_credential = |name: &str| credentials.iter().any(|known| known == name);
        let has_own_credential = env.keys().any(|name| is_credential(name));
        let variable = |name: &str| {
            env.get(name).cloned().or_else(|| {
                host_variable(name).filter(|_| !(has_own_credential && is_credential(name)))
            })
        };

        planned.equipment.verify()?;
        let (mut equipment, mut filler) = (planned.equipment.clone(), Filler::new(&variable));
        (equipment.mcp_servers.iter_mut()).try_for_each(|server| filler.all(server))?;
        secrets.extend(filler.secrets);

        let mut gateway = None;
        if agent.uses_model() && planned.direct {
            let direct = agent.direct_env(planned.base_url.as_deref(), &variable)?;
            secrets.extend(
                direct
                    .iter()
                    .filter(|(name, value)| secrets::is_secret(name, value) || is_credential(name))
                    .map(|(_, value)| value.clone()),
            );
            env.extend(direct);
        } else if let Some(service) = service.clone().filter(|_| is_offline) {
            // A reply may hold a key that is an everyday word.
            secrets.extend(credentials.iter().filter_map(|name| variable(name)));
            let (address, key) = (planned.upstream.as_deref(), planned.key_variable.as_deref());
            gateway = Some(Gateway::offline(service, address, key, prices.clone())?);
        } else if let Some(service) = service {
            let opened = gateway.insert(Gateway::new(
                service,
                planned.base_url.as_deref(),
                &variable,
                prices.clone(),
            )?);
            // Before the check, which would send one provider's key to another.
            check_same_upstream(planned, &opened.upstream())?;
            secrets.extend(opened.secrets());
        }
        Ok(Self {
            gateway,
            env,
            secrets,
            equipment,
        })
    }
}

fn check_same_upstream(planned: &PlannedAgent, now: &str) -> Result<(), Problem> {
    match planned.upstream.as_deref() {
        Some(before) if before != now => Err(Problem::new(
            format!("the job began with its model at {before}, and would now use {now}"),
            "Set the provider's base URL variable as it was, or name the address with --base-url.",
        )),
        _ => Ok(()),
    }
}

/// The version that will run, and the C library that it is built for.
pub async fn fetch_program(
    agent: &Agent,
    arch: Arch,
    observer: Observer<'_>,
) -> Result<(String, Libc), Problem> {
    let announce = |text: &str| observer(&Event::Notice(text.to_owned()));
    let mut found = (agent.program(arch, Libc::Glibc, &announce).await).map(|it| (it, Libc::Glibc));
    // The user's own build is for the tasks' images, which may not be of the usual kind.
    let others = [
        (arch, Libc::Musl),
        (arch.other(), Libc::Glibc),
        (arch.other(), Libc::Musl),
    ];
    for (arch, libc) in others {
        if found.is_err()
            && agent.has_own_binary()
            && let Ok(program) = agent.program(arch, libc, &announce).await
        {
            found = Ok((program, libc));
        }
    }
    let (program, libc) = found?;
    Ok((
        program.map_or_else(|| agent.version().to_owned(), |program| program.version),
        libc,
    ))
}
