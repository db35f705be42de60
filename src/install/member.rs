//! The steps that disturb a running member: replacing its agent, and restarting its apiserver.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;

use super::admin::Admin;
use super::agent::{self, Agent, POD_LIMIT, POOL_LIMIT, REASON, drain_reason};
use super::files::Journal;
use super::host::{APISERVER, Host, STATIC_POD};
use super::manifest::Manifest;
use super::service::{self, STOP_LIMIT, Unlisted};
use super::turn::Turn;
use super::{Fallible, hazards, right, say, wait_for};
use crate::api::Credentials;
use crate::base::kernel::listeners;
use crate::base::kernel::process::{ApiserverProcess, DELAY_FLAG, Process, flag};
use crate::base::text::duration;
use crate::client;
use crate::config::{Config, Name};
use crate::decision::Phase;
use crate::protocol::control::Request;
use crate::protocol::status::Status;

/// What kubeadm allows a new apiserver.
const RESTART_LIMIT: Duration = Duration::from_mins(5);
const PROBE_LIMIT: Duration = Duration::from_secs(10);
const AGENT_HINT: &str = "see `crictl ps --all --name drainward`, and the kubelet's log";
const CONTROL_PLANE: &str = "/api/v1/nodes?labelSelector=node-role.kubernetes.io%2Fcontrol-plane";

/// Whether an earlier run left the member drained, or the apiserver behind its manifest.
pub fn restart_is_unfinished(agent: &Agent, manifest: &Manifest) -> bool {
    let process = ApiserverProcess::listening_on(manifest.address());
    (agent.status()).is_some_and(|status| drain_reason(&status) == Some(REASON))
        || process.is_ok_and(|process| !manifest.is_run_by(&process.arguments))
}

pub struct Member<'a> {
    host: &'a Host,
    config: &'a Config,
    pub agent: Agent<'a>,
    pub admin: Admin,
    pub node: String,
    pub turn: Turn,
}

impl<'a> Member<'a> {
    pub fn new(host: &'a Host, config: &'a Config) -> Result<Self, String> {
        let node = Credentials::new(config).own().node_name(config);
        let Name(node) = node.ok_or("cannot tell this Node's name; give --node-name")?;
        let admin = Admin::new(config)?;
        Ok(Self {
            host,
            config,
            agent: Agent(&config.state_dir),
            turn: Turn::new(admin.clone(), node.clone()),
            admin,
            node,
        })
    }

    /// False if the API cannot say.
    pub fn lacks_rights(&self) -> bool {
        right::is_missing(&self.admin, &self.node)
    }

    pub fn grant_rights(&self) -> Result<(), String> {
        let address = self.manifest()?.advertised();
        wait_for("the API", POD_LIMIT, || {
            right::grant(&self.admin, &self.node, address)
        })
    }

    /// Writes the static Pod, and returns when the agent that answers is `program`.
    pub fn start_agent(&mut self, pod: Option<&str>, program: &[u8]) -> Fallible<()> {
        self.grant_rights()?;
        // A first agent takes nothing away, so all members may start theirs at once.
        let replaces = self.agent.status().is_some();
        if replaces {
            self.turn.take()?;
        }
        let (mut journal, mut old) = (Journal::default(), None);
        if let Some(pod) = pod {
            if replaces {
                self.agent.wait_for_another_member()?;
                old = self.agent.process();
            }
            journal.edit(&self.host.path(STATIC_POD), pod)?;
        }
        wait_for("the new agent", POD_LIMIT, || {
            let process = self.agent.process().filter(|new| Some(new) != old.as_ref());
            process
                .filter(|process| agent::is_current(process, program, self.config))
                .ok_or(AGENT_HINT.into())
        })?;
        if replaces {
            self.agent.wait_for_the_pool()?;
        }
        journal.keep();
        Ok(())
    }

    /// The kubelet starts it again, with its files mounted anew.
    pub fn restart_agent(&mut self) -> Fallible<()> {
        self.turn.take()?;
        self.agent.wait_for_another_member()?;
        let old = self
            .agent
            .pid()
            .ok_or("the agent has gone; run this again")?;
        Process::with_id(old)?.terminate()?;
        wait_for("the new agent", POD_LIMIT, || {
            (self.agent.pid().filter(|new| *new != old)).ok_or(AGENT_HINT.into())
        })?;
        Ok(self.agent.wait_for_the_pool()?)
    }

    pub fn control_plane(&self) -> Result<Vec<Node>, String> {
        let list = self.admin.get(CONTROL_PLANE)?.unwrap_or_default();
        serde_json::from_value(list["items"].clone()).map_err(|error| error.to_string())
    }

    pub fn manifest(&self) -> Result<Manifest, String> {
        let text = self.host.read(APISERVER)?;
        Manifest::parse(&text.ok_or_else(|| format!("{APISERVER} has gone; put it back first"))?)
    }

