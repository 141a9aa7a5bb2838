//! Starts a trial's containers, and brings them to the state that the task describes.

pub mod container;
pub mod context_pins;
pub mod entrypoint;
pub mod exhaustion;
pub mod firewall;
pub mod images;
pub mod lost_time;
pub mod network;
pub mod outage;
pub mod pid_one;
mod pull_limit;
pub mod removals;
pub mod resources;
pub mod services;
pub mod spares;

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::timeout;

use self::container::{AGENT_LOGS, ARTIFACT_LOGS, MAX_PROCESSES, TESTS_DIR, VERIFIER_LOGS};
use self::firewall::AgentHosts;
use self::services::sidecars;
use super::context::filled;
use super::verify::judge::Judges;
use super::{Container, Failure, Journal, Purpose, Resources, Result, Stage};
use crate::record::error::ErrorKind;
use crate::record::names::BUILD_LOG;
use crate::sandbox::{ContainerSpec, EngineError, Image, Network, Payload};
use crate::task::{ContainerPlan, VerifierPlan};
use crate::tree;

/// What a container is to be made of.
pub struct ContainerRequest<'a> {
    pub purpose: Purpose,
    pub plan: ContainerPlan<'a>,
    /// Whether it is a separate verifier's, whose image brings the tests.
    pub tests_in_image: bool,
    pub payloads: Vec<Payload>,
    pub agent_hosts: AgentHosts,
}

impl<'a> ContainerRequest<'a> {
    /// Reads the task's compose files. Tests that are not separate get a container like the agent's.
    pub fn new(stage: &Stage<'a>, purpose: Purpose) -> Result<Self, Failure> {
        let (task, force_build) = (stage.task, stage.settings().force_build);
        let (plan, tests_in_image) = match task.verifier_plan(force_build) {
            VerifierPlan::Separate {
                container,
                tests_in_image,
            } if purpose == Purpose::Tests => (container, tests_in_image),
            _ => (task.agent_container(force_build), false),
        };
        let plan = tokio::task::block_in_place(|| task.with_services(plan));
        Ok(Self {
            purpose,
            plan: plan.map_err(Failure::of(ErrorKind::Environment))?,
            tests_in_image,
            payloads: Vec::new(),
            agent_hosts: AgentHosts::default(),
        })
    }
}

pub async fn start(
    stage: &Stage<'_>,
    journal: &mut Journal,
    resources: &mut Resources,
    request: &ContainerRequest<'_>,
    image: &Image,
) -> Result<Container, Failure> {
    loop {
        match try_start(stage, journal, resources, request, image).await {
            Err(failure) if failure.pull_limit.is_some() => {
                resources.destroy(request.purpose, journal).await;
                pull_limit::wait_out(stage, journal, failure).await?;
            }
            started => return started,
        }
    }
}

/// All of a container but its sidecars.
async fn describe(
    stage: &Stage<'_>,
    request: &ContainerRequest<'_>,
    image: &Image,
) -> Result<(ContainerSpec, Judges), Failure> {
    let (purpose, plan) = (request.purpose, &request.plan);
    let judges = Judges::find(stage, request, image)?;
    let mut spec = ContainerSpec {
        name: format!("bench-{}", uuid::Uuid::new_v4().simple()),
        job_id: stage.context.plan.id.clone(),
        image: image.clone(),
        cpus: plan.settings.cpus,
        memory_mb: plan.settings.memory_mb,
        gpus: plan.settings.gpus,
        max_processes: MAX_PROCESSES,
        network: network::kind(stage, purpose, &judges)?,
        env: filled(&plan.settings.env)?,
        workdir: plan.settings.workdir.clone(),
        payloads: request.payloads.clone(),
        mounts: match purpose {
            Purpose::Agent => stage.task.config.agent.mounts.clone(),
            Purpose::Tests => Vec::new(),
        },
    };
    if purpose == Purpose::Tests && stage.task.config.verifier.environment.is_some() {
        judges.withhold_keys(&mut spec.env);
    }
    firewall::add(stage, request, &mut spec).await;
    Ok((spec, judges))
}

async fn try_start(
    stage: &Stage<'_>,
    journal: &mut Journal,
    resources: &mut Resources,
    request: &ContainerRequest<'_>,
    image: &Image,
) -> Result<Container, Failure> {
    let (purpose, plan, backend) = (request.purpose, &request.plan, &stage.context.backend);
    let (mut spec, judges) = describe(stage, request, image).await?;
    let spare = spares::claim(stage, &mut spec).await;
    let stack = services::plan_stack(stage, journal, resources, plan, &mut spec).await?;
    journal.note(format_args!("container {}", spec.name));
    resources.add_container(purpose, &spec, spares::may_overlap(stage, request));
    let limit = plan.settings.build_timeout + backend.queue_time();
    let starting = async {
        if let Some(guest) = spare {
            return Ok((guest, None));
        }
        if let Some(stack) = &stack {
            let (guest, services) =
                services::start(stage, resources, purpose, &spec, stack).await?;
            return Ok((guest, Some(services)));
        }
        let mut created = backend.create(&spec).await;
        if let Err(EngineError::Unavailable(_)) = created {
            // Another task or job with the same image may just have removed it.
            let providing =
                images::try_provide(stage, journal, resources, plan, &plan.image, BUILD_LOG);
            spec.image = providing.await?;
            created = backend.create(&spec).await;
        }
        created?;
        Ok::<_, Failure>((backend.start(&spec).await?, None))
    };
    let started = timeout(limit, starting).await;
    let (guest, services) = started.map_err(|_| too_slow("the container", limit))??;
    Ok(Container {
        purpose,
        spec,
        guest,
        secrets: stage.context.secrets.clone(),
        gate: None,
        services,
        entrypoint: None,
        originals: BTreeMap::new(),
        memory_kills: 0,
        has_survivors: false,
        began: None,
        tool_changes: None,
        judges,
    })
}

