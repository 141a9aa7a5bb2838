//! Tries an HTTP or SSE server from inside the container, with the agent's user and variables.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1;
use hyper::header::{ACCEPT, CONTENT_TYPE, HOST, HeaderName, LOCATION};
use hyper::{HeaderMap, Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use reqwest::Url;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::PATIENCE;
use crate::relay::egress::Egress;
use crate::sandbox::GUEST_PATH;
use crate::sandbox::stream::{Command, GuestError, Listener, Output, Program};
use crate::task::{McpEndpoint, McpLink};
use crate::trial::Container;

/// As in the guest: the exit code of `dial` where the agent could not connect either.
const UNREACHABLE: i32 = 3;
/// For a server that is not listening yet.
const WARM_UP: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(500);
const MAX_REDIRECTS: usize = 5;
const MAX_BODY_BYTES: usize = 64 << 10;
const EVENTS: &str = "text/event-stream";
const JSON: &str = "application/json";
const SESSION: &str = "mcp-session-id";

pub enum Unready {
    Down(String),
    /// The agent may succeed where this could not.
    Unknown(String),
    Guest(GuestError),
}

pub struct Client<'a> {
    pub container: &'a Container,
    pub egress: &'a Egress,
    pub user: &'a Option<String>,
    pub env: &'a BTreeMap<String, String>,
}

struct Answer {
    status: StatusCode,
    headers: HeaderMap,
    /// Read only where the status alone does not tell.
    body: String,
}

fn down(error: impl Error) -> Unready {
    Unready::Down(error.to_string())
}

fn unknown(error: impl Error) -> Unready {
    Unready::Unknown(error.to_string())
}

impl Client<'_> {
    pub async fn handshake(&self, link: &McpLink) -> Result<(), Unready> {
        match link {
            McpLink::Stdio { .. } => Ok(()),
            McpLink::Sse(endpoint) => {
                let answer = self.ask(endpoint, Method::GET, String::new()).await?;
                answer.expect(&[EVENTS])
            }
            McpLink::StreamableHttp(endpoint) => self.ping_or_initialize(endpoint).await,
        }
    }

    /// Some servers take only one session in their life, so a ping comes first, which opens none.
    async fn ping_or_initialize(&self, endpoint: &McpEndpoint) -> Result<(), Unready> {
        let ping = json!({"jsonrpc": "2.0", "id": 0, "method": "ping"});
        let answer = self.ask(endpoint, Method::POST, ping.to_string()).await?;
        if answer.wants_a_session() || answer.expect(&[JSON, EVENTS]).is_ok() {
            return Ok(());
        }
        let client = json!({"name": "bench", "version": env!("CARGO_PKG_VERSION")});
        let params =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
        let hello = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params});
        let answer = self.ask(endpoint, Method::POST, hello.to_string()).await?;
        if let Some(id) = answer.header(SESSION) {
            let mut session = endpoint.clone();
            session.headers.insert(SESSION.into(), id.into());
            // A server need not let a client end its session.
            let _ = self.ask(&session, Method::DELETE, String::new()).await;
        }
        answer.expect(&[JSON, EVENTS])
    }

    async fn ask(
        &self,
        endpoint: &McpEndpoint,
        method: Method,
        body: String,
    ) -> Result<Answer, Unready> {
        let mut url = Url::parse(&endpoint.url).map_err(down)?;
        if !url.username().is_empty() {
            return Err(Unready::Unknown("its URL holds a user name".into()));
        }
        for _ in 0..=MAX_REDIRECTS {
            let request = request(&url, &endpoint.headers, &method, &body);
            let request = request.map_err(|error| unknown(&*error))?;
            let answer = self.send(&url, request).await?;
            let location = answer.header(LOCATION.as_str());
            let Some(next) = location.filter(|_| answer.status.is_redirection()) else {
                return Ok(answer);
            };
            let next = url.join(next).map_err(down)?;
            // The headers may hold a secret, which is for this server alone.
            if next.origin() != url.origin() {
                return Err(Unready::Unknown("it redirects to another server".into()));
            }
            url = next;
        }
        Err(Unready::Down("it redirects without end".into()))
    }

    async fn send(&self, url: &Url, request: Request<Full<Bytes>>) -> Result<Answer, Unready> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let port = url.port_or_known_default().unwrap_or_default();
        let mut listener = self
            .container
            .guest
            .listen()
            .await
            .map_err(Unready::Guest)?;
        let ports = [listener.port, port].map(|port| port.to_string());
        let argv = [GUEST_PATH, "dial", &ports[0], host, &ports[1]];
        let command = Command {
            user: self.user.clone(),
            env: self.env.clone(),
            ..Command::new(Program::Argv(argv.map(str::to_owned).into()))
        };
        let done = CancellationToken::new();
        let talking = async {
            let talk = self.talk(&mut listener, url.scheme() == "https", host, request);
            let answer = done.run_until_cancelled(timeout(PATIENCE, talk)).await;
            done.cancel();
            answer
        };
        let dialling = async {
            let dialled = self.dial(&command, &done).await;
            dialled.inspect_err(|_| done.cancel())
        };
        let (answer, dialled) = tokio::join!(talking, dialling);
        dialled?;
        let silent = || Unready::Down(format!("no answer within {} s", PATIENCE.as_secs()));
        answer.and_then(Result::ok).ok_or_else(silent)?
    }

    async fn dial(&self, command: &Command, done: &CancellationToken) -> Result<(), Unready> {
        let started = Instant::now();
        loop {
            let mut said = Vec::new();
            let exit = self.container.run(command, Output::Merged(&mut said), done);
            let exit = exit.await.map_err(Unready::Guest)?;
            let said = String::from_utf8_lossy(&said).trim().to_owned();
            match exit.code {
                _ if exit.stopped.is_some() => return Ok(()),
                0 => return Ok(()),
                UNREACHABLE if started.elapsed() < WARM_UP => sleep(PAUSE).await,
                UNREACHABLE => return Err(Unready::Down(said)),
                _ => {
                    return Err(Unready::Unknown(format!("no direct connection: {said}")));
                }
            }
        }
    }

    async fn talk(
        &self,
        listener: &mut Listener,
        has_tls: bool,
        host: &str,
        request: Request<Full<Bytes>>,
    ) -> Result<Answer, Unready> {
        let lost = || Unready::Guest(GuestError::Lost("its stream ended".into()));
        let connection = listener.accept().await.ok_or_else(lost)?;
        if !has_tls {
            return exchange(connection, request).await;
        }
        let name = ServerName::try_from(host.to_owned()).map_err(unknown)?;
        match self.tls()?.connect(name, connection).await {
            Ok(stream) => exchange(stream, request).await,
            // Such as a certificate that only the image trusts.
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => Err(unknown(error)),
            Err(error) => Err(down(error)),
        }
    }

    /// Trusts this machine's roots, and the job's CA, which answers where a network rule reads paths.
    fn tls(&self) -> Result<TlsConnector, Unready> {
        let trust = self.egress.trust().map_err(Unready::Unknown)?;
        let mut roots = RootCertStore::empty();
        for pem in [&*trust.public_roots, &trust.authority] {
            roots.add_parsable_certificates(
                CertificateDer::pem_slice_iter(pem.as_bytes()).flatten(),
            );
        }
        let provider = crate::tls::provider();
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(unknown)?;
        Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into())
    }
}

