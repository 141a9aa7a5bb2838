//! What a trial holds outside itself. It is noted here before it is used, so that a phase can be
//! dropped at any point and leave nothing behind.

use std::sync::Arc;

use super::network::Gate;
use super::removals::Removals;
use crate::sandbox::stream::{Guest, GuestError};
use crate::sandbox::{Backend, ContainerSpec, Image};
use crate::task::ImageSource;
use crate::trial::{Context, Journal, Purpose, Stage};

/// A container that may exist.
pub struct Held {
    pub name: String,
    /// Whether it may be removed while the next trial runs.
    may_overlap: bool,
}

pub struct Resources {
    backend: Arc<dyn Backend>,
    /// By `Purpose`.
    containers: [Option<Held>; 2],
    /// By `Purpose`. A container that replaces another takes its gate over.
    gates: [Option<Gate>; 2],
    /// The job removes them once no trial needs them.
    pub images: Vec<(ImageSource, Image)>,
}

impl Resources {
    pub fn new(context: &Context) -> Self {
        Self {
            backend: context.backend.clone(),
            containers: [None, None],
            gates: [None, None],
            images: Vec::new(),
        }
    }

    /// An earlier one of that purpose must have been destroyed.
    pub fn add_container(&mut self, purpose: Purpose, spec: &ContainerSpec, may_overlap: bool) {
        self.containers[purpose as usize] = Some(Held {
            name: spec.name.clone(),
            may_overlap,
        });
    }

    pub fn newest_container(&self) -> Option<&Held> {
        self.containers.iter().rev().find_map(Option::as_ref)
    }

    pub async fn destroy(&mut self, purpose: Purpose, journal: &mut Journal) {
        if let Some(Held { name, .. }) = self.containers[purpose as usize].take()
            && let Err(error) = self.backend.destroy(&name).await
        {
            journal.note(format_args!("container {name} is left behind: {error}"));
        }
    }

    pub async fn destroy_all(&mut self, journal: &mut Journal) {
        self.destroy(Purpose::Agent, journal).await;
        self.destroy(Purpose::Tests, journal).await;
    }

    /// As `destroy_all`, but it does not wait where that is safe. The guests must have been dropped.
    pub async fn release(&mut self, journal: &mut Journal, removals: &Arc<Removals>) {
        // After trouble, a container may hang or hold the disk that the next trial needs.
        let details = &journal.result.bench;
        if details.error.is_none() && details.flags.is_empty() {
            for container in &mut self.containers {
                if let Some(Held { name, .. }) = container.take_if(|it| it.may_overlap) {
                    removals.begin(name).await;
                }
            }
        }
        self.destroy_all(journal).await;
    }

    /// Serves the connections that `guest` hands over. The first call opens the gate.
    pub async fn serve_gate(
        &mut self,
        stage: &Stage<'_>,
        purpose: Purpose,
        guest: &Guest,
    ) -> Result<(), GuestError> {
        let gate = match &mut self.gates[purpose as usize] {
            Some(gate) => gate,
            none => none.insert(Gate::open(stage, purpose)?),
        };
        gate.serve(guest).await
    }

    pub fn gate(&self, purpose: Purpose) -> Option<Gate> {
        self.gates[purpose as usize].clone()
    }

    pub fn close_gate(&mut self, purpose: Purpose, journal: &mut Journal) {
        if let Some(gate) = self.gates[purpose as usize].take() {
            gate.close(journal);
        }
    }

    pub fn close_gates(&mut self, journal: &mut Journal) {
        self.close_gate(Purpose::Tests, journal);
        self.close_gate(Purpose::Agent, journal);
    }
}
