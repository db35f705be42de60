//! Quotes a user's text, so that it stays one value in YAML and in a systemd unit.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use serde_json::Value;

/// Whether it needs no quotes: a path or a flag, which no parser takes for a number or a boolean.
fn is_plain(text: &str) -> bool {
    let harmless = |c: char| c.is_ascii_alphanumeric() || "._-/=:".contains(c);
    let starts_well = text
        .trim_start_matches('-')
        .starts_with(|c: char| c == '/' || c.is_ascii_lowercase());
    let is_no_word = text.starts_with("--") || text.contains('/');
    text.chars().all(harmless) && starts_well && is_no_word && !text.ends_with(':')
}

/// A YAML string. systemd understands the same escapes.
pub fn yaml(text: &str) -> String {
    if is_plain(text) {
        return text.to_owned();
    }
    let mut out = String::from('"');
    for c in text.chars() {
        let _ = match c {
            '"' | '\\' => write!(out, "\\{c}"),
            ' '..='~' => out.write_char(c),
            _ => write!(out, "\\U{:08x}", u32::from(c)),
        };
    }
    out + "\""
}

/// A duration with one unit, which both Go and HAProxy read: `90s`, and not `1m30s`.
pub fn time(time: Duration) -> String {
    match time.subsec_nanos() {
        0 => format!("{}s", time.as_secs()),
        _ => format!("{}ms", time.as_millis()),
    }
}

/// A line for each item, to follow a line of a template.
pub fn lines<T>(items: &[T], line: impl Fn(&T) -> String) -> String {
    (items.iter()).fold(String::new(), |all, item| all + "\n" + &line(item))
}

pub fn yaml_path(path: &Path) -> String {
    yaml(&path.to_string_lossy())
}

/// A container's argument, in which a kubelet would expand `$(NAME)` and `$$`.
pub fn argument(text: &str) -> String {
    yaml(&text.replace('$', "$$"))
}

/// A word in a unit file, in which `%` starts a specifier.
pub fn unit_word(text: &str) -> String {
    yaml(&text.replace('%', "%%"))
}

/// A word of a unit's command, in which `$` starts a variable too.
pub fn unit_argument(text: &str) -> String {
    unit_word(&text.replace('$', "$$"))
}

/// A value on one line of YAML.
pub fn scalar(value: &Value) -> String {
    // The kubelet reads YAML 1.1, in which these are no strings.
    const RESERVED: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_word = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
            && !RESERVED.contains(&&*text.to_ascii_lowercase())
    };
    match value {
        Value::String(text) if is_word(text) => text.clone(),
        Value::String(text) => yaml(text),
        other => other.to_string(),
    }
}

/// A value's lines of YAML, in kubeadm's layout. None is folded, since playbooks edit by the line.
pub fn block(value: &Value) -> Vec<String> {
    let is_block = |value: &Value| {
        value.as_array().is_some_and(|items| !items.is_empty())
            || value.as_object().is_some_and(|fields| !fields.is_empty())
    };
    let mut lines = Vec::new();
    for item in value.as_array().into_iter().flatten() {
        let margins = std::iter::once("- ").chain(std::iter::repeat("  "));
        lines.extend(
            margins
                .zip(block(item))
                .map(|(margin, line)| margin.to_owned() + &line),
        );
    }
    for (key, field) in value.as_object().into_iter().flatten() {
        let key = scalar(&key.as_str().into());
        if is_block(field) {
            let margin = if field.is_array() { "" } else { "  " };
            lines.push(format!("{key}:"));
            lines.extend(block(field).iter().map(|line| margin.to_owned() + line));
        } else {
            lines.push(format!("{key}: {}", scalar(field)));
        }
    }
    lines.extend((!is_block(value)).then(|| scalar(value)));
    lines
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn any_text_is_read_back_as_it_was(text in "[-=:/@ #a1.]{0,6}|.*") {
            let document = format!("- {0}\n- key: {0}\n", super::yaml(&text));
            let read: serde_json::Value = serde_saphyr::from_str(&document)?;
            prop_assert_eq!(read, serde_json::json!([text, {"key": text}]));
        }
    }

    #[test]
    fn nothing_is_expanded() {
        assert_eq!(super::argument("--a=$(B)"), r#""--a=$$(B)""#);
        assert_eq!(super::unit_argument("%h $A\n"), r#""%%h $$A\U0000000a""#);
    }
}
