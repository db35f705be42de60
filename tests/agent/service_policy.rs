//! The Service policy on a real apiserver, with no agent: which writes it refuses.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::lab::{self, API_PORT, Api, Lab, stays, wait_until};

const OWN: &str = "192.0.2.11";
const PEER: &str = "192.0.2.12";
const NEW: &str = "192.0.2.13";
const ENDPOINTS: &str = "/api/v1/namespaces/default/endpoints/kubernetes";
const SLICE: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";

fn slice(addresses: &[&str]) -> Value {
    let endpoints: Vec<_> = addresses
        .iter()
        .map(|ip| json!({"addresses": [ip]}))
        .collect();
    json!({"addressType": "IPv4", "endpoints": endpoints, "ports": [{"name": "https", "port": 6443}]})
}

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

#[test]
fn a_worker_cannot_change_the_service_and_a_member_can_only_remove_its_own_address() {
    lab::isolated(|| {
        let builder = Lab::builder().stopped("cp1");
        let lab = builder
            .apiserver_flag("--endpoint-reconciler-type=none")
            .start();
        let member = lab.member("cp1");
        member.apiserver.start();
        lab.apply_service_policy();
        lab.allow_leaving(member);
        let as_node = |name: &str| {
            let identity = lab
                .ca
                .client(&format!("system:node:{name}"), "system:nodes");
            Api::new(
                &lab.client,
                &[member.address(API_PORT)],
                lab.ca.tls(Some(&identity)),
            )
        };
        let (own, worker) = (as_node("cp1"), as_node("worker"));
        for (path, listing) in [(ENDPOINTS, listing as fn(&[&str]) -> Value), (SLICE, slice)] {
            let mut object = listing(&[OWN, PEER, NEW]);
            object["metadata"] = json!({"name": "kubernetes"});
            lab.api.create(path.rsplit_once('/').unwrap().0, &object);
            let write = |api: &Api, patch: &Value| {
                api.request("PATCH", &format!("{path}?dryRun=All"), patch)
            };
            let refuses = |patch: &Value, why: &str| {
                let (code, body) = write(&own, patch);
                assert!(code == 422 && body.contains(why), "{patch}: {code} {body}");
            };
            wait_until("the policy to be in force", || {
                write(&own, &listing(&[OWN])).0 == 422
            });
            let leaving = listing(&[PEER, NEW]);
            let (code, body) = write(&own, &leaving);
            assert_eq!(code, 200, "{body}");
            assert_eq!(write(&worker, &leaving).0, 403);
            assert_eq!(own.request("DELETE", path, &Value::Null).0, 403);

            refuses(&listing(&[OWN, PEER]), "its own address");
            refuses(&listing(&[PEER]), "its own address");
            refuses(
                &listing(&[PEER, NEW, "192.0.2.66"]),
                "only remove addresses",
            );
            let other_port = leaving.to_string().replace("6443", "443");
            refuses(&other_port.parse().unwrap(), "only remove addresses");
            let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "1"});
            for metadata in [
                json!({"labels": {"a": "b"}}),
                json!({"ownerReferences": [owner]}),
            ] {
                refuses(&json!({"metadata": metadata}), "only remove addresses");
            }
            let mut second_subset = listing(&[OWN, PEER, NEW]);
            if let Some(subsets) = second_subset
                .get_mut("subsets")
                .and_then(Value::as_array_mut)
            {
                subsets.push(json!({"addresses": [{"ip": "192.0.2.66"}], "ports": [{"name": "b", "port": 1}]}));
                refuses(&second_subset, "only remove addresses");
            }

            // An administrator, like an apiserver, is not judged by it.
            lab.api.patch(path, &listing(&[OWN]));
            refuses(&listing(&[]), "kubernetes Service");
        }
    });
}
