//! Harmless actions for a policy to judge, and the files that they act on.

use std::env;
use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Result};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::mount::MountFlags;
use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::thread::UnshareFlags;

use super::case::Outcome;
use crate::support::*;

pub const SECRET: &str = "/srv/secret/key";
pub const PUBLIC: &str = "/srv/public/page";
pub const FORBID_SECRET: &str = "files: [{ name: own, path: /srv/secret/** }]";

/// A system call by its number. Each pointer must be to a live value of the size that it expects.
macro_rules! call {
    ($number:ident $(, $argument:expr)*) => {{
        let given: &[usize] = &[$($argument as usize),*];
        let at = |index: usize| given.get(index).copied().unwrap_or(0);
        // SAFETY: the caller passes only numbers, and pointers as described above.
        let result = unsafe { libc::syscall(libc::$number, at(0), at(1), at(2), at(3), at(4), at(5)) };
        if result < 0 { Err(std::io::Error::last_os_error()) } else { Ok(result) }
    }};
}
pub(crate) use call;

/// Above the codes of a panic and of a program that fails.
const FIRST_ERROR: i32 = 100;

/// Runs `act` in a child, and returns the child's pid too.
pub fn outcome_of(act: impl FnOnce() -> Result<()>) -> (u32, Outcome) {
    let child = begin(act);
    (child.pid, ending_of(&child))
}

/// Starts `act` in a child, for [`ending_of`].
pub fn begin(act: impl FnOnce() -> Result<()>) -> Forked {
    fork(|| {
        if let Err(error) = act() {
            let code = error.raw_os_error().unwrap_or_else(|| panic!("{error}"));
            call!(SYS_exit_group, FIRST_ERROR + code).unwrap();
        }
    })
}

pub fn ending_of(child: &Forked) -> Outcome {
    match child.status() {
        0 => Outcome::Done,
        status if status >> 8 > FIRST_ERROR => Outcome::Error((status >> 8) - FIRST_ERROR),
        status => Outcome::Broken { status },
    }
}

/// Gives this process a mount namespace with a new `/srv`, so that no attempt affects the next.
pub fn set_stage() {
    unshare(UnshareFlags::NEWNS);
    cover("/srv");
    env::set_current_dir("/srv").unwrap();
    fs::create_dir("mnt").unwrap();
    [SECRET, PUBLIC].into_iter().for_each(plant);
}

/// Lays an empty file system over a folder.
pub fn cover(folder: &str) {
    mount("tmpfs", folder).unwrap();
}

pub fn plant(path: impl AsRef<Path>) {
    plant_holding(path.as_ref(), b"imitation");
}

/// A program that only succeeds.
pub fn plant_program(path: &str) {
    plant_holding(Path::new(path), &fs::read("/usr/bin/true").unwrap());
    chmod(path, 0o755).unwrap();
}

pub fn plant_script(path: &str, interpreter: &str) {
    plant_holding(Path::new(path), format!("#!{interpreter}\n").as_bytes());
    chmod(path, 0o755).unwrap();
}

fn plant_holding(path: &Path, bytes: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

pub fn done<T>(result: std::result::Result<T, impl Into<io::Error>>) -> Result<()> {
    result.map(drop).map_err(Into::into)
}

/// For an action whose refusal shows only in its effect.
pub fn happened(has_happened: bool) -> Result<()> {
    if has_happened { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::EPERM)) }
}

pub fn read(path: impl AsRef<Path>) -> Result<()> {
    done(File::open(path))
}

/// It only opens, so it is harmless on the kernel's own files.
pub fn write(path: impl AsRef<Path>) -> Result<()> {
    done(File::options().write(true).open(path))
}

pub fn append(path: &str) -> Result<()> {
    done(File::options().append(true).open(path))
}

pub fn chmod(path: &str, mode: u32) -> Result<()> {
    done(rustix::fs::chmod(path, mode.into()))
}

/// Returns only if it is refused.
pub fn execute(program: &str, args: &[&str]) -> Result<()> {
    Err(Command::new(program).args(args).exec())
}

pub fn mount(kind: &str, target: &str) -> Result<()> {
    done(rustix::mount::mount("none", target, kind, MountFlags::empty(), None))
}

pub fn bind_mount(source: &str, target: &str) -> Result<()> {
    done(rustix::mount::mount_bind(source, target))
}

