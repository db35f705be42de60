//! Balancers as users have them. Each of these broke a promise on real programs.

use drainward_decision::{HoldKind, Release};
use drainward_simulation::{
    Action, Agents, Algorithm, Balancer, Check, Clients, Cluster, Event, Forwarding, Members,
    Monitor, Path, Place, Time, Trial, World,
};

use Action::*;

const DRAIN: (Time, Action) = (0, Drain(0, 120));
const AWAIT: (Time, Action) = (0, AwaitStops);
const TWO_CORDONS: [(Time, Action); 4] = [
    (0, Cordon(0)),
    (20_000, Uncordon(0)),
    (20_000, Cordon(1)),
    (20_000, Uncordon(1)),
];
const TWO_DRAINS: [(Time, Action); 4] = [DRAIN, AWAIT, (0, Resume(0)), (20_000, Drain(0, 120))];

/// Round robin with `option redispatch`, which checks twice a second.
fn haproxy(check: Check) -> Balancer {
    Balancer {
        check,
        monitor: Monitor {
            interval: 500,
            timeout: 500,
            ..Monitor::default()
        },
        clients: Clients {
            gap: Some(50),
            ..Clients::default()
        },
        ..Balancer::default()
    }
}

fn nginx() -> Balancer {
    Balancer {
        forwarding: Forwarding::Nginx,
        ..haproxy(Check::None)
    }
}

fn without_redispatch(retries: u32) -> Balancer {
    Balancer {
        forwarding: Forwarding::Haproxy {
            retries,
            redispatch: false,
        },
        ..haproxy(Check::Tcp)
    }
}

fn on_a_worker(check: Check) -> Balancer {
    Balancer {
        place: Place::Worker(0),
        is_endpoint: false,
        ..haproxy(check)
    }
}

fn world(balancers: &[Balancer], history: &[(Time, Action)]) -> World {
    World {
        balancers: balancers.into(),
        history: history.into(),
        ..World::default()
    }
}

fn gated(balancers: &[Balancer], history: &[(Time, Action)]) -> World {
    World {
        agents: Some(Agents {
            gate: true,
            ..Agents::default()
        }),
        ..world(balancers, history)
    }
}

fn with_pods(mut world: World) -> World {
    world.service.pods.gap = Some(50);
    world
}

/// For several seeds, no judge finds a fault, nothing is lost, and `is_right` holds.
#[track_caller]
fn assert_served(world: &World, is_right: impl Fn(&Trial) -> bool) {
    for seed in 0..4 {
        let trial = Trial::trace(&World {
            seed,
            ..world.clone()
        });
        let is_harmless = trial.with.lost() == 0 && trial.with.expected_loss() < 0.01;
        assert!(
            trial.faults().is_empty() && is_harmless && is_right(&trial),
            "{trial}"
        );
    }
}

/// Whether so many runs of `drain --wait` succeeded.
fn drains(count: usize) -> impl Fn(&Trial) -> bool {
    move |trial| {
        trial
            .with
            .record
            .count(|event| *event == Event::HoldEnded(0, HoldKind::Command, Some(Release::Drained)))
            == count
    }
}

/// Losing nothing is all that is asked.
fn anyhow(_: &Trial) -> bool {
    true
}

#[test]
fn the_only_member_that_the_balancer_lists_stays() {
    let balancer = Balancer {
        omits: vec![1, 2].into(),
        ..haproxy(Check::SidePort)
    };
    let world = world(&[balancer], &[(0, Cordon(0)), DRAIN]);
    assert_served(&world, |trial| trial.with.pool() == [0] && drains(0)(trial));
}

#[test]
fn a_neighbour_at_a_deleted_members_address_closes_no_gate_in_shared_trouble() {
    let history = [
        (0, Replace(2)),
        AWAIT,
        (5000, Neighbour(2)),
        (30_000, FailEveryReadyz(true)),
        (30_000, FailEveryReadyz(false)),
    ];
    assert_served(&gated(&[haproxy(Check::Tcp)], &history), |trial| {
        trial.with.record.empty_for == 0
    });
}

