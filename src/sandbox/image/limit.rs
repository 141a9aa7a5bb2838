//! A registry's limit on pulls: what is known of it, and when the next pull is worth a try.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use regex::Regex;
use reqwest::header::HeaderMap;

use super::registry::Client;
use super::retry::{Backoff, Setback};
use super::{DOCKER_HUB, ImageName, settings};
use crate::sandbox::EngineError;
use crate::units::duration;

/// The pauses where the registry names no time. A window slides, so pulls come free before its end.
const PAUSES: Backoff = Backoff {
    attempts: u32::MAX,
    first: Duration::from_secs(4),
    cap: Duration::from_secs(300),
};
/// Whatever a registry says, it is asked again after this long.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const BRIEF_PAUSE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const HEADERS_TIMEOUT: Duration = Duration::from_secs(10);
/// A quota that came back and is used up again is news only after this long.
const QUIET_TIME: Duration = Duration::from_secs(3600);

/// One refusal, which holds for every pull from its registry until it is over.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.notice)]
pub struct PullLimit(Arc<Refusal>);

#[derive(Debug, PartialEq, Eq)]
struct Refusal {
    notice: String,
    /// By the wall clock, which goes on while a laptop sleeps.
    next_try: SystemTime,
    /// Docker's config.json, which every `docker login` writes.
    config: PathBuf,
    config_written: Option<SystemTime>,
}

impl PullLimit {
    /// For the user. Refusals that bring no news have the same text.
    pub fn notice(&self) -> &str {
        &self.0.notice
    }

    /// Returns when it is time for another try, or when the user has logged in.
    pub async fn wait(&self) {
        while !self.is_over() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Whether the next try is so near that a person would wait for it.
    pub fn is_brief(&self) -> bool {
        self.0.next_try < SystemTime::now() + BRIEF_PAUSE
    }

    fn is_over(&self) -> bool {
        SystemTime::now() >= self.0.next_try || written(&self.0.config) != self.0.config_written
    }
}

fn written(path: &std::path::Path) -> Option<SystemTime> {
    path.metadata().and_then(|it| it.modified()).ok()
}

/// The limits that a job has met, by registry.
#[derive(Debug, Default)]
pub struct PullLimits(Mutex<HashMap<String, History>>);

#[derive(Debug)]
struct History {
    latest: PullLimit,
    /// Since the last pull that went through.
    n_refusals: u32,
    announced: SystemTime,
    has_named_a_time: bool,
}

impl PullLimits {
    /// Fails while the registry is known to refuse.
    pub fn check(&self, registry: &str) -> Result<(), EngineError> {
        let latest = self.0.lock().get(registry).map(|it| it.latest.clone());
        let standing = latest.filter(|limit| !limit.is_over());
        standing.map_or(Ok(()), |limit| Err(EngineError::PullLimit(limit)))
    }

    pub fn note_pull(&self, registry: &str) {
        if let Some(history) = self.0.lock().get_mut(registry) {
            history.n_refusals = 0;
        }
    }

    /// Runs an attempt. A refusal at a registry's limit is then for the job to wait out.
    pub async fn watch(
        &self,
        attempt: impl Future<Output = Result<(), Setback>>,
    ) -> Result<(), Setback> {
        match attempt.await {
            Err(Setback {
                refused: Some(name),
                ..
            }) => Err(self.reached(&name).await.into()),
            other => other,
        }
    }

    /// Notes that `name` was refused, and asks its registry for how long.
    pub async fn reached(&self, name: &ImageName) -> EngineError {
        self.note_refusal(name, Quota::of(name)).await
    }

    /// A cluster's node has an address and a login of its own, so this machine cannot ask for it.
    pub async fn reached_by_node(&self, name: &ImageName) -> EngineError {
        let quota = Quota {
            is_nodes: true,
            ..Quota::default()
        };
        self.note_refusal(name, async { quota }).await
    }

