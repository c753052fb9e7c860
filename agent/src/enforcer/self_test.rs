//! Proves that a generation denies, by binding a policy to the agent's own cgroup and breaking it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType, socket};

use crate::policy::model::{Access, Action, Mode, Policy, Rule, Target};
use crate::policy::selector::Selector;
use crate::remarks::Place;

/// The kernel has no such type of socket, so the rule can hurt no other process.
const ODD_TYPE: u8 = 9;
const FILE_NAME: &str = "denied-by-the-agents-self-test";

pub fn policy() -> Policy {
    let socket = Target::Socket {
        families: vec![libc::AF_UNIX as u8],
        types: vec![ODD_TYPE],
        protocols: Vec::new(),
    };
    let file = format!("/*/**/{FILE_NAME}")
        .parse()
        .map(|path| Target::File { path, access: vec![Access::Read] });
    let rule = |target| Rule {
        name: "canary".into(),
        action: Action::Deny,
        executables: Vec::new(),
        target,
    };
    Policy {
        name: "self-test".into(),
        place: Place { file: "builtin".into(), line: 0 },
        select: Selector::Command,
        mode: Mode::EnhanceProtect,
        action: Action::Deny,
        rules: [socket].into_iter().chain(file).map(rule).collect(),
        allowed: Vec::new(),
        duration: None,
    }
}

/// Breaks a rule about sockets and, given a folder, one about paths. For each, whether it was denied.
pub fn offend(folder: Option<&Path>) -> Vec<bool> {
    let made = socket(AddressFamily::UNIX, SocketType::from_raw(ODD_TYPE.into()), None);
    let open = |path: PathBuf| {
        let opened = fs::write(&path, "").and_then(|()| File::open(&path));
        // The next self-test writes over one that stays.
        let _ = fs::remove_file(&path);
        opened.err().and_then(|error| error.raw_os_error()) == Some(libc::EPERM)
    };
    [made.err() == Some(Errno::PERM)]
        .into_iter()
        .chain(folder.map(|it| open(it.join(FILE_NAME))))
        .collect()
}