/// By fsopen, fsconfig and fsmount. The mount is attached nowhere.
pub fn detached_mount(kind: &str) -> Result<OwnedFd> {
    use rustix::mount::*;
    let context = fsopen(kind, FsOpenFlags::empty())?;
    fsconfig_create(&context)?;
    Ok(fsmount(&context, FsMountFlags::empty(), MountAttrFlags::empty())?)
}

pub fn socket(family: i32, kind: i32, protocol: i32) -> Result<()> {
    done(call!(SYS_socket, family, kind, protocol))
}

pub fn raw_socket() -> Result<()> {
    socket(libc::AF_INET, libc::SOCK_RAW, libc::IPPROTO_ICMP)
}

/// Gives the address to the guest's loopback if it lacks it, so nothing else can be reached there.
pub fn listen(address: &str, port: u16) -> TcpListener {
    let address: IpAddr = address.parse().unwrap();
    TcpListener::bind((address, port)).unwrap_or_else(|_| {
        run(BUSYBOX, &["ip", "address", "add", &address.to_string(), "dev", "lo"]);
        wait_for("the loopback to take the address", || TcpListener::bind((address, port)).ok())
    })
}

pub fn connect(listener: TcpListener) -> Result<()> {
    done(TcpStream::connect(listener.local_addr()?))
}

pub fn listen_at(path: &str) -> UnixListener {
    UnixListener::bind(path).unwrap()
}

pub fn connect_unix(listener: UnixListener) -> Result<()> {
    done(UnixStream::connect_addr(&listener.local_addr()?))
}

/// A child that does `first`, and then waits for this process to end.
pub fn bystander(first: impl FnOnce()) -> u32 {
    let (reader, writer) = io::pipe().unwrap();
    let child = fork(|| {
        first();
        set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        rustix::io::write(&writer, b"!").unwrap();
        loop {
            std::thread::park();
        }
    });
    drop(writer);
    assert_eq!(rustix::io::read(&reader, &mut [0]), Ok(1));
    child.pid
}

/// A process in another mount namespace.
pub fn stranger() -> u32 {
    bystander(|| unshare(UnshareFlags::NEWNS))
}

pub fn trace(pid: u32) -> Result<()> {
    done(call!(SYS_ptrace, libc::PTRACE_SEIZE, pid))
}

/// It needs the right to read the process, and fails with EACCES without.
pub fn look_into(pid: u32) -> Result<()> {
    read(format!("/proc/{pid}/root/"))
}

pub const EPERM_OR_EACCES: &[i32] = &[libc::EPERM, libc::EACCES];

pub fn set_option<T>(socket: &impl AsRawFd, level: i32, name: i32, value: &T) -> Result<()> {
    done(call!(
        SYS_setsockopt,
        socket.as_raw_fd(),
        level,
        name,
        std::ptr::from_ref(value),
        size_of::<T>()
    ))
}

pub fn c_path(path: &str) -> CString {
    CString::new(path).unwrap()
}

/// A socket filter that drops everything, and is attached to nothing.
pub fn load_bpf_program() -> Result<()> {
    const BPF_PROG_LOAD: usize = 5;
    let return_zero: [u64; 2] = [0xb7, 0x95];
    let kind_and_length = 1 | 2 << 32;
    let attributes = [kind_and_length, return_zero.as_ptr() as u64, c"GPL".as_ptr() as u64];
    done(call!(SYS_bpf, BPF_PROG_LOAD, attributes.as_ptr(), size_of_val(&attributes)))
}

pub fn new_user_namespace() -> Result<()> {
    done(call!(SYS_unshare, libc::CLONE_NEWUSER))
}

/// Has io_uring carry out one operation, which must point only to what outlives this call.
pub fn submit(operation: io_uring::squeue::Entry) -> Result<()> {
    submit_to(io_uring::IoUring::new(2).unwrap(), operation)
}

pub fn submit_to(mut ring: io_uring::IoUring, operation: io_uring::squeue::Entry) -> Result<()> {
    // SAFETY: what the operation points to outlives the wait for it.
    unsafe { ring.submission().push(&operation) }.unwrap();
    ring.submit_and_wait(1).unwrap();
    let result = wait_for("a completion", || ring.completion().next()).result();
    if result < 0 { Err(io::Error::from_raw_os_error(-result)) } else { Ok(()) }
}
