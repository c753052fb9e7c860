//! Reads a program's context: a hooked function's arguments, or an iterator's task and output.

use core::ffi::c_void;

use agent_common::hooks::{ARGUMENT_BIAS, MAX_ARGS};

use crate::bpf::settings::field;
use crate::kernel::ptr::Typed;
use crate::kernel::task::Task;

/// The word at `OFFSET` in a program's context. The verifier wants a constant offset in the
/// instruction itself, which only assembly ensures.
#[inline(always)]
pub fn context_word<const OFFSET: usize>(context: *mut c_void) -> u64 {
    let word;
    // SAFETY: the verifier checks the offset against the program's context.
    unsafe {
        core::arch::asm!(
            "{word} = *(u64 *)({context} + {offset})",
            word = lateout(reg) word,
            context = in(reg) context,
            offset = const OFFSET,
            options(readonly, nostack),
        );
    }
    word
}

/// Picks the request for the argument at `index` of the program's hook, and runs the instruction
/// with it. It must be inlined into the program, by whose section the agent knows the hook.
macro_rules! request {
    ($index:ident, $instruction:literal $(, $context:ident)?) => {{
        let word;
        macro_rules! of {
            ($known:literal) => {
                // SAFETY: the agent changes the number, and the verifier checks the result.
                unsafe {
                    core::arch::asm!(
                        $instruction,
                        lateout(reg) word,
                        const ARGUMENT_BIAS - $known,
                        $(in(reg) $context,)?
                        options(readonly, nostack),
                    )
                }
            };
        }
        const { assert!(MAX_ARGS == 6) };
        match $index {
            0 => of!(0),
            1 => of!(1),
            2 => of!(2),
            3 => of!(3),
            4 => of!(4),
            _ => of!(5),
        }
        word
    }};
}

/// The argument at `index` in the `args` of the hook's row in the table of hooks.
#[inline(always)]
pub fn argument(context: *mut c_void, index: usize) -> u64 {
    request!(index, "{0} = *(u64 *)({2} - {1})", context)
}

/// Where that argument is in the context.
#[inline(always)]
pub fn argument_offset(index: usize) -> u64 {
    request!(index, "{0} = -{1}")
}

/// In a task iterator, the task that is visited. `None` after the last.
#[inline(always)]
pub fn iterator_task(context: *mut c_void) -> Option<Task> {
    Typed::new(context_word::<8>(context)).map(Task)
}

/// In an iterator, the address of the `seq_file` that it writes to.
#[inline(always)]
pub fn iterator_output(context: *mut c_void) -> Option<u64> {
    Some(Typed::new(context_word::<0>(context))?.get(field!(IteratorOutput)))
}
