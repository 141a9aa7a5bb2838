//! The user's Docker settings: variables and config.json.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::input::read_text;
use crate::problem::Problem;

pub const CONFIG_FILE: &str = "config.json";

pub struct Settings {
    /// Where config.json and the contexts are.
    pub dir: PathBuf,
    pub host: Option<String>,
    pub context: Option<String>,
    pub tls: bool,
    pub tls_verify: bool,
    pub cert_path: Option<PathBuf>,
    pub wants_buildkit: bool,
    pub file: ConfigFile,
    /// Where ssh and credential helpers are looked for.
    pub program_path: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConfigFile {
    pub current_context: Option<String>,
    pub auths: Option<BTreeMap<String, StoredLogin>>,
    pub creds_store: Option<String>,
    pub cred_helpers: Option<BTreeMap<String, String>>,
    proxies: Option<BTreeMap<String, BTreeMap<String, Option<String>>>>,
}

#[derive(Default, Deserialize)]
pub struct StoredLogin {
    /// Base64 of `user:password`.
    pub auth: Option<String>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub identitytoken: Option<String>,
    pub registrytoken: Option<String>,
}

impl Settings {
    pub fn load(variable: &dyn Fn(&str) -> Option<String>) -> Result<Self, Problem> {
        let variable = |name| variable(name).filter(|value| !value.trim().is_empty());
        let dir = config_dir(variable("DOCKER_CONFIG"));
        let wants_buildkit = match variable("DOCKER_BUILDKIT")
            .map(|value| value.to_lowercase())
            .as_deref()
        {
            None | Some("1" | "t" | "true") => true,
            Some("0" | "f" | "false") => false,
            Some(other) => {
                return Err(Problem::new(
                    format!("DOCKER_BUILDKIT is {other:?}"),
                    "Set it to 0 or 1, or unset it.",
                ));
            }
        };
        Ok(Self {
            host: variable("DOCKER_HOST"),
            context: variable("DOCKER_CONTEXT"),
            tls: variable("DOCKER_TLS").is_some(),
            tls_verify: variable("DOCKER_TLS_VERIFY").is_some(),
            cert_path: variable("DOCKER_CERT_PATH").map(PathBuf::from),
            wants_buildkit,
            file: read_json(&dir.join(CONFIG_FILE))?.unwrap_or_default(),
            program_path: variable("PATH"),
            dir,
        })
    }

    /// The build arguments that the `proxies` section asks for on the engine at `address`.
    pub fn proxy_arguments(&self, address: &str) -> HashMap<String, String> {
        let section = (self.file.proxies.as_ref())
            .and_then(|proxies| proxies.get(address).or(proxies.get("default")));
        let mut arguments = HashMap::new();
        for (key, value) in section.into_iter().flatten() {
            let key = key.to_lowercase();
            if let Some(kind @ ("http" | "https" | "ftp" | "no" | "all")) =
                key.strip_suffix("proxy")
                && let Some(value) = value.as_ref().filter(|value| !value.is_empty())
            {
                let name = format!("{kind}_proxy");
                arguments.insert(name.to_uppercase(), value.clone());
                arguments.insert(name, value.clone());
            }
        }
        arguments
    }
}

fn config_dir(given: Option<String>) -> PathBuf {
    let usual = || std::env::home_dir().unwrap_or_default().join(".docker");
    (given.filter(|dir| !dir.trim().is_empty())).map_or_else(usual, PathBuf::from)
}

/// The one that this process's variables lead to.
pub fn config_file() -> PathBuf {
    config_dir(std::env::var("DOCKER_CONFIG").ok()).join(CONFIG_FILE)
}

/// A program of the user's, out of reach of the terminal's Ctrl-C.
pub fn command(program: &str, path: Option<&str>) -> tokio::process::Command {
    let mut command = tokio::process::Command::new(program);
    command
        .envs(path.map(|path| ("PATH", path)))
        .process_group(0);
    command
}

/// None where the file is missing or empty.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Problem> {
    if !path.exists() {
        return Ok(None);
    }
    let text = read_text(path)?;
    if text.trim().is_empty() {
        return Ok(None);
    }
    serde_json::from_str(&text).map_err(|error| {
        // The parser would quote a misplaced value, which may be a password.
        let cause = match error.is_data() {
            true => "has a value of the wrong kind".to_owned(),
            false => format!("is not valid JSON: {error}"),
        };
        Problem::new(cause, "Correct that line.")
            .in_file(path)
            .at_line(error.line())
    })
}
