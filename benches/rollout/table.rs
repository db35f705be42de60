//! Prints the outcomes as the tables of docs/figures.md.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::lab::rolling_update::{Count, Hold, Outcome, Requests, Step};

const TABLES: [(&str, &str); 5] = [
    (
        "Failed in stops, through the balancer",
        "stops | new connections | writes | watches",
    ),
    (
        "Holds",
        "length | the hold beyond the balancer's time | the drain beyond the hold | released while in the pool | seen | the agent knew after",
    ),
    (
        "Failed in stops, through the Service",
        "new connections | writes | watches",
    ),
    (
        "The cluster itself",
        "kubelets' heartbeats failed | Nodes NotReady | longest wait for a Pod | unplanned etcd elections",
    ),
    (
        "Requests that failed for no stop",
        "in joins, balancer | in joins, Service | in changes of etcd's leader, balancer | the same, Service",
    ),
];
const NOT_MEASURED: &str = "-";

/// One row's line in each table.
#[derive(Serialize, Deserialize)]
pub struct Cells {
    name: String,
    lines: [Vec<String>; 5],
}

impl Cells {
    pub fn of(name: &str, outcomes: &[Outcome]) -> Self {
        let balancer: Vec<_> = outcomes.iter().map(|one| &one.through_balancer).collect();
        let service: Vec<_> = outcomes
            .iter()
            .flat_map(|one| &one.through_service)
            .collect();
        let heartbeats: Option<Count> = outcomes.iter().map(|one| one.heartbeats).sum();
        let not_ready: usize = outcomes.iter().map(Outcome::not_ready_nodes).sum();
        let elections: u64 = outcomes.iter().map(|one| one.unplanned_elections).sum();

        let mut stops = vec![outcomes.len().to_string()];
        stops.extend(by_kind(&balancer, Step::Stop).map(|count| count.to_string()));
        let cluster = vec![
            cell(heartbeats),
            // With no kubelets, nothing could make a Node NotReady.
            cell(heartbeats.map(|_| not_ready)),
            seconds(outcomes.iter().filter_map(|one| one.wait_for_a_pod).max()),
            elections.to_string(),
        ];
        let apart = [Step::Join, Step::LeaderChange]
            .into_iter()
            .flat_map(|step| {
                [&balancer, &service].map(|path| by_kind(path, step).into_iter().sum::<Count>())
            });
        let through_service =
            by_kind(&service, Step::Stop).map(|count| cell((!service.is_empty()).then_some(count)));
        Self {
            name: name.to_owned(),
            lines: [
                stops,
                holds(outcomes),
                through_service.into(),
                cluster,
                apart.map(|count| count.to_string()).collect(),
            ],
        }
    }
}

fn holds(outcomes: &[Outcome]) -> Vec<String> {
    let holds: Vec<_> = outcomes.iter().flat_map(|one| &one.hold).collect();
    let share = |is_so: fn(&Hold) -> bool| {
        let count = holds.iter().filter(|hold| is_so(hold)).count();
        cell((!holds.is_empty()).then(|| format!("{count} of {}", holds.len())))
    };
    vec![
        range(holds.iter().map(|hold| hold.length.as_secs_f64())),
        range(holds.iter().filter_map(|hold| hold.excess())),
        range(holds.iter().map(|hold| hold.tail())),
        share(|hold| hold.released_in_pool),
        share(Hold::was_seen),
        range(holds.iter().filter_map(|hold| hold.lag())),
    ]
}

fn range(seconds: impl Iterator<Item = f64> + Clone) -> String {
    let ends = (seconds.clone().reduce(f64::min)).zip(seconds.reduce(f64::max));
    cell(ends.map(|(least, most)| format!("{least:.1} to {most:.1} s")))
}

fn by_kind(measurements: &[&Requests], step: Step) -> [Count; 3] {
    [0, 1, 2].map(|kind| measurements.iter().map(|one| one.during(step)[kind]).sum())
}

fn cell(value: Option<impl ToString>) -> String {
    value.map_or(NOT_MEASURED.to_owned(), |value| value.to_string())
}

fn seconds(time: Option<Duration>) -> String {
    cell(time.map(|time| format!("{:.1} s", time.as_secs_f64())))
}

pub fn print(rows: &[Cells]) {
    for (index, (title, columns)) in TABLES.into_iter().enumerate() {
        let rule = "---|".repeat(columns.split('|').count() + 1);
        println!("\n{title}:\n\n| row | {columns} |\n|{rule}");
        for Cells { name, lines } in rows {
            println!("| {name} | {} |", lines[index].join(" | "));
        }
    }
}

/// What the tables leave out: one replacement's errors, and the course of its hold.
pub fn details(outcome: &Outcome) -> String {
    let paths = [
        ("balancer", Some(&outcome.through_balancer)),
        ("Service", outcome.through_service.as_ref()),
    ];
    let mut lines = vec![format!("a Pod took {}", seconds(outcome.wait_for_a_pod))];
    for (path, requests) in paths {
        lines.extend(requests.map(|requests| {
            let failed = [Step::Join, Step::LeaderChange, Step::Stop]
                .map(|step| (step, requests.during(step).map(|count| count.failed)));
            let (errors, seconds) = (&requests.report["errors"], requests.seconds_with_failures());
            format!("{path}: {failed:?} {errors} in seconds {seconds:?} of the stop")
        }));
    }
    lines.extend(outcome.hold.as_ref().map(ToString::to_string));
    lines.join("\n    ")
}
