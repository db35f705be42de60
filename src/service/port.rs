//! TCP ports to listen on.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};

use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

use crate::config::Listen;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ListenError(String);

/// A bound port, which can switch between accepting and refusing connections.
pub struct Port {
    socket: Socket,
    flag: &'static str,
    address: Listen,
}

impl Port {
    pub fn bind(flag: &'static str, address: Listen) -> Result<Self, ListenError> {
        let bind = |ip: IpAddr| {
            let address = SocketAddr::new(ip, address.port);
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            if ip.is_ipv6() {
                socket.set_only_v6(false)?;
            }
            socket.set_reuse_address(true)?;
            socket.set_nonblocking(true)?;
            // Connections inherit it.
            socket.set_tcp_nodelay(true)?;
            socket.bind(&address.into()).map(|()| socket)
        };
        let socket = match address.ip {
            Some(ip) => bind(ip),
            None => bind(Ipv6Addr::UNSPECIFIED.into()).or_else(|error| match error.kind() {
                ErrorKind::AddrInUse => Err(error),
                // This host has no IPv6.
                _ => bind(Ipv4Addr::UNSPECIFIED.into()),
            }),
        };
        let socket = socket.map_err(|error| explain(flag, address, &error))?;
        Ok(Self {
            socket,
            flag,
            address,
        })
    }

    pub fn listen(&self) -> Result<TcpListener, ListenError> {
        let listening = self.socket.listen(1024);
        let socket = listening.and_then(|()| self.socket.try_clone());
        let listener = socket.and_then(|socket| TcpListener::from_std(socket.into()));
        listener.map_err(|error| explain(self.flag, self.address, &error))
    }

    /// Refuses connections. The port stays bound, so the kernel cannot give it to an outgoing one.
    pub fn refuse(&self) {
        // It fails only when the port refuses already.
        let _ = self.socket.shutdown(Shutdown::Read);
    }
}

fn explain(flag: &'static str, address: Listen, source: &io::Error) -> ListenError {
    let fix = match source.kind() {
        ErrorKind::AddrInUse => "stop the program that has the port, or choose another",
        ErrorKind::PermissionDenied => "choose a port above 1023",
        _ => "choose an address of this host",
    };
    ListenError(format!(
        "cannot listen on {address} for --{flag}: {source}; {fix}"
    ))
}
