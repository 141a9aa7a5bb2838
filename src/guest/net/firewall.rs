//! Keeps a container on the engine's network from other trials, the engine's machine and link-local
//! addresses. The rules live in its own network namespace and keep no state.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;
use std::{fs, io};

use super::Resolver;
use super::calls::{self, Interface};
use super::nft::Field::{Link, Meta, Network, Transport};
use super::nft::{self, Hook, TCP, Table, UDP};
use super::range::{Range, octets};
use crate::wire::firewall::{Firewall, WAY_OUT};
use crate::{Result, gvisor, sys};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);
const DNS: u16 = 53;

/// After the link-local ranges come the metadata services of AWS, Azure and Alibaba outside them.
const LINK_LOCAL: [&str; 5] = [
    "169.254.0.0/16",
    "fe80::/10",
    "fd00:ec2::254",
    "168.63.129.16",
    "100.100.100.200",
];
/// Where trials with sidecars have their networks, and the machine an address in each.
const TRIAL_NETWORKS: &str = "198.19.0.0/16";
const MULTICAST: [&str; 3] = ["224.0.0.0/4", "255.255.255.255", "ff00::/8"];
/// Where clusters have their pods.
const PRIVATE: [&str; 5] = [
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "100.64.0.0/10",
    "fc00::/7",
];
const EVERYWHERE: [&str; 2] = ["0.0.0.0/0", "::/0"];

/// In the order in which they are looked at. What is in none of them is open.
struct Ranges {
    /// Each with its only port, if it has one.
    named: Vec<(Range, Option<u16>)>,
    machine: Vec<Range>,
    peers: Vec<Range>,
    neighbours: Vec<Range>,
    /// Other trials may be outside its subnet, on other nodes, and its sidecars' packets pass through.
    is_pod: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Source,
    Destination,
}

/// The two kinds of table tell IPv4 from IPv6 in different ways.
#[derive(Clone, Copy)]
enum Layer {
    Packets,
    Frames,
}

/// Says whether the rules also hold for packet sockets, which takes Linux 5.16.
pub async fn install(firewall: &Firewall, resolver: &Resolver) -> Result<bool> {
    install_rules(firewall, resolver, false).await
}

pub async fn install_in_pod(firewall: &Firewall, resolver: &Resolver) -> Result<bool> {
    install_rules(firewall, resolver, true).await
}

async fn install_rules(firewall: &Firewall, resolver: &Resolver, is_pod: bool) -> Result<bool> {
    let interfaces = calls::interfaces()?;
    let mut ranges = Ranges::gather(firewall, resolver, &interfaces).await;
    ranges.is_pod = is_pod;
    ranges.packet_rules(&interfaces).install().map_err(|error| {
        let error = gvisor::explain_nftables(error);
        format!(
            "cannot keep the container from other trials and the engine's machine: {error}. That \
             needs NET_ADMIN and a kernel with nftables (nf_tables, nft_reject_inet). {WAY_OUT}"
        )
    })?;
    let frames = ranges.frame_rules(&interfaces);
    Ok(frames.is_some_and(|table| table.install().is_ok()))
}

/// For the guest of a trial, before any other process starts. A pod has its rules already.
pub async fn enter(firewall: &Firewall, resolver: &Resolver, is_pod: bool) -> Result<()> {
    let cannot = |error: io::Error| format!("cannot give up a capability: {error}. {WAY_OUT}");
    let mut covers_raw_sockets = false;
    if !is_pod {
        covers_raw_sockets = install(firewall, resolver).await?;
        sys::renounce_net_admin().map_err(cannot)?;
    }
    if !covers_raw_sockets {
        sys::withhold_net_raw().map_err(cannot)?;
    }
    Ok(())
}

fn parsed(texts: &[impl AsRef<str>]) -> Vec<Range> {
    (texts.iter().filter_map(|it| Range::parse(it.as_ref()))).collect()
}

/// In a pod, the gateway need not lie in the subnet of an interface.
fn gateways() -> Vec<Range> {
    let routes = fs::read_to_string("/proc/net/route").unwrap_or_default();
    let gateway = |line: &str| {
        let bits = u32::from_str_radix(line.split_whitespace().nth(2)?, 16).ok()?;
        (bits != 0).then(|| IpAddr::from(Ipv4Addr::from(bits.to_ne_bytes())).into())
    };
    routes.lines().filter_map(gateway).collect()
}

