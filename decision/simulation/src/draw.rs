//! Draws a world from a seed. Each list of choices has their weights.

use crate::Action::{
    AwaitStops, ChangeManifest, Cordon, Crash, CutOff, Drain, FailEveryReadyz, FailOver,
    FailReadyz, Hang, KillAgent, Load, MoveSource, Neighbour, PowerOff, PowerOn, Reach, Reload,
    Replace, Resume, SetCheck, Sever, StartAgent, Uncordon,
};
use crate::network::WORKERS;
use crate::{
    Action, Agents, Algorithm, Apiservers, Balancer, Check, Clients, Forwarding, Members, Monitor,
    Place, Service, Time, World,
};

struct Dice(fastrand::Rng);

impl World {
    pub fn draw(seed: u64) -> Self {
        let mut dice = Dice(fastrand::Rng::with_seed(seed));
        loop {
            let world = dice.world(seed);
            if world.is_possible() {
                return world;
            }
        }
    }

    /// Whether its parts exist, and fit together.
    pub fn is_possible(&self) -> bool {
        let present = Members::first(self.members).less(self.absent);
        let exist = |set: Members| set.less(Members::first(self.members)).is_empty();
        let balancers = self.balancers.iter().all(|one| {
            exist(one.omits)
                && exist(one.backups)
                && one.certificate_of < Some(self.members)
                && !present.less(one.omits).is_empty()
                && (one.clients.exist() || !one.is_endpoint)
                && (one.forwarding != Forwarding::Nginx || one.check == Check::None)
                && (one.forwarding != Forwarding::Passthrough || one.certificate_of.is_none())
        });
        let actions = self.history.iter().all(|(_, action)| match *action {
            SetCheck { balancer, .. } => (self.balancers.get(balancer))
                .is_some_and(|one| one.forwarding != Forwarding::Nginx),
            MoveSource { balancer } => (self.balancers.get(balancer))
                .is_some_and(|one| matches!(one.place, Place::Host | Place::Appliance)),
            Sever(..) | Load(..)
                if !self
                    .balancers
                    .first()
                    .is_some_and(|one| one.clients.exist()) =>
            {
                false
            }
            _ => action.member() < Some(self.members),
        });
        let has_endpoint = self.balancers.iter().any(|one| one.is_endpoint);
        let endpoint = has_endpoint || !self.has_dead_address;
        let settings = self.agents.is_none_or(|all| all.gate || !all.node_proxies)
            && (self.apiservers.shutdown_delay > 0 || self.service.leave().is_some());
        settings && !present.is_empty() && exist(self.absent) && balancers && actions && endpoint
    }
}

impl Dice {
    fn percent(&mut self, chance: u32) -> bool {
        self.0.u32(..100) < chance
    }

    fn pick<T: Copy>(&mut self, choices: &[(u32, T)]) -> T {
        let mut roll = self.0.u32(..choices.iter().map(|one| one.0).sum::<u32>());
        for (weight, choice) in choices {
            match roll.checked_sub(*weight) {
                Some(rest) => roll = rest,
                None => return *choice,
            }
        }
        unreachable!("the roll is below the sum of the weights")
    }

    fn some(&mut self, members: usize, chance: u32) -> Members {
        let has_any = self.percent(chance);
        (0..members).filter(|_| has_any && self.0.bool()).collect()
    }

    fn world(&mut self, seed: u64) -> World {
        let members = self.pick(&[(4, 1), (24, 2), (60, 3), (5, 4), (7, 5)]);
        let (gate, has_pods) = (self.percent(60), self.percent(50));
        let mut balancers = Vec::new();
        for index in 0..self.pick(&[(4, 0), (76, 1), (16, 2), (4, 3)]) {
            let is_endpoint = self.percent(if index == 0 { 95 } else { 50 });
            balancers.push(Balancer {
                is_endpoint,
                ..self.balancer(members, gate)
            });
        }
        let has_proxies = self.percent(14);
        if has_proxies {
            let proxy = self.node_proxy(gate);
            balancers.extend((0..self.0.usize(1..=WORKERS)).map(|worker| Balancer {
                place: Place::Worker(worker),
                ..proxy
            }));
        }
        if self.percent(10) {
            balancers.push(self.prober());
        }
        let joins = self.percent(12);
        let mut world = World {
            seed,
            members,
            absent: joins.then_some(members - 1).into_iter().collect(),
            apiservers: Apiservers {
                forbids: self.pick(&[(80, 0), (10, 3000), (10, 12_000)]),
                ..Apiservers::default()
            },
            service: Service {
                has_policy: self.percent(60),
                lag: self.pick(&[(3, 1000), (1, 4000)]),
                pods: if has_pods {
                    self.clients()
                } else {
                    Clients::default()
                },
                ..Service::default()
            },
            balancers,
            has_dead_address: self.percent(5),
            ..World::default()
        };
        // Long enough to be judged. A hold that cannot end takes all of it.
        let slowest = (0..members).map(|member| world.drain_time(member)).max();
        let limit = world.rise_time() + slowest.unwrap_or(0) + 2000;
        world.agents = Some(Agents {
            gate,
            node_proxies: gate && has_proxies && self.percent(60),
            hook_limit: limit,
            guard_limit: limit,
            ..Agents::default()
        });
        world.history = self.history(&world, limit.div_ceil(1000));
        if world.service.has_policy && self.percent(70) {
            (world.service.may_leave, world.service.has_cilium) = (true, self.percent(25));
            // Pods then need no flag on the apiserver.
            if self.percent(30) {
                (
                    world.apiservers.shutdown_delay,
                    world.apiservers.ends_watches,
                ) = (0, false);
            }
        }
        world.apiservers.look_alike = self.percent(10);
        world
    }

