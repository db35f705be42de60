//! The leader's watch of the Clusters, and when each is visited.
//!
//! Workload clusters are polled. A watch of each would cost memory, and would be one of the very
//! connections that a drain waits for. A change in the management cluster brings a visit forward.

use std::collections::HashMap;
use std::convert::Infallible;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kube::runtime::{reflector, watcher};
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::agents::{AgentArgs, Agents};
use super::cluster::{Cluster, Defaults, Wanted};
use super::visit::{Fleet, Memory, Pace, Visit};
use crate::base::lock;
use crate::controller::context::Context;
use crate::controller::machine::Machine;
use crate::controller::metrics::RequestKind;
use crate::controller::watch;

const TICK: Duration = Duration::from_millis(250);
/// The most visits at a time. It bounds the memory, and a silent cluster holds one for 5 s.
const CONCURRENCY: usize = 64;
const BUSY_PAUSE: Duration = Duration::from_secs(2);
/// The pause between idle visits grows with the fleet, so that the work does not.
const IDLE_PAUSE_PER_CLUSTER: Duration = Duration::from_millis(60);
const MIN_IDLE_PAUSE: Duration = Duration::from_secs(5);
const MAX_IDLE_PAUSE: Duration = Duration::from_secs(30);
const NAMESPACE_POLL: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(3);

/// A failure in here never stops the hooks from being served.
pub async fn follow(context: &Arc<Context>, options: &AgentArgs) {
    let mut logged = None;
    loop {
        let Err(problem) = watch(context, options).await;
        let had_worked = lock(&context.replica).clusters.take().is_some();
        context.metrics.count_failure(RequestKind::Watch);
        if had_worked || logged.as_ref() != Some(&problem) {
            tracing::warn!(
                problem,
                "cannot watch Clusters, so their label has no effect"
            );
        }
        logged = Some(problem);
        sleep(RETRY).await;
    }
}

async fn watch(context: &Arc<Context>, options: &AgentArgs) -> Result<Infallible, String> {
    let management = &context.management;
    let version = management.version().await.map_err(|why| why.to_string())?;
    let version = version.ok_or("Cluster API is not installed")?;
    let read_defaults = async || {
        let defaults = Defaults::read(&management.client, management.namespace.as_ref()).await;
        defaults.map_err(|failure| format!("cannot read the Namespaces: {failure}"))
    };
    let defaults = Mutex::new(read_defaults().await?);
    let agents = Agents::new(options, management).await;
    let writer = reflector::store::Writer::new(version);
    let fleet = Fleet {
        context: context.clone(),
        version,
        clusters: writer.as_reader(),
        agents: agents.map_err(|failure| format!("cannot read the controller's Pod: {failure}"))?,
        wave_size: options.wave_size.into(),
        begun: Mutex::default(),
    };
    let events = watcher(management.all::<Cluster>(&version), watch::config());
    let mut events = Box::pin(reflector(writer, events));
    let keep_cache = async {
        while let Some(event) = events.next().await {
            event.map_err(watch::describe)?;
        }
        Err("the watch ended".to_owned())
    };
    let keep_defaults = async {
        loop {
            sleep(NAMESPACE_POLL).await;
            let read = read_defaults().await?;
            *lock(&defaults) = read;
        }
    };
    tokio::select! {
        failed = keep_cache => failed,
        failed = keep_defaults => failed,
        never = visit_when_due(&fleet, &defaults) => Ok(never),
    }
}

/// One Cluster's place in the schedule.
struct Slot {
    /// `None` while a visit has it.
    memory: Option<Memory>,
    /// A hash of what the last visit was given.
    inputs: u64,
    due: Instant,
}

struct Job {
    cluster: Arc<Cluster>,
    machines: Vec<Arc<Machine>>,
    wanted: Wanted,
}

impl Job {
    fn inputs(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (&self.wanted, &self.cluster.control_plane).hash(&mut hasher);
        for one in &self.machines {
            let (node, is_deleting) = (one.node.is_some(), one.deleted_at().is_some());
            (
                one.uid(),
                node,
                is_deleting,
                one.hook.is_some(),
                &one.addresses,
            )
                .hash(&mut hasher);
        }
        hasher.finish()
    }

