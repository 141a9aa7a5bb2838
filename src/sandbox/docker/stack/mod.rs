//! Containers with sidecars. Docker Compose starts them; bench gives them their images and networks,
//! and removes them by their labels.

mod model;
mod networks;
mod services;
mod up;

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use bollard::models::VolumeCreateRequest;
use bollard::query_parameters::{ListNetworksOptions, ListVolumesOptions, RemoveVolumeOptions};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;

use super::engine::{failure, status, with_labels};
use super::{Docker, JOB_LABEL, OWNER_LABEL, STACK_LABEL};
use crate::sandbox::stack::files::Files;
use crate::sandbox::stream::{
    Download, Downloaded, Exit, Firewall, GateSetup, Guest, GuestError, Sink,
};
use crate::sandbox::{ContainerSpec, EngineError, Limited, Network, Sidecars, Stack};
use crate::task::CollectHook;
use crate::task::compose::{MAIN, entries_mut};
use model::Model;
use services::Service;
pub(super) use up::{Order, Up};

/// On a sidecar: its image's platform, which is empty for the engine's own.
const PLATFORM_LABEL: &str = "bench.platform";
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The stacks that may exist, by the name of their main container.
#[derive(Default)]
pub struct Stacks(Mutex<HashMap<String, Progress>>);

enum Progress {
    Preparing,
    /// With the limits of each service.
    Prepared(Order, HashMap<String, Limited>),
    Launched(Up),
    Awaited,
}

impl Stacks {
    pub fn has(&self, name: &str) -> bool {
        self.0.lock().contains_key(name)
    }

    /// Ends its Compose, and says whether there was such a stack.
    pub fn forget(&self, name: &str) -> bool {
        self.0.lock().remove(name).is_some()
    }

    fn advance(&self, name: &str, next: Progress) -> Option<Progress> {
        self.0.lock().insert(name.to_owned(), next)
    }
}

fn labels(spec: &ContainerSpec, kind: &str) -> HashMap<String, String> {
    let pairs = [
        (OWNER_LABEL, kind),
        (JOB_LABEL, &spec.job_id),
        (STACK_LABEL, &spec.name),
    ];
    pairs
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .into()
}

fn limits(spec: &ContainerSpec, Stack { project, .. }: &Stack) -> HashMap<String, Limited> {
    let sidecars = project.sidecars().map(|name| {
        let limited = Limited {
            memory: project.memory_mb(name).is_some(),
            cpus: project.cpus(name).is_some(),
        };
        (name.clone(), limited)
    });
    let main = (MAIN.to_owned(), Limited::of(spec));
    sidecars.chain([main]).collect()
}

impl Docker {
    async fn create_networks(
        &self,
        spec: &ContainerSpec,
        model: &mut Model,
        is_confined: bool,
    ) -> Result<(), EngineError> {
        for (key, settings) in entries_mut(model.value.get_mut("networks")) {
            if settings["external"] != true {
                let name = format!("{}_{key}", spec.name);
                let labels = labels(spec, "network");
                networks::create(&self.engine.client, &name, settings, is_confined, labels).await?;
                *settings = json!({"name": name, "external": true});
            }
        }
        Ok(())
    }

    async fn copy_files(
        &self,
        spec: &ContainerSpec,
        model: &mut Model,
        files: Files,
    ) -> Result<(), EngineError> {
        let request = VolumeCreateRequest {
            name: Some(format!("{}-files", spec.name)),
            labels: Some(labels(spec, "volume")),
            ..Default::default()
        };
        let volume = self.engine.client.create_volume(request).await;
        let volume = volume.map_err(|error| failure("create a volume", error))?;
        files.mount_from(&mut model.value, &volume.mountpoint);
        let pack = move |out: &mut dyn std::io::Write| files.pack(out);
        self.containers.volumes.fill(&volume.name, pack, spec).await
    }

    /// Adds what the services say to Compose's refusal, unless the engine is the cause.
    async fn explain(&self, name: &str, error: EngineError) -> EngineError {
        match (error, self.troubles(name).await) {
            (_, Err(outage)) => outage,
            (EngineError::Refused(message), Ok(troubles)) => {
                EngineError::Refused([vec![message], troubles].concat().join("\n"))
            }
            (other, _) => other,
        }
    }

    async fn troubles(&self, name: &str) -> Result<Vec<String>, EngineError> {
        let mut troubles = Vec::new();
        for service in services::list(&self.engine.client, name).await? {
            troubles.extend(service.trouble(&self.engine.client).await?);
        }
        Ok(troubles)
    }

    async fn service(&self, name: &str, service: &str) -> Result<Service, GuestError> {
        let all = services::list(&self.engine.client, name).await;
        let all = all.map_err(|error| GuestError::Lost(error.to_string()))?;
        let gone = || GuestError::Refused(format!("the service {service} has no container"));
        all.into_iter()
            .find(|it| it.name == service)
            .ok_or_else(gone)
    }

