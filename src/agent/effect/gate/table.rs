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
const DELETE_RULE: u16 = 8;
const NEW_SET: u16 = 9;
const NEW_ELEMENT: u16 = 12;
const GET_ELEMENT: u16 = 13;
const DELETE_ELEMENT: u16 = 14;

const CHAIN: &str = "input";
/// It is empty but for a trial's one rule, which does nothing once its set has expired.
const TRIAL_CHAIN: &str = "trial";
const SEEN_FOR: Duration = Duration::from_secs(10);

/// A set of ports: its name, its size, and how long the kernel keeps an element.
type PortSet = (&'static str, u32, Duration);
/// Holds the API port while the gate is closed.
const LEASE_SET: PortSet = ("lease", 1024, LEASE);
/// Holds the API port while a trial waits for a SYN to drop.
const WINDOW_SET: PortSet = ("window", 1024, Duration::from_millis(50));
/// Holds that SYN's source port until it has been sent again. Its size spares every later SYN.
const DROPPED_SET: PortSet = ("dropped", 1, Duration::from_millis(1500));

/// Sets of the sources of recent packets, for IPv4 and IPv6.
const HANDSHAKES: [&str; 2] = ["seen4", "seen6"];
const BARE_SYNS: [&str; 2] = ["bare4", "bare6"];
const REFUSED: [&str; 2] = ["refused4", "refused6"];

/// One source in one of those sets.
pub struct Sighting {
    pub source: IpAddr,
    /// `None` stands for refused connections.
    pub kind: Option<CheckKind>,
    /// The time since its last packet.
    pub age: Duration,
    pub packets: u64,
}

struct Element {
    key: Vec<u8>,
    left: Duration,
    packets: u64,
}

/// Whom the rules name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    pub members: Vec<IpAddr>,
    pub refused: Vec<IpNet>,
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

fn syn() -> Rule {
    rule().tcp_flags(SYN | ACK, SYN)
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
        let closed = syn().port_in(LEASE_SET.0);
        for range in &layout.refused {
            let (refused, v6) = (closed.clone().source_in(*range), range.addr().is_ipv6());
            // Two rules, since a full set ends the rule that adds to it.
            rules.extend([
                refused.clone().note_source(v6, REFUSED[usize::from(v6)]),
                refused.reset(),
            ]);
        }
        // These come after the refusals, since what they note counts as a check that passed.
        // A check is reset in place of the handshake's last step. A dial that was abandoned
        // is reset too, but by a socket that no longer exists, and so without ACK.
        let check = rule().tcp_flags(RST | ACK, RST | ACK);
        let check = check.conntrack_status(SEEN_REPLY | ASSURED, SEEN_REPLY);
        // OVN's reset has no ACK either. Its SYN has no options, unlike any real client's.
        for (check, sets) in [(check, HANDSHAKES), (syn().no_tcp_options(), BARE_SYNS)] {
            rules.extend(
                [false, true].map(|v6| check.clone().note_source(v6, sets[usize::from(v6)])),
            );
        }
        // These are not counted, since a node's proxy goes on trying for ever.
        rules.extend(layout.refuses_nodes.then(|| closed.reset()));
        rules.push(syn().jump(TRIAL_CHAIN));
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
        (name, size, life): (&str, u32, Duration),
        (key_type, key_length): (u32, u32),
    ) -> Message {
        const TIMEOUT_AND_DYNAMIC: u32 = 0x10 | 0x20;
        self.message(NEW_SET, CREATE, |set| {
            let set = set.text(2, name).number(3, TIMEOUT_AND_DYNAMIC); // NAME, FLAGS
            let set = set.number(4, key_type).number(5, key_length); // KEY_TYPE, KEY_LEN
            let set = set.nest(9, &attrs().number(1, size)); // DESC, SIZE
            // The kernel demands an id, although the rules find the set by its name.
            set.number(10, 1).bytes(11, &millis(life)) // ID, TIMEOUT
        })
    }

    /// Empties a set, and may put the API port in it.
    fn fill(&self, (set, ..): PortSet, has_port: bool) -> Vec<Message> {
        let mut batch = vec![self.message(DELETE_ELEMENT, 0, |all| all.text(2, set))];
        let element = attrs().nest(1, &data(&self.port.to_be_bytes())); // KEY
        let list = |list: Attrs| list.text(2, set).nest(3, &attrs().nest(1, &element)); // SET, ELEMENTS
        batch.extend(has_port.then(|| self.message(NEW_ELEMENT, CREATE, list)));
        batch
    }

    fn replace_rules(&self, chain: &str, rules: &[Rule]) -> Vec<Message> {
        let mut batch = vec![self.message(DELETE_RULE, 0, |all| all.text(2, chain))];
        batch.extend(rules.iter().map(|expressions| {
            self.message(NEW_RULE, CREATE | APPEND, |rule| {
                rule.text(2, chain).nest(4, &expressions.0) // CHAIN, EXPRESSIONS
            })
        }));
        batch
    }

    /// Sets the rules, and opens the gate or closes it for another [`LEASE`], at one instant. With
    /// `anew` it replaces whatever is left of the table. Otherwise the sightings stay.
    pub fn write(&mut self, layout: &Layout, closed: bool, anew: bool) -> io::Result<()> {
        let mut batch = Vec::new();
        if anew {
            batch.extend(
                [(NEW_TABLE, CREATE), (DELETE_TABLE, 0), (NEW_TABLE, CREATE)]
                    .map(|(kind, flags)| self.message(kind, flags, |table| table)),
            );
            batch
                .extend([LEASE_SET, WINDOW_SET, DROPPED_SET].map(|set| self.new_set(set, (13, 2))));
            for [v4, v6] in [HANDSHAKES, BARE_SYNS, REFUSED] {
                batch.extend(
                    [(v4, (7, 4)), (v6, (8, 16))]
                        .map(|(name, key)| self.new_set((name, 1024, SEEN_FOR), key)),
                );
            }
            batch.push(self.message(NEW_CHAIN, CREATE, |chain| chain.text(3, TRIAL_CHAIN)));
            batch.push(self.message(NEW_CHAIN, CREATE, |chain| {
                let input = attrs().number(1, 1).number(2, 0); // HOOKNUM, PRIORITY
                chain.text(3, CHAIN).nest(4, &input).text(7, "filter") // NAME, HOOK, TYPE
            }));
        }
        batch.extend(self.replace_rules(CHAIN, &self.rules(layout)));
        batch.extend(self.fill(LEASE_SET, closed));
        self.netlink.commit(&batch)
    }

    /// Drops the next SYN from this source, if it comes at once.
    pub fn drop_next(&mut self, source: IpAddr) -> io::Result<()> {
        let next = rule().source_in(source.into()).port_in(WINDOW_SET.0);
        let mut batch = self.replace_rules(
            TRIAL_CHAIN,
            &[next.note_source_port(DROPPED_SET.0).discard()],
        );
        batch.extend(self.fill(DROPPED_SET, false));
        batch.extend(self.fill(WINDOW_SET, true));
        self.netlink.commit(&batch)
    }

    /// Refuses that SYN when it is sent again. Says whether there was one.
    pub fn refuse_dropped(&mut self, source: IpAddr) -> io::Result<bool> {
        let again = syn().source_in(source.into()).source_port_in(DROPPED_SET.0);
        self.netlink
            .commit(&self.replace_rules(TRIAL_CHAIN, &[again.reset()]))?;
        Ok(!self.elements(DROPPED_SET.0)?.is_empty())
    }

    pub fn remove(&mut self) -> io::Result<()> {
        // Made first, so that its absence is no error.
        self.netlink.commit(&[
            self.message(NEW_TABLE, CREATE, |table| table),
            self.message(DELETE_TABLE, 0, |table| table),
        ])
    }

    fn dump(&mut self, kind: u16, name: &str) -> io::Result<Vec<Vec<u8>>> {
        match self.netlink.dump(kind, self.named().text(2, name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            other => other,
        }
    }

    fn elements(&mut self, set: &str) -> io::Result<Vec<Element>> {
        let first = |bytes, path: &[u16]| {
            path.iter()
                .try_fold(bytes, |bytes, kind| values(bytes, *kind).next())
        };
        let number =
            |bytes, path: &[u16]| Some(u64::from_be_bytes(first(bytes, path)?.try_into().ok()?));
        let lists = self.dump(GET_ELEMENT, set)?;
        let lists = lists.iter().flat_map(|message| values(message, 3)); // ELEMENTS
        let elements = lists
            .flat_map(|list| values(list, 1))
            .filter_map(|element| {
                Some(Element {
                    key: first(element, &[1, 1])?.to_vec(), // KEY, VALUE
                    left: Duration::from_millis(number(element, &[5])?), // EXPIRATION
                    packets: number(element, &[7, 2, 2]).unwrap_or(0), // EXPR, DATA, PACKETS
                })
            });
        Ok(elements.collect())
    }

    pub fn is_closed(&mut self) -> io::Result<bool> {
        Ok(!self.elements(LEASE_SET.0)?.is_empty())
    }

    pub fn has_rules(&mut self, layout: &Layout) -> io::Result<bool> {
        Ok(self.dump(GET_RULE, CHAIN)?.len() == self.rules(layout).len())
    }

    /// How many connections have been refused, from the sources that were refused lately.
    pub fn refusals(&mut self) -> io::Result<u64> {
        let refused = self
            .sightings()?
            .into_iter()
            .filter(|one| one.kind.is_none());
        Ok(refused.map(|one| one.packets).sum())
    }

    /// The oldest first.
    pub fn sightings(&mut self) -> io::Result<Vec<Sighting>> {
        let mut all = Vec::new();
        let kinds = [
            (HANDSHAKES, Some(CheckKind::Handshake)),
            (BARE_SYNS, Some(CheckKind::BareSyn)),
            (REFUSED, None),
        ];
        for (set, kind) in kinds
            .into_iter()
            .flat_map(|(sets, kind)| sets.map(|set| (set, kind)))
        {
            for Element { key, left, packets } in self.elements(set)? {
                let v4 = <[u8; 4]>::try_from(&key[..]).map(IpAddr::from);
                let source = v4.or_else(|_| <[u8; 16]>::try_from(&key[..]).map(IpAddr::from));
                let age = SEEN_FOR.saturating_sub(left);
                all.extend(source.map(|source| Sighting {
                    source,
                    kind,
                    age,
                    packets,
                }));
            }
        }
        all.sort_by_key(|one| std::cmp::Reverse(one.age));
        Ok(all)
    }
}
