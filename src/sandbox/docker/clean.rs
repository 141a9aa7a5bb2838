//! Finds and removes what bench left on an engine.

use std::collections::{HashMap, HashSet};

use bollard::errors::Error;
use bollard::models::{ContainerSummary, ContainerSummaryStateEnum as State};
use bollard::query_parameters::{
    ListImagesOptions, ListNetworksOptions, ListVolumesOptions, RemoveContainerOptions,
    RemoveImageOptions, RemoveVolumeOptions,
};

use super::engine::{complaint, failure, repeat_while, unless_missing, with_labels};
use super::images::{inspect, is_built_as};
use super::{JOB_LABEL, OWNER_LABEL, STACK_LABEL, container};
use crate::record::trial::label;
use crate::sandbox::{EngineError, Leftover, LeftoverKind};

/// How long a main container may wait for its sidecars before it counts as left behind.
const START_SECONDS: i64 = 3600;

impl LeftoverKind {
    /// Its name is the value of the owner label.
    fn filter(self) -> Option<HashMap<String, Vec<String>>> {
        with_labels(vec![format!("{OWNER_LABEL}={}", label(self))])
    }
}

pub async fn list(client: &bollard::Docker) -> Result<Vec<Leftover>, EngineError> {
    let list_images = || {
        client.list_images(Some(ListImagesOptions {
            filters: LeftoverKind::Image.filter(),
            ..Default::default()
        }))
    };
    let (containers, networks, volumes, images) = tokio::try_join!(
        container::list(client, Vec::new()),
        client.list_networks(Some(ListNetworksOptions {
            filters: LeftoverKind::Network.filter()
        })),
        client.list_volumes(Some(ListVolumesOptions {
            filters: LeftoverKind::Volume.filter()
        })),
        repeat_while(met_a_removal, list_images),
    )
    .map_err(|error| failure("list what is on the engine", error))?;

    let live = live_stacks(&containers);
    let is_live =
        |labels: Option<&HashMap<String, String>>| Some(live.contains(labels?.get(STACK_LABEL)?));
    let mut found = Vec::new();
    let (mut used_images, mut used_volumes) = (HashSet::new(), HashSet::new());
    for container in containers {
        let is_ours = is_ours(client, &container).await?;
        let of_live_stack = is_live(container.labels.as_ref());
        let in_use = of_live_stack.unwrap_or(!is_idle(&container));
        if in_use || !is_ours {
            used_images.extend(container.image_id);
            used_volumes.extend(
                container
                    .mounts
                    .into_iter()
                    .flatten()
                    .filter_map(|mount| mount.name),
            );
        }
        if is_ours && let Some(id) = container.id {
            let name = container.names.iter().flatten().next().unwrap_or(&id);
            let name = name.trim_start_matches('/').to_owned();
            found.push(Leftover {
                handle: id,
                is_orphan: of_live_stack == Some(false),
                ..Leftover::new(LeftoverKind::Container, name, in_use)
            });
        }
    }
    for network in networks {
        let in_use = is_live(network.labels.as_ref()) == Some(true);
        let name = network.name.unwrap_or_default();
        found.push(Leftover {
            handle: network.id.unwrap_or_default(),
            ..Leftover::new(LeftoverKind::Network, name, in_use)
        });
    }
    for volume in volumes.volumes.into_iter().flatten() {
        let in_use =
            used_volumes.contains(&volume.name) || is_live(Some(&volume.labels)) == Some(true);
        found.push(Leftover::new(LeftoverKind::Volume, volume.name, in_use));
    }
    for image in images {
        let tags = image.repo_tags.into_iter();
        for tag in tags.filter(|tag| is_built_as(tag, &image.labels)) {
            found.push(Leftover {
                size_bytes: image.size.try_into().ok(),
                ..Leftover::new(LeftoverKind::Image, tag, used_images.contains(&image.id))
            });
        }
    }
    found.sort_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
    Ok(found)
}

/// The containerd store fails a whole listing if any image loses a blob or a snapshot meanwhile.
fn met_a_removal(error: &Error) -> bool {
    complaint(error).is_some_and(|text| text.ends_with("not found"))
}

fn is_idle(container: &ContainerSummary) -> bool {
    matches!(
        container.state,
        Some(State::CREATED | State::EXITED | State::DEAD)
    )
}

/// The stacks whose main container runs, or may be about to.
fn live_stacks(containers: &[ContainerSummary]) -> HashSet<String> {
    let by_name = |container| Some((name_of(container)?, container));
    let named: HashMap<_, _> = containers.iter().filter_map(by_name).collect();
    let earliest = jiff::Timestamp::now().as_second() - START_SECONDS;
    let live_stack = |member: &ContainerSummary| {
        let stack = member.labels.as_ref()?.get(STACK_LABEL)?;
        let is_live = match named.get(stack.as_str()) {
            Some(main) if main.state != Some(State::CREATED) => !is_idle(main),
            _ => member.created > Some(earliest),
        };
        is_live.then(|| stack.clone())
    };
    containers.iter().filter_map(live_stack).collect()
}

fn name_of(container: &ContainerSummary) -> Option<&str> {
    // A container that others link to has a further name below each of them.
    let names = container.names.iter().flatten();
    names
        .map(|name| name.trim_start_matches('/'))
        .find(|name| !name.contains('/'))
}

async fn is_ours(
    client: &bollard::Docker,
    container: &ContainerSummary,
) -> Result<bool, EngineError> {
    let marks = |labels: &HashMap<String, String>| {
        [OWNER_LABEL, JOB_LABEL].map(|key| labels.get(key).cloned())
    };
    let own = container.labels.as_ref().map(marks).unwrap_or_default();
    if own[0] != Some(label(LeftoverKind::Container)) {
        return Ok(false);
    }
    // An image that was committed from a trial hands that trial's labels to the user's containers.
    let image = inspect(client, container.image_id.as_deref().unwrap_or_default()).await?;
    let inherited = image.and_then(|image| image.config?.labels);
    Ok(inherited.as_ref().map(marks) != Some(own))
}

/// Only an orphan is forced, so the engine refuses what came into use after it was listed.
pub async fn remove(client: &bollard::Docker, leftover: &Leftover) -> Result<(), EngineError> {
    let doing = format!("remove the {} {}", label(leftover.kind), leftover.name);
    if leftover.in_use {
        return Err(EngineError::Refused(format!(
            "cannot {doing}: it is in use"
        )));
    }
    let handle = &leftover.handle;
    let removed = match leftover.kind {
        LeftoverKind::Container => {
            let with_unnamed_volumes = RemoveContainerOptions {
                v: true,
                force: leftover.is_orphan,
                ..Default::default()
            };
            client
                .remove_container(handle, Some(with_unnamed_volumes))
                .await
        }
        LeftoverKind::Network => client.remove_network(handle).await,
        LeftoverKind::Volume => {
            client
                .remove_volume(handle, None::<RemoveVolumeOptions>)
                .await
        }
        LeftoverKind::Image => (client
            .remove_image(handle, None::<RemoveImageOptions>, None)
            .await)
            .map(drop),
        LeftoverKind::Pod | LeftoverKind::Snapshot => {
            return Err(EngineError::Refused(format!("an engine cannot {doing}")));
        }
    };
    unless_missing(&doing, removed).map(drop)
}