#[test]
fn the_pods_of_a_worker_that_runs_its_own_haproxy_are_not_refused() {
    let balancers = [haproxy(Check::Tcp), on_a_worker(Check::Tcp)];
    assert_served(&with_pods(gated(&balancers, &[(0, Cordon(0))])), anyhow);
}

#[test]
fn a_cordon_costs_nothing_with_no_redispatch() {
    assert_served(&gated(&[without_redispatch(3)], &TWO_CORDONS), anyhow);
}

#[test]
fn a_cordon_costs_nothing_with_no_retries() {
    assert_served(&gated(&[without_redispatch(0)], &TWO_CORDONS), anyhow);
}

#[test]
fn a_cordon_costs_nothing_under_source_hashing_with_no_canaries() {
    let balancer = Balancer {
        algorithm: Algorithm::SourceHash,
        is_reachable: false,
        monitor: Monitor::default(),
        ..haproxy(Check::Tcp)
    };
    assert_served(&gated(&[balancer], &TWO_CORDONS), anyhow);
}

#[test]
fn a_new_apiserver_that_answers_403_stays_out() {
    let balancer = Balancer {
        monitor: Monitor::default(),
        ..haproxy(Check::Tcp)
    };
    let mut world = gated(&[balancer], &[(0, PowerOn(2)), (30_000, Reload)]);
    (world.absent, world.apiservers.forbids) = (Members::only(2), 12_000);
    assert_served(&world, |trial| trial.with.pool() == [0, 1, 2]);
}

#[test]
fn a_slow_write_outlasts_the_handoff() {
    let mut balancer = haproxy(Check::SidePort);
    balancer.clients.slow = Some(9000);
    // The one slow client is on each member in turn, and its write has just begun.
    for member in 0..3 {
        let mut world = world(&[balancer], &[(3900, Drain(member, 120))]);
        world.apiservers.shutdown_delay = 0;
        assert_served(&world, anyhow);
    }
}

#[test]
fn a_sick_member_with_the_most_clients_sheds_none_while_it_is_in_the_pool() {
    let balancer = Balancer {
        algorithm: Algorithm::LeastConnections,
        ..haproxy(Check::TcpEnded)
    };
    let history = [(0, Load(0, 30)), (0, FailReadyz(0, true)), (90_000, Reload)];
    assert_served(&gated(&[balancer], &history), |trial| {
        trial.with.record.shed_in_pool == 0
    });
}

#[test]
fn a_drained_member_stays_out_when_its_agent_restarts() {
    for balancer in [nginx(), haproxy(Check::TcpEnded)] {
        let balancer = Balancer {
            place: Place::Appliance,
            ..balancer
        };
        let history = [DRAIN, AWAIT, (15_000, StartAgent(0)), (20_000, Reload)];
        assert_served(&gated(&[balancer], &history), |trial| {
            let mut until_drained = trial.with.world.clone();
            until_drained.history.truncate(2);
            let clients = |trial: &Trial| trial.with.clients_sent(Path::Balancer(0), 0);
            drains(1)(trial) && clients(trial) == clients(&Trial::run(&until_drained))
        });
    }
}

#[test]
fn nothing_is_assumed_of_a_balancer_whose_checks_never_failed() {
    let balancer = Balancer {
        place: Place::Appliance,
        is_reachable: false,
        ..haproxy(Check::TcpEnded)
    };
    assert_served(&gated(&[balancer], &[DRAIN]), |trial| {
        drains(usize::from(trial.with.pool() == [1, 2]))(trial)
    });
}

#[test]
fn a_drain_waits_for_a_slower_balancer_that_canaries_do_not_meet() {
    let slower = Balancer {
        is_endpoint: false,
        monitor: Monitor {
            interval: 3000,
            ..Monitor::default()
        },
        forwarding: Forwarding::Passthrough,
        ..haproxy(Check::SidePort)
    };
    let world = world(&[haproxy(Check::SidePort), slower], &[DRAIN]);
    assert_served(&world, drains(1));
}