impl Ranges {
    async fn gather(firewall: &Firewall, resolver: &Resolver, interfaces: &[Interface]) -> Self {
        let hosts = Vec::from_iter(firewall.named.iter().map(|(host, _)| host.as_str()));
        let found = resolver.look_up_all(&hosts, LOOKUP_TIMEOUT).await;
        let mut named = Vec::new();
        for ((host, port), addresses) in firewall.named.iter().zip(found) {
            let ranges = match Range::parse(host) {
                Some(range) => vec![range],
                None => addresses.into_iter().map(Range::from).collect(),
            };
            named.extend(ranges.into_iter().map(|range| (range, *port)));
        }
        let mut name_servers = Vec::from_iter(resolver.servers.iter().copied().map(Range::from));
        // The engine's own server asks others from this namespace, and does not say which.
        if resolver.servers.iter().any(IpAddr::is_loopback) {
            name_servers = parsed(&EVERYWHERE);
        }
        named.extend(name_servers.into_iter().map(|range| (range, Some(DNS))));
        let subnets = interfaces.iter().flat_map(|it| it.ranges.clone());
        Self {
            named,
            machine: [parsed(&firewall.machine), gateways(), parsed(&LINK_LOCAL)].concat(),
            peers: parsed(&firewall.peers),
            neighbours: subnets.chain(parsed(&[TRIAL_NETWORKS])).collect(),
            is_pod: false,
        }
    }

    fn outgoing(&self, layer: Layer, refuse: &[u8]) -> Vec<Vec<u8>> {
        let mut rules = vec![[layer.is_neighbour_discovery(), nft::accept()].concat()];
        for (range, port) in &self.named {
            let to = layer.is_in(Side::Destination, *range);
            let ways = port.map_or(vec![Vec::new()], |port| to_port(*range, port).into());
            rules.extend((ways.into_iter()).map(|way| [to.clone(), way, nft::accept()].concat()));
        }
        for (ranges, verdict) in [
            (&self.machine, refuse),
            (&self.peers, &nft::accept()),
            (&self.neighbours, refuse),
        ] {
            rules.extend(layer.decide(Side::Destination, ranges, verdict));
        }
        rules
    }

    fn packet_rules(&self, interfaces: &[Interface]) -> Table {
        const REFUSE: &str = "refuse";
        const SYN: u8 = 0x02;
        const ACK: u8 = 0x10;
        let (came_in_by, goes_out_by, protocol) = (Meta(4), Meta(5), Meta(16));
        let (layer, loopback) = (Layer::Packets, 1_u32.to_ne_bytes());
        let hook = |number| Hook {
            kind: "filter",
            number,
            priority: 0,
            device: None,
        };
        let mut table = Table::new(nft::IPV4_AND_IPV6);
        let reset = [protocol.is(&[TCP]), nft::reset_connection()].concat();
        table.add_chain(REFUSE, None, &[reset, nft::discard()]);

        let mut output = vec![[goes_out_by.is(&loopback), nft::accept()].concat()];
        // The container hears its own broadcasts, which go no further than the rules for frames.
        let own = Vec::from_iter(interfaces.iter().flat_map(|it| &it.ranges));
        let broadcast = Vec::from_iter(own.iter().filter_map(|it| it.broadcast()));
        output.extend(layer.decide(Side::Destination, &broadcast, &nft::accept()));
        output.extend(self.outgoing(layer, &nft::go_to(REFUSE)));
        table.add_chain("output", Some(hook(3)), &output);

        // Multicast from the container to itself comes in by the interface that it left by.
        let known = (own.iter().map(|it| it.address.into()))
            .chain(self.named.iter().map(|(range, _)| *range))
            .chain(self.peers.iter().copied());
        let known = Vec::from_iter(known.filter(|range: &Range| range.prefix > 0));
        let is_answer = [protocol.is(&[UDP]), Transport(0).is(&DNS.to_be_bytes())].concat();
        let is_opening = Transport(13).has_bits(&[SYN | ACK], &[SYN]);
        let mut input = vec![
            [came_in_by.is(&loopback), nft::accept()].concat(),
            [is_answer, nft::accept()].concat(),
        ];
        input.extend(layer.decide(Side::Source, &known, &nft::accept()));
        input.push([protocol.is(&[TCP]), is_opening, nft::go_to(REFUSE)].concat());
        let no_datagram = [protocol.is(&[UDP]), nft::discard()].concat();
        input.extend(layer.decide(Side::Source, &self.neighbours, &no_datagram));
        if self.is_pod {
            input.extend(layer.decide(Side::Source, &parsed(&PRIVATE), &no_datagram));
            let forward = self.outgoing(layer, &nft::go_to(REFUSE));
            table.add_chain("forward", Some(hook(2)), &forward);
        }
        table.add_chain("input", Some(hook(1)), &input);
        table
    }

