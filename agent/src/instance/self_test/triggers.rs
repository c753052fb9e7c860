//! A harmless call for each hook that has one. They change nothing outside the canary and its own
//! folder, send nothing beyond its own sockets, and break none of the built-in rules, which another
//! agent on the host may be running. A call that fails after its hook is as good as any.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use agent_common::hooks::Hook::{self, *};
use agent_common::kind::Kind;
use agent_event::watch::CANARY_FILE;
use rustix::fs::{CWD, FileType, MemfdFlags, Mode, XattrFlags};
use rustix::io::Errno;
use rustix::mount::MoveMountFlags;
use rustix::net::{AddressFamily, SocketType, ipproto};
use rustix::process::{Pid, Signal, WaitOptions};

pub struct Context {
    /// A scratch folder, which each trigger that needs it makes and removes.
    pub folder: PathBuf,
    pub tracee: Option<Pid>,
}

pub struct Trigger {
    /// Each of these must run.
    pub hooks: &'static [Hook],
    /// Each of these must arrive, with its result.
    pub events: &'static [Kind],
    /// `None` if the call may not have got as far as the hooks.
    pub call: fn(&Context) -> Option<()>,
}

const fn trigger(
    hooks: &'static [Hook],
    events: &'static [Kind],
    call: fn(&Context) -> Option<()>,
) -> Trigger {
    Trigger { hooks, events, call }
}

