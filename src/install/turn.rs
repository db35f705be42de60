//! Lets one member at a time be worked on, by a Lease.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use http::Method;
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::json;

use super::admin::Admin;
use super::say;
use crate::api::Candidate;
use crate::base::text::one_line;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const NAME: &str = "drainward-install";
const SECONDS: u16 = 30;
const RENEWAL: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(500);
/// Long enough for the only apiserver to restart.
const API_LIMIT: Duration = Duration::from_mins(3);
/// Longer than all the steps of one member may take.
const TURN_LIMIT: Duration = Duration::from_mins(30);

fn read(admin: &Admin) -> Result<Option<Lease>, String> {
    let found = admin.get(&format!("{LEASES}/{NAME}"))?;
    serde_json::from_value(found.into()).map_err(|error| error.to_string())
}

/// Returns false if another node wrote first.
fn write(admin: &Admin, lease: &Lease) -> Result<bool, String> {
    let written = match lease.metadata.resource_version {
        Some(_) => admin.send(&Method::PUT, &format!("{LEASES}/{NAME}"), &json!(lease)),
        None => admin.send(&Method::POST, LEASES, &json!(lease)),
    };
    written.map(|lease| lease.is_some())
}

/// Dropping it ends this node's turn, also one that an earlier run has left.
pub struct Turn {
    admin: Admin,
    candidate: Candidate,
    renewer: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Turn {
    pub fn new(admin: Admin, node: String) -> Self {
        Self {
            admin,
            candidate: Candidate::new(NAME.into(), node, SECONDS),
            renewer: None,
        }
    }

    /// Returns when it is this node's turn. Call it before each step that needs the turn, since
    /// another node takes a Lease that could not be renewed.
    pub fn take(&mut self) -> Result<(), String> {
        let (mut awaited, mut answered) = (None::<(String, Instant)>, Instant::now());
        loop {
            if let Some((holder, _)) = awaited.take_if(|(_, since)| since.elapsed() > TURN_LIMIT) {
                return Err(format!(
                    "{holder} has had its turn for 30 minutes; see what its `drainward install` waits for"
                ));
            }
            match self.attempt(&mut awaited) {
                Ok(true) => break,
                Ok(false) => answered = Instant::now(),
                Err(problem) if answered.elapsed() > API_LIMIT => {
                    return Err(format!(
                        "cannot take a turn by the Lease kube-system/{NAME}: {problem}; \
                         see that the API works with admin.conf"
                    ));
                }
                // Its holder could not renew it either.
                Err(_) => self.candidate.restart_wait(),
            }
            thread::sleep(POLL);
        }
        if self.renewer.is_none() {
            let (admin, mut candidate) = (self.admin.clone(), self.candidate.clone());
            let (stop, stopped) = mpsc::channel();
            let renewer = thread::Builder::new().spawn(move || {
                while stopped.recv_timeout(RENEWAL) == Err(RecvTimeoutError::Timeout) {
                    if let Ok(Some(found)) = read(&admin)
                        && candidate.holds(&found)
                        && let Ok(renewed) = candidate.claim(Some(found), Instant::now())
                    {
                        let _ = write(&admin, &renewed);
                    }
                }
            });
            self.renewer = Some((stop, renewer.map_err(|error| error.to_string())?));
        }
        Ok(())
    }

    /// `awaited` is the holder that the user was last told of, and since when.
    fn attempt(&mut self, awaited: &mut Option<(String, Instant)>) -> Result<bool, String> {
        match self.candidate.claim(read(&self.admin)?, Instant::now()) {
            Ok(lease) => write(&self.admin, &lease),
            Err(holder) => {
                let holder = one_line(&holder);
                if awaited.as_ref().is_none_or(|(known, _)| *known != holder) {
                    say(&format!("  waiting for {holder} to finish its turn"));
                    *awaited = Some((holder, Instant::now()));
                }
                Ok(false)
            }
        }
    }
}

impl Drop for Turn {
    /// If this fails, the Lease runs out.
    fn drop(&mut self) {
        if let Some((stop, renewer)) = self.renewer.take() {
            drop(stop);
            let _ = renewer.join();
        }
        if let Ok(Some(found)) = read(&self.admin)
            && self.candidate.holds(&found)
        {
            let version = found.metadata.resource_version;
            let options = json!({"preconditions": {"resourceVersion": version}});
            let _ = (self.admin).send(&Method::DELETE, &format!("{LEASES}/{NAME}"), &options);
        }
    }
}
