//! Looks names up by the container's settings as they were at its start. The C library would read
//! them anew, and would load libraries that the agent can replace.

use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::task::Poll;
use std::time::Duration;
use std::{fs, io};

use crate::{Result, executor};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const TRIES: usize = 2;
const HEADER_BYTES: usize = 12;
pub const IPV4_RECORD: u16 = 1;
const IPV6_RECORD: u16 = 28;

#[derive(Clone, Default)]
pub struct Resolver {
    pub servers: Vec<IpAddr>,
    pub search_domains: Vec<String>,
    pub hosts: Vec<(String, IpAddr)>,
}

/// A query or an answer.
#[derive(Default)]
pub struct DnsMessage {
    pub is_answer: bool,
    pub is_error: bool,
    pub name: String,
    pub kind: u16,
    pub addresses: Vec<IpAddr>,
}

fn take_number(rest: &mut &[u8]) -> Option<u16> {
    Some(u16::from_be_bytes(rest.split_off(..2)?.try_into().ok()?))
}

/// As far as it is spelled out. A question's name always is.
fn take_name(rest: &mut &[u8]) -> Option<String> {
    const POINTER: u8 = 0xc0;
    let mut labels = Vec::new();
    while let length @ 1.. = *rest.split_off_first()? {
        if length >= POINTER {
            rest.split_off_first()?;
            break;
        }
        labels.push(rest.split_off(..usize::from(length))?);
    }
    Some(String::from_utf8_lossy(&labels.join(&b'.')).to_ascii_lowercase())
}

fn take_record(rest: &mut &[u8]) -> Option<Option<IpAddr>> {
    take_name(rest)?;
    let kind = take_number(rest)?;
    let _class_and_lifetime = rest.split_off(..6)?;
    let length = take_number(rest)?;
    let data = rest.split_off(..usize::from(length))?;
    Some(match kind {
        IPV4_RECORD => <[u8; 4]>::try_from(data).ok().map(IpAddr::from),
        IPV6_RECORD => <[u8; 16]>::try_from(data).ok().map(IpAddr::from),
        _ => None,
    })
}

impl DnsMessage {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (header, mut rest) = bytes.split_first_chunk::<HEADER_BYTES>()?;
        let name = take_name(&mut rest)?;
        let (kind, _class) = (take_number(&mut rest)?, take_number(&mut rest)?);
        let records = 0..u16::from_be_bytes([header[6], header[7]]);
        let records = records.map_while(|_| take_record(&mut rest));
        Some(Self {
            is_answer: header[2] & 0x80 != 0,
            is_error: header[3] & 0xf != 0,
            name,
            kind,
            addresses: records.flatten().collect(),
        })
    }
}

fn query(name: &str, kind: u16) -> Vec<u8> {
    let id = RandomState::new().hash_one(name) as u16;
    let wants_recursion = 0x100;
    let mut bytes = [id, wants_recursion, 1, 0, 0, 0]
        .map(u16::to_be_bytes)
        .concat();
    for label in name.split('.').chain([""]) {
        bytes.push(label.len() as u8);
        bytes.extend(label.bytes());
    }
    bytes.extend([kind, 1].map(u16::to_be_bytes).concat());
    bytes
}

async fn ask(server: IpAddr, query: &[u8]) -> io::Result<DnsMessage> {
    let socket = match server {
        IpAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?,
        IpAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?,
    };
    socket.set_nonblocking(true)?;
    socket.connect((server, 53))?;
    socket.send(query)?;
    executor::readable(&[socket.as_raw_fd()]).await;
    let mut answer = [0; 1500];
    let length = socket.recv(&mut answer)?;
    let parsed = DnsMessage::parse(&answer[..length]).filter(|_| answer[..2] == query[..2]);
    parsed.ok_or_else(|| io::ErrorKind::InvalidData.into())
}

impl Resolver {
    pub fn read() -> Self {
        let text = |path| fs::read_to_string(path).unwrap_or_default();
        Self::parse(&text("/etc/resolv.conf"), &text("/etc/hosts"))
    }

    pub fn parse(settings: &str, hosts: &str) -> Self {
        let mut resolver = Self::default();
        for line in settings.lines().chain(hosts.lines()) {
            let line = line.split('#').next().unwrap_or_default().to_lowercase();
            let mut words = line.split_whitespace().map(str::to_owned);
            match words.next().as_deref().unwrap_or_default() {
                "nameserver" => {
                    let bare = |word: String| word.split('%').next()?.parse::<IpAddr>().ok();
                    resolver.servers.extend(words.next().and_then(bare));
                }
                "search" | "domain" => resolver.search_domains = words.collect(),
                first => {
                    let address = first.parse::<IpAddr>().ok();
                    (resolver.hosts).extend(words.filter_map(|name| Some((name, address?))));
                }
            }
        }
        resolver.search_domains.retain(|domain| domain != ".");
        resolver
    }

    /// Never none. IPv4 addresses come first.
    pub async fn look_up(&self, host: &str) -> Result<Vec<IpAddr>> {
        let listed = self.hosts.iter().filter(|(name, _)| name == host);
        let mut found = Vec::from_iter(listed.map(|(_, address)| *address));
        found.extend(host.parse::<IpAddr>());
        let longer = (self.search_domains.iter()).map(|domain| format!("{host}.{domain}"));
        for name in [host.to_owned()].into_iter().chain(longer) {
            if found.is_empty() {
                found = self.addresses(&name, IPV4_RECORD).await?;
                found.extend(self.addresses(&name, IPV6_RECORD).await.unwrap_or_default());
            }
        }
        if found.is_empty() {
            return Err("the name has no address".into());
        }
        Ok(found)
    }

    async fn addresses(&self, name: &str, kind: u16) -> Result<Vec<IpAddr>> {
        let query = query(name.trim_end_matches('.'), kind);
        let mut has_answered = false;
        for server in self.servers.repeat(TRIES) {
            match executor::timeout(ANSWER_TIMEOUT, ask(server, &query)).await {
                Some(Ok(answer)) if !answer.is_error => return Ok(answer.addresses),
                answer => has_answered |= matches!(answer, Some(Ok(_))),
            }
        }
        (has_answered.then(Vec::new)).ok_or_else(|| "no name server answers".into())
    }

    /// All at once. A host that is not found in time, and a range, have no address.
    pub async fn look_up_all(&self, hosts: &[&str], limit: Duration) -> Vec<Vec<IpAddr>> {
        let mut found = vec![Vec::new(); hosts.len()];
        let names = hosts.iter().enumerate().filter(|(_, it)| !it.contains('/'));
        let mut open = Vec::from_iter(names.map(|(at, host)| (at, Box::pin(self.look_up(host)))));
        let all = poll_fn(|context| {
            open.retain_mut(|(at, lookup)| {
                let polled = lookup.as_mut().poll(context);
                (polled.map(|it| found[*at] = it.unwrap_or_default())).is_pending()
            });
            match open.is_empty() {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        });
        executor::timeout(limit, all).await;
        found
    }
}

#[cfg(test)]
pub(super) mod tests;
