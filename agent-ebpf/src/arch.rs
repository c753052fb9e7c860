//! Everything that depends on the architecture: x86-64.

use core::mem::offset_of;

use aya_ebpf::bindings::pt_regs;
use aya_ebpf::helpers::generated::bpf_task_pt_regs;

use crate::task::Task;

/// Where a kprobe finds a function's arguments.
pub const ARGUMENT_REGISTERS: [usize; 6] = [
    offset_of!(pt_regs, rdi),
    offset_of!(pt_regs, rsi),
    offset_of!(pt_regs, rdx),
    offset_of!(pt_regs, rcx),
    offset_of!(pt_regs, r8),
    offset_of!(pt_regs, r9),
];

pub const RETURN_REGISTER: usize = offset_of!(pt_regs, rax);

const X32_CALL: u64 = 0x4000_0000;

/// Whether the current task is in `mknod` or `mknodat`, as a 64-bit or a 32-bit program.
/// No call that shares one of these numbers in the other table creates files.
#[inline(always)]
pub fn in_mknod_call(task: Task) -> bool {
    // SAFETY: the helper returns the task's saved registers, as a typed pointer.
    let number = unsafe { (*(bpf_task_pt_regs(task.as_ptr()) as *const pt_regs)).orig_rax };
    matches!(number & !X32_CALL, 133 | 259 | 14 | 297)
}
