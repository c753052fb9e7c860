//! Harmless stand-ins for any program. Each is this binary under another name, in a root of its
//! own, so a test can write to `/etc/shadow` or run `rm -rf /` and nothing comes of it.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs, process};

use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_bind, mount_change, unmount};
use rustix::thread::UnshareFlags;

use super::{TESTS_BINARY, in_child, scratch, unshare};

/// Tells a stand-in what to do: where the function is, counted from [`nothing`].
const ACT: &str = "IMITATE";
const STAND_IN: &str = "/stand-in";

pub fn nothing() {}

/// In a stand-in, acts and never returns. The arguments aren't looked at.
pub fn act_if_told() {
    let Some(offset) = env::var(ACT).ok().map(|offset| offset.parse().unwrap()) else { return };
    // SAFETY: `running` took the offset from a `fn()` in this same binary.
    let act: fn() = unsafe { std::mem::transmute((nothing as fn() as usize).wrapping_add(offset)) };
    act();
    process::exit(0);
}

/// Runs `act` in a child whose root has only the stand-in, and returns the child's pid.
#[track_caller]
pub fn on_stage(act: impl FnOnce()) -> u32 {
    // A copy for each stage would cost more than the test.
    let stand_in = Path::new("/tmp/stand-in");
    if !stand_in.exists() {
        fs::copy(TESTS_BINARY, stand_in).unwrap();
    }
    let root = scratch();
    let pid = in_child(|| {
        unshare(UnshareFlags::NEWNS);
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
        fs::hard_link(stand_in, root.join(&STAND_IN[1..])).unwrap();
        mount_bind(&root, &root).unwrap();
        env::set_current_dir(&root).unwrap();
        rustix::process::pivot_root(".", ".").unwrap();
        unmount(".", UnmountFlags::DETACH).unwrap();
        env::set_current_dir("/").unwrap();
        act();
    });
    fs::remove_dir_all(root).unwrap();
    pid
}

pub fn with_folder(path: &str) -> &str {
    fs::create_dir_all(Path::new(path).parent().unwrap()).unwrap();
    path
}

/// A command for a stand-in that is at `program` already.
pub fn running(program: impl AsRef<OsStr>, act: fn()) -> Command {
    let mut command = Command::new(program);
    command.env(ACT, (act as usize).wrapping_sub(nothing as fn() as usize).to_string());
    command
}

/// Puts a stand-in at `path`. The command has it call `act`.
pub fn program(path: &str, act: fn()) -> Command {
    if !Path::new(path).exists() {
        fs::hard_link(STAND_IN, with_folder(path)).unwrap();
    }
    let mut command = running(path, act);
    command.arg0(Path::new(path).file_name().unwrap());
    command
}

pub trait Succeeds {
    fn succeeds(&mut self);
}

impl Succeeds for Command {
    #[track_caller]
    fn succeeds(&mut self) {
        assert!(self.status().unwrap().success(), "{self:?}");
    }
}
