//! Endpoints at which a canary could be sent to the wrong place, or mean the wrong thing.

use std::fs;

use serde_json::json;

use crate::lab::{self, AGENT_PORT, API_PORT, Agent, Lab, Member, Monitor, VIP, program, run};
use crate::support::{all_agents, wait_all_in};

/// The apiservers' certificates cover the first, and not the second.
const NAMES: [&str; 2] = ["kubernetes.default.svc", "api.test"];
/// Only canaries then end a wait within the test.
const NO_TIMER: &str = "--check-timeout=1m";

#[test]
fn a_drain_ends_whatever_the_endpoint_is() {
    lab::isolated(|| {
        let lab = Lab::builder().members(2).start();
        let cp1 = lab.member("cp1");
        resolve_names();
        // As in kubeadm's kubelet local mode.
        for member in &lab.members {
            let own = format!("https://{}", member.address(API_PORT));
            member.write_kubeconfig(&own, &lab.ca.cert);
        }
        let balancer = lab.balancer(Monitor::Http).start();
        let agents = |args: &[&str]| all_agents(&lab, &[&["--handoff=reset"], args].concat());
        let drain = |agents: Vec<Agent>| {
            balancer.wait_pool(&["cp1", "cp2"]);
            let is_drained = agents[0]
                .cli(&["drain", "--wait", "--timeout=20s"])
                .success();
            assert!(!is_drained || balancer.pool() == ["cp2"]);
            let let_go = agents[0].status()["let_go"].take();
            agents[0].cli(&["resume"]).ok();
            wait_all_in(&agents);
            let_go
        };
        let mut found = json!({});

        let member = agents(&["--endpoint", &format!("https://{}", cp1.address(API_PORT))]);
        found["canaries to a member"] = member[1].status()["balancer"]["canaries"].take();
        drop(member);

        // As GCP's guest agent does.
        let route = format!("{VIP}/32");
        (cp1.host).run("ip", &["route", "add", "local", &route, "dev", "eth0"]);
        found["routed locally"] = drain(agents(&["--endpoint", &format!("https://{VIP}:6443")]));

        balancer.reload_with(&ending_tls(&lab, cp1));
        found["ends TLS"] = drain(agents(&[]));

        balancer.reload_with(&routing_by_name(&lab));
        let named = format!("https://{}:6443", NAMES[0]);
        found["routes by name"] = drain(agents(&["--endpoint", &named, NO_TIMER]));

        balancer.reload_with(&lab.balancer(Monitor::Http).config());
        publish_only_for_kubelets(&lab, NAMES[1]);
        found["no anonymous access"] = drain(agents(&[NO_TIMER]));

        let wanted = json!({
            "canaries to a member": false,
            "routed locally": "assumed",
            "ends TLS": "assumed",
            "routes by name": "seen",
            "no anonymous access": "seen",
        });
        assert_eq!(found, wanted);
    });
}

/// Only the lab's own mount namespace sees this.
fn resolve_names() {
    let hosts = lab::scratch("names").join("hosts");
    let names = NAMES.join(" ");
    fs::write(&hosts, format!("127.0.0.1 localhost\n192.0.2.1 {names}\n")).unwrap();
    run((program("mount").args(["-n", "--bind"]).arg(hosts)).arg("/etc/hosts"));
}

fn ending_tls(lab: &Lab, like: &Member) -> String {
    let read = |name| fs::read_to_string(like.apiserver.pki.join(name)).unwrap();
    let copy = lab::scratch("copy").join("apiserver.pem");
    fs::write(&copy, read("apiserver.crt") + &read("apiserver.key")).unwrap();
    let monitor = Monitor::Custom {
        backend: "option httpchk".into(),
        server: format!("port {AGENT_PORT} ssl verify none"),
    };
    let bind = format!("v4v6 ssl crt {}", copy.display());
    lab.balancer(monitor).config().replace("v4v6", &bind)
}

fn routing_by_name(lab: &Lab) -> String {
    let rules = format!(
        "tcp-request inspect-delay 1s
  tcp-request content accept if {{ req.ssl_hello_type 1 }}
  use_backend api if {{ req.ssl_sni {} }}",
        NAMES[0]
    );
    let config = lab.balancer(Monitor::Http).config();
    config.replace("default_backend api", &rules)
}

#[test]
fn an_endpoint_that_was_forbidden_is_looked_up_again_once_the_apiserver_is_ready() {
    lab::isolated(|| {
        const BINDINGS: &str =
            "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-public/rolebindings";
        let lab = Lab::start();
        let member = lab.member("cp1");
        member.write_kubeconfig(
            &format!("https://{}", member.address(API_PORT)),
            &lab.ca.cert,
        );
        let balancer = lab.balancer(Monitor::Tcp).start();
        let path = format!("{BINDINGS}/kubeadm:bootstrap-signer-clusterinfo");
        let mut binding = lab.api.get(&path);
        lab.api.delete(&path);
        let agent = member.agent().start();
        let status = agent.wait_status("its roster", |status| status["peers"] == json!([]));
        assert_eq!(status["balancer"]["canaries"], false);

        binding["metadata"]["resourceVersion"].take();
        lab.api.create(BINDINGS, &binding);
        member.apiserver.restart(&[]);
        balancer.wait_pool(&["cp1"]);
        // An idle agent sends few.
        member.api().cordon("cp1");
        agent.wait_status("canaries", |status| status["balancer"]["canaries"] == true);
    });
}

/// Takes `cluster-info` from the anonymous user, and adds `kubeadm-config` as kubeadm does.
fn publish_only_for_kubelets(lab: &Lab, endpoint: &str) {
    let (api, rbac) = (&lab.api, "/apis/rbac.authorization.k8s.io/v1/namespaces");
    api.delete(&format!(
        "{rbac}/kube-public/rolebindings/kubeadm:bootstrap-signer-clusterinfo"
    ));
    let metadata = json!({"name": "kubeadm-config"});
    let settings = format!("controlPlaneEndpoint: {endpoint}\nkind: ClusterConfiguration\n");
    let map = json!({"metadata": metadata, "data": {"ClusterConfiguration": settings}});
    api.create("/api/v1/namespaces/kube-system/configmaps", &map);
    let role = json!({"metadata": metadata, "rules": [{
        "apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["kubeadm-config"],
        "verbs": ["get"],
    }]});
    api.create(&format!("{rbac}/kube-system/roles"), &role);
    let binding = json!({
        "metadata": metadata,
        "roleRef": {"kind": "Role", "name": "kubeadm-config"},
        "subjects": [{"kind": "Group", "name": "system:nodes"}],
    });
    api.create(&format!("{rbac}/kube-system/rolebindings"), &binding);
}
