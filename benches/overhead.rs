//! What the runner costs, and how that grows. `scripts/benchmark` sets up and runs it.

mod overhead {
    pub mod claude;
    pub mod gateway;
    pub mod live;
    pub mod long_job;
    pub mod many_tasks;
    pub mod model;
    pub mod network;
    pub mod process;
    pub mod python;
    pub mod recording;
    pub mod stand_in;
    pub mod table;
    pub mod task;
    pub mod task_reads;
    pub mod trial;
}

use std::error::Error;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use clap::Parser;
use overhead::table::Table;
use overhead::*;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Parser)]
#[command(bin_name = "scripts/benchmark", args_override_self = true)]
struct Options {
    /// What to measure
    #[arg(default_values = ["trial", "network", "download"])]
    modes: Vec<Mode>,
    /// How often each case is timed. A short one is timed three times as often
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How many tasks the modes `tasks` and `job` have
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(100..))]
    size: u32,
    /// How many containers the mode `live` has
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(2..))]
    containers: u16,
    /// How many turns the long trial of the mode `recording` has
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u32).range(20..))]
    turns: u32,
    /// Time Harbor too, once for each case that it can run
    #[arg(long, requires = "harbor_program")]
    harbor: bool,
    #[arg(long, env = "BENCH_HARBOR", hide = true)]
    harbor_program: Option<PathBuf>,
    /// A configuration of the docker command that has the plug-ins which Harbor needs.
    #[arg(long, env = "BENCH_HARBOR_DOCKER_CONFIG", hide = true)]
    harbor_docker_config: Option<PathBuf>,
    /// An image on the engine that has bash, curl, flock and Python
    #[arg(long, default_value = "local/base:1")]
    image: String,
    /// Time this build of bench in place of the checkout's
    #[arg(long, default_value = env!("CARGO_BIN_EXE_bench"), hide_default_value = true)]
    runner: PathBuf,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Mode {
    /// Trivial trials against `docker run`
    Trial,
    /// Trials under a blocklist
    Network,
    /// 500 MB through the relay
    Download,
    /// One turn of Claude Code against `docker run`
    Claude,
    /// Trials of a Python class against `docker run`
    Python,
    /// A streamed reply with and without the gateway
    Gateway,
    /// A long trial of Claude Code with and without its recording
    Recording,
    /// `list` and `--dry-run` on many tasks
    Tasks,
    /// The bytes that a job reads of a build context of 1 GB
    Reads,
    /// A long job on a stand-in engine
    Job,
    /// Many containers at once
    Live,
}

impl Options {
    fn bench(&self) -> Command {
        Command::new(&self.runner)
    }

    fn harbor(&self) -> Option<Command> {
        let mut command = Command::new(self.harbor_program.as_ref().filter(|_| self.harbor)?);
        command.envs((self.harbor_docker_config.iter()).map(|dir| ("DOCKER_CONFIG", dir)));
        Some(command)
    }

    fn rounds(&self) -> usize {
        self.rounds.into()
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    if !options.bench {
        return ExitCode::SUCCESS;
    }
    let mut status = 0;
    for mode in &options.modes {
        let measure = match mode {
            Mode::Trial => trial::measure,
            Mode::Network => network::measure,
            Mode::Download => network::measure_download,
            Mode::Claude => claude::measure,
            Mode::Python => python::measure,
            Mode::Gateway => gateway::measure,
            Mode::Recording => recording::measure,
            Mode::Tasks => many_tasks::measure,
            Mode::Reads => task_reads::measure,
            Mode::Job => long_job::measure,
            Mode::Live => live::measure,
        };
        let mut table = Table::default();
        let measured = measure(&options, &mut table);
        println!("{table}");
        status = status.max(table.has_miss.into());
        if let Err(error) = measured {
            eprintln!("error: {error}");
            status = 2;
        }
    }
    let machine = describe_machine().unwrap_or_else(|error| error.to_string());
    println!("Medians, with ranges in brackets. Memory is the highest peak.");
    println!("Image `{}`. {machine}.", options.image);
    ExitCode::from(status)
}

fn describe_machine() -> Result<String> {
    let info: serde_json::Value =
        serde_json::from_str(&process::docker(&["info", "--format", "{{json .}}"])?)?;
    let text = |key: &str| info[key].as_str().unwrap_or("unknown");
    let processor = match std::fs::read_to_string("/proc/cpuinfo") {
        Ok(list) => list.lines().find_map(|line| {
            Some(
                line.strip_prefix("model name")?
                    .split_once(':')?
                    .1
                    .to_owned(),
            )
        }),
        Err(_) => {
            process::output_of(Command::new("sysctl").args(["-n", "machdep.cpu.brand_string"])).ok()
        }
    };
    Ok(format!(
        "{}, {} cores, {:.0} GiB. {}, Linux {}. Docker {} on {}",
        processor.as_deref().unwrap_or(text("Architecture")).trim(),
        info["NCPU"],
        info["MemTotal"].as_f64().unwrap_or_default() / f64::from(1 << 30),
        text("OperatingSystem"),
        text("KernelVersion"),
        text("ServerVersion"),
        text("Driver"),
    ))
}
