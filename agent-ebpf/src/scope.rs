//! Tells whether a task is within what the agent was asked to watch. For the whole host, the
//! verifier removes all of this.

use agent_common::scope::Subtree;
use agent_common::selection::MAX_DEPTH;
use aya_ebpf::helpers::generated::bpf_get_current_pid_tgid;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

use crate::atomic::{load, store};
use crate::kernel::{Untyped, as_number};
use crate::maps::{FOLLOWED, element};
use crate::repeat::{CONTINUE, STOP, repeat};
use crate::settings::{self, fact};
use crate::task::{Task, cgroup_serial};

const REMEMBERED: u32 = 1024;
const MAX_PATH_BYTES: u32 = MAX_DEPTH * 256;

#[map]
static SCOPE: Array<Subtree> = Array::with_max_entries(1, 0);

/// A cgroup's serial, and below it a bit for whether it is in scope. A miss costs only time.
#[map]
static SCOPE_CACHE: Array<u64> = Array::with_max_entries(REMEMBERED, 0);

/// A runtime sets a container up from outside its cgroup, so the hooks that `follow_runtimes` run
/// there too. No policy selects a task outside.
#[inline(never)]
pub fn admits_current(follow_runtimes: bool) -> bool {
    if settings::follows_command() {
        // SAFETY: the helper takes no arguments.
        let pid = (unsafe { bpf_get_current_pid_tgid() } >> 32) as u32;
        return FOLLOWED.get_ptr(pid).is_some();
    }
    follow_runtimes || Task::current().is_some_and(holds)
}

/// Whether the agent has yet to name the cgroup.
#[inline(always)]
pub fn is_unset() -> bool {
    element(&SCOPE, 0).is_none_or(|scope| scope.level == 0)
}

/// For a scope that is a cgroup.
#[inline(always)]
pub fn holds(task: Task) -> bool {
    let Some(scope) = element(&SCOPE, 0) else { return false };
    let is_agent =
        |task: Task| task.pid() == scope.agent_pid && task.key().start_ns == scope.agent_start_ns;
    (scope.level != 0 && is_in_cgroup(task).unwrap_or(false))
        || (scope.agent_pid != 0 && (is_agent(task) || task.parent().is_some_and(is_agent)))
}

#[inline(always)]
fn is_in_cgroup(task: Task) -> Option<bool> {
    let set = task.follow(fact!(TaskCgroups))?;
    let serial = cgroup_serial(set);
    let entry = element(&SCOPE_CACHE, (serial ^ serial >> 32) as u32 % REMEMBERED)?;
    let known = load(entry);
    if known >> 1 == serial {
        return Some(known & 1 != 0);
    }
    let is_inside = contains(as_number(set.address()));
    store(entry, serial << 1 | u64::from(is_inside));
    Some(is_inside)
}

/// Every field comes from the kernel's memory, so the verifier has no values to tell apart.
struct Reading {
    node: u64,
    text: u64,
    hash: u64,
}

/// Takes the address of a `css_set`, and reads the path of its cgroup's ancestor at the scope's level.
#[inline(never)]
pub fn contains(set: u64) -> bool {
    let check = || {
        let (scope, set) = (element(&SCOPE, 0)?, Untyped::new(set)?);
        let cgroup = match Task::legacy_cgroup(set) {
            Some((_, legacy)) => legacy,
            None => set.follow(fact!(CssSetUnified))?,
        };
        if cgroup.get::<u32>(fact!(CgroupLevel)) < scope.level {
            return None;
        }
        let ancestor = cgroup.follow(fact!(CgroupAncestors) + scope.level as usize * 8)?;
        let node = ancestor.follow(fact!(CgroupNode))?;
        let mut reading = Reading {
            node: node.address(),
            text: node.get(fact!(NodeName)),
            hash: Subtree::FIRST_HASH,
        };
        repeat(MAX_PATH_BYTES, next_byte, &mut reading);
        Some(reading.hash == scope.hash)
    };
    check().unwrap_or(false)
}

extern "C" fn next_byte(_: u64, reading: &mut Reading) -> i64 {
    let Some(text) = Untyped::new(reading.text) else { return STOP };
    let byte: u8 = text.get(0);
    (reading.hash, reading.text) = (Subtree::next_hash(reading.hash, byte), reading.text + 1);
    if byte != 0 {
        return CONTINUE;
    }
    let parent = Untyped::new(reading.node).and_then(|node| node.follow(fact!(NodeParent)));
    // The root's name is no part of a path.
    let Some(parent) = parent.filter(|it| it.get::<u64>(fact!(NodeParent)) != 0) else {
        return STOP;
    };
    (reading.node, reading.text) = (parent.address(), parent.get(fact!(NodeName)));
    CONTINUE
}
