//! Container images that are made on the spot.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::{feed, program, run, scratch};

pub const PAUSE: &str = "lab.local/pause:1";

/// An archive that `ctr` can import. Dropping it deletes the file.
pub struct Image(PathBuf);

impl Image {
    /// It has this program on its PATH, as its entry point, and no shell.
    pub fn of(tag: &str, name: impl AsRef<Path>) -> Self {
        let (dir, binary) = (scratch("image"), located(name));
        let name = binary.file_name().unwrap().to_str().unwrap();
        // A Go program may need the loader and no library, which ldd does not tell.
        let libraries = [&binary, Path::new("/bin/sh")]
            .map(|path| program("ldd").arg(path).output().unwrap().stdout);
        let libraries = String::from_utf8(libraries.concat()).unwrap();
        let mut tar = program("tar");
        tar.current_dir(&dir).args(["-chf", "layer.tar"]);
        for word in libraries.split_whitespace() {
            // A library goes where the loader looks in any image, and the loader where it was.
            if let Some(path) = word.strip_prefix('/') {
                let file = Path::new(word).file_name().unwrap();
                let is_loader = file.to_string_lossy().starts_with("ld-");
                let lib = Path::new("lib").join(file);
                let copy = if is_loader { path.into() } else { lib };
                link(Path::new(word), &dir.join("root").join(copy));
            }
        }
        link(&binary, &dir.join("root/bin").join(name));
        run(tar.args(["-C", "root", "."]));

        let digest = run(program("sha256sum").arg(dir.join("layer.tar")));
        let config = json!({
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "os": "linux",
            "config": {"Env": ["PATH=/bin", "LD_LIBRARY_PATH=/lib"], "Entrypoint": [name]},
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", &digest[..64])]},
        });
        let manifest =
            json!([{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]);
        fs::write(dir.join("config.json"), config.to_string()).unwrap();
        fs::write(dir.join("manifest.json"), manifest.to_string()).unwrap();
        let parts = ["manifest.json", "config.json", "layer.tar"];
        run(program("tar")
            .current_dir(&dir)
            .args(["-cf", "image.tar"])
            .args(parts));
        fs::remove_file(dir.join("layer.tar")).unwrap();
        Self(dir.join("image.tar"))
    }

    /// [`Self::of`] a program in C.
    pub fn compiled(tag: &str, name: &str, source: &str) -> Self {
        let binary = scratch(name).join(name);
        feed(
            program("cc").args(["-x", "c", "-", "-o"]).arg(&binary),
            source,
        );
        Self::of(tag, binary)
    }

    /// The image of every Pod's sandbox.
    pub fn pause() -> Self {
        Self::compiled(
            PAUSE,
            "pause",
            "#include <signal.h>\n#include <unistd.h>\n\
             int main(void) { signal(SIGTERM, _exit); for (;;) pause(); }",
        )
    }

    pub fn archive(&self) -> &Path {
        &self.0
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

pub(super) fn located(name: impl AsRef<Path>) -> PathBuf {
    program(name).get_program().into()
}

fn link(original: &Path, link: &Path) {
    fs::create_dir_all(link.parent().unwrap()).unwrap();
    if !link.exists() {
        std::os::unix::fs::symlink(original, link).unwrap();
    }
}
