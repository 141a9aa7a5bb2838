//! Interfaces, addresses and routes, as `ip` would make them. The numbers are those of Linux's
//! rtnetlink.h and if_link.h.

use std::fs::File;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;

use super::netlink::{Batch, attribute, nested, text};
use super::nft::IPV4;

pub const LOOPBACK: u32 = 1;

const NEW_LINK: u16 = 16;
const SET_LINK: u16 = 19;
const NEW_ADDRESS: u16 = 20;
const NEW_ROUTE: u16 = 24;
const UP: u32 = 1;
const NAME: u16 = 3;
const MTU: u16 = 4;
const LINK_INFO: u16 = 18;

/// Changes that are sent together, to the network namespace that this process is in by then.
#[derive(Default)]
pub struct Links(Batch);

/// Any family and type, the index, the new flags, and which of them change.
fn link(index: u32, flags: u32) -> Vec<u8> {
    [0, index, flags, UP].map(u32::to_ne_bytes).concat()
}

fn integer(kind: u16, value: u32) -> Vec<u8> {
    attribute(kind, &value.to_ne_bytes())
}

impl Links {
    pub fn send(self) -> io::Result<()> {
        const NETLINK_ROUTE: i32 = 0;
        self.0.send(NETLINK_ROUTE)
    }

    /// The routes of an interface go down with it.
    pub fn set_up(&mut self, index: u32, is_up: bool) {
        self.0.create(SET_LINK, &[&link(index, is_up.into())]);
    }

    pub fn add_bridge(&mut self, index: u32, name: &str, mac: [u8; 6], mtu: u32) {
        let settings = [text(NAME, name), attribute(1, &mac), integer(MTU, mtu)].concat();
        let kind = nested(LINK_INFO, &[text(1, "bridge")]);
        (self.0).create(NEW_LINK, &[&link(index, UP), &settings, &kind]);
    }

    /// A pair of interfaces, of which `far_name` is in the network namespace `far`.
    pub fn add_veth(&mut self, index: u32, name: &str, far_name: &str, far: &File, mtu: u32) {
        const NAMESPACE: u16 = 28;
        let far = integer(NAMESPACE, far.as_raw_fd().cast_unsigned());
        let settings = |name| [text(NAME, name), integer(MTU, mtu)].concat();
        let peer = attribute(1, &[link(0, 0), settings(far_name), far].concat());
        let kind = nested(LINK_INFO, &[text(1, "veth"), nested(2, &[peer])]);
        (self.0).create(NEW_LINK, &[&link(index, UP), &settings(name), &kind]);
    }

    pub fn join_bridge(&mut self, name: &str, bridge: u32) {
        const MASTER: u16 = 10;
        let master = integer(MASTER, bridge);
        (self.0).create(SET_LINK, &[&link(0, UP), &text(NAME, name), &master]);
    }

    /// Lets IPv4 packets that come in by it pass on. A container cannot write that to /proc/sys.
    pub fn forward_from(&mut self, index: u32) {
        const BY_FAMILY: u16 = 26;
        const FORWARDING: u16 = 1;
        let settings = nested(IPV4.into(), &[nested(1, &[integer(FORWARDING, 1)])]);
        (self.0).create(
            SET_LINK,
            &[&link(index, UP), &nested(BY_FAMILY, &[settings])],
        );
    }

    pub fn add_address(&mut self, index: u32, address: Ipv4Addr, prefix: u8) {
        const LOCAL: u16 = 2;
        let (header, address) = ([IPV4, prefix, 0, 0], attribute(LOCAL, &address.octets()));
        (self.0).create(NEW_ADDRESS, &[&header, &index.to_ne_bytes(), &address]);
    }

    pub fn add_route(&mut self, (range, prefix): (Ipv4Addr, u8), index: u32, source: Ipv4Addr) {
        const DESTINATION: u16 = 1;
        const DEVICE: u16 = 4;
        const SOURCE: u16 = 7;
        // The main table, set up at boot, with the scope of a link, unicast.
        let header = [IPV4, prefix, 0, 0, 254, 3, 253, 1, 0, 0, 0, 0];
        let range = attribute(DESTINATION, &range.octets());
        let (device, source) = (integer(DEVICE, index), attribute(SOURCE, &source.octets()));
        (self.0).create(NEW_ROUTE, &[&header, &range, &device, &source]);
    }

    pub fn add_default_route(&mut self, gateway: Ipv4Addr) {
        const GATEWAY: u16 = 5;
        // As above, with the widest scope.
        let header = [IPV4, 0, 0, 0, 254, 3, 0, 1, 0, 0, 0, 0];
        (self.0).create(
            NEW_ROUTE,
            &[&header, &attribute(GATEWAY, &gateway.octets())],
        );
    }
}
