//! What each long-running program needs: a log, notices, metrics, ports and an HTTP server.

mod certificate;
mod connection_limit;
pub mod http;
pub mod log;
pub mod metrics;
mod notices;
mod port;
mod sniff;

pub use certificate::Certificate;
pub use connection_limit::{ConnectionLimit, Exemption, next_connection, serve_each};
pub use notices::{Notices, Topic};
pub use port::{ListenError, Port};
