//! What keeps a marked member in its phase. It moves on when it has no blocker, and the status
//! explains the phase from the same list.

use crate::{Deferral, Snapshot, Stuck};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocker {
    /// The peers' answers, or canaries, are outstanding.
    Round,
    Peers(Deferral),
    /// The cluster's floating address is on this host.
    Address,
    /// The balancer has not had its time yet.
    Balancer,
    /// The balancer still sends new connections.
    Arrivals,
    /// Refusing the balancer might cost clients, so the gate waits for a stop.
    AwaitsStop,
    Stuck(Stuck),
    /// The connections have not been counted since the balancer let go.
    Count,
    /// `has_stop` says that a stop is coming, without which no client is disturbed.
    Connections {
        has_stop: bool,
    },
    /// The `kubernetes` Service may still send Pods here.
    Service {
        has_stop: bool,
    },
}

impl Blocker {
    /// Of several paths' blockers, the most severe is shown.
    pub(crate) fn severity(self) -> u8 {
        match self {
            Self::Stuck(_) => 3,
            Self::AwaitsStop => 2,
            Self::Arrivals => 1,
            _ => 0,
        }
    }

    /// `None` for the ordinary waits, which the status shows as a stage, a countdown or a count.
    pub(crate) fn explain(self, now: &Snapshot) -> Option<String> {
        let no_stop = |what| format!("{what}, and no stop is waiting for a handoff");
        Some(match self {
            Self::Round | Self::Balancer | Self::Count | Self::Connections { has_stop: true } => {
                return None;
            }
            Self::Peers(deferral) => format!("deferred: {}", explain_deferral(deferral, now)),
            Self::Address => "the cluster's floating address is still here".into(),
            Self::Arrivals => "new connections still arrive".into(),
            Self::AwaitsStop => "the balancer may not retry a refused client, so the gate closes only once a stop waits".into(),
            Self::Stuck(stuck) => {
                let (cause, fix) = stuck.explain(now.standing.mode.gate);
                format!("{cause}; {fix}")
            }
            Self::Connections { has_stop: false } => no_stop("connections remain"),
            Self::Service { has_stop: false } => no_stop("Pods can still reach it"),
            Self::Service { has_stop: true } => "it is leaving the kubernetes Service".into(),
        })
    }
}

fn explain_deferral(deferral: Deferral, now: &Snapshot) -> String {
    let peers = match (deferral, &now.peers) {
        (Deferral::AwaitingTurn, _) => {
            return "waiting for the balancer to drop another member whose gate closed".into();
        }
        (Deferral::Quorum, _) if now.quorum.allows_stop() => {
            return "waiting for another member to give way, for etcd's quorum".into();
        }
        (_, None) => "the peers are unknown".into(),
        (_, Some(peers)) if peers.is_empty() => "this is the only member".into(),
        (_, Some(peers)) => peers
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(", "),
    };
    if deferral == Deferral::Quorum {
        return format!("{}; {peers}", now.quorum);
    }
    let wanted = now.min_peers;
    format!("waiting for {wanted} other member(s) to be in the pool and stay; {peers}")
}
