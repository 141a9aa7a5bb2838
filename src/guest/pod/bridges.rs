//! The networks of a compose file, inside one pod.
//!
//! Each is a bridge in the pod's own network namespace, where `main` lives. Each sidecar moves to a
//! namespace of its own, with an interface on each of its networks. So it has its own ports and
//! loopback, and what it sends to the outside passes the pod's firewall.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::time::SystemTime;

use super::{names, network};
use crate::net::links::{LOOPBACK, Links};
use crate::net::nft::Field::{Meta, Network, Transport};
use crate::net::nft::{self, Field, Hook, TCP, Table, UDP};
use crate::wire::pod::{
    MAIN_HOST, Membership, NETWORK_SETTINGS, PodNetwork, SERVICE_RANGE, service_address,
};
use crate::{Result, gate, sys};

/// How the names of these interfaces begin, in the pod's namespace.
pub const NAME_START: &str = "bench";
const PREFIX: u8 = 24;
const MULTICAST: (Ipv4Addr, u8) = (Ipv4Addr::new(224, 0, 0, 0), 4);

const CAME_IN_BY: Field = Meta(4);
const GOES_OUT_BY: Field = Meta(5);
const FAMILY: Field = Meta(15);
const PROTOCOL: Field = Meta(16);
const SOURCE: Field = Network(12);
const DESTINATION: Field = Network(16);

/// That of a network's bridge, and of a sidecar's interface on it.
fn index_of(network: usize) -> u32 {
    1000 + network as u32
}

/// With a larger one than the pod's, a sidecar would ask for packets that cannot reach it.
fn mtu() -> Result<u32> {
    const ETHERNET: u32 = 1500;
    let uplinks = network::open_interfaces()?.into_iter();
    Ok(uplinks.map(|it| it.mtu).fold(ETHERNET, u32::min))
}

fn is_on(side: Field, network: usize) -> Vec<u8> {
    side.is(&index_of(network).to_ne_bytes())
}

fn hook(kind: &str, number: i32, priority: i32) -> Option<Hook<'_>> {
    Some(Hook {
        kind,
        number,
        priority,
        device: None,
    })
}

/// For the init container, once the pod is closed or has its firewall. `networks` are as `main` sees them.
pub fn build(networks: &[Membership]) -> Result<()> {
    const POSTROUTING: i32 = 4;
    filter(networks).install()?;
    names::redirect()?;
    let (mut links, uplinks) = (Links::default(), network::open_interfaces()?);
    for (network, it) in networks.iter().enumerate() {
        let (index, mac) = (index_of(network), [2, 0, 0, 0, network as u8, MAIN_HOST]);
        links.add_bridge(index, &format!("{NAME_START}{network}"), mac, mtu()?);
        links.add_address(index, service_address(network, MAIN_HOST), PREFIX);
        if it.leads_out && !uplinks.is_empty() {
            links.forward_from(index);
        }
    }
    if let Some(first) = networks.iter().position(|it| it.is_member) {
        let own = service_address(first, MAIN_HOST);
        links.add_route(MULTICAST, index_of(first), own);
    }
    let mut rules = Vec::new();
    for network::Uplink { index, .. } in uplinks {
        links.forward_from(index);
        let leaves = GOES_OUT_BY.is(&index.to_ne_bytes());
        rules.push([leaves, SOURCE.is(&SERVICE_RANGE), nft::masquerade()].concat());
    }
    let mut table = Table::new(nft::IPV4);
    table.add_chain("sidecars", hook("nat", POSTROUTING, 100), &rules);
    table.install()?;
    Ok(links.send()?)
}

