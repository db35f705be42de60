//! Whether a drain can work: each path must have a way to let go, and another member to go to.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::{Check, Problem};
use crate::agent::Parts;
use crate::agent::signal::connections::own_addresses;
use crate::agent::signal::floating::address_here;
use crate::agent::signal::kube_vip;
use crate::base::kernel;
use crate::config::{Config, Handoff};
use crate::decision::{Means, PathView, PathsView, PeerView, Pool, Role, Snapshot, Stuck};
use crate::protocol::problem::APPLY_CLUSTER_OBJECTS;

const CHECK: Check = Check::Balancer;

/// Signs that the cluster's endpoint is an address which floats between the members.
#[derive(Default)]
pub struct Floating {
    here: Option<SocketAddr>,
    /// `None` with no kube-vip, and otherwise whether a signal would move its address.
    kube_vip: Option<io::Result<()>>,
    /// The endpoint that was found is only this member's own address.
    is_this_member: bool,
    /// This host's addresses, from which its own proxy would come.
    own: Vec<IpAddr>,
}

pub async fn floating(parts: &Parts) -> Floating {
    let endpoint = parts.sole_endpoint.borrow().map(|address| address.ip());
    let kube_vip = kube_vip::find(parts).await.transpose();
    Floating {
        own: kernel::ask(own_addresses).await.unwrap_or_default(),
        here: address_here(parts).await.ok().flatten(),
        kube_vip: endpoint.and(kube_vip).map(|found| found.map(drop)),
        is_this_member: endpoint
            .is_some_and(|ip| ip.is_loopback() || Some(ip) == parts.local.advertised()),
    }
}

/// `quiet` is the time since the last check, or since the agent started.
pub fn examine(config: &Config, now: &Snapshot, quiet: Duration, floating: &Floating) -> Problem {
    let mut finding = judge(config, now, quiet, floating);
    if let Some(address) = floating.here {
        let (detail, ip) = (&finding.detail, address.ip());
        finding.detail = format!("{detail}; this member holds the floating address {ip}");
    }
    finding
}

