//! The model gateway: swaps a trial's token for the real key, meters the replies and applies caps.

mod anthropic;
mod ask;
mod batch;
mod check;
mod cost;
mod credential;
mod errors;
mod exchange;
mod filter;
mod fragments;
mod gemini;
mod headers;
mod inputs;
mod json;
mod judge;
mod ledger;
mod login;
mod meter;
mod openai;
mod outages;
mod pace;
mod playback;
mod recorder;
mod reply;
mod request;
mod rollouts;
mod serve;
mod set_field;
mod splice;
mod sse;
#[cfg(test)]
mod tests;
mod transcribe;
mod turn_ends;
mod under_way;
mod unpassed;
mod upstream;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_util::sync::DropGuard;

pub use self::judge::{JudgeSetup, JudgeTally};
pub use self::playback::{Playback, PlaybackSetup, Source, Then};
pub use self::recorder::Recorder;
pub(super) use self::reply::read_body;
pub use self::rollouts::Collector;
use self::serve::Server;
pub use self::turn_ends::TurnEnd;
pub use self::under_way::UnderWay;
use self::upstream::Upstream;
pub(super) use self::upstream::client_for;
use crate::model::params::ModelParams;
use crate::model::transcript::Transcript;
use crate::model::{Budget, Limit, ModelApi, ModelCall, Prices, ProviderFault, Service};
use crate::policy::tools::ProviderTools;
use crate::problem::Problem;
use crate::secrets::Secrets;

/// One upstream and its credential, shared by a job's trials.
pub struct Gateway {
    upstream: Arc<Upstream>,
    prices: Arc<Prices>,
    silence: Silence,
}

/// How long an upstream may send no output before that is an outage.
#[derive(Clone, Copy, Default)]
struct Silence {
    streamed: Duration,
    /// A reply that is not streamed shows nothing until it is complete.
    whole: Duration,
}

pub struct SessionSetup {
    /// For an agent that keeps one from step to step. By default, a new one.
    pub token: Option<String>,
    pub max_turns: Option<u32>,
    pub provider_tools: ProviderTools,
    pub model_params: ModelParams,
    /// Gets one JSON line for each request as it ends, with no header or body in it.
    pub log: Box<dyn Write + Send>,
    pub under_way: UnderWay,
    /// The trial's.
    pub budget: Arc<Budget>,
    /// Set to keep the conversation, with these masked.
    pub transcript: Option<Secrets>,
    pub recorder: Recorder,
    /// Set to ask for token ids, which it then gets.
    pub rollouts: Option<Collector>,
}

/// The gateway as one trial sees it. Dropping it cuts its connections.
pub struct Session {
    server: Arc<Server>,
    _cut_on_drop: DropGuard,
}

#[derive(Clone, Debug, Default)]
pub struct Metered {
    pub calls: Vec<ModelCall>,
    /// The cap for which a request was refused.
    pub limit: Option<Limit>,
    /// Set where `limit` is the cost cap and it was not spent, but this model's cost is unknown.
    pub unpriced: Option<String>,
    /// Set if the provider failed a request and no later one made up for it.
    /// Never an error that is put down to the agent.
    pub fault: Option<ProviderFault>,
    /// The error of the last turn, if it is put down to the agent, as a full context window is.
    pub rejected: Option<ProviderFault>,
    /// The provider's failure of a subagent's or other side request that the agent went on without.
    pub abandoned: Option<ProviderFault>,
    /// Wall time from a throttled or failed request to the start of the next that was served.
    pub time_lost: Duration,
    /// Replies with no final count of what was billed. With any, the cost is a lower bound.
    pub cut_short: u32,
    /// The first kinds of tools, fields and content that were taken out of requests.
    pub removed: BTreeSet<String>,
    /// Why a request of the agent's could not be passed on, where no rule or cap is the reason.
    pub unpassed: Option<String>,
    /// Empty unless it was asked for.
    pub transcript: Transcript,
    /// Empty unless the session was a judge's.
    pub judge: JudgeTally,
}

impl Metered {
    /// The provider's failure of a request that the agent had to do without.
    pub fn unmended_fault(&self) -> Option<&ProviderFault> {
        self.fault.as_ref().or(self.abandoned.as_ref())
    }
}

