//! Keeps text from users and other programs harmless in bodies, logs and terminals.

/// The most characters that are kept of one text.
pub const LIMIT: usize = 256;

/// One line, with no control or direction characters.
pub fn plain(text: &str) -> String {
    let harmful = |c: char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{feff}')
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.replace(harmful, " ").trim().to_owned()
}

/// [`plain`], and at most [`LIMIT`] characters.
pub fn one_line(text: &str) -> String {
    cut(text, LIMIT)
}

/// [`plain`], and at most `limit` characters.
pub fn cut(text: &str, limit: usize) -> String {
    let text = plain(text);
    let mut chars = text.chars();
    let mut line: String = chars.by_ref().take(limit).collect();
    if chars.next().is_some() {
        line.pop();
        line.push('…');
    }
    line
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn escapes_and_line_breaks_become_spaces() {
        assert_eq!(one_line("\u{feff} a\r\nb\x1b[2J\u{202e}c\n"), "a  b [2J c");
    }

    proptest! {
        #[test]
        fn any_text_becomes_one_short_line_that_stays_as_it_is(chars: Vec<char>, times in 1..9usize) {
            let line = one_line(&String::from_iter(chars).repeat(times));
            prop_assert!(line.chars().count() <= LIMIT);
            prop_assert!(!line.contains(char::is_control));
            prop_assert_eq!(one_line(&line), line);
        }
    }
}
