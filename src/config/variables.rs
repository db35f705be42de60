//! Environment variables that look like drainward's, and that nothing reads.
//!
//! They get a warning and not an error, since a program that started with them must go on
//! starting. A warning never quotes a value, which may be a secret.

use super::{Config, nearest_key};
use crate::base::text::one_line;

const PREFIX: &str = "DRAINWARD_";

/// The variable for a key of the configuration file.
pub fn for_key(key: &str) -> String {
    format!("{PREFIX}{}", key.to_uppercase().replace('-', "_"))
}

/// For each Service, a kubelet sets variables that start with its name, and a Service may well be
/// named `drainward` or `drainward-webhook`.
fn is_from_a_service(name: &str, value: &str) -> bool {
    let is_url = ["tcp://", "udp://", "sctp://"]
        .iter()
        .any(|scheme| value.starts_with(scheme));
    let mut after_port = name.split("_PORT_").skip(1);
    name.ends_with("_SERVICE_HOST")
        || name.contains("_SERVICE_PORT")
        || (name.ends_with("_PORT") && is_url)
        || after_port.any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

/// The names of the variables that a user seems to have set for drainward.
fn meant_for_us() -> impl Iterator<Item = String> {
    std::env::vars_os().filter_map(|(name, value)| {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        let is_ours = name.to_uppercase().replace('-', "_").starts_with(PREFIX)
            && !name.starts_with("DRAINWARD_TEST_")
            && !value.is_empty()
            && !is_from_a_service(&name, &value);
        is_ours.then(|| name.into_owned())
    })
}

/// A warning for each variable that is none of the agent's settings.
pub(super) fn unknown() -> Vec<String> {
    let mut keys = Config::keys();
    keys.push("config".into());
    let unknown = meant_for_us().filter(|name| keys.iter().all(|key| for_key(key) != *name));
    let warning = |name: String| {
        let fix = match nearest_key(name.get(PREFIX.len()..).unwrap_or_default(), &keys) {
            Some(key) => format!("did you mean {}?", for_key(key)),
            None => "the variables are the flags of `drainward run --help`".into(),
        };
        let name = one_line(&name);
        format!("the variable {name} is unknown, and is ignored; {fix}")
    };
    unknown.map(warning).collect()
}

/// Logs a warning for each variable that is set for `command`, which reads none.
pub fn warn_that_none_is_read(command: &str) {
    for name in meant_for_us() {
        let name = one_line(&name);
        tracing::warn!("the variable {name} is ignored; `drainward {command}` takes only flags");
    }
}
