//! All that is not held against the agents, each with its reason. Such a world is still run, and
//! judged in every other way. `docs/internals/worlds.md` has the same list.
//!
//! Two things are not drawn at all:
//! - A member with weight 0. It is checked and gets no canary, just as a backup does, and a drain
//!   must count on the backup.
//! - An apiserver with no shutdown delay, on a member that may not leave the Service by a write.
//!   Any restart of it costs Pods.

use drainward_decision::{HoldKind, Phase, Probe};

use crate::balancer::RunningBalancer;
use crate::member::Member;
use crate::network::Host;
use crate::{Algorithm, Balancer, Check, Cluster, Forwarding, Members, Path, Place, Time, World};

/// How long HAProxy goes on trying a member that does not answer.
const RETRIES: Time = 15_000;
/// The most canaries that are sent at once.
const BATCH: usize = 32;

/// Whether canaries can show that it has a member.
pub fn meets_canaries(spec: &Balancer) -> bool {
    let rotates = spec.algorithm != Algorithm::SourceHash && spec.certificate_of.is_none();
    spec.is_endpoint && spec.is_reachable && rotates
}

/// Whether the gate refuses its clients, and no trial shows that they go elsewhere.
pub fn is_pulsed(cluster: &Cluster, spec: &Balancer) -> bool {
    let is_absent = |one: &usize| cluster.members[*one].is_off();
    let absent = cluster.world.absent.iter().filter(is_absent).collect();
    let listed = Members::first(cluster.members.len())
        .less(spec.omits)
        .less(absent);
    let has_choice = match listed.less(spec.backups).len() {
        0 => spec.uses_all_backups,
        primaries => primaries > 1,
    };
    matches!(spec.forwarding, Forwarding::Haproxy { .. })
        && cluster.world.shows_checks(spec)
        && !spec.check.asks_the_agent()
        && !(spec.moves_on() && meets_canaries(spec) && has_choice)
}

fn running(cluster: &Cluster) -> impl Iterator<Item = &Member> {
    cluster.members.iter().filter(|one| !one.is_off())
}

fn is_starting(member: &Member) -> bool {
    !member.apiserver.serves()
}

/// A balancer that shows no check and meets no canary looks like clients that dial a member
/// directly, and a drain must not wait for those. Two signs give one away: `--node-proxies`, and an
/// endpoint that nothing else accounts for.
pub fn is_hidden(cluster: &Cluster, spec: &Balancer) -> bool {
    let is_named =
        World::shares_address(spec) && cluster.world.agents.is_some_and(|all| all.node_proxies);
    let shows = |spec: &Balancer| cluster.world.shows_checks(spec) || meets_canaries(spec);
    // Beside an address that answers, one that does not looks like a dead one.
    let accounts = |other: &Balancer| {
        shows(other) || (other.is_endpoint && other.is_reachable && !spec.is_reachable)
    };
    let is_missed = spec.is_endpoint && !cluster.balancers.iter().any(|one| accounts(&one.spec));
    // Members dial each other too.
    let is_missed = is_missed && spec.place != Place::Members;
    is_spared(cluster, spec)
        || belies_the_flag(cluster, spec)
        || !(shows(spec) || is_named || is_missed)
}

/// `--node-proxies` says that a Node's proxy goes on to another member when it is refused. Nothing
/// can test that of one which ignores or makes no check, without the loss that the test would show.
fn belies_the_flag(cluster: &Cluster, spec: &Balancer) -> bool {
    World::shares_address(spec)
        && cluster.world.agents.is_some_and(|all| all.node_proxies)
        && matches!(spec.check, Check::None | Check::SidePortAnyStatus)
        && !spec.moves_on()
}

