//! A container's own network: its firewall, its name servers, and what its programs dial.

mod calls;
pub mod firewall;
pub mod links;
pub mod mirrors;
pub mod netlink;
pub mod nft;
mod range;
mod resolver;
mod watch;

use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

pub use self::resolver::{DnsMessage, Resolver};
pub use self::watch::Watch;
use crate::channel::Channel;
use crate::wire::message::Message;
use crate::{Result, executor, relay};

/// For each of a name's addresses.
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
const HOST_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// What engines that run in a virtual machine call the machine around it.
const HOST_NAMES: [&str; 2] = ["host.docker.internal", "host.containers.internal"];

/// In the network namespace of the engine's machine, these are that machine's.
pub async fn print_addresses() -> Result<()> {
    let resolver = Resolver::read();
    let named = resolver.look_up_all(&HOST_NAMES, HOST_LOOKUP_TIMEOUT).await;
    let own = calls::interfaces()?.into_iter().flat_map(|it| it.ranges);
    for address in own.map(|it| it.address).chain(named.concat()) {
        println!("{address}");
    }
    Ok(())
}

/// Gives the runner a connection to the host, as the container would have made it at its start.
pub async fn dial(channel: &Channel, resolver: &Resolver, host: &str, port: u16) -> Result<()> {
    let socket = connect(resolver.look_up(host).await?, port).await?;
    let child = channel.open_child().await;
    channel.send(Message::Connected).await?;
    relay::relay(socket, child).await;
    Ok(())
}

async fn connect(addresses: Vec<IpAddr>, port: u16) -> Result<TcpStream> {
    let mut first_failure = None;
    for address in addresses {
        let attempt = calls::connect(SocketAddr::new(address, port));
        let failure = match executor::timeout(DIAL_TIMEOUT, attempt).await {
            Some(Ok(socket)) => return Ok(socket),
            Some(Err(error)) => format!("cannot connect: {error}"),
            None => format!("no answer within {} s", DIAL_TIMEOUT.as_secs()),
        };
        first_failure.get_or_insert(failure);
    }
    Err(first_failure.unwrap_or_default().into())
}
