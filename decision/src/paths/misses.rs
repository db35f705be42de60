//! Decides when so many canaries have missed this member that it must be out of the pool.
//!
//! Misses count only after a batch that reached both this member and others, and only when they
//! reach those same others. That rules out source hashing, where canaries may never come here, and
//! least connections, where a member that has just joined takes them all.
//!
//! If one canary in `n` reaches a member that is in the pool, `18n - 8` misses in a row have a
//! chance below 1 in 50 million. A refusal at the gate may be a canary or a check, so it takes
//! back `2n` misses instead of all. That raises the chance to at most 1 in 2 million.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use super::CanaryResults;

/// Past this, the proof would need too many canaries.
const LONGEST_ODDS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Misses {
    /// The others that were in rotation when canaries last came here.
    companions: BTreeSet<Option<SocketAddr>>,
    /// Canaries that landed here, and all that landed up to the last of those.
    hits: usize,
    landed: usize,
    landed_since_hit: usize,
    score: usize,
    pub needed: usize,
}

impl Misses {
    /// Takes a batch, and says whether it brought the proof closer. Single canaries are too far
    /// apart to count. `gate_was_hit` says that the gate refused more than checks can explain.
    pub fn take(&mut self, results: &CanaryResults, gate_was_hit: bool, odds: usize) -> bool {
        let (here, elsewhere) = (results.here(), results.elsewhere().count());
        if results.landings.len() == 1 || !results.listens {
            self.score = 0;
            self.landed_since_hit *= usize::from(here == 0);
            return false;
        }
        // A low weight makes the odds longer than the number of members says.
        let odds = odds.max(self.landed / self.hits.max(1));
        self.needed = 18 * odds.min(LONGEST_ODDS) - 8;
        self.landed_since_hit += here + elsewhere;
        if here > 0 || gate_was_hit {
            // Other clients cause refusals too, so refusals alone never establish a rotation.
            let is_established = here > 0 || !self.companions.is_empty();
            if is_established {
                self.companions = results.elsewhere().copied().collect();
            }
            let landed = std::mem::take(&mut self.landed_since_hit);
            if here > 0 {
                (self.hits, self.landed) = (self.hits + here, self.landed + landed);
            }
            self.score = 0;
            return false;
        }
        if odds > LONGEST_ODDS {
            return false;
        }
        let missed = results
            .elsewhere()
            .filter(|peer| self.companions.contains(*peer));
        let doubts = results.refused as usize + results.lost();
        let before = self.score;
        self.score = (before + missed.count()).saturating_sub(2 * odds * doubts);
        self.score > before
    }

    /// A peer that left the pool comes back with no connections, and may then take every canary.
    pub fn drop_companion(&mut self, peer: SocketAddr) {
        self.companions.remove(&Some(peer));
    }

    pub fn are_proof(&self) -> bool {
        self.score > 0 && self.score >= self.needed
    }

    /// Starts the count again, since something showed that the member is in the pool.
    pub fn reset(&mut self) {
        self.score = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Landing;

    /// Each letter is a canary: `a` landed here, `x` was lost, and others name a peer.
    fn batches_until_proof(first: &str, later: &str, refused: u32) -> Option<usize> {
        let batch = |text: &str, refused| {
            let landings = text.chars().map(|letter| match letter {
                'a' => Landing::Here(None),
                'x' => Landing::Lost,
                peer => Landing::Elsewhere(Some(([192, 0, 2, peer as u8], 6440).into())),
            });
            CanaryResults {
                id: 0,
                landings: landings.collect(),
                refused,
                listens: true,
            }
        };
        let mut misses = Misses::default();
        misses.take(&batch(first, 0), false, 3);
        (1..=100).find(|_| {
            misses.take(&batch(later, refused), false, 3);
            misses.are_proof()
        })
    }

    #[test]
    fn misses_are_proof_only_where_canaries_were_landing_in_rotation() {
        let (rotation, others) = ("abcabcabcabc", "bcbcbcbcbcbc");
        assert_eq!(batches_until_proof(rotation, others, 0), Some(4));
        assert_eq!(
            batches_until_proof(rotation, others, 1),
            Some(8),
            "with checks"
        );
        assert_eq!(
            batches_until_proof("abbbbbcccccc", others, 0),
            Some(18),
            "a low weight"
        );
        for (first, later, why) in [
            (others, others, "they never came here"),
            ("aaaaaaaaaaaa", others, "a hash that was remapped"),
            (
                rotation,
                "dddddddddddd",
                "a newcomer with the fewest connections",
            ),
            (
                rotation,
                "bcxbcxbcxbcx",
                "the lost ones may have been sent here",
            ),
        ] {
            assert_eq!(batches_until_proof(first, later, 0), None, "{why}");
        }
    }
}