/// The calls that a seccomp filter is likeliest to forbid come last, since it may kill the canary.
pub const TRIGGERS: &[Trigger] = &[
    trigger(&[Script], &[], |_| Some(())),
    // A folder can't be run.
    trigger(&[ExecFailure], &[Kind::ExecFailure], |_| {
        fails(Errno::ACCESS, libc::SYS_execve, [c"/".as_ptr() as _, 0, 0, 0, 0])
    }),
    trigger(&[ExecAtFailure], &[], |_| {
        fails(Errno::ACCESS, libc::SYS_execveat, [libc::AT_FDCWD as _, c"/".as_ptr() as _, 0, 0, 0])
    }),
    trigger(&[Bind, BindResult], &[Kind::Bind], |_| udp_socket().map(drop)),
    // Connecting a UDP socket only sets its peer. Without a loopback it fails, after the hook.
    trigger(&[Connect, ConnectSyscall], &[Kind::Connect], |_| {
        udp_socket().map(|socket| drop(socket.connect((Ipv4Addr::LOCALHOST, 9))))
    }),
    // UDP has no connections, so no port opens.
    trigger(&[Listen, ListenResult], &[Kind::Listen], |_| {
        (rustix::net::listen(udp_socket()?, 0).err()? == Errno::OPNOTSUPP).then_some(())
    }),
    trigger(&[Accept, AcceptFailure], &[Kind::Accept], |_| {
        (rustix::net::accept(udp_socket()?).err()? == Errno::OPNOTSUPP).then_some(())
    }),
    trigger(&[DnsReceive, Dns], &[Kind::Dns], |_| receive_dns_answer("127.0.0.1:0")),
    trigger(&[Dns6Receive, Dns6], &[], |_| receive_dns_answer("[::1]:0")),
    trigger(&[PortScan], &[], |_| drop_a_datagram()),
    trigger(&[FileOpen, FileWrite], &[], |it| {
        in_folder(it, |file| File::create(file)?.write_all(b"#"))
    }),
    trigger(&[Mknod, MknodResult], &[Kind::FileCreate], |it| {
        in_folder(it, |file| {
            rustix::fs::mknodat(CWD, file.with_extension("fifo"), FileType::Fifo, Mode::RUSR, 0)?;
            Ok(())
        })
    }),
    trigger(&[FileUnlink, UnlinkResult], &[Kind::FileUnlink], |it| in_folder(it, |_| Ok(()))),
    trigger(&[FileRmdir, RmdirResult], &[Kind::FileRmdir], |it| in_folder(it, |_| Ok(()))),
    trigger(&[FileRename, RenameResult], &[Kind::FileRename], |it| {
        in_folder(it, |file| fs::rename(file, file.with_extension("renamed")))
    }),
    trigger(&[FileLink, LinkResult], &[Kind::FileLink], |it| {
        in_folder(it, |file| fs::hard_link(file, file.with_extension("link")))
    }),
    trigger(&[FileSymlink, SymlinkResult], &[Kind::FileSymlink], |it| {
        in_folder(it, |file| {
            std::os::unix::fs::symlink(CANARY_FILE, file.with_extension("symlink"))
        })
    }),
    trigger(&[FileChmod, ChmodResult], &[Kind::FileChmod], |it| {
        in_folder(it, |file| fs::set_permissions(file, fs::Permissions::from_mode(0o600)))
    }),
    trigger(&[FileChown, ChownResult], &[Kind::FileChown], |it| {
        in_folder(it, |file| std::os::unix::fs::chown(file, None, None))
    }),
    trigger(&[FileTruncate, Ftruncate, TruncateResult], &[Kind::FileTruncate], |it| {
        in_folder(it, truncate)
    }),
    trigger(&[FileTimes, TimesResult], &[Kind::FileTimes], |it| {
        in_folder(it, |file| File::open(file)?.set_modified(SystemTime::now()))
    }),
    // A filesystem that has no such attributes refuses these after their hooks.
    trigger(&[SetXattr, RemoveXattr, AttributeResult], &[Kind::FileAttribute], |it| {
        in_folder(it, |file| {
            let _ = rustix::fs::setxattr(file, "user.agent-canary", b"", XattrFlags::empty());
            let _ = rustix::fs::removexattr(file, "user.agent-canary");
            Ok(())
        })
    }),
    trigger(&[SetFlags], &[], |it| {
        in_folder(it, |file| {
            let file = File::open(file)?;
            Ok(rustix::fs::ioctl_setflags(&file, rustix::fs::ioctl_getflags(&file)?)?)
        })
    }),
    // Writing nothing changes nothing.
    trigger(&[Sysctl, SysctlResult], &[Kind::Sysctl], |_| {
        File::options()
            .write(true)
            .open("/proc/sys/fs/lease-break-time")
            .ok()?
            .write(b"")
            .ok()
            .map(drop)
    }),
    trigger(&[Setsid], &[Kind::Setsid], |_| rustix::process::setsid().ok().map(drop)),
    trigger(&[ProcessRename], &[Kind::ProcessRename], |_| {
        rustix::thread::set_name(c"agent-canary").ok()
    }),
    trigger(&[Nanosleep], &[Kind::Nanosleep], |_| {
        std::thread::sleep(Duration::from_nanos(1));
        Some(())
    }),
    // It is ignored by default.
    trigger(&[Kill], &[Kind::Kill], |_| {
        rustix::process::kill_process(rustix::process::getpid(), Signal::WINCH).ok()
    }),
    trigger(&[MemfdCreate], &[Kind::MemfdCreate], |_| {
        rustix::fs::memfd_create(c"agent-canary", MemfdFlags::CLOEXEC).ok().map(drop)
    }),
    // Setting the same id needs no capability, and is no event.
    trigger(&[CredentialChange], &[], |_| {
        rustix::thread::set_thread_gid(rustix::process::getgid()).ok()
    }),
    trigger(&[CredentialChange], &[Kind::CredentialChange], |_| change_filesystem_group()),
    trigger(&[Mprotect, MprotectResult], &[Kind::Mprotect], |_| protect_own_code()),
    trigger(&[Unshare], &[], |_| {
        fails(Errno::INVAL, libc::SYS_unshare, [NO_SUCH_FLAG, 0, 0, 0, 0])
    }),
    trigger(&[Setns], &[Kind::NamespaceChange], |_| {
        fails(Errno::BADF, libc::SYS_setns, [-1, libc::CLONE_NEWUTS.into(), 0, 0, 0])
    }),
    // The program has no instructions.
    trigger(&[BpfLoad, BpfLoadResult], &[Kind::BpfLoad], |_| {
        const BPF_PROG_LOAD: i64 = 5;
        let attributes = [0, 0, c"MIT".as_ptr() as u64];
        let given = [BPF_PROG_LOAD, attributes.as_ptr() as _, size_of_val(&attributes) as _, 0, 0];
        fails(Errno::TOOBIG, libc::SYS_bpf, given)
    }),
    // Nothing is mounted on a new folder, so there is nothing to change or to move.
    trigger(&[Mount, MountResult], &[Kind::Mount], |it| {
        let private = rustix::mount::MountPropagationFlags::PRIVATE;
        in_folder(it, |_| is_invalid(rustix::mount::mount_change(&it.folder, private)))
    }),
    trigger(&[MoveMount, MoveMountResult], &[], |it| {
        let (folder, flags) = (&it.folder, MoveMountFlags::empty());
        in_folder(it, |_| is_invalid(rustix::mount::move_mount(CWD, folder, CWD, folder, flags)))
    }),
    trigger(&[OpenTree], &[], |_| {
        fails(Errno::BADF, libc::SYS_open_tree, [-1, c"a".as_ptr() as _, 0, 0, 0])
    }),
    trigger(&[Fsmount], &[], |_| fails(Errno::BADF, libc::SYS_fsmount, [-1, 0, 0, 0, 0])),
    trigger(&[MountSetattr], &[], |_| {
        fails(Errno::INVAL, libc::SYS_mount_setattr, [-1, 0, NO_SUCH_FLAG, 0, 0])
    }),
    // No packet socket has this type.
    trigger(&[PacketSocket], &[], |_| {
        fails(
            Errno::SOCKTNOSUPPORT,
            libc::SYS_socket,
            [libc::AF_PACKET.into(), libc::SOCK_STREAM.into(), 0, 0, 0],
        )
    }),
    trigger(&[RawSocket], &[Kind::RawSocket], |_| raw_socket(AddressFamily::INET)),
    trigger(&[Raw6Socket], &[], |_| raw_socket(AddressFamily::INET6)),
    trigger(&[Chroot], &[Kind::Chroot], |_| rustix::process::chroot("/").ok()),
    trigger(&[Ptrace, PtraceResult, PtracePoke], &[Kind::Ptrace], |it| peek(it.tracee?)),
];

