//! A new member behind a quick TCP monitor, with no peer's agent to tell it who checks.

use drainward_simulation::{Members, World};

use super::Action::*;
use super::{Cluster, GATE, Setup};

fn joining() -> Cluster {
    let setup = Setup {
        monitor: (1000, 3, 2),
        ..GATE
    };
    let mut world = World {
        absent: Members::only(2),
        ..setup.world()
    };
    // A peer with no agent counts only after the rise time of the slowest monitor.
    (world.apiservers.start, world.apiservers.forbids) = (90_000, 8000);
    let mut cluster = Cluster::new(world);
    cluster.run(120);
    cluster.act(KillAgent(0));
    cluster.act(KillAgent(1));
    cluster.act(PowerOn(2));
    cluster
}

fn refuses_all(cluster: &Cluster) -> bool {
    cluster.agent(2).orders.gate.refuses_nodes
}

#[test]
fn it_gets_no_client_until_it_has_been_ready() {
    let mut cluster = joining();
    let before = cluster.lost();
    cluster.run(97);
    assert_eq!(cluster.pool(), [0, 1]);
    cluster.run_until(10, |cluster| cluster.pool() == [0, 1, 2]);
    assert_eq!(cluster.lost(), before);
}

#[test]
fn with_no_other_member_nobody_is_refused() {
    let mut cluster = joining();
    cluster.run(80);
    assert!(refuses_all(&cluster));
    cluster.act(PowerOff(0));
    cluster.act(PowerOff(1));
    cluster.run(8);
    assert!(!refuses_all(&cluster));
}

#[test]
fn a_new_agent_beside_an_old_apiserver_that_fails_refuses_no_pod() {
    let mut cluster = Cluster::new(GATE.world());
    cluster.act(FailReadyz(2, true));
    cluster.run(60);
    assert_eq!(cluster.agent(2).phase, drainward_decision::Phase::Starting);
    assert!(cluster.agent(2).orders.gate.closed && !refuses_all(&cluster));
}
