//! The operator's files in the state folder: `drain` and `shadow`.

use std::io;
use std::path::Path;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use crate::agent::Parts;
use crate::agent::folder::FolderError;
use crate::base::file;
use crate::base::text::one_line;
use crate::decision::{Files, Observation};
use crate::protocol::annotations::is_on;
use crate::service::{Notices, Topic};

/// Polls are at most a second apart, so one that takes this long is stuck on a disk.
const POLL_TIMEOUT: Duration = Duration::from_secs(6);

/// Also repairs the state folder, and reloads the credentials and the serving certificate.
///
/// Polls on a thread of its own, since a disk can hang and the loop must not. `known` is what
/// the decision started with. The future ends when the agent has to exit.
pub fn start(
    parts: &'static Parts,
    known: Files,
) -> io::Result<impl Future<Output = Option<FolderError>>> {
    let (heartbeat, beats) = watch::channel(());
    let runtime = tokio::runtime::Handle::current();
    let (done, outcome) = tokio::sync::oneshot::channel();
    let thread = std::thread::Builder::new().name("files".into());
    thread.spawn(move || {
        // A new control socket is registered with the runtime.
        let _context = runtime.enter();
        let _ = done.send(run(parts, known, &heartbeat));
    })?;
    Ok(async move {
        report_hangs(beats, &parts.notices).await;
        outcome.await.ok()
    })
}

fn run(parts: &Parts, mut known: Files, heartbeat: &watch::Sender<()>) -> FolderError {
    loop {
        std::thread::sleep(parts.decision.snapshot().orders.polls.interval);
        let (files, problem) = read(&parts.folder.path, &known);
        match parts.folder.repair(&known, &parts.decision) {
            Err(error) => return error,
            Ok(true) if files != known => {
                known.clone_from(&files);
                parts.decision.observe(Observation::Files(files));
            }
            Ok(_) => {}
        }
        parts.folder.store.lock().context.set_files(&known);
        parts.credentials.refresh(&parts.notices);
        if let Some(certificate) = &parts.certificate {
            certificate.refresh(&parts.notices);
        }
        parts.notices.set(Topic::Files, problem);
        heartbeat.send_replace(());
    }
}

/// Raises a notice whenever the heartbeat stops, and returns when its thread has ended.
async fn report_hangs(mut beats: watch::Receiver<()>, notices: &Notices) {
    loop {
        match timeout(POLL_TIMEOUT, beats.changed()).await {
            Ok(Ok(())) => {}
            Ok(Err(_)) => return,
            Err(_) => {
                let notice = "a read from the disk hangs, so changes to `drain`, `shadow` and \
                              the credentials go unseen; check the file systems that hold them";
                notices.set(Topic::Files, Some(notice.into()));
            }
        }
    }
}

/// Also returns a notice if a file cannot be read. Such a file keeps its `known` value.
pub fn read(folder: &Path, known: &Files) -> (Files, Option<String>) {
    let mut notice = None;
    let mut text_of = |name: &str, known: Option<String>| {
        let path = folder.join(name);
        let (error, kept) = match path.symlink_metadata().map(|_| file::read(&path)) {
            Ok(Ok(bytes)) => return Some(one_line(&file::decode(&bytes).unwrap_or_default())),
            Err(error) if file::is_absent(&error) => return None,
            Err(error) => (error, known),
            // It exists, which is what counts. Its text may be too long, or it may be no file.
            Ok(Err(error)) if error.raw_os_error().is_none() => return Some(String::new()),
            Ok(Err(error)) => (error, known.or(Some(String::new()))),
        };
        let path = path.display();
        notice = Some(format!(
            "cannot read {path}: {error}; what was last read stands"
        ));
        kept
    };
    let files = Files {
        drain: text_of("drain", known.drain.clone()),
        shadow: text_of("shadow", known.shadow.map(|on| on.to_string())).map(|text| is_on(&text)),
    };
    (files, notice)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_file_that_cannot_be_read_keeps_its_last_value() {
        let known = Files {
            drain: Some("new kernel".into()),
            shadow: Some(false),
        };
        // A link to itself fails for root too.
        let folder = tempfile::tempdir().unwrap();
        let looped = folder.path().join("shadow");
        symlink(&looped, &looped).unwrap();
        let (files, notice) = read(&looped, &known);
        assert!(files == known && notice.is_some());
        let (files, notice) = read(folder.path(), &known);
        assert_eq!((files.drain, files.shadow), (None, Some(false)));
        assert!(notice.unwrap().contains("shadow"));
    }
}
