//! Judges whether each path has let go of a member that fails its check, and whether all have.

use super::gate::Closure;
use super::{LetGo, Means, Path, PathInputs, Paths, Pods, Role};
use crate::Blocker;
use crate::timers::{PathTimer, TableTimer};

/// Octavia allows a fall of 10. Clients that outlast it do not come through that source's checks.
pub const LONGEST_FALL: u32 = 11;

/// Why a path is not expected to let go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stuck {
    /// It sends clients, and makes no check that the agent can fail.
    NotChecked,
    /// The same, and it runs on a member, which the gate never refuses.
    OnAMember,
    /// It checks no other member, so the gate does not refuse it.
    OnlyMember,
    /// It sends clients after far more failed checks than any monitor needs.
    ChecksIgnored,
    /// It is an address that floats between the members, and it stays on this one.
    AddressStays,
}

impl Stuck {
    /// The cause, and what to change.
    pub fn explain(self, has_gate: bool) -> (&'static str, &'static str) {
        match (self, has_gate) {
            (Self::NotChecked, false) => (
                "the balancer still sends clients, because it does not check the agent",
                "point its monitor at the agent's port, or run the agent with --gate",
            ),
            (Self::NotChecked, true) => (
                "the balancer still sends clients, because it makes no check that the gate can fail",
                "name the address of its checks with --checker, or point its monitor at the agent's port",
            ),
            (Self::OnAMember, _) => (
                "the balancer still sends clients, because it runs on a member, which the gate never refuses",
                "point its monitor at the agent's port",
            ),
            (Self::OnlyMember, _) => (
                "the balancer still sends clients, because it checks no other member",
                "add the other members to its pool",
            ),
            (Self::ChecksIgnored, _) => (
                "the balancer still sends clients, although its checks have long been failing",
                "see that its monitor expects status 200, and that its pool has another member",
            ),
            (Self::AddressStays, _) => (
                "the cluster's floating address stays on this member",
                "have keepalived track keepalived-check.sh, or move the address yourself",
            ),
        }
    }
}

impl Paths {
    /// Notes each path that has let go by now.
    pub(super) fn judge(&mut self, now: &PathInputs) {
        for path in self.all_mut() {
            path.follow_patience(now.policy);
        }
        for index in (0..self.rows.len()).filter(|_| !now.is_passing) {
            self.follow_doubt(index, now);
            self.follow_second_monitor(index, now);
            let verdict = self.verdict(&self.rows[index], now);
            let verdict = self.await_retries(index, verdict, now);
            let let_go = &mut self.rows[index].departure.let_go;
            *let_go = let_go.iter().copied().chain(verdict).min();
        }
        let verdict = self.endpoint_verdict(now);
        let let_go = &mut self.endpoint.departure.let_go;
        *let_go = let_go.iter().copied().chain(verdict).min();
    }

    /// A checker may be a prober whose neighbours dial this member, as a Node's Pods do. That shows
    /// when its connections outlast its failed checks.
    fn follow_doubt(&mut self, index: usize, now: &PathInputs) {
        let path = &self.rows[index];
        let has_pods = path.known.is_node == Some(true) && now.pods != Pods::HaveStopped;
        let knows_balancer = self.canaries.keep_ports()
            || (self.rows.iter()).any(|other| self.is_balancer(other.known.source, now));
        let is_in_doubt = path.departure.has_failed()
            && path.known.is_node.is_some()
            && (has_pods || knows_balancer)
            && !self.is_balancer(path.known.source, now);
        let timing = path.timing;
        // They may come by a second monitor, whose checks fail only once the pulses are given up.
        let falls = 1 + u32::from(path.means(now) == Means::Gate);
        let longest = LONGEST_FALL * falls;
        let patience = timing.interval * if has_pods { timing.fall } else { longest };
        (self.rows[index].departure.timers).run_while(PathTimer::Doubt, is_in_doubt, patience);
    }

