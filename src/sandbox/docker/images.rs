//! Provides each image once, however many trials ask for it.

mod bases;
mod build;
mod composed;
mod context;
mod dockerfile;
mod export;
mod known_contexts;
mod progress;
mod pull;
mod slots;
#[cfg(test)]
mod tests;
mod variants;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bollard::models::ImageInspect;
use bollard::query_parameters::{RemoveImageOptions, TagImageOptions};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::OWNER_LABEL;
use super::engine::{Engine, Settings, failure, status, unless_missing};
use crate::sandbox::image::log::{self, Log, Sink};
use crate::sandbox::image::once::OncePerKey;
use crate::sandbox::image::retry::Backoff;
use crate::sandbox::image::{ImageName, ImageOptions, mapped};
use crate::sandbox::{Arch, ContextPin, EngineError, Image, ImageError, ImageRequest};
use crate::task::{BuildOptions, ImageSource};
use context::Context;
pub use context::pin_context;
use slots::Slots;
use variants::arch_of;

const REPOSITORY: &str = "bench-image";
/// The name that an image was built under. An image that only inherits it has another name.
const NAME_LABEL: &str = "bench.image";
/// The IDs that the images it was built from had then.
const BASES_LABEL: &str = "bench.bases";

/// Cheap to clone.
#[derive(Clone)]
pub struct Images {
    engine: Engine,
    settings: Arc<Settings>,
    options: Arc<ImageOptions>,
    backoff: Backoff,
    pulls: Arc<Slots>,
    builds: Arc<Slots>,
    contexts: Arc<OncePerKey<(PathBuf, BuildOptions), Arc<Context>>>,
    images: Arc<OncePerKey<ImageName, Image>>,
    ledger: Arc<Mutex<Ledger>>,
    /// Held for writing during a removal, so that nobody is handed an image on its way out.
    removal: Arc<tokio::sync::RwLock<()>>,
}

/// What this job did and needs.
#[derive(Default)]
struct Ledger {
    built: HashSet<ImageName>,
    pulled: HashSet<ImageName>,
    /// The builds in which the builder's own pull has met a limit.
    refused: HashSet<ImageName>,
    /// For each image that was asked for and not removed since: itself and its bases.
    needs: HashMap<ImageName, Vec<ImageName>>,
}

impl Images {
    /// `engine` gives its own architecture, whatever platform the job asks for.
    pub fn new(engine: Engine, settings: Settings, options: ImageOptions) -> Self {
        Self {
            engine,
            settings: Arc::new(settings),
            pulls: Arc::new(Slots::new(options.max_pulls, "--n-concurrent-pulls")),
            builds: Arc::new(Slots::new(options.max_builds, "--n-concurrent-builds")),
            options: Arc::new(options),
            backoff: Backoff::default(),
            contexts: Arc::default(),
            images: Arc::default(),
            ledger: Arc::default(),
            removal: Arc::default(),
        }
    }

    pub async fn provide(&self, request: &ImageRequest) -> Result<Image, ImageError> {
        let sink = log::sink_for(request);
        match &request.source {
            ImageSource::Prebuilt(named) => {
                let named = named.trim();
                let text =
                    mapped(&self.options.image_maps, &parse(named)?).unwrap_or(named.to_owned());
                self.note_needs(parse(&text)?, Vec::new()).await;
                self.prebuilt(text, sink).await
            }
            ImageSource::Build(dir) | ImageSource::BuildWith(dir, _) => {
                let how = match &request.source {
                    ImageSource::BuildWith(_, how) => how.clone(),
                    _ => BuildOptions::default(),
                };
                if let Some(more) = &how.by_compose {
                    return self.compose(request, dir, &how, more, sink).await;
                }
                let context = self.context(dir, how, request.pin.clone()).await?;
                let name = parse(&self.built_name(&context))?;
                let bases = context
                    .dockerfile
                    .bases
                    .iter()
                    .map(|base| base.name.clone());
                self.note_needs(name.clone(), bases.collect()).await;
                let this = self.clone();
                self.once(name, sink, |log| async move {
                    this.find_or_build(&context, &log).await
                })
                .await
            }
        }
    }

    /// Also removes the bases that this job pulled for it, once no other of its images needs them.
    pub async fn remove(&self, image: &Image) -> Result<(), EngineError> {
        let Ok(name) = image.name.parse::<ImageName>() else {
            return Ok(());
        };
        let _alone = self.removal.write().await;
        let needs = self.ledger.lock().needs.remove(&name);
        for name in needs.unwrap_or(vec![name]) {
            if self
                .ledger
                .lock()
                .needs
                .values()
                .flatten()
                .any(|needed| *needed == name)
            {
                continue;
            }
            let text = &name.spellings()[0];
            let is_ours = self.ledger.lock().pulled.contains(&name)
                || (inspect(&self.engine.client, text).await?)
                    .is_some_and(|found| is_built_as(text, &labels(&found)));
            if !is_ours {
                continue;
            }
            match (self
                .engine
                .client
                .remove_image(text, None::<RemoveImageOptions>, None))
            .await
            {
                // A container or another image uses it.
                Err(error) if status(&error) == Some(409) => continue,
                Err(error) if status(&error) != Some(404) => {
                    return Err(failure(&format!("remove the image {text}"), error));
                }
                _ => {}
            }
            self.images.forget(&name);
            self.ledger.lock().pulled.remove(&name);
        }
        Ok(())
    }

