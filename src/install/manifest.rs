//! Reads the apiserver's manifest, puts drainward's additions into it, and takes them out again.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use serde_json::{Value, json};

use super::edit::edit;
use super::host::APISERVER;
use crate::base::kernel::process::{DELAY_FLAG, WATCH_GRACE_FLAG, bind_address, flag};
use crate::base::text::{duration, one_line};
use crate::config::yaml;
use crate::tools::manifest::additions::{ADDED, Additions, GRACE, Hook, VOLUME, flag_word};

const OUR_FLAGS: [&str; 2] = [WATCH_GRACE_FLAG, DELAY_FLAG];

/// The one object in a YAML file.
pub fn parse_yaml(path: &str, text: &str) -> Result<Value, String> {
    let problem = match yaml::documents::<Value>(text).as_deref() {
        Ok([only]) if only.is_object() => return Ok(only.clone()),
        Ok(_) => "it is not one YAML object".into(),
        Err(error) => one_line(&error.to_string()),
    };
    Err(format!("cannot use {path}: {problem}; repair it first"))
}

pub fn strings(list: &Value) -> Vec<String> {
    let texts = items(list).iter().filter_map(Value::as_str);
    texts.map(Into::into).collect()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || *value == json!([]) || *value == json!({})
}

/// Changes a field of an object. One that the change empties is removed.
fn change(object: &mut Value, key: &str, how: impl FnOnce(&mut Value)) {
    let mut field = object[key].clone();
    how(&mut field);
    match object.as_object_mut() {
        Some(fields) if fields.get(key).unwrap_or(&Value::Null) == &field => {}
        Some(fields) if is_empty(&field) => drop(fields.remove(key)),
        Some(fields) => drop(fields.insert(key.into(), field)),
        None if is_empty(&field) => {}
        None => *object = json!({key: field}),
    }
}

fn set(object: &mut Value, key: &str, value: Value) {
    change(object, key, |field| *field = value);
}

fn push(object: &mut Value, key: &str, entry: Value) {
    change(object, key, |list| {
        *list = json!([items(list), &[entry]].concat());
    });
}

fn remove_last(object: &mut Value, key: &str, is_it: impl Fn(&Value) -> bool) -> Option<()> {
    let mut list = items(&object[key]).to_vec();
    list.remove(list.iter().rposition(is_it)?);
    set(object, key, list.into());
    Some(())
}

/// Without its empty fields, which mean nothing.
fn pruned(value: &Value) -> Value {
    match value {
        Value::Object(fields) => (fields.iter())
            .map(|(key, field)| (key, pruned(field)))
            .filter(|(_, field)| !is_empty(field))
            .collect(),
        Value::Array(items) => items.iter().map(pruned).collect(),
        other => other.clone(),
    }
}

fn is_our_volume(entry: &Value) -> bool {
    entry["name"] == VOLUME
}

