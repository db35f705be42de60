//! Leaves an unprotected Cluster to a person, who follows the manual.

use std::fs;
use std::time::Duration;

use crate::controller::{Controller, publish};
use crate::lab::{Process, Targets, run, wait_for};
use crate::site::Site;

const LIMIT: Duration = Duration::from_mins(40);
const DEPLOYMENTS: &str = "/apis/apps/v1/deployments";

pub fn leave_to_a_person(site: &Site, targets: &Targets) {
    site.have_replicas(3);
    let (image, flag) = (publish(site, ""), site.folder.join("by-hand"));
    // The person's shell finds the client's network by a process in it.
    let _anchor = Process::spawn("anchor", site.client.command("sleep").arg("infinity"));
    let stat = ["--dereference", "--format=%i", "/proc/self/ns/net"];
    let network = run(site.client.command("stat").args(stat));
    fs::write(&flag, "").unwrap();
    println!(
        "The Cluster is `lab`, and the image {image}. For a shell in the management cluster:
nsenter -n -m -t $(lsns -t net -n -o NS,PID | awk '$1 == {} {{print $2}}') env KUBECONFIG={} bash
When you are done, remove {}",
        network.trim(),
        site.management.kubeconfig.display(),
        flag.display()
    );
    let mut controller = None;
    wait_for("the end", LIMIT, || {
        if controller.is_none() && !site.management.list(DEPLOYMENTS).is_empty() {
            controller = Some(Controller::run_applied(site, &image));
        }
        (!flag.exists()).then_some(())
    });
    let is_protected = site.protection().is_some_and(|it| it["status"] == "True");
    targets.judge("the Cluster is protected", is_protected);
}
