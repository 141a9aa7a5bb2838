use futures_util::future::join_all;

use super::*;

/// Gives another image each time that it really runs.
fn random_step(scratch: &Scratch) -> String {
    format!(
        "RUN cat /proc/sys/kernel/random/uuid | tee /stamp # {}",
        scratch.id
    )
}

#[tokio::test]
async fn racing_trials_share_a_build_and_later_jobs_reuse_it() {
    for builder in [BUILDKIT, CLASSIC] {
        let scratch = Scratch::new();
        let dockerfile = format!(
            "FROM {BASE}\n{}\nWORKDIR /tmp\nUSER nobody",
            random_step(&scratch)
        );
        let twins = ["a", "b"].map(|name| scratch.context(name, &dockerfile));
        let job = scratch.job(builder, ImageOptions::default()).await;
        for twin in ["a", "b"] {
            job.context(&scratch.path(twin), Default::default(), None)
                .await
                .unwrap();
        }
        let logs = ["0/log", "1/log", "2/log", "3/log"];
        let racing = (0..4).map(|n| scratch.provide(&job, &twins[n % 2], logs[n]));
        let images: Vec<_> = join_all(racing)
            .await
            .into_iter()
            .map(Result::unwrap)
            .collect();
        let image = &images[0];
        assert!(images.iter().all(|other| other.id == image.id));
        assert_eq!(
            (image.user.as_deref(), image.workdir.as_deref()),
            (Some("nobody"), Some("/tmp"))
        );
        let log = scratch.read(logs[0]);
        assert_has(
            &log,
            &[
                &run(&image.name, "cat /stamp"),
                if builder == CLASSIC {
                    "Step 2/"
                } else {
                    " DONE\n"
                },
            ],
        );
        assert!(logs.iter().all(|other| scratch.read(other) == log));

        let later = scratch
            .provide(&plain_job(&scratch).await, &twins[0], "later")
            .await;
        assert_eq!(later.unwrap().id, image.id);
        assert!(!scratch.path("later").exists());
    }
}

#[tokio::test]
async fn force_build_skips_the_cache_once() {
    let scratch = Scratch::new();
    let source = scratch.context("task", &format!("FROM {BASE}\n{}", random_step(&scratch)));
    let first = scratch
        .provide(&plain_job(&scratch).await, &source, "log")
        .await
        .unwrap();
    let job = scratch
        .job(
            BUILDKIT,
            ImageOptions {
                force_build: true,
                ..ImageOptions::default()
            },
        )
        .await;
    let forced = scratch.provide(&job, &source, "log").await.unwrap();
    assert_ne!(run(&forced.id, "cat /stamp"), run(&first.id, "cat /stamp"));
    assert_eq!(
        scratch.provide(&job, &source, "again").await.unwrap().id,
        forced.id
    );
    assert!(!scratch.path("again").exists());
    let leftovers = crate::sandbox::docker::clean::list(&job.engine.client)
        .await
        .unwrap();
    assert_eq!(
        leftovers
            .iter()
            .filter(|leftover| leftover.name.starts_with(&first.name))
            .count(),
        2
    );
}

#[tokio::test]
async fn a_replaced_base_is_noticed_and_a_removed_one_is_not_missed() {
    let scratch = Scratch::new();
    let base = format!("127.0.0.1:1/{}", scratch.id);
    let source = scratch.context("task", &format!("FROM {base}\nENV B=1"));
    scratch.note("image", &base);
    for version in ["A=1", "A=2"] {
        let parent = scratch.context(
            version,
            &format!("FROM scratch\nCOPY Dockerfile /\nENV {version}"),
        );
        let job = plain_job(&scratch).await;
        docker(&[
            "tag",
            &scratch.provide(&job, &parent, "log").await.unwrap().name,
            &base,
        ]);
        assert!(
            scratch
                .provide(&job, &source, "log")
                .await
                .unwrap()
                .env
                .contains(&version.into())
        );
    }
    docker(&["rmi", &base]);
    scratch
        .provide(&plain_job(&scratch).await, &source, "later")
        .await
        .unwrap();
    assert!(!scratch.path("later").exists());
}

#[tokio::test]
async fn a_failed_build_shows_its_step_and_is_remembered() {
    for builder in [BUILDKIT, CLASSIC] {
        let scratch = Scratch::new();
        // All on one stream, since the engine keeps no order between the two.
        let step = r"RUN seq 1000 1100 >&2; cat /proc/sys/kernel/random/uuid >&2; printf '\033[31mr%sd\033[0m\n' e >&2; exit 3 # /v2/ too many requests, no space left on device";
        let source = scratch.context("task", &format!("FROM {BASE}\n{step}"));
        let job = scratch.job(builder, ImageOptions::default()).await;
        let Err(ImageError::Build(error)) = scratch.provide(&job, &source, "first").await else {
            panic!("{}", scratch.read("first"));
        };
        println!("{error}");
        assert_has(
            &error,
            &[
                "task/Dockerfile",
                "RUN seq",
                "    1100\n",
                "    red\n",
                "code: 3",
            ],
        );
        assert!(
            !error.contains('\x1b') && !error.contains("1050\n"),
            "{error}"
        );
        assert_has(scratch.read("first"), &["\n1050\n", "ERROR: "]);
        assert_eq!(
            scratch
                .provide(&job, &source, "second")
                .await
                .unwrap_err()
                .to_string(),
            error
        );
        assert_eq!(scratch.read("second"), scratch.read("first"));
    }
}

