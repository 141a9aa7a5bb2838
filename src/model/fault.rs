//! Sorts a provider's error replies into kinds.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;

use super::wordings::{kind_of_code, kind_where};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProviderFault {
    pub kind: FaultKind,
    pub status: Option<u16>,
    pub message: String,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    Authentication,
    Billing,
    ModelNotFound,
    RateLimit,
    Overloaded,
    Server,
    Network,
    /// The conversation outgrew the model's context. That is the agent's doing, so it is graded.
    ContextWindow,
    /// The provider blocked what the conversation holds. That is graded too.
    Policy,
    Rejected,
}

impl FaultKind {
    /// Whether it is the agent's doing whenever it comes.
    pub fn is_agents(self) -> bool {
        matches!(self, Self::ContextWindow | Self::Policy)
    }

    /// Whether the same request may succeed if it is simply sent again.
    pub fn is_transient(self) -> bool {
        matches!(
            self,
            Self::RateLimit | Self::Overloaded | Self::Server | Self::Network
        )
    }
}

const MAX_MESSAGE_CHARS: usize = 2000;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

/// Goes by the innermost code that tells, then by a wording that does, then by the status.
fn kind_of(status: Option<u16>, codes: &[String], message: &str) -> FaultKind {
    use FaultKind::*;
    let message = message.to_lowercase();
    let holds = |text: &str, parts: &[String]| parts.iter().any(|part| text.contains(part));
    let coded = codes.iter().rev().find_map(|code| kind_of_code(code));
    let says = kind_where(|entry| holds(&message, &entry.says));
    let sure = (coded.filter(|kind| *kind != Rejected))
        .or(says.filter(|kind| kind.is_agents()))
        .or(coded);
    if let Some(kind) = sure {
        return kind;
    }
    let hinted = kind_where(|entry| holds(&message, &entry.hints))
        .or_else(|| kind_where(|entry| codes.iter().any(|code| holds(code, &entry.code_hints))));
    match (status, says) {
        (Some(408), _) => Network,
        (Some(402), _) => Billing,
        (Some(404), _) => ModelNotFound,
        (Some(413), _) => ContextWindow,
        (None | Some(400 | 422), Some(Rejected)) => Rejected,
        (None | Some(400..=499), Some(Billing)) => Billing,
        (Some(401 | 403 | 407), _) => Authentication,
        (Some(429), _) => RateLimit,
        (Some(503 | 529), _) => Overloaded,
        // Proxies pass the agent's errors on under a status of their own.
        (Some(409 | 500..), _) => hinted.filter(|kind| kind.is_agents()).unwrap_or(Server),
        (None, _) => hinted.unwrap_or(Server),
        (Some(_), _) => hinted.unwrap_or(Rejected),
    }
}

impl ProviderFault {
    /// `status` is None where no reply came.
    pub fn new(status: Option<u16>, message: &str) -> Self {
        let mut fault = Self::of_reply(status, &[], message);
        if status.is_none() {
            fault.kind = FaultKind::Network;
        }
        fault
    }

    /// `status` is None for an error within a success that names none. `codes` go inward.
    pub fn of_reply(status: Option<u16>, codes: &[String], message: &str) -> Self {
        let message: String = message.trim().chars().take(MAX_MESSAGE_CHARS).collect();
        Self {
            kind: kind_of(status, codes, &message),
            status,
            message,
            retry_after: None,
        }
    }

    /// Takes in a `retry-after` header: seconds, or a date.
    pub fn with_retry_after(mut self, header: &str) -> Self {
        self.retry_after = retry_after(header);
        self
    }
}

/// Reads a Retry-After header, which gives seconds or a date.
pub fn retry_after(header: &str) -> Option<Duration> {
    let seconds = header.trim().parse().ok().or_else(|| {
        let time = DateTimeParser::new().parse_timestamp(header.trim()).ok()?;
        Some(time.duration_since(Timestamp::now()).as_secs_f64().max(0.0))
    });
    let wait = Duration::try_from_secs_f64(seconds?).ok()?;
    Some(wait.min(MAX_RETRY_AFTER))
}

impl fmt::Display for ProviderFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            Some(status) => write!(f, "HTTP {status}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

#[cfg(test)]
mod tests;
