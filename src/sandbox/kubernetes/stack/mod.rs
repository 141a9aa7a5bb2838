//! A container with sidecars, as one pod. Each service is a container with a guest of its own.

mod manifest;
mod mounts;
mod networks;
mod service;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufWriter};
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tempfile::{NamedTempFile, TempPath};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Kubernetes;
use super::manifest::hostname;
use super::programs::Hashing;
use crate::policy::network::{Named, names_a_mirror};
use crate::sandbox::stack::files::Files;
use crate::sandbox::stack::{awaits_health_of_main, ended};
use crate::sandbox::stream::pod::{FILES_DIR, Membership, SERVICE_RANGE};
use crate::sandbox::stream::{
    Command, Download, Downloaded, Exit, Firewall, GateSetup, Guest, GuestError, Output, Program,
    Sink, Upload,
};
use crate::sandbox::{
    ContainerSpec, EngineError, Fate, Network, Payload, PodFault, Sidecars, Stack,
};
use crate::task::CollectHook;
use crate::task::compose::{MAIN, Project, entries};
use crate::tree::{Content, Entry};
use manifest::{Services, Sidecar, add_services, container_name};
use networks::{Networks, extra_hosts};
use service::{Service, State, States, empty_tmpfs};
use settings::{Healthcheck, command_line};

/// By the name of their main container.
#[derive(Default)]
pub struct Stacks(Mutex<HashMap<String, Arc<Running>>>);

/// Dropping it ends the sidecars' streams.
struct Running {
    job_id: String,
    services: BTreeMap<String, Arc<Service>>,
    /// Each sidecar's, in the pod.
    containers: BTreeMap<String, String>,
    states: watch::Sender<States>,
    /// Until it is launched.
    main: Mutex<Option<Guest>>,
    /// For each guest that `main` will have.
    hosts_of_main: Vec<(String, String)>,
    tasks: Mutex<JoinSet<()>>,
}

impl Stacks {
    fn get(&self, name: &str) -> Result<Arc<Running>, EngineError> {
        let gone = || EngineError::Unavailable("the services are gone".into());
        self.0.lock().get(name).cloned().ok_or_else(gone)
    }

    fn service(&self, name: &str, service: &str) -> Result<Arc<Service>, GuestError> {
        let running = self
            .get(name)
            .map_err(|it| GuestError::Lost(it.to_string()))?;
        let gone = || GuestError::Refused(format!("the service {service} has no container"));
        running.services.get(service).cloned().ok_or_else(gone)
    }

    /// For a `main` that has started again.
    pub async fn restore_main(&self, name: &str, guest: &Guest) -> Result<(), EngineError> {
        let Ok(running) = self.get(name) else {
            return Ok(());
        };
        let served = guest.serve_names(running.hosts_of_main.clone()).await;
        let emptied = empty_tmpfs(guest, &running.services[MAIN].settings).await;
        served.and(emptied).map_err(GuestError::at_greeting)
    }

    pub fn forget(&self, name: &str) {
        self.0.lock().remove(name);
    }

    pub fn forget_job(&self, job_id: &str) {
        self.0.lock().retain(|_, it| it.job_id != job_id);
    }
}

/// The compose file with the task's files at their places in the pod, and those files.
fn place_files(project: &Project) -> (Value, Files) {
    let mut model = project.model.clone();
    for section in ["secrets", "configs"] {
        // Those of a build must not go to the registry.
        if let Some(Value::Object(table)) = model.get_mut(section) {
            table.retain(|name, _| project.is_mounted(section, name));
        }
    }
    let files = Files::find(&mut model, project);
    files.mount_from(&mut model, FILES_DIR);
    (model, files)
}

/// The archive lasts as long as the path does.
fn pack(files: &Files) -> io::Result<(Payload, TempPath)> {
    let (file, path) = NamedTempFile::with_prefix("bench-files-")?.into_parts();
    let mut out = Hashing::new(BufWriter::new(file));
    files.pack(&mut out)?;
    let payload = Payload {
        name: FILES_DIR.to_owned(),
        digest: hex::encode(Sha256::finalize(out.hash)),
        files: Vec::new(),
        archive: Some(path.to_path_buf()),
        mount_at: None,
    };
    Ok((payload, path))
}

