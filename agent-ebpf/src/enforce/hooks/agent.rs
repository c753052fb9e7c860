//! Signals to the agent, and tracing it.

use agent_common::access::AccessKind::TamperWithAgent;
use agent_common::access::Key;

use super::process::other_task;
use crate::enforce::check::Decision;
use crate::enforce::entry::enforcing_programs;
use crate::enforce::report::runs_agent;
use crate::enforce::request::{AccessRequest, Accesses};
use crate::entry::call::Call;
use crate::kernel::constants::PTRACE_MODE_ATTACH;
use crate::kernel::task::Task;

enforcing_programs! {
    EnforceSignal "enforce_signal" => signal;
    EnforceAttach "enforce_attach" => |call: Call<_>| of_agent(call, call.arg(1) & PTRACE_MODE_ATTACH != 0);
    EnforceSetSignal "enforce_set_signal" => |call| if is_harmless_fcntl(call) { None } else { tamper(call) }, skip_if: is_harmless_fcntl;
}

/// `task_kill(struct task_struct *p, struct kernel_siginfo *info, int sig, const struct cred *cred)`
#[inline(always)]
fn signal<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    // Signal 0 only asks whether the process exists, and init must be able to shut the host down.
    of_agent(call, call.arg(1) as u32 != 0 && Task::current()?.pid() != 1)
}

/// Checks a call whose first argument is a task, if that is the agent.
#[inline(always)]
fn of_agent<const TYPED: bool>(call: Call<TYPED>, is_harmful: bool) -> Decision {
    if is_harmful && runs_agent(other_task(call)?) { tamper(call) } else { None }
}

/// `file_fcntl(struct file *file, unsigned int cmd, unsigned long arg)`
///
/// After `F_SETSIG`, the kernel sends that signal to any process that the file names as its owner.
/// Programs ask only for signals that the agent ignores.
#[inline(always)]
fn is_harmless_fcntl<const TYPED: bool>(call: Call<TYPED>) -> bool {
    const F_SETSIG: u32 = 10;
    /// `SIGINT` to `SIGKILL`, `SIGSEGV`, `SIGTERM`, `SIGSTOP` to `SIGTTOU`, and `SIGSYS`.
    const STOPPING: u32 = 0x3fc | 1 << 11 | 1 << 15 | 0xf << 19 | 1 << 31;
    let signal = call.arg(1) as u32;
    call.arg(0) as u32 != F_SETSIG || signal > 31 || STOPPING >> signal & 1 == 0
}

#[inline(always)]
fn tamper<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    AccessRequest::check(
        call,
        #[inline(always)]
        |request| {
            request.key = Key::byte(request.selection.is_in_container().into());
            Some(Accesses::one(TamperWithAgent))
        },
    )
}
