//! `drainward install` and `uninstall`, on a node that has kubeadm's layout.
//!
//! Each looks at the host, shows a plan of steps, asks, and carries it out. Every step leaves a
//! working apiserver, and one that fails is undone.

mod admin;
mod advice;
mod agent;
pub mod clean_up;
mod edit;
mod fence;
mod files;
mod hazards;
mod host;
mod image;
mod manifest;
mod member;
mod outline;
mod plan;
mod put_back;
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
use crate::api::Credentials;
use crate::base::kernel::process::ApiserverProcess;
use crate::base::terminal::{Outcome, complain, print, say};
use crate::config::{Config, given};
use crate::tools::manifest::additions::Additions;
use crate::tools::manifest::flags as flags_of;
use agent::Agent;
pub use files::Content;
use files::Journal;
use hazards::Hazards;
use host::{APISERVER, Host, KUBERNETES, ORIGINAL};
pub use host::{PLUGIN, SETTINGS};
use image::Image;
use manifest::Manifest;
use member::Member;
use plan::{Running, Step};
pub use put_back::Patch;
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
    let mut member = apiserver.map(|_| Member::new(host, config)).transpose()?;
    let running = Running {
        images: runtime.images()?,
        agent_is_current: (agent.process())
            .map(|one| agent::is_current(&one, &image.program, config)),
        mount_is_stale: (agent.process()).is_some_and(|one| agent::has_stale_mount(&one, config)),
        restart_is_unfinished: apiserver
            .is_some_and(|one| member::restart_is_unfinished(&agent, one)),
        lacks_rights: member.as_ref().is_some_and(Member::lacks_rights),
    };
    let steps = plan::steps(host, config, &image, apiserver, &running)?;
    let hazards = look(
        host,
        config,
        apiserver.zip(member.as_ref()),
        &running,
        &steps,
    );
    describe(config, apiserver, &runtime);
    hazards.check()?;
    for note in &hazards.notes {
        say(note);
    }
    let _lock = if steps.is_empty() {
        say("Nothing needs to change.");
        None
    } else {
        args.agree(host, &steps)?
    };
    if args.dry_run {
        return print(&"");
    }

    let mut journal = Journal::default();
    for step in &steps {
        say(&format!("- {step}"));
        match (step, &mut member) {
            (Step::ImportImage(_), _) => runtime.import(&image)?,
            (Step::MakeFolder(path), _) => fs::create_dir_all(path)
                .map_err(|error| format!("cannot make {}: {error}", path.display()))?,
            (Step::RestartAgent, Some(member)) => member.restart_agent()?,
            (Step::Grant, Some(member)) => member.grant_rights()?,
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
            (Step::PatchApiserver, Some(member)) => {
                patch_apiserver(host, config, member, plan::grant_the_right(&steps))?;
            }
            (Step::FinishRestart, Some(member)) => member.finish_restart()?,
            (_, None) => {}
        }
    }
    journal.keep();
    drop(member);
    let advice = still_to_do(config, apiserver, &agent).join("\n\n");
    print(&format!("\n{advice}\n"))
}

fn patch_apiserver(
    host: &Host,
    config: &Config,
    member: &mut Member,
    is_granted: bool,
) -> Fallible<()> {
    if member.agent.status().is_some_and(|status| status.shadow) {
        return Err(
            "the file `shadow` or the Node's annotation keeps the agent in shadow mode, \
                    in which it cannot drain; remove that, or give --shadow"
                .into(),
        );
    }
    member.agent.wait_for_checks();
    member.restart(|present| {
        patched(
            host,
            present,
            &plan::additions(config, Some(present), is_granted),
        )
    })
}

/// The manifest's new text. Its present one is kept for `uninstall`.
fn patched(host: &Host, present: &Manifest, additions: &Additions) -> Fallible<String> {
    if !present.is_patched() && host.has(SETTINGS) {
        Content::private(present.text()).put(&host.path(ORIGINAL))?;
    }
    let present = present.with_original_layout(host.read(ORIGINAL)?.as_deref())?;
    Ok(present
        .patched(additions)?
        .unwrap_or_else(|| present.text().into()))
}

/// `joined` is `None` on a host that kubeadm has yet to set up.
fn look(
    host: &Host,
    config: &Config,
    joined: Option<(&Manifest, &Member)>,
    running: &Running,
    steps: &[Step],
) -> Hazards {
    let mut hazards = Hazards::default();
    hazards.look_at_files(host, config);
    // An installed agent that is just starting may have its ports already.
    if running.agent_is_current.is_none() && !host.has(host::STATIC_POD) {
        hazards.look_at_ports(config);
    }
    let Some((apiserver, member)) = joined else {
        return hazards;
    };
    let problems = Credentials::new(config).problems().into_iter();
    (hazards.refusals)
        .extend(problems.map(|why| format!("the agent would have no credential: {why}")));
    let restarts = steps.contains(&Step::PatchApiserver);
    let process = ApiserverProcess::listening_on(apiserver.address())
        .ok()
        .filter(|_| restarts);
    hazards.look_at_apiserver(
        config,
        apiserver,
        process.as_ref().map(|one| &one.arguments[..]),
    );
    if steps.is_empty() {
        return hazards;
    }
    match member.control_plane() {
        Ok(nodes) => hazards.look_at_nodes(config, &member.node, &nodes),
        Err(why) => hazards
            .refusals
            .push(format!("the API does not answer: {why}; mend that first")),
    }
    if restarts && member.has_another_apiserver() == Ok(false) {
        (hazards.notes)
            .push("This is the only member, so the API is down during the restart.".into());
    }
    hazards
}

/// Says what was found.
fn describe(config: &Config, apiserver: Option<&Manifest>, runtime: &Runtime) {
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
