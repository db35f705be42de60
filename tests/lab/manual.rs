//! The manual's commands, so that tests run what users read.

use std::fs;

use super::folders::in_checkout;

/// The one block of a page, fenced or indented, that has these words.
#[track_caller]
pub fn block(page: &str, words: &str) -> String {
    let text = fs::read_to_string(in_checkout(page)).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    let fenced = fenced.map(|block| block.split_once('\n').unwrap().1);
    let prose = text.split("```").step_by(2);
    let paragraphs = prose.flat_map(|prose| prose.split("\n\n"));
    let indented = paragraphs.filter(|paragraph| paragraph.starts_with("    "));
    let blocks = fenced.chain(indented).filter(|block| block.contains(words));
    let blocks: Vec<_> = blocks.collect();
    assert_eq!(blocks.len(), 1, "blocks of {page} with {words:?}");
    blocks[0].to_owned()
}
