//! Starts the containers of the next trials while others run.
//!
//! Nothing but the guest runs in a spare, and nothing of it is stored. A trial takes its spare only
//! if that is the very container which it would have started.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{ContainerRequest, describe};
use crate::sandbox::stream::Guest;
use crate::sandbox::{ContainerSpec, Image, Network};
use crate::task::{ImageSource, Task};
use crate::treatment::Treatment;
use crate::trial::{Context, Purpose, Stage, Work, agent};

/// Trials seldom end together, and each spare holds an address and about 10 MB of the engine's.
pub const MAX_SPARES: usize = 4;
/// More than are made ahead with the usual settings.
const MAX_IMAGES: usize = 256;
/// For a spare to show that it still runs.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Spare {
    spec: ContainerSpec,
    guest: Guest,
}

#[derive(Default)]
pub struct Spares {
    /// By the trial's directory.
    starting: Mutex<HashMap<PathBuf, JoinHandle<Option<Spare>>>>,
    /// The latest that were provided. A spare pulls and builds nothing, since it has no log.
    images: Mutex<VecDeque<(ImageSource, Image)>>,
}

impl Spares {
    pub(super) fn note_image(&self, source: &ImageSource, image: &Image) {
        let mut images = self.images.lock();
        images.retain(|(known, _)| known != source);
        images.push_front((source.clone(), image.clone()));
        images.truncate(MAX_IMAGES);
    }

    pub fn image(&self, source: &ImageSource) -> Option<Image> {
        let images = self.images.lock();
        let found = images.iter().find(|(known, _)| known == source);
        found.map(|(_, image)| image.clone())
    }

    pub fn has_room_for(&self, trial_dir: &Path) -> bool {
        let starting = self.starting.lock();
        starting.len() < MAX_SPARES && !starting.contains_key(trial_dir)
    }

    pub fn add(&self, trial_dir: PathBuf, starting: JoinHandle<Option<Spare>>) {
        self.starting.lock().insert(trial_dir, starting);
    }

    async fn take(&self, trial_dir: &Path) -> Option<Spare> {
        let starting = self.starting.lock().remove(trial_dir)?;
        starting.await.ok()?
    }
}

/// Whether such a container can wait for its trial, or for its removal, and keep nothing from others.
pub(super) fn may_overlap(stage: &Stage, request: &ContainerRequest) -> bool {
    let (plan, mounts) = (&request.plan, &stage.task.config.agent.mounts);
    stage.context.backend.allows_spares()
        && plan.project.is_none()
        && plan.settings.gpus == 0
        && mounts.iter().all(|mount| mount.read_only)
}

/// Starts the first container of a trial that has not begun. A failure is left for it to find.
pub async fn start_spare(
    context: &Context,
    (task, dir): (&Task, &Path),
    (work, treatment): (Work<'_>, Option<&Treatment>),
    image: &Image,
    stop: &CancellationToken,
) -> Option<Spare> {
    let (whole, backend) = (&Stage::whole(context, task, dir), &context.backend);
    let planning = async {
        let request = match work {
            Work::Agent(ready) => agent::first_request(whole, ready, treatment, image).await,
            Work::Saved | Work::CopiedFrom(_) => ContainerRequest::new(whole, Purpose::Tests),
        };
        let request = request.ok().filter(|it| may_overlap(whole, it))?;
        let (spec, _) = describe(whole, &request, image).await.ok()?;
        (!looks_up_names(&spec)).then_some((spec, request.plan.settings.build_timeout))
    };
    let (spec, limit) = stop.run_until_cancelled(planning).await??;
    let starting = timeout(limit, async {
        backend.create(&spec).await?;
        backend.start(&spec).await
    });
    match stop.run_until_cancelled(starting).await {
        Some(Ok(Ok(guest))) => return Some(Spare { spec, guest }),
        Some(Ok(Err(_))) => {}
        Some(Err(_)) | None => context.removals.ask_for_sweep(),
    }
    context.removals.begin(spec.name).await;
    None
}

/// A firewall does that only as it starts, and the answers could be old by the time of the trial.
fn looks_up_names(spec: &ContainerSpec) -> bool {
    let is_name = |(host, _): &(String, _)| host.parse::<IpAddr>().is_err();
    matches!(&spec.network, Network::Firewall(firewall) if firewall.named.iter().any(is_name))
}

/// The guest of the trial's spare, if that fits `wanted` and still runs. `wanted` then gets its name.
pub(super) async fn claim(stage: &Stage<'_>, wanted: &mut ContainerSpec) -> Option<Guest> {
    let Spare { mut spec, guest } = stage.context.spares.take(stage.trial_dir).await?;
    let name = std::mem::replace(&mut spec.name, wanted.name.clone());
    let remote = guest.remote();
    if spec == *wanted && matches!(timeout(PATIENCE, remote.ping()).await, Ok(Ok(()))) {
        wanted.name = name;
        return Some(guest);
    }
    drop(guest);
    stage.context.removals.begin(name).await;
    None
}

/// For a trial that has ended, or has to wait, without asking for its spare.
pub async fn discard_spare(context: &Context, trial_dir: &Path) {
    if let Some(Spare { spec, guest }) = context.spares.take(trial_dir).await {
        drop(guest);
        context.removals.begin(spec.name).await;
    }
}

/// For the trials that never began.
pub async fn discard_spares(context: &Context) {
    let dirs = Vec::from_iter(context.spares.starting.lock().keys().cloned());
    for dir in dirs {
        discard_spare(context, &dir).await;
    }
}
