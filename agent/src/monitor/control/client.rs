//! The control socket's client.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use agent_base::messages::reason;
use serde::de::DeserializeOwned;

use super::{Envelope, PROTOCOL_VERSION, Request, TIMEOUT};
use crate::os::state_dir::socket_path;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no agent is ready at {}; start one with `sudo agent run`, or name its --state-dir", .0.display())]
    NotRunning(PathBuf),
    #[error("{} is for root only; use sudo", .0.display())]
    Forbidden(PathBuf),
    #[error("the agent at {} didn't answer within {} s; check whether it is stopped or starved of CPU", .0.display(), TIMEOUT.as_secs())]
    Timeout(PathBuf),
    #[error("cannot ask the agent at {}: {}; check --state-dir, and try again", .0.display(), reason(.1))]
    Io(PathBuf, io::Error),
    #[error("the agent refused: {0}")]
    Refused(String),
    #[error("cannot understand the agent's answer: {0}; ask with the same binary that is running")]
    InvalidResponse(#[from] serde_json::Error),
}

/// Sends one request on a connection of its own.
pub fn ask<T: DeserializeOwned>(state_dir: &Path, request: Request) -> Result<T, Error> {
    Client::new(state_dir).ask(request)
}

/// Reuses its connection, because the agent would report each new one as an event.
pub struct Client {
    path: PathBuf,
    connection: Option<BufReader<UnixStream>>,
}

impl Client {
    pub fn new(state_dir: &Path) -> Self {
        Self { path: socket_path(state_dir), connection: None }
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: Request) -> Result<T, Error> {
        let request = serde_json::json!(Envelope { version: PROTOCOL_VERSION, request });
        let response = self.exchange(&format!("{request}\n")).map_err(|error| {
            let path = self.path.clone();
            match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset => {
                    Error::NotRunning(path)
                }
                ErrorKind::PermissionDenied => Error::Forbidden(path),
                ErrorKind::WouldBlock | ErrorKind::TimedOut => Error::Timeout(path),
                _ => Error::Io(path, error),
            }
        })?;
        serde_json::from_str::<Result<T, String>>(&response)?.map_err(Error::Refused)
    }

    fn exchange(&mut self, request: &str) -> io::Result<String> {
        let send = |mut agent: BufReader<UnixStream>| {
            agent.get_mut().write_all(request.as_bytes()).map(|()| agent)
        };
        // Reconnect if the write fails, because the agent closes idle connections.
        let mut agent = match self.connection.take().map(send) {
            Some(Ok(agent)) => agent,
            _ => send(BufReader::new(UnixStream::connect(&self.path)?))?,
        };
        agent.get_ref().set_read_timeout(Some(TIMEOUT))?;
        let mut response = String::new();
        if agent.read_line(&mut response)? == 0 {
            return Err(ErrorKind::ConnectionReset.into());
        }
        self.connection = Some(agent);
        Ok(response)
    }
}
