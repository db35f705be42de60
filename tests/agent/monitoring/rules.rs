//! The rules, on series that are made up.

use super::{FOLDER, alerts, items, read};
use crate::lab::{program, run};

#[test]
fn each_alert_fires_when_it_should_and_is_quiet_otherwise() {
    run(program("promtool")
        .args(["test", "rules", "rules.test.yaml"])
        .current_dir(FOLDER));
    let tests = read("rules.test.yaml");
    let cases: Vec<_> = items(&tests["tests"])
        .flat_map(|test| items(&test["alert_rule_test"]))
        .collect();
    for alert in alerts() {
        let own = cases
            .iter()
            .filter(|case| case["alertname"] == alert["alert"]);
        let fires: Vec<_> = own.map(|case| case["exp_alerts"][0].is_object()).collect();
        assert!(
            fires.contains(&true) && fires.contains(&false),
            "{} lacks a case",
            alert["alert"]
        );
    }
}

#[test]
fn each_alert_links_to_its_own_heading_and_each_heading_has_its_alert() {
    let page = include_str!("../../../docs/troubleshooting.md");
    let mut headings: Vec<_> = page
        .lines()
        .filter_map(|line| line.strip_prefix("### "))
        .collect();
    let mut names = Vec::new();
    for alert in alerts() {
        let name = alert["alert"].as_str().unwrap().to_owned();
        let link = format!("docs/troubleshooting.md#{}", name.to_lowercase());
        assert_eq!(alert["annotations"]["runbook_url"], link);
        names.push(name);
    }
    names.sort_unstable();
    headings.sort_unstable();
    assert_eq!(names, headings);
}

/// A link would leave a plain copy of either folder with no rules.
#[test]
fn the_chart_has_the_same_files() {
    let chart = format!("{FOLDER}/../chart/rules");
    assert!(!std::path::Path::new(FOLDER).join("rules").is_symlink());
    run(program("diff")
        .args(["-r", &chart, "rules"])
        .current_dir(FOLDER));
}
