//! The requests that clients can expect to lose.
//!
//! Which member a real request meets is luck. So beside each one goes a copy that splits evenly
//! over all the members that it could meet, at each attempt. No member or agent sees the copies.

use crate::network::{Attempt, Knock};
use crate::{Cluster, Path, Time};

#[derive(Clone, Copy, Debug)]
pub struct Loss {
    pub path: Path,
    /// When the request was made, and when this share of it failed.
    pub made: Time,
    pub failed: Time,
    pub share: f64,
}

#[derive(Clone, Default)]
pub struct Risk {
    /// Each share that waits for a retry, with the time of its request.
    pub waiting: Vec<(Attempt, Time, f64)>,
    pub losses: Vec<Loss>,
}

impl Cluster {
    pub(crate) fn spread(&mut self, attempt: &Attempt, made: Time, share: f64) {
        let (path, failed) = (attempt.path, self.now);
        let (candidates, source) = (self.candidates(attempt), self.source(path, attempt.client));
        let each = share / f64::from(u8::try_from(candidates.len().max(1)).unwrap_or(1));
        let mut lost = if candidates.is_empty() { share } else { 0.0 };
        for member in candidates.iter() {
            match self.knock(path, member, source) {
                Knock::Accepted if self.members[member].apiserver.serves() => {}
                Knock::Accepted => lost += each,
                knock => match self.retry(attempt, member, knock) {
                    Some(next) if next.due <= failed => self.spread(&next, made, each),
                    Some(next) => self.risk.waiting.push((next, made, each)),
                    None => lost += each,
                },
            }
        }
        if lost > 0.0 {
            self.risk.losses.push(Loss {
                path,
                made,
                failed,
                share: lost,
            });
        }
    }

    pub(crate) fn retry_shares(&mut self) {
        let now = self.now;
        while let Some(index) = (self.risk.waiting.iter()).position(|one| one.0.due <= now) {
            let (attempt, made, share) = self.risk.waiting.swap_remove(index);
            self.spread(&attempt, made, share);
        }
    }

    /// The requests that clients could expect to lose so far.
    pub fn expected_loss(&self) -> f64 {
        (self.risk.losses.iter()).fold(0.0, |sum, loss| sum + loss.share)
    }
}
