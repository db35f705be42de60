//! `drainward install` and `uninstall`, on a node that has kubeadm's layout.
//!
//! Each looks at the host, shows a plan of steps, asks, and carries it out. Every step leaves a
//! working apiserver, and one that fails is undone.

mod admin;
mod advice;
mod agent;
mod fence;
mod files;
mod host;
mod image;
mod manifest;
mod member;
mod plan;
mod right;
mod runtime;
mod service;
mod settings;
#[cfg(test)]
mod tests;
mod turn;
pub mod uninstall;

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, Instant};

use clap::{ArgMatches, Args};

use crate::agent::effect::gate::Gate;
use crate::base::terminal::{Outcome, complain, print, say};
use crate::config::{Config, given};
use crate::tools::manifest::flags as flags_of;
use agent::Agent;
pub use files::Content;
use files::Journal;
use host::{APISERVER, Host, KUBERNETES, ORIGINAL};
pub use host::{PLUGIN, SETTINGS};
use image::Image;
use manifest::Manifest;
use member::Member;
use plan::{Running, Step};
use runtime::Runtime;

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

const POLL: Duration = Duration::from_millis(200);
/// Longer than a healthy step takes.
const REMINDER: Duration = Duration::from_mins(1);

#[derive(Args)]
pub struct InstallArgs {
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// A YAML file of settings, in place of this node's present ones
    #[arg(long, value_name = "FILE", env = "DRAINWARD_CONFIG", hide_env = true)]
    config: Option<OsString>,
}

impl InstallArgs {
    /// The settings, and the apiserver's manifest if kubeadm has written one.
    fn survey(&self, host: &Host, flags: &ArgMatches) -> Fallible<(Config, Option<Manifest>)> {
        if !rustix::process::geteuid().is_root() {
            return Err("this changes the node's files, so run it as root".into());
        }
        host.check_layout()?;
        let mut config = settings::wanted(host, given(self.config.clone()).as_deref(), flags)?;
        let text = host.read(APISERVER)?;
        let apiserver = text.as_deref().map(Manifest::parse).transpose()?;
        if let Some(apiserver) = &apiserver {
            settings::follow(&mut config, apiserver);
        }
        Ok((config, apiserver))
    }

    /// Shows the plan and asks. Returns a lock against other runs on this host, unless it is a dry run.
    fn agree(&self, host: &Host, steps: &[impl Display]) -> Fallible<Option<File>> {
        say("The plan:");
        for (step, number) in steps.iter().zip(1..) {
            say(&format!("{number:3}. {step}"));
        }
        if self.dry_run {
            return Ok(None);
        }
        if !self.yes {
            print(&"Go on? [y/N] ")?;
            std::io::stdout().flush()?;
            let mut answer = String::new();
            std::io::stdin().read_line(&mut answer)?;
            if !["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
                return Err("nothing was changed; answer y, or give --yes".into());
            }
        }
        // A lock on the folder leaves no file behind.
        let folder = host.path(KUBERNETES);
        let lock = fs::create_dir_all(&folder).and_then(|()| File::open(&folder));
        let lock = lock.map_err(|error| format!("cannot open {KUBERNETES}: {error}"))?;
        if matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)) {
            return Err(
                "another `drainward install` or `uninstall` runs on this node; wait for it to end"
                    .into(),
            );
        }
        say("\nIf this is cut off, run it again.");
        Ok(Some(lock))
    }
}

/// Polls until `probe` passes. It says what it waits for, and why if that takes long.
fn wait_for<T>(
    what: &str,
    limit: Duration,
    mut probe: impl FnMut() -> Result<T, String>,
) -> Result<T, String> {
    let (began, mut said) = (Instant::now(), None::<Instant>);
    loop {
        let why = match probe() {
            Ok(value) => return Ok(value),
            Err(why) => why,
        };
        if began.elapsed() > limit {
            return Err(format!("waited {} s for {what}: {why}", limit.as_secs()));
        }
        if said.is_none_or(|said| said.elapsed() > REMINDER) {
            say(&match said.replace(Instant::now()) {
                None => format!("  waiting for {what}"),
                Some(_) => format!("  still waiting: {why}"),
            });
        }
        std::thread::sleep(POLL);
    }
}

