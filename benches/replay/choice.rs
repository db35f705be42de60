//! Which worlds are replayed. The rule reads only a world's description, and runs nothing.

use drainward_simulation::{Action, Algorithm, Balancer, Forwarding, Place, Time, World};

use crate::WARM_UP;

/// With every hold running to its deadline.
const LONGEST: Time = 130_000;
/// So that the warm-up has several checks.
const SLOWEST_MONITOR: Time = 2000;
/// The lab's HAProxy takes 450 connections.
const MOST_WATCHES: usize = 300;

pub fn can_be_played(world: &World) -> bool {
    let service = world.service;
    // The stand-ins have no Service policy, kube-proxy or floating address.
    !(service.has_policy || service.pods.exist() || world.floating.is_some())
        && world.balancers.iter().any(|one| one.clients.exist())
        && world.balancers.iter().all(is_plain_haproxy)
        && world.history.iter().all(|(_, one)| can_be_done(*one))
        && longest(world) <= LONGEST
}

fn is_plain_haproxy(balancer: &Balancer) -> bool {
    matches!(balancer.forwarding, Forwarding::Haproxy { .. })
        && balancer.algorithm != Algorithm::Random
        && balancer.place != Place::Members
        && balancer.certificate_of.is_none()
        && balancer.monitor.interval <= SLOWEST_MONITOR
        && balancer.clients.slow.is_none()
        && balancer.clients.streams == 0
        && balancer.clients.watches <= MOST_WATCHES
}

fn can_be_done(action: Action) -> bool {
    #[expect(clippy::enum_glob_use, reason = "it names most variants")]
    use Action::*;
    matches!(
        action,
        Cordon(_)
            | Uncordon(_)
            | Replace(_)
            | ChangeManifest(_)
            | Drain(..)
            | Resume(_)
            | AwaitStops
            | Crash(_)
            | FailReadyz(..)
            | FailEveryReadyz(_)
            | PowerOff(_)
            | PowerOn(_)
            | KillAgent(_)
            | StartAgent(_)
            | Sever(..)
            | Reload
            | FailOver
            | SetCheck { .. }
            | MoveSource { .. }
            | Reach(_)
    )
}

fn longest(world: &World) -> Time {
    let agents = world.agents.unwrap();
    let length = |(wait, action): &(Time, Action)| match action {
        Action::Replace(_) => wait + agents.guard_limit,
        Action::ChangeManifest(_) => wait + agents.hook_limit,
        Action::Drain(_, seconds) => wait + seconds * 1000,
        _ => *wait,
    };
    WARM_UP + world.history.iter().map(length).sum::<Time>() + world.aftermath()
}
