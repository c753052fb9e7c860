//! Sends the path of a directory or a cgroup once, in a record of its own, so that events only need
//! to carry an id.
//!
//! The paths are read in the kernel because the process and its cgroup may be gone before the agent
//! could look. An id includes the current second, so a renamed ancestor, or a path that the agent
//! has evicted, is corrected within that time.

use agent_common::hash::mix;
use agent_common::kind::Kind;
use agent_common::records::Announcement;

use crate::bpf::atomic::{self, load, store};
use crate::bpf::settings::field;
use crate::bpf::verifier::as_number;
use crate::kernel::location::Location;
use crate::kernel::ptr::Ptr;
use crate::kernel::task::{Task, cgroup_serial};
use crate::maps::global::Global;
use crate::maps::ring_share::Class;
use crate::records::draft::{Draft, Memory, SMALL};
use crate::ring;

const MAX_HOST_NAME: usize = 65;
const TABLE_BITS: u32 = 10;
/// Ids change after 2^18 bytes of announcements. The agent caches at least twice that much,
/// counting `OVERHEAD_BYTES` more for each path.
const REMEMBERED_BITS: u32 = 18;
const OVERHEAD_BYTES: u64 = 128;

#[repr(C)]
struct Announced {
    /// The bytes of all announcements so far.
    bytes: u64,
    /// The ids sent lately, each at the index that its top bits give. A collision only causes a
    /// path to be sent again.
    ids: [u64; 1 << TABLE_BITS],
}

#[unsafe(no_mangle)]
static ANNOUNCED: Global<Announced> = Global::zeroed();

impl Announced {
    /// A part of every id. It changes each second, and also before a flood of paths could evict
    /// another process's path from the agent's cache.
    #[inline(always)]
    fn period(&self, now: u64) -> u64 {
        mix(0, (now >> 30) + (load(&self.bytes) >> REMEMBERED_BITS))
    }

    #[inline(always)]
    fn entry(&mut self, id: u64) -> &mut u64 {
        &mut self.ids[(id >> (u64::BITS - TABLE_BITS)) as usize]
    }
}

/// Sends an announcement, and returns its size, or zero if it was lost.
#[inline(always)]
fn send(kind: Kind, id: u64, append_path: impl FnOnce(&mut Draft<SMALL>)) -> usize {
    let Some(mut draft) = Draft::small(kind) else { return 0 };
    *draft.begin() = Announcement { header: ring::header(kind, 0, 0), id };
    append_path(&mut draft);
    let bytes = draft.end();
    if !draft.send(kind) {
        return 0;
    }
    // Marked only after sending, so that no event with this id can get into the ring first.
    atomic::add(&mut ANNOUNCED.get().bytes, bytes + OVERHEAD_BYTES);
    store(ANNOUNCED.get().entry(id), id);
    bytes as usize
}

#[inline(never)]
fn send_place<const TYPED: bool>(id: u64, mount: u64, dentry: Ptr<TYPED>) -> usize {
    send(Kind::Place, id, |draft| draft.path(Location { mount, dentry }))
}

#[inline(never)]
fn send_cgroup(id: u64, node: u64, host_name: u64) -> usize {
    send(Kind::Cgroup, id, |draft| {
        draft.cgroup_path(node);
        draft.string::<MAX_HOST_NAME>(Memory::Kernel, host_name);
    })
}

/// Calls `send` if the sender's share of the ring has room, and charges the share for it. That
/// happens out here because the stack has no room for it inside `send`.
#[inline(always)]
fn within_share(kind: Kind, of: Class, send: impl FnOnce() -> usize) {
    // An event that is about to be dropped needs no paths.
    if !ring::has_room(of, 0) {
        return;
    }
    if ring::has_room(Class::of(kind), 0) {
        ring::has_room(Class::of(kind), send());
    } else {
        ring::count_produced(kind);
        ring::count_lost(kind, ring::Loss::RingFull);
    }
}

/// The id of a path, which is announced if it is new. `of` is the class of the event that needs it.
#[inline(always)]
pub fn place<const TYPED: bool>(location: Location<TYPED>, now: u64, of: Class) -> u64 {
    let Location { mount, dentry } = location;
    let announced = ANNOUNCED.get();
    let name_hash: u32 = dentry.get(field!(DentryNameHash));
    let on_mount = mix(announced.period(now), mount);
    let id = mix(mix(on_mount, as_number(dentry.address())), name_hash.into()) | 1;
    if load(announced.entry(id)) != id {
        within_share(Kind::Place, of, || send_place(id, mount, dentry));
    }
    id
}

/// One id for a task's cgroup and host name, since a container has one of each. They are announced
/// if they are new.
#[inline(always)]
pub fn cgroup(task: Task, now: u64, of: Class) -> Option<u64> {
    let serial = cgroup_serial(task.follow(field!(TaskCgroups))?);
    let name = task.host_name()?;
    let announced = ANNOUNCED.get();
    let of_name = mix(as_number(name.address()), name.get(0));
    let id = mix(announced.period(now) ^ of_name, serial) | 1;
    if load(announced.entry(id)) != id {
        let node = task.cgroup()?;
        within_share(Kind::Cgroup, of, || send_cgroup(id, node.address(), name.address()));
    }
    Some(id)
}
