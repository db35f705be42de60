//! The Service policy on a real apiserver, with no agent: which writes it refuses.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::lab::{self, Lab, stays, wait_until};

const OWN: &str = "192.0.2.11";
const PEER: &str = "192.0.2.12";
const NEW: &str = "192.0.2.13";
const ENDPOINTS: &str = "/api/v1/namespaces/default/endpoints/kubernetes";

fn listing(addresses: &[&str]) -> Value {
    let addresses: Vec<_> = addresses.iter().map(|ip| json!({"ip": ip})).collect();
    let subset = json!({"addresses": addresses, "ports": [{"name": "https", "port": 6443}]});
    json!({"subsets": if addresses.is_empty() { vec![] } else { vec![subset] }})
}

#[test]
fn it_refuses_only_a_write_that_does_nothing_but_add_members_whose_request_is_current() {
    lab::isolated(|| {
        // With no reconciler, the test alone writes the Endpoints.
        let builder = Lab::builder().stopped("cp1");
        let lab = builder
            .apiserver_flag("--endpoint-reconciler-type=none")
            .start();
        lab.member("cp1").apiserver.start();
        lab.member("cp1").create_node();
        let mut endpoints = listing(&[PEER]);
        endpoints["metadata"] = json!({"name": "kubernetes"});
        lab.api
            .create("/api/v1/namespaces/default/endpoints", &endpoints);
        lab.apply_service_policy();
        let write = |query: &str, addresses: &[&str]| {
            let path = format!("{ENDPOINTS}{query}");
            lab.api.request("PATCH", &path, &listing(addresses))
        };
        let allows = |addresses: &[&str]| match write("?dryRun=All", addresses) {
            (200, _) => true,
            (422, body) if body.contains("withdrawn member") => false,
            other => panic!("{other:?}"),
        };
        let annotate = |text: &str| {
            let annotations = json!({"drainward.io/unlist": text});
            lab.api
                .patch_node("cp1", &json!({"metadata": {"annotations": annotations}}));
        };
        let ask = |seconds, words: &str| {
            let until = Timestamp::now() + SignedDuration::from_secs(seconds);
            annotate(&format!("{until:.0} {words}"));
        };
        let refuse_own = || {
            ask(200, "self");
            wait_until("the policy to refuse", || !allows(&[OWN, PEER]));
        };
        refuse_own();
        for (what, addresses) in [
            ("a new member", &[PEER, NEW][..]),
            (
                "a new member, along with the withdrawn one",
                &[OWN, PEER, NEW],
            ),
            ("a dead member's removal", &[OWN]),
            ("no member", &[]),
        ] {
            assert!(allows(addresses), "{what}");
        }

        // A member that stays asks for its peer, and is not kept out itself.
        ask(200, NEW);
        wait_until("the peer to be refused", || !allows(&[PEER, NEW]));
        assert!(allows(&[OWN, PEER]));

        // A dead agent's request lapses, and one that would outlast it counts for nothing.
        refuse_own();
        ask(3, "self");
        wait_until("the request to lapse", || allows(&[OWN, PEER]));
        for text in ["2999-01-01T00:00:00Z self", "soon self", ""] {
            refuse_own();
            annotate(text);
            wait_until("the request to be ignored", || allows(&[OWN, PEER]));
        }

        refuse_own();
        assert_eq!(write("", &[]).0, 200);
        stays(
            "an empty Service takes anybody",
            Duration::from_secs(1),
            || allows(&[OWN]),
        );
    });
}
