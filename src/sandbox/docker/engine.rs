//! Finds the engine as the docker command does, and checks that trials can run on it.

mod endpoint;
#[cfg(test)]
mod tests;
mod tls;
mod transport;

use std::collections::HashMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use bollard::errors::Error;
use bollard::models::SystemVersion;
use futures_util::{Stream, StreamExt};
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::causes::with_causes;
use crate::problem::Problem;
pub use crate::sandbox::image::settings::Settings;
use crate::sandbox::{Arch, EngineError, EngineInfo};
use endpoint::{Endpoint, Route};
use transport::Transport;

/// Docker 20.10.
const OLDEST_API: (u32, u32) = (1, 41);
/// Docker 23.
const HEREDOC_API: (u32, u32) = (1, 42);

const GREETING_TIMEOUT: Duration = Duration::from_secs(30);
/// For a reply to begin. A stream that has begun has no limit.
const CALL_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Engine {
    pub client: bollard::Docker,
    pub info: EngineInfo,
    /// It has no BuildKit, and tells less of a container's end.
    pub is_podman: bool,
    pub has_heredocs: bool,
    transport: Arc<Transport>,
}

impl Engine {
    /// Makes one call.
    pub async fn connect(settings: &Settings) -> Result<Self, Problem> {
        // For bollard's BuildKit sessions.
        crate::tls::install_provider();
        let endpoint = Endpoint::find(settings)?;
        let transport = Arc::new(Transport::new(&endpoint, settings)?);
        let unreachable = |error| unreachable(&endpoint, &error);
        let client = transport.client(CALL_TIMEOUT, None).map_err(unreachable)?;
        let greeter = client.clone().with_timeout(GREETING_TIMEOUT);
        let version = greeter.version().await.map_err(unreachable)?;
        let (api, arch) = check(&version, &endpoint)?;
        let mut components = version.components.iter().flatten();
        let is_podman = components.any(|component| component.name.contains("Podman"));
        Ok(Self {
            client,
            info: EngineInfo {
                is_local: matches!(endpoint.route, Route::Socket(_)),
                address: endpoint.address,
                version: version.version.unwrap_or_default(),
                arch,
                limits_parent_cgroup: is_podman,
            },
            is_podman,
            has_heredocs: is_podman || api >= HEREDOC_API,
            transport,
        })
    }

    /// Leads Docker Compose to an engine that the user's variables need not name.
    pub fn compose_variable(&self) -> Option<(String, String)> {
        (self.is_podman).then(|| ("DOCKER_HOST".to_owned(), self.info.address.clone()))
    }

    /// A client for one build or pull. It has no timeout, and dropping the guard closes all its
    /// connections, which stops the work and ends the BuildKit session that bollard leaves open.
    pub fn long_call(&self) -> Result<(bollard::Docker, DropGuard), EngineError> {
        let hang_up = CancellationToken::new();
        let client = (self.transport.client(Duration::MAX, Some(hang_up.clone())))
            .map_err(|error| failure("call the engine", error))?;
        Ok((client, hang_up.drop_guard()))
    }
}

fn check(version: &SystemVersion, endpoint: &Endpoint) -> Result<((u32, u32), Arch), Problem> {
    let problem = |fact: &str, remedy| Err(Problem::new(format!("{endpoint} {fact}"), remedy));
    let api = version.api_version.as_deref().and_then(|text| {
        let (major, minor) = text.split_once('.')?;
        Some((major.parse().ok()?, minor.parse().ok()?))
    });
    let Some(api) = api else {
        return problem("does not answer as Docker does", "Check the address.");
    };
    let os = version.os.as_deref().unwrap_or("linux");
    if os != "linux" {
        let remedy = "Switch Docker to Linux containers, or set DOCKER_HOST to a Linux engine.";
        return problem(&format!("runs {os} containers"), remedy);
    }
    if api < OLDEST_API {
        let found = version.version.as_deref().unwrap_or_default();
        return problem(
            &format!("is too old: version {found}"),
            "Upgrade to Docker 20.10 or later.",
        );
    }
    let name = version.arch.as_deref().unwrap_or("unknown");
    match Arch::named(name) {
        Some(arch) => Ok((api, arch)),
        None => problem(
            &format!("has the architecture {name}"),
            "Set DOCKER_HOST to an amd64 or arm64 engine.",
        ),
    }
}

