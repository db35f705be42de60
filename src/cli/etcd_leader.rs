//! Moves etcd's leader off a member that is to be stopped, and tells the operator how that went.

use std::path::Path;

use crate::base::runtime;
use crate::base::terminal::complain;
use crate::{client, etcd};

/// A failure does not fail the drain, since etcd survives the loss of its leader.
pub fn move_away(folder: &Path) {
    let Some(status) = client::status(folder).ok().filter(|status| !status.shadow) else {
        return;
    };
    let moved = runtime::run(etcd::leader::move_away(&status.peers.unwrap_or_default()));
    match moved.unwrap_or_else(|error| Err(error.to_string())) {
        Ok(None) => {}
        Ok(Some(name)) => complain(&format!("moved etcd's leader to {name}")),
        Err(why) => complain(&format!(
            "warning: this member's etcd is the leader, and that cannot be moved: {why}. Removing \
             it can fail writes on every member, so run this as root on the host, or use \
             `etcdctl move-leader ID`"
        )),
    }
}
