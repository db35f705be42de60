//! Two handoffs in a row under enforced AppArmor, with containerd's default profile.
//!
//! A virtual machine has a real kubelet, containerd and runc, and the Pods of `drainward manifest`.
//! The apiservers are stand-ins, since real ones are too slow there. A third handoff is the control:
//! its agent has the default profile too, so the kernel must deny its signal.

#![allow(
    clippy::unwrap_used,
    reason = "a panic is how the lab reports a failure"
)]

mod pods;

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use drainward_lab as lab;
use lab::stand_in::{Requests, StandIn, StandIns, knows_a_checker};
use lab::{AGENT_PORT, API_PORT, BALANCER_V4, Balancer, Cli, Host, Outcome, Standalone, Targets};
use pods::{Processes, Running};
use serde_json::Value;

const ENFORCED: &str = "cri-containerd.apparmor.d (enforce)";
const UNCONFINED: &str = "unconfined";
const AGENT: &[&str] = &["/drainward", "run"];
const GUARD: &[&str] = &["/drainward", "guard"];
const MONITOR: &str = "option httpchk GET /
timeout check 4s
default-server check port 6440 inter 2s fall 2 rise 2";
const CONNECTIONS: usize = 8;
/// For any one step, on an emulated processor.
const STEP: Duration = Duration::from_mins(3);

fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    lab::wait_for(what, STEP, || {
        // The lab's own pace would take much of that processor.
        std::thread::sleep(Duration::from_millis(500));
        probe()
    })
}

/// What AppArmor has denied so far.
fn denials() -> Vec<String> {
    let log = lab::run(&mut lab::program("dmesg"));
    let denied = (log.lines()).filter_map(|line| line.split_once(r#"apparmor="DENIED" "#));
    denied.map(|(_, what)| what.into()).collect()
}

/// What one handoff did to the member's processes and clients.
#[derive(Debug, PartialEq)]
struct Effect {
    new_apiserver: bool,
    new_sandbox: bool,
    /// Of the connections that were open.
    closed: usize,
    reset: usize,
}

struct Scene<'a> {
    member: &'a StandIn,
    node: Standalone,
    balancer: Balancer,
    targets: Targets,
}

impl Scene<'_> {
    fn processes(&self) -> Processes {
        Processes::on(&self.member.host)
    }

    fn drainward(&self, args: &[&str]) -> Outcome {
        let mut command = self.member.host.command(lab::drainward().get_program());
        let running = Cli::spawn(command.args(args));
        running.wait_within(STEP)
    }

    /// Returns the apiserver and its sandbox.
    fn wait_whole(&self) -> (Running, Running) {
        wait_for("both members to serve", || {
            let (_, body) = lab::http::get((self.member.host.v4, AGENT_PORT), "/status").ok()?;
            let status: Value = serde_json::from_str(&body).ok()?;
            let is_whole = knows_a_checker(&status) && status["peers"][0]["pool"] == "in";
            (is_whole && self.balancer.pool().len() == 2).then_some(())?;
            self.processes().apiserver()
        })
    }

    fn judge_profile(&self, whose: &str, process: &Running, wanted: &str) {
        let found = &process.profile;
        (self.targets).judge(&format!("{whose} runs as {found}"), found == wanted);
    }

    /// `hold` returns when the stop may come, and `resume` calls that stop off.
    fn hand_off(&self, wanted: &Effect, hold: impl FnOnce(), resume: impl FnOnce()) {
        let (apiserver, sandbox) = self.wait_whole();
        let open = |_| {
            let mut tcp = TcpStream::connect(self.member.address()).unwrap();
            tcp.write_all(b"watch\n").unwrap();
            BufReader::new(&tcp).skip_until(b'\n').unwrap();
            tcp.set_nonblocking(true).unwrap();
            tcp
        };
        let connections: Vec<_> = (0..CONNECTIONS).map(open).collect();
        let began = Instant::now();
        hold();
        let end = |mut tcp: &TcpStream| tcp.read(&mut [0]).map_err(|error| error.kind());
        let ends: Vec<_> = connections.iter().map(end).collect();
        let count = |how| ends.iter().filter(|end| **end == how).count();
        self.targets.judge(
            &format!(
                "out of the pool when the hold ends, after {:.0?}",
                began.elapsed()
            ),
            self.balancer.pool() == ["cp2"],
        );
        resume();
        let now = self.wait_whole();
        let effect = Effect {
            new_apiserver: now.0.pid != apiserver.pid,
            new_sandbox: now.1.pid != sandbox.pid,
            closed: count(Ok(0)),
            reset: count(Err(ErrorKind::ConnectionReset)),
        };
        (self.targets).judge(&format!("{effect:?}"), effect == *wanted);
    }

    fn drain(&self, wanted: &Effect) {
        let run = |args| drop(self.drainward(args).ok());
        self.hand_off(wanted, || run(&["drain", "--wait"]), || run(&["resume"]));
    }

    /// What the doctor's trial of a handoff finds.
    fn judge_doctor(&self, level: &str) {
        let report: Value =
            serde_json::from_str(&self.drainward(&["doctor", "--json"]).stdout).unwrap();
        let mut findings = report["findings"].as_array().unwrap().iter();
        let found = findings.find(|one| one["check"] == "capabilities").unwrap();
        let text = format!("the doctor says {}: {}", found["level"], found["detail"]);
        self.targets.judge(&text, found["level"] == level);
    }
}

