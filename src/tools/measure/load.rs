//! The three kinds of client: new connections, long-lived writers and watches.

use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::maybe_done;
use http::Method;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval_at, sleep, timeout};

use super::client::{Call, Client, TIMEOUT};
use super::report::{Kind, Report};
use crate::api::{Credential, Failure, Target};
use crate::base::lock;
use crate::config::Name;

const LABEL: &str = "drainward.io/measure";
/// Room for one attempt that hangs, and another.
const CLEAN_UP: Duration = Duration::from_secs(15);
/// Requests that are due are made up for, unless the process was stopped for longer than this.
const CATCH_UP: Duration = Duration::from_secs(1);

pub struct Load {
    endpoint: Arc<(Target, Credential)>,
    namespace: String,
    /// Tells this run's Leases from any other's.
    run: String,
    created: AtomicU32,
    started: Instant,
    report: Mutex<Report>,
}

impl Load {
    pub fn new(target: Target, credential: Credential, namespace: &Name) -> Self {
        Self {
            endpoint: Arc::new((target, credential)),
            namespace: namespace.to_string(),
            run: format!("{:016x}", RandomState::new().hash_one(())),
            created: AtomicU32::new(0),
            started: Instant::now(),
            report: Mutex::new(Report::starting_now()),
        }
    }

    pub fn report(&self) -> Report {
        lock(&self.report).clone()
    }

    pub fn client(&self) -> Client {
        Client::new(self.endpoint.clone())
    }

    fn lease(&self, index: u32) -> String {
        format!("drainward-measure-{}-{index}", self.run)
    }

    fn call(&self, method: Method, rest: &str, body: Value) -> Call {
        let namespace = &self.namespace;
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases{rest}");
        Call(method, path, body)
    }

    pub async fn create_leases(&self, count: u32) -> Result<(), String> {
        let (client, server) = (self.client(), &self.endpoint.0.server);
        for index in 0..count {
            let metadata = json!({"name": self.lease(index), "labels": {LABEL: self.run}});
            let call = self.call(Method::POST, "", json!({"metadata": metadata}));
            let created = client.call(&call, &mut 0).await.map(drop);
            // One whose answer was lost may exist.
            let maybe = matches!(created, Ok(()) | Err(Failure::TimedOut));
            self.created.fetch_add(maybe.into(), Relaxed);
            created.map_err(|why| format!("cannot create a Lease through {server}: {why}"))?;
        }
        Ok(())
    }

    pub async fn delete_leases(&self) -> Result<(), String> {
        let (namespace, selector) = (&self.namespace, format!("{LABEL}={}", self.run));
        let query = format!("?labelSelector={selector}");
        let call = self.call(Method::DELETE, &query, Value::Null);
        let delete = async {
            while self.created.load(Relaxed) > 0 && self.client().call(&call, &mut 0).await.is_err()
            {
                sleep(Duration::from_secs(1)).await;
            }
        };
        timeout(CLEAN_UP, delete).await.map_err(|_| {
            format!("cannot clean up; run: kubectl delete leases -n {namespace} -l {selector}")
        })
    }

    /// Makes one request, and counts it in the second in which it began.
    async fn request(&self, kind: Kind, client: &Client, call: &Call) -> bool {
        let (at, mut retried) = (self.started.elapsed(), 0);
        let failure = client.fetch(call, &mut retried).await.err();
        lock(&self.report).count(kind, at, retried > 0, failure.as_ref());
        failure.is_none()
    }

    pub async fn new_connections(self: Arc<Self>, rate: u32, stop: watch::Receiver<bool>) {
        let read = || {
            let load = self.clone();
            async move {
                let call = load.call(Method::GET, &format!("/{}", load.lease(0)), Value::Null);
                load.request(Kind::NewConnection, &load.client(), &call)
                    .await
            }
        };
        repeat(Duration::ZERO, Duration::from_secs(1) / rate, stop, read).await;
    }

