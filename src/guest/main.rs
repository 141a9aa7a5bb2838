//! The guest: PID 1 of every trial container. It runs commands, moves files and relays connections
//! for the runner. It has one thread and uses only `std`, so it builds with one call of rustc and
//! keeps working when the container can start no further thread or process.

mod cgroup;
mod channel;
mod command;
mod container;
mod deadline;
mod entrypoint;
mod executor;
mod files;
mod gate;
mod gvisor;
mod hook;
mod isolation;
mod launch;
mod link;
mod mcp;
mod mounts;
mod net;
mod pod;
mod processes;
mod program;
mod relay;
mod requests;
mod snapshot;
mod sockets;
mod supervisor;
mod sys;
mod tooling;
mod users;
mod wire;

use std::process::ExitCode;
use std::time::Duration;

use pod::Pod;
use wire::firewall::Firewall;
use wire::pod::Membership;

/// An error's text is all that the runner gets of it.
type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
    let success = |()| ExitCode::SUCCESS;
    let outcome = match &arguments[..] {
        ["hook", port] => Ok(hook::run(port)),
        ["dial", port, host, host_port] => mcp::dial(port, host, host_port),
        ["mcp-start", port, number, command @ ..] => mcp::start(port, number, command).map(success),
        ["mcp-watch", port, number] => mcp::watch(port, number).map(success),
        others => run(others),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("guest: {error}");
        ExitCode::FAILURE
    })
}

fn run(arguments: &[&str]) -> Result<ExitCode> {
    sys::shield()?;
    sys::keep_freed_buffers();
    let lease = |millis: &str| millis.parse().map(Duration::from_millis);
    match arguments {
        ["attach"] => executor::run(link::attach())?,
        ["isolate"] => isolation::helper::run()?,
        // Anywhere else, what it does to all processes and to the network would reach the machine's own.
        _ if std::process::id() != 1 => {
            return Err("this program runs only as PID 1 of a container".into());
        }
        ["stdio"] => serve(link::over_stdio(), None)?,
        ["lease", millis] => serve(link::under_lease(lease(millis)?), None)?,
        ["prepare", network, hostname] => pod::prepare(network.parse()?, hostname, None)?,
        ["prepare", network, hostname, named, machine, peers] => {
            let firewall = Firewall::from_arguments([named, machine, peers]);
            pod::prepare(network.parse()?, hostname, Some(&firewall))?;
        }
        ["firewall", named, machine, peers] => {
            let firewall = Firewall::from_arguments([named, machine, peers]);
            executor::run(net::firewall::install(&firewall, &net::Resolver::read()))?;
            println!("installed");
        }
        ["addresses"] => executor::run(net::print_addresses())?,
        ["wire", hostname, networks, n_sidecars, n_volumes] => {
            pod::volumes::create(n_sidecars.parse()?, n_volumes.parse()?)?;
            pod::wire(hostname, &Membership::from_argument(networks))?;
        }
        ["seed", pairs @ ..] => pod::volumes::seed(pairs)?,
        [
            "sidecar",
            millis,
            network,
            max_processes,
            hostname,
            host,
            networks,
        ] => {
            let pod = Pod {
                is_sidecar: true,
                ..Pod::new(network, max_processes)?
            };
            let networks = Membership::from_argument(networks);
            pod::bridges::join(pod.network, hostname, host.parse()?, &networks)
                .map_err(|error| format!("cannot give the sidecar its own network: {error}"))?;
            // After an error the kubelet would start it again, and the pod would never end.
            match serve(link::under_lease(lease(millis)?), Some(pod)) {
                Err(error) if error.is::<link::LeaseOver>() => {}
                served => served?,
            }
        }
        ["keep"] => pod::keeper::serve()?,
        ["pod", millis, network, max_processes] => {
            let pod = Pod::new(network, max_processes)?;
            match serve(link::under_lease(lease(millis)?), Some(pod)) {
                Err(error) if error.is::<link::LeaseOver>() => pod::keeper::dismiss(),
                served => return served.map(|()| wire::pod::EXIT_CLOSED.into()),
            }
        }
        _ => return Err("these are not arguments that bench gives its guest".into()),
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns when the stream ends. The kernel then ends every other process in the container.
fn serve(link: impl Future<Output = Result<()>>, pod: Option<Pod>) -> Result<()> {
    executor::run(executor::race(link, requests::serve(pod)))
}
