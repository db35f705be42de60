//! What holds for one member's decision after any history at all.

mod histories;

use std::collections::BTreeSet;
use std::time::Duration;

use drainward_decision::*;
use histories::{Event, FLOATING, OWN, decision, event, policy, reading, start, time};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{TestCaseResult, TestRunner};
use strum::VariantArray;

/// The snapshot without its countdowns.
fn outcome(decision: &Decision) -> impl PartialEq + std::fmt::Debug + use<> {
    let mut snapshot = decision.snapshot();
    snapshot.detection_left = None;
    if let Stop::Held(seconds) = &mut snapshot.standing.stop {
        *seconds = 0;
    }
    let holds = std::mem::take(&mut snapshot.holds).into_values();
    (snapshot, holds.map(|hold| hold.release).collect::<Vec<_>>())
}

fn the_snapshot_agrees_with_itself(decision: &Decision, policy: &Policy) -> TestCaseResult {
    let now = decision.snapshot();
    let shares_trouble = now.passing && !now.ready;
    prop_assert_eq!(
        now.passing && now.ready,
        if now.shadow {
            now.ready
        } else {
            now.phase == Phase::Serving
        }
    );
    prop_assert!(
        !shares_trouble
            || (policy.min_peers > 0
                && now.peers.is_some()
                && (now.shadow || now.phase == Phase::Unready))
    );
    prop_assert_eq!(
        now.let_go.is_some(),
        matches!(now.phase, Phase::HandingOff | Phase::Drained)
    );
    prop_assert!(!(now.orders.gate.closed && (now.passing || now.shadow)));
    prop_assert!(!now.marks.is_empty() || !(now.phase.is_withdrawn() || now.deferral().is_some()));
    let kubelets = now
        .marks
        .iter()
        .any(|mark| mark.cause.is_signalled_by_kubelet());
    let hands_off = matches!(now.orders.reset, Some(Reset::Counted { .. }))
        || now
            .orders
            .process
            .is_some_and(|order| order != ProcessOrder::Signal(Target::KubeVip));
    prop_assert!(!hands_off || (now.phase == Phase::HandingOff && !now.shadow && !kubelets));
    let mut holder = decision.clone();
    holder.observe(Observation::HoldsAddress(Some(FLOATING)));
    prop_assert!(now.shadow || holder.snapshot().let_go.is_none());
    prop_assert!(now.peer_agents().all(|peer| peer != OWN));
    prop_assert!(!now.orders.unlist.this_member || (now.phase.is_withdrawn() && !now.shadow));
    prop_assert!(!(now.orders.gate.refuses_nodes && now.service.is_listed));
    if policy.min_peers == 0 && policy.gate_lease.is_none() && now.paths.canary_order.is_none() {
        prop_assert_eq!(now.phase.is_withdrawn(), !now.marks.is_empty());
    }
    Ok(())
}

fn nothing_changes_before_the_next_deadline(mut decision: Decision) -> TestCaseResult {
    let before = outcome(&decision);
    let deadline = decision
        .next_deadline()
        .unwrap_or(Duration::from_hours(1000));
    decision.advance(deadline.saturating_sub(Duration::from_nanos(1)));
    prop_assert_eq!(outcome(&decision), before);
    Ok(())
}

fn a_restart_neither_ejects_nor_readmits(decision: &Decision, policy: &Policy) -> TestCaseResult {
    let before = decision.snapshot();
    let stored = serde_json::to_string(&decision.memory())?;
    let mut marks = before.marks.iter();
    // A member that only waits for canaries is about to withdraw, restart or not.
    let awaits_canaries =
        before.blockers == [Blocker::Round] && before.paths.canary_order.is_some();
    // Holds do not outlive the agent, and a final mark that nothing holds waits for no turn.
    let loses_its_turn = policy.min_peers == 0
        && !before.phase.is_withdrawn()
        && matches!(before.standing.stop, Stop::Held(_));
    if before.shadow
        || loses_its_turn
        || awaits_canaries
        || marks.any(|mark| matches!(mark.cause, Cause::Sigterm | Cause::File))
    {
        return Ok(());
    }
    let after = start(
        policy,
        serde_json::from_str(&stored)?,
        before.orders.gate.closed,
    )
    .snapshot();
    prop_assert_eq!(after.marks, before.marks);
    prop_assert_eq!(after.passing && after.ready, before.passing && before.ready);
    Ok(())
}

