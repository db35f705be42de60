//! The manual's steps as they are written, with the static binary, and the holds under a real kubelet.

use std::fs;
use std::time::Instant;

use super::privileges;
use super::site::{APISERVER, Site, edit_manifest, finish};
use crate::lab::{self, BALANCER_V4, SecondMember, block, stays, wait_until};
use crate::support::{SECOND, accepted, assert_has, causes};

/// The old apiserver must get no signal until the balancer has let go.
fn an_edit_is_held_by_the_hook(site: &Site) {
    let old = site.apiserver();
    edit_manifest("first");
    site.wait_status("the hook to wait", |status| {
        causes(status) == ["prestop"] && status["phase"] == "withdrawing"
    });
    wait_until("the balancer to let go", || {
        let is_ready = site.status().unwrap()["ready"] == true;
        let is_out = !site.in_pool("cp1");
        assert!(is_ready || is_out, "it was stopped while in the pool");
        is_out
    });
    wait_until("a new apiserver", || {
        site.apiserver().is_some_and(|new| Some(new) != old)
    });
    site.wait_whole();
}

fn a_drain_is_held_by_the_guard(site: &Site) {
    let old = site.apiserver();
    let drain = site
        .spawn("kubectl drain cp1 --server https://192.0.2.12:6443 --tls-server-name kubernetes");
    site.wait_status("the guard to wait", |status| {
        let holds = status["holds"].as_object().unwrap();
        holds.keys().any(|hold| hold.starts_with("guard"))
    });
    assert!(drain.is_running());
    drain.wait_exit(2 * lab::WAIT_LIMIT);
    assert!(!site.in_pool("cp1"));
    assert_eq!(site.status().unwrap()["phase"], "drained");
    assert_has(
        &drain.wait().ok(),
        &["evicting pod kube-system/drainward-guard", "drained"],
    );

    // The handoff, from inside the container, and the kubelet's restart.
    assert_has(&site.agent_log(), &["sending the apiserver SIGTERM"]);
    site.wait_status("a restarted apiserver", |status| status["ready"] == true);
    assert_ne!(site.apiserver(), old);
    assert_eq!(site.status().unwrap()["passing"], false);
}

/// The kubelet would back off from a second exit, so this one goes through the Pod's sandbox.
fn a_second_handoff_follows(site: &Site) {
    site.attempt("kubectl uncordon cp1").ok();
    site.wait_whole();
    let old = site.apiserver();
    let _client = std::net::TcpStream::connect((site.node.host.v4, lab::API_PORT));
    site.attempt("drainward drain --wait").ok();
    assert_has(
        &site.agent_log(),
        &["sending the apiserver's sandbox SIGTERM"],
    );
    site.wait_status("a restarted apiserver", |status| status["ready"] == true);
    assert_ne!(site.apiserver(), old);
}

/// The hook waits for an agent for a while, and then the kubelet goes on.
fn the_hook_ends_with_the_agent_dead(site: &Site) {
    fs::remove_file("/etc/kubernetes/manifests/drainward.yaml").unwrap();
    wait_until("the agent to end", || site.status().is_none());
    let (old, started) = (site.apiserver(), Instant::now());
    edit_manifest("second");
    lab::wait_for("the apiserver to stop", 2 * lab::WAIT_LIMIT, || {
        (site.apiserver() != old).then_some(())
    });
    println!("with no agent, the stop came after {:?}", started.elapsed());
    assert!(started.elapsed() >= 20 * SECOND);
    site.node.kubelet.wait_log("no answer from an agent");
}

#[test]
fn present_before_init_on_a_side_port_it_holds_an_edit_and_a_drain() {
    lab::isolated_as_root(|| {
        let site = Site::prepare(false, &[]);
        // With no fallback, kubeadm gets its API only if the agent passes.
        for backup in ["cp1", "cp2"] {
            site.balancer
                .command(&format!("disable server api/{backup}-direct"));
            site.balancer
                .command(&format!("disable server api-tcp/{backup}-tcp"));
        }
        assert_has(
            &site.install(),
            &["patches: {directory: /etc/kubernetes/patches}"],
        );
        site.node
            .init_at(BALANCER_V4, &block("docs/install.md", "patches:"));
        let _second = SecondMember::join(&site.settings);
        site.guard_and_examine();
        // What kubeadm has made of the patch counts as patched, so only the rights are left to do.
        let (apiserver, said) = (site.apiserver(), site.install());
        assert_has(&said, &["let this member leave the Service"]);
        site.wait_status("its right", |status| status["service"]["may_leave"] == true);
        assert_eq!(site.apiserver(), apiserver);
        assert_has(
            &site.install_changes_nothing(),
            &["it checks the agent's port"],
        );
        let refused = site.attempt("drainward uninstall --yes");
        assert_eq!(refused.code, Some(1));
        assert_has(&refused.stderr, &["checks the agent's side port"]);

        site.loses_nothing("an edit", || an_edit_is_held_by_the_hook(&site));
        site.loses_nothing("a drain", || a_drain_is_held_by_the_guard(&site));
        privileges::are_few_and_do_not_reach_the_keys(&site);
        a_second_handoff_follows(&site);
        the_hook_ends_with_the_agent_dead(&site);
    });
}