/// One firewall serves the whole pod, so it is open for what any service names.
fn open_for_services(firewall: &mut Firewall, stack: &Stack) {
    let [first, second] = SERVICE_RANGE;
    firewall.peers.push(format!("{first}.{second}.0.0/16"));
    let extra = entries(&stack.project.model["services"]).flat_map(|(_, it)| extra_hosts(it));
    (firewall.named).extend(extra.map(|(_, address)| (address, None)));
    let variables = stack.images.values().flat_map(|image| &image.env);
    let variables = variables.filter_map(|pair| pair.split_once('='));
    for (name, value) in variables.filter(|(name, _)| names_a_mirror(name)) {
        let named = Named::in_variable(name, value);
        (firewall.named).extend(named.iter().flat_map(Named::openings));
    }
}

fn sidecar_spec(
    main: &ContainerSpec,
    stack: &Stack,
    networks: &Networks,
    name: &str,
) -> ContainerSpec {
    let mut image = stack.images[name].clone();
    image.take_settings(stack.project.service(name));
    let network = match main.network {
        _ if !Membership::has_way_out(&networks.memberships(name)) => Network::None,
        Network::None => Network::None,
        Network::Gate(_) => Network::Gate(GateSetup {
            trust: None,
            has_peers: false,
        }),
        _ => Network::Bridge,
    };
    ContainerSpec {
        image,
        network,
        cpus: stack.project.cpus(name),
        memory_mb: stack.project.memory_mb(name),
        gpus: 0,
        env: BTreeMap::new(),
        workdir: None,
        payloads: Vec::new(),
        ..main.clone()
    }
}

/// Gives a guest its peers' names, and the secrets and configs that are no files of the task.
async fn equip(
    guest: &Guest,
    project: &Project,
    networks: &Networks<'_>,
    name: &str,
) -> Result<(), GuestError> {
    guest.serve_names(networks.hosts(name)).await?;
    for (section, source, target) in mounts::secrets_and_configs(project.service(name)) {
        let text = match section {
            "secrets" => project.secrets.get(source).map(String::as_str),
            _ => project.model[section][source]["content"].as_str(),
        };
        let entry = text.map(|text| Entry {
            path: target.trim_start_matches('/').into(),
            mode: 0o444,
            content: Content::Bytes(text.into()),
        });
        if let Some(entry) = entry {
            guest.upload("/", &[entry], Upload::default()).await?;
        }
    }
    Ok(())
}

