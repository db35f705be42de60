//! The agent finds its own apiserver, and leaves other programs on the same port alone.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::json;

use super::stand_in::{Reply, StandIn};
use super::{passing, without_apiserver};
use crate::lab::{self, API_PORT, Lab, Member, Process, WAIT_LIMIT, program, wait_until};
use crate::support::{
    SECOND, assert_has, keeps_failing, lone, open_connection, passes, wait_marks, wait_notice,
};

const GRACE: &str = "--shutdown-watch-termination-grace-period=5s";

/// Gives the member's host a second address, and returns the API port on it.
fn add_address(member: &Member) -> SocketAddr {
    (member.host).run("ip", &["address", "add", "192.0.2.50/32", "dev", "eth0"]);
    ([192, 0, 2, 50], API_PORT).into()
}

/// A process of that name with an apiserver's shutdown flag. It listens, and accepts nothing.
fn listening(member: &Member, name: &str, address: SocketAddr) -> Process {
    let mut command = listening_command(member, name, address);
    member.host.enter(|| Process::spawn(name, &mut command))
}

fn listening_command(member: &Member, name: &str, address: SocketAddr) -> Command {
    let link = lab::scratch("program").join(name);
    symlink(program("bash").get_program(), &link).unwrap();
    let listener = member.host.enter(|| TcpListener::bind(address).unwrap());
    let mut command = program(link);
    command.args(["-c", "sleep 600 </dev/null; :", GRACE]);
    command.arg(format!("--bind-address={}", address.ip()));
    command.stdin(OwnedFd::from(listener));
    command
}

