//! `drainward controller remove-hooks`. With no controller, a hook that stays behind would
//! block its Machine's deletion for good.

use std::process::ExitCode;

use kube::api::{ApiResource, DynamicObject};
use kube::{ResourceExt, discovery};
use serde_json::json;

use super::machine::{Machine, PRE_DRAIN, PRE_TERMINATE, Version};
use super::management::{Management, list, with_timeout, without_hooks};
use crate::api::Failure;
use crate::api::events::{Event, Severity};
use crate::base::terminal::{Outcome, complain, print, say};
use crate::protocol::annotations::HOLD;

const CONTROL_PLANES: &str = "controlplane.cluster.x-k8s.io";

struct Removal<'a> {
    management: &'a Management,
    version: Version,
    dry_run: bool,
    done: usize,
    failed: usize,
}

pub async fn run(management: &Management, dry_run: bool) -> Outcome {
    let version = management.version().await;
    let version = version.map_err(|failure| format!("cannot list Machines: {failure}"))?;
    let version = version.ok_or("no Machines are served; is this the management cluster?")?;
    let mut removal = Removal {
        management,
        version,
        dry_run,
        done: 0,
        failed: 0,
    };
    // Control planes go first, since their controller would put the hook back on its Machines.
    let kinds = control_plane_kinds(management).await;
    let kinds = kinds.inspect_err(|failure| removal.fail("the kinds of control plane", failure));
    for kind in kinds.unwrap_or_default() {
        let name = format!("{}s", kind.kind);
        match removal.control_planes(&kind).await {
            Ok(()) => {}
            // Only the rights to Machines and KubeadmControlPlanes are required.
            Err(failure) if failure.has_status(403) && kind.kind != "KubeadmControlPlane" => {
                complain(&format!("warning: {name} were not searched: {failure}"));
            }
            Err(failure) => removal.fail(&name, &failure),
        }
    }
    if let Err(failure) = removal.machines().await {
        removal.fail("Machines", &failure);
    }
    match (removal.failed, removal.done) {
        (0, 0) => print(&"nothing has a hook of drainward's\n"),
        (0, _) => Ok(ExitCode::SUCCESS),
        _ => Err("hooks may remain; put right what failed, and run this again".into()),
    }
}

/// Each kind of control plane, in the newest version that serves it. Providers are released apart
/// from Cluster API's core, so that need not be the version of Machines.
async fn control_plane_kinds(management: &Management) -> Result<Vec<ApiResource>, Failure> {
    let resources = with_timeout(async {
        match discovery::group(&management.client, CONTROL_PLANES).await {
            Err(kube::Error::Discovery(kube::error::DiscoveryError::MissingApiGroup(_))) => {
                Ok(Vec::new())
            }
            group => group.map(|group| group.resources_by_stability()),
        }
    });
    let mut kinds: Vec<_> = resources.await?.into_iter().map(|(kind, _)| kind).collect();
    kinds.retain(|kind| kind.kind.ends_with("ControlPlane"));
    kinds.sort_by(|a, b| a.kind.cmp(&b.kind));
    Ok(kinds)
}

impl Removal<'_> {
    async fn control_planes(&mut self, kind: &ApiResource) -> Result<(), Failure> {
        let is_hooked = |plane: &DynamicObject| {
            let annotations = &plane.data["spec"]["machineTemplate"]["metadata"]["annotations"];
            annotations.get(PRE_DRAIN).is_some() || annotations.get(PRE_TERMINATE).is_some()
        };
        let template = json!({"metadata": {"annotations": without_hooks()}});
        let patch = json!({"spec": {"machineTemplate": template}});
        for plane in list(&self.management.all(kind), is_hooked).await? {
            let (namespace, name) = (plane.namespace().unwrap_or_default(), plane.name_any());
            let what = format!("{} {namespace}/{name}", kind.kind);
            let request = self.management.patch(kind, &plane, &patch);
            self.remove(&what, request).await;
        }
        Ok(())
    }

    async fn machines(&mut self) -> Result<(), Failure> {
        let (management, version) = (self.management, self.version);
        let mut annotations = without_hooks();
        annotations[HOLD] = json!(null);
        let patch = json!({"metadata": {"annotations": annotations}});
        let is_hooked = |machine: &Machine| machine.hook.is_some();
        for machine in list(&management.all(&version), is_hooked).await? {
            let request = management.patch(&version, &machine, &patch);
            if self.remove(&format!("Machine {machine}"), request).await
                && machine.deleted_at().is_some()
            {
                let message = "`remove-hooks` removed drainward's hook, drained or not";
                let event = Event::new(Severity::Warning, "HookRemoved", message);
                if let Err(failure) = management.post(version, &machine, &event).await {
                    complain(&format!("warning: no Event for {machine}: {failure}"));
                }
            }
        }
        Ok(())
    }

    /// Returns whether it changed the object.
    async fn remove<K>(
        &mut self,
        what: &str,
        patch: impl Future<Output = Result<K, Failure>>,
    ) -> bool {
        if !self.dry_run
            && let Err(failure) = patch.await
        {
            if !failure.has_status(404) {
                self.fail(what, &failure);
            }
            return false;
        }
        let verb = if self.dry_run {
            "would remove"
        } else {
            "removed"
        };
        self.done += 1;
        say(&format!("{verb} the hook of {what}"));
        !self.dry_run
    }

    fn fail(&mut self, what: &str, failure: &Failure) {
        self.failed += 1;
        complain(&format!("error: {what}: {failure}"));
    }
}
