//! The clients that no monitor protects: Pods, proxies on each node, a floating address, streams.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Instant;

use serde_json::json;

use crate::faults::stand_in::{Reply, StandIn};
use crate::lab::{
    self, API_PORT, Floating, Lab, Member, Process, Protected, VIP, stays, wait_until,
};
use crate::support::{SECOND, accepted, assert_has, lone, open_connection, serving, works};

const SIGNALLED: &str = "sending the apiserver SIGTERM";
const LIGHT: [&str; 2] = ["--rate=3", "--clients=6"];

#[test]
fn pods_and_the_clients_of_a_nodes_nginx_lose_nothing_though_the_apiserver_restarts() {
    lab::isolated(|| {
        let builder = Lab::builder().members(2).endpoint(Ipv4Addr::LOCALHOST);
        let flags = [
            "--gate",
            "--node-proxies",
            "--check-interval=500ms",
            "--check-timeout=1s",
        ];
        let site = Protected::with_no_member_rights(builder, &flags);
        let [cp1, cp2] = [0, 1].map(|index| site.members[index].address(API_PORT));
        let _nginx = lab::node_proxy(&site.worker, &[cp1, cp2]);
        site.wait_whole();
        site.relay.set_lag(2 * SECOND);
        let measuring = [site.clients(&site.worker, &LIGHT), site.pods(&LIGHT)];

        let first = site.members[0].apiserver.pid();
        site.drain(0, || false);
        assert!(!site.is_listed(0));
        let apiserver = &site.members[0].apiserver;
        wait_until("the next apiserver", || {
            apiserver.is_ready() && apiserver.pid() != first
        });
        assert!(!accepted(site.worker.connect(cp1)), "nginx can reach it");
        wait_until("its listing to be refused", || {
            apiserver
                .log()
                .contains("drainward keeps a withdrawn member out")
        });
        // Its lease in etcd outlives both it and its Node, and its peer lists what has a lease.
        site.power_off(0);
        stays("it is out of the Service", 13 * SECOND, || {
            !site.is_listed(0)
        });
        for report in measuring.map(lab::rolling_update::Measuring::finish) {
            let failed = lab::Replacement::KINDS.map(|kind| &report[kind]["failed"]);
            assert_eq!(failed, [0; 3], "{}", report["errors"]);
            assert!(
                report["watches"]["total"].as_u64() > Some(6),
                "no watch was moved"
            );
        }
    });
}

#[test]
fn with_no_flag_on_the_apiserver_a_member_that_leaves_the_service_first_costs_pods_no_request() {
    lab::isolated(|| {
        // With no balancer to wait for, only the margin is between the write and the signal.
        let flags = ["--check-interval=500ms", "--check-timeout=500ms"];
        let site = Protected::as_by_the_label(Lab::builder().members(2), &flags);
        site.wait_whole();
        site.agents[0].wait_status("its right", |status| status["service"]["may_leave"] == true);
        site.relay.set_lag(2 * SECOND);
        let pods = site.pods(&LIGHT);

        let first = site.members[0].apiserver.pid();
        site.drain(0, || false);
        let apiserver = &site.members[0].apiserver;
        wait_until("the next apiserver", || {
            apiserver.is_ready() && apiserver.pid() != first
        });
        // As when a peer joins: one write adds this member along with another change.
        let second = apiserver.pid();
        let ips = [
            site.members[0].ip,
            site.members[1].ip,
            [192, 0, 2, 99].into(),
        ];
        let path = "/api/v1/namespaces/default/endpoints/kubernetes";
        let report = pods.finish();
        let mut subsets = site.lab.api.get(path)["subsets"].clone();
        subsets[0]["addresses"] = ips.iter().map(|ip| json!({"ip": ip})).collect();
        site.lab.api.patch(path, &json!({"subsets": subsets}));
        wait_until("it to be drained again", || {
            !site.is_listed(0) && site.agents[0].phase() == "drained"
        });
        assert_eq!(apiserver.pid(), second);

        let failed = ["new_connections", "writes"].map(|kind| &report[kind]["failed"]);
        assert_eq!(failed, [0; 2], "{}", report["errors"]);
        assert!(report["watches"]["total"].as_u64() > Some(6), "{report}");
    });
}

#[test]
fn keepalived_moves_the_address_first_and_no_client_is_left_hanging() {
    lab::isolated(|| {
        let (hold, cut_off) = Floating::start(2, false).retire_holder();
        assert!(!hold.released_in_pool, "{hold}");
        // With no help, a silent client hangs for 45 s.
        assert!(
            cut_off.busy.max(cut_off.silent) < 10 * SECOND,
            "{cut_off:?}"
        );
    });
}

#[test]
fn the_keepalived_recipe_lets_a_weighted_script_move_the_address_and_nobody_takes_it_back() {
    lab::isolated(|| {
        let builder = Lab::builder().members(2).stopped("cp1").stopped("cp2");
        let lab = builder.without_nodes().start();
        let haproxy = |member| lab::haproxy_on(member, 8443, "listen api\n  bind :8443\n");
        let mut members: Vec<_> = (lab.members.iter())
            .map(|member| {
                let identity = member.serving_certificate(&lab.ca);
                StandIn::start(&member.host, API_PORT, Some(&identity)).set_ready(true);
                let agent = lone(member).start();
                let own = "/bin/bash -c 'exec 3<>/dev/tcp/127.0.0.1/8443'";
                let keepalived = lab::keepalived_beside(member, &agent, &VIP.to_string(), own);
                (haproxy(member), keepalived, agent)
            })
            .collect();
        let holders = || {
            let addresses = |member: &Member| member.host.run("ip", &["address"]);
            let holds = |one: &usize| addresses(&lab.members[*one]).contains(&VIP.to_string());
            (0..2).filter(holds).collect::<Vec<_>>()
        };
        for (_, keepalived, _) in &members {
            keepalived.wait_log("VRRP_Script(drainward) succeeded");
            keepalived.wait_log("VRRP_Script(own) succeeded");
        }
        wait_until("one holder", || holders().len() == 1);
        // Both ways, since VRRP breaks a tie by the members' addresses.
        for _ in 0..2 {
            let holder = holders()[0];
            members[holder].0.kill();
            wait_until("the address to move", || holders() == [1 - holder]);
            members[holder].0 = haproxy(&lab.members[holder]);
            stays("it stays there", 6 * SECOND, || holders() == [1 - holder]);
        }
    });
}

