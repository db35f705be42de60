//! The TCP sockets on one local port, by `sock_diag`. The layouts are those of
//! `linux/inet_diag.h` and `linux/tcp.h`.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::netlink::{SOCK_DIAG, SocketAddrNetlink};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::netlink::{DUMP, HEADER, Netlink, frame, values};

const NETLINK_SOCK_DIAG: i32 = 4;
const BY_FAMILY: u16 = 20;
const DESTROY: u16 = 21;
const INET: u8 = 2;
const INET6: u8 = 10;
const ESTABLISHED: u32 = 1 << 1;
const LISTEN: u32 = 1 << 10;
const TCP_INFO: u16 = 2;
/// The netlink groups that report each TCP socket as it closes, for IPv4 and IPv6.
const ENDINGS: u32 = 0b101;
/// A list that grows past `FEW` sockets reserves `ROOM`, which is over 32 MiB. glibc returns a block
/// of that size to the kernel when it is freed, but keeps smaller ones. Unused pages cost nothing.
const FEW: usize = 1 << 10;
const ROOM: usize = 600_000;

/// The kernel's `inet_diag_sockid`, which ends in a cookie that no other socket ever has.
type Id = [u8; 48];
pub type Cookie = [u8; 8];

/// Kept small, since there may be tens of thousands.
#[derive(Clone, Debug)]
pub struct Socket {
    family: u8,
    id: Id,
    pub inode: u32,
    idle_ms: u32,
    /// This end sent the last data, so no request is waiting for a response.
    pub answered: bool,
    /// Its peer has sent data, which a TCP check never does.
    pub is_used: bool,
    pub bytes_received: u64,
}

fn request(family: u8, states: u32, id: &Id) -> Vec<u8> {
    let (tcp, with_info) = (6, 1 << (TCP_INFO - 1));
    [&[family, tcp, with_info, 0][..], &states.to_ne_bytes(), id].concat()
}

fn parse(body: &[u8]) -> Option<Socket> {
    let number =
        |bytes: &[u8], at: usize| Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
    let (family, id): (_, Id) = (*body.first()?, *body.get(4..)?.first_chunk()?);
    let info = values(body.get(72..)?, TCP_INFO).next().unwrap_or_default();
    let (sent, received) = (number(info, 44).unwrap_or(0), number(info, 52).unwrap_or(0));
    let bytes_received = info.get(128..).and_then(<[u8]>::first_chunk);
    let queued = number(body, 56)? > 0 || number(body, 60)? > 0;
    Some(Socket {
        family,
        id,
        inode: number(body, 68)?,
        idle_ms: if queued { 0 } else { sent.min(received) },
        answered: sent <= received,
        is_used: number(info, 152).is_none_or(|segments| segments > 0),
        bytes_received: bytes_received.map_or(0, |bytes| u64::from_ne_bytes(*bytes)),
    })
}

fn on_port(port: u16, states: u32) -> io::Result<Vec<Socket>> {
    let (mut netlink, mut id, mut all) = (Netlink::open(NETLINK_SOCK_DIAG)?, [0; 48], Vec::new());
    id[..2].copy_from_slice(&port.to_be_bytes());
    for family in [INET, INET6] {
        let dump = frame(BY_FAMILY, DUMP, &request(family, states, &id));
        netlink.for_each_reply(&dump, |body| {
            if all.len() == FEW {
                let _ = all.try_reserve(ROOM);
            }
            all.extend(parse(body));
        })?;
    }
    Ok(all)
}

/// With port 0, those of every port.
pub fn established(port: u16) -> io::Result<Vec<Socket>> {
    on_port(port, ESTABLISHED)
}

pub fn listening(port: u16) -> io::Result<Vec<Socket>> {
    on_port(port, LISTEN)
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

    /// The port's sockets that closed since the last call, and whether some may have been missed.
    pub fn take(&self, port: u16) -> io::Result<(Vec<Socket>, bool)> {
        let (mut ended, mut missed, mut buffer) = (Vec::new(), false, [0; 2048]);
        // Bounded, because a busy host may close sockets faster than they are read.
        for _ in 0..1 << 16 {
            match rustix::io::read(&self.0, &mut buffer) {
                Ok(length) => {
                    let socket = buffer.get(HEADER..length).and_then(parse);
                    ended.extend(socket.filter(|socket| socket.id[..2] == port.to_be_bytes()));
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
        self.address_at(4)
    }

    pub fn remote(&self) -> IpAddr {
        self.address_at(20)
    }

    pub fn local_port(&self) -> u16 {
        u16::from_be_bytes([self.id[0], self.id[1]])
    }

    pub fn remote_port(&self) -> u16 {
        u16::from_be_bytes([self.id[2], self.id[3]])
    }

    fn address_at(&self, start: usize) -> IpAddr {
        let address: [u8; 16] = std::array::from_fn(|at| self.id[start + at]);
        match (self.family, address) {
            (INET, [a, b, c, d, ..]) => IpAddr::from([a, b, c, d]),
            _ => IpAddr::from(address).to_canonical(),
        }
    }

    /// How long nothing has been queued, sent or received.
    pub fn idle(&self) -> Duration {
        Duration::from_millis(self.idle_ms.into())
    }

    /// Identifies the socket. Unlike the rest of its id, it does not change when the socket closes.
    pub fn cookie(&self) -> Cookie {
        self.id.last_chunk().copied().unwrap_or_default()
    }

    /// Closes it, and sends its peer a reset.
    pub fn reset(&self) -> io::Result<()> {
        let destroy = frame(DESTROY, 0, &request(self.family, ESTABLISHED, &self.id));
        match Netlink::open(NETLINK_SOCK_DIAG)?.exchange(&destroy) {
            Err(error)
                if !matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle
                ) =>
            {
                Err(error)
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::test_inputs;

    fn reply(family: u8) -> Vec<u8> {
        let attribute = [4 + 160, TCP_INFO].map(u16::to_ne_bytes).concat();
        [&[family; 72][..], &attribute, &[1; 160]].concat()
    }

    proptest! {
        #[test]
        fn a_reply_is_a_socket_exactly_if_its_fixed_part_is_whole(
            body in test_inputs::bytes(&[reply(INET), reply(INET6)]),
        ) {
            let id = parse(&body).map(|socket| socket.id.to_vec());
            prop_assert_eq!(id.as_deref(), body.get(..72).map(|fixed| &fixed[4..52]));
        }
    }
}
