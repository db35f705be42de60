//! A stand-in's process in a container, for a real kubelet to start and an agent to signal.
//!
//! It connects to the stand-in, which serves from then on. At SIGTERM it closes its half of the
//! connection, and it exits when the stand-in has shut down and closed the other.

use std::io::Read;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use crate::Host;
use crate::kubeadm::Image;

/// Its Pod needs the host's network, to which an abstract socket belongs.
pub const IMAGE: &str = "lab.local/stand-in:1";
const SOURCE: &str = r#"#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
static int line;
static void stop(int signal) { shutdown(line, SHUT_WR); }
int main(void) {
    struct sockaddr_un to = {AF_UNIX, "\0stand-in"};
    line = socket(AF_UNIX, SOCK_STREAM, 0);
    signal(SIGTERM, stop);
    char end;
    return connect(line, (void *)&to, sizeof to.sun_family + 9) || read(line, &end, 1);
}"#;

pub(super) fn image() -> Image {
    Image::compiled(IMAGE, "kube-apiserver", SOURCE)
}

/// The containers of one Pod, one after the other.
pub(super) struct Containers {
    listener: UnixListener,
    present: Option<UnixStream>,
}

impl Containers {
    pub fn on(host: &Host) -> Self {
        let address = SocketAddr::from_abstract_name("stand-in").unwrap();
        let listener = host.enter(|| UnixListener::bind_addr(&address).unwrap());
        listener.set_nonblocking(true).unwrap();
        Self {
            listener,
            present: None,
        }
    }

    pub fn has_started_one(&mut self) -> bool {
        self.present = self.listener.accept().ok().map(|(line, _)| line);
        (self.present.as_ref()).is_some_and(|line| line.set_nonblocking(true).is_ok())
    }

    pub fn is_signalled(&self) -> bool {
        (self.present.as_ref()).is_some_and(|mut line| line.read(&mut [0]).is_ok())
    }

    pub fn exit(&mut self) {
        self.present = None;
    }
}
