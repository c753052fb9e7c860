//! Processes that act for a test.

use std::ffi::{CString, OsStr};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use rustix::thread::{CapabilitySet, UnshareFlags, remove_capability_from_bounding_set};

/// Static, and on tmpfs.
pub const BUSYBOX: &str = "/opt/bin/busybox";

pub struct Forked {
    pub pid: u32,
}

impl Forked {
    /// Its `wait(2)` status.
    pub fn status(&self) -> i32 {
        waitpid(Pid::from_raw(self.pid as i32), WaitOptions::empty()).unwrap().unwrap().1.as_raw()
    }

    pub fn kill(&self) {
        kill_process(Pid::from_raw(self.pid as i32).unwrap(), Signal::KILL).unwrap();
        self.status();
    }

    /// Waits for it to succeed, and returns its pid.
    #[track_caller]
    pub fn succeeds(&self) -> u32 {
        assert_eq!(self.status(), 0, "the child failed");
        self.pid
    }
}

/// Runs `act` in a child, which fails if `act` panics.
pub fn fork(act: impl FnOnce()) -> Forked {
    // SAFETY: the caller has no other thread that could hold a lock, and the child never returns.
    unsafe {
        match ok(libc::fork()) {
            0 => libc::_exit(catch_unwind(AssertUnwindSafe(act)).is_err().into()),
            pid => Forked { pid: pid as u32 },
        }
    }
}

/// Runs `act` in a child to its end, and returns the child's pid.
#[track_caller]
pub fn in_child(act: impl FnOnce()) -> u32 {
    fork(act).succeeds()
}

pub fn exec(program: impl AsRef<OsStr>, args: &[impl AsRef<[u8]>]) {
    let program = CString::new(program.as_ref().as_bytes()).unwrap();
    let args: Vec<CString> =
        args.iter().map(|argument| CString::new(argument.as_ref()).unwrap()).collect();
    let pointers: Vec<_> =
        args.iter().map(|argument| argument.as_ptr()).chain([std::ptr::null()]).collect();
    // SAFETY: the strings outlive the call, and the list ends in null.
    ok(unsafe { libc::execv(program.as_ptr(), pointers.as_ptr()) });
}

/// Runs a program to its end, and returns its pid.
#[track_caller]
pub fn run(program: impl AsRef<OsStr>, args: &[impl AsRef<[u8]>]) -> u32 {
    in_child(|| exec(program, args))
}

#[track_caller]
pub fn shell(script: &str) {
    assert!(Command::new("/bin/sh").args(["-ec", script]).status().unwrap().success(), "{script}");
}

pub fn unshare(flags: UnshareFlags) {
    // SAFETY: no test unshares the descriptor table, which is what could break other threads.
    unsafe { rustix::thread::unshare_unsafe(flags) }.unwrap();
}

/// Makes the command run as root with no other capabilities, as in a container.
pub fn with_only(command: &mut Command, kept: CapabilitySet) -> &mut Command {
    let drop_others = move || {
        // This kernel may lack the newest ones.
        (CapabilitySet::all() - kept)
            .iter()
            .for_each(|it| _ = remove_capability_from_bounding_set(it));
        Ok(())
    };
    // SAFETY: the child only makes system calls.
    unsafe { command.pre_exec(drop_others) }
}

pub fn unmount(point: &str) -> io::Result<()> {
    Ok(rustix::mount::unmount(point, rustix::mount::UnmountFlags::DETACH)?)
}

/// Makes the command run in a mount namespace that lacks this mount, as in a container.
pub fn without_mount(command: &mut Command, mount: &'static str) {
    let in_child = move || {
        unshare(UnshareFlags::NEWNS);
        unmount(mount)
    };
    // SAFETY: the tests have one thread, so the child may allocate.
    unsafe { command.pre_exec(in_child) };
}

/// The result of a C call that must succeed.
#[track_caller]
pub fn ok<T: Copy + Into<i64>>(result: T) -> T {
    assert!(result.into() >= 0, "{}", io::Error::last_os_error());
    result
}

/// Lets one process wait for another, and passes a number.
pub struct Gate(io::PipeReader, io::PipeWriter);

impl Gate {
    pub fn new() -> Self {
        let (reader, writer) = io::pipe().unwrap();
        Self(reader, writer)
    }

    pub fn open(&self, number: u32) {
        (&self.1).write_all(&number.to_ne_bytes()).unwrap();
    }

    #[track_caller]
    pub fn wait(&self) -> u32 {
        super::wait_for("another process", || {
            (rustix::io::ioctl_fionread(&self.0).unwrap() > 0).then_some(())
        });
        let mut number = [0; 4];
        (&self.0).read_exact(&mut number).unwrap();
        u32::from_ne_bytes(number)
    }
}
