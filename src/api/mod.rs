//! Talking to apiservers: credentials, connections and requests.

mod connection;
mod credential;
mod kubeconfig;
pub mod kubectl;
mod material;
mod reload;
pub mod unverified;

pub use connection::{
    Connection, Failure, OBJECT_LIMIT, Target, dial, first_answer, http1, read_body, refusal,
};
pub use credential::Credential;
pub use kubeconfig::parse as parse_kubeconfig;
pub use reload::Credentials;