#[tokio::test]
async fn mistakes_in_a_dockerfile_are_the_tasks() {
    for builder in [BUILDKIT, CLASSIC] {
        for (dockerfile, expected) in [
            ("FROM scratch\nCOPY absent /", "absent"),
            ("FROM scratch\nRNU x", "RNU"),
        ] {
            let scratch = Scratch::new();
            let source = scratch.context("task", dockerfile);
            scratch.write("task/large", &"x".repeat(4 << 20));
            let job = scratch.job(builder, ImageOptions::default()).await;
            let error = scratch.provide(&job, &source, "log").await.unwrap_err();
            assert!(
                matches!(&error, ImageError::Build(text) if text.contains(expected)),
                "{error:?}"
            );
        }
    }
}

#[tokio::test]
async fn heredocs_build_or_the_error_says_why_not() {
    let scratch = Scratch::new();
    let source = scratch.context(
        "task",
        &format!("FROM {BASE}\nRUN <<END\necho made >/file\nEND"),
    );
    let job = plain_job(&scratch).await;
    match scratch.provide(&job, &source, "log").await {
        Ok(image) => assert_eq!(run(&image.name, "cat /file"), "made"),
        Err(error) => {
            assert!(!job.engine.has_heredocs, "{error}");
            assert_has(error, &["Dockerfile:2", "too old for heredocs"]);
        }
    }
}

#[tokio::test]
async fn a_build_stops_with_the_last_trial_that_waits_for_it() {
    for builder in [BUILDKIT, CLASSIC] {
        let scratch = Scratch::new();
        let seconds = format!("300.{}", fastrand::u32(..));
        let source = scratch.context(
            "task",
            &format!("FROM {BASE}\nRUN echo begun; sleep {seconds}"),
        );
        let is_sleeping = || {
            let found = std::process::Command::new("pgrep")
                .args(["-fx", &format!("sleep {seconds}")])
                .output();
            found.unwrap().status.success()
        };
        let job = scratch.job(builder, ImageOptions::default()).await;
        #[allow(
            clippy::async_yields_async,
            reason = "it hands back a trial that is under way"
        )]
        let begin = async |log| {
            let mut trial = Box::pin(scratch.provide(&job, &source, log));
            tokio::select! {
                outcome = &mut trial => panic!("{outcome:?}"),
                () = until(|| scratch.read(log).contains("begun\n") && is_sleeping()) => trial,
            }
        };
        let (first, mut second) = (begin("first").await, begin("second").await);
        drop(first);
        assert!(
            tokio::time::timeout(std::time::Duration::from_millis(500), &mut second)
                .await
                .is_err()
        );
        assert!(is_sleeping());
        assert_eq!(scratch.read("second").matches("Building ").count(), 1);
        drop(second);
        until(|| !is_sleeping()).await;
        drop(begin("third").await);
        until(|| !is_sleeping()).await;
    }
}

#[tokio::test]
async fn maps_and_proxies_reach_the_build() {
    let scratch = Scratch::new();
    let dockerfile = format!(
        "ARG V=1\nFROM 127.0.0.1:1/a:$V\nCOPY --chmod=600 --from=127.0.0.1:1/b /etc/passwd /p\nRUN echo $http_proxy $NO_PROXY >/seen # {}",
        scratch.id
    );
    let source = scratch.context("task", &dockerfile);
    scratch.write(
        "config/config.json",
        r#"{"proxies": {"default": {"httpProxy": "http://127.0.0.1:1", "noProxy": "a,b"}}}"#,
    );
    let job = scratch.job(BUILDKIT, mapping(&format!("*={BASE}"))).await;
    let image = scratch.provide(&job, &source, "log").await.unwrap();
    assert_eq!(
        run(&image.name, "stat -c %a /p; cat /seen; echo $http_proxy"),
        "600\nhttp://127.0.0.1:1 a,b"
    );
    assert!(scratch.read("task/Dockerfile").starts_with(&dockerfile));
    let prebuilt = ImageSource::Prebuilt("127.0.0.1:1/c".into());
    assert_eq!(
        scratch.provide(&job, &prebuilt, "none").await.unwrap().name,
        BASE
    );
    assert!(!scratch.path("none").exists());
}
