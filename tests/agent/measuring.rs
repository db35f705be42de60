//! `drainward measure` itself. What it counts in a rollout is tested with rollouts.

use serde_json::{Value, json};

use crate::lab::{
    self, API_PORT, Balancer, Cli, Lab, Monitor, Process, drainward, measure, program, stays,
    stop_measuring, wait_until,
};
use crate::support::{SECOND, assert_has};

#[test]
fn in_a_pod_it_uses_the_service_and_it_names_the_nodes_that_went_not_ready() {
    lab::isolated(|| {
        const ACCOUNT: &str = "/run/secrets/kubernetes.io/serviceaccount";
        let lab = Lab::start();
        let member = lab.member("cp1");
        let mut kubectl = lab::program("kubectl");
        kubectl.env("KUBECONFIG", lab.admin_kubeconfig(member.address(API_PORT)));
        kubectl.args(["apply", "--cache-dir=/run/kubectl", "--filename=-"]);
        lab::feed(&mut kubectl, include_str!("../../deploy/measure.yaml"));
        let token = lab
            .api
            .service_account_token("default", "drainward-measure");
        std::fs::create_dir_all(ACCOUNT).unwrap();
        std::fs::write(format!("{ACCOUNT}/token"), token).unwrap();
        std::fs::write(format!("{ACCOUNT}/namespace"), "default").unwrap();
        std::fs::write(format!("{ACCOUNT}/ca.crt"), &lab.ca.cert).unwrap();
        let start = || {
            let mut command = drainward();
            command.args(["measure", "--json", "--clients=1"]);
            command.env("HOME", "/none");
            command.env("KUBERNETES_SERVICE_HOST", member.ip.to_string());
            let running = Cli::spawn(command.env("KUBERNETES_SERVICE_PORT", API_PORT.to_string()));
            running.wait_log(" s  failed: ");
            running
        };

        let measuring = start();
        let unknown = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
        lab.api.patch("/api/v1/nodes/cp1/status", &unknown);
        let (report, code) = stop_measuring(measuring);
        assert_eq!(
            (code, &report["not_ready_nodes"]),
            (Some(0), &json!(["cp1"]))
        );

        // A credential that may not list Nodes still measures, and does not claim that none failed.
        lab.api
            .delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/drainward-measure");
        let measuring = start();
        measuring.terminate();
        let outcome = measuring.wait();
        assert_has(&outcome.stderr, &["cannot list the Nodes", "403"]);
        assert_has(&outcome.ok(), &["\"not_ready_nodes\":null"]);
    });
}

