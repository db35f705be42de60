//! Errors in a configuration. Each message says how to fix it.

use std::path::Path;

use serde_json::Value;

use super::{Config, yaml};
use crate::base::text::one_line;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("{0}")]
    File(String),
    #[error("setting {key}: {fix}")]
    Setting { key: &'static str, fix: String },
    #[error("{0}")]
    Flags(#[from] clap::Error),
}

impl ConfigError {
    pub fn setting(key: &'static str, fix: impl Into<String>) -> Self {
        let fix = fix.into();
        Self::Setting { key, fix }
    }
}

/// The key that `misspelt` most resembles, whatever its case, if one is close.
pub fn nearest_key<'a>(misspelt: &str, keys: &'a [String]) -> Option<&'a String> {
    let misspelt = misspelt.to_lowercase().replace('_', "-");
    let scores = keys
        .iter()
        .map(|key| (strsim::jaro_winkler(&misspelt, key), key));
    let (score, key) = scores.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score >= 0.8).then_some(key)
}

/// Names the line and the key, and for an unknown key the nearest known one.
pub fn explain(path: &Path, text: &str, error: &serde_saphyr::Error) -> ConfigError {
    let line = error.location().map_or(0, |at| at.line());
    let formatter = serde_saphyr::UserMessageFormatter;
    let message = error.without_snippet().render_with_formatter(&formatter);
    let message = message.split(" at line ").next().unwrap_or_default();
    let defaults = Config::default().values();

    let problem = if let Some(excess) = yaml::limit_message(error) {
        excess.into()
    } else if let Some(rest) = message.strip_prefix("unknown field `") {
        let key = one_line(rest.split('`').next().unwrap_or(rest));
        match nearest_key(&key, &Config::keys()) {
            Some(known) => format!("unknown key `{key}`; did you mean `{known}`?"),
            None => {
                format!("unknown key `{key}`; the keys are the flags of `drainward run --help`")
            }
        }
    } else {
        let lines = text.lines().take(usize::try_from(line).unwrap_or_default());
        let starts =
            lines.filter_map(|line| Some(line.split_once(':')?.0.trim_matches([' ', '"'])));
        let key = starts.filter(|key| defaults.contains_key(*key)).last();
        match key.map(|key| (key, &defaults[key])) {
            _ if message.contains("mapping start") => {
                "write one `key: value` per line, with an ordinary space after the colon".into()
            }
            Some((key, _)) if message.contains("null is not") => {
                format!("{key} has no value; give one, or remove the key")
            }
            Some((key, Value::Array(_))) if message.contains("sequence") => {
                format!("{key} takes a list; write `{key}: [a, b]`")
            }
            Some((key, Value::Bool(_))) if message.contains("invalid") => {
                format!("{key}: write true or false")
            }
            Some((key, Value::Number(_))) if message.contains("invalid") => {
                format!("{key}: write a whole number, 0 or more")
            }
            Some((key, _)) => format!("{key}: {}", one_line(message)),
            None => format!("{}; write one `key: value` per line", one_line(message)),
        }
    };
    ConfigError::File(match line {
        0 => format!("{}: {problem}", path.display()),
        line => format!("{}:{line}: {problem}", path.display()),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_file_is_refused_in_one_line_or_prints_as_one_that_means_the_same(
            text in test_inputs::text(&[
                "listen: 6441\ncheck-fall: 2\ngate: true\nchecker: [192.0.2.1]\n",
                "---\nmark-label:\n- a=b\nstate-dir: /a b\npod: a/b # c\nhold-timeout: '1m'\n",
            ]),
        ) {
            match yaml::documents::<Config>(&text) {
                Ok(configs) => for config in configs {
                    let printed = serde_saphyr::to_string(&config)?;
                    prop_assert_eq!(yaml::documents::<Config>(&printed)?, [config]);
                },
                Err(error) => {
                    let said = explain(Path::new("c"), &text, &error).to_string();
                    prop_assert!(said.len() < 1200 && !said.contains(char::is_control), "{said}");
                }
            }
        }
    }
}
