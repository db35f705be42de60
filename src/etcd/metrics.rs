//! Reads the local etcd's metrics. They need no credential, so the agent holds none of etcd's.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use http_body_util::BodyExt;
use tokio::time::timeout;

use crate::api::{Failure, plain_stream};

const PORT: u16 = 2381;
const TIMEOUT: Duration = Duration::from_secs(2);
/// The lines that matter are far shorter.
const LONGEST_LINE: usize = 256;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Metrics {
    pub id: u64,
    pub role: Role,
    pub has_leader: bool,
    /// Every other member since this etcd started, also those that have been removed.
    pub others: BTreeMap<u64, Other>,
    /// The address at which it answered.
    pub host: Option<IpAddr>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Follower,
    Leader,
    Learner,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Other {
    pub is_connected: bool,
    /// How often etcd has probed it, whatever came of that.
    pub probes: u64,
}

/// `None` if no etcd serves its metrics on this host.
pub async fn read() -> Result<Option<Metrics>, Failure> {
    for host in [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()] {
        let found = timeout(TIMEOUT, scrape(host)).await??;
        if let Some(metrics) = found.filter(|metrics| metrics.id != 0) {
            return Ok(Some(metrics));
        }
    }
    Ok(None)
}

/// Line by line, since the whole answer would be a tenth of the agent's memory.
async fn scrape(host: IpAddr) -> Result<Option<Metrics>, Failure> {
    let (mut body, _driver) = match plain_stream((host, PORT).into(), "/metrics").await {
        Err(Failure::Refused | Failure::Status(..)) => return Ok(None),
        // The host may have no IPv6.
        Err(_) if host.is_ipv6() => return Ok(None),
        answer => answer?,
    };
    let mut metrics = Metrics {
        host: Some(host),
        ..Metrics::default()
    };
    let mut line = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| Failure::broken(&error))?;
        for byte in frame.into_data().unwrap_or_default() {
            if byte == b'\n' {
                metrics.take(&String::from_utf8_lossy(&line));
                line.clear();
            } else if line.len() < LONGEST_LINE {
                line.push(byte);
            }
        }
    }
    Ok(Some(metrics))
}

impl Metrics {
    /// Returns `None` for a line that says nothing of interest.
    fn take(&mut self, line: &str) -> Option<()> {
        let (series, value) = line.strip_prefix("etcd_")?.rsplit_once(' ')?;
        let (name, labels) = series.split_once('{').unwrap_or((series, ""));
        let id = |label: &str| {
            let (id, _) = labels
                .split_once(label)?
                .1
                .strip_prefix("=\"")?
                .split_once('"')?;
            u64::from_str_radix(id, 16).ok()
        };
        match (name, value) {
            ("server_id", "1") => self.id = id("server_id")?,
            ("server_is_leader", "1") => self.role = Role::Leader,
            ("server_is_learner", "1") => self.role = Role::Learner,
            ("server_has_leader", "1") => self.has_leader = true,
            ("network_active_peers", _) => {
                self.others.entry(id("Remote")?).or_default().is_connected = value == "1";
            }
            ("network_peer_round_trip_time_seconds_count", _) => {
                // Go writes a million as 1e+06.
                let count = Duration::try_from_secs_f64(value.parse().ok()?)
                    .ok()?
                    .as_secs();
                let other = self.others.entry(id("To")?).or_default();
                other.probes = other.probes.saturating_add(count);
            }
            _ => return None,
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LINES: [&str; 7] = [
        r#"etcd_network_active_peers{Local="a1",Remote="b2"} 1"#,
        r#"etcd_network_active_peers{Local="a1",Remote="c3"} 0"#,
        r#"etcd_network_peer_round_trip_time_seconds_count{To="b2"} 1.000002e+06"#,
        r#"etcd_network_peer_round_trip_time_seconds_count{To="d4"} 7"#,
        r#"etcd_server_id{server_id="a1"} 1"#,
        "etcd_server_is_leader 1",
        "etcd_server_is_learner 0",
    ];

    #[test]
    fn a_member_that_never_connected_is_known_by_its_probes() {
        let mut metrics = Metrics::default();
        for line in LINES {
            metrics.take(line);
        }
        let others = metrics.others.iter();
        let others: Vec<_> = others
            .map(|(id, one)| (*id, one.is_connected, one.probes))
            .collect();
        assert_eq!((metrics.id, metrics.role), (0xa1, Role::Leader));
        assert_eq!(
            others,
            [(0xb2, true, 1_000_002), (0xc3, false, 0), (0xd4, false, 7)]
        );
    }

    proptest! {
        #[test]
        fn a_line_that_is_not_understood_changes_nothing(line in test_inputs::text(&LINES)) {
            let mut metrics = Metrics::default();
            prop_assert!(metrics.take(&line).is_some() || metrics == Metrics::default());
        }
    }
}