fn a_closed_gate_lets_the_kubelet_probe(site: &Site) {
    let (node, old) = (&site.node, site.apiserver());
    site.attempt("drainward drain").ok();
    wait_until("the gate to drop it", || !site.in_pool("cp1"));
    assert!(!accepted(std::net::TcpStream::connect((
        node.host.v4,
        lab::API_PORT
    ))));
    let failures = || node.kubelet.log().matches("Probe failed").count();
    let (api, before) = (node.api(), failures());
    let is_ready = || {
        let pod = api.get("/api/v1/namespaces/kube-system/pods/kube-apiserver-cp1");
        pod["status"]["containerStatuses"][0]["ready"] == true
    };
    wait_until("a ready Pod", is_ready);
    // Three failed readiness probes, a second apart, would end that.
    stays("the Pod is ready", 6 * SECOND, is_ready);
    assert_eq!((site.apiserver(), failures()), (old, before));
    site.attempt("drainward resume").ok();
}

/// The kubelet's certificate has a folder of its own, and the manifest has a comment.
fn the_host_has_a_past(site: &Site) {
    let moves = "mkdir -p /opt/kubelet/pki && cd /opt/kubelet/pki
        cp /var/lib/kubelet/pki/kubelet-client-current.pem first.pem && ln -s $PWD/first.pem now.pem
        user=$(kubectl config view --kubeconfig /etc/kubernetes/kubelet.conf -o 'jsonpath={.users[0].name}')
        kubectl config set-credentials $user --kubeconfig /etc/kubernetes/kubelet.conf \\
            --client-certificate $PWD/now.pem --client-key $PWD/now.pem";
    site.attempt(moves).ok();
    site.attempt(&format!("echo '# Mine.' >>{APISERVER}")).ok();
}

/// The file is replaced by a rename, which a mount of that file does not show.
fn a_renewed_kubeconfig_is_followed(site: &Site) {
    const CONF: &str = "/etc/kubernetes/kubelet.conf";
    let agent = || site.listener(lab::AGENT_PORT);
    let renew = || {
        site.attempt(&format!(
            "(cat {CONF}; echo '# New.') >{CONF}.new; mv {CONF}.new {CONF}"
        ))
        .ok()
    };
    let is_followed = || {
        let seen = agent().and_then(|pid| fs::read(format!("/proc/{pid}/root{CONF}")).ok());
        seen == fs::read(CONF).ok()
    };
    renew();
    wait_until("the agent's warning", || {
        site.agent_log().contains("was replaced")
    });
    assert!(!is_followed());
    site.node.restart_kubelet();
    wait_until("the agent to follow the kubelet", is_followed);
    site.wait_whole();
    renew();
    assert_has(&site.install(), &["restart the agent"]);
    assert!(is_followed());
}

fn a_patch_that_a_command_removes_is_put_back(site: &Site, original: &str) {
    let patched = fs::read_to_string(APISERVER).unwrap();
    fs::write("/etc/kubernetes/unpatched", original).unwrap();
    let said = site.attempt(&format!(
        "drainward drain -- mv /etc/kubernetes/unpatched {APISERVER}"
    ));
    assert_has(&said.ok(), &["so it is put back", "is in the pool"]);
    assert_eq!(fs::read_to_string(APISERVER).unwrap(), patched);
    let line = fs::read_to_string(format!("/proc/{}/cmdline", site.apiserver().unwrap()));
    assert_has(&line.unwrap(), &["--shutdown-delay-duration"]);
}

