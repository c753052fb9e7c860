//! Takes away all that the zygote and a worker don't need.

use std::collections::BTreeMap;
use std::io;

use agent_common::gate::SCANNER_ID;
use rustix::process::{self, DumpableBehavior, Gid, Pid, Resource, Rlimit, Signal, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// What a worker may allocate, besides the signatures.
const WORKER_BYTES: u64 = 1536 << 20;
const IOPRIO_WHO_PROCESS: libc::c_int = 1;
const IOPRIO_IDLE: libc::c_int = 3 << 13;

/// None of these takes a path, makes a descriptor, or reaches another process.
#[rustfmt::skip]
const OF_WORKERS: [libc::c_long; 20] = [
    libc::SYS_read, libc::SYS_pread64, libc::SYS_lseek, libc::SYS_close,
    libc::SYS_recvmsg, libc::SYS_recvfrom, libc::SYS_sendmsg,
    libc::SYS_brk, libc::SYS_munmap, libc::SYS_mremap, libc::SYS_madvise,
    libc::SYS_futex, libc::SYS_clock_gettime, libc::SYS_getrandom, libc::SYS_exit_group,
    // Without these, a crash would go on for ever in the handler for stack overflows.
    libc::SYS_rt_sigaction, libc::SYS_rt_sigprocmask, libc::SYS_rt_sigreturn, libc::SYS_sigaltstack,
    libc::SYS_restart_syscall,
];
/// To fork, to end workers, and for a new one to confine itself.
#[rustfmt::skip]
const OF_ZYGOTE: [libc::c_long; 12] = [
    libc::SYS_clone, libc::SYS_set_robust_list, libc::SYS_wait4, libc::SYS_kill, libc::SYS_clock_nanosleep,
    libc::SYS_getpid, libc::SYS_getppid, libc::SYS_prctl, libc::SYS_prlimit64, libc::SYS_seccomp,
    libc::SYS_sched_setscheduler, libc::SYS_ioprio_set,
];

pub fn enter_as_zygote() -> io::Result<()> {
    thread::set_name(c"scan-worker")?;
    process::chdir("/")?;
    // Only root may change its ids, and only with CAP_SETGID and CAP_SETUID.
    let (uid, gid) = (Uid::from_raw(SCANNER_ID), Gid::from_raw(SCANNER_ID));
    let _ = thread::set_thread_groups(&[]).and_then(|()| thread::set_thread_res_gid(gid, gid, gid));
    let _ = thread::set_thread_res_uid(uid, uid, uid);
    let none = CapabilitySet::empty();
    thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?;
    // No core dump then holds a scanned file, and no other process of that user can read one.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    allow_only(&[&OF_WORKERS[..], &OF_ZYGOTE].concat())
}

pub fn enter_as_worker(zygote: Pid, is_idle: bool) -> io::Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if process::getppid() != Some(zygote) {
        return Err(io::ErrorKind::BrokenPipe.into());
    }
    if is_idle {
        // The agent warns if its own thread can't do the same.
        let _ = become_idle();
    }
    // SAFETY: it only reads the allocator's counters.
    let heap = unsafe { libc::mallinfo2() };
    let inherited = process::getrlimit(Resource::Data).current.unwrap_or(u64::MAX);
    let limit = Some(inherited.min((heap.arena + heap.hblkhd) as u64 + WORKER_BYTES));
    process::setrlimit(Resource::Data, Rlimit { current: limit, maximum: limit })?;
    allow_only(&OF_WORKERS)
}

/// Gives the calling thread only the CPU and the disk that nothing else wants.
pub fn become_idle() -> io::Result<()> {
    // SAFETY: the parameters outlive the call. Zero stands for the calling thread in both.
    let failed = unsafe {
        libc::sched_setscheduler(0, libc::SCHED_IDLE, &libc::sched_param { sched_priority: 0 }) != 0
            || libc::syscall(libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, IOPRIO_IDLE) != 0
    };
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Any other call fails with `EPERM`. Memory may be mapped, but not as code, nor shared, which the
/// limit on data wouldn't count.
fn allow_only(calls: &[libc::c_long]) -> io::Result<()> {
    let filter = || -> Result<BpfProgram, seccompiler::BackendError> {
        let lacks = |argument, bits: libc::c_int| {
            SeccompCondition::new(
                argument,
                SeccompCmpArgLen::Dword,
                SeccompCmpOp::MaskedEq(bits as u64),
                0,
            )
        };
        let mut rules = BTreeMap::from_iter(calls.iter().map(|&call| (call, Vec::new())));
        let plain =
            vec![lacks(2, libc::PROT_EXEC)?, lacks(3, libc::MAP_SHARED | libc::MAP_GROWSDOWN)?];
        rules.insert(libc::SYS_mmap, vec![SeccompRule::new(plain)?]);
        let (refusal, cpu) = (SeccompAction::Errno(libc::EPERM as u32), std::env::consts::ARCH);
        SeccompFilter::new(rules, refusal, SeccompAction::Allow, cpu.try_into()?)?.try_into()
    };
    seccompiler::apply_filter(&filter().map_err(io::Error::other)?).map_err(io::Error::other)
}

#[cfg(test)]
#[test]
fn a_worker_can_reach_no_file_socket_or_process() {
    let errors = std::thread::spawn(|| {
        allow_only(&[&OF_WORKERS[..], &[libc::SYS_exit]].concat()).unwrap();
        let tries = [
            std::fs::File::open("/").map(drop),
            std::os::unix::net::UnixDatagram::unbound().map(drop),
            process::test_kill_current_process_group().map_err(Into::into),
            std::env::set_current_dir("."),
        ];
        tries.map(|tried| tried.unwrap_err().raw_os_error())
    });
    assert_eq!(errors.join().unwrap(), [Some(libc::EPERM); 4]);
}
