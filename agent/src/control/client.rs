//! Asks the running agent.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::{PROTOCOL_VERSION, Question, Request, TIMEOUT, socket_path};
use crate::diagnostics::reason;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no agent is ready at {}; start one with `sudo agent run`, or name its --state-dir", .0.display())]
    NotRunning(PathBuf),
    #[error("{} is for root only; use sudo", .0.display())]
    Forbidden(PathBuf),
    #[error("the agent at {} didn't answer within {} s; check whether it is stopped or starved of CPU", .0.display(), TIMEOUT.as_secs())]
    Silent(PathBuf),
    #[error("cannot ask the agent at {}: {}; check --state-dir, and try again", .0.display(), reason(.1))]
    Io(PathBuf, io::Error),
    #[error("the agent refused: {0}")]
    Refused(String),
    #[error("cannot understand the agent's answer: {0}; ask with the same binary that is running")]
    Garbled(#[from] serde_json::Error),
}

pub fn ask<T: DeserializeOwned>(state_dir: &Path, question: Question) -> Result<T, Error> {
    let path = socket_path(state_dir);
    let exchange = || -> io::Result<String> {
        let mut agent = UnixStream::connect(&path)?;
        agent.set_read_timeout(Some(TIMEOUT))?;
        agent.write_all(
            format!("{}\n", serde_json::json!(Request { version: PROTOCOL_VERSION, question }))
                .as_bytes(),
        )?;
        let mut answer = String::new();
        if BufReader::new(agent).read_line(&mut answer)? == 0 {
            Err(ErrorKind::ConnectionReset.into())
        } else {
            Ok(answer)
        }
    };
    let answer = exchange().map_err(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset => {
            Error::NotRunning(path.clone())
        }
        ErrorKind::PermissionDenied => Error::Forbidden(path.clone()),
        ErrorKind::WouldBlock | ErrorKind::TimedOut => Error::Silent(path.clone()),
        _ => Error::Io(path.clone(), error),
    })?;
    serde_json::from_str::<Result<T, String>>(&answer)?.map_err(Error::Refused)
}
