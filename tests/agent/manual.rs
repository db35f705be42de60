//! The manual leads nowhere that does not exist, and leaves no command out.

use std::fs;
use std::path::{Path, PathBuf};

use crate::lab::{drainward, run};

fn root() -> PathBuf {
    fs::canonicalize(env!("CARGO_MANIFEST_DIR")).unwrap()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().path())
}

fn pages_in(folder: &Path) -> Vec<PathBuf> {
    let is_page = |path: &PathBuf| path.extension().is_some_and(|kind| kind == "md");
    entries(folder).filter(is_page).collect()
}

fn pages_below(folder: &Path) -> Vec<PathBuf> {
    let subfolders = entries(folder).filter(|path| path.is_dir());
    let deeper = subfolders.flat_map(|subfolder| pages_below(&subfolder));
    deeper.chain(pages_in(folder)).collect()
}

fn pages() -> Vec<PathBuf> {
    [pages_in(&root()), pages_below(&root().join("docs"))].concat()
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
                // A link within a page leads nobody to it.
                linked.extend(fs::canonicalize(target).ok().filter(|to| *to != page));
            } else {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
    let mut unlinked = pages();
    unlinked.retain(|page| !linked.contains(page) && *page != root().join("README.md"));
    assert_eq!(unlinked, Vec::<PathBuf>::new());
}

#[test]
fn the_reference_has_every_command() {
    let reference = include_str!("../../docs/reference.md");
    let page = run(drainward().arg("man")).to_lowercase();
    let headings = page.lines();
    let names = headings.filter_map(|line| line.strip_prefix(".sh drainward ")?.split(' ').next());
    let names: Vec<_> = names.collect();
    assert!(names.contains(&"run"));
    for name in names {
        let is_there = |end| reference.contains(&format!(" `{name}{end}"));
        assert!(is_there('`') || is_there(' '), "{name}");
    }
}
