//! How conversion scales, `bench evaluate gold` beside SWE-bench's official harness, and what
//! it costs to clean a large history. `scripts/benchmark swe` sets up and runs it.

use std::collections::BTreeSet;
use std::error::Error;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Instant;

use clap::Parser;
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Removing an image leaves its layers in the builder's cache.
const WITHOUT_CACHE: &str = "--force-build";
const FEW_ROWS: usize = 300;
const MANY_ROWS: usize = 10 * FEW_ROWS;

#[derive(Parser)]
#[command(bin_name = "scripts/benchmark swe", args_override_self = true)]
struct Options {
    /// How often each case is timed
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// How many instances each side grades at once
    #[arg(short, default_value_t = 2)]
    n: u8,
    /// Time this build of bench in place of the checkout's
    #[arg(long, default_value = env!("CARGO_BIN_EXE_bench"), hide_default_value = true)]
    runner: PathBuf,
    /// Rows whose images are on the engine and whose gold patches pass. The images have a history
    /// as large as Django's.
    #[arg(long, hide = true)]
    rows: Option<PathBuf>,
    /// The first of those rows, with an image whose history is tiny.
    #[arg(long, hide = true)]
    small_rows: Option<PathBuf>,
    /// A Python that has swebench.
    #[arg(long, hide = true)]
    python: Option<PathBuf>,
    #[arg(long, hide = true)]
    bench: bool,
}

struct Comparison {
    what: String,
    unit: &'static str,
    measured: f64,
    against: f64,
    most: Option<f64>,
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    // A plain `cargo bench` or `cargo test --all-targets` has nothing to compare with.
    let (Some(rows), Some(small_rows), Some(python)) =
        (&options.rows, &options.small_rows, &options.python)
    else {
        eprintln!("skipped: `scripts/benchmark swe` runs this one");
        return Ok(ExitCode::SUCCESS);
    };
    let mut comparisons = Vec::from(conversion(&options)?);
    comparisons.push(evaluation(&options, rows, python)?);
    comparisons.push(cleaning(&options, rows, small_rows)?);

    println!("| Case | Measured | Against | Ratio | Target |\n|---|---|---|---|---|");
    let mut status = ExitCode::SUCCESS;
    for Comparison {
        what,
        unit,
        measured,
        against,
        most,
    } in comparisons
    {
        let ratio = measured / against;
        let is_missed = most.is_some_and(|most| ratio > most);
        let verdict = if is_missed { "**missed**" } else { "met" };
        let target = most.map_or(String::new(), |most| format!("At most {most}: {verdict}"));
        println!("| {what} | {measured:.2} {unit} | {against:.2} {unit} | {ratio:.2} | {target} |");
        if is_missed {
            status = ExitCode::FAILURE;
        }
    }
    println!(
        "\nMedian times of {} rounds, on {} cores.",
        options.rounds,
        std::thread::available_parallelism()?
    );
    Ok(status)
}

/// It comes first, and the few rows before the many, since the peak is that of all children so far.
fn conversion(options: &Options) -> Result<[Comparison; 2]> {
    let measure = |count: usize| -> Result<(f64, f64)> {
        eprintln!("converting {count} rows");
        let scratch = tempfile::tempdir()?;
        write_rows(&scratch.path().join("rows.jsonl"), count)?;
        let mut times = Vec::new();
        for round in 0..options.rounds {
            let out = format!("tasks-{round}");
            times.push(time(
                Command::new(&options.runner).args(["convert", "rows.jsonl", "--out", &out]),
                scratch.path(),
            )?);
            if fs::read_dir(scratch.path().join(out))?.count() != count {
                return Err(format!("{count} rows gave another number of tasks").into());
            }
        }
        Ok((median(times), peak_mb_of_children()))
    };
    let (few, many) = (measure(FEW_ROWS)?, measure(MANY_ROWS)?);
    let what = |measure| format!("`convert`, {measure}: {MANY_ROWS} rows against {FEW_ROWS}");
    Ok([
        Comparison {
            what: what("time"),
            unit: "s",
            measured: many.0,
            against: few.0,
            most: Some(12.0),
        },
        Comparison {
            what: what("peak memory"),
            unit: "MB",
            measured: many.1,
            against: few.1,
            most: Some(1.25),
        },
    ])
}

/// Each about as large as the mean row of SWE-bench Verified.
fn write_rows(path: &Path, count: usize) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    let tests: Vec<_> = (0..150)
        .map(|number| format!("tests/test_module.py::TestCase::test_number_{number}"))
        .collect();
    for number in 0..count {
        let row = json!({
            "instance_id": format!("django__django-{number}"),
            "repo": "django/django",
            "version": "4.2",
            "base_commit": format!("{number:040x}"),
            "problem_statement": "A line of the issue, with \"quotes\" in it.\n".repeat(60),
            "patch": "+    a line of the fix\n".repeat(100),
            "test_patch": "+    a line of the tests\n".repeat(150),
            "FAIL_TO_PASS": tests[..2],
            "PASS_TO_PASS": json!(tests[2..]).to_string(),
        });
        writeln!(file, "{row}")?;
    }
    Ok(file.flush()?)
}