#[test]
fn the_holder_of_the_address_hands_off_only_once_it_has_moved_and_waits_for_a_slow_write_but_no_stream()
 {
    lab::isolated(|| {
        let lab = Lab::builder().endpoint(VIP).patched().start();
        let member = lab.member("cp1");
        let address = format!("{VIP}/32 dev eth0");
        member
            .host
            .run("sh", &["-c", &format!("ip address add {address}")]);
        let agent = serving(lone(member));
        let mut client = open_connection(&lab, lab.client.connect((VIP, API_PORT)));
        // A request that never ends, as a stream does not.
        let _stream = post(member, "configmaps?timeout=5m", "{", 9);
        delay_new_secrets(&lab, 22);

        let waiting = agent.spawn_cli(&["drain", "--wait"]);
        agent.wait_phase("withdrawing");
        stays("the holder serves", 5 * SECOND, || {
            agent.phase() == "withdrawing" && works(&mut client)
        });
        assert!(!agent.log().contains(SIGNALLED));

        // In kube-vip's place: at SIGTERM it gives the address up.
        let script = lab::scratch("kube-vip-files").join("kube-vip");
        let text = format!(
            "#!/bin/sh\ntrap 'ip address del {address}; exit' TERM\nwhile sleep 0.1; do :; done\n"
        );
        fs::write(&script, text).unwrap();
        lab::run(lab::program("chmod").arg("+x").arg(&script));
        let for_services = kube_vip(&lab, &script, "svc_enable");
        let _for_control_plane = kube_vip(&lab, &script, "cp_enable");
        agent.wait_log(SIGNALLED);
        assert!(
            !member
                .host
                .run("ip", &["address"])
                .contains(&VIP.to_string())
        );
        let secret = r#"{"metadata": {"name": "slow"}}"#;
        let (began, mut answer) = (Instant::now(), [0; 12]);
        (post(member, "secrets", secret, secret.len()).read_exact(&mut answer)).unwrap();
        assert_eq!(&answer, b"HTTP/1.1 201");
        assert!(began.elapsed() > 20 * SECOND, "the write was not slow");
        // By itself the apiserver would wait a minute for the endless request.
        member.apiserver.wait_exit(20 * SECOND);
        waiting.wait().ok();
        assert_has(&agent.log(), &["reset the streams"]);
        for_services.assert_running();
    });
}

/// Runs the script as a kubelet would a Pod that has this variable set.
fn kube_vip(lab: &Lab, script: &std::path::Path, role: &str) -> Process {
    lab.api.ensure_service_account("kube-system", "default");
    let container = json!({"name": "main", "image": "a", "env": [{"name": role, "value": "true"}]});
    let spec = json!({"nodeName": "cp1", "containers": [container], "automountServiceAccountToken": false});
    let pod = json!({"metadata": {"generateName": "kube-vip-"}, "spec": spec});
    let pod = lab.api.create("/api/v1/namespaces/kube-system/pods", &pod);
    let uid = pod["metadata"]["uid"].as_str().unwrap();
    let folder = lab::scratch("kubelet").join(format!("pods/{uid}/containers/main"));
    fs::create_dir_all(&folder).unwrap();
    let mut command = lab.member("cp1").host.command("unshare");
    command.args([
        "--mount",
        "sh",
        "-c",
        r#"mount -n --bind "$0" "$0" && exec "$1""#,
    ]);
    Process::spawn("kube-vip", command.arg(folder).arg(script))
}

/// Sends a request whose body is said to have this length, on a connection of its own.
fn post(member: &Member, resource: &str, body: &str, length: usize) -> impl Read + use<> {
    let tls = rustls::ClientConnection::new(member.apiserver.admin(), "cp1".try_into().unwrap());
    let tcp = TcpStream::connect(member.address(API_PORT)).unwrap();
    let mut stream = rustls::StreamOwned::new(tls.unwrap(), tcp);
    write!(
        stream,
        "POST /api/v1/namespaces/default/{resource} HTTP/1.1\r\nHost: a\r\n\
         Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n{body}"
    )
    .unwrap();
    stream
}

/// Adds an admission webhook that never answers, and is ignored after this many seconds.
fn delay_new_secrets(lab: &Lab, seconds: u32) {
    let ip = lab.client.v4.to_string();
    let identity = lab.ca.server("webhook", &[&ip]);
    StandIn::start(&lab.client, 8443, Some(&identity)).answer("POST", Reply::Silence);
    let ca = k8s_openapi::ByteString(lab.ca.cert.clone().into());
    let webhook = json!({"metadata": {"name": "slow"}, "webhooks": [{
        "name": "slow.example.com",
        "clientConfig": {"url": format!("https://{ip}:8443"), "caBundle": ca},
        "rules": [{
            "apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"],
            "operations": ["CREATE"],
        }],
        "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "failurePolicy": "Ignore", "timeoutSeconds": seconds,
    }]});
    let all = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    lab.api.create(all, &webhook);
}
