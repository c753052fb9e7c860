//! Every built-in rule: its action works without it, fails with it, and is reported when audited.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;

use io_uring::opcode::Splice;
use io_uring::types::Fd;
use libc::{AF_INET, AF_INET6, AF_UNIX, SOCK_DGRAM, SOCK_RAW, SOCK_STREAM};
use rustix::mount::MountFlags;
use serde_json::json;

use super::acts::*;
use super::capabilities;
use super::case::{Case, check};
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        every_built_in_rule_has_a_scenario,
        each_refuses_its_action_and_an_audit_predicts_it,
    ]
}

/// Without an API server they stop the start. `cluster` tries one with an imitation.
pub const SERVICE_RULES: [&str; 2] =
    ["block-access-to-kube-apiserver", "ingress-nightmare-mitigation"];
const RULES: &str = include_str!("../../../agent/policies/builtin.yml");
const DISK: &str = "/dev/ram0";

fn every_built_in_rule_has_a_scenario() {
    let names = RULES
        .lines()
        .filter(|line| !line.starts_with([' ', '#']))
        .filter_map(|line| line.strip_suffix(':'));
    // The modes' tests cover runtime-default, and the rules for single capabilities aren't in the file.
    let listed: BTreeSet<_> =
        names.filter(|&name| name != "runtime-default").map(String::from).collect();
    let all = capabilities::cases().into_iter().chain(cases()).map(|case| case.name);
    let tried: BTreeSet<_> = all.collect();
    assert_eq!(Vec::from_iter(listed.difference(&tried)), SERVICE_RULES, "these have no scenario");

    let single =
        tried.iter().filter(|rule| !listed.contains(*rule) && !rule.starts_with("disable-cap-all"));
    let last: usize =
        fs::read_to_string("/proc/sys/kernel/cap_last_cap").unwrap().trim().parse().unwrap();
    assert_eq!(
        single.count() + capabilities::NOT_SHOWN.len(),
        last + 1,
        "a capability has no scenario"
    );
}

fn each_refuses_its_action_and_an_audit_predicts_it() {
    shell(&format!(
        "modprobe -d /kernel brd rd_nr=1 rd_size=2048; modprobe -d /kernel -a ext4 af_alg; {BUSYBOX} mke2fs {DISK} >/dev/null"
    ));
    check(&cases());
}

pub fn cases() -> Vec<Case> {
    [of_files, of_programs, of_mounts, of_the_network, of_the_kernel, of_the_agent]
        .iter()
        .flat_map(|cases| cases())
        .collect()
}

/// The pid and the control socket of the agent that holds the policies.
fn running_agent() -> (i32, String) {
    let mut pids =
        fs::read_dir("/proc").unwrap().filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
    let found = pids.find_map(|pid| {
        let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        let folder =
            line.strip_prefix(&format!("{AGENT}\0run\0--state-dir\0"))?.split('\0').next()?;
        Some((pid, format!("{folder}/control.sock")))
    });
    found.unwrap()
}

fn of_the_agent() -> Vec<Case> {
    let set_signal = |signal: i32| {
        const F_SETSIG: i32 = 10;
        let file = File::open("/dev/null")?;
        call!(SYS_fcntl, file.as_raw_fd(), F_SETSIG, signal).map(drop)
    };
    vec![
        Case::builtin("protect-agent")
            .refuses_after(running_agent, |(pid, _)| call!(SYS_kill, pid, libc::SIGWINCH).map(drop))
            .saying(json!({ "event.action": "kill", "feature.name": "tamper-with-agent" }))
            .refuses_after(running_agent, |(pid, _)| {
                call!(SYS_ptrace, libc::PTRACE_SEIZE, pid, 0, 0).map(drop)
            })
            .refuses_after(running_agent, |(_, socket)| UnixStream::connect(socket).map(drop))
            .refuses_after(running_agent, |(_, socket)| {
                std::os::unix::fs::chown(socket, Some(0), None)
            })
            .refuses(move || set_signal(libc::SIGKILL))
            .spares(move || set_signal(libc::SIGUSR1))
            .spares_after(running_agent, |(pid, _)| call!(SYS_kill, pid, 0).map(drop))
            .spares(|| {
                call!(SYS_kill, std::os::unix::process::parent_id(), libc::SIGWINCH).map(drop)
            }),
    ]
}

