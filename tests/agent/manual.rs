//! The manual leads nowhere that does not exist, and leaves no command out.

use std::fs;
use std::path::{Path, PathBuf};

use crate::lab::{drainward, run};

fn pages() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = [root, &root.join("docs")].map(|folder| fs::read_dir(folder).unwrap());
    let paths = files.into_iter().flatten().map(|file| file.unwrap().path());
    paths
        .filter(|path| path.extension().is_some_and(|kind| kind == "md"))
        .collect()
}

/// As GitHub makes them from headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        let kept = words
            .chars()
            .filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().replace(' ', "-")
    };
    let text = fs::read_to_string(page).unwrap();
    let headings = text.lines().filter(|line| line.starts_with('#'));
    headings.map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_and_every_page_is_linked() {
    let (mut broken, mut linked) = (Vec::new(), Vec::new());
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        for rest in text.split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                _ => page.with_file_name(file),
            };
            if target.exists() && (anchor.is_empty() || anchors(&target).contains(&anchor.into())) {
                linked.push(target);
            } else {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
    let mut unlinked = pages();
    unlinked.retain(|page| !linked.contains(page) && !page.ends_with("README.md"));
    assert_eq!(unlinked, Vec::<PathBuf>::new());
}

#[test]
fn the_reference_has_every_command() {
    let reference = include_str!("../../docs/reference.md");
    let help = run(drainward().arg("--help"));
    let list = help.split("Commands:\n").nth(1).unwrap();
    let lines = list.lines().take_while(|line| !line.starts_with("  help "));
    let names = lines.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names: Vec<_> = names.filter(|name| !name.is_empty()).collect();
    assert!(names.contains(&"run"));
    for name in names {
        let is_there = |end| reference.contains(&format!(" `{name}{end}"));
        assert!(is_there('`') || is_there(' '), "{name}");
    }
}
