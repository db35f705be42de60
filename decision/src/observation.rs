//! Everything that the decision can be told. Each is a fact; none is a judgement.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use crate::{
    Answer, Component, Drain, Etcd, Evidence, Files, HoldKind, Inspection, LeaderReport, Leave,
    Object, Probe, Reading, Reset, Roster, Target,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash, strum::EnumDiscriminants)]
#[strum_discriminants(name(ObservationKind))]
#[strum_discriminants(derive(PartialOrd, Ord, Hash, strum::VariantArray))]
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
    /// `drainward resume`. With `force`, marks that the API cannot confirm are dropped too.
    Resume {
        force: bool,
    },
    /// The local apiserver belongs to another cluster than the stored state does.
    AnotherCluster,
    /// The agent is a sidecar, and its Pod is stopping.
    Sigterm,
    /// Another process than the one whose preStop hook ran has the API port.
    NewApiserver,
    /// Whether logind is preparing for a shutdown.
    Logind(bool),
    Balancer(Evidence),
    /// The result of [`crate::Count`], or `None` if the count failed.
    Connections(Option<usize>),
    /// The result of [`crate::ProcessOrder::Inspect`], or why the process cannot be signalled.
    Inspected(Result<Inspection, String>),
    /// The result of [`crate::ProcessOrder::Signal`].
    Signalled(Target, Result<(), String>),
    /// The result of a [`crate::LeaderOrder`].
    Leader(Component, LeaderReport),
    /// This order found connections, and the first is about to be reset.
    Resetting(Reset),
    /// This order was carried out to its end, or cannot be.
    ResetEnded(Reset),
    /// Whether the cluster has the Service policy.
    ServicePolicy(bool),
    /// Whether this member may remove itself from the Service, and if so, when that costs least.
    RightToLeave(Option<Leave>),
    /// It has just done so, as [`crate::Unlist::leaves`] orders.
    LeftService,
    /// The cluster's endpoint, if it floats between the members and is on this host now.
    HoldsAddress(Option<SocketAddr>),
    Roster(Roster),
    Etcd(Etcd),
    /// The peers whose apiservers were just verified, over TLS, to be ready.
    WellPeers(BTreeSet<SocketAddr>),
    /// `round` is the snapshot's at the moment of asking.
    Answer {
        peer: SocketAddr,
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
    /// The agent was frozen for this long. Send this in place of [`crate::Decision::advance`].
    Stalled(Duration),
}
