//! Asks the routing table about one address. The numbers are those of `linux/rtnetlink.h`.

use std::io;
use std::net::IpAddr;

use netlink_packet_sock_diag::{AF_INET, AF_INET6};

use super::netlink::{Netlink, frame};

const NETLINK_ROUTE: i32 = 0;
const GET_ROUTE: u16 = 26;
const DESTINATION: u16 = 1;
const LOCAL: u8 = 2;

/// Whether this host answers the address itself. It need not be on an interface: GCP gives each
/// member only a local route for its balancer's.
pub fn is_local(ip: IpAddr) -> io::Result<bool> {
    let (family, length, octets) = match ip.to_canonical() {
        ip if ip.is_unspecified() => return Ok(true),
        IpAddr::V4(ip) => (AF_INET, 8_u16, ip.octets().to_vec()),
        IpAddr::V6(ip) => (AF_INET6, 20, ip.octets().to_vec()),
    };
    let attribute = [length.to_ne_bytes(), DESTINATION.to_ne_bytes()].concat();
    let body = [&[family][..], &[0; 11], &attribute, &octets].concat();
    // The kernel answers with an error where there is no route.
    let routes = Netlink::open(NETLINK_ROUTE)?.exchange(&frame(GET_ROUTE, 0, &body));
    Ok((routes.iter().flatten()).any(|route| route.get(7) == Some(&LOCAL)))
}
