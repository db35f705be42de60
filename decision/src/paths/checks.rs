//! Finds the regular checks among all that one source sends, and their interval.

use std::collections::VecDeque;
use std::time::Duration;

use super::path::millis;
use super::{Check, CheckKind, Checked};

/// Enough to find four regular checks among stray ones.
const KEPT: usize = 12;
/// The most checks that a monitor makes before it admits a member.
const RISE: usize = 10;
/// The most kinds of check that are followed for one source.
const KINDS: usize = 12;
/// Anything faster is a client in a loop, not a monitor.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(400);
/// The longest gap between checks that is waited for. keepalived's default is 60 s.
pub const LONGEST_GAP: Duration = Duration::from_secs(65);
/// Most intervals are a multiple of this.
const ROUND: Duration = Duration::from_millis(500);
/// HAProxy counts each interval from the end of the check before.
const LATENESS: Duration = Duration::from_millis(2);
/// How wrong the time between two checks may be, since they are noticed by polling.
const ERROR: Duration = Duration::from_millis(110);
/// A TLS check's size depends on whether its closing alert arrives in time, which has 24 bytes.
const SAME_SIZE: u64 = 32;
/// TLS connections are checks from this score on. It is kept within four times that, either way.
const REGULAR: i8 = 8;

/// A slower monitor at the same address shows in the checks that miss the faster one's beat.
const OFF_BEAT: CheckKind = CheckKind::Answered("off the beat");

/// The checks of one kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Series {
    pub kind: CheckKind,
    /// How long ago each check came, latest first.
    ages: VecDeque<Duration>,
    /// The time since one came, or may have been refused.
    silence: Duration,
    /// `None` until the checks are regular.
    pub period: Option<Duration>,
    /// For TLS connections, how well the period has predicted them lately.
    score: i8,
}

impl Series {
    fn new(kind: CheckKind, period: Option<Duration>, score: i8) -> Self {
        Self {
            kind,
            ages: VecDeque::new(),
            silence: Duration::ZERO,
            period,
            score,
        }
    }

    pub fn since_last(&self) -> Option<Duration> {
        self.ages.front().copied()
    }

    pub fn is_tls(&self) -> bool {
        matches!(self.kind, CheckKind::Tls { bytes: 1.. })
    }

    fn is_answered(&self) -> bool {
        matches!(self.kind, CheckKind::Answered(_))
    }

    fn is_current(&self) -> bool {
        (self.period).is_some_and(|period| self.silence < period * 7 / 2)
    }

    /// Whether a check that came now would be an extra one. One that is only late is not.
    fn is_off_beat(&self) -> bool {
        self.period.is_some_and(|period| {
            let mut ages = self.ages.iter();
            self.silence < period * 4 / 5 && ages.all(|age| age.abs_diff(period) > period / 10)
        })
    }

    fn record(&mut self, age: Duration, keeps_pace: bool) {
        // A client that has only just passed for a monitor must still be found out.
        let is_settled = !keeps_pace && self.score >= 2 * REGULAR;
        if let Some((period, before)) = self.period.zip(self.since_last())
            && self.is_tls()
            && !is_settled
        {
            self.grade(before.saturating_sub(age), period);
        }
        self.silence = age;
        self.ages.push_front(age);
        self.ages.truncate(KEPT);
        // After a reload has shifted the checks, a multiple of their period would fit too.
        let is_no_longer = |new: &Duration| self.period.is_none_or(|old| *new < old * 3 / 2);
        let is_noisy = self.is_tls() || self.kind == OFF_BEAT;
        let among_strays = self.find_period(if is_noisy { 0 } else { KEPT });
        let found = among_strays.filter(is_no_longer);
        let found = found.or_else(|| self.find_period(0));
        // Checks that time out come more slowly.
        let found = found.filter(|new| !is_settled || Some(*new) < self.period);
        // Those of a member that is rising may come faster, but not for so long.
        let is_rushed = |new: &Duration| self.period.is_some_and(|old| *new < old * 3 / 4);
        let found = found.filter(|new| keeps_pace || self.ages.len() > RISE || !is_rushed(new));
        self.period = found.or(self.period);
    }

    /// Clients make short TLS connections too, and a few of those in a row may look regular. The
    /// shorter the period, the more often one fits it by chance.
    fn grade(&mut self, gap: Duration, period: Duration) {
        let fits = gap.abs_diff(period) <= period / 40 + ERROR;
        let change = match fits {
            true if period > Duration::from_millis(1500) => 4,
            true if period > Duration::from_millis(750) => 2,
            true => 1,
            // A closed port has refused some.
            false if gap > period * 7 / 4 => 0,
            false => -REGULAR,
        };
        self.score = (self.score + change).clamp(-4 * REGULAR, 4 * REGULAR);
    }

