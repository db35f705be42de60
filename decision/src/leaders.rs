//! Moves the leadership of the controller-manager and the scheduler off a member that will stop.
//!
//! A leader whose Lease is taken from it works on for up to 10 s. So the order is fixed: read the
//! holder, kill the process and see it exit, and then free the Lease if it still has that holder.
//! The holder is read first, so a process that started later cannot be it. On any doubt the Lease
//! is left to expire.
//!
//! A standby scheduler follows the cluster through this member's apiserver, and backs off while that
//! restarts. It could then win the Lease and see no new Pod for a minute, so it is killed afterwards.

use strum::VariantArray;

use crate::Probe;

/// The process is restarted at once, and may win again. After a second kill its kubelet backs off.
const MOST_KILLS: u8 = 2;

/// Its name is that of its program, and of its Lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, VariantArray)]
pub enum Component {
    #[strum(to_string = "kube-controller-manager")]
    ControllerManager,
    #[strum(to_string = "kube-scheduler")]
    Scheduler,
}

/// Each is obeyed to its end, and reported, before the component's next.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LeaderOrder {
    /// Look for its process on this host.
    Find,
    /// Read its Lease.
    Read,
    /// Kill the one process that runs now, and wait for its exit.
    Kill,
    /// Empty the Lease, in a write that fails unless it has this holder.
    Free(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LeaderReport {
    NotRunning,
    /// It runs here, on a host of this name.
    Running(String),
    /// The Lease's holder, which is empty if it has none.
    Holder(String),
    Exited,
    /// The Lease no longer has that holder.
    Freed,
    Failed(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
enum Step {
    #[default]
    Idle,
    Finding,
    /// Until some process holds the Lease.
    Reading,
    Killing(String),
    Freeing(String),
    KillingStandby,
    Done,
    /// The Lease is left to expire, for this reason.
    GaveUp(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Move {
    step: Step,
    host: String,
    kills: u8,
    /// The process has lived through a restart of its apiserver.
    is_stale: bool,
}

/// The apiserver's restart for which the leaders are moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Restart {
    #[default]
    None,
    Expected,
    Begun,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Leaders {
    moves: [Move; 2],
    restart: Restart,
}

/// A host's or a Node's name, without its domain.
fn short(name: &str) -> String {
    name.split('.').next().unwrap_or(name).to_ascii_lowercase()
}

impl Move {
    /// A holder is a host's name and a UUID. Hosts can share a name, but Nodes cannot.
    fn judge(&mut self, holder: String, member: &str, peers: &[&str]) -> Step {
        let (host, own) = (&self.host, short(&self.host));
        if holder.is_empty() {
            return Step::Reading;
        }
        let is_elsewhere = holder.rsplit_once('_').is_none_or(|(on, _)| on != host);
        if std::mem::take(&mut self.is_stale) && is_elsewhere {
            Step::KillingStandby
        } else if is_elsewhere {
            Step::Done
        } else if own != short(member) || peers.iter().any(|peer| short(peer) == own) {
            Step::GaveUp(format!(
                "the host's name, {host}, is not that of this Node alone"
            ))
        } else if self.kills == MOST_KILLS {
            Step::GaveUp("this member has won it back twice".into())
        } else {
            self.kills += 1;
            Step::Killing(holder)
        }
    }
}

impl Leaders {
    pub fn observe(&mut self, of: Component, report: LeaderReport, member: &str, peers: &[&str]) {
        let one = &mut self.moves[of as usize];
        one.step = match (std::mem::take(&mut one.step), report) {
            (step @ (Step::Idle | Step::Done), _) => step,
            (_, LeaderReport::Failed(why)) => Step::GaveUp(why),
            (Step::Finding, LeaderReport::NotRunning) => Step::Done,
            (Step::Finding, LeaderReport::Running(host)) => {
                one.host = host;
                Step::Reading
            }
            (Step::Reading, LeaderReport::Holder(holder)) => one.judge(holder, member, peers),
            (Step::Killing(holder), LeaderReport::Exited) => Step::Freeing(holder),
            (Step::Freeing(_), LeaderReport::Freed)
            | (Step::KillingStandby, LeaderReport::Exited) => Step::Reading,
            (step, _) => step,
        };
    }

    pub fn see_probe(&mut self, probe: Probe) {
        match (self.restart, probe) {
            (Restart::Expected, Probe::Refused) => self.restart = Restart::Begun,
            (Restart::Expected, Probe::Ready) => self.restart = Restart::None,
            (Restart::Begun, Probe::Ready) => {
                self.restart = Restart::None;
                // A controller-manager follows nothing until it leads.
                let scheduler = &mut self.moves[Component::Scheduler as usize];
                if matches!(scheduler.step, Step::Idle | Step::Done | Step::GaveUp(_)) {
                    (scheduler.step, scheduler.is_stale) = (Step::Finding, true);
                }
            }
            _ => {}
        }
    }

    /// A kill that was ordered is always followed through, or the cluster would wait for the expiry.
    pub fn follow(&mut self, is_wanted: bool, is_late: bool) {
        if is_wanted && self.restart == Restart::None {
            self.restart = Restart::Expected;
        }
        for one in &mut self.moves {
            match one.step {
                Step::Killing(_) | Step::Freeing(_) | Step::KillingStandby => {}
                Step::Finding | Step::Reading if one.is_stale && !is_late => {}
                _ if !is_wanted => *one = Move::default(),
                Step::Idle => one.step = Step::Finding,
                Step::Finding | Step::Reading if is_late => {
                    one.step = Step::GaveUp("no other member took it in time".into());
                }
                _ => {}
            }
        }
    }

    /// This member may have won an election since the last look.
    pub fn look_again(&mut self) {
        for one in &mut self.moves {
            if matches!(one.step, Step::Done | Step::GaveUp(_)) {
                *one = Move::default();
            }
        }
    }

    /// By [`Component`].
    pub fn orders(&self) -> [Option<LeaderOrder>; 2] {
        self.moves.each_ref().map(|one| match &one.step {
            Step::Idle | Step::Done | Step::GaveUp(_) => None,
            Step::Finding => Some(LeaderOrder::Find),
            Step::Reading => Some(LeaderOrder::Read),
            Step::Killing(_) | Step::KillingStandby => Some(LeaderOrder::Kill),
            Step::Freeing(holder) => Some(LeaderOrder::Free(holder.clone())),
        })
    }

    pub fn are_moving(&self) -> bool {
        self.orders().iter().any(Option::is_some)
    }

    /// Those that were given up, each with the reason.
    pub fn left_alone(&self) -> Vec<(Component, String)> {
        let all = Component::VARIANTS.iter().zip(&self.moves);
        all.filter_map(|(component, one)| match &one.step {
            Step::GaveUp(why) => Some((*component, why.clone())),
            _ => None,
        })
        .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_standby_scheduler_is_killed_only_after_the_restart_of_a_drain_and_no_lease_is_freed() {
        use Probe::{Ready, Refused, ShuttingDown};
        for (is_drained, probes, is_killed) in [
            (true, &[ShuttingDown, Refused, Ready][..], true),
            (true, &[ShuttingDown, Refused], false),
            (true, &[Ready, Refused, Ready], false),
            (false, &[Refused, Ready], false),
        ] {
            let mut leaders = Leaders::default();
            leaders.follow(is_drained, false);
            // The drain may end before the apiserver is back.
            leaders.follow(false, false);
            for probe in probes {
                leaders.see_probe(*probe);
            }
            let mut orders = Vec::new();
            for report in [
                LeaderReport::Running("cp1".into()),
                LeaderReport::Holder("cp2_1f".into()),
                LeaderReport::Exited,
            ] {
                leaders.observe(Component::Scheduler, report, "cp1", &["cp2"]);
                leaders.follow(false, false);
                orders.extend(leaders.orders().into_iter().flatten());
            }
            let kill = [LeaderOrder::Read, LeaderOrder::Kill];
            assert_eq!(orders, if is_killed { &kill[..] } else { &[] });
        }
    }

    #[test]
    fn only_a_holder_that_is_surely_on_this_host_is_killed() {
        for (host, holder, member, peer, kills) in [
            ("cp1", "cp1_1f", "cp1", "cp2", true),
            ("CP1.novalocal", "CP1.novalocal_1f", "cp1", "cp10", true),
            (
                "ip-10-0-1-2",
                "ip-10-0-1-2_1f",
                "ip-10-0-1-2.ec2.internal",
                "cp2",
                true,
            ),
            ("cp1", "cp10_1f", "cp1", "cp10", false),
            ("cp1", "cp1", "cp1", "cp2", false),
            ("localhost", "localhost_1f", "cp1", "cp2", false),
            ("cp", "cp_1f", "cp.zone-a", "cp.zone-b", false),
        ] {
            let mut leaders = Leaders::default();
            leaders.follow(true, false);
            for report in [
                LeaderReport::Running(host.into()),
                LeaderReport::Holder(holder.into()),
            ] {
                leaders.observe(Component::ControllerManager, report, member, &[peer]);
            }
            assert_eq!(
                leaders.orders()[0],
                kills.then_some(LeaderOrder::Kill),
                "{holder}"
            );
        }
    }
}
