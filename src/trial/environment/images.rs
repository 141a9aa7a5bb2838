//! Provides images within their time limit, to a trial or ahead of it, and keeps a job to one
//! version of each.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Once};
use std::time::Duration;

use parking_lot::Mutex;
use tempfile::{NamedTempFile, TempPath};
use tokio_util::sync::CancellationToken;

use super::pull_limit;
use crate::record::error::ErrorKind;
use crate::record::settings::Arch;
use crate::record::trial::platform_pin;
use crate::sandbox::{EngineError, Image, ImageError, ImageRequest, PullLimit};
use crate::task::{ContainerPlan, ImageSource};
use crate::trial::{Context, Failure, Journal, Resources, Signal, Stage};

/// The pulls and builds that began early, each until the first trial asks for its image.
#[derive(Default)]
pub struct Prefetches(Mutex<HashMap<ImageSource, Arc<Prefetch>>>);

pub struct Prefetch {
    source: ImageSource,
    limit: Duration,
    log: TempPath,
    expired: CancellationToken,
}

impl Prefetches {
    /// None where it has been announced, or no log can be kept. The trial then does the work itself.
    pub fn announce(&self, source: ImageSource, limit: Duration) -> Option<Arc<Prefetch>> {
        if self.0.lock().contains_key(&source) {
            return None;
        }
        let log = NamedTempFile::with_prefix("bench-log-").ok()?;
        let prefetch = Arc::new(Prefetch {
            source: source.clone(),
            limit,
            log: log.into_temp_path(),
            expired: CancellationToken::new(),
        });
        self.0.lock().insert(source, prefetch.clone());
        Some(prefetch)
    }
}

impl Prefetch {
    /// A failure is left for the trial to find: the backend remembers those that would recur.
    pub async fn run(&self, context: &Context) -> Option<(ImageSource, Image)> {
        Some((self.source.clone(), self.ask(context).await?.ok()?))
    }

    async fn ask(&self, context: &Context) -> Option<Result<Image, ImageError>> {
        let provided = ask(context, &self.source, self.limit, self.log.to_path_buf()).await;
        match &provided {
            None => self.expired.cancel(),
            // It will be asked for anew.
            Some(Err(ImageError::Engine(EngineError::PullLimit(_)))) => {
                context.prefetches.0.lock().remove(&self.source);
            }
            Some(_) => {}
        }
        provided
    }
}

/// What came of making a trial's images before its start.
#[derive(Default)]
pub struct Obtained {
    pub images: Vec<(ImageSource, Image)>,
    /// What keeps the next of them away.
    pub limit: Option<PullLimit>,
}

impl Obtained {
    /// Stops at the first failure. Any but a pull limit is left for the trial to find.
    pub async fn all(
        context: &Context,
        sources: Vec<(ImageSource, Duration)>,
        stop: &CancellationToken,
    ) -> Self {
        let mut obtained = Self::default();
        for (source, limit) in sources {
            let asking = async {
                match context.prefetches.announce(source.clone(), limit) {
                    Some(prefetch) => prefetch.ask(context).await,
                    None => ask(context, &source, limit, "/dev/null".into()).await,
                }
            };
            match stop.run_until_cancelled(asking).await.flatten() {
                Some(Ok(image)) => obtained.images.push((source, image)),
                Some(Err(ImageError::Engine(EngineError::PullLimit(limit)))) => {
                    obtained.limit = Some(limit);
                    break;
                }
                _ => break,
            }
        }
        obtained
    }
}

/// The id and the platform that each image's name has stood for in the job.
pub struct ImagePins(Mutex<BTreeMap<String, String>>);

impl ImagePins {
    pub fn new(earlier: BTreeMap<String, String>) -> Self {
        Self(Mutex::new(earlier))
    }

    /// The earlier value, if that was another.
    fn pin(&self, key: String, value: &str) -> Option<String> {
        let mut pins = self.0.lock();
        let pinned = pins.entry(key).or_insert_with(|| value.to_owned());
        (pinned != value).then(|| pinned.clone())
    }

    fn check_platform(&self, name: &str, arch: Arch) -> Result<(), Failure> {
        let platform = arch.platform();
        let Some(pinned) = self.pin(platform_pin(name), &platform) else {
            return Ok(());
        };
        let message = format!(
            "the image {name} was for {pinned} in earlier trials of this job, and is now for \
             {platform}. Leave the engine only the earlier variant of it or of its base, and \
             resume; or start a new job with --platform"
        );
        Err(Failure::new(ErrorKind::TaskChanged, message))
    }

