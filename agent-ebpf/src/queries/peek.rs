//! Lets the rootkit checks read kernel memory. The programs are never attached, only test-run,
//! which takes the same privileges as loading them. A run returns 32 bits.

use core::ffi::c_void;

use crate::bpf::settings::field;
use crate::kernel::context::context_word;
use crate::kernel::descriptors;
use crate::kernel::ptr::Untyped;
use crate::kernel::task::Task;

/// Takes an address, and returns what is there. It uses the helper, so that a lockdown forbids it.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/peek")]
extern "C" fn peek(context: *mut c_void) -> u32 {
    Untyped::new(context_word::<0>(context)).map_or(0, |place| place.copied())
}

/// Takes one of the caller's descriptors, open on a directory, and a shift of 0 or 32. Returns that
/// half of the address of the directory's `iterate_shared` function.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/peek_lister")]
extern "C" fn peek_lister(context: *mut c_void) -> u32 {
    let lister = || {
        let file = descriptors::file(Task::current()?, context_word::<0>(context) as u32)?;
        Some(file.follow(field!(FileOperations))?.get::<u64>(field!(OperationsIterate)))
    };
    (lister().unwrap_or(0) >> (context_word::<8>(context) & 32)) as u32
}
