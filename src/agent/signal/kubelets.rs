//! Finds out whether a checker is a Node, whose Pods share its address.

use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::agent::handle::DecisionHandle;
use crate::decision::{Evidence, Observation};

pub const KUBELET_PORT: u16 = 10250;
const TIMEOUT: Duration = Duration::from_secs(1);

pub async fn follow(decision: &DecisionHandle) {
    loop {
        let source = decision.next(|now| now.paths.unidentified).await;
        let connect = timeout(TIMEOUT, TcpStream::connect((source, KUBELET_PORT)));
        let evidence = Evidence::IsNode(source, matches!(connect.await, Ok(Ok(_))));
        decision.apply(Observation::Balancer(evidence)).await;
    }
}