/// Gives a started container its network, folders and files, and waits until it is ready.
pub async fn prepare(
    stage: &Stage<'_>,
    journal: &mut Journal,
    resources: &mut Resources,
    request: &ContainerRequest<'_>,
    container: &mut Container,
) -> Result<()> {
    let (purpose, verifier) = (request.purpose, &stage.task.config.verifier);
    let is_separate_verifier = purpose == Purpose::Tests && verifier.is_separate;
    if let Network::Gate(_) = container.spec.network {
        resources
            .serve_gate(stage, purpose, &container.guest)
            .await?;
    }
    container.gate = resources.gate(purpose);
    for dir in [AGENT_LOGS, VERIFIER_LOGS, ARTIFACT_LOGS] {
        container.guest.open_log_dir(dir, &[]).await?;
    }
    if let Some(files) = &request.plan.workdir_files {
        let user = match is_separate_verifier {
            true => verifier.user.as_deref(),
            false => stage.agent_user(),
        };
        let workdir = &container.guest.facts().workdir;
        let files = tokio::task::block_in_place(|| tree::walk(files))?;
        container.upload_as(user, workdir, &files).await?;
    }
    let ready = await_ready(stage, container, &request.plan).await;
    exhaustion::check(stage, journal, container).await?;
    ready?;
    // As under Harbor, so that no report from the build of its image is taken for a new one.
    if is_separate_verifier {
        container.guest.reset_dirs(&[VERIFIER_LOGS]).await?;
    }
    let will_upload_tests = match purpose {
        Purpose::Agent => (stage.task.stages().iter()).any(|it| !it.config.verifier.is_separate),
        Purpose::Tests => !request.tests_in_image,
    };
    if will_upload_tests {
        container.keep_original(TESTS_DIR, &stage.dir).await?;
    }
    Ok(())
}

/// Starts the ENTRYPOINT, and waits for it, the sidecars and the healthcheck.
async fn await_ready(
    stage: &Stage<'_>,
    container: &mut Container,
    plan: &ContainerPlan<'_>,
) -> Result<()> {
    let command_waits = plan.project.as_ref().is_some_and(|it| it.command_waits);
    if !command_waits {
        entrypoint::start(stage, container, plan).await?;
    }
    let ready = async {
        if container.services.is_some() {
            let limit = plan.settings.build_timeout;
            timeout(limit, sidecars(stage)?.await_ready(&container.spec.name))
                .await
                .map_err(|_| too_slow("a service", limit))??;
            firewall::protect_services(stage, container).await?;
        }
        if command_waits {
            entrypoint::start(stage, container, plan).await?;
        }
        match &plan.settings.healthcheck {
            Some(check) => container.await_health(check, None).await,
            None => Ok(()),
        }
    };
    let ready = ready.await;
    // Its crash is the reason why nothing became healthy.
    entrypoint::check(container)?;
    ready
}

/// Starts a dead container again. Its files are as they were, and its processes are gone.
pub async fn restart(stage: &Stage<'_>, journal: &mut Journal, container: &mut Container) -> bool {
    if container.guest.facts().is_gvisor {
        journal.note("gVisor has kept none of the container's files");
        journal.has_lost_files = true;
        return false;
    }
    let guest = match stage.context.backend.start(&container.spec).await {
        Ok(guest) => guest,
        Err(error) => {
            journal.note(format_args!("cannot start the container again: {error}"));
            return false;
        }
    };
    journal.note("started the container again, to read its files");
    container.memory_kills = guest.memory_kills().await.unwrap_or_default();
    container.guest = guest;
    let is_served = match (&container.spec.network, &container.gate) {
        (Network::Gate(_), Some(gate)) => gate.serve(&container.guest).await.is_ok(),
        _ => true,
    };
    is_served && firewall::protect_services(stage, container).await.is_ok()
}

fn too_slow(what: &str, limit: Duration) -> Failure {
    let message = format!(
        "{what} was not ready within {} s; raise build_timeout_sec if it needs longer",
        limit.as_secs_f64()
    );
    Failure::new(ErrorKind::StartTimeout, message)
}
