//! Builds nftables rules. The numbers are those of `linux/netfilter/nf_tables.h`, and each
//! attribute's name there follows it in a comment.

use std::net::IpAddr;

use ipnet::IpNet;

use super::nfnetlink::{Attrs, attrs};

/// Every expression loads into, or reads from, this one register.
const REGISTER: u32 = 1;

pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const ACK: u8 = 0x10;
pub const SEEN_REPLY: u32 = 0x02;
pub const ASSURED: u32 = 0x04;
pub const DNAT: u32 = 0x20;

/// A rule's list of expressions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rule(pub Attrs);

pub fn rule() -> Rule {
    Rule::default()
}

pub fn data(value: &[u8]) -> Attrs {
    attrs().bytes(1, value) // VALUE
}

fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

impl Rule {
    fn then(self, name: &str, data: &Attrs) -> Self {
        let expression = attrs().text(1, name).nest(2, data); // NAME, DATA
        Self(self.0.nest(1, &expression)) // LIST_ELEM
    }

    fn load(self, source: &str, key: u32) -> Self {
        self.then(source, &attrs().number(1, REGISTER).number(2, key)) // DREG, KEY
    }

    fn payload(self, base: u32, offset: u32, length: u32) -> Self {
        let place = attrs().number(1, REGISTER).number(2, base); // DREG, BASE
        self.then("payload", &place.number(3, offset).number(4, length)) // OFFSET, LEN
    }

    fn compare(self, equal: bool, value: &[u8]) -> Self {
        let operation = attrs().number(1, REGISTER).number(2, (!equal).into()); // SREG, OP
        self.then("cmp", &operation.nest(3, &data(value))) // DATA
    }

    fn masked_is(self, mask: &[u8], value: &[u8]) -> Self {
        let length = u32::try_from(mask.len()).unwrap_or(0);
        let bits = attrs().number(1, REGISTER).number(2, REGISTER); // SREG, DREG
        let bits = bits.number(3, length).nest(4, &data(mask)); // LEN, MASK
        let bits = bits.nest(5, &data(&vec![0; mask.len()])); // XOR
        self.then("bitwise", &bits).compare(true, value)
    }

    fn tcp(self, equal: bool) -> Self {
        self.load("meta", 16).compare(equal, &[6]) // L4PROTO
    }

    fn load_port(self) -> Self {
        self.tcp(true).payload(2, 2, 2) // TRANSPORT_HEADER
    }

    fn load_source(self, v6: bool) -> Self {
        let (family, offset, length) = if v6 { (10, 8, 16) } else { (2, 12, 4) };
        let rule = self.load("meta", 15).compare(true, &[family]); // NFPROTO
        rule.payload(1, offset, length) // NETWORK_HEADER
    }

    pub fn not_tcp(self) -> Self {
        self.tcp(false)
    }

    pub fn not_to_port(self, port: u16) -> Self {
        self.load_port().compare(false, &port.to_be_bytes())
    }

    fn look_up(self, set: &str) -> Self {
        self.then("lookup", &attrs().text(1, set).number(2, REGISTER)) // SET, SREG
    }

    pub fn port_in(self, set: &str) -> Self {
        self.load_port().look_up(set)
    }

    pub fn on_loopback(self) -> Self {
        self.load("meta", 8).compare(true, &772_u16.to_ne_bytes()) // IIFTYPE, ARPHRD_LOOPBACK
    }

    pub fn source_in(self, net: IpNet) -> Self {
        let rule = self.load_source(net.addr().is_ipv6());
        rule.masked_is(&octets(net.netmask()), &octets(net.network()))
    }

    pub fn tcp_flags(self, mask: u8, value: u8) -> Self {
        self.tcp(true)
            .payload(2, 13, 1)
            .masked_is(&[mask], &[value])
    }

    pub fn no_tcp_options(self) -> Self {
        self.tcp(true)
            .payload(2, 12, 1)
            .masked_is(&[0xf0], &[5 << 4])
    }

    pub fn conntrack_status(self, mask: u32, value: u32) -> Self {
        self.load("ct", 2)
            .masked_is(&mask.to_ne_bytes(), &value.to_ne_bytes()) // STATUS
    }

    /// Puts the register in a set with a counter, or renews its timeout there. A full set ends the rule.
    fn note(self, set: &str) -> Self {
        let update = attrs().text(1, set).number(3, 1).number(4, REGISTER); // SET_NAME, OP, SREG_KEY
        let counter = attrs().text(1, "counter").nest(2, &attrs()); // NAME, DATA
        self.then("dynset", &update.nest(7, &counter)) // EXPR
    }

    pub fn note_source(self, v6: bool, set: &str) -> Self {
        self.load_source(v6).note(set)
    }

    pub fn note_source_port(self, set: &str) -> Self {
        self.payload(2, 0, 2).note(set)
    }

    pub fn source_port_in(self, set: &str) -> Self {
        self.payload(2, 0, 2).look_up(set)
    }

    fn verdict(self, verdict: &Attrs) -> Self {
        self.then(
            "immediate",
            &attrs().number(1, 0).nest(2, &attrs().nest(2, verdict)),
        ) // DREG, DATA, VERDICT
    }

    /// Ends this chain only: other tables still have their say.
    pub fn accept(self) -> Self {
        self.verdict(&attrs().number(1, 1)) // CODE
    }

    pub fn discard(self) -> Self {
        self.verdict(&attrs().number(1, 0))
    }

    pub fn jump(self, chain: &str) -> Self {
        self.verdict(&attrs().number(1, (-3_i32).cast_unsigned()).text(2, chain)) // CODE, CHAIN
    }

    pub fn reset(self) -> Self {
        self.then("reject", &attrs().number(1, 1)) // TYPE: TCP_RST
    }
}
