//! Compares what the agent says in a drain with what the balancer itself lists.

use std::fmt;
use std::time::Duration;

use serde_json::Value;

/// The guard's hold on a drain. Times are from the start of the drain.
#[derive(Debug, Default)]
pub struct Hold {
    /// Until the command that drains returned.
    pub length: Duration,
    /// When the agent first said `drained`, which releases the hold.
    drained: Option<Duration>,
    /// The agent said `drained`, or the drain ended, while the balancer listed the member as up.
    pub released_in_pool: bool,
    /// Since when the balancer has listed the member as down.
    balancer_let_go: Option<Duration>,
    /// Since when the agent has taken that for done.
    agent_let_go: Option<Duration>,
    /// `let_go` in the agent's status at that time.
    evidence: Option<String>,
}

impl Hold {
    /// `is_up` must be read last, so that a member which is listed was up after the release.
    pub fn observe(&mut self, now: Duration, has_ended: bool, status: &Value, is_up: bool) {
        self.length = now;
        self.drained = (self.drained).or((status["phase"] == "drained").then_some(now));
        self.released_in_pool |= is_up && (has_ended || status["phase"] == "drained");
        self.balancer_let_go = (!is_up).then(|| self.balancer_let_go.unwrap_or(now));
        let evidence = status["let_go"].as_str();
        let has_moved_on = matches!(status["phase"].as_str(), Some("handing-off" | "drained"));
        if evidence.is_some() || has_moved_on {
            if self.agent_let_go.is_none() {
                (self.agent_let_go, self.evidence) = (Some(now), evidence.map(String::from));
            }
        } else if !status.is_null() {
            (self.agent_let_go, self.evidence) = (None, None);
        }
    }

    /// Seconds from the balancer's letting go to the agent's knowing it. Negative if it was early.
    pub fn lag(&self) -> Option<f64> {
        Some(self.agent_let_go?.as_secs_f64() - self.balancer_let_go?.as_secs_f64())
    }

    /// Seconds from the balancer's letting go to the release.
    pub fn excess(&self) -> Option<f64> {
        Some(self.released().as_secs_f64() - self.balancer_let_go?.as_secs_f64())
    }

    /// Seconds from the release to the command's return.
    pub fn tail(&self) -> f64 {
        self.length.saturating_sub(self.released()).as_secs_f64()
    }

    fn released(&self) -> Duration {
        self.drained.unwrap_or(self.length)
    }

    /// The balancer's own time to let go.
    pub fn balancer_time(&self) -> Option<Duration> {
        self.balancer_let_go
    }

    pub fn was_seen(&self) -> bool {
        self.evidence.as_deref() == Some("seen")
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time =
            |time: Option<Duration>| time.map_or("never".into(), |time| format!("{time:.1?}"));
        let early = if self.released_in_pool {
            ", RELEASED IN THE POOL"
        } else {
            ""
        };
        write!(
            f,
            "held {:.1?}{early}, and returned after {:.1?}; let go by the balancer: {}, by the agent: {} ({})",
            self.released(),
            self.length,
            time(self.balancer_let_go),
            time(self.agent_let_go),
            self.evidence.as_deref().unwrap_or("no let_go"),
        )
    }
}
