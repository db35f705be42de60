//! `drainward uninstall`: takes away each part only when nothing depends on it any more.

use std::collections::BTreeMap;
use std::fmt;
use std::fs;
use std::path::PathBuf;

use clap::ArgMatches;
use http::Method;
use serde_json::json;

use super::admin::Admin;
use super::agent::{Agent, POD_LIMIT, REASON, drain_reason, side_port_is_checked};
use super::files::{Content, Journal};
use super::host::{
    APISERVER, Host, ORIGINAL, OWN_FOLDER, PLUGIN, PROGRAM, PROGRAM_FOLDERS, SETTINGS, STATIC_POD,
    STRATEGIC_PATCH,
};
use super::manifest::Manifest;
use super::member::{Member, restart_is_unfinished};
use super::runtime::Runtime;
use super::{Fallible, InstallArgs, advice, say, wait_for};
use crate::agent::effect::gate::Gate;
use crate::base::terminal::{Outcome, complain, print};
use crate::client::ask;
use crate::config::Config;
use crate::protocol::annotations::{PHASE, RELEASED, UNLIST};
use crate::protocol::control::Request;
use crate::protocol::report::{ASK, REPORT};
use crate::protocol::state::SYNCED;
use crate::protocol::status::Status;

const REPOSITORY: &str = "localhost/drainward:";
/// Those that the agent writes. The operator's own, such as `drain`, stay.
const ANNOTATIONS: [&str; 5] = [PHASE, RELEASED, UNLIST, REPORT, ASK];
const STATE_FILES: [&str; 5] = [
    "control.sock",
    "command.lock",
    "drain",
    "shadow",
    "bin/drainward",
];
const DELETE_OBJECTS: &str = "\
    kubectl delete --ignore-not-found --namespace kube-system deployment drainward-guard\n    \
    kubectl delete --ignore-not-found \\\n      \
    clusterrole,clusterrolebinding,validatingadmissionpolicybinding,validatingadmissionpolicy \\\n      \
    drainward-service drainward-leave drainward-leaders\n    \
    kubectl delete --ignore-not-found --namespace kube-system role,rolebinding drainward-leaders";

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    RestoreApiserver,
    FinishRestart,
    StopAgent,
    /// The gate and the annotations.
    RemoveTraces,
    RemoveImage(String),
    Remove(PathBuf),
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RestoreApiserver => write!(
                f,
                "drain this member, and restart its apiserver without the patch: {APISERVER}"
            ),
            Self::FinishRestart => write!(f, "finish the apiserver's restart, which was cut off"),
            Self::StopAgent => write!(f, "stop the agent: {STATIC_POD}"),
            Self::RemoveTraces => write!(
                f,
                "remove the gate, the agent's annotations on the Node, and its right to leave the Service"
            ),
            Self::RemoveImage(name) => write!(f, "remove the image {name}"),
            Self::Remove(path) => write!(f, "remove {}", path.display()),
        }
    }
}

/// Our files in the state folder. The operator may keep others there, such as a certificate.
fn state_files(host: &Host, config: &Config) -> Vec<PathBuf> {
    let folder = host.path(&config.state_dir);
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let states = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(SYNCED));
    let named = STATE_FILES.iter().map(|name| folder.join(name));
    let mut files: Vec<_> = states.map(|entry| entry.path()).chain(named).collect();
    files.extend([folder.join("bin"), folder]);
    files
}

pub(super) fn steps(
    host: &Host,
    config: &Config,
    apiserver: Option<&Manifest>,
    images: Vec<String>,
    restart_is_unfinished: bool,
) -> Vec<Step> {
    let remove = |path: PathBuf| path.symlink_metadata().ok().map(|_| Step::Remove(path));
    let mut steps = Vec::new();
    if apiserver.is_some_and(Manifest::is_patched) {
        steps.push(Step::RestoreApiserver);
    } else if restart_is_unfinished {
        steps.push(Step::FinishRestart);
    }
    steps.extend(
        [host.patch(), host.path(STRATEGIC_PATCH)]
            .into_iter()
            .filter_map(remove),
    );
    let state = remove(host.path(&config.state_dir));
    // The Pod's file may be gone while its agent still runs.
    if host.has(STATIC_POD) || state.is_some() {
        steps.extend([Step::StopAgent, Step::RemoveTraces]);
    }
    let ours = (images.into_iter()).filter(|name| name.starts_with(REPOSITORY));
    steps.extend(ours.map(Step::RemoveImage));
    steps.extend(state);
    // A second run needs the settings and the program, so they go last.
    let programs = [PLUGIN, PROGRAM]
        .into_iter()
        .flat_map(|name| PROGRAM_FOLDERS.map(|folder| host.path(folder).join(name)));
    let own = [ORIGINAL, SETTINGS].map(|path| host.path(path));
    steps.extend(own.into_iter().chain(programs).filter_map(remove));
    steps
}

/// Without the agent, a check of one of its ports fails on every member in turn.
pub(super) fn check_balancer(config: &Config, status: Option<&Status>) -> Result<(), String> {
    let port = config.apiserver.port;
    let fix = format!("point its monitor at the API port, {port}");
    if config.tcp_listen.is_some() {
        return Err(format!(
            "the balancer may depend on tcp-listen, whose checks cannot be seen; {fix}, remove \
             that key from {SETTINGS}, and run this again"
        ));
    }
    if status.is_some_and(side_port_is_checked) {
        return Err(format!(
            "the balancer checks the agent's side port, and would drop this member; {fix}, wait \
             for three of its intervals, and run this again"
        ));
    }
    Ok(())
}

