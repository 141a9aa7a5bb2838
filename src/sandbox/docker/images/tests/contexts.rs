use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;
use std::time::SystemTime;

use super::*;

fn digest(scratch: &Scratch, rules: &[&str]) -> String {
    let maps: Vec<_> = rules.iter().map(|rule| rule.parse().unwrap()).collect();
    let context = Context::read(
        scratch.path("task"),
        Default::default(),
        &maps,
        "amd64",
        &CancellationToken::new(),
    );
    context.unwrap().digest
}

#[test]
fn the_digest_follows_what_reaches_the_image() {
    let scratch = Scratch::new();
    let path = |name| scratch.path("task").join(name);
    scratch.write("task/Dockerfile", "FROM a\nCOPY . /\n");
    scratch.write("task/.dockerignore", "\u{feff}*.log\r\n");
    scratch.write("task/file", "one");
    let first = digest(&scratch, &[]);

    fs::File::open(path("file"))
        .unwrap()
        .set_modified(SystemTime::UNIX_EPOCH)
        .unwrap();
    scratch.write("task/a.log", "ignored");
    scratch.write("task/Dockerfile", "\u{feff}FROM a\r\nCOPY . /\r\n");
    assert_eq!(digest(&scratch, &["unused=b"]), first);

    let mut seen = HashSet::from([first, digest(&scratch, &["a=b"])]);
    assert_eq!(seen.len(), 2);
    let changes: [&dyn Fn() -> std::io::Result<()>; 6] = [
        &|| fs::write(path("file"), "two"),
        &|| fs::set_permissions(path("file"), fs::Permissions::from_mode(0o755)),
        &|| fs::rename(path("file"), path("other")),
        &|| fs::create_dir(path("empty")),
        &|| symlink("nowhere", path("link")),
        &|| fs::remove_file(path("link")).and_then(|()| symlink("/", path("link"))),
    ];
    for change in changes {
        change().unwrap();
        assert!(seen.insert(digest(&scratch, &[])));
    }
}

/// Saved work is tied to its image, so another name for the same files would devalue it.
#[test]
fn the_digest_is_that_of_earlier_releases_whether_it_is_read_or_recalled() {
    let scratch = Scratch::new();
    scratch.write("task/Dockerfile", "FROM local/base:1\n");
    scratch.write("task/file", "one");
    fs::set_permissions(scratch.path("task/file"), fs::Permissions::from_mode(0o644)).unwrap();
    for _ in 0..2 {
        assert_eq!(digest(&scratch, &[]), "baa2e2a70c1b2c0037f2428a37a0bc32");
    }
}

/// The paths, modes and link targets below /copy in an image.
fn listing(scratch: &Scratch, image: &str) -> Vec<(String, u32, Option<PathBuf>)> {
    let container = scratch.create(&fastrand::u64(..).to_string(), &[image, "none"]);
    let archive = Command::new("docker")
        .args(["cp", &format!("{container}:/copy"), "-"])
        .output()
        .unwrap();
    let mut archive = tar::Archive::new(&archive.stdout[..]);
    let entries = archive.entries().unwrap().map(Result::unwrap).map(|entry| {
        let link = entry.link_name().unwrap().map(Into::into);
        (
            text(&entry.path().unwrap()).to_owned(),
            entry.header().mode().unwrap(),
            link,
        )
    });
    entries.collect()
}

#[tokio::test]
async fn the_image_gets_what_docker_build_gives_it() {
    for rules in [
        "\u{feff}*.log\r\n# note\r\n/docs/\r\n!docs/deep/keep.md\r\n**/*.tmp\r\nsrc/[a-b].rs\r\n",
        "*\n!src\nsrc/b.*\n!link\n",
        "Dockerfile\n**.md\n",
    ] {
        let scratch = Scratch::new();
        let source = scratch.context(
            "task",
            &format!("FROM scratch\nCOPY . /copy\nENV A={}", scratch.id),
        );
        let long = format!("src/{} é", "long".repeat(50));
        for name in [
            "a.log",
            "src/a.log",
            "src/a.rs",
            "src/b.rs",
            "src/c.tmp",
            "docs/a.md",
            "docs/deep/keep.md",
            &long,
        ] {
            scratch.write(&format!("task/{name}"), name);
        }
        symlink(&long, scratch.path("task/link")).unwrap();
        fs::set_permissions(
            scratch.path("task/src/a.log"),
            fs::Permissions::from_mode(0o700),
        )
        .unwrap();
        scratch.write("task/.dockerignore", rules);

        let ours = scratch
            .provide(&plain_job(&scratch).await, &source, "log")
            .await
            .unwrap();
        scratch.note("image", &scratch.id);
        let mut build = Command::new("docker");
        build
            .args(["build", "--no-cache", "-t", &scratch.id])
            .arg(scratch.path("task"))
            .env("DOCKER_BUILDKIT", "0");
        assert!(build.output().unwrap().status.success());
        let theirs = listing(&scratch, &scratch.id);
        assert!(theirs.len() > 4);
        assert_eq!(listing(&scratch, &ours.name), theirs, "{rules}");
    }
}

#[tokio::test]
async fn the_dockerfiles_own_ignore_file_wins() {
    let scratch = Scratch::new();
    let source = scratch.context("task", "FROM scratch\nCOPY . /copy");
    scratch.write("task/.dockerignore", "kept");
    scratch.write("task/Dockerfile.dockerignore", "*\n!**/kept");
    for name in ["kept", "dir/kept", "dir/other", "else/other"] {
        scratch.write(&format!("task/{name}"), "");
    }
    let image = scratch
        .provide(&plain_job(&scratch).await, &source, "log")
        .await
        .unwrap();
    let paths: Vec<_> = listing(&scratch, &image.name)
        .into_iter()
        .map(|entry| entry.0)
        .collect();
    assert_eq!(paths, ["copy/", "copy/dir/", "copy/dir/kept", "copy/kept"]);
}

#[tokio::test]
async fn a_context_that_changed_is_not_built_under_its_old_name() {
    for builder in [BUILDKIT, CLASSIC] {
        let scratch = Scratch::new();
        let source = scratch.context("task", "FROM scratch\nCOPY file /");
        scratch.write("task/file", "one");
        let job = scratch.job(builder, ImageOptions::default()).await;
        let name = job.built_name(
            &job.context(&scratch.path("task"), Default::default(), None)
                .await
                .unwrap(),
        );
        scratch.write("task/file", "two");
        assert_has(
            scratch.provide(&job, &source, "log").await.unwrap_err(),
            &["changed during the job"],
        );
        assert!(!exists(&name));
    }
}

#[tokio::test]
async fn a_pipe_in_the_context_is_refused_by_name() {
    let scratch = Scratch::new();
    let source = scratch.context("task", "FROM scratch");
    assert!(
        Command::new("mkfifo")
            .arg(scratch.path("task/pipe"))
            .status()
            .unwrap()
            .success()
    );
    let error = scratch
        .provide(&plain_job(&scratch).await, &source, "log")
        .await
        .unwrap_err();
    assert_has(error, &["task/pipe", ".dockerignore"]);
}
