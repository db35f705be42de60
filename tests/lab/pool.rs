//! The pool's history, from HAProxy's own log and counters. Polling could miss a short gap.

use super::Balancer;

pub struct PoolRecorder<'a> {
    balancer: &'a Balancer,
    backend: String,
    log_offset: usize,
    size: usize,
    emptied: u64,
}

#[derive(Debug)]
pub struct PoolRecord {
    /// How often the pool was left with no server, counting once if it began that way.
    pub emptied: u64,
    /// The fewest servers that it had.
    pub smallest: usize,
    pub changes: Vec<PoolChange>,
}

#[derive(Debug)]
pub struct PoolChange {
    pub server: String,
    /// HAProxy's words, such as "is UP", "is DOWN" or "enters drain state".
    pub what: String,
    /// The servers in the pool afterwards, backups included.
    pub size: usize,
}

impl<'a> PoolRecorder<'a> {
    pub(super) fn start(balancer: &'a Balancer) -> Self {
        // The size is read last, so that a change in between is seen twice rather than never.
        let log_offset = balancer.log().len();
        let backend = balancer.server("BACKEND");
        Self {
            balancer,
            backend: backend["pxname"].clone(),
            log_offset,
            emptied: backend["chkdown"].parse().unwrap(),
            size: balancer.pool().len(),
        }
    }

    /// What has happened so far.
    pub fn read(&self) -> PoolRecord {
        let emptied: u64 = self.balancer.server("BACKEND")["chkdown"].parse().unwrap();
        let log = self.balancer.log();
        let lines = log[self.log_offset..].lines();
        let changes: Vec<_> = lines.filter_map(|line| self.parse(line)).collect();
        let sizes = changes.iter().map(|change| change.size);
        PoolRecord {
            emptied: emptied - self.emptied + u64::from(self.size == 0),
            smallest: sizes.fold(self.size, usize::min),
            changes,
        }
    }

    #[track_caller]
    pub fn assert_never_empty(&self) {
        let record = self.read();
        assert!(
            record.emptied == 0 && record.smallest > 0,
            "the pool was empty: {record:#?}"
        );
    }

    /// Reads `[WARNING] ... Server api/cp1 is DOWN, ... 2 active and 0 backup servers left. ...`.
    /// That is from standard error. With `log stdout` HAProxy stops appending to the file, so after
    /// a reload it would overwrite the old lines.
    fn parse(&self, line: &str) -> Option<PoolChange> {
        let (_, rest) = line.split_once(&format!("Server {}/", self.backend))?;
        let (server, rest) = rest.split_once(' ')?;
        let (before, after) = rest.split_once(" active and ")?;
        let active: usize = before.rsplit(' ').next()?.parse().unwrap();
        let backups: usize = after.split(' ').next()?.parse().unwrap();
        Some(PoolChange {
            server: server.to_owned(),
            what: rest.split([',', '.']).next()?.to_owned(),
            size: active + backups,
        })
    }
}