/// A monitor's first three checks look like a person's requests, and over TLS its first seven.
pub fn is_new(cluster: &Cluster, balancer: &RunningBalancer) -> bool {
    let spec = &balancer.spec;
    let is_tls = spec.check.is_tls();
    let (changed, span) = (
        balancer.last_change,
        spec.monitor.interval * if is_tls { 8 } else { 4 },
    );
    // A closed port shows none of them.
    let opened =
        running(cluster).map(|one| one.apiserver.last_exit + cluster.world.apiservers.start);
    let since = opened
        .filter(|at| (changed..changed + span).contains(at))
        .max();
    !meets_canaries(spec) && cluster.now < since.unwrap_or(changed) + span
}

/// Without the policy Pods never stop coming, so their Node can never be refused. Its proxy then
/// looks like a prober beside them, unless a canary comes through it.
fn is_spared(cluster: &Cluster, spec: &Balancer) -> bool {
    awaits_service(spec) && cannot_leave_service(cluster) && !meets_canaries(spec)
}

/// Without the policy, an apiserver that runs lists itself in the Service again.
pub fn cannot_leave_service(cluster: &Cluster) -> bool {
    !cluster.world.service.has_policy
}

/// Where no member sees how the endpoint's clients come, any others look like them.
fn is_unexplained(cluster: &Cluster, member: usize) -> bool {
    let explains = |one: &RunningBalancer| {
        let shows_itself = one.spec.is_proxy() || one.pool.len() > 1;
        let is_seen = one
            .reachable()
            .iter()
            .any(|one| !cluster.members[one].is_off());
        is_seen
            && (cluster.world.shows_checks(&one.spec)
                || (meets_canaries(&one.spec) && shows_itself))
    };
    let mut balancers = cluster.balancers_of(member).peekable();
    (cluster.world.service.pods.exist() || balancers.peek().is_some())
        && !balancers.any(|one| one.spec.is_endpoint)
        && cluster.balancers.iter().any(|one| one.spec.is_endpoint)
        && !cluster.balancers.iter().any(explains)
}

/// A proxy with no visible check has connections to a member, and opens none. It may have dropped
/// the member or moved, or under least connections the member may only be its fullest.
fn lingers(cluster: &Cluster, balancer: &RunningBalancer, member: usize) -> bool {
    let spec = &balancer.spec;
    let is_old = |path, source| {
        matches!(path, Path::Balancer(index) if std::ptr::eq(&raw const cluster.balancers[index], balancer))
            && (source != balancer.source || spec.backups.has(member))
    };
    let mut sockets = cluster.sockets(member);
    spec.is_proxy()
        && !cluster.world.shows_checks(spec)
        && sockets.any(|(_, session, one)| is_old(session.path, one.source))
}

/// Least connections sends nothing to a member that has more than another, by more than canaries
/// can make up. With no visible check, it looks as if it had let go, and no trial can be made.
pub fn is_fullest(cluster: &Cluster, balancer: &RunningBalancer, member: usize) -> bool {
    let load = |one: usize| balancer.servers[one].load;
    let canaries = BATCH * usize::from(meets_canaries(&balancer.spec));
    balancer.spec.algorithm == Algorithm::LeastConnections
        && !cluster.world.shows_checks(&balancer.spec)
        && (balancer.pool.iter()).any(|one| load(member) > load(one) + canaries)
}

/// A balancer that keeps its clients' addresses, and that no canary meets, looks like a prober. And
/// a prober may check only some members, as a cloud's do, without that being a reason to stay.
pub fn hides_its_members(spec: &Balancer) -> bool {
    !spec.is_proxy() && !meets_canaries(spec) && !spec.omits.is_empty() && spec.check != Check::Tcp
}

/// Without the gate, a prober's TLS connections look like clients that the proxy at its address
/// still brings.
fn has_steady_neighbour(cluster: &Cluster, spec: &Balancer) -> bool {
    let is_beside = |one: &RunningBalancer| one.spec.place == spec.place && one.spec.check.is_tls();
    World::shares_address(spec)
        && !cluster.world.has_gate()
        && spec.check.asks_the_agent()
        && cluster.balancers.iter().any(is_beside)
}

