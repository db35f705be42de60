//! Plays a world on stand-ins, with real agents and real HAProxy.

use std::thread::sleep;
use std::time::{Duration, Instant};

use drainward_lab::stand_in::{Requests, StandIns, Startup, Watches};
use drainward_lab::{API_PORT, Agent, Cli, Host};
use drainward_simulation::{Action, Agents, Place, Time, World};

use crate::balancer::Haproxy;
use crate::{Replay, Sample, WARM_UP, steps};

const TICK: Duration = Duration::from_millis(50);
const SAMPLE: Duration = Duration::from_millis(250);

struct Real {
    settings: Agents,
    lab: StandIns,
    members: Vec<Member>,
    balancers: Vec<Haproxy>,
    samples: Vec<Sample>,
    /// The steps that are done, and when the last was.
    progress: (usize, Instant),
    next_sample: Instant,
}

#[derive(Default)]
struct Member {
    is_off: bool,
    agent: Option<Agent>,
    /// The command that holds a stop, and the action that ran it.
    hold: Option<(Action, Cli)>,
}

pub fn replay(world: &World) -> Replay {
    let balancers = world.balancers.iter().enumerate();
    let balancers: Vec<_> = balancers
        .map(|(index, spec)| Haproxy::new(index, *spec))
        .collect();
    let dead = world.has_dead_address.then(|| Host::add(20));
    dead.iter().for_each(Host::disconnect);
    let endpoint = balancers.iter().filter(|one| one.spec.is_endpoint);
    let endpoint = endpoint.map(|one| &one.host).chain(&dead);
    let endpoint: Vec<_> = endpoint.map(|host| host.v4).collect();
    let mut real = Real {
        settings: world.agents.unwrap(),
        lab: StandIns::behind(world.members.try_into().unwrap(), &endpoint),
        members: (0..world.members).map(|_| Member::default()).collect(),
        balancers,
        samples: Vec::new(),
        progress: (0, Instant::now()),
        next_sample: Instant::now(),
    };
    for index in 0..world.members {
        real.lab.members[index].apiserver.set_startup(Startup {
            silent: Duration::from_millis(world.apiservers.start),
            forbids: Duration::from_millis(world.apiservers.forbids),
        });
        if world.absent.has(index) {
            real.power_off(index);
            real.lab.members[index].delist();
        }
    }
    (real.balancers.iter_mut()).for_each(|one| one.start(&real.lab));
    (0..world.members).for_each(|index| real.start_agent(index));
    let crowd = Requests::crowd();
    let requests = real
        .balancers
        .iter()
        .filter_map(|one| start_clients(one, &crowd));
    let requests: Vec<_> = requests.collect();
    sleep(Duration::from_millis(WARM_UP));

    let began = Instant::now();
    real.progress = (0, began);
    for (wait, action) in steps(world) {
        real.run_for(wait);
        let now = Instant::now();
        real.act(action);
        let has_waited = action == Action::AwaitStops;
        real.progress = (
            real.progress.0 + 1,
            if has_waited { Instant::now() } else { now },
        );
    }
    real.run_for(world.aftermath());
    let ended = Instant::now();
    let mut all: Vec<_> = requests.into_iter().flat_map(Requests::finish).collect();
    all.retain(|one| (began..ended).contains(&one.began));
    Replay {
        samples: real.samples,
        sent: all.len(),
        lost: all.iter().filter(|one| one.by.is_err()).count(),
    }
}

fn start_clients(balancer: &Haproxy, crowd: &Host) -> Option<Requests> {
    let (clients, to) = (balancer.spec.clients, (balancer.host.v4, API_PORT));
    let is_local = matches!(balancer.spec.place, Place::Worker(_));
    let from = if is_local { &balancer.host } else { crowd };
    Watches::start(
        from,
        to,
        clients.watches,
        clients.lifetime.map(Duration::from_millis),
    );
    let bytes = if clients.are_small { 900 } else { 10_000 };
    let rate = (1000 / clients.gap?).try_into().unwrap();
    Some(Requests::of_size(from, to, rate, bytes))
}

impl Real {
    /// Until this long after the last step.
    fn run_for(&mut self, time: Time) {
        let end = self.progress.1 + Duration::from_millis(time);
        while Instant::now() < end {
            self.tick();
        }
    }

