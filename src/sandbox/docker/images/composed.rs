//! Has Docker Compose build an image that needs secrets, SSH, further contexts or a remote one.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::build::is_failed_command;
use super::progress::{plain, shorten};
use super::{Images, NAME_LABEL, REPOSITORY, inspect, parse};
use crate::input::lossy_text;
use crate::sandbox::docker::stack::{Order, Up};
use crate::sandbox::docker::{OWNER_LABEL, emulation};
use crate::sandbox::image::limit::image_in;
use crate::sandbox::image::log::{Log, Sink};
use crate::sandbox::image::retry::{Setback, Trouble, is_engine_fault};
use crate::sandbox::{EngineError, Image, ImageError, ImageRequest};
use crate::task::compose::IMAGE_CONTEXT;
use crate::task::{BuildOptions, ComposeBuild};

const LOG_INTERVAL: Duration = Duration::from_millis(200);
const QUOTED_LINES: usize = 12;

impl Images {
    /// Builds it once in each job. Only the builder's cache knows all that the image depends on.
    pub(super) async fn compose(
        &self,
        request: &ImageRequest,
        dir: &Path,
        how: &BuildOptions,
        more: &ComposeBuild,
        sink: Sink,
    ) -> Result<Image, ImageError> {
        let read = |text: &str| serde_json::from_str::<Value>(text).unwrap_or_default();
        let (mut build, secrets) = (read(&more.keys), read(&more.secrets));
        let mut arguments = self.settings.proxy_arguments(&self.engine.info.address);
        arguments.extend(how.arguments.clone());
        build["context"] = dir.to_string_lossy().into();
        build["args"] = json!(std::collections::BTreeMap::from_iter(arguments));
        let (mut dockerfile, mut inline) = (how.dockerfile.clone(), how.inline.clone());
        let (mut content, mut local_context) = (String::new(), None);
        if dir.is_absolute() {
            // Its text has the job's image maps applied.
            let context = self.context(dir, how.clone(), request.pin.clone()).await?;
            (dockerfile, inline) = (None, Some(context.dockerfile.text.clone()));
            content.clone_from(&context.digest);
            local_context = Some(context);
        }
        for (key, value) in [
            ("dockerfile", dockerfile),
            ("dockerfile_inline", inline),
            ("target", how.target.clone()),
        ] {
            if let Some(value) = value {
                build[key] = value.into();
            }
        }
        if let Some(arch) = self.options.platform {
            build["platforms"] = json!([arch.platform()]);
        }
        for (name, source) in &more.contexts {
            let Some(source) = source.clone() else {
                continue;
            };
            let request = ImageRequest {
                source,
                log: request.log.clone(),
                secrets: request.secrets.clone(),
                queued: request.queued.clone(),
                pin: None,
            };
            let image = Box::pin(self.provide(&request)).await?;
            build["additional_contexts"][name] = format!("{IMAGE_CONTEXT}{}", image.name).into();
        }

        let digest = Sha256::digest(json!([build, secrets, content]).to_string());
        let digest = hex::encode(&digest[..16]);
        let text = format!("{REPOSITORY}:{digest}");
        build["labels"] = json!({OWNER_LABEL: "image", NAME_LABEL: text});
        build["no_cache"] = self.options.force_build.into();
        let services = json!({"task": {"image": text, "build": build}});
        let mut model = json!({"name": "bench", "services": services, "secrets": secrets});
        let variables = Vec::from_iter(more.variables.clone());

        let (this, name) = (self.clone(), parse(&text)?);
        let doing = format!("build {}", dir.display());
        let bases = local_context.iter().flat_map(|it| &it.dockerfile.bases);
        let bases = Vec::from_iter(bases.map(|base| base.name.clone()));
        self.note_needs(name.clone(), bases).await;
        self.once(name, sink, |log: Arc<Log>| async move {
            let mut is_foreign = this.if_foreign(this.options.platform).is_some();
            if let Some(context) = &local_context {
                let bases = this.local_bases(context).await?;
                let bases = this.complete_bases(context, bases, &log).await?;
                is_foreign = this.is_foreign(context, &bases);
                let build = &mut model["services"]["task"]["build"];
                build["dockerfile_inline"] = bases.pinned(context, this.arch())?.into();
                if let Some(arch) = this.build_platform(context, &bases) {
                    build["platforms"] = json!([arch.platform()]);
                }
            }
            let variables = variables.into_iter().chain(this.engine.compose_variable());
            let order = Order::new(&model, variables.collect());
            let old = inspect(&this.engine.client, &text).await?;
            log.line(&format!("Building {text} with Docker Compose"));
            let limits = &this.options.pull_limits;
            let attempt = || limits.watch(attempt(&order, &doing, is_foreign, &log));
            let building = this.builds.run(&log, this.backoff.retry(&log, attempt));
            this.replace(text, old, building).await
        })
        .await
    }
}

async fn attempt(order: &Order, doing: &str, is_foreign: bool, log: &Log) -> Result<(), Setback> {
    let mut compose = Up::run(order, &["--progress=plain", "build"]).await?;
    let mut n_logged = 0;
    let ended = loop {
        let ended = tokio::time::timeout(LOG_INTERVAL, compose.wait()).await;
        let said = compose.output_from(n_logged)?;
        log.write(&said);
        n_logged += said.len() as u64;
        if let Ok(ended) = ended {
            break ended;
        }
    };
    let Err(EngineError::Refused(_)) = ended else {
        return Ok(ended?);
    };
    let said = compose.output_from(n_logged.saturating_sub(1 << 16))?;
    Err(explain(doing, &plain(&lossy_text(&said)), is_foreign))
}

fn explain(doing: &str, said: &str, is_foreign: bool) -> Setback {
    let lines = Vec::from_iter(said.lines().filter(|line| !line.trim().is_empty()));
    let reason = lines.last().copied().unwrap_or_default();
    // The message of a failed RUN quotes the task's command, which may hold any words.
    if !is_failed_command(reason) {
        let cause = format!("cannot {doing}: {reason}");
        if is_engine_fault(reason) || reason.contains("Cannot connect to the Docker daemon") {
            return EngineError::Unavailable(cause).into();
        }
        if let Some(trouble) = Trouble::of(reason).filter(|it| *it != Trouble::Missing) {
            return trouble.into_setback(&cause, image_in(reason));
        }
    }
    if emulation::is_lacking(said, is_foreign) {
        return emulation::lacking(doing).into();
    }
    let last = &lines[lines.len().saturating_sub(QUOTED_LINES)..];
    let mut text = format!("cannot {doing}");
    text.extend(last.iter().map(|line| format!("\n  {}", shorten(line))));
    if reason.contains("moby.buildkit.frontend.contexts") {
        text += "\n`additional_contexts` needs Docker 23 or later.";
    }
    // As in any build, the output that would tell of a missing emulator may not have been sent.
    if is_foreign && is_failed_command(reason) && !said.contains(" ERROR: ") {
        return Setback::passing(ImageError::Build(text));
    }
    ImageError::Build(text).into()
}
