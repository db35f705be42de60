//! An HAProxy that checks the agents, with the monitor of the `--check-` settings or a quick one.

use std::net::SocketAddr;
use std::time::Duration;

use super::quote::{lines, time};
use crate::config::{Config, PeerAddress};
use crate::decision::{Monitor, Timing};

const DEFAULTS: &str = "global
  # After a start or a reload, each server counts as up until its first check fails. So check all
  # at once, or a drained member would get clients for up to one interval.
  max-spread-checks 1ms

defaults
  mode tcp
  log global
  retries 3
  option redispatch
  timeout connect 5s
  # Watches stay open, and may be silent, for a long time.
  timeout client 1h
  timeout server 1h
  # Ends the silent sessions of a host that has died. Its kernel answers these probes whatever the
  # agent, the apiserver or etcd do.
  option srvtcpka
  srvtcpka-idle 2s
  srvtcpka-intvl 1s
  srvtcpka-cnt 4
";

/// A check a second is cheap for the agent, and is most of what a drain waits for.
fn timing(config: &Config) -> Timing {
    let given = config.monitor();
    let monitor = Monitor {
        interval: given.interval.or(Some(Duration::from_secs(1))),
        rise: given.rise.or(Some(2)),
        ..given
    };
    monitor.timing(None)
}

pub fn render(config: &Config) -> String {
    let example = [11, 12, 13].map(|host| PeerAddress {
        ip: [192, 0, 2, host].into(),
        port: None,
    });
    let (members, note) = match &config.peer[..] {
        [] => (&example[..], " Name your own members with --peer."),
        members => (members, ""),
    };
    let port = config.apiserver.port;
    let numbered: Vec<_> = members.iter().zip(1..).collect();
    let servers = |suffix: &str, options: &dyn Fn(&PeerAddress, u32) -> String| {
        lines(&numbered, |&(member, n)| {
            let api = SocketAddr::new(member.ip, port);
            format!("  server cp{n}{suffix} {api}{}", options(member, n))
        })
    };
    let plain = |suffix| servers(suffix, &|_, _| String::new());
    // HAProxy 2.6 ignores tcp-ut on a default-server line.
    let tracking = servers("-h2", &|_, n| format!(" track api/cp{n} tcp-ut 6s"));
    let timing = timing(config);
    let (interval, timeout) = (time(timing.interval), time(timing.timeout));
    let (fall, rise) = (timing.fall, timing.rise);
    let monitor = format!(
        "timeout check {timeout}\n  default-server check inter {interval} fall {fall} rise {rise}"
    );
    let (pool, draining, switch, last_resort);
    if config.gate {
        pool = format!("# The gate fails these TCP checks.{}", plain(""));
        // The first backend has plain TCP checks already, so there is no last resort.
        (draining, switch, last_resort) = ("", "", String::new());
    } else {
        let agent = |member: &PeerAddress| member.port.unwrap_or(config.listen.port);
        let agents = servers("", &|member, _| format!(" port {}", agent(member)));
        let backups = servers("-direct", &|_, _| " backup check-ssl verify none".into());
        // HAProxy wants it in both backends, or in neither.
        draining = "\n  http-check disable-on-404";
        pool = format!(
            "# A withdrawn member answers 404, which takes it out at once. Other failures have to repeat.
  option httpchk GET /readyz?withdrawn=404
  http-check expect status 200{draining}
  # Tells each agent whether its member is in the pool.
  http-check send-state

  # The agents decide who is in the pool.{agents}

  # When no agent passes, as when all are dead, the apiservers' own /readyz decides.
  # With --anonymous-auth=false, add `crt FILE` with a client certificate.
  option allbackups{backups}"
        );
        switch = "\n  use_backend api-tcp if { nbsrv(api) eq 0 }";
        last_resort = format!(
            "

# When every /readyz fails too, as with trouble in etcd or a KMS provider, the apiservers still
# serve much. Clients then go to each one that accepts connections.
backend api-tcp
  balance roundrobin
  {monitor}{}",
            plain("-tcp")
        );
    }
    format!(
        "# From `drainward manifest haproxy`.{note}

{DEFAULTS}
frontend kubernetes
  bind :{port}
  tcp-request inspect-delay 1s
  tcp-request content accept if {{ req.ssl_hello_type 1 }}{switch}
  use_backend api-h2 if {{ req.ssl_alpn h2 }} {{ nbsrv(api-h2) gt 0 }}
  default_backend api

backend api
  balance roundrobin
  {monitor}

  {pool}

# The same pool for HTTP/2 clients, whose busy sessions also end when their host has acknowledged
# nothing for 6 s. That would cut a `kubectl exec` or `cp` with a slow reader, so those stay above.
backend api-h2
  balance roundrobin{draining}{tracking}{last_resort}
"
    )
}
