//! Drawn worlds that once showed a fault, each shrunk. They are too rare for the seeds that CI runs.

use drainward_simulation::Trial;

macro_rules! worlds {
    ($($name:ident: $json:literal)*) => {$(
        #[test]
        fn $name() {
            let world = $json.parse().expect("a world");
            assert!(Trial::run(&world).faults().is_empty(), "{}", Trial::trace(&world));
        }
    )*};
}

worlds! {
    a_gate_that_is_still_at_work_on_one_path_keeps_its_turn: r#"{
        "agents":{"gate":true},"balancers":[{"check":"Tcp"},{"check":"Tcp","is_endpoint":false}],
        "history":[[2549,{"Cordon":1}],[907,{"ChangeManifest":0}]],"seed":64973
    }"#
    sick_members_close_their_gates_one_by_one: r#"{
        "agents":{"gate":true},"balancers":[{"check":"Tcp"}],
        "history":[[599,{"FailEveryReadyz":true}],[208,{"FailReadyz":[3,false]}]],"members":5,
        "seed":36943
    }"#
    a_pulse_that_is_under_way_is_not_joined_halfway: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tcp","forwarding":{"Haproxy":{"redispatch":false}},"monitor":{"interval":1000}}],
        "history":[[10788,{"Cordon":1}],[502,{"Drain":[1,197]}]],"seed":67066
    }"#
    a_canary_that_the_gate_refused_shows_no_admission: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tcp","forwarding":{"Haproxy":{"redispatch":false}},"monitor":{"fall":2,"rise":5}}],
        "history":[[2275,{"Cordon":0}],[6264,{"Uncordon":0}],[5488,{"Replace":1}]],"members":2,
        "seed":78180
    }"#
    the_only_member_of_a_proxy_with_no_check_stays: r#"{
        "balancers":[{"check":"Tcp","omits":[0]}],
        "history":[[3218,{"Drain":[1,197]}],[21526,{"SetCheck":{"balancer":0,"check":"SidePort"}}],[1529,{"Drain":[2,197]}]],
        "seed":70291
    }"#
    a_proxy_with_one_client_a_second_keeps_a_member: r#"{
        "balancers":[{},{"clients":{"gap":1000},"is_reachable":false,"monitor":{"interval":500},"omits":[2]}],
        "history":[[110,{"Drain":[1,34]}],[2345,{"Drain":[0,34]}]],"seed":52279
    }"#
    a_pause_among_sparse_clients_is_no_let_go: r#"{
        "balancers":[{"clients":{"gap":250,"watches":6},"is_endpoint":false,"monitor":{"fall":10}}],
        "history":[[937,{"FailReadyz":[0,true]}]],"seed":13082
    }"#
    a_member_with_the_most_connections_of_a_proxy_with_no_check_is_not_drained: r#"{
        "balancers":[{"algorithm":"LeastConnections","check":"None"}],
        "history":[[8521,{"Load":[0,300]}],[248,{"Drain":[0,197]}]],"seed":71792
    }"#
    canaries_that_miss_by_chance_are_no_let_go: r#"{
        "balancers":[{"algorithm":"Random","check":"None","forwarding":"Passthrough"},{"is_endpoint":false}],
        "has_dead_address":true,"history":[[4491,{"Drain":[0,343]}]],"seed":55590
    }"#
    clients_of_a_node_that_ignores_its_checks_are_not_shed: r#"{
        "balancers":[{"check":"SidePortAnyStatus","clients":{"watches":6},"is_endpoint":false,"place":{"Worker":0}}],
        "history":[[9750,{"FailReadyz":[1,true]}]],"seed":31034
    }"#
    one_proxy_lets_go_while_canaries_come_through_another: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Readyz","forwarding":{"Haproxy":{"redispatch":false}}},{"check":"SidePortAnyStatus"}],
        "history":[[3035,{"Drain":[2,111]}]],"seed":62574
    }"#
    pulses_follow_a_monitor_that_a_hang_had_slowed: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tls","is_reachable":false,"monitor":{"interval":1000}}],
        "history":[[37073,{"Hang":[2,true]}],[8482,{"Hang":[2,false]}],[2799,{"Drain":[2,120]}]],
        "seed":60495
    }"#
    faster_checks_of_a_failing_member_do_not_shorten_the_interval: r#"{
        "balancers":[{"is_reachable":false},{"monitor":{"changing":1000,"down":4000,"fall":5}}],
        "history":[[266,{"ChangeManifest":0}]],"seed":40703
    }"#
    an_apiserver_that_never_gets_ready_is_restarted_in_each_drain: r#"{
        "balancers":[],
        "history":[[4152,{"FailReadyz":[0,true]}],[14458,{"Drain":[0,197]}],[23,"AwaitStops"],[4512,{"Resume":0}],[8561,{"Drain":[0,197]}]],
        "seed":57961,"service":{"has_policy":true,"pods":{"watches":1}}
    }"#
    the_service_lists_a_member_as_soon_as_its_hook_is_over: r#"{
        "agents":{"hook_limit":26500},"apiservers":{"forbids":12000},
        "balancers":[{"clients":{"gap":250}}],
        "history":[[923,{"ChangeManifest":0}],[731,{"ChangeManifest":1}]],"members":2,
        "seed":84372,"service":{"has_policy":true,"pods":{"gap":100}}
    }"#
    a_peer_that_lost_power_explains_an_outage: r#"{
        "balancers":[{"algorithm":"SourceHash","backups":[2]}],
        "history":[[4386,{"Drain":[1,197]}],[801,{"PowerOff":0}]],"seed":41593
    }"#
    a_lone_member_is_admitted_while_it_starts: r#"{
        "absent":[1],"apiservers":{"forbids":3000},"balancers":[{}],
        "history":[[4032,{"ChangeManifest":0}]],"members":2,"seed":1197
    }"#
    a_new_agent_learns_its_balancer_before_it_withdraws: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tcp","monitor":{"interval":1000,"rise":5},"omits":[0,2]}],
        "history":[[6084,{"Replace":1}],[392,"AwaitStops"],[2147,{"PowerOn":1}],[66,{"Replace":1}]],
        "seed":55519
    }"#
    a_nodes_haproxy_lets_go_before_the_apiserver_restarts: r#"{
        "agents":{"gate":true,"node_proxies":true},
        "balancers":[{"check":"TlsVarying","forwarding":{"Haproxy":{"redispatch":false}},"place":{"Worker":0}}],
        "history":[[2157,{"ChangeManifest":2}]],"seed":2343,
        "service":{"has_policy":true,"may_leave":true}
    }"#
    a_prober_beside_a_nodes_proxy_is_no_client: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tcp","is_endpoint":false,"place":{"Worker":0}},{"check":"Readyz","clients":{"gap":null},"is_endpoint":false,"place":{"Worker":0}}],
        "history":[[10348,{"Drain":[1,129]}]],"seed":56462,"service":{"has_policy":true}
    }"#
    a_prober_beside_a_nodes_proxy_with_no_check_keeps_no_gate_open: r#"{
        "agents":{"gate":true,"node_proxies":true},
        "balancers":[{"check":"None","forwarding":"Nginx","is_endpoint":false,"place":{"Worker":0}},{"clients":{"gap":null},"is_endpoint":false,"place":{"Worker":0}}],
        "history":[[7998,{"Drain":[0,129]}]],"seed":31626,
        "service":{"has_policy":true,"may_leave":true}
    }"#
    a_prober_is_doubted_beside_a_balancer_that_only_peers_know: r#"{
        "balancers":[{"algorithm":"SourceHash","clients":{"gap":250},"monitor":{"interval":5000}},{"clients":{"gap":250},"is_endpoint":false,"place":{"Worker":0}},{"check":"Readyz","clients":{"gap":null},"is_endpoint":false,"monitor":{"interval":1000},"place":{"Worker":0}}],
        "history":[[5866,{"Replace":1}]],"members":2,"seed":17199,
        "service":{"has_policy":true,"pods":{"gap":100,"watches":6}}
    }"#
    canaries_do_not_speak_for_a_hashing_proxy_that_they_never_met: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tcp","forwarding":"Passthrough"},{"algorithm":"SourceHash","check":"Tcp","clients":{"gap":1000}}],
        "history":[[69,{"Cordon":1}]],"seed":28073
    }"#
    a_tls_monitor_keeps_its_only_member_beside_a_prober: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Readyz","forwarding":"Passthrough","omits":[0,2]},{"clients":{"gap":null},"is_endpoint":false}],
        "history":[[1325,{"Drain":[1,129]}]],"seed":46764
    }"#
    a_restart_revives_no_checker_that_has_moved: r#"{
        "agents":{"gate":true},"balancers":[{"check":"Tcp"}],
        "history":[[4174,{"FailReadyz":[1,true]}],[14323,{"MoveSource":{"balancer":0}}],[8373,{"ChangeManifest":2}],[227,{"StartAgent":1}]],
        "seed":49161
    }"#
    a_hook_waits_for_kube_proxy_when_a_peer_withdraws_meanwhile: r#"{
        "agents":{"gate":true},"apiservers":{"shutdown_delay":0},
        "balancers":[{},{"check":"TcpEnded","is_reachable":false}],
        "history":[[961,{"ChangeManifest":0}],[29,{"ChangeManifest":1}],[597,{"ChangeManifest":2}]],
        "seed":41080,
        "service":{"has_cilium":true,"has_policy":true,"may_leave":true,"pods":{"gap":100,"watches":6}}
    }"#
    a_member_that_nginx_rests_after_a_trial_sheds_nothing: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"None","clients":{"gap":250,"watches":6},"forwarding":"Nginx"},{}],
        "history":[[13034,{"FailReadyz":[0,true]}]],"members":2,"seed":43524
    }"#
    a_nodes_proxy_is_not_shed_with_another_proxys_clients: r#"{
        "agents":{"gate":true,"node_proxies":true},
        "balancers":[{"algorithm":"SourceHash"},{"check":"None","clients":{"watches":6},"is_endpoint":false,"place":{"Worker":1}}],
        "history":[[297,{"FailReadyz":[2,true]}]],"seed":81441,"service":{"has_policy":true}
    }"#
    a_check_that_passes_voids_the_canaries_proof: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tls","clients":{"gap":250,"watches":6},"forwarding":{"Haproxy":{"redispatch":false}},"monitor":{"down":1000,"fall":2,"rise":1}}],
        "history":[[7837,{"FailReadyz":[2,true]}]],"seed":101739
    }"#
    a_drained_member_notices_a_tls_monitor_that_has_moved: r#"{
        "agents":{"gate":true},"balancers":[{"algorithm":"LeastConnections","check":"Readyz"}],
        "history":[[16920,{"Drain":[0,200]}],[844,"AwaitStops"],[3470,{"MoveSource":{"balancer":0}}]],
        "seed":24762
    }"#
    a_proxys_old_address_keeps_no_member_from_withdrawing: r#"{
        "agents":{"gate":true},"balancers":[{"check":"Tcp"}],
        "history":[[864,{"PowerOff":1}],[889,{"PowerOn":1}],[7734,{"MoveSource":{"balancer":0}}],[451,{"Drain":[1,207]}]],
        "seed":48269
    }"#
    a_dead_address_does_not_slow_a_drain: r#"{
        "balancers":[{"monitor":{"interval":500,"timeout":500}}],"has_dead_address":true,
        "history":[[5388,{"Drain":[4,197]}]],"members":5,"seed":47031,
        "service":{"pods":{"gap":100,"watches":6}}
    }"#
    canaries_that_a_closed_port_loses_are_no_let_go: r#"{
        "apiservers":{"shutdown_delay":0},
        "balancers":[{"check":"None","forwarding":"Passthrough"}],
        "history":[[8249,{"ChangeManifest":1}],[5009,{"Cordon":1}]],"seed":89107,
        "service":{"has_policy":true,"may_leave":true}
    }"#
    a_pause_among_clients_that_outlast_any_fall_is_no_let_go: r#"{
        "balancers":[{"algorithm":"SourceHash","check":"SidePortAnyStatus","clients":{"gap":250,"watches":6}}],
        "history":[[569,{"Drain":[1,118]}]],"seed":9841
    }"#
    pulses_keep_a_member_out_whose_monitor_slows_after_a_pass: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tcp","forwarding":{"Haproxy":{"redispatch":false}},"monitor":{"down":250,"interval":500}}],
        "history":[[10769,{"ChangeManifest":1}]],"seed":62320
    }"#
    a_member_that_answers_403_stays_closed_when_it_is_cut_off: r#"{
        "agents":{"gate":true},"apiservers":{"forbids":12000},"balancers":[{"check":"None"}],
        "history":[[13392,{"Drain":[1,197]}],[29,"AwaitStops"],[1040,{"Resume":1}],[4281,{"CutOff":[1,true]}]],
        "seed":82679,"service":{"pods":{"watches":600}}
    }"#
    a_checker_is_missed_while_the_apiserver_stops: r#"{
        "agents":{"gate":true},"apiservers":{"forbids":12000},
        "balancers":[{"check":"Tcp","clients":{"watches":6},"monitor":{"interval":500}}],
        "history":[[263,{"Drain":[0,218]}],[4695,{"MoveSource":{"balancer":0}}],[910,{"Resume":0}]],
        "seed":71795
    }"#
    a_joining_member_that_stops_refuses_no_pod: r#"{
        "agents":{"gate":true},"apiservers":{"forbids":12000},"balancers":[],
        "history":[[1910,{"PowerOff":1}],[2367,{"PowerOn":1}],[5023,{"ChangeManifest":1}]],
        "seed":99876,"service":{"lag":4000,"pods":{"gap":100}}
    }"#
    the_only_member_of_a_proxy_on_the_members_stays: r#"{
        "agents":{"gate":true},"balancers":[{"check":"Tcp","omits":[1],"place":"Members"}],
        "history":[[575,{"ChangeManifest":0}],[15579,{"SetCheck":{"balancer":0,"check":"SidePortWithState"}}]],
        "members":2,"seed":101960
    }"#
    a_starting_member_refuses_no_balancer_that_has_no_other: r#"{
        "agents":{"gate":true,"guard_limit":197000},"apiservers":{"forbids":12000},
        "balancers":[{"check":"TlsVarying","monitor":{"fall":2},"omits":[0,1]}],
        "history":[[6090,{"Replace":2}],[686,"AwaitStops"],[516,{"PowerOn":2}]],"seed":33410
    }"#
    a_node_that_connects_too_often_for_a_monitor_is_refused_like_any_other: r#"{
        "agents":{"gate":true,"node_proxies":true},
        "balancers":[{"check":"None","forwarding":"Nginx","is_endpoint":false,"place":{"Worker":0}},
            {"check":"TcpEnded","clients":{"gap":null},"is_endpoint":false,"monitor":{"interval":10},"place":{"Worker":0}},{}],
        "history":[[1000,{"Drain":[0,200]}]],"service":{"has_policy":true,"may_leave":true}
    }"#
    clients_that_keep_their_addresses_are_not_taken_for_nodes: r#"{
        "agents":{"gate":true,"node_proxies":true},
        "balancers":[{"clients":{"are_small":true},"forwarding":"Passthrough"}],
        "history":[[588,{"Drain":[0,215]}]],"seed":14033,"service":{"has_policy":true,"may_leave":true}
    }"#
    a_new_member_waits_for_the_monitor_that_a_node_has_for_its_peers: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tcp"},{"check":"Readyz","is_endpoint":false,"monitor":{"interval":5000},"place":{"Worker":1}}],
        "history":[[4413,{"PowerOff":0}],[4711,{"PowerOn":0}],[923,{"Drain":[0,261]}]],"seed":17680,
        "service":{"has_policy":true}
    }"#
    a_new_member_finds_out_early_that_a_monitor_is_on_no_node: r#"{
        "agents":{"gate":true,"node_proxies":true},
        "balancers":[{"check":"Tcp","is_reachable":false,"monitor":{"interval":10000}},{"clients":{"gap":null},"is_endpoint":false}],
        "history":[[4263,{"Replace":0}],[690,"AwaitStops"],[2134,{"PowerOn":0}],[3826,{"Drain":[0,473]}]],
        "seed":61861
    }"#
    a_new_member_tells_its_peers_of_a_monitor_that_it_is_still_learning: r#"{
        "absent":[2],
        "balancers":[{"clients":{"watches":6}},{"forwarding":"Passthrough","is_endpoint":false,"monitor":{"down":4000,"fall":1}}],
        "history":[[638,{"Replace":1}],[50,"AwaitStops"],[3055,{"PowerOn":1}],[937,{"Drain":[0,62]}]],
        "seed":83067
    }"#
    a_new_member_waits_for_a_proxy_that_rests_it: r#"{
        "agents":{"gate":true},
        "balancers":[{"monitor":{"interval":500}},{"check":"None","forwarding":"Nginx"}],
        "history":[[13534,{"Replace":2}],[81,"AwaitStops"],[2811,{"PowerOn":2}],[8627,{"ChangeManifest":2}]],
        "seed":68977,"service":{"has_policy":true,"may_leave":true}
    }"#
    a_checker_that_may_be_a_balancer_gets_its_time_to_admit_a_peer: r#"{
        "balancers":[{},{"forwarding":"Passthrough","is_endpoint":false,"monitor":{"interval":5000,"rise":5}}],
        "history":[[18286,{"ChangeManifest":0}],[2579,{"ChangeManifest":1}]],"members":2,"seed":58387
    }"#
    a_sick_member_passes_until_every_monitor_has_taken_its_peer_back: r#"{
        "balancers":[{"is_endpoint":false,"monitor":{"fall":2,"interval":5000}},{"monitor":{"rise":1}}],
        "history":[[2563,{"FailReadyz":[0,true]}],[348,{"Replace":1}]],"members":2,"seed":69725
    }"#
    a_sick_member_passes_until_a_peer_that_has_just_joined_is_admitted: r#"{
        "absent":[1],"balancers":[{"monitor":{"rise":5,"timeout":5000}}],
        "history":[[10958,{"PowerOn":1}],[521,{"FailReadyz":[0,true]}]],"members":2,"seed":1072415
    }"#
    a_balancer_that_cannot_reach_the_member_is_not_blamed_for_old_connections: r#"{
        "balancers":[{"clients":{"watches":6},"monitor":{"interval":500}}],
        "history":[[184,{"Sever":[2,true]}],[13887,{"Drain":[2,197]}]],"seed":86629
    }"#
    a_few_clients_of_a_proxy_that_the_peers_know_end_drained: r#"{
        "balancers":[{"check":"None","forwarding":"Nginx"},{"monitor":{"interval":1000}}],
        "history":[[4037,{"Sever":[0,true]}],[14526,{"Drain":[0,111]}],[4923,{"Sever":[0,false]}]],
        "members":5,"seed":53596
    }"#
    a_proxy_does_not_explain_canaries_that_keep_their_address: r#"{
        "agents":{"gate":true},"balancers":[{"check":"None","forwarding":"Passthrough"},{"check":"None"}],
        "history":[[17258,{"Replace":1}]],"seed":52947
    }"#
    a_client_that_was_refused_does_not_pass_for_a_failed_check: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"None","forwarding":"Passthrough","place":"Appliance"}],
        "history":[[5124,{"PowerOff":1}],[13260,{"PowerOn":1}],[172,{"Replace":1}]],"seed":92960,
        "service":{"has_policy":true,"may_leave":true}
    }"#
    a_checker_on_a_member_does_not_make_a_tls_monitor_pass_for_a_client: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Readyz","forwarding":"Passthrough","omits":[0,1]},{"place":"Members"}],
        "history":[[18265,{"Drain":[2,132]}]],"seed":1073013
    }"#
    canaries_do_not_speak_for_a_proxy_that_none_came_through: r#"{
        "agents":{"gate":true,"node_proxies":true},
        "balancers":[{"algorithm":"SourceHash","check":"None"},{}],
        "history":[[2990,{"Drain":[1,217]}],[29396,{"CutOff":[1,false]}]],"seed":1032625,
        "service":{"has_policy":true,"may_leave":true}
    }"#
    the_gate_does_not_refuse_a_balancer_that_has_no_other_member: r#"{
        "absent":[2],"agents":{"gate":true},
        "balancers":[{"check":"Tcp","is_endpoint":false,"monitor":{"interval":500},"omits":[0]}],
        "history":[[635,{"Replace":1}],[58,"AwaitStops"],[3388,{"PowerOn":1}],[23,{"Replace":1}]],
        "seed":1086670
    }"#
    a_sick_member_waits_for_the_gate_of_one_that_fell_sick_later: r#"{
        "agents":{"gate":true},"balancers":[{"check":"Tls"}],
        "history":[[723,{"FailReadyz":[2,true]}],[5068,{"FailReadyz":[0,true]}]],"seed":1027866
    }"#
    a_sick_member_waits_for_the_trial_of_one_that_is_ahead: r#"{
        "agents":{"gate":true},"balancers":[{"check":"Tls","monitor":{"interval":1000}}],
        "history":[[1783,{"FailEveryReadyz":true}],[8726,{"FailReadyz":[1,false]}]],"seed":1078759
    }"#
    a_restarted_agent_gives_kube_proxy_its_time_before_it_refuses_a_node: r#"{
        "agents":{"gate":true},"balancers":[{"check":"Tcp","place":{"Worker":0}}],
        "history":[[7956,{"ChangeManifest":2}],[1361,{"StartAgent":2}]],"seed":1001141,
        "service":{"has_policy":true,"lag":4000,"may_leave":true,"pods":{"gap":250}}
    }"#
    a_peer_that_has_only_announced_takes_the_pods: r#"{
        "apiservers":{"ends_watches":false,"shutdown_delay":0},"balancers":[{}],"has_dead_address":true,
        "history":[[87,{"Replace":0}],[6191,{"Drain":[1,197]}]],"members":2,"seed":1010489,
        "service":{"has_cilium":true,"has_policy":true,"may_leave":true,"pods":{"gap":100}}
    }"#
    many_small_clients_do_not_pass_for_a_quick_tls_monitor: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"None","clients":{"are_small":true},"is_reachable":false,"place":"Appliance"}],
        "history":[[1806,{"Drain":[2,197]}]],"members":4,"seed":51985
    }"#
    a_small_client_is_no_check_that_slipped_past_a_pulse: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"TcpEnded","clients":{"are_small":true},"forwarding":{"Haproxy":{"redispatch":false}},"monitor":{"changing":1000}}],
        "history":[[888,{"Replace":0}],[15244,{"ChangeManifest":2}]],"seed":1026008
    }"#
    pulses_that_begin_amid_a_window_skip_it: r#"{
        "agents":{"gate":true},
        "balancers":[{"clients":{"gap":250}},{"check":"Tcp","forwarding":{"Haproxy":{"redispatch":false}},"is_endpoint":false,"monitor":{"interval":1000},"place":{"Worker":0}}],
        "history":[[1285,{"Replace":1}]],"seed":1021696,
        "service":{"has_policy":true,"may_leave":true,"pods":{"gap":100}}
    }"#
    a_monitor_that_has_just_been_mended_is_not_blamed: r#"{
        "balancers":[{"check":"None"}],
        "history":[[32014,{"SetCheck":{"balancer":0,"check":"SidePort"}}],[4994,{"Drain":[2,197]}]],
        "seed":1057529,"service":{"pods":{"gap":100}}
    }"#
    a_proxy_that_was_refused_in_a_join_and_makes_no_check_is_named: r#"{
        "agents":{"gate":true},"balancers":[{"algorithm":"SourceHash","check":"None"}],
        "history":[[1007,{"PowerOff":2}],[232,{"PowerOn":2}],[2667,{"Drain":[2,197]}]],"seed":1098187
    }"#
    a_member_that_returns_for_one_path_does_not_leave_again: r#"{
        "balancers":[{"omits":[1]},{"clients":{"gap":null},"is_endpoint":false}],
        "history":[[12613,{"Drain":[0,111]}],[14906,{"Replace":2}],[142,"AwaitStops"],[1291,{"Neighbour":2}]],
        "seed":2051895
    }"#
    a_proxy_is_not_taken_for_the_balancer_that_keeps_addresses: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tls","forwarding":"Passthrough","omits":[0,2]},{},{"is_endpoint":false}],
        "history":[[7399,{"Drain":[1,343]}]],"seed":2015503
    }"#
    two_sick_members_that_are_cut_off_from_each_other_keep_the_pool: r#"{
        "balancers":[{}],"history":[[263,{"CutOff":[1,true]}],[6481,{"FailEveryReadyz":true}]],
        "members":2,"seed":2039112
    }"#
    a_busy_member_is_not_let_go_before_a_check_has_failed: r#"{
        "agents":{"gate":true},
        "balancers":[{"algorithm":"LeastConnections","check":"Tcp","forwarding":{"Haproxy":{"redispatch":false}},"monitor":{"fall":1,"interval":10000}}],
        "history":[[10896,{"Cordon":1}],[942,{"Load":[1,300]}]],"seed":2029252
    }"#
    the_faster_checks_of_a_member_that_is_down_do_not_shorten_its_rise: r#"{
        "balancers":[{"is_endpoint":false,"monitor":{"down":2500,"fall":1,"interval":5000,"rise":5}}],
        "history":[[7010,{"ChangeManifest":0}],[530,{"ChangeManifest":1}],[31,{"ChangeManifest":2}]],
        "seed":2096043
    }"#
    trials_begin_again_once_nginx_has_rested_the_member: r#"{
        "agents":{"gate":true},"balancers":[{"check":"None","forwarding":"Nginx"}],
        "history":[[485,{"Drain":[1,197]}],[182,"AwaitStops"],[180,{"Resume":1}],[923,{"Drain":[1,197]}]],
        "members":2,"seed":2029961
    }"#
    pulses_keep_the_pace_from_before_a_hang: r#"{
        "agents":{"gate":true},
        "balancers":[{"algorithm":"SourceHash","check":"Readyz","monitor":{"interval":10000}}],
        "history":[[516,{"Hang":[2,true]}],[41882,{"Hang":[2,false]}],[10414,{"Drain":[2,260]}]],
        "seed":2071516
    }"#
    a_slow_monitor_that_a_new_agent_is_learning_is_not_blamed: r#"{
        "agents":{"gate":true},
        "balancers":[{},{"check":"Tls","is_endpoint":false,"monitor":{"interval":15000}}],
        "history":[[522,{"Replace":2}],[159,"AwaitStops"],[2297,{"PowerOn":2}],[201,{"Drain":[2,343]}]],
        "seed":2046382
    }"#
    a_tls_monitor_that_changes_its_pace_is_not_forgotten: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Readyz","is_reachable":false,"monitor":{"changing":2500,"interval":5000,"rise":5}}],
        "history":[[2596,{"Drain":[0,197]}],[490,"AwaitStops"],[4834,{"Resume":0}],[760,{"Drain":[0,197]}]],
        "seed":2029245
    }"#
    a_refused_clients_retry_does_not_make_the_clients_sparse: r#"{
        "agents":{"gate":true},
        "balancers":[{"clients":{"watches":1},"forwarding":"Passthrough"},{"check":"Readyz","clients":{"lifetime":20000,"watches":1},"is_endpoint":false}],
        "history":[[129,{"Drain":[0,197]}]],"seed":56719,"service":{"has_policy":true}
    }"#
    a_pulse_just_after_a_restart_is_left_out_however_short: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tls","clients":{"gap":250},"forwarding":{"Haproxy":{"redispatch":false}}}],
        "history":[[521,{"Crash":2}]],"seed":2040355
    }"#
    a_nodes_proxy_that_is_the_endpoint_is_not_refused_on_the_flags_word: r#"{
        "agents":{"gate":true,"node_proxies":true},
        "balancers":[{"check":"SidePortAnyStatus","forwarding":{"Haproxy":{"redispatch":false}},"place":{"Worker":0}}],
        "history":[[3946,{"Drain":[0,124]}]],"seed":2061567,
        "service":{"has_policy":true,"may_leave":true}
    }"#
    a_monitor_that_has_left_the_api_port_gets_no_pulse: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tcp","forwarding":{"Haproxy":{"retries":0}}}],
        "history":[[3492,{"SetCheck":{"balancer":0,"check":"SidePortWithState"}}],[3259,{"ChangeManifest":0}]],
        "seed":63725
    }"#
    a_restarted_agent_lets_refused_clients_in_before_it_pulses: r#"{
        "agents":{"gate":true},
        "balancers":[{},{"check":"TlsVarying","forwarding":{"Haproxy":{"redispatch":false}},"monitor":{"interval":1000}}],
        "history":[[1701,{"Replace":3}],[466,{"StartAgent":3}]],"members":5,"seed":73835
    }"#
    pulses_learn_a_faster_pace_although_a_rise_comes_between: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tcp","forwarding":{"Haproxy":{"redispatch":false}},"monitor":{"changing":500,"down":500,"fall":1}}],
        "history":[[9250,{"ChangeManifest":4}]],"members":5,"seed":98008
    }"#
    pulses_get_new_chances_at_a_pace_that_they_have_learnt: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tcp","forwarding":{"Haproxy":{"redispatch":false}},"monitor":{"changing":1000}}],
        "history":[[4022,{"ChangeManifest":2}],[4462,"Reload"]],"seed":2037531
    }"#
    a_nodes_monitor_that_is_being_learnt_is_not_refused_solidly: r#"{
        "agents":{"gate":true,"node_proxies":true},
        "balancers":[{"check":"TlsVarying","forwarding":{"Haproxy":{"redispatch":false}},"is_endpoint":false,"place":{"Worker":1}}],
        "history":[[1790,{"Replace":1}],[867,"AwaitStops"],[6193,{"PowerOn":1}],[6664,{"Drain":[1,218]}]],
        "seed":46640,"service":{"has_policy":true,"may_leave":true}
    }"#
    a_sick_member_keeps_its_turn_through_a_long_fall: r#"{
        "agents":{"gate":true},"balancers":[{"check":"Tcp","monitor":{"fall":10}}],
        "history":[[3676,{"FailReadyz":[2,true]}],[11175,{"Drain":[0,206]}]],"seed":2083577
    }"#
    a_sick_member_that_is_out_of_the_pool_takes_no_turn: r#"{
        "agents":{"gate":true},"balancers":[{"check":"Readyz","monitor":{"interval":1000}}],
        "history":[[5039,{"FailReadyz":[2,true]}],[9471,{"Replace":1}]],"seed":25827
    }"#
    a_cordon_closes_no_second_gate_to_a_proxy_with_no_check: r#"{
        "agents":{"gate":true},"balancers":[{"check":"None"}],
        "history":[[14912,{"Drain":[1,197]}],[922,"AwaitStops"],[4215,{"Cordon":0}]],
        "seed":3034676
    }"#
    the_old_address_of_a_proxy_with_no_check_is_not_blamed: r#"{
        "agents":{"gate":true},"balancers":[{"check":"None","clients":{"watches":6}}],
        "history":[[466,{"Drain":[0,197]}],[36,"AwaitStops"],[2621,{"MoveSource":{"balancer":0}}],[2861,{"Resume":0}],[8017,{"ChangeManifest":0}]],
        "seed":50194
    }"#
    a_prober_is_doubted_at_the_interval_that_is_measured: r#"{
        "apiservers":{"forbids":3000},
        "balancers":[{"clients":{"gap":null},"is_endpoint":false,"monitor":{"interval":500},"place":{"Worker":0}}],
        "history":[[2816,{"PowerOff":2}],[5011,{"PowerOn":2}],[4344,{"Drain":[2,61]}]],
        "seed":84904,"service":{"pods":{"gap":100}}
    }"#
    a_proxy_is_not_blamed_before_the_first_canaries_are_back: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"None","clients":{"are_small":true,"watches":6}},{},{"is_reachable":false}],
        "history":[[2583,{"Replace":0}]],"seed":91994,"service":{"pods":{"gap":100}}
    }"#
    one_passed_check_voids_the_canaries_proof: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tcp","clients":{"gap":1000},"forwarding":{"Haproxy":{"redispatch":false}},"monitor":{"down":1000,"rise":1}}],
        "history":[[7764,{"FailReadyz":[1,true]}]],"seed":2000638
    }"#
    no_let_go_is_assumed_right_after_a_check_that_was_let_through: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Readyz","forwarding":"Passthrough","is_reachable":false,"monitor":{"changing":500,"fall":10,"interval":1000}}],
        "history":[[2579,{"Drain":[1,197]}]],"seed":98555
    }"#
    pulses_that_meet_only_a_probers_checks_are_given_up: r#"{
        "agents":{"gate":true},
        "balancers":[{},{"check":"Readyz","is_endpoint":false,"place":{"Worker":0}},{"check":"Tcp","clients":{"gap":null},"is_endpoint":false,"place":{"Worker":0}}],
        "history":[[1971,{"Drain":[1,135]}]],"seed":3013406,
        "service":{"has_policy":true,"may_leave":true}
    }"#
    an_apiserver_that_crashes_before_its_handoff_still_leaves_the_service: r#"{
        "balancers":[{"clients":{"gap":null},"is_endpoint":false,"monitor":{"interval":1000}}],
        "history":[[2907,{"Cordon":0}],[429,{"Drain":[0,112]}],[3521,{"Crash":0}]],"seed":51526,
        "service":{"has_policy":true,"pods":{"watches":6}}
    }"#
    a_member_that_came_back_for_a_peers_stop_is_counted_on: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tcp","forwarding":{"Haproxy":{"redispatch":false}}}],
        "history":[[538,{"Drain":[0,197]}],[8119,{"ChangeManifest":1}]],"members":2,"seed":46957
    }"#
    an_outage_ends_where_members_share_a_certificate: r#"{
        "agents":{"gate":true},"apiservers":{"look_alike":true},"balancers":[{"check":"Readyz"}],
        "history":[[380,{"FailEveryReadyz":true}],[24,{"Replace":0}],[7670,{"FailEveryReadyz":false}]],
        "seed":57388
    }"#
    a_proxy_that_can_reach_a_drained_member_again_is_noticed: r#"{
        "balancers":[{"check":"None","forwarding":"Nginx"},{"clients":{"gap":250},"monitor":{"interval":1000}}],
        "history":[[4037,{"Sever":[0,true]}],[14526,{"Drain":[0,111]}],[4923,{"Sever":[0,false]}]],
        "members":5,"seed":53596
    }"#
    one_balancers_rotation_is_no_proof_for_another_that_hashes: r#"{
        "balancers":[{"algorithm":"SourceHash","monitor":{"interval":10000}},{}],
        "history":[[286,{"ChangeManifest":0}],[242,{"ChangeManifest":1}],[967,{"ChangeManifest":2}]],
        "seed":3082260
    }"#
    a_tls_monitor_that_has_moved_is_not_blamed_while_it_is_learnt: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Readyz","forwarding":{"Haproxy":{"redispatch":false}},"monitor":{"interval":10000}}],
        "history":[[306,{"ChangeManifest":1}],[7972,{"MoveSource":{"balancer":0}}]],"seed":2042696
    }"#
    a_nodes_proxy_is_not_blamed_for_the_time_that_the_service_took: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Readyz","is_reachable":false,"monitor":{"interval":500}},{"check":"Tcp","is_endpoint":false,"monitor":{"interval":500},"place":{"Worker":0}}],
        "history":[[23859,{"Drain":[1,208]}]],"seed":2096455,
        "service":{"has_cilium":true,"has_policy":true,"may_leave":true}
    }"#
    a_monitor_that_is_learnt_late_is_not_blamed_at_once: r#"{
        "agents":{"gate":true},
        "balancers":[{"monitor":{"interval":500}},{"check":"TlsVarying","is_endpoint":false,"monitor":{"interval":5000}}],
        "history":[[4820,{"Replace":0}],[949,"AwaitStops"],[10548,{"PowerOn":0}],[4775,{"ChangeManifest":0}]],
        "seed":2099084
    }"#
    a_slow_monitor_that_is_being_learnt_gets_its_own_rise_time: r#"{
        "balancers":[{"monitor":{"fall":1,"interval":10000,"rise":5}},{}],
        "history":[[73,{"Replace":0}],[824,"AwaitStops"],[4100,{"PowerOn":0}],[18168,{"Replace":1}]],
        "members":2,"seed":4055084
    }"#
    canaries_that_a_crash_loses_show_no_outage: r#"{
        "balancers":[{"algorithm":"SourceHash"}],
        "history":[[885,{"Drain":[0,197]}],[495,{"Crash":0}]],"seed":4056042
    }"#
    a_pod_that_polls_over_tls_is_no_balancer_with_one_member: r#"{
        "agents":{"gate":true},
        "balancers":[{"algorithm":"Random","clients":{"gap":250,"lifetime":20000,"watches":6},"is_reachable":false,"monitor":{"interval":5000}}],
        "history":[[9000,{"Replace":1}]],"seed":4071793,
        "service":{"pods":{"are_small":true,"gap":250,"watches":6}}
    }"#
    a_balancer_whose_clients_have_stopped_is_not_blamed: r#"{
        "balancers":[{"algorithm":"SourceHash","monitor":{"fall":10,"interval":1000}}],
        "history":[[914,{"Drain":[2,41]}],[4627,"Reload"]],"seed":4059935
    }"#
    pulses_do_not_drift_from_fast_tls_checks: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"TlsVarying","forwarding":{"Haproxy":{"redispatch":false}},"monitor":{"interval":500}}],
        "history":[[2379,{"ChangeManifest":0}]],"seed":70763
    }"#
    a_nodes_proxy_that_awaits_the_service_delays_no_blame: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"None","forwarding":"Passthrough"},{"check":"Tcp","place":{"Worker":0}}],
        "history":[[1303,{"Replace":1}]],"seed":4037716,
        "service":{"has_cilium":true,"has_policy":true,"may_leave":true}
    }"#
    a_checker_that_has_gone_delays_no_blame: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"None","forwarding":"Passthrough"},{"check":"Tcp","forwarding":"Passthrough"}],
        "history":[[4260,{"MoveSource":{"balancer":1}}],[2074,{"Drain":[0,245]}]],"seed":4086214
    }"#
    a_cordoned_member_waits_for_its_turn_when_its_stop_comes: r#"{
        "agents":{"gate":true},"balancers":[{"check":"Tls","is_reachable":false}],
        "history":[[749,{"Cordon":2}],[955,{"Replace":1}],[830,{"Drain":[2,200]}]],"seed":5099929
    }"#
    sick_members_take_turns_on_a_path: r#"{
        "agents":{"gate":true},"balancers":[{"check":"Tls"}],
        "history":[[1783,{"FailEveryReadyz":true}],[8726,{"FailReadyz":[1,false]}]],"seed":1078759
    }"#
    a_stop_that_cannot_wait_takes_no_turn: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tcp","clients":{"lifetime":2000,"watches":6},"monitor":{"rise":1}}],
        "history":[[1189,{"Drain":[0,197]}],[900,{"ChangeManifest":1}],[859,"AwaitStops"],[1361,{"MoveSource":{"balancer":0}}]],
        "seed":90326
    }"#
    a_trial_is_made_only_in_the_members_turn: r#"{
        "agents":{"gate":true},
        "balancers":[{"backups":[1],"check":"TlsVarying","monitor":{"interval":5000}}],
        "history":[[12264,{"FailReadyz":[0,true]}],[2064,{"Replace":2}]],"seed":5091777
    }"#
    no_pulse_comes_in_a_stop_that_is_no_longer_held: r#"{
        "agents":{"gate":true},
        "balancers":[{"algorithm":"SourceHash","check":"Tls","monitor":{"interval":5000}}],
        "history":[[5714,{"FailReadyz":[1,true]}],[13187,{"ChangeManifest":1}]],"seed":5025170
    }"#
    no_pulse_meets_a_client_that_a_closed_port_has_refused: r#"{
        "agents":{"gate":true},"balancers":[{"algorithm":"SourceHash","check":"Tcp"}],
        "history":[[893,{"FailReadyz":[0,true]}],[4431,{"Crash":0}]],"seed":5048830
    }"#
    a_tls_monitor_that_checks_no_peer_is_not_refused: r#"{
        "agents":{"gate":true},
        "balancers":[{},{"check":"Tls","forwarding":"Passthrough","omits":[0,1]},{"clients":{"gap":null},"is_endpoint":false}],
        "history":[[1616,{"Drain":[2,120]}]],"seed":6055558
    }"#
    a_peer_that_the_endpoint_has_is_not_in_another_balancer: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tls","clients":{"gap":1000},"is_reachable":false,"monitor":{"interval":1000},"omits":[0,2]},{},{}],
        "history":[[3256,{"ChangeManifest":1}]],"seed":5053716
    }"#
    a_proxy_that_moved_during_the_handoff_is_noticed: r#"{
        "agents":{"gate":true},"balancers":[{"check":"None","forwarding":"Nginx"}],
        "history":[[676,{"Drain":[1,197]}],[3568,{"MoveSource":{"balancer":0}}]],"seed":5025907,
        "service":{"has_policy":true,"pods":{"gap":100}}
    }"#
    a_slow_monitor_that_peers_know_is_waited_for: r#"{
        "agents":{"gate":true},
        "balancers":[{"algorithm":"SourceHash","clients":{"lifetime":20000,"watches":1},"place":"Members"},{"algorithm":"Random","clients":{"are_small":true},"forwarding":"Passthrough"},{"check":"TlsVarying","clients":{"are_small":true},"is_endpoint":false,"monitor":{"interval":15000}}],
        "history":[[9747,{"Replace":0}]],"seed":61397,"service":{"pods":{"gap":100}}
    }"#
    a_member_that_nginx_rests_is_not_counted_on: r#"{
        "absent":[2],"agents":{"gate":true},"balancers":[{"check":"None","forwarding":"Nginx"}],
        "history":[[319,{"ChangeManifest":0}],[806,{"ChangeManifest":1}]],"seed":5028395
    }"#
    a_check_that_passes_at_a_down_pace_starts_the_time_again: r#"{
        "agents":{"gate":true},
        "balancers":[{"algorithm":"SourceHash","check":"TcpEnded","clients":{"gap":1000},"monitor":{"down":5000,"interval":10000,"rise":1}}],
        "history":[[11393,{"ChangeManifest":4}]],"members":5,"seed":3043103
    }"#
    no_let_go_is_assumed_right_after_an_open_beat: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"TlsVarying","clients":{"gap":1000},"forwarding":{"Haproxy":{"redispatch":false}},"is_reachable":false,"monitor":{"fall":10,"interval":500}}],
        "history":[[401,{"ChangeManifest":0}],[12,{"ChangeManifest":1}],[570,{"ChangeManifest":2}]],
        "seed":99448
    }"#
    the_waits_for_retries_and_for_quiet_overlap: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tcp","clients":{"gap":1000},"is_reachable":false,"monitor":{"interval":1000}},{"monitor":{"interval":1000}}],
        "history":[[832,{"Drain":[0,197]}]],"seed":6014280,
        "service":{"pods":{"gap":100,"watches":6}}
    }"#
    a_gate_that_turns_solid_still_waits_for_retries: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tls","forwarding":"Passthrough","monitor":{"interval":500,"rise":1}}],
        "history":[[2347,{"Replace":1}]],"seed":5005501
    }"#
    one_balancers_canaries_are_no_proof_for_nginx_beside_it: r#"{
        "balancers":[{},{"check":"None","forwarding":"Nginx"}],
        "history":[[562,{"Crash":1}],[4268,{"Replace":1}]],"seed":6074540
    }"#
    one_old_handshake_does_not_hide_the_cause: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tcp","monitor":{"interval":500},"place":"Members"}],
        "history":[[277,{"ChangeManifest":0}]],"seed":5012365
    }"#
    the_fast_checks_of_a_rise_do_not_set_the_pulses: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tls","forwarding":{"Haproxy":{"redispatch":false}},"monitor":{"changing":1000,"rise":5}}],
        "history":[[689,{"Drain":[0,218]}],[371,"AwaitStops"],[453,{"Resume":0}],[642,{"Drain":[0,218]}]],
        "seed":5018409
    }"#
    a_restarted_agent_does_not_pulse_at_the_pace_of_a_rise: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tcp","forwarding":{"Haproxy":{"redispatch":false}},"monitor":{"changing":1000,"rise":5}}],
        "history":[[24009,{"Drain":[0,206]}],[956,"AwaitStops"],[193,{"StartAgent":0}],[207,{"Resume":0}],[734,{"Drain":[0,206]}]],
        "seed":5008423
    }"#
    the_slower_of_two_monitors_at_one_address_gives_the_time: r#"{
        "balancers":[{"place":"Members"},{"monitor":{"interval":10000,"rise":5},"place":"Members"}],
        "history":[[16168,{"Drain":[1,491]}],[21955,{"Cordon":0}],[1114,"AwaitStops"],[58,{"Resume":1}]],
        "members":2,"seed":5095300
    }"#
    a_monitor_of_readyz_is_not_forgotten_while_that_fails: r#"{
        "agents":{"gate":true},
        "balancers":[{"algorithm":"Random","check":"Readyz","clients":{"gap":1000},"forwarding":"Passthrough","is_reachable":false,"monitor":{"changing":250,"down":250,"fall":5,"interval":500,"rise":3,"timeout":500}}],
        "history":[[8245,{"FailEveryReadyz":true}],[14782,{"FailEveryReadyz":false}],[14779,{"ChangeManifest":0}]],
        "seed":97915
    }"#
    a_round_gets_its_canaries_although_the_member_turns_ready: r#"{
        "absent":[2],"balancers":[{}],
        "history":[[953,{"PowerOn":2}],[2014,{"Reach":false}],[188,{"Drain":[2,99]}]],"seed":21024
    }"#
    a_drained_member_returns_in_time_for_the_slowest_monitor: r#"{
        "agents":{"gate":true},"apiservers":{"ends_watches":false,"shutdown_delay":0},
        "balancers":[{},{"check":"Tcp","clients":{"watches":6},"is_endpoint":false,"monitor":{"interval":10000,"rise":5}}],
        "history":[[1358,{"Drain":[1,260]}],[785,"AwaitStops"],[14066,{"ChangeManifest":0}]],
        "members":2,"seed":5011217,"service":{"has_policy":true,"may_leave":true}
    }"#
    a_new_member_waits_to_see_whether_a_checker_brings_clients: r#"{
        "balancers":[{"monitor":{"interval":500},"omits":[0]},{}],
        "history":[[4602,{"PowerOff":1}],[173,{"PowerOn":1}],[7,{"Drain":[1,51]}],[354,"AwaitStops"],[1795,"AwaitStops"]],
        "members":2,"seed":6026343
    }"#
    a_new_member_stays_for_a_monitor_that_it_is_still_learning: r#"{
        "balancers":[{},{"omits":[1]}],
        "history":[[7984,{"Replace":0}],[11003,"AwaitStops"],[14469,{"PowerOn":0}],[4735,{"Drain":[0,267]}]],
        "members":2,"seed":6069307
    }"#
    a_cordon_does_not_count_on_canaries_beside_an_unseen_balancer: r#"{
        "balancers":[{"check":"Tcp","forwarding":"Passthrough","omits":[0,1]},{}],
        "history":[[4426,{"Cordon":2}],[4644,{"SetCheck":{"balancer":0,"check":"SidePort"}}]],
        "seed":97053
    }"#
    a_member_does_not_return_once_its_apiserver_is_signalled: r#"{
        "balancers":[{"clients":{"gap":250},"forwarding":"Passthrough"},{"clients":{"gap":250,"lifetime":20000,"watches":6},"is_endpoint":false,"place":{"Worker":0}}],
        "history":[[281,{"FailEveryReadyz":true}],[246,{"Drain":[0,74]}]],"members":2,
        "seed":3003009,"service":{"pods":{"gap":100,"watches":6}}
    }"#
    the_silence_of_a_closed_port_shows_no_let_go: r#"{
        "balancers":[{"check":"Tcp","forwarding":"Passthrough"},{"is_endpoint":false,"monitor":{"interval":500}}],
        "history":[[11429,{"Crash":0}],[757,{"Drain":[0,99]}]],"seed":75758,
        "service":{"has_policy":true}
    }"#
    a_hook_does_not_cut_the_handoffs_shutdown_delay_short: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Readyz","clients":{"gap":250},"monitor":{"interval":1000}}],
        "history":[[649,{"Drain":[0,197]}],[867,"AwaitStops"],[257,{"ChangeManifest":0}]],
        "seed":6067041,"service":{"pods":{"gap":250,"lifetime":2000,"watches":1}}
    }"#
    a_member_that_had_to_stay_resets_its_streams_too: r#"{
        "apiservers":{"ends_watches":false},"balancers":[{"clients":{"watches":1}}],
        "history":[[3890,{"Replace":1}],[11940,{"ChangeManifest":0}],[111,{"FailEveryReadyz":true}]],
        "members":2,"seed":6044651
    }"#
    members_that_must_all_stop_go_in_the_order_of_their_deadlines: r#"{
        "agents":{"gate":true},
        "balancers":[{"check":"Tcp","place":"Members"},{"check":"Readyz"},{"algorithm":"Random","check":"Tls"}],
        "history":[[8070,{"ChangeManifest":0}],[705,{"ChangeManifest":1}],[782,{"ChangeManifest":2}],[807,{"ChangeManifest":3}],[716,{"ChangeManifest":4}],[4460,"AwaitStops"],[2620,{"FailEveryReadyz":true}]],
        "members":5,"seed":46598,"service":{"lag":4000,"pods":{"gap":100}}
    }"#
}
