//! Tables, chains and rules of nftables. The numbers are those of Linux's nf_tables.h.

use std::io;

use super::netlink::{Batch, attribute, nested, number, text};

const TABLE: &str = "bench";
const REGISTER: i32 = 1;
const FOR_NFTABLES: [u8; 4] = [0, 0, 0, 10];

/// Families of tables.
pub const IPV4_AND_IPV6: u8 = 1;
pub const IPV4: u8 = 2;
pub const DEVICE: u8 = 5;

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

/// What a rule compares.
#[derive(Clone, Copy)]
pub enum Field {
    /// These three are offsets in a header.
    Link(i32),
    Network(i32),
    Transport(i32),
    /// What the kernel knows of the packet.
    Meta(i32),
}

pub struct Hook<'a> {
    pub kind: &'a str,
    pub number: i32,
    pub priority: i32,
    pub device: Option<&'a str>,
}

/// A table named `bench`, which the kernel takes whole or not at all.
pub struct Table {
    batch: Batch,
    header: Vec<u8>,
}

impl Table {
    pub fn new(family: u8) -> Self {
        const BEGIN: u16 = 16;
        const NEW_TABLE: u16 = 0xa00;
        let header = [&[family, 0, 0, 0], &text(1, TABLE)[..]].concat();
        let mut batch = Batch::default();
        batch.mark(BEGIN, &FOR_NFTABLES);
        batch.create(NEW_TABLE, &[&header]);
        Self { batch, header }
    }

    /// A rule is its expressions, one after the other. A packet that no rule decides on passes.
    pub fn add_chain(&mut self, name: &str, hook: Option<Hook>, rules: &[Vec<u8>]) {
        const NEW_CHAIN: u16 = 0xa03;
        const NEW_RULE: u16 = 0xa06;
        let hook = hook.map_or(Vec::new(), |hook| {
            let device = hook.device.map_or(Vec::new(), |name| text(3, name));
            let place = [number(1, hook.number), number(2, hook.priority), device];
            [nested(4, &place), text(7, hook.kind)].concat()
        });
        (self.batch).create(NEW_CHAIN, &[&self.header, &text(3, name), &hook]);
        for rule in rules {
            let rule = nested(4, std::slice::from_ref(rule));
            (self.batch).append(NEW_RULE, &[&self.header, &text(2, name), &rule]);
        }
    }

    pub fn install(mut self) -> io::Result<()> {
        const END: u16 = 17;
        const NETLINK_NETFILTER: i32 = 12;
        self.batch.mark(END, &FOR_NFTABLES);
        self.batch.send(NETLINK_NETFILTER)
    }
}

fn expression(name: &str, attributes: &[Vec<u8>]) -> Vec<u8> {
    nested(1, &[text(1, name), nested(2, attributes)])
}

fn data(kind: u16, value: &[u8]) -> Vec<u8> {
    nested(kind, &[attribute(1, value)])
}

impl Field {
    fn load(self, length: usize) -> Vec<u8> {
        let (header, offset) = match self {
            Self::Link(offset) => (0, offset),
            Self::Network(offset) => (1, offset),
            Self::Transport(offset) => (2, offset),
            Self::Meta(key) => return expression("meta", &[number(1, REGISTER), number(2, key)]),
        };
        let place = [(1, REGISTER), (2, header), (3, offset), (4, length as i32)];
        expression("payload", &place.map(|(kind, value)| number(kind, value)))
    }

    /// Compares as many bytes of the field as `value` has.
    pub fn is(self, value: &[u8]) -> Vec<u8> {
        [self.load(value.len()), compare(0, value)].concat()
    }

    pub fn is_not(self, value: &[u8]) -> Vec<u8> {
        [self.load(value.len()), compare(1, value)].concat()
    }

    pub fn has_bits(self, mask: &[u8], value: &[u8]) -> Vec<u8> {
        let and = [
            number(1, REGISTER),
            number(2, REGISTER),
            number(3, mask.len() as i32),
            data(4, mask),
            data(5, &vec![0; mask.len()]),
        ];
        let and = expression("bitwise", &and);
        [self.load(mask.len()), and, compare(0, value)].concat()
    }
}

fn compare(operator: i32, value: &[u8]) -> Vec<u8> {
    let attributes = [number(1, REGISTER), number(2, operator), data(3, value)];
    expression("cmp", &attributes)
}

fn verdict(attributes: &[Vec<u8>]) -> Vec<u8> {
    let verdict = nested(2, &[nested(2, attributes)]);
    expression("immediate", &[number(1, 0), verdict])
}

pub fn discard() -> Vec<u8> {
    verdict(&[number(1, 0)])
}

pub fn accept() -> Vec<u8> {
    verdict(&[number(1, 1)])
}

pub fn go_to(chain: &str) -> Vec<u8> {
    verdict(&[number(1, -4), text(2, chain)])
}

pub fn reset_connection() -> Vec<u8> {
    expression("reject", &[number(1, 1)])
}

pub fn masquerade() -> Vec<u8> {
    expression("masq", &[])
}

pub fn redirect_to(port: u16) -> Vec<u8> {
    let port = data(2, &port.to_be_bytes());
    let load = expression("immediate", &[number(1, REGISTER), port]);
    [load, expression("redir", &[number(1, REGISTER)])].concat()
}
