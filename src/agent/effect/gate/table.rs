//! The gate's nftables table. `docs/internals/gate.md` lists its rules.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;

use super::LEASE;
use super::nfnetlink::{APPEND, Attrs, CREATE, Message, Nftables, attrs};
use super::rule::{ACK, ASSURED, DNAT, RST, Rule, SEEN_REPLY, SYN, data, rule};
use crate::base::kernel::netlink::values;
use crate::decision::CheckKind;

const NEW_TABLE: u16 = 0;
const DELETE_TABLE: u16 = 2;
const NEW_CHAIN: u16 = 3;
const NEW_RULE: u16 = 6;
const GET_RULE: u16 = 7;
const NEW_SET: u16 = 9;
const NEW_ELEMENT: u16 = 12;
const GET_ELEMENT: u16 = 13;
const DELETE_ELEMENT: u16 = 14;

const CHAIN: &str = "input";
/// Holds the API port while the gate is closed, until the kernel expires it.
const LEASE_SET: &str = "lease";
/// The sources of recent checks, for IPv4 and IPv6.
const SEEN_SETS: [(bool, &str); 2] = [(false, "seen4"), (true, "seen6")];
/// The sources that were refused lately.
const REFUSED_SETS: [&str; 2] = ["refused4", "refused6"];
const SEEN_FOR: Duration = Duration::from_secs(10);

/// Whom the rules name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    pub members: Vec<IpAddr>,
    pub checkers: Vec<IpNet>,
    /// The closed gate refuses everybody else too.
    pub refuses_nodes: bool,
}

pub struct Table {
    netlink: Nftables,
    name: String,
    port: u16,
}

fn millis(time: Duration) -> [u8; 8] {
    u64::try_from(time.as_millis())
        .unwrap_or(u64::MAX)
        .to_be_bytes()
}

impl Table {
    pub fn open(port: u16) -> io::Result<Self> {
        Ok(Self {
            netlink: Nftables::open()?,
            name: format!("drainward_{port}"),
            port,
        })
    }

    fn rules(&self, layout: &Layout) -> Vec<Rule> {
        let mut rules = vec![
            rule().not_tcp().accept(),
            rule().not_to_port(self.port).accept(),
            rule().on_loopback().accept(),
            // A Pod on this host that reaches `kubernetes.default`.
            rule().conntrack_status(DNAT, DNAT).accept(),
        ];
        let members = layout.members.iter();
        rules.extend(members.map(|member| rule().source_in((*member).into()).accept()));
        // A check is reset in place of the handshake's last step. A dial that was abandoned
        // is reset too, but by a socket that no longer exists, and so without ACK.
        let check = rule().tcp_flags(RST | ACK, RST | ACK);
        let check = check.conntrack_status(SEEN_REPLY | ASSURED, SEEN_REPLY);
        rules.extend(SEEN_SETS.map(|(v6, set)| check.clone().note_source(v6, set)));
        // OVN's reset has no ACK either. Its SYN has no options, unlike any real client's.
        let check = rule().tcp_flags(SYN | ACK, SYN).no_tcp_options();
        rules.extend(SEEN_SETS.map(|(v6, set)| check.clone().note_source(v6, set)));
        for checker in &layout.checkers {
            let refused = rule()
                .tcp_flags(SYN | ACK, SYN)
                .port_in(LEASE_SET)
                .source_in(*checker);
            let v6 = checker.addr().is_ipv6();
            let set = REFUSED_SETS[usize::from(v6)];
            // Two rules, since a full set ends the rule that adds to it.
            rules.extend([
                refused.clone().note_source(v6, set),
                refused.count().reset(),
            ]);
        }
        // These are not counted, since a node's proxy goes on trying for ever.
        let others = rule().tcp_flags(SYN | ACK, SYN).port_in(LEASE_SET);
        rules.extend(layout.refuses_nodes.then(|| others.reset()));
        rules
    }

    /// Attribute 1 names the table in every kind of message.
    fn named(&self) -> Attrs {
        attrs().text(1, &self.name)
    }

    fn message(&self, kind: u16, flags: u16, rest: impl FnOnce(Attrs) -> Attrs) -> Message {
        let attrs = rest(self.named());
        Message { kind, flags, attrs }
    }

    fn new_set(
        &self,
        id: u32,
        name: &str,
        (key_type, key_length): (u32, u32),
        life: Duration,
    ) -> Message {
        const TIMEOUT_AND_DYNAMIC: u32 = 0x10 | 0x20;
        self.message(NEW_SET, CREATE, |set| {
            let set = set.text(2, name).number(3, TIMEOUT_AND_DYNAMIC); // NAME, FLAGS
            let set = set.number(4, key_type).number(5, key_length); // KEY_TYPE, KEY_LEN
            let set = set.nest(9, &attrs().number(1, 1024)); // DESC, SIZE
            set.number(10, id).bytes(11, &millis(life)) // ID, TIMEOUT
        })
    }

    fn new_lease(&self) -> Message {
        let element = attrs().nest(1, &data(&self.port.to_be_bytes())); // KEY
        self.message(NEW_ELEMENT, CREATE, |list| {
            list.text(2, LEASE_SET).nest(3, &attrs().nest(1, &element)) // SET, ELEMENTS
        })
    }

