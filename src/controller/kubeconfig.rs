//! A workload cluster's address and credential, from its `NAME-kubeconfig` Secret.
//!
//! Whoever can write that Secret must not get to run a program here, or to have the
//! controller's own token sent to a server of their choice.

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::config::Kubeconfig;

use super::management::{Management, with_timeout};
use crate::api::{Credential, Target, parse_kubeconfig};

#[derive(Clone)]
pub struct WorkloadAccess {
    pub target: Target,
    pub credential: Credential,
}

pub async fn read(
    management: &Management,
    namespace: &str,
    cluster: &str,
) -> Result<WorkloadAccess, String> {
    if cluster.is_empty() {
        return Err("the Machine's spec.clusterName is not a name".into());
    }
    let name = format!("{cluster}-kubeconfig");
    let origin = format!("Secret {namespace}/{name}");
    let secrets = Api::<Secret>::namespaced(management.client.clone(), namespace);
    let secret = with_timeout(secrets.get(&name)).await;
    let secret = secret.map_err(|failure| format!("cannot read {origin}: {failure}"))?;
    let value = secret.data.unwrap_or_default().remove("value");
    let value = value.ok_or_else(|| format!("{origin} lacks the key `value`"))?;
    let config = parse_kubeconfig(&origin, &value.0)?;
    if let Some(field) = refused_field(&config) {
        return Err(format!(
            "{origin} is refused, since it has `{field}`; it may name no program, file or proxy, \
             so give it a CA, and a client certificate or token, inline"
        ));
    }
    let credential = Credential::from_parsed(&origin, &config)
        // That flag is the agent's.
        .map_err(|problem| problem.replace(", or set --ca-cert", ""))?;
    let target = credential.remote();
    let target = target.ok_or_else(|| format!("{origin} names no server"))?;
    Ok(WorkloadAccess { target, credential })
}

/// Looks at every entry, so that it does not matter which one is current.
fn refused_field(config: &Kubeconfig) -> Option<&'static str> {
    let given = |field: &Option<String>| field.as_ref().is_some_and(|text| !text.is_empty());
    let clusters = config.clusters.iter().flat_map(|named| &named.cluster);
    let clusters = clusters.flat_map(|cluster| {
        let unverified = cluster.insecure_skip_tls_verify == Some(true);
        let names_file = given(&cluster.certificate_authority);
        [
            ("certificate-authority", names_file),
            ("insecure-skip-tls-verify", unverified),
            ("proxy-url", given(&cluster.proxy_url)),
        ]
    });
    let users = config.auth_infos.iter().flat_map(|named| &named.auth_info);
    let users = users.flat_map(|user| {
        [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", given(&user.token_file)),
            ("client-certificate", given(&user.client_certificate)),
            ("client-key", given(&user.client_key)),
        ]
    });
    (clusters.chain(users)).find_map(|(field, is_there)| is_there.then_some(field))
}
