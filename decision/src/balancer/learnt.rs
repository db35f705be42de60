//! The checkers that the gate has learnt. It refuses them while it is closed.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use super::countdown::Countdown;
use super::history::{CHECKERS, Series};
use super::{Check, CheckKind};

/// A checker is forgotten after this many intervals in which it could have been seen.
const MISSED_CHECKS: u32 = 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct LearntCheckers(BTreeMap<IpAddr, Countdown>);

impl LearntCheckers {
    pub fn remembering(known: &[IpAddr], interval: Duration) -> Self {
        let timer = Countdown::new(interval * MISSED_CHECKS);
        let known = known.iter().take(CHECKERS);
        Self(known.map(|checker| (*checker, timer)).collect())
    }

    /// `interval` is the best that is known, and `given` is that of `--check-interval`.
    pub fn see(
        &mut self,
        check: Check,
        series: &Series,
        interval: Duration,
        given: Option<Duration>,
    ) {
        let is_regular = series.interval.is_some();
        let is_known = self.0.contains_key(&check.source);
        let is_check = match check.kind {
            CheckKind::Handshake => {
                is_known || is_regular || given.is_some_and(|given| series.fits(given))
            }
            CheckKind::Tls { .. } => is_regular,
            CheckKind::Answered(_) | CheckKind::Refused => false,
        };
        if is_check && (is_known || self.0.len() < CHECKERS) {
            let interval = series.interval.unwrap_or_default().max(interval);
            self.0
                .insert(check.source, Countdown::new(interval * MISSED_CHECKS));
        }
    }

    /// Only for time in which checks could pass. A closed gate sees none, and must forget nobody.
    pub fn advance(&mut self, elapsed: Duration) {
        self.0.retain(|_, timer| timer.advance(elapsed));
    }

    pub fn timers(&self) -> impl Iterator<Item = Countdown> {
        self.0.values().copied()
    }

    pub fn all(&self) -> Vec<IpAddr> {
        self.0.keys().copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::history::CheckHistory;
    use super::*;

    const SOURCE: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 1));
    const INTERVAL: Duration = Duration::from_secs(10);
    const CHECK: Check = Check {
        source: SOURCE,
        kind: CheckKind::Handshake,
        age: Duration::ZERO,
        reported: None,
    };

    fn learns(given: Option<Duration>, millis: impl IntoIterator<Item = u64>) -> bool {
        let (mut learnt, mut history, mut now) =
            (LearntCheckers::default(), CheckHistory::default(), 0);
        for time in millis {
            history.advance(Duration::from_millis(time - now));
            now = time;
            learnt.see(CHECK, history.record(CHECK).unwrap(), INTERVAL, given);
        }
        learnt.all() == [SOURCE]
    }

    #[test]
    fn only_regular_checks_make_a_checker() {
        let told = |seconds: &[u64]| learns(Some(INTERVAL), seconds.iter().map(|at| at * 1000));
        assert!(told(&[0, 10, 20, 30]));
        assert!(told(&[0, 3, 11, 12, 22, 33]), "with its clients' resets");
        assert!(!told(&[0, 10, 20]), "too few");
        assert!(
            !learns(Some(INTERVAL), [0, 100, 200, 300, 400, 500]),
            "a burst"
        );
        assert!(!told(&[0, 10, 20, 45, 55, 85, 95]), "with gaps");
    }

    #[test]
    fn the_interval_need_not_be_given_or_be_right() {
        let checks = [0, 25_300, 50_600, 75_900];
        assert!(learns(None, checks) && learns(Some(INTERVAL), checks));
    }

    #[test]
    fn a_checker_is_forgotten_after_ten_missed_checks() {
        let mut learnt = LearntCheckers::remembering(&[SOURCE], INTERVAL);
        learnt.advance(INTERVAL * 9);
        learnt.see(CHECK, &Series::default(), INTERVAL, None);
        learnt.advance(INTERVAL * 9);
        assert_eq!(learnt.all(), [SOURCE]);
        learnt.advance(INTERVAL);
        assert!(learnt.all().is_empty());
    }
}
