//! Talking to apiservers: credentials, connections and requests.

mod chain;
mod connection;
mod credential;
mod credential_files;
mod credential_source;
mod endpoint;
pub mod events;
mod failure;
mod kubeconfig;
pub mod kubectl;
mod lease;
pub mod object;
mod reload;
pub mod service;
mod target;
mod verifier;

pub use connection::{
    Connection, OBJECT_LIMIT, dial, first_answer, http1, json_request, plain_get, plain_stream,
    read_body, refusal,
};
pub use credential::Credential;
pub use credential_source::KUBELET_CONF;
pub use endpoint::Endpoint;
pub use failure::Failure;
pub use kubeconfig::{named_files as files_of_kubeconfig, parse as parse_kubeconfig};
pub use lease::Candidate;
pub use reload::Credentials;
pub use target::Target;
pub use verifier::Verifier;

pub const USER_AGENT: &str = concat!("drainward/", env!("CARGO_PKG_VERSION"));
