//! What the benchmarks share: their arguments, and how they print losses.

use std::cell::RefCell;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::thread;

use serde_json::Value;

use super::{Replacement, program};

/// Says whether the command line asks for one of `cases`. With no arguments, it asks for all.
pub fn wanted_cases(cases: &[&str]) -> impl Fn(&str) -> bool + use<> {
    let names: Vec<_> = case_names().collect();
    if let Some(unknown) = names.iter().find(|name| !cases.contains(&name.as_str())) {
        eprintln!("there is no case {unknown:?}; the cases are {cases:?}");
        std::process::exit(2);
    }
    move |case| names.is_empty() || names.iter().any(|name| name == case)
}

/// The arguments, without the one that Cargo adds.
pub fn case_names() -> impl Iterator<Item = String> {
    std::env::args().skip(1).filter(|arg| arg != "--bench")
}

/// The failed requests of each kind in a report of `drainward measure`.
pub fn losses(report: &Value) -> String {
    let counts = Replacement::KINDS.map(|kind| {
        format!(
            "{kind} {} of {}",
            report[kind]["failed"], report[kind]["total"]
        )
    });
    counts.join(", ")
}

/// Prints each target as met or missed, and fails the benchmark at its end if one was missed.
#[derive(Default)]
pub struct Targets(RefCell<Vec<String>>);

impl Targets {
    pub fn judge(&self, target: &str, is_met: bool) {
        println!("  {}: {target}", if is_met { "met" } else { "MISSED" });
        self.0
            .borrow_mut()
            .extend((!is_met).then(|| target.to_owned()));
    }

    pub fn at_most(&self, what: &str, value: f64, most: f64, unit: &str) {
        let ratio = value / most;
        let text = format!("{what}: {value:.2}{unit}, {ratio:.2} x the target of {most}{unit}");
        self.judge(&text, value <= most);
    }

    pub fn none_failed(&self, whose: &str, report: &Value) {
        let is_met = Replacement::KINDS
            .iter()
            .all(|kind| report[kind]["failed"] == 0);
        self.judge(&format!("{whose} lose nothing: {}", losses(report)), is_met);
        if !is_met {
            println!("    {}", report["errors"]);
        }
    }

    pub fn conclude(&self) {
        let missed = self.0.take();
        if !missed.is_empty() {
            // No panic, which would print every program's log.
            eprintln!("\ntargets missed: {}", missed.join("; "));
            std::process::exit(1);
        }
    }
}

/// A lab lasts as long as its process, so this runs the program again for each case that the
/// command line asks for. `run` gets the name of one.
pub fn each_case(cases: &[&str], run: impl FnOnce(&str)) {
    let (is_wanted, named) = (wanted_cases(cases), case_names().collect::<Vec<_>>());
    if let [case] = &named[..] {
        return run(case);
    }
    let program = std::env::current_exe().unwrap();
    let fails = |case: &&&str| {
        println!("\n{case}");
        !Command::new(&program).arg(case).status().unwrap().success()
    };
    let wanted = cases.iter().filter(|case| is_wanted(case));
    let failed: Vec<_> = wanted.filter(fails).collect();
    assert!(failed.is_empty(), "these cases fell short: {failed:?}");
}

/// Runs this program again for each case, `at_once` at a time. Each run prints its result as one
/// line of JSON, and a run that prints none gives `null`.
pub fn side_by_side(cases: &[String], at_once: usize) -> Vec<Value> {
    let waiting = Mutex::new(cases.iter().enumerate());
    let results = Mutex::new(vec![Value::Null; cases.len()]);
    let next = || waiting.lock().unwrap().next();
    let work = || {
        while let Some((index, case)) = next() {
            // A session of its own gets each an equal share of the cores. It ends with this run.
            let mut command = program("setpriv");
            command.args(["--pdeathsig", "KILL", "setsid"]);
            command.arg(std::env::current_exe().unwrap());
            let output = command.arg(case).stderr(Stdio::inherit()).output().unwrap();
            for line in String::from_utf8_lossy(&output.stdout).lines() {
                match serde_json::from_str(line) {
                    Ok(result @ Value::Object(_)) => results.lock().unwrap()[index] = result,
                    _ => eprintln!("{case}: {line}"),
                }
            }
        }
    };
    thread::scope(|scope| (0..at_once).for_each(|_| drop(scope.spawn(work))));
    results.into_inner().unwrap()
}
