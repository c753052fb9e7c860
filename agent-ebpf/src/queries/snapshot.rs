//! Lists the running processes, so that the agent knows those that started before it.
//!
//! Unlike `/proc`, this gives the same keys and paths as the hooks, in any namespace.

use core::ffi::c_void;

use agent_common::records::{Header, MAX_SNAPSHOT_ARGS_BYTES, Snapshot, flag};
use aya_ebpf::helpers::generated::{bpf_copy_from_user_task, bpf_seq_write};

use crate::bpf::settings::{self, field};
use crate::bpf::verifier::opaque;
use crate::filters::scope;
use crate::kernel::connection;
use crate::kernel::context::{iterator_output, iterator_task};
use crate::kernel::location::Location;
use crate::kernel::task::Task;
use crate::paths::provenance;
use crate::records::draft::{Draft, LARGE, LARGE_SLOTS};

/// `bpf_iter_task(struct bpf_iter_meta *meta, struct task_struct *task)`
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter.s/task")]
extern "C" fn snapshot(context: *mut c_void) -> i32 {
    describe(context);
    0
}

#[inline(always)]
fn describe(context: *mut c_void) -> Option<()> {
    let task = iterator_task(context)?;
    let leader = task.leader()?;
    // A leader that has exited has no memory left, so one of its threads is described instead.
    let represents_process =
        if leader.memory().is_some() { task.tid() == task.pid() } else { task.memory().is_some() };
    if !represents_process && task.kernel_thread_flag() == 0 {
        return None;
    }
    let is_reader = Task::current()?.pid() == task.pid();
    if settings::watches_cgroup()
        && !(if scope::is_unset() { is_reader } else { scope::holds(task) })
    {
        return None;
    }

    let mut draft = Draft::claim(&LARGE_SLOTS)?;
    let record: &mut Snapshot = draft.begin();
    record.header =
        Header { kind: 0, flags: task.kernel_thread_flag(), tid: task.tid(), time_ns: 0 };
    record.process = task.key();
    record.comm = leader.comm();
    (record.args_bytes, record.context.directory, record.context.cgroup) = (0, 0, 0);
    task.write_context(&mut record.context);
    connection::write_nearest(task, &mut record.socket);
    leader.write_origin(leader.likely_forker(), &mut record.origin);
    if is_reader {
        record.header.flags |= flag::READER;
    }
    append_program(task, &mut draft);

    let output = iterator_output(context)?;
    let (bytes, length) = draft.contents();
    // SAFETY: the verifier checks the output's type and the length. On overflow the kernel
    // flushes and calls us again for the same task.
    unsafe { bpf_seq_write(output as _, bytes.cast(), length as u32) };
    Some(())
}

/// Appends the executable and the arguments, or two empty texts for a kernel thread.
#[inline(always)]
fn append_program(task: Task, draft: &mut Draft<LARGE>) {
    let memory = if task.kernel_thread_flag() == 0 { task.memory() } else { None };
    let Some((memory, file)) = memory
        .and_then(|memory| Some((memory, Location::of_file(memory.follow(field!(MmExeFile))?)?)))
    else {
        draft.empty_text();
        draft.empty_text();
        return;
    };
    let start: u64 = memory.get(field!(MmArgStart));
    let bytes = memory.get::<u64>(field!(MmArgEnd)).wrapping_sub(start) as usize;
    draft.fixed::<Snapshot>().args_bytes = bytes as u64;
    draft.fixed::<Snapshot>().header.flags |= provenance::of(task, file);
    draft.path(file);
    draft.text::<MAX_SNAPSHOT_ARGS_BYTES>(|place| {
        let length = opaque(bytes).min(MAX_SNAPSHOT_ARGS_BYTES);
        // SAFETY: `text` checked that this much fits.
        let failed = unsafe {
            bpf_copy_from_user_task(place.cast(), length as u32, start as _, task.as_ptr(), 0)
        } != 0;
        if failed { (0, true) } else { (length, length < bytes) }
    });
}
