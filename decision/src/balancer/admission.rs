//! Judges whether the balancer has admitted a member that passes its check.

use std::time::Duration;

use super::countdown::Countdown;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Admission {
    #[default]
    Failing,
    Rising(Countdown),
    /// The rise time is over, but canaries that work have not come here. A reload starts the
    /// balancer's count again, so the member waits for a second rise time.
    Late(Countdown),
    /// The balancer rotates among others, and does not even check this member.
    Absent,
    Admitted,
}

/// What the canaries and the checks say against an admission.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Doubt {
    None,
    NoCanaryCame,
    NotInTheBalancer,
}

impl Admission {
    pub fn follow(&mut self, is_passing: bool, rise_time: Duration, doubt: Doubt) {
        *self = match *self {
            _ if !is_passing => Self::Failing,
            Self::Failing => Self::Rising(Countdown::new(rise_time)),
            Self::Absent if doubt != Doubt::NotInTheBalancer => {
                Self::Rising(Countdown::new(rise_time))
            }
            same => same,
        };
        *self = match (*self, doubt) {
            (Self::Rising(timer) | Self::Late(timer), _) if !timer.ran_out() => *self,
            (Self::Rising(_) | Self::Late(_), Doubt::NotInTheBalancer) => Self::Absent,
            (Self::Rising(_), Doubt::NoCanaryCame) => Self::Late(Countdown::new(rise_time)),
            (Self::Rising(_) | Self::Late(_), _) => Self::Admitted,
            (same, _) => same,
        };
    }

    /// The balancer has sent a canary here, or says that the member is up.
    pub fn confirm(&mut self) {
        if *self != Self::Failing {
            *self = Self::Admitted;
        }
    }

    pub fn timer(&mut self) -> Option<&mut Countdown> {
        match self {
            Self::Rising(timer) | Self::Late(timer) => Some(timer),
            _ => None,
        }
    }
}
