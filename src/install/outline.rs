//! Where each value of a YAML document is in its text.

use std::ops::Range;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StructureStyle};

#[derive(Default)]
pub struct Node {
    /// Empty for a null that is not written out.
    pub range: Range<usize>,
    /// It is in brackets, as in JSON.
    pub is_flow: bool,
    pub is_alias: bool,
    pub entries: Vec<Entry>,
}

/// An item of a list, or a key with its value.
pub struct Entry {
    pub key: String,
    pub start: usize,
    key_end: usize,
    pub value: Node,
}

impl Entry {
    pub fn end(&self) -> usize {
        self.value.range.end.max(self.key_end)
    }
}

impl Node {
    /// The first document that has a mapping or a list. The caller has checked its depth.
    pub fn of(text: &str) -> Option<Self> {
        let events = Parser::new_from_str(text).map_while(Result::ok);
        let mut events = events.map_while(|(event, span)| Some((event, span.byte_range()?)));
        std::iter::from_fn(|| Self::next(text, &mut events).ok())
            .find(|node| !node.entries.is_empty())
    }

    /// At the end of a collection, the error says where that is.
    fn next<'a>(
        text: &str,
        events: &mut impl Iterator<Item = (Event<'a>, Range<usize>)>,
    ) -> Result<Self, usize> {
        loop {
            let (event, mut range) = events.next().ok_or(text.len())?;
            let is_alias = matches!(event, Event::Alias(_));
            match &event {
                Event::Scalar(value, ScalarStyle::Plain, ..)
                    if matches!(&**value, "" | "~") && text[range.clone()] != *"~" =>
                {
                    range = 0..0;
                }
                // A block of text takes in the line ends that follow it.
                Event::Scalar(..) | Event::Alias(_) => {
                    range.end = text[..range.end].trim_end().len().max(range.start);
                }
                Event::SequenceStart(style, ..) | Event::MappingStart(style, ..) => {
                    let (has_keys, is_flow) = (
                        matches!(event, Event::MappingStart(..)),
                        *style == StructureStyle::Flow,
                    );
                    return Self::collection(text, events, range.start, has_keys, is_flow);
                }
                Event::SequenceEnd | Event::MappingEnd => return Err(range.start),
                _ => continue,
            }
            return Ok(Self {
                range,
                is_alias,
                ..Self::default()
            });
        }
    }

    fn collection<'a>(
        text: &str,
        events: &mut impl Iterator<Item = (Event<'a>, Range<usize>)>,
        start: usize,
        has_keys: bool,
        is_flow: bool,
    ) -> Result<Self, usize> {
        let mut entries = Vec::new();
        let bracket = loop {
            let first = match Self::next(text, events) {
                Ok(first) => first,
                Err(end) => break end,
            };
            let Range { start, end } = first.range;
            let (key, value) = if has_keys {
                (
                    text[start..end].trim_matches(['"', '\'']),
                    Self::next(text, events)?,
                )
            } else {
                ("", first)
            };
            entries.push(Entry {
                key: key.into(),
                start,
                key_end: end,
                value,
            });
        };
        let range = match (entries.first(), entries.last()) {
            (Some(first), Some(last)) if !is_flow => first.start.max(start)..last.end(),
            _ => start..text.len().min(bracket + 1),
        };
        Ok(Self {
            range,
            is_flow,
            is_alias: false,
            entries,
        })
    }
}
