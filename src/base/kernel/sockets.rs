//! The TCP sockets on one local port, by `sock_diag`.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use netlink_packet_core::{Emitable, Parseable};
use netlink_packet_sock_diag::inet::nlas::{TcpInfo, TcpInfoBuffer};
use netlink_packet_sock_diag::inet::{
    ExtensionFlags, InetRequest, InetResponseHeader, SocketId, StateFlags,
};
use netlink_packet_sock_diag::{
    AF_INET, AF_INET6, INET_DIAG_INFO, IPPROTO_TCP, SOCK_DESTROY, SOCK_DIAG_BY_FAMILY,
};
use rustix::io::Errno;
use rustix::net::netlink::{SOCK_DIAG, SocketAddrNetlink};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use tokio::net::UdpSocket;

use super::netlink::{DUMP, HEADER, Netlink, frame, values};

const NETLINK_SOCK_DIAG: i32 = 4;
/// The netlink groups that report each TCP socket as it closes, for IPv4 and IPv6.
const ENDINGS: u32 = 0b101;

/// The kernel's number for a socket, which no other socket ever has.
pub type Cookie = [u8; 8];

/// A local address, a remote address and an interface. Many sockets share one.
type Link = Arc<(IpAddr, IpAddr, u32)>;

/// Kept small, since there may be tens of thousands.
#[derive(Clone, Debug)]
pub struct Socket {
    link: Link,
    local_port: u16,
    remote_port: u16,
    cookie: Cookie,
    pub inode: u32,
    idle_ms: u32,
    /// This end sent the last data, so no request is waiting for a response.
    pub answered: bool,
    /// Its peer has sent data, which a TCP check never does.
    pub is_used: bool,
    /// Both counts stop at 4 GiB.
    pub bytes_received: u32,
    /// What this end has sent, as far as its peer has acknowledged it.
    pub bytes_acked: u32,
}

fn request(socket_id: SocketId, states: StateFlags) -> Vec<u8> {
    let request = InetRequest {
        family: if socket_id.source_address.is_ipv4() {
            AF_INET
        } else {
            AF_INET6
        },
        protocol: IPPROTO_TCP,
        extensions: ExtensionFlags::INFO,
        states,
        socket_id,
    };
    let mut bytes = vec![0; request.buffer_len()];
    request.emit(&mut bytes);
    bytes
}

/// `links` has those of earlier sockets, which this one may share.
fn parse(body: &[u8], links: &mut HashSet<Link>) -> Option<Socket> {
    let header = InetResponseHeader::parse(body).ok()?;
    let reported = values(body.get(header.buffer_len()..)?, INET_DIAG_INFO).next();
    // Before Linux 5.4, `tcp_info` is shorter than the crate accepts.
    let mut info = reported.unwrap_or_default().to_vec();
    info.resize(size_of::<TcpInfoBuffer>(), 0);
    let (id, info) = (header.socket_id, TcpInfo::parse(&info).ok()?);
    let link = Arc::new((id.source_address, id.destination_address, id.interface_id));
    links.insert(link.clone());
    let is_queued = header.recv_queue > 0 || header.send_queue > 0;
    Some(Socket {
        link: links.get(&link)?.clone(),
        local_port: id.source_port,
        remote_port: id.destination_port,
        cookie: id.cookie,
        inode: header.inode,
        idle_ms: if is_queued {
            0
        } else {
            info.last_data_sent.min(info.last_data_recv)
        },
        answered: info.last_data_sent <= info.last_data_recv,
        is_used: reported.is_none() || info.data_segs_in > 0,
        bytes_received: info.bytes_received.try_into().unwrap_or(u32::MAX),
        bytes_acked: info.bytes_acked.try_into().unwrap_or(u32::MAX),
    })
}

fn on_port(port: u16, states: &StateFlags) -> io::Result<Vec<Socket>> {
    let mut netlink = Netlink::open(NETLINK_SOCK_DIAG)?;
    let (mut all, mut links) = (Vec::new(), HashSet::new());
    for mut id in [SocketId::new_v4(), SocketId::new_v6()] {
        id.source_port = port;
        let dump = frame(SOCK_DIAG_BY_FAMILY, DUMP, &request(id, states.clone()));
        netlink.for_each_reply(&dump, |body| all.extend(parse(body, &mut links)))?;
    }
    Ok(all)
}

/// With port 0, those of every port.
pub fn established(port: u16) -> io::Result<Vec<Socket>> {
    on_port(port, &StateFlags::ESTABLISHED)
}

pub fn listening(port: u16) -> io::Result<Vec<Socket>> {
    on_port(port, &StateFlags::LISTEN)
}

