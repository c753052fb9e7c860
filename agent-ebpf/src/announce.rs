//! Sends the paths of places, such as working directories, and of cgroups once, so that events can carry an id.
//!
//! The paths are read here because the process and its cgroup may be gone before the agent looks.
//! An id includes the current second, so a renamed ancestor or a path that the agent has forgotten
//! is put right within that time.

use agent_common::kind::{Kind, Priority};
use agent_common::records::Announcement;
use agent_common::selection::mix;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

use crate::atomic::{load, store};
use crate::draft::{Draft, Memory, SMALL};
use crate::kernel::{Ptr, as_number};
use crate::maps::element;
use crate::ring;
use crate::settings::fact;
use crate::task::Task;
use crate::walk::Location;

const MAX_HOST_NAME: usize = 65;
const TABLE_BITS: u32 = 10;

/// The ids sent lately, each at the index that its top bits give.
#[map]
static ANNOUNCED: Array<u64> = Array::with_max_entries(1 << TABLE_BITS, 0);

#[inline(always)]
fn second(now: u64) -> u64 {
    mix(0, now >> 30)
}

#[inline(always)]
fn entry_of(id: u64) -> Option<&'static mut u64> {
    element(&ANNOUNCED, (id >> (u64::BITS - TABLE_BITS)) as u32)
}

#[inline(always)]
fn is_announced(id: u64) -> bool {
    entry_of(id).is_some_and(|entry| load(entry) == id)
}

#[inline(always)]
fn announce(kind: Kind, id: u64, of: Priority, append_path: impl FnOnce(&mut Draft<SMALL>)) {
    // An event that is about to be dropped must not spend the headroom on its paths.
    if !ring::has_room(of) {
        return;
    }
    let Some(mut draft) = Draft::small(kind) else { return };
    *draft.begin() = Announcement { header: ring::header(kind, 0, 0), id };
    append_path(&mut draft);
    // Marked only after sending, so that no event with this id can get into the ring first.
    if draft.send(kind)
        && let Some(entry) = entry_of(id)
    {
        store(entry, id);
    }
}

#[inline(never)]
fn announce_place<const TYPED: bool>(id: u64, of: Priority, mount: u64, dentry: Ptr<TYPED>) {
    announce(Kind::Place, id, of, |draft| draft.path(Location { mount, dentry }));
}

#[inline(never)]
fn announce_cgroup(id: u64, of: Priority, node: u64, host_name: u64) {
    announce(Kind::Cgroup, id, of, |draft| {
        draft.cgroup_path(node);
        draft.string::<MAX_HOST_NAME>(Memory::Kernel, host_name);
    });
}

/// The id of a path, for an event of that priority.
#[inline(always)]
pub fn place<const TYPED: bool>(location: Location<TYPED>, now: u64, of: Priority) -> u64 {
    let Location { mount, dentry } = location;
    let name_hash: u32 = dentry.get(fact!(DentryNameHash));
    let id = mix(mix(mix(second(now), mount), as_number(dentry.address())), name_hash.into()) | 1;
    if !is_announced(id) {
        announce_place(id, of, mount, dentry);
    }
    id
}

/// The id of a task's cgroup and host name together, since a container has one of each.
#[inline(always)]
pub fn cgroup(task: Task, now: u64, of: Priority) -> Option<u64> {
    let (hierarchy, node) = task.cgroup()?;
    let name = task.host_name()?;
    let of_name = mix(as_number(name.address()), name.get(0));
    let id = mix(mix(second(now) ^ of_name, hierarchy.into()), node.get(fact!(NodeId))) | 1;
    if !is_announced(id) {
        announce_cgroup(id, of, node.address(), name.address());
    }
    Some(id)
}
