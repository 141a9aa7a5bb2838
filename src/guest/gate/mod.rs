//! The only way out of a container with no network of its own. It gives every name a made-up
//! address, catches the connections to any address, and hands them to the runner by name.

mod dns;
mod redirect;
mod trust;

use std::cell::RefCell;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::time::Duration;

use self::dns::Names;
pub use self::dns::answer;
use crate::channel::Channel;
use crate::container::Env;
use crate::executor::{self, beside, race, when};
use crate::pod::Pod;
use crate::wire::GATE_ADDRESS as OWN_ADDRESS;
use crate::wire::message::{Flow, GateSetup, Message, Trust};
use crate::wire::mux::MAX_CHANNELS;
use crate::wire::pod::PodNetwork;
use crate::{Result, relay, sys};

/// The engine's own name server, which knows the services.
const ENGINE_NAMES: &str = "nameserver 127.0.0.11\n";

/// For TCP and for DNS. It lies above the ports that Linux picks by itself.
const POD_PORT: u16 = 61917;

/// More wait their turn. The other channels stay free for the model gateway.
const MAX_CONNECTIONS: usize = MAX_CHANNELS * 3 / 4;

pub struct Gate {
    listener: TcpListener,
    name_server: UdpSocket,
    names: RefCell<Names>,
}

/// Returns the variables that name the job's CA.
pub fn install_trust(trust: Option<&Trust>, env: &Env) -> Result<Vec<(String, String)>> {
    trust
        .map_or(Ok(Vec::new()), |trust| trust::install(trust, env))
        .map_err(|error| format!("cannot give the container the job's CA: {error}").into())
}

fn cannot_redirect(cause: impl std::fmt::Display) -> Box<dyn std::error::Error> {
    let cause = crate::gvisor::explain_nftables(cause);
    format!(
        "cannot redirect the container's connections: {cause}. Network rules need NET_ADMIN and a \
         kernel with nftables NAT (nft_chain_nat, nft_redir)"
    )
    .into()
}

pub fn redirect_for_pod() -> Result<()> {
    redirect::install(POD_PORT, POD_PORT, true).map_err(cannot_redirect)
}

impl Gate {
    /// Call it before any other process starts, since it ends by giving up the right to do this.
    /// In a pod it never had that right: the init container has done the work.
    pub fn open(setup: &GateSetup, pod: Option<Pod>) -> Result<Self> {
        let port = if pod.is_some() { POD_PORT } else { 0 };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        let name_server = UdpSocket::bind((Ipv4Addr::LOCALHOST, port))?;
        listener.set_nonblocking(true)?;
        name_server.set_nonblocking(true)?;
        match pod.map(|pod| pod.network) {
            Some(PodNetwork::Gated) => {}
            Some(_) => return Err(cannot_redirect("the pod was made with no gate")),
            None => {
                let ports = (listener.local_addr()?, name_server.local_addr()?);
                redirect::install(ports.0.port(), ports.1.port(), setup.has_peers)
                    .map_err(cannot_redirect)?;
                sys::renounce_net_admin()
                    .map_err(|error| format!("cannot give up NET_ADMIN: {error}"))?;
            }
        }
        // The engine's own file has search domains, under which any name would be found.
        let first = if setup.has_peers { ENGINE_NAMES } else { "" };
        std::fs::write(
            "/etc/resolv.conf",
            format!("{first}nameserver {OWN_ADDRESS}\n"),
        )
        .map_err(|error| format!("cannot write /etc/resolv.conf: {error}"))?;
        let hostname = std::fs::read_to_string("/proc/sys/kernel/hostname");
        Ok(Self {
            listener,
            name_server,
            names: RefCell::new(Names::new(hostname.unwrap_or_default().trim().to_owned())),
        })
    }

    pub async fn serve(&self, channel: &Channel) {
        let serving = race(self.answer_queries(), self.pass_connections(channel));
        beside(when(|| channel.peer().has_closed), serving).await;
    }

    async fn answer_queries(&self) {
        let mut query = [0; 512];
        loop {
            executor::readable(&[self.name_server.as_raw_fd()]).await;
            if let Ok((length, asker)) = self.name_server.recv_from(&mut query)
                && let Some(reply) = self.names.borrow_mut().answer(&query[..length])
            {
                // A reply that is lost is asked for again.
                let _ = self.name_server.send_to(&reply, asker);
            }
        }
    }

    async fn pass_connections(&self, channel: &Channel) {
        let places = Rc::new(());
        loop {
            when(|| Rc::strong_count(&places) <= MAX_CONNECTIONS).await;
            executor::readable(&[self.listener.as_raw_fd()]).await;
            let Ok((socket, source)) = self.listener.accept() else {
                // It may be out of descriptors, and trying again at once would spin.
                executor::sleep(Duration::from_millis(10)).await;
                continue;
            };
            // A scan of the container's own ports finds this one too.
            let wanted = sys::original_destination(&socket).ok();
            let Some(wanted) = wanted.filter(|wanted| !wanted.ip().is_loopback()) else {
                continue;
            };
            let host = self.names.borrow().host_at(*wanted.ip());
            let (place, child) = (places.clone(), channel.open_child().await);
            executor::spawn(async move {
                relay::relay(socket, child).await;
                drop(place);
            });
            let flow = Flow {
                source_port: source.port(),
                address: wanted.ip().to_bits(),
                port: wanted.port(),
            };
            let destination = Message::Destination(host, flow);
            if channel.send(destination).await.is_err() {
                return;
            }
        }
    }
}
