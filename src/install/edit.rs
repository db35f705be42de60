//! Gives a YAML or JSON text another meaning, and leaves every other byte of it as it is.
//!
//! It makes one small change at a time, and parses the text again after each. So a layout that it
//! misjudges ends in an error, and never in a wrong file.

use std::ops::Range;

use serde_json::{Value, json};

use super::outline::{Entry, Node};
use crate::config::yaml;
use crate::tools::manifest::{block, scalar};

/// Far more than a patch takes.
const MOST_CHANGES: usize = 64;

/// A part of the text, and what takes its place.
type Change = (Range<usize>, String);

/// `None` if that cannot be done, as where an alias shares what has to change. New entries of a list
/// go to its end.
pub fn edit(text: &str, wanted: &Value) -> Option<String> {
    let mut text = text.to_owned();
    for _ in 0..MOST_CHANGES {
        let present = yaml::documents::<Value>(&text).ok()?.into_iter().next()?;
        if present == *wanted {
            return Some(text);
        }
        let (range, new) = Text(&text).change(&Node::of(&text)?, &present, wanted)?;
        let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
        text.replace_range(range, &new.replace('\n', line_end));
    }
    None
}

struct Text<'a>(&'a str);

impl Text<'_> {
    /// The next change of `node`, which means `present`. Additions come first, since a block with no
    /// entry would mean null.
    fn change(&self, node: &Node, present: &Value, wanted: &Value) -> Option<Change> {
        match (present, wanted) {
            (Value::Object(present), Value::Object(wanted)) => {
                let place = |key: &String| (node.entries.iter()).position(|one| one.key == *key);
                let differs = |key: &String| present.get(key) != wanted.get(key);
                if let Some(key) = (wanted.keys()).find(|key| differs(key) && place(key).is_none())
                {
                    return self.append(node, &json!({key: wanted[key]}));
                }
                let key = present.keys().find(|key| differs(key))?;
                let (index, present) = (place(key)?, &present[key]);
                let entry = &node.entries[index];
                let is_block = |new: &Value| new.is_object() || new.is_array();
                match wanted.get(key) {
                    _ if entry.value.is_alias => None,
                    Some(new) if entry.value.range.is_empty() && !node.is_flow && is_block(new) => {
                        let lines = block(&json!({key: new}));
                        Some(self.lines_after(entry, entry.start, &lines[1..]))
                    }
                    Some(new) if !present.is_null() => self.change(&entry.value, present, new),
                    // A null is written anew, which loses nothing.
                    _ => self.remove(node, index, false),
                }
            }
            (Value::Array(present), Value::Array(wanted)) if !node.is_alias => {
                let mut rest = wanted.iter().peekable();
                let is_same = |a: &Value, b: &Value| {
                    a == b || (a["name"].is_string() && a["name"] == b["name"])
                };
                let pairs: Vec<_> = (present.iter())
                    .map(|old| (old, rest.next_if(|new| is_same(old, new))))
                    .collect();
                if let Some(new) = rest.next() {
                    return self.append(node, &json!([new]));
                }
                let index = pairs.iter().position(|(old, new)| Some(*old) != *new)?;
                match pairs[index] {
                    (old, Some(new)) => self.change(&node.entries.get(index)?.value, old, new),
                    (_, None) => self.remove(node, index, true),
                }
            }
            (Value::Number(_), Value::Number(_)) | (Value::String(_), Value::String(_)) => {
                let is_quoted = self.0[node.range.clone()].starts_with('"');
                let new = if is_quoted {
                    wanted.to_string()
                } else {
                    scalar(wanted)
                };
                Some((node.range.clone(), new))
            }
            _ => None,
        }
    }

    /// `addition` is a list or an object, as `node` is, with one entry.
    fn append(&self, node: &Node, addition: &Value) -> Option<Change> {
        if node.is_flow {
            let whole = addition.to_string();
            let entry = &whole[1..whole.len() - 1];
            let Some(last) = node.entries.last() else {
                let inside = node.range.start + 1;
                return Some((inside..inside, entry.into()));
            };
            let before = &self.0[self.line_start(last.start)..last.start];
            let new = match before.trim() {
                "" => format!(",\n{before}{entry}"),
                _ => format!(", {entry}"),
            };
            return Some((last.end()..last.end(), new));
        }
        let last = node.entries.last()?;
        let start = self.block_start(last, addition.is_array())?;
        Some(self.lines_after(last, start, &block(addition)))
    }

    /// Adds lines after the entry's last, in the column of `start`.
    fn lines_after(&self, entry: &Entry, start: usize, lines: &[String]) -> Change {
        let margin = " ".repeat(start - self.line_start(start));
        let new = (lines.iter()).fold(String::new(), |all, line| all + "\n" + &margin + line);
        let end = self.line_end(entry.end());
        (end..end, new)
    }

    fn remove(&self, node: &Node, index: usize, is_list: bool) -> Option<Change> {
        let (entry, next) = (node.entries.get(index)?, node.entries.get(index + 1));
        if node.is_flow {
            let (range, gap) = match (index.checked_sub(1), next) {
                (Some(before), _) => {
                    let before = node.entries[before].end();
                    (before..entry.end(), before..entry.start)
                }
                (None, Some(next)) => (entry.start..next.start, entry.end()..next.start),
                (None, None) => return Some((entry.start..entry.end(), String::new())),
            };
            let comments = Some(&self.0[gap]).filter(|gap| gap.contains('#'));
            return Some((
                range,
                comments
                    .unwrap_or_default()
                    .replacen(',', "", 1)
                    .replace('\r', ""),
            ));
        }
        let (start, end) = (
            self.block_start(entry, is_list)?,
            self.line_end(entry.end()),
        );
        let line = self.line_start(start);
        let range = if self.0[line..start].trim().is_empty() {
            // With the line end before it, since the last line may have none of its own.
            self.line_end(line.checked_sub(1)?)..end
        } else {
            // It shares its line with a dash, which the next key can take over.
            let next = next.filter(|next| self.0[end..next.start].trim().is_empty());
            start..next.map_or(end, |next| next.start)
        };
        Some((range, String::new()))
    }

    /// Where an entry's key is, or its dash, which may be on an earlier line.
    fn block_start(&self, entry: &Entry, is_list: bool) -> Option<usize> {
        if !is_list {
            return Some(entry.start);
        }
        let mut end = entry.start;
        loop {
            let line = self.line_start(end);
            let words = self.0[line..end].trim_start();
            if words.starts_with('-') {
                return Some(end - words.len());
            }
            end = line.checked_sub(1)?;
        }
    }

    fn line_start(&self, at: usize) -> usize {
        self.0[..at].rfind('\n').map_or(0, |end| end + 1)
    }

    /// Before the line's LF or CRLF.
    fn line_end(&self, at: usize) -> usize {
        let end = self.0[at..].find('\n').map_or(self.0.len(), |end| at + end);
        end - usize::from(self.0[..end].ends_with('\r'))
    }
}