    pub async fn long_lived(
        self: Arc<Self>,
        index: u32,
        offset: Duration,
        interval: Duration,
        stop: watch::Receiver<bool>,
    ) {
        let client = Arc::new(self.client());
        let write = |holder: String| {
            let (load, client) = (self.clone(), client.clone());
            async move {
                let patch = json!({"spec": {"holderIdentity": holder}});
                let call = load.call(Method::PATCH, &format!("/{}", load.lease(index)), patch);
                load.request(Kind::Write, &client, &call).await
            }
        };
        let last = format!("{}-last", self.run);
        let alive = Mutex::new(Duration::ZERO);
        let mut watching = pin!(maybe_done(self.watch(index, &client, &last, &alive)));
        let mut writing = pin!(async {
            let write_time = || write(self.started.elapsed().as_micros().to_string());
            repeat(offset, interval, stop, write_time).await;
            // A watch on a dead connection looks like a quiet one, until it misses a write.
            write(last.clone()).await
        });
        let written = tokio::select! {
            written = &mut writing => written,
            () = &mut watching => writing.await,
        };
        let limit = if written { TIMEOUT } else { Duration::ZERO };
        if timeout(limit, watching).await.is_err() {
            let failure = Failure::Broken("a watch missed the last write".into());
            let (at, mut report) = (*lock(&alive), lock(&self.report));
            report.count(Kind::Watch, at, false, Some(&failure));
            report.count_watch_gap(self.started.elapsed().saturating_sub(at));
        }
    }

    /// Returns when `last` is seen. A watch is counted in the second in which it was last alive.
    async fn watch(&self, index: u32, client: &Client, last: &str, alive: &Mutex<Duration>) {
        let lease = self.lease(index);
        let query = format!("?watch=true&fieldSelector=metadata.name={lease}");
        let call = self.call(Method::GET, &query, Value::Null);
        let mut ended: Option<Instant> = None;
        loop {
            let mut retried = 0;
            let watch = async {
                *lock(alive) = self.started.elapsed();
                let (mut body, mut line) = (client.call(&call, &mut retried).await?, Vec::new());
                while let Some(frame) = body.frame().await {
                    let frame = frame.map_err(|error| Failure::broken(&error))?;
                    line.extend(frame.into_data().unwrap_or_default());
                    *lock(alive) = self.started.elapsed();
                    if let Some(ended) = ended.take() {
                        lock(&self.report).count_watch_gap(ended.elapsed());
                    }
                    if String::from_utf8_lossy(&line).contains(last) {
                        return Ok(true);
                    }
                    // Enough is kept for `last` to be found across two frames.
                    line.drain(..line.len().saturating_sub(last.len()));
                }
                Ok::<_, Failure>(false)
            };
            let (outcome, at) = (watch.await, *lock(alive));
            lock(&self.report).count(Kind::Watch, at, retried > 0, outcome.as_ref().err());
            ended.get_or_insert_with(Instant::now);
            match outcome {
                Ok(true) => return,
                Ok(false) => sleep(Duration::from_millis(50)).await,
                Err(_) => sleep(Duration::from_secs(1)).await,
            }
        }
    }
}

/// Starts `act` on schedule, however long earlier ones take, and then waits for them all.
async fn repeat<F>(
    offset: Duration,
    interval: Duration,
    mut stop: watch::Receiver<bool>,
    act: impl Fn() -> F,
) where
    F: Future<Output = bool> + Send + 'static,
{
    let mut ticks = interval_at(Instant::now() + offset, interval);
    let mut under_way = JoinSet::new();
    loop {
        tokio::select! {
            due = ticks.tick() => {
                under_way.spawn(act());
                if due.elapsed() > CATCH_UP {
                    ticks.reset();
                }
            }
            Some(_) = under_way.join_next() => {}
            _ = stop.changed() => break,
        }
    }
    under_way.join_all().await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn requests_that_fall_due_in_a_stall_are_still_made() {
        let ((stop, stopped), made) = (watch::channel(false), AtomicU32::new(0));
        let interval = Duration::from_millis(10);
        let act = || {
            if made.fetch_add(1, Relaxed) == 0 {
                std::thread::sleep(20 * interval);
            }
            async { true }
        };
        let stop_soon = async {
            while made.load(Relaxed) < 2 {
                tokio::task::yield_now().await;
            }
            sleep(interval).await;
            stop.send_replace(true);
        };
        tokio::join!(repeat(Duration::ZERO, interval, stopped, act), stop_soon);
        assert!(made.load(Relaxed) >= 20, "{made:?}");
    }
}
