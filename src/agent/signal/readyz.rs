//! Follows the local apiserver's readiness.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::prober::Prober;
use super::{Warmup, listener};
use crate::agent::Parts;
use crate::decision::{Observation, Probe};
use crate::protocol::problem::{Check, Problem};
use crate::service::Topic;

/// Longer than the 2 s that the apiserver itself allows its etcd check.
const TIMEOUT: Duration = Duration::from_secs(5);
/// An orderly restart that takes longer deserves a warning.
const LONGEST_RESTART: Duration = Duration::from_mins(2);
/// For the other tasks to retry, once the apiserver is back.
const RECOVERY: Duration = Duration::from_secs(10);
/// An apiserver that is starting refuses everybody, so the credential is blamed only after this.
const STARTING_TIME: Duration = Duration::from_secs(10);

pub async fn run(parts: &Parts, warmup: Warmup) {
    let decision = &parts.decision;
    let mut warmup = Some(warmup);
    // Wait for the locator, or the first probe could eject an apiserver that is not on loopback.
    parts.local.address().await;
    let mut target = parts.local.target();
    let mut prober = Prober::new(target.clone().ignoring_dates());
    let mut restart = OrderlyRestart::default();
    let (mut forbidden_since, mut last_listener) = (None, None);
    loop {
        if target != parts.local.target() {
            target = parts.local.target();
            prober = Prober::new(target.clone().ignoring_dates());
        }
        let (credential, started) = (parts.credentials.own(), Instant::now());
        let (probe, detail) = prober.probe(&credential, TIMEOUT).await;
        let took = started.elapsed();
        parts.metrics.probe_duration.observe(took.as_secs_f64());
        parts
            .metrics
            .probes
            .with_label_values(&[<&str>::from(probe)])
            .inc();
        if decision.snapshot().last_probe != Some(probe) {
            report_a_missed_stop(parts, probe, &mut last_listener).await;
        }
        let before = decision.snapshot();
        forbidden_since = (probe == Probe::Forbidden).then(|| forbidden_since.unwrap_or(started));
        let is_lasting = forbidden_since.is_some_and(|since| since.elapsed() > STARTING_TIME);
        let subject = format!("the apiserver at {}", target.server);
        let problem = match probe {
            Probe::Forbidden if !before.ready => Some(not_ready(&subject, &detail)),
            Probe::Forbidden if !is_lasting => {
                Some(Topic::Readiness.fault(format!("{subject} cannot be asked: {detail}")))
            }
            _ => describe(probe, &subject, &detail, credential.has_ca()),
        };
        parts.notices.set_problem(Topic::Readiness, problem);
        let is_down_on_purpose = !before.marks.is_empty() || before.last_probe.is_none();
        let is_expected = restart.follow(probe, is_down_on_purpose, started);
        parts.notices.log_api_trouble(is_expected);
        decision.apply(Observation::Probe { probe, took }).await;
        warmup.take();
        sleep(decision.snapshot().orders.polls.interval).await;
    }
}

/// A new apiserver opens its port seconds before it answers, so a quick restart can fall between two
/// probes. Its new socket shows that the port was closed.
async fn report_a_missed_stop(parts: &Parts, probe: Probe, last_listener: &mut Option<u32>) {
    if probe == Probe::Refused {
        *last_listener = None;
    } else if let Some(now) = listener::current(&parts.local).await
        && last_listener.replace(now).is_some_and(|last| last != now)
    {
        let (probe, took) = (Probe::Refused, Duration::ZERO);
        (parts.decision)
            .apply(Observation::Probe { probe, took })
            .await;
    }
}

/// Tells a restart that somebody meant from an outage.
#[derive(Default)]
struct OrderlyRestart {
    is_down: bool,
    expected_until: Option<Instant>,
}

impl OrderlyRestart {
    /// Says whether failures are to be expected at `now`.
    fn follow(&mut self, probe: Probe, is_down_on_purpose: bool, now: Instant) -> bool {
        let begins =
            probe == Probe::ShuttingDown || (probe == Probe::Refused && is_down_on_purpose);
        if begins && !self.is_down {
            (self.is_down, self.expected_until) = (true, Some(now + LONGEST_RESTART));
        } else if probe == Probe::Ready && self.is_down {
            (self.is_down, self.expected_until) = (false, Some(now + RECOVERY));
        }
        self.expected_until.is_some_and(|end| now < end)
    }
}

fn not_ready(subject: &str, detail: &str) -> Problem {
    let fix = "see the apiserver's log";
    Check::Ready.warning(format!("{subject} is not ready: {detail}"), fix)
}

fn describe(probe: Probe, subject: &str, detail: &str, has_ca: bool) -> Option<Problem> {
    let trouble = match probe {
        Probe::Ready if has_ca => return None,
        Probe::Ready => "is not verified, since there is no CA yet".into(),
        Probe::Forbidden => format!(
            "cannot be asked whether it is ready ({detail}), so it counts as ready while it \
             answers; check the agent's credential and the apiserver's certificate"
        ),
        Probe::Untrusted => format!(
            "cannot be asked, so its last known readiness stands: {detail}; \
             check --ca-cert and --apiserver-name"
        ),
        _ => return Some(not_ready(subject, detail)),
    };
    Some(Topic::Readiness.fault(format!("{subject} {trouble}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_short_restart_that_was_meant_is_expected() {
        use Probe::{Failed, Forbidden, Ready, Refused, ShuttingDown};
        let (mut restart, start) = (OrderlyRestart::default(), Instant::now());
        for (second, probe, on_purpose, expected) in [
            (0, Refused, false, false),
            (1, Failed, true, false),
            (2, ShuttingDown, false, true),
            (9, Refused, false, true),
            (20, Forbidden, false, true),
            (21, Ready, false, true),
            (31, Ready, false, false),
            (40, Refused, true, true),
            (160, Refused, true, false),
        ] {
            let now = start + Duration::from_secs(second);
            assert_eq!(restart.follow(probe, on_purpose, now), expected, "{second}");
        }
    }
}
