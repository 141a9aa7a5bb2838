//! What is known of models and their providers: usage, prices and faults.

mod budget;
pub mod chat;
mod fault;
pub mod params;
mod prices;
mod providers;
mod service;
pub mod transcript;
mod usage;
pub mod wordings;

pub use budget::{Budget, Cost};
pub use fault::{FaultKind, ProviderFault, retry_after};
pub use prices::{Premiums, Prices};
pub use providers::{Endpoint, Provider, ProviderChoice, Providers};
pub use service::{
    LOGIN_PATH_VARIABLE, ModelApi, Service, SideRequests, Variables, is_loopback, is_on,
    plain_address,
};
pub use usage::{Limit, Limits, ModelCall, Tokens};
