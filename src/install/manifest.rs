//! Reads the apiserver's manifest, puts the patch into it, and takes it out again.
//!
//! Unlike kubeadm's strategic merge, this keeps the `args` that others have added.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use serde_json::{Value, json};

use super::host::APISERVER;
use crate::base::kernel::process::{WATCH_GRACE_FLAG, flag};
use crate::base::text::{duration, one_line};
use crate::config::yaml;

pub const DELAY_FLAG: &str = "--shutdown-delay-duration";
const OUR_FLAGS: [&str; 2] = [WATCH_GRACE_FLAG, DELAY_FLAG];
const GRACE: &str = "terminationGracePeriodSeconds";
/// Of the volume and its mount.
const NAME: &str = "drainward";

/// The one object in a YAML file.
pub fn parse_yaml(path: &str, text: &str) -> Result<Value, String> {
    let problem = match yaml::documents::<Value>(text).as_deref() {
        Ok([only]) if only.is_object() => return Ok(only.clone()),
        Ok(_) => "it is not one YAML object".into(),
        Err(error) => one_line(&error.to_string()),
    };
    Err(format!("cannot use {path}: {problem}; repair it first"))
}

pub fn to_yaml(value: &Value) -> Result<String, String> {
    serde_saphyr::to_string(value).map_err(|error| format!("cannot write YAML: {error}"))
}

pub fn strings(list: &Value) -> Vec<String> {
    let texts = items(list).iter().filter_map(Value::as_str);
    texts.map(Into::into).collect()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Sets a field of an object, or removes it if the value is null or empty.
fn set(object: &mut Value, key: &str, value: Value) {
    let is_empty = value.is_null() || value == json!([]) || value == json!({});
    match object.as_object_mut() {
        Some(fields) if is_empty => drop(fields.remove(key)),
        Some(fields) => drop(fields.insert(key.into(), value)),
        None if is_empty => {}
        None => *object = json!({key: value}),
    }
}

/// Replaces our entries of a list by those in `source`. Each keeps its place, so that a patched
/// manifest stays as it is.
fn merge(object: &mut Value, key: &str, source: &Value, is_ours: fn(&Value) -> bool) {
    let mut ours = items(source).iter().filter(|entry| is_ours(entry));
    let mut merged = Vec::new();
    for entry in items(&object[key]) {
        merged.extend(if is_ours(entry) {
            ours.next()
        } else {
            Some(entry)
        });
    }
    merged.extend(ours);
    set(object, key, json!(merged));
}

/// Writes each of our flags as one word, since it may have been given as two.
fn joined(arguments: &Value) -> Value {
    let mut words = items(arguments).iter();
    std::iter::from_fn(|| {
        let word = words.next()?;
        match word.as_str().filter(|word| OUR_FLAGS.contains(word)) {
            Some(name) => Some(json!(format!("{name}={}", words.next()?.as_str()?))),
            None => Some(word.clone()),
        }
    })
    .collect()
}

fn is_our_flag(word: &Value) -> bool {
    let name = word.as_str().and_then(|word| word.split('=').next());
    name.is_some_and(|name| OUR_FLAGS.contains(&name))
}

#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    pod: Value,
    /// The apiserver's place among the containers.
    index: usize,
}

impl Manifest {
    /// Also reads the patch, which has the same shape.
    pub fn parse(text: &str) -> Result<Self, String> {
        let pod = parse_yaml(APISERVER, text)?;
        let mut containers = items(&pod["spec"]["containers"]).iter();
        match containers.position(|container| container["name"] == "kube-apiserver") {
            Some(index) => Ok(Self { pod, index }),
            None => Err(format!(
                "{APISERVER} has no container named kube-apiserver, so it is not kubeadm's; \
                 see docs/install.md#other-distributions"
            )),
        }
    }

    pub fn text(&self) -> Result<String, String> {
        to_yaml(&self.pod)
    }

    fn container(&self) -> &Value {
        &self.pod["spec"]["containers"][self.index]
    }

    fn container_mut(&mut self) -> &mut Value {
        &mut self.pod["spec"]["containers"][self.index]
    }

    fn arguments(&self) -> Vec<String> {
        ["command", "args"]
            .map(|key| strings(&self.container()[key]))
            .concat()
    }

    fn ip(&self, name: &str) -> Option<IpAddr> {
        let ip: IpAddr = flag(&self.arguments(), name)?.parse().ok()?;
        (!ip.is_unspecified()).then_some(ip)
    }

