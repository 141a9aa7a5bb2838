//! Gives a pod its firewall, or leaves it with loopback alone, as a container with no network has.

use std::fs;
use std::path::Path;

use super::bridges;
use crate::net::links::Links;
use crate::net::{Resolver, firewall};
use crate::wire::firewall::Firewall;
use crate::wire::pod::PodNetwork;
use crate::{Result, executor, gate};

fn own_name() -> Result<String> {
    let name = fs::read_to_string("/proc/sys/kernel/hostname")?;
    Ok(name.trim().to_owned())
}

pub struct Uplink {
    pub index: u32,
    pub mtu: u32,
}

/// The interfaces that are up and lead out of the pod.
pub fn open_interfaces() -> Result<Vec<Uplink>> {
    const UP: u32 = 0x1;
    const LOOPBACK: u32 = 0x8;
    let mut open = Vec::new();
    for entry in fs::read_dir("/sys/class/net")? {
        let entry = entry?;
        let (dir, name) = (entry.path(), entry.file_name());
        if !dir.is_dir() || name.to_string_lossy().starts_with(bridges::NAME_START) {
            continue;
        }
        let read = |name| fs::read_to_string(Path::new(&dir).join(name));
        let flags = u32::from_str_radix(read("flags")?.trim().trim_start_matches("0x"), 16)?;
        if flags & (UP | LOOPBACK) == UP {
            open.push(Uplink {
                index: read("ifindex")?.trim().parse()?,
                mtu: read("mtu")?.trim().parse()?,
            });
        }
    }
    Ok(open)
}

/// A pod that was put on its node's network has the node's name, and would take the node down.
pub fn check_own(hostname: &str) -> Result<()> {
    if own_name()? != hostname {
        return Err("the pod has no network of its own".into());
    }
    Ok(())
}

pub fn protect(firewall: &Firewall, hostname: &str) -> Result<()> {
    check_own(hostname)?;
    executor::run(firewall::install_in_pod(firewall, &Resolver::read())).map(drop)
}

pub fn close(network: PodNetwork, hostname: &str) -> Result<()> {
    check_own(hostname)?;
    let mut links = Links::default();
    for Uplink { index, .. } in open_interfaces()? {
        links.set_up(index, false);
    }
    links.send()?;
    if network == PodNetwork::Gated {
        gate::redirect_for_pod()?;
    }
    Ok(())
}

pub fn check_closed() -> Result<()> {
    if !open_interfaces()?.is_empty() {
        return Err("the pod's network was closed, and something has opened it again".into());
    }
    Ok(())
}

/// The kubelet gives the pod's name the address of an interface that is down.
pub fn name_loopback() -> Result<()> {
    let (name, hosts) = (own_name()?, fs::read_to_string("/etc/hosts")?);
    let others = hosts.lines().filter(|line| !line.contains(&name));
    let others: String = others.flat_map(|line| [line, "\n"]).collect();
    fs::write("/etc/hosts", format!("{others}127.0.0.1\t{name}\n"))?;
    Ok(())
}