    fn balancer(&mut self, members: usize, gate: bool) -> Balancer {
        use Algorithm::{LeastConnections, Random, RoundRobin, SourceHash};
        let forwarding = self.forwarding();
        let is_proxy = forwarding != Forwarding::Passthrough;
        Balancer {
            place: self.pick(&[
                (55, Place::Host),
                (40, Place::Appliance),
                (5 * u32::from(is_proxy), Place::Members),
            ]),
            omits: self.some(members, 10),
            backups: self.some(members, 14),
            uses_all_backups: self.percent(50),
            algorithm: if is_proxy {
                self.pick(&[(60, RoundRobin), (22, LeastConnections), (18, SourceHash)])
            } else {
                self.pick(&[(80, Random), (20, SourceHash)])
            },
            forwarding,
            check: self.check(forwarding, gate),
            monitor: self.monitor(),
            is_endpoint: true,
            is_reachable: self.percent(80),
            certificate_of: (is_proxy && self.percent(2)).then(|| self.0.usize(..members)),
            clients: self.clients(),
        }
    }

    fn node_proxy(&mut self, gate: bool) -> Balancer {
        let forwarding = self.pick(&[
            (4, Forwarding::Nginx),
            (5, Balancer::default().forwarding),
            (1, haproxy(3, false)),
        ]);
        Balancer {
            algorithm: self.pick(&[(1, Algorithm::RoundRobin), (1, Algorithm::LeastConnections)]),
            forwarding,
            check: self.check(forwarding, gate),
            monitor: self.monitor(),
            is_endpoint: false,
            clients: self.clients(),
            ..Balancer::default()
        }
    }

    fn prober(&mut self) -> Balancer {
        Balancer {
            place: self.pick(&[(1, Place::Host), (1, Place::Worker(0))]),
            check: self.pick(&[(3, Check::SidePort), (1, Check::Tcp), (1, Check::Readyz)]),
            monitor: self.monitor(),
            is_endpoint: false,
            clients: Clients::default(),
            ..Balancer::default()
        }
    }

    fn forwarding(&mut self) -> Forwarding {
        self.pick(&[
            (48, haproxy(3, true)),
            (4, haproxy(1, true)),
            (20, haproxy(3, false)),
            (5, haproxy(0, false)),
            (5, Forwarding::Nginx),
            (18, Forwarding::Passthrough),
        ])
    }

    /// Most operators point the monitor at what their agents can fail.
    fn check(&mut self, forwarding: Forwarding, gate: bool) -> Check {
        let (side, api) = if gate { (2, 8) } else { (20, 1) };
        let haproxy = u32::from(forwarding != Forwarding::Passthrough);
        let check = self.pick(&[
            (3 * side, Check::SidePort),
            (2 * side * haproxy, Check::SidePortWithState),
            (2, Check::SidePortAnyStatus),
            (6 * api, Check::Tcp),
            (api, Check::TcpEnded),
            (api, Check::Tls),
            (api * haproxy, Check::TlsVarying),
            (api, Check::Readyz),
            (2, Check::None),
        ]);
        if forwarding == Forwarding::Nginx {
            Check::None
        } else {
            check
        }
    }

    /// Slow monitors are rare here, since their worlds take long to run.
    fn monitor(&mut self) -> Monitor {
        let interval = self.pick(&[
            (14, 500),
            (26, 1000),
            (48, 2000),
            (8, 5000),
            (3, 10_000),
            (1, 15_000),
        ]);
        Monitor {
            interval,
            changing: self.percent(8).then_some(interval / 2),
            down: self.pick(&[(90, None), (5, Some(interval / 2)), (5, Some(interval * 2))]),
            fall: self.pick(&[(8, 1), (27, 2), (55, 3), (8, 5), (2, 10)]),
            rise: self.pick(&[(15, 1), (60, 2), (15, 3), (10, 5)]),
            timeout: interval.min(self.pick(&[(1, 1000), (1, 5000)])),
        }
    }

