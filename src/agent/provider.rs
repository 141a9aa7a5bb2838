//! Which provider serves an agent's model, and how the agent is pointed at it.

use std::collections::BTreeMap;

use super::compatible;
use super::definition::{Model, OptionKind, Prefix, Provider, offer};
use super::{Agent, Invocation};
use crate::model::{self, ModelApi, Prices, ProviderChoice, Providers, Service, Variables, is_on};
use crate::problem::Problem;

const MAX_NAME_BYTES: usize = 2048;

impl Agent {
    /// How the gateway reaches its provider. None where it cannot, or there is none.
    pub fn service(&self) -> Option<Service> {
        let (model, own) = (self.definition.model.as_ref()?, self.own_provider()?);
        let route = self.route.as_ref();
        Some(Service {
            api: own.api?,
            provider: route
                .map(|it| it.provider.clone())
                .or_else(|| own.entry())?,
            endpoint: route.map(|route| route.endpoint),
            credential_variables: own.needs_one_of.clone(),
            base_url_variable: own.base_url_variable.clone()?,
            takes_codex_login: model.codex_login,
            side_requests: model.side_requests.clone(),
        })
    }

    /// The model as the provider names it.
    pub fn model_id(&self) -> Option<&str> {
        Some(self.id_of(self.definition.model.as_ref()?, self.model.as_ref()?))
    }

    /// Whether a cost limit can hold: the model has a price, or its provider tells the gateway.
    pub fn has_known_cost(&self, prices: &Prices) -> bool {
        let is_reported = (self.route.as_ref()).is_some_and(|route| route.provider.reports_cost);
        (is_reported && !self.direct) || self.model_id().is_none_or(|model| prices.knows(model))
    }

    /// The provider's variables that direct mode passes on, of those that `variable` knows.
    pub fn direct_env(
        &self,
        base_url: Option<&str>,
        variable: Variables,
    ) -> Result<BTreeMap<String, String>, Problem> {
        let value_of = |name: &str| {
            let value = variable(name)?.trim().to_owned();
            (!value.is_empty()).then_some(value)
        };
        match (&self.definition.model, self.service()) {
            // It has all of this machine's variables.
            _ if self.class().is_some() => Ok(BTreeMap::new()),
            (_, Some(it)) if it.provider.codex_login || it.is_turned_to_login(&value_of) => {
                let cause = "Codex's login never enters a container";
                Err(Problem::new(cause, "Leave out --direct."))
            }
            (_, Some(service)) if self.route.is_some() => {
                compatible::direct_env(&service, base_url, &value_of)
            }
            (Some(model), _) => model.direct_env(self.model.as_deref(), base_url, &value_of),
            (None, _) => Ok(BTreeMap::new()),
        }
    }

    /// Hands on the address and the key that stand in the agent's variables by now.
    pub fn connect(&self, invocation: &mut Invocation) {
        let (Some(model), Some(service)) = (&self.definition.model, self.service()) else {
            return;
        };
        if self.direct && self.class().is_some() {
            return;
        }
        let (env, route) = (&mut invocation.env, self.route.as_ref());
        let mut keys = service.credential_variables.iter();
        let key = keys
            .find_map(|name| env.get(name).cloned())
            .unwrap_or_default();
        let address = env.get(&service.base_url_variable);
        let address = address.or(service.provider.base_url.as_ref());
        let address = address.map_or("", |it| it.trim_end_matches('/')).to_owned();
        if let Some(route) = route.filter(|route| route.is_known) {
            for (names, value) in [
                (&route.provider.key_variables, &key),
                (&route.provider.base_url_variables, &address),
            ] {
                env.extend(names.first().map(|name| (name.clone(), value.clone())));
            }
        }
        let fill = |template: &String| {
            template
                .replace("{base_url}", &address)
                .replace(
                    "{provider}",
                    route.map_or(service.provider.name(), |it| &it.name),
                )
                .replace("{model_id}", self.model_id().unwrap_or_default())
                .replace("{api_key}", &key)
        };
        let compatible = route.and_then(|route| model.compatible(route.endpoint));
        let passes = [
            Some(&model.connect),
            self.own_provider().map(|provider| &provider.connect),
            compatible.map(|compatible| &compatible.connect),
        ];
        for pass in passes.into_iter().flatten() {
            invocation.add(&pass.args, &pass.env, fill);
        }
    }

