//! Gives each service of a pod its addresses, and the names by which it knows the others.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::sandbox::stream::pod::{MAIN_HOST, Membership, service_address};
use crate::task::compose::{MAIN, entries, items};

/// Stands for the engine's own network, on which no service has a name.
const ENGINES: &str = "";

pub struct Networks<'a> {
    model: &'a Value,
    /// The pod has network rules, or no network.
    is_confined: bool,
    /// Those that have members. Each goes by its place here.
    keys: Vec<&'a str>,
    /// `main`, and then the sidecars.
    services: Vec<&'a str>,
    hostnames: BTreeMap<&'a str, String>,
}

impl<'a> Networks<'a> {
    pub fn new(model: &'a Value, is_confined: bool, pod_hostname: &str) -> Self {
        let names = entries(&model["services"]).map(|(name, _)| name.as_str());
        let services = Vec::from_iter([MAIN].into_iter().chain(names.filter(|it| *it != MAIN)));
        let hostname = |name: &str| match model["services"][name]["hostname"].as_str() {
            Some(given) => given.to_owned(),
            None if name == MAIN => pod_hostname.to_owned(),
            None => format!("{:012x}", fastrand::u64(..1 << 48)),
        };
        let mut networks = Self {
            model,
            is_confined,
            keys: Vec::new(),
            hostnames: services.iter().map(|it| (*it, hostname(it))).collect(),
            services,
        };
        let services = networks.services.iter();
        let mut keys = Vec::from_iter(services.flat_map(|it| networks.joined_by(it)));
        keys.sort();
        keys.dedup();
        networks.keys = keys;
        networks
    }

    fn joined_by(&self, service: &str) -> Vec<&'a str> {
        let service: &'a Value = &self.model["services"][service];
        match service["network_mode"].as_str() {
            Some("none") => Vec::new(),
            // As on Docker, where the engine's network would be a way around the rules.
            Some(_) if self.is_confined => vec!["default"],
            Some(_) => vec![ENGINES],
            None => Vec::from_iter(entries(&service["networks"]).map(|(key, _)| key.as_str())),
        }
    }

    pub fn memberships(&self, service: &str) -> Vec<Membership> {
        let joined = self.joined_by(service);
        let membership = |key: &&str| Membership {
            is_member: joined.contains(key),
            leads_out: self.model["networks"][*key]["internal"] != true,
        };
        self.keys.iter().map(membership).collect()
    }

    /// The last byte of each of its addresses.
    pub fn host(&self, service: &str) -> u8 {
        MAIN_HOST
            + self
                .services
                .iter()
                .take_while(|it| **it != service)
                .count() as u8
    }

    pub fn hostname(&self, service: &str) -> &str {
        &self.hostnames[service]
    }

    /// Each name that `service` can look up, with an address. The first for a name counts.
    pub fn hosts(&self, service: &str) -> Vec<(String, String)> {
        let (own, joined) = (&self.model["services"][service], self.joined_by(service));
        let mut hosts = extra_hosts(own);
        let mut add = |name: &str, address: String| {
            let name = name.to_lowercase();
            if !hosts.iter().any(|(known, _)| *known == name) {
                hosts.push((name, address));
            }
        };
        let shared = self.keys.iter().enumerate();
        for (index, key) in shared.filter(|(_, key)| joined.contains(key)) {
            let address = |name: &str| service_address(index, self.host(name)).to_string();
            add(self.hostname(service), address(service));
            let is_peer = |other: &&&str| *key != ENGINES && self.joined_by(other).contains(key);
            for peer in self.services.iter().filter(is_peer) {
                let settings = &self.model["services"][*peer];
                let aliases = items(&settings["networks"][*key]["aliases"]);
                let given = aliases.chain([&settings["container_name"]]);
                let links = items(&own["links"]).filter_map(|it| it.as_str()?.split_once(':'));
                let linked = links.filter(|(target, _)| target == peer).map(|(_, it)| it);
                let names = [*peer, self.hostname(peer)].into_iter();
                for name in names.chain(given.filter_map(Value::as_str)).chain(linked) {
                    add(name, address(peer));
                }
            }
        }
        add(self.hostname(service), "127.0.0.1".to_owned());
        hosts
    }
}

pub fn extra_hosts(service: &Value) -> Vec<(String, String)> {
    let pairs = items(&service["extra_hosts"]).filter_map(|it| it.as_str()?.split_once(['=', ':']));
    let pairs = pairs.map(|(name, it)| (name.to_lowercase(), it.trim_matches(['[', ']']).into()));
    pairs.collect()
}
