//! Times one run of a program, or its execve alone.
//!
//! The child shares our memory until its exec, as with `posix_spawn`, so the benchmark's own size
//! adds nothing to the bare cost.

use std::ffi::{CString, c_char, c_int, c_void};
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Instant;
use std::{io, ptr};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::child::{fix_addresses, wait};
use crate::stage::{LIBRARIES, Stage};

/// The loader's, when it can't map a library.
const LOADER_FAILED: i32 = 127;

#[derive(Clone, Copy, PartialEq)]
pub enum Span {
    /// Until the new program's first instruction, where ptrace stops it.
    Execve,
    /// From creating the process until it has been reaped.
    WholeRun,
}

pub struct Launcher {
    folder: OwnedFd,
    null: File,
    library_path: CString,
}

struct Child<'a> {
    launcher: &'a Launcher,
    program: CString,
    span: Span,
    start: Instant,
    error: Option<io::Error>,
}

extern "C" fn enter(child: *mut c_void) -> c_int {
    // SAFETY: it is the `Child` of `Launcher::time`, whose thread is suspended until we exec or exit.
    let child = unsafe { &mut *child.cast::<Child>() };
    let Launcher { folder, null, library_path } = child.launcher;
    let [args, environment]: [[*const c_char; 2]; 2] =
        [&child.program, library_path].map(|text| [text.as_ptr(), ptr::null()]);
    // SAFETY: both lists end in null, and no other call uses a pointer.
    unsafe {
        if fix_addresses().is_ok()
            && libc::fchdir(folder.as_raw_fd()) == 0
            && (0..3).all(|standard| libc::dup2(null.as_raw_fd(), standard) == standard)
            && (child.span == Span::WholeRun || libc::ptrace(libc::PTRACE_TRACEME, 0, 0, 0) == 0)
        {
            if child.span == Span::Execve {
                child.start = Instant::now();
            }
            libc::execve(args[0], args.as_ptr(), environment.as_ptr());
        }
    }
    child.error = Some(io::Error::last_os_error());
    libc::EXIT_FAILURE
}

impl Launcher {
    pub fn new(stage: &Stage) -> Result<Self> {
        Ok(Self {
            folder: File::open(&stage.0)?.into(),
            null: File::options().read(true).write(true).open("/dev/null")?,
            library_path: CString::new(format!("LD_LIBRARY_PATH={LIBRARIES}"))?,
        })
    }

    /// It gives the program no arguments. A refused exec is an [`io::Error`].
    pub fn time(&self, program: &Path, span: Span) -> Result<f64> {
        let mut stack = [0_u128; 2048];
        let mut child = Child {
            launcher: self,
            program: CString::new(program.as_os_str().as_bytes())?,
            span,
            error: None,
            start: Instant::now(),
        };
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: the call returns only when the child is done with `stack` and `child`.
        let pid = unsafe {
            libc::clone(enter, stack.as_mut_ptr_range().end.cast(), flags, (&raw mut child).cast())
        };
        let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
        let status = wait(pid)?;
        let cost = child.start.elapsed().as_nanos() as f64;
        if status.stopped() {
            kill_process(pid, Signal::KILL)?;
            wait(pid)?;
        }
        if let Some(error) = child.error {
            return Err(error).with_context(|| format!("cannot run {}", program.display()));
        }
        // Most commands complain of their missing arguments, with a status of their own.
        let has_run = match span {
            Span::Execve => status.stopping_signal() == Some(libc::SIGTRAP),
            Span::WholeRun => status.exit_status().is_some_and(|code| code != LOADER_FAILED),
        };
        ensure!(has_run, "{} didn't load: {status:?}", program.display());
        Ok(cost)
    }
}