    /// Restarts the apiserver with the manifest that `edit` makes of the present one.
    pub fn restart(&mut self, edit: impl FnOnce(&Manifest) -> Fallible<String>) -> Fallible<()> {
        self.turn.take()?;
        let restarted = self
            .drain()
            .and_then(|has_peers| self.swap(edit, has_peers));
        let resumed = self.resume();
        restarted.and(resumed)
    }

    pub fn finish_restart(&mut self) -> Fallible<()> {
        self.turn.take()?;
        self.wait_for_apiserver(None)?;
        self.resume()
    }

    /// Returns whether there is another member.
    fn drain(&self) -> Fallible<bool> {
        let Some(status) = self.agent.status() else {
            say("  no agent answers, so this member cannot be drained");
            let what = "another member to serve";
            return Ok(wait_for(what, POOL_LIMIT, || self.has_another_apiserver())?);
        };
        if !self.agent.wait_for_another_member()? {
            say("  this is the only member, so the API is down during the restart");
            return Ok(false);
        }
        if drain_reason(&status).is_none() {
            // With no hold, the agent moves no connection. The apiserver's stop does that better.
            client::drain(self.agent.0, REASON, false)?;
        }
        let what = "the balancer to let go";
        let obstacle = self.agent.wait(what, POOL_LIMIT, |status| {
            let has_let_go = status.phase == Phase::HandingOff || status.phase == Phase::Drained;
            let shadow = status.shadow.then(|| "the agent is in shadow mode".into());
            let obstacle = shadow.or(status.stuck.clone());
            (has_let_go || obstacle.is_some()).then_some(obstacle)
        })?;
        if let Some(why) = obstacle {
            say(&format!("  restarting with no drain, since {why}"));
        }
        Ok(true)
    }

    /// What the API alone tells of the other members. It fails while there are some and none serves.
    pub fn has_another_apiserver(&self) -> Result<bool, String> {
        let slice = self.admin.get(service::SLICE)?.unwrap_or_default();
        if !service::others(&slice, self.manifest()?.advertised()).is_empty() {
            return Ok(true);
        }
        (self.control_plane()?.len() < 2)
            .then_some(false)
            .ok_or("the Service `kubernetes` lists no other".into())
    }

    fn swap(
        &mut self,
        edit: impl FnOnce(&Manifest) -> Fallible<String>,
        has_peers: bool,
    ) -> Fallible<()> {
        self.turn.take()?;
        let manifest = self.manifest()?;
        let listener = || listeners::inode(manifest.address()).ok();
        let stops_at_once =
            ApiserverProcess::listening_on(manifest.address()).is_ok_and(|process| {
                let delay = flag(&process.arguments, DELAY_FLAG).and_then(duration);
                delay.unwrap_or_default().is_zero()
            });
        let listed = manifest.advertised().filter(|_| has_peers && stops_at_once);
        // Its fence is kept until the new apiserver answers, which may be the only way to delete it.
        let unlisted = listed.map(|ip| {
            say("  taking this member out of the Service `kubernetes`");
            Unlisted::begin(&self.admin, ip)
        });
        // Read last, so that no edit of the meantime is lost.
        hazards::check_copies(self.host)?;
        let present = self.manifest()?;
        let (edited, before) = (edit(&present)?, listener());
        let changes = Manifest::parse(&edited)?.pod() != present.pod();
        let old = before.filter(|_| changes);
        let mut journal = Journal::default();
        journal.edit(&self.host.path(APISERVER), &edited)?;
        if let Some(unlisted) = &unlisted {
            unlisted.keep_out(STOP_LIMIT, || listener() != before);
        }
        if let Err(problem) = self.wait_for_apiserver(old) {
            drop(journal);
            let _ = self.wait_for_apiserver(None);
            return Err(problem.into());
        }
        journal.keep();
        Ok(())
    }

    /// Waits for a ready apiserver that is run as the manifest says, and is not the `old` listener.
    pub fn wait_for_apiserver(&self, old: Option<u32>) -> Result<(), String> {
        let manifest = self.manifest()?;
        wait_for("the new apiserver", RESTART_LIMIT, || {
            let hint = "see `crictl ps --all --name kube-apiserver`, and the kubelet's log";
            let listener = listeners::inode(manifest.address()).ok();
            let process = (listener.filter(|new| Some(*new) != old))
                .and_then(|_| ApiserverProcess::listening_on(manifest.address()).ok());
            if !process.is_some_and(|process| manifest.is_run_by(&process.arguments)) {
                return Err(hint.into());
            }
            self.admin.probe()
        })
    }

    /// Ends our own drain, and never an operator's.
    fn resume(&self) -> Fallible<()> {
        let Some(status) = self.agent.status() else {
            return Ok(());
        };
        if drain_reason(&status) == Some(REASON) {
            // Resumed before its own next probe, the agent would report an unready member.
            let is_ready = |status: &Status| status.ready.then_some(());
            let _ = self.agent.wait("the agent's probe", PROBE_LIMIT, is_ready);
            let resumed = client::ask(self.agent.0, &Request::Resume { force: false })?;
            client::check_stored(&resumed)?;
        }
        Ok(self.agent.wait_for_the_pool()?)
    }
}
