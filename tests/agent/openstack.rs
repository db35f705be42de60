//! One replacement behind each of OpenStack's real balancers. The benchmark has whole rollouts.

use crate::lab::rolling_update::{Processes, RollingUpdate, Step};
use crate::lab::{Provider, Timing};
use crate::support::SECOND;

pub fn a_stop_fails_no_request(provider: Provider) {
    let balancer = provider.start(Timing::FAST);
    let cluster = Box::new(Processes::start(&*balancer));
    let mut update = RollingUpdate::new(balancer, cluster, Timing::FAST);
    // The end of the measurement waits for any request that hangs.
    update.quiet_time = 2 * SECOND;
    // With this timeout no timer ends the wait before the canaries do, however long the trials take.
    update.install(&["--gate", "--check-timeout=1m"].map(String::from));

    let outcome = update.replace_oldest();
    let (requests, hold) = (outcome.through_balancer, outcome.hold.unwrap());
    let counts = requests.during(Step::Stop);
    println!("{counts:?}\n{hold}");
    assert!(!hold.released_in_pool && hold.was_seen(), "{hold}");
    // The benchmark has the tight bound.
    assert!(hold.length < 40 * SECOND, "{hold}");
    let errors = &requests.report["errors"];
    assert_eq!(counts.map(|count| count.failed), [0; 3], "{errors}");
    assert!(counts.iter().all(|count| count.total > 0), "{counts:?}");
    assert_eq!(update.balancer.pool(), ["cp2", "cp3", "cp4"]);
}