const NO_SUCH_FLAG: i64 = 1;

/// Makes a system call that the kernel refuses with this error, before it changes anything.
fn fails(expected: Errno, number: libc::c_long, [a, b, c, d, e]: [i64; 5]) -> Option<()> {
    // SAFETY: the callers' pointers are null, or valid for the reads of that call.
    let returned = unsafe { libc::syscall(number, a, b, c, d, e) };
    let error = Errno::from_io_error(&io::Error::last_os_error());
    (returned == -1 && error == Some(expected)).then_some(())
}

fn is_invalid(result: rustix::io::Result<()>) -> io::Result<()> {
    if result == Err(Errno::INVAL) { Ok(()) } else { Err(io::ErrorKind::Other.into()) }
}

/// Makes the folder and a file in it, acts on the file, and removes both.
fn in_folder(context: &Context, act: impl FnOnce(&Path) -> io::Result<()>) -> Option<()> {
    fs::create_dir(&context.folder).ok()?;
    let file = context.folder.join(CANARY_FILE);
    let done = File::create_new(&file).and_then(|_| act(&file));
    done.and(fs::remove_dir_all(&context.folder)).ok()
}

/// By its name and by a descriptor, which have a hook each.
fn truncate(file: &Path) -> io::Result<()> {
    let name = std::ffi::CString::new(file.as_os_str().as_encoded_bytes())?;
    // SAFETY: the name is a C string that outlives the call.
    if unsafe { libc::truncate(name.as_ptr(), 0) } != 0 {
        return Err(io::Error::last_os_error());
    }
    File::options().write(true).open(file)?.set_len(0)
}

/// It can only send, and is closed at once.
fn raw_socket(family: AddressFamily) -> Option<()> {
    rustix::net::socket(family, SocketType::RAW, Some(ipproto::RAW)).ok().map(drop)
}

fn udp_socket() -> Option<UdpSocket> {
    UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()
}

