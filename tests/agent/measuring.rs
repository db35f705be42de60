//! `drainward measure` itself. What it counts in a rollout is tested with rollouts.

use serde_json::json;

use crate::lab::{self, API_PORT, Balancer, Cli, Lab, drainward, measure, stop_measuring};
use crate::support::assert_has;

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
        assert_has(&outcome.stdout, &["no answer in time"]);
        assert_has(&outcome.stderr, &["cannot clean up; run: kubectl delete"]);
        assert_eq!(outcome.code, Some(1));
    });
}
