//! The agent's speed and size, beside nginx, kube-proxy and the apiserver's own /readyz.
//!
//! Arguments name the parts to run. With none, all run. It fails if a target is missed.

#![allow(
    clippy::unwrap_used,
    reason = "a panic is how the lab reports a failure"
)]
#![allow(clippy::cast_precision_loss, reason = "every count is far below 2^52")]

mod idle;
mod scene;
mod throughput;

use std::time::Duration;

use drainward_lab as lab;
use scene::Scene;

type Part = fn(&Scene);

/// Idle comes first, while nothing has been under load.
const PARTS: [(&str, Part); 2] = [("idle", idle::run), ("throughput", throughput::run)];

fn main() {
    lab::isolated_main(Duration::from_mins(30), || {
        let names = std::env::args().skip(1).filter(|arg| !arg.starts_with('-'));
        let (names, known): (Vec<_>, _) = (names.collect(), PARTS.map(|part| part.0));
        let is_known = |name: &String| known.contains(&name.as_str());
        assert!(names.iter().all(is_known), "the parts are {known:?}");
        let scene = Scene::start();
        for (name, part) in PARTS {
            if names.is_empty() || names.iter().any(|wanted| wanted == name) {
                println!("\n{name}");
                part(&scene);
            }
        }
        scene.targets.conclude();
    });
}
