//! Pods, through a real kube-proxy, while plain members are drained and powered off.

use std::thread::sleep;
use std::time::Duration;

use crate::AFTERMATH;
use crate::lab::{Balancer, Lab, Protected, Targets, wait_until};

/// The member that is retired, and the peer that joins or leaves. kube-proxy uses the last one.
const RETIRED: usize = 0;
const PEER: usize = 1;

pub struct Scene<'a> {
    balancer: Balancer,
    site: Protected,
    targets: &'a Targets,
}

impl Scene<'_> {
    fn drain(&self, index: usize) {
        let name = &self.site.members[index].name;
        let hold = self
            .site
            .drain(index, || self.balancer.pool().contains(name));
        println!("  {name}: {hold}");
        self.targets
            .judge("out of the pool first", !hold.released_in_pool);
    }

    /// `meanwhile` is all that happens between the release and the power-off.
    fn retire(&self, title: &str, has_clients: bool, meanwhile: impl FnOnce()) {
        println!("{title}");
        let site = &self.site;
        let clients = has_clients.then(|| site.clients(&site.lab.client, &[]));
        let pods = site.pods(&[]);
        self.drain(RETIRED);
        meanwhile();
        site.power_off(RETIRED);
        sleep(AFTERMATH);
        self.targets.none_failed("Pods", &pods.finish());
        if let Some(clients) = clients {
            (self.targets).none_failed("the balancer's clients", &clients.finish());
        }
        site.replace(RETIRED);
    }

    /// A change of peers may list the member again. Its agent must then hand off once more.
    fn wait_drained(&self) {
        let agent = &self.site.agents[RETIRED];
        // The agent reads the Endpoints twice a second.
        sleep(Duration::from_secs(2));
        agent.wait_phase("drained");
        let signals = agent.log().matches("SIGTERM, to move its clients").count();
        println!("  handoffs of this member so far: {signals}");
    }
}

pub fn run(targets: &Targets, cases: fn(&Scene)) {
    let site = Protected::start(Lab::builder().members(3), &[]);
    let balancer = Balancer::from_config(&site.recipe());
    site.wait_whole();
    cases(&Scene {
        balancer,
        site,
        targets,
    });
}

fn wait(seconds: u64) -> impl FnOnce() {
    move || sleep(Duration::from_secs(seconds))
}

pub fn waits(scene: &Scene) {
    for seconds in [2, 20, 60] {
        let title = format!("{seconds} s before the power-off");
        scene.retire(&title, true, wait(seconds));
    }
    scene.retire("no client of the balancer", false, wait(10));
}

pub fn disturbances(scene: &Scene) {
    let site = &scene.site;
    site.relay.set_lag(Duration::from_secs(2));
    scene.retire("kube-proxy lags by 2 s", true, wait(2));
    site.relay.set_lag(Duration::ZERO);

    scene.retire("a peer leaves meanwhile", true, || {
        wait_until("the apiserver to be back", || {
            site.members[RETIRED].apiserver.is_ready()
        });
        scene.drain(PEER);
        site.power_off(PEER);
        scene.wait_drained();
    });
    scene.retire("a peer joins meanwhile", true, || {
        wait_until("the apiserver to be back", || {
            site.members[RETIRED].apiserver.is_ready()
        });
        site.replace(PEER);
        scene.wait_drained();
    });
}
