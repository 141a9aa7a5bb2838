//! Builds one image, and explains a build that failed.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::pin::pin;
use std::sync::Arc;

use bollard::auth::DockerCredentials;
use bollard::errors::Error;
use bollard::query_parameters::{BuildImageOptions, BuilderVersion};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::bases::LocalBases;
use super::context::Context;
use super::progress::{Progress, plain, shorten};
use super::{Images, finished};
use crate::problem::Problem;
use crate::sandbox::docker::emulation;
use crate::sandbox::docker::engine::{complaint, failure, reported, status};
use crate::sandbox::image::credentials;
use crate::sandbox::image::limit::image_in;
use crate::sandbox::image::log::Log;
use crate::sandbox::image::retry::{Setback, Trouble, is_engine_fault};
use crate::sandbox::{Arch, ImageError};

const CHUNK_BYTES: usize = 64 << 10;
const CHUNKS_IN_FLIGHT: usize = 4;

pub struct Order<'a> {
    pub context: Arc<Context>,
    pub bases: &'a LocalBases,
    pub name: &'a str,
    pub labels: HashMap<String, String>,
    pub skips_cache: bool,
}

type Logins = HashMap<String, DockerCredentials>;

pub async fn build(images: &Images, order: &Order<'_>, log: &Log) -> Result<(), ImageError> {
    let context = &order.context;
    log.line(&format!(
        "Building {} from {}",
        order.name,
        context.dir.display()
    ));
    let mut uses_buildkit = !images.engine.is_podman && images.settings.wants_buildkit;
    // Given an archive, only the classic builder can keep the Dockerfile out of the context.
    if uses_buildkit && context.may_leak_dockerfile() {
        uses_buildkit = context.dockerfile.needs_buildkit;
        log.line(match uses_buildkit {
            true => {
                "Warning: the Dockerfile needs BuildKit, so COPY sees it although it is ignored"
            }
            false => {
                "Using the classic builder, which keeps the ignored Dockerfile out of the image"
            }
        });
    }
    let mut logins = Logins::new();
    for registry in &context.dockerfile.registries {
        if let Some(login) = credentials::login(&images.settings, registry, log).await {
            let keys = credentials::builder_keys(registry).into_iter();
            logins.extend(keys.map(|key| (key.to_owned(), login.clone())));
        }
    }
    let build = Build {
        images,
        order,
        log,
        logins,
        uses_buildkit,
        dockerfile: match uses_buildkit {
            true => order.bases.pinned(context, images.arch())?,
            false => context.dockerfile.text.clone(),
        },
    };
    let limits = &images.options.pull_limits;
    let attempt = || limits.watch(build.attempt());
    images.backoff.retry(log, attempt).await
}

struct Build<'a> {
    images: &'a Images,
    order: &'a Order<'a>,
    log: &'a Log,
    logins: Logins,
    uses_buildkit: bool,
    /// As it is sent.
    dockerfile: String,
}

