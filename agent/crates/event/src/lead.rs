//! Where a standard stream leads, if that is a connection.

use std::net::SocketAddr;
use std::rc::Rc;

use crate::process::Process;

/// What lies between a standard stream and a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    /// Nothing.
    Socket,
    /// One or more pipes to other programs, of which the last has the connection.
    Pipeline,
    /// A pipe to the ancestor that made it.
    Pipe,
    /// Likewise, a pair of Unix sockets.
    SocketPair,
    /// Likewise, a pseudo-terminal.
    Pty,
}

impl Via {
    pub fn name(self) -> &'static str {
        match self {
            Self::Socket => "socket",
            Self::Pipeline => "pipeline",
            Self::Pipe => "pipe",
            Self::SocketPair => "socket_pair",
            Self::Pty => "pty",
        }
    }
}

/// A standard stream's way to a connection.
#[derive(Clone, Debug)]
pub struct Lead {
    pub via: Via,
    /// The process that has the connection.
    pub holder: Rc<Process>,
    /// The connection's other end. `None` if the holder only listens.
    pub remote: Option<SocketAddr>,
}

/// Those of standard input and output.
pub type Leads = [Option<Lead>; 2];

/// A process's last use of the network.
#[derive(Clone, Copy, Debug)]
pub struct Contact {
    /// `None` for a listen.
    pub remote: Option<SocketAddr>,
    pub time_ns: u64,
}