#[test]
fn a_drain_waits_for_kubesprays_haproxy_on_a_worker() {
    let mut proxy = on_a_worker(Check::Readyz);
    (proxy.monitor.interval, proxy.monitor.fall) = (15_000, 2);
    let mut world = with_pods(gated(&[proxy], &[DRAIN]));
    world.service.has_policy = true;
    world.agents = world.agents.map(|agents| Agents {
        node_proxies: true,
        ..agents
    });
    assert_served(&world, drains(1));
}

#[test]
fn a_lasting_client_that_comes_just_before_the_let_go_is_handed_off() {
    for moment in (0..1000).step_by(200) {
        let world = world(&[haproxy(Check::SidePort)], &[DRAIN, (moment, Load(0, 1))]);
        assert_served(&world, |trial| {
            drains(1)(trial) && trial.with.sessions_on(0) == 0
        });
    }
}

#[test]
fn a_drained_member_notices_the_clients_of_a_balancer_that_has_moved() {
    let balancer = Balancer {
        monitor: Monitor::default(),
        ..haproxy(Check::Tcp)
    };
    let moves = (15_000, MoveSource { balancer: 0 });
    let history = [DRAIN, AWAIT, moves, (30_000, Reload)];
    assert_served(&gated(&[balancer], &history), |trial| {
        trial.with.pool() == [1, 2]
    });
}

#[test]
fn a_drain_works_ten_seconds_after_the_monitor_was_mended() {
    let mend = SetCheck {
        balancer: 0,
        check: Check::SidePort,
    };
    let history = [(0, Drain(0, 20)), AWAIT, (0, mend), (10_000, Drain(0, 20))];
    for check in [Check::Tcp, Check::SidePortAnyStatus] {
        assert_served(&world(&[haproxy(check)], &history), drains(1));
    }
}

#[test]
fn the_emptiest_member_drains_again_under_least_connections() {
    let mut balancer = haproxy(Check::SidePort);
    (balancer.algorithm, balancer.clients.watches) = (Algorithm::LeastConnections, 600);
    assert_served(&world(&[balancer], &TWO_DRAINS), drains(2));
}

#[test]
fn a_member_whose_peers_are_backups_drains_twice() {
    let balancer = Balancer {
        backups: vec![1, 2].into(),
        uses_all_backups: true,
        ..haproxy(Check::SidePort)
    };
    assert_served(&world(&[balancer], &TWO_DRAINS), drains(2));
}

#[test]
fn a_prober_on_a_worker_whose_pods_dial_the_member_is_no_balancer() {
    let prober = Balancer {
        clients: Clients::default(),
        ..on_a_worker(Check::SidePort)
    };
    let mut world = with_pods(world(&[haproxy(Check::SidePort), prober], &[DRAIN]));
    world.service.pods.gap = Some(4);
    assert_served(&world, drains(1));
}

#[test]
fn a_dead_second_address_of_the_endpoint_does_not_stop_a_drain() {
    let world = World {
        has_dead_address: true,
        ..gated(&[haproxy(Check::Tcp)], &TWO_DRAINS)
    };
    assert_served(&world, drains(2));
}

#[test]
fn an_https_check_whose_size_varies_is_learnt() {
    let balancer = Balancer {
        monitor: Monitor {
            interval: 10_000,
            ..Monitor::default()
        },
        ..haproxy(Check::TlsVarying)
    };
    assert_served(&gated(&[balancer], &[]), |trial| {
        (0..3).all(|member| !trial.with.memory(member).checkers.is_empty())
    });
}

#[test]
fn with_haproxy_on_the_members_a_drain_ends_or_gives_its_cause() {
    let balancer = Balancer {
        place: Place::Members,
        ..haproxy(Check::Readyz)
    };
    for member in [0, 1] {
        assert_served(&gated(&[balancer], &[(0, Drain(member, 240))]), anyhow);
    }
}

#[test]
fn a_drain_works_behind_nginx() {
    assert_served(&gated(&[nginx()], &[DRAIN]), drains(1));
}