/// The kernel's reports of sockets that have closed. Most requests are too short for a dump to
/// catch them open. Subscribing needs no capability.
pub struct Endings(OwnedFd);

impl Endings {
    pub fn subscribe() -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let (family, kind) = (AddressFamily::NETLINK, SocketType::RAW);
        let socket = rustix::net::socket_with(family, kind, flags, Some(SOCK_DIAG))?;
        rustix::net::bind(&socket, &SocketAddrNetlink::new(0, ENDINGS))?;
        Ok(Self(socket))
    }

    /// Returns when there is something to take. The runtime watches the socket only meanwhile, or
    /// every connection that ends on a busy host would wake it.
    pub async fn wait(&self) -> io::Result<()> {
        // tokio has no type for netlink, and this one takes any socket of datagrams.
        let socket = UdpSocket::from_std(self.0.try_clone()?.into())?;
        socket.readable().await
    }

    /// The port's sockets that closed since the last call, and whether some may have been missed.
    pub fn take(&self, port: u16) -> io::Result<(Vec<Socket>, bool)> {
        let (mut ended, mut missed, mut buffer) = (Vec::new(), false, [0; 2048]);
        let mut links = HashSet::new();
        // Bounded, because a busy host may close sockets faster than they are read.
        for _ in 0..1 << 16 {
            match rustix::io::read(&self.0, &mut buffer) {
                Ok(length) => {
                    let socket = buffer
                        .get(HEADER..length)
                        .and_then(|body| parse(body, &mut links));
                    ended.extend(socket.filter(|socket| socket.local_port == port));
                }
                Err(Errno::AGAIN) => return Ok((ended, missed)),
                Err(Errno::NOBUFS) => missed = true,
                Err(error) => return Err(error.into()),
            }
        }
        Ok((ended, true))
    }
}

impl Socket {
    pub fn local(&self) -> IpAddr {
        self.link.0.to_canonical()
    }

    pub fn remote(&self) -> IpAddr {
        self.link.1.to_canonical()
    }

    pub fn local_port(&self) -> u16 {
        self.local_port
    }

    pub fn remote_port(&self) -> u16 {
        self.remote_port
    }

    /// How long nothing has been queued, sent or received.
    pub fn idle(&self) -> Duration {
        Duration::from_millis(self.idle_ms.into())
    }

    /// Identifies the socket. It does not change when the socket closes.
    pub fn cookie(&self) -> Cookie {
        self.cookie
    }

    /// Closes it, and sends its peer a reset.
    pub fn reset(&self) -> io::Result<()> {
        let (source_address, destination_address, interface_id) = *self.link;
        let id = SocketId {
            source_port: self.local_port,
            destination_port: self.remote_port,
            source_address,
            destination_address,
            interface_id,
            cookie: self.cookie,
        };
        let destroy = frame(SOCK_DESTROY, 0, &request(id, StateFlags::ESTABLISHED));
        let gone = [ErrorKind::NotFound, ErrorKind::StaleNetworkFileHandle];
        match Netlink::open(NETLINK_SOCK_DIAG)?.exchange(&destroy) {
            Err(error) if !gone.contains(&error.kind()) => Err(error),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A reply whose every byte is the family's number, with a `tcp_info` of ones.
    fn reply(info_length: u16) -> Vec<u8> {
        let attribute = [4 + info_length, INET_DIAG_INFO]
            .map(u16::to_ne_bytes)
            .concat();
        [vec![AF_INET; 72], attribute, vec![1; info_length.into()]].concat()
    }

    #[test]
    fn the_tcp_info_of_older_and_newer_kernels_is_read() {
        for length in [224, 232, 280] {
            let socket = parse(&reply(length), &mut HashSet::new()).unwrap();
            assert_eq!([socket.bytes_received, socket.bytes_acked], [u32::MAX; 2]);

            // `tcp_info` begins at byte 76, and has the two counts from its byte 120 on.
            let mut small = reply(length);
            small[196..212].copy_from_slice(&[900_u64, 4500].map(u64::to_ne_bytes).concat());
            let socket = parse(&small, &mut HashSet::new()).unwrap();
            assert_eq!([socket.bytes_acked, socket.bytes_received], [900, 4500]);
        }
    }

    #[test]
    fn sockets_between_the_same_addresses_take_40_bytes_each() {
        let mut links = HashSet::new();
        let [a, b] = [(); 2].map(|()| parse(&reply(232), &mut links).unwrap());
        assert!(Arc::ptr_eq(&a.link, &b.link) && size_of_val(&a) <= 40);
    }
}
