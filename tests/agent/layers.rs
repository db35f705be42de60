//! Dependencies between modules run one way.

use crate::lab::{program, run};

/// Each may use only those before it.
const ORDER: &str = "mangled runtime text terminal file pem config decision kernel report api hub signal \
    respond effect doctor control agent manifest measure rollout webhook controller cli";

#[test]
fn each_module_uses_only_those_below_it() {
    let rank = |module: &str| ORDER.split(' ').position(|name| name == module);
    let mut grep = program("grep");
    grep.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src"));
    let found = run(grep.args(["-roE", r"crate::(\w+|\{)"]));
    for line in found.lines() {
        let (file, target) = line.split_once(":crate::").unwrap();
        let user = file.split(['/', '.']).next().unwrap();
        let is_of_the_root = ["lock", "boot_id"].contains(&target);
        let is_below = rank(target).is_some() && rank(target) <= rank(user);
        assert!(is_of_the_root || is_below, "src/{file} uses {target}");
    }
    assert!(found.lines().count() > 100);
}
