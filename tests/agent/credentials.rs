//! Every ordinary credential works, and rotates with no restart.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::lab::{self, Ca, Key, Lab, YEAR, wait_until};
use crate::support::{
    SECOND, keeps_passing, lone, sees_a_cordon, serving, wait_marks, wait_notice, wait_well,
};

fn kubeconfig(mut cluster: Value, user: &Value) -> String {
    cluster["server"] = "https://192.0.2.1:6443".into();
    let config = json!({
        "current-context": "here",
        "contexts": [
            {"name": "elsewhere", "context": {"cluster": "none", "user": "none"}},
            {"name": "here", "context": {"cluster": "lab", "user": "me"}},
        ],
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "me", "user": user}],
    });
    serde_saphyr::to_string(&config).unwrap()
}

#[test]
fn every_ordinary_kubeconfig_works_and_no_secret_is_shown() {
    lab::isolated(|| {
        let lab = Lab::builder()
            .apiserver_flag("--anonymous-auth=false")
            .start();
        let member = lab.member("cp1");
        let folder = lab::scratch("kubeconfig");
        let inline = |text: &str| BASE64_STANDARD.encode(text);
        let token = member.kubelet_token();
        let rsa = member.kubelet_certificate(&lab.ca, Key::Rsa);
        rsa.write(&folder, "rsa");
        fs::write(folder.join("ca.crt"), Ca::new("old").cert + &lab.ca.cert).unwrap();
        fs::write(folder.join("token"), format!("{token}\n")).unwrap();
        let key_first = format!("{}{}", rsa.key, rsa.cert).replace('\n', "\r\n");
        fs::write(folder.join("both.pem"), key_first).unwrap();

        let ca = json!({"certificate-authority": "ca.crt"});
        let mut configs = vec![
            kubeconfig(
                ca.clone(),
                &json!({"client-certificate": "rsa.crt", "client-key": "./rsa.key"}),
            ),
            kubeconfig(
                ca.clone(),
                &json!({"client-certificate": "both.pem", "client-key": "both.pem"}),
            ),
            kubeconfig(ca.clone(), &json!({"token": token})),
            format!(
                "\u{feff}{}",
                kubeconfig(ca.clone(), &json!({"tokenFile": "token"}))
            )
            .replace('\n', "\r\n"),
        ];
        for key in [Key::Ec, Key::EcPkcs8, Key::RsaPkcs8] {
            let pair = member.kubelet_certificate(&lab.ca, key);
            configs.push(kubeconfig(
                json!({"certificate-authority-data": inline(&lab.ca.cert)}),
                &json!({"client-certificate-data": inline(&pair.cert), "client-key-data": inline(&pair.key)}),
            ));
        }
        let path = folder.join("config");
        let agent = || {
            // Nothing listens there, so a request that took the proxy would fail.
            let names = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "ALL_PROXY"];
            let agent = names.iter().fold(lone(member), |agent, name| {
                agent.env(name, "http://127.0.0.1:9")
            });
            agent.args(&["--node-name", "CP1"])
        };
        for config in configs {
            fs::write(&path, config).unwrap();
            sees_a_cordon(&serving(agent().flag("--kubeconfig", &path)), member);
        }
        let by_flags = (agent().without("--kubeconfig"))
            .flag("--client-cert", folder.join("rsa.crt"))
            .flag("--client-key", folder.join("rsa.key"))
            .flag("--ca-cert", folder.join("ca.crt"));
        sees_a_cordon(&serving(by_flags), member);

        let secret = "c2VjcmV0LXNlY3JldA";
        let skipping = json!({"insecure-skip-tls-verify": true});
        for (config, words) in [
            (
                kubeconfig(ca.clone(), &json!({"exec": {"command": "login"}})),
                "no exec plugin",
            ),
            (
                kubeconfig(skipping, &json!({"token": secret})),
                "cannot be skipped",
            ),
            (
                kubeconfig(
                    ca.clone(),
                    &json!({"client-key-data": format!("{secret}!")}),
                ),
                "not base64",
            ),
            (
                kubeconfig(ca, &json!({"token": format!("{secret}\nx")})),
                "no token has",
            ),
            (format!("users: {secret}\n"), "look at line 1"),
        ] {
            fs::write(&path, config).unwrap();
            let agent = agent().flag("--kubeconfig", &path).start();
            wait_notice(&agent, "credential", words);
            assert!(!(agent.log() + &agent.get("/status").1).contains(secret));
        }
    });
}

