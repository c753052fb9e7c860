//! Process life: fork, exec and exit.

use agent_common::kind::Kind;
use agent_common::records::{Exec, Exit, Fork, MAX_ARGS_BYTES, MAX_PATH, Script, flag};
use aya_ebpf::helpers::generated::bpf_probe_read_user;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

use crate::call::{Call, programs};
use crate::draft::Draft;
use crate::event::Event;
use crate::kernel::opaque;
use crate::maps::{FOLLOWED, element};
use crate::ring::{self, Loss};
use crate::settings::{self, fact};
use crate::task::Task;
use crate::walk::Location;
use crate::{atomic, awaited};

programs! {
    tracepoint Fork "fork" => fork;
    tracepoint Exec "exec" => exec;
    tracepoint Exit "exit" => exit;
    security Script "script" => script;
}

/// `sched_process_fork(struct task_struct *parent, struct task_struct *child)`
#[inline(always)]
fn fork(call: Call<true>) -> Option<()> {
    let child = Task(call.pointer(0)?);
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

/// `bprm_check_security(struct linux_binprm *bprm)`
///
/// By the time of the exec tracepoint a script has been swapped for its interpreter, so its
/// resolved path is sent from here.
#[inline(always)]
fn script<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let program = call.pointer(0)?;
    if program.get::<u64>(fact!(BinprmFilename)) != program.get(fact!(BinprmInterpreter)) {
        return None;
    }
    awaited::disarm();
    if program.get::<u32>(fact!(BinprmBuffer)) == u32::from_ne_bytes(*b"\x7fELF") {
        return None;
    }
    let location = Location::of_file(program.follow(fact!(BinprmFile))?)?;
    let task = Task::current()?;
    let Some(mut draft) = Draft::small(Kind::Script) else { return Some(()) };
    *draft.begin() =
        Script { header: ring::header(Kind::Script, task.tid(), call.now), process: task.key() };
    draft.path(location);
    if draft.send(Kind::Script) {
        awaited::arm(Kind::Script, 0, 0);
    }
    Some(())
}

/// `sched_process_exec(struct task_struct *p, pid_t old_pid, struct linux_binprm *bprm)`
#[inline(always)]
fn exec(call: Call<true>) -> Option<()> {
    let task = Task::current()?;
    let program = call.pointer(1)?;
    let memory = task.memory()?;
    let executable = Location::of_file(program.follow(fact!(BinprmFile))?)?;
    // A thread that execs takes over its leader's id, so the script was sent under the old one.
    let has_script = awaited::take(call.arg(0) as u32, Kind::Script).is_some();
    let event = Event::new(Kind::Exec, task, call.now).with_flags(if has_script {
        flag::HAS_SCRIPT
    } else {
        0
    });

    let args_start: u64 = memory.get(fact!(MmArgStart));
    let args_bytes = memory.get::<u64>(fact!(MmArgEnd)).wrapping_sub(args_start) as usize;
    let draft = event.draft(
        #[inline(always)]
        |exec: &mut Exec| {
            task.write_origin(task.likely_forker(), &mut exec.origin);
            exec.args_count = program.get(fact!(BinprmArgc));
            exec.args_bytes = args_bytes as u32;
        },
    );
    let Some(mut draft) = draft else { return Some(()) };
    draft.path(executable);
    // No other thread is left to change the arguments, and the new program hasn't run yet.
    draft.text::<MAX_ARGS_BYTES>(|place| {
        let length = opaque(args_bytes).min(MAX_ARGS_BYTES);
        // SAFETY: `text` checked that this much fits.
        let failed =
            unsafe { bpf_probe_read_user(place.cast(), length as u32, args_start as _) } != 0;
        if failed { (0, true) } else { (length, length < args_bytes) }
    });
    draft.string::<MAX_PATH>(program.get(fact!(BinprmFilename)));
    draft.send(Kind::Exec);
    Some(())
}

const EXITED_ENTRIES: u32 = 1024;

/// The start times of processes that exited lately, each at the index that its pid gives.
#[map]
static EXITED: Array<u64> = Array::with_max_entries(EXITED_ENTRIES, 0);

/// `sched_process_exit(struct task_struct *p)`
#[inline(always)]
fn exit(call: Call<true>) -> Option<()> {
    let task = Task::current()?;
    if !task.is_last_to_exit() {
        return None;
    }
    // Threads that exit together can each find that none is left. The first one reports.
    let key = task.key();
    if atomic::swap(element(&EXITED, key.pid % EXITED_ENTRIES)?, key.start_ns) == key.start_ns {
        return None;
    }
    let status: u32 = task.group()?.get(fact!(SignalExitCode));
    Event::new(Kind::Exit, task, call.now)
        .with_flags(task.kernel_thread_flag())
        .send(|exit: &mut Exit| exit.status = status.into());
    if settings::follows_command() {
        // Absent only if another thread got here first.
        let _ = FOLLOWED.remove(key.pid);
    }
    Some(())
}
