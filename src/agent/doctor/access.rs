//! Whether the API accepts the agent's credential, grants the rights it needs, and has its Node.

use std::net::IpAddr;
use std::time::Duration;

use http::StatusCode;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::core::params::{ListParams, PostParams};
use kube::core::{ObjectList, Request};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Check, Problem, hold_checks};
use crate::agent::Parts;
use crate::api::{self, Connection, Failure};
use crate::config::{Config, Name};
use crate::protocol::holder::{AGENT, GUARD, NAME_LABEL};
use crate::protocol::problem::USE_KUBELET_CREDENTIAL;
use crate::protocol::status::Status;
use crate::service::Topic;

const TIMEOUT: Duration = Duration::from_secs(5);
/// A kubelet renews its certificate long before this.
const EXPIRES_SOON: i64 = 7 * 24 * 3600;

/// The findings, and the Pods beside the apiserver if the agent may see them.
pub async fn examine(parts: &Parts, status: &Status) -> (Vec<Problem>, Option<Vec<Pod>>) {
    let config = &parts.config;
    let credential = parts.credentials.objects();
    let notice = status.problems.get(Topic::Credential.name());
    let blocked = |finding| {
        let unknown = |check: Check| {
            (check.unknown("the API cannot be asked", "mend the findings above"))
                .caused_by(Check::Credential)
        };
        (
            vec![finding, unknown(Check::NodeName), unknown(Check::Rights)],
            None,
        )
    };
    if !credential.is_complete() {
        let none = || Topic::Credential.fault("there is none");
        return blocked(notice.cloned().unwrap_or_else(none));
    }
    let targets = parts.object_targets();
    let everything = json!({"verb": "*", "group": "*", "resource": "*"});
    let greet = |mut connection| async {
        match may(&mut connection, &everything).await {
            Err(refusal @ Failure::Status(StatusCode::UNAUTHORIZED, _)) => Ok(Err(refusal)),
            answer => Ok(Ok((answer?, connection))),
        }
    };
    let (is_admin, mut connection) =
        match api::first_answer(targets, &credential, TIMEOUT, greet).await {
            Ok(Ok(greeted)) => greeted,
            Ok(Err(refusal)) => {
                let detail = format!(
                    "the apiserver does not accept it: {}",
                    notice.map_or(refusal.to_string(), |one| one.detail.clone())
                );
                return blocked(Topic::Credential.fault(detail));
            }
            Err(why) => return blocked(Check::Credential.unknown(why, "mend the findings above")),
        };
    let accepted = accepted(notice, credential.client_expiry, is_admin);
    let node = credential.node_name(config);
    let ask = async {
        let (node, kubelet) = (node.as_ref(), credential.kubelet.as_ref());
        let named = node_name(&mut connection, node, kubelet, config).await?;
        let rights = rights(&mut connection, node, config).await?;
        Ok((named, rights, pods(&mut connection, node, config).await))
    };
    let answer = timeout(2 * TIMEOUT, ask).await;
    match answer.unwrap_or(Err(Failure::TimedOut)) {
        Ok((named, rights, pods)) => (vec![accepted, named, rights], pods),
        Err(failure) => blocked(Check::Credential.unknown(failure.to_string(), "try again")),
    }
}

/// The finding on a credential that the apiserver accepts. `expiry` is in seconds since the epoch.
fn accepted(notice: Option<&Problem>, expiry: Option<i64>, is_admin: bool) -> Problem {
    let left = expiry.map(|end| end - jiff::Timestamp::now().as_second());
    match (notice, left) {
        (Some(notice), _) => notice.clone(),
        (_, Some(left @ ..EXPIRES_SOON)) => {
            let left = format!("{} hours", left / 3600);
            let fix = "renew it; for a kubelet's, see why it does not rotate";
            (Check::Credential.warning(format!("its certificate expires in {left}"), fix))
                .measured(&left)
        }
        _ if is_admin => {
            Check::Credential.warning("it may do anything in the cluster", USE_KUBELET_CREDENTIAL)
        }
        _ => Check::Credential.ok("the apiserver accepts it"),
    }
}