    fn clients(&mut self) -> Clients {
        let watches = self.pick(&[(30, 0), (20, 1), (46, 6), (4, 600)]);
        Clients {
            gap: Some(self.pick(&[(5, 100), (4, 250), (1, 1000)])),
            are_small: self.percent(15),
            watches,
            lifetime: self
                .pick(&[(6, None), (2, Some(2000)), (2, Some(20_000))])
                .filter(|_| watches < 600),
            slow: self.pick(&[
                (90, None),
                (4, Some(3000)),
                (4, Some(9000)),
                (2, Some(18_000)),
            ]),
            streams: usize::from(self.percent(6)),
        }
    }

    /// Some episodes, one after another or mixed.
    fn history(&mut self, world: &World, timeout: u64) -> Vec<(Time, Action)> {
        let mut history = Vec::new();
        let mut member = self.0.usize(..world.members);
        for episode in 0..self.pick(&[(40, 1), (40, 2), (15, 3), (5, 4)]) {
            if self.percent(50) {
                member = self.0.usize(..world.members);
            }
            let actions = match self.pick(&[(55, 0), (20, 1), (25 * u32::from(episode > 0), 2)]) {
                _ if world.absent.has(member) && self.percent(80) => vec![PowerOn(member)],
                0 => self.maintenance(member, world.members, timeout),
                1 => self.trouble(member),
                _ => self.disturbance(member, world.balancers.len()),
            };
            let (mixes, mut place) = (self.percent(50), 0);
            for action in actions {
                place = if mixes {
                    self.0.usize(place..=history.len())
                } else {
                    history.len()
                };
                let most = self.pick(&[(3, 1000), (3, 5000), (3, 15_000), (1, 30_000)]);
                let is_prompt = action == AwaitStops
                    || matches!(
                        (action, history.last()),
                        (ChangeManifest(_), Some((_, ChangeManifest(_))))
                    )
                    || matches!(action, StartAgent(_) if history.iter().any(|(_, one)| matches!(one, KillAgent(_))));
                let wait = self.0.u64(..if is_prompt { 1000 } else { most });
                history.insert(place, (wait, action));
                place += 1;
            }
        }
        history
    }

    fn maintenance(&mut self, member: usize, members: usize, timeout: u64) -> Vec<Action> {
        let drain = [Drain(member, timeout), AwaitStops];
        match self.0.u32(..20) {
            0..2 => vec![Cordon(member)],
            2..5 => vec![Cordon(member), Uncordon(member)],
            5..9 => drain.into(),
            9..11 => [&drain[..], &[Resume(member)]].concat(),
            11 => [&drain[..], &[Resume(member)], &drain].concat(),
            12..15 => vec![Replace(member), AwaitStops, PowerOn(member)],
            15 => vec![Replace(member), AwaitStops, Neighbour(member)],
            16..19 => vec![ChangeManifest(member)],
            _ => (0..members).map(ChangeManifest).collect(),
        }
    }

    fn trouble(&mut self, member: usize) -> Vec<Action> {
        match self.0.u32(..12) {
            0..2 => vec![FailReadyz(member, true), FailReadyz(member, false)],
            2..4 => vec![FailReadyz(member, true)],
            4..6 => vec![FailEveryReadyz(true), FailEveryReadyz(false)],
            6 => vec![FailEveryReadyz(true)],
            7..9 => vec![Crash(member)],
            9 => vec![Hang(member, true), Hang(member, false)],
            10 => vec![PowerOff(member), PowerOn(member)],
            _ => vec![PowerOff(member), Neighbour(member)],
        }
    }

    fn disturbance(&mut self, member: usize, balancers: usize) -> Vec<Action> {
        let balancer = self.0.usize(..balancers.max(1));
        match self.0.u32(..16) {
            0..3 => vec![StartAgent(member)],
            3 => vec![KillAgent(member), StartAgent(member)],
            4..7 => vec![Reload],
            7 => vec![FailOver],
            8..10 => vec![MoveSource { balancer }],
            10 => vec![Reach(self.0.bool())],
            11 => vec![CutOff(member, true), CutOff(member, false)],
            12 => vec![Sever(member, true), Sever(member, false)],
            13 => vec![Load(member, 300)],
            _ => vec![SetCheck {
                balancer,
                check: self.pick(&[(1, Check::SidePort), (1, Check::SidePortWithState)]),
            }],
        }
    }
}

fn haproxy(retries: u32, redispatch: bool) -> Forwarding {
    Forwarding::Haproxy {
        retries,
        redispatch,
    }
}
