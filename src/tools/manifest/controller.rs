//! The controller, for a management cluster: the files of `deploy`, with an image and flags.

use super::IMAGE;
use super::quote::{argument, lines, yaml};

const RBAC: &str = include_str!("../../../deploy/controller-rbac.yaml");
const DEPLOYMENT: &str = include_str!("../../../deploy/controller.yaml");
const COMMAND: &str = "\n            - controller";

pub fn render(image: &str, flags: &[String]) -> String {
    let flags = lines(flags, |flag| format!("            - {}", argument(flag)));
    let deployment = DEPLOYMENT.replacen(IMAGE, &yaml(image), 1).replacen(
        COMMAND,
        &format!("{COMMAND}{flags}"),
        1,
    );
    format!("{RBAC}---\n{deployment}")
}
