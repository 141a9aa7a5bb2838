//! Creates, starts, watches and deletes pods.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::PostParams;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::cluster::{Cluster, call};
use super::manifest::{MAIN, avoid_nodes, pod_name};
use super::run::Run;
use super::status::{self, Life, Progress};
use crate::sandbox::image::limit::PullLimits;
use crate::sandbox::stream::{Guest, WAY_OUT};
use crate::sandbox::{ContainerSpec, EngineError, Fate, JOB_LABEL, PodFault};

/// The kubelet waits 10 s before a second restart, and twice as long before each further one.
const RESTART_TIMEOUT: Duration = Duration::from_secs(360);
const PARALLEL_DELETIONS: usize = 8;
const MAX_AVOIDED_NODES: usize = 32;

pub struct Pods {
    pub cluster: Cluster,
    start_timeout: Duration,
    lease: Duration,
    pull_limits: Arc<PullLimits>,
    /// By name, those that this runner has made and not deleted.
    own: Mutex<HashMap<String, Own>>,
    /// Those on which pods were lost, the latest first.
    lost_nodes: Mutex<Vec<String>>,
}

#[derive(Clone)]
struct Own {
    asked_at: Instant,
    manifest: Arc<Pod>,
    /// Once it has one.
    node: Option<String>,
    is_lost: bool,
    /// The latest of each of its containers.
    runs: HashMap<String, Arc<Run>>,
}

/// Often at first, and seldom once it is clear that the wait is long.
pub async fn pause(waiting_since: Instant) {
    let (least, most) = (Duration::from_millis(100), Duration::from_secs(3));
    sleep((waiting_since.elapsed() / 20).clamp(least, most)).await;
}

impl Pods {
    pub fn new(
        cluster: Cluster,
        start_timeout: Duration,
        lease: Duration,
        pull_limits: Arc<PullLimits>,
    ) -> Self {
        Self {
            cluster,
            start_timeout,
            lease,
            pull_limits,
            own: Mutex::default(),
            lost_nodes: Mutex::default(),
        }
    }

    fn run(&self, name: &str, container: &str) -> Option<Arc<Run>> {
        let own = self.own.lock();
        own.get(&pod_name(name))?.runs.get(container).cloned()
    }

    fn update(&self, name: &str, change: impl FnOnce(&mut Own)) {
        self.own.lock().entry(pod_name(name)).and_modify(change);
    }

    /// Passes the fault on. If the pod's node may be gone, later pods keep off it.
    fn note(&self, name: &str, fault: EngineError) -> EngineError {
        if let EngineError::Pod(PodFault::Unreachable | PodFault::NodeLost, _) = fault {
            self.update(name, |own| {
                own.is_lost = true;
                let mut nodes = self.lost_nodes.lock();
                nodes.retain(|node| own.node.as_ref() != Some(node));
                nodes.splice(..0, own.node.clone());
                nodes.truncate(MAX_AVOIDED_NODES);
            });
        }
        fault
    }

    pub async fn create(&self, container: &str, pod: &Pod) -> Result<(), EngineError> {
        self.submit(container, pod.clone(), Instant::now()).await
    }

    async fn submit(
        &self,
        container: &str,
        mut pod: Pod,
        asked_at: Instant,
    ) -> Result<(), EngineError> {
        let mut failing_since = None;
        loop {
            avoid_nodes(&mut pod, &self.lost_nodes.lock());
            let Err(error) = call(self.cluster.pods.create(&PostParams::default(), &pod)).await
            else {
                break;
            };
            let is_late = asked_at.elapsed() > self.start_timeout;
            match error.code {
                // An earlier try has come through after all.
                Some(409) if error.message.contains("already exists") => break,
                Some(403) if error.message.contains("exceeded quota") => {
                    failing_since = None;
                    if is_late {
                        let text = format!("the namespace has no room: {}", error.message);
                        return Err(self.late(EngineError::Pod(PodFault::Unschedulable, text)));
                    }
                }
                Some(403) if error.message.contains("NET_ADMIN") => {
                    return Err(error.failure(&format!(
                        "create the pod, which needs NET_ADMIN for its network rules, or to keep it \
                         from other trials and its node. Allow that in the namespace. {WAY_OUT} \
                         to a new job whose tasks have no rules. The cluster says"
                    )));
                }
                None | Some(409 | 429 | 500..) => {
                    let since = *failing_since.get_or_insert_with(Instant::now);
                    if is_late || since.elapsed() > self.lease {
                        return Err(error.failure("create the pod"));
                    }
                }
                _ => return Err(error.failure("create the pod")),
            }
            pause(asked_at).await;
        }
        let own = Own {
            asked_at,
            manifest: Arc::new(pod),
            node: None,
            is_lost: false,
            runs: HashMap::new(),
        };
        self.own.lock().insert(pod_name(container), own);
        Ok(())
    }

