//! Whether anything would hold a stop, and for long enough.

use std::path::Path;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, Pod};

use super::{Check, Problem};
use crate::base::kernel::process::flag;
use crate::config::{Config, Span};
use crate::decision::Timing;
use crate::protocol::holder::{GUARD, Holder, NAME_LABEL};
use crate::protocol::installer::Installer;
use crate::protocol::report::StopsHeld;
use crate::protocol::status::Status;
use crate::service::Topic;

const PATCH: &str = "apply `drainward manifest kubeadm-patch` and `drainward manifest guard`, each with the agent's flags";

/// One text for all that the patch brings, so that `drainward cluster` gives it once.
const PATCH_AGAIN: &str = "run `drainward install` there, or apply `drainward manifest kubeadm-patch`; give `kubeadm upgrade` its --patches";

/// Adding the flag alone to a static Pod would leave it with no hook.
pub fn fix_for_flag(flag: &str, is_static_pod: bool) -> String {
    if is_static_pod {
        PATCH_AGAIN.into()
    } else {
        format!("give the apiserver {flag}")
    }
}

pub fn command_line(container: &Container) -> Vec<String> {
    let parts = [&container.command, &container.args];
    parts.into_iter().flatten().flatten().cloned().collect()
}

fn containers(pods: &[Pod]) -> impl Iterator<Item = (&Pod, &Container)> {
    pods.iter().flat_map(|pod| {
        let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
        containers.map(move |container| (pod, container))
    })
}

pub fn apiserver(pods: &[Pod]) -> Option<(&Pod, &Container)> {
    containers(pods).find(|(_, container)| container.name == "kube-apiserver")
}

fn is_static(pod: &Pod) -> bool {
    let mut annotations = pod.metadata.annotations.iter();
    annotations.any(|all| all.contains_key("kubernetes.io/config.mirror"))
}

/// Another user's hook could not open the agent's socket, so `install` gives it none.
fn runs_as_root(pod: &Pod, container: &Container) -> bool {
    let own = container
        .security_context
        .as_ref()
        .and_then(|one| one.run_as_user);
    let pods = || pod.spec.as_ref()?.security_context.as_ref()?.run_as_user;
    own.or_else(pods).is_none_or(|user| user == 0)
}

pub fn is_running_guard(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|now| now.phase.as_deref());
    let name = (pod.metadata.labels.as_ref()).and_then(|all| all.get(NAME_LABEL));
    phase == Some("Running") && name.is_some_and(|name| name == GUARD)
}

/// A guard's readiness probe asks the agent for its status, from inside the guard's container.
fn is_cut_off_guard(pod: &Pod) -> bool {
    let statuses = pod.status.iter().flat_map(|now| &now.container_statuses);
    let is_unready = statuses.flatten().any(|container| !container.ready);
    is_running_guard(pod) && is_unready && pod.metadata.deletion_timestamp.is_none()
}

/// A command that a kubelet waits for.
struct InstalledHold {
    name: &'static str,
    holder: Holder,
    command: Vec<String>,
    pod_grace: Duration,
}

impl InstalledHold {
    fn new(name: &'static str, holder: Holder, pod: &Pod, command: Vec<String>) -> Self {
        let seconds = (pod.spec.as_ref()).and_then(|spec| spec.termination_grace_period_seconds);
        let pod_grace = Duration::from_secs(seconds.unwrap_or(30).try_into().unwrap_or_default());
        Self {
            name,
            holder,
            command,
            pod_grace,
        }
    }

    fn too_short(&self, detection: Duration) -> Option<String> {
        let (name, pod_grace) = (self.name, self.pod_grace);
        let told = flag(&self.command, "--grace-period").and_then(|time| time.parse().ok());
        let Span(told) = told.unwrap_or(Span(self.holder.usual_grace_period()));
        let limit = self.holder.limit(told);
        if told > pod_grace {
            Some(format!(
                "{name} counts on {told:?}, and its Pod's grace period is {pod_grace:?}"
            ))
        } else {
            (limit < detection).then(|| format!("{name} waits at most {limit:?}"))
        }
    }
}

fn find(pods: &[Pod]) -> Vec<InstalledHold> {
    let hook = apiserver(pods).and_then(|(pod, container)| {
        let hook = container.lifecycle.as_ref()?.pre_stop.as_ref()?;
        let command = hook.exec.as_ref()?.command.clone()?;
        (command.iter().any(|word| word == "prestop"))
            .then(|| InstalledHold::new("the preStop hook", Holder::Prestop, pod, command))
    });
    let guard = containers(pods).find_map(|(pod, container)| {
        is_running_guard(pod)
            .then(|| InstalledHold::new("the guard", Holder::Guard, pod, command_line(container)))
    });
    hook.into_iter().chain(guard).collect()
}

/// Checks come a little late on a busy host, which is no reason to doubt a given interval.
pub fn detection_time(config: &Config, known: Timing) -> Duration {
    match config.check_interval {
        Some(given) if known.interval < given.0 * 3 / 2 => config.detection_time(),
        _ => known.detection_time(),
    }
}