    fn tick(&mut self) {
        for index in 0..self.members.len() {
            let ended = self.members[index]
                .hold
                .take_if(|(_, cli)| !cli.is_running());
            match ended {
                Some((Action::Replace(_), _)) => self.power_off(index),
                Some((Action::ChangeManifest(_), _)) => {
                    self.lab.members[index].apiserver.replace_pod();
                }
                _ => {}
            }
        }
        if self.next_sample <= Instant::now() {
            self.next_sample = Instant::now() + SAMPLE;
            self.samples.push(Sample {
                pools: self.balancers.iter().map(Haproxy::pool).collect(),
                steps: self.progress.0,
                since: self.progress.1.elapsed().as_millis().try_into().unwrap(),
            });
        }
        sleep(TICK);
    }

    fn act(&mut self, action: Action) {
        let lab = &self.lab;
        match action {
            Action::Cordon(one) => lab.members[one].set_cordon(true),
            // Cluster API does not call a deletion off.
            Action::Uncordon(one)
                if matches!(self.members[one].hold, Some((Action::Replace(_), _))) => {}
            Action::Uncordon(one) => lab.members[one].set_cordon(false),
            Action::Replace(one) | Action::ChangeManifest(one) | Action::Drain(one, _) => {
                self.hold(one, action);
            }
            Action::Resume(one) => {
                (self.members[one].agent.iter()).for_each(|agent| drop(agent.cli(&["resume"])));
            }
            Action::AwaitStops => {
                while self.members.iter().any(|member| member.hold.is_some()) {
                    self.tick();
                }
            }
            Action::Crash(one) => lab.members[one].apiserver.crash(),
            Action::FailReadyz(one, fails) => lab.members[one].apiserver.fail_readyz(fails),
            Action::FailEveryReadyz(fails) => {
                (lab.members.iter()).for_each(|member| member.apiserver.fail_readyz(fails));
            }
            Action::PowerOff(one) => self.power_off(one),
            Action::PowerOn(one) if !self.members[one].is_off => {}
            Action::PowerOn(one) => {
                lab.members[one].power_on();
                self.members[one].is_off = false;
                self.start_agent(one);
            }
            Action::KillAgent(one) => self.members[one]
                .agent
                .iter()
                .for_each(|agent| agent.kill()),
            Action::StartAgent(one) => self.start_agent(one),
            Action::Sever(one, is_severed) => {
                self.balancers[0].sever(lab.members[one].host.v4, is_severed);
            }
            Action::Reload | Action::FailOver => {
                (self.balancers.iter()).for_each(|one| one.reload(lab, action == Action::Reload));
            }
            Action::SetCheck { balancer, check } => {
                self.balancers[balancer].spec.check = check;
                self.balancers[balancer].reload(lab, true);
            }
            Action::MoveSource { balancer } => {
                self.balancers[balancer].move_source();
                self.balancers[balancer].reload(lab, true);
            }
            Action::Reach(can) => {
                (self.balancers.iter()).for_each(|one| one.host.enter(|| lab.set_reach(can)));
            }
            _ => unreachable!("no world with {action:?} is chosen"),
        }
    }

    /// A member has one stop at a time, so a second only adds its mark.
    fn hold(&mut self, index: usize, action: Action) {
        let (member, stand_in) = (&mut self.members[index], &self.lab.members[index]);
        let Some(agent) = &member.agent else {
            return;
        };
        // The commands keep a part of the grace period for the stop itself.
        let grace = |limit: Time| format!("--grace-period={limit}ms");
        let command = match (action, &member.hold) {
            (Action::Replace(_), Some(_)) => return stand_in.set_cordon(true),
            (Action::Drain(..), Some(_)) => return drop(agent.cli(&["drain"])),
            (_, Some(_)) => return,
            (Action::Replace(_), None) => {
                stand_in.evict_guard(agent, &[&grace(self.settings.guard_limit + 2000)])
            }
            (Action::Drain(_, seconds), None) => {
                agent.spawn_cli(&["drain", "--wait", &format!("--timeout={seconds}s")])
            }
            (_, None) => {
                let limit = self.settings.hook_limit;
                agent.spawn_cli(&["prestop", &grace(limit + (limit / 2).min(10_000))])
            }
        };
        member.hold = Some((action, command));
    }

    fn power_off(&mut self, index: usize) {
        if !self.members[index].is_off {
            self.lab.members[index].power_off();
            self.members[index] = Member {
                is_off: true,
                ..Member::default()
            };
        }
    }

    fn start_agent(&mut self, index: usize) {
        if !self.members[index].is_off {
            let flags = [
                format!("--gate={}", self.settings.gate),
                format!("--node-proxies={}", self.settings.node_proxies),
            ];
            self.members[index].agent = None;
            let builder = self.lab.members[index].agent();
            self.members[index].agent = Some(builder.args(&[&flags[0], &flags[1]]).start());
        }
    }
}
