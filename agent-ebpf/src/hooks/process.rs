//! Forks and exits, and what a process does to itself.

use agent_common::kind::Kind;
use agent_common::payloads::{Exit, Protection, Rename, Returned, Sleep};
use agent_common::records::{Fork, MAX_PATH, flag};
use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

use crate::bpf::atomic;
use crate::bpf::settings::{self, fact, field};
use crate::entry::call::{Call, plain_result, programs};
use crate::entry::event::Event;
use crate::filters::admit;
use crate::kernel::arch::SystemCall;
use crate::kernel::descriptors;
use crate::kernel::location::Location;
use crate::kernel::task::{Task, target};
use crate::maps::global::{FOLLOWED, element};
use crate::records::awaited::{self, NOTHING};
use crate::records::draft::Memory;
use crate::ring::{self, Loss};

programs! {
    probed_tracepoint Fork "fork" => fork;
    probed_tracepoint Exit "exit" => exit;
    returning Setsid "setsid" => setsid;
    probed_tracepoint ProcessRename "process_rename" => rename;
    returning MemfdCreate "memfd_create" => memfd_create;
    returning MemfdCreate32 "memfd_create32" => memfd_create;
    security Mprotect "mprotect" => mprotect, only_if: |call: Call<_>| call.arg(1) as u32 & PROT_EXEC != 0;
    returning MprotectResult "mprotect_result" => |call| plain_result(call, Kind::Mprotect), only_if: |_| awaited::may_await(Kind::Mprotect);
    entering Nanosleep "nanosleep" => nanosleep;
}

/// `sched_process_fork(struct task_struct *parent, struct task_struct *child)`, or
/// `wake_up_new_task(struct task_struct *p)`
#[inline(always)]
fn fork<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let child = Task(call.typed_pointer(0, fact!(TaskStruct))?);
    let forker = Task::current()?;
    let pid = child.pid();
    if pid != child.tid() {
        return None;
    }
    if settings::follows_command() && FOLLOWED.insert(pid, 1, 0).is_err() {
        ring::count_produced(Kind::Fork);
        ring::count_lost(Kind::Fork, Loss::NoSpace);
        return Some(());
    }
    if admit::is_muted(forker) {
        admit::mute(child.key());
    }
    ring::send_fixed(
        Kind::Fork,
        #[inline(always)]
        |record: &mut Fork| {
            record.header = ring::header(Kind::Fork, pid, call.now);
            record.child = child.key();
            child.write_origin(Some(forker), &mut record.origin);
        },
    );
    Some(())
}

const EXITED_ENTRIES: u32 = 1024;

/// The start times of processes that exited lately, each at the index that its pid gives.
#[map]
static EXITED: Array<u64> = Array::with_max_entries(EXITED_ENTRIES, 0);

/// `sched_process_exit`, or a function that `do_exit` calls just before it
#[inline(always)]
fn exit<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    awaited::disarm();
    let task = Task::current()?;
    if !task.is_last_to_exit() {
        return None;
    }
    // Threads that exit together can each find that none is left. The first one reports.
    let key = task.key();
    if atomic::swap(element(&EXITED, key.pid % EXITED_ENTRIES)?, key.start_ns) == key.start_ns {
        return None;
    }
    awaited::disarm_for(awaited::exec_of(key.pid));
    if settings::follows_command() {
        // The entry exists, or this hook would have been out of scope.
        let _ = FOLLOWED.remove(key.pid);
    }
    let status: u32 = task.group()?.get(field!(SignalExitCode));
    Event::tracking(Kind::Exit, task, call.now)
        .with_flag(flag::KERNEL_THREAD, task.kernel_thread_flag() != 0)
        .with_flag(flag::ALLOWLISTED, admit::is_muted(task))
        .send(|exit: &mut Exit| exit.status = status.into())
}

/// `int ksys_setsid(void)`
#[inline(always)]
fn setsid<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let value = call.result();
    call.event(Kind::Setsid)?.send(|payload| *payload = Returned { value, flags: 0 })
}

/// `task_rename(struct task_struct *task, const char *comm)`, or `__set_task_comm`
///
/// It sees `prctl` and writes to `/proc/PID/comm` alike. An LSM program on `task_prctl` would have
/// to return a special value not to break the call.
#[inline(always)]
fn rename<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let task = Task::current()?;
    if task.is_kernels_own() || SystemCall::of(task)?.is_exec() {
        return None;
    }
    let (renamed, name) = (call.typed_pointer(0, fact!(TaskStruct))?, call.arg(1));
    call.event(Kind::ProcessRename)?.send(
        #[inline(always)]
        |payload: &mut Rename| {
            *payload = Rename { target: target(renamed), name: [0; 2] };
            // SAFETY: the size is the field's.
            unsafe {
                bpf_probe_read_kernel_str(
                    (&raw mut payload.name).cast(),
                    size_of::<[u64; 2]>() as u32,
                    name as _,
                )
            };
        },
    )
}

/// `long sys_memfd_create(const char *name, unsigned int flags)`
///
/// The name is read from the new file, where the caller can't change it. A failure leaves only the
/// caller's copy.
#[inline(always)]
fn memfd_create<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let (task, value) = (Task::current()?, call.result());
    let system_call = SystemCall::of(task)?;
    let (name, flags) = (system_call.arg(0), system_call.arg(1) as u32);
    call.event(Kind::MemfdCreate)?.send_with(
        |payload| *payload = Returned { value, flags },
        #[inline(always)]
        |draft| {
            if value < 0 {
                return draft.string::<MAX_PATH>(Memory::User, name);
            }
            match descriptors::file(task, value as u32).and_then(Location::of_file) {
                Some(location) => draft.path(location),
                // Another thread has closed it already.
                None => draft.text::<0>(|_| (0, true)),
            }
        },
    )
}

const PROT_EXEC: u32 = 4;

/// `file_mprotect(struct vm_area_struct *vma, unsigned long reqprot, unsigned long prot)`
#[inline(always)]
fn mprotect<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let protection = call.arg(1) as u32;
    let area = call.pointer(0)?;
    let file = || area.follow(field!(AreaFile)).and_then(Location::of_file);
    call.event(Kind::Mprotect)?.awaiting(NOTHING).send_with(
        #[inline(always)]
        |payload| {
            *payload = Protection {
                start: area.get(field!(AreaStart)),
                end: area.get(field!(AreaEnd)),
                protection: protection.into(),
            }
        },
        #[inline(always)]
        |draft| match file() {
            Some(location) => draft.path(location),
            None => draft.empty_text(),
        },
    )
}

const HRTIMER_MODE_REL: u64 = 1;

/// `hrtimer_nanosleep(ktime_t rqtp, enum hrtimer_mode mode, clockid_t clockid)`
#[inline(always)]
fn nanosleep<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let sleep = Sleep { nanoseconds: call.arg(0), is_absolute: !call.arg(1) & HRTIMER_MODE_REL };
    call.event(Kind::Nanosleep)?.send(|payload| *payload = sleep)
}
