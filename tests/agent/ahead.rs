//! The tests in which no request of a heavy load may fail. They run one at a time, beside the
//! others. That takes minutes, so the suite ends sooner when this module's name sorts first.

use crate::lab::Provider;
use crate::{cluster_api, lab, octavia, openstack, rollout, turns};

#[test]
fn behind_octavia_a_stop_fails_no_request() {
    lab::isolated_ahead(|| openstack::a_stop_fails_no_request(Provider::Amphora));
}

#[test]
fn behind_ovn_a_stop_fails_no_request() {
    lab::isolated_ahead(|| openstack::a_stop_fails_no_request(Provider::Ovn));
}

#[test]
fn by_gate_a_deletion_fails_no_request_with_the_hook_and_some_without() {
    lab::isolated_ahead(cluster_api::rollout::by_gate);
}

#[test]
fn by_side_port_a_deletion_fails_no_request_with_the_pre_drain_hook() {
    lab::isolated_ahead(cluster_api::rollout::by_side_port);
}

#[test]
fn the_unchanged_tcp_monitor_drops_a_gated_member_and_no_connection_fails() {
    lab::isolated_ahead(octavia::with_the_gate);
}

#[test]
fn replacing_or_restarting_a_member_fails_no_request_and_breaks_no_watch() {
    lab::isolated_ahead(rollout::with_the_gate);
}

#[test]
fn three_manifests_that_change_at_once_fail_no_request() {
    lab::isolated_ahead(turns::three_manifests_change_at_once);
}
