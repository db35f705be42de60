//! Installing, and knowing that it works.

mod artifacts;
mod doctor;
mod manifests;
mod on_a_kubelet;
mod patches;
mod privileges;
pub mod site;