fn two_handoffs(scene: &Scene) {
    println!("the Pods of `drainward manifest`");
    scene.node.run(&pods::agent());
    scene.node.run(&pods::apiserver());
    let (apiserver, sandbox) = scene.wait_whole();
    scene.node.run(&pods::guard());
    let guard = wait_for("the guard", || scene.processes().find(GUARD));
    scene.judge_profile("the apiserver", &apiserver, ENFORCED);
    scene.judge_profile("its sandbox", &sandbox, UNCONFINED);
    scene.judge_profile("the guard", &guard, ENFORCED);
    let agent = scene.processes().find(AGENT).unwrap();
    scene.judge_profile("the agent", &agent, UNCONFINED);
    scene.judge_doctor("ok");

    println!("the first handoff, for an evicted guard");
    let mut restart = Effect {
        new_apiserver: true,
        new_sandbox: false,
        closed: CONNECTIONS,
        reset: 0,
    };
    let evict = || {
        scene.member.set_cordon(true);
        scene.node.stop(pods::GUARD);
        wait_for("the guard to end", || {
            scene.processes().find(GUARD).is_none().then_some(())
        });
    };
    scene.hand_off(&restart, evict, || scene.member.set_cordon(false));

    println!("the second handoff, for `drain --wait`");
    restart.new_sandbox = true;
    scene.drain(&restart);
    let failed = scene.node.kubelet.log().contains("PreStop hook failed");
    scene.targets.judge("no preStop hook has failed", !failed);
    let denied = denials();
    (scene.targets).judge(&format!("denials: {denied:?}"), denied.is_empty());
}

fn control(scene: &Scene) {
    println!("the control: an agent with the default profile");
    let old = scene.processes().find(AGENT).unwrap();
    scene.node.run(&pods::confined_agent());
    let agent = wait_for("another agent", || {
        (scene.processes().find(AGENT)).filter(|new| new.pid != old.pid)
    });
    scene.judge_profile("the agent", &agent, ENFORCED);
    scene.drain(&Effect {
        new_apiserver: false,
        new_sandbox: false,
        closed: 0,
        reset: CONNECTIONS,
    });
    scene.judge_doctor("fault");
    let mut denied = denials().into_iter();
    let signal = denied.find(|one| one.contains(r#"operation="signal""#));
    let text = format!("the kernel denies: {}", signal.as_deref().unwrap_or("none"));
    scene.targets.judge(&text, signal.is_some());
}

fn main() {
    lab::isolated_main_in_a_vm(Duration::from_mins(15), || {
        let lab = StandIns::start(2);
        let member = &lab.members[0];
        let scene = Scene {
            member,
            node: member.under_a_kubelet(),
            balancer: Balancer::from_config(&lab.haproxy(MONITOR)),
            targets: Targets::default(),
        };
        let _peer = lab.members[1].agent().args(&pods::TIMING).start();
        // Until the first agent answers, HAProxy sends clients to an apiserver that has yet to start.
        wait_for("the first checks", || {
            (scene.balancer.pool() == ["cp2"]).then_some(())
        });
        let client = Host::add(100);
        let requests = Requests::start(&client, (BALANCER_V4, API_PORT), 5);
        two_handoffs(&scene);
        let all = requests.finish();
        let failed = all.iter().filter(|one| one.by.is_err()).count();
        let here = all
            .iter()
            .filter(|one| one.by.as_deref() == Ok("cp1"))
            .count();
        scene.targets.judge(
            &format!(
                "{failed} of {} new connections failed; cp1 served {here}",
                all.len()
            ),
            failed == 0 && here > 0,
        );
        control(&scene);
        scene.targets.conclude();
    });
}
