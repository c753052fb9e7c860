//! A person's way in, which every process below it inherits.

use std::net::SocketAddr;
use std::rc::Rc;

use agent_common::provenance::{UNPRIVILEGED, UNTRUSTED};
use agent_common::records::ProcessKey;

/// One SSH connection, or one login at a console.
#[derive(Clone, Debug)]
pub struct Login {
    /// It is the same after a restart of the agent.
    pub id: String,
    /// The process that serves it, and whose exit ends it.
    pub leader: ProcessKey,
    /// Who logged in. `None` if the attempt failed.
    pub uid: Option<u32>,
    /// That user's name.
    pub user: Option<Rc<str>>,
    /// The client's end of the connection.
    pub source: Option<SocketAddr>,
    /// The terminal's name, or nothing.
    pub tty: Vec<u8>,
}

/// A program that logs people in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoginService {
    /// It starts afresh for each connection, which it authenticates in a child.
    OpenSsh,
    /// Another that sets `SSH_CONNECTION`.
    Ssh,
    /// `login`, or a display manager.
    Console,
}

impl LoginService {
    /// Only root's own program counts, or users could give themselves another name and address.
    #[inline]
    pub(crate) fn of(name: &[u8], provenance: u16) -> Option<Self> {
        let service = match name {
            b"sshd" | b"sshd-session" => Self::OpenSsh,
            b"dropbear" => Self::Ssh,
            b"login" | b"gdm-session-worker" | b"sddm-helper" | b"lightdm" => Self::Console,
            _ => return None,
        };
        (provenance & (UNTRUSTED | UNPRIVILEGED) == 0).then_some(service)
    }
}
