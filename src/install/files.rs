//! Changes files so that nobody reads half of one, and so that the changes can be undone.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::base::file::is_absent;
use crate::base::terminal::complain;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    File { bytes: Vec<u8>, mode: u32 },
    Link(PathBuf),
    Absent,
}

impl Content {
    /// Readable by root alone, as kubeadm's manifests are.
    pub fn private(text: &str) -> Self {
        Self::file(text.as_bytes(), 0o600)
    }

    pub fn file(bytes: &[u8], mode: u32) -> Self {
        let bytes = bytes.to_vec();
        Self::File { bytes, mode }
    }

    pub fn at(path: &Path) -> Result<Self, String> {
        let found = fs::symlink_metadata(path).and_then(|entry| match entry.file_type() {
            kind if kind.is_symlink() => fs::read_link(path).map(Self::Link),
            kind if kind.is_file() => Ok(Self::File {
                bytes: fs::read(path)?,
                mode: entry.mode() & 0o7777,
            }),
            _ => Err(io::Error::other("it is not a regular file; move it away")),
        });
        match found {
            Err(error) if is_absent(&error) => Ok(Self::Absent),
            found => found.map_err(|error| format!("cannot read {}: {error}", path.display())),
        }
    }

    pub fn put(&self, path: &Path) -> Result<(), String> {
        (self.replace(path)).map_err(|error| format!("cannot change {}: {error}", path.display()))
    }

    pub fn replace(&self, path: &Path) -> io::Result<()> {
        // A kubelet ignores the files in its folder of manifests that start with a dot.
        let draft = path.with_file_name(".drainward.new");
        let _ = fs::remove_file(&draft);
        (self.replace_through(path, &draft)).inspect_err(|_| drop(fs::remove_file(&draft)))
    }

    fn replace_through(&self, path: &Path, draft: &Path) -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        match self {
            Self::Absent => match fs::remove_file(path) {
                Err(error) if is_absent(&error) => return Ok(()),
                removed => return removed,
            },
            Self::Link(target) => {
                fs::create_dir_all(folder)?;
                std::os::unix::fs::symlink(target, draft)?;
            }
            Self::File { bytes, mode } => {
                fs::create_dir_all(folder)?;
                let mut file = File::create_new(draft)?;
                file.set_permissions(Permissions::from_mode(*mode))?;
                file.write_all(bytes)?;
                file.sync_all()?;
            }
        }
        fs::rename(draft, path)?;
        File::open(folder)?.sync_all()
    }
}

/// Remembers what it replaces. Dropping it puts back all that was not kept.
#[derive(Default)]
pub struct Journal(Vec<(PathBuf, Content)>);

impl Journal {
    pub fn put(&mut self, path: &Path, content: &Content) -> Result<(), String> {
        let before = Content::at(path)?;
        content.put(path)?;
        self.0.push((path.into(), before));
        Ok(())
    }

    /// Writes a text, with the mode of the file that it replaces. A link stays, and its target changes.
    pub fn edit(&mut self, path: &Path, text: &str) -> Result<(), String> {
        let path = &path.canonicalize().unwrap_or_else(|_| path.into());
        let mode = fs::metadata(path).map_or(0o600, |file| file.mode() & 0o7777);
        self.put(path, &Content::file(text.as_bytes(), mode))
    }

    pub fn keep(&mut self) {
        self.0.clear();
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        for (path, before) in self.0.drain(..).rev() {
            match before.put(&path) {
                Ok(()) => complain(&format!("undid the change of {}", path.display())),
                Err(problem) => complain(&format!("warning: not undone: {problem}")),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_kept_is_put_back_with_its_mode() {
        let folder = tempfile::tempdir().unwrap();
        let [old, new, kept] = ["old", "a/new", "kept"].map(|name| folder.path().join(name));
        let before = Content::file(b"before", 0o640);
        before.put(&old).unwrap();

        let mut journal = Journal::default();
        journal.put(&kept, &Content::Link("old".into())).unwrap();
        journal.keep();
        journal.edit(&kept, "first").unwrap();
        assert_eq!(Content::at(&old), Ok(Content::file(b"first", 0o640)));
        journal.put(&old, &Content::Absent).unwrap();
        journal.put(&new, &Content::private("new")).unwrap();
        let blocked = journal.put(&new.join("below"), &before).unwrap_err();
        assert!(blocked.contains("a/new/below"), "{blocked}");
        drop(journal);

        assert_eq!(Content::at(&old), Ok(before));
        assert_eq!(Content::at(&new), Ok(Content::Absent));
        assert_eq!(Content::at(&kept), Ok(Content::Link("old".into())));
    }
}