pub fn run(args: &InstallArgs, flags: &ArgMatches) -> Outcome {
    let host = &Host::this();
    let (config, apiserver) = &args.survey(host, flags)?;
    let (agent, apiserver) = (Agent(&config.state_dir), apiserver.as_ref());
    check_balancer(config, agent.status().as_ref())?;
    // A runtime that is down must not keep the rest from being removed.
    let runtime = Runtime::find(host).ok();
    let images = runtime.as_ref().and_then(|runtime| runtime.images().ok());
    let images = images.unwrap_or_default();
    let is_unfinished = apiserver.is_some_and(|one| restart_is_unfinished(&agent, one));
    let steps = steps(host, config, apiserver, images, is_unfinished);
    if steps.is_empty() {
        return print(&"drainward is not installed here.\n");
    }
    super::hazards::check_copies(host)?;
    if let Some(patched) = apiserver.filter(|one| one.is_patched()) {
        patched.unpatched(host.read(ORIGINAL)?.as_deref())?;
    }
    let Some(_lock) = args.agree(host, &steps)? else {
        return print(&"");
    };
    let mut member = apiserver.map(|_| Member::new(host, config)).transpose()?;
    for step in &steps {
        say(&format!("- {step}"));
        match (step, &mut member) {
            (Step::RestoreApiserver, Some(member)) => restore(host, config, member)?,
            (Step::FinishRestart, Some(member)) => member.finish_restart()?,
            (Step::RestoreApiserver | Step::FinishRestart, None) => {}
            (Step::StopAgent, _) => stop_agent(host, &agent)?,
            (Step::RemoveTraces, member) => remove_traces(config, member.as_ref())?,
            (Step::RemoveImage(name), _) => {
                if let Some(Err(problem)) = runtime.as_ref().map(|runtime| runtime.remove(name)) {
                    complain(&format!("warning: {problem}"));
                }
            }
            (Step::Remove(path), _) if path.is_dir() => remove_state(host, config)?,
            (Step::Remove(path), _) => Content::Absent.put(path)?,
        }
    }
    let _ = fs::remove_dir(host.path(OWN_FOLDER));
    print(&format!(
        "\ndrainward is uninstalled. When no member has it, delete its objects:\n{}    {DELETE_OBJECTS}\n",
        advice::kubeconfig_line()
    ))
}

fn restore(host: &Host, config: &Config, member: &mut Member) -> Fallible<()> {
    member.agent.wait_for_checks();
    member.turn.take()?;
    // The agent may have been too new to have seen a check, or the turn long in coming.
    let status = member.agent.status();
    check_balancer(config, status.as_ref())?;
    // The agent would take a peer whose agent has been uninstalled for one that is out of the
    // pool. This makes it forget, but would also end an operator's drain.
    if status.is_some_and(|status| drain_reason(&status).is_none()) {
        ask(member.agent.0, &Request::Resume { force: true })?;
    }
    member.restart(|present| Ok(present.unpatched(host.read(ORIGINAL)?.as_deref())?))
}

fn stop_agent(host: &Host, agent: &Agent) -> Result<(), String> {
    let mut journal = Journal::default();
    let (process, status) = (agent.process(), agent.status());
    if status.is_some_and(|status| !status.passing && drain_reason(&status) != Some(REASON)) {
        say("  with no agent, the balancer takes this member in as soon as its apiserver listens");
    }
    journal.put(&host.path(STATIC_POD), &Content::Absent)?;
    wait_for("the agent to stop", POD_LIMIT, || {
        // Until its process has ended, it may build the gate again.
        let runs = agent.status().is_some() || process.as_ref().is_some_and(|one| one.exists());
        let hint = "if it is a DaemonSet's or a service, remove that first";
        if runs { Err(hint.into()) } else { Ok(()) }
    })?;
    journal.keep();
    Ok(())
}

fn remove_traces(config: &Config, member: Option<&Member>) -> Fallible<()> {
    remove_gate(config)?;
    let Some(member) = member else {
        return Ok(());
    };
    Ok(wait_for("the API", POD_LIMIT, || {
        super::right::revoke(&member.admin, &member.node)?;
        remove_annotations(&member.admin, &member.node)
    })?)
}

pub(super) fn remove_gate(config: &Config) -> Fallible<()> {
    match Gate::find(config.apiserver.port) {
        Ok(gate) => gate.remove()?,
        Err(error) if config.gate => complain(&format!("warning: {error}")),
        Err(_) => {}
    }
    Ok(())
}

pub(super) fn remove_annotations(api: &Admin, node: &str) -> Result<(), String> {
    let removed = BTreeMap::from(ANNOTATIONS.map(|name| (name, json!(null))));
    let change = json!({"metadata": {"annotations": removed}});
    (api.send(&Method::PATCH, &format!("/api/v1/nodes/{node}"), &change)).map(drop)
}

pub(super) fn remove_state(host: &Host, config: &Config) -> Result<(), String> {
    for path in state_files(host, config) {
        if !path.is_dir() {
            Content::Absent.put(&path)?;
        } else if let Err(error) = fs::remove_dir(&path) {
            say(&format!("  {} stays: {error}", path.display()));
        }
    }
    Ok(())
}