    /// Where this host reaches the apiserver.
    pub fn address(&self) -> SocketAddr {
        let port = flag(&self.arguments(), "--secure-port").and_then(|port| port.parse().ok());
        let ip = (self.ip("--bind-address")).unwrap_or(Ipv4Addr::LOCALHOST.into());
        SocketAddr::new(ip, port.unwrap_or(6443))
    }

    pub fn advertised(&self) -> Option<IpAddr> {
        self.ip("--advertise-address")
    }

    pub fn runs_as_root(&self) -> bool {
        let user = |object: &Value| object["securityContext"]["runAsUser"].as_u64();
        let user = user(self.container()).or(user(&self.pod["spec"]));
        user.is_none_or(|user| user == 0)
    }

    /// Whether its image's tag shows Kubernetes 1.30 or later, which the Service policy needs.
    pub fn takes_policies(&self) -> bool {
        let tag = self.container()["image"]
            .as_str()
            .and_then(|image| image.split(":v1.").nth(1));
        tag.and_then(|tag| tag.split('.').next()?.parse().ok()) >= Some(30)
    }

    pub fn is_patched(&self) -> bool {
        (items(&self.pod["spec"]["volumes"]).iter()).any(|volume| volume["name"] == NAME)
    }

    /// The shutdown delay that the operator has given it.
    pub fn own_delay(&self) -> Option<Duration> {
        let arguments = if self.is_patched() {
            strings(&self.container()["command"])
        } else {
            self.arguments()
        };
        duration(flag(&arguments, DELAY_FLAG)?)
    }

    /// Whether a process with these arguments has this manifest's shutdown flags.
    pub fn is_run_by(&self, arguments: &[String]) -> bool {
        let own = self.arguments();
        (OUR_FLAGS.iter()).all(|name| flag(arguments, name) == flag(&own, name))
    }

    fn hook(&self) -> &Value {
        &self.container()["lifecycle"]["preStop"]
    }

    fn has_foreign_hook(&self) -> bool {
        let command = strings(&self.hook()["exec"]["command"]);
        let is_ours = matches!(&command[..], [program, verb, ..] if program.ends_with("/drainward") && verb == "prestop");
        !self.hook().is_null() && !is_ours
    }

    fn set_hook(&mut self, hook: Value) {
        let mut lifecycle = self.container()["lifecycle"].clone();
        set(&mut lifecycle, "preStop", hook);
        set(self.container_mut(), "lifecycle", lifecycle);
    }

    pub fn without_hook(mut self) -> Self {
        self.set_hook(Value::Null);
        self
    }

    /// Makes all that the patch covers as it is in `source`.
    fn with_parts_of(mut self, source: &Self) -> Self {
        let is_named = |entry: &Value| entry["name"] == NAME;
        let (spec, wanted) = (&mut self.pod["spec"], &source.pod["spec"]);
        set(spec, GRACE, wanted[GRACE].clone());
        merge(spec, "volumes", &wanted["volumes"], is_named);
        let (container, wanted) = (self.container_mut(), source.container());
        merge(container, "volumeMounts", &wanted["volumeMounts"], is_named);
        set(container, "args", joined(&container["args"]));
        merge(container, "args", &joined(&wanted["args"]), is_our_flag);
        if !self.has_foreign_hook() {
            self.set_hook(source.hook().clone());
        }
        self
    }

    pub fn patched(&self, patch: &Self) -> Result<Self, String> {
        if self.has_foreign_hook() && !patch.hook().is_null() {
            return Err(format!(
                "{APISERVER} has a preStop hook that is not drainward's, and a container can have \
                 only one; remove it, and run this again"
            ));
        }
        Ok(self.clone().with_parts_of(patch))
    }

    /// The text with no patch. That is `original` itself, if nothing else has changed since.
    pub fn unpatched(&self, original: Option<&str>) -> Result<String, String> {
        let before = original.and_then(|text| Some((text, Self::parse(text).ok()?)));
        let Some((text, before)) = before else {
            let bare = Self::parse("spec: {containers: [{name: kube-apiserver}]}")?;
            return self.clone().with_parts_of(&bare).text();
        };
        let undone = self.clone().with_parts_of(&before);
        // Patching drops empty lists and joins flags, which is no change.
        if undone == before.clone().with_parts_of(&before) {
            return Ok(text.into());
        }
        undone.text()
    }
}
