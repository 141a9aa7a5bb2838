use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;

use super::stand_in::*;
use super::*;
use crate::sandbox::image::credentials;

fn named(registry: &Registry, name: &str) -> ImageSource {
    ImageSource::Prebuilt(format!("{}/{name}", registry.host))
}

async fn impatient_job(scratch: &Scratch, builder: Variables, attempts: u32) -> Images {
    let pause = Duration::from_millis(50);
    let backoff = Backoff {
        attempts,
        first: pause,
        cap: pause,
    };
    Images {
        backoff,
        ..scratch.job(builder, ImageOptions::default()).await
    }
}

#[tokio::test]
async fn a_missing_image_is_pulled_once_and_only_its_puller_removes_it() {
    let (scratch, registry) = (Scratch::new(), Registry::start(Login::None).await);
    for name in [
        "app".to_owned(),
        format!("app:1@{}", registry.manifest_digest()),
    ] {
        let (source, job) = (named(&registry, &name), plain_job(&scratch).await);
        let log = fastrand::u64(..).to_string();
        let racing =
            join_all([&log, "b", "c"].map(|log| scratch.provide(&job, &source, log))).await;
        let images: Vec<_> = racing.into_iter().map(Result::unwrap).collect();
        assert!(images.iter().all(|image| image.env == ["PULLED=1"]));
        assert_eq!(registry.layer_downloads.swap(0, SeqCst), 1);
        assert_has(scratch.read(&log), &["Pull complete"]);

        let later = plain_job(&scratch).await;
        later
            .remove(&scratch.provide(&later, &source, "later").await.unwrap())
            .await
            .unwrap();
        assert!(exists(&images[0].id) && !scratch.path("later").exists());
        job.remove(&images[0]).await.unwrap();
        assert!(!exists(&images[0].id));
    }
}

#[tokio::test]
async fn a_pulled_base_goes_with_the_last_image_that_needs_it() {
    let (scratch, registry) = (Scratch::new(), Registry::start(Login::None).await);
    let (base, job) = (format!("{}/base", registry.host), plain_job(&scratch).await);
    scratch.note("image", &base);
    let [a, b] = ["a", "b"]
        .map(|name| scratch.context(name, &format!("FROM {base}\nCOPY Dockerfile /{name}")));
    let (a, b) = tokio::try_join!(
        scratch.provide(&job, &a, "a.log"),
        scratch.provide(&job, &b, "b.log")
    )
    .unwrap();
    assert_eq!(registry.layer_downloads.load(SeqCst), 1);
    assert_has(
        scratch.read("a.log") + &scratch.read("b.log"),
        &["Pull complete"],
    );
    job.remove(&a).await.unwrap();
    assert!(exists(&base));
    job.remove(&b).await.unwrap();
    assert!(!exists(&base));
}

#[tokio::test]
async fn every_kind_of_login_is_used() {
    let helper_answer = |user, secret| json!({"Username": user, "Secret": secret}).to_string();
    let stored = json!({"auth": encoded_login()});
    for (login, config, answer) in [
        (
            Login::Password,
            json!({"auths": {"HOST": stored}}),
            String::new(),
        ),
        (
            Login::Password,
            json!({"auths": {"https://HOST/v1/": stored}, "credsStore": ""}),
            String::new(),
        ),
        (
            Login::Password,
            json!({"credsStore": "test", "auths": {"HOST": {}}}),
            helper_answer("me", PASSWORD),
        ),
        (
            Login::Password,
            json!({"credsStore": "bench-absent", "credHelpers": {"HOST": "test"}}),
            helper_answer("me", PASSWORD),
        ),
        (
            Login::Token,
            json!({"auths": {"HOST": {"identitytoken": IDENTITY_TOKEN}}}),
            String::new(),
        ),
        (
            Login::Token,
            json!({"credsStore": "test"}),
            helper_answer("<token>", IDENTITY_TOKEN),
        ),
        (
            Login::None,
            json!({"credsStore": "bench-absent"}),
            String::new(),
        ),
    ] {
        let (scratch, registry) = (Scratch::new(), Registry::start(login).await);
        scratch.write(
            "config/config.json",
            &config.to_string().replace("HOST", &registry.host),
        );
        scratch.program(
            "docker-credential-test",
            &format!(
                "[ \"$1 $(cat)\" = 'get {}' ] && echo '{answer}'",
                registry.host
            ),
        );
        let pulled = scratch
            .provide(&plain_job(&scratch).await, &named(&registry, "app"), "log")
            .await;
        assert!(pulled.is_ok(), "{config}: {pulled:?}");
        assert!(!scratch.read("log").contains(PASSWORD));
    }
}

