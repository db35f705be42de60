//! Finds the kube-vip that has the control plane's address, since another may serve only Services.
//!
//! Most of kube-vip's settings are variables, which the agent may not read from the process. So
//! they are taken from its Pod.

use std::io;
use std::time::Duration;

use k8s_openapi::api::core::v1::{EnvVar, Pod};
use kube::ResourceExt;
use kube::core::params::ListParams;
use kube::core::{ObjectList, Request};

use crate::agent::Parts;
use crate::api::{self, Connection};
use crate::base::kernel::{self, process::Process};

const TIMEOUT: Duration = Duration::from_secs(3);
/// On a mirror Pod, the UID by which the kubelet knows the static Pod.
const MIRROR: &str = "kubernetes.io/config.mirror";

/// It fails if SIGTERM could not move the address.
pub async fn find(parts: &Parts) -> io::Result<Option<Process>> {
    let all = kernel::ask(|| Process::named(|name| name == "kube-vip")).await?;
    if all.is_empty() {
        return Ok(None);
    }
    let unknown = |why| io::Error::other(format!("its Pod cannot be read: {why}"));
    let pods = pods_here(parts).await.map_err(unknown)?;
    kernel::ask(move || choose(all, &pods)).await
}

async fn pods_here(parts: &Parts) -> Result<Vec<Pod>, String> {
    let credential = parts.credentials.objects();
    let node = (credential.node_name(&parts.config)).ok_or("the Node's name is unknown")?;
    // From the apiserver's cache, since etcd would have to read every Pod.
    let here = &(ListParams::default().match_any()).fields(&format!("spec.nodeName={node}"));
    let list = |mut connection: Connection| async move {
        let request = Request::new("/api/v1/pods").list(here);
        connection.json::<ObjectList<Pod>>(request).await
    };
    let pods = api::first_answer(parts.object_targets(), &credential, TIMEOUT, list);
    Ok(pods.await?.items)
}

fn choose(all: Vec<Process>, pods: &[Pod]) -> io::Result<Option<Process>> {
    let mut found = Ok(None);
    for process in all {
        let (arguments, variables) = (process.arguments(), variables(&process, pods));
        let is_on = |variable: &str, flag: &str| {
            let given = (arguments.iter()).find_map(|one| match one.strip_prefix(flag)? {
                "" => Some("true"),
                rest => rest.strip_prefix('='),
            });
            let set = variables.iter().rfind(|one| one.name == variable);
            let value = set.and_then(|set| set.value.as_deref()).or(given);
            value.is_some_and(|value| value.starts_with(['t', 'T', '1']))
        };
        let has_control_plane = is_on("cp_enable", "--controlplane");
        if is_on("svc_enable", "--services") && !has_control_plane {
            continue;
        }
        let elects = is_on("vip_leaderelection", "--leaderElection");
        found = if is_on("bgp_enable", "--bgp") && !elects {
            Err(io::Error::other("in BGP mode it needs a check instead"))
        } else {
            process.check_signallable().map(|()| Some(process))
        };
        // One that says neither may have its settings in a file, and is only a second choice.
        if has_control_plane {
            break;
        }
    }
    found
}

fn variables<'a>(process: &Process, pods: &'a [Pod]) -> Vec<&'a EnvVar> {
    let own = pods.iter().find(|pod| {
        let uid = (pod.annotations().get(MIRROR)).or(pod.metadata.uid.as_ref());
        uid.is_some_and(|uid| process.is_in_pod(uid))
    });
    let containers =
        (own.and_then(|pod| pod.spec.as_ref()).into_iter()).flat_map(|spec| &spec.containers);
    containers.flat_map(|one| &one.env).flatten().collect()
}