    /// A model's name as the agent takes it.
    pub(super) fn spell_model(&self, model: &Model, typed: &str) -> String {
        let id = self.id_of(model, typed);
        let prefix = match &self.route {
            Some(route) => Some(&route.name),
            None => model.split(typed).0.map(|provider| &provider.prefixes[0]),
        };
        match prefix.filter(|_| model.prefix != Prefix::Dropped) {
            Some(prefix) => format!("{prefix}/{id}"),
            None => id.to_owned(),
        }
    }

    pub(super) fn check_models(&self, choice: &ProviderChoice) -> Result<(), Problem> {
        let Some(model) = &self.definition.model else {
            return Ok(());
        };
        let name = self.name();
        if self.model.is_none() && model.must_be_named() {
            let remedy = "Give one with --model, as PROVIDER/MODEL.";
            return Err(Problem::new(
                format!("{name} has no model of its own"),
                remedy,
            ));
        }
        if !self.direct && self.service().is_none() {
            return Err(needs_direct(name));
        }
        let others = (self.definition.options.iter())
            .filter(|(_, spec)| matches!(spec.kind, OptionKind::Model))
            .filter_map(|(key, _)| self.given.get(key)?.as_str());
        for typed in others.chain(self.model.as_deref()) {
            check_name(typed, self.id_of(model, typed))?;
            if self.route.is_none() {
                model.check_prefix(typed, self.direct, choice)?;
            }
        }
        Ok(())
    }

    /// A router's own names begin with their makers', so only its prefix is taken off.
    fn id_of<'a>(&self, model: &Model, typed: &'a str) -> &'a str {
        match &self.route {
            Some(route) => route.provider.strip(typed).unwrap_or(typed),
            None => model.split(typed).1,
        }
    }

    /// The provider in the agent's file whose variables and settings are used.
    fn own_provider(&self) -> Option<&Provider> {
        let model = self.definition.model.as_ref()?;
        match &self.route {
            Some(route) => model.speaker(route.endpoint),
            None => model.provider(self.model.as_deref()),
        }
    }
}

fn check_name(typed: &str, id: &str) -> Result<(), Problem> {
    let is_odd = |c: char| c.is_whitespace() || c.is_control() || "\"\\".contains(c);
    if id.is_empty() || id.len() > MAX_NAME_BYTES || id.contains(is_odd) {
        let shown: String = typed.chars().take(80).collect();
        return Err(Problem::new(
            format!("{shown:?} is not a model's name"),
            "Write it as PROVIDER/MODEL, such as anthropic/claude-opus-4-6.",
        ));
    }
    Ok(())
}

fn needs_direct(name: &str) -> Problem {
    let cause = format!("the model gateway does not reach the provider of {name}");
    let remedy = "Add --direct, which puts that provider's credentials into the container.";
    Problem::new(cause, remedy)
}

pub(super) fn no_credential(variables: &[String]) -> Problem {
    let remedy = format!("Set {}.", variables.join(" or "));
    Problem::new("there is no credential for the model's provider", remedy)
}

impl Provider {
    /// As the gateway takes it. Only the maker itself gets the maker's other variables.
    fn entry(&self) -> Option<model::Provider> {
        let (maker, variable) = (self.api?.maker(), self.base_url_variable.as_ref()?);
        let version = maker.apis.values().next()?;
        let makers_url = maker.base_url.as_ref().map(|url| format!("{url}{version}"));
        let mut entry = model::Provider {
            prefixes: self.prefixes.clone(),
            base_url: self.base_url.clone().or(makers_url),
            base_url_variables: vec![variable.clone()],
            key_variables: self.needs_one_of.clone(),
            key_header: maker.key_header.clone(),
            ..Default::default()
        };
        if self.base_url.is_none() && maker.base_url_variables[0] == *variable {
            entry.prefixes.clone_from(&maker.prefixes);
            entry
                .base_url_variables
                .clone_from(&maker.base_url_variables);
            entry.headers_variable.clone_from(&maker.headers_variable);
        } else if !maker.has_prefix(entry.name()) {
            entry.headers_variable = Some(entry.variable("CUSTOM_HEADERS"));
        }
        Some(entry)
    }
}

impl Model {
    /// Whether the agent has no model of its own.
    pub(super) fn must_be_named(&self) -> bool {
        !self.optional && (self.required || self.prefix == Prefix::Required)
    }

