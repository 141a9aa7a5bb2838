//! Sends what is meant for the outside to the gate's two ports. It does what these commands would:
//!
//! ```text
//! ip address add OWN/32 dev lo
//! ip route add default dev lo src OWN
//! nft add table ip bench
//! nft add chain ip bench out '{ type nat hook output priority -110; }'
//! nft add rule ip bench out ip daddr != 127.0.0.0/8 udp dport 53 redirect to :DNS
//! nft add rule ip bench out ip daddr != 127.0.0.0/8 ip daddr != OWN ip protocol tcp redirect to :TCP
//! ```

use std::io;
use std::net::Ipv4Addr;

use super::OWN_ADDRESS;
use crate::net::links::{LOOPBACK, Links};
use crate::net::nft::{Field, Hook, IPV4, TCP, Table, UDP, redirect_to};

const PROTOCOL: Field = Field::Network(9);
const SOURCE_ADDRESS: Field = Field::Network(12);
const DESTINATION: Field = Field::Network(16);
const DESTINATION_PORT: Field = Field::Transport(2);

pub fn install(tcp_port: u16, dns_port: u16, has_peers: bool) -> io::Result<()> {
    let mut links = Links::default();
    links.add_address(LOOPBACK, OWN_ADDRESS, 32);
    links.add_route((Ipv4Addr::UNSPECIFIED, 0), LOOPBACK, OWN_ADDRESS);
    links.send()?;
    rules(tcp_port, dns_port, has_peers).install()
}

fn rules(tcp_port: u16, dns_port: u16, has_peers: bool) -> Table {
    const OUTPUT_HOOK: i32 = 3;
    let mut leaves = DESTINATION.is_not(&[127]);
    if has_peers {
        // Only what takes the default route has this source. Peers have routes of their own.
        leaves.extend(SOURCE_ADDRESS.is(&OWN_ADDRESS.octets()));
    }
    let queries = [
        leaves.clone(),
        PROTOCOL.is(&[UDP]),
        DESTINATION_PORT.is(&53_u16.to_be_bytes()),
        redirect_to(dns_port),
    ];
    let connections = [
        leaves,
        DESTINATION.is_not(&OWN_ADDRESS.octets()),
        PROTOCOL.is(&[TCP]),
        redirect_to(tcp_port),
    ];
    let hook = Hook {
        kind: "nat",
        number: OUTPUT_HOOK,
        priority: -110,
        device: None,
    };
    let mut table = Table::new(IPV4);
    table.add_chain("out", Some(hook), &[queries.concat(), connections.concat()]);
    table
}