/// A fall above the usual 3 looks like that fall, unless the balancer says its state, or canaries
/// or a proxy's clients keep coming in turn. So does a reload, which starts the count again.
pub fn hides_its_fall(cluster: &Cluster, balancer: &RunningBalancer) -> bool {
    let spec = &balancer.spec;
    let takes_turns = matches!(spec.algorithm, Algorithm::RoundRobin | Algorithm::Random);
    let shows_clients = spec.is_proxy()
        && spec.place != Place::Members
        && spec.clients.gap <= Some(250)
        && !(World::shares_address(spec) && cluster.world.service.leave().is_none());
    let keeps_coming = takes_turns
        && spec.backups.is_empty()
        && balancer.severed.is_empty()
        && (meets_canaries(spec) || shows_clients);
    let is_reloaded = balancer
        .reloaded_amid_fall
        .is_some_and(|at| cluster.now < at + spec.monitor.interval * 3);
    let is_slow = spec.monitor.fall > 3 || is_reloaded || spec.check == Check::SidePortAnyStatus;
    is_slow && spec.check != Check::SidePortWithState && !keeps_coming
}

/// A balancer that keeps its clients' addresses, runs on a member, or shows itself to no check or
/// canary, can take a member back and bring clients that look like any others.
pub fn hides_its_return(cluster: &Cluster, spec: &Balancer) -> bool {
    let shows = cluster.world.shows_checks(spec) || spec.is_reachable;
    !spec.is_proxy() || spec.place == Place::Members || !shows
}

/// A balancer's connections from the member's own host look like those of its kubelet.
pub fn is_own_host(balancer: &RunningBalancer, member: usize) -> bool {
    balancer.source == Host::Member.address(member) || balancer.former_host == Some(member)
}

/// The gate cannot tell a proxy's check from its client. So a proxy that does not try a refused
/// member again loses whichever client comes with a check.
fn never_retries(cluster: &Cluster, spec: &Balancer) -> bool {
    let is_lost = match spec.forwarding {
        Forwarding::Haproxy { retries: 0, .. } => true,
        // Its one retry comes at once, and the hash leads to the same member.
        Forwarding::Haproxy {
            retries: 1,
            redispatch,
        } => redispatch && spec.algorithm == Algorithm::SourceHash,
        _ => false,
    };
    is_lost && is_pulsed(cluster, spec)
}

/// With no checks, HAProxy can spend all its retries on two members that are both away. nginx
/// tries every member, and has to be refused. The two look alike in a trial.
fn bounces(cluster: &Cluster, balancer: &RunningBalancer, member: usize) -> bool {
    let is_away = |one: usize| cluster.is_marked(one) || !cluster.members[one].apiserver.is_ready();
    balancer.spec.check == Check::None
        && balancer.spec.forwarding != Forwarding::Nginx
        && (balancer.listed.iter()).any(|one| one != member && is_away(one))
}

/// Only its missing checks show that a balancer cannot reach a member.
fn is_severed_unseen(cluster: &Cluster, balancer: &RunningBalancer) -> bool {
    !balancer.severed.is_empty() && !cluster.world.shows_checks(&balancer.spec)
}

/// A failover that forgets all state takes a drained member back with no warning, and a move to a
/// new address gets past its gate. The handoff's restart cannot be undone by then, nor the gate
/// changed in time.
fn forgets_a_drain(cluster: &Cluster, balancer: &RunningBalancer) -> bool {
    let is_closed = |one: usize| {
        let member = &cluster.members[one];
        let refuses = |one: &&Member| one.gate.refuses(balancer.source, cluster.now);
        let (is_refused, closed) = (refuses(&member), running(cluster).filter(refuses));
        let is_restarting = is_starting(member) && member.apiserver.exits > 0;
        is_restarting || (is_refused && (!balancer.spec.moves_on() || closed.count() > 1))
    };
    let monitor = balancer.spec.monitor;
    let taken_back_by = (balancer.last_failover + monitor.interval)
        .max(balancer.last_change + monitor.interval * Time::from(monitor.rise + 1));
    cluster.now <= taken_back_by && balancer.pool.iter().any(is_closed)
}

