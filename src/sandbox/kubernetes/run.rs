//! One life of one of a pod's containers: its stream, and what became of it.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;

use super::attach;
use super::cluster::{CallError, Cluster};
use super::kills::Kills;
use super::pods::pause;
use super::status::{self, Life};
use crate::sandbox::stream::{Dial, Guest, Pipe, Remote, Transport};
use crate::sandbox::{ContainerSpec, EngineError, Fate, PodFault};

/// How long the cluster may take to notice that a container has ended.
const NOTICE_TIMEOUT: Duration = Duration::from_secs(10);
/// The same for a node. By default that takes 50 s.
const NODE_NOTICE_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Run {
    cluster: Cluster,
    pod: String,
    container: String,
    pub life: Life,
    lease: Duration,
    stream: OnceLock<Remote>,
    /// A pod that was evicted is soon gone, and the reason with it.
    ending: OnceLock<Result<Fate, EngineError>>,
    has_dialled: AtomicBool,
    kills: Arc<Kills>,
}

impl Run {
    pub fn new(
        cluster: &Cluster,
        pod: String,
        container: &str,
        life: Life,
        lease: Duration,
    ) -> Arc<Self> {
        Arc::new(Self {
            cluster: cluster.clone(),
            pod,
            container: container.to_owned(),
            life,
            lease,
            stream: OnceLock::new(),
            ending: OnceLock::new(),
            has_dialled: false.into(),
            kills: Arc::new(Kills::new(lease)),
        })
    }

    pub async fn connect(self: &Arc<Self>, spec: &ContainerSpec) -> Result<Guest, EngineError> {
        let dialled = self.clone();
        let dial: Dial = Box::new(move || dialled.clone().dial().boxed());
        let (lease, began) = (self.lease, Instant::now());
        // The guest of a pod goes by its own clock for the age of the container.
        match Guest::connect(Transport::Attach { dial, lease }, spec, Duration::ZERO).await {
            Ok(guest) => {
                self.stream.get_or_init(|| guest.remote());
                Ok(guest)
            }
            Err(error) => Err(match (self.ending.get(), error.at_greeting()) {
                (Some(Err(fault)), _) => fault.clone(),
                (None, EngineError::Unavailable(text)) if began.elapsed() > lease => {
                    EngineError::Pod(PodFault::Unreachable, text)
                }
                (_, error) => error,
            }),
        }
    }

    pub fn stream(&self) -> Option<Remote> {
        self.stream.get().cloned()
    }

    pub fn close(&self) {
        self.stream.get().into_iter().for_each(Remote::close);
    }

    pub fn has_lapsed(&self) -> bool {
        self.stream.get().is_some_and(Remote::has_lapsed)
    }

    async fn ending(&self) -> Result<Option<Result<Fate, EngineError>>, CallError> {
        if self.ending.get().is_none() {
            let ending = match self.cluster.pod(&self.pod).await? {
                None => Some(Err(status::deleted())),
                // Within the lease, the node may still come back.
                Some(pod) if self.has_lapsed() && status::is_stranded(&pod) => {
                    Some(Err(status::node_lost(&pod)))
                }
                Some(pod) => status::ending(&pod, &self.container, self.life),
            };
            if let Some(ending) = ending {
                self.ending.get_or_init(|| ending);
            }
        }
        Ok(self.ending.get().cloned())
    }

    async fn dial(self: Arc<Self>) -> io::Result<Pipe> {
        // Or the connection would go to the guest of the container's next life.
        if self.has_dialled.swap(true, Ordering::Relaxed) {
            let ending = self.ending().await;
            if let Some(ending) = ending.map_err(|error| io::Error::other(error.message))? {
                let why = ending.map_or_else(|it| it.to_string(), |_| "it has ended".to_owned());
                return Err(io::Error::new(io::ErrorKind::NotFound, why));
            }
        }
        attach::exec(
            &self.cluster,
            &self.pod,
            &self.container,
            self.kills.clone(),
        )
        .await
    }

    pub async fn fate(&self) -> Result<Fate, EngineError> {
        // A node that is shut down kills the connection too. So that is the container's doing only
        // if the node goes on to report the end of the lease, or is not missed in all that time.
        let is_suspect = self.has_lapsed() && self.kills.began_the_silence();
        let patience = match is_suspect {
            true => self.lease + NODE_NOTICE_TIMEOUT,
            false => NOTICE_TIMEOUT,
        };
        let began = Instant::now();
        loop {
            let is_late = began.elapsed() > patience;
            match self.ending().await {
                Ok(Some(ending)) => return ending.map_err(|fault| self.kills.blame(fault)),
                Ok(None) if is_suspect && is_late => {
                    return Err(self.kills.blame(status::out_of_reach()));
                }
                _ if self.has_lapsed() && (is_late || !is_suspect) => {
                    return Err(status::out_of_reach());
                }
                Ok(None) if is_late => return Ok(Fate::Running),
                Err(error) if is_late => return Err(error.failure("look at the pod")),
                _ => pause(began).await,
            }
        }
    }
}