    async fn note_refusal(
        &self,
        name: &ImageName,
        quota: impl Future<Output = Quota>,
    ) -> EngineError {
        if let Err(known) = self.check(&name.registry) {
            return known;
        }
        let config = settings::config_file();
        let config_written = written(&config);
        let quota = quota.await;
        let mut all = self.0.lock();
        let earlier = all.get(&name.registry);
        if let Some(raced) = earlier.filter(|it| !it.latest.is_over()) {
            return EngineError::PullLimit(raced.latest.clone());
        }
        let now = SystemTime::now();
        let n_refusals = earlier.map_or(0, |it| it.n_refusals).saturating_add(1);
        let names_a_time = quota.returns_in.or(quota.window).is_some();
        let told = earlier.filter(|it| {
            let is_stale = it.n_refusals == 0 && now > it.announced + QUIET_TIME;
            !is_stale && (it.has_named_a_time || !names_a_time)
        });
        let pause = quota.returns_in.unwrap_or(PAUSES.pause(n_refusals));
        let latest = PullLimit(Arc::new(Refusal {
            notice: told.map_or_else(
                || quota.notice(&name.registry, jiff::Timestamp::now()),
                |it| it.latest.notice().to_owned(),
            ),
            next_try: now + pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
            config,
            config_written,
        }));
        let history = History {
            latest: latest.clone(),
            n_refusals,
            announced: told.map_or(now, |it| it.announced),
            has_named_a_time: names_a_time || told.is_some_and(|it| it.has_named_a_time),
        };
        all.insert(name.registry.clone(), history);
        EngineError::PullLimit(latest)
    }
}

/// The image whose address a builder's message quotes.
pub fn image_in(message: &str) -> Option<ImageName> {
    let address = r"https?://([^/\s]+)/v2/(\S+?)/(?:manifests|blobs)/(sha256:\w+|[\w.-]+)";
    let found = Regex::new(address).ok()?.captures(message)?;
    let (_, [host, path, version]) = found.extract();
    let host = host.replace("registry-1.docker.io", DOCKER_HUB);
    let mark = if version.contains(':') { '@' } else { ':' };
    format!("{host}/{path}{mark}{version}").parse().ok()
}

/// What a registry's headers say. An engine passes none of them on.
#[derive(Debug, Default, PartialEq)]
struct Quota {
    /// Both are set only if none of those pulls is left.
    n_pulls: Option<u32>,
    window: Option<Duration>,
    returns_in: Option<Duration>,
    is_nodes: bool,
}

impl Quota {
    /// Asks with HEAD, which Docker Hub does not count as a pull.
    async fn of(name: &ImageName) -> Self {
        let asking = async { Client::new(name, false, "pull").ok()?.headers().await };
        let headers = tokio::time::timeout(HEADERS_TIMEOUT, asking).await;
        Self::read(&headers.ok().flatten().unwrap_or_default())
    }

    /// Such as `ratelimit-limit: 100;w=21600`.
    fn read(headers: &HeaderMap) -> Self {
        let text = |name: &str| {
            let value = headers.get(name).or(headers.get(format!("x-{name}")))?;
            value.to_str().ok()
        };
        let number = |text: &str| text.split([';', ',']).next()?.trim().parse::<u32>().ok();
        let seconds = |text: &str| Some(Duration::from_secs(number(text)?.into()));
        // A remote engine may have another address than this machine, and so another quota.
        let is_spent = text("ratelimit-remaining").and_then(number) == Some(0);
        let limit = text("ratelimit-limit").filter(|_| is_spent);
        let window = limit.and_then(|it| seconds(it.split_once("w=")?.1));
        // Some registries give a date there, as seconds since 1970.
        let reset = text("ratelimit-reset").and_then(seconds);
        let reset = reset.map(|it| match it.as_secs() {
            ..1_000_000_000 => it,
            _ => ((SystemTime::UNIX_EPOCH + it).duration_since(SystemTime::now()))
                .unwrap_or_default(),
        });
        let retry_after = text("retry-after").and_then(crate::model::retry_after);
        Self {
            n_pulls: limit.and_then(number),
            window,
            returns_in: retry_after.or(reset.filter(|_| is_spent)),
            is_nodes: false,
        }
    }

    fn notice(&self, registry: &str, now: jiff::Timestamp) -> String {
        let length = |time: Duration| duration(time.as_secs_f64());
        let end = |time: Duration| {
            let end = now.checked_add(time).unwrap_or(now);
            let local = jiff::tz::TimeZone::system().to_datetime(end);
            local.strftime("%F %R").to_string()
        };
        let size = (self.n_pulls.zip(self.window))
            .map(|(n_pulls, window)| format!(" ({n_pulls} in {})", length(window)));
        let returns = match (self.returns_in, self.window) {
            (Some(time), _) => format!("The quota returns in {}, at {}", length(time), end(time)),
            (None, Some(time)) => format!("The quota returns by {} at the latest", end(time)),
            (None, None) => "It does not say when the quota returns".to_owned(),
        };
        let (name, login) = match registry {
            DOCKER_HUB => ("Docker Hub", "docker login".to_owned()),
            host => (host, format!("docker login {host}")),
        };
        let remedy = match self.is_nodes {
            true => {
                "give the cluster's nodes a login, as --ek image_pull_secrets does for a new job"
                    .to_owned()
            }
            false => format!("run `{login}` in another terminal; the job uses the login at once"),
        };
        format!(
            "Reached the pull limit of {name}{}. {returns}. Trials that have their images go on, \
             and the others wait. For a higher limit, {remedy}",
            size.unwrap_or_default()
        )
    }
}

#[cfg(test)]
mod tests;
