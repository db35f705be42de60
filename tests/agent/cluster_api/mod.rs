//! `drainward controller`, under its shipped RBAC, with the test in Cluster API's place.

mod access;
mod install;
mod label;
mod lifecycle;
mod releases;
mod replicas;
pub mod rollout;
mod scene;
pub mod stage;

use crate::lab::{self, Lab};
use scene::Scene;
use stage::{Management, VERSIONS};

/// They mostly wait, so they share an apiserver. Each has a namespace and a controller of its own.
macro_rules! scenes {
    ($($scene:path),* $(,)?) => { [$((stringify!($scene), $scene as fn(&Scene))),*] };
}

#[test]
fn every_deletion_is_held_for_as_long_as_it_should_be_and_no_longer() {
    lab::isolated(|| {
        let lab = Lab::start();
        let management = Management::of(&lab);
        management.serve(&VERSIONS);
        // Each scene binds the role in its namespace, as a user of --namespace does.
        let bindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
        lab.api.delete(&format!("{bindings}/drainward-controller"));
        let scenes = scenes![
            releases::the_mark_comes_first_and_only_an_answer_to_this_hold_releases,
            releases::with_nothing_to_drain_the_hook_goes_at_once,
            releases::with_nobody_to_answer_the_hook_goes_after_a_bounded_wait,
            releases::a_real_agent_can_end_the_hold_without_being_drained,
            releases::the_deadline_ends_any_hold_and_survives_a_kill,
            releases::paused_and_moved_machines_are_left_alone,
            access::a_kubeconfig_that_names_a_program_or_a_file_is_refused,
            access::a_rotated_secret_is_followed_during_a_deletion,
            access::slow_clusters_delay_no_other,
            replicas::one_replica_leads_and_another_finishes_its_hold,
            install::one_command_removes_every_hook_of_ours,
            label::a_namespace_gives_the_default_and_a_cluster_overrides_it,
            label::the_condition_names_the_cause_and_no_machine_is_hooked_meanwhile,
            label::with_hooks_only_nothing_is_deployed,
            label::a_moved_cluster_is_adopted_as_it_is,
            label::upgrades_go_in_waves_and_stop_at_a_cluster_that_gets_worse,
            label::no_agent_is_replaced_or_removed_while_a_machine_is_deleted,
        ];
        std::thread::scope(|scope| {
            for (number, (name, play)) in scenes.into_iter().enumerate() {
                let (lab, thread) = (&lab, std::thread::Builder::new().name(name.into()));
                let play = move || play(&Scene::new(lab, &format!("scene{number}")));
                thread.spawn_scoped(scope, play).unwrap();
            }
        });
    });
}