impl Kubernetes {
    async fn create_with_services(
        &self,
        spec: &ContainerSpec,
        stack: &Stack,
        networks: &Networks<'_>,
        sidecars: &[Sidecar],
    ) -> Result<(), EngineError> {
        let (model, files) = place_files(&stack.project);
        let packing = move || (!files.is_empty()).then(|| pack(&files)).transpose();
        let packed = tokio::task::spawn_blocking(packing).await;
        let packed = packed
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| {
                EngineError::Unavailable(format!("cannot pack the task's files: {error}"))
            })?;
        let payloads = Vec::from_iter(packed.iter().map(|(payload, _)| payload.clone()));
        let mut main = spec.clone();
        if let Network::Firewall(firewall) = &mut main.network {
            open_for_services(firewall, stack);
        }
        let services = Services {
            model: &model,
            networks,
            main: &main,
            sidecars,
            files_image: self.programs_image(&payloads).await?,
        };
        let mut pod = self.describe(&main, networks.hostname(MAIN)).await?;
        add_services(&mut pod, &services, &self.options);
        let created = self
            .pods
            .create(&spec.name, &super::manifest::typed(pod)?)
            .await;
        created.map_err(|error| match error {
            EngineError::Pod(PodFault::Refused, text) => {
                let hint = "A task with a compose file needs the level `privileged` in any case.";
                EngineError::Pod(PodFault::Refused, format!("{text}\n  {hint}"))
            }
            error => error,
        })
    }

    /// A sentence about a sidecar whose stream has ended, unless that was the cluster's doing.
    async fn loss(
        &self,
        name: &str,
        running: &Running,
        service: &str,
    ) -> Result<String, EngineError> {
        let container = running.containers.get(service).map_or(MAIN, String::as_str);
        match self.pods.fate_of(name, container).await {
            Ok(Fate::Exited { code, memory_kill }) => {
                Ok(ended(service, code, memory_kill.is_some()))
            }
            Err(EngineError::Pod(PodFault::Severed, why)) => {
                Ok(format!("the service {service} is lost: {why}"))
            }
            Err(fault) => Err(fault),
            Ok(_) => Err(EngineError::Unavailable(format!(
                "lost the stream of the service {service}"
            ))),
        }
    }

    /// Waits until `is_ready` holds, or fails with all that has gone wrong by then.
    async fn await_states(
        &self,
        name: &str,
        is_ready: impl Fn(&States) -> bool + Send + Sync,
        gives_up: impl Fn(&str, &State) -> bool + Send + Sync,
    ) -> Result<(), EngineError> {
        let running = self.stacks.get(name)?;
        let has_failed = |all: &States| all.iter().any(|(service, it)| gives_up(service, it));
        let mut changes = running.states.subscribe();
        let states = loop {
            let states = changes.borrow_and_update().clone();
            if has_failed(&states) {
                break states;
            } else if is_ready(&states) {
                return Ok(());
            }
            // `running` holds the sender.
            let _ = changes.changed().await;
        };
        let mut troubles = Vec::new();
        for (service, state) in &states {
            troubles.extend(match state {
                State::Lost => Some(self.loss(name, &running, service).await?),
                _ => running.services[service].trouble(state),
            });
        }
        Err(EngineError::Refused(troubles.join("\n")))
    }
}

#[async_trait]
impl Sidecars for Kubernetes {
    fn main_guards_itself(&self) -> bool {
        true
    }

    async fn prepare(
        &self,
        spec: &ContainerSpec,
        stack: &Stack,
    ) -> Result<Vec<Guest>, EngineError> {
        let project = &*stack.project;
        if let Some(obstacle) = project.obstacles_to_one_pod().first() {
            return Err(EngineError::Refused(obstacle.to_string()));
        }
        let is_confined = stack.outside != Network::Bridge;
        let networks = Networks::new(&project.model, is_confined, &hostname(&spec.name));
        let sidecar = |(index, name): (usize, &String)| Sidecar {
            service: name.clone(),
            container: container_name(index, name),
            reference: self.images.published(&stack.images[name]).reference,
            spec: sidecar_spec(spec, stack, &networks, name),
        };
        let sidecars = Vec::from_iter(project.sidecars().enumerate().map(sidecar));
        (self.create_with_services(spec, stack, &networks, &sidecars)).await?;

        let main = self.pods.start(spec).await?;
        let joining = Vec::from_iter(
            sidecars
                .iter()
                .map(|it| self.pods.join(&it.spec, &it.container)),
        );
        let guests = try_join_all(joining).await?;
        let mut members = vec![(MAIN, spec, main.borrowed())];
        let mut gates = Vec::new();
        for (sidecar, guest) in sidecars.iter().zip(guests) {
            gates.extend(sidecar.spec.network.has_gate().then(|| guest.borrowed()));
            members.push((&sidecar.service, &sidecar.spec, guest));
        }

        let waiting = members
            .iter()
            .map(|(name, ..)| ((*name).to_owned(), State::Waiting));
        let states = watch::Sender::new(States::from_iter(waiting));
        let mut services = BTreeMap::new();
        for (name, spec, guest) in members {
            let equipped = equip(&guest, project, &networks, name).await;
            equipped.map_err(GuestError::at_greeting)?;
            let (settings, published) = (project.service(name), self.images.published(&spec.image));
            let given = &settings["healthcheck"];
            let is_checked =
                name != MAIN || !given.is_null() || awaits_health_of_main(&project.model);
            let service = Service {
                name: name.to_owned(),
                settings: settings.clone(),
                guest,
                argv: match name {
                    MAIN => Vec::new(),
                    _ => command_line(settings, &spec.image, &published.command),
                },
                check: Healthcheck::of(given, &published.healthcheck).filter(|_| is_checked),
                output: Default::default(),
                states: states.clone(),
            };
            services.insert(name.to_owned(), Arc::new(service));
        }
        let containers = sidecars
            .iter()
            .map(|it| (it.service.clone(), it.container.clone()));
        let running = Running {
            job_id: spec.job_id.clone(),
            services,
            containers: containers.collect(),
            states,
            main: Mutex::new(Some(main)),
            hosts_of_main: networks.hosts(MAIN),
            tasks: Mutex::default(),
        };
        (self.stacks.0.lock()).insert(spec.name.clone(), Arc::new(running));
        Ok(gates)
    }