fn time_alone_releases_every_hold_and_returns_no_member(
    mut decision: Decision,
    limit: Duration,
) -> TestCaseResult {
    decision.observe(Observation::HoldOpened {
        id: "last".into(),
        limit,
        kind: HoldKind::Stop,
    });
    decision.observe(Observation::Stalled(Duration::ZERO));
    // The only member needs no answer to know that it has to return.
    let before = decision.snapshot();
    let withdrawn = before.phase.is_withdrawn() && before.peers != Some(Vec::new());
    decision.advance(limit);
    prop_assert!(decision.snapshot().holds["last"].release.is_some());
    prop_assert!(decision.snapshot().phase.is_withdrawn() || !withdrawn);
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, failure_persistence: None, ..ProptestConfig::default() })]

    /// One test for all four, since making a history takes far longer than checking it.
    #[test]
    fn after_any_history((decision, policy) in decision(), limit in time()) {
        the_snapshot_agrees_with_itself(&decision, &policy)?;
        nothing_changes_before_the_next_deadline(decision.clone())?;
        a_restart_neither_ejects_nor_readmits(&decision, &policy)?;
        time_alone_releases_every_hold_and_returns_no_member(decision, limit)?;
    }

    #[test]
    fn readings_in_any_order_end_at_the_latest(
        readings in proptest::collection::vec(reading(), 1..8),
    ) {
        let mut decision = start(&policy(0, false), Memory::default(), false);
        let mut latest = readings[0].clone();
        for reading in readings {
            let before = decision.snapshot();
            decision.observe(Observation::Read(Object::Node, reading.clone()));
            if reading.revision < latest.revision {
                prop_assert_eq!(decision.snapshot(), before);
            } else if reading.revision > latest.revision {
                latest = reading;
            }
        }
        if let Some(content) = latest.content {
            prop_assert_eq!(decision.snapshot().marks, Vec::from_iter(content.marks));
        }
    }
}

#[test]
fn the_balancer_has_let_go_after_the_detection_time_and_a_quiet_time() {
    let (second, quiet) = (Duration::from_secs(1), Duration::from_secs(3));
    let seconds_to_let_go = |arrivals: &[u32]| {
        let mut decision = start(&policy(0, false), Memory::default(), false);
        decision.observe(Observation::Sigterm);
        (0..60).find(|now| {
            decision.observe(Observation::Connections(Some(0)));
            let has_let_go = decision.snapshot().phase != Phase::Withdrawing;
            if arrivals.contains(now) {
                decision.observe(Observation::Balancer(Evidence::AnyConnection { quiet }));
            }
            decision.advance(second);
            has_let_go
        })
    };
    assert_eq!(seconds_to_let_go(&[]), Some(7));
    assert_eq!(
        seconds_to_let_go(&[1]),
        Some(7),
        "quiet is no reason to hurry"
    );
    assert_eq!(seconds_to_let_go(&[6, 8, 10]), Some(13));
}

#[test]
fn the_histories_have_every_kind_of_observation() {
    let (events, mut runner) = (event(), TestRunner::deterministic());
    let mut missing: BTreeSet<_> = ObservationKind::VARIANTS.iter().collect();
    for _ in 0..3000 {
        if let Event::Observe(observation) = events.new_tree(&mut runner).unwrap().current() {
            missing.remove(&ObservationKind::from(observation));
        }
    }
    assert!(missing.is_empty(), "never sent: {missing:?}");
}

#[test]
fn each_cause_has_the_same_name_everywhere() {
    for &cause in Cause::VARIANTS {
        assert_eq!(serde_json::json!(cause), <&str>::from(cause));
    }
}