/// Imitations of the files, on a file system laid over `folder`.
fn planted(
    rule: &str,
    folder: &'static str,
    paths: &[&'static str],
    act: fn(&'static str) -> std::io::Result<()>,
) -> Case {
    paths.iter().fold(Case::builtin(rule), |case, &path| {
        let prepare = move || {
            cover(folder);
            plant(path);
        };
        case.refuses_after(prepare, move |()| act(path)).saying(json!({ "file.path": path }))
    })
}

fn of_files() -> Vec<Case> {
    let reading = |rule, paths: &[&'static str]| {
        paths.iter().fold(Case::builtin(rule), |case, &path| case.refuses(move || read(path)))
    };
    let cgroup_files = [
        "/srv/a/release_agent",
        "/srv/a/devices.allow",
        "/srv/a/cgroup.procs",
        "/srv/devices/tasks",
    ];
    vec![
        Case::builtin("disallow-write-core-pattern")
            .refuses(|| write("/proc/sys/kernel/core_pattern"))
            .spares(|| read("/proc/sys/kernel/core_pattern")),
        planted(
            "disallow-write-release-agent",
            "/sys/fs/cgroup",
            &["/sys/fs/cgroup/memory/release_agent"],
            write,
        ),
        Case::builtin("disallow-debug-disk-device")
            .refuses(|| read(DISK))
            .spares(|| read("/dev/null")),
        reading("disallow-access-kallsyms", &["/proc/kallsyms"]),
        planted(
            "mitigate-sa-leak",
            "/run",
            &["/run/secrets/kubernetes.io/serviceaccount/token"],
            read,
        ),
        reading("mitigate-disk-device-number-leak", &["/proc/partitions", "/proc/self/mountinfo"]),
        reading("mitigate-overlayfs-leak", &["/proc/mounts", "/proc/self/mountinfo"]),
        reading("mitigate-host-ip-leak", &["/proc/net/arp"]).spares(|| read("/proc/net/tcp")),
        planted("disable-write-etc", "/etc", &["/etc/cron.d/job"], write)
            .spares(|| read("/etc/passwd")),
        planted("disable-access-passwd", "/etc", &["/etc/passwd"], read).spares_after(
            || {
                cover("/etc");
                plant("/etc/passwd-");
            },
            |()| read("/etc/passwd-"),
        ),
        planted("disable-access-shadow", "/etc", &["/etc/shadow"], read),
        planted("disable-access-ssh-dir", "/root", &["/root/.ssh/id", "/srv/alice/.ssh/id"], read),
        planted("disable-write-skills", "/root", &["/root/.openclaw/skills/one/SKILL.md"], write),
        planted("cgroups-lxcfs-escape-mitigation", "/srv/mnt", &cgroup_files, write),
        planted("runc-override-mitigation", "/srv/mnt", &["/srv/bin/runc"], write),
    ]
}

fn of_programs() -> Vec<Case> {
    let rules: [(&str, &[&str]); 6] = [
        ("disable-shell", &["/srv/sh", "/srv/bash", "/srv/dash"]),
        ("disable-busybox", &["/srv/busybox"]),
        ("disable-wget", &["/srv/wget"]),
        ("disable-curl", &["/srv/curl"]),
        ("disable-chmod", &["/srv/chmod"]),
        ("disable-su-sudo", &["/srv/su", "/srv/sudo"]),
    ];
    let case = |(rule, programs): (_, &[&'static str])| {
        programs.iter().fold(Case::builtin(rule), |case, &program| {
            case.refuses_after(move || plant_program(program), move |()| execute(program, &[]))
                .saying(json!({ "violation.access": "exec", "file.path": program }))
        })
    };
    rules.map(case).into()
}

fn of_mounts() -> Vec<Case> {
    let mount_disk = || done(rustix::mount::mount(DISK, "mnt", "ext4", MountFlags::RDONLY, None));
    vec![
        Case::builtin("disallow-mount-securityfs")
            .refuses(|| mount("securityfs", "mnt"))
            .spares(|| mount("tmpfs", "mnt")),
        Case::builtin("disallow-mount-procfs")
            .refuses(|| mount("proc", "mnt"))
            .refuses(|| done(detached_mount("proc")))
            .refuses(|| bind_mount("/proc/sys", "mnt"))
            .refuses(|| unmount("/proc"))
            .spares(|| mount("tmpfs", "mnt")),
        Case::builtin("disallow-mount-cgroupfs")
            .refuses(|| {
                done(rustix::mount::mount(
                    "none",
                    "mnt",
                    "cgroup",
                    MountFlags::empty(),
                    c"none,name=imitation",
                ))
            })
            .refuses(|| bind_mount("/sys/fs/cgroup", "mnt"))
            .refuses(|| unmount("/sys/fs/cgroup")),
        Case::builtin("disallow-mount-disk-device")
            .refuses(mount_disk)
            .spares(|| mount("tmpfs", "mnt")),
        Case::builtin("disallow-mount")
            .refuses(|| mount("tmpfs", "mnt"))
            .refuses(|| done(detached_mount("tmpfs")))
            .spares_after(|| cover("mnt"), |()| unmount("mnt")),
        Case::builtin("disallow-umount").refuses_after(|| cover("mnt"), |()| unmount("mnt")),
    ]
}

fn of_the_network() -> Vec<Case> {
    let metadata = |rule, addresses: &[&'static str]| {
        let case = addresses.iter().fold(Case::builtin(rule), |case, &address| {
            case.refuses_after(move || listen(address, 0), connect)
                .saying(json!({ "destination.ip": address }))
        });
        case.spares_after(|| listen("127.0.0.1", 0), connect)
    };
    let sockets = |rule, refused: &[(i32, i32, i32)], (family, kind)| {
        let case = refused.iter().fold(Case::builtin(rule), |case, &(family, kind, protocol)| {
            case.refuses(move || socket(family, kind, protocol))
        });
        case.spares(move || socket(family, kind, 0))
    };
    let connect_mapped = |listener: TcpListener| {
        done(TcpStream::connect(("::ffff:127.0.0.1", listener.local_addr()?.port())))
    };
    let runtime_sockets = ["/srv/containerd.sock", "/srv/docker.sock", "/srv/crio.sock"];
    vec![
        metadata(
            "block-access-to-metadata-service",
            &["169.254.169.254", "fd00:ec2::254", "100.96.0.96"],
        ),
        metadata("block-access-to-aws-metadata-service", &["169.254.169.254", "fd00:ec2::254"]),
        metadata("block-access-to-volc-metadata-service", &["100.96.0.96"]),
        metadata("block-access-to-alibaba-metadata-service", &["100.100.100.200"]),
        metadata("block-access-to-oci-metadata-service", &["192.0.0.192"]),
        Case::builtin("disable-network")
            .refuses(|| socket(AF_INET, SOCK_STREAM, 0))
            .refuses(|| socket(AF_INET6, SOCK_DGRAM, 0))
            .refuses(|| socket(AF_UNIX, SOCK_STREAM, 0)),
        sockets("disable-ipv4", &[(AF_INET, SOCK_STREAM, 0)], (AF_INET6, SOCK_STREAM))
            .refuses_after(|| listen("127.0.0.1", 0), connect_mapped),
        sockets("disable-ipv6", &[(AF_INET6, SOCK_STREAM, 0)], (AF_INET, SOCK_STREAM)),
        sockets("disable-unix-domain-socket", &[(AF_UNIX, SOCK_STREAM, 0)], (AF_INET, SOCK_STREAM)),
        sockets(
            "disable-icmp",
            &[(AF_INET, SOCK_RAW, libc::IPPROTO_ICMP), (AF_INET6, SOCK_RAW, libc::IPPROTO_ICMPV6)],
            (AF_INET, SOCK_DGRAM),
        ),
        sockets(
            "disable-tcp",
            &[
                (AF_INET, SOCK_STREAM, 0),
                (AF_INET6, SOCK_STREAM, libc::IPPROTO_TCP),
                (AF_INET, SOCK_STREAM, libc::IPPROTO_MPTCP),
            ],
            (AF_UNIX, SOCK_STREAM),
        ),
        sockets(
            "disable-udp",
            &[(AF_INET, SOCK_DGRAM, 0), (AF_INET6, SOCK_DGRAM, libc::IPPROTO_UDP)],
            (AF_UNIX, SOCK_DGRAM),
        ),
        sockets(
            "copy-fail-mitigation",
            &[(libc::AF_ALG, libc::SOCK_SEQPACKET, 0)],
            (AF_INET, SOCK_STREAM),
        ),
        runtime_sockets
            .iter()
            .fold(Case::builtin("block-access-to-container-runtime"), |case, &path| {
                case.refuses_after(move || listen_at(path), connect_unix)
            }),
    ]
}

fn of_the_kernel() -> Vec<Case> {
    let unload_module = || _ = call!(SYS_delete_module, c"nls_cp850".as_ptr());
    let load_module = |()| {
        happened(
            Command::new("modprobe")
                .args(["-d", "/kernel", "nls_cp850"])
                .output()?
                .status
                .success(),
        )
    };
    let attach_filter = || {
        let mut drop_all = libc::sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: 0 };
        let filter = libc::sock_fprog { len: 1, filter: &raw mut drop_all };
        set_option(
            &UdpSocket::bind("127.0.0.1:0")?,
            libc::SOL_SOCKET,
            libc::SO_ATTACH_FILTER,
            &filter,
        )
    };
    let splice = || {
        let (file, (_reader, writer)) = (File::open(PUBLIC)?, std::io::pipe()?);
        done(call!(SYS_splice, file.as_raw_fd(), 0, writer.as_raw_fd(), 0, 1))
    };
    let splice_by_ring = || {
        let (file, (_reader, writer)) = (File::open(PUBLIC)?, std::io::pipe()?);
        submit(Splice::new(Fd(file.as_raw_fd()), -1, Fd(writer.as_raw_fd()), -1, 1).build())
    };
    let send_file = |to: OwnedFd| done(rustix::fs::sendfile(to, File::open(PUBLIC)?, None, 1));
    let send_to_socket = move || {
        let (socket, _peer) = UnixStream::pair()?;
        send_file(socket.into())
    };
    // Another thread could swap the socket for a pipe, so the caller is told to copy instead.
    let send_from_thread = move || {
        let sent = std::thread::spawn(send_to_socket).join().unwrap();
        sent.or_else(|it| if it.raw_os_error() == Some(libc::EINVAL) { Ok(()) } else { Err(it) })
    };
    let clone_user_namespace = || match call!(SYS_clone, libc::CLONE_NEWUSER | libc::SIGCHLD)? {
        0 => done(call!(SYS_exit)),
        pid => done(call!(SYS_wait4, pid)),
    };
    vec![
        Case::builtin("disallow-insmod").refuses_after(unload_module, load_module),
        Case::builtin("disallow-load-bpf-prog").refuses(load_bpf_program),
        Case::builtin("disallow-load-all-bpf-prog").refuses(load_bpf_program),
        Case::builtin("disallow-load-bpf-via-setsockopt").refuses(attach_filter),
        Case::builtin("disallow-access-procfs-root")
            .failing_with(EPERM_OR_EACCES)
            .refuses_after(stranger, look_into)
            .spares(|| look_into(bystander(|| {}))),
        Case::builtin("disallow-abuse-user-ns").refuses(|| {
            new_user_namespace()?;
            done(call!(SYS_unshare, libc::CLONE_NEWUTS))
        }),
        Case::builtin("disallow-create-user-ns")
            .refuses(new_user_namespace)
            .refuses(clone_user_namespace),
        Case::builtin("disallow-userfaultfd-creation").refuses(|| done(call!(SYS_userfaultfd))),
        Case::builtin("dirty-pipe-mitigation")
            .refuses(splice)
            .refuses(splice_by_ring)
            .refuses_after(
                || std::io::pipe().unwrap(),
                move |(_reader, writer)| send_file(writer.into()),
            )
            .spares(send_to_socket)
            .spares(send_from_thread)
            .spares(|| done(fs::read(PUBLIC))),
        Case::builtin("disable-chmod-x-bit")
            .refuses(|| chmod(PUBLIC, 0o744))
            .spares(|| chmod(PUBLIC, 0o600)),
        Case::builtin("disable-chmod-s-bit")
            .refuses(|| chmod(PUBLIC, 0o4644))
            .refuses(|| chmod(PUBLIC, 0o2644))
            .spares(|| chmod(PUBLIC, 0o755)),
    ]
}
