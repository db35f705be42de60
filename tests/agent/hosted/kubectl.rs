//! The real kubectl and kube-controller-manager.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::lab::{self, API_PORT, Cli, Lab, Outcome, Process, program};

pub struct Kubectl {
    pub kubeconfig: PathBuf,
    cache: PathBuf,
}

impl Kubectl {
    pub fn new(kubeconfig: &Path) -> Self {
        Self {
            kubeconfig: kubeconfig.into(),
            cache: lab::scratch("kubectl-cache"),
        }
    }

    pub fn of(lab: &Lab) -> Self {
        Self::new(&lab.admin_kubeconfig(lab.member("cp1").address(API_PORT)))
    }

    /// Aims a command, and any kubectl that it runs, at the cluster.
    pub fn aim<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        (command.env("KUBECONFIG", &self.kubeconfig))
            .env("KUBECACHEDIR", &self.cache)
            .current_dir(env!("CARGO_MANIFEST_DIR"))
    }

    /// `line` is split at spaces.
    pub fn spawn(&self, line: &str) -> Cli {
        Cli::spawn(self.aim(program("kubectl").args(line.split_whitespace())))
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Outcome {
        self.spawn(line).wait()
    }

    /// Runs kubectl with the object's file as its last argument.
    #[track_caller]
    pub fn with_file(&self, line: &str, object: &Value) -> Outcome {
        let file = lab::scratch("object").join("object.json");
        std::fs::write(&file, object.to_string()).unwrap();
        self.run(&format!("{line} {}", file.display()))
    }

    /// Applies what `drainward manifest` prints for these arguments.
    #[track_caller]
    pub fn apply_manifest(&self, args: &[&str]) {
        let objects = lab::run(lab::drainward().arg("manifest").args(args));
        lab::feed(
            self.aim(program("kubectl").args(["apply", "-f", "-"])),
            &objects,
        );
    }

    /// Runs these of Kubernetes' controllers, given with commas between them.
    pub fn controllers(&self, names: &str) -> Process {
        let mut command = program("kube-controller-manager");
        command.arg("--kubeconfig").arg(&self.kubeconfig);
        command.args([
            "--leader-elect=false",
            "--secure-port=0",
            "--controllers",
            names,
        ]);
        Process::spawn("kube-controller-manager", &mut command)
    }
}

/// The first object of this kind in a file of several.
pub fn object_in(manifest: &str, kind: &str) -> Value {
    let objects: Vec<Value> = serde_saphyr::from_multiple(manifest).unwrap();
    objects.into_iter().find(|one| one["kind"] == kind).unwrap()
}
