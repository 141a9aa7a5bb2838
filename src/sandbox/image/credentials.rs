//! The user's login for a registry, found where `docker login` put it.

use std::process::Stdio;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bollard::auth::DockerCredentials;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;

use super::log::Log;
use super::settings::{CONFIG_FILE, ConfigFile, Settings, command, read_json};
use crate::input::lossy_text;
use crate::sandbox::image::DOCKER_HUB;

/// The name under which Docker files the Hub's login.
const HUB_KEY: &str = "https://index.docker.io/v1/";
/// The name under which BuildKit asks for it.
const HUB_HOST: &str = "registry-1.docker.io";
/// The user name with which a helper says that its secret is an identity token.
const TOKEN_USER: &str = "<token>";
const HELPER_TIMEOUT: Duration = Duration::from_secs(60);

/// A login that cannot be read is noted in the log and left out, since a public image needs none.
pub async fn login(settings: &Settings, registry: &str, log: &Log) -> Option<DockerCredentials> {
    let found = look_up(settings, registry).await.unwrap_or_else(|cause| {
        log.line(&format!("Going on with no login for {registry}: {cause}"));
        None
    });
    found.map(|login| DockerCredentials {
        serveraddress: Some(key(registry).to_owned()),
        ..login
    })
}

/// The same, from this process's settings. It takes no engine.
pub async fn users_login(registry: &str, log: &Log) -> Option<DockerCredentials> {
    let settings = Settings::load(&|name| std::env::var(name).ok());
    let unread = |problem| log.line(&format!("Going on with no login for {registry}: {problem}"));
    login(&settings.map_err(unread).ok()?, registry, log).await
}

/// The names under which builders look for the registry's login.
pub fn builder_keys(registry: &str) -> Vec<&str> {
    match registry {
        DOCKER_HUB => vec![HUB_KEY, HUB_HOST],
        other => vec![other],
    }
}

fn key(registry: &str) -> &str {
    builder_keys(registry)[0]
}

/// Older files have whole URLs as keys.
fn is_key_of(key: &str, registry: &str) -> bool {
    let address = key.split_once("://").map_or(key, |(_, rest)| rest);
    match address.split('/').next().unwrap_or_default() {
        "index.docker.io" | HUB_HOST => registry == DOCKER_HUB,
        host => host.eq_ignore_ascii_case(registry),
    }
}

fn entry_for<'a, T>(
    entries: &'a Option<std::collections::BTreeMap<String, T>>,
    registry: &str,
) -> Option<&'a T> {
    let entries = entries.as_ref()?;
    // The Hub's key is also the prefix of entries that hold the tokens of a web sign-in.
    let mut alike =
        (entries.iter()).filter(|(key, _)| is_key_of(key, registry) && !key.starts_with(HUB_KEY));
    entries
        .get(key(registry))
        .or(alike.next().map(|(_, entry)| entry))
}

async fn look_up(settings: &Settings, registry: &str) -> Result<Option<DockerCredentials>, String> {
    // The user may have logged in since the job began.
    let now = read_json::<ConfigFile>(&settings.dir.join(CONFIG_FILE));
    let now = now.ok().flatten();
    let file = now.as_ref().unwrap_or(&settings.file);
    let helper = entry_for(&file.cred_helpers, registry).or(file.creds_store.as_ref());
    if let Some(helper) = helper.filter(|helper| !helper.is_empty()) {
        let program = format!("docker-credential-{helper}");
        let answer = tokio::time::timeout(HELPER_TIMEOUT, ask(settings, &program, key(registry)));
        let answer = answer
            .await
            .unwrap_or(Err("it did not answer in time".into()));
        return answer.map_err(|cause| format!("{program} failed: {cause}"));
    }
    let Some(stored) = entry_for(&file.auths, registry) else {
        return Ok(None);
    };
    let filled = |value: &Option<String>| value.clone().filter(|value| !value.is_empty());
    let mut login = DockerCredentials {
        username: filled(&stored.username),
        password: filled(&stored.password),
        identitytoken: filled(&stored.identitytoken),
        registrytoken: filled(&stored.registrytoken),
        ..Default::default()
    };
    if let Some(encoded) = filled(&stored.auth) {
        let decoded = BASE64_STANDARD
            .decode(encoded.replace(char::is_whitespace, ""))
            .ok();
        let decoded = decoded.and_then(|bytes| String::from_utf8(bytes).ok());
        let (user, password) = (decoded.as_deref().and_then(|text| text.split_once(':')))
            .ok_or("its \"auth\" in config.json is not Base64 of USER:PASSWORD")?;
        (login.username, login.password) = (Some(user.into()), Some(password.into()));
    }
    Ok((login != DockerCredentials::default()).then_some(login))
}

async fn ask(
    settings: &Settings,
    program: &str,
    server: &str,
) -> Result<Option<DockerCredentials>, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Answer {
        username: String,
        secret: String,
    }

    let mut helper = (command(program, settings.program_path.as_deref()).arg("get"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| error.to_string())?;
    if let Some(mut stdin) = helper.stdin.take() {
        // A helper that has failed by now says why below.
        let _ = stdin.write_all(server.as_bytes()).await;
    }
    let output = helper
        .wait_with_output()
        .await
        .map_err(|error| error.to_string())?;
    if !output.status.success() {
        let said = lossy_text(&[output.stdout, output.stderr].concat()).into_owned();
        return match said.trim().lines().next() {
            Some(line) if line.contains("credentials not found") => Ok(None),
            line => Err(line.map_or(output.status.to_string(), str::to_owned)),
        };
    }
    let Answer { username, secret } =
        serde_json::from_slice(&output.stdout).map_err(|_| "its answer is not a login")?;
    Ok(match username.as_str() {
        _ if secret.is_empty() => None,
        TOKEN_USER => Some(DockerCredentials {
            identitytoken: Some(secret),
            ..Default::default()
        }),
        _ => Some(DockerCredentials {
            username: Some(username),
            password: Some(secret),
            ..Default::default()
        }),
    })
}
