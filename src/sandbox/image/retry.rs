//! Tells a registry's troubles apart, and waits out those that pass.
//!
//! The engine hands them on as text only, so they are known by their words.

use std::time::Duration;

use super::ImageName;
use super::log::Log;
use crate::sandbox::ImageError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// Too many requests, in the last second or in the last hours.
    Limited,
    /// A server error or a broken transfer.
    Passing,
    Unreachable,
    /// The image does not exist, or not for this user or platform.
    Missing,
}

/// Each has a space in it or is set off by a colon, so that no image's name can look like one.
const SIGNS: [(Trouble, &[&str]); 4] = [
    (
        Trouble::Limited,
        &[
            "toomanyrequests: ",
            "too many requests",
            "rate limit",
            "http 429",
        ],
    ),
    (
        Trouble::Passing,
        &[
            "http status: 5",
            "internal server error",
            "bad gateway",
            "service unavailable",
            "gateway timeout",
            "gateway time-out",
            "connection reset",
            "unexpected eof",
            ": eof",
            "handshake timeout",
        ],
    ),
    (
        Trouble::Unreachable,
        &[
            "dial tcp",
            "no such host",
            "i/o timeout",
            "timeout exceeded",
            "x509: ",
            "failed to do request",
            "http response to https",
        ],
    ),
    (
        Trouble::Missing,
        &[
            "not found",
            "manifest unknown",
            "name unknown",
            "does not exist",
            "access denied",
            "denied: ",
            ": denied",
            "unauthorized: ",
            " unauthorized",
            "403 forbidden",
            "http 403",
            "http 404",
            "no basic auth credentials",
            "authentication required",
            "authorization failed",
            "no matching manifest",
            "no match for platform",
            "no image found in ",
        ],
    ),
];

impl Trouble {
    pub fn of(message: &str) -> Option<Self> {
        let message = message.to_lowercase();
        let known = SIGNS
            .iter()
            .find(|(_, signs)| signs.iter().any(|sign| message.contains(sign)));
        known.map(|(trouble, _)| *trouble)
    }

    /// `cause` says what failed, and `image` which pull, if that is known.
    pub fn into_setback(self, cause: &str, image: Option<ImageName>) -> Setback {
        let error = match self {
            Self::Limited | Self::Passing => ImageError::Registry(format!(
                "{cause}\n  Try again later, log in with `docker login`, or name a mirror with --image-map."
            )),
            Self::Unreachable => ImageError::Registry(format!(
                "{cause}\n  Check the engine's network and proxy, or name a mirror or a local image with --image-map."
            )),
            Self::Missing => ImageError::NotFound(format!(
                "{cause}\n  Check the name, log in with `docker login`, or name another image with --image-map."
            )),
        };
        Setback {
            error,
            may_pass: matches!(self, Self::Limited | Self::Passing),
            refused: image.filter(|_| self == Self::Limited),
        }
    }
}

/// Whether the engine's own disk or workers failed.
pub fn is_engine_fault(message: &str) -> bool {
    const SIGNS: [&str; 9] = [
        "no space left on device",
        "disk quota exceeded",
        "read-only file system",
        "input/output error",
        "context canceled",
        "code = unavailable",
        "no active session",
        "failed to register layer",
        "cannot allocate memory",
    ];
    let message = message.to_lowercase();
    SIGNS.iter().any(|sign| message.contains(sign))
}

/// A failed attempt.
pub struct Setback {
    pub error: ImageError,
    may_pass: bool,
    /// The image that a registry has refused at its limit.
    pub refused: Option<ImageName>,
}

impl Setback {
    pub fn passing(error: impl Into<ImageError>) -> Self {
        Self {
            error: error.into(),
            may_pass: true,
            refused: None,
        }
    }
}

impl<E: Into<ImageError>> From<E> for Setback {
    fn from(error: E) -> Self {
        Self {
            error: error.into(),
            may_pass: false,
            refused: None,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Backoff {
    pub attempts: u32,
    pub first: Duration,
    pub cap: Duration,
}

impl Default for Backoff {
    fn default() -> Self {
        Self {
            attempts: 7,
            first: Duration::from_secs(2),
            cap: Duration::from_secs(45),
        }
    }
}

impl Backoff {
    pub async fn retry<Attempt>(
        self,
        log: &Log,
        attempt: impl Fn() -> Attempt,
    ) -> Result<(), ImageError>
    where
        Attempt: Future<Output = Result<(), Setback>>,
    {
        let mut failures = 0;
        loop {
            let Err(setback) = attempt().await else {
                return Ok(());
            };
            failures += 1;
            if !setback.may_pass || failures == self.attempts {
                return Err(setback.error);
            }
            let pause = self.pause(failures);
            log.line(&format!("Trying again in {:.1} s", pause.as_secs_f64()));
            tokio::time::sleep(pause).await;
        }
    }

    /// Between half and all of a wait that doubles up to the cap, so that pulls do not return together.
    pub fn pause(self, failures: u32) -> Duration {
        let full = self.first.saturating_mul(2u32.saturating_pow(failures - 1));
        full.min(self.cap).mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}
