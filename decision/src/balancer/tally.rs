//! Counts the failed checks of trusted checkers: those that are configured, or that canaries
//! have confirmed.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;

use super::countdown::Countdown;
use super::history::CHECKERS;
use super::{Check, ServerState};
use crate::{LetGo, Timing};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Checker {
    since_last: Duration,
    /// Failed checks in a row. `None` if the last came too early to be the same monitor's.
    failed: Option<u32>,
    says_down: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tally {
    checkers: BTreeMap<IpAddr, Checker>,
    /// Runs while some checker may be missing from the map.
    incomplete: Countdown,
}

impl Tally {
    /// Says whether every checker has now let go: `Seen` if each says so itself.
    /// `watched` is how long this agent has been answering checks.
    pub fn record(
        &mut self,
        check: Check,
        passed: bool,
        trusted: &[IpNet],
        timing: Timing,
        watched: Duration,
    ) -> Option<LetGo> {
        let (source, interval) = (check.source, timing.interval);
        (self.checkers).retain(|_, one| one.since_last <= timing.detection_time() + interval);
        let failed = match self.checkers.get(&source) {
            Some(before) if before.since_last < interval * 4 / 5 => None,
            _ if passed => Some(0),
            // A reload makes one check early, and two monitors at one address at least every
            // second one. So the first that is on time again does not count.
            Some(before) => Some(before.failed.map_or(0, |count| count.saturating_add(1))),
            None if self.checkers.len() < CHECKERS => Some(1),
            None => {
                self.incomplete = Countdown::new(interval * 2);
                return None;
            }
        };
        let says_down = failed > Some(0) && check.reported == Some(ServerState::Down);
        if self.checkers.len() < CHECKERS || self.checkers.contains_key(&source) {
            self.checkers.insert(
                source,
                Checker {
                    since_last: Duration::ZERO,
                    failed,
                    says_down,
                },
            );
        }

        let is_heard = |range: &IpNet| self.checkers.keys().any(|ip| range.contains(ip));
        // A range may hold more checkers than have shown themselves so far.
        if watched <= interval * 2 || self.incomplete.is_running() || !trusted.iter().all(is_heard)
        {
            return None;
        }
        let mut unsure = self
            .checkers
            .values()
            .filter(|one| !one.says_down)
            .peekable();
        if unsure.peek().is_none() {
            return Some(LetGo::Seen);
        }
        unsure
            .all(|one| one.failed >= Some(timing.fall))
            .then_some(LetGo::Assumed)
    }

    pub fn advance(&mut self, elapsed: Duration) {
        self.incomplete.advance(elapsed);
        for checker in self.checkers.values_mut() {
            checker.since_last = checker.since_last.saturating_add(elapsed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{CheckKind, Monitor};

    /// Each check is its second, the last byte of its address, and `pass`, `fail` or a state.
    fn verdict(checks: &[(u64, u8, &str)]) -> Option<LetGo> {
        let ranges = ["192.0.2.0/30", "192.0.2.9/32"].map(|range| range.parse().unwrap());
        let (mut tally, mut now) = (Tally::default(), 0);
        let outcomes = checks.iter().map(|(second, host, what)| {
            tally.advance(Duration::from_secs(second - now));
            now = *second;
            let check = Check {
                source: [192, 0, 2, *host].into(),
                kind: CheckKind::Answered("http"),
                age: Duration::ZERO,
                reported: what.starts_with("DOWN").then_some(ServerState::Down),
            };
            let (timing, watched) = (Monitor::default().timing(None), Duration::from_secs(now));
            tally.record(check, *what == "pass", &ranges, timing, watched)
        });
        outcomes.fold(None, |_, last| last)
    }

    #[test]
    fn every_checker_must_have_failed_often_enough_or_say_so() {
        let thrice = |host| [(30, host, "fail"), (40, host, "fail"), (50, host, "fail")];
        let nine = (51, 9, "DOWN; name=api");
        let lets_go = |checks: &[_]| verdict(checks).is_some();
        let with = |more: &[_]| lets_go(&[&thrice(1), more].concat());
        assert!(with(&[nine]));
        assert!(!with(&[]), "a range was never heard from");
        assert!(!with(&[(51, 9, "UP 1/3")]));
        assert!(!with(&[(50, 2, "fail"), nine]), "another in the same range");
        assert!(!with(&[(60, 1, "pass"), (61, 9, "DOWN")]));
        assert!(!with(&[(51, 1, "fail"), nine]), "more than one monitor");
        assert!(
            !lets_go(&[(1, 1, "DOWN"), (2, 9, "DOWN")]),
            "too soon after the start"
        );
    }

    #[test]
    fn the_count_recovers_from_one_early_check_but_not_from_a_second_monitor() {
        let down_at = |seconds: &[u64]| {
            let checks = seconds.iter().map(|second| (*second, 1, "DOWN"));
            let other = (seconds[seconds.len() - 1], 9, "DOWN");
            verdict(&checks.chain([other]).collect::<Vec<_>>())
        };
        assert_eq!(down_at(&[30, 33, 43]), None);
        assert_eq!(down_at(&[30, 33, 43, 53]), Some(LetGo::Seen));
        let two_monitors = [30, 31, 40, 41, 50, 51, 60, 61, 70];
        for count in 2..=two_monitors.len() {
            assert_eq!(down_at(&two_monitors[..count]), None);
        }
    }

    #[test]
    fn a_count_of_failures_is_only_an_assumption() {
        let counted = [
            (30, 1, "fail"),
            (40, 1, "fail"),
            (50, 1, "fail"),
            (51, 9, "DOWN"),
        ];
        assert_eq!(verdict(&counted), Some(LetGo::Assumed));
        assert_eq!(
            verdict(&[(50, 1, "DOWN"), (51, 9, "DOWN")]),
            Some(LetGo::Seen)
        );
    }
}
