//! `spawner COUNT` forks and execs itself COUNT times, as the smallest of C programs would.
//!
//! A fork copies the parent's mappings and an exec sets the child's up, so the benchmark's own
//! binary would double the bare cost. Rust's start-up is left out too: it opens a file in `/proc`.

#![no_main]

use std::ffi::{CStr, c_char, c_int};
use std::ptr;

const CHILD_FLAG: &CStr = c"--child";

/// A pipe and a socket, which each exec's search for a connection has to look past.
fn open_descriptors() -> bool {
    let mut ends = [0; 2];
    // SAFETY: `pipe` writes two descriptors, and the other calls take no pointers.
    unsafe {
        libc::pipe(ends.as_mut_ptr()) == 0 && libc::socket(libc::AF_INET, libc::SOCK_STREAM, 0) >= 0
    }
}

fn run_child(program: &CStr) -> bool {
    let [flag, first, second, third] =
        [CHILD_FLAG, c"some", c"ordinary", c"arguments"].map(CStr::as_ptr);
    let args = [program.as_ptr(), flag, first, second, third, ptr::null()];
    let mut status = 0;
    // SAFETY: this process has one thread, and the child only execs or exits. `args` ends in null.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::execv(args[0], args.as_ptr());
            libc::_exit(1);
        }
        child > 0 && libc::waitpid(child, &raw mut status, 0) == child && status == 0
    }
}

#[unsafe(no_mangle)]
extern "C" fn main(count: c_int, args: *const *const c_char) -> c_int {
    if count < 2 {
        return libc::EXIT_FAILURE;
    }
    // SAFETY: libc passes `count` strings, which last as long as the process.
    let [program, first] = [0, 1].map(|index| unsafe { CStr::from_ptr(*args.add(index)) });
    if first == CHILD_FLAG {
        return libc::EXIT_SUCCESS;
    }
    let times = first.to_str().ok().and_then(|text| text.parse::<u64>().ok());
    let succeeded =
        times.is_some_and(|times| open_descriptors() && (0..times).all(|_| run_child(program)));
    if succeeded { libc::EXIT_SUCCESS } else { libc::EXIT_FAILURE }
}