    /// A source that checks both ports may be two programs. The gate takes over if failing the
    /// agent's port was not enough, or if Pods hid whether it was.
    fn follow_second_monitor(&mut self, index: usize, now: &PathInputs) {
        let path = &mut self.rows[index];
        let was_not_enough = if path.known.is_node == Some(true) {
            now.pods == Pods::HaveStopped
        } else {
            path.has_had_time() && path.departure.is_vetoed()
        };
        let checks_both = path.checks_agent() && path.checks.has_api_port_monitor();
        if was_not_enough && checks_both && now.need.is_some() && now.may_refuse(path.known.source)
        {
            path.begin_departure();
            path.departure.needs_gate = true;
            path.departure.contradict(path.timing.interval);
        }
    }

    fn verdict(&self, path: &Path, now: &PathInputs) -> Option<LetGo> {
        let departure = &path.departure;
        // A proxy with no check rests a member that a trial refused, and then tries it again.
        let may_rest = now.need.is_some()
            && !path.has_monitor()
            && path.means(now).use_gate()
            && self.closure(path, now) != Closure::Solid;
        let is_met = self.is_behind_endpoint(path)
            || (self.canaries.keep_ports() && now.names(path.known.source));
        // Least connections avoids a busy member too, but no monitor drops one that passes.
        let is_passing = path.has_monitor() && !departure.has_failed();
        // Beside a balancer that rotates, another may hash every canary to some other member.
        let may_hash = self.canaries.endpoint.len() > 1
            && departure.misses_due.is_none()
            && path.is_endpoint();
        let is_missed = departure.is_missed && is_met && !(may_rest || is_passing || may_hash);
        // Refusals make no proxy let go that has no monitor, and does not move on.
        let stays = !path.has_monitor() && path.known.retry.is_some() && !path.means(now).exist();
        let has_gone_quiet = path.has_stopped_checking()
            || (departure.needs_gate && !path.checks.has_api_port_monitor());
        let is_due = (path.has_had_time() && !stays) || has_gone_quiet;
        self.conclude(path, is_missed || departure.is_down(), is_due)
    }

    /// The trusted checkers speak for the endpoint, if all of them have been heard.
    fn endpoint_verdict(&self, now: &PathInputs) -> Option<LetGo> {
        let trusted = || self.checkers().filter(|path| path.is_trusted(now.policy));
        let mut ranges = now.policy.balancer.checkers.iter();
        let knows_all = trusted().next().is_some()
            && ranges.all(|range| trusted().any(|path| range.contains(&path.known.source)));
        let each = |has: fn(&Path) -> bool| {
            knows_all && trusted().all(|path| path.departure.let_go.is_some() && has(path))
        };
        let departure = &self.endpoint.departure;
        let is_down = !self.canaries.keep_ports() && each(|path| path.departure.is_down());
        let is_seen = departure.is_missed || (is_down && !departure.awaits_misses());
        let is_due =
            self.endpoint.has_had_time() || each(|path| path.departure.counted >= path.timing.fall);
        self.conclude(&self.endpoint, is_seen, is_due && !self.has_strangers(now))
    }

    fn conclude(&self, path: &Path, is_seen: bool, is_due: bool) -> Option<LetGo> {
        let is_unopposed = !path.departure.is_contradicted() && !self.canaries.suspect_outage();
        if path.departure.is_vetoed() {
            None
        } else if is_seen {
            Some(LetGo::Seen)
        } else {
            (is_due && is_unopposed).then_some(LetGo::Assumed)
        }
    }

    /// A client that the last pulse refused may still try again, and must find the gate open.
    fn await_retries(
        &mut self,
        index: usize,
        verdict: Option<LetGo>,
        now: &PathInputs,
    ) -> Option<LetGo> {
        let is_pulsed = self.closure(&self.rows[index], now) == Closure::Pulse;
        let is_due = self.rows[index].has_had_time();
        let departure = &mut self.rows[index].departure;
        // The same time also shows whether clients have only paused.
        let is_quiet =
            verdict.is_some() || (is_due && !departure.is_vetoed() && !departure.awaits_misses());
        (departure.pulse.iter_mut()).for_each(|pulse| pulse.follow(is_pulsed));
        let (timers, pulse) = (&mut departure.timers, departure.pulse.as_ref());
        if let Some(pulse) = pulse.filter(|_| is_pulsed) {
            timers.run_while(PathTimer::Retries, is_quiet, pulse.retries_take());
            if !pulse.has_had_effect() {
                return None;
            }
        }
        verdict.filter(|_| !timers.is_running(PathTimer::Retries))
    }

