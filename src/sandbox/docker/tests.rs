//! The conformance suite on both transports, and what only Docker has.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::AsyncReadExt;
use tokio_util::sync::CancellationToken;

use super::scratch::{Scratch, assert_has, docker};
use super::{Docker, ImageOptions};
use crate::sandbox::conformance::life::end_of;
use crate::sandbox::conformance::{
    Job, assert_refused, check, noise, output_of, sh, shell, suite, try_run,
};
use crate::sandbox::stream::{Command, Dial, Guest, GuestError, Output, Pipe, Program, Transport};
use crate::sandbox::{Backend, ContainerSpec, EngineError, Fate, Payload};

const LONG_LEASE: Option<Duration> = Some(Duration::from_secs(120));

async fn backend(lease: Option<Duration>) -> Docker {
    let mut docker = Docker::connect(ImageOptions::default()).await.unwrap();
    docker.containers.lease = lease;
    docker
}

mod stdio {
    super::suite!(super::backend(None).await);
}

mod attach {
    super::suite!(super::backend(super::LONG_LEASE).await);
}

/// Starts a container, and lets `network` stand between the runner and each numbered connection.
async fn start_behind(
    docker: &Docker,
    spec: &ContainerSpec,
    network: impl Fn(usize, Pipe) -> io::Result<Pipe> + Send + Sync + 'static,
) -> Guest {
    docker.create(spec).await.unwrap();
    let (Transport::Attach { dial, lease }, created) = docker
        .containers
        .boot(&spec.name, docker.containers.lease)
        .await
        .unwrap()
    else {
        panic!("the backend has no lease");
    };
    let (network, count) = (Arc::new(network), AtomicUsize::new(0));
    let dial: Dial = Box::new(move || {
        let (network, number) = (network.clone(), count.fetch_add(1, Ordering::Relaxed));
        dial().map(move |pipe| network(number, pipe?)).boxed()
    });
    Guest::connect(Transport::Attach { dial, lease }, spec, created)
        .await
        .unwrap()
}

fn cut_after(bytes: u64, pipe: Pipe) -> Pipe {
    Pipe {
        reader: Box::pin(pipe.reader.take(bytes)),
        ..pipe
    }
}

#[tokio::test]
async fn connections_that_drop_lose_and_repeat_nothing() {
    let docker = backend(LONG_LEASE).await;
    check(&docker, async |job: &Job| {
        // The first breaks inside the greeting, and each later one in the middle of a frame.
        let network = |number, pipe| Ok(cut_after(if number == 0 { 20 } else { 700_001 }, pipe));
        let guest = start_behind(&docker, &job.spec(), network).await;
        let copy = Command {
            stdin: noise(3 << 20),
            ..shell("cat")
        };
        let (mut output, never) = (Vec::new(), CancellationToken::new());
        let exit = guest.run(&copy, Output::Merged(&mut output), &never).await;
        assert_eq!(exit.unwrap().code, 0);
        assert!(output == copy.stdin);
    })
    .await;
}

#[tokio::test]
async fn the_time_without_a_connection_is_counted() {
    let docker = backend(LONG_LEASE).await;
    check(&docker, async |job: &Job| {
        let network = |number, pipe| match number {
            0 => Ok(cut_after(100_000, pipe)),
            1..=4 => Err(io::Error::other("no route")),
            _ => Ok(pipe),
        };
        let guest = start_behind(&docker, &job.spec(), network).await;
        assert_eq!(guest.outage(), Duration::ZERO);
        sh(&guest, "yes | head -c 200000").await;
        // The pauses between the tries alone come to this.
        assert!(guest.outage() >= Duration::from_millis(300));
    })
    .await;
}

#[tokio::test]
async fn heartbeats_keep_the_lease_and_silence_ends_the_container() {
    let docker = backend(Some(Duration::from_secs(8))).await;
    check(&docker, async |job: &Job| {
        let idle = async {
            let guest = job.guest().await;
            // Connections go silent too, here because their process is stopped.
            sh(&guest, "kill -STOP -1; sleep 9").await;
        };
        let cut_off = async {
            let (spec, outage) = (job.spec(), CancellationToken::new());
            let is_down = outage.clone();
            let network = move |_, pipe| match is_down.is_cancelled() {
                true => Err(io::ErrorKind::HostUnreachable.into()),
                false => Ok(cut_after(10_000, pipe)),
            };
            let guest = start_behind(&docker, &spec, network).await;
            outage.cancel();
            let result = try_run(&guest, &shell("yes")).await;
            assert!(matches!(result, Err(GuestError::Lost(_))), "{result:?}");
            assert_eq!(
                end_of(job, &spec.name).await,
                Fate::Exited {
                    code: 1,
                    memory_kill: None
                }
            );
        };
        tokio::join!(idle, cut_off);
    })
    .await;
}

#[tokio::test]
async fn only_the_runner_can_attach() {
    let docker = backend(LONG_LEASE).await;
    check(&docker, async |job: &Job| {
        let spec = job.spec();
        let guest = job.start(&spec).await;
        let from_inside = "(printf 'bench\\0\\0\\1'; head -c 40 /dev/zero; sleep 0.2) | /.bench/guest attach | wc -c";
        assert_eq!(sh(&guest, from_inside).await, "0");

        // Another runner comes through the engine, but has another token.
        let dial = super::attach::dialer(docker.engine.client.clone(), spec.name.clone());
        let stranger = Transport::Stdio(dial().await.unwrap());
        assert!(Guest::connect(stranger, &spec, Duration::ZERO).await.is_err());
        assert_eq!(sh(&guest, "echo still ours").await, "still ours");
    })
    .await;
}

