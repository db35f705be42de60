//! What a stop costs the clients that do not come through a balancer with a monitor: Pods, clients
//! behind a proxy on each node or a floating address, and streams. Arguments pick cases.

#![allow(
    clippy::unwrap_used,
    reason = "a panic is how the lab reports a failure"
)]

mod service;
mod streams;

use std::net::Ipv4Addr;
use std::thread::sleep;
use std::time::Duration;

use drainward_lab as lab;
use lab::{API_PORT, Floating, Lab, Protected, Targets};

const CASES: [&str; 6] = [
    "service",
    "service-disturbed",
    "nginx",
    "keepalived",
    "keepalived-haproxy",
    "streams",
];
/// `drainward measure` counts a request that hangs only after 10 s. A peer would list a dead member
/// within that time too.
const AFTERMATH: Duration = Duration::from_secs(13);

fn behind_nginx(targets: &Targets) {
    let builder = Lab::builder().members(3).endpoint(Ipv4Addr::LOCALHOST);
    let site = Protected::start(builder, &["--gate", "--node-proxies"]);
    let members = site.members.iter().map(|member| member.address(API_PORT));
    let _nginx = lab::node_proxy(&site.worker, &members.collect::<Vec<_>>());
    site.wait_whole();
    for (index, wait) in [(0, 2), (1, 30)] {
        let (clients, pods) = (site.clients(&site.worker, &[]), site.pods(&[]));
        let held = site.drain(index, || false).length;
        println!("held for {held:.1?}, and powered off {wait} s later");
        sleep(Duration::from_secs(wait));
        site.power_off(index);
        sleep(AFTERMATH);
        targets.none_failed("nginx's clients", &clients.finish());
        targets.none_failed("Pods", &pods.finish());
        site.replace(index);
    }
}

fn behind_keepalived(targets: &Targets, with_haproxy: bool) {
    let floating = Floating::start(3, with_haproxy);
    let site = &floating.site;
    floating.holder();
    let (clients, pods) = (site.clients(&site.lab.client, &[]), site.pods(&[]));
    let (hold, cut_off) = floating.retire_holder();
    sleep(AFTERMATH);
    println!(
        "{hold}\nthrough the address: {}",
        lab::losses(&clients.finish())
    );
    targets.judge("the address moved first", !hold.released_in_pool);
    for (kind, time) in [("busy", cut_off.busy), ("silent", cut_off.silent)] {
        targets.at_most(
            &format!("a {kind} client is cut off"),
            time.as_secs_f64(),
            3.0,
            " s",
        );
    }
    targets.none_failed("Pods", &pods.finish());
}

fn main() {
    lab::each_case(&CASES, |case| {
        let (limit, body) = (Duration::from_mins(30), || {
            let targets = Targets::default();
            match case {
                "service" => service::run(&targets, service::waits),
                "service-disturbed" => service::run(&targets, service::disturbances),
                "nginx" => behind_nginx(&targets),
                "streams" => streams::run(&targets),
                _ => behind_keepalived(&targets, case.ends_with("haproxy")),
            }
            targets.conclude();
        });
        match case {
            "streams" => lab::isolated_main_as_root(limit, body),
            _ => lab::isolated_main(limit, body),
        }
    });
}
