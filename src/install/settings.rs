//! The settings of an installed node, and the one file that keeps them.

use std::path::Path;

use clap::{ArgMatches, Command, FromArgMatches};

use super::Fallible;
use super::host::{Host, SETTINGS, STATIC_POD};
use super::manifest::{Manifest, parse_yaml, strings};
use crate::base::kernel::process::DELAY_FLAG;
use crate::base::text::one_line;
use crate::config::{Config, ConfigError, Server, Span};
use crate::tools::manifest::{check_state_dir, for_a_node};

const HEADER: &str = "# drainward's settings on this node. The keys are the flags of `drainward run --help`.\n\
                      # After a change, run `drainward install`.\n";

/// What the settings file says, if there is one.
pub fn stored(host: &Host) -> Fallible<Option<Config>> {
    let read = || for_a_node(Config::read(&host.path(SETTINGS))?.validated()?);
    Ok(host.has(SETTINGS).then(read).transpose()?)
}

/// The flags in the agent's static Pod, if there is one.
pub fn of_the_pod(host: &Host) -> Fallible<Option<Config>> {
    let text = host.read(STATIC_POD)?;
    let Some(text) = text.filter(|text| !text.trim().is_empty()) else {
        return Ok(None);
    };
    let pod = parse_yaml(STATIC_POD, &text)?;
    let arguments = strings(&pod["spec"]["containers"][0]["args"]);
    let flags = arguments.iter().map(|flag| flag.replace("$$", "$"));
    // Our own variables are not the Pod's.
    let parser = Config::flags(Command::new("run")).mut_args(|flag| flag.env(None));
    let matches = (parser.try_get_matches_from(flags)).map_err(ConfigError::from);
    let config = matches.and_then(|flags| Config::load(None, &flags));
    let config = config.map_err(|error| {
        let problem = one_line(error.to_string().lines().next().unwrap_or_default());
        format!("cannot take the settings from {STATIC_POD} ({problem}); write them in {SETTINGS}")
    })?;
    Ok(Some(config))
}

/// The node's present settings or those of `file`, overridden by the variables and flags.
pub fn wanted(host: &Host, file: Option<&Path>, given: &ArgMatches) -> Fallible<Config> {
    let present = match file {
        Some(file) => Some(Config::read(file)?.validated()?),
        None if host.has(SETTINGS) => stored(host)?,
        None => of_the_pod(host)?,
    };
    // With the gate, the balancer needs no change.
    let mut config = present.unwrap_or_else(|| Config {
        gate: true,
        ..Config::default()
    });
    config
        .update_from_arg_matches(given)
        .map_err(ConfigError::from)?;
    let config = for_a_node(config)?.validated()?;
    check_state_dir(&config)?;
    Ok(config)
}

/// Takes what the apiserver's manifest decides.
pub fn follow(config: &mut Config, apiserver: &Manifest) {
    let address = apiserver.address();
    let is_elsewhere = !address.ip().is_loopback() && config.apiserver.is_loopback();
    if is_elsewhere || config.apiserver.port != address.port() {
        config.apiserver = Server::at(address);
    }
    if let Some(delay) = apiserver.own_value(DELAY_FLAG)
        && delay > config.service_margin.0
    {
        config.service_margin = Span(delay);
    }
}

/// The file's text. A key that is at its default is left out, so that it follows later versions.
pub fn text(config: &Config) -> Fallible<String> {
    let keys = config.changes();
    if keys.is_empty() {
        return Ok(HEADER.into());
    }
    Ok(format!("{HEADER}{}", serde_saphyr::to_string(&keys)?))
}
