//! Input for the parsers' property tests: good samples with a few edits, which get much further
//! into a parser than random bytes do.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

/// Fragments that often break parsers, separated by spaces.
const PIECES: &str = "0 -1 + . 65536 4294967296 18446744073709551615 999999999ns 1e999 null : :: / \
    // [ ] { } , = @ % # ? \" ' \\ \\u001b &a *a --- \0 \t \n \r\n \x1b é \u{feff} \u{202e}";

pub fn bytes(samples: &[impl AsRef<[u8]>]) -> BoxedStrategy<Vec<u8>> {
    let samples: Vec<_> = samples.iter().map(|one| one.as_ref().to_vec()).collect();
    let pieces: Vec<_> = PIECES.split(' ').chain([" "]).map(Vec::from).collect();
    let piece = prop_oneof![3 => select(pieces), 1 => vec(any::<u8>(), 0..4)];
    let removed = prop_oneof![8 => 0..4_usize, 1 => 0..1000_usize];
    let edits = vec((any::<Index>(), removed, piece), 0..4);
    let edited = (select(samples), edits).prop_map(|(mut bytes, edits)| {
        for (at, removed, piece) in edits {
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..bytes.len().min(at + removed), piece);
        }
        bytes
    });
    edited.boxed()
}

pub fn text(samples: &[&str]) -> BoxedStrategy<String> {
    let texts = bytes(samples).prop_map(|bytes| String::from_utf8_lossy(&bytes).into());
    texts.boxed()
}
