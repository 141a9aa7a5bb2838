//! What one trial of a task takes from the engine.

use std::time::Duration;

use serde_json::Value;

use super::compose::{MAIN, Project};
use super::{ContainerPlan, ImageSource, Task, VerifierPlan};

#[derive(Default)]
pub struct Needs {
    /// In the order of their use, each with the time that its pull or build may take.
    pub images: Vec<(ImageSource, Duration)>,
    /// The most that the limits of its containers come to at one time.
    pub memory_mb: u64,
    /// The highest limit of any one of its containers.
    pub cpus: f64,
}

impl Task {
    /// A trial that only grades saved work has no container for an agent, unless its tests run in one.
    pub fn needs(&self, has_agent: bool, force_build: bool) -> Needs {
        let mut needs = Needs::default();
        if has_agent || !self.config.verifier.is_separate {
            needs.memory_mb = needs.add_images(self, self.agent_container(force_build));
        }
        let (agent_mb, stages) = (needs.memory_mb, self.stages());
        for (index, stage) in stages.iter().enumerate() {
            if let VerifierPlan::Separate { container, .. } = stage.verifier_plan(force_build)
                && !stage.config.verifier.is_disabled
            {
                // The agent's container is gone before the last verifier starts, and only then.
                let beside_mb = if index + 1 < stages.len() {
                    agent_mb
                } else {
                    0
                };
                let own_mb = needs.add_images(stage, container);
                needs.memory_mb = needs.memory_mb.max(own_mb.saturating_add(beside_mb));
            }
        }
        needs
    }
}

impl Needs {
    /// Returns the memory of that container and its sidecars.
    fn add_images(&mut self, task: &Task, plan: ContainerPlan) -> u64 {
        // A compose file that cannot be read has kept its task out of the job.
        let Ok(plan) = task.with_services(plan) else {
            return 0;
        };
        let (limit, own_mb) = (plan.settings.build_timeout, plan.settings.memory_mb);
        self.images.push((plan.image.clone(), limit));
        let of_main = plan.project.as_ref().and_then(|it| it.cpus(MAIN));
        self.cpus = (self.cpus).max(of_main.or(plan.settings.cpus).unwrap_or(0.0));
        let Some(project) = plan.project else {
            return own_mb.unwrap_or(0);
        };
        let sidecars = project.sidecar_images(&plan.image).into_values();
        self.images.extend(sidecars.map(|image| (image, limit)));
        let cpus = project.sidecars().flat_map(|name| project.cpus(name));
        self.cpus = cpus.fold(self.cpus, f64::max);
        let main_mb = project.memory_mb(MAIN).or(own_mb).unwrap_or(0);
        let of_sidecars = project.sidecars().flat_map(|name| project.memory_mb(name));
        of_sidecars.fold(main_mb, u64::saturating_add)
    }
}

impl Project {
    pub fn cpus(&self, service: &str) -> Option<f64> {
        self.limit(service, "cpus", "cpus")
    }

    pub fn memory_mb(&self, service: &str) -> Option<u64> {
        let bytes = self.limit(service, "memory", "mem_limit")?;
        Some(bytes as u64 >> 20)
    }

    fn limit(&self, service: &str, key: &str, older_key: &str) -> Option<f64> {
        let service = self.service(service);
        let values = [
            &service["deploy"]["resources"]["limits"][key],
            &service[older_key],
        ];
        let number = |value: &Value| value.as_f64().or_else(|| value.as_str()?.parse().ok());
        values.into_iter().filter_map(number).find(|it| *it > 0.0)
    }
}