/// An agent hears of its apiserver one probe late. A check of the API port finds at once that it has
/// closed or opened, and a client finds a serving apiserver at once, while the gate is still closed.
fn lags(cluster: &Cluster, balancer: &RunningBalancer) -> bool {
    let is_late = |one: usize| {
        let (member, server) = (&cluster.members[one], balancer.servers[one]);
        let Some(says) = cluster.snapshot(one) else {
            return false;
        };
        let seems_closed = says.last_probe == Some(Probe::Refused);
        let seems_broken = seems_closed || says.last_probe == Some(Probe::Forbidden);
        let is_closed_late = (server.is_up || cluster.now < server.went_down + RETRIES)
            && member.gate.refuses(balancer.source, cluster.now)
            && member.apiserver.serves()
            && (seems_broken || (member.apiserver.is_ready() && !says.ready));
        let is_alone = balancer.usable().less(Members::only(one)).is_empty();
        let answers_late = if member.apiserver.listens() {
            seems_closed && is_alone
        } else {
            says.passing || member.apiserver.has_crashed
        };
        is_closed_late || (answers_late && balancer.spec.check.asks_the_agent())
    };
    balancer.listed.iter().any(is_late)
}

/// A monitor that takes any answer of the agent for a pass admits a member whose port is closed.
fn admits_a_closed_port(cluster: &Cluster, spec: &Balancer) -> bool {
    spec.check == Check::SidePortAnyStatus && running(cluster).any(is_starting)
}

/// An apiserver that has never been ready, and serves all the same, looks like one that is starting.
fn is_misread(cluster: &Cluster) -> bool {
    (0..cluster.members.len()).any(|one| {
        let says = cluster.snapshot(one);
        cluster.members[one].apiserver.readyz_fails
            && says.is_some_and(|says| says.phase == Phase::Starting)
    })
}

/// A new agent has seen too few checks to know that its member is a balancer's only one, and while
/// no apiserver serves it cannot find its peers. So it must not be admitted while it answers 403.
fn is_first(cluster: &Cluster, balancer: &RunningBalancer) -> bool {
    let is_new = |one| {
        cluster
            .snapshot(one)
            .is_some_and(|says| says.phase == Phase::Starting)
    };
    let serves = |one: usize| cluster.members[one].apiserver.serves();
    let is_gated = cluster.world.has_gate() && (0..cluster.members.len()).any(serves);
    (balancer.spec.check.asks_the_agent() || is_gated)
        && !balancer.reachable().iter().any(serves)
        && balancer.listed.iter().any(is_new)
}

/// A new apiserver that answers 403 looks like a serving one whose agent's credential has expired.
/// Pods reach that one, so a Node's proxy cannot be refused.
pub fn join(cluster: &Cluster, member: usize) -> bool {
    let mut balancers = cluster.balancers_of(member);
    stop(cluster, member, HoldKind::Command)
        || (cluster.world.apiservers.forbids > 0 && balancers.any(|one| awaits_service(&one.spec)))
}

/// A dead agent answers no check, and leaves its gate as it was. The docs give the fallback.
fn has_dead_agent(cluster: &Cluster) -> bool {
    running(cluster).any(|one| one.agent.is_none())
}

/// A peer that cannot be asked may be staying, or may be withdrawing too.
fn has_silent_peer(cluster: &Cluster) -> bool {
    running(cluster).any(|one| one.is_cut_off)
}

/// Whether it can be refused only once Pods have stopped coming from its Node.
fn awaits_service(spec: &Balancer) -> bool {
    World::shares_address(spec) && !spec.check.asks_the_agent()
}

/// With no right to leave the Service by a write, only SIGTERM stops the Pods. So the apiserver
/// restarts while their Node's proxy still has it.
fn outlasts_restart(cluster: &Cluster, spec: &Balancer) -> bool {
    awaits_service(spec) && cluster.world.service.leave().is_none()
}

