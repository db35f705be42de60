//! Layers the sources: defaults, then the file, then the environment, then flags.

use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use serde_json::Value;

use super::{Config, yaml};
use crate::file;
use crate::text::one_line;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read the configuration file {path}: {source}")]
    Read {
        path: PathBuf,
        source: std::io::Error,
    },
    #[error("{place}: {problem}")]
    File { place: String, problem: String },
    #[error("setting {key}: {fix}")]
    Setting { key: &'static str, fix: String },
    #[error("{0}")]
    Flags(#[from] clap::Error),
}

impl Config {
    /// Adds every setting to `command` as a flag with its environment variable.
    pub fn flags(command: Command) -> Command {
        let defaults = serde_json::to_value(Self::default()).unwrap_or_default();
        let about = command.get_about().cloned().unwrap_or_default();
        // With no defaults and nothing required, a flag that is absent leaves the file's value.
        let command = Self::augment_args_for_update(command).about(about);
        (command.args_override_self(true)).mut_args(|arg| describe(arg, &defaults))
    }

    /// The effective configuration.
    pub fn load(file: Option<&Path>, flags: &ArgMatches) -> Result<Self, ConfigError> {
        let mut config = file.map(Self::read).transpose()?.unwrap_or_default();
        config.update_from_arg_matches(flags)?;
        config.validate()?;
        Ok(config)
    }

    fn read(path: &Path) -> Result<Self, ConfigError> {
        let text = file::read_once(path).and_then(|bytes| file::decode(&bytes));
        let text = text.map_err(|source| ConfigError::Read {
            path: path.into(),
            source,
        })?;
        let documents = yaml::documents::<Self>(&text);
        let mut documents = documents.map_err(|error| explain(path, &text, &error))?;
        let mut config = documents.pop().unwrap_or_default();
        if !documents.is_empty() {
            return Err(ConfigError::File {
                place: path.display().to_string(),
                problem: "there is more than one document; remove the `---` between them".into(),
            });
        }
        config.resolve_paths(path.parent().unwrap_or(path));
        Ok(config)
    }

    /// Paths in a file are relative to that file, as in a kubeconfig.
    fn resolve_paths(&mut self, folder: &Path) {
        let files = [
            &mut self.kubeconfig,
            &mut self.client_cert,
            &mut self.client_key,
            &mut self.ca_cert,
            &mut self.tls_cert,
            &mut self.tls_key,
        ];
        let files = files.into_iter().filter_map(|path| {
            path.take_if(|path| path.as_os_str().is_empty());
            path.as_mut()
        });
        let state_dir = Some(&mut self.state_dir).filter(|path| !path.as_os_str().is_empty());
        for path in files.chain(state_dir) {
            *path = folder.join(&*path);
        }
    }
}

fn describe(mut arg: Arg, defaults: &Value) -> Arg {
    let key = arg.get_long().unwrap_or_default().to_owned();
    let variable = format!("DRAINWARD_{}", key.to_uppercase().replace('-', "_"));
    let mut help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    match &defaults[&key] {
        Value::Null | Value::Object(_) => {}
        Value::Array(_) => arg = arg.value_delimiter(',').action(ArgAction::Append),
        Value::String(default) => help = format!("{help} [default: {default}]"),
        Value::Number(default) => help = format!("{help} [default: {default}]"),
        Value::Bool(default) => {
            help = format!("{help} [default: {default}]");
            arg = arg.num_args(0..=1).require_equals(true);
            arg = arg.default_missing_value("true").value_name("BOOL");
            arg = arg.value_parser(clap::builder::BoolishValueParser::new());
            arg = arg.hide_possible_values(true);
        }
    }
    // Manifests often set a variable to nothing, and mean "not set".
    if std::env::var_os(&variable).is_none_or(|value| !value.is_empty()) {
        arg = arg.env(variable).hide_env(true);
    }
    arg.help(help)
}

/// Names the line and the key, and for an unknown key the nearest known one.
fn explain(path: &Path, text: &str, error: &serde_saphyr::Error) -> ConfigError {
    let line = error.location().map_or(0, |at| at.line());
    let formatter = serde_saphyr::UserMessageFormatter;
    let message = error.without_snippet().render_with_formatter(&formatter);
    let message = message.split(" at line ").next().unwrap_or_default();
    let defaults = serde_json::to_value(Config::default()).unwrap_or_default();
    let keys = defaults
        .as_object()
        .into_iter()
        .flat_map(|keys| keys.keys());

    let problem = if let Some(excess) = yaml::excess(error) {
        excess.into()
    } else if let Some(rest) = message.strip_prefix("unknown field `") {
        let key = one_line(rest.split('`').next().unwrap_or(rest));
        let plain = key.to_lowercase().replace('_', "-");
        let likeness = keys.map(|known| (strsim::jaro_winkler(&plain, known), known));
        match likeness.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((0.8.., known)) => format!("unknown key `{key}`; did you mean `{known}`?"),
            _ => format!("unknown key `{key}`; the keys are the flags of `drainward run --help`"),
        }
    } else {
        let lines = text.lines().take(usize::try_from(line).unwrap_or_default());
        let starts =
            lines.filter_map(|line| Some(line.split_once(':')?.0.trim_matches([' ', '"'])));
        let key = starts.filter(|key| defaults.get(key).is_some()).last();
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
    let place = match line {
        0 => path.display().to_string(),
        line => format!("{}:{line}", path.display()),
    };
    ConfigError::File { place, problem }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::mangled;

    proptest! {
        #[test]
        fn a_file_is_refused_in_one_line_or_prints_as_one_that_means_the_same(
            text in mangled::text(&[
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
