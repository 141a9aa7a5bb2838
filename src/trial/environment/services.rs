//! Starts a container with the sidecars of its compose file, and watches over them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::images;
use crate::record::error::ErrorKind;
use crate::record::names::sidecar_build_log;
use crate::record::settings::Arch;
use crate::sandbox::stream::Guest;
use crate::sandbox::{ContainerSpec, Image, Network, Sidecars, Stack};
use crate::task::ContainerPlan;
use crate::task::compose::{MAIN, Project, entries};
use crate::trial::{Container, Failure, Journal, Purpose, Resources, Result, Stage};

/// What a container with sidecars has beside itself.
pub struct Services {
    /// A gate ends when its guest is dropped.
    _gates: Vec<Guest>,
    /// Those that have been noted.
    failures: Vec<String>,
    project: Arc<Project>,
}

impl Services {
    /// Whether the compose file gives a service this name or address.
    pub fn has_host(&self, host: &str) -> bool {
        let quoted = format!("{host:?}");
        entries(&self.project.model["services"]).any(|(name, service)| {
            let keys = ["hostname", "container_name", "networks"];
            name == host
                || keys
                    .iter()
                    .any(|key| service[key].to_string().contains(&quoted))
        })
    }
}

pub fn sidecars<'a>(stage: &Stage<'a>) -> Result<&'a dyn Sidecars, Failure> {
    let lacking = || Failure::new(ErrorKind::Environment, "this backend runs no sidecars");
    stage.context.backend.sidecars().ok_or_else(lacking)
}

/// Provides the sidecars' images, and makes `spec` that of the service `main`.
pub(super) async fn plan_stack(
    stage: &Stage<'_>,
    journal: &mut Journal,
    resources: &mut Resources,
    plan: &ContainerPlan<'_>,
    spec: &mut ContainerSpec,
) -> Result<Option<Stack>, Failure> {
    let Some(project) = plan.project.clone() else {
        return Ok(None);
    };
    let outside = match spec.network.clone() {
        Network::Firewall(_) => Network::Bridge,
        network => network,
    };
    if outside != Network::Bridge {
        let confined = project.check_confinement();
        confined.map_err(Failure::of(ErrorKind::Environment))?;
    }
    if !sidecars(stage)?.main_guards_itself() {
        spec.network = match spec.network.clone() {
            Network::Firewall(firewall) => Network::BehindFirewall(firewall),
            Network::Gate(gate) => Network::BehindGate(gate.trust),
            network => network,
        };
    }
    check_platform(stage, &project, MAIN, &spec.image)?;
    take_settings(spec, &project);
    let mut images = BTreeMap::new();
    for (service, source) in project.sidecar_images(&plan.image) {
        let log = sidecar_build_log(&service);
        let image = images::provide(stage, journal, resources, plan, &source, &log).await?;
        check_platform(stage, &project, &service, &image)?;
        images.insert(service, image);
    }
    Ok(Some(Stack {
        project,
        images,
        outside,
    }))
}

/// A job has one variant of each image, so a service cannot choose its own.
fn check_platform(
    stage: &Stage<'_>,
    project: &Project,
    service: &str,
    image: &Image,
) -> Result<(), Failure> {
    let platform = project.service(service)["platform"].as_str();
    let wanted = platform.and_then(|it| it.to_lowercase().split('/').find_map(Arch::named));
    let found = images::arch_of(stage, image);
    match wanted.filter(|it| *it != found && stage.settings().platform.is_none()) {
        None => Ok(()),
        Some(wanted) => {
            let (name, wanted, found) = (&image.name, wanted.platform(), found.platform());
            let message = format!(
                "the compose file wants the service {service} on {wanted}, but its image {name} is \
                 for {found}. Start the job with --platform {wanted}, or with --platform {found} \
                 to overrule the file"
            );
            Err(Failure::new(ErrorKind::ImageNotFound, message))
        }
    }
}

/// The gates are served before any service starts.
pub(super) async fn start(
    stage: &Stage<'_>,
    resources: &mut Resources,
    purpose: Purpose,
    spec: &ContainerSpec,
    stack: &Stack,
) -> Result<(Guest, Services), Failure> {
    let sidecars = sidecars(stage)?;
    let gates = sidecars.prepare(spec, stack).await?;
    for gate in &gates {
        let served = resources.serve_gate(stage, purpose, gate).await;
        served.map_err(|error| Failure::new(ErrorKind::Engine, error.to_string()))?;
    }
    let services = Services {
        _gates: gates,
        failures: Vec::new(),
        project: stack.project.clone(),
    };
    Ok((sidecars.launch(spec).await?, services))
}

/// Notes the sidecars that have failed since the last call. The agent may have ended one, so
/// that earns it no second try.
pub(super) async fn check(
    stage: &Stage<'_>,
    journal: &mut Journal,
    container: &mut Container,
) -> Result<()> {
    let Some(services) = &mut container.services else {
        return Ok(());
    };
    for failure in sidecars(stage)?.failures(&container.spec.name).await? {
        if !services.failures.contains(&failure) {
            journal.fault_now(Failure::new(ErrorKind::Sidecar, &failure))?;
            services.failures.push(failure);
        }
    }
    Ok(())
}

/// What the file says of `main` outranks its image, and its limits outrank task.toml's.
fn take_settings(spec: &mut ContainerSpec, project: &Project) {
    spec.image.take_settings(project.service(MAIN));
    spec.cpus = project.cpus(MAIN).or(spec.cpus);
    spec.memory_mb = project.memory_mb(MAIN).or(spec.memory_mb);
}
