//! Who checks this member, and how often.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::time::Duration;

use super::countdown::Countdown;
use super::{Check, CheckKind};

/// The most series of checks that are tracked, and the most checkers that the gate learns.
pub const CHECKERS: usize = 64;
/// Enough to find four regular checks among stray ones.
const KEPT: usize = 12;
/// Anything faster is a client in a loop, not a monitor.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(400);
/// The longest gap between checks that is waited for. keepalived's default is 60 s.
const LONGEST_GAP: Duration = Duration::from_secs(65);

/// To the nearest 50 ms, since each gap includes the time that a check took.
fn rounded(period: Duration) -> Duration {
    const STEP: Duration = Duration::from_millis(50);
    STEP * u32::try_from((period + STEP / 2).as_nanos() / STEP.as_nanos()).unwrap_or(u32::MAX)
}

/// The checks of one kind from one source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Series {
    /// How long ago each check came, latest first.
    ages: VecDeque<Duration>,
    /// The interval, as precisely as it is known.
    pub period: Option<Duration>,
    /// The interval as it is shown and stored. It ignores jitter.
    pub interval: Option<Duration>,
    expiry: Countdown,
}

impl Series {
    pub fn since_last(&self) -> Duration {
        self.ages.front().copied().unwrap_or_default()
    }

    /// Whether checks came at most 1.5 intervals apart for at least 2.5 intervals.
    pub fn fits(&self, interval: Duration) -> bool {
        let pairs = self.ages.iter().zip(self.ages.iter().skip(1));
        let gaps = pairs.map(|(later, earlier)| earlier.saturating_sub(*later));
        let run: Duration = gaps.take_while(|gap| *gap <= interval * 3 / 2).sum();
        run >= interval * 5 / 2
    }

    /// The shortest period at which the latest check has three before it. With `strict`, no
    /// other check may lie between them.
    fn find_period(&self, strict: bool) -> Option<Duration> {
        let latest = self.since_last();
        let back = |age: &Duration| age.saturating_sub(latest);
        let earlier: Vec<_> = self.ages.iter().skip(1).map(back).collect();
        let earlier = &earlier[..earlier.len().min(if strict { 3 } else { KEPT })];
        let mut candidates = earlier.iter().filter(|gap| **gap >= SHORTEST_INTERVAL);
        candidates.find_map(|&period| {
            let jitter = period / 10 + Duration::from_millis(if strict { 120 } else { 60 });
            let before = |time: Duration| {
                let nearest = earlier.iter().min_by_key(|one| one.abs_diff(time + period));
                nearest.filter(|one| one.abs_diff(time + period) <= jitter)
            };
            Some(*before(*before(period)?)? / 3)
        })
    }