/// A socket on the loopback that has sent these bytes to itself.
fn with_datagram(address: &str, bytes: &[u8]) -> Option<UdpSocket> {
    let socket = UdpSocket::bind(address.parse::<std::net::SocketAddr>().ok()?).ok()?;
    socket.set_read_timeout(Some(Duration::from_millis(200))).ok()?;
    socket.send_to(bytes, socket.local_addr().ok()?).ok().and(Some(socket))
}

/// The answer says that there is no `agent-canary.invalid`.
fn receive_dns_answer(address: &str) -> Option<()> {
    const ANSWER: &[u8] =
        b"\0\0\x81\x83\0\x01\0\0\0\0\0\0\x0cagent-canary\x07invalid\0\0\x01\0\x01";
    let (socket, mut buffer) = (with_datagram(address, ANSWER)?, [0u8; ANSWER.len()]);
    // SAFETY: the buffer is this long. `recv` asks for no sender, whose port would have to be 53.
    let count =
        unsafe { libc::recv(socket.as_raw_fd(), buffer.as_mut_ptr().cast(), buffer.len(), 0) };
    (count == ANSWER.len() as isize).then_some(())
}

/// Closing a Unix socket drops what it holds at once. A UDP socket is freed only after an RCU grace
/// period, which may outlast the self-test.
fn drop_a_datagram() -> Option<()> {
    let (sender, _receiver) = UnixDatagram::pair().ok()?;
    sender.send(b"#").ok().map(drop)
}

/// It needs `CAP_SETGID`.
fn change_filesystem_group() -> Option<()> {
    let own = rustix::process::getegid().as_raw();
    // SAFETY: the calls take no pointers. Each returns the id that was set before it.
    let other = unsafe {
        libc::setfsgid(own ^ 1);
        libc::setfsgid(own)
    };
    (other as u32 == own ^ 1).then_some(())
}

/// Gives a page the protection that it has.
fn protect_own_code() -> Option<()> {
    let page = protect_own_code as *const () as usize & !(rustix::param::page_size() - 1);
    // SAFETY: the page is code, and stays readable and executable.
    (unsafe { libc::mprotect(page as _, 1, libc::PROT_READ | libc::PROT_EXEC) } == 0).then_some(())
}

/// Reads the tracee's memory. That runs the same hook as a write, which would raise an alert.
fn peek(tracee: Pid) -> Option<()> {
    let pid = tracee.as_raw_pid().into();
    let ask = |request| {
        // SAFETY: none of these requests takes a pointer.
        (unsafe { libc::ptrace(request, tracee.as_raw_pid(), 0usize, 0usize) } == 0).then_some(())
    };
    ask(libc::PTRACE_SEIZE)?;
    ask(libc::PTRACE_INTERRUPT)?;
    rustix::process::waitpid(Some(tracee), WaitOptions::empty()).ok()?;
    // Nothing is mapped at that address. The tracee goes on when this process ends.
    fails(Errno::IO, libc::SYS_ptrace, [libc::PTRACE_PEEKDATA.into(), pid, 0, 0, 0])
}

#[cfg(test)]
#[test]
fn every_observing_hook_has_a_trigger_or_a_reason_for_none() {
    let has_none = |hook: &Hook| {
        !hook.spec().serves.iter().eq([]) && TRIGGERS.iter().all(|it| !it.hooks.contains(hook))
    };
    let by_its_event = [Fork, Exec, Exit, FileCreate, ConnectResult];
    // A kernel without 32-bit calls answers them with SIGSEGV, io_uring is often forbidden, and
    // the state folder may have no ACLs.
    let of_another_way_in = [
        Exec32Failure,
        ExecAt32Failure,
        MemfdCreate32,
        Setns32,
        BindUring,
        ListenUring,
        SetAcl,
        AclResult,
    ];
    let harmful = [PrivilegeEscalation, UsermodeHelper, UsbAdd, UsbRemove];
    let of_modules = [ModuleFile, ModuleData, ModuleName, ModuleResult];
    let mut excused = [&by_its_event[..], &of_another_way_in, &harmful, &of_modules].concat();
    excused.sort();
    assert_eq!(Vec::from_iter(Hook::ALL.iter().copied().filter(has_none)), excused);
}
