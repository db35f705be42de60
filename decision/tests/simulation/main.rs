//! Scenarios on the simulated cluster. `--ignored` runs the sweeps among them with far more cases.

mod balancers;
mod drawn;
mod floating;
mod gate;
mod handoff;
mod histories;
mod joining;
mod letting_go;
mod mended;
mod observations;
mod pool;
mod quorum;
mod roster;
mod service;
mod setup;
mod shedding;

use drainward_simulation::{Action, Algorithm, Cluster};
use setup::{Checks, GATE, NO_CANARIES, OVN, PROVIDER, Scenario, Setup, start};

/// Makes two tests of a sweep: a short one, and an ignored one that is thorough.
macro_rules! sweep {
    ($name:ident) => {
        mod $name {
            #[test]
            fn briefly() {
                super::$name(false);
            }

            #[test]
            #[ignore = "it takes long"]
            fn thoroughly() {
                super::$name(true);
            }
        }
    };
}
use sweep;
