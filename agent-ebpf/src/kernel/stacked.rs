//! For the hooks that are given a dentry without its mount, and that a stacked filesystem calls again.

use crate::bpf::settings::fact;
use crate::bpf::verifier::as_number;
use crate::kernel::arch::SystemCall;
use crate::kernel::descriptors;
use crate::kernel::location::Location;
use crate::kernel::task::Task;
use crate::kernel::uring::UringRequest;

/// Whether overlayfs, or the like, repeats the call on the file beneath with credentials of its own.
#[inline(never)]
pub fn is_stacked_call(task: Task) -> bool {
    let address = |offset| task.follow(offset).map_or(0, |it| as_number(it.address()));
    let lent = address(fact!(TaskCred));
    // io_uring lends credentials too, but makes these changes only in its workers.
    lent != address(fact!(TaskRealCred))
        && !(task.is_kernels_own()
            && UringRequest::of(task).is_some_and(|it| it.credentials() == lent))
}

/// If the system call's first argument is a descriptor of that dentry, its `struct mount`, and else
/// zero. Even if it matches by chance or by a race, the task could have used that mount.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn mount_of_descriptor(dentry: u64) -> u64 {
    let find = || {
        let task = Task::current()?;
        let file = descriptors::file(task, SystemCall::of(task)?.arg(0) as u32)?;
        Location::of_file(file).filter(|it| it.dentry.address() == dentry)
    };
    find().map_or(0, Location::whole_mount)
}