    /// The provider that a name's prefix picks, and the name as the agent gets it. An unknown
    /// prefix stays, since servers that route to many makers have it in their models' names.
    pub fn split<'a>(&self, typed: &'a str) -> (Option<&Provider>, &'a str) {
        let known = typed.split_once('/').and_then(|(prefix, id)| {
            let same = |known: &String| known.eq_ignore_ascii_case(prefix);
            let mut providers = self.providers.iter();
            let provider = providers.find(|provider| provider.prefixes.iter().any(same))?;
            Some((Some(provider), id))
        });
        known.unwrap_or((None, typed))
    }

    /// For a name that is to be served by a provider in the agent's own file.
    fn check_prefix(
        &self,
        typed: &str,
        direct: bool,
        choice: &ProviderChoice,
    ) -> Result<(), Problem> {
        let provider = self.split(typed).0;
        if provider.is_none() && self.prefix == Prefix::Required {
            return Err(self.unknown_prefix(typed, choice));
        }
        if provider.is_none() && !self.apis().is_empty() && choice.of_model(typed).is_some() {
            return Err(Problem::new(
                format!("{typed} is at another provider than the agent's main model"),
                "Give all of an agent's models the same prefix.",
            ));
        }
        if !direct && provider.is_some_and(|provider| provider.switch.is_some()) {
            return Err(needs_direct(typed));
        }
        Ok(())
    }

    fn unknown_prefix(&self, typed: &str, choice: &ProviderChoice) -> Problem {
        let built_in = Providers::default();
        let listed = match choice {
            ProviderChoice::Among(providers) => providers,
            ProviderChoice::Kept(_) => &built_in,
        };
        let listed = listed.iter().filter(|it| self.route_to(it).is_some());
        let own = self.providers.iter().filter_map(|it| it.prefixes.first());
        let mut names = Vec::from_iter(own.map(String::as_str).chain(listed.map(|it| it.name())));
        names.sort_unstable();
        names.dedup();
        let prefix = typed.split_once('/').map_or("", |(prefix, _)| prefix);
        Problem::new(
            format!("{typed} names no provider that this agent has"),
            format!(
                "Write it as PROVIDER/MODEL, such as openai/gpt-5.5. {} Add another with --providers.",
                offer(prefix, "providers", &names)
            ),
        )
    }

    pub fn apis(&self) -> Vec<ModelApi> {
        let mut apis = Vec::from_iter(self.providers.iter().filter_map(|provider| provider.api));
        apis.dedup();
        apis
    }

    fn provider(&self, typed: Option<&str>) -> Option<&Provider> {
        let named = typed.and_then(|typed| self.split(typed).0);
        named.or(self.providers.first())
    }

    pub fn is_foreign(&self, id: &str) -> bool {
        let id = id.to_lowercase();
        !self.own_names.iter().any(|name| id.contains(name))
    }

    /// The variables of one provider only, so that no other's credential enters a container.
    fn direct_env(
        &self,
        model: Option<&str>,
        base_url: Option<&str>,
        value_of: Variables,
    ) -> Result<BTreeMap<String, String>, Problem> {
        let is_switched_on =
            |provider: &&Provider| is_on(provider.switch.as_deref().and_then(value_of));
        // The default provider's prefix also names the model's maker, so a switch outranks it.
        let provider = model
            .and_then(|typed| self.split(typed).0)
            .filter(|provider| provider.switch.is_some())
            .or_else(|| self.providers.iter().find(is_switched_on))
            .or(self.provider(model));
        let Some(provider) = provider else {
            return Ok(BTreeMap::new());
        };
        let mut env: BTreeMap<_, _> = (provider.needs_one_of.iter())
            .chain(&provider.variables)
            .chain(&provider.base_url_variable)
            .filter_map(|name| Some((name.clone(), value_of(name)?)))
            .collect();
        if !provider.needs_one_of.iter().any(|n| env.contains_key(n)) {
            return Err(self.no_credential(provider));
        }
        env.extend(provider.switch.clone().map(|name| (name, "1".into())));
        if let Some(name) = &provider.base_url_variable {
            let others = provider.entry().map(|entry| entry.base_url_variables);
            let chosen = base_url
                .map(str::to_owned)
                .or(env.remove(name))
                .or(others.iter().flatten().find_map(|name| value_of(name)))
                .or(provider.base_url.clone());
            env.extend(chosen.map(|url| (name.clone(), url)));
        }
        Ok(env)
    }

    fn no_credential(&self, provider: &Provider) -> Problem {
        let mut problem = no_credential(&provider.needs_one_of);
        let switches = self.providers.iter().filter_map(|p| p.switch.as_deref());
        let switches: Vec<_> = switches.collect();
        if provider.switch.is_none() && !switches.is_empty() {
            problem.remedy +=
                &format!(" For another provider, set {} to 1.", switches.join(" or "));
        }
        problem
    }
}