    fn renew(&mut self) {
        let three_missed = self.interval.map(|interval| interval * 7 / 2);
        self.expiry = Countdown::new(three_missed.unwrap_or(LONGEST_GAP));
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CheckHistory(BTreeMap<(IpAddr, CheckKind), Series>);

impl CheckHistory {
    /// Returns the check's series, unless there is no room for it.
    pub fn record(&mut self, check: Check) -> Option<&Series> {
        if check.kind == CheckKind::Refused {
            // Clients are refused too, so this says nothing of the interval.
            let of_source = self.0.iter_mut().filter(|(key, _)| key.0 == check.source);
            of_source.for_each(|(_, series)| series.renew());
            return None;
        }
        let key = (check.source, check.kind);
        if self.0.len() >= CHECKERS && !self.0.contains_key(&key) {
            // A flood of new sources never pushes out a monitor.
            let irregular = self.0.iter().filter(|(_, one)| one.interval.is_none());
            let stalest = *irregular.max_by_key(|(_, one)| one.since_last())?.0;
            self.0.remove(&stalest);
        }
        let series = self.0.entry(key).or_default();
        series.ages.push_front(check.age);
        series.ages.truncate(KEPT);
        // The proxy's clients also make short TLS connections, and often of one size.
        let strict = matches!(check.kind, CheckKind::Tls { .. });
        // After a reload has shifted the checks, a multiple of their period would fit too.
        let is_no_longer =
            |period: &Duration| series.period.is_none_or(|old| *period < old * 3 / 2);
        let found = series.find_period(strict).filter(is_no_longer);
        if let Some(period) = found.or_else(|| series.find_period(true)) {
            series.period = Some(period);
            let unchanged = |known: &Duration| known.abs_diff(period) <= period / 10;
            series.interval = series.interval.filter(unchanged).or(Some(rounded(period)));
        }
        series.renew();
        Some(series)
    }

    pub fn advance(&mut self, elapsed: Duration) {
        self.0.retain(|_, series| {
            for age in &mut series.ages {
                *age = age.saturating_add(elapsed);
            }
            series.expiry.advance(elapsed)
        });
    }

    pub fn timers(&self) -> impl Iterator<Item = Countdown> {
        self.0.values().map(|series| series.expiry)
    }

    pub fn all(&self) -> impl Iterator<Item = (IpAddr, CheckKind, &Series)> {
        (self.0.iter()).map(|((source, kind), series)| (*source, *kind, series))
    }

    /// Each source that checks regularly, with its longest interval.
    pub fn intervals(&self) -> BTreeMap<IpAddr, Duration> {
        self.intervals_where(|_, _, _| true)
    }

    /// The same, less what may be a client that connects through the proxy at a steady rate. TLS
    /// connections count only from a source that makes no TCP checks, and not below `least`.
    pub fn monitors_intervals(&self, least: Duration) -> BTreeMap<IpAddr, Duration> {
        self.intervals_where(|source, kind, interval| {
            let makes_tcp_checks = self.0.contains_key(&(source, CheckKind::Handshake));
            !matches!(kind, CheckKind::Tls { .. }) || (!makes_tcp_checks && interval >= least)
        })
    }

    fn intervals_where(
        &self,
        counts: impl Fn(IpAddr, CheckKind, Duration) -> bool,
    ) -> BTreeMap<IpAddr, Duration> {
        let mut all = BTreeMap::<_, Duration>::new();
        for (source, kind, series) in self.all() {
            if let Some(interval) = series.interval.filter(|one| counts(source, kind, *one)) {
                let longest = all.entry(source).or_default();
                *longest = interval.max(*longest);
            }
        }
        all
    }

    /// Whether anything has come lately that may be a monitor's check. People and scripts ask
    /// from this host too, and clients use TLS, so those count only when they are regular.
    pub fn has_checks(&self) -> bool {
        self.all().any(|(source, kind, series)| {
            let is_doubtful = source.is_loopback() || matches!(kind, CheckKind::Tls { .. });
            series.interval.is_some() || !is_doubtful
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn history(kind: CheckKind, checks: &[(u64, u8)], until: u64) -> CheckHistory {
        let (mut history, mut now) = (CheckHistory::default(), 0);
        let mut checks = checks.to_vec();
        checks.sort_unstable();
        for (second, host) in checks {
            history.advance(Duration::from_secs(second - now));
            now = second;
            history.record(Check {
                source: [192, 0, 2, host].into(),
                kind,
                age: Duration::ZERO,
                reported: None,
            });
        }
        history.advance(Duration::from_secs(until - now));
        history
    }

    #[test]
    fn the_usual_gap_is_that_of_a_source_that_still_checks() {
        let steady = [0, 10, 20, 21, 31, 55, 65].map(|second| (second, 1));
        let gone = [0, 10, 20, 30].map(|second| (second, 2));
        let checks = [&steady[..], &gone, &[(66, 3)]].concat();
        let mut history = history(CheckKind::Handshake, &checks, 70);
        let whole_seconds = |history: &CheckHistory| {
            let all = history.intervals().into_iter();
            all.map(|(source, gap)| (source, gap.as_secs()))
                .collect::<Vec<_>>()
        };
        assert_eq!(whole_seconds(&history), [([192, 0, 2, 1].into(), 10)]);

        for host in 0..=255 {
            history.record(Check {
                source: [198, 51, 100, host].into(),
                kind: CheckKind::Handshake,
                age: Duration::ZERO,
                reported: None,
            });
        }
        assert_eq!(history.0.len(), CHECKERS);
        assert_eq!(whole_seconds(&history), [([192, 0, 2, 1].into(), 10)]);
    }

    #[test]
    fn a_reload_does_not_change_the_interval_and_a_slower_monitor_does() {
        let interval = |later: &[u64]| {
            let seconds = (0..8).map(|count| count * 10).chain(later.iter().copied());
            let checks: Vec<_> = seconds.map(|second| (second, 1)).collect();
            let history = history(CheckKind::Handshake, &checks, later[later.len() - 1]);
            history.intervals().into_values().next().unwrap().as_secs()
        };
        assert_eq!(interval(&[82]), 10);
        assert_eq!(interval(&[95, 120, 145]), 25);
    }

    #[test]
    fn a_steady_client_does_not_pass_for_a_faster_monitor() {
        let steady = [0, 1, 2, 3].map(|second| (second, 1));
        let mut history = history(CheckKind::Tls { bytes: 400 }, &steady, 3);
        assert_eq!(history.monitors_intervals(Duration::ZERO).len(), 1);
        assert!(
            history
                .monitors_intervals(Duration::from_secs(10))
                .is_empty()
        );
        history.record(Check {
            source: [192, 0, 2, 1].into(),
            kind: CheckKind::Handshake,
            age: Duration::ZERO,
            reported: None,
        });
        assert!(history.monitors_intervals(Duration::ZERO).is_empty());
    }

    #[test]
    fn tls_connections_are_checks_only_if_none_comes_out_of_turn() {
        let is_regular = |kind, seconds: &[u64]| {
            let checks: Vec<_> = seconds.iter().map(|second| (*second, 1)).collect();
            !history(kind, &checks, 30).intervals().is_empty()
        };
        let tls = CheckKind::Tls { bytes: 400 };
        assert!(is_regular(tls, &[0, 10, 20, 30]));
        assert!(!is_regular(tls, &[0, 10, 13, 20, 30]));
        assert!(is_regular(CheckKind::Handshake, &[0, 10, 13, 20, 30]));
        assert!(!is_regular(CheckKind::Handshake, &[0, 4, 13, 19, 30]));
    }
}
