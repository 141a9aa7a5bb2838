//! Finds the addresses of the engine's machine, and gives a stack's services their firewalls.

use std::fs;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use bollard::models::{ContainerInspectResponse, HostConfig};
use futures_util::future::join_all;
use tokio::net::UnixStream;

use super::engine::failure;
use super::helper::{self, HelperExit};
use super::{Docker, STACK_LABEL, container, guest_program};
use crate::policy::network::{Host, Named, names_a_mirror};
use crate::sandbox::stream::{Firewall, WAY_OUT};
use crate::sandbox::{ContainerSpec, EngineError, GUEST_PATH};

/// The programs at the other end of a socket that are in the engine's network namespace. Any other
/// passes calls on to an engine elsewhere, as Docker Desktop's and ssh do.
const ENGINE_PROGRAMS: [&str; 3] = ["dockerd", "podman", "systemd"];
const HELPER_TIMEOUT: Duration = Duration::from_secs(300);

impl Docker {
    pub(super) async fn find_machine(&self, spec: &ContainerSpec) -> Vec<IpAddr> {
        let mut all = match self.read_machine().await {
            Some(read) => read,
            None => {
                let asked = self.addresses.get_or_try_init(|| self.ask_machine(spec));
                asked.await.cloned().unwrap_or_default()
            }
        };
        if self.engine.info.is_local {
            // Those of a rootless engine, or of one in a virtual machine, are not among its own.
            all.extend(addresses_of("self").unwrap_or_default());
        }
        all.sort();
        all.dedup();
        all
    }

    /// Takes no container, so it is done anew for each trial.
    async fn read_machine(&self) -> Option<Vec<IpAddr>> {
        let socket = self.engine.info.address.strip_prefix("unix://")?;
        let peer = UnixStream::connect(socket).await.ok()?.peer_cred().ok()?;
        let pid = peer.pid()?.to_string();
        let program = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
        (ENGINE_PROGRAMS.contains(&program.trim())).then(|| addresses_of(&pid))?
    }

