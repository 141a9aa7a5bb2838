//! What the guest does on Kubernetes that a Docker engine would do for it.

pub mod bridges;
pub mod keeper;
pub mod names;
mod network;
pub mod tree;
pub mod volumes;

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::wire::firewall::Firewall;
use crate::wire::pod::{Membership, PROGRAMS_SOURCE, PROGRAMS_TARGET, PodNetwork};
use crate::{Result, executor};

/// Files are stamped by a clock that lags behind the one that programs read.
const CLOCK_LAG: Duration = Duration::from_millis(20);

/// What the guest of a pod's container is told when it starts.
#[derive(Clone, Copy)]
pub struct Pod {
    pub is_sidecar: bool,
    pub network: PodNetwork,
    pub max_processes: u64,
    /// Since the Unix epoch. The pod's own age would not do, since its image may be pulled later.
    pub started: Duration,
}

impl Pod {
    pub fn new(network: &str, max_processes: &str) -> Result<Self> {
        Ok(Self {
            is_sidecar: false,
            network: network.parse()?,
            max_processes: max_processes.parse()?,
            started: SystemTime::UNIX_EPOCH.elapsed()? - CLOCK_LAG,
        })
    }

    /// Makes the main container fit for commands. The connection has to stay open while the guest lives.
    pub async fn move_in(self) -> Result<keeper::Connection> {
        let connection = keeper::take_over().await;
        let connection =
            connection.map_err(|error| format!("cannot restore the container's files: {error}"))?;
        if self.network != PodNetwork::Open {
            network::check_closed()?;
            network::name_loopback()?;
        }
        Ok(connection)
    }
}

/// The work of the init container: it fills the pod's volumes and closes its network.
pub fn prepare(network: PodNetwork, hostname: &str, firewall: Option<&Firewall>) -> Result<()> {
    for entry in fs::read_dir(PROGRAMS_SOURCE)? {
        let name = entry?.file_name();
        let [from, to] = [PROGRAMS_SOURCE, PROGRAMS_TARGET].map(|dir| Path::new(dir).join(&name));
        executor::run(tree::mirror(&from, &to, &[]))?;
    }
    if network != PodNetwork::Open {
        network::close(network, hostname)
            .map_err(|error| format!("cannot close the pod's network: {error}"))?;
    }
    firewall.map_or(Ok(()), |firewall| network::protect(firewall, hostname))
}

/// The work of a second init container, in a pod with services: it makes their networks.
pub fn wire(hostname: &str, networks: &[Membership]) -> Result<()> {
    network::check_own(hostname)?;
    let built = bridges::build(networks);
    built.map_err(|error| format!("cannot make the services' networks: {error}").into())
}