    fn late(&self, error: EngineError) -> EngineError {
        let seconds = self.start_timeout.as_secs_f64();
        match error {
            EngineError::Pod(fault, text) => EngineError::Pod(
                fault,
                format!("{text}\n  bench waited {seconds} s, which --ek start_timeout_sec sets."),
            ),
            error => error,
        }
    }

    pub async fn start(&self, spec: &ContainerSpec) -> Result<Guest, EngineError> {
        let name = pod_name(&spec.name);
        let own = self.own.lock().get(&name).cloned();
        let own = own.ok_or_else(status::deleted)?;
        let (life, deadline) = match own.runs.get(MAIN) {
            None => (0, own.asked_at + self.start_timeout),
            Some(last) => {
                last.close();
                (last.life + 1, Instant::now() + RESTART_TIMEOUT)
            }
        };
        let pod = loop {
            let awaited = self.await_life(&name, life, deadline).await;
            match awaited.map_err(|fault| self.note(&name, fault)) {
                // Nothing has run in it, so it can still go to another node.
                Err(EngineError::Pod(PodFault::NodeLost, _))
                    if life == 0 && Instant::now() < deadline =>
                {
                    self.destroy(&name).await?;
                    pause(own.asked_at).await;
                    let manifest = Pod::clone(&own.manifest);
                    self.submit(&name, manifest, own.asked_at).await?;
                }
                awaited => break awaited?,
            }
        };
        if life > 0 && !status::has_its_keeper(&pod) {
            let text = "the container's files went with the pod's other container";
            return Err(EngineError::Unavailable(text.to_owned()));
        }
        self.connect(spec, MAIN, life).await
    }

    /// Greets the guest of a sidecar, once the pod has started.
    pub async fn join(&self, spec: &ContainerSpec, container: &str) -> Result<Guest, EngineError> {
        self.connect(spec, container, 0).await
    }

    async fn connect(
        &self,
        spec: &ContainerSpec,
        container: &str,
        life: Life,
    ) -> Result<Guest, EngineError> {
        let run = Run::new(
            &self.cluster,
            pod_name(&spec.name),
            container,
            life,
            self.lease,
        );
        let connected = run.connect(spec).await;
        let guest = connected.map_err(|fault| self.note(&spec.name, fault))?;
        // Not before: if a container cannot start again, its fate stays the one that it had.
        self.update(&spec.name, |own| {
            _ = own.runs.insert(container.to_owned(), run)
        });
        Ok(guest)
    }

    async fn await_life(
        &self,
        name: &str,
        life: Life,
        deadline: Instant,
    ) -> Result<Pod, EngineError> {
        let began = Instant::now();
        let mut heard = began;
        loop {
            let found = self.cluster.pod(name).await;
            if let Ok(Some(pod)) = &found {
                self.update(name, |own| own.node = status::node(pod).cloned());
            }
            match found {
                Ok(None) => return Err(status::deleted()),
                Ok(Some(pod)) => match status::progress(&pod, life) {
                    Progress::Running => return Ok(pod),
                    Progress::Limited(image) => {
                        return Err(self.pull_limits.reached_by_node(&image).await);
                    }
                    Progress::Failed(error) => return Err(error),
                    Progress::Waiting(error) if Instant::now() > deadline => {
                        return Err(self.late(error));
                    }
                    Progress::Waiting(_) => heard = Instant::now(),
                },
                Err(error) if heard.elapsed() > self.lease => {
                    return Err(error.failure("look at the pod"));
                }
                Err(_) => {}
            }
            pause(began).await;
        }
    }

    pub async fn fate_of(&self, name: &str, container: &str) -> Result<Fate, EngineError> {
        let Some(run) = self.run(name, container) else {
            return Ok(Fate::Gone);
        };
        run.fate().await.map_err(|fault| self.note(name, fault))
    }

    pub async fn bytes_written(&self, container: &str) -> Result<u64, EngineError> {
        let stream = self.run(container, MAIN).and_then(|run| run.stream());
        let Some(stream) = stream else {
            return Ok(0);
        };
        let failed =
            |error| EngineError::Unavailable(format!("cannot measure the container: {error}"));
        stream.written_bytes().await.map_err(failed)
    }

    pub async fn destroy(&self, container: &str) -> Result<(), EngineError> {
        let name = pod_name(container);
        let own = self.own.lock().remove(&name);
        let is_lost = |own: Own| own.is_lost || own.runs.values().any(|run| run.has_lapsed());
        self.cluster.delete(&name, own.is_some_and(is_lost)).await
    }

    pub async fn sweep(&self, job_id: &str) -> Result<usize, EngineError> {
        let pods = self
            .cluster
            .list(&[format!("{JOB_LABEL}={job_id}")])
            .await?;
        let names = Vec::from_iter(pods.into_iter().filter_map(|pod| pod.metadata.name));
        let deletions = stream::iter(names).map(|name| async move { self.destroy(&name).await });
        let results: Vec<_> = deletions
            .buffer_unordered(PARALLEL_DELETIONS)
            .collect()
            .await;
        results.into_iter().map(|result| result.map(|()| 1)).sum()
    }
}