fn unreachable(endpoint: &Endpoint, error: &Error) -> Problem {
    let cause = describe(error);
    let kind = match error {
        Error::IOError { err } => Some(err.kind()),
        _ => None,
    };
    let remedy = match (&endpoint.route, kind) {
        (Route::Socket(_), Some(ErrorKind::NotFound)) => {
            "Install and start Docker. If it runs elsewhere, set DOCKER_HOST or choose it with `docker context use`."
        }
        (Route::Socket(_), Some(ErrorKind::PermissionDenied)) => {
            "Join the docker group (`sudo usermod -aG docker $USER`) and log in again, or use rootless Docker."
        }
        (Route::Socket(_), _) => {
            "Start or restart Docker: `sudo systemctl restart docker`, or open Docker Desktop."
        }
        (Route::Ssh { .. }, _) => {
            "Check that ssh logs in there with no prompt, and that `docker version` works for that user."
        }
        (Route::Tcp { .. }, Some(ErrorKind::ConnectionRefused)) => {
            "Start the engine, and check that it listens on that port."
        }
        (Route::Tcp { tls: Some(_), .. }, _) if cause.contains("invalid peer certificate") => {
            "Check that ca.pem signed the engine's certificate, and that the certificate is in date and names this host."
        }
        (Route::Tcp { tls: Some(_), .. }, _) => {
            "Check that the engine serves TLS on that port, and that it accepts cert.pem and key.pem."
        }
        (Route::Tcp { tls: None, .. }, _) => {
            "Check the address. If the engine wants TLS, set DOCKER_TLS_VERIFY=1 and DOCKER_CERT_PATH."
        }
    };
    Problem::new(format!("cannot reach {endpoint}: {cause}"), remedy)
}

/// Sorts a failed call into the engine's fault or the request's. `doing` reads like "create the container".
pub fn failure(doing: &str, error: Error) -> EngineError {
    let text = format!("cannot {doing}: {}", describe(&error));
    match status(&error) {
        Some(400..=407 | 409..=428) => EngineError::Refused(text),
        _ => EngineError::Unavailable(text),
    }
}

/// As `failure`, but None where the engine does not have what the call names.
pub fn unless_missing<T>(doing: &str, answer: Result<T, Error>) -> Result<Option<T>, EngineError> {
    match answer {
        Err(error) if status(&error) == Some(404) => Ok(None),
        answer => answer.map(Some).map_err(|error| failure(doing, error)),
    }
}

/// Repeats a call for as long as it fails over something that the engine is still removing.
pub async fn repeat_while<T, Answer>(
    may_pass: fn(&Error) -> bool,
    call: impl Fn() -> Answer,
) -> Result<T, Error>
where
    Answer: Future<Output = Result<T, Error>>,
{
    const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);
    const PAUSE: Duration = Duration::from_millis(50);
    let began = Instant::now();
    loop {
        let answer = call().await;
        if !answer.as_ref().is_err_and(may_pass) || began.elapsed() >= REMOVAL_TIMEOUT {
            return answer;
        }
        sleep(PAUSE).await;
    }
}

/// The filters for a listing of what has all these labels.
pub fn with_labels(labels: Vec<String>) -> Option<HashMap<String, Vec<String>>> {
    (!labels.is_empty()).then(|| HashMap::from([("label".to_owned(), labels)]))
}

/// The HTTP status with which the engine turned a call down.
pub fn status(error: &Error) -> Option<u16> {
    match error {
        Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

/// What the engine itself said, as opposed to a failure to talk to it.
pub fn complaint(error: &Error) -> Option<&str> {
    match error {
        Error::DockerResponseServerError { message, .. }
        | Error::DockerStreamError { error: message } => Some(message.trim()),
        _ => None,
    }
}

/// The events of a build, pull or push. Where the last one's line ending arrives by itself, bollard
/// takes it for half an event. A chunked reply that really broke off gives another error.
pub fn reported<T>(
    events: impl Stream<Item = Result<T, Error>>,
) -> impl Stream<Item = Result<T, Error>> {
    let is_line_end = |error: &Error| match error {
        Error::IOError { err } => err.to_string() == "bytes remaining on stream",
        _ => false,
    };
    events.take_while(move |event| std::future::ready(!event.as_ref().is_err_and(is_line_end)))
}

fn describe(error: &Error) -> String {
    if let Some(message) = complaint(error).filter(|message| !message.is_empty()) {
        return message.to_owned();
    }
    if matches!(error, Error::RequestTimeoutError) {
        return "the engine did not answer in time".into();
    }
    with_causes(error)
}
