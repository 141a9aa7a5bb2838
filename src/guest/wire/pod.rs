//! What a pod's description and the guest in it agree on.

use std::net::Ipv4Addr;
use std::str::FromStr;

/// In the init container: each directory of the first is copied to its namesake in the second.
pub const PROGRAMS_SOURCE: &str = "/from";
pub const PROGRAMS_TARGET: &str = "/to";

/// With this exit code the guest says that the runner has closed the stream. The kubelet then starts
/// the container again, unless the pod is deleted first. With 0 the lease has run out, and the pod ends.
pub const EXIT_CLOSED: u8 = 75;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodNetwork {
    Open,
    Closed,
    Gated,
}

impl PodNetwork {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Closed => "closed",
            Self::Gated => "gated",
        }
    }
}

impl FromStr for PodNetwork {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut all = [Self::Open, Self::Closed, Self::Gated].into_iter();
        all.find(|network| network.as_str() == text)
            .ok_or("expected `open`, `closed` or `gated`")
    }
}

/// In a pod with services: the parts of the volume that `guest wire` fills, below `PROGRAMS_TARGET`.
pub const FILES_DIR: &str = "files";
pub const VOLUMES_DIR: &str = "volumes";
pub const TMPFS_DIR: &str = "tmpfs";
/// It has a directory for each sidecar, with `ETC_FILES`. The pod's own would be shared by all.
pub const ETC_DIR: &str = "etc";
pub const ETC_FILES: [&str; 3] = ["hosts", "hostname", "resolv.conf"];

/// As on Docker, any user may listen on a low port and send a ping.
pub const NETWORK_SETTINGS: [(&str, &str); 2] = [
    ("net.ipv4.ip_unprivileged_port_start", "0"),
    ("net.ipv4.ping_group_range", "0 65535"),
];

/// The first two bytes of every address on the services' networks.
pub const SERVICE_RANGE: [u8; 2] = [198, 19];
/// The last byte of each address of `main`, which is also the way out for the others.
pub const MAIN_HOST: u8 = 1;

pub fn service_address(network: usize, host: u8) -> Ipv4Addr {
    Ipv4Addr::new(SERVICE_RANGE[0], SERVICE_RANGE[1], network as u8, host)
}

/// One of a compose file's networks, as one service sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Membership {
    pub is_member: bool,
    pub leads_out: bool,
}

#[allow(dead_code, reason = "the runner writes them, and the guest reads them")]
impl Membership {
    pub fn argument(all: &[Self]) -> String {
        let bits = |it: &Self| [it.is_member, it.leads_out].map(u8::from);
        let words = all.iter().map(bits).map(|[a, b]| format!("{a}{b}"));
        Vec::from_iter(words).join(",")
    }

    pub fn from_argument(text: &str) -> Vec<Self> {
        let read = |word: &str| Self {
            is_member: word.starts_with('1'),
            leads_out: word.ends_with('1'),
        };
        text.split_terminator(',').map(read).collect()
    }

    pub fn has_way_out(all: &[Self]) -> bool {
        all.iter().any(|it| it.is_member && it.leads_out)
    }
}