    /// Unless some member knows how the endpoint's clients come, any stranger may be one.
    fn has_strangers(&self, now: &PathInputs) -> bool {
        self.timers.is_running(TableTimer::Strangers)
            && !(self.canaries.endpoint.is_empty()
                || (self.canaries.rotates && self.canaries.work)
                || self.floats)
            && now.peers_paths().next().is_none()
            && !self.can_fail_a_check(now)
    }

    pub(super) fn can_fail_a_check(&self, now: &PathInputs) -> bool {
        let can_fail = |path: &Path| {
            let source = path.known.source;
            let has_failed = path.departure.has_failed() && !source.is_loopback();
            // A proxy does not explain the canaries that keep their address.
            if self.canaries.keep_ports() && (path.is_endpoint() || now.is_peers_proxy(source)) {
                false
            } else if path.is_stray() {
                has_failed && path.may_have_monitor()
            } else {
                has_failed || path.means(now).exist()
            }
        };
        now.policy.balancer.may_miss_checks || self.rows.iter().any(can_fail)
    }

    /// Whether each check that can be failed has long been failing.
    pub(super) fn are_overdue(&self, now: &PathInputs) -> bool {
        let is_pending = |path: &Path| {
            let can_fail = matches!(path.means(now), Means::Check | Means::Gate);
            let is_awaited = path.departure.let_go.is_none() && self.counts(path, now);
            let will_fail = path.departure.has_failed() || (can_fail && is_awaited);
            path.has_monitor() && will_fail && !path.departure.is_overdue()
        };
        self.endpoint.departure.is_overdue() && !self.rows.iter().any(is_pending)
    }

    /// Whether a drain waits for this row.
    pub(super) fn counts(&self, path: &Path, now: &PathInputs) -> bool {
        let has_member = path.departure.is_contradicted();
        let awaits_restart =
            path.means(now) == Means::GateAfterService && now.pods != Pods::WillStop;
        if now.is_passing || awaits_restart {
            false
        } else if path.has_monitor() {
            // A checker that turns up later reopens the drain only by bringing clients.
            let is_in_time = now.state.let_go().is_none() && path.means(now).exist();
            has_member || path.known.role != Role::Checker || is_in_time
        } else if path.is_being_learnt() {
            true
        } else if self.is_balancer(path.known.source, now) {
            // One that checks the peers and not this member cannot reach it, or has dropped it.
            // And where the endpoint's one address leads through another proxy, this one has moved.
            let has_moved = self.canaries.endpoint.len() == 1
                && self.proxies().any(|other| other.departure.has_failed());
            let has_gone = (has_moved || now.peers_interval(path.known.source).is_some())
                && !path.departure.has_failed();
            has_member || (path.is_active() && !has_gone && !now.policy.balancer.may_miss_checks)
        } else {
            // A person's request looks like a check, but makes no handshake without data.
            let says_up = path.departure.timers.is_running(PathTimer::SaysUp);
            says_up || (has_member && path.checks.on_api_port().is_some())
        }
    }

    fn counted(&self, now: &PathInputs) -> impl Iterator<Item = &Path> {
        self.rows.iter().filter(|path| self.counts(path, now))
    }

    fn waiting(&self, now: &PathInputs) -> impl Iterator<Item = &Path> {
        (self.counted(now)).filter(|path| path.departure.let_go.is_none())
    }

    /// Whether every path has let go but the Nodes' proxies, with or without those that check.
    pub fn only_nodes_remain(&self, now: &PathInputs, with_checkers: bool) -> bool {
        let may_remain = |path: &Path| {
            // What checks the agent from there may be a prober beside the proxy.
            let is_probed = path.checks_agent() && path.has_had_time() && !path.is_endpoint();
            let is_unmoved = !path.has_monitor() || is_probed;
            path.known.is_node == Some(true) && (with_checkers || is_unmoved)
        };
        self.endpoint.departure.let_go.is_some() && self.waiting(now).all(may_remain)
    }

