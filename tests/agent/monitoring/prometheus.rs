//! A real Prometheus with the shipped configuration, as if it ran in a Pod.

use std::fmt::Write;
use std::fs;
use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::{FOLDER, items, read};
use crate::lab::{
    API_PORT, Lab, Process, WAIT_LIMIT, http, program, run, scratch, wait_for, wait_until,
};

const ACCOUNT: &str = "/run/secrets/kubernetes.io/serviceaccount";

pub struct Prometheus(Process);

/// Gives it the rights that the configuration's comment asks for.
fn mount_account(lab: &Lab) {
    let (rbac, name) = (
        "/apis/rbac.authorization.k8s.io/v1",
        json!({"name": "prometheus"}),
    );
    let rule = json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]});
    lab.api.create(
        &format!("{rbac}/clusterroles"),
        &json!({"metadata": name, "rules": [rule]}),
    );
    let binding = json!({
        "metadata": name,
        "roleRef": {"kind": "ClusterRole", "name": "prometheus"},
        "subjects": [{"kind": "ServiceAccount", "name": "prometheus", "namespace": "default"}],
    });
    lab.api
        .create(&format!("{rbac}/clusterrolebindings"), &binding);
    fs::create_dir_all(ACCOUNT).unwrap();
    let token = lab.api.service_account_token("default", "prometheus");
    fs::write(format!("{ACCOUNT}/token"), token).unwrap();
    fs::write(format!("{ACCOUNT}/ca.crt"), &lab.ca.cert).unwrap();
}

impl Prometheus {
    /// Only the intervals differ from a plain copy of what is shipped. If `is_hasty`, each alert
    /// also fires after 2 s.
    pub fn start(lab: &Lab, is_hasty: bool) -> Self {
        mount_account(lab);
        let (folder, mut config) = (scratch("prometheus"), read("prometheus.yaml"));
        config["global"] = json!({"scrape_interval": "1s", "evaluation_interval": "1s"});
        fs::write(folder.join("prometheus.yml"), config.to_string()).unwrap();
        run(program("cp")
            .args(["-r", &format!("{FOLDER}/rules")])
            .arg(&folder));
        if is_hasty {
            let mut sed = program("sh");
            run(sed
                .args(["-c", "sed -i 's/^\\( *for:\\).*/\\1 2s/' rules/*"])
                .current_dir(&folder));
        }
        let mut command = program("prometheus");
        command
            .current_dir(folder)
            .arg("--web.listen-address=127.0.0.1:9090");
        command.env("KUBERNETES_SERVICE_HOST", lab.members[0].ip.to_string());
        command.env("KUBERNETES_SERVICE_PORT", API_PORT.to_string());
        let process = Process::spawn("prometheus", &mut command);
        wait_until("Prometheus to be ready", || {
            assert!(
                process.is_running(),
                "Prometheus has ended; Debian's cannot discover Pods, so take that one off PATH"
            );
            matches!(
                http::get((Ipv4Addr::LOCALHOST, 9090), "/-/ready"),
                Ok((200, _))
            )
        });
        Self(process)
    }

    /// The labels of each series that has a number.
    #[track_caller]
    pub fn query(&self, query: &str) -> Vec<Value> {
        self.0.assert_running();
        let mut path = String::from("/api/v1/query?query=");
        for byte in query.bytes() {
            write!(path, "%{byte:02x}").unwrap();
        }
        let (code, body) = http::get((Ipv4Addr::LOCALHOST, 9090), &path).unwrap();
        assert_eq!(code, 200, "{query}: {body}");
        let answer: Value = serde_json::from_str(&body).unwrap();
        let series = items(&answer["data"]["result"]).filter(|one| one["value"][1] != "NaN");
        series.map(|one| one["metric"].clone()).collect()
    }

    #[track_caller]
    pub fn wait(&self, query: &str) -> Vec<Value> {
        wait_for(query, WAIT_LIMIT, || {
            Some(self.query(query)).filter(|series| !series.is_empty())
        })
    }
}
