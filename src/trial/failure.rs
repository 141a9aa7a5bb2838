//! Why a trial, or its agent, did not end as it should.

use std::io;
use std::time::Duration;

use crate::model::ProviderFault;
use crate::problem::Problem;
use crate::record::error::ErrorKind;
use crate::sandbox::stream::GuestError;
use crate::sandbox::{EngineError, ImageError, PodFault, PullLimit};

pub type Result<T, E = TrialError> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub kind: ErrorKind,
    pub message: String,
    /// How long the provider asked us to wait.
    pub retry_after: Option<Duration>,
    /// What to wait for, before the step that failed is taken again.
    pub pull_limit: Option<PullLimit>,
}

impl Failure {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            retry_after: None,
            pull_limit: None,
        }
    }

    /// For `map_err`.
    pub fn of(kind: ErrorKind) -> impl Fn(Problem) -> Self + Copy {
        move |problem| Self::new(kind, problem.to_string())
    }

    pub fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "the job was interrupted")
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(
            ErrorKind::Disk,
            format!("cannot read or write a file on this machine: {error}"),
        )
    }
}

impl From<EngineError> for Failure {
    fn from(error: EngineError) -> Self {
        match error {
            EngineError::Unavailable(message) => Self::new(ErrorKind::Engine, message),
            EngineError::Refused(message) => Self::new(ErrorKind::Environment, message),
            EngineError::PullLimit(limit) => Self {
                pull_limit: Some(limit.clone()),
                ..Self::new(ErrorKind::Registry, limit.notice())
            },
            EngineError::Pod(fault, message) => {
                let kind = match fault {
                    PodFault::Refused => ErrorKind::PodRefused,
                    PodFault::Unschedulable => ErrorKind::PodUnschedulable,
                    PodFault::ImagePull => ErrorKind::PodImagePull,
                    PodFault::Slow => ErrorKind::StartTimeout,
                    PodFault::Evicted { .. } => ErrorKind::PodEvicted,
                    PodFault::Unreachable | PodFault::NodeLost => ErrorKind::PodUnreachable,
                    PodFault::EvictedForSidecar => ErrorKind::Sidecar,
                    PodFault::Severed => ErrorKind::ContainerDied,
                };
                Self::new(kind, message)
            }
        }
    }
}

impl From<ImageError> for Failure {
    fn from(error: ImageError) -> Self {
        match error {
            ImageError::Build(message) => Self::new(ErrorKind::Build, message),
            ImageError::Changed(message) => Self::new(ErrorKind::TaskChanged, message),
            ImageError::NotFound(message) => Self::new(ErrorKind::ImageNotFound, message),
            ImageError::Registry(message) => Self::new(ErrorKind::Registry, message),
            ImageError::Engine(error) => error.into(),
        }
    }
}

impl From<ProviderFault> for Failure {
    fn from(fault: ProviderFault) -> Self {
        let message = match fault.status {
            Some(status) => format!("the provider answered {status}: {}", fault.message),
            None => format!("the provider did not answer: {}", fault.message),
        };
        Self {
            kind: fault.kind.into(),
            message,
            retry_after: fault.retry_after,
            pull_limit: None,
        }
    }
}

/// What ends a trial early. What a guest's error means depends on the phase and on the container's fate.
#[derive(Debug)]
pub enum TrialError {
    Guest(GuestError),
    Known(Failure),
}

impl From<GuestError> for TrialError {
    fn from(error: GuestError) -> Self {
        Self::Guest(error)
    }
}

impl<E: Into<Failure>> From<E> for TrialError {
    fn from(error: E) -> Self {
        Self::Known(error.into())
    }
}
