//! `drainward cluster`, and the guard as the cluster's tools see it.

mod faults;
mod guard;
mod remote;
mod scene;
