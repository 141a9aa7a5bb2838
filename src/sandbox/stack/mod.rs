//! A container with sidecars. The whole goes by the name of its main container.

pub(super) mod capabilities;
pub(super) mod files;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::stream::{Download, Downloaded, Exit, Firewall, Guest, GuestError, Sink};
use super::{ContainerSpec, EngineError, Image, Network};
use crate::task::CollectHook;
use crate::task::compose::{MAIN, Project, entries, items};

/// Of the output of a service that will not become ready.
pub(super) const QUOTED_LINES: usize = 10;

pub struct Stack {
    pub project: Arc<Project>,
    /// Each sidecar's.
    pub images: BTreeMap<String, Image>,
    /// What lies beyond the services' own networks.
    pub outside: Network,
}

/// `Backend::destroy` and `Backend::sweep` remove the sidecars with their main container.
#[async_trait]
pub trait Sidecars: Send + Sync {
    /// Whether `main` has its gate or its firewall itself, as a container with no sidecars does.
    fn main_guards_itself(&self) -> bool {
        false
    }

    /// Makes the networks. Returns the guests of their gates, which have to be served and kept.
    async fn prepare(&self, spec: &ContainerSpec, stack: &Stack)
    -> Result<Vec<Guest>, EngineError>;

    /// Begins to start the services, and returns once the main one runs. Others may wait for it.
    async fn launch(&self, spec: &ContainerSpec) -> Result<Guest, EngineError>;

    /// Waits until each service runs and is healthy, or has ended well.
    async fn await_ready(&self, name: &str) -> Result<(), EngineError>;

    /// Puts the firewall into the network namespace of each service that runs.
    async fn protect(&self, spec: &ContainerSpec, firewall: &Firewall) -> Result<(), EngineError>;

    /// A sentence about each sidecar that has ended with an error.
    async fn failures(&self, name: &str) -> Result<Vec<String>, EngineError>;

    /// One that runs out of time is left running.
    async fn run_hook(
        &self,
        name: &str,
        service: &str,
        hook: &CollectHook,
        output: Sink<'_>,
    ) -> Result<Exit, GuestError>;

    /// As `Guest::download`.
    async fn download(
        &self,
        name: &str,
        service: &str,
        source: &str,
        destination: &Path,
        how: Download<'_>,
    ) -> Result<Downloaded, GuestError>;
}

impl Image {
    /// What the compose file says of a service outranks its image.
    pub fn take_settings(&mut self, service: &Value) {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let words = |list: &Value| {
            list.is_array()
                .then(|| Vec::from_iter(items(list).filter_map(text)))
        };
        self.user = text(&service["user"]).or(self.user.take());
        self.workdir = text(&service["working_dir"]).or(self.workdir.take());
        self.command = words(&service["command"]);
        if let Some(entrypoint) = words(&service["entrypoint"]) {
            self.entrypoint = entrypoint;
        }
        let pair = |(name, value): (&String, &Value)| Some(format!("{name}={}", value.as_str()?));
        (self.env).extend(entries(&service["environment"]).filter_map(pair));
    }
}

/// Only then does the HEALTHCHECK of its image count.
pub(super) fn awaits_health_of_main(model: &Value) -> bool {
    entries(&model["services"])
        .any(|(_, service)| service["depends_on"][MAIN]["condition"] == "service_healthy")
}

pub(super) fn ended(service: &str, code: i64, out_of_memory: bool) -> String {
    let cause = if out_of_memory { ", out of memory" } else { "" };
    format!("the service {service} ended with exit code {code}{cause}")
}

pub(super) fn unhealthy(service: &str, output: &str) -> String {
    let output = output.trim();
    format!("the service {service} is unhealthy; its check printed {output:.500?}")
}

pub(super) fn with_last_lines(trouble: String, lines: &str) -> String {
    match lines.trim_end() {
        "" => trouble,
        text => format!("{trouble}. Its last lines:\n{text:.2000}"),
    }
}