    /// The shortest period at which the latest check has three before it, with at most `strays`
    /// other checks between them. It is averaged over all that fit, since pulses must not drift.
    fn find_period(&self, strays: usize) -> Option<Duration> {
        let latest = self.since_last()?;
        let earlier = self.ages.iter().map(|age| age.saturating_sub(latest));
        let horizon = earlier.clone().take(4 + strays).max()?;
        let mut candidates = earlier.clone().filter(|gap| *gap >= SHORTEST_INTERVAL);
        candidates.find_map(|period| {
            let jitter = period / 10 + Duration::from_millis(if strays > 1 { 60 } else { 120 });
            let before = |time: &Duration| {
                let offset = |one: &Duration| one.abs_diff(*time + period);
                (earlier.clone().min_by_key(offset)).filter(|one| offset(one) <= jitter)
            };
            let chain = std::iter::successors(Some(period), before);
            chain.clone().nth(2).filter(|third| *third <= horizon)?;
            let (span, gaps) = chain.zip(1..).last()?;
            // Within the error of the measurement, a round interval is the likeliest.
            let round = ROUND.mul_f32(period.div_duration_f32(ROUND).round()) + LATENESS;
            let is_polled = matches!(self.kind, CheckKind::Tls { .. });
            Some(if is_polled && span.abs_diff(round * gaps) <= ERROR {
                round
            } else {
                span / gaps
            })
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Checks(Vec<Series>);

impl Checks {
    /// A restarted agent knows a stored check of the API port again, at the first one that comes.
    pub fn expecting(monitor: Option<(Checked, u32)>) -> Self {
        let (kind, period) = match monitor {
            Some((Checked::ApiPortOverTls(bytes), period)) => (CheckKind::Tls { bytes }, period),
            Some((Checked::ApiPort, period)) => (CheckKind::Handshake, period),
            _ => return Self::default(),
        };
        Self(vec![Series::new(kind, Some(millis(period)), 4 * REGULAR)])
    }

    /// Says whether the check may be a monitor's. Unless a monitor `keeps_pace`, as it does for a
    /// member in its pool, uneven checks are not held against it.
    pub fn record(&mut self, check: Check, keeps_pace: bool) -> bool {
        let is_alike = |series: &Series| match (series.kind, check.kind) {
            (CheckKind::Tls { bytes }, CheckKind::Tls { bytes: now }) => {
                bytes.abs_diff(now) <= SAME_SIZE
            }
            (kind, now) => kind == now,
        };
        if !self.0.iter().any(is_alike) {
            // The least likely kind makes room, so clients never push out a monitor.
            (self.0).sort_by_key(|one| (one.period.is_none(), one.is_tls(), one.silence));
            self.0.truncate(KINDS - 1);
            self.0.push(Series::new(check.kind, None, 0));
        }
        let mut alike = self.0.iter_mut().filter(|series| is_alike(series));
        let Some(series) = alike.next() else {
            return false;
        };
        let is_anothers =
            keeps_pace && series.is_answered() && check.kind != OFF_BEAT && series.is_off_beat();
        series.record(check.age, keeps_pace);
        let is_monitors = !series.is_tls() || series.score >= REGULAR;
        if is_anothers {
            let kind = OFF_BEAT;
            self.record(Check { kind, ..check }, keeps_pace);
        }
        is_monitors
    }

    /// The gate hides checks, and failed ones may come at another pace. So no gap across a refusal
    /// says anything of the interval.
    pub fn see_refusal(&mut self) {
        let known = self.0.iter_mut().filter(|one| one.period.is_some());
        for series in known.filter(|one| !one.is_answered()) {
            series.ages.clear();
            series.silence = Duration::ZERO;
        }
    }

    pub fn advance(&mut self, elapsed: Duration) {
        for Series { ages, silence, .. } in &mut self.0 {
            for age in ages.iter_mut().chain([silence]) {
                *age = age.saturating_add(elapsed);
            }
        }
        (self.0).retain(|one| one.period.is_some() || one.silence < LONGEST_GAP);
    }

    /// The wanted series that is most likely a monitor's. Checks that the agent answers come first,
    /// and TLS connections last, since those may be a client's that connects at a steady rate.
    fn likeliest(&self, wanted: fn(&Series) -> bool) -> Option<&Series> {
        let is_plain = |one: &Series| {
            one.kind == CheckKind::Handshake && (one.ages.len() > 1 || one.period.is_some())
        };
        let believes_tls = !self.0.iter().any(is_plain);
        let all = self.0.iter().filter(|one| wanted(one));
        let all = all.filter(|one| !one.is_tls() || (believes_tls && one.score >= REGULAR));
        all.max_by_key(|one| {
            let kind = (one.is_answered(), !one.is_tls());
            (one.is_current(), kind, one.score, one.period)
        })
    }

    /// What the monitor checks, and how often.
    pub fn monitor(&self) -> Option<(Checked, Duration)> {
        let series = self.likeliest(|one| one.period.is_some())?;
        let checked = match series.kind {
            CheckKind::Answered(_) => Checked::Agent,
            CheckKind::BareSyn => Checked::ApiPortOnly,
            CheckKind::Handshake => Checked::ApiPort,
            CheckKind::Tls { bytes } => Checked::ApiPortOverTls(bytes),
        };
        Some((checked, series.period?))
    }

    /// What may be a monitor of the API port, even if it is not regular yet.
    pub fn on_api_port(&self) -> Option<&Series> {
        self.likeliest(|one| !one.is_answered())
    }

    /// That of regular TLS connections, even beside a plainer monitor.
    pub fn tls_period(&self) -> Option<Duration> {
        let is_regular = |one: &&Series| one.is_tls() && one.score >= REGULAR && one.is_current();
        self.0.iter().find(is_regular)?.period
    }

    pub fn has_api_port_monitor(&self) -> bool {
        self.on_api_port().is_some_and(Series::is_current)
    }

    /// Whether the last two gaps between answered checks were whole intervals. Those of two
    /// monitors behind one address never are.
    pub fn is_one_monitors(&self, interval: Duration) -> bool {
        let is_whole = |Series { ages, .. }: &Series| {
            let mut pairs = ages.iter().zip(ages.iter().skip(1)).take(2);
            pairs.all(|(later, earlier)| earlier.saturating_sub(*later) >= interval * 4 / 5)
        };
        let answered = self
            .0
            .iter()
            .filter(|one| one.is_answered() && one.is_current());
        answered.map(is_whole).min() == Some(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The monitor's period in seconds, after checks at these seconds.
    fn period(checks: impl IntoIterator<Item = (u64, CheckKind)>) -> Option<u64> {
        let (mut all, mut now) = (Checks::default(), 0);
        for (second, kind) in checks {
            all.advance(Duration::from_secs(second - now));
            now = second;
            let (source, age) = ([192, 0, 2, 1].into(), Duration::ZERO);
            let check = Check {
                source,
                kind,
                age,
                reported: None,
            };
            all.record(check, true);
        }
        Some(all.monitor()?.1.as_secs())
    }

    fn of(kind: CheckKind, seconds: &[u64]) -> Option<u64> {
        period(seconds.iter().map(|second| (*second, kind)))
    }

    #[test]
    fn four_regular_checks_give_the_period_among_stray_ones() {
        let plain = |seconds| of(CheckKind::Handshake, seconds);
        assert_eq!(plain(&[0, 10, 20]), None);
        assert_eq!(plain(&[0, 10, 13, 14, 20, 30]), Some(10));
        assert_eq!(plain(&[0, 4, 13, 19, 30]), None);
    }

    #[test]
    fn a_reload_does_not_change_the_period_and_a_slower_monitor_does() {
        let after = |later: &[u64]| {
            of(
                CheckKind::Handshake,
                &[&[0, 10, 20, 30, 40, 50, 60, 70], later].concat(),
            )
        };
        assert_eq!(after(&[82]), Some(10));
        assert_eq!(after(&[95, 120, 145]), Some(25));
    }

    #[test]
    fn tls_checks_may_vary_in_size_but_must_stand_out_from_the_clients() {
        let sizes = [719, 743, 743, 719, 743, 719].map(|bytes| CheckKind::Tls { bytes });
        assert_eq!(period((0..).step_by(10).zip(sizes)), Some(10));
        assert_eq!(of(sizes[0], &[0, 10, 20, 30, 33, 40]), None);
    }

    #[test]
    fn a_steady_client_does_not_pass_for_a_faster_monitor() {
        let client = (0..9).map(|second| (second, CheckKind::Tls { bytes: 400 }));
        let checks = [(8, CheckKind::Handshake), (18, CheckKind::Handshake)];
        assert_eq!(period(client.clone()), Some(1));
        assert_eq!(period(client.chain(checks)), None);
    }
}