    /// `None` until every path has let go.
    pub fn let_go(&self, now: &PathInputs) -> Option<LetGo> {
        let mut rows = self.counted(now).map(|path| path.departure.let_go);
        rows.try_fold(self.endpoint.departure.let_go?, |all, one| {
            Some(all.max(one?))
        })
    }

    /// The same, but a time alone is not enough: something was seen, or a check has failed.
    pub fn has_surely_let_go(&self, now: &PathInputs) -> bool {
        let is_sure = self.endpoint.departure.let_go == Some(LetGo::Seen)
            || now.policy.balancer.may_miss_checks
            || self.rows.iter().any(|path| path.departure.has_failed());
        is_sure && self.let_go(now).is_some()
    }

    /// The worst reason why some path has not let go.
    pub fn blocker(&self, now: &PathInputs) -> Option<Blocker> {
        let is_waiting = self.is_leaving() && self.endpoint.departure.let_go.is_none();
        let of_endpoint = is_waiting.then(|| {
            let has_member = self.endpoint.departure.is_contradicted() || self.has_strangers(now);
            let is_unexplained =
                has_member && !self.can_fail_a_check(now) && self.waiting(now).next().is_none();
            let lack = is_unexplained.then_some(Stuck::NotChecked);
            self.blame(&self.endpoint, has_member, lack, now)
        });
        let of_rows = self.waiting(now).map(|path| self.row_blocker(path, now));
        of_rows.chain(of_endpoint).max_by_key(|one| one.severity())
    }

    /// Whether the drain has come to a halt, with no path left that the gate is working on.
    pub fn is_at_rest(&self, now: &PathInputs) -> bool {
        self.blocker(now).is_some_and(halts)
            && !self.rows.iter().any(|path| self.is_falling(path, now))
    }

    /// Whether the gate is working on this path, or will as soon as it has its turn.
    pub(super) fn is_falling(&self, path: &Path, now: &PathInputs) -> bool {
        now.need.is_some()
            && path.departure.let_go.is_none()
            && path.means(now).use_gate()
            && self.counts(path, now)
            && !halts(self.row_blocker(path, now))
    }

    fn row_blocker(&self, path: &Path, now: &PathInputs) -> Blocker {
        if self.closure(path, now) == Closure::AwaitsStop && !self.needs_trial(path, now) {
            return Blocker::AwaitsStop;
        }
        let lack = match path.means(now) {
            Means::None(stuck) if path.has_monitor() || !path.may_have_monitor() => Some(stuck),
            _ => None,
        };
        self.blame(path, path.departure.is_contradicted(), lack, now)
    }

    /// `lack` says why the agent has no means to make this path let go, if it has none.
    fn blame(
        &self,
        path: &Path,
        has_member: bool,
        lack: Option<Stuck>,
        now: &PathInputs,
    ) -> Blocker {
        // Fresh canaries may show that the trouble has been mended.
        let is_unsure = self.canaries.is_awaited()
            || (path.is_stray() && (path.is_being_learnt() || !self.has_looked()));
        let may_blame = !is_unsure && !now.peer_inputs.shadow;
        // Canaries that keep their address do not say whose checks are ignored.
        let ignores_checks = path.departure.ignores_checks
            && (!path.known.source.is_unspecified() || self.are_overdue(now));
        let is_sure = has_member || self.endpoint.has_had_time();
        let stuck = lack.filter(|_| is_sure && self.timers.ran_out(TableTimer::Watch));
        match stuck.or(ignores_checks.then_some(Stuck::ChecksIgnored)) {
            Some(stuck) if may_blame => Blocker::Stuck(stuck),
            _ if has_member || path.departure.is_vetoed() => Blocker::Arrivals,
            _ => Blocker::Balancer,
        }
    }
}

fn halts(blocker: Blocker) -> bool {
    matches!(blocker, Blocker::AwaitsStop | Blocker::Stuck(_))
}
