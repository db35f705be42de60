//! Reads YAML within limits. The parser's own would let 1 MiB of aliases grow to 64 MiB.

use serde::de::DeserializeOwned;
use serde_saphyr::{Error, alias_limits, budget, options};

const VALUES: usize = 50_000;
const TEXT: usize = 2 << 20;
const DEPTH: usize = 32;

/// The documents that are not empty.
pub fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, Box<Error>> {
    let options = options! {
        budget: budget! {
            max_nodes: VALUES,
            max_depth: DEPTH,
            max_total_scalar_bytes: TEXT,
            max_recorded_anchor_events: VALUES,
            max_recorded_anchor_bytes: TEXT,
        },
        alias_limits: alias_limits! { max_total_replayed_events: VALUES },
        // The text may be secret.
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(Box::new)
}

/// Words for an error that is about a limit.
pub fn excess(error: &Error) -> Option<&'static str> {
    match error {
        Error::AliasError { error, .. } => excess(error),
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => Some(
            "with its aliases written out, it is past the limit of 50,000 values, \
             2 MiB or 32 levels; remove what is not needed",
        ),
        _ => None,
    }
}