pub fn examine(
    config: &Config,
    status: &Status,
    detection: Duration,
    pods: Option<&[Pod]>,
) -> ([Problem; 2], StopsHeld) {
    let holds = find(pods.unwrap_or_default());
    let has = |holder| holds.iter().any(|hold| hold.holder == holder);
    let installer = pods.map(Installer::of);
    // A DaemonSet's user may have no way to change the node's files.
    let is_expected = has(Holder::Prestop) || installer == Some(Installer::Host);
    let static_pod = (pods.and_then(apiserver)).filter(|(pod, _)| is_static(pod) && is_expected);
    let can_be_hooked = static_pod.is_some_and(|(pod, container)| runs_as_root(pod, container));
    let hook_works = has(Holder::Prestop) && unusable_hook(config, &holds).is_none();
    let logind_works = config.logind && !status.problems.contains_key(Topic::Logind.name());
    let guard_is_cut_off = pods.unwrap_or_default().iter().any(is_cut_off_guard);
    let guard_works = has(Holder::Guard) && !guard_is_cut_off;
    let is_on = !status.shadow;
    let held = StopsHeld {
        restart: can_be_hooked.then_some(hook_works && is_on),
        drain: (pods.is_some() && config.pod.is_none()).then_some(guard_works && is_on),
        shutdown: Some(logind_works && is_on),
    };
    let logind_fails = config.logind && !logind_works;
    let finding = if installer == Some(Installer::Controller) {
        Check::Hold
            .ok("the controller holds its Machine's deletion; a restart in place is not held")
    } else if can_be_hooked && !has(Holder::Prestop) && !logind_fails {
        let detail = "the apiserver's Pod has no preStop hook, so its restart is not held";
        Check::Hold.fault(detail, PATCH_AGAIN)
    } else if guard_is_cut_off {
        Check::Hold.fault(
            "the guard has not reached the agent, so it cannot hold a drain",
            "`kubectl describe` of its Pod says why; it needs the agent's state folder, and under SELinux the type spc_t",
        )
    } else if static_pod.is_some() && !can_be_hooked && !logind_fails {
        Check::Hold.warning(
            "the apiserver does not run as root, so no preStop hook can hold its restart",
            "restart it only under `drainward drain -- COMMAND`",
        )
    } else {
        installed(config, status, &holds, pods.is_some())
    };
    ([finding, long_enough(config, detection, &holds)], held)
}

/// The hook's program, if it cannot be run.
fn unusable_hook<'a>(config: &Config, holds: &'a [InstalledHold]) -> Option<&'a Path> {
    let hook = holds.iter().find(|hold| hold.holder == Holder::Prestop)?;
    let program = Path::new(hook.command.first()?);
    // Only a copy in the state folder is at the same path for the agent.
    let is_unusable = program.starts_with(&config.state_dir)
        && rustix::fs::access(program, rustix::fs::Access::EXEC_OK).is_err();
    is_unusable.then_some(program)
}

fn installed(
    config: &Config,
    status: &Status,
    holds: &[InstalledHold],
    sees_pods: bool,
) -> Problem {
    let mut names: Vec<_> = holds.iter().map(|hold| hold.name).collect();
    names.extend(config.logind.then_some("logind"));
    if let Some(program) = unusable_hook(config, holds) {
        Check::Hold.fault(
            format!(
                "the preStop hook's {} is missing, or may not be run",
                program.display()
            ),
            "put it there with `drainward copy-to`, on a file system that is not noexec",
        )
    } else if let Some(notice) = status.problems.get(Topic::Logind.name()) {
        notice.clone()
    } else if !names.is_empty() {
        Check::Hold.ok(format!("stops are held by {}", names.join(" and ")))
    } else if !sees_pods {
        Check::Hold.unknown(
            "it cannot list the Pods beside it",
            "let it list Pods, or see for yourself",
        )
    } else {
        Check::Hold.warning("no preStop hook, guard or --logind holds a stop; Cluster API's hooks cannot be seen from here", PATCH)
    }
}

fn long_enough(config: &Config, detection: Duration, holds: &[InstalledHold]) -> Problem {
    let limit = config.hold_timeout.0;
    let mut short: Vec<_> = holds
        .iter()
        .filter_map(|hold| hold.too_short(detection))
        .collect();
    short.extend((limit < detection).then(|| format!("--hold-timeout is {limit:?}")));
    if short.is_empty() {
        Check::HoldTime.ok(format!(
            "the detection time of {detection:?} fits each hold"
        ))
    } else {
        let detail = format!(
            "the balancer needs {detection:?} to let go, but {}",
            short.join(", and ")
        );
        Check::HoldTime
            .fault(
                detail,
                &format!("make the monitor faster, or the hold longer: {PATCH}"),
            )
            .measured(&format!("{detection:?}"))
    }
}