async fn may(connection: &mut Connection, attributes: &Value) -> Result<bool, Failure> {
    let review = json!({"spec": {"resourceAttributes": attributes}});
    let request = Request::new("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
    let request = request.create(&PostParams::default(), review.to_string().into_bytes());
    Ok(connection.json::<Value>(request).await?["status"]["allowed"] == true)
}

async fn node_name(
    connection: &mut Connection,
    name: Option<&Name>,
    kubelet: Option<&Name>,
    config: &Config,
) -> Result<Problem, Failure> {
    const CHECK: Check = Check::NodeName;
    let fix = "set --node-name to this member's name in `kubectl get nodes`";
    let Some(name) = name else {
        return Ok(match &config.pod {
            Some(pod) => CHECK.ok(format!("it watches the Pod {pod}, and no Node")),
            None => CHECK.fault("the Node's name is unknown", fix),
        });
    };
    if let Some(kubelet) = kubelet.filter(|kubelet| *kubelet != name) {
        let detail = format!("it watches {name}, with the credential of {kubelet}'s kubelet");
        return Ok(CHECK.fault(detail, "leave out --node-name"));
    }
    let path = format!("/api/v1/nodes/{name}");
    let node = match connection.get::<Node>(&path).await {
        Err(Failure::Status(StatusCode::NOT_FOUND, _)) => {
            return Ok(CHECK.fault(format!("there is no Node named {name}"), fix));
        }
        Err(Failure::Status(StatusCode::FORBIDDEN, _)) => {
            return Ok(CHECK.unknown(
                format!("it may not read the Node {name}"),
                "mend its rights",
            ));
        }
        other => other?,
    };
    let addresses = node
        .status
        .and_then(|status| status.addresses)
        .unwrap_or_default();
    let addresses: Vec<IpAddr> = (addresses.iter())
        .filter_map(|one| one.address.parse().ok())
        .collect();
    let own = if_addrs::get_if_addrs()?;
    let is_here = own.iter().any(|own| addresses.contains(&own.ip()));
    Ok(if is_here || addresses.is_empty() || config.pod.is_some() {
        CHECK.ok(format!("it watches the Node {name}"))
    } else {
        let detail = format!("the Node {name} is at {addresses:?}, which is not this host");
        CHECK.fault(
            detail,
            &format!("{fix}, and run the agent in the host's network"),
        )
    })
}

async fn rights(
    connection: &mut Connection,
    node: Option<&Name>,
    config: &Config,
) -> Result<Problem, Failure> {
    let mut needed = Vec::new();
    let mut need = |verbs: &[&str], resource: &str, namespace: &str, name: &str| {
        let one = |verb| json!({"verb": verb, "resource": resource, "namespace": namespace, "name": name});
        needed.extend(verbs.iter().map(one));
    };
    if let Some(node) = node {
        need(&["list", "watch", "patch"], "nodes", "", &node.0);
        need(&["create"], "events", "default", "");
    }
    if let Some(pod) = &config.pod {
        need(&["list", "watch"], "pods", &pod.namespace.0, &pod.name.0);
    } else if config.peer.is_empty() && config.min_peers > 0 {
        need(&["get"], "endpoints", "default", "kubernetes");
    }
    let mut missing = Vec::new();
    for mut right in needed {
        // The Node authorizer allows a list or watch only with a selector for the kubelet's own Node.
        let name = right["name"].as_str().unwrap_or_default().to_owned();
        if right["verb"] == "list" || right["verb"] == "watch" {
            right["fieldSelector"] = json!({"rawSelector": format!("metadata.name={name}")});
        }
        if !may(connection, &right).await? {
            let words =
                ["verb", "resource", "name"].map(|key| right[key].as_str().unwrap_or_default());
            missing.push(words.join(" ").trim_end().to_owned());
        }
    }
    Ok(if missing.is_empty() {
        Check::Rights.ok("it has all that it needs")
    } else {
        let detail = format!("it may not: {}", missing.join(", "));
        Check::Rights.fault(
            detail,
            "grant these, or use the kubelet's credential, which has them",
        )
    })
}

/// The apiserver's Pod and the guards. Listing all of the Node's Pods would take megabytes.
async fn pods(
    connection: &mut Connection,
    node: Option<&Name>,
    config: &Config,
) -> Option<Vec<Pod>> {
    if let Some(pod) = &config.pod {
        let path = format!("/api/v1/namespaces/{}/pods", pod.namespace);
        let own = ListParams::default().fields(&format!("metadata.name={}", pod.name));
        return list(connection, &path, &own).await.ok();
    }
    let node = node?;
    // A kubelet names a static Pod after its Node.
    let fields = format!("spec.nodeName={node},metadata.name=kube-apiserver-{node}");
    let apiserver = ListParams::default().fields(&fields);
    let system = "/api/v1/namespaces/kube-system/pods";
    let mut pods = list(connection, system, &apiserver).await.ok()?;
    pods.extend(
        labelled(connection, node, &format!("{GUARD},{AGENT}"))
            .await
            .ok()?,
    );
    Some(pods)
}

pub async fn guards(connection: &mut Connection, node: &Name) -> Result<Vec<Pod>, Failure> {
    labelled(connection, node, GUARD).await
}

async fn labelled(
    connection: &mut Connection,
    node: &Name,
    names: &str,
) -> Result<Vec<Pod>, Failure> {
    // From the apiserver's cache, since etcd would have to read every Pod.
    let ours = (ListParams::default().match_any())
        .fields(&format!("spec.nodeName={node}"))
        .labels(&format!("{NAME_LABEL} in ({names})"));
    list(connection, "/api/v1/pods", &ours).await
}

async fn list(
    connection: &mut Connection,
    path: &str,
    which: &ListParams,
) -> Result<Vec<Pod>, Failure> {
    let list: ObjectList<Pod> = connection.json(Request::new(path).list(which)).await?;
    Ok(list.items)
}

/// `None` if that cannot be found out.
pub async fn guard_runs(parts: &Parts) -> Option<bool> {
    let credential = parts.credentials.objects();
    let node = &credential.node_name(&parts.config)?;
    let ask = |mut connection| async move { guards(&mut connection, node).await };
    let guards = api::first_answer(parts.object_targets(), &credential, TIMEOUT, ask);
    Some(guards.await.ok()?.iter().any(hold_checks::is_running_guard))
}
