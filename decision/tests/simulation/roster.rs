//! Who counts as a member.

use drainward_decision::{Deferral, RosterProblem};
use drainward_simulation::{Agents, Members, World, agent_address};

use super::Action::*;
use super::{Cluster, Setup, start};

fn has_peers(cluster: &Cluster, peers: &[usize]) -> bool {
    (cluster.agent(0).peer_agents()).eq(peers.iter().copied().map(agent_address))
}

#[test]
fn a_member_that_joins_is_found_and_one_that_has_gone_is_kept_for_ten_minutes() {
    let mut cluster = start(World {
        absent: Members::only(2),
        ..Setup::USUAL.world()
    });
    assert!(has_peers(&cluster, &[1]));
    cluster.act(PowerOn(2));
    cluster.run_until(30, |cluster| has_peers(cluster, &[1, 2]));
    cluster.act(PowerOff(1));
    let kept = cluster.run_until(700, |cluster| has_peers(cluster, &[2]));
    assert!(kept > 600_000, "{kept}");
}

#[test]
fn a_drained_peer_that_the_policy_keeps_unlisted_stays_a_member() {
    let mut world = Setup::USUAL.world();
    world.service.has_policy = true;
    let mut cluster = start(world);
    cluster.act(Drain(1, 60));
    cluster.run(700);
    assert!(!cluster.is_listed(1) && has_peers(&cluster, &[1, 2]));
    assert_eq!(cluster.agent(1).roster_problem, None);
}

#[test]
fn endpoints_that_never_list_this_member_are_no_list_of_members() {
    let mut world = Setup::USUAL.world();
    world.service.lists_balancer = true;
    let mut cluster = start(world.clone());
    let now = cluster.agent(0);
    assert_eq!(now.roster_problem, Some(RosterProblem::NotMembers));
    assert_eq!(now.peers, None);
    cluster.act(Cordon(0));
    cluster.run(20);
    assert_eq!(cluster.agent(0).deferral(), Some(Deferral::PeersUnknown));

    world.agents = Some(Agents {
        names_peers: true,
        ..Agents::default()
    });
    let mut cluster = start(world);
    cluster.act(Cordon(0));
    cluster.run_until(20, |cluster| cluster.pool() == [1, 2]);
}

#[test]
fn the_known_peers_stand_while_the_api_cannot_be_read_and_through_a_restart() {
    let mut cluster = Setup::USUAL.start();
    cluster.act(Blind(0, true));
    cluster.act(StartAgent(0));
    cluster.run(5);
    let problem = cluster.agent(0).roster_problem;
    assert_eq!(problem, Some(RosterProblem::Unreadable));
    assert!(has_peers(&cluster, &[1, 2]));
    cluster.act(Drain(0, 60));
    cluster.run_until(20, |cluster| cluster.pool() == [1, 2]);
}