#[test]
fn retry_after_is_counted_on_its_own_and_nothing_is_left_behind() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        let run = |args: &[&str]| {
            let kubeconfig = lab.admin_kubeconfig(member.address(API_PORT));
            Cli::spawn(
                drainward()
                    .arg("measure")
                    .env("KUBECONFIG", kubeconfig)
                    .args(args),
            )
            .wait()
        };
        let leases = || {
            lab.api.get("/apis/coordination.k8s.io/v1/leases?labelSelector=drainward.io/measure")["items"].take()
        };

        let picture = lab::scratch("picture").join("timeline.svg");
        let outcome = run(&[
            "--duration",
            "3s",
            "--clients",
            "2",
            "--svg",
            picture.to_str().unwrap(),
        ]);
        assert_has(&outcome.stderr, &["failed: new connections 0 of "]);
        assert_has(
            &outcome.ok(),
            &[
                "long-lived writes",
                "Nodes that went NotReady: none",
                "watches                  2        0        0",
            ],
        );
        assert_has(
            &std::fs::read_to_string(picture).unwrap(),
            &["<svg", "0 of 2 failed", "</svg>"],
        );
        assert_eq!(leases(), json!([]));
        for (args, words) in [
            (["--namespace", "none"], "\"none\" not found"),
            (["--server", "https://192.0.2.1:1"], "connection refused"),
            (["--svg", "/none/a.svg"], "cannot write /none/a.svg"),
        ] {
            let refusal = run(&args);
            assert_eq!((refusal.code, refusal.stdout.as_str()), (Some(1), ""));
            assert_has(&refusal.stderr, &[words]);
        }

        // This proxy tells every tenth write to come back later.
        let folder = lab::scratch("proxy");
        std::fs::write(
            folder.join("proxy.pem"),
            member.serving_certificate(&lab.ca).combined(),
        )
        .unwrap();
        std::fs::write(
            folder.join("admin.pem"),
            lab.ca.client("admin", "system:masters").combined(),
        )
        .unwrap();
        let folder = folder.display();
        let proxy = Balancer::from_config(&format!(
            "defaults\n mode http\n timeout connect 5s\n timeout client 50s\n timeout server 50s
listen api
  bind :{API_PORT} ssl crt {folder}/proxy.pem alpn h2
  stick-table type integer size 1 store http_req_cnt
  http-request track-sc0 int(1) if {{ method PATCH }}
  http-request return status 429 content-type text/plain string busy hdr Retry-After 1 if {{ sc_http_req_cnt(0),mod(10) eq 1 }}
  server cp1 {} check ssl verify none crt {folder}/admin.pem\n",
            member.address(API_PORT),
        ));
        let (report, code) = stop_measuring(measure(&lab, &[]));
        assert_eq!(
            (code, &report["writes"]["failed"]),
            (Some(0), &json!(0)),
            "{}",
            report["errors"]
        );
        assert!(report["writes"]["retried"].as_u64() > Some(1));
        assert_eq!(leases(), json!([]));

        // A cluster that no longer answers does not keep the report back.
        let measuring = measure(&lab, &["--clients", "1"]);
        proxy.freeze();
        measuring.terminate();
        let outcome = measuring.wait();
        let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
        assert_has(&report["failures"].to_string(), &["no answer in time"]);
        assert!(report["longest_watch_gap_seconds"].as_f64() > Some(9.0));
        assert_has(&outcome.stderr, &["cannot clean up; run: kubectl delete"]);
        assert_eq!(outcome.code, Some(1));
    });
}

#[test]
fn it_reports_a_leader_that_does_no_work_and_what_cut_watches_cost() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        let _balancer = lab.balancer(Monitor::Tcp).start();
        let start = |name: &str, flags: &[&str]| {
            let mut command = program(name);
            command
                .args(["--leader-elect=false", "--secure-port=0"])
                .args(flags);
            let kubeconfig = lab.admin_kubeconfig(member.address(API_PORT));
            Process::spawn(name, command.arg("--kubeconfig").arg(kubeconfig))
        };
        let _manager = start(
            "kube-controller-manager",
            &["--controllers=replicaset,serviceaccount"],
        );
        let scheduler = start("kube-scheduler", &[]);
        let ours = |path: &str| {
            lab.api
                .get(&format!("{path}?labelSelector=drainward.io/measure"))
        };
        let await_pods = |count| {
            let mut seen = std::collections::BTreeSet::new();
            wait_until("the Pod to be replaced", || {
                seen.extend(
                    ours("/api/v1/pods")["items"][0]["metadata"]["uid"]
                        .as_str()
                        .map(String::from),
                );
                seen.len() == count
            });
        };

        let measuring = measure(&lab, &["--clients=2"]);
        await_pods(2);
        scheduler.freeze();
        stays("it measures", 4 * SECOND, || measuring.is_running());
        scheduler.thaw();
        // HAProxy passes the reset on, and the watches resume where they stood.
        member.host.run(
            "ss",
            &[
                "--kill",
                "dst",
                &lab::BALANCER_V4.to_string(),
                "sport",
                "=",
                ":6443",
            ],
        );
        await_pods(3);
        let (report, _) = stop_measuring(measuring);
        assert!(
            report["longest_leaderless_seconds"].as_f64() > Some(2.5),
            "{report}"
        );
        assert_eq!(
            (&report["watches"]["failed"], &report["relists"]),
            (&json!(2), &json!(0))
        );
        assert_eq!(ours("/apis/apps/v1/replicasets")["items"], json!([]));

        // A new apiserver's cache begins after the version at which they stood.
        let measuring = measure(&lab, &["--clients=2"]);
        member.apiserver.restart(&[]);
        let (report, _) = stop_measuring(measuring);
        assert!(report["relists"].as_u64() >= Some(2), "{report}");
        assert!(
            report["longest_silence_seconds"].as_f64() > Some(1.0),
            "{report}"
        );
    });
}
