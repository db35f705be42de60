//! Where the checkout and cargo's output are.

use std::env;
use std::path::{Path, PathBuf};

/// A file of the repository, by its path from the top.
pub fn in_checkout(path: &str) -> PathBuf {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2);
    top.unwrap().join(path)
}

/// A file in the folder of cargo's profile, such as `target/debug`. Tests run from its `deps`.
pub fn in_build(name: &str) -> PathBuf {
    let test = env::current_exe().unwrap();
    test.ancestors().nth(2).unwrap().join(name)
}