    fn check_id(&self, name: &str, id: &str) -> Result<(), Failure> {
        let Some(pinned) = self.pin(name.to_owned(), id) else {
            return Ok(());
        };
        let message = format!(
            "the image {name} was {pinned} for earlier trials of this job, and is now {id}. Put \
             the earlier one back, as with `docker tag {pinned} {name}`, and resume; or start a \
             new job"
        );
        Err(Failure::new(ErrorKind::TaskChanged, message))
    }
}

/// Provides `source`, which is the image of `plan` or of one of its sidecars.
pub async fn provide(
    stage: &Stage<'_>,
    journal: &mut Journal,
    resources: &mut Resources,
    plan: &ContainerPlan<'_>,
    source: &ImageSource,
    log_name: &str,
) -> Result<Image, Failure> {
    loop {
        match try_provide(stage, journal, resources, plan, source, log_name).await {
            Ok(image) => return Ok(image),
            Err(failure) => pull_limit::wait_out(stage, journal, failure).await?,
        }
    }
}

/// As `provide`, but it fails at a pull limit.
pub async fn try_provide(
    stage: &Stage<'_>,
    journal: &mut Journal,
    resources: &mut Resources,
    plan: &ContainerPlan<'_>,
    source: &ImageSource,
    log_name: &str,
) -> Result<Image, Failure> {
    let limit = plan.settings.build_timeout;
    let provided = within_limit(stage.context, source, limit, stage.dir.join(log_name)).await;
    let image = provided
        .ok_or_else(|| super::too_slow(&format!("the image (see {log_name})"), limit))??;
    journal.note(format_args!("image {} ({})", image.name, image.id));
    if image.foreign_arch.is_some() {
        note_emulation(stage, journal, &image);
    }
    resources.images.push((source.clone(), image.clone()));
    // No two builds give the same id, so a built image is known by what it was built from.
    let ids = match source {
        ImageSource::Prebuilt(_) => [(image.name.clone(), image.id.clone())].into(),
        _ => image.bases.clone(),
    };
    let (pins, details) = (&stage.context.image_pins, &mut journal.result.bench);
    for (name, id) in ids {
        pins.check_id(&name, &id)?;
        details.images.insert(name, id);
    }
    let arch = arch_of(stage, &image);
    pins.check_platform(&image.name, arch)?;
    details.platforms.insert(image.name.clone(), arch);
    Ok(image)
}

pub fn arch_of(stage: &Stage<'_>, image: &Image) -> Arch {
    (image.foreign_arch).unwrap_or(stage.context.backend.engine().arch)
}

fn note_emulation(stage: &Stage<'_>, journal: &mut Journal, image: &Image) {
    static FIRST: Once = Once::new();
    let (name, platform) = (&image.name, image.platform());
    journal.note(format_args!("it is for {platform}"));
    // Otherwise the user has asked for it.
    if image.foreign_arch != Some(stage.context.backend.engine().arch) {
        FIRST.call_once(|| {
            let text = format!(
                "The image {name} is for {platform}, and the engine is not. Such images run under \
                 emulation, which is slower, so their tasks may need --timeout-multiplier. If one exists \
                 for the engine too, --platform {} takes that",
                stage.context.backend.engine().arch.platform()
            );
            let _ = stage.context.signals.send(Signal::Notice { text });
        });
    }
}

/// None if it took longer than `limit`. A prefetch counts toward that, so that whether a build
/// is in time does not depend on its task's place in the job.
async fn within_limit(
    context: &Context,
    source: &ImageSource,
    limit: Duration,
    log: PathBuf,
) -> Option<Result<Image, ImageError>> {
    let asking = ask(context, source, limit, log.clone());
    let Some(prefetch) = context.prefetches.0.lock().remove(source) else {
        return asking.await;
    };
    let provided = tokio::select! {
        biased;
        () = prefetch.expired.cancelled(), if prefetch.limit >= limit => None,
        provided = asking => provided,
    };
    // Work that was still running, or had failed, has written its whole log there already.
    if !log.exists() && fs::metadata(&prefetch.log).is_ok_and(|early| early.len() > 0) {
        // `fs::copy` would pass on the mode of a temporary file.
        let copy = |mut early| std::io::copy(&mut early, &mut fs::File::create(&log)?);
        let _ = fs::File::open(&prefetch.log).and_then(copy);
    }
    provided
}

async fn ask(
    context: &Context,
    source: &ImageSource,
    limit: Duration,
    log: PathBuf,
) -> Option<Result<Image, ImageError>> {
    let request = ImageRequest {
        source: source.clone(),
        log,
        secrets: context.secrets.clone(),
        queued: Default::default(),
        pin: context.context_pins.of(source),
    };
    let providing = context.backend.provide_image(&request);
    let provided = request.queued.within(limit, providing).await;
    if let Some(Ok(image)) = &provided {
        context.spares.note_image(source, image);
    }
    provided
}
