//! Which of a port's sockets belong to one server. Other programs may listen on the same port at
//! other addresses of the host.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::sockets::{self, Socket};

/// The addresses that are listened on at one port. Some may be wildcards.
struct Bound(Vec<IpAddr>);

impl Bound {
    /// The listening address that takes a connection to `ip`. The kernel prefers an exact match.
    fn serving(&self, ip: IpAddr) -> Option<IpAddr> {
        let any_v4 = ip.is_ipv4().then_some(Ipv4Addr::UNSPECIFIED.into());
        let choices = [Some(ip), any_v4, Some(Ipv6Addr::UNSPECIFIED.into())];
        (choices.into_iter().flatten()).find(|choice| self.0.contains(choice))
    }

    /// Whether a connection to `local` belongs to the server at `server`. If neither address has a
    /// listener, the server has closed its own on its way out, and the connection counts.
    fn is_servers(&self, server: IpAddr, local: IpAddr) -> bool {
        self.serving(local) == self.serving(server)
    }
}

fn bound(listeners: &[Socket]) -> Bound {
    Bound(listeners.iter().map(Socket::local).collect())
}

/// The listening sockets that take a connection to `server`: usually one, or none.
pub fn at(server: SocketAddr) -> io::Result<Vec<Socket>> {
    let mut listeners = sockets::listening(server.port())?;
    let serving = bound(&listeners).serving(server.ip().to_canonical());
    listeners.retain(|listener| Some(listener.local()) == serving);
    Ok(listeners)
}

/// The one socket that takes a connection to `server`.
pub fn only(server: SocketAddr) -> io::Result<Socket> {
    match &at(server)?[..] {
        [only] => Ok(only.clone()),
        all => Err(io::Error::other(format!(
            "{} sockets listen on {server}",
            all.len()
        ))),
    }
}

/// The inode of that socket.
pub fn inode(server: SocketAddr) -> io::Result<u32> {
    Ok(only(server)?.inode)
}

/// Drops the connections that belong to another program on `server`'s port.
pub fn retain_own(server: SocketAddr, mut connections: Vec<Socket>) -> io::Result<Vec<Socket>> {
    let bound = bound(&sockets::listening(server.port())?);
    let ip = server.ip().to_canonical();
    connections.retain(|connection| bound.is_servers(ip, connection.local()));
    Ok(connections)
}

/// The open connections of the server at `server`, on any address that it listens on.
pub fn connections(server: SocketAddr) -> io::Result<Vec<Socket>> {
    retain_own(server, sockets::established(server.port())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_is_the_servers_if_the_same_listener_takes_both_addresses() {
        for (listeners, server, local, expected) in [
            ("::", "127.0.0.1", "192.0.2.1", true),
            ("::", "127.0.0.1", "2001:db8::1", true),
            ("0.0.0.0 ::", "127.0.0.1", "2001:db8::1", false),
            ("192.0.2.1 192.0.2.2", "192.0.2.1", "192.0.2.1", true),
            ("192.0.2.1 192.0.2.2", "192.0.2.1", "192.0.2.2", false),
            ("0.0.0.0 192.0.2.2", "127.0.0.1", "192.0.2.2", false),
            ("192.0.2.2", "192.0.2.1", "192.0.2.2", false),
            ("192.0.2.2", "192.0.2.1", "192.0.2.1", true),
            ("", "127.0.0.1", "192.0.2.1", true),
        ] {
            let ip = |text: &str| text.parse().unwrap();
            let bound = Bound(listeners.split_whitespace().map(ip).collect());
            let found = bound.is_servers(ip(server), ip(local));
            assert_eq!(found, expected, "{local} for {server} among {listeners}");
        }
    }
}
