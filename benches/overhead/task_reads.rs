//! How often a job reads a large build context.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;
use std::time::SystemTime;

use super::process::Running;
use super::table::Table;
use super::task::Task;
use crate::{Options, Result};

const MEGABYTES: usize = 1000;
const TRIALS: usize = 4;

pub fn measure(options: &Options, table: &mut Table) -> Result<()> {
    eprintln!("{TRIALS} trials with a build context of {MEGABYTES} MB");
    let task = Task::new(&options.image)?;
    let mut data = File::create(task.dir.join("environment/data"))?;
    let megabyte = vec![1; 1_000_000];
    (0..MEGABYTES).try_for_each(|_| data.write_all(&megabyte))?;
    let scratch = tempfile::tempdir()?;
    let count = scratch.path().join("io");
    for (case, flags, most) in [
        ("that builds its image", &["--force-build"][..], 2.05),
        ("whose image is there", &[], 1.05),
    ] {
        data.set_modified(SystemTime::now())?;
        // A shell's count includes that of the children it has waited for. This needs Linux.
        let mut shell = Command::new("sh");
        shell.args(["-c", r#""$@" && cat /proc/$$/io >"$0""#]);
        shell.arg(&count).arg(&options.runner);
        shell.env("BENCH_CACHE_DIR", scratch.path());
        let trials = format!("-k{TRIALS}");
        Running::job(shell, &task.dir, &[flags, &[trials.as_str()]].concat())?.pass(TRIALS)?;
        let counts = fs::read_to_string(&count)?;
        let bytes = counts.lines().find_map(|it| it.strip_prefix("rchar: "));
        let bytes: f64 = bytes.ok_or("/proc has another form")?.parse()?;
        let case = format!("Bytes read by a job of {TRIALS} trials {case}");
        let ratio = bytes / 1e6 / MEGABYTES as f64;
        table.figure(&case, ratio, "times its context of 1 GB", Some(most));
    }
    Ok(())
}