    async fn note_needs(&self, name: ImageName, bases: Vec<ImageName>) {
        if self.options.keeps_images {
            return;
        }
        let _no_removal = self.removal.read().await;
        let needs = [vec![name.clone()], bases].concat();
        self.ledger.lock().needs.insert(name, needs);
    }

    async fn context(
        &self,
        dir: &Path,
        how: BuildOptions,
        pin: Option<ContextPin>,
    ) -> Result<Arc<Context>, ImageError> {
        let key = (dir.to_owned(), how.clone());
        let (options, owned_dir) = (self.options.clone(), dir.to_owned());
        let pin = pin.filter(|pin| pin.arch == self.arch());
        let arch = self.arch().image_name();
        let read = |_| async move {
            let stop = CancellationToken::new();
            let _stop_when_dropped = stop.clone().drop_guard();
            let read = move || Context::read(owned_dir, how, &options.image_maps, arch, &stop);
            let context = finished(tokio::task::spawn_blocking(read).await);
            Ok(Arc::new(context::check_pin(context, pin)?))
        };
        self.contexts.join(key, Box::new(|_| {}), read).await
    }

    fn arch(&self) -> Arch {
        self.options.platform.unwrap_or(self.engine.info.arch)
    }

    /// Jobs for different platforms do not displace each other's images.
    fn built_name(&self, context: &Context) -> String {
        let name = format!("{REPOSITORY}:{}", context.digest);
        match self.if_foreign(self.options.platform) {
            Some(arch) => format!("{name}-{}", arch.image_name()),
            None => name,
        }
    }

    /// Shares `work` among callers, and does it again if the image has vanished from the engine.
    async fn once<Work>(
        &self,
        name: ImageName,
        sink: Sink,
        work: impl FnOnce(Arc<Log>) -> Work,
    ) -> Result<Image, ImageError>
    where
        Work: Future<Output = Result<Image, ImageError>> + Send + 'static,
    {
        if let Some(known) = self.images.value(&name) {
            if inspect(&self.engine.client, &known.id).await?.is_some() {
                return Ok(known);
            }
            self.images.forget(&name);
        }
        self.images.join(name, sink, work).await
    }

    async fn prebuilt(&self, text: String, sink: Sink) -> Result<Image, ImageError> {
        let (this, name) = (self.clone(), parse(&text)?);
        self.once(name.clone(), sink, |log| async move {
            if let Some(found) = this.variant(&text, this.options.platform).await? {
                return Ok(this.describe(text, found));
            }
            // Removing the name would take the user's variant for another platform with it.
            let is_new = this.variant(&text, None).await?.is_none();
            this.pulls.run(&log, pull::pull(&this, &name, &log)).await?;
            if is_new {
                this.ledger.lock().pulled.insert(name);
            }
            this.just_made(text).await
        })
        .await
    }

    async fn find_or_build(
        &self,
        context: &Arc<Context>,
        log: &Arc<Log>,
    ) -> Result<Image, ImageError> {
        let text = self.built_name(context);
        let name = parse(&text)?;
        let (existing, bases) = tokio::try_join!(
            inspect(&self.engine.client, &text),
            self.local_bases(context)
        )?;
        let is_forced = self.options.force_build && !self.ledger.lock().built.contains(&name);
        let existing = existing.filter(|found| is_built_as(&text, &labels(found)));
        let arch = self.options.platform.or(bases.root_arch(context));
        let is_current = |found: &&ImageInspect| {
            arch.is_none_or(|arch| arch_of(found) == Some(arch)) && has_bases(found, &bases.ids())
        };
        if let Some(found) = existing.as_ref().filter(is_current).filter(|_| !is_forced) {
            return Ok(self.describe(text, found.clone()));
        }

        let bases = self.complete_bases(context, bases, log).await?;
        let ids = Vec::from_iter(bases.ids().iter().map(|(name, id)| format!("{name}={id}")));
        let labels = [
            (OWNER_LABEL, "image".to_owned()),
            (NAME_LABEL, text.clone()),
            (BASES_LABEL, ids.join(",")),
        ];
        let order = build::Order {
            context: context.clone(),
            bases: &bases,
            name: &text,
            labels: labels.map(|(key, value)| (key.to_owned(), value)).into(),
            skips_cache: is_forced,
        };
        let (limits, missing) = (&self.options.pull_limits, bases.missing(context));
        // Until it has been refused, the builder may have that base in its cache.
        let was_refused = self.ledger.lock().refused.contains(&name);
        let registry = missing.map(|base| base.registry).filter(|_| was_refused);
        if let Some(registry) = &registry {
            limits.check(registry)?;
        }
        let building = self.builds.run(log, build::build(self, &order, log));
        let built = self.replace(text.clone(), existing, building).await;
        if matches!(built, Err(ImageError::Engine(EngineError::PullLimit(_)))) {
            self.ledger.lock().refused.insert(name.clone());
        }
        let image = built?;
        if let Some(registry) = &registry {
            limits.note_pull(registry);
        }
        self.ledger.lock().built.insert(name);
        Ok(image)
    }