/// A platform in a spelling that bench does not know leaves the pull to the builder.
fn pulled_by_the_builder(scratch: &Scratch, registry: &Registry, name: &str) -> ImageSource {
    let base = format!("{}/{name}", registry.host);
    scratch.note("image", &base);
    scratch.context(
        name,
        &format!("FROM --platform=linux {base}\nCOPY Dockerfile /"),
    )
}

#[tokio::test]
async fn a_build_gets_the_logins_of_its_own_registries_only() {
    for builder in [BUILDKIT, CLASSIC] {
        let (scratch, registry) = (Scratch::new(), Registry::start(Login::Password).await);
        let config = json!({"credsStore": "test", "auths": {"other.example": {}}, "credHelpers": {"else.example": "test"}});
        scratch.write("config/config.json", &config.to_string());
        let answer = json!({"Username": "me", "Secret": PASSWORD});
        scratch.program(
            "docker-credential-test",
            &format!("cat >>{}; echo '{answer}'", text(&scratch.path("asked"))),
        );
        let source = pulled_by_the_builder(&scratch, &registry, "base");
        let image = scratch
            .provide(
                &scratch.job(builder, ImageOptions::default()).await,
                &source,
                "log",
            )
            .await;
        assert!(image.unwrap().env.contains(&"PULLED=1".into()));
        assert_eq!(scratch.read("asked"), registry.host);
    }
}

#[tokio::test]
async fn the_hubs_login_is_found_under_its_old_name() {
    let scratch = Scratch::new();
    let auths = json!({"https://index.docker.io/v1/": {"auth": encoded_login()}, "https://index.docker.io/v1/access-token": {"auth": "YTpi"}});
    scratch.write("config/config.json", &json!({"auths": auths}).to_string());
    let (settings, log) = (scratch.settings(&[]).unwrap(), Log::default());
    assert_eq!(
        credentials::login(&settings, "docker.io", &log)
            .await
            .unwrap()
            .password
            .unwrap(),
        PASSWORD
    );
    assert_eq!(
        credentials::login(&settings, "docker.io.example", &log).await,
        None
    );
}

#[tokio::test]
async fn server_errors_are_waited_out_and_not_remembered() {
    for (status, builder) in [(503, None), (503, Some(BUILDKIT)), (502, Some(CLASSIC))] {
        let (scratch, registry) = (Scratch::new(), Registry::start(Login::None).await);
        let source = match builder {
            Some(_) => pulled_by_the_builder(&scratch, &registry, "app"),
            None => named(&registry, "app"),
        };
        registry.refusal.store(status, SeqCst);
        let mut job = impatient_job(&scratch, builder.unwrap_or_default(), 3).await;
        let error = scratch.provide(&job, &source, "first").await.unwrap_err();
        assert!(matches!(error, ImageError::Registry(_)), "{error:?}");
        assert_eq!(
            scratch.read("first").matches("Trying again").count(),
            2,
            "{error}"
        );

        job.backoff.attempts = 1000;
        let relent = async {
            until(|| scratch.read("second").contains("Trying again")).await;
            registry.refusal.store(0, SeqCst);
        };
        tokio::join!(scratch.provide(&job, &source, "second"), relent)
            .0
            .unwrap();
    }
}

