//! Makes Harbor's own Python environment, once, in the cache.

use std::path::{Path, PathBuf};

use super::Announce;
use super::cache::{Receipt, VersionCache};
use super::conda::Environment;
use super::fetch::Clients;
use crate::cache::cache_dir;
use crate::problem::Problem;
use crate::text::sha256;

pub const HARBOR_VERSION: &str = "0.26.0";
/// It counts Terminus's tokens and knows each model's context, so it bears on scores.
const LITELLM_VERSION: &str = "1.115.1";
/// Names a Python that has Harbor, which then stands in for the one in the cache.
const OWN_PYTHON: &str = "BENCH_HARBOR_PYTHON";
const PYTHON: &str = "bin/python";
const BASE_PYTHONS: [&str; 4] = ["python3.13", "python3.12", "python3.14", "python3"];
const IS_FIT: &str = "import ensurepip, sys; sys.exit(sys.version_info < (3, 12))";
/// With these, neither Harbor nor LiteLLM calls home.
pub const OFFLINE: [(&str, &str); 3] = [
    ("HARBOR_TELEMETRY", "0"),
    ("LITELLM_LOCAL_MODEL_COST_MAP", "True"),
    ("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True"),
];

/// The Python that has Harbor. `announce` is called before anything slow.
pub async fn harbor_python(announce: Announce<'_>) -> Result<PathBuf, Problem> {
    let Some(named) = std::env::var_os(OWN_PYTHON).filter(|path| !path.is_empty()) else {
        return provide(&cache_dir()?, &Clients::of_this_machine(), announce).await;
    };
    match std::path::absolute(&named) {
        Ok(path) if path.is_file() => Ok(path),
        _ => Err(Problem::new(
            format!("{OWN_PYTHON} names {}, which is no file", named.display()),
            "Set it to the path of a Python that has Harbor, or unset it.",
        )),
    }
}

pub(super) async fn provide(
    cache: &Path,
    clients: &Clients,
    announce: Announce<'_>,
) -> Result<PathBuf, Problem> {
    let versions = VersionCache::at(cache.join("harbor"), PYTHON);
    let version = format!("{HARBOR_VERSION}-litellm-{LITELLM_VERSION}");
    let python = versions.program(&version);
    if versions.find(&version).is_some() {
        return Ok(python);
    }
    let waiting = || announce("Waiting for another run that installs Harbor");
    let filling = versions.begin_fill(waiting).await?;
    if versions.find(&version).is_some() {
        return Ok(python);
    }
    announce(&format!(
        "Installing Harbor {HARBOR_VERSION} into the cache, which is done once"
    ));
    let draft = filling.program();
    let installer = Installer {
        clients,
        scratch: filling.scratch(),
    };
    installer.install(&draft, &python).await?;
    let size = draft
        .metadata()
        .map_err(|error| failed(error.to_string()))?;
    filling.commit(&Receipt {
        digest: sha256(&version),
        size: size.len(),
        version,
    })?;
    Ok(python)
}

struct Installer<'a> {
    clients: &'a Clients,
    scratch: &'a Path,
}

impl Installer<'_> {
    /// The environment is moved afterwards. That breaks only its scripts, and none of them is used.
    async fn install(&self, draft: &Path, finished: &Path) -> Result<(), Problem> {
        let prefix_of = |python: &Path| {
            let prefix = python.ancestors().nth(2).unwrap_or(python);
            prefix.to_string_lossy().into_owned()
        };
        let (prefix, python) = (prefix_of(draft), draft.to_string_lossy());
        let pins = [
            format!("harbor=={HARBOR_VERSION}"),
            format!("litellm=={LITELLM_VERSION}"),
        ];
        let pins = pins.each_ref().map(String::as_str);
        if let Some(base) = self.base_python().await {
            self.run(base, "-I -m venv", &[&prefix]).await?;
        } else if self.run("uv", "venv -q --python=3.13", &[&prefix]).await? {
            let flags = "pip install --quiet --compile-bytecode --python";
            let args = [&python, pins[0], pins[1]];
            return self.run("uv", flags, &args).await.map(drop);
        } else {
            let finished = prefix_of(finished);
            let environment = Environment {
                dir: Path::new(&prefix),
                prefix: Path::new(&finished),
                platform: None,
                packages: &["python=3.13".to_owned(), "pip".to_owned()],
            };
            environment.create(self.clients, self.scratch).await?;
        }
        let flags = "-m pip install --quiet --no-input --disable-pip-version-check";
        self.run(&python, flags, &pins).await.map(drop)
    }

    async fn base_python(&self) -> Option<&'static str> {
        for python in BASE_PYTHONS {
            if let Ok(true) = self.run(python, "-I -c", &[IS_FIT]).await {
                return Some(python);
            }
        }
        None
    }

    /// False if `program` is not installed.
    async fn run(&self, program: &str, flags: &str, more: &[&str]) -> Result<bool, Problem> {
        let args = Vec::from_iter(flags.split(' ').chain(more.iter().copied()));
        let ran = self.clients.run_with(program, &args, self.scratch, &[]);
        Ok(ran.await.map_err(failed)?.is_some())
    }
}

fn failed(cause: String) -> Problem {
    Problem::new(
        format!("cannot install Harbor: {cause}"),
        format!(
            "Check the network and pip's settings, or set {OWN_PYTHON} to a Python that has Harbor."
        ),
    )
}