/// Keeps the networks apart from each other, and `main` from those that it is not on.
fn filter(networks: &[Membership]) -> Table {
    const INPUT: i32 = 1;
    const FORWARD: i32 = 2;
    const OUTPUT: i32 = 3;
    let (is_v4, accept, discard) = (FAMILY.is(&[nft::IPV4]), nft::accept(), nft::discard());
    let is_inner = [is_v4.clone(), DESTINATION.is(&SERVICE_RANGE)].concat();
    let (mut input, mut output, mut forward, mut passing) = (vec![], vec![], vec![], vec![]);
    for (network, it) in networks.iter().enumerate() {
        let (from, to) = (is_on(CAME_IN_BY, network), is_on(GOES_OUT_BY, network));
        // With br_netfilter, what only crosses a bridge comes by here too.
        forward.push([&from[..], &to, &accept].concat());
        forward.push([&from[..], &is_inner, &discard].concat());
        if it.leads_out {
            let is_own = SOURCE.is(&service_address(network, 0).octets()[..3]);
            passing.push([&from[..], &is_v4, &is_own, &accept].concat());
            passing.push([&to[..], &is_inner, &accept].concat());
        }
        if !it.is_member {
            input.push([&from[..], &discard].concat());
            output.extend(refuse_openings(&to));
        }
    }
    if !Membership::has_way_out(networks) {
        let is_loopback = [is_v4.clone(), DESTINATION.is(&[127])].concat();
        let stays = GOES_OUT_BY.is(&LOOPBACK.to_ne_bytes());
        // Under network rules, IPv4 that is meant for the outside goes by loopback too.
        let stays = [FAMILY.is_not(&[nft::IPV4]), stays].concat();
        output.extend([is_loopback, is_inner, stays].map(|it| [it, nft::accept()].concat()));
        output.extend(refuse_openings(&[]));
    }
    forward.extend(passing.into_iter().chain([discard]));
    let mut table = Table::new(nft::IPV4_AND_IPV6);
    for (name, number, rules) in [
        ("to-main", INPUT, input),
        ("between", FORWARD, forward),
        ("from-main", OUTPUT, output),
    ] {
        // Before the gate's redirection.
        table.add_chain(name, hook("filter", number, -120), &rules);
    }
    table
}

/// What the kernel sends on behalf of the sidecars still passes, such as "fragmentation needed".
fn refuse_openings(condition: &[u8]) -> [Vec<u8>; 3] {
    const ICMP: u8 = 1;
    const ECHO: u8 = 8;
    const SYN: u8 = 0x02;
    const ACK: u8 = 0x10;
    let is_opening = Transport(13).has_bits(&[SYN | ACK], &[SYN]);
    [
        (TCP, is_opening, nft::reset_connection()),
        (UDP, Vec::new(), nft::discard()),
        (ICMP, Transport(0).is(&[ECHO]), nft::discard()),
    ]
    .map(|(protocol, test, verdict)| {
        [condition, &PROTOCOL.is(&[protocol]), &test, &verdict].concat()
    })
}

/// For the guest of a sidecar, before anything else. It ends by giving up the right to do this.
pub fn join(outside: PodNetwork, hostname: &str, host: u8, networks: &[Membership]) -> Result<()> {
    const CAP_NET_ADMIN: u32 = 12;
    const CAP_SYS_ADMIN: u32 = 21;
    let (pods, mtu) = (File::open("/proc/self/ns/net")?, mtu()?);
    sys::namespaces::leave_pod(hostname)?;
    fs::write("/etc/hostname", format!("{hostname}\n"))?;
    let own = File::open("/proc/self/ns/net")?;

    let (mut inside, mut at_bridges) = (Links::default(), Links::default());
    inside.set_up(LOOPBACK, true);
    // The interfaces of a container that has died stay for a moment.
    let life = SystemTime::UNIX_EPOCH.elapsed()?.as_secs() % 1000;
    let joined = Vec::from_iter((0..networks.len()).filter(|it| networks[*it].is_member));
    for (number, &network) in joined.iter().enumerate() {
        let (index, address) = (index_of(network), service_address(network, host));
        let far_name = format!("{NAME_START}{network}-{host}-{life}");
        inside.add_veth(index, &format!("eth{number}"), &far_name, &pods, mtu);
        inside.add_address(index, address, PREFIX);
        if number == 0 {
            inside.add_route(MULTICAST, index, address);
        }
        at_bridges.join_bridge(&far_name, index);
    }
    let way_out = joined.iter().find(|it| networks[**it].leads_out);
    if let (PodNetwork::Open, Some(network)) = (outside, way_out) {
        inside.add_default_route(service_address(*network, MAIN_HOST));
    }
    inside.send()?;
    sys::mounts::join(&pods)?;
    at_bridges.send()?;
    sys::mounts::join(&own)?;

    if outside == PodNetwork::Gated {
        gate::redirect_for_pod()?;
    }
    names::redirect()?;
    // AppArmor may forbid it. A service that needs it then fails as it starts.
    if let Ok(proc) = sys::namespaces::open_proc() {
        for (name, value) in NETWORK_SETTINGS {
            let (fd, name) = (proc.as_raw_fd(), name.replace('.', "/"));
            let _ = fs::write(format!("/proc/self/fd/{fd}/sys/{name}"), value);
        }
    }
    sys::namespaces::forbid_more()?;
    let spent = 1 << CAP_NET_ADMIN | 1 << CAP_SYS_ADMIN;
    Ok(sys::privileges::limit(spent, None, || Ok(()))?)
}
