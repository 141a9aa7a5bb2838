//! Runs the user's micromamba, or else a pinned one that is fetched once.

use std::env::consts::{ARCH, OS};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bzip2::read::MultiBzDecoder;
use sha2::{Digest, Sha256};

use crate::agent::program::cache::{Receipt, VersionCache};
use crate::agent::program::fetch::{Clients, write_program};
use crate::agent::program::off_thread;
use crate::causes::root_cause;
use crate::problem::Problem;

const VERSION: &str = "2.9.0";
/// The system, the architecture, conda's name for the two, and the SHA-256 of the package.
#[rustfmt::skip]
const BUILDS: [[&str; 4]; 4] = [
    ["linux", "x86_64", "linux-64", "8761c382127e6363bd9e0a2451aa3ef90d071a79133f736e2f759a3bf13040dd"],
    ["linux", "aarch64", "linux-aarch64", "e705ffeed90ce0659eb546e4b1e1028c9eaf0bc9cc854867b19ac5ce0ba5852f"],
    ["macos", "x86_64", "osx-64", "0426ecdc41636d369f57b8fe6acbf4385a69eca45b56d9ee7d3a840a9965d44f"],
    ["macos", "aarch64", "osx-arm64", "500f5074feb8d02c4296ef9921c3650ed2874171805a9fbb8fbb53896433646b"],
];
/// micromamba reads these too, so one setting serves both.
const MIRROR_VARIABLES: [&str; 2] = ["MAMBA_CHANNEL_ALIAS", "CONDA_CHANNEL_ALIAS"];
const CHANNELS: &str = "https://conda.anaconda.org";
const MAX_BYTES: usize = 64 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

/// Its standard output.
pub async fn run(
    clients: &Clients,
    args: &[&str],
    dir: &Path,
    env: &[(&str, &str)],
) -> Result<String, Problem> {
    let failed = |cause: String| {
        Problem::new(
            cause,
            "Check the version, the network and micromamba's settings.",
        )
    };
    let missing = || {
        Problem::new(
            "this takes micromamba, which was not found",
            "Install micromamba, and put it on your PATH.",
        )
    };
    let users = clients.run_with("micromamba", args, dir, env).await;
    if let Some(output) = users.map_err(failed)? {
        return Ok(output);
    }
    let build = BUILDS.iter().find(|build| build[..2] == [OS, ARCH]);
    let (tools, &[.., platform, digest]) = clients.own_tools().zip(build).ok_or_else(missing)?;
    let program = provide(&tools, platform, digest).await?;
    // Its downloads would otherwise stay in the user's home.
    let root = tools.join("mamba").to_string_lossy().into_owned();
    let mut env = env.to_vec();
    env.push(("MAMBA_ROOT_PREFIX", root.as_str()));
    let program = program.to_string_lossy().into_owned();
    let own = clients.run_with(&program, args, dir, &env).await;
    own.map_err(failed)?.ok_or_else(missing)
}

async fn provide(tools: &Path, platform: &str, digest: &str) -> Result<PathBuf, Problem> {
    let versions = VersionCache::at(tools.join("micromamba"), "micromamba");
    let program = versions.program(VERSION);
    if versions.find(VERSION).is_some() {
        return Ok(program);
    }
    let filling = versions.begin_fill(|| {}).await?;
    if versions.find(VERSION).is_some() {
        return Ok(program);
    }
    let mirror = MIRROR_VARIABLES
        .iter()
        .find_map(|name| std::env::var(name).ok().filter(|url| !url.is_empty()));
    let channels = mirror.as_deref().unwrap_or(CHANNELS).trim_end_matches('/');
    let url = format!("{channels}/conda-forge/{platform}/micromamba-{VERSION}-0.tar.bz2");
    let archive = filling.scratch().join("package");
    download(&url, digest, &archive)
        .await
        .map_err(not_fetched)?;
    let digest = digest.to_owned();
    off_thread(move || {
        let size = extract(&archive, &filling.program());
        let receipt = Receipt {
            version: VERSION.into(),
            digest,
            size: size.map_err(|error| not_fetched(error.to_string()))?,
        };
        filling.commit(&receipt)
    })
    .await?;
    Ok(program)
}

async fn download(url: &str, digest: &str, archive: &Path) -> Result<(), String> {
    // A mirror's address may hold a login.
    let broke = |error: reqwest::Error| root_cause(&error.without_url());
    crate::tls::install_provider();
    let client = reqwest::Client::builder()
        .connect_timeout(PATIENCE)
        .read_timeout(PATIENCE)
        .user_agent(concat!("bench/", env!("CARGO_PKG_VERSION")))
        .build();
    let response = client.map_err(broke)?.get(url).send().await;
    let mut response = response
        .and_then(|it| it.error_for_status())
        .map_err(broke)?;
    let mut file = File::create(archive).map_err(|error| error.to_string())?;
    let (mut hash, mut size) = (Sha256::new(), 0);
    while let Some(chunk) = response.chunk().await.map_err(broke)? {
        size += chunk.len();
        if size > MAX_BYTES {
            return Err(format!("it is larger than {} MiB", MAX_BYTES >> 20));
        }
        hash.update(&chunk);
        file.write_all(&chunk).map_err(|error| error.to_string())?;
    }
    match hex::encode(hash.finalize()) {
        found if found == digest => Ok(()),
        found => Err(format!("its SHA-256 is {found}, not {digest}")),
    }
}

/// Returns the program's size.
fn extract(archive: &Path, program: &Path) -> io::Result<u64> {
    let mut package = tar::Archive::new(MultiBzDecoder::new(File::open(archive)?));
    for entry in package.entries()? {
        let mut entry = entry?;
        if *entry.path_bytes() == *b"bin/micromamba" {
            write_program(&mut entry, program)?;
            return Ok(fs::metadata(program)?.len());
        }
    }
    Err(io::Error::other("the package has no program"))
}

fn not_fetched(why: String) -> Problem {
    Problem::new(
        format!("cannot fetch micromamba {VERSION} from conda-forge: {why}"),
        "Check the network, name a mirror in CONDA_CHANNEL_ALIAS, or put a micromamba on your PATH.",
    )
}
