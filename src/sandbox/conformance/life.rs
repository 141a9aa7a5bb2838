//! How a container lives and dies.

use super::{Job, sh, shell, try_run};
use crate::sandbox::Fate;
use crate::sandbox::stream::GuestError;

/// A busy engine can take longer to notice than `fate` waits.
pub async fn end_of(job: &Job<'_>, name: &str) -> Fate {
    loop {
        match job.backend.fate(name).await.unwrap() {
            Fate::Running => {}
            fate => return fate,
        }
    }
}

pub async fn guest_is_out_of_reach(job: &Job<'_>) {
    let guest = job.guest().await;
    let attempts =
        "for signal in $(seq 64); do kill -$signal 1; done; kill -9 -1; sleep 0.3; echo alive";
    assert!(sh(&guest, attempts).await.ends_with("alive"));

    // The guest's processes are the ones that have no parent in the container.
    let reached = "for pid in $(pgrep -P 0); do
          echo checked
          for file in fd/0 fd/1 mem environ; do (: </proc/$pid/$file) 2>/dev/null && echo $file; done
          prlimit --pid $pid --nofile=0 2>/dev/null && echo limits
        done | sort -u
        program=$(tr '\\0' '\\n' </proc/1/cmdline | head -1)
        (mv $program /work || mv ${program%/*} /work || : >$program) 2>/dev/null && echo replaced; true";
    assert_eq!(sh(&guest, reached).await, "checked");
}

pub async fn memory_kills_and_restart(job: &Job<'_>) {
    let mut spec = job.spec();
    spec.memory_mb = Some(40);
    let guest = job.start(&spec).await;
    assert_eq!(guest.memory_kills().await.unwrap(), 0);
    let hog = shell("echo work > saved; exec tail /dev/zero");
    assert_eq!(try_run(&guest, &hog).await.unwrap().0.code, 137);
    assert_eq!(guest.memory_kills().await.unwrap(), 1);

    // No kill frees what lies in /dev/shm, so the guest's own turn comes.
    let fill = shell(
        "echo 1000 >/proc/1/oom_score_adj; echo 0 >/proc/$$/oom_score_adj; exec cat /dev/zero >>/dev/shm/fill",
    );
    let mut result = try_run(&guest, &fill).await;
    while result.is_ok() {
        result = try_run(&guest, &fill).await;
    }
    assert!(matches!(result, Err(GuestError::Lost(_))), "{result:?}");
    assert_eq!(
        end_of(job, &spec.name).await,
        Fate::Exited {
            code: 137,
            memory_kill: Some(crate::sandbox::MemoryKill::WithLimit)
        }
    );
    let guest = job.backend.start(&spec).await.unwrap();
    assert_eq!(sh(&guest, "cat saved").await, "work");
}

pub async fn lost_stream(job: &Job<'_>) {
    let spec = job.spec();
    let guest = job.start(&spec).await;
    sh(&guest, "setsid sleep 1000 &").await;
    drop(guest);
    assert_eq!(
        end_of(job, &spec.name).await,
        Fate::Exited {
            code: 0,
            memory_kill: None
        }
    );

    let guest = job.backend.start(&spec).await.unwrap();
    let endless = shell("sleep 1000");
    let (result, swept) = tokio::join!(try_run(&guest, &endless), job.backend.sweep(&job.id));
    assert!(matches!(result, Err(GuestError::Lost(_))), "{result:?}");
    assert!(matches!(guest.survivors().await, Err(GuestError::Lost(_))));
    assert_eq!(swept.unwrap(), 1);
    assert_eq!(job.backend.fate(&spec.name).await.unwrap(), Fate::Gone);
    job.backend.destroy(&spec.name).await.unwrap();
}
