//! Drawn worlds that once showed a fault, each shrunk. They are too rare for the seeds that CI runs.

use drainward_simulation::Trial;

macro_rules! worlds {
    ($($name:ident: $json:literal)*) => {$(
        #[test]
        fn $name() {
            let trial = Trial::trace(&$json.parse().expect("a world"));
            assert!(trial.faults().is_empty(), "{trial}");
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
        "balancers":[{},{"is_endpoint":false,"monitor":{"changing":1000,"down":4000,"fall":5}}],
        "history":[[1000,{"Replace":2}]],"seed":52637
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
        "balancers":[{"omits":[1]}],
        "history":[[2187,{"Replace":0}],[819,"AwaitStops"],[842,{"PowerOn":0}],[829,{"Drain":[0,197]}]],
        "members":2,"seed":17044
    }"#
    a_nodes_haproxy_lets_go_before_the_apiserver_restarts: r#"{
        "agents":{"gate":true,"node_proxies":true},
        "balancers":[{"check":"TlsVarying","forwarding":{"Haproxy":{"redispatch":false}},"place":{"Worker":0}}],
        "history":[[2157,{"ChangeManifest":2}]],"seed":2343,
        "service":{"has_policy":true,"may_leave":true}
    }"#
}