    /// Runs a build of the image `name`, and gives the one that it displaces another name. Another
    /// job may still use that, and with no name `bench clean` could not tell it from a user's.
    async fn replace(
        &self,
        name: String,
        old: Option<ImageInspect>,
        build: impl Future<Output = Result<(), ImageError>>,
    ) -> Result<Image, ImageError> {
        let client = &self.engine.client;
        let retired = old.and_then(|old| old.id).map(|id| {
            let short = id.trim_start_matches("sha256:");
            (format!("{name}-old-{short:.12}"), id)
        });
        // Beforehand, since the containerd store drops an image with its last name.
        if let Some((retired, id)) = &retired {
            let tag = TagImageOptions {
                repo: Some(REPOSITORY.into()),
                tag: retired.rsplit(':').next().map(str::to_owned),
            };
            // It may be gone already, and the new image is good in any case.
            let _ = client.tag_image(id, Some(tag)).await;
        }
        let image = async {
            build.await?;
            self.just_made(name).await
        }
        .await;
        if let Some((retired, id)) = retired
            && !image.as_ref().is_ok_and(|new| new.id != id)
        {
            let _ = (client.remove_image(&retired, None::<RemoveImageOptions>, None)).await;
        }
        image
    }

    async fn just_made(&self, name: String) -> Result<Image, ImageError> {
        if let Some(found) = self.variant(&name, self.options.platform).await? {
            return Ok(self.describe(name, found));
        }
        let Some(other) = inspect(&self.engine.client, &name).await? else {
            let text = format!("the engine reported success, but has no image {name}");
            return Err(EngineError::Unavailable(text).into());
        };
        let mut text = format!(
            "there is no image {name} for {}\n  Name another platform with --platform, or leave it out.",
            self.arch().platform()
        );
        if variants::is_in_containerd(&other) {
            text += " To choose between two variants on the engine, bench needs Docker 28.1.";
        }
        Err(ImageError::NotFound(text))
    }

    fn describe(&self, name: String, found: ImageInspect) -> Image {
        let (bases, foreign_arch) = (recorded_bases(&found), self.if_foreign(arch_of(&found)));
        let config = found.config.unwrap_or_default();
        Image {
            name,
            bases,
            foreign_arch,
            id: found.id.unwrap_or_default(),
            user: config.user.filter(|user| !user.is_empty()),
            workdir: config.working_dir.filter(|dir| !dir.is_empty()),
            entrypoint: config.entrypoint.unwrap_or_default(),
            command: None,
            env: config.env.unwrap_or_default(),
        }
    }
}

pub async fn inspect(
    client: &bollard::Docker,
    name: &str,
) -> Result<Option<ImageInspect>, EngineError> {
    let answer = client.inspect_image(name).await;
    unless_missing(&format!("look up the image {name}"), answer)
}

/// Whether bench built the image with these labels, and gave it this tag.
pub fn is_built_as(tag: &str, labels: &HashMap<String, String>) -> bool {
    let built_as = tag.split_once("-old-").map_or(tag, |(name, _)| name);
    labels.get(NAME_LABEL).is_some_and(|name| name == built_as)
}

fn labels(image: &ImageInspect) -> HashMap<String, String> {
    (image.config.as_ref())
        .and_then(|config| config.labels.clone())
        .unwrap_or_default()
}

/// A base that is no longer on the engine does not count against the image.
fn has_bases(image: &ImageInspect, bases: &BTreeMap<String, String>) -> bool {
    let recorded = recorded_bases(image);
    (bases.iter()).all(|(name, id)| recorded.get(name) == Some(id))
}

fn recorded_bases(image: &ImageInspect) -> BTreeMap<String, String> {
    let recorded = labels(image).remove(BASES_LABEL).unwrap_or_default();
    let pairs = recorded.split(',').filter_map(|pair| pair.split_once('='));
    (pairs.map(|(name, id)| (name.to_owned(), id.to_owned()))).collect()
}

fn parse(name: &str) -> Result<ImageName, ImageError> {
    name.parse().map_err(ImageError::NotFound)
}

/// The outcome of work on a blocking thread.
fn finished<T>(
    joined: Result<Result<T, ImageError>, tokio::task::JoinError>,
) -> Result<T, ImageError> {
    joined.map_err(|error| {
        EngineError::Unavailable(format!("cannot read the build context: {error}"))
    })?
}