#[test]
fn certificates_and_the_ca_rotate_and_the_last_good_pair_is_kept() {
    lab::isolated(|| {
        let lab = Lab::builder()
            .apiserver_flag("--anonymous-auth=false")
            .start();
        let member = lab.member("cp1");
        let agent = serving(lone(member));
        let expiry = || {
            agent.metric("drainward_certificate_expiry_timestamp_seconds{certificate=\"client\"}")
        };
        let first = expiry().unwrap();

        let later = SystemTime::now() + 2 * YEAR;
        let mut renewed = lab
            .ca
            .client_with("system:node:cp1", "system:nodes", Key::Rsa, later);
        member.rotate_kubelet_certificate(&renewed);
        wait_until("the later expiry", || {
            expiry().unwrap() > first + 300.0 * 86_400.0
        });

        renewed.key = member.kubelet_certificate(&lab.ca, Key::Ec).key;
        member.rotate_kubelet_certificate(&renewed);
        wait_notice(&agent, "credential", "is not that of");
        renewed.cert.truncate(200);
        member.rotate_kubelet_certificate(&renewed);
        wait_notice(&agent, "credential", "no complete PEM certificate");
        fs::remove_file(&member.kubeconfig).unwrap();
        wait_notice(&agent, "credential", "cannot read");
        keeps_passing(&agent, SECOND);
        // New connections, so it is the kept pair that gets in.
        member.apiserver.restart(&[]);
        agent.wait_status("a watch", |status| status["notices"].get("node").is_none());
        sees_a_cordon(&agent, member);

        let ca = Ca::new("new");
        member.restart_with_ca(&ca);
        wait_notice(&agent, "readiness", "not trusted");
        member.write_kubeconfig("https://192.0.2.1:6443", &ca.cert);
        member.rotate_kubelet_certificate(&member.kubelet_certificate(&ca, Key::Ec));
        wait_well(&agent);
        sees_a_cordon(&agent, member);
    });
}

#[test]
fn a_sidecar_uses_its_service_account_for_its_pod_and_flags_for_its_apiserver() {
    lab::isolated(|| {
        let lab = Lab::builder().ipv6().start();
        let member = lab.member("cp1");
        let pod = member.create_pod("default", "api-0");
        let token = lab.api.service_account_token("default", "sidecar");
        let rbac = "/apis/rbac.authorization.k8s.io/v1/namespaces/default";
        let rules = json!([
            {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]},
            {"apiGroups": [""], "resources": ["events"], "verbs": ["create"]},
        ]);
        let name = json!({"name": "sidecar"});
        lab.api.create(
            &format!("{rbac}/roles"),
            &json!({"metadata": name, "rules": rules}),
        );
        let binding = json!({
            "metadata": name,
            "roleRef": {"kind": "Role", "name": "sidecar"},
            "subjects": [{"kind": "ServiceAccount", "name": "sidecar"}],
        });
        lab.api.create(&format!("{rbac}/rolebindings"), &binding);

        // The lab has its own /run.
        let account = Path::new("/var/run/secrets/kubernetes.io/serviceaccount");
        fs::create_dir_all(account).unwrap();
        fs::write(account.join("token"), token).unwrap();
        fs::write(account.join("ca.crt"), &lab.ca.cert).unwrap();
        let sidecar = (lone(member).without("--kubeconfig"))
            .args(&[
                "--pod",
                "default/api-0",
                "--apiserver",
                "https://[::1]:6443",
            ])
            .env("KUBERNETES_SERVICE_HOST", member.ip.to_string())
            .env("KUBERNETES_SERVICE_PORT", "6443");

        let hosted = sidecar.clone().flag("--ca-cert", account.join("ca.crt"));
        for (round, sidecar) in [sidecar, hosted].into_iter().enumerate() {
            let agent = serving(sidecar);
            let drain = |value: Option<&str>| json!({"metadata": {"annotations": {"drainward.io/drain": value}}});
            lab.api.patch(&pod, &drain(Some("")));
            wait_marks(&agent, &["pod-drain"]);
            let events = "/api/v1/namespaces/default/events?fieldSelector=reason=MemberWithdrawing";
            wait_until("an Event about the Pod", || {
                lab.api.get(events)["items"][round]["involvedObject"]["uid"]
                    == lab.api.get(&pod)["metadata"]["uid"]
            });
            lab.api.patch(&pod, &drain(None));
            wait_marks(&agent, &[]);
        }
    });
}