#[tokio::test]
async fn a_pull_limit_is_known_whoever_pulls_and_holds_for_its_registry_alone() {
    for builder in [None, Some(BUILDKIT), Some(CLASSIC)] {
        let (scratch, registry) = (Scratch::new(), Registry::start(Login::None).await);
        let source = match builder {
            Some(_) => pulled_by_the_builder(&scratch, &registry, "app"),
            None => named(&registry, "app"),
        };
        registry.refusal.store(429, SeqCst);
        let job = impatient_job(&scratch, builder.unwrap_or_default(), 3).await;
        let refused = scratch.provide(&job, &source, "log").await;
        let Err(ImageError::Engine(EngineError::PullLimit(limit))) = refused else {
            panic!("{builder:?}: {refused:?}");
        };
        assert_has(&limit, &[&format!("`docker login {}`", registry.host)]);
        assert!(!scratch.read("log").contains("Trying again"));
        job.options.pull_limits.check("other.example").unwrap();

        registry.refusal.store(0, SeqCst);
        limit.wait().await;
        scratch.provide(&job, &source, "log").await.unwrap();
    }
}

#[tokio::test]
async fn a_tasks_name_makes_no_pull_limit_of_a_server_error() {
    let (scratch, registry) = (Scratch::new(), Registry::start(Login::None).await);
    let dockerfile = format!("FROM --platform=linux {}/app", registry.host);
    let source = scratch.context("rate limit api", &dockerfile);
    registry.refusal.store(503, SeqCst);
    let job = impatient_job(&scratch, BUILDKIT, 1).await;
    let error = scratch.provide(&job, &source, "log").await.unwrap_err();
    assert!(matches!(error, ImageError::Registry(_)), "{error:?}");
}

#[tokio::test]
async fn missing_images_are_told_from_unreachable_registries() {
    let (open, locked) = (
        Registry::start(Login::None).await,
        Registry::start(Login::Password).await,
    );
    let silent = tokio::net::TcpSocket::new_v4().unwrap();
    silent.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let silent = silent.local_addr().unwrap().to_string();
    for (host, is_missing) in [(&open.host, true), (&locked.host, true), (&silent, false)] {
        for builder in [BUILDKIT, CLASSIC] {
            let scratch = Scratch::new();
            let job = impatient_job(&scratch, builder, 2).await;
            for source in [
                ImageSource::Prebuilt(format!("{host}/absent")),
                scratch.context("ours", &format!("FROM {host}/absent")),
                scratch.context("builders", &format!("FROM --platform=linux {host}/absent")),
            ] {
                match scratch.provide(&job, &source, "log").await {
                    Err(ImageError::NotFound(text)) if is_missing => {
                        assert_has(text, &["docker login"])
                    }
                    Err(ImageError::Registry(text)) if !is_missing => {
                        assert_has(text, &["--image-map"])
                    }
                    other => panic!("{source:?}: {other:?}"),
                }
            }
            assert!(
                !scratch.read("log").contains("Trying again"),
                "{}",
                scratch.read("log")
            );
        }
    }
}

#[test]
fn pauses_double_up_to_the_cap_with_jitter() {
    let backoff = Backoff::default();
    for (failures, full) in [
        (1, backoff.first),
        (3, backoff.first * 4),
        (100, backoff.cap),
    ] {
        let pauses: HashSet<_> = (0..20).map(|_| backoff.pause(failures)).collect();
        assert!(pauses.len() > 1 && pauses.iter().all(|pause| (full / 2..=full).contains(pause)));
    }
}

#[tokio::test]
async fn a_base_waits_for_a_pull_slot_and_an_image_that_is_there_does_not() {
    let (scratch, registry) = (Scratch::new(), Registry::start(Login::None).await);
    let options = ImageOptions {
        max_pulls: Some(1),
        ..ImageOptions::default()
    };
    let job = scratch.job(BUILDKIT, options).await;
    let base = format!("{}/base", registry.host);
    scratch.note("image", &base);
    let source = scratch.context("a", &format!("FROM {base}\nCOPY Dockerfile /a"));
    let holding = async {
        let present = ImageSource::Prebuilt(BASE.into());
        scratch.provide(&job, &present, "other").await.unwrap();
        while !scratch.read("log").contains("--n-concurrent-pulls") {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        assert_eq!(registry.layer_downloads.load(SeqCst), 0);
    };
    let log = Log::default();
    let (first, second) = (
        job.pulls.run(&log, holding),
        scratch.provide(&job, &source, "log"),
    );
    tokio::join!(biased; first, second).1.unwrap();
    assert_eq!(registry.layer_downloads.load(SeqCst), 1);
}
