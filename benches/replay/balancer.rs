//! One of a world's balancers as a real HAProxy, on a host of its own.

use std::fmt::Write as _;
use std::net::{Ipv4Addr, TcpListener};

use drainward_lab::stand_in::StandIns;
use drainward_lab::{self as lab, AGENT_PORT, API_PORT, Host};
use drainward_simulation::{Algorithm, Balancer, Check, Forwarding, Members, Place};

const KUBELET_PORT: u16 = 10250;

pub struct Haproxy {
    pub spec: Balancer,
    pub host: Host,
    source: Ipv4Addr,
    process: Option<lab::Balancer>,
    _kubelet: Option<TcpListener>,
}

impl Haproxy {
    /// Its host, with nothing running yet.
    pub fn new(index: usize, spec: Balancer) -> Self {
        let host = Host::add(21 + u8::try_from(index).unwrap());
        let kubelet = || host.enter(|| TcpListener::bind((host.v4, KUBELET_PORT)).unwrap());
        let mut this = Self {
            _kubelet: matches!(spec.place, Place::Worker(_)).then(kubelet),
            source: host.v4,
            process: None,
            host,
            spec,
        };
        if spec.place == Place::Appliance {
            this.move_source();
        }
        this
    }

    /// It connects from a new address once it is reloaded.
    pub fn move_source(&mut self) {
        self.source = Ipv4Addr::from(self.source.to_bits() + 10);
        let address = format!("{}/24", self.source);
        (self.host).run("ip", &["address", "add", &address, "dev", "eth0"]);
    }

    pub fn start(&mut self, lab: &StandIns) {
        self.host.enter(|| lab.set_reach(self.spec.is_reachable));
        let config = self.config(lab);
        self.process = Some(self.host.enter(|| lab::Balancer::from_config(&config)));
    }

    pub fn reload(&self, lab: &StandIns, keeps_state: bool) {
        let mut config = self.config(lab);
        if !keeps_state {
            config = config.replace("from-file global", "from-file none");
        }
        let process = self.process.as_ref().unwrap();
        self.host.enter(|| process.reload_with(&config));
    }

    /// Whether a member's answers to it are dropped.
    pub fn sever(&self, member: Ipv4Addr, is_severed: bool) {
        let table = format!("ip lab_sever_{}", member.to_bits());
        let rule = format!("ip saddr {member} tcp sport {{ {API_PORT}, {AGENT_PORT} }} drop");
        let chain = format!("chain input {{ type filter hook input priority 0; {rule}; }}");
        self.host.nft(&if is_severed {
            format!("table {table} {{ {chain}; }}")
        } else {
            format!("add table {table}\ndelete table {table}")
        });
    }

    /// The members that it sends new connections to, by its own statistics.
    pub fn pool(&self) -> Members {
        let index = |name: &String| name.strip_prefix("cp").unwrap().parse::<usize>().unwrap() - 1;
        let up = self.process.as_ref().unwrap().pool();
        let up: Members = up.iter().map(index).collect();
        let backups = if self.spec.uses_all_backups {
            up.len()
        } else {
            1
        };
        (up.less(self.spec.backups)).or(up.iter().take(backups).collect())
    }

    fn config(&self, lab: &StandIns) -> String {
        let Balancer { monitor, .. } = self.spec;
        let Forwarding::Haproxy {
            retries,
            redispatch,
        } = self.spec.forwarding
        else {
            unreachable!("only worlds of HAProxy are chosen");
        };
        let algorithm = match self.spec.algorithm {
            Algorithm::RoundRobin => "roundrobin",
            Algorithm::LeastConnections => "leastconn",
            Algorithm::SourceHash => "source",
            Algorithm::Random => unreachable!("no world with it is chosen"),
        };
        let (check, words) = check(self.spec.check);
        let no = |is_on| if is_on { "" } else { "no " };
        let mut backend = format!(
            "balance {algorithm}\nretries {retries}\nsource {}\ntimeout check {}
             {}option redispatch\n{}option allbackups\n{check}
             default-server {words} inter {} fall {} rise {}",
            self.source,
            monitor.timeout,
            no(redispatch),
            no(self.spec.uses_all_backups),
            monitor.interval,
            monitor.fall,
            monitor.rise,
        );
        for (word, interval) in [("fastinter", monitor.changing), ("downinter", monitor.down)] {
            if let Some(interval) = interval {
                write!(backend, " {word} {interval}").unwrap();
            }
        }
        let listed = Members::first(lab.members.len()).less(self.spec.omits);
        let server = |one| {
            (
                one,
                if self.spec.backups.has(one) {
                    "backup"
                } else {
                    ""
                },
            )
        };
        lab.haproxy_for(listed.iter().map(server), &backend)
    }
}

/// The backend's lines, and the words for each server.
fn check(check: Check) -> (&'static str, &'static str) {
    const SIDE_PORT: &str = "check port 6440";
    const TLS: &str = "check check-ssl verify none";
    match check {
        Check::SidePort => ("option httpchk GET /", SIDE_PORT),
        Check::SidePortWithState => ("option httpchk GET /\nhttp-check send-state", SIDE_PORT),
        Check::SidePortAnyStatus => ("option httpchk\nhttp-check expect rstatus .", SIDE_PORT),
        Check::Tcp => ("", "check"),
        Check::TcpEnded => ("option tcp-check\ntcp-check connect linger", "check"),
        Check::Tls => ("", TLS),
        Check::TlsVarying => ("option httpchk GET /\nhttp-check expect rstatus .", TLS),
        Check::Readyz => ("option httpchk GET /readyz", TLS),
        Check::None => ("", ""),
    }
}
