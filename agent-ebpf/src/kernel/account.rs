//! Finds the [`Account`] that a task's use of the agent is charged to.

use agent_common::account::Account;
use agent_common::facts::Fact;
use agent_common::records::UNSET_ID;

use crate::bpf::settings::{self, fact, field};
use crate::bpf::verifier::as_number;
use crate::kernel::ptr::Untyped;
use crate::kernel::task::Task;

/// The kernel's limit on the nesting of user namespaces.
const MAX_LEVEL: u32 = 33;

/// The account of `task`: its user, or the container that it runs in.
#[inline(always)]
pub fn of(task: Task) -> Account {
    match uid_on_host(task) {
        Some(uid) => Account::user(uid),
        None => Account(account_in_namespace(as_number(task.0.address()))),
    }
}

/// The task's real uid, if it is in the initial user and pid namespaces.
#[inline(always)]
fn uid_on_host(task: Task) -> Option<u32> {
    let cred = task.credentials()?;
    let levels = cred.follow(field!(CredUserNamespace))?.get::<u32>(field!(UserNamespaceLevel))
        | task.follow(field!(TaskThreadPid))?.get::<u32>(field!(PidLevel));
    (levels == 0).then(|| cred.get(field!(CredUid)))
}

/// The account of a task in a user or pid namespace. It is a global function, so that the verifier
/// checks its loop only once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn account_in_namespace(task: u64) -> u64 {
    Untyped::new(task).and_then(in_namespace).unwrap_or(Account::UNKNOWN).0
}

#[inline(always)]
fn in_namespace(task: Untyped) -> Option<Account> {
    let mut users = task.follow(field!(TaskCred))?.follow(field!(CredUserNamespace))?;
    for _ in 0..MAX_LEVEL {
        if users.get::<u32>(field!(UserNamespaceLevel)) <= 1 {
            break;
        }
        users = users.follow(field!(UserNamespaceParent))?;
    }
    // The creator of the outermost user namespace is charged for every uid in it. The initial
    // namespace belongs to root.
    let owner: u32 = users.get(field!(UserNamespaceOwner));
    if owner != 0 {
        return Some(Account::user(owner));
    }
    // A setuid sandbox makes namespaces as root on behalf of a user, so charge the login uid.
    let login: u32 =
        if settings::has(Fact::TaskLoginUid) { task.get(field!(TaskLoginUid)) } else { UNSET_ID };
    if login != 0 && login != UNSET_ID {
        return Some(Account::user(login));
    }
    let pid = task.follow(field!(TaskThreadPid))?;
    if pid.get::<u32>(field!(PidLevel)) == 0 {
        return Some(Account::container(users.get(field!(UserNamespaceId))));
    }
    let outermost = pid.at(fact!(PidNumbers) + fact!(UpidSize)).follow(field!(UpidNamespace))?;
    Some(Account::container(outermost.get(field!(PidNamespaceId))))
}
