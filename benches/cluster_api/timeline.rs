//! Prints each change of the Machines, the condition, the pool and the Service, and remembers it.

use std::collections::BTreeMap;
use std::sync::Mutex;

use jiff::Timestamp;
use serde_json::Value;

use crate::lab::cluster_api::note;
use crate::site::{self, Site};

pub const HOLD: &str = "hold";
pub const HOOK: &str = "hook";
pub const POOL: &str = "pool";

/// Whose it is, and what.
type Subject = (String, &'static str);

pub struct Change {
    pub time: Timestamp,
    pub subject: Subject,
    /// Empty if it has ended.
    pub value: String,
}

#[derive(Default)]
pub struct Timeline {
    latest: Mutex<BTreeMap<Subject, String>>,
    changes: Mutex<Vec<Change>>,
}

impl Timeline {
    pub fn look_at_management(&self, site: &Site) {
        let machines = site.members();
        let known: Vec<_> = self.latest.lock().unwrap().keys().cloned().collect();
        for (name, what) in known.iter().filter(|(name, _)| !name.is_empty()) {
            if machines.iter().all(|machine| site::name(machine) != *name) {
                self.set(name, what, "");
            }
        }
        for machine in &machines {
            let (name, hook) = (site::name(machine), site::hook(machine));
            let hold = machine["metadata"]["annotations"].get("drainward.io/hold");
            let deleting = site::condition(machine, "Deleting").filter(|c| c["status"] == "True");
            let step = deleting.and_then(|deleting| deleting["reason"].as_str());
            self.set(&name, "deletion", step.unwrap_or_default());
            self.set(&name, HOOK, hook.unwrap_or_default());
            self.set(&name, HOLD, hold.and(hook).map_or("", |_| "held"));
        }
        let describe = |c: Value| format!("{} {} {}", c["status"], c["reason"], c["message"]);
        self.set(
            "",
            site::CONDITION,
            &site.protection().map(describe).unwrap_or_default(),
        );
        self.set("", POOL, &site.pool().join(" "));
    }

    pub fn look_at_service(&self, site: &Site) {
        let path = "/api/v1/namespaces/default/endpoints/kubernetes";
        if let Some(endpoints) = site.try_workload(path) {
            let addresses = site::items(&endpoints["subsets"][0]["addresses"]);
            let addresses: Vec<_> = addresses.iter().filter_map(|a| a["ip"].as_str()).collect();
            self.set("", "Service", &addresses.join(" "));
        }
    }

    fn set(&self, whose: &str, what: &'static str, value: &str) {
        let subject = (whose.to_owned(), what);
        let before = (self.latest.lock().unwrap()).insert(subject.clone(), value.to_owned());
        if before.unwrap_or_default() != value {
            let shown = if value.is_empty() { "none" } else { value };
            note(format!("{whose} {what}: {shown}").trim_start());
            let (time, value) = (Timestamp::now(), value.to_owned());
            self.changes.lock().unwrap().push(Change {
                time,
                subject,
                value,
            });
        }
    }

    /// Whether something of this kind has changed to such a value since that time.
    pub fn has_seen(&self, since: Timestamp, what: &str, is_such: impl Fn(&str) -> bool) -> bool {
        let changes = self.changes.lock().unwrap();
        let mut changes = changes.iter().filter(|change| change.time > since);
        changes.any(|change| change.subject.1 == what && is_such(&change.value))
    }

    /// For how many seconds a Machine has been held. One too short to be seen counts as 0.
    pub fn held_for(&self, machine: &str) -> f64 {
        let (changes, subject) = (self.changes.lock().unwrap(), (machine.to_owned(), HOLD));
        let mut times = changes
            .iter()
            .filter(|c| c.subject == subject)
            .map(|c| c.time);
        let (Some(began), ended) = (times.next(), times.next()) else {
            return 0.0;
        };
        let ended = ended.unwrap_or_else(Timestamp::now);
        ended.duration_since(began).as_secs_f64()
    }
}
