//! What the controller deploys. The image and the pull secret come from its own flags alone.

use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::Api;
use kube::core::ObjectMeta;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::openstack::Infrastructure;
use crate::api::Failure;
use crate::config::{Config, Name};
use crate::controller::management::{Management, is_in_a_pod, with_timeout};
use crate::protocol::holder::{MANAGED_BY, OWNER};
use crate::tools::manifest::{self, IMAGE, daemon_set, policy_objects};

/// A digest of the object as it was applied. The apiserver's defaults hide that otherwise.
const REVISION: &str = "drainward.io/revision";
/// The pull secret's copy in a workload cluster.
const PULL_SECRET: &str = "drainward-agent-pull";

// Not a doc comment, which clap would take for the command's own.
#[derive(clap::Args, Clone)]
pub struct AgentArgs {
    /// The agents' image [default: the controller's own, else localhost/drainward:VERSION]
    #[arg(long, value_name = "REF", value_parser = manifest::image)]
    agent_image: Option<String>,
    /// Pull that image from this repository, with the same tag or digest
    #[arg(long, value_name = "REPOSITORY", value_parser = repository)]
    agent_mirror: Option<String>,
    /// A pull secret in the controller's namespace, which is copied to each protected cluster
    #[arg(long, value_name = "NAME")]
    agent_pull_secret: Option<Name>,
    /// How many Clusters have their agents upgraded at a time
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    pub wave_size: u16,
    /// Deploy nothing: only hook the Machines of labelled Clusters, and report
    #[arg(long, conflicts_with_all = ["agent_image", "agent_mirror", "agent_pull_secret"])]
    hooks_only: bool,
}

/// An image's tag and digest, with the sign before them. A registry's port is neither.
fn tag(image: &str) -> &str {
    let name = image.rsplit('/').next().unwrap_or(image);
    name.find([':', '@']).map_or("", |start| &name[start..])
}

fn repository(text: &str) -> Result<String, &'static str> {
    let fix = "write a repository with no tag, such as registry.example/drainward";
    let is_bare = |text: &String| tag(text).is_empty() && !text.ends_with('/');
    manifest::image(text).ok().filter(is_bare).ok_or(fix)
}

pub struct Agents {
    pub image: String,
    pull_secret: Option<Name>,
    pub policy: Vec<Value>,
}

impl Agents {
    /// `None` with `--hooks-only`.
    pub async fn new(
        options: &AgentArgs,
        management: &Management,
    ) -> Result<Option<Self>, Failure> {
        if options.hooks_only {
            return Ok(None);
        }
        let mut image = match options.agent_image.clone() {
            Some(image) => image,
            None => own_image(management).await?.unwrap_or(IMAGE.into()),
        };
        if let Some(mirror) = &options.agent_mirror {
            image = format!("{mirror}{}", tag(&image));
        }
        Ok(Some(Self {
            image,
            pull_secret: options.agent_pull_secret.clone(),
            policy: policy(),
        }))
    }

    pub fn daemon_set(&self, infrastructure: &Infrastructure, api_port: Option<u16>) -> Value {
        let mut config = Config {
            // The provider's monitor can only connect to the API port.
            gate: true,
            passthrough: infrastructure.is_passthrough,
            ..Config::default()
        };
        config.apiserver.port = api_port.unwrap_or(config.apiserver.port);
        let mut object = daemon_set::render(&config, &self.image);
        let template = &mut object["spec"]["template"];
        template["metadata"]["labels"][MANAGED_BY] = OWNER.into();
        if self.pull_secret.is_some() {
            template["spec"]["imagePullSecrets"] = json!([{"name": PULL_SECRET}]);
        }
        object["spec"]["selector"]["matchLabels"][MANAGED_BY] = OWNER.into();
        // So that a new policy, too, reaches the fleet in waves.
        object["metadata"]["annotations"]["drainward.io/policy"] =
            digest(&json!(self.policy)).into();
        stamped(object)
    }

    /// Read each time, so that a rotation is followed.
    pub async fn pull_secret(&self, management: &Management) -> Result<Option<Value>, String> {
        let Some(name) = &self.pull_secret else {
            return Ok(None);
        };
        let secrets = Api::<Secret>::default_namespaced(management.client.clone());
        let secret = with_timeout(secrets.get(&name.0)).await;
        let secret = secret.map_err(|failure| format!("cannot read the pull secret: {failure}"))?;
        // Every tenant can read the copy, so a mistaken name must not hand out another secret.
        let (kind, key) = ("kubernetes.io/dockerconfigjson", ".dockerconfigjson");
        let config = secret.data.unwrap_or_default().remove(key);
        let config =
            config.ok_or_else(|| format!("the pull secret {name} is not of type {kind}"))?;
        let mut copy = pull_secret_name();
        (copy["type"], copy["data"]) = (kind.into(), json!({key: config}));
        Ok(Some(stamped(copy)))
    }
}

/// From the Pod, and not the Deployment, which in an upgrade already names the next version.
async fn own_image(management: &Management) -> Result<Option<String>, Failure> {
    let host = rustix::system::uname();
    let name = host.nodename().to_string_lossy().parse::<Name>();
    let (Ok(name), true) = (name, is_in_a_pod()) else {
        return Ok(None);
    };
    let pods = Api::<Pod>::default_namespaced(management.client.clone());
    let spec = (with_timeout(pods.get_opt(&name.0)).await?).and_then(|pod| pod.spec);
    let mut containers = spec.into_iter().flat_map(|spec| spec.containers);
    Ok(containers.find_map(|one| one.image.filter(|_| one.name == "controller")))
}

/// The Service policy's objects, in the order in which to apply them.
pub fn policy() -> Vec<Value> {
    policy_objects().into_iter().map(stamped).collect()
}

/// The copy of the pull secret, with nothing in it.
pub fn pull_secret_name() -> Value {
    let metadata = json!({"name": PULL_SECRET, "namespace": "kube-system"});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})
}

pub fn digest(object: &Value) -> String {
    let hash = Sha256::digest(object.to_string());
    let first = (hash.iter().take(8)).fold(0, |sum, byte| sum << 8 | u64::from(*byte));
    format!("{first:016x}")
}

/// Marks an object as the controller's, and gives it its revision.
pub fn stamped(mut object: Value) -> Value {
    object["metadata"]["labels"][MANAGED_BY] = OWNER.into();
    object["metadata"]["annotations"][REVISION] = digest(&object).into();
    object
}

pub fn wanted_revision(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"][REVISION].as_str()
}

pub fn revision_of(metadata: &ObjectMeta) -> Option<&str> {
    Some(metadata.annotations.as_ref()?.get(REVISION)?)
}

pub fn is_ours(metadata: &ObjectMeta) -> bool {
    let owner = metadata.labels.as_ref().and_then(|all| all.get(MANAGED_BY));
    owner.is_some_and(|owner| owner == OWNER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_keeps_the_tag_and_the_digest_and_has_neither() {
        for (image, wanted) in [
            ("a.example:5000/drainward", ""),
            ("a.example:5000/x/drainward:1.0", ":1.0"),
            ("drainward@sha256:ab", "@sha256:ab"),
            ("a.example/drainward:1@sha256:ab", ":1@sha256:ab"),
        ] {
            assert_eq!(tag(image), wanted);
            assert_eq!(repository(image).is_ok(), wanted.is_empty());
        }
    }
}
