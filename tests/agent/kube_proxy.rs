//! The gate beside a real kube-proxy.

use std::net::{IpAddr, TcpStream};

use crate::lab::{self, API_PORT, Host, Lab, LabBuilder, wait_until};
use crate::support::{accepted, lone, serving, wait_gate};

fn beside_kube_proxy(builder: LabBuilder) {
    let lab = builder.start();
    let member = lab.member("cp1");
    let service = lab
        .api
        .get("/api/v1/namespaces/default/services/kubernetes");
    let service: IpAddr = service["spec"]["clusterIP"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    // A Pod, in that it reaches the Service through the member. Its address is a checker's.
    let pod = Host::add(101);
    pod.run(
        "ip",
        &[
            "route",
            "add",
            &service.to_string(),
            "via",
            &member.ip.to_string(),
        ],
    );
    let reaches_service = || {
        let dial = || TcpStream::connect_timeout(&(service, 443).into(), crate::support::SECOND);
        pod.enter(dial).is_ok()
    };
    let gated = lone(member).args(&["--gate", "--checker", "192.0.2.0/24,2001:db8::/64"]);
    let agent = serving(gated);
    agent.cli(&["drain"]).ok();
    wait_gate(&agent, true);

    for mode in ["iptables", "nftables"] {
        assert!(!reaches_service());
        let repairs = agent.metric("drainward_gate_repairs_total");
        let kubeconfig = lab.admin_kubeconfig(member.address(API_PORT));
        let proxy = lab::kube_proxy(&member.host, "cp1", (mode, "1s"), &kubeconfig);
        wait_until("the Pod to reach the Service", || {
            proxy.assert_running();
            reaches_service()
        });
        assert!(!accepted(pod.connect(member.address(API_PORT))));

        agent.cli(&["resume"]).ok();
        wait_gate(&agent, false);
        assert!(accepted(pod.connect(member.address(API_PORT))) && reaches_service());
        agent.cli(&["drain", "--wait"]).ok();
        assert!(!accepted(pod.connect(member.address(API_PORT))) && reaches_service());
        assert_eq!(agent.metric("drainward_gate_repairs_total"), repairs);

        drop(proxy);
        member.host.nft("flush ruleset");
        wait_until("the repair", || {
            agent.metric("drainward_gate_repairs_total") > repairs
        });
    }
}

#[test]
fn pods_reach_the_service_through_a_closed_gate_on_ipv4() {
    lab::isolated(|| beside_kube_proxy(Lab::builder()));
}

#[test]
fn pods_reach_the_service_through_a_closed_gate_on_ipv6() {
    lab::isolated(|| beside_kube_proxy(Lab::builder().ipv6()));
}
