//! Records each change of the snapshot once: in the log, the metrics and an Event.

use crate::agent::Parts;
use crate::api::events::Severity;
use crate::decision::{Phase, Probe, Release, Snapshot};

pub fn record(parts: &Parts, before: &Snapshot, now: &Snapshot) {
    let event = |severity, reason, message: String| {
        if !now.shadow {
            parts.events.record(severity, reason, &message);
        }
    };
    let (shadow, reasons) = (now.shadow, || now.reasons().join("; "));
    if shadow != before.shadow {
        tracing::info!(shadow, "shadow mode changed");
    }
    if now.phase != before.phase {
        let (from, to, reasons) = (before.phase.name(), now.phase.name(), reasons());
        parts
            .metrics
            .transitions
            .with_label_values(&[from, to])
            .inc();
        tracing::info!(from, to, reasons, shadow, "phase changed");
        let was_stopped =
            before.phase.is_withdrawn() || now.last_probe == Some(Probe::ShuttingDown);
        let (severity, reason) = match now.phase {
            Phase::Starting => (Severity::Normal, "MemberStarting"),
            Phase::Serving => (Severity::Normal, "MemberServing"),
            Phase::Unready if was_stopped => (Severity::Normal, "MemberUnready"),
            Phase::Unready => (Severity::Warning, "MemberUnready"),
            Phase::Withdrawing => (Severity::Normal, "MemberWithdrawing"),
            Phase::HandingOff => (Severity::Normal, "MemberHandingOff"),
            Phase::Drained => (Severity::Normal, "MemberDrained"),
        };
        let message = format!("Was {from}, is {to}. {reasons}");
        event(severity, reason, message.trim_end().to_owned());
    } else if now.marks != before.marks {
        tracing::info!(reasons = reasons(), "marks changed");
    }
    if let Some(deferral) = now
        .deferral()
        .filter(|_| now.deferral() != before.deferral())
    {
        let (deferral, reasons) = (<&str>::from(deferral), reasons());
        tracing::warn!(deferral, reasons, shadow, "marked, and staying in the pool");
        event(Severity::Warning, "MemberDeferred", reasons);
    }
    if now.stuck().is_some() && now.stuck() != before.stuck() {
        tracing::warn!(reasons = reasons(), "the balancer does not let go");
        event(Severity::Warning, "BalancerDoesNotLetGo", reasons());
    }
    if now.standing.sheds && !before.standing.sheds {
        tracing::warn!(reasons = reasons(), shadow, "shedding its clients");
        event(Severity::Warning, "MemberShedsClients", reasons());
    }
    if now.paths.learnt().ne(before.paths.learnt()) {
        let checkers: Vec<_> = now.paths.learnt().collect();
        tracing::info!(?checkers, "the learnt checkers changed");
    }
    explain(before, now);
    for (id, hold) in &now.holds {
        let was = before.holds.get(id).and_then(|hold| hold.release);
        if hold.release == Some(Release::Deadline) && was.is_none() {
            parts.metrics.holds_expired.inc();
            let message =
                format!("the hold {id} reached its deadline, and the member is not drained");
            tracing::warn!(reasons = reasons(), "{message}");
            event(Severity::Warning, "HoldExpired", message);
        }
    }
}

/// At the debug level, logs each judgement that has changed, with what it rests on.
fn explain(before: &Snapshot, now: &Snapshot) {
    if !tracing::enabled!(tracing::Level::DEBUG) {
        return;
    }
    if now.peers != before.peers {
        for peer in now.peers.iter().flatten() {
            tracing::debug!(address = %peer.address, "judged a peer: {peer}");
        }
    }
    let outcome = |at: &Snapshot| {
        (
            at.phase,
            at.passing,
            at.orders.gate.closed,
            at.standing.pool,
            at.standing.stage,
            at.reasons(),
        )
    };
    if outcome(now) != outcome(before) {
        tracing::debug!(
            phase = now.phase.name(),
            passing = now.passing,
            gate_closed = now.orders.gate.closed,
            pool = <&str>::from(now.standing.pool),
            stage = <&str>::from(now.standing.stage),
            reasons = now.reasons().join("; "),
            "decided"
        );
    }
    let (old, new) = (&before.paths, &now.paths);
    if (&old.rows, old.passthrough, old.timing) != (&new.rows, new.passthrough, new.timing) {
        tracing::debug!(rows = ?new.rows, passthrough = new.passthrough, detection_time = ?new.timing.detection_time(), "judged the paths");
    }
}