/// A client that comes with one of these checks tries again with a later one, so a gate that fails
/// more checks in a row than the client has tries loses it. Which checks may pass depends on the
/// fall and the rise, and those cannot be seen.
fn outpaces_pulses(cluster: &Cluster, spec: &Balancer) -> bool {
    let monitor = spec.monitor;
    let has_few_pauses = matches!(spec.forwarding, Forwarding::Haproxy { retries, redispatch }
        if retries < 3 || (redispatch && spec.algorithm == Algorithm::SourceHash));
    let paces = [monitor.changing, monitor.down].into_iter().flatten();
    is_pulsed(cluster, spec)
        && paces.fold(monitor.interval, Time::min) <= 1000
        && (monitor.fall > 3 || monitor.rise == 1 || has_few_pauses)
}

/// With no check and no second try, it loses clients to a member that has never had power, whether
/// or not another stops.
fn keeps_a_dead_member(cluster: &Cluster, spec: &Balancer) -> bool {
    let mut absent = cluster.world.absent.less(spec.omits).iter();
    spec.check == Check::None && !spec.moves_on() && absent.any(|one| cluster.members[one].is_off())
}

/// Its first checks have yet to take such a member out.
fn finds_a_dead_member(cluster: &Cluster, balancer: &RunningBalancer) -> bool {
    let was_unchecked = balancer.former_check == Check::None && balancer.last_change > 0;
    was_unchecked && (balancer.pool.iter()).any(|one| cluster.members[one].is_off())
}

// What each judgement leaves out.

/// A monitor that has just left the API port looks like one whose check the gate is about to refuse.
fn defeats_pulses(cluster: &Cluster, balancer: &RunningBalancer) -> bool {
    let mut spec = balancer.spec;
    if cluster.now < balancer.last_change + spec.monitor.interval * 3 / 2 {
        spec.check = balancer.former_check;
    }
    never_retries(cluster, &spec) || outpaces_pulses(cluster, &spec)
}

/// Whether a sick member may shed this path's clients too soon. Pods look like the clients of a
/// balancer that keeps their addresses, and it must shed those. So does a Node's proxy with no check.
pub fn shedding(cluster: &Cluster, member: usize, path: Path) -> bool {
    let Path::Balancer(index) = path else {
        return true;
    };
    let balancer = &cluster.balancers[index];
    // They do not come back through a proxy that is refused, and goes on to the next member.
    let is_refused = cluster.members[member]
        .gate
        .refuses(balancer.source, cluster.now);
    let is_unmarked = World::shares_address(&balancer.spec)
        && !cluster.world.shows_checks(&balancer.spec)
        && cluster.balancers_of(member).any(|one| !one.spec.is_proxy());
    is_hidden(cluster, &balancer.spec)
        || is_unmarked
        || outpaces_pulses(cluster, &balancer.spec)
        || is_fullest(cluster, balancer, member)
        || balancer.severed.has(member)
        || hides_its_fall(cluster, balancer)
        || (is_refused && balancer.spec.moves_on())
}

/// Whether nothing can be demanded of this drain's end.
pub fn drain(cluster: &Cluster, member: usize, kind: HoldKind) -> bool {
    // An apiserver that does not work cannot move its clients, and the hook must not keep it.
    let own = &cluster.members[member].apiserver;
    let is_hook = matches!(kind, HoldKind::Prestop { .. });
    let is_beyond = |balancer: &RunningBalancer| {
        let spec = &balancer.spec;
        is_hidden(cluster, spec)
            || lingers(cluster, balancer, member)
            || is_fullest(cluster, balancer, member)
            || hides_its_members(spec)
            || has_steady_neighbour(cluster, spec)
            || (is_hook && outlasts_restart(cluster, spec))
            || outpaces_pulses(cluster, spec)
    };
    own.hangs
        || own.readyz_fails
        || has_dead_agent(cluster)
        || has_silent_peer(cluster)
        || is_unexplained(cluster, member)
        || cluster
            .balancers
            .iter()
            .any(|one| one.severed.has(member) && is_severed_unseen(cluster, one))
        || cluster.balancers_of(member).any(is_beyond)
}

