//! HAProxy as Octavia's own templates configure it on an amphora.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use minijinja::value::Object;
use minijinja::{Environment, ErrorKind, Value, context};
use serde_json::json;

use crate::lab::{self, API_PORT, Agent, Balancer, Lab, Timing, wait_until};
use crate::support::{SECOND, assert_none_failed, wait_all_in, wait_checkers};

/// Octavia counts in whole seconds.
const TIMING: Timing = Timing {
    interval: SECOND,
    fall: 3,
    rise: 2,
    timeout: SECOND,
};

/// Octavia's constants, each standing for its own name.
#[derive(Debug)]
struct Names;

impl Object for Names {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        Some(key.clone())
    }
}

fn listener(lab: &Lab, port: u16, monitor: &str, monitor_port: Option<u16>) -> serde_json::Value {
    let members = lab.members.iter().map(|member| {
        json!({
            "id": member.name, "address": member.ip, "protocol_port": port, "weight": 1,
            "enabled": true, "monitor_port": monitor_port,
        })
    });
    let pool = json!({
        "id": "pool", "enabled": true, "protocol": "tcp", "proxy_protocol": null,
        "lb_algorithm": "roundrobin", "session_persistence": null,
        "members": members.collect::<Vec<_>>(),
        "health_monitor": {
            "enabled": true, "type": format!("HEALTH_MONITOR_{monitor}"),
            "delay": TIMING.interval.as_secs(), "timeout": TIMING.timeout.as_secs(),
            "fall_threshold": TIMING.fall, "rise_threshold": TIMING.rise,
            "http_method": "GET", "url_path": "/", "expected_codes": "200", "http_version": 1.0,
        },
    });
    json!({
        "id": port.to_string(), "enabled": true, "protocol": "TCP", "protocol_mode": "tcp",
        "protocol_port": port, "default_pool": pool, "pools": [pool], "l7policies": [],
        "insert_headers": {}, "timeout_client_data": 50_000, "timeout_member_connect": 5000,
        "timeout_member_data": 50_000,
    })
}

fn amphora(listeners: &[serde_json::Value]) -> Balancer {
    let folder = std::env::var("DRAINWARD_TEST_OCTAVIA_TEMPLATES");
    let mut jinja = Environment::new();
    jinja.set_loader(minijinja::path_loader(
        folder.expect("run this through scripts/test"),
    ));
    jinja.set_trim_blocks(true);
    jinja.set_lstrip_blocks(true);
    jinja.set_undefined_behavior(minijinja::UndefinedBehavior::Chainable);
    jinja.set_unknown_method_callback(|_, value, method, args| match (method, args) {
        ("lower", []) => Ok(value.to_string().to_lowercase().into()),
        ("get", [key, default]) => Ok(value
            .get_item(key)
            .ok()
            .filter(|found| !found.is_undefined())
            .unwrap_or(default.clone())),
        _ => Err(ErrorKind::UnknownMethod.into()),
    });
    jinja.add_global("constants", Value::from_object(Names));
    jinja.add_global("lib_consts", Value::from_object(Names));
    let loadbalancer = json!({
        "id": "lb", "enabled": true, "vip_address": lab::BALANCER_V4, "additional_vips": [],
        "topology": "SINGLE", "listeners": listeners,
    });
    let template = jinja.get_template("haproxy.cfg.j2").unwrap();
    let config = template
        .render(context! { loadbalancer, connection_logging => true })
        .unwrap();
    // The global section names an amphora's user and files. The lab has its own.
    Balancer::from_config(&config[config.find("\ndefaults").unwrap()..])
}

fn agents(lab: &Lab, args: &[&str]) -> Vec<Agent> {
    let start = |member: &lab::Member| member.agent().timing(TIMING).args(args).start();
    let agents: Vec<_> = lab.members.iter().map(start).collect();
    wait_all_in(&agents);
    agents
}

/// Cordons cp1, and uncordons it after `meanwhile`.
fn drop_and_take_back(
    lab: &Lab,
    agent: &Agent,
    balancer: &Balancer,
    meanwhile: impl FnOnce(),
) -> Duration {
    balancer.wait_pool(&["cp1", "cp2", "cp3"]);
    lab.api.cordon("cp1");
    // The gate closes only after its trial, which a client can spoil.
    agent.wait_status("the gate's trial, if there is a gate", |status| {
        status["gate"].is_null() || status["paths"][0]["retry"].is_string()
    });
    let cordoned = Instant::now();
    balancer.wait_pool(&["cp2", "cp3"]);
    let took = cordoned.elapsed();
    // The mark's own way through a busy apiserver is no part of the detection time.
    assert!(
        took <= TIMING.detection() + 2 * crate::support::SECOND,
        "it took {took:?}"
    );
    agent.wait_phase("drained");
    meanwhile();
    lab.api.uncordon("cp1");
    balancer.wait_pool(&["cp1", "cp2", "cp3"]);
    took
}

#[test]
fn every_monitor_on_a_monitor_port_drops_a_cordoned_member_and_takes_it_back() {
    lab::isolated(|| {
        let lab = Lab::builder().members(3).start();
        // The agents run in their members' folders.
        let agents = agents(
            &lab,
            &[
                "--tcp-listen",
                "6441",
                "--tls-cert",
                "kubelet-client-current.pem",
            ],
        );
        for (monitor, port, passed) in [
            ("TCP", 6441, "L4OK"),
            ("HTTP", 6440, "L7OK"),
            ("HTTPS", 6440, "L7OK"),
        ] {
            let balancer = amphora(&[listener(&lab, API_PORT, monitor, Some(port))]);
            assert!(balancer.server("cp2")["check_status"].ends_with(passed));
            let took = drop_and_take_back(&lab, &agents[0], &balancer, || {});
            println!("{monitor}: dropped after {took:.1?}");
        }
    });
}

pub fn with_the_gate() {
    let lab = Lab::builder().members(3).start();
    let ssh = |member: &lab::Member| {
        member
            .host
            .enter(|| TcpListener::bind((Ipv4Addr::UNSPECIFIED, 2222)).unwrap())
    };
    let _ssh: Vec<_> = lab.members.iter().map(ssh).collect();
    let agents = agents(&lab, &["--gate"]);
    let balancer = amphora(&[API_PORT, 2222].map(|port| listener(&lab, port, "TCP", None)));
    wait_checkers(&agents[0], &["192.0.2.1/32"]);

    let traffic = lab.traffic(150);
    traffic.wait_more(150);
    let took = drop_and_take_back(&lab, &agents[0], &balancer, || {
        assert_eq!(
            lab.member("cp1")
                .api()
                .request("GET", "/readyz", &().into())
                .0,
            200
        );
        assert_eq!(balancer.pool_of("pool:2222"), ["cp1", "cp2", "cp3"]);
    });
    println!("the gate: dropped after {took:.1?}");
    assert_ne!(
        balancer.server("cp1")["wredis"],
        "0",
        "no client met the closed gate"
    );
    assert_none_failed(traffic);
    wait_until("the gate to count checks", || {
        agents[0].status()["seconds_since_check"].is_number()
    });
}
