//! Members that each run an etcd.

use drainward_decision::{
    Cause, Content, Deferral, Drain as Command, Object, Observation, Phase, Quorum, Reading,
    Release, Revision,
};
use drainward_simulation::World;

use super::Action::*;
use super::{Cluster, Scenario, Setup, start};

fn stacked(members: usize) -> Cluster {
    let setup = Setup {
        members,
        ..Setup::USUAL
    };
    start(World {
        is_stacked: true,
        ..setup.world()
    })
}

/// With its last member off.
fn short_of_one(members: usize, seconds: u64) -> Cluster {
    let mut cluster = stacked(members);
    cluster.act(PowerOff(members - 1));
    cluster.run(seconds);
    cluster
}

fn drain(cluster: &mut Cluster, member: usize) -> Option<Release> {
    cluster.act(Drain(member, 60));
    cluster.finish_stops();
    cluster.release(member)
}

#[test]
fn a_drain_is_refused_while_another_member_is_off_however_long_ago_that_was() {
    // After ten minutes the agents have forgotten that peer.
    for seconds in [0, 20, 700] {
        let mut cluster = short_of_one(3, seconds);
        assert_eq!(drain(&mut cluster, 0), Some(Release::Deadline));
        assert_eq!(cluster.agent(0).deferral(), Some(Deferral::Quorum));
        assert_eq!(cluster.pool(), [0, 1]);
        cluster.act(PowerOn(2));
        assert_eq!(drain(&mut cluster, 0), Some(Release::Drained));
    }
}

#[test]
fn a_member_that_was_drained_before_the_other_failed_is_judged_again() {
    let mut cluster = stacked(3);
    assert_eq!(drain(&mut cluster, 0), Some(Release::Drained));
    cluster.act(PowerOff(2));
    cluster.run(1);
    assert_eq!(drain(&mut cluster, 0), Some(Release::Deadline));
    assert!(
        cluster
            .agent(0)
            .reasons()
            .concat()
            .contains("not safe to stop")
    );
}

#[test]
fn drains_that_come_at_once_take_turns() {
    let mut cluster = stacked(3);
    (0..3).for_each(|member| cluster.act(Drain(member, 300)));
    for member in 0..3 {
        cluster.run_until(90, |cluster| cluster.release(member).is_some());
        cluster.run(20);
        let withdrawn = (0..3).filter(|one| cluster.agent(*one).phase.is_withdrawn());
        assert_eq!(withdrawn.collect::<Vec<_>>(), [member]);
        assert_eq!(cluster.release(member), Some(Release::Drained));
        cluster.act(Resume(member));
    }
    cluster.assert_unharmed();
}

#[test]
fn five_members_can_spare_two_and_two_members_go_on() {
    let mut cluster = short_of_one(5, 20);
    assert_eq!(drain(&mut cluster, 0), Some(Release::Drained));
    assert_eq!(drain(&mut cluster, 1), Some(Release::Deadline));

    let mut cluster = stacked(2);
    assert_eq!(drain(&mut cluster, 0), Some(Release::Drained));
    assert_eq!(cluster.agent(0).quorum, Quorum::NoneToSpare);
}

#[test]
fn a_guard_is_held_to_its_deadline_by_which_the_member_has_left_the_pool() {
    let mut cluster = short_of_one(3, 20);
    cluster.act(Replace(0));
    cluster.finish_stops();
    assert_eq!(cluster.release(0), Some(Release::Deadline));
    assert_eq!(cluster.record.released_in_pool, 0);
}

#[test]
fn a_machines_guard_does_not_wait_for_the_quorum() {
    let mut cluster = short_of_one(3, 20);
    cluster.act(Replace(0));
    let node = Reading {
        name: "cp0".into(),
        revision: Revision {
            read: u64::MAX,
            version: 0,
        },
        content: Some(Content {
            uid: Some("cp0".into()),
            marks: [Cause::Cordon.into()].into(),
            is_machine: true,
            ..Content::default()
        }),
    };
    cluster.tell(0, Observation::Read(Object::Node, node));
    cluster.finish_stops();
    assert_eq!(cluster.release(0), Some(Release::Drained));
}

#[test]
fn nor_does_a_restart_of_the_apiserver_or_a_forced_drain() {
    let mut cluster = short_of_one(3, 20);
    cluster.act(ChangeManifest(0));
    cluster.finish_stops();
    assert_ne!(cluster.release(0), Some(Release::Deadline));

    for (reason, force) in [(Command::FOR_INSTALL, false), ("", true)] {
        let (mut cluster, reason) = (short_of_one(3, 20), reason.into());
        cluster.tell(0, Observation::Drain(Command { reason, force }));
        cluster.run_until(30, |cluster| cluster.agent(0).phase == Phase::HandingOff);
        let is_released = drain(&mut cluster, 0) == Some(Release::Drained);
        assert_eq!(is_released, force);
    }
}
