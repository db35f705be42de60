//! The handoff: one SIGTERM for each apiserver, and resets where that cannot work.

use drainward_decision::{NoRestart, Release};
use drainward_simulation::{Apiservers, Event, World};

use super::Action::*;
use super::{Cluster, Scenario, Setup, start};

fn sigterms(cluster: &Cluster) -> usize {
    cluster.record.count(|event| *event == Event::Sigterm(0))
}

fn installed() -> World {
    World {
        apiservers: Apiservers::default(),
        ..Setup::USUAL.world()
    }
}

#[test]
fn an_agent_that_restarts_at_any_moment_sends_no_second_sigterm() {
    for moment in [0, 100, 600, 4900] {
        let mut cluster = start(installed());
        cluster.act(Replace(0));
        cluster.run_until(30, |cluster| sigterms(cluster) == 1);
        cluster.run_ms(moment);
        cluster.act(StartAgent(0));
        cluster.finish_stops();
        assert_eq!(sigterms(&cluster), 1);
        cluster.assert_unharmed();
    }
}

#[test]
fn a_hung_apiserver_gets_the_fallback_reset() {
    let mut cluster = start(installed());
    cluster.act(Cordon(0));
    cluster.run(15);
    // A peer in doubt forbids shedding, which would move the clients too.
    cluster.act(Overload(1, true));
    cluster.act(Hang(0, true));
    cluster.act(Drain(0, 60));
    cluster.finish_stops();
    assert_eq!(cluster.release(0), Some(Release::Drained));
    assert_eq!(cluster.agent(0).no_restart, Some(NoRestart::SignalIgnored));
    assert_eq!((sigterms(&cluster), cluster.sessions_on(0)), (1, 0));
}

#[test]
fn an_apiserver_that_would_keep_its_watches_is_not_signalled() {
    let mut world = installed();
    world.apiservers.ends_watches = false;
    let mut cluster = start(world);
    cluster.act(Drain(0, 30));
    cluster.finish_stops();
    assert_eq!(cluster.release(0), Some(Release::Drained));
    assert_eq!((sigterms(&cluster), cluster.sessions_on(0)), (0, 0));
    cluster.assert_unharmed();
}

#[test]
fn a_second_drain_costs_no_back_off_of_the_kubelets() {
    let mut cluster = start(installed());
    for _ in 0..2 {
        cluster.act(Load(0, 4));
        cluster.act(Drain(0, 60));
        cluster.finish_stops();
        cluster.run_until(1, |cluster| !cluster.agent(0).ready);
        cluster.run_until(4, |cluster| cluster.agent(0).ready);
        cluster.act(Resume(0));
        cluster.run(10);
    }
    assert_eq!(sigterms(&cluster), 2);
    cluster.assert_unharmed();
}

#[test]
fn a_stream_does_not_keep_the_apiserver_for_its_whole_minute() {
    let mut world = installed();
    world.balancers[0].clients.streams = 9;
    let mut cluster = start(world);
    cluster.act(Drain(0, 45));
    cluster.finish_stops();
    assert_eq!(cluster.release(0), Some(Release::Drained));
    let resets = |event: &Event| matches!(event, Event::Resetting(0, _, 1..));
    assert_eq!(cluster.record.count(resets), 1);
}