/// Whether this stop may cost clients although it was held.
pub fn stop(cluster: &Cluster, member: usize, kind: HoldKind) -> bool {
    let powers_off = matches!(kind, HoldKind::Guard | HoldKind::Stop);
    let costs = |balancer: &RunningBalancer| {
        let spec = &balancer.spec;
        (outlasts_restart(cluster, spec) && !spec.moves_on())
            || defeats_pulses(cluster, balancer)
            || bounces(cluster, balancer, member)
            || hides_its_fall(cluster, balancer)
            || is_new(cluster, balancer)
            || (powers_off && is_own_host(balancer, member))
    };
    cluster.balancers_of(member).any(costs)
        || (cluster.balancers.iter())
            .any(|one| keeps_a_dead_member(cluster, &one.spec) || hides_its_members(&one.spec))
        || (powers_off && cluster.world.service.pods.exist() && cannot_leave_service(cluster))
}

/// Whether what a path loses now, and until it has recovered, may exceed the run without agents.
/// `losses.rs` has promise 4's own exception, for a member that fails while another is withdrawn.
pub fn loss(cluster: &Cluster, path: Path) -> bool {
    let must_stop = |one: &Member| one.stop.is_some_and(|stop| stop.kind != HoldKind::Command);
    let is_beyond = |balancer: &RunningBalancer| {
        let spec = &balancer.spec;
        // The handoff restarts the apiserver under a balancer that still has it.
        let keeps_member = is_hidden(cluster, spec)
            || is_new(cluster, balancer)
            || (balancer.pool.iter())
                .any(|one| cluster.is_marked(one) && is_fullest(cluster, balancer, one))
            || hides_its_fall(cluster, balancer)
            || (outlasts_restart(cluster, spec) && !spec.moves_on());
        let hands_off = |one: &Member| {
            let was_signalled = one.apiserver.exits > 0 && !one.apiserver.has_crashed;
            one.stop.is_some() || ((one.has_command || was_signalled) && is_starting(one))
        };
        // A stop was asked for, so the gate closes although it costs clients. It may not follow.
        let is_asked = |one: &Member| one.stop.is_some() || one.has_command;
        let is_bounced = |one: usize| {
            let is_refused = cluster.members[one]
                .gate
                .refuses(balancer.source, cluster.now);
            is_refused && bounces(cluster, balancer, one)
        };
        (keeps_member && running(cluster).any(hands_off))
            || (defeats_pulses(cluster, balancer) && running(cluster).any(is_asked))
            || balancer.listed.iter().any(is_bounced)
            || hides_its_members(spec)
            || belies_the_flag(cluster, spec)
            || is_severed_unseen(cluster, balancer)
            || finds_a_dead_member(cluster, balancer)
            || forgets_a_drain(cluster, balancer)
            || lags(cluster, balancer)
            || admits_a_closed_port(cluster, spec)
            || is_first(cluster, balancer)
    };
    has_dead_agent(cluster)
        || is_misread(cluster)
        || (has_silent_peer(cluster) && running(cluster).any(must_stop))
        || matches!(path, Path::Balancer(index) if is_beyond(&cluster.balancers[index]))
}

/// Gives the run without agents the same luck: when each next check comes. It also gets the same
/// kubelets, which back off from a crash after a handoff as they would after any other restart.
pub fn even_out(with: &Cluster, without: &mut Cluster) {
    for (theirs, ours) in with.balancers.iter().zip(&mut without.balancers) {
        for (theirs, ours) in theirs.servers.iter().zip(&mut ours.servers) {
            if (theirs.is_up, theirs.is_timing_out) == (ours.is_up, ours.is_timing_out) {
                ours.next_check = theirs.next_check;
            }
        }
        ours.due = with.now;
    }
    for (theirs, ours) in with.members.iter().zip(&mut without.members) {
        let (theirs, ours) = (&theirs.apiserver, &mut ours.apiserver);
        if theirs.exits > ours.exits {
            (ours.exits, ours.last_exit) = (theirs.exits, theirs.last_exit);
        }
    }
}
