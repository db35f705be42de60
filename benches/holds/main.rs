//! How long a stop is held, beside the time that the balancer itself needs to let go. Pods are
//! protected throughout, and the agents are told no number. Arguments pick cases.

#![allow(
    clippy::unwrap_used,
    reason = "a panic is how the lab reports a failure"
)]

mod unheld;
mod watches;

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use drainward_lab as lab;
use lab::{
    Lab, LoadBalancer, Protected, Provider, Targets, Timing, VIP, WAIT_LIMIT, wait_for, wait_until,
};

const CASES: [&str; 5] = ["haproxy", "amphora", "ovn", "watches", "unheld"];
/// The members that are drained, in turn. kube-proxy uses the last one.
const DRAINS: [usize; 3] = [0, 1, 0];

/// The longest of each, over several drains, in seconds.
#[derive(Default)]
struct Longest {
    beyond_balancer: f64,
    resume_beyond_balancer: f64,
}

fn drain_and_resume(targets: &Targets, site: &Protected, is_up: impl Fn(&str) -> bool) -> Longest {
    site.wait_whole();
    let (clients, pods) = (site.clients(&site.lab.client, &[]), site.pods(&[]));
    let mut longest = Longest::default();
    for index in DRAINS {
        let name = &site.members[index].name;
        wait_until("the whole pool", || site.names().into_iter().all(&is_up));
        let hold = site.drain(index, || is_up(name));
        assert!(!hold.released_in_pool, "{hold}");
        let seconds = [hold.length, hold.balancer_time().unwrap()].map(|time| time.as_secs_f64());
        let [whole, needed] = seconds;
        site.uncordon(index);
        let (resumed, mut admitted, mut known) = (Instant::now(), None, None);
        let (admitted, known) = wait_for("the member to be back", 2 * WAIT_LIMIT, || {
            let now = || resumed.elapsed().as_secs_f64();
            admitted = admitted.or_else(|| is_up(name).then(now));
            known = known.or_else(|| (site.agents[index].status()["pool"] == "in").then(now));
            admitted.zip(known)
        });
        println!(
            "  {hold}; {:.1} x the balancer's time. Back in {admitted:.1} s, known in {known:.1} s",
            whole / needed
        );
        longest.beyond_balancer = longest.beyond_balancer.max(whole - needed);
        longest.resume_beyond_balancer = longest.resume_beyond_balancer.max(known - admitted);
        site.wait_back(index);
    }
    targets.none_failed("the balancer's clients", &clients.finish());
    targets.none_failed("Pods", &pods.finish());
    let resume = longest.resume_beyond_balancer;
    targets.at_most("resume, less the balancer's time", resume, 2.0, " s");
    longest
}

/// With the gate, behind a TCP monitor of 2 s x 3.
fn start(provider: Provider) -> (Box<dyn LoadBalancer>, Protected) {
    let balancer = provider.start(Timing::USUAL);
    let site = Protected::start(Lab::builder().members(3).endpoint(VIP), &["--gate"]);
    for member in &site.members {
        balancer.add(&member.name, &member.host);
    }
    balancer.wait_pool(&site.names());
    site.wait_checkers();
    (balancer, site)
}

fn behind(targets: &Targets, provider: Provider) {
    let (balancer, site) = start(provider);
    let longest = drain_and_resume(targets, &site, |name| balancer.has_in_pool(name));
    targets.at_most(
        "hold, less the balancer's time",
        longest.beyond_balancer,
        3.0,
        " s",
    );
}

/// One member is drained with a few watches, and then another with thousands.
fn with_many_watches(targets: &Targets) {
    let (balancer, site) = start(Provider::Haproxy);
    site.wait_whole();
    let clients = site.clients(&site.lab.client, &[]);
    let beyond_balancer = |index: usize| {
        let hold = site.drain(index, || balancer.has_in_pool(&site.members[index].name));
        println!("  {hold}");
        hold.length.as_secs_f64() - hold.balancer_time().unwrap().as_secs_f64()
    };
    let few = beyond_balancer(1);
    site.uncordon(1);
    site.wait_back(1);
    let counts = watches::start(&site);
    let mut unready = 0;
    let many = std::thread::scope(|scope| {
        let draining = scope.spawn(|| {
            let many = beyond_balancer(0);
            counts.wait_until_all_run();
            many
        });
        while !draining.is_finished() {
            let others = site.members[1..].iter();
            unready += others.filter(|one| !one.apiserver.is_ready()).count();
            std::thread::sleep(Duration::from_millis(250));
        }
        draining.join().unwrap()
    });
    let (resumed, relists) = (counts.resumed.load(Relaxed), counts.relists.load(Relaxed));
    println!(
        "  of {} watches, {resumed} were begun again, with {relists} relists",
        watches::COUNT
    );
    assert!(
        resumed >= watches::COUNT,
        "some watches were on another member"
    );
    targets.at_most("the hold's growth", many - few, 5.0, " s");
    let failed_dials = counts.failed_dials.load(Relaxed);
    targets.judge("no watch fails to connect", failed_dials == 0);
    targets.judge("no other member turns unready", unready == 0);
    targets.none_failed("the balancer's clients", &clients.finish());
}

fn main() {
    lab::each_case(&CASES, |case| {
        lab::isolated_main(Duration::from_mins(15), || {
            let targets = &Targets::default();
            match case {
                "haproxy" => behind(targets, Provider::Haproxy),
                "amphora" => behind(targets, Provider::Amphora),
                "ovn" => behind(targets, Provider::Ovn),
                "unheld" => {
                    let (_balancer, site) = start(Provider::Haproxy);
                    unheld::compare_delays(targets, &site);
                }
                _ => with_many_watches(targets),
            }
            targets.conclude();
        });
    });
}
