//! The scenarios. The package in `model/` runs the sweeps among them with far more cases.

mod gate;
mod histories;
mod letting_go;
mod pool;
mod shedding;

use super::{Action, Algorithm, Checks, Cluster, PROVIDER, Setup};

/// Whether this is the optimised build, which can afford thousands of runs.
const THOROUGH: bool = false;

const GATE: Setup = Setup {
    checks: Checks::Gate,
    ..Setup::USUAL
};
const OVN: Setup = Setup {
    passthrough: true,
    algorithm: Algorithm::Random,
    ..GATE
};
/// For the rules that must hold on timers alone.
const NO_CANARIES: Setup = Setup {
    canaries: false,
    ..Setup::USUAL
};

impl Cluster {
    /// Replaces a member, and waits until its successor is in the pool.
    #[track_caller]
    fn replace(&mut self, member: usize) {
        self.act(Action::Replace(member));
        self.finish_stops();
        self.run(10);
        self.act(Action::PowerOn(member));
        self.run_until(200, |cluster| cluster.pool().contains(&member));
    }

    #[track_caller]
    fn assert_unharmed(&self) {
        let record = &self.record;
        let found = (
            self.lost(),
            record.empty_for,
            record.released_in_pool,
            record.false_seen,
        );
        assert_eq!(
            found,
            (0, 0, 0, 0),
            "lost, empty, released early, false `seen`: {:?}\n{}",
            self.setup,
            self.describe()
        );
    }
}
