//! Layers the sources: defaults, then the file, then the environment, then flags.

use std::path::Path;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use serde_json::Value;

use super::error::explain;
use super::{Config, ConfigError, variables, yaml};
use crate::base::file;

impl Config {
    /// Adds every setting to `command` as a flag with its environment variable.
    pub fn flags(command: Command) -> Command {
        let defaults = Value::Object(Self::default().values());
        let about = command.get_about().cloned().unwrap_or_default();
        // With no defaults and nothing required, a flag that is absent leaves the file's value.
        let command = Self::augment_args_for_update(command).about(about);
        (command.args_override_self(true)).mut_args(|arg| describe(arg, &defaults))
    }

    /// The effective configuration.
    pub fn load(file: Option<&Path>, flags: &ArgMatches) -> Result<Self, ConfigError> {
        let mut config = file.map(Self::read).transpose()?.unwrap_or_default();
        config.update_from_arg_matches(flags)?;
        config.validated()
    }

    /// The defaults and one file, not yet validated.
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let text = file::read_once(path).and_then(|bytes| file::decode(&bytes));
        let name = path.display();
        let unreadable = |error| format!("cannot read the configuration file {name}: {error}");
        let text = text.map_err(unreadable).map_err(ConfigError::File)?;
        let documents = yaml::documents::<Self>(&text);
        let mut documents = documents.map_err(|error| explain(path, &text, &error))?;
        let mut config = documents.pop().unwrap_or_default();
        if !documents.is_empty() {
            let problem = "there is more than one document; remove the `---` between them";
            return Err(ConfigError::File(format!("{name}: {problem}")));
        }
        config.resolve_paths(path.parent().unwrap_or(path));
        Ok(config)
    }

    /// Paths in a file are relative to that file, as in a kubeconfig.
    fn resolve_paths(&mut self, folder: &Path) {
        for (_, file) in self.files_mut() {
            let named = file.take().filter(|path| !path.as_os_str().is_empty());
            *file = named.map(|path| folder.join(path));
        }
        if !self.state_dir.as_os_str().is_empty() {
            self.state_dir = folder.join(&self.state_dir);
        }
    }
}

fn describe(mut arg: Arg, defaults: &Value) -> Arg {
    let key = arg.get_long().unwrap_or_default().to_owned();
    let variable = variables::for_key(&key);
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
