//! The lab does what the other tests rely on, and its checks can fail.

use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};

use crate::lab::http::Connection;
use crate::lab::{self, API_PORT, Api, Ca, Key, Lab, Monitor, wait_until};

#[test]
fn a_member_treats_credentials_as_a_kubeadm_member_does() {
    lab::isolated(|| {
        let start = Instant::now();
        let lab = Lab::start();
        println!("one member started in {:.1?}", start.elapsed());
        let member = lab.member("cp1");
        let server = [member.address(API_PORT)];
        let client = |identity| Api::new(&lab.client, &server, lab.ca.tls(identity));
        let code = |api: &Api, path| api.request("GET", path, &Value::Null).0;

        let identities = [Key::Ec, Key::Rsa].map(|key| member.kubelet_certificate(&lab.ca, key));
        assert!(identities[0].key.contains("BEGIN EC PRIVATE KEY"));
        assert!(identities[1].key.contains("BEGIN RSA PRIVATE KEY"));
        for kubelet in [
            client(Some(&identities[0])),
            client(Some(&identities[1])),
            client(None).with_token(&member.kubelet_token()),
        ] {
            assert_eq!(kubelet.endpoints(), [member.ip.to_string()]);
            assert_eq!(code(&kubelet, "/api/v1/nodes/cp1"), 200);
            assert_eq!(code(&kubelet, "/api/v1/nodes"), 403);
        }
        let yesterday = SystemTime::now() - Duration::from_hours(24);
        let expired = lab.ca.client_with("a", "b", Key::Ec, yesterday);
        assert_eq!(code(&client(Some(&expired)), "/api"), 401);
        let token = lab.api.service_account_token("default", "reader");
        assert_eq!(code(&client(None).with_token(&token), "/api"), 200);
        assert_eq!(code(&client(None), "/api"), 403);

        let tcp = member.host.connect((Ipv4Addr::LOCALHOST, API_PORT));
        let mut by_address = Connection::tls(tcp.unwrap(), lab.ca.tls(None), "127.0.0.1").unwrap();
        let refusal = by_address.get("/readyz").unwrap_err().to_string();
        assert!(refusal.contains("not valid for name"), "{refusal}");

        let pod = member.create_pod("kube-system", "guard");
        lab.api.evict("kube-system", "guard");
        assert!(lab.api.get(&pod)["metadata"]["deletionTimestamp"].is_string());
        let leases = "/apis/coordination.k8s.io/v1/namespaces/default/leases";
        lab.api.create(leases, &json!({"metadata": {"name": "a"}}));

        member.restart_with_ca(&Ca::new("kubernetes"));
        assert!(
            client(None)
                .try_request("GET", "/readyz", &Value::Null)
                .is_err()
        );
        assert_eq!(code(&member.api(), "/api/v1/nodes/cp1"), 200);
    });
}

#[test]
fn a_member_that_loses_power_fails_connections_until_the_balancer_drops_it() {
    lab::isolated(|| {
        let start = Instant::now();
        let lab = Lab::builder().members(3).stacked_etcd().ipv6().start();
        println!("three members started in {:.1?}", start.elapsed());
        let balancer = lab.balancer(Monitor::Tcp).without_redispatch().start();
        balancer.wait_pool(&["cp1", "cp2", "cp3"]);
        // The record must work when two processes have written to the log.
        balancer.reload();
        let recorder = balancer.record();
        let traffic = lab.traffic(20);
        traffic.wait_more(20);
        assert_eq!(traffic.finish().failed, 0);

        let kubectl = format!("--kubeconfig={}", lab.member("cp1").kubeconfig.display());
        let node = lab.client.run(
            "kubectl",
            &[&kubectl, "--cache-dir=/run/kubectl", "get", "node", "cp1"],
        );
        assert!(
            node.contains("Ready") && node.contains("control-plane"),
            "{node}"
        );

        let victim = lab.members.iter().find(|m| !m.etcd.is_leader()).unwrap();
        let traffic = lab.traffic(20);
        victim.power_off();
        wait_until("the balancer to drop it", || balancer.pool().len() == 2);
        let silence = lab.client.connect(victim.address(API_PORT)).unwrap_err();
        assert_eq!(silence.kind(), ErrorKind::TimedOut);
        assert!(traffic.finish().failed > 0);
        lab.api.cordon(&victim.name);

        let record = recorder.read();
        assert_eq!((record.emptied, record.smallest), (0, 2), "{record:?}");
        assert_eq!(record.changes[0].server, victim.name);
        assert_eq!(record.changes[0].what, "is DOWN");
    });
}
