//! The three kinds of client: new connections, long-lived writers and watches.

use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::maybe_done;
use http::Method;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval_at, sleep, timeout};

use super::client::{Call, Client, TIMEOUT};
use super::reflector::{Ending, Reflector};
use super::report::{Kind, Report};
use crate::api::{Endpoint, Failure, OBJECT_LIMIT};
use crate::base::lock;
use crate::config::Name;

pub const LABEL: &str = "drainward.io/measure";
/// Room for one attempt that hangs, and another.
const CLEAN_UP: Duration = Duration::from_secs(15);
/// Requests that are due are made up for, unless the process was stopped for longer than this.
const CATCH_UP: Duration = Duration::from_secs(1);

pub struct Load {
    endpoint: Arc<Endpoint>,
    pub namespace: String,
    /// Tells this run's objects from any other's.
    pub run: String,
    created: AtomicU32,
    started: Instant,
    report: Mutex<Report>,
}

impl Load {
    pub fn new(endpoint: Endpoint, namespace: &Name) -> Self {
        Self {
            endpoint: Arc::new(endpoint),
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
        let (client, server) = (self.client(), &self.endpoint.server);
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
        let query = format!("?labelSelector={LABEL}={}", self.run);
        let delete = self.call(Method::DELETE, &query, Value::Null);
        let any_exist = self.created.load(Relaxed) > 0;
        self.clean_up("leases", any_exist.then_some(delete)).await
    }

    /// Repeats the call that deletes this run's objects of a kind, if there are any.
    pub async fn clean_up(&self, kind: &str, delete: Option<Call>) -> Result<(), String> {
        let delete = async {
            while let Some(call) = &delete
                && self.client().call(call, &mut 0).await.is_err()
            {
                sleep(Duration::from_secs(1)).await;
            }
        };
        timeout(CLEAN_UP, delete).await.map_err(|_| {
            let (namespace, run) = (&self.namespace, &self.run);
            format!("cannot clean up; run: kubectl delete {kind} -n {namespace} -l {LABEL}={run}")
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
        let watcher = Mutex::new(Watcher {
            heard: self.started.elapsed(),
            ..Watcher::default()
        });
        let mut watching = pin!(maybe_done(self.watch(index, &client, &last, &watcher)));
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
            let (watcher, mut report) = (lock(&watcher), lock(&self.report));
            report.count(Kind::Watch, watcher.alive, false, Some(&failure));
            let silence = self.started.elapsed().saturating_sub(watcher.heard);
            report.count_watch_gap(silence);
            report.count_silence(silence);
        }
    }

    /// Returns when `last` is seen. A watch is counted in the second in which it was last alive.
    async fn watch(&self, index: u32, client: &Client, last: &str, watcher: &Mutex<Watcher>) {
        let selector = format!("fieldSelector=metadata.name={}", self.lease(index));
        loop {
            let query = format!("?{selector}&{}", lock(watcher).reflector.begin());
            let (call, mut retried) = (self.call(Method::GET, &query, Value::Null), 0);
            let began = self.started.elapsed();
            lock(watcher).alive = began;
            let ending = match client.call(&call, &mut retried).await {
                Ok(body) => self.read_events(body, last, watcher).await,
                Err(failure) => Some(Ending::NotBegun(failure)),
            };
            let pause = {
                let (mut watcher, mut report) = (lock(watcher), lock(&self.report));
                let failure = ending.as_ref().and_then(Ending::failure);
                report.count(Kind::Watch, watcher.alive, retried > 0, failure);
                let Some(ending) = ending else { return };
                let now = self.started.elapsed();
                watcher.ended.get_or_insert(now);
                let (pause, relists) = watcher.reflector.end(&ending, now.saturating_sub(began));
                report.relists += u32::from(relists);
                pause
            };
            sleep(pause).await;
        }
    }

    /// `None` once `last` is seen.
    async fn read_events(
        &self,
        mut body: Incoming,
        last: &str,
        watcher: &Mutex<Watcher>,
    ) -> Option<Ending> {
        let (running, mut pending) = (self.started.elapsed(), Vec::new());
        while let Some(frame) = body.frame().await {
            match frame {
                Ok(frame) => pending.extend(frame.into_data().unwrap_or_default()),
                Err(error) if error.is_timeout() => {
                    return Some(Ending::LostPing(Failure::broken(&error)));
                }
                Err(error) => return Some(Ending::Cut(Failure::broken(&error))),
            }
            while let Some(end) = pending.iter().position(|byte| *byte == b'\n') {
                let event: Value = serde_json::from_slice(&pending[..end]).unwrap_or_default();
                pending.drain(..=end);
                if event["type"].as_str().is_none_or(|kind| kind == "ERROR") {
                    return Some(Ending::ErrorEvent);
                }
                let (mut watcher, mut report) = (lock(watcher), lock(&self.report));
                watcher.reflector.see(&event["object"]);
                watcher.alive = self.started.elapsed();
                // Only an event shows that the server has taken the version.
                if let Some(ended) = watcher.ended.take() {
                    report.count_watch_gap(running.saturating_sub(ended));
                }
                report.count_silence(watcher.alive.saturating_sub(watcher.heard));
                watcher.heard = watcher.alive;
                if event["object"]["spec"]["holderIdentity"] == last {
                    return None;
                }
            }
            if pending.len() > OBJECT_LIMIT {
                return Some(Ending::ErrorEvent);
            }
        }
        Some(Ending::Clean)
    }
}

/// One client's watches. Its times are since the start of the measurement.
#[derive(Default)]
struct Watcher {
    reflector: Reflector,
    /// The last event.
    heard: Duration,
    /// That, or the beginning of the present watch.
    alive: Duration,
    /// The end of the last watch that worked, until another does.
    ended: Option<Duration>,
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
