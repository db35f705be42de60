//! `drainward clean-up`, which the chart runs after `helm uninstall`.

use std::fs::File;
use std::process::ExitCode;
use std::time::Duration;

use clap::{ArgMatches, Args};
use k8s_openapi::api::apps::v1::DaemonSet;

use super::admin::Admin;
use super::agent::POD_LIMIT;
use super::host::Host;
use super::{uninstall, wait_for};
use crate::api::{Credential, Credentials, Target};
use crate::base::terminal::Outcome;
use crate::config::{Config, Name};

const NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

#[derive(Args)]
pub struct CleanUpArgs {
    /// Only wait until the daemon set of this name, in this Pod's namespace, has cleaned up on every Node
    #[arg(long, value_name = "NAME")]
    wait_for: Option<Name>,
}

pub fn run(args: &CleanUpArgs, flags: &ArgMatches) -> Outcome {
    let config = &Config::load(None, flags)?;
    let credential = Credential::clone(&Credentials::new(config).own());
    if let Some(name) = &args.wait_for {
        return wait_for_all(credential, name);
    }
    // An agent holds this lock, and would make all of it again.
    let folder = File::open(&config.state_dir);
    let folder =
        folder.map_err(|error| format!("cannot open {}: {error}", config.state_dir.display()))?;
    wait_for("the agent to stop", POD_LIMIT, || {
        (folder.try_lock()).map_err(|_| "an agent still uses the state folder".into())
    })?;
    uninstall::remove_gate(config)?;
    uninstall::remove_state(&Host::this(), config)?;
    let Name(node) =
        (credential.node_name(config)).ok_or("cannot tell this Node's name; give --node-name")?;
    let api = Admin::with(credential, Target::member(config.apiserver.clone(), config));
    wait_for("the API", POD_LIMIT, || {
        uninstall::remove_annotations(&api, &node)
    })?;
    Ok(ExitCode::SUCCESS)
}

fn wait_for_all(credential: Credential, name: &Name) -> Outcome {
    let in_a_pod = std::fs::read_to_string(NAMESPACE)
        .ok()
        .zip(credential.remote());
    let (namespace, service) =
        in_a_pod.ok_or("--wait-for works only in a Pod with a service account")?;
    let api = Admin::with(credential, service);
    let path = format!(
        "/apis/apps/v1/namespaces/{}/daemonsets/{name}",
        namespace.trim()
    );
    // The Job has the deadline.
    wait_for("every Node to be cleaned up", Duration::MAX, || {
        let found = serde_json::from_value::<DaemonSet>(api.get(&path)?.unwrap_or_default());
        let status = found.ok().and_then(|one| one.status).unwrap_or_default();
        let (done, all) = (status.number_ready, status.desired_number_scheduled);
        (status.observed_generation.is_some() && done >= all)
            .then_some(())
            .ok_or(format!("{done} of {all} are done"))
    })?;
    Ok(ExitCode::SUCCESS)
}
