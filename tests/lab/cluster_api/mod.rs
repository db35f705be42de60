//! Cluster API's own controllers, and a small cloud whose servers become kubeadm nodes.
//!
//! ```ignore
//! lab::isolated_main_as_root(limit, || {
//!     thread::spawn(|| Box::leak(Box::new(Cloud::start(&managers, &folder))).serve());
//!     // Once it has started, here or in another process:
//!     Management::of(&folder, &host).apply(&cluster_api::cluster(3));
//! });
//! ```
//!
//! The cloud takes its orders from the management cluster, as a real provider does:
//!
//! | object | field | meaning |
//! |---|---|---|
//! | `LabCluster` | `spec.images` | Archives by image name. Every server has them, as if from a registry. |
//! | | `status.pool` | The members that HAProxy lists as up. |
//! | `LabMachine` | `spec.powerCut` | Cuts its power, and tells nobody. |
//! | | `status.images` | The names of the images that it has got. |
//! | | `status.process` | A folder of `/proc`, which leads to its files and its network. |

mod cloud;
mod management;
mod managers;
mod server;

use std::fmt::Display;

use jiff::Timestamp;

use crate::{API_PORT, SERVICE_RANGE, VIP, program, run};
pub use cloud::Cloud;
pub use management::Management;

/// The paths of the collections in the management cluster.
pub const CORE: &str = "/apis/cluster.x-k8s.io/v1beta2/namespaces/default";
pub const INFRASTRUCTURE: &str = "/apis/infrastructure.cluster.x-k8s.io/v1beta2/namespaces/default";
pub const CONTROL_PLANE_LABEL: &str = "cluster.x-k8s.io/control-plane";

/// The Cluster `lab`, with a control plane of this size and one worker.
pub fn cluster(replicas: usize) -> String {
    let (kubernetes, etcd) = versions();
    [
        ("$REPLICAS", replicas.to_string()),
        ("$KUBERNETES", kubernetes),
        ("$ETCD", etcd),
        ("$HOST", VIP.to_string()),
        ("$PORT", API_PORT.to_string()),
        ("$SERVICES", SERVICE_RANGE.to_owned()),
    ]
    .iter()
    .fold(
        include_str!("cluster.yaml").into(),
        |text, (name, value)| text.replace(name, value),
    )
}

/// Those of Kubernetes and of etcd.
fn versions() -> (String, String) {
    let kubernetes = run(program("kubeadm").args(["version", "-o", "short"]));
    let etcd = run(program("etcd").arg("--version"));
    let etcd = etcd.split_whitespace().nth(2).unwrap();
    (kubernetes.trim().to_owned(), etcd.to_owned())
}

/// Prints a line of the timeline. The programs' logs are in UTC too.
pub fn note(text: impl Display) {
    note_at(Timestamp::now(), text);
}

pub fn note_at(time: Timestamp, text: impl Display) {
    println!("  {} {text}", time.strftime("%T%.3f"));
}
