//! A command's end of the control socket.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};

use crate::decision::Drain;
use crate::protocol::control::{Reply, Request, with_socket};
use crate::protocol::problem::{Level, Problem};
use crate::protocol::status::Status;
use crate::service::Topic;

/// A live agent replies at once, and at least once a second.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
const REPLY_LIMIT: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error("no answer from an agent in {}: {}", folder.display(), self.explain())]
pub struct Unreachable {
    folder: PathBuf,
    source: io::Error,
}

impl Unreachable {
    /// Whether none is running, as against one that does not answer us.
    pub fn is_absent(&self) -> bool {
        [ErrorKind::NotFound, ErrorKind::ConnectionRefused].contains(&self.source.kind())
    }

    fn explain(&self) -> String {
        match self.source.kind() {
            _ if self.is_absent() => {
                "none is running; `drainward install` sets one up. If it has another folder, give its --state-dir".into()
            }
            ErrorKind::PermissionDenied => "permission denied; run this as the agent's user".into(),
            ErrorKind::WouldBlock | ErrorKind::TimedOut => "it is stopped or stuck; restart it".into(),
            ErrorKind::UnexpectedEof => {
                "it hung up; it has stopped, is of another version, or has 64 waits already".into()
            }
            _ => format!("{}; check that it is running, and of this version", self.source),
        }
    }
}

pub struct Client {
    folder: PathBuf,
    replies: BufReader<UnixStream>,
}

impl Client {
    pub fn send(folder: &Path, request: &Request) -> Result<Self, Unreachable> {
        let stream = with_socket(folder, |path| {
            let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
            // The write timeout also bounds the connect, which blocks on a frozen agent.
            socket.set_write_timeout(Some(ANSWER_TIMEOUT))?;
            socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
            socket.connect(&SockAddr::unix(path)?)?;
            let mut stream = UnixStream::from(socket);
            stream.write_all((serde_json::to_string(request)? + "\n").as_bytes())?;
            Ok(stream)
        });
        let folder = folder.to_owned();
        match stream.map(BufReader::new) {
            Ok(replies) => Ok(Self { folder, replies }),
            Err(source) => Err(Unreachable { folder, source }),
        }
    }

    pub fn agents_pid(&self) -> Option<i32> {
        let peer = rustix::net::sockopt::socket_peercred(self.replies.get_ref()).ok()?;
        Some(peer.pid.as_raw_nonzero().get())
    }

    pub fn reply(&mut self) -> Result<Reply, Unreachable> {
        let mut line = String::new();
        let read = (&mut self.replies).take(REPLY_LIMIT).read_line(&mut line);
        let reply = read.and_then(|length| match length as u64 {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            REPLY_LIMIT => Err(io::Error::other("its reply is past the limit of 1 MiB")),
            _ => Ok(serde_json::from_str(&line)?),
        });
        reply.map_err(|source| Unreachable {
            folder: self.folder.clone(),
            source,
        })
    }
}

pub fn ask(folder: &Path, request: &Request) -> Result<Status, Unreachable> {
    Ok(Client::send(folder, request)?.reply()?.status)
}

pub fn status(folder: &Path) -> Result<Status, Unreachable> {
    ask(folder, &Request::Status { check: false })
}

pub fn drain(folder: &Path, reason: &str, force: bool) -> Result<Status, Unreachable> {
    let reason = crate::base::text::one_line(reason);
    ask(folder, &Request::Drain(Drain { reason, force }))
}

pub fn examine(folder: &Path) -> Result<Vec<Problem>, Unreachable> {
    let mut client = Client::send(folder, &Request::Examine)?;
    loop {
        if let Some(findings) = client.reply()?.all_findings() {
            return Ok(findings);
        }
    }
}

/// Fails if the agent could not store a `resume`.
pub fn check_stored(status: &Status) -> Result<(), String> {
    // A write that only hangs may still succeed.
    let topic = Topic::State.name();
    let only_hangs = (status.problems.get(topic)).is_some_and(|one| one.level == Level::Unknown);
    match status.notices.get(topic) {
        Some(why) if !only_hangs => Err(format!(
            "resumed, but not stored, so a restart of the agent may bring the drain back: {why}"
        )),
        _ => Ok(()),
    }
}
