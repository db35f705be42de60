//! `drainward` itself, for the image that the tests' kubelets run. It is a test target so that its
//! static link uses the dependencies that the tests have compiled. `scripts/static dev` builds it.

include!("../src/main.rs");
