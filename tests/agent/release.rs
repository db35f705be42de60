//! `scripts/release`, up to the signature.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::lab::{Kubeadm, program, run};
use crate::support::assert_has;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn release(verb: &str) -> Command {
    let mut command = program(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/release"));
    command.arg(verb);
    command
}

#[test]
fn only_this_versions_tag_is_released() {
    run(release("check").arg(format!("v{VERSION}")));
    let refusal = release("check").arg("v0.0.0").output().unwrap();
    assert_eq!(refusal.status.code(), Some(1));
    assert_has(
        &String::from_utf8_lossy(&refusal.stderr),
        &["v0.0.0", VERSION],
    );
}

#[test]
fn a_build_has_its_image_its_manual_and_an_sbom_of_what_is_in_the_binary() {
    let (folder, image) = (tempfile::tempdir().unwrap(), Kubeadm::image());
    let binary = image.with_extension("").with_extension("");
    run(release("build").arg(folder.path()).arg(&binary));
    let built = folder.path().join(binary.file_name().unwrap());
    assert!(fs::read(built.with_added_extension("oci.tar")).unwrap() == fs::read(image).unwrap());

    let share = folder
        .path()
        .join(format!("drainward-{VERSION}-share.tar.gz"));
    assert_has(
        &run(program("tar").arg("-xzOf").arg(share)),
        &[
            ".SH DRAINWARD RUN",
            "complete -F _drainward",
            "#compdef drainward",
            "complete -c drainward",
        ],
    );

    let sbom = fs::read(built.with_added_extension("cdx.json")).unwrap();
    let sbom: Value = serde_json::from_slice(&sbom).unwrap();
    let components = sbom["components"].as_array().unwrap();
    let licence = |name: &str| {
        let component = components.iter().find(|one| one["name"] == name)?;
        component["licenses"][0]["expression"].as_str()
    };
    assert_eq!(
        ["tokio", "glibc", "proptest"].map(licence),
        [Some("MIT"), Some("LGPL-2.1-or-later"), None]
    );
}