impl Gateway {
    /// `variable` looks up the credential and, where `base_url` is None, the address.
    pub fn new(
        service: Service,
        base_url: Option<&str>,
        variable: &dyn Fn(&str) -> Option<String>,
        prices: Arc<Prices>,
    ) -> Result<Self, Problem> {
        let upstream = Upstream::new(service, base_url, variable)?;
        Ok(Self::with(upstream, prices))
    }

    fn with(upstream: Upstream, prices: Arc<Prices>) -> Self {
        Self {
            upstream: Arc::new(upstream),
            prices,
            silence: Silence {
                streamed: Duration::from_secs(60),
                whole: Duration::from_secs(600),
            },
        }
    }

    /// For a replay, which asks no provider and so needs no key. The agent is set up as it was for
    /// the provider at `address`, with a key in `key_variable`.
    pub fn offline(
        mut service: Service,
        address: Option<&str>,
        key_variable: Option<&str>,
        prices: Arc<Prices>,
    ) -> Result<Self, Problem> {
        (service.provider.key_variables, service.provider.codex_login) = (Vec::new(), false);
        service
            .credential_variables
            .sort_by_key(|name| Some(name.as_str()) != key_variable);
        Self::new(service, address, &|_| None, prices)
    }

    /// The upstream's address, with no user name or password in it.
    pub fn upstream(&self) -> String {
        self.upstream.address()
    }

    pub fn secrets(&self) -> Vec<String> {
        self.upstream.secret_values.clone()
    }

    /// The variable that holds the key, or that could.
    pub fn key_variable(&self) -> String {
        self.upstream.credential.variable.clone()
    }

    /// Checks, at no cost, that the upstream answers and does not refuse the credential.
    pub async fn check(&self, model: Option<&str>) -> Result<(), Problem> {
        check::check(&self.upstream, model).await
    }

    /// As `Session::agent_env`, for a time when there is no session.
    pub fn idle_env(&self, port: u16) -> BTreeMap<String, String> {
        (self.upstream).agent_env(&format!("http://127.0.0.1:{port}"), &new_token())
    }

    pub fn session(&self, setup: SessionSetup) -> Session {
        let server = Arc::new(Server::new(self, setup));
        Session {
            _cut_on_drop: server.closing.clone().drop_guard(),
            server,
        }
    }
}

pub fn new_token() -> String {
    format!("bench-trial-{}", uuid::Uuid::new_v4().simple())
}

impl Session {
    /// What points an agent at this session on the container's loopback `port`: the address and the token.
    pub fn agent_env(&self, port: u16) -> BTreeMap<String, String> {
        let upstream = &self.server.upstream;
        let mut env = upstream.agent_env(&format!("http://127.0.0.1:{port}"), &self.server.token);
        if upstream.service.api == ModelApi::Anthropic {
            env.insert(anthropic::HINT_VARIABLE.into(), "1".into());
        }
        env
    }

    /// Serves one of the agent's connections in the background, until it ends or `close` is called.
    pub fn serve(&self, connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        self.server.serve(connection);
    }

    /// `check` runs when the model is first asked. Requests wait for it, and are refused if it fails.
    pub fn require(&self, check: impl Future<Output = bool> + Send + 'static) {
        (self.server.precondition).get_or_init(|| check.boxed().shared());
    }

    /// Where the conversation is kept, also writes each message to `file` as it passes.
    pub fn copy_transcript(&self, file: std::fs::File) {
        self.server.ledger.copy_transcript(file);
    }

    /// Completes when a request has been refused for a cap.
    pub async fn limit_reached(&self) -> Limit {
        self.server.ledger.limit_reached().await
    }

    /// Tells of each turn's end from now on, and holds the next request meanwhile.
    pub fn turn_ends(&self) -> UnboundedReceiver<TurnEnd> {
        self.server.turn_ends.watch()
    }

    /// By how much the agent's clock is behind the wall's.
    pub fn seconds_held(&self) -> f64 {
        self.server.held.seconds()
    }

    pub fn time_lost(&self) -> Duration {
        self.server.ledger.time_lost()
    }

    /// Cuts the requests in flight, counting what they have used, and refuses the token from now on.
    pub async fn close(self) -> Metered {
        self.server.closing.cancel();
        self.server.tasks.close();
        self.server.tasks.wait().await;
        Metered {
            unpassed: self.server.unpassed.reason.get().cloned(),
            judge: std::mem::take(&mut self.server.judged.lock()),
            ..self.server.ledger.finish()
        }
    }
}
