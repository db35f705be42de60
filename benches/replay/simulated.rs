//! What the simulation allows in one world. A run depends on when its checks and clients happen to
//! come, which a replay cannot copy, so the world is run many times with those drawn anew.

use drainward_simulation::{Cluster, Event, Members, Path, Record, Time, World};

use crate::{Sample, WARM_UP, steps};

const RUNS: u64 = 20;
/// How much sooner or later than in a simulated run a pool may change.
const SLACK: Time = 1500;

pub struct Simulated(Vec<Run>);

struct Run {
    cluster: Cluster,
    /// When the warm-up ended, and then each step.
    ends: Vec<Time>,
    first_pools: Vec<Members>,
}

impl Run {
    fn new(world: &World) -> Self {
        let mut cluster = Cluster::new(world.clone());
        cluster.run_ms(WARM_UP);
        (cluster.record, cluster.is_traced) = (Record::default(), true);
        let pool = |index| cluster.pool_of(Path::Balancer(index));
        let first_pools = (0..world.balancers.len()).map(pool).collect();
        let mut ends = vec![cluster.now];
        for (wait, action) in steps(world) {
            cluster.run_ms(wait);
            cluster.act(action);
            ends.push(cluster.now);
        }
        cluster.run_ms(world.aftermath());
        Self {
            cluster,
            ends,
            first_pools,
        }
    }

    /// Every pool that this balancer has around the sample's moment.
    fn pools(&self, balancer: usize, sample: &Sample) -> Vec<Members> {
        let moment = self.ends[sample.steps] + sample.since;
        let mut pools = vec![self.first_pools[balancer]];
        for (time, event) in &self.cluster.record.events {
            if let Event::Pool(path, pool) = event
                && *path == Path::Balancer(balancer)
                && *time <= moment + SLACK
            {
                pools.retain(|_| time + SLACK > moment);
                pools.push(*pool);
            }
        }
        pools
    }
}

impl Simulated {
    pub fn run(world: &World) -> Self {
        let reseeded = |seed| World {
            seed,
            ..world.clone()
        };
        Self((0..RUNS).map(|seed| Run::new(&reseeded(seed))).collect())
    }

    fn pools(&self, balancer: usize, sample: &Sample) -> impl Iterator<Item = Members> {
        self.0
            .iter()
            .flat_map(move |run| run.pools(balancer, sample))
    }

    pub fn allows(&self, sample: &Sample) -> bool {
        let mut pools = sample.pools.iter().enumerate();
        pools.all(|(index, pool)| self.pools(index, sample).any(|one| one == *pool))
    }

    /// Whether it allows nothing else.
    pub fn is_certain(&self, sample: &Sample) -> bool {
        let mut pools = sample.pools.iter().enumerate();
        pools.all(|(index, pool)| self.pools(index, sample).all(|one| one == *pool))
    }

    /// The fewest and the most requests that a run lost.
    pub fn losses(&self) -> (u64, u64) {
        let all = (self.0.iter()).map(|run| run.cluster.record.lost_connections);
        (all.clone().min().unwrap(), all.max().unwrap())
    }

    /// None where every run loses none, some where every run loses some, and within a factor of two.
    pub fn allows_loss(&self, lost: usize) -> bool {
        let (least, most) = self.losses();
        (least.div_ceil(2)..=most * 2).contains(&(lost as u64))
    }

    pub fn timeline(&self) -> String {
        self.0[0].cluster.timeline()
    }
}
