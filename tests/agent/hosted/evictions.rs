//! Holding ordinary deletes and evictions, with the real disruption controller.

use serde_json::{Value, json};

use super::webhook::{Rig, path};
use crate::lab::http::Answer;
use crate::lab::{self, wait_until};
use crate::support::assert_has;

const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

fn evict(rig: &Rig, pod: &str, options: &Value) -> Answer {
    let eviction = json!({
        "apiVersion": "policy/v1", "kind": "Eviction",
        "metadata": {"name": pod}, "deleteOptions": options,
    });
    let path = format!("{}/eviction", path(pod));
    rig.lab.api.try_request("POST", &path, &eviction).unwrap()
}

fn is_terminating(rig: &Rig, pod: &str) -> bool {
    rig.metadata(pod)["deletionTimestamp"].is_string()
}

#[test]
fn ordinary_deletions_are_held_only_on_request_and_within_their_budget() {
    lab::isolated(|| {
        let rig = Rig::start();
        let _controllers = rig.kubectl.controllers("disruption");
        by_default_only_forced_ones_are_held(&rig);
        rig.restart(&["--hold=all"]);
        rig.busy_pod("ordinary");
        assert_has(
            &rig.kubectl.run("delete pod ordinary").stderr,
            &["is still busy"],
        );
        rig.lab.member("cp1").create_pod("default", "not-opted-in");
        assert_eq!(evict(&rig, "not-opted-in", &Value::Null).0, 201);
        a_held_eviction_leaves_the_budget_alone(&rig);
    });
}

fn by_default_only_forced_ones_are_held(rig: &Rig) {
    rig.busy_pod("evicted");
    let dry = json!({"gracePeriodSeconds": 0, "dryRun": ["All"]});
    assert_eq!(evict(rig, "evicted", &dry).0, 429);
    assert_eq!(evict(rig, "evicted", &Value::Null).0, 201);
    assert!(is_terminating(rig, "evicted") && !rig.is_told("evicted"));
    assert_eq!(
        evict(rig, "evicted", &json!({"gracePeriodSeconds": 0})).0,
        429
    );
    assert!(rig.is_told("evicted"));

    rig.busy_pod("asks");
    rig.annotate(
        "asks",
        &json!({"drainward.io/finalizer-probe-holds": "all"}),
    );
    assert_eq!(evict(rig, "asks", &Value::Null).0, 429);
}

fn a_held_eviction_leaves_the_budget_alone(rig: &Rig) {
    let (api, pods) = (&rig.lab.api, ["db-0", "db-1", "db-2"]);
    for pod in pods {
        rig.busy_pod(pod);
        api.patch(&path(pod), &json!({"metadata": {"labels": {"app": "db"}}}));
    }
    let spec = json!({"minAvailable": 2, "selector": {"matchLabels": {"app": "db"}}});
    api.create(BUDGETS, &json!({"metadata": {"name": "db"}, "spec": spec}));
    let budget = || api.get(&format!("{BUDGETS}/db"))["status"].take();
    wait_until("room for one", || budget()["disruptionsAllowed"] == 1);
    let before = budget();

    // It evicts all three at once.
    let drain = rig.kubectl.spawn("drain cp1 --force --pod-selector app=db");
    wait_until("three denials", || {
        (pods.iter()).all(|pod| {
            drain
                .log()
                .contains(&format!("Pod default/{pod} is still busy"))
        })
    });
    assert_has(
        &drain.log(),
        &["will retry", "when the disruption budget db has room"],
    );
    let told: Vec<_> = pods.into_iter().filter(|pod| rig.is_told(pod)).collect();
    assert_eq!(told.len(), 1, "{told:?}");
    assert_eq!(budget(), before);

    rig.workload.answer(Some(200));
    wait_until("the drain to evict one", || {
        pods.iter().any(|pod| is_terminating(rig, pod))
    });
    assert_eq!(budget()["disruptionsAllowed"], 0);
}
