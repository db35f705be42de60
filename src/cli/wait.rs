//! The commands that hold their caller's stop until the agent releases it.

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use tokio::signal::unix::{SignalKind, signal};

use super::etcd_leader;
use crate::base::file;
use crate::base::terminal::{Outcome, complain, print, say};
use crate::client::{Client, Unreachable};
use crate::config::Config;
use crate::decision::{LetGo, Phase, Release};
use crate::protocol::control::Request;
use crate::protocol::holder::Holder;
use crate::protocol::state::{STAGED, SYNCED, State};
use crate::protocol::status::Status;
use crate::service::Topic;

/// An eviction follows its cordon so closely that the agent may not have seen that yet.
const CORDON_LAG: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(200);

pub fn drain(folder: &Path, timeout: Option<Duration>) -> Outcome {
    match Waiter::new(folder, Holder::Drain, timeout).until_released()? {
        (Release::Unmarked, _) => Err("the drain was called off by `drainward resume`".into()),
        (Release::Deadline, status) => {
            if let Some(why) = &status.stuck {
                let problem =
                    format!("not drained: {why}. The mark stays until `drainward resume`");
                return Err(problem.into());
            }
            if status.phase == Phase::Drained && !keeps_quorum(&status) {
                return Err(format!(
                    "not safe to stop by the deadline ({}). The mark stays; bring the other \
                     members back, or use --force",
                    describe(&status)
                )
                .into());
            }
            let fix = if status.deferred {
                "use --force to withdraw regardless"
            } else {
                "give a longer --timeout"
            };
            let state = describe(&status);
            Err(format!("not drained by the deadline ({state}). The mark stays; {fix}").into())
        }
        (_, status) if status.phase == Phase::Drained && !status.shadow => {
            etcd_leader::move_away(folder);
            let (member, is_safe) = (&status.member, keeps_quorum(&status));
            if let Some(quorum) = &status.quorum {
                let level = if is_safe { "note" } else { "warning" };
                complain(&format!("{level}: {}", quorum.detail));
            }
            let verdict = if is_safe { ", and safe to stop" } else { "" };
            say(&format!("{member} is drained{verdict}"));
            Ok(ExitCode::SUCCESS)
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn keeps_quorum(status: &Status) -> bool {
    status.quorum.as_ref().is_none_or(|quorum| quorum.kept)
}

pub fn prestop(folder: &Path, grace_period: Duration) -> Outcome {
    let mut waiter = Waiter::of_a_pod(folder, Holder::Prestop, grace_period);
    // Without its agent, a member that is checked on the side port leaves the pool within this time.
    // One that is checked through the gate stays in, and a longer wait would not take it out.
    waiter.agent_timeout = Config::default().detection_time();
    within_grace(waiter.until_released()?)
}

/// Does nothing until SIGTERM, and then holds. It makes no mark.
pub fn guard(folder: &Path, grace_period: Duration) -> Outcome {
    crate::base::runtime::run(async {
        let mut terminate = signal(SignalKind::terminate())?;
        say("guarding");
        terminate.recv().await;
        Ok::<_, std::io::Error>(())
    })??;
    let evicted = Instant::now();
    let mut waiter = Waiter::of_a_pod(folder, Holder::Guard, grace_period);
    loop {
        match waiter.until_released() {
            Ok((Release::Unmarked, _)) if evicted.elapsed() < CORDON_LAG => {
                std::thread::sleep(RETRY);
            }
            Err(_) if is_uninstalled(folder) => return print(&"no agent is installed here\n"),
            ended => return within_grace(ended?),
        }
    }
}

/// An agent that only restarts leaves its files behind.
fn is_uninstalled(folder: &Path) -> bool {
    match folder.read_dir() {
        Ok(mut entries) => entries.next().is_none(),
        Err(error) => file::is_absent(&error),
    }
}

/// The stop goes ahead either way. The failure is what makes the kubelet report it.
fn within_grace((release, status): (Release, Status)) -> Outcome {
    if release != Release::Deadline {
        return Ok(ExitCode::SUCCESS);
    }
    let state = describe(&status);
    Err(
        format!("the stop goes ahead too early ({state}); give the Pod a longer grace period")
            .into(),
    )
}

/// Outlives a restart of the agent, and keeps the deadline itself meanwhile.
struct Waiter<'a> {
    folder: &'a Path,
    holder: Holder,
    deadline: Option<Instant>,
    /// How long the agent may be away.
    agent_timeout: Duration,
    last_reply: Instant,
    /// The state that the last printed line was about.
    state: String,
}

impl<'a> Waiter<'a> {
    fn new(folder: &'a Path, holder: Holder, timeout: Option<Duration>) -> Self {
        Self {
            folder,
            holder,
            deadline: timeout.map(|timeout| Instant::now() + timeout),
            agent_timeout: Duration::MAX,
            last_reply: Instant::now(),
            state: String::new(),
        }
    }

    fn of_a_pod(folder: &'a Path, holder: Holder, grace_period: Duration) -> Self {
        Self::new(folder, holder, Some(holder.limit(grace_period)))
    }

    fn time_left(&self) -> Option<Duration> {
        (self.deadline).map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    fn until_released(&mut self) -> Result<(Release, Status), Unreachable> {
        let (release, status) = loop {
            let ended = self.follow();
            let over = self.time_left().is_none_or(|left| left.is_zero());
            if ended.is_ok() || over || self.has_lost_the_agent() {
                break ended?;
            }
            self.say("the agent does not answer; trying again");
            std::thread::sleep(RETRY);
        };
        for topic in [Topic::Gate, Topic::Arrivals, Topic::Handoff] {
            if let Some(notice) = status.notices.get(topic.name()) {
                complain(&format!("warning: {notice}"));
            }
        }
        if status.let_go == Some(LetGo::Assumed.into()) && !status.shadow {
            complain(
                "note: that the balancer has let go is assumed from a timer, and was not seen",
            );
        }
        if release == Release::Shadow {
            complain("warning: shadow mode holds nothing; the member is still in the pool");
        }
        Ok((release, status))
    }

    /// When the host shuts down, the kubelet stops the agent together with the apiserver, and
    /// leaves the apiserver only a few seconds. The hook must not use those up.
    fn has_lost_the_agent(&self) -> bool {
        let read = |name| State::parse(&file::read(&self.folder.join(name)).ok()?).ok();
        let host_is_stopping = || {
            let stored = read(STAGED).or_else(|| read(SYNCED));
            stored.is_some_and(|state| state.memory.host_is_stopping())
        };
        self.last_reply.elapsed() > self.agent_timeout
            || (self.holder == Holder::Prestop && host_is_stopping())
            || (self.holder == Holder::Guard && is_uninstalled(self.folder))
    }

    fn follow(&mut self) -> Result<(Release, Status), Unreachable> {
        let (limit, holder) = (self.time_left(), self.holder.into());
        let mut client = Client::send(self.folder, &Request::Wait { limit, holder })?;
        loop {
            let reply = client.reply()?;
            self.last_reply = Instant::now();
            self.report(&reply.status);
            // The caller of `drain --wait` has stopped nothing yet, and is better off knowing early.
            let is_hopeless = self.holder == Holder::Drain && reply.status.stuck.is_some();
            if let Some(reason) = reply.own_hold().and_then(|hold| hold.reason.as_ref()) {
                self.say(&format!("not waiting: {reason}"));
            }
            if let Some(release) = reply.release().or(is_hopeless.then_some(Release::Deadline)) {
                return Ok((release, reply.status));
            }
            let agents_deadline = || Instant::now().checked_add(reply.time_left()?);
            self.deadline = self.deadline.or_else(agents_deadline);
        }
    }

    /// A countdown and a count change all the time, so they alone are no news.
    fn report(&mut self, status: &Status) {
        let has_connections = status.connections.is_some_and(|count| count > 0);
        let state = format!("{} {:?} {has_connections}", status.phase, status.reasons);
        self.say_of(state, &describe(status));
    }

    fn say(&mut self, line: &str) {
        self.say_of(line.into(), line);
    }

    fn say_of(&mut self, state: String, line: &str) {
        if state != self.state {
            say(line);
            self.state = state;
        }
    }
}

fn describe(status: &Status) -> String {
    let mut parts = status.reasons.clone();
    let left = status.seconds_until_let_go.map(f64::ceil);
    parts.extend(left.map(|left| format!("the balancer lets go within {left} s")));
    parts.extend((status.connections).map(|count| format!("connections left: {count}")));
    format!("{}: {}", status.phase, parts.join("; "))
}
