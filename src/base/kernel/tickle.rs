//! Tickle ACKs, which end a connection whose server address has moved to another host.
//!
//! The old host can no longer send a reset. But a client answers a stray ACK with one of its own,
//! and the new host, which has no such connection, answers that with a reset.

use std::io;
use std::net::{IpAddr, SocketAddr};

use socket2::{Domain, Socket, Type};

const TCP: u8 = 6;
const TCP_HEADER: u8 = 20;
const HOPS: u8 = 64;
/// A socket of this protocol takes whole IP packets, and so any source address.
const RAW: i32 = 255;

/// Sends one to each client, from the server's address. It needs `CAP_NET_RAW`.
pub fn send(server: SocketAddr, clients: &[SocketAddr]) -> io::Result<()> {
    let socket = Socket::new(Domain::for_address(server), Type::RAW, Some(RAW.into()))?;
    for client in clients {
        let host = SocketAddr::new(client.ip(), 0);
        // One client that cannot be reached must not cost the others theirs.
        let _ = socket.send_to(&packet(server, *client), &host.into());
    }
    Ok(())
}

fn packet(from: SocketAddr, to: SocketAddr) -> Vec<u8> {
    let octets = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let addresses = [octets(from), octets(to)].concat();
    let mut tcp = [0; TCP_HEADER as usize];
    tcp[..2].copy_from_slice(&from.port().to_be_bytes());
    tcp[2..4].copy_from_slice(&to.port().to_be_bytes());
    // The header's length in words, the flag ACK, and a window that is not closed.
    tcp[12..16].copy_from_slice(&[5 << 4, 0x10, 0x10, 0]);
    let sum = checksum(&[&addresses[..], &[0, TCP, 0, TCP_HEADER], &tcp].concat());
    tcp[16..18].copy_from_slice(&sum.to_be_bytes());
    // The kernel fills in IPv4's length and checksum.
    let ip: &[u8] = if from.is_ipv4() {
        &[0x45, 0, 0, 0, 0, 0, 0, 0, HOPS, TCP, 0, 0]
    } else {
        &[0x60, 0, 0, 0, 0, TCP_HEADER, TCP, HOPS]
    };
    [ip, &addresses, &tcp].concat()
}

/// That of RFC 1071, for an even number of bytes.
fn checksum(bytes: &[u8]) -> u16 {
    let words = bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes);
    !words.fold(0, |sum: u16, word| {
        let (sum, carried) = sum.overflowing_add(word);
        sum + u16::from(carried)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_checksum_is_that_of_the_rfcs_example() {
        let example = [0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7];
        assert_eq!(super::checksum(&example), !0xddf2);
    }
}
