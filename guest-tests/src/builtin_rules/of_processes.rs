//! Scenarios with sockets, memory, ids and the kernel. What is aimed at is the scenario's own.

use std::fs::{self, File};
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{env, ptr, thread};

use rustix::fs::MemfdFlags;
use rustix::mount::{MountFlags, mount};

use super::{Scenario, pick};
use crate::dns::{answer, resolve};
use crate::support::imitate::{
    Succeeds, copy_to, enter_container, nothing, program, running, with_folder,
};
use crate::support::*;

/// Both ends, on loopback.
fn connection() -> [TcpStream; 2] {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    [TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0]
}

/// The near miss is as sshd runs a command: over Unix sockets, below a process with a connection.
pub fn real_bash_on_a_socket() {
    let ([_ours, theirs], (_our_pair, their_pair)) = (connection(), UnixStream::pair().unwrap());
    let socket = pick(theirs.as_raw_fd(), their_pair.as_raw_fd());
    in_child(|| {
        // SAFETY: the socket is open, and this child has no other use for its input and output.
        [0, 1].into_iter().for_each(|stream| _ = ok(unsafe { libc::dup2(socket, stream) }));
        exec("/usr/bin/bash", &["bash", "-c", ":"]);
    });
}

/// Runs the stand-in in an open file.
fn run_open(file: &File) {
    in_child(|| {
        let told = running("", nothing);
        // SAFETY: the child has one thread, and the lists end in null.
        unsafe {
            told.get_envs().for_each(|(name, value)| env::set_var(name, value.unwrap()));
            unsafe extern "C" {
                static environ: *const *const libc::c_char;
            }
            ok(libc::fexecve(file.as_raw_fd(), [c"runc".as_ptr(), ptr::null()].as_ptr(), environ));
        }
    });
}

fn run_from_memory() {
    copy_to("/copy");
    let mut memfd = File::from(
        rustix::fs::memfd_create("runc_cloned:/proc/self/exe", MemfdFlags::CLOEXEC).unwrap(),
    );
    memfd.write_all(&fs::read("/copy").unwrap()).unwrap();
    run_open(&memfd);
}

fn run_setuid_as_alice(path: &str) {
    copy_to(path);
    fs::set_permissions(path, fs::Permissions::from_mode(0o4755)).unwrap();
    become_alice();
    running(path, nothing).succeeds();
}

/// Reads or writes a word in a child that has that name.
fn reach_into(name: &std::ffi::CStr, writes: bool) {
    let (mut word, named) = (0u64, Gate::new());
    let range = libc::iovec { iov_base: (&raw mut word).cast(), iov_len: 8 };
    let child = fork(|| {
        rustix::thread::set_name(name).unwrap();
        named.open(0);
        thread::sleep(Duration::from_secs(600));
    });
    named.wait();
    let transfer = if writes { libc::process_vm_writev } else { libc::process_vm_readv };
    // SAFETY: the range is our own word, and its copy in our own child.
    ok(unsafe { transfer(child.pid as i32, &range, 1, &range, 1, 0) } as i64);
    child.kill();
}

/// The file is no module, so the kernel refuses it.
fn try_module(path: &str) {
    fs::write(with_folder(path), [0; 4096]).unwrap();
    rustix::system::finit_module(File::open(path).unwrap(), c"", 0).unwrap_err();
}

fn explore() {
    let _connection = connection();
    for name in ["id", "uname", "whoami", pick("hostname", "id")] {
        program(&format!("/usr/bin/{name}"), nothing).succeeds();
    }
}

#[rustfmt::skip]
pub const SCENARIOS: &[Scenario] = &[
    ("shell-behind-relay", || program("/usr/bin/socat", || {
        let _connection = pick(true, false).then(connection);
        program("/usr/bin/sh", nothing).succeeds();
    }).succeeds()),
    // A program that is merely named runc gets no exception.
    ("program-run-from-memory", || program(pick("/tmp/runc", "/usr/sbin/runc"), run_from_memory).succeeds()),
    ("deleted-program-run", || {
        copy_to("/tool");
        let file = File::open("/tool").unwrap();
        pick(true, false).then(|| fs::remove_file("/tool").unwrap());
        run_open(&file);
    }),
    ("root-by-unknown-means", || run_setuid_as_alice(pick("/tmp/sudo", "/usr/bin/sudo"))),
    ("setuid-shell", || run_setuid_as_alice(pick("/tmp/bash", "/usr/bin/passwd"))),
    ("container-mounts-disk", || {
        enter_container();
        // The stage has no such device, so it fails.
        mount(pick("/dev/sda1", "/dev/fuse"), "/", "ext4", MountFlags::RDONLY, None).unwrap_err();
    }),
    ("container-talks-to-runtime", || {
        pick(true, false).then(enter_container);
        UnixStream::connect("/run/docker.sock").unwrap_err();
    }),
    ("process-memory-written", || program(pick("/tmp/gdb", "/usr/bin/gdb"), || reach_into(c"app", true)).succeeds()),
    ("login-process-inspected", || reach_into(pick(c"sshd", c"app"), false)),
    ("posing-as-kernel-thread", || rustix::thread::set_name(pick(c"[kworker/0:1]", c"worker-1")).unwrap()),
    ("module-from-unusual-place", || try_module(pick("/tmp/a.ko", "/usr/lib/modules/6/a.ko"))),
    ("container-loads-module", || {
        pick(true, false).then(enter_container);
        try_module("/usr/lib/modules/6/a.ko");
    }),
    ("bpf-program-from-temporary-folder", || program(pick("/var/tmp/tool", "/usr/sbin/bpftool"), || _ = ok(crate::system::load_bpf(2))).succeeds()),
    ("mining-pool-resolved", || resolve(&answer(pick("pool.supportxmr.com", "notsupportxmr.com"), None))),
    ("discovery-over-connection", || program("/opt/server", explore).succeeds()),
];