    /// An engine that forbids the host's network is asked only once.
    async fn ask_machine(&self, spec: &ContainerSpec) -> Result<Vec<IpAddr>, EngineError> {
        let arguments = vec!["addresses".to_owned()];
        match self.run_helper(spec, "host".into(), arguments).await {
            Ok(said) => Ok(said.lines().filter_map(|it| it.parse().ok()).collect()),
            Err(EngineError::Refused(_)) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn protect_services(
        &self,
        spec: &ContainerSpec,
        firewall: &Firewall,
    ) -> Result<(), EngineError> {
        let client = &self.engine.client;
        let failed = |error| failure("look at the services", error);
        let label = vec![format!("{STACK_LABEL}={}", spec.name)];
        let (mut firewall, mut services) = (firewall.clone(), Vec::new());
        for listed in container::list(client, label).await.map_err(failed)? {
            let id = listed.id.unwrap_or_default();
            let found = container::inspect(client, &id, None)
                .await
                .map_err(failed)?;
            add_networks(&found, &mut firewall);
            services.extend(can_have_firewall(&found).then_some((id, found)));
        }
        let installs = services.iter().map(|(id, found)| {
            let mut firewall = firewall.clone();
            firewall.named.extend(named_by(found));
            async move {
                let arguments = ["firewall".to_owned()].into_iter();
                let arguments = arguments.chain(firewall.arguments()).collect();
                let network = format!("container:{id}");
                let outcome = match self.run_helper(spec, network, arguments).await {
                    Ok(said) if said.is_empty() => Err(EngineError::Unavailable(format!(
                        "the container that gives a service its firewall ended early. {WAY_OUT}"
                    ))),
                    other => other.map(drop),
                };
                // A service may have done its work and ended meanwhile.
                match outcome.is_err() && !self.containers.is_running(id).await? {
                    true => Ok(()),
                    false => outcome,
                }
            }
        });
        join_all(installs).await.into_iter().collect()
    }

    /// Runs the guest once in another's network namespace, and returns what it printed.
    async fn run_helper(
        &self,
        spec: &ContainerSpec,
        network: String,
        arguments: Vec<String>,
    ) -> Result<String, EngineError> {
        let is_host = network == "host";
        let mount = self
            .containers
            .guest_mount(guest_program::MOUNT_POINT, spec);
        let host = HostConfig {
            mounts: Some(vec![mount.await?]),
            network_mode: Some(network),
            userns_mode: is_host.then(|| "host".to_owned()),
            cap_add: (!is_host).then(|| vec!["NET_ADMIN".to_owned()]),
            ..Default::default()
        };
        let config = container::guest_config(spec, GUEST_PATH, arguments, host);
        match helper::run(&self.engine.client, spec, config, HELPER_TIMEOUT).await? {
            HelperExit::Ended { stdout, stderr, .. } if stderr.is_empty() => Ok(stdout),
            HelperExit::Ended { stderr, .. } => Err(EngineError::Refused(stderr.trim().into())),
            HelperExit::NotStarted(error) => {
                Err(failure("run a container for the firewall", error))
            }
            HelperExit::TimedOut => Err(EngineError::Unavailable(
                "a container for the firewall hangs".into(),
            )),
        }
    }
}

/// Not one in the namespace of the host or of another service, nor one that was given the right to
/// change its own rules.
fn can_have_firewall(service: &ContainerInspectResponse) -> bool {
    let config = service.host_config.clone().unwrap_or_default();
    let mode = config.network_mode.unwrap_or_default();
    let is_admin = |it: &String| ["ALL", "NET_ADMIN"].iter().any(|name| it.ends_with(name));
    (service.state.as_ref()).is_some_and(|state| state.running == Some(true))
        && !(["host", "none"].contains(&mode.as_str()) || mode.contains(':'))
        && config.privileged != Some(true)
        && !config.cap_add.iter().flatten().any(is_admin)
}

/// The default network is shared with other trials, so only the service's own address there is a peer.
fn add_networks(service: &ContainerInspectResponse, firewall: &mut Firewall) {
    let networks = (service.network_settings.iter()).flat_map(|it| it.networks.iter().flatten());
    let given = |text: &Option<String>| text.clone().filter(|it| !it.is_empty());
    for (name, end) in networks {
        let is_shared = ["bridge", "podman"].contains(&name.as_str());
        let v4 = (&end.ip_address, end.ip_prefix_len, &end.gateway);
        let v6 = (
            &end.global_ipv6_address,
            end.global_ipv6_prefix_len,
            &end.ipv6_gateway,
        );
        for (address, prefix, gateway) in [v4, v6] {
            firewall.machine.extend(given(gateway));
            firewall.peers.extend(given(address).map(
                |address| match prefix.filter(|_| !is_shared) {
                    Some(prefix) => format!("{address}/{prefix}"),
                    None => address,
                },
            ));
        }
    }
}

/// Its `extra_hosts`, and the proxies and mirrors in its variables.
fn named_by(service: &ContainerInspectResponse) -> Vec<(String, Option<u16>)> {
    let extra = (service.host_config.iter()).flat_map(|it| it.extra_hosts.iter().flatten());
    let extra = extra.filter_map(|entry| Host::parse(entry.split([':', '=']).next()?));
    let mut named = Vec::from_iter(extra.map(|host| (host.bare(), None)));
    let variables = (service.config.iter()).flat_map(|it| it.env.iter().flatten());
    let variables = variables.filter_map(|pair| pair.split_once('='));
    for (name, value) in variables.filter(|(name, _)| names_a_mirror(name)) {
        named.extend(
            Named::in_variable(name, value)
                .iter()
                .flat_map(Named::openings),
        );
    }
    named
}

/// Those of the network namespace of a process on Linux, without loopback.
fn addresses_of(pid: &str) -> Option<Vec<IpAddr>> {
    let read = |name| fs::read_to_string(format!("/proc/{pid}/net/{name}")).ok();
    let (routes, v6) = (read("fib_trie")?, read("if_inet6").unwrap_or_default());
    let (mut all, mut leaf) = (Vec::<IpAddr>::new(), None);
    for line in routes.lines().map(str::trim) {
        match line.strip_prefix("|-- ") {
            Some(address) => leaf = address.parse().ok(),
            None => all.extend(leaf.filter(|_: &IpAddr| line == "/32 host LOCAL")),
        }
    }
    let bits = (v6.lines()).filter_map(|line| u128::from_str_radix(line.get(..32)?, 16).ok());
    let v6 = bits.map(Ipv6Addr::from_bits);
    all.extend(v6.filter(|it| !it.is_unicast_link_local()).map(IpAddr::V6));
    all.retain(|address| !address.is_loopback());
    Some(all)
}
