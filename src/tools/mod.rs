//! Programs that do one job and exit.

pub mod cluster;
pub mod manifest;
pub mod measure;
pub mod node;
pub mod wait_rollout;