pub fn run(args: &InstallArgs, flags: &ArgMatches) -> Outcome {
    let host = &Host::this();
    let (config, apiserver) = &args.survey(host, flags)?;
    let apiserver = apiserver.as_ref();
    host.check_not_a_worker()?;
    let (image, runtime) = (Image::of_this_program()?, Runtime::find(host)?);
    let agent = Agent(&config.state_dir);
    let running = Running {
        images: runtime.images()?,
        agent_is_current: (agent.process())
            .map(|one| agent::is_current(&one, &image.program, config)),
        restart_is_unfinished: apiserver
            .is_some_and(|one| member::restart_is_unfinished(&agent, one)),
    };
    let steps = plan::steps(host, config, &image, apiserver, &running)?;
    describe(config, apiserver, &runtime, &steps);
    let _lock = if steps.is_empty() {
        say("Nothing needs to change.");
        None
    } else {
        args.agree(host, &steps)?
    };
    if args.dry_run {
        return print(&"");
    }

    let mut member = apiserver.map(|_| Member::new(host, config)).transpose()?;
    let mut journal = Journal::default();
    for step in &steps {
        say(&format!("- {step}"));
        match (step, &mut member) {
            (Step::ImportImage(_), _) => runtime.import(&image.archive()?)?,
            (Step::Write(path, content), _) => journal.put(path, content)?,
            (Step::StartAgent { pod, .. }, Some(member)) => {
                member.start_agent(pod.as_deref(), &image.program)?;
                journal.keep();
                // An earlier agent may have had one.
                if !config.gate
                    && let Ok(gate) = Gate::find(config.apiserver.port)
                {
                    gate.remove()?;
                }
            }
            (Step::PatchApiserver, Some(member)) => patch_apiserver(host, config, member)?,
            (Step::FinishRestart, Some(member)) => member.finish_restart()?,
            (_, None) => {}
        }
    }
    journal.keep();
    drop(member);
    let advice = still_to_do(config, apiserver, &agent).join("\n\n");
    print(&format!("\n{advice}\n"))
}

fn patch_apiserver(host: &Host, config: &Config, member: &mut Member) -> Fallible<()> {
    if member.agent.status().is_some_and(|status| status.shadow) {
        return Err(
            "the file `shadow` or the Node's annotation keeps the agent in shadow mode, \
                    in which it cannot drain; remove that, or give --shadow"
                .into(),
        );
    }
    member.agent.wait_for_checks();
    member.restart(|text, present| {
        if !present.is_patched() {
            Content::private(text).put(&host.path(ORIGINAL))?;
        }
        let (patch, _) = plan::patch(config, Some(present))?;
        Ok(present.patched(&patch)?.text()?)
    })
}

/// Says what was found, and what the plan will cost.
fn describe(config: &Config, apiserver: Option<&Manifest>, runtime: &Runtime, steps: &[Step]) {
    let version = env!("CARGO_PKG_VERSION");
    say(&match apiserver {
        Some(_) => format!(
            "drainward {version}, on a kubeadm node with {runtime}; its apiserver is at {}.",
            config.apiserver
        ),
        None => {
            format!("drainward {version}, on a host with {runtime} that kubeadm has yet to set up.")
        }
    });
    match flags_of(config).join(" ").as_str() {
        "" => say("Settings: the defaults"),
        flags => say(&format!("Settings: {flags}")),
    }
    for warning in config.warnings() {
        complain(&format!("warning: {warning}"));
    }
    if apiserver.is_some_and(|apiserver| !apiserver.runs_as_root()) {
        say(
            "The apiserver does not run as root, so it gets no preStop hook: that could not reach the agent.\n\
             Edit its manifest only under `drainward drain`.",
        );
    }
    if steps.contains(&Step::PatchApiserver) && apiserver.is_some_and(|one| !one.is_patched()) {
        say(
            "The first restart breaks the watches that are open on this apiserver. Clients start them again.",
        );
    }
}

fn still_to_do(config: &Config, apiserver: Option<&Manifest>, agent: &Agent) -> Vec<String> {
    let mut advice = Vec::new();
    if let Some(apiserver) = apiserver {
        agent.wait_for_checks();
        let findings = crate::client::examine(agent.0).unwrap_or_default();
        advice.extend(
            (agent.status()).map(|status| advice::balancer(config, apiserver, &status, &findings)),
        );
    }
    if config.shadow {
        advice.push(advice::shadow());
    } else {
        advice.extend(apiserver.is_none().then(advice::before_kubeadm));
        advice.push(advice::cluster());
    }
    advice
}
