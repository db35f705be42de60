//! The losses that drainward does not prevent, measured with it running.

#![allow(
    clippy::unwrap_used,
    reason = "a panic is how the lab reports a failure"
)]

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::Duration;

use bytes::Bytes;
use drainward_lab as lab;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use lab::{Defence, Lab, Member, Rollout, Timing, measure, stop_measuring};

fn measured(lab: &Lab, what: &str, act: impl FnOnce()) {
    let measuring = measure(lab, &["--clients", "48"]);
    act();
    let (report, _) = stop_measuring(measuring);
    println!("{what}: {}", lab::losses(&report));
}

fn leader(lab: &Lab) -> (&Member, &Member) {
    let index = lab
        .members
        .iter()
        .position(|member| member.etcd.is_leader())
        .unwrap();
    (&lab.members[index], &lab.members[(index + 1) % 3])
}

async fn connect(lab: &Lab) -> SendRequest<Full<Bytes>> {
    let tcp = tokio::net::TcpStream::connect(lab.balancer_address())
        .await
        .unwrap();
    let tls = tokio_rustls::TlsConnector::from(lab.members[0].apiserver.admin());
    let stream = tls
        .connect("kubernetes".try_into().unwrap(), tcp)
        .await
        .unwrap();
    let (sender, connection) = handshake(hyper_util::rt::TokioIo::new(stream))
        .await
        .unwrap();
    tokio::spawn(connection);
    sender
}

/// Writes over a kept HTTP/1.1 connection, and opens another once that is seen to be closed.
async fn keep_writing(lab: &Lab, stop: &AtomicBool) -> (u32, u32) {
    let (mut sender, mut sent, mut failed) = (connect(lab).await, 0, 0);
    while !stop.load(Relaxed) {
        tokio::time::sleep(Duration::from_millis(20)).await;
        let write = http::Request::patch("/api/v1/namespaces/default").header("host", "kubernetes");
        let write = write
            .header("content-type", "application/merge-patch+json")
            .body("{}".into());
        let _ = sender.ready().await;
        match sender.try_send_request(write.unwrap()).await {
            Ok(answer) => {
                sent += 1;
                let lost =
                    !answer.status().is_success() && !answer.headers().contains_key("retry-after");
                failed += u32::from(answer.into_body().collect().await.is_err() || lost);
            }
            Err(mut error) => {
                let begun = u32::from(error.take_message().is_none());
                (sent, failed, sender) = (sent + begun, failed + begun, connect(lab).await);
            }
        }
    }
    (sent, failed)
}

fn main() {
    lab::isolated_main(Duration::from_mins(10), || {
        let rollout = Rollout::untold(Lab::builder(), Defence::SidePort, Timing::USUAL, &[]);
        let (lab, stop) = (&rollout.lab, AtomicBool::new(false));
        let counts = std::thread::scope(|scope| {
            scope.spawn(|| {
                (0..3).for_each(|member| drop(rollout.restart(member)));
                stop.store(true, Relaxed);
            });
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            let writers = (0..9).map(|_| keep_writing(lab, &stop));
            runtime
                .unwrap()
                .block_on(futures_util::future::join_all(writers))
        });
        let (sent, failed) = counts
            .iter()
            .fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        println!("HTTP/1.1 writes over 3 restarts: {failed} of {sent}");

        measured(lab, "10 changes of etcd's leader", || {
            for _ in 0..10 {
                let (from, to) = leader(lab);
                from.etcd.ctl(&["move-leader", &to.etcd.id()]);
                sleep(Duration::from_secs(1));
            }
        });
    });
}
