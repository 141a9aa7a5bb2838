//! Stands between tests that ask a model and its provider: they get a token in place of the key,
//! their requests are metered, and a request that is never served leaves no verdict.

mod replay;
mod setup;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::BoxStream;
use reqwest::Url;

pub use self::replay::stand_in_for_judges;
use self::setup::{Setup, TestsView, may_serve_models, origin_of};
use super::tampering::Sources;
use crate::model::{Budget, ProviderFault};
use crate::policy::network::Host;
use crate::record::error::ErrorKind;
use crate::record::judge::JudgeUse;
use crate::record::names::{JUDGE_LOG, JUDGE_UNDER_WAY_LOG};
use crate::record::trial::FlagKind;
use crate::relay::egress::{Denial, Stream};
use crate::relay::gateway::{
    Gateway, JudgeSetup, Metered, Recorder, Session, SessionSetup, UnderWay,
};
use crate::sandbox::Image;
use crate::sandbox::stream::{Command, Contact};
use crate::task::compose::{MAIN, entries};
use crate::task::resolve_env;
use crate::trial::context::{filled, host_variable};
use crate::trial::environment::ContainerRequest;
use crate::trial::journal::blame::Scope;
use crate::trial::{Container, Failure, Journal, Purpose, Result, Stage};

/// What people call the engine's machine in an address that is meant for a container.
const ENGINE_HOSTS: [&str; 2] = ["host.docker.internal", "host.containers.internal"];
const WITHOUT_GATEWAY: &str = "To give the tests the key itself, resume with --direct-judge";

pub struct Judge {
    origins: Vec<Origin>,
    /// Apart from the job's, whose limit must not keep paid work from its verdict.
    budget: Arc<Budget>,
    recorder: Recorder,
}

struct Origin {
    host: String,
    session: Session,
    connections: BoxStream<'static, std::result::Result<Stream, Denial>>,
    /// Why a connection that was intercepted came to nothing.
    failed_handshake: Option<Denial>,
}

/// The judges of the tests that will run in one container, by the index of their step.
pub struct Judges(BTreeMap<Option<usize>, Setup>);

impl Judges {
    pub fn find(stage: &Stage, request: &ContainerRequest, image: &Image) -> Result<Self, Failure> {
        let of_image = image.env.iter().filter_map(|pair| pair.split_once('='));
        let of_main = (request.plan.project.iter())
            .flat_map(|project| entries(&project.service(MAIN)["environment"]))
            .filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)));
        let owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        let mut variables = BTreeMap::from_iter(of_image.chain(of_main).map(owned));
        variables.extend(filled(&request.plan.settings.env)?);

        let mut stages = stage.stages();
        stages
            .retain(|it| request.purpose == Purpose::Tests || !it.task.config.verifier.is_separate);
        let found = |it: &Stage| Some((it.step_index, find(it, variables.clone())?));
        Ok(Self(stages.iter().filter_map(found).collect()))
    }

    /// Whether the container has to send its connections through the runner.
    pub fn need_interception(&self) -> bool {
        self.0.values().any(|setup| !setup.fixed.is_empty())
    }

    /// Takes their keys out of a separate verifier's container. Its tests get tokens instead.
    pub fn withhold_keys(&self, variables: &mut BTreeMap<String, String>) {
        let is_key = |value: &str| self.0.values().any(|setup| setup.keys.contains(value));
        variables.retain(|_, value| !is_key(value.trim()));
    }
}

/// `variables` are the container's.
fn find(stage: &Stage, mut variables: BTreeMap<String, String>) -> Option<Setup> {
    let (settings, config) = (stage.settings(), &stage.task.config);
    if settings.direct_judge || config.verifier.is_disabled {
        return None;
    }
    let mut own =
        (config.verifier.environment.as_ref()).map_or_else(BTreeMap::new, |it| it.env.clone());
    own.extend(config.verifier.env.clone());
    let resolved = resolve_env(&own, &host_variable).ok()?;
    let shared = resolve_env(&config.environment.env, &host_variable).unwrap_or_default();
    let overrides = &settings.overrides;
    let given = [
        &resolved.from_host,
        &shared.from_host,
        &overrides.trial.verifier.env,
        &overrides.environment.env,
    ];
    let given = given
        .into_iter()
        .flat_map(BTreeMap::keys)
        .cloned()
        .collect();
    variables.extend(resolved.values);
    let tests = TestsView {
        variables,
        given,
        own: own.into_keys().collect(),
        host: &host_variable,
    };
    let code = || {
        let sources = Sources::of(&stage.task.test_files().unwrap_or_default());
        Vec::from_iter(sources.0.into_values()).join("\n")
    };
    Setup::find(&tests, &code)
}

