//! Decides whether it was the memory limit that killed a container.

use std::collections::HashMap;
use std::time::Duration;

use bollard::models::{ContainerInspectResponse, SystemInfoCgroupVersionEnum};
use bollard::query_parameters::EventsOptions;
use futures_util::TryStreamExt;
use jiff::Timestamp;
use tokio::time::timeout;

use super::engine::failure;
use crate::sandbox::{EngineError, MemoryKill};

/// How long before a container's end the memory kill that caused it may have been reported.
const OOM_LEAD_SECONDS: i64 = 10;
const EVENTS_TIMEOUT: Duration = Duration::from_secs(20);

/// What is known of a container that died of SIGKILL.
#[derive(Clone, Copy, Debug, Default)]
struct Evidence {
    is_podman: bool,
    /// The engine's `OOMKilled`. It stays set after any process was killed.
    is_flagged: bool,
    has_recent_oom: bool,
    /// Somebody asked the engine to end it.
    was_ended: bool,
    /// Docker forgets its events when it restarts, which also kills its containers.
    has_death_event: bool,
    has_limit: bool,
    is_cgroup_v2: bool,
}

impl Evidence {
    fn shows_oom(self) -> bool {
        // Podman, and Docker on cgroup v2, can miss a kill that takes the whole container at once.
        // An agent can bring that about, and must not get a second try for it.
        !self.was_ended
            && match self.is_podman {
                true => self.is_flagged || self.has_limit,
                false => {
                    self.has_recent_oom
                        || (self.is_cgroup_v2 && self.has_limit && self.has_death_event)
                }
            }
    }
}

/// For a container that died of SIGKILL.
pub async fn memory_kill(
    client: &bollard::Docker,
    container: &ContainerInspectResponse,
    is_podman: bool,
) -> Result<Option<MemoryKill>, EngineError> {
    let failed = |error| failure("read the engine's events", error);
    let time = |text: Option<String>| text?.parse::<Timestamp>().ok();
    let as_option =
        |time: Timestamp| format!("{}.{:09}", time.as_second(), time.subsec_nanosecond());
    let state = container.state.clone().unwrap_or_default();
    let is_flagged = state.oom_killed == Some(true);
    let has_limit = container.host_config.as_ref().and_then(|it| it.memory) > Some(0);
    let kill = MemoryKill::of(has_limit);
    let info = client.info().await.map_err(failed)?;
    let (Some(started), Some(finished), Some(now)) = (
        time(state.started_at),
        time(state.finished_at),
        time(info.system_time),
    ) else {
        return Ok(is_flagged.then_some(kill));
    };
    let options = EventsOptions {
        since: Some(as_option(started)),
        until: Some(as_option(now)),
        filters: Some(HashMap::from([(
            "container".into(),
            Vec::from_iter(container.id.clone()),
        )])),
    };
    let events = client.events(Some(options)).try_collect::<Vec<_>>();
    let events = match timeout(EVENTS_TIMEOUT, events).await {
        Ok(Ok(events)) => events,
        Ok(Err(error)) if !is_podman => return Err(failed(error)),
        // Podman can be set to keep none.
        _ => Vec::new(),
    };
    let has = |action, since| {
        (events.iter()).any(|it| it.action.as_deref() == Some(action) && it.time >= since)
    };
    let evidence = Evidence {
        is_podman,
        is_flagged,
        has_recent_oom: has("oom", Some(finished.as_second() - OOM_LEAD_SECONDS)),
        was_ended: has("kill", None) || has("stop", None),
        has_death_event: has("die", None),
        has_limit,
        is_cgroup_v2: matches!(info.cgroup_version, Some(SystemInfoCgroupVersionEnum::_2)),
    };
    Ok(evidence.shows_oom().then_some(kill))
}

#[cfg(test)]
mod tests;
