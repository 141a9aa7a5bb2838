//! What the service `main` may have of the machine, and whose processes it sees.

use serde_json::Value;

use super::{MAIN, Project, entries, entries_mut, items};
use crate::problem::Problem;
use crate::task::Overridden;

const SERVICE: &str = "service:";

impl Project {
    /// The guest has to be the first process. So where `main` would join the processes of a
    /// sidecar, that sidecar joins those of `main`, which then has to start first.
    pub(super) fn turn_pid_around(&mut self) -> Result<(), Problem> {
        let mut owner = MAIN;
        // Compose has refused any cycle.
        while let Some(next) = joined(&self.service(owner)["pid"]) {
            owner = next;
        }
        let owner = owner.to_owned();
        let refuse = |why: String| {
            let cause = format!("`pid` of the service main cannot be kept: {why}");
            Err(self.locate([MAIN, "pid"], Problem::new(cause, "Remove it.")))
        };
        if let Some(others) = self.service(&owner)["pid"].as_str() {
            return refuse(format!(
                "the guest has to be the first process, and could stop or kill all those of {others}"
            ));
        }
        if owner == MAIN {
            return Ok(());
        }
        let later = self.waiting_for(&owner);
        if let Some(name) = later.iter().find(|it| is_tied_to(self.service(MAIN), it)) {
            return refuse(format!(
                "the guest has to be the first process, and main cannot start without {name}"
            ));
        }
        let services = &mut self.model["services"];
        services[&owner]["pid"] = format!("{SERVICE}{MAIN}").into();
        remove(&mut services[MAIN], "/pid");
        for name in later {
            remove(&mut services[MAIN], &format!("/depends_on/{name}"));
        }
        // A check of its own health may need its command.
        self.command_waits = services[MAIN]["healthcheck"].is_null();
        Ok(())
    }

    /// `first`, and the services that cannot start before it.
    fn waiting_for(&self, first: &str) -> Vec<String> {
        let mut found = vec![first.to_owned()];
        loop {
            let waits = |(name, service): &(&String, &Value)| {
                let mut awaited = entries(&service["depends_on"]);
                !found.contains(name) && awaited.any(|(other, _)| found.contains(other))
            };
            match entries(&self.model["services"]).find(waits) {
                Some((name, _)) => found.push(name.clone()),
                None => return found,
            }
        }
    }
}

fn joined(mode: &Value) -> Option<&str> {
    mode.as_str()?.strip_prefix(SERVICE)
}

/// Whether the engine needs the other service's container in order to start this one.
fn is_tied_to(service: &Value, other: &str) -> bool {
    let mut modes = [&service["network_mode"], &service["ipc"]].into_iter();
    let mut named = items(&service["volumes_from"]).chain(items(&service["links"]));
    modes.any(|mode| joined(mode) == Some(other))
        || named.any(|it| it.as_str().and_then(|it| it.split(':').next()) == Some(other))
}

/// Takes out what the file says of the resources that the job has settled.
pub fn drop_overridden(model: &mut Value, overridden: Overridden) {
    for (name, service) in entries_mut(model.get_mut("services")) {
        let [cpus, memory, gpus] = match name == MAIN {
            true => [overridden.cpus, overridden.memory, overridden.gpus],
            false => [overridden.ignores_cpus, overridden.ignores_memory, false],
        };
        let resources = [
            (cpus, "cpus", "cpus cpu_quota cpu_period cpuset"),
            (memory, "memory", "mem_limit mem_reservation memswap_limit"),
            (gpus, "devices", "gpus"),
        ];
        for (_, key, older_keys) in resources.into_iter().filter(|(is_set, ..)| *is_set) {
            remove(service, &format!("/deploy/resources/limits/{key}"));
            remove(service, &format!("/deploy/resources/reservations/{key}"));
            for key in older_keys.split(' ') {
                remove(service, &format!("/{key}"));
            }
        }
    }
}

fn remove(table: &mut Value, pointer: &str) {
    if let Some((parent, key)) = pointer.rsplit_once('/')
        && let Some(Value::Object(parent)) = table.pointer_mut(parent)
    {
        parent.remove(key);
    }
}