impl Judge {
    /// Points the tests' `command` at the gateway. None if they have no judge.
    pub async fn open(
        stage: &Stage<'_>,
        journal: &Journal,
        container: &Container,
        command: &mut Command,
    ) -> Result<Option<Self>> {
        let Some(setup) = container.judges.0.get(&stage.step_index).cloned() else {
            replay::check_unused(&container.variables())?;
            replay::check_unused(&command.env)?;
            return Ok(None);
        };
        let with_token = |key| {
            (
                format!("bench-judge-{}", uuid::Uuid::new_v4().simple()),
                key,
            )
        };
        let keys = Vec::from_iter(setup.keys.into_iter().map(with_token));
        let mut variables = container.variables();
        if let Some(own) = &stage.task.config.verifier.environment {
            variables.extend(filled(&own.env)?);
        }
        variables.extend(command.env.clone());
        for (name, value) in &variables {
            let token = keys.iter().find(|(_, key)| key == value.trim());
            (command.env).extend(token.map(|(token, _)| (name.clone(), token.clone())));
        }

        let mut judge = Self {
            origins: Vec::new(),
            budget: Arc::default(),
            recorder: replay::open_recorder(stage, journal)?,
        };
        for origin in BTreeSet::from_iter(setup.addresses.values().map(origin_of)) {
            let listener = container.guest.listen().await?;
            let at_origin = |(_, url): &(&String, &Url)| origin_of(url) == origin;
            for (name, url) in setup.addresses.iter().filter(at_origin) {
                command.env.insert(name.clone(), local(url, listener.port));
            }
            let accepted = listener.into_stream().map(|it| Ok(Box::new(it) as Stream));
            (judge.add(stage, origin, &keys, true, accepted.boxed())).await?;
        }
        for name in ["no_proxy", "NO_PROXY"] {
            let has_proxy = (variables.keys()).any(|it| it.eq_ignore_ascii_case("http_proxy"));
            let own = variables.get(name).map_or("", String::as_str);
            let value = format!("127.0.0.1,{own}");
            (command.env).extend(has_proxy.then(|| (name.to_owned(), value)));
        }
        for origin in setup.fixed {
            let Some((gate, (host, port))) = container.gate.as_ref().zip(place_of(&origin)) else {
                continue;
            };
            command.needs_job_ca = true;
            let mut diverted = gate.session.divert(host, port);
            let accepted = futures_util::stream::poll_fn(move |it| diverted.poll_recv(it));
            (judge.add(stage, origin, &keys, false, accepted.boxed())).await?;
        }
        Ok(Some(judge))
    }

    async fn add(
        &mut self,
        stage: &Stage<'_>,
        origin: Url,
        keys: &[(String, String)],
        needs_token: bool,
        connections: BoxStream<'static, std::result::Result<Stream, Denial>>,
    ) -> Result<()> {
        let host = origin.host_str().unwrap_or_default().to_owned();
        let setup = JudgeSetup {
            addresses: addresses_of(stage, &origin).await,
            origin,
            keys: keys.to_vec(),
            needs_token,
        };
        let gateway = Gateway::of_judge(setup, stage.context.prices.clone())
            .map_err(Failure::of(ErrorKind::JudgeRefused))?;
        let log = (File::options().create(true).append(true)).open(stage.dir.join(JUDGE_LOG))?;
        let session = gateway.session(SessionSetup {
            token: None,
            max_turns: None,
            provider_tools: Default::default(),
            model_params: Default::default(),
            log: Box::new(log),
            under_way: UnderWay::create(stage.dir.join(JUDGE_UNDER_WAY_LOG))?,
            budget: self.budget.clone(),
            transcript: None,
            recorder: self.recorder.clone(),
            rollouts: None,
        });
        self.origins.push(Origin {
            host,
            session,
            connections,
            failed_handshake: None,
        });
        Ok(())
    }

    /// Answers the tests' requests for as long as it is polled.
    pub async fn serve<Never>(judge: Option<&mut Self>) -> Never {
        let origins = judge.into_iter().flat_map(|judge| &mut judge.origins);
        join_all(Vec::from_iter(origins.map(Origin::serve))).await;
        std::future::pending().await
    }