fn nothing_changes_unless_it_is_agreed(site: &Site) {
    let lines = block("README.md", "chmod +x");
    let declined = finish(site.answering("n", &lines));
    assert_eq!(declined.code, Some(1));
    let plan = site.attempt(&format!("{} --dry-run", lines.trim())).ok();
    assert_has(&plan, &["containerd", "restart its apiserver"]);
    assert!(declined.stdout.starts_with(&plan));
    // The kubelet rejects this one, whereas removing a whole copy would stop the apiserver.
    let copy = format!("{APISERVER}.bak");
    fs::write(&copy, "metadata: {name: kube-apiserver}").unwrap();
    let refused = site.attempt("./drainward-* install --yes");
    assert_eq!(refused.code, Some(1));
    assert_has(&refused.stderr, &["nothing was changed", &copy]);
    fs::remove_file(copy).unwrap();
    assert_eq!(site.node.files.named("drainward"), [""; 0]);
}

/// It is killed with its turn taken and the member drained.
fn an_install_is_cut_off(site: &Site) {
    let old = site.apiserver();
    let installing = site.spawn("exec ./drainward-* install --yes");
    site.wait_status("the drain", |status| {
        installing.assert_running();
        causes(status) == ["command"] && status["passing"] == false
    });
    installing.kill();
    assert_eq!(site.apiserver(), old);
    assert_has(
        &site.node.kubectl(&["get", "leases", "-A"]),
        &["drainward-install"],
    );
}

#[test]
fn added_later_with_the_gate_it_loses_nothing_and_leaves_nothing() {
    lab::isolated_as_root(|| {
        // The range has the node's own address, from which its kubelet probes.
        let site = Site::prepare(true, &[("DRAINWARD_CHECKER", "192.0.2.0/28")]);
        site.node.init_at(BALANCER_V4, "");
        let _second = SecondMember::join(&site.settings);
        the_host_has_a_past(&site);
        let manifest = || fs::read_to_string(APISERVER).unwrap();
        let ruleset = || site.node.host.run("nft", &["--stateless", "list ruleset"]);
        let (rules, original, old) = (ruleset(), manifest(), site.apiserver());

        nothing_changes_unless_it_is_agreed(&site);
        an_install_is_cut_off(&site);
        let finishing = site.answering("y", &block("README.md", "chmod +x"));
        lab::wait_for("the apiserver to stop", 2 * lab::WAIT_LIMIT, || {
            finishing.assert_running();
            (site.apiserver() != old).then_some(())
        });
        assert!(!site.in_pool("cp1"));
        let said = finish(finishing).ok();
        println!("{said}");
        assert_has(&said, &["The balancer needs no change", "manifest cluster"]);
        assert!(site.in_pool("cp1") && !said.contains("start the agent"));
        // Before `manifest cluster`, so that the first restart could move the leaders.
        for right in [
            "impersonate users/drainward:leaders --as system:node:cp1",
            "patch leases/kube-scheduler -n kube-system --as drainward:leaders",
        ] {
            site.attempt(&format!("kubectl auth can-i {right}")).ok();
        }
        site.install_changes_nothing();
        site.guard_and_examine();
        assert_ne!(ruleset(), rules);
        assert!(manifest().ends_with("# Mine.\n"));
        let images = site
            .attempt("ctr -n k8s.io images list | grep drainward")
            .ok();
        assert!(
            images
                .lines()
                .filter(|line| line.starts_with("localhost/"))
                .all(|line| line.contains("pinned=pinned"))
        );
        a_closed_gate_lets_the_kubelet_probe(&site);
        a_patch_that_a_command_removes_is_put_back(&site, &original);
        a_renewed_kubeconfig_is_followed(&site);

        site.loses_nothing("uninstalling", || {
            let said = finish(site.answering("y", "drainward uninstall")).ok();
            println!("{said}");
            site.attempt(said.split_once("delete its objects:").unwrap().1)
                .ok();
        });
        assert_eq!(ruleset(), rules);
        assert_eq!(manifest(), original);
        assert_eq!(site.node.files.named("drainward"), [""; 0]);
        assert!(
            !site
                .attempt("ctr -n k8s.io images list")
                .ok()
                .contains("drainward")
        );
        wait_until("no trace in the API", || {
            let kinds = "nodes,pods,deployments,leases,clusterroles,clusterrolebindings,\
                         validatingadmissionpolicies,validatingadmissionpolicybindings";
            let objects = site.node.kubectl(&["get", kinds, "-A", "-o", "json"]);
            let mut objects: serde_json::Value = serde_json::from_str(&objects).unwrap();
            // The kubelet refreshes its list of images only now and then.
            objects["items"][0]["status"]["images"].take();
            // The guard's Pods are left to the controller-manager, whose caches can be more than a
            // minute behind after its apiserver's restart.
            let items = objects["items"].as_array().unwrap().iter();
            items
                .filter(|item| item["metadata"]["ownerReferences"][0]["kind"] != "ReplicaSet")
                .all(|item| !item.to_string().contains("drainward"))
        });
    });
}
