//! The annotations on a member's Node or Pod.

/// The values of [`PHASE`]. Read them as text, since a later version may add one.
pub use crate::decision::Phase;

/// On a Node or Pod, marks the member. Its value is the reason.
pub const DRAIN: &str = "drainward.io/drain";
/// On a Node or Pod, says that a stop is waiting. Its value names that stop.
pub const HOLD: &str = "drainward.io/hold";
/// On a Node, switches shadow mode.
pub const SHADOW: &str = "drainward.io/shadow";
pub const PHASE: &str = "drainward.io/phase";
/// Names the hold that may go ahead. A phase alone may be left over from an earlier drain.
pub const RELEASED: &str = "drainward.io/released";

/// On a member's Node: a time, and the addresses that the Service policy keeps out until then.
pub const UNLIST: &str = "drainward.io/unlist";
/// Among those addresses, this stands for the Node's own.
pub const UNLIST_SELF: &str = "self";

/// Cluster API puts this on the Node of each Machine.
pub const MACHINE: &str = "cluster.x-k8s.io/machine";

/// Reads a switch that is on by being there, unless it plainly says that it is off.
pub fn is_on(text: &str) -> bool {
    let text = text.trim().to_ascii_lowercase();
    !["false", "off", "no", "0"].contains(&text.as_str())
}