fn evaluation(options: &Options, rows: &Path, python: &Path) -> Result<Comparison> {
    let count = fs::read_to_string(rows)?.lines().count();
    let n = options.n.to_string();
    let grade = |is_official: bool| -> Result<f64> {
        let scratch = tempfile::tempdir()?;
        let run = format!("timed-{}", std::process::id());
        let mut command = Command::new(if is_official { python } else { &options.runner });
        let summary = if is_official {
            command.args([
                "-m",
                "swebench.harness.run_evaluation",
                "-p",
                "gold",
                "-id",
                &run,
                "--max_workers",
                &n,
            ]);
            format!("gold.{run}.json")
        } else {
            command.args([
                "evaluate",
                "gold",
                "--job-name",
                &run,
                "-n",
                &n,
                WITHOUT_CACHE,
            ]);
            format!("jobs/{run}/gold.{run}.json")
        };
        let seconds = time(command.arg("-d").arg(rows), scratch.path())?;
        if !is_official {
            remove_images(&scratch.path().join("jobs").join(&run))?;
        }
        let summary: Value = serde_json::from_slice(&fs::read(scratch.path().join(summary))?)?;
        if summary["resolved_instances"] != count {
            return Err(format!("{command:?} had to resolve {count}: {summary}").into());
        }
        Ok(seconds)
    };
    eprintln!("warming up");
    grade(false)?;
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..options.rounds {
        eprintln!("grading, round {} of {}", round + 1, options.rounds);
        // They take turns at going first.
        for is_official in [round % 2 == 0, round % 2 == 1] {
            times[usize::from(is_official)].push(grade(is_official)?);
        }
    }
    let [measured, against] = times.map(median);
    let what = format!(
        "`evaluate gold` with no image built, against the official harness: {count} instances, {n} at once"
    );
    Ok(Comparison {
        what,
        unit: "s",
        measured,
        against,
        most: Some(0.5),
    })
}

/// An agent's image is built and started, once, for the first row of each file.
fn cleaning(options: &Options, rows: &Path, small_rows: &Path) -> Result<Comparison> {
    let build = |rows: &Path| -> Result<f64> {
        eprintln!("building an agent's image for {}", rows.display());
        let scratch = tempfile::tempdir()?;
        let (dir, rows) = (scratch.path(), fs::read_to_string(rows)?);
        fs::write(
            dir.join("row.jsonl"),
            rows.lines().next().unwrap_or_default(),
        )?;
        let bench = |words: &str| time(Command::new(&options.runner).args(words.split(' ')), dir);
        bench("convert row.jsonl --out tasks")?;
        let seconds = bench(&format!(
            "run -p tasks -a nop --install-only --job-name job {WITHOUT_CACHE}"
        ))?;
        remove_images(&dir.join("jobs/job"))?;
        Ok(seconds)
    };
    Ok(Comparison {
        what: "Building an agent's image, once: a large history against a tiny one".to_owned(),
        unit: "s",
        measured: build(rows)?,
        against: build(small_rows)?,
        most: None,
    })
}

/// Removes the images that the job's trials built, and no other.
fn remove_images(job: &Path) -> Result<()> {
    let mut names = BTreeSet::new();
    for entry in fs::read_dir(job)? {
        let log = fs::read_to_string(entry?.path().join("trial.log")).unwrap_or_default();
        let built = log.split(' ').filter(|it| it.starts_with("bench-image:"));
        names.extend(built.map(str::to_owned));
    }
    time(Command::new("docker").arg("rmi").args(names), job).map(drop)
}

fn time(command: &mut Command, dir: &Path) -> Result<f64> {
    let start = Instant::now();
    let output = command.current_dir(dir).output()?;
    if !output.status.success() {
        return Err(format!(
            "{command:?}: {}: {}",
            output.status,
            String::from_utf8_lossy(&output.stderr)
        )
        .into());
    }
    Ok(start.elapsed().as_secs_f64())
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[(times.len() - 1) / 2].midpoint(times[times.len() / 2])
}

fn peak_mb_of_children() -> f64 {
    let mut usage = std::mem::MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: the pointer is to a live local, and zeros are a valid rusage should the call fail.
    let usage = unsafe {
        libc::getrusage(libc::RUSAGE_CHILDREN, usage.as_mut_ptr());
        usage.assume_init()
    };
    // macOS counts bytes, and Linux KiB.
    usage.ru_maxrss as f64
        * if cfg!(target_os = "macos") {
            1e-6
        } else {
            1024e-6
        }
}
