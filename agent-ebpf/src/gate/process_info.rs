//! Describes a process whose open is waiting for the file gate, with the same fields as a hook's
//! event.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use agent_common::gate::ProcessInfo;
use agent_common::kind::Kind;
use aya_ebpf::helpers::generated::bpf_seq_write;

use crate::bpf::settings::{self, field};
use crate::bpf::verifier::as_number;
use crate::entry::event::Event;
use crate::entry::timing::now;
use crate::kernel::account;
use crate::kernel::context::{iterator_output, iterator_task};
use crate::kernel::task::Task;
use crate::maps::global::FOLLOWED;

/// `bpf_iter_task(struct bpf_iter_meta *meta, struct task_struct *task)`
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn gate_witness(context: *mut c_void) -> i32 {
    describe(context);
    0
}

#[inline(always)]
fn program_of(task: Task) -> u64 {
    task.executable().map_or(0, |file| as_number(file.get(field!(FileInode))))
}

#[inline(always)]
fn describe(context: *mut c_void) -> Option<()> {
    // An exit is reported after the memory has gone, and before the working directory does. So if
    // the process has no `fs` any more, the agent already has its exit record.
    let task = iterator_task(context)?;
    task.follow(field!(TaskFs))?;
    let mut room = MaybeUninit::<ProcessInfo>::uninit();
    let info = room.as_mut_ptr();
    let is_agent = task.is_root() && program_of(task) == program_of(Task::current()?);
    let is_in_scope = !settings::follows_command() || FOLLOWED.get_ptr(task.pid()).is_some();
    // An exit takes a process out of the scope that it was in.
    if !is_in_scope && task.memory().is_none() {
        return None;
    }
    let output = iterator_output(context)?;
    // SAFETY: every field is an integer, and is written before the helper reads it. The struct
    // starts like a record without a payload. The verifier checks the output's type.
    unsafe {
        Event::tracking(Kind::Malware, task, now()).write::<()>(&mut *info.cast());
        (*info).account = account::of(task);
        (*info).is_agent = is_agent.into();
        (*info).is_in_scope = is_in_scope.into();
        bpf_seq_write(output as _, info.cast(), size_of::<ProcessInfo>() as u32);
    }
    Some(())
}