#[test]
fn a_drain_works_behind_a_balancer_that_has_a_copy_of_the_members_certificate() {
    let balancer = Balancer {
        certificate_of: Some(0),
        ..haproxy(Check::SidePort)
    };
    assert_served(&world(&[balancer], &[DRAIN]), drains(1));
}

#[test]
fn a_stop_with_no_retries_loses_less_than_with_no_agent() {
    for stop in [Replace(0), ChangeManifest(0)] {
        for interval in [500, 2000] {
            let mut balancer = without_redispatch(0);
            balancer.monitor.interval = interval;
            let trial = Trial::trace(&gated(&[balancer], &[(0, stop)]));
            let lost = [&trial.with, &trial.without].map(Cluster::expected_loss);
            assert!(lost[0] < lost[1], "{trial}");
        }
    }
}

#[test]
fn pulses_follow_fastinter_and_downinter() {
    for (changing, down) in [(Some(2500), None), (None, Some(2500)), (Some(1250), None)] {
        let mut balancer = without_redispatch(3);
        balancer.is_reachable = false;
        balancer.monitor = Monitor {
            interval: 5000,
            changing,
            down,
            ..Monitor::default()
        };
        assert_served(&gated(&[balancer], &[DRAIN]), drains(1));
    }
}

fn ovn() -> Balancer {
    Balancer {
        place: Place::Appliance,
        algorithm: Algorithm::Random,
        forwarding: Forwarding::Passthrough,
        ..haproxy(Check::Tcp)
    }
}

#[test]
fn the_address_that_ovn_gives_to_a_returning_canary_is_no_path() {
    assert_served(&gated(&[ovn()], &[DRAIN]), |trial| {
        drains(1)(trial) && trial.with.record.longest_hold < 5000
    });
}

#[test]
fn a_steady_tls_client_of_one_member_neither_keeps_it_nor_is_refused_for_a_cordon() {
    // A prober whose check is one small request is such a client.
    let client = Balancer {
        is_endpoint: false,
        omits: vec![1, 2].into(),
        clients: Clients::default(),
        ..haproxy(Check::Tls)
    };
    assert_served(&gated(&[ovn(), client], &[(0, Cordon(0))]), |trial| {
        trial.with.pool() == [1, 2] && trial.with.pool_of(Path::Balancer(1)).has(0)
    });
}

#[test]
fn a_host_with_a_steady_tls_client_is_not_refused_while_ovn_still_brings_its_other_clients() {
    let stops_polling = SetCheck {
        balancer: 1,
        check: Check::None,
    };
    let slow_ovn = Balancer {
        monitor: Monitor::default(),
        ..ovn()
    };
    let after_polls = [(0, stops_polling), DRAIN];
    for (omits, history) in [
        (vec![], &[DRAIN][..]),
        (vec![], &after_polls),
        (vec![1, 2], &after_polls),
    ] {
        let poller = Balancer {
            place: Place::Client,
            is_endpoint: false,
            omits: omits.into(),
            clients: Clients::default(),
            ..haproxy(Check::Tls)
        };
        assert_served(&gated(&[slow_ovn, poller], history), drains(1));
    }
}

#[test]
fn backups_count_soon_after_their_agents_have_started() {
    let balancer = Balancer {
        backups: vec![1, 2].into(),
        ..haproxy(Check::SidePort)
    };
    let mut cluster = Cluster::new(world(&[balancer], &[]));
    cluster.run_until(10, Cluster::agents_count_on_everyone);
}

#[test]
fn a_source_that_a_drain_waits_for_is_shown_though_it_neither_checks_nor_met_a_canary() {
    let mut cluster = Cluster::new(World {
        balancers: vec![Balancer {
            is_reachable: false,
            ..nginx()
        }],
        ..World::default()
    });
    cluster.run(110);
    assert_eq!(cluster.agent(0).paths.rows, []);
    cluster.act(Cordon(0));
    cluster.run_until(60, |cluster| cluster.agent(0).stuck().is_some());
    let paths = &cluster.agent(0).paths;
    let rows: Vec<_> = (paths.rows.iter().map(|row| (row.source, row.let_go))).collect();
    assert_eq!(rows, [(paths.endpoint[0], None)]);
}
