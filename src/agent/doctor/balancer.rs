//! Whether a balancer checks this member, and whether the agent can move it.

use std::net::SocketAddr;
use std::time::Duration;

use super::{Check, Problem};
use crate::agent::Parts;
use crate::agent::signal::floating::address_here;
use crate::base::kernel::{self, process::Process};
use crate::config::{Config, Handoff};
use crate::decision::{BalancerView, Snapshot};

const CHECK: Check = Check::Balancer;

/// Signs that the cluster's endpoint is an address which floats between the members.
#[derive(Clone, Copy, Default)]
pub struct Floating {
    here: Option<SocketAddr>,
    has_kube_vip: bool,
}

pub async fn floating(parts: &Parts) -> Floating {
    let may_float = parts.sole_endpoint.borrow().is_some();
    let find_kube_vip = || Process::in_this_network("kube-vip");
    Floating {
        here: address_here(parts).await.ok().flatten(),
        has_kube_vip: may_float && matches!(kernel::ask(find_kube_vip).await, Ok(Some(_))),
    }
}

/// `quiet` is the time since the last check, or since the agent started.
pub fn examine(config: &Config, now: &Snapshot, quiet: Duration, floating: Floating) -> Problem {
    let mut finding = judge(config, now, quiet, floating.has_kube_vip);
    if let Some(address) = floating.here {
        let (detail, ip) = (&finding.detail, address.ip());
        finding.detail = format!("{detail}; this member holds the floating address {ip}");
    }
    finding
}

fn judge(config: &Config, now: &Snapshot, quiet: Duration, has_kube_vip: bool) -> Problem {
    let is_unchecked = now.balancer.intervals.is_empty();
    if let Some(stuck) = now.stuck() {
        let (cause, fix) = stuck.explain(config.gate);
        return CHECK.fault(cause, fix);
    }
    let port = config.listen.port;
    let fix = format!("point the monitor at the agent's side port, {port}, and remove --gate");
    let cause = "the balancer hashes sources, is sticky, or does not redispatch";
    if now.balancer.gate_has_hurt {
        CHECK.fault(
            format!("the closed gate has refused clients, since {cause}"),
            &fix,
        )
    } else if now.balancer.gate_is_unsafe {
        CHECK.warning(
            format!(
                "every canary reaches one member, so {cause}, and the gate would refuse clients"
            ),
            &fix,
        )
    } else if is_unchecked && config.node_proxies {
        CHECK.ok("each node has a proxy, which needs no check")
    } else if is_unchecked && has_kube_vip && config.handoff == Handoff::Restart {
        CHECK.ok("kube-vip needs no check: the agent makes it give up the address before a stop")
    } else {
        checks(config, &now.balancer, quiet)
    }
}

fn checks(config: &Config, balancer: &BalancerView, quiet: Duration) -> Problem {
    let given = config.monitor().timing(None);
    let slowest = balancer.intervals.iter().max_by_key(|(_, gap)| **gap);
    let Some((source, slowest)) = slowest.filter(|(_, gap)| quiet < **gap * 3) else {
        // The gate sees nothing of a checker until it has learnt it, which takes four checks.
        let needed = given.interval * if config.gate { 8 } else { 4 };
        if quiet < needed {
            let fix = "try again once the balancer has had time for several checks";
            return CHECK.unknown("too few checks have come to tell", fix);
        }
        let quiet = format!("{} s", quiet.as_secs());
        let detail = format!("no check has been seen for {quiet}");
        return match config.tcp_listen {
            Some(_) => CHECK.unknown(detail, "a TCP check that is reset at once cannot be seen; look at the balancer's own status"),
            None if config.gate => CHECK.fault(detail, "see that a monitor checks the API port, and that --checker, if given, covers it"),
            None => CHECK.fault(detail, &format!("point the monitor at port {}, or add --gate; see that --checker, if given, covers it", config.listen.port)),
        }.measured(&quiet);
    };
    let interval = format!("{:.1} s", slowest.as_secs_f64());
    let detail = format!("{source} checks every {interval}");
    let differs = format!("{detail}, and --check-interval is {:?}", given.interval);
    let fix = "remove the --check flags, or copy the monitor's numbers to them";
    // The detection time has some slack over the checks that it counts.
    let covered = given
        .detection_time()
        .max(given.interval * given.fall * 11 / 10);
    match config.check_interval {
        Some(_) if *slowest * given.fall > covered => CHECK.fault(
            format!("{differs}, so holds end too early where a manifest sized them from it"),
            fix,
        ),
        Some(_) if *slowest < given.interval / 2 && !config.gate && !balancer.canaries_work => {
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
        examine(config, &decision.snapshot(), quiet, Floating::default())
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
