//! Finds the providers' keys among the tests' variables, and where the tests may send them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;
use reqwest::Url;

use crate::model::{ModelApi, Provider, Providers, Variables};
use crate::text::is_among;

/// Words in the names of a judge's own variables, such as JUDGE_API_KEY and EVAL_BASE_URL.
const JUDGE_WORDS: &str = "EVAL EVALUATOR GRADER JUDGE LLM MODEL";
const ADDRESS_ENDINGS: [&str; 4] = ["BASE_URL", "API_BASE", "API_URL", "ENDPOINT"];
/// Keys that serve for much besides models, each with what the tests say if they ask one.
const SHARED_KEYS: [(&str, &str); 2] = [
    ("GOOGLE_API_KEY", "gemini"),
    ("HF_TOKEN", "router.huggingface"),
];

static WRITTEN_ADDRESS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"https://[^\s"'`)\\]+"#).expect("a constant pattern"));
/// How the address of a model's server or of a request to it ends.
const API_PATHS: [&str; 3] = ["/v1", "/v1/messages", "/chat/completions"];
/// Words in the host names of models' servers.
const SERVER_WORDS: &str = "ai gateway inference litellm llm openai vllm";

pub struct TestsView<'a> {
    /// All that the tests start with.
    pub variables: BTreeMap<String, String>,
    /// The names of those whose values are the user's, and not the task's.
    pub given: BTreeSet<String>,
    /// The names of those that the agent's container does not get.
    pub own: BTreeSet<String>,
    pub host: Variables<'a>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Setup {
    pub keys: BTreeSet<String>,
    /// The variables that will lead to the gateway, each with the address that it stands for.
    pub addresses: BTreeMap<String, Url>,
    /// Origins that no variable can replace, so that connections to them have to be intercepted.
    pub fixed: BTreeSet<Url>,
}

impl Setup {
    /// None for tests that have no judge. `code` is read only if they may have one.
    pub fn find(tests: &TestsView, code: &dyn Fn() -> String) -> Option<Self> {
        let code = std::cell::LazyCell::new(code);
        let speaks_of = |word: &str| {
            let mut texts = tests.variables.values().chain([&*code]);
            texts.any(|text| text.to_lowercase().contains(word))
        };
        let mut keys = Vec::new();
        for name in tests.given.intersection(&tests.own) {
            let value = tests.variables[name].trim();
            let is_key = |key: &str| {
                let shared = SHARED_KEYS.iter().find(|(shared, _)| *shared == key);
                tests.holds(name, key) && shared.is_none_or(|(_, word)| speaks_of(word))
            };
            let mut owners = Vec::from_iter(keyed_providers());
            owners.retain(|it| key_variables(it).any(is_key));
            // One key may serve for several providers, as a proxy's does.
            let is_named = |it: &&Provider| key_variables(it).any(|key| key == name);
            if owners.iter().any(is_named) {
                owners.retain(is_named);
            }
            let is_judges = name.ends_with("API_KEY") && has_judge_word(name);
            if owners.is_empty() && is_judges {
                owners.extend(ModelApi::ALL.map(ModelApi::maker));
                owners.retain(|maker| speaks_of(maker.name()));
            }
            if !value.is_empty() && (!owners.is_empty() || is_judges) {
                keys.push((value.to_owned(), owners));
            }
        }

        let mut setup = Self::default();
        for (name, value) in &tests.variables {
            let Some(url) = web_address(value).filter(|url| tests.names_a_model(name, url)) else {
                continue;
            };
            if url.scheme() == "https" || tests.given.contains(name) {
                setup.addresses.insert(name.clone(), url);
                continue;
            }
            // The task's own server, in the container or beside it, needs its key itself.
            let names_it = |provider: &Provider| provider.base_url_variables.contains(name);
            let is_for_any = tests.own.contains(name) && !keyed_providers().any(names_it);
            keys.retain(|(_, owners)| !is_for_any && !owners.iter().copied().any(names_it));
        }
        if keys.is_empty() {
            return None;
        }
        let (values, owners): (_, Vec<_>) = keys.into_iter().unzip();
        setup.keys = values;
        if setup.addresses.is_empty() {
            setup.fixed = written_origins(&code);
        }
        // A variable that we add could outrank an address in the code.
        let takes_variables = setup.fixed.is_empty();
        for provider in owners.into_iter().flatten() {
            let mut names = provider.base_url_variables.iter();
            let has_own = names.any(|name| setup.addresses.contains_key(name));
            let default = provider.base_url.as_deref().and_then(web_address);
            let Some(default) = default.filter(|url| url.scheme() == "https" && !has_own) else {
                continue;
            };
            // The clients of other providers agree on no variable.
            let is_maker = ModelApi::ALL.iter().any(|api| api.maker() == provider);
            if is_maker && takes_variables {
                setup.addresses.extend(usual_variables(provider, &default));
            } else if !setup.addresses.values().any(|url| provider.is_at(url)) {
                setup.fixed.insert(default);
            }
        }
        (!setup.addresses.is_empty() || !setup.fixed.is_empty()).then_some(setup)
    }
}

