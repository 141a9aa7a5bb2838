//! Lets the services of a pod find each other by name, at the address of Docker's name server too.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::time::Duration;
use std::{fs, io};

use crate::executor::{self, readable, timeout};
use crate::net::nft::Field::{Network, Transport};
use crate::net::nft::{self, Hook, Table, UDP};
use crate::net::{DnsMessage, Resolver};
use crate::{Result, gate};

const ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 11);
const DNS: u16 = 53;
/// Beside the gate's. So a service may have port 53 itself.
const PORT: u16 = 61918;
const UPSTREAM_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_WAITING: usize = 256;
const MAX_MESSAGE_BYTES: usize = 4096;
const LOCAL_HOSTS: &str = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n";

pub fn redirect() -> io::Result<()> {
    const OUTPUT: i32 = 3;
    let rule = [
        Network(16).is(&ADDRESS.octets()),
        Network(9).is(&[UDP]),
        Transport(2).is(&DNS.to_be_bytes()),
        nft::redirect_to(PORT),
    ];
    let hook = Hook {
        kind: "nat",
        number: OUTPUT,
        priority: -110,
        device: None,
    };
    let mut table = Table::new(nft::IPV4);
    table.add_chain("names", Some(hook), &[rule.concat()]);
    table.install()
}

/// Goes on for as long as the guest lives. Each host is a name in lower case, and an address.
pub fn serve(hosts: Vec<(String, String)>) -> Result<()> {
    let socket = Rc::new(UdpSocket::bind((Ipv4Addr::LOCALHOST, PORT))?);
    socket.set_nonblocking(true)?;
    // The other servers stay listed, for answers that need TCP. musl asks all of them at once, so
    // the names are in /etc/hosts as well.
    let lines = (hosts.iter()).map(|(name, address)| format!("{address}\t{name}\n"));
    fs::write(
        "/etc/hosts",
        LOCAL_HOSTS.to_owned() + &String::from_iter(lines),
    )?;
    let own_line = format!("nameserver {ADDRESS}\n");
    let others = fs::read_to_string("/etc/resolv.conf")?.replace(&own_line, "");
    fs::write("/etc/resolv.conf", own_line + &others)?;
    let upstream = Resolver::parse(&others, "").servers.first().copied();

    executor::spawn(async move {
        let mut bytes = [0; MAX_MESSAGE_BYTES];
        loop {
            readable(&[socket.as_raw_fd()]).await;
            let Ok((length, asker)) = socket.recv_from(&mut bytes) else {
                continue;
            };
            let (query, socket) = (bytes[..length].to_vec(), socket.clone());
            let name = DnsMessage::parse(&query).unwrap_or_default().name;
            let mut namesakes = hosts.iter().filter(|(known, _)| *known == name);
            let known: Option<Ipv4Addr> = namesakes.find_map(|(_, it)| it.parse().ok());
            let has_room = Rc::strong_count(&socket) <= MAX_WAITING;
            executor::spawn(async move {
                let passed_on = match upstream.filter(|_| known.is_none() && has_room) {
                    Some(server) => ask(server, &query).await.ok(),
                    None => None,
                };
                if let Some(reply) = passed_on.or_else(|| gate::answer(&query, |_| known)) {
                    // A reply that is lost is asked for again.
                    let _ = socket.send_to(&reply, asker);
                }
            });
        }
    });
    Ok(())
}

async fn ask(server: IpAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let socket = match server {
        IpAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?,
        IpAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?,
    };
    socket.set_nonblocking(true)?;
    socket.connect((server, DNS))?;
    socket.send(query)?;
    timeout(UPSTREAM_TIMEOUT, readable(&[socket.as_raw_fd()])).await;
    let mut reply = vec![0; MAX_MESSAGE_BYTES];
    let length = socket.recv(&mut reply)?;
    reply.truncate(length);
    Ok(reply)
}