fn judge(config: &Config, now: &Snapshot, quiet: Duration, floating: &Floating) -> Problem {
    let paths = &now.paths;
    // The gate sees nothing of a checker until it has learnt it, which takes four checks.
    let patience = config.monitor().timing(None).interval * if config.gate { 8 } else { 4 };
    // A stranger's pace says nothing of the balancer's.
    let checkers = paths.rows.iter().filter_map(|path| {
        let is_balancers = path.role == Role::Endpoint || config.names_checker(path.source);
        Some((is_balancers, path.monitor?.1, path.source))
    });
    let slowest = checkers.max().filter(|(_, gap, _)| quiet < *gap * 3);
    let mut proxies = paths.rows.iter().filter(|path| path.role == Role::Endpoint);
    let is_here = |path: &PathView| floating.own.contains(&path.source);
    let no_means = |path: &PathView| match path.means {
        Means::GateIfItRetries if is_here(path) && quiet >= patience => Some(Stuck::OnAMember),
        // With no check at all, the finding below says more.
        Means::None(Stuck::NotChecked) if slowest.is_none() => None,
        Means::None(stuck) => Some(stuck),
        _ => None,
    };
    let goes_on = |path: &&PathView| {
        matches!(path.means, Means::Gate | Means::GateIfItRetries)
            && !is_here(path)
            && paths.canaries_work
    };
    let on_a_node = paths
        .rows
        .iter()
        .find(|path| path.means == Means::GateAfterService);

    if let Some(stuck) = now.stuck() {
        let (cause, fix) = stuck.explain(config.gate);
        CHECK.fault(cause, fix)
    } else if let Some((source, stuck)) =
        (proxies.clone()).find_map(|path| Some((path.source, no_means(path)?)))
    {
        let (cause, fix) = stuck.explain(config.gate);
        CHECK.fault(
            format!(
                "a drain would not end, since at {source} {}",
                cause.replace("still sends", "would still send")
            ),
            fix,
        )
    } else if let Some(source) = has_no_other_member(now) {
        let detail = format!(
            "{source} brings clients, and has no other member, so a drain would be deferred"
        );
        CHECK.fault(detail, "add the other members to that balancer's pool")
    } else if let Some(path) = on_a_node.filter(|_| now.service.has_policy == Some(false)) {
        let detail = format!(
            "{} checks from a Node, which the gate can refuse only with the Service policy",
            path.source
        );
        CHECK
            .fault(detail, APPLY_CLUSTER_OBJECTS)
            .caused_by(Check::Service)
    } else if let Some((_, interval, source)) = slowest {
        checks(config, paths, source, interval)
    } else if config.node_proxies {
        CHECK.ok("each node has a proxy, which needs no check")
    } else if let Some(found) =
        (floating.kube_vip.as_ref()).filter(|_| config.handoff == Handoff::Restart)
    {
        match found {
            Err(why) => CHECK.fault(format!("cannot signal kube-vip: {why}"), "see kube-vip in docs/balancers.md"),
            Ok(()) if floating.is_this_member => CHECK.warning("the cluster's endpoint seems to be this member, so kube-vip's address is not moved", "set --endpoint to the floating address"),
            Ok(()) => CHECK.ok("kube-vip needs no check: the agent makes it give up the address before a stop"),
        }
    } else if let Some(path) = proxies.find(goes_on) {
        CHECK.ok(format!(
            "{} needs no check if it sends a refused client to another member, as nginx does",
            path.source
        ))
    } else if quiet < patience {
        let fix = "try again once the balancer has had time for several checks";
        CHECK.unknown("too few checks have come to tell", fix)
    } else {
        let quiet = format!("{} s", quiet.as_secs());
        let detail = format!("no check has been seen for {quiet}");
        match config.tcp_listen {
            Some(_) => CHECK.unknown(detail, "a TCP check that is reset at once cannot be seen; look at the balancer's own status"),
            None if config.gate => CHECK.fault(detail, "see that a monitor checks the API port, and that --checker, if given, covers it; if the balancer makes no checks, let the members reach the cluster's endpoint"),
            None => CHECK.fault(detail, &format!("point the monitor at port {}, or add --gate; see that --checker, if given, covers it", config.listen.port)),
        }.measured(&quiet)
    }
}

/// A path that brings clients, and that every other member says it is not in.
fn has_no_other_member(now: &Snapshot) -> Option<IpAddr> {
    let peers = (now.peers.as_ref()).filter(|peers| !peers.is_empty() && now.min_peers > 0)?;
    let is_alone = |path: &&PathView| {
        // The endpoint's only proxy may reach another member from another address.
        let may_be_aliased = path.role == Role::Endpoint && now.paths.proxies().count() == 1;
        let lacks = |theirs: &Vec<IpAddr>| {
            !theirs.contains(&path.source) && (theirs.is_empty() || !may_be_aliased)
        };
        let is_missing =
            |peer: &PeerView| peer.pool == Pool::In && peer.paths.as_ref().is_some_and(lacks);
        path.role != Role::Checker
            && path.monitor.is_some()
            && !path.is_node
            && !path.source.is_loopback()
            && peers.iter().all(is_missing)
    };
    now.paths.rows.iter().find(is_alone).map(|path| path.source)
}

