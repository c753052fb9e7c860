//! The self-test's actions. A child of the agent takes them, and the agent looks for their events.

use std::ffi::{CStr, OsStr};
use std::net::{Ipv4Addr, UdpSocket};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use agent_common::kind::{Kind, Kinds};

/// The hidden subcommand that calls [`act`].
pub const SUBCOMMAND: &str = "canary";

/// The events that [`act`] causes. The others have no harmless cause.
pub const CAUSES: Kinds = Kinds::of(&[
    Kind::Exec,
    Kind::Exit,
    Kind::Connect,
    Kind::Bind,
    Kind::FileCreate,
    Kind::FileUnlink,
]);

/// Sends nothing: connecting a UDP socket only sets its peer. A call that fails is an event too.
pub fn act(folder: &Path) {
    if let Ok(socket) = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)) {
        const DISCARD_PORT: u16 = 9;
        let _ = socket.connect((Ipv4Addr::LOCALHOST, DISCARD_PORT));
    }
    let file = folder.join(format!("canary-{}", std::process::id()));
    let _ = fs::File::create_new(&file);
    let _ = fs::remove_file(&file);
}

fn own_executable() -> PathBuf {
    let through_proc = Path::new("/proc/self/exe");
    // SAFETY: the kernel gives every process this string, and it lasts as long as the process.
    let name_at_exec = || unsafe { CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as *const _) };
    if through_proc.exists() {
        through_proc.into()
    } else {
        OsStr::from_bytes(name_at_exec().to_bytes()).into()
    }
}

/// Runs [`act`] in a child, and waits for it.
pub fn run(folder: &Path) -> io::Result<()> {
    // Pipes, since an empty root has no /dev/null.
    let mut child = Command::new(own_executable());
    child.arg(SUBCOMMAND).arg(folder).stdin(Stdio::piped()).output().map(drop)
}