impl TestsView<'_> {
    /// Whether the variable `name` is `original`, or has its value from this machine's.
    fn holds(&self, name: &str, original: &str) -> bool {
        let is_same = |value: String| value.trim() == self.variables[name].trim();
        name == original || (self.host)(original).is_some_and(is_same)
    }

    fn names_a_model(&self, name: &str, url: &Url) -> bool {
        let mut usual = keyed_providers().flat_map(|provider| &provider.base_url_variables);
        let is_address = ADDRESS_ENDINGS.iter().any(|ending| name.ends_with(ending));
        usual.any(|original| self.holds(name, original))
            || (is_address && has_judge_word(name))
            || is_provider(url.host_str().unwrap_or_default())
    }
}

/// By its name alone. A key that serves for much besides models is none.
pub fn is_key_variable(name: &str) -> bool {
    let is_providers = keyed_providers()
        .flat_map(key_variables)
        .any(|it| it == name);
    (is_providers && SHARED_KEYS.iter().all(|(shared, _)| *shared != name))
        || (name.ends_with("API_KEY") && has_judge_word(name))
}

pub fn is_address_variable(name: &str) -> bool {
    keyed_providers().any(|it| it.base_url_variables.iter().any(|it| it == name))
        || (ADDRESS_ENDINGS.iter().any(|ending| name.ends_with(ending)) && has_judge_word(name))
}

fn is_provider(host: &str) -> bool {
    let mut addresses = keyed_providers().filter_map(|it| web_address(it.base_url.as_ref()?));
    addresses.any(|url| url.scheme() == "https" && url.host_str() == Some(host))
}

pub fn origin_of(url: &Url) -> Url {
    let mut origin = url.clone();
    origin.set_path("");
    origin.set_query(None);
    origin.set_fragment(None);
    origin
}

fn keyed_providers() -> impl Iterator<Item = &'static Provider> {
    (Providers::built_in().iter()).filter(|provider| !provider.key_variables.is_empty())
}

fn key_variables(provider: &Provider) -> impl Iterator<Item = &str> {
    let is_anthropic = provider == ModelApi::Anthropic.maker();
    let tokens = (ModelApi::CREDENTIAL_VARIABLES.iter().copied())
        .filter(move |name| is_anthropic && name.ends_with("_TOKEN"));
    (provider.key_variables.iter().map(String::as_str)).chain(tokens)
}

fn has_judge_word(name: &str) -> bool {
    name.split('_').any(|word| is_among(word, JUDGE_WORDS))
}

fn web_address(text: &str) -> Option<Url> {
    let url = Url::parse(text.trim()).ok()?;
    matches!(url.scheme(), "http" | "https").then_some(url)
}

/// Those that the maker's own client and LiteLLM read.
fn usual_variables(provider: &Provider, default: &Url) -> Vec<(String, Url)> {
    let with_path = |name: &String| {
        let mut url = default.clone();
        url.set_path(match name.as_str() {
            // LiteLLM adds no version for Gemini.
            "GEMINI_API_BASE" => "/v1beta",
            _ => provider.apis.values().next().map_or("", String::as_str),
        });
        (name.clone(), url)
    };
    provider.base_url_variables.iter().map(with_path).collect()
}

/// Whether a host looks like that of a model's server.
pub fn may_serve_models(host: &str) -> bool {
    let mut words = host.rsplit(['.', '-']).skip(1);
    is_provider(host) || words.any(|word| is_among(word, SERVER_WORDS))
}

fn written_origins(code: &str) -> BTreeSet<Url> {
    let of_model = |found: regex::Match| {
        let url = web_address(found.as_str())?;
        let (host, path) = (url.host_str()?, url.path().trim_end_matches('/'));
        let is_models = is_provider(host)
            || host.ends_with(".openai.azure.com")
            || API_PATHS.iter().any(|ending| path.ends_with(ending));
        is_models.then(|| origin_of(&url))
    };
    (WRITTEN_ADDRESS.find_iter(code).filter_map(of_model)).collect()
}

#[cfg(test)]
mod tests;
