//! Which user of this machine is at the other end of a loopback connection.
//!
//! TCP does not say, so Linux's socket diagnostics are asked who owns the peer's socket: see sock_diag(7).

use tokio::net::TcpStream;

#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub enum LocalUser {
    /// The server's own user, or root.
    Trusted,
    Other(u32),
    /// Why the kernel cannot tell.
    Unknown(String),
}

impl LocalUser {
    /// Other systems have no such question, so all their users are trusted.
    #[cfg(not(target_os = "linux"))]
    pub fn of(_: &TcpStream) -> Self {
        Self::Trusted
    }

    #[cfg(target_os = "linux")]
    pub fn of(stream: &TcpStream) -> Self {
        let owner = || linux::owner_of(stream.peer_addr()?, stream.local_addr()?);
        match owner() {
            Ok(uid) if uid == 0 || uid == rustix::process::geteuid().as_raw() => Self::Trusted,
            Ok(uid) => Self::Other(uid),
            Err(cause) => Self::Unknown(cause.to_string()),
        }
    }

    /// `None` if a server that has no token serves this user.
    pub fn refusal(&self) -> Option<String> {
        let who = match self {
            Self::Trusted => return None,
            Self::Other(uid) => format!("this connection is from the user {uid}"),
            Self::Unknown(cause) => format!("it cannot tell whose this connection is ({cause})"),
        };
        Some(format!(
            "without a token, the server serves only its own user and root, and {who}; start the server with \
             --token, and send that token"
        ))
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::{
        io::{self, Read},
        net::{IpAddr, SocketAddr},
    };

    use socket2::{Domain, Protocol, Socket, Type};

    const AF_NETLINK: i32 = 16;
    const NETLINK_SOCK_DIAG: i32 = 4;
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const NLM_F_REQUEST: u16 = 1;
    const AF_INET: u8 = 2;
    const AF_INET6: u8 = 10;
    const IPPROTO_TCP: u8 = 6;
    const TCP_LISTEN: u8 = 10;
    const LOOPBACK_INTERFACE: u32 = 1;
    const REQUEST_BYTES: u32 = 72;

    // The answer is a `nlmsghdr` of 16 bytes, and then an `inet_diag_msg` or an error number.
    const TYPE_AT: usize = 4;
    const ERROR_AT: usize = 16;
    const STATE_AT: usize = 17;
    const UID_AT: usize = 80;
    const INODE_AT: usize = 84;

    fn padded(address: IpAddr) -> [u8; 16] {
        let mut bytes = [0; 16];
        match address.to_canonical() {
            IpAddr::V4(address) => bytes[..4].copy_from_slice(&address.octets()),
            IpAddr::V6(address) => bytes = address.octets(),
        }
        bytes
    }

    /// A `nlmsghdr`, and an `inet_diag_req_v2` that names one socket.
    fn request(source: SocketAddr, destination: SocketAddr) -> Vec<u8> {
        let family = if source.ip().to_canonical().is_ipv4() { AF_INET } else { AF_INET6 };
        let no_sequence_or_port = [0; 8];
        let any_state = [0xff; 4];
        let no_cookie = [0xff; 8];
        [
            &REQUEST_BYTES.to_ne_bytes()[..],
            &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
            &NLM_F_REQUEST.to_ne_bytes(),
            &no_sequence_or_port,
            &[family, IPPROTO_TCP, 0, 0],
            &any_state,
            &source.port().to_be_bytes(),
            &destination.port().to_be_bytes(),
            &padded(source.ip()),
            &padded(destination.ip()),
            &LOOPBACK_INTERFACE.to_ne_bytes(),
            &no_cookie,
        ]
        .concat()
    }

    /// The user whose socket is connected from `source` to `destination`. The kernel answers at once.
    pub fn owner_of(source: SocketAddr, destination: SocketAddr) -> io::Result<u32> {
        let kind = Type::DGRAM.nonblocking();
        let mut kernel =
            Socket::new(Domain::from(AF_NETLINK), kind, Some(Protocol::from(NETLINK_SOCK_DIAG)))?;
        kernel.send(&request(source, destination))?;
        let mut answer = [0; 1024];
        // What a short answer leaves as zeros reads as a socket without an owner.
        let _length = kernel.read(&mut answer)?;
        let number_at =
            |at: usize| u32::from_ne_bytes([answer[at], answer[at + 1], answer[at + 2], answer[at + 3]]);
        if answer[TYPE_AT..TYPE_AT + 2] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
            return Err(io::Error::from_raw_os_error(number_at(ERROR_AT).wrapping_neg().cast_signed()));
        }
        // A socket that its owner has closed has no inode, and is shown as root's. For one that is gone
        // altogether, the kernel gives whoever listens on its port.
        if number_at(INODE_AT) == 0 || answer[STATE_AT] == TCP_LISTEN {
            return Err(io::Error::other("the other end has closed it"));
        }
        Ok(number_at(UID_AT))
    }

    #[cfg(test)]
    mod tests {
        use std::net::{TcpListener, TcpStream};

        use super::*;

        #[test]
        fn an_open_socket_has_an_owner_and_a_closed_one_or_a_listener_has_none() {
            // Not every machine has IPv6.
            let listeners =
                [Some(TcpListener::bind("127.0.0.1:0").unwrap()), TcpListener::bind("[::1]:0").ok()];
            for listener in listeners.into_iter().flatten() {
                let server = listener.local_addr().unwrap();
                let client = TcpStream::connect(server).unwrap();
                let (_accepted, peer) = listener.accept().unwrap();
                assert_eq!(owner_of(peer, server).unwrap(), rustix::process::geteuid().as_raw());
                assert!(owner_of(server, SocketAddr::new(server.ip(), 1)).is_err());
                drop(client);
                // A child that another test is starting can hold the socket for a moment longer.
                assert!((0..1_000_000).any(|_| owner_of(peer, server).is_err()));
            }
        }
    }
}