fn is_open(client: &TcpStream) -> bool {
    client.set_nonblocking(true).unwrap();
    (client.peek(&mut [0])).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

#[test]
fn a_neighbour_on_the_same_port_is_not_counted_reset_or_signalled() {
    lab::isolated(|| {
        let lab = without_apiserver();
        let member = lab.member("cp1");
        let (own, other) = (member.address(API_PORT), add_address(member));
        let neighbour = listening(member, "kube-apiserver", other);
        let neighbours_client = TcpStream::connect(other).unwrap();
        let agent = lone(member).flag("--apiserver", format!("https://{own}"));
        let agent = agent.start();
        let drain = || {
            let said = agent.cli(&["drain", "--wait"]).ok();
            agent.cli(&["resume"]).ok();
            assert!(neighbour.is_running(), "the neighbour was signalled");
            assert!(is_open(&neighbours_client), "its client was reset");
            said
        };
        assert!(!drain().contains("connections left: 1"));

        let apiserver = listening(member, "kube-apiserver", own);
        let _client = TcpStream::connect(own).unwrap();
        let said = drain();
        assert!(
            said.contains("left: 1") && !said.contains("left: 2"),
            "{said}"
        );
        apiserver.wait_exit(WAIT_LIMIT);
    });
}

#[test]
fn a_process_that_is_more_than_an_apiserver_is_not_signalled() {
    lab::isolated(|| {
        let lab = without_apiserver();
        let member = lab.member("cp1");
        let k3s = listening(
            member,
            "k3s-server",
            (Ipv4Addr::UNSPECIFIED, API_PORT).into(),
        );
        let client = TcpStream::connect(member.address(API_PORT)).unwrap();
        let outcome = lone(member).start().cli(&["drain", "--wait"]);
        assert!(k3s.is_running(), "it was signalled");
        assert_has(&outcome.stderr, &["signals no other program", "resetting"]);
        assert!(outcome.success() && !is_open(&client));
    });
}

#[test]
fn an_apiserver_with_a_bind_address_is_found_and_a_balancer_beside_it_is_not_taken_for_it() {
    lab::isolated(|| {
        let lab = without_apiserver();
        let member = lab.member("cp1");
        // What a balancer on this host would relay from another member.
        let identity = member.serving_certificate(&lab.ca);
        let balancer = StandIn::start_at(&member.host, add_address(member), Some(&identity));
        let advertised = json!({"clientCIDR": "0.0.0.0/0", "serverAddress": "192.0.2.12:6443"});
        let versions = json!({"versions": ["v1"], "serverAddressByClientCIDRs": [advertised]});
        balancer.answer("GET /api ", Reply::Whole(200, versions.to_string()));
        balancer.set_ready(true);

        // This agent cannot see the apiserver's process.
        let no_host_pid = ["unshare", "--pid", "--mount-proc", "--kill-child"];
        let agent = lone(member).through(&no_host_pid).start();
        keeps_failing(&agent, 2 * SECOND);
        member.etcd.wait_healthy();
        (member.apiserver).spawn(&[&format!("--bind-address={}", member.ip), GRACE]);
        agent.wait_phase("serving");
        assert_has(
            &agent.cli(&["doctor"]).stdout,
            &["reaches https://192.0.2.11:6443", "needs hostPID"],
        );
        drop(agent);

        let agent = passing(lone(member));
        member.create_node();
        let _connection = open_connection(&lab, lab.client.connect(member.address(API_PORT)));
        lab.api.cordon("cp1");
        assert_eq!(agent.wait_phase("handing-off")["connections"], 1);
        agent.restart();
        assert_eq!(agent.phase(), "handing-off");
        agent.cli(&["drain", "--wait"]).ok();
        assert!(member.apiserver.wait_exit(WAIT_LIMIT).success());
        wait_notice(&agent, "readiness", "192.0.2.11:6443 is not ready");
    });
}

#[test]
fn a_lone_listener_is_followed_before_there_is_a_ca() {
    lab::isolated(|| {
        let lab = without_apiserver();
        let member = lab.member("cp1");
        let identity = member.serving_certificate(&lab.ca);
        let apiserver = StandIn::start_at(&member.host, member.address(API_PORT), Some(&identity));
        std::fs::remove_file(&member.kubeconfig).unwrap();
        let agent = lone(member).start();
        wait_notice(&agent, "readiness", "is not ready: 404");
        apiserver.set_ready(true);
        wait_until("the check to pass", || passes(&agent));
    });
}

#[test]
fn a_peers_apiserver_is_asked_when_the_kubeconfig_names_only_the_local_one() {
    lab::isolated(|| {
        let lab = Lab::builder()
            .members(2)
            .stopped("cp1")
            .stopped("cp2")
            .start();
        let (member, peer) = (lab.member("cp1"), lab.member("cp2"));
        member.write_kubeconfig(
            &format!("https://{}", member.address(API_PORT)),
            &lab.ca.cert,
        );
        let identity = peer.serving_certificate(&lab.ca);
        let apiserver = StandIn::start(&peer.host, API_PORT, Some(&identity));
        apiserver.set_ready(true);
        let metadata = json!({"name": "cp1", "uid": "a"});
        apiserver.set_nodes(&[json!({"metadata": metadata, "spec": {"unschedulable": true}})]);
        let agent = lone(member).flag("--peer", peer.ip.to_string()).start();
        wait_marks(&agent, &["cordon"]);
    });
}

/// A second user id needs root, as a kubelet does, so this is skipped by the same name.
mod on_a_kubelet {
    use super::*;

    #[test]
    fn the_capability_that_another_users_apiserver_needs_is_named() {
        lab::isolated_as_root(|| {
            let lab = without_apiserver();
            let member = lab.member("cp1");
            let address = (Ipv4Addr::UNSPECIFIED, API_PORT).into();
            let mut command = listening_command(member, "kube-apiserver", address);
            command.uid(65534).gid(65534);
            let apiserver = (member.host).enter(|| Process::spawn("apiserver", &mut command));
            drop(command);
            let drain = |without: &str| {
                let _client = TcpStream::connect(member.address(API_PORT)).unwrap();
                let flags = ["--bounding-set", without, "--inh-caps", without];
                let agent = lone(member).through(&[&["setpriv"], &flags[..]].concat());
                let agent = agent.start();
                let outcome = agent.cli(&["drain", "--wait"]);
                agent.cli(&["resume"]).ok();
                outcome.stderr
            };
            assert_has(&drain("-kill"), &["CAP_KILL"]);
            assert!(apiserver.is_running());
            drain("-dac_override,-dac_read_search,-sys_ptrace");
            apiserver.wait_exit(WAIT_LIMIT);
        });
    }
}
