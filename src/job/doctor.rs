//! Makes the checks that precede a job, and reports each rather than stop at the first that fails.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

use super::Observer;
use super::preflight::access::{Access, fetch_program};
use super::preflight::class;
use crate::agent::{self, Agent};
use crate::model::Prices;
use crate::plan::{JobOptions, agents};
use crate::problem::{Problem, unwritable};
use crate::record::settings::{Arch, BackendChoice};
use crate::sandbox::ImageOptions;

/// Less than one trial's logs can need.
const MIN_FREE_BYTES: u64 = 100 << 20;

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub ok: bool,
    /// Nothing failed, but the detail needs reading.
    pub is_note: bool,
    pub detail: String,
}

impl Check {
    fn new(name: &'static str, outcome: Result<String, Problem>) -> Self {
        Self {
            name,
            ok: outcome.is_ok(),
            is_note: false,
            detail: outcome.unwrap_or_else(|problem| problem.to_string()),
        }
    }

    fn note(name: &'static str, detail: String) -> Self {
        Self {
            is_note: true,
            ..Self::new(name, Ok(detail))
        }
    }
}

pub async fn examine(
    backend: BackendChoice,
    options: &JobOptions,
    observer: Observer<'_>,
) -> Vec<Check> {
    let engine = backend.connect(ImageOptions::default()).await;
    let engine = engine.map(|(backend, _)| backend.engine().clone());
    let arch = engine.as_ref().map_or(
        if cfg!(target_arch = "aarch64") {
            Arch::Aarch64
        } else {
            Arch::X86_64
        },
        |engine| engine.arch,
    );
    let mut checks = vec![
        Check::new(
            "engine",
            engine.map(|engine| format!("version {} at {}", engine.version, engine.address)),
        ),
        Check::new("jobs", check_room(&options.jobs_dir())),
    ];
    checks.extend(other_command().map(|detail| Check::note("command", detail)));
    let has_model = !options.models.is_empty() || options.agents[0].model_name.is_some();

    let prices = options.prices.as_ref().map(|file| file.path());
    let resolved = agents::resolve(options)
        .and_then(|resolved| Ok((resolved, Arc::new(Prices::load(prices.as_deref())?))));
    let (resolved, prices) = match resolved {
        Ok(resolved) => resolved,
        Err(problem) => {
            // Its program needs no model, and can be fetched all the same.
            match agents::without_model(options) {
                Ok((agent, needs_model)) if agent.class().is_none() => {
                    let version = fetch_program(&agent, arch, observer).await;
                    checks.push(found(&agent, version.map(|(version, _)| version)));
                    checks.push(match needs_model && !has_model {
                        true => not_checked(),
                        false => Check::new("options", Err(problem)),
                    });
                }
                _ => checks.push(Check::new("agent", Err(problem))),
            }
            return checks;
        }
    };
    let agent = &resolved.agents[0];
    // Harbor's classes cannot be made without a model.
    let only_imports = !has_model && agent.class().is_some() && agent::is_known(agent.name());
    let given = class::Given {
        only_imports,
        ..Default::default()
    };
    let version = match class::start(agent, &resolved.planned[0], given, observer).await {
        Ok(None) => (fetch_program(agent, arch, observer).await).map(|(version, _)| version),
        Ok(Some((_, version))) => Ok(version),
        Err(problem) => Err(problem),
    };
    checks.push(found(agent, version));
    checks.extend(only_imports.then(not_checked));
    if agent.uses_model() {
        let describe = |access: Access| match access.gateway {
            Some(gateway) => format!("{} answers and does not refuse it", gateway.upstream()),
            None => "it is set; direct mode does not try it".to_owned(),
        };
        checks.push(Check::new(
            "key",
            Access::open(
                agent,
                &resolved.planned[0],
                &resolved.typed_secrets,
                &prices,
            )
            .await
            .map(describe),
        ));
    }
    if let Some(model) = agent.model_id() {
        let price = if prices.knows(model) {
            "has a known price"
        } else if agent.has_known_cost(&prices) {
            "needs no price"
        } else {
            "has no known price under that name; see --prices"
        };
        checks.push(Check::new("model", Ok(format!("{model} {price}"))));
    }
    checks
}

fn found(agent: &Agent, version: Result<String, Problem>) -> Check {
    let detail = version.map(|version| format!("{} {version}", agent.name()));
    Check::new("agent", detail)
}

fn not_checked() -> Check {
    let detail = "not checked. A job needs --model PROVIDER/MODEL; add it here to check its key";
    Check::note("model", detail.to_owned())
}

/// Says so if typing `bench` would start another program. BenchFlow's has that name too.
fn other_command() -> Option<String> {
    let is_program = |path: &Path| {
        path.metadata()
            .is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
    };
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let first = std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|dir| dir.join("bench"))
        .find(|path| is_program(path))?;
    let own = std::env::current_exe().ok()?;
    (identity(&first)? != identity(&own)?).then(|| {
        format!(
            "another `bench` is first on PATH: {}\nThis one is {}. Put its directory first, or \
             link to it under another name.",
            first.display(),
            own.display()
        )
    })
}

fn check_room(jobs_dir: &Path) -> Result<String, Problem> {
    let existing = jobs_dir
        .ancestors()
        .find(|dir| dir.exists())
        .unwrap_or(Path::new("."));
    let space = tempfile::tempfile_in(existing)
        .and_then(|file| Ok(rustix::fs::fstatvfs(file)?))
        .map_err(|error| unwritable(jobs_dir, error))?;
    let free = space.f_bavail.saturating_mul(space.f_frsize);
    if free < MIN_FREE_BYTES {
        return Err(Problem::new(
            format!("has only {} MiB free", free >> 20),
            "Make room, or choose another --jobs-dir.",
        )
        .in_file(jobs_dir));
    }
    Ok(format!(
        "{} can be written, with {:.1} GiB free",
        jobs_dir.display(),
        free as f64 / f64::from(1 << 30)
    ))
}
