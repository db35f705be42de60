//! Load balancers as a cloud offers them: one address, a TCP monitor on the API port, and members
//! that are added and removed while it runs.
//!
//! ```ignore
//! let lab = Lab::builder().members(3).endpoint(VIP).start();
//! let balancer = Provider::Ovn.start(Timing::FAST);
//! for member in &lab.members {
//!     balancer.add(&member.name, &member.host);
//! }
//! balancer.wait_pool(&["cp1", "cp2", "cp3"]);
//! ```

mod amphora;
mod haproxy;
mod ovn;

use std::env;
use std::path::PathBuf;

use super::{Host, Timing, WAIT_LIMIT, wait_for};

/// It listens on [`super::VIP`], which every host can dial. A lab has room for one.
pub trait LoadBalancer: Sync {
    /// Returns when the balancer's API has accepted and applied the change.
    fn add(&self, name: &str, host: &Host);

    fn remove(&self, name: &str);

    /// The members that the balancer itself lists as up.
    fn pool(&self) -> Vec<String>;

    /// Applies the configuration again, as a change to an unrelated setting does.
    fn reload(&self);

    fn has_in_pool(&self, name: &str) -> bool {
        self.pool().iter().any(|member| member == name)
    }

    /// Waits until the pool has exactly these members.
    fn wait_pool(&self, names: &[&str]) {
        wait_for(format!("the pool to be {names:?}"), 3 * WAIT_LIMIT, || {
            let pool = self.pool();
            let all_named = pool.iter().all(|name| names.contains(&name.as_str()));
            (all_named && pool.len() == names.len()).then_some(())
        });
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Haproxy,
    Amphora,
    Ovn,
}

impl Provider {
    /// Starts a balancer with no members. Octavia and OVN count `timing` in whole seconds.
    pub fn start(self, timing: Timing) -> Box<dyn LoadBalancer> {
        match self {
            Self::Haproxy => Box::new(haproxy::Haproxy::start(timing)),
            Self::Amphora => Box::new(amphora::Amphora::start(timing)),
            Self::Ovn => Box::new(ovn::Ovn::start(timing)),
        }
    }

    /// Whether members see the clients' own addresses.
    pub fn is_passthrough(self) -> bool {
        self == Self::Ovn
    }
}

/// The folder into which `scripts/lib/balancers.sh` has installed a balancer.
#[track_caller]
fn installation(variable: &str) -> PathBuf {
    let folder = env::var_os(variable);
    let folder = folder.unwrap_or_else(|| panic!("{variable} is not set; use scripts/test"));
    folder.into()
}
