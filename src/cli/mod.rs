//! The command line: runs the command that was asked for, and gives its error an exit code.

mod args;
mod ask;
mod config;
mod copy;
mod etcd_leader;
mod help;
mod maintain;
mod manifest;
mod manual;
mod wait;

use std::process::ExitCode;

use clap::{ArgMatches, FromArgMatches};

use crate::base::terminal::{Outcome, complain, print, text_or_json};
use crate::base::text::plain;
use crate::config::{Config, ConfigError, given};
use crate::{client, install};
use args::{Cli, ConfigCommand, command};

pub fn main() -> ExitCode {
    // kube uses the process's default TLS provider. This fails only if one is installed already.
    let _ = (*crate::base::pem::provider()).clone().install_default();
    let matches = help::shortened(command()).get_matches_from(args::arguments());
    dispatch(&matches).unwrap_or_else(|error| {
        if let Some(ConfigError::Flags(error)) = error.downcast_ref() {
            error.exit();
        }
        complain(&format!("error: {}", plain(&error.to_string())));
        ExitCode::from(match () {
            () if error.is::<ConfigError>() => 2,
            () if error.is::<client::Unreachable>() => 3,
            () => 1,
        })
    })
}

fn dispatch(matches: &ArgMatches) -> Outcome {
    let flags = matches.subcommand().map_or(matches, |(_, flags)| flags);
    match Cli::from_arg_matches(matches)? {
        Cli::Run { config } => {
            crate::agent::run(Config::load(given(config).as_deref(), flags)?)?;
            Ok(ExitCode::SUCCESS)
        }
        Cli::Install(options) => install::run(&options, flags),
        Cli::Uninstall(options) => install::uninstall::run(&options, flags),
        Cli::Drain {
            remote,
            wait,
            timeout,
            reason,
            ..
        } if remote.is_given() => remote.drain(&reason.unwrap_or_default(), wait, timeout),
        Cli::Resume {
            remote,
            wait,
            timeout,
            ..
        } if remote.is_given() => remote.resume(wait, timeout),
        Cli::Drain {
            wait,
            force,
            timeout,
            reason,
            command,
            agent,
            ..
        } => {
            let folder = agent.folder();
            let work = (!command.is_empty()).then(|| maintain::Work::begin(&folder));
            let work = work.transpose()?;
            let status = client::drain(&folder, &reason.unwrap_or_default(), force)?;
            if !wait && command.is_empty() {
                etcd_leader::move_away(&folder);
                return print(&status);
            }
            let timeout = timeout.map(|span| span.0);
            let drained = wait::drain(&folder, timeout)?;
            match work.zip(command.split_first()) {
                Some((work, (program, arguments))) => work.run(program, arguments, timeout),
                None => Ok(drained),
            }
        }
        Cli::Resume {
            wait: true,
            timeout,
            force,
            agent,
            ..
        } => maintain::resume_and_wait(&agent.folder(), force, timeout.map(|span| span.0)),
        Cli::Resume { force, agent, .. } => ask::resume(&agent.folder(), force),
        Cli::Status { json, agent } => text_or_json(&client::status(&agent.folder())?, json),
        Cli::Check { agent } => ask::check(&agent.folder()),
        Cli::Prestop {
            grace_period,
            agent,
        } => wait::prestop(&agent.folder(), grace_period.0),
        Cli::Guard {
            grace_period,
            agent,
        } => wait::guard(&agent.folder(), grace_period.0),
        Cli::Measure(options) => crate::tools::measure::run(&options),
        Cli::Cluster(options) => crate::tools::cluster::run(&options),
        Cli::Fleet(options) => crate::controller::fleet(&options),
        Cli::Controller(options) => crate::controller::run(&options),
        Cli::Webhook(options) => crate::webhook::run(&options),
        Cli::WaitRollout(options) => crate::tools::wait_rollout::run(&options),
        Cli::CleanUp(options) => install::clean_up::run(&options, flags),
        Cli::CopyTo { dir, or_warn } => copy::copy_to(&dir, or_warn),
        Cli::Doctor {
            json,
            strict,
            agent,
        } => ask::doctor(&agent.folder(), json, strict),
        Cli::Manifest(options) => manifest::manifest(options, flags),
        Cli::RemoveGate { port } => {
            crate::agent::effect::gate::Gate::find(port)?.remove()?;
            Ok(ExitCode::SUCCESS)
        }
        Cli::Completions { shell } => manual::completions(shell, command()),
        Cli::Man => manual::man(command()),
        Cli::Config(ConfigCommand::Check { file }) => config::check(&file),
        Cli::Config(ConfigCommand::Schema) => print(&Config::schema()),
    }
}
