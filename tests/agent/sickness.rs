//! Members that fall sick or die with no mark, behind the shipped HAProxy recipe. The simulation
//! has the cases in which nobody may shed.

use std::io;

use crate::lab::http::Connection;
use crate::lab::{self, API_PORT, Balancer, Lab, stays, wait_for, wait_until};
use crate::support::{SECOND, all_agents, balancer_with_fallback, open_connection, wait_all_in};

/// Unlike /livez, this needs no etcd.
fn is_open(connection: &mut Connection) -> bool {
    connection.get("/livez/ping").is_ok()
}

fn sessions(balancer: &Balancer, member: &str) -> usize {
    balancer.server(member)["scur"].parse().unwrap()
}

#[test]
fn a_sick_or_dead_member_loses_its_clients_and_a_stall_or_a_dead_agent_cuts_none() {
    lab::isolated(|| {
        let lab = Lab::builder().members(3).stacked_etcd().start();
        let (agents, balancer) = (all_agents(&lab, &[]), balancer_with_fallback(&[]));
        balancer.wait_pool(&[
            "cp1",
            "cp2",
            "cp3",
            "cp1-direct",
            "cp2-direct",
            "cp3-direct",
        ]);
        let [cp1, _, cp3] = &lab.members[..] else {
            unreachable!()
        };
        let dial = |address| open_connection(&lab, lab.client.connect(address));
        let mut clients: Vec<_> = (0..12).map(|_| dial(lab.balancer_address())).collect();
        // As a Pod does through the `kubernetes` Service.
        let mut pod = dial(cp1.address(API_PORT));
        agents[0].wait_status("a proxy", |status| status["balancer"]["kind"] == "proxy");

        lab.members.iter().for_each(|member| member.etcd.freeze());
        for agent in &agents {
            agent.wait_phase("unready");
        }
        stays("every session is open", 6 * SECOND, || {
            clients.iter_mut().all(is_open)
        });
        lab.members.iter().for_each(|member| member.etcd.thaw());
        agents[1].kill();
        wait_until("cp2 to be down", || {
            balancer.server("cp2")["status"] == "DOWN"
        });
        agents[1].restart();
        wait_all_in(&agents);
        assert!(clients.iter_mut().all(is_open));

        cp1.etcd.kill();
        wait_until("cp1 to have no session", || sessions(&balancer, "cp1") == 0);
        assert_eq!(balancer.server("cp1")["status"], "DOWN");
        clients.retain_mut(is_open);
        assert!(
            (4..12).contains(&clients.len()),
            "{} are left",
            clients.len()
        );
        wait_until("the Pod to be cut off", || !is_open(&mut pod));
        assert!(!cp3.api().endpoints().contains(&cp1.ip.to_string()));
        let mut scraper = Connection::tls(
            lab.client.connect(cp1.address(API_PORT)).unwrap(),
            lab.ca.tls(None),
            "kubernetes",
        )
        .unwrap();
        stays("a later connection is left alone", 2 * SECOND, || {
            is_open(&mut scraper)
        });
        assert!(clients.iter_mut().all(is_open));
        assert!(agents[0].metric("drainward_shed_connections_total") >= Some(2.0));
        wait_until("an Event", || {
            let events = cp3
                .api()
                .get("/api/v1/events?fieldSelector=reason=MemberShedsClients");
            events["items"][0]["involvedObject"]["name"] == "cp1"
        });

        // Its sessions are silent, as watches are. A canary in mid-handshake would not be.
        for agent in &agents {
            agent.kill();
        }
        assert!(sessions(&balancer, "cp3") > 0);
        cp3.host.disconnect();
        wait_for("cp3's sessions to end", 20 * SECOND, || {
            (sessions(&balancer, "cp3") == 0).then_some(())
        });
    });
}

/// A frozen apiserver stands for a `kubectl exec -i` whose command has stopped reading.
#[test]
fn a_stream_with_a_slow_reader_is_not_cut_and_busy_http2_sessions_to_a_dead_host_are() {
    lab::isolated(|| {
        let lab = Lab::builder().members(1).start();
        let member = lab.member("cp1");
        let _agents = all_agents(&lab, &[]);
        let balancer = balancer_with_fallback(&[&format!("--peer={}", member.ip)]);
        balancer.wait_pool(&["cp1", "cp1-direct"]);

        member.apiserver.freeze();
        let mut stream = lab.client.connect(lab.balancer_address()).unwrap();
        stream.set_nonblocking(true).unwrap();
        stays("the stream is open", 10 * SECOND, || {
            let full = io::copy(&mut io::repeat(0), &mut stream).unwrap_err();
            full.kind() == io::ErrorKind::WouldBlock
        });
        drop(stream);
        member.apiserver.thaw();

        balancer.wait_pool(&["cp1", "cp1-direct"]);
        let _writers = lab::measure(&lab, &["--write-interval=100ms"]);
        assert!(sessions(&balancer, "cp1-h2") >= 12);
        member.host.disconnect();
        wait_for("its sessions to end", 20 * SECOND, || {
            (sessions(&balancer, "cp1-h2") == 0).then_some(())
        });
    });
}
