//! Lets one member at a time be worked on, by a Lease.
//!
//! Those who wait time the Lease from when they last saw it change, so clocks need not agree.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use http::Method;
use serde_json::{Value, json};

use super::admin::Admin;
use super::say;
use crate::base::text::one_line;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const NAME: &str = "drainward-install";
const DURATION: Duration = Duration::from_secs(30);
const RENEWAL: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(500);
/// Long enough for the only apiserver to restart.
const API_LIMIT: Duration = Duration::from_mins(3);

#[derive(Clone)]
struct Lease {
    admin: Admin,
    node: String,
}

impl Lease {
    fn read(&self) -> Result<Option<Value>, String> {
        self.admin.get(&format!("{LEASES}/{NAME}"))
    }

    fn is_ours(&self, lease: &Value) -> bool {
        lease["spec"]["holderIdentity"] == *self.node
    }

    /// Makes it ours, unless it has changed since it was `found`.
    fn write(&self, found: Option<&Value>) -> Result<bool, String> {
        let version = found.map(|lease| &lease["metadata"]["resourceVersion"]);
        let lease = json!({
            "metadata": {"name": NAME, "resourceVersion": version},
            "spec": {
                "holderIdentity": self.node,
                "leaseDurationSeconds": DURATION.as_secs(),
                "renewTime": format!("{:.6}", jiff::Timestamp::now()),
            },
        });
        let written = match found {
            Some(_) => self
                .admin
                .send(&Method::PATCH, &format!("{LEASES}/{NAME}"), &lease),
            None => self.admin.send(&Method::POST, LEASES, &lease),
        };
        written.map(|lease| lease.is_some())
    }
}

/// Dropping it ends this node's turn, also one that an earlier run has left.
pub struct Turn {
    lease: Lease,
    renewer: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Turn {
    pub fn new(admin: Admin, node: String) -> Self {
        Self {
            lease: Lease { admin, node },
            renewer: None,
        }
    }

    /// Returns when it is this node's turn. Call it before each step that needs the turn, since
    /// another node takes a Lease that could not be renewed.
    pub fn take(&mut self) -> Result<(), String> {
        let (mut seen, mut answered) = (None::<(Value, Instant)>, Instant::now());
        loop {
            match self.attempt(&mut seen) {
                Ok(true) => break,
                Ok(false) => answered = Instant::now(),
                Err(problem) if answered.elapsed() > API_LIMIT => {
                    return Err(format!(
                        "cannot take a turn by the Lease kube-system/{NAME}: {problem}; \
                         see that the API works with admin.conf"
                    ));
                }
                // Its holder could not renew it either.
                Err(_) => seen
                    .iter_mut()
                    .for_each(|(_, since)| *since = Instant::now()),
            }
            thread::sleep(POLL);
        }
        if self.renewer.is_none() {
            let (lease, (stop, stopped)) = (self.lease.clone(), mpsc::channel());
            let renewer = thread::Builder::new().spawn(move || {
                while stopped.recv_timeout(RENEWAL) == Err(RecvTimeoutError::Timeout) {
                    let found = lease.read().ok().flatten();
                    if found.as_ref().is_some_and(|found| lease.is_ours(found)) {
                        let _ = lease.write(found.as_ref());
                    }
                }
            });
            self.renewer = Some((stop, renewer.map_err(|error| error.to_string())?));
        }
        Ok(())
    }

    fn attempt(&self, seen: &mut Option<(Value, Instant)>) -> Result<bool, String> {
        let found = self.lease.read()?;
        if let Some(theirs) = found.as_ref().filter(|found| !self.lease.is_ours(found)) {
            let (spec, last) = (&theirs["spec"], seen.take());
            let holder = &spec["holderIdentity"];
            if last
                .as_ref()
                .is_none_or(|(last, _)| last["holderIdentity"] != *holder)
            {
                let holder = one_line(holder.as_str().unwrap_or("another member"));
                say(&format!("  waiting for {holder} to finish its turn"));
            }
            let unchanged = last.filter(|(last, _)| last == spec);
            let (_, since) = seen.insert(unchanged.unwrap_or((spec.clone(), Instant::now())));
            if since.elapsed() < DURATION {
                return Ok(false);
            }
        }
        self.lease.write(found.as_ref())
    }
}

impl Drop for Turn {
    /// If this fails, the Lease runs out.
    fn drop(&mut self) {
        if let Some((stop, renewer)) = self.renewer.take() {
            drop(stop);
            let _ = renewer.join();
        }
        let lease = &self.lease;
        if let Some(ours) = lease
            .read()
            .ok()
            .flatten()
            .filter(|found| lease.is_ours(found))
        {
            let options =
                json!({"preconditions": {"resourceVersion": ours["metadata"]["resourceVersion"]}});
            let _ = (lease.admin).send(&Method::DELETE, &format!("{LEASES}/{NAME}"), &options);
        }
    }
}