fn request(
    url: &Url,
    headers: &BTreeMap<String, String>,
    method: &Method,
    body: &str,
) -> Result<Request<Full<Bytes>>, Box<dyn Error>> {
    let query = url.query().map(|query| format!("?{query}"));
    let mut request = Request::builder()
        .method(method)
        .uri(format!("{}{}", url.path(), query.unwrap_or_default()))
        .header(HOST, url.authority())
        .header("user-agent", "bench");
    request = match *method {
        Method::GET => request.header(ACCEPT, EVENTS),
        _ => (request.header(ACCEPT, format!("{JSON}, {EVENTS}"))).header(CONTENT_TYPE, JSON),
    };
    let mut request = request.body(Full::from(body.to_owned()))?;
    for (name, value) in headers {
        (request.headers_mut()).insert(name.parse::<HeaderName>()?, value.parse()?);
    }
    Ok(request)
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Full<Bytes>>,
) -> Result<Answer, Unready> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(down)?;
    let _driving = AbortOnDropHandle::new(tokio::spawn(connection));
    let (head, body) = (sender.send_request(request).await.map_err(down)?).into_parts();
    let mut answer = Answer {
        status: head.status,
        headers: head.headers,
        body: String::new(),
    };
    if matches!(head.status.as_u16(), 400 | 422)
        && let Ok(body) = Limited::new(body, MAX_BODY_BYTES).collect().await
    {
        answer.body = String::from_utf8_lossy(&body.to_bytes()).to_lowercase();
    }
    Ok(answer)
}

impl Answer {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn wants_a_session(&self) -> bool {
        self.body.contains("session") || self.body.contains("initializ")
    }

    fn expect(&self, kinds: &[&str]) -> Result<(), Unready> {
        let kind = self.header(CONTENT_TYPE.as_str()).unwrap_or("no content");
        let is_known = |known: &&str| kind.to_lowercase().starts_with(known);
        match (self.status.is_success(), kinds.iter().any(is_known)) {
            (true, true) => Ok(()),
            (true, false) => Err(Unready::Down(format!("it answered with {kind}"))),
            (false, _) => Err(Unready::Down(format!("it answered {}", self.status))),
        }
    }
}