fn checks(config: &Config, balancer: &PathsView, source: IpAddr, slowest: Duration) -> Problem {
    let given = config.monitor().timing(None);
    let interval = format!("{:.1} s", slowest.as_secs_f64());
    let detail = format!("{source} checks every {interval}");
    let differs = format!("{detail}, and --check-interval is {:?}", given.interval);
    let fix = "remove the --check flags, or copy the monitor's numbers to them";
    // The detection time has some slack over the checks that it counts.
    let covered = given
        .detection_time()
        .max(given.interval * given.fall * 11 / 10);
    match config.check_interval {
        Some(_) if slowest * given.fall > covered => CHECK.fault(
            format!("{differs}, so holds end too early where a manifest sized them from it"),
            fix,
        ),
        Some(_) if slowest < given.interval / 2 && !config.gate && !balancer.canaries_work => {
            CHECK.warning(format!("{differs}, so holds are longer than need be"), fix)
        }
        _ if !balancer.canaries_work => CHECK.ok(format!(
            "{detail}; no canary gets through, so a drain will be assumed, not seen"
        )),
        _ => CHECK.ok(detail),
    }
    .measured(&interval)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Span;
    use crate::decision::{
        self, CheckKind, Decision, Evidence, Files, Memory, Observation, Policy,
    };
    use crate::protocol::Open;
    use crate::protocol::problem::Level;

    fn level(config: &Config, gap: u64, checks: u32, after: u64) -> Open<Level> {
        finding(config, gap, checks, after).level
    }

    /// The finding `after` seconds from the first of `checks` checks, `gap` milliseconds apart.
    fn finding(config: &Config, gap: u64, checks: u32, after: u64) -> Problem {
        let mut decision = Decision::new(
            Policy::default(),
            Memory::default(),
            Files::default(),
            false,
        );
        let gap = Duration::from_millis(gap);
        for number in 0..checks {
            decision.advance(gap * number.min(1));
            let check = decision::Check {
                source: [192, 0, 2, 1].into(),
                kind: CheckKind::Answered("http"),
                age: Duration::ZERO,
                reported: None,
            };
            decision.observe(Observation::Balancer(Evidence::Check(check)));
        }
        let quiet = Duration::from_secs(after).saturating_sub(gap * checks.saturating_sub(1));
        decision.advance(quiet);
        examine(config, &decision.snapshot(), quiet, &Floating::default())
    }

    #[test]
    fn a_given_interval_is_a_fault_once_its_detection_time_does_not_cover_the_real_one() {
        let config = Config {
            check_interval: Some(Span(Duration::from_secs(10))),
            ..Config::default()
        };
        let level = |gap, checks, after| level(&config, gap, checks, after);
        assert_eq!(level(10_000, 4, 31), Level::Ok);
        assert_eq!(level(11_600, 4, 35), Level::Ok);
        assert_eq!(level(11_700, 4, 36), Level::Fault);
        assert_eq!(level(2_000, 4, 7), Level::Warning);
        assert_eq!(level(10_000, 2, 11), Level::Unknown);
        assert_eq!(level(10_000, 0, 41), Level::Fault);
        assert_eq!(level(10_000, 4, 71), Level::Fault, "it has stopped");
    }

    #[test]
    fn a_longer_silence_or_a_wobbling_interval_is_the_same_problem() {
        let config = Config {
            check_interval: Some(Span(Duration::from_secs(10))),
            ..Config::default()
        };
        for pair in [
            [(0, 0, 59), (0, 0, 359)],
            [(20_000, 4, 61), (20_300, 4, 62)],
        ] {
            let mut pair = pair.map(|(gap, checks, after)| finding(&config, gap, checks, after));
            assert_ne!(pair[0].detail, pair[1].detail);
            pair.iter_mut().for_each(Problem::forget_measurement);
            assert_eq!(pair[0], pair[1]);
        }
    }

    #[test]
    fn proxies_on_the_nodes_need_no_check() {
        for (node_proxies, wanted) in [(false, Level::Fault), (true, Level::Ok)] {
            let config = Config {
                node_proxies,
                ..Config::default()
            };
            assert_eq!(level(&config, 0, 0, 100), wanted);
        }
    }

    #[test]
    fn with_no_interval_given_any_is_right() {
        for (gap, after) in [(2_000, 7), (25_300, 77)] {
            assert_eq!(level(&Config::default(), gap, 4, after), Level::Ok);
        }
    }
}
