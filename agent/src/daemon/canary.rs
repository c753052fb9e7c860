//! The self-test's actions. A child of the agent takes them, and the agent looks for their events.

use std::ffi::{CStr, OsStr};
use std::net::{Ipv4Addr, UdpSocket};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use agent_common::kind::{Kind, Kinds};

/// The hidden subcommand that calls [`act`].
pub const SUBCOMMAND: &str = "canary";

/// The events that [`act`] causes. The others have no harmless cause, would alarm other
/// monitors, or depend on a path filter.
pub const CAUSES: Kinds = {
    use Kind::*;
    Kinds::of(&[
        Exec,
        ExecFailure,
        Exit,
        Connect,
        Bind,
        FileCreate,
        FileUnlink,
        FileRename,
        FileLink,
        FileSymlink,
        FileRmdir,
        FileChmod,
        FileChown,
        FileTruncate,
        Setsid,
        ProcessRename,
        Nanosleep,
    ])
};

/// Sends nothing: connecting a UDP socket only sets its peer. A call that fails is an event too.
pub fn act(folder: &Path) {
    if let Ok(socket) = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)) {
        const DISCARD_PORT: u16 = 9;
        let _ = socket.connect((Ipv4Addr::LOCALHOST, DISCARD_PORT));
    }
    let _ = change_files(&folder.join(format!("canary-{}", std::process::id())));
    let _ = rustix::process::setsid();
    let _ = rustix::thread::set_name(c"agent-canary");
    std::thread::sleep(std::time::Duration::from_nanos(1));
    // A folder can't be run.
    let _ = Command::new("/").exec();
}

fn change_files(folder: &Path) -> io::Result<()> {
    fs::create_dir(folder)?;
    let [first, second] = ["first", "second"].map(|name| folder.join(name));
    let changes = || {
        fs::File::create_new(&first)?.set_len(0)?;
        fs::set_permissions(&first, fs::Permissions::from_mode(0o600))?;
        std::os::unix::fs::chown(&first, None, None)?;
        fs::rename(&first, &second)?;
        std::os::unix::fs::symlink("second", folder.join("symlink"))?;
        fs::hard_link(&second, &first)
    };
    changes().and(fs::remove_dir_all(folder))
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
