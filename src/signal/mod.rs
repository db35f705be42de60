//! Signals: they observe the world, and tell the decision.

pub mod arrivals;
pub mod balancer;
pub mod checks;
pub mod files;
pub mod listener;
pub mod node;
pub mod peers;
pub mod pod;
mod prober;
pub mod readyz;
pub mod roster;
pub mod watch;

/// On a Node or Pod, marks the member. Its value is the reason.
pub const DRAIN: &str = "drainward.io/drain";
/// On a Node or Pod, says that a stop is waiting. Its value names that stop.
pub const HOLD: &str = "drainward.io/hold";
/// On a Node, switches shadow mode.
const SHADOW: &str = "drainward.io/shadow";

/// Held by a signal until it has reported once. Checks are answered when all are dropped.
pub type Warmup = tokio::sync::mpsc::Sender<()>;

/// Reads a switch that is on by being there, unless it plainly says that it is off.
pub fn is_on(text: &str) -> bool {
    let text = text.trim().to_ascii_lowercase();
    !["false", "off", "no", "0"].contains(&text.as_str())
}
