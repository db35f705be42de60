//! The manual's commands, so that tests run what users read.

use std::fs;

use super::folders::in_checkout;

/// The one fenced block of a page that has these words.
#[track_caller]
pub fn block(page: &str, words: &str) -> String {
    let text = fs::read_to_string(in_checkout(page)).unwrap();
    let blocks = text.split("```").skip(1).step_by(2);
    let blocks: Vec<_> = blocks.filter(|block| block.contains(words)).collect();
    assert_eq!(blocks.len(), 1, "blocks of {page} with {words:?}");
    blocks[0].split_once('\n').unwrap().1.to_owned()
}
