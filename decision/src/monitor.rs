//! The balancer's monitor: what the operator said about it, and the timers that follow.

use std::time::Duration;

/// The four `--check-` settings. Each is optional.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Monitor {
    pub interval: Option<Duration>,
    pub fall: Option<u32>,
    pub rise: Option<u32>,
    pub timeout: Option<Duration>,
}

/// How long the balancer is assumed to need, when there is no evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Timing {
    pub interval: Duration,
    pub fall: u32,
    pub rise: u32,
    pub timeout: Duration,
}

impl Monitor {
    /// What is neither given nor measured is taken from the monitor that Cluster API's OpenStack
    /// provider makes: 10 s, fall 3, rise 5, timeout 5 s.
    pub fn timing(self, measured_interval: Option<Duration>) -> Timing {
        let interval = (self.interval.max(measured_interval)).unwrap_or(Duration::from_secs(10));
        let usual_timeout = Duration::from_secs(5);
        Timing {
            interval,
            fall: self.fall.unwrap_or(3),
            rise: self.rise.unwrap_or(5),
            timeout: self.timeout.unwrap_or(match self.interval {
                Some(_) => usual_timeout,
                None => usual_timeout.min(interval),
            }),
        }
    }
}

impl Timing {
    /// How long the balancer needs to drop a failing member.
    pub fn detection_time(self) -> Duration {
        self.interval * self.fall + self.timeout
    }

    /// What is left of that once the first check has failed.
    pub fn time_after_first_failure(self) -> Duration {
        self.detection_time().saturating_sub(self.interval)
    }

    /// How long the balancer needs to admit a passing member. There is a margin, because HAProxy
    /// counts each interval from the end of the check before.
    pub fn rise_time(self) -> Duration {
        let checks = self.interval * self.rise;
        checks + (checks / 10).clamp(Duration::from_millis(250), Duration::from_secs(2))
    }
}
