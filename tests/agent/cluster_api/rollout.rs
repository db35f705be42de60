//! The main job: a Machine's deletion fails no request. Whole rollouts are in the benchmark.

use super::stage::{PRE_DRAIN, PRE_TERMINATE, Replacer};
use crate::lab::{Defence, Timing};
use crate::support::assert_lost_nothing;

pub fn by_gate() {
    let cluster = Replacer::start(Defence::Gate, Timing::SHORT, [&[PRE_TERMINATE], &[], &[]]);
    assert_lost_nothing(&cluster.retire(0));
    cluster.succeed(0);
    let bare = cluster.retire(1);
    assert!(bare.failed()[1] > 0, "{:?}", bare.failed());
}

pub fn by_side_port() {
    let cluster = Replacer::start(Defence::SidePort, Timing::SHORT, [&[PRE_DRAIN]; 3]);
    assert_lost_nothing(&cluster.retire(0));
}