    async fn run(self, fleet: &Fleet, mut memory: Memory) -> (String, Memory, Pace) {
        let machines: Vec<_> = self
            .machines
            .into_iter()
            .map(Arc::unwrap_or_clone)
            .collect();
        let visit = Visit {
            fleet,
            cluster: &self.cluster,
            machines: &machines,
            memory: &mut memory,
        };
        let pace = visit.run(&self.wanted).await;
        (self.cluster.uid().into(), memory, pace)
    }
}

/// The Clusters that are labelled, or still have something of the controller's.
fn jobs(clusters: Vec<Arc<Cluster>>, machines: &[Arc<Machine>], defaults: &Defaults) -> Vec<Job> {
    let mut planes = HashMap::<_, Vec<_>>::new();
    for machine in machines.iter().filter(|one| one.control_plane) {
        let key = (machine.namespace(), machine.cluster.as_str());
        planes.entry(key).or_default().push(machine.clone());
    }
    let job = |cluster: Arc<Cluster>| {
        let machines = planes.get(&(cluster.namespace(), cluster.name()));
        let mut machines = machines.cloned().unwrap_or_default();
        machines.sort_by(|a, b| a.name().cmp(b.name()));
        let wanted = cluster.wanted(defaults);
        let has_traces = cluster.condition.is_some() || machines.iter().any(|one| one.has_own_hook);
        (wanted != Wanted::No || has_traces).then_some(Job {
            cluster,
            machines,
            wanted,
        })
    };
    clusters.into_iter().filter_map(job).collect()
}

async fn visit_when_due(fleet: &Fleet, defaults: &Mutex<Defaults>) -> Infallible {
    let replica = &fleet.context.replica;
    if fleet.clusters.wait_until_ready().await.is_ok() {
        tracing::info!(clusters = fleet.clusters.len(), "watching Clusters");
        lock(replica).clusters = Some(fleet.clusters.clone());
    }
    let (mut slots, mut visits) = (HashMap::<String, Slot>::new(), FuturesUnordered::new());
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = ticks.tick() => {}
            Some((uid, memory, pace)) = visits.next() => {
                let pause = pause(pace, slots.len());
                if let Some(slot) = slots.get_mut(&uid) {
                    (slot.memory, slot.due) = (Some(memory), Instant::now() + pause);
                }
                continue;
            }
        }
        let Some(machines) = lock(replica).machines.as_ref().map(reflector::Store::state) else {
            continue;
        };
        let mut jobs = jobs(fleet.clusters.state(), &machines, &lock(defaults));
        // Its finalizers must be in place before the first hook is.
        if !fleet.context.installation.guard(!jobs.is_empty()) {
            continue;
        }
        jobs.retain(|job| !job.cluster.paused && !job.cluster.is_deleting());
        let (now, mut due, mut before) = (Instant::now(), Vec::new(), std::mem::take(&mut slots));
        for job in jobs {
            let (uid, inputs) = (job.cluster.uid().to_owned(), job.inputs());
            let slot = before.remove(&uid).unwrap_or_else(|| Slot {
                memory: Some(Memory::default()),
                inputs,
                due: now,
            });
            if slot.memory.is_some() && (slot.inputs != inputs || slot.due <= now) {
                due.push((slot.inputs == inputs, slot.due, job));
            }
            slots.insert(uid, slot);
        }
        slots.extend(before.into_iter().filter(|(_, slot)| slot.memory.is_none()));
        // Those that have changed go first, and then those that have waited longest.
        due.sort_by_key(|(is_unchanged, since, _)| (*is_unchanged, *since));
        for (.., job) in due.into_iter().take(CONCURRENCY - visits.len()) {
            if let Some(slot) = slots.get_mut(job.cluster.uid()) {
                slot.inputs = job.inputs();
                visits.push(job.run(fleet, slot.memory.take().unwrap_or_default()));
            }
        }
    }
}

fn pause(pace: Pace, clusters: usize) -> Duration {
    match pace {
        Pace::Busy => BUSY_PAUSE,
        Pace::Idle => (IDLE_PAUSE_PER_CLUSTER
            .saturating_mul(clusters.try_into().unwrap_or(u32::MAX)))
        .clamp(MIN_IDLE_PAUSE, MAX_IDLE_PAUSE),
    }
}
