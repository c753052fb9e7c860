//! A process that has signalled the agent, asked it for a change, or unloaded its policies.

use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;

use agent_common::records::{Context, UNSET_ID};
use agent_event::{Args, Program, Text};
use serde::{Deserialize, Serialize};

/// What `/proc` tells of it. That serves where no hook has seen the process.
#[derive(Debug, Serialize, Deserialize)]
pub struct Caller {
    /// In the agent's pid namespace.
    pub pid: u32,
    uid: u32,
    gid: u32,
    login_uid: u32,
    session_id: u32,
    executable: Option<Vec<u8>>,
    args: Vec<u8>,
}

impl Caller {
    /// `None` for pid zero, which stands for the kernel, or for another pid namespace.
    pub fn new(pid: u32, uid: u32) -> Option<Self> {
        let path = |name| format!("/proc/{pid}/{name}");
        let id = |name| fs::read_to_string(path(name)).ok().and_then(|it| it.parse().ok());
        (pid != 0).then(|| Self {
            pid,
            uid,
            gid: fs::metadata(path("")).map_or(UNSET_ID, |it| it.gid()),
            login_uid: id("loginuid").unwrap_or(UNSET_ID),
            session_id: id("sessionid").unwrap_or(UNSET_ID),
            executable: fs::read_link(path("exe")).ok().map(|it| it.into_os_string().into_vec()),
            args: Vec::new(),
        })
    }

    /// Only its own arguments are read, since reading another's waits for its memory lock.
    pub fn own() -> Option<Self> {
        let args =
            std::env::args_os().flat_map(|it| it.into_vec().into_iter().chain([0])).collect();
        Some(Self { args, ..Self::new(std::process::id(), rustix::process::getuid().as_raw())? })
    }

    pub fn context(&self) -> Context {
        let Self { uid, gid, login_uid, session_id, .. } = *self;
        Context { uid, euid: uid, gid, egid: gid, login_uid, session_id, ..Context::default() }
    }

    pub fn program(&self) -> Option<Program> {
        let text = |bytes: &Vec<u8>| Text { bytes: bytes.clone(), truncated: false };
        let executable = text(self.executable.as_ref()?);
        Some(Program {
            name: executable.file_name().into(),
            executable: Some(executable),
            args: Args::of(text(&self.args)),
            ..Program::default()
        })
    }
}
