//! What must outlive the agent. This is the body of the state file, so a change here is a change of
//! that format. The groups are flattened there.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::ops::Not;

use serde::{Deserialize, Serialize};

use crate::{Cause, Drain, Known, LastAgent, Phase, Prestop, Seen};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Memory {
    pub node: Seen,
    pub pod: Seen,
    pub command: Option<Drain>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prestop: Option<Prestop>,
    /// logind has announced a shutdown.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub logind: bool,
    #[serde(flatten)]
    pub withdrawal: StoredWithdrawal,
    #[serde(flatten)]
    pub health: StoredHealth,
    #[serde(flatten)]
    pub restarts: StoredRestarts,
    /// `None` until the peers are known.
    pub peers: Option<BTreeMap<SocketAddr, LastAgent>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<Known>,
    /// The sources among them that check the API port. It is read only if there are no `paths`.
    pub checkers: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check_interval_ms: Option<u32>,
    /// This member or a peer has lately shed its clients.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub shed_lately: bool,
    /// The cluster had the Service policy when it was last asked.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub service_policy: bool,
    /// When each annotation's hold expires, in seconds since the epoch. The decision has no
    /// clock, so the agent's loop fills this in.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub deadlines: BTreeMap<String, i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StoredWithdrawal {
    /// The phase, if the member has really withdrawn.
    pub withdrawn: Option<Phase>,
    /// A hold let its stop go ahead, so the member must not return, and nobody may count on it.
    pub released: bool,
    /// The balancer was seen to let go, not just assumed to.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub let_go_seen: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StoredHealth {
    pub ready: bool,
    /// The apiserver has been ready since the host started, and is not now.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub unready: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StoredRestarts {
    /// The apiserver has had its one SIGTERM.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub signalled: bool,
    /// A kubelet still remembers the handoff's last restart of the apiserver.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub restarted_lately: bool,
}

impl Memory {
    pub fn host_is_stopping(&self) -> bool {
        let mut marks = self.node.content.marks.iter();
        self.logind || marks.any(|mark| mark.cause == Cause::HostShutdown)
    }

    /// Drops what a reboot ends.
    pub fn after_reboot(&mut self) {
        (self.health, self.prestop, self.logind) = (StoredHealth::default(), None, false);
        self.restarts.restarted_lately = false;
        (self.node.content.marks).retain(|mark| mark.cause != Cause::HostShutdown);
    }
}