#[tokio::test]
async fn an_image_needs_only_a_shell_and_gets_its_limits() {
    let scratch = Scratch::new();
    let source = scratch.context(
        "bare",
        "FROM scratch\nCOPY busybox /bin/busybox\nRUN [\"/bin/busybox\", \"--install\", \"-s\", \"/bin\"]\n\
         USER 1234\nWORKDIR /app\nVOLUME /data\nHEALTHCHECK CMD false\nENTRYPOINT [\"false\"]",
    );
    let path = std::env::var_os("PATH").unwrap();
    let busybox = std::env::split_paths(&path)
        .map(|dir| dir.join("busybox"))
        .find(|path| path.exists());
    std::fs::copy(busybox.unwrap(), scratch.path("bare/busybox")).unwrap();
    let images = scratch.job(&[], ImageOptions::default()).await;
    let image = scratch.provide(&images, &source, "log").await.unwrap();

    check(&backend(None).await, async |job: &Job| {
        let mut spec = ContainerSpec { image, cpus: Some(0.5), memory_mb: Some(64), workdir: None, ..job.spec() };
        spec.env.insert("HIDDEN".into(), "from-the-engine".into());
        let guest = job.start(&spec).await;
        assert_eq!((guest.facts().libc, guest.facts().has_bash), (None, false));
        assert_eq!(sh(&guest, "echo $(id -u) $PWD $(ls /sys/class/net | grep -c eth)").await, "1234 /app 0");
        let write = Command { user: Some("root".into()), ..shell("echo '#!/bin/bash' > t.sh") };
        output_of(&guest, &write).await;
        let script = Command::new(Program::Script("t.sh".into()));
        assert_refused(try_run(&guest, &script).await, "/bin/bash");

        let format = "{{with .HostConfig}}{{.NanoCpus}} {{.Memory}} {{.MemorySwap}} {{.LogConfig.Type}}{{end}} \
                      {{.Config.Healthcheck.Test}}";
        let inspect = |format| docker(&["inspect", "--format", format, &spec.name]);
        assert_eq!(inspect(format), "500000000 67108864 67108864 none [NONE]");
        assert!(!inspect("{{json .}}").contains("HIDDEN"));
        let unnamed = inspect("{{range .Mounts}}{{if .RW}}{{.Name}}{{end}}{{end}}");
        assert_has(docker(&["volume", "ls", "-q"]), &[&unnamed]);
        job.backend.destroy(&spec.name).await.unwrap();
        assert!(!docker(&["volume", "ls", "-q"]).contains(&unnamed));

        // Podman takes any number.
        if docker(&["version"]).contains("Podman") {
            return;
        }
        spec.cpus = Some(9000.0);
        let Err(EngineError::Refused(reason)) = job.backend.create(&spec).await else {
            panic!("9000 CPUs were not refused");
        };
        assert_has(reason, &["asks for 9000 CPUs", "has only"]);
    })
    .await;
}

#[tokio::test]
async fn a_payload_is_filled_once_and_never_seen_in_part() {
    let scratch = Scratch::new();
    let payload = Payload {
        archive: None,
        mount_at: None,
        name: scratch.id.clone(),
        digest: "0".repeat(64),
        files: ["tool", "second"]
            .map(|name| (name.into(), scratch.path(name)))
            .into(),
    };
    let volumes = || {
        let listed = docker(&[
            "volume",
            "ls",
            "-q",
            "--filter",
            &format!("name={}", scratch.id),
        ]);
        let mut names: Vec<_> = listed.lines().map(String::from).collect();
        names.sort();
        names.iter().for_each(|name| scratch.note("volume", name));
        names
    };
    let (one, other) = tokio::join!(backend(None), backend(None));
    check(&one, async |job: &Job| {
        let trial = async |backend: &Docker| {
            let spec = ContainerSpec {
                payloads: vec![payload.clone()],
                ..job.spec()
            };
            backend.create(&spec).await?;
            let guest = backend.start(&spec).await?;
            let script = format!(
                "cd {}; ./tool; cat second; ! rm tool 2>/dev/null",
                payload.mount_point()
            );
            assert_eq!(sh(&guest, &script).await, "first\nsecond");
            backend.destroy(&spec.name).await
        };
        scratch.write("tool", "#!/bin/sh\necho first");
        assert_has(trial(&one).await.unwrap_err(), &["second"]);
        assert!(volumes().is_empty());

        // What a runner leaves that is killed while it fills.
        let content = format!("bench-{}-{:.32}", payload.name, payload.digest);
        docker(&[
            "volume",
            "create",
            "--label",
            &format!("bench.content={content}"),
            &format!("{content}-z"),
        ]);
        scratch.write("second", "second");
        let raced = tokio::try_join!(trial(&one), trial(&one), trial(&other));
        let names = volumes();
        raced.unwrap();
        assert_eq!(names.len(), 3, "{names:?}");

        docker(&["volume", "rm", &names[1]]);
        trial(&one).await.unwrap();
        assert_eq!(volumes().len(), 3);
        std::fs::remove_file(scratch.path("tool")).unwrap();
        trial(&other).await.unwrap();
    })
    .await;
}
