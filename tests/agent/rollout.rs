//! The main job: a real balancer drops a marked member before it stops.

use crate::lab::{self, Defence, Lab, Monitor, Rollout, Timing};
use crate::support::{SECOND, all_agents, assert_lost_nothing, passes};

#[test]
fn a_cordoned_member_leaves_the_pool_while_it_serves_and_its_stop_fails_no_connection() {
    lab::isolated(|| {
        let lab = Lab::builder().members(3).ipv6().start();
        let agents = all_agents(&lab, &["--apiserver", "https://[::1]:6443"]);
        let balancer = lab.balancer(Monitor::Http).start();
        balancer.wait_pool(&["cp1", "cp2", "cp3"]);
        let traffic = lab.traffic(20);

        lab.api.cordon("cp2");
        agents[1].wait_phase("drained");
        assert_eq!(balancer.pool(), ["cp1", "cp3"]);
        assert!(lab.member("cp2").apiserver.is_ready());
        assert!(passes(&agents[0]) && passes(&agents[2]));

        lab.member("cp2").power_off();
        traffic.wait_more(60);
        let tally = traffic.finish();
        assert_eq!(tally.failed, 0, "{:?}", tally.errors);
    });
}

pub fn with_the_gate() {
    let rollout = Rollout::start(Defence::Gate, Timing::SHORT, &[]);
    for step in [rollout.restart(1), rollout.retire(0)] {
        assert_lost_nothing(&step);
        // The benchmark has the tight bound.
        assert!(
            step.held <= step.allowed + 3 * SECOND,
            "held for {:?}",
            step.held
        );
    }
}

#[test]
fn without_the_agent_the_same_replacement_fails_requests_and_breaks_watches() {
    lab::isolated(|| {
        let step = Rollout::start(Defence::Readyz, Timing::SHORT, &[]).retire(0);
        assert!(
            step.failed().iter().all(|failed| *failed > 0),
            "{:?}",
            step.failed()
        );
        assert_eq!(step.exit_code, Some(1));
    });
}