    /// Replaces the table, or whatever is left of it, at one instant.
    pub fn build(&mut self, layout: &Layout, closed: bool) -> io::Result<()> {
        let mut batch = vec![
            self.message(NEW_TABLE, CREATE, |table| table),
            self.message(DELETE_TABLE, 0, |table| table),
            self.message(NEW_TABLE, CREATE, |table| table),
            self.new_set(1, LEASE_SET, (13, 2), LEASE),
            self.new_set(2, SEEN_SETS[0].1, (7, 4), SEEN_FOR),
            self.new_set(3, SEEN_SETS[1].1, (8, 16), SEEN_FOR),
            self.new_set(4, REFUSED_SETS[0], (7, 4), SEEN_FOR),
            self.new_set(5, REFUSED_SETS[1], (8, 16), SEEN_FOR),
            self.message(NEW_CHAIN, CREATE, |chain| {
                let input = attrs().number(1, 1).number(2, 0); // HOOKNUM, PRIORITY
                chain.text(3, CHAIN).nest(4, &input).text(7, "filter") // NAME, HOOK, TYPE
            }),
        ];
        batch.extend(self.rules(layout).iter().map(|expressions| {
            self.message(NEW_RULE, CREATE | APPEND, |rule| {
                rule.text(2, CHAIN).nest(4, &expressions.0) // CHAIN, EXPRESSIONS
            })
        }));
        batch.extend(closed.then(|| self.new_lease()));
        self.netlink.commit(&batch)
    }

    pub fn remove(&mut self) -> io::Result<()> {
        // Made first, so that its absence is no error.
        self.netlink.commit(&[
            self.message(NEW_TABLE, CREATE, |table| table),
            self.message(DELETE_TABLE, 0, |table| table),
        ])
    }

    /// Opens the gate, or closes it for another [`LEASE`].
    pub fn set_closed(&mut self, closed: bool) -> io::Result<()> {
        let mut batch = vec![self.message(DELETE_ELEMENT, 0, |all| all.text(2, LEASE_SET))];
        batch.extend(closed.then(|| self.new_lease()));
        self.netlink.commit(&batch)
    }

    fn dump(&mut self, kind: u16, name: &str) -> io::Result<Vec<Vec<u8>>> {
        match self.netlink.dump(kind, self.named().text(2, name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            other => other,
        }
    }

    /// Each key of a set, with the time until it expires.
    fn elements(&mut self, set: &str) -> io::Result<Vec<(Vec<u8>, Duration)>> {
        let lists = self.dump(GET_ELEMENT, set)?;
        let lists = lists.iter().flat_map(|message| values(message, 3)); // ELEMENTS
        let elements = lists
            .flat_map(|list| values(list, 1))
            .filter_map(|element| {
                let key = values(values(element, 1).next()?, 1).next()?; // KEY, VALUE
                let left = values(element, 5).next()?.try_into().ok()?; // EXPIRATION
                Some((
                    key.to_vec(),
                    Duration::from_millis(u64::from_be_bytes(left)),
                ))
            });
        Ok(elements.collect())
    }

    pub fn is_closed(&mut self) -> io::Result<bool> {
        Ok(!self.elements(LEASE_SET)?.is_empty())
    }

    pub fn has_rules(&mut self, layout: &Layout) -> io::Result<bool> {
        Ok(self.dump(GET_RULE, CHAIN)?.len() == self.rules(layout).len())
    }

    /// How many connections have been refused since the table was built.
    pub fn refusals(&mut self) -> io::Result<u64> {
        let rules = self.dump(GET_RULE, CHAIN)?;
        let lists = rules.iter().flat_map(|rule| values(rule, 4)); // EXPRESSIONS
        let counters = lists
            .flat_map(|list| values(list, 1))
            .filter_map(|expression| {
                values(expression, 1)
                    .next()
                    .filter(|name| *name == b"counter\0")?; // NAME
                let packets = values(values(expression, 2).next()?, 2).next()?; // DATA, PACKETS
                Some(u64::from_be_bytes(packets.try_into().ok()?))
            });
        Ok(counters.sum())
    }

    /// Each recent source of a TCP check or of a refused connection, with the time since its last.
    pub fn sightings(&mut self) -> io::Result<Vec<(IpAddr, CheckKind, Duration)>> {
        let mut all = Vec::new();
        let seen = SEEN_SETS.map(|(_, set)| (set, CheckKind::Handshake));
        for (set, kind) in seen
            .into_iter()
            .chain(REFUSED_SETS.map(|set| (set, CheckKind::Refused)))
        {
            for (key, left) in self.elements(set)? {
                let v4 = <[u8; 4]>::try_from(&key[..]).map(IpAddr::from);
                let source = v4.or_else(|_| <[u8; 16]>::try_from(&key[..]).map(IpAddr::from));
                all.extend(source.map(|source| (source, kind, SEEN_FOR.saturating_sub(left))));
            }
        }
        Ok(all)
    }
}
