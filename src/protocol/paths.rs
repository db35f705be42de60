//! The table of paths, as the status shows it.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::Open;
use crate::decision::{Blocker, LetGo, Means, PathView, PeerView, Pool, Retry, Role, Snapshot};

/// One way by which clients reach the member.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PathStatus {
    /// A source's address, `endpoint`, `service` or `floating-address`.
    pub path: String,
    /// False for a source that only checks, as far as was seen.
    pub brings_clients: bool,
    pub check_seconds: Option<f64>,
    /// The other members that it has.
    pub others: Vec<String>,
    /// What makes it let go.
    pub means: String,
    /// What it did when a canary was refused: `elsewhere`, `later` or `never`.
    pub retry: Option<String>,
    pub let_go: Option<Open<LetGo>>,
}

fn means(means: Means) -> &'static str {
    match means {
        Means::Check => "check",
        Means::Gate => "gate",
        Means::GateAfterService => "gate-after-service",
        Means::GateIfItRetries => "gate-if-it-retries",
        Means::Unknown => "unknown",
        Means::None(_) => "none",
    }
}

pub fn table(now: &Snapshot) -> Vec<PathStatus> {
    // An agent that does not name its paths is presumed to be in all.
    let others = |has: &dyn Fn(&[IpAddr]) -> bool| {
        let peers = now.peers.iter().flatten();
        let peers =
            peers.filter(|peer| peer.pool == Pool::In && peer.paths.as_deref().is_none_or(has));
        let name =
            |peer: &PeerView| (peer.member.clone()).unwrap_or_else(|| peer.address.to_string());
        peers.map(name).collect()
    };
    let of_source = |row: &PathView| PathStatus {
        path: row.source.to_string(),
        brings_clients: row.role != Role::Checker,
        check_seconds: row.monitor.map(|(_, interval)| interval.as_secs_f64()),
        others: others(&|paths| paths.contains(&row.source)),
        means: means(row.means).into(),
        retry: row.retry.map(|retry| match retry {
            Retry::Elsewhere => "elsewhere".into(),
            Retry::Later => "later".into(),
            Retry::Never => "never".into(),
        }),
        let_go: row.let_go.map(Into::into),
    };
    let named = |path: &str, means: &str, let_go: Option<LetGo>| PathStatus {
        path: path.into(),
        brings_clients: true,
        others: others(&|paths| path != "endpoint" || !paths.is_empty()),
        means: means.into(),
        let_go: let_go.map(Into::into),
        ..PathStatus::default()
    };
    let (paths, service) = (&now.paths, now.service);
    let mut table: Vec<_> = paths.rows.iter().map(of_source).collect();
    // The endpoint lets go when its proxy does, or else its checker.
    let behind = paths
        .rows
        .iter()
        .max_by_key(|row| row.role == Role::Endpoint);
    let of_endpoint = behind.map_or(Means::Unknown, |row| row.means);
    table.push(named("endpoint", means(of_endpoint), paths.endpoint_let_go));
    if let Some(has_policy) = service.has_policy {
        let has_left = now.orders.unlist.this_member && !service.is_listed;
        let means = if has_policy { "service-policy" } else { "none" };
        table.push(named("service", means, has_left.then_some(LetGo::Seen)));
    }
    // The member tells its peers of each source, and of the floating address while it has that.
    let mut told = now.standing.paths.iter().flatten();
    if told.any(|one| paths.rows.iter().all(|row| row.source != one.source))
        || now.blockers.contains(&Blocker::Address)
    {
        table.push(named("floating-address", "move", None));
    }
    table
}

impl fmt::Display for PathStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.path)?;
        if let Some(interval) = self.check_seconds {
            write!(f, "checks every {interval:.1} s, and ")?;
        }
        f.write_str(if self.brings_clients {
            "brings clients"
        } else {
            "has brought no client"
        })?;
        match self.others.join(", ").as_str() {
            "" => f.write_str("; it has no other member")?,
            others => write!(f, "; it also has {others}")?,
        }
        write!(f, "; means: {}", self.means)?;
        if let Some(retry) = &self.retry {
            write!(f, "; retries: {retry}")?;
        }
        (self.let_go.iter()).try_for_each(|how| write!(f, "; let go: {how}"))
    }
}
