//! The protocol between the runner and the guest. Both compile this module, and it does no I/O.
//!
//! A connection opens with a greeting from each side, the runner's first. Frames follow, which
//! carry channels. A channel that the runner opens starts with a request and goes on with
//! messages. One that the guest opens belongs to such a request, which says what it carries.

pub mod capabilities;
pub mod codec;
pub mod firewall;
pub mod message;
pub mod mux;
pub mod pod;
#[allow(dead_code, reason = "the runner stores a snapshot without reading it")]
pub mod snapshot;
pub mod tooling;

use std::time::Duration;

use codec::Violation;

/// A gate's own address and its name server's. The made-up ones follow it.
pub const GATE_ADDRESS: std::net::Ipv4Addr = std::net::Ipv4Addr::new(198, 18, 0, 1);

/// Its last byte is the version of the protocol.
const MAGIC: [u8; 8] = *b"bench\0\0\x04";

pub const GREETING_BYTES: usize = 48;

pub type Token = [u8; 32];

pub struct Greeting {
    /// The runner's first greeting sets it, and each later one has to repeat it.
    pub token: Token,
    /// How many frames this side has received over all connections.
    pub received: u64,
}

impl Greeting {
    pub fn encode(&self) -> Vec<u8> {
        [&MAGIC[..], &self.token, &self.received.to_le_bytes()].concat()
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Self, Violation> {
        if codec::take_array(&mut bytes)? != MAGIC {
            return Err(Violation("a greeting of another program or version"));
        }
        Ok(Self {
            token: codec::take_array(&mut bytes)?,
            received: u64::from_le_bytes(codec::take_array(&mut bytes)?),
        })
    }
}

/// How often each side shows that it is there, on a stream that has a lease.
pub fn heartbeat(lease: Duration) -> Duration {
    lease / 12
}
