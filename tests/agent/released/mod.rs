//! What version 0.2.0 offers keeps working.
//! `tests/fixtures/released` has the recordings.

mod inputs;
mod records;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

fn fixture_path(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/released");
    folder.join(name)
}

fn fixture(name: &str) -> String {
    fs::read_to_string(fixture_path(name)).unwrap()
}

/// Writes a fixture if this run is the recording one.
fn record(name: &str, text: &str) {
    if std::env::var_os("DRAINWARD_TEST_RECORD").is_some() {
        assert!(
            std::env::var_os("DRAINWARD_TEST_BINARY").is_some(),
            "only the released binary may be recorded"
        );
        fs::write(fixture_path(name), text).unwrap();
    }
}

/// The JSON fields whose value is recorded. Of the others, only the type is.
const EXACT: [&str; 14] = [
    "cause", "check", "closed", "deferred", "final", "gate", "kind", "member", "passing", "phase",
    "ready", "release", "shadow", "stage",
];

/// What a program was seen to offer, one fact a line. A later version may have more.
#[derive(Default)]
struct Facts(BTreeSet<String>);

impl Facts {
    fn add(&mut self, fact: String) {
        self.0.insert(fact);
    }

    fn add_json(&mut self, path: &str, value: &Value) {
        let key = path.rsplit('.').next().unwrap();
        let kind = match value {
            // A field that was null only has to be there.
            Value::Null => "",
            Value::Bool(_) | Value::String(_) if EXACT.contains(&key) => &value.to_string(),
            Value::Bool(_) => "bool",
            Value::String(_) => "string",
            Value::Number(_) => "number",
            Value::Array(items) => {
                for item in items {
                    self.add_json(&format!("{path}[]"), item);
                }
                "array"
            }
            Value::Object(fields) => {
                for (name, field) in fields {
                    // These keys are data.
                    let name = if ["holds", "notices"].contains(&key) {
                        "*"
                    } else {
                        name
                    };
                    self.add_json(&format!("{path}.{name}"), field);
                }
                "object"
            }
        };
        self.add(format!("{path}: {kind}").trim_end().to_owned());
    }

    /// Each metric's type, and its labels with their values.
    fn add_metrics(&mut self, program: &str, text: &str) {
        for line in text.lines() {
            if let Some(typed) = line.strip_prefix("# TYPE ") {
                self.add(format!("{program} metric {typed}"));
            } else if let Some((name, labels)) =
                line.split_once('{').filter(|_| !line.starts_with('#'))
            {
                let labels = labels.split('}').next().unwrap().split(',');
                for (label, value) in labels.filter_map(|pair| pair.split_once('=')) {
                    // These values depend on the build, or on what has happened so far.
                    let varies = ["version", "le", "from", "to", "result"].contains(&label);
                    let value = if varies { "any" } else { value };
                    self.add(format!("{program} metric {name} with {label}={value}"));
                }
            }
        }
    }

    #[track_caller]
    fn assert_include(&self, name: &str) {
        let lines: Vec<_> = self.0.iter().map(String::as_str).collect();
        record(name, &(lines.join("\n") + "\n"));
        let holds = |fact: &str| {
            let is_there = |line: &&str| fact.ends_with(':') && line.starts_with(fact);
            self.0.contains(fact) || lines.iter().any(is_there)
        };
        let recorded = fixture(name);
        let lost: Vec<_> = recorded.lines().filter(|fact| !holds(fact)).collect();
        assert!(recorded.lines().count() > 50, "{name} is incomplete");
        assert!(lost.is_empty(), "no longer true: {lost:#?}");
    }
}