#[derive(Clone, Debug)]
pub struct Manifest {
    text: String,
    pod: Value,
    /// The apiserver's place among the containers.
    index: usize,
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Self, String> {
        let pod = parse_yaml(APISERVER, text)?;
        let mut containers = items(&pod["spec"]["containers"]).iter();
        match containers.position(|container| container["name"] == "kube-apiserver") {
            Some(index) => Ok(Self {
                text: text.into(),
                pod,
                index,
            }),
            None => Err(format!(
                "{APISERVER} has no container named kube-apiserver, so it is not kubeadm's; \
                 see docs/install.md#other-distributions"
            )),
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn pod(&self) -> &Value {
        &self.pod
    }

    fn container(&self) -> &Value {
        &self.pod["spec"]["containers"][self.index]
    }

    fn container_mut(&mut self) -> &mut Value {
        &mut self.pod["spec"]["containers"][self.index]
    }

    pub fn arguments(&self) -> Vec<String> {
        ["command", "args"]
            .map(|key| strings(&self.container()[key]))
            .concat()
    }

    /// Where this host reaches the apiserver.
    pub fn address(&self) -> SocketAddr {
        match bind_address(&self.arguments()) {
            any if any.ip().is_unspecified() => (Ipv4Addr::LOCALHOST, any.port()).into(),
            one => one,
        }
    }

    pub fn advertised(&self) -> Option<IpAddr> {
        let ip: IpAddr = flag(&self.arguments(), "--advertise-address")?
            .parse()
            .ok()?;
        (!ip.is_unspecified()).then_some(ip)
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

    fn record(&self) -> Option<&str> {
        self.pod["metadata"]["annotations"][ADDED].as_str()
    }

    pub fn is_patched(&self) -> bool {
        self.record().is_some()
            || items(&self.pod["spec"]["volumes"])
                .iter()
                .any(is_our_volume)
    }

    /// What is in force for one of the shutdown flags.
    pub fn value(&self, name: &str) -> Option<Duration> {
        duration(flag(&self.arguments(), name)?)
    }

    /// What the operator has given one of the shutdown flags.
    pub fn own_value(&self, name: &str) -> Option<Duration> {
        self.without_ours().value(name)
    }

    /// Whether a process with these arguments has this manifest's shutdown flags.
    pub fn is_run_by(&self, arguments: &[String]) -> bool {
        let own = self.arguments();
        (OUR_FLAGS.iter()).all(|name| flag(arguments, name) == flag(&own, name))
    }

    fn pre_stop(&self) -> &Value {
        &self.container()["lifecycle"]["preStop"]
    }

    fn has_our_hook(&self) -> bool {
        let command = strings(&self.pre_stop()["exec"]["command"]);
        matches!(&command[..], [program, verb, ..] if program.ends_with("/drainward") && verb == "prestop")
    }

    fn set_hook(&mut self, hook: Value) {
        change(self.container_mut(), "lifecycle", |all| {
            set(all, "preStop", hook);
        });
    }

    fn set_record(&mut self, record: Value) {
        change(&mut self.pod, "metadata", |metadata| {
            change(metadata, "annotations", |all| set(all, ADDED, record));
        });
    }

    /// What it has of all that drainward may add, whoever added it.
    pub fn additions(&self) -> Additions {
        let ours = |list: &Value| items(list).iter().find(|one| is_our_volume(one)).cloned();
        let hook = || {
            Some(Hook {
                grace: self.pod["spec"][GRACE].as_u64()?,
                pre_stop: self.has_our_hook().then(|| self.pre_stop().clone())?,
                mount: ours(&self.container()["volumeMounts"])?,
                volume: ours(&self.pod["spec"]["volumes"])?,
            })
        };
        let flags = OUR_FLAGS
            .into_iter()
            .filter_map(|name| Some((name, self.value(name)?)));
        Additions {
            flags: flags.collect(),
            hook: hook(),
        }
    }

    /// The settings that are ours. One that the operator has changed since is the operator's.
    fn added(&self) -> Vec<String> {
        if let Some(record) = self.record() {
            return record.split(' ').map(Into::into).collect();
        }
        // The strategic patch keeps no record, and has its flags in `args`.
        let mut added = strings(&self.container()["args"]);
        added.retain(|word| {
            word.split_once('=')
                .is_some_and(|(name, _)| OUR_FLAGS.contains(&name))
        });
        added.push(format!("{GRACE}={}", self.pod["spec"][GRACE]));
        added.retain(|_| self.is_patched());
        added
    }

    /// Only its `pod` changes.
    fn without_ours(&self) -> Self {
        let mut bare = self.clone();
        for word in self.added() {
            let mut remove = |key| remove_last(bare.container_mut(), key, |one| *one == word);
            let _ = remove("args").or_else(|| remove("command"));
            if word == format!("{GRACE}={}", self.pod["spec"][GRACE]) {
                set(&mut bare.pod["spec"], GRACE, Value::Null);
            }
        }
        if self.has_our_hook() {
            bare.set_hook(Value::Null);
        }
        remove_last(bare.container_mut(), "volumeMounts", is_our_volume);
        remove_last(&mut bare.pod["spec"], "volumes", is_our_volume);
        bare.set_record(Value::Null);
        bare
    }

    /// The text with these additions, or `None` if it has their effect already. A longer setting of
    /// the operator's stays in force.
    pub fn patched(&self, additions: &Additions) -> Result<Option<String>, String> {
        let (mut new, mut added) = (self.without_ours(), Vec::new());
        for one @ (name, least) in &additions.flags {
            if new.value(name).is_none_or(|own| own < *least) {
                // The last of a flag counts, and `command` alone would replace the image's own.
                let is_in_args = flag(&strings(&new.container()["args"]), name).is_some()
                    || items(&new.container()["command"]).is_empty();
                let list = if is_in_args { "args" } else { "command" };
                push(new.container_mut(), list, flag_word(one).into());
                added.push(flag_word(one));
            }
        }
        if let Some(hook) = &additions.hook {
            if !new.pre_stop().is_null() {
                return Err(format!(
                    "{APISERVER} has a preStop hook that is not drainward's, and a container can \
                     have only one; remove it, and run this again"
                ));
            }
            new.set_hook(hook.pre_stop.clone());
            push(new.container_mut(), "volumeMounts", hook.mount.clone());
            push(&mut new.pod["spec"], "volumes", hook.volume.clone());
            if new.pod["spec"][GRACE]
                .as_u64()
                .is_none_or(|own| own < hook.grace)
            {
                set(&mut new.pod["spec"], GRACE, hook.grace.into());
                added.push(format!("{GRACE}={}", hook.grace));
            }
        }
        new.set_record(added.join(" ").into());
        (new.additions() != self.additions())
            .then(|| self.meaning(&new))
            .transpose()
    }

    /// Version 0.2.0 wrote the whole file anew, with no record and no comments, and none has come since.
    fn was_written_anew(&self) -> bool {
        self.is_patched() && self.record().is_none() && !self.text.contains('#')
    }

    /// The operator's own text, if this one has lost it.
    pub fn with_original_layout(&self, original: Option<&str>) -> Result<Self, String> {
        if self.was_written_anew() {
            Self::parse(&self.unpatched(original)?)
        } else {
            Ok(self.clone())
        }
    }

    /// The text with no additions. `original` is the one that they were made to.
    pub fn unpatched(&self, original: Option<&str>) -> Result<String, String> {
        let mut bare = self.without_ours();
        let Some(original) = original.and_then(|text| Self::parse(text).ok()) else {
            return self.meaning(&bare);
        };
        // Ours may have taken the place of these.
        if bare.pod["spec"][GRACE].is_null() {
            set(
                &mut bare.pod["spec"],
                GRACE,
                original.pod["spec"][GRACE].clone(),
            );
        }
        let (own_args, has_record) = (
            strings(&original.container()["args"]),
            self.record().is_some(),
        );
        for name in OUR_FLAGS.iter().filter(|_| !has_record) {
            if let Some(value) = flag(&own_args, name) {
                push(
                    bare.container_mut(),
                    "args",
                    format!("{name}={value}").into(),
                );
            }
        }
        // Only the original has an empty list that we filled, or the comments that 0.2.0 dropped.
        let is_untouched =
            self.was_written_anew() || original.meaning(self).is_ok_and(|text| text == self.text);
        if is_untouched && pruned(&bare.pod) == pruned(&original.pod) {
            return Ok(original.text);
        }
        self.meaning(&bare)
    }

    /// This text, edited to mean the other's `pod`.
    fn meaning(&self, other: &Self) -> Result<String, String> {
        edit(&self.text, &other.pod).ok_or_else(|| {
            format!(
                "cannot edit {APISERVER} without changing lines that are not drainward's; write \
                 out its YAML anchors and aliases, and run this again"
            )
        })
    }
}
