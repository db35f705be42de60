//! The alert rules, the scrape configuration and the dashboard.

mod prometheus;
mod rules;
mod scraping;

use serde_json::Value;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/monitoring");

fn read(file: &str) -> Value {
    serde_saphyr::from_str(&std::fs::read_to_string(format!("{FOLDER}/{file}")).unwrap()).unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Every rule of every file.
fn alerts() -> Vec<Value> {
    let mut alerts = Vec::new();
    for file in std::fs::read_dir(format!("{FOLDER}/rules")).unwrap() {
        let file = read(&format!("rules/{}", file.unwrap().file_name().display()));
        alerts.extend(
            items(&file["groups"])
                .flat_map(|group| items(&group["rules"]))
                .cloned(),
        );
    }
    alerts
}
