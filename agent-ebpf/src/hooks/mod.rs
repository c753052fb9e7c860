//! One file for each family of hooks. `agent_common::hooks` says where each one attaches.

mod access;
mod credentials;
mod dns;
mod exec;
mod file;
mod isolation;
mod kernel;
mod network;
mod process;
mod scan;
mod watched_file;

use agent_common::kind::Kind;
use agent_common::payloads::Target;

use crate::awaited;
use crate::call::Call;
use crate::kernel::Ptr;
use crate::settings::fact;

/// The logic of a return probe that has nothing to add to the result.
#[inline(always)]
fn plain_result<const TYPED: bool>(call: Call<TYPED>, kind: Kind) -> Option<()> {
    awaited::send_result(kind, call.result(), call.now, |_, _| {})
}

/// From a `task_struct`.
#[inline(always)]
fn target<const TYPED: bool>(task: Ptr<TYPED>) -> Target {
    Target {
        comm: task.short_text(fact!(TaskComm)),
        pid: task.get(fact!(TaskTgid)),
        tid: task.get(fact!(TaskPid)),
    }
}
