//! Changes of user and group ids, and programs that start with more rights than their ancestors.

use agent_common::hooks::Hook;
use agent_common::kind::Kind;
use agent_common::payloads::{Credentials, Ids};
use agent_common::records::flag;

use crate::bpf::settings::field;
use crate::entry::call::{Call, programs};
use crate::entry::event::Event;
use crate::entry::timing::{NO_TEST, timed};
use crate::kernel::arch::SystemCall;
use crate::kernel::ptr::Ptr;
use crate::kernel::task::Task;

programs! {
    entering CredentialChange "credential_change" => change;
}

/// Reads the ids of a `struct cred`.
#[inline(always)]
fn ids<const TYPED: bool>(cred: Ptr<TYPED>) -> Ids {
    Ids {
        users: [
            cred.get(field!(CredUid)),
            cred.get(field!(CredEuid)),
            cred.get(field!(CredSuid)),
            cred.get(field!(CredFsuid)),
        ],
        groups: [
            cred.get(field!(CredGid)),
            cred.get(field!(CredEgid)),
            cred.get(field!(CredSgid)),
            cred.get(field!(CredFsgid)),
        ],
    }
}

/// Compares without a branch for each id, which would multiply the paths that the verifier follows.
#[inline(always)]
fn differ(first: &Ids, second: &Ids) -> bool {
    let of = |first: &[u32; 4], second: &[u32; 4]| {
        first.iter().zip(second).fold(0, |bits, (a, b)| bits | (a ^ b))
    };
    of(&first.users, &second.users) | of(&first.groups, &second.groups) != 0
}

/// `commit_creds(struct cred *new)`, which a kernel exploit tends to call too
#[inline(always)]
fn change<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let task = Task::current()?;
    let (before, after) = (ids(task.credentials()?), ids(call.pointer(0)?));
    if !differ(&before, &after) {
        return None;
    }
    call.event(Kind::CredentialChange)?
        .with_flag(flag::DURING_EXEC, SystemCall::of(task)?.is_exec())
        .send(
            #[inline(always)]
            |payload| *payload = Credentials { before, after, ancestor_pid: 0 },
        )
}

#[inline(always)]
fn can_be_root(task: Task) -> bool {
    task.credentials().is_some_and(|cred| {
        cred.get::<u32>(field!(CredEuid)) == 0
            || cred.get::<u32>(field!(CredUid)) == 0
            || cred.get::<u32>(field!(CredSuid)) == 0
    })
}

/// Called at each exec. Reports a program that starts as root, though its parent or grandparent
/// can't be root.
#[inline(never)]
pub fn check_escalation(task: Task) {
    if let Some(ancestor) = unprivileged_ancestor(task) {
        timed(
            Hook::PrivilegeEscalation,
            NO_TEST,
            #[inline(always)]
            |now| report_escalation(task, ancestor, now),
        );
    }
}

#[inline(always)]
fn unprivileged_ancestor(task: Task) -> Option<Task> {
    let parent = can_be_root(task).then(|| task.parent())??;
    if can_be_root(parent) {
        parent.parent().filter(|&task| !can_be_root(task))
    } else {
        Some(parent)
    }
}

#[inline(always)]
fn report_escalation(task: Task, ancestor: Task, now: u64) -> Option<()> {
    let (before, after) = (ancestor.credentials()?, task.credentials()?);
    Event::admitted(Kind::PrivilegeEscalation, task, now)?.send(
        #[inline(always)]
        |payload| {
            *payload = Credentials {
                before: ids(before),
                after: ids(after),
                ancestor_pid: ancestor.pid().into(),
            };
        },
    )
}
