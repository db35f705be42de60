//! The table of timers. Each is a countdown: with no absolute time, the decision has few enough
//! states for the model to visit them all.

use std::time::Duration;

/// The member's own timers. Each peer and each path has a table of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Timer {
    /// /readyz keeps failing. At the end, the member is unready.
    Errors,
    /// /readyz keeps answering 401 or 403. At the end, the member counts as ready.
    Forbidden,
    /// The peers are being asked. At the end, those that have not answered count as unknown.
    Round,
    /// No other member can serve. At the end, this withdrawn member returns.
    Rescue,
    /// The member returned because the endpoint stopped answering. It stays until the end.
    Outage,
    /// The Endpoints lack this ready member. At the end, they are no list of members.
    SelfUnlisted,
    /// A stop waits for the floating address to move. At the end, the drain is stuck.
    AddressMove,
    /// kube-vip was signalled. It is not signalled again before the end.
    KubeVip,
    /// Connections cannot be counted. At the end, none is waited for.
    Uncounted,
    /// The member has left the Service. Until the end, some kube-proxy may not know.
    ServiceMargin,
    /// The apiserver was restarted. Until the end, a kubelet remembers that.
    KubeletMemory,
    /// The apiserver was restarted. Until the end, a kubelet would delay another restart.
    BackOff,
    /// The apiserver was signalled and is not stopping. At the end, its connections are reset.
    Signal,
    /// The apiserver could not be inspected. Until the end, a probe may show that it has crashed.
    Missing,
    /// The leaders are being moved. At the end, no hold waits for that.
    Elections,
    /// A joining member has no credential to find its peers with. At the end, it presumes none.
    Bootstrap,
    /// Idle connections are being reset. At the end, busy ones are too.
    BusyConnections,
    /// The stopping apiserver has closed its port. At the end, its streams are reset.
    LastRequests,
    /// The peers' apiservers were verified. Until the end, that result is believed.
    WellPeers,
    /// This member is sick and the others are well. At the end, they may be given its clients.
    OthersWell,
    /// The sick member has left the Service. At the end, Pods' connections are shed too.
    SickUnlisted,
    /// A member has shed its clients. None does so again before the end.
    Cooldown,
    /// This member has shed its clients. Until the end, it tells its peers so.
    ShedNews,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PeerTimer {
    /// The peer answered. At the end, that answer is forgotten.
    Answer,
    /// Its answer is unchanged. At the end, it has lasted long enough to judge the peer by.
    Conclusion,
    /// The Endpoints lack it. After the end, it is no member any more.
    Delisted,
    /// It said that it has withdrawn. Until the end, it is kept out of the Service.
    Unlist,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PathTimer {
    /// The source checked, or with no monitor, brought a connection. At the end, it has stopped.
    Active,
    /// The source was seen. At the end, its row is dropped.
    Forget,
    /// It asked the agent. Until the end, it may turn out to be a monitor.
    Asked,
    /// The peers know it as a monitor. By the end, its checks here should have shown that too.
    Learning,
    /// The peers know it, and it has turned up here. Until the end, a drain waits to learn more.
    Expected,
    /// Something showed that it has the member. Blocks `assumed`, but not `seen`.
    InPool,
    /// It brought a client, or `--quiet-time` runs. Blocks both `assumed` and `seen`.
    Clients,
    /// It brought a client. One that comes after the end shows that they are sparse.
    Flow,
    /// Its last check said that the member is up. Blocks both `assumed` and `seen`.
    SaysUp,
    /// It may be a prober. After the end, its connections no longer count as a balancer's.
    Doubt,
    /// It seems to have let go. Until the end, a client that a pulse refused may still try again.
    Retries,
    /// Its checks are failing. If it still has the member at the end, it ignores them.
    Overdue,
    /// A trial told nothing. The next one waits until the end.
    Trial,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TableTimer {
    /// The agent is new, or a balancer is. Until the end, some checks may be yet to come.
    Watch,
    /// New connections are being watched. Until the end, any checker may bring clients.
    Look,
    /// The API port was closed, or is about to be. Until the end, a client may have few tries left,
    /// or come by a new path.
    ClosedPort,
    /// A host that is no checker and no balancer made a new connection.
    Strangers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CanaryTimer {
    /// At the end, the next canaries are sent.
    Pause,
    /// A withdrawal or a release waits for the present batch, until the end at most.
    Awaited,
}

/// A timer is stopped, running, or has run out. One that has run out stays so until it is stopped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Timers<K>(Vec<(K, Duration)>);

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: Copy + Ord> Timers<K> {
    /// The entries are sorted, so that equal tables compare equal.
    fn find(&self, timer: K) -> Result<usize, usize> {
        self.0.binary_search_by_key(&timer, |(key, _)| *key)
    }

    /// Starts it, or starts it again.
    pub fn start(&mut self, timer: K, length: Duration) {
        match self.find(timer) {
            Ok(index) => self.0[index].1 = length,
            Err(index) => self.0.insert(index, (timer, length)),
        }
    }

    pub fn stop(&mut self, timer: K) {
        self.run_while(timer, false, Duration::ZERO);
    }

    /// Times how long `condition` has held without a break.
    pub fn run_while(&mut self, timer: K, condition: bool, length: Duration) {
        match (self.find(timer), condition) {
            (Ok(index), false) => drop(self.0.remove(index)),
            (Err(index), true) => self.0.insert(index, (timer, length)),
            _ => {}
        }
    }

    /// The time left, which is zero once it has run out. `None` if it is stopped.
    pub fn left(&self, timer: K) -> Option<Duration> {
        self.find(timer).ok().map(|index| self.0[index].1)
    }

    pub fn is_running(&self, timer: K) -> bool {
        self.left(timer) > Some(Duration::ZERO)
    }

    pub fn ran_out(&self, timer: K) -> bool {
        self.left(timer) == Some(Duration::ZERO)
    }

    /// Starts it, unless more than `least` is left.
    pub fn extend(&mut self, timer: K, least: Duration) {
        self.start(timer, self.left(timer).unwrap_or_default().max(least));
    }

    pub fn shorten(&mut self, timer: K, most: Duration) {
        if let Ok(index) = self.find(timer) {
            self.0[index].1 = self.0[index].1.min(most);
        }
    }

    pub fn advance(&mut self, elapsed: Duration) {
        for (_, left) in &mut self.0 {
            *left = left.saturating_sub(elapsed);
        }
    }

    /// The time until the next one runs out.
    pub fn next(&self) -> Option<Duration> {
        let all = self.0.iter().map(|(_, left)| *left);
        all.filter(|left| !left.is_zero()).min()
    }
}
