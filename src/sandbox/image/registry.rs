//! Requests to one repository: its address, the login, and the waits.

use std::fmt::Display;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use regex::Regex;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, WWW_AUTHENTICATE};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::causes::root_cause;
use crate::sandbox::ImageError;
use crate::sandbox::image::credentials::users_login;
use crate::sandbox::image::log::Log;
use crate::sandbox::image::retry::Backoff;
use crate::sandbox::image::{DOCKER_HUB, ImageName};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// A large program may have to cross a slow network.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(3600);
/// Registries refuse a manifest of more than 4 MiB.
const MAX_DOCUMENT_BYTES: usize = 16 << 20;

pub const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const MANIFESTS: [&str; 4] = [
    OCI_MANIFEST,
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
];

pub struct Client {
    http: reqwest::Client,
    name: ImageName,
    /// Ends in `/v2/REPOSITORY/`.
    base: String,
    scope: String,
    /// The header that the registry last asked for.
    authorization: Mutex<Option<String>>,
}

#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

fn is_loopback(registry: &str) -> bool {
    let url = Url::parse(&format!("http://{registry}"));
    let host = url
        .as_ref()
        .ok()
        .and_then(Url::host_str)
        .unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|it| it.is_loopback())
}

/// One of the values of a WWW-Authenticate header.
fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    let pattern = Regex::new(&format!(r#"(?i)[ ,]{name}="([^"]*)""#)).ok()?;
    Some(pattern.captures(challenge)?.get(1)?.as_str())
}

impl Client {
    /// As for Docker, a registry on loopback speaks plain HTTP.
    pub fn new(name: &ImageName, is_plain: bool, rights: &str) -> Result<Self, ImageError> {
        let is_local = is_loopback(&name.registry);
        let scheme = if is_plain || is_local {
            "http"
        } else {
            "https"
        };
        let host = match name.registry.as_str() {
            DOCKER_HUB => "registry-1.docker.io",
            host => host,
        };
        let mut builder = reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT);
        if is_local {
            builder = builder.no_proxy().tls_certs_only([]);
        }
        let no_tls =
            |error| ImageError::Registry(format!("cannot set up HTTPS: {}", root_cause(&error)));
        Ok(Self {
            http: builder.build().map_err(no_tls)?,
            name: name.clone(),
            base: format!("{scheme}://{host}/v2/{}/", name.path()),
            scope: format!("repository:{}:{rights}", name.path()),
            authorization: Mutex::default(),
        })
    }

    pub fn failure(&self, cause: impl Display) -> ImageError {
        ImageError::Registry(format!("cannot use {}: {cause}", self.name.repository()))
    }

    pub fn url(&self, path: &str) -> Result<Url, ImageError> {
        Url::parse(&format!("{}{path}", self.base)).map_err(|error| self.failure(error))
    }

    /// Logs in if it is asked to, and waits out what may pass. The answer is a success or a 404.
    pub async fn send(
        &self,
        method: Method,
        url: Url,
        complete: impl Fn(RequestBuilder) -> io::Result<RequestBuilder>,
        log: &Log,
    ) -> Result<Response, ImageError> {
        // An upload may be sent on to another host, which is not to see the login.
        let is_own_host = url.origin() == self.url("")?.origin();
        let limit = if method == Method::PUT {
            UPLOAD_TIMEOUT
        } else {
            READ_TIMEOUT
        };
        let (backoff, mut failures, mut has_logged_in) = (Backoff::default(), 0, false);
        loop {
            let mut request = self
                .http
                .request(method.clone(), url.clone())
                .timeout(limit);
            if let Some(header) = self
                .authorization
                .lock()
                .await
                .as_ref()
                .filter(|_| is_own_host)
            {
                request = request.header(AUTHORIZATION, header);
            }
            let request = complete(request).map_err(|error| self.failure(error))?;
            let cause = match request.send().await {
                Ok(it) if it.status().is_success() || it.status() == StatusCode::NOT_FOUND => {
                    return Ok(it);
                }
                Ok(it) if it.status() == StatusCode::UNAUTHORIZED && !has_logged_in => {
                    has_logged_in = true;
                    *self.authorization.lock().await = self.log_in(&it, log).await?;
                    continue;
                }
                // A pull limit can last for hours, so the job waits that out.
                Ok(it) if it.status().as_u16() == 429 && self.scope.ends_with(":pull") => {
                    return Err(self.refusal(it).await);
                }
                Ok(it) if it.status().is_server_error() || it.status().as_u16() == 429 => {
                    self.complaint(it).await
                }
                Ok(it) => return Err(self.refusal(it).await),
                Err(error) if error.is_connect() => return Err(self.failure(root_cause(&error))),
                Err(error) => root_cause(&error),
            };
            failures += 1;
            if failures == backoff.attempts {
                return Err(self.failure(cause));
            }
            let pause = backoff.pause(failures);
            log.line(&format!(
                "{cause}. Trying again in {:.1} s",
                pause.as_secs_f64()
            ));
            tokio::time::sleep(pause).await;
            has_logged_in = false;
        }
    }

    /// Those of the answer to a HEAD request for the image, whatever its status.
    pub async fn headers(&self) -> Option<HeaderMap> {
        let url = self.url(&format!("manifests/{}", self.name.version()));
        let url = url.ok()?;
        let ask = || (self.http.head(url.clone())).header(ACCEPT, MANIFESTS.join(", "));
        let mut answer = ask().send().await.ok()?;
        if answer.status() == StatusCode::UNAUTHORIZED {
            let login = self.log_in(&answer, &Log::default()).await.ok()??;
            answer = ask().header(AUTHORIZATION, login).send().await.ok()?;
        }
        Some(answer.headers().clone())
    }

    pub async fn body(&self, mut response: Response) -> Result<Vec<u8>, ImageError> {
        let mut bytes = Vec::new();
        while let Some(more) =
            (response.chunk().await).map_err(|it| self.failure(root_cause(&it)))?
        {
            bytes.extend(more);
            if bytes.len() > MAX_DOCUMENT_BYTES {
                return Err(self.failure(format!(
                    "an answer is larger than {} MiB",
                    MAX_DOCUMENT_BYTES >> 20
                )));
            }
        }
        Ok(bytes)
    }

    async fn complaint(&self, response: Response) -> String {
        let status = response.status();
        let body = self.body(response).await.unwrap_or_default();
        let body: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let said = body["errors"][0]["message"].as_str().unwrap_or_default();
        let text = format!(
            "it answers {status}: {:.300}",
            said.replace(char::is_control, " ")
        );
        text.trim_end_matches([':', ' ']).to_owned()
    }

    async fn refusal(&self, response: Response) -> ImageError {
        let is_denied = matches!(response.status().as_u16(), 401 | 403);
        match self.failure(self.complaint(response).await) {
            ImageError::Registry(text) if is_denied => ImageError::NotFound(format!(
                "{text}\n  The name may be wrong, or this machine may need `docker login {}`.",
                self.name.registry
            )),
            error => error,
        }
    }

    /// The header that answers the registry's challenge.
    async fn log_in(&self, refused: &Response, log: &Log) -> Result<Option<String>, ImageError> {
        let challenge = refused.headers().get(WWW_AUTHENTICATE);
        let challenge = challenge
            .and_then(|it| it.to_str().ok())
            .unwrap_or_default();
        let login = users_login(&self.name.registry, log)
            .await
            .unwrap_or_default();
        let basic = login.username.zip(login.password).map(|(user, password)| {
            format!(
                "Basic {}",
                BASE64_STANDARD.encode(format!("{user}:{password}"))
            )
        });
        if !challenge.to_lowercase().starts_with("bearer") {
            return Ok(basic);
        }
        if let Some(token) = login.registrytoken {
            return Ok(Some(format!("Bearer {token}")));
        }
        let realm = parameter(challenge, "realm").and_then(|it| Url::parse(it).ok());
        let realm = realm.filter(|it| it.scheme() == "https" || self.base.starts_with("http:"));
        let realm = realm.ok_or_else(|| self.failure("it names no safe place to log in at"))?;
        let mut asking = realm.clone();
        (asking.query_pairs_mut())
            .extend_pairs(parameter(challenge, "service").map(|it| ("service", it)))
            .append_pair("scope", &self.scope);
        let request = match (login.identitytoken, basic) {
            (Some(token), _) => {
                let fields = [
                    ("grant_type", "refresh_token"),
                    ("client_id", "bench"),
                    ("refresh_token", &token),
                ];
                asking.query_pairs_mut().extend_pairs(fields);
                (self.http.post(realm))
                    .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                    .body(asking.query().unwrap_or_default().to_owned())
            }
            (None, Some(basic)) => self.http.get(asking).header(AUTHORIZATION, basic),
            (None, None) => self.http.get(asking),
        };
        let response = request.timeout(READ_TIMEOUT).send().await;
        let response = response.map_err(|error| self.failure(root_cause(&error)))?;
        if !response.status().is_success() {
            return Err(self.refusal(response).await);
        }
        let grant = serde_json::from_slice::<Grant>(&self.body(response).await?).ok();
        let token = grant.and_then(|grant| grant.token.or(grant.access_token));
        let token = token.ok_or_else(|| self.failure("its login gave no token"))?;
        Ok(Some(format!("Bearer {token}")))
    }
}