    async fn launch(&self, spec: &ContainerSpec) -> Result<Guest, EngineError> {
        let running = self.stacks.get(&spec.name)?;
        for service in running.services.values() {
            running.tasks.lock().spawn(service.clone().run());
        }
        let has_its_turn = |all: &States| all[MAIN] != State::Waiting;
        let gives_up =
            |service: &str, state: &State| service == MAIN && state.meets("") == Some(false);
        (self.await_states(&spec.name, has_its_turn, gives_up)).await?;
        let main = running.main.lock().take();
        main.ok_or_else(|| EngineError::Unavailable("the services run already".into()))
    }

    async fn await_ready(&self, name: &str) -> Result<(), EngineError> {
        let is_ready = |all: &States| {
            !all.values()
                .any(|it| matches!(it, State::Waiting | State::Restarting | State::Checking))
        };
        let gives_up = |service: &str, state: &State| {
            *state == State::Lost || state.trouble(service).is_some()
        };
        self.await_states(name, is_ready, gives_up).await
    }

    /// The pod has had its firewall since before any service started.
    async fn protect(&self, _: &ContainerSpec, _: &Firewall) -> Result<(), EngineError> {
        Ok(())
    }

    async fn failures(&self, name: &str) -> Result<Vec<String>, EngineError> {
        let running = self.stacks.get(name)?;
        let mut failures = Vec::new();
        for service in running.containers.keys() {
            // A stream that has just broken shows in no state yet.
            let has_answered = running.services[service].guest.memory_kills().await.is_ok();
            let state = running.states.borrow()[service].clone();
            failures.extend(match state {
                State::Ended { .. } => state.failure(service),
                State::NotStarted(_) => state.trouble(service),
                _ if has_answered => None,
                _ => Some(self.loss(name, &running, service).await?),
            });
        }
        Ok(failures)
    }

    async fn run_hook(
        &self,
        name: &str,
        service: &str,
        hook: &CollectHook,
        output: Sink<'_>,
    ) -> Result<Exit, GuestError> {
        let found = self.stacks.service(name, service)?;
        if matches!(found.states.borrow()[service], State::Ended { .. }) {
            return Err(GuestError::Refused(format!(
                "the service {service} has ended"
            )));
        }
        let argv = vec!["sh".into(), "-c".into(), hook.command.clone()];
        let command = Command {
            user: hook.user.clone(),
            deadline: Some(hook.timeout),
            ..Command::new(Program::Argv(argv))
        };
        let never = CancellationToken::new();
        (found.guest.run(&command, Output::Merged(output), &never)).await
    }

    async fn download(
        &self,
        name: &str,
        service: &str,
        source: &str,
        destination: &Path,
        how: Download<'_>,
    ) -> Result<Downloaded, GuestError> {
        let found = self.stacks.service(name, service)?;
        let source = format!("/{}", source.trim_start_matches('/'));
        (found.guest.download_artifact(&source, destination, how)).await
    }
}
