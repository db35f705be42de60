//! Lets the program serve as `kubectl drainward`.

use std::ffi::OsString;
use std::path::Path;

use crate::install::PLUGIN;

/// The program's arguments. As kubectl's plugin, its command is `cluster` unless one is given.
pub fn arguments() -> Vec<OsString> {
    let mut all: Vec<_> = std::env::args_os().collect();
    let is_plugin = (all.first()).is_some_and(|program| Path::new(program).ends_with(PLUGIN));
    let lacks_command = all.get(1).is_none_or(|first| {
        first.as_encoded_bytes().starts_with(b"-") && first != "--version" && first != "-V"
    });
    if is_plugin && lacks_command {
        all.insert(1, "cluster".into());
    }
    all
}