    /// Records what the judge used. `has_timed_out` is about the tests.
    pub async fn close(
        self,
        stage: &Stage<'_>,
        journal: &mut Journal,
        has_timed_out: bool,
    ) -> Served {
        let (mut served, mut calls, mut is_lower_bound) = (Served::default(), Vec::new(), false);
        let (mut unserved, mut n_requests) = (Vec::new(), 0);
        for origin in self.origins {
            let Metered {
                judge,
                calls: more,
                time_lost,
                ..
            } = origin.session.close().await;
            *served.0.entry(origin.host.clone()).or_default() += judge.n_served;
            calls.extend(more);
            n_requests += judge.n_served;
            is_lower_bound |= judge.n_unmetered > 0;
            let lost = (has_timed_out && time_lost.as_secs() > 0).then(|| {
                let seconds = time_lost.as_secs();
                ProviderFault::new(
                    None,
                    &format!("the tests timed out, and it cost them {seconds} s"),
                )
            });
            let refused = origin
                .failed_handshake
                .map(|denial| ProviderFault::of_reply(Some(400), &[], &denial.to_string()));
            let untold = (judge.lacked_token && judge.n_served == 0)
                .then(|| ProviderFault::of_reply(Some(401), &[], "it came with no token"));
            let own = [lost, refused, untold].into_iter().flatten();
            let faults = judge.unserved().chain(own.map(|fault| (fault, false)));
            unserved.extend(faults.map(|(it, is_agents)| (origin.host.clone(), it, is_agents)));
        }
        replay::close_recorder(&self.recorder, journal);
        is_lower_bound &= self.recorder.playback().is_none();
        let cost = self.budget.spent().at_least_if(is_lower_bound);
        stage.context.budget.charge(cost);
        let used = JudgeUse::of(n_requests, &calls, cost);
        journal.result.bench.judge.get_or_insert_default().add(used);

        // One that may pass comes first: another try will show the others again.
        unserved.sort_by_key(|(_, fault, is_agents)| (*is_agents, !fault.kind.is_transient()));
        match unserved.first() {
            // A judge that skips what it cannot ask may raise a score as well as lower it.
            Some((host, fault, false)) => {
                let mut failure = failure_of(host, fault);
                failure.message = journal.in_step(failure.message);
                journal.fault(Scope::Grading, failure);
            }
            Some((host, fault, true)) => journal.flag(
                FlagKind::ProviderFault,
                format_args!("{host} will not serve a request of the judge's: {fault}"),
            ),
            None => {}
        }
        served
    }
}

impl Origin {
    async fn serve(&mut self) {
        while let Some(connection) = self.connections.next().await {
            match connection {
                Ok(connection) => self.session.serve(connection),
                Err(denial) => self.failed_handshake = Some(denial),
            }
        }
    }
}

/// How many requests were served, for each host that the gateway stood in for.
#[derive(Default)]
pub struct Served(BTreeMap<String, u32>);

impl Served {
    /// A client that goes past the gateway sends the token, which no provider takes.
    pub fn check_contacts(&self, journal: &mut Journal, contacts: &[Contact]) {
        let is_idle = self.0.values().all(|count| *count == 0);
        let is_bypass = |host: &String| match self.0.get(host) {
            Some(count) => *count == 0,
            None => is_idle && may_serve_models(host),
        };
        if let Some(Contact { host, .. }) = contacts.iter().find(|it| is_bypass(&it.host)) {
            let message = format!(
                "the tests went to {host} by themselves, where their token is no key. Have them \
                 take its address from a variable, such as OPENAI_BASE_URL. {WITHOUT_GATEWAY}"
            );
            let failure = Failure::new(ErrorKind::JudgeRefused, journal.in_step(message));
            journal.fault(Scope::Grading, failure);
        }
    }
}

fn failure_of(host: &str, fault: &ProviderFault) -> Failure {
    let (kind, remedy) = match fault.kind.is_transient() {
        true => (ErrorKind::JudgeDown, "Resume once it is back".to_owned()),
        false => (
            ErrorKind::JudgeRefused,
            format!("Check the judge's key, address and model, and resume. {WITHOUT_GATEWAY}"),
        ),
    };
    let message = format!("{host} never served a request of the judge's: {fault}. {remedy}");
    Failure {
        retry_after: fault.retry_after,
        ..Failure::new(kind, message)
    }
}

/// `url` at the gateway's port in the container.
fn local(url: &Url, port: u16) -> String {
    let query = url.query().map(|it| format!("?{it}")).unwrap_or_default();
    let path = Some(url.path()).filter(|path| *path != "/");
    format!("http://127.0.0.1:{port}{}{query}", path.unwrap_or_default())
}

fn place_of(origin: &Url) -> Option<(Host, u16)> {
    Host::parse(origin.host_str()?).zip(origin.port_or_known_default())
}

/// Where the container's own connection would have gone. Empty if the name says that.
async fn addresses_of(stage: &Stage<'_>, origin: &Url) -> Vec<SocketAddr> {
    let Some((host, port)) = place_of(origin) else {
        return Vec::new();
    };
    let mut routes = stage.network.connect_to.iter();
    match routes.find_map(|route| route.apply(&host, port)) {
        Some((host, port)) => {
            let found = tokio::net::lookup_host((host.bare(), port)).await;
            found.into_iter().flatten().collect()
        }
        None if ENGINE_HOSTS.contains(&&*host.bare()) => vec![(Ipv4Addr::LOCALHOST, port).into()],
        None => Vec::new(),
    }
}