    /// Removes the containers, networks and volumes with this label, and counts the containers.
    pub(super) async fn remove_labelled(
        &self,
        key: &str,
        value: &str,
    ) -> Result<usize, EngineError> {
        let (client, label) = (&self.engine.client, format!("{key}={value}"));
        let count = self.containers.remove_labelled(&label).await?;
        let filters = with_labels(vec![label]);
        let (networks, volumes) = tokio::try_join!(
            client.list_networks(Some(ListNetworksOptions {
                filters: filters.clone()
            })),
            client.list_volumes(Some(ListVolumesOptions { filters })),
        )
        .map_err(|error| failure("list networks and volumes", error))?;
        let mut removals = Vec::new();
        for id in networks.into_iter().filter_map(|network| network.id) {
            removals.push(client.remove_network(&id).await);
        }
        for volume in volumes.volumes.into_iter().flatten() {
            removals.push(
                client
                    .remove_volume(&volume.name, None::<RemoveVolumeOptions>)
                    .await,
            );
        }
        let mut errors = removals.into_iter().filter_map(Result::err);
        match errors.find(|error| status(error) != Some(404)) {
            Some(error) => Err(failure("remove a network or a volume", error)),
            None => Ok(count),
        }
    }
}

#[async_trait]
impl Sidecars for Docker {
    async fn prepare(
        &self,
        spec: &ContainerSpec,
        stack: &Stack,
    ) -> Result<Vec<Guest>, EngineError> {
        self.stacks.advance(&spec.name, Progress::Preparing);
        let limits = limits(spec, stack);
        for wanted in limits.values() {
            self.containers.limits.check_engine(*wanted).await?;
        }
        let mounts = self.containers.mounts(spec).await?;
        let mut model = Model::new(spec, stack, &mounts);
        model.label(&labels(spec, "container"), &labels(spec, "volume"));
        self.create_networks(spec, &mut model, stack.outside != Network::Bridge)
            .await?;
        let files = Files::find(&mut model.value, &stack.project);
        if !files.is_empty() {
            self.copy_files(spec, &mut model, files).await?;
        }
        let mut variables = Vec::from_iter(self.engine.compose_variable());
        for (index, (secret, value)) in stack.project.secrets.iter().enumerate() {
            let variable = format!("BENCH_SECRET_{index}");
            model.value["secrets"][secret] = json!({"environment": variable});
            variables.push((variable, value.clone()));
        }
        let order = Order::new(&model.value, variables);
        if !model.gates.is_empty()
            && let Err(error) = Up::start(&order, &model.gates).await?.wait().await
        {
            return Err(self.explain(&spec.name, error).await);
        }
        self.stacks
            .advance(&spec.name, Progress::Prepared(order, limits));
        let gates = model.gates.iter().map(|gate| ContainerSpec {
            name: model.container_name(gate),
            network: Network::Gate(GateSetup {
                trust: None,
                has_peers: true,
            }),
            env: Default::default(),
            ..spec.clone()
        });
        let gates = Vec::from_iter(gates);
        try_join_all(gates.iter().map(|gate| self.containers.join(gate))).await
    }

    async fn launch(&self, spec: &ContainerSpec) -> Result<Guest, EngineError> {
        let Some(Progress::Prepared(order, limits)) =
            self.stacks.advance(&spec.name, Progress::Preparing)
        else {
            return Err(EngineError::Unavailable(
                "the services were not prepared".into(),
            ));
        };
        let mut up = Up::start(&order, &[]).await?;
        let main_runs = async {
            while !self.containers.is_running(&spec.name).await? {
                sleep(POLL_INTERVAL).await;
            }
            Ok(())
        };
        let started = tokio::select! {
            started = main_runs => started,
            ended = up.wait() => ended,
        };
        if let Err(error) = started {
            return Err(self.explain(&spec.name, error).await);
        }
        self.stacks.advance(&spec.name, Progress::Launched(up));
        // Compose creates all of them before it starts any.
        for service in services::list(&self.engine.client, &spec.name).await? {
            let wanted = limits.get(&service.name).copied().unwrap_or_default();
            (self.containers.limits.check_container(&service.id, wanted)).await?;
        }
        self.containers.join(spec).await
    }

    async fn await_ready(&self, name: &str) -> Result<(), EngineError> {
        if let Some(Progress::Launched(mut up)) = self.stacks.advance(name, Progress::Awaited)
            && let Err(error) = up.wait().await
        {
            return Err(self.explain(name, error).await);
        }
        loop {
            let all = services::list(&self.engine.client, name).await?;
            for service in &all {
                if let Some(trouble) = service.trouble(&self.engine.client).await? {
                    return Err(EngineError::Refused(trouble));
                }
            }
            if !all.iter().any(Service::is_starting) {
                return Ok(());
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn protect(&self, spec: &ContainerSpec, firewall: &Firewall) -> Result<(), EngineError> {
        self.protect_services(spec, firewall).await
    }

    async fn failures(&self, name: &str) -> Result<Vec<String>, EngineError> {
        let all = services::list(&self.engine.client, name).await?;
        let sidecars = all.iter().filter(|service| service.name != MAIN);
        Ok(sidecars.filter_map(Service::failure).collect())
    }

    async fn run_hook(
        &self,
        name: &str,
        service: &str,
        hook: &CollectHook,
        output: Sink<'_>,
    ) -> Result<Exit, GuestError> {
        let service = self.service(name, service).await?;
        service.run(&self.engine.client, hook, output).await
    }

    async fn download(
        &self,
        name: &str,
        service: &str,
        source: &str,
        destination: &Path,
        how: Download<'_>,
    ) -> Result<Downloaded, GuestError> {
        let service = self.service(name, service).await?;
        service
            .download(&self.engine.client, source, destination, how)
            .await
    }
}
