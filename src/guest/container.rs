//! What every request needs to know about the container.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use crate::Result;
use crate::gate::{self, Gate};
use crate::isolation::Isolation;
use crate::net::{Resolver, Watch};
use crate::pod::Pod;
use crate::supervisor::Supervisor;
use crate::users::{Accounts, User};
use crate::wire::capabilities::{self, WITHHELD_VARIABLE};
use crate::wire::message::Setup;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub type Env = BTreeMap<String, String>;

pub struct Container {
    pub env: Env,
    pub workdir: PathBuf,
    /// Since the Unix epoch.
    pub created: Duration,
    pub supervisor: Supervisor,
    pub gate: Option<Gate>,
    pub resolver: Resolver,
    pub watch: Cell<Option<Rc<Watch>>>,
    pub isolation: Isolation,
    /// The mask of the guest's capabilities that no command gets.
    pub withheld: u64,
    /// For the commands whose connections may be intercepted.
    ca_variables: Vec<(String, String)>,
    default_user: Option<String>,
    first_accounts: Accounts,
}

fn withheld() -> u64 {
    let names = std::env::var(WITHHELD_VARIABLE).unwrap_or_default();
    let known = (capabilities::USUAL.into_iter()).chain(capabilities::unusual(true));
    let named = known.filter(|it| names.split(',').any(|name| name == it.name));
    named.map(|it| 1 << it.number).sum()
}

impl Container {
    pub fn new(setup: Setup, pod: Option<Pod>) -> Result<Self> {
        let mut env = Env::from([("PATH".to_owned(), DEFAULT_PATH.to_owned())]);
        if let Ok(name) = fs::read_to_string("/proc/sys/kernel/hostname") {
            env.insert("HOSTNAME".to_owned(), name.trim().to_owned());
        }
        env.extend(setup.env);
        let trust = setup.gate.as_ref().and_then(|gate| gate.trust.as_ref());
        let ca_variables = gate::install_trust(trust.or(setup.trust.as_ref()), &env)?;
        let gate = setup.gate.as_ref().map(|gate| Gate::open(gate, pod));
        // Where this fails, commands start in the root directory.
        let _ = fs::create_dir_all(&setup.workdir);
        Ok(Self {
            gate: gate.transpose()?,
            resolver: Resolver::read(),
            watch: Cell::default(),
            isolation: Isolation::default(),
            withheld: withheld(),
            ca_variables,
            env,
            workdir: setup.workdir.into(),
            created: pod.map_or(setup.created, |pod| pod.started),
            supervisor: Supervisor::new(
                pod.map_or(setup.max_processes, |pod| pod.max_processes),
                pod.is_some(),
            )?,
            default_user: setup.user,
            first_accounts: Accounts::read(),
        })
    }

    pub fn ca_variables(&self) -> &[(String, String)] {
        &self.ca_variables
    }

    /// None is the image's USER. One that has been deleted still exists for the tests.
    pub fn user(&self, name: Option<&str>) -> Result<User> {
        let name = name.or(self.default_user.as_deref()).unwrap_or_default();
        let now = Accounts::read().find(name);
        now.or_else(|_| self.first_accounts.find(name))
    }
}