    /// The same once more as a frame leaves, which is all that one from a packet socket passes.
    fn frame_rules(&self, interfaces: &[Interface]) -> Option<Table> {
        const ARP: [u8; 2] = [0x08, 0x06];
        const EGRESS: i32 = 1;
        let (layer, mut table) = (Layer::Frames, Table::new(nft::DEVICE));
        for interface in interfaces {
            // With another's address in a frame or in ARP, it would be sent the other's traffic.
            let mut rules = vec![[Link(6).is_not(&interface.mac?), nft::discard()].concat()];
            for own in interface.ranges.iter().filter(|it| it.address.is_ipv4()) {
                let is_own = Network(14).is(&octets(own.address));
                rules.push([Link(12).is(&ARP), is_own, nft::accept()].concat());
            }
            rules.extend(self.outgoing(layer, &nft::discard()));
            if self.peers.is_empty() {
                let multicast = parsed(&MULTICAST);
                rules.extend(layer.decide(Side::Destination, &multicast, &nft::discard()));
            }
            let rest = [true, false].map(|is_v4| [layer.has_family(is_v4), nft::accept()].concat());
            rules.extend(rest.into_iter().chain([nft::discard()]));
            let hook = Hook {
                kind: "filter",
                number: EGRESS,
                priority: 0,
                device: Some(&interface.name),
            };
            table.add_chain(&interface.name, Some(hook), &rules);
        }
        Some(table)
    }
}

/// By offsets from the IP header, since kernels before 6.7 misplace the next one in a leaving frame.
fn to_port(range: Range, port: u16) -> [Vec<u8>; 2] {
    const NO_OPTIONS: u8 = 0x45;
    let port = port.to_be_bytes();
    [TCP, UDP].map(|protocol| match range.address {
        IpAddr::V4(_) => [
            Network(0).is(&[NO_OPTIONS]),
            Network(9).is(&[protocol]),
            Network(22).is(&port),
        ]
        .concat(),
        IpAddr::V6(_) => [Network(6).is(&[protocol]), Network(42).is(&port)].concat(),
    })
}

impl Layer {
    fn has_family(self, is_v4: bool) -> Vec<u8> {
        match self {
            Self::Packets => Meta(15).is(&[if is_v4 { 2 } else { 10 }]),
            Self::Frames => Link(12).is(if is_v4 { &[0x08, 0x00] } else { &[0x86, 0xdd] }),
        }
    }

    fn is_in(self, side: Side, range: Range) -> Vec<u8> {
        let is_v4 = range.address.is_ipv4();
        let (source, length) = if is_v4 { (12, 4) } else { (8, 16) };
        let field = Network(source + length * i32::from(side == Side::Destination));
        let is_in = field.has_bits(&range.mask(), &range.first());
        [self.has_family(is_v4), is_in].concat()
    }

    /// A rule for each range, which ends in `verdict`.
    fn decide(self, side: Side, ranges: &[Range], verdict: &[u8]) -> Vec<Vec<u8>> {
        let rule = |range: &Range| [&self.is_in(side, *range), verdict].concat();
        ranges.iter().map(rule).collect()
    }

    /// IPv6 finds its gateway with ICMP messages that have 255 hops left.
    fn is_neighbour_discovery(self) -> Vec<u8> {
        const ICMPV6: u8 = 58;
        let is_no_echo = Network(40).is_not(&[128]);
        let header = Network(6).is(&[ICMPV6, 255]);
        [self.has_family(false), header, is_no_echo].concat()
    }
}
