//! Starts the agent's container, with the build of its program that fits the image.

use std::sync::Arc;
use std::time::Duration;

use super::class::Lasting;
use super::guard::enforcement;
use crate::agent::{Enforcement, Installed};
use crate::model::Budget;
use crate::record::error::ErrorKind;
use crate::record::names::BUILD_LOG;
use crate::record::plan::PlannedAgent;
use crate::record::settings::Keep;
use crate::record::trial::Phase;
use crate::sandbox::{Image, Libc};
use crate::treatment::Treatment;
use crate::trial::environment::container::SOLUTION_DIR;
use crate::trial::environment::firewall::AgentHosts;
use crate::trial::environment::{self, ContainerRequest, images};
use crate::trial::treatment::ActiveTreatment;
use crate::trial::{
    Container, Context, Failure, Journal, Purpose, ReadyAgent, Resources, Result, Signal, Stage,
};

/// What holds for the agent in all stages of one trial.
pub struct TrialAgent<'a> {
    /// Set once it is in place.
    pub treatment: Option<ActiveTreatment<'a>>,
    pub ready: &'a ReadyAgent,
    pub(super) planned: &'a PlannedAgent,
    pub(super) program: Option<Installed>,
    pub(super) hosts: AgentHosts,
    /// For all steps together. What it is charged, the job is charged too.
    pub(super) budget: Arc<Budget>,
    pub(super) class: Lasting,
    /// One for each stage.
    rules: Vec<Enforcement>,
}

impl TrialAgent<'_> {
    pub(super) fn rules(&self, stage: &Stage) -> &Enforcement {
        &self.rules[stage.step_index.unwrap_or(0)]
    }

    pub(super) fn timeout(&self, stage: &Stage) -> Option<Duration> {
        let given = &stage.settings().overrides.trial;
        let multiplier = given.multiplier(given.agent_timeout_multiplier);
        (self.planned.time).apply(stage.task.config.agent.timeout, multiplier)
    }

    /// The treatment's paths, which are no part of the agent's work.
    pub fn excluded(&self) -> Vec<String> {
        Vec::from_iter(self.treatment.iter().flat_map(|it| it.excluded()).cloned())
    }

    pub fn check_image(&self, container: &Container) -> Result<(), Failure> {
        let fits = self.ready.agent.check_image(container.guest.facts());
        fits.map_err(Failure::of(ErrorKind::AgentSetup))
    }
}

/// What the agent's container is made of, but for the agent's program.
struct Outline<'a> {
    request: ContainerRequest<'a>,
    /// One for each stage.
    rules: Vec<Enforcement>,
}

impl<'a> Outline<'a> {
    fn new(
        whole: &Stage<'a>,
        ready: &ReadyAgent,
        treatment: Option<&Treatment>,
    ) -> Result<Self, Failure> {
        let network = &whole.settings().network;
        let rules_of = |task| enforcement(&ready.agent, Some(&ready.version), task, network);
        let rules: Result<Vec<_>, _> = whole.task.stages().into_iter().map(rules_of).collect();
        let rules = rules.map_err(Failure::of(ErrorKind::AgentSetup))?;
        let mut request = ContainerRequest::new(whole, Purpose::Agent)?;
        request.agent_hosts = AgentHosts::of(ready, treatment);
        Ok(Self { request, rules })
    }

    /// Gives the request the build of the program for that image and C library.
    async fn equip(
        &mut self,
        context: &Context,
        ready: &ReadyAgent,
        image: &Image,
        libc: Libc,
    ) -> Result<Option<Installed>, Failure> {
        let arch = image.foreign_arch.unwrap_or(context.backend.engine().arch);
        let announce = |text: &str| _ = context.signals.send(Signal::Notice { text: text.into() });
        let program = ready.agent.program(arch, libc, &announce).await;
        let program = program.map_err(Failure::of(ErrorKind::AgentSetup))?;
        // Directories are sealed when the container is made, so the strictest step decides.
        let sealed = self.rules.iter().map(|it| &it.sealed_dirs);
        let sealed = sealed.max_by_key(|dirs| dirs.len());
        let own = program.iter().map(|it| &it.payload);
        self.request.payloads = own.chain(sealed.into_iter().flatten()).cloned().collect();
        Ok(program)
    }
}

/// Nearly every image has glibc, so that is tried first and no image has to be probed.
fn likely_libc(context: &Context, ready: &ReadyAgent, image: &Image) -> Libc {
    let known = context.known_libcs.lock().get(&image.id).copied();
    known.unwrap_or(ready.libc)
}

/// The container that `start` would try first.
pub async fn first_request<'a>(
    whole: &Stage<'a>,
    ready: &ReadyAgent,
    treatment: Option<&Treatment>,
    image: &Image,
) -> Result<ContainerRequest<'a>, Failure> {
    let mut outline = Outline::new(whole, ready, treatment)?;
    let libc = likely_libc(whole.context, ready, image);
    outline.equip(whole.context, ready, image, libc).await?;
    Ok(outline.request)
}

pub async fn start<'a>(
    whole: &Stage<'a>,
    journal: &mut Journal,
    resources: &mut Resources,
    ready: &'a ReadyAgent,
    treatment: Option<&Treatment>,
) -> Result<(Container, TrialAgent<'a>)> {
    let (context, agent) = (whole.context, &ready.agent);
    journal.enter(Phase::Environment);
    let mut outline = Outline::new(whole, ready, treatment)?;
    let plan = &outline.request.plan;
    let image = images::provide(whole, journal, resources, plan, &plan.image, BUILD_LOG).await?;

    let guess = likely_libc(context, ready, &image);
    let mut libc = guess;
    let (mut container, program) = loop {
        let program = outline.equip(context, ready, &image, libc).await?;
        let request = &outline.request;
        let container = environment::start(whole, journal, resources, request, &image).await?;
        match container.guest.facts().libc {
            Some(found) if program.is_some() && libc == guess && found != guess => libc = found,
            _ => break (container, program),
        }
        context.known_libcs.lock().insert(image.id.clone(), libc);
        resources.destroy(Purpose::Agent, journal).await;
    };
    let Outline { request, rules } = outline;
    if agent.is_paid() || whole.settings().keep != Keep::None {
        container.began = Some(container.guest.mark_time().await?);
    }
    environment::prepare(whole, journal, resources, &request, &mut container).await?;
    if agent.uses_solution() {
        container.keep_original(SOLUTION_DIR, &whole.dir).await?;
    }
    let planned = &context.plan.agents[ready.index];
    let agent = TrialAgent {
        treatment: None,
        ready,
        planned,
        program,
        hosts: request.agent_hosts,
        budget: context.budget.for_trial(planned.limits.cost_usd),
        class: Lasting::open(ready).await?,
        rules,
    };
    Ok((container, agent))
}
