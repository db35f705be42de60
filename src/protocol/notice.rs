//! Which notices merely follow from another. People are shown only the cause.

use std::collections::BTreeMap;

/// In the `readiness` notice, while the apiserver is down or failing.
pub const NOT_READY: &str = "is not ready";
const NO_CREDENTIAL: &str = "there is no credential yet";

/// Whether a topic is that of a task which makes requests to the API.
pub fn needs_the_api(topic: &str) -> bool {
    ["node", "pod", "peers", "events", "annotations"].contains(&topic)
}

/// The topic of the notice that explains this one. `all` has each topic's text.
pub fn cause(all: &BTreeMap<String, String>, topic: &str) -> Option<&'static str> {
    let text = all.get(topic).filter(|_| needs_the_api(topic))?;
    let is_down = (all.get("readiness")).is_some_and(|text| text.contains(NOT_READY));
    if text.contains(NO_CREDENTIAL) {
        all.contains_key("credential").then_some("credential")
    } else {
        // The others, such as a missing Node, are not failed requests.
        (is_down && text.starts_with("cannot ")).then_some("readiness")
    }
}
