//! A floating address: its holder is not drained until it has moved.

use drainward_decision::{Blocker, Phase, Release, Stuck};
use drainward_simulation::{Clients, Event, Floating, Members, Path, World};

use super::Action::*;
use super::{Cluster, start};

fn floating(has_kube_vip: bool) -> Cluster {
    let clients = Clients {
        gap: Some(50),
        watches: 12,
        ..Clients::default()
    };
    start(World {
        balancers: Vec::new(),
        floating: Some(Floating {
            has_kube_vip,
            clients,
        }),
        ..World::default()
    })
}

#[test]
fn a_stop_moves_the_address_and_its_stranded_clients_and_a_cordon_does_not() {
    let mut cluster = floating(true);
    cluster.act(Cordon(0));
    cluster.run(60);
    assert_eq!(cluster.pool_of(Path::Floating), Members::only(0));
    assert!(cluster.agent(0).blockers.contains(&Blocker::Address));
    cluster.act(Replace(0));
    cluster.finish_stops();
    cluster.run(60);
    assert_eq!(cluster.release(0), Some(Release::Drained));
    assert_eq!((cluster.sessions_on(1), cluster.lost()), (12, 0));
}

#[test]
fn the_holder_of_the_address_stays_withdrawing_and_is_stuck_in_the_end() {
    let mut cluster = floating(false);
    cluster.act(Drain(0, 300));
    cluster.run(40);
    assert_eq!(cluster.agent(0).stuck(), None);
    cluster.run(20);
    assert_eq!(cluster.agent(0).stuck(), Some(Stuck::AddressStays));
    assert_eq!(cluster.record.count(|one| *one == Event::Sigterm(0)), 0);

    cluster.act(TakeAddress(1));
    cluster.run_until(5, |cluster| cluster.agent(0).phase == Phase::Drained);
    cluster.act(TakeAddress(0));
    cluster.run_until(2, |cluster| cluster.agent(0).phase == Phase::Withdrawing);
}
