use http_body_util::Full;
use hyper::{Request, Response};
use serde_json::json;

use super::*;
use crate::sandbox::docker::{JOB_LABEL, clean};

const TINY: &str = "FROM scratch\nCOPY Dockerfile /";

#[tokio::test]
async fn remove_takes_only_unused_images_of_ours_and_forgets_them() {
    let scratch = Scratch::new();
    let (source, job) = (scratch.context("task", TINY), plain_job(&scratch).await);
    let image = scratch.provide(&job, &source, "log").await.unwrap();

    docker(&["tag", &image.name, &scratch.id]);
    let users = scratch
        .provide(&job, &ImageSource::Prebuilt(scratch.id.clone()), "log")
        .await;
    job.remove(&users.unwrap()).await.unwrap();
    docker(&["rmi", &scratch.id]);

    let container = scratch.create("user", &[&image.name, "none"]);
    job.remove(&image).await.unwrap();
    assert!(exists(&image.name));
    docker(&["rm", &container]);
    job.remove(&image).await.unwrap();
    assert!(!exists(&image.name));
    job.remove(&image).await.unwrap();

    assert!(exists(
        &scratch.provide(&job, &source, "log").await.unwrap().name
    ));
    docker(&["rmi", &image.name]);
    assert!(exists(
        &scratch.provide(&job, &source, "log").await.unwrap().name
    ));
}

#[tokio::test]
async fn leftovers_are_what_bench_made_and_nothing_that_inherits_from_it() {
    let scratch = Scratch::new();
    let job = plain_job(&scratch).await;
    let mut images = Vec::new();
    for name in ["busy", "borrowed", "idle"] {
        let source = scratch.context(name, &format!("FROM {BASE}\nCOPY Dockerfile /{name}"));
        images.push(scratch.provide(&job, &source, "log").await.unwrap().name);
    }
    let volumes = ["busy", "idle", "user"].map(|name| format!("{}-volume-{name}", scratch.id));
    for (name, label) in volumes.iter().zip([OWNER_LABEL, OWNER_LABEL, "other"]) {
        scratch.note("volume", name);
        docker(&["volume", "create", &format!("--label={label}=volume"), name]);
    }
    let (owner, job_label) = (
        format!("--label={OWNER_LABEL}=container"),
        format!("--label={JOB_LABEL}={}", scratch.id),
    );
    let trial = |name, volume: &str, image| {
        scratch.create(
            name,
            &[
                &owner,
                &job_label,
                &format!("--volume={volume}:/v"),
                image,
                "sleep",
                "300",
            ],
        )
    };
    let (running, stopped) = (
        trial("running", &volumes[0], &images[0]),
        trial("stopped", &volumes[1], &images[2]),
    );
    docker(&["start", &running]);
    let borrower = scratch.create("borrower", &[&images[1]]);
    let snapshot = format!("{}-snapshot", scratch.id);
    scratch.note("image", &snapshot);
    docker(&["commit", &stopped, &snapshot]);
    let derived = format!("{}-derived", scratch.id);
    scratch.note("image", &derived);
    docker(&["commit", &borrower, &derived]);
    scratch.create("heir", &[&snapshot]);

    let client = &job.engine.client;
    let list = async || {
        let mut all = clean::list(client).await.unwrap();
        all.retain(|leftover| {
            leftover.name.contains(&scratch.id) || images.contains(&leftover.name)
        });
        all
    };
    let found = list().await;
    let uses: HashMap<_, _> = found
        .iter()
        .map(|leftover| (&leftover.name, leftover.in_use))
        .collect();
    let expected = [
        (&running, true),
        (&stopped, false),
        (&volumes[0], true),
        (&volumes[1], false),
        (&images[0], true),
        (&images[1], true),
        (&images[2], false),
    ];
    assert_eq!(uses, expected.into());
    assert!(found.last().unwrap().size_bytes > Some(1 << 20));

    for leftover in &found {
        let removed = clean::remove(client, leftover).await;
        assert_eq!(
            removed.is_err(),
            leftover.in_use,
            "{leftover:?}: {removed:?}"
        );
    }
    assert_eq!(
        list().await,
        Vec::from_iter(found.into_iter().filter(|leftover| leftover.in_use))
    );
    assert!(exists(&snapshot) && exists(&derived));
}

/// An engine with one image of ours, whose first listings of images fail with these complaints.
async fn engine_that_complains(complaints: Vec<(u16, &'static str)>) -> bollard::Docker {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("tcp://{}", listener.local_addr().unwrap());
    let complaints = std::sync::Arc::new(parking_lot::Mutex::new(complaints));
    let image = json!({
        "Id": "sha256:1", "ParentId": "", "RepoTags": ["bench-image:1"], "RepoDigests": [],
        "Created": 0, "Size": 1, "SharedSize": 0, "Containers": 0,
        "Labels": {NAME_LABEL: "bench-image:1"},
    });
    let service = hyper::service::service_fn(move |request: Request<_>| {
        let (status, body) = match request.uri().path() {
            path if path.ends_with("/volumes") => (200, json!({})),
            path if !path.ends_with("/images/json") => (200, json!([])),
            _ => match complaints.lock().pop() {
                Some((status, message)) => (status, json!({"message": message})),
                None => (200, json!([image])),
            },
        };
        let body = Full::<bytes::Bytes>::from(body.to_string());
        std::future::ready(Response::builder().status(status).body(body))
    });
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let server = hyper::server::conn::http1::Builder::new();
            let client = hyper_util::rt::TokioIo::new(client);
            tokio::spawn(server.serve_connection(client, service.clone()));
        }
    });
    bollard::Docker::connect_with_http(&address, 60, bollard::API_DEFAULT_VERSION).unwrap()
}

#[tokio::test]
async fn a_listing_outlasts_the_removal_of_another_image() {
    let racing = engine_that_complains(vec![
        (404, "NotFound: content digest sha256:b403: not found"),
        (500, "snapshot sha256:77c1 does not exist: not found"),
    ]);
    let found = clean::list(&racing.await).await.unwrap();
    let names = Vec::from_iter(found.iter().map(|leftover| &leftover.name));
    assert_eq!(names, ["bench-image:1"]);

    let broken = engine_that_complains(vec![(500, "input/output error")]).await;
    let error = clean::list(&broken).await.unwrap_err().to_string();
    assert_eq!(
        error,
        "cannot list what is on the engine: input/output error"
    );
}
