//! Which image a node is sent to. It takes an engine and a registry, and no cluster.

#[path = "../../../../tests/support/registry.rs"]
mod registry;

use super::*;
use crate::sandbox::LOCAL_BUILDER;
use crate::sandbox::docker::scratch::{Scratch, docker};
use registry::{FOREIGN, NATIVE, Registry};

/// The reference that a pod for `arch` gets.
async fn reference(registry: &Registry, name: &str, arch: &str) -> Result<String, ImageError> {
    crate::tls::install_provider();
    let arch = <Arch as clap::ValueEnum>::from_str(arch, false).unwrap();
    let own = format!("{}/job", registry.host).parse().unwrap();
    let own = Arc::new(Repository::new(&own, false).unwrap());
    let options = ImageOptions {
        platform: Some(arch),
        ..ImageOptions::default()
    };
    let images = Arc::new(Images::new(own, arch, options, LOCAL_BUILDER));
    let scratch = Scratch::new();
    let request = ImageRequest {
        source: ImageSource::Prebuilt(name.to_owned()),
        log: scratch.path("log"),
        secrets: Default::default(),
        queued: Default::default(),
        pin: None,
    };
    Ok(images.published(&images.provide(&request).await?).reference)
}

fn mark_of(reference: &str, arch: &str) -> String {
    let platform = format!("--platform=linux/{arch}");
    docker(&["pull", &platform, reference]);
    docker(&[
        "run",
        "--rm",
        "--network=none",
        &platform,
        reference,
        "cat",
        "/mark",
    ])
}

#[tokio::test]
async fn nodes_get_the_engines_image_and_pull_it_from_its_own_registry_if_that_has_it() {
    let registry = Registry::start();
    let pulled = registry.push("pulled", NATIVE, "ours");
    docker(&["pull", &pulled]);
    let published = reference(&registry, &pulled, NATIVE).await.unwrap();
    assert!(published.starts_with(&format!("{pulled}@")), "{published}");

    let shadowed = registry.push("shadowed", NATIVE, "theirs");
    docker(&["tag", &pulled, &shadowed]);
    let pushed = reference(&registry, &shadowed, NATIVE).await.unwrap();
    assert!(pushed.contains("/job@"), "{pushed}");
    assert_eq!(mark_of(&pushed, NATIVE), "ours");
}

#[tokio::test]
async fn each_variant_of_an_image_is_pushed_for_its_own_nodes() {
    let registry = Registry::start();
    let both = registry.push_variants("both", &[NATIVE, FOREIGN]);
    let local = format!("{}/local", registry.host);
    for arch in [NATIVE, FOREIGN] {
        docker(&["pull", &format!("--platform=linux/{arch}"), &both]);
        docker(&["tag", &both, &local]);
        let pushed = reference(&registry, &local, arch).await.unwrap();
        assert_eq!(mark_of(&pushed, arch), arch);
    }
}

#[tokio::test]
async fn reading_an_images_settings_meets_the_pull_limit_too() {
    let registry = Registry::start();
    let name = registry.push("app", NATIVE, "");
    registry.limit(3600);
    let refused = reference(&registry, &name, NATIVE).await;
    let is_limit = matches!(refused, Err(ImageError::Engine(EngineError::PullLimit(_))));
    assert!(is_limit, "{refused:?}");
    assert_eq!(registry.n_refusals(), 1);
}
