//! Tells whether a task is within the scope that the agent was asked to watch. When that is the
//! whole host, the verifier removes all of this.

use agent_common::scope::Subtree;
use agent_common::selection::MAX_DEPTH;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

use crate::bpf::atomic::{load, store};
use crate::bpf::repeat::{CONTINUE, STOP, repeat};
use crate::bpf::settings::{self, fact, field};
use crate::bpf::verifier::as_number;
use crate::kernel::ptr::Untyped;
use crate::kernel::task::{Task, cgroup_serial, current_pid};
use crate::maps::global::{FOLLOWED, element};

const CACHE_ENTRIES: u32 = 1024;
const MAX_PATH_BYTES: u32 = MAX_DEPTH * 256;

#[map]
static SCOPE: Array<Subtree> = Array::with_max_entries(1, 0);

/// A cgroup's serial number, shifted left, with a low bit for whether it is in scope. A miss costs
/// only time.
#[map]
static SCOPE_CACHE: Array<u64> = Array::with_max_entries(CACHE_ENTRIES, 0);

/// Whether a hook should run for the current task. A container runtime sets a container up from
/// outside its cgroup, so the hooks that `follow_runtimes` run outside the scope too. That is safe,
/// since no policy selects a task there.
#[inline(never)]
pub fn admits_current(follow_runtimes: bool) -> bool {
    if settings::follows_command() {
        return FOLLOWED.get_ptr(current_pid()).is_some();
    }
    follow_runtimes || Task::current().is_some_and(holds)
}

/// Whether the agent has yet to say which cgroup is the scope.
#[inline(always)]
pub fn is_unset() -> bool {
    element(&SCOPE, 0).is_none_or(|scope| scope.level == 0)
}

/// Whether the task is in the scope's cgroup, or is the agent or its child.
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
    let set = task.follow(field!(TaskCgroups))?;
    let serial = cgroup_serial(set);
    let entry = element(&SCOPE_CACHE, (serial ^ serial >> 32) as u32 % CACHE_ENTRIES)?;
    let known = load(entry);
    if known >> 1 == serial {
        return Some(known & 1 != 0);
    }
    let is_inside = contains(as_number(set.address()));
    store(entry, serial << 1 | u64::from(is_inside));
    Some(is_inside)
}

/// The state of hashing a cgroup's path. Every field comes from kernel memory, so the verifier has
/// no known values to tell apart.
struct Hashing {
    node: u64,
    text: u64,
    hash: u64,
}

/// Whether the cgroup of the `css_set` at that address is in scope. It hashes the path of that
/// cgroup's ancestor at the scope's level.
#[inline(never)]
pub fn contains(set: u64) -> bool {
    let check = || {
        let (scope, set) = (element(&SCOPE, 0)?, Untyped::new(set)?);
        let cgroup = match Task::legacy_cgroup(set) {
            Some(legacy) => legacy,
            None => set.follow(field!(CssSetUnified))?,
        };
        if cgroup.get::<u32>(field!(CgroupLevel)) < scope.level {
            return None;
        }
        let ancestor = cgroup.follow(fact!(CgroupAncestors) + scope.level as usize * 8)?;
        let node = ancestor.follow(field!(CgroupNode))?;
        let mut hashing = Hashing {
            node: node.address(),
            text: node.get(field!(NodeName)),
            hash: Subtree::FIRST_HASH,
        };
        repeat(MAX_PATH_BYTES, next_byte, &mut hashing);
        Some(hashing.hash == scope.hash)
    };
    check().unwrap_or(false)
}

extern "C" fn next_byte(_: u64, hashing: &mut Hashing) -> i64 {
    let Some(text) = Untyped::new(hashing.text) else { return STOP };
    let byte: u8 = text.get(0);
    (hashing.hash, hashing.text) = (Subtree::next_hash(hashing.hash, byte), hashing.text + 1);
    if byte != 0 {
        return CONTINUE;
    }
    let parent = Untyped::new(hashing.node).and_then(|node| node.follow(field!(NodeParent)));
    // The root's name is no part of a path.
    let Some(parent) = parent.filter(|it| it.get::<u64>(field!(NodeParent)) != 0) else {
        return STOP;
    };
    (hashing.node, hashing.text) = (parent.address(), parent.get(field!(NodeName)));
    CONTINUE
}
