//! A job reads a task's files once, and still notices every edit.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::support::*;

const LARGE_BYTES: usize = 24 << 20;
const SMALL_BYTES: usize = 64 << 10;
const N_SMALL: usize = 128;

/// Changes the first byte, and keeps the inode, the size and the modification time.
fn overwrite(path: &Path, byte: u8) {
    let file = File::options().write(true).open(path).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(&[byte], 0).unwrap();
    file.set_modified(modified).unwrap();
}

/// How many times the size of the build context bench reads. A shell's count includes its children's.
fn passes(space: &Workspace, arguments: &str) -> f64 {
    let script = format!("\"$0\" {arguments} >&2 && grep rchar /proc/$$/io");
    let mut shell = space.command("sh");
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_bench")]);
    let ran = Ran::of(shell.env("BENCH_CACHE_DIR", space.path("cache"))).expect(0);
    let bytes: f64 = ran.stdout["rchar:".len()..].trim().parse().unwrap();
    bytes / (LARGE_BYTES + N_SMALL * SMALL_BYTES) as f64
}

#[test]
fn a_build_context_is_read_once_and_once_more_to_be_built() {
    let space = Workspace::new();
    let apart = "artifacts = ['/app/first']\nverifier.environment_mode = 'separate'";
    let mut task = (space.task("large").built("COPY large /data", apart))
        .file("environment/large", vec![b'a'; LARGE_BYTES])
        .solution("head -c1 /data > /app/first")
        .passes_if("grep a /app/first");
    for number in 0..N_SMALL {
        task = task.file(&format!("environment/{number}"), vec![0; SMALL_BYTES]);
    }
    let large = task.dir.join("environment/large");
    let assert_passes = |arguments: &str, expected: f64| {
        let passes = passes(&space, arguments);
        let is_right = (expected..expected + 0.15).contains(&passes);
        assert!(is_right, "{arguments}: {passes}");
    };
    assert_passes("run -p tasks --job-name cold -k2 --force-build", 2.0);
    overwrite(&large, b'a');
    assert_passes("run -p tasks --job-name warm -k2", 1.0);
    overwrite(&large, b'a');
    assert_passes("run --resume jobs/warm -k3", 1.0);
    overwrite(&large, b'b');
    passes(&space, "run -p tasks --job-name edited");

    let (warm, edited) = (space.job_named("warm"), space.job_named("edited"));
    let edited = edited.trial("large");
    let checksum = &edited.assert_reward(0.0).result()["task_checksum"];
    assert_eq!(warm.trials().len(), 3);
    for trial in warm.trials() {
        assert_ne!(
            trial.assert_reward(1.0).result()["task_checksum"],
            *checksum
        );
    }
}

#[test]
fn an_edit_in_mid_job_is_noticed_and_reaches_no_trial_after_it_is_undone() {
    let space = Workspace::new();
    let wait = "echo waiting; until [ -e /tmp/go ]; do sleep 0.1; done; echo done > answer.txt";
    space.task("a-pause").solution(wait);
    let task = (space.task("edited").built("COPY data /data", ""))
        .file("environment/data", vec![b'a'; 2 << 20])
        .passes_if("[ $(head -c1 /data) = a ]");
    // Its checksum does not show an empty folder, and its image would.
    let folder = space
        .task("folder")
        .built("", "")
        .dir
        .join("environment/new");
    let mut run = space.run_command(&["-k2", "-n1", "--look-ahead=0"]);
    let (running, job) = (Running::start(&mut run), space.job());
    // Each attempt at the other tasks follows a pause.
    for (n_pauses, byte) in [(1, b'b'), (2, b'a')] {
        wait_until("the agent waits", || {
            let dirs = fs::read_dir(&job.dir).into_iter().flatten().flatten();
            let logs = dirs.flat_map(|dir| fs::read_to_string(dir.path().join("agent/oracle.txt")));
            logs.filter(|log| log.contains("waiting")).count() == n_pauses
        });
        overwrite(&task.dir.join("environment/data"), byte);
        (fs::remove_dir(&folder).or_else(|_| fs::create_dir(&folder))).unwrap();
        for container in job.containers(&[]) {
            // An earlier trial's may be on its way out.
            Ran::of(
                space
                    .command("docker")
                    .args(["exec", &container, "touch", "/tmp/go"]),
            );
        }
    }
    running.wait().expect(1);
    let (passed, failed): (Vec<_>, Vec<_>) =
        (job.trials().into_iter()).partition(|trial| trial.reward() == Some(1.0));
    assert_eq!((passed.len(), failed.len()), (4, 2));
    for trial in failed {
        trial.assert_error("TaskChangedError", &["Restore"]);
    }
}