impl Build<'_> {
    async fn attempt(&self) -> Result<(), Setback> {
        let (client, _hang_up) = self.images.engine.long_call()?;
        let stop = CancellationToken::new();
        let _stop_when_dropped = stop.clone().drop_guard();
        let (sender, mut chunks) = mpsc::channel(CHUNKS_IN_FLIGHT);
        let (context, for_buildkit) = (self.order.context.clone(), self.uses_buildkit);
        let dockerfile = self.dockerfile.clone();
        let packing = tokio::task::spawn_blocking(move || {
            let mut out = BufWriter::with_capacity(CHUNK_BYTES, Upload(sender));
            let packed = context.pack(&mut out, &dockerfile, for_buildkit, &stop);
            // An engine that stops reading gives its own reason.
            if out.flush().is_err() || out.get_ref().0.is_closed() {
                Ok(())
            } else {
                packed
            }
        });
        let body = bollard::body_stream(stream::poll_fn(move |cx| chunks.poll_recv(cx)));

        let mut progress = Progress::new(self.log);
        let building = async {
            let events = client.build_image(self.options(), Some(self.logins.clone()), Some(body));
            let mut events = pin!(reported(events));
            while let Some(event) = events.next().await {
                match event {
                    Ok(event) => progress.record(event),
                    Err(error) => return Err(self.setback(error, &mut progress)),
                }
            }
            Ok(())
        };
        let packed = async { Ok(finished(packing.await)?) };
        tokio::try_join!(biased; packed, building).map(drop)
    }

    fn options(&self) -> BuildImageOptions {
        let Images {
            settings, engine, ..
        } = self.images;
        let given = &self.order.context.options;
        let mut arguments = settings.proxy_arguments(&engine.info.address);
        arguments.extend(given.arguments.clone());
        let arch = (self.images).build_platform(&self.order.context, self.order.bases);
        BuildImageOptions {
            target: given.target.clone().unwrap_or_default(),
            t: Some(self.order.name.to_owned()),
            labels: Some(self.order.labels.clone()),
            nocache: self.order.skips_cache,
            forcerm: true,
            platform: arch.map(Arch::platform).unwrap_or_default(),
            buildargs: Some(arguments),
            version: match self.uses_buildkit {
                true => BuilderVersion::BuilderBuildKit,
                false => BuilderVersion::BuilderV1,
            },
            session: self
                .uses_buildkit
                .then(|| uuid::Uuid::new_v4().simple().to_string()),
            ..Default::default()
        }
    }

    fn setback(&self, error: Error, progress: &mut Progress) -> Setback {
        let message = complaint(&error).map(plain);
        progress.line(&format!(
            "ERROR: {}",
            message.clone().unwrap_or(error.to_string())
        ));
        let dockerfile = self.order.context.dir.join("Dockerfile");
        let doing = format!("build {}", dockerfile.display());
        let Some(message) = message else {
            return failure(&doing, error).into();
        };
        let step = progress.failed_step();
        // The message of a failed RUN quotes the task's command, which may hold any words.
        if !is_failed_command(&message) {
            // The classic builder trips when any image is removed while it searches its cache.
            if message.starts_with("unable to find image \"sha256:") {
                return Setback::passing(failure(&doing, error));
            }
            if is_engine_fault(&message) || !matches!(status(&error), None | Some(400 | 500)) {
                return failure(&doing, error).into();
            }
            let is_pull = is_about_an_image(&message, step.as_ref().map_or("", |(name, _)| name));
            // That path may also be in the address of an ADD.
            if (is_pull || message.contains("/v2/"))
                && let Some(trouble) = Trouble::of(&message)
            {
                let missing = self.order.bases.missing(&self.order.context);
                let image = image_in(&message).or(missing.filter(|_| is_pull));
                return trouble.into_setback(&format!("cannot {doing}: {message}"), image);
            }
        }

        // A busy BuildKit can end before it has sent the output that would tell of a missing emulator.
        let is_unexplained = self.uses_buildkit && step.is_none() && is_failed_command(&message);
        let mut text = format!("cannot {doing}");
        if let Some((name, lines)) = step {
            text += &format!("\n  {name}");
            text.extend(lines.iter().map(|line| format!("\n    {line}")));
        }
        text.extend(message.lines().map(|line| format!("\n  {}", shorten(line))));
        let is_foreign = (self.images).is_foreign(&self.order.context, self.order.bases);
        if emulation::is_lacking(&text, is_foreign) {
            return emulation::lacking(&doing).into();
        }
        if is_unexplained && is_foreign {
            return Setback::passing(ImageError::Build(text));
        }
        text.extend(
            self.missing_feature()
                .map(|problem| format!("\n{}", problem.in_file(dockerfile))),
        );
        ImageError::Build(text).into()
    }

    fn missing_feature(&self) -> Option<Problem> {
        let (dockerfile, engine) = (&self.order.context.dockerfile, &self.images.engine);
        let line = dockerfile.heredoc_line?;
        let problem = if !engine.has_heredocs {
            Problem::new(
                format!(
                    "Docker {} is too old for heredocs (<<)",
                    engine.info.version
                ),
                "Upgrade to Docker 23 or later, or move the text into a file and COPY it.",
            )
        } else if !engine.is_podman && !self.uses_buildkit {
            Problem::new("heredocs (<<) need BuildKit", "Unset DOCKER_BUILDKIT.")
        } else {
            return None;
        };
        Some(problem.at_line(line))
    }
}

pub fn is_failed_command(message: &str) -> bool {
    [
        "exit code: ",
        "returned a non-zero code",
        "did not complete successfully",
        "executor failed running",
        "while running runtime: exit status",
    ]
    .iter()
    .any(|sign| message.contains(sign))
}

/// Whether the builder failed while it fetched an image, and not, say, a file of the context.
fn is_about_an_image(message: &str, step: &str) -> bool {
    const STEPS: [&str; 5] = [
        "load metadata for ",
        "resolve image config for ",
        "docker-image://",
        "] FROM ",
        " : FROM ",
    ];
    const MESSAGES: [&str; 2] = [
        "invalid from flag value",
        "failed to resolve source metadata",
    ];
    step.starts_with("FROM ")
        || STEPS.iter().any(|sign| step.contains(sign))
        || MESSAGES.iter().any(|sign| message.contains(sign))
}

/// Hands the archive to the request, and blocks while the engine is behind.
struct Upload(mpsc::Sender<Bytes>);

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = Bytes::copy_from_slice(bytes);
        self.0
            .blocking_send(chunk)
            .map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
