//! Reads small files that users name. The path may turn out to be a pipe, a device or a huge file.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use rustix::fs::OFlags;

use super::lock;

/// The most bytes in a configuration, credential or state file.
pub const LIMIT: u64 = 1 << 20;
const PIPE_TIMEOUT: Duration = Duration::from_secs(10);

/// Reads a regular file. Anything else could block the agent, or never end.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let no_wait = OFlags::NONBLOCK.bits().cast_signed();
    let file = (OpenOptions::new().read(true).custom_flags(no_wait)).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    read_all(file)
}

/// [`read`], for a file that is read once at a command's start, and so may be a pipe.
pub fn read_once(path: &Path) -> io::Result<Vec<u8>> {
    if fs::metadata(path)?.is_file() {
        return read(path);
    }
    let (path, (done, outcome)) = (path.to_owned(), mpsc::channel());
    // Opening a pipe waits for its writer, and cannot be cancelled.
    std::thread::Builder::new().spawn(move || done.send(File::open(path).and_then(read_all)))?;
    outcome.recv_timeout(PIPE_TIMEOUT).unwrap_or_else(|_| {
        let problem = "it is a pipe or a device, and did not end within 10 s; name a file";
        Err(io::Error::other(problem))
    })
}

/// Whether an error shows that nothing is at the path. Any other error leaves that unknown.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
    )
}

fn read_all(from: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    from.take(LIMIT + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LIMIT {
        return Err(io::Error::other("it is larger than the limit of 1 MiB"));
    }
    Ok(bytes)
}

/// Decodes UTF-8, or UTF-16 with a byte order mark as PowerShell writes it.
pub fn decode(bytes: &[u8]) -> io::Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(io::Error::other("it is not UTF-8 text; save it as UTF-8")),
    }
}

type Stamp = Option<(u64, u64, i64, i64)>;

/// A value that changes when the file at `path` is written, replaced or removed.
fn stamp(path: &Path) -> Stamp {
    let file = fs::metadata(path).ok()?;
    Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

/// Remembers the files that something was built from, to tell when to build it again.
#[derive(Default)]
pub struct Sources {
    stamps: Vec<(PathBuf, Stamp)>,
    /// A read failed for a reason that can pass with no change to the file, such as an I/O error.
    needs_retry: bool,
}

impl Sources {
    /// False only if the file is known to be absent, so that reading it reports any other error.
    pub fn may_exist(&mut self, path: &Path) -> bool {
        self.stamps.push((path.into(), stamp(path)));
        !fs::metadata(path).is_err_and(|error| is_absent(&error))
    }

    pub fn read(&mut self, path: &Path) -> Result<Vec<u8>, String> {
        // Take the stamp first, so that a write during the read shows as a change.
        self.stamps.push((path.into(), stamp(path)));
        read(path).map_err(|error| {
            // A change of mode or owner changes the stamp.
            let lasts = is_absent(&error) || error.kind() == io::ErrorKind::PermissionDenied;
            self.needs_retry |= error.raw_os_error().is_some() && !lasts;
            format!("cannot read {}: {error}", path.display())
        })
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.stamps.iter().map(|(path, _)| path.as_path())
    }

    pub fn have_changed(&self) -> bool {
        self.needs_retry || self.stamps.iter().any(|(path, then)| stamp(path) != *then)
    }
}

type Load<T> = dyn Fn(&mut Sources) -> Result<T, String> + Send + Sync;

/// What is built from files, and built again when they change. The last good value stays in use.
pub struct Reloaded<T> {
    load: Box<Load<T>>,
    sources: Mutex<Sources>,
    current: Mutex<T>,
}

impl<T: Clone> Reloaded<T> {
    pub fn new(load: Box<Load<T>>) -> Result<Self, String> {
        let mut sources = Sources::default();
        Ok(Self {
            current: Mutex::new(load(&mut sources)?),
            sources: Mutex::new(sources),
            load,
        })
    }

    /// `None` if no file has changed. It blocks, so do not call it from an async task.
    pub fn refresh(&self) -> Option<Result<(), String>> {
        let mut sources = lock(&self.sources);
        sources.have_changed().then(|| {
            *sources = Sources::default();
            (self.load)(&mut sources).map(|new| *lock(&self.current) = new)
        })
    }

    pub fn current(&self) -> T {
        lock(&self.current).clone()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_file_that_fails_to_read_is_not_absent_and_is_tried_again() {
        let folder = tempfile::tempdir().unwrap();
        let (path, mut sources) = (folder.path().join("file"), Sources::default());
        assert!(!sources.may_exist(&path) && sources.read(&path).is_err());
        assert!(!sources.have_changed());
        std::os::unix::fs::symlink(&path, &path).unwrap();
        assert!(sources.may_exist(&path) && sources.read(&path).is_err());
        assert!(sources.have_changed());
    }

    proptest! {
        #[test]
        fn text_survives_each_encoding(text: String) {
            let marked = format!("\u{feff}{text}");
            let utf16 = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect();
            for bytes in [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), Vec::from(&*marked)] {
                prop_assert_eq!(&decode(&bytes)?, &text);
            }
        }

        #[test]
        fn no_byte_is_dropped_or_made_up(
            bytes in test_inputs::bytes(&[&b"\xff\xfea\0\x3d\xd8\0\xde"[..], b"\xfe\xff\0a", b"a\xc3\xa9"]),
        ) {
            match (decode(&bytes), &bytes[..]) {
                (Ok(text), [0xff | 0xfe, _, rest @ ..]) => {
                    prop_assert_eq!(text.encode_utf16().count() * 2, rest.len());
                }
                (Ok(text), _) => prop_assert!(bytes.ends_with(text.as_bytes())),
                (Err(_), _) => prop_assert!(str::from_utf8(&bytes).is_err()),
            }
        }
    }
}
