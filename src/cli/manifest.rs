//! `drainward manifest`, with what an installed node knows already.

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::ArgMatches;

use crate::base::terminal::{Outcome, print};
use crate::config::{Config, ConfigError, given};
use crate::install::SETTINGS;
use crate::tools::manifest::{ManifestArgs, render};

pub fn manifest(mut options: ManifestArgs, flags: &ArgMatches) -> Outcome {
    let controller = ["drainward", "controller"].map(String::from).into_iter();
    let controller = controller.chain(options.controller_flags.clone());
    (super::args::command().try_get_matches_from(controller)).map_err(ConfigError::Flags)?;
    let installed = || Some(PathBuf::from(SETTINGS)).filter(|file| file.exists());
    let file = given(options.config.clone()).or_else(installed);
    let config = Config::load(file.as_deref(), flags)?;
    if options.members.is_none() && config.peer.is_empty() {
        options.members = members(&config);
    }
    print(&render(&options, config)?)
}

/// How many members the local agent knows of, if one answers.
fn members(config: &Config) -> Option<usize> {
    let status = crate::client::status(&config.state_dir).ok()?;
    // By name, since one member may have several addresses.
    let peers = status.peers?.into_iter();
    let names: BTreeSet<_> = peers
        .map(|peer| peer.member.unwrap_or_else(|| peer.address.to_string()))
        .collect();
    Some(names.len() + 1)
}
