//! Follows one API object through whichever apiserver works.
//!
//! Each cycle is a new connection, a consistent read and a short watch. So a watch that has
//! died in silence, lost its place (410) or fallen behind is put right by the next cycle,
//! and none of them is a special case.

use std::time::Duration;

use http_body_util::BodyExt;
use kube::core::params::{ListParams, WatchParams};
use kube::core::{ObjectList, Request, Resource, WatchEvent};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until, timeout};

use super::Warmup;
use super::node::NodeNotes;
use crate::agent::Parts;
use crate::api::{Connection, Credential, Failure, OBJECT_LIMIT, Target};
use crate::config::Config;
use crate::decision::{Content, Object, Observation, Probe, Reading, Revision};
use crate::service::Topic;

const READ_TIMEOUT: Duration = Duration::from_secs(3);
const WATCH_SECONDS: u32 = 10;
/// With one read that times out, this keeps a dead watch's cost under 20 s.
const WATCH_TIMEOUT: Duration = Duration::from_secs(13);
const SHORTEST_CYCLE: Duration = Duration::from_secs(1);

/// Where one object is found.
pub struct Place {
    pub name: String,
    pub namespace: Option<String>,
    pub selector: String,
}

/// A kind of object that can mark the member.
pub trait Watched: Resource<DynamicType = ()> + Clone + DeserializeOwned {
    const OBJECT: Object;
    const TOPIC: Topic;

    /// `None` when the member has no such object.
    fn place(config: &Config, credential: &Credential) -> Option<Place>;

    fn content(&self, config: &Config) -> Content;

    fn notes(&self) -> Option<NodeNotes> {
        None
    }
}

pub async fn follow<K: Watched>(parts: &'static Parts, warmup: Warmup) {
    let mut follower = Follower::<K> {
        parts,
        revision: Revision::default(),
        warmup: Some(warmup),
        kind: std::marker::PhantomData,
    };
    loop {
        let started = Instant::now();
        if let Err(problem) = follower.cycle().await {
            let detail = format!("{problem}; the marks already known stand");
            let has_credential = parts.credentials.objects().is_complete();
            let notice = K::TOPIC.failed_request(detail, has_credential);
            parts.notices.set_problem(K::TOPIC, Some(notice));
            parts.decision.observe(Observation::Blind(K::OBJECT));
        }
        follower.warmup = None;
        sleep_until(started + SHORTEST_CYCLE).await;
    }
}

struct Follower<K> {
    parts: &'static Parts,
    revision: Revision,
    warmup: Option<Warmup>,
    kind: std::marker::PhantomData<K>,
}

impl<K: Watched> Follower<K> {
    async fn cycle(&mut self) -> Result<(), String> {
        let parts = self.parts;
        let credential = parts.credentials.objects();
        let Some(place) = K::place(&parts.config, &credential) else {
            return Ok(());
        };
        parts.metrics.expect_fresh(K::TOPIC.name());
        let cannot = format!("cannot watch {} {}", K::kind(&()), place.name);
        if !credential.is_complete() {
            return Err(format!("{cannot}: there is no credential yet"));
        }
        let probe = parts.decision.snapshot().last_probe;
        let mut failures = Vec::new();
        for target in parts.object_targets() {
            let local = target == parts.local.target();
            // An open watch would hold up the apiserver's exit.
            if local && probe == Some(Probe::ShuttingDown) {
                failures.push(format!("{}: it is shutting down", target.server));
                continue;
            }
            let gone_bad = parts.decision.until(|now| {
                local && now.last_probe != probe && now.last_probe != Some(Probe::Ready)
            });
            // The guard needs a read that began after its eviction.
            let read_is_wanted = async {
                parts.decision.until(|now| !now.orders.polls.node).await;
                (parts.decision)
                    .until(|now| now.orders.polls.node && K::OBJECT == Object::Node)
                    .await;
            };
            tokio::select! {
                () = gone_bad => return Ok(()),
                () = read_is_wanted => return Ok(()),
                ended = self.read_and_watch(&target, &credential, &place) => match ended {
                    Ok(()) => return Ok(()),
                    Err(failure) => failures.push(format!("{}: {failure}", target.server)),
                },
            }
        }
        Err(format!("{cannot}: {}", failures.join("; ")))
    }

    async fn read_and_watch(
        &mut self,
        target: &Target,
        credential: &Credential,
        place: &Place,
    ) -> Result<(), Failure> {
        let request = Request::new(K::url_path(&(), place.namespace.as_deref()));
        let read = async {
            let mut connection = Connection::open(target, credential).await?;
            let list = request.list(&ListParams::default().fields(&place.selector));
            let list: ObjectList<K> = connection.json(list).await?;
            Ok::<_, Failure>((connection, list))
        };
        let (mut connection, list) = timeout(READ_TIMEOUT, read).await??;
        let version = list.metadata.resource_version.unwrap_or_default();
        self.revision = Revision {
            read: self.revision.read + 1,
            version: 0,
        };
        self.report(place, list.items.first(), Some(&version)).await;
        self.warmup = None;

        let params = WatchParams::default().fields(&place.selector);
        let request = request.watch(&params.timeout(WATCH_SECONDS), &version);
        timeout(WATCH_TIMEOUT, async {
            let mut body = connection.stream(request).await?;
            let mut pending = Vec::new();
            while let Some(frame) = body.frame().await {
                let frame = frame.map_err(|error| Failure::broken(&error))?;
                let data = frame.into_data().unwrap_or_default();
                for piece in data.split_inclusive(|byte| *byte == b'\n') {
                    pending.extend_from_slice(piece);
                    if pending.len() > OBJECT_LIMIT {
                        return Err(Failure::Broken("an event is larger than 4 MiB".into()));
                    }
                    if piece.ends_with(b"\n")
                        && !self.take(place, &std::mem::take(&mut pending)).await?
                    {
                        return Ok(());
                    }
                }
            }
            Ok(())
        })
        .await?
    }

    /// Says whether the watch goes on.
    async fn take(&mut self, place: &Place, line: &[u8]) -> Result<bool, Failure> {
        let event = serde_json::from_slice(line).map_err(|error| Failure::broken(&error))?;
        let (object, exists): (K, _) = match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, true),
            WatchEvent::Deleted(object) => (object, false),
            WatchEvent::Bookmark(_) => return Ok(true),
            WatchEvent::Error(_) => return Ok(false),
        };
        let version = object.meta().resource_version.as_deref();
        self.report(place, exists.then_some(&object), version).await;
        Ok(true)
    }

    async fn report(&mut self, place: &Place, object: Option<&K>, version: Option<&str>) {
        let (parts, name) = (self.parts, place.name.clone());
        let version = version.and_then(|version| version.parse().ok());
        self.revision.version = version.unwrap_or(self.revision.version.saturating_add(1));
        let missing = || format!("there is no {} named {name}", K::kind(&()));
        parts.notices.set(K::TOPIC, object.is_none().then(missing));
        parts.metrics.mark_fresh(K::TOPIC.name());
        let reading = Reading {
            name,
            revision: self.revision,
            content: object.map(|object| object.content(&parts.config)),
        };
        parts
            .decision
            .apply(Observation::Read(K::OBJECT, reading))
            .await;
        if let Some(notes) = object.and_then(K::notes) {
            parts.node_notes.send_replace(notes);
        }
    }
}
