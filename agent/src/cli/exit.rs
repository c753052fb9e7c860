//! How a subcommand ends: with an exit code, or with an error that is still to be logged.

use std::io;
use std::path::PathBuf;

use agent_base::messages::{counted, reason};

use crate::containers::hook;
use crate::enforce::unload;
use crate::monitor::control::client;
use crate::monitor::latency::trace;
use crate::monitor::top;
use crate::{config, daemon, respond};

pub const SUCCESS: u8 = 0;
/// The command failed, or a check gave a bad result, such as malware or an untrusted file.
pub const FAILURE: u8 = 1;
/// The input was bad, or a check could give no result.
pub const BAD_INPUT: u8 = 2;

pub type Exit = Result<u8, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    Trace(#[from] trace::Error),
    #[error(transparent)]
    Run(#[from] daemon::Error),
    #[error(transparent)]
    Unload(#[from] unload::Error),
    #[error(transparent)]
    Control(#[from] client::Error),
    #[error(transparent)]
    Hook(#[from] hook::Error),
    #[error(transparent)]
    Top(#[from] top::Error),
    #[error(transparent)]
    Sink(#[from] agent_sinks::OpenError),
    #[error(transparent)]
    Learn(#[from] agent_policy::learn::Error),
    #[error(transparent)]
    Quarantine(#[from] agent_scan::QuarantineError),
    #[error(transparent)]
    Trust(#[from] agent_trust::Error),
    #[error(transparent)]
    Respond(#[from] respond::Error),
    #[error("cannot ask the API server, since {0}; check the Job's role, and run it again")]
    Cluster(#[from] agent_cluster::Error),
    #[error("policies may still be pinned on {}; the DaemonSet {} removes them once it can run there", counted(*.0, "node"), .1)]
    StillPinned(usize, String),
    #[error("--all goes only with thaw and release; name a target")]
    NeedsTarget,
    #[error(
        "found no recording; name one, or give the agent an output such as 'rotate=100M file:PATH' and use sudo"
    )]
    NoRecording,
    #[error(
        "no line has the id {0}; check that it is an `event.id`, and that the recording is JSON and goes back that far"
    )]
    NoSuchLine(String),
    #[error("cannot keep standard input for a second reading: {}; save it to a file, and name that", reason(.0))]
    Input(io::Error),
    /// How many errors have been logged, and what they were in, such as "rules".
    #[error("{} in the {}", counted(*.0, "error"), .1)]
    Invalid(usize, &'static str),
    #[error("cannot make a temporary spool: {}; choose a folder with --spool-dir", reason(.0))]
    Spool(io::Error),
    #[error("{} didn't get everything", counted(*.0, "output"))]
    Undelivered(usize),
    #[error("cannot write {}: {}; check the folder and its permissions", .0.display(), reason(.1))]
    Write(PathBuf, io::Error),
    #[error("cannot run the agent that records: {}; check that /proc is mounted, and TMPDIR writable", reason(.0))]
    Recorder(io::Error),
    #[error(
        "nothing was recorded, and `agent run` ended with status {0}; mend what it reported above"
    )]
    NothingRecorded(u8),
    #[error("nothing was scanned, since the signatures have errors; correct them")]
    Signatures,
    #[error("cannot list the processes: {}; mount /proc", reason(.0))]
    Processes(io::Error),
    #[error("cannot write the man pages: {}; name a folder that exists", reason(.0))]
    ManPages(io::Error),
    #[error("the agent was restarted during the interval; measure again")]
    Restarted,
    #[error("cannot write to standard output: {}; check where it leads", reason(.0))]
    Output(#[from] io::Error),
}
