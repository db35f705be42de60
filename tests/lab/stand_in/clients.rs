//! The clients of stand-ins. They never retry, and they note which member served them.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

use super::workers::at_once;
use crate::{Host, feed};

/// Longer than all of HAProxy's retries of a member that is silent.
const TIMEOUT: Duration = Duration::from_secs(25);
const REDIAL: Duration = Duration::from_millis(250);

/// One request.
#[derive(Clone, Debug)]
pub struct Served {
    pub began: Instant,
    /// The member that answered, or what went wrong.
    pub by: Result<String, String>,
}

/// New connections, each with one request. Their gaps are random, so they keep no step with checks.
pub struct Requests {
    log: Arc<Mutex<Vec<Served>>>,
    stop: Arc<AtomicBool>,
    sender: Option<JoinHandle<()>>,
}

impl Requests {
    /// A host with 60 addresses, so that source hashing sends its clients to every member.
    pub fn crowd() -> Host {
        let host = Host::add(100);
        let line = |last| format!("address add 192.0.2.{last}/24 dev eth0\n");
        let script: String = (130..189).map(line).collect();
        feed(host.command("ip").args(["-batch", "-"]), &script);
        host
    }

    /// Opens `rate` a second on average, from all of the host's addresses.
    pub fn start(from: &Host, to: impl Into<SocketAddr>, rate: u32) -> Self {
        Self::of_size(from, to, rate, 900)
    }

    /// The same, with requests of so many bytes.
    pub fn of_size(from: &Host, to: impl Into<SocketAddr>, rate: u32, bytes: usize) -> Self {
        let (log, stop) = (
            Arc::<Mutex<Vec<_>>>::default(),
            Arc::<AtomicBool>::default(),
        );
        let (shared, stopped, to) = (log.clone(), stop.clone(), to.into());
        let sources = addresses(from);
        let attempt = move |()| {
            let (began, source) = (Instant::now(), sources[fastrand::usize(..sources.len())]);
            let by = ask(source, to, bytes).map(|(_, member)| member);
            let by = by.map_err(|error| error.to_string());
            shared.lock().unwrap().push(Served { began, by });
        };
        let mut due = Instant::now();
        let beats = std::iter::from_fn(move || {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            due += Duration::from_secs(2).mul_f64(fastrand::f64()) / rate;
            (!stopped.load(Relaxed)).then_some(())
        });
        let sender = Some(from.enter(|| thread::spawn(|| at_once(beats, attempt))));
        Self { log, stop, sender }
    }

    /// How many of those that began after `since` this member has answered.
    pub fn served_by(&self, member: &str, since: Instant) -> usize {
        let log = self.log.lock().unwrap();
        let counts = |one: &&Served| one.began > since && one.by.as_deref() == Ok(member);
        log.iter().filter(counts).count()
    }

    /// Stops, and waits for those under way.
    pub fn finish(mut self) -> Vec<Served> {
        self.stop.store(true, Relaxed);
        self.sender.take().unwrap().join().unwrap();
        std::mem::take(&mut self.log.lock().unwrap())
    }

    #[track_caller]
    pub fn assert_none_failed(self) {
        let all = self.finish();
        let failed: Vec<_> = all.iter().filter(|one| one.by.is_err()).collect();
        let (count, sent) = (failed.len(), all.len());
        assert!(count == 0, "{count} of {sent} failed: {:?}", failed[0].by);
        assert!(sent >= 10, "only {sent} were sent");
    }
}

impl Drop for Requests {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}

/// Clients that keep a connection, and dial again when it ends. They last as long as the lab.
pub struct Watches(Arc<Mutex<Vec<Watch>>>);

#[derive(Clone, Default)]
struct Watch {
    member: Option<String>,
    cuts: usize,
}

impl Watches {
    /// With a `lifetime`, each also dials again by itself after about that long.
    pub fn start(
        from: &Host,
        to: impl Into<SocketAddr>,
        count: usize,
        lifetime: Option<Duration>,
    ) -> Self {
        let (all, to) = (
            Arc::new(Mutex::new(vec![Watch::default(); count])),
            to.into(),
        );
        for (index, source) in (0..count).zip(addresses(from).into_iter().cycle()) {
            let all = all.clone();
            let keep = move || {
                loop {
                    if let Ok((mut tcp, member)) = ask(source, to, 10_000) {
                        all.lock().unwrap()[index].member = Some(member);
                        let lifetime = lifetime.map(|mean| mean.mul_f64(0.5 + fastrand::f64()));
                        tcp.set_read_timeout(lifetime).unwrap();
                        let ended = tcp.read(&mut [0]).map_err(|error| error.kind());
                        let watch = &mut all.lock().unwrap()[index];
                        watch.member = None;
                        watch.cuts += usize::from(ended != Err(io::ErrorKind::WouldBlock));
                    }
                    thread::sleep(REDIAL);
                }
            };
            from.enter(|| thread::spawn(keep));
        }
        Self(all)
    }

    pub fn on(&self, member: &str) -> usize {
        let all = self.0.lock().unwrap();
        let is_on = |watch: &&Watch| watch.member.as_deref() == Some(member);
        all.iter().filter(is_on).count()
    }

    /// How often a connection was ended from the other side.
    pub fn cuts(&self) -> usize {
        self.0.lock().unwrap().iter().map(|watch| watch.cuts).sum()
    }
}

fn addresses(host: &Host) -> Vec<Ipv4Addr> {
    let interfaces = host.enter(if_addrs::get_if_addrs).unwrap().into_iter();
    let v4 = interfaces.filter_map(|interface| match interface.addr {
        if_addrs::IfAddr::V4(address) if !address.is_loopback() => Some(address.ip),
        _ => None,
    });
    v4.collect()
}

/// The open connection, and the member that answered on it.
fn ask(source: Ipv4Addr, to: SocketAddr, bytes: usize) -> io::Result<(TcpStream, String)> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.bind(&SocketAddr::from((source, 0)).into())?;
    socket.connect_timeout(&to.into(), TIMEOUT)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    let (mut tcp, mut answer) = (TcpStream::from(socket), String::new());
    tcp.write_all(("x".repeat(bytes) + "\n").as_bytes())?;
    BufReader::with_capacity(16, &tcp).read_line(&mut answer)?;
    match answer.trim_end() {
        "" => Err(io::ErrorKind::UnexpectedEof.into()),
        "403" => Err(io::ErrorKind::PermissionDenied.into()),
        member => Ok((tcp, member.to_owned())),
    }
}
