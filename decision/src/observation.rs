//! Everything that the decision can be told.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Answer, Drain, Evidence, Files, HoldKind, Object, Probe, Reading, Roster};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Observation {
    /// The local /readyz was probed.
    Probe {
        probe: Probe,
        took: Duration,
    },
    Read(Object, Reading),
    /// The object cannot be read at present.
    Blind(Object),
    Files(Files),
    Drain(Drain),
    /// `drainward resume`. With `force`, also drop all that is only remembered.
    Resume {
        force: bool,
    },
    /// The agent is a sidecar, and its Pod is stopping.
    Sigterm,
    /// Another process than the one whose preStop hook ran has the API port.
    NewApiserver,
    /// Whether logind is preparing for a shutdown.
    Logind(bool),
    Balancer(Evidence),
    /// How many of the clients' connections remain.
    Connections(usize),
    /// The apiserver is about to get its one SIGTERM.
    Signalling,
    /// The apiserver cannot be restarted, so its connections are reset instead.
    CannotRestart,
    /// Whether the cluster has the Service policy.
    ServicePolicy(bool),
    /// Whether this host has the cluster's endpoint, as an address that floats between the members.
    HoldsAddress(bool),
    /// The other members, or `None` when they cannot be found out.
    Roster(Option<Roster>),
    /// The list of members that was in use turned out not to be one.
    RosterVoid,
    /// Whether the Endpoints of the `kubernetes` Service list this member.
    Listed(bool),
    /// The peers whose apiservers were just verified to be ready.
    WellPeers(BTreeSet<String>),
    /// The member is sick, and the first of its connections is about to be reset.
    Shedding,
    /// `round` is the snapshot's at the moment of asking.
    Answer {
        peer: String,
        round: u64,
        answer: Answer,
    },
    HoldOpened {
        id: String,
        limit: Duration,
        kind: HoldKind,
    },
    HoldClosed {
        id: String,
    },
    /// The gate's lease ran out while it should have been closed.
    GateLapsed,
    /// The closed gate let some checks through, and is whole again.
    GateLeaked,
    /// The agent did not run for a while, so the balancer may have dropped the member.
    Stalled,
}
