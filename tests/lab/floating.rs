//! Members among which keepalived moves the endpoint's address, and what a move costs clients.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use super::http::Connection;
use super::rolling_update::Hold;
use super::{API_PORT, Lab, Process, Protected, VIP, WAIT_LIMIT, haproxy_on, keepalived, wait_for};

/// That of kubeadm's guide, where the apiserver has 6443 on the same host.
const HAPROXY_PORT: u16 = 8443;
const CLIENTS: usize = 6;
const PAUSE: Duration = Duration::from_millis(100);

pub struct Floating {
    _programs: Vec<Process>,
    pub site: Protected,
}

/// The longest that a client of each kind went without service.
#[derive(Debug)]
pub struct CutOff {
    /// It sends a request every 100 ms, and dials again when one fails.
    pub busy: Duration,
    /// It only waits for a watch's events, and has to be told that its connection is dead.
    pub silent: Duration,
}

impl Floating {
    pub fn start(members: u8, with_haproxy: bool) -> Self {
        let port = if with_haproxy { HAPROXY_PORT } else { API_PORT };
        let builder = Lab::builder().members(members).endpoint(VIP);
        let site = Protected::start(builder.endpoint_port(port), &[]);
        let mut programs = Vec::new();
        for (member, agent) in site.members.iter().zip(&site.agents) {
            programs.extend(with_haproxy.then(|| haproxy_on(member, port, &site.recipe())));
            programs.push(keepalived(member, agent, &VIP.to_string()));
        }
        site.wait_whole();
        Self {
            _programs: programs,
            site,
        }
    }

    fn holds(&self, index: usize) -> bool {
        let host = &self.site.members[index].host;
        let interfaces = host.enter(if_addrs::get_if_addrs).unwrap();
        interfaces.iter().any(|one| one.ip() == VIP)
    }

    pub fn holder(&self) -> usize {
        wait_for("one member to hold the address", WAIT_LIMIT, || {
            let holders: Vec<_> = (0..self.site.members.len())
                .filter(|&one| self.holds(one))
                .collect();
            (holders.len() == 1).then(|| holders[0])
        })
    }

    /// Drains the holder and powers it off. In the hold, the "balancer" is the address.
    pub fn retire_holder(&self) -> (Hold, CutOff) {
        let (holder, is_over) = (self.holder(), AtomicBool::new(false));
        thread::scope(|scope| {
            let busy = [(); CLIENTS].map(|()| scope.spawn(|| self.longest_gap(&is_over)));
            let silent = [(); CLIENTS].map(|()| {
                let mut watch = self.open_watch();
                scope.spawn(move || {
                    let _ = io::copy(&mut watch, &mut io::sink());
                    Instant::now()
                })
            });
            let moved = scope.spawn(|| {
                wait_for("the address to move", WAIT_LIMIT, || {
                    (!self.holds(holder)).then(Instant::now)
                })
            });
            let _stop = SetOnDrop(&is_over);
            let hold = self.site.drain(holder, || self.holds(holder));
            self.site.power_off(holder);
            let ended = silent
                .map(|client| client.join().unwrap())
                .into_iter()
                .max();
            sleep(20 * PAUSE);
            is_over.store(true, Relaxed);
            let cut_off = CutOff {
                busy: (busy.map(|client| client.join().unwrap()).into_iter().max()).unwrap(),
                silent: ended.unwrap().duration_since(moved.join().unwrap()),
            };
            (hold, cut_off)
        })
    }

    fn longest_gap(&self, is_over: &AtomicBool) -> Duration {
        let lab = &self.site.lab;
        let tls = self.site.members[0].apiserver.admin();
        let dial = || {
            let tcp = lab.client.connect(lab.balancer_address()).ok()?;
            Connection::tls(tcp, tls.clone(), "kubernetes").ok()
        };
        let (mut kept, mut served, mut longest) = (None, Instant::now(), Duration::ZERO);
        while !is_over.load(Relaxed) {
            kept = kept.or_else(dial);
            let answer = kept.as_mut().map(|one| one.get("/livez/ping"));
            longest = longest.max(served.elapsed());
            if matches!(answer, Some(Ok((200, _)))) {
                served = Instant::now();
            } else {
                kept = None;
            }
            sleep(PAUSE);
        }
        longest
    }

    /// A watch with no events. Reading it ends with its connection, or after 45 s as in client-go.
    fn open_watch(&self) -> impl io::Read + use<> {
        let lab = &self.site.lab;
        let tcp = lab.client.connect(lab.balancer_address()).unwrap();
        tcp.set_read_timeout(Some(Duration::from_secs(45))).unwrap();
        let admin = self.site.members[0].apiserver.admin();
        let tls = rustls::ClientConnection::new(admin, "kubernetes".try_into().unwrap());
        let mut stream = rustls::StreamOwned::new(tls.unwrap(), tcp);
        let request = b"GET /api/v1/podtemplates?watch=true HTTP/1.1\r\nHost: kubernetes\r\n\r\n";
        stream.write_all(request).unwrap();
        let mut status = [0; 12];
        io::Read::read_exact(&mut stream, &mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
        stream
    }
}

/// Ends the clients also when the drain fails, or the scope would wait for them for ever.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
