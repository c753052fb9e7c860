//! Exempts a container runtime's set-up from the workload's policies.
//!
//! The runtime's child does the set-up inside the workload's cgroup, and then execs the workload.
//! Until that exec, the child is under the policies of the runtime instead. So a workload gains
//! nothing by taking a runtime's name: its children would be under its own policies.

use core::mem::MaybeUninit;

use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;

use crate::bpf::settings::{self, fact, field};
use crate::bpf::verifier::{as_number, global_argument};
use crate::enforce::request::{AccessRequest, flag};
use crate::enforce::selection::{Search, Selection};
use crate::entry::timing::now;
use crate::kernel::ptr::{Ptr, Untyped};
use crate::kernel::task::{Task, cgroup_serial};
use crate::maps::global::SET_BY_AGENT;

/// No set-up takes this long. Without a limit, a child that never execs would escape the policies
/// that are loaded later.
const LIFETIME_NS: u64 = 600_000_000_000;

/// The exemptions, by pid. The map is pinned, so that a set-up goes on through a reload. An
/// eviction can only cause a denial.
#[map(name = "POLICY_PASSES")]
static EXEMPTIONS: LruHashMap<u32, Exemption> = LruHashMap::with_max_entries(SET_BY_AGENT, 0);

/// The exemption of one process. Its layout is part of the version of the pins.
#[derive(Clone, Copy)]
#[repr(C)]
struct Exemption {
    /// The process's start time, since a pid is reused.
    start_ns: u64,
    /// The exemption ends when the process's exec count exceeds this.
    exec_count: u32,
    /// This field and the rest describe the runtime, when it forked.
    mount_namespace: u32,
    made_ns: u64,
    cgroup: u64,
    generation: u64,
    selection: Selection,
}

/// The first sixteen bytes of a dentry's own name, with zeros after its end.
#[inline(never)]
pub fn write_name(dentry: u64, name: &mut [u64; 2]) {
    let Some(dentry) = Untyped::new(dentry) else { return };
    let (length, text): (u32, u64) =
        (dentry.get(field!(DentryNameLength)), dentry.get(field!(DentryName)));
    let Some(text) = Untyped::new(text) else { return };
    let mask = |bytes: u32| if bytes < 8 { (1u64 << (bytes * 8)) - 1 } else { u64::MAX };
    name[0] = text.get::<u64>(0) & mask(length);
    name[1] = text.get::<u64>(8) & mask(length.saturating_sub(8));
}

/// The first sixteen bytes of a `struct file`'s name, to compare with [`named`].
#[inline(always)]
pub fn name_of<const TYPED: bool>(file: Ptr<TYPED>) -> u128 {
    let mut name = [0; 2];
    write_name(as_number(file.get(fact!(FilePath) + fact!(PathDentry))), &mut name);
    u128::from(name[1]) << 64 | u128::from(name[0])
}

pub const fn named(name: &str) -> u128 {
    let mut bytes = [0; 16];
    bytes.split_at_mut(name.len()).0.copy_from_slice(name.as_bytes());
    u128::from_le_bytes(bytes)
}

/// Whether a runtime execs this program as a further stage of its set-up. Most exec a copy of
/// themselves.
#[inline(always)]
fn is_stage(name: u128) -> bool {
    const RUNC: u128 = named("runc");
    const CRUN: u128 = named("crun");
    const YOUKI: u128 = named("youki");
    const RUNC_COPY: u128 = named("memfd:runc_clone");
    const CRUN_COPY: u128 = named("memfd:crun_clone");
    const EXECUTOR: u128 = named("systemd-executor");
    matches!(name, RUNC | CRUN | YOUKI | RUNC_COPY | CRUN_COPY | EXECUTOR)
}

#[inline(always)]
fn sets_up_without_exec(name: u128) -> bool {
    const SYSTEMD: u128 = named("systemd");
    const NSPAWN: u128 = named("systemd-nspawn");
    const LXC_START: u128 = named("lxc-start");
    const LXC_ATTACH: u128 = named("lxc-attach");
    const LXC_ATTACH_COPY: u128 = named("memfd:lxc-attach");
    const LXD: u128 = named("lxd");
    const INCUS: u128 = named("incusd");
    matches!(name, SYSTEMD | NSPAWN | LXC_START | LXC_ATTACH | LXC_ATTACH_COPY | LXD | INCUS)
}

#[inline(always)]
fn exemption_of(task: Task) -> Option<&'static mut Exemption> {
    let key = task.key();
    // SAFETY: the entry is all integers, and only its own process changes it.
    let exemption = unsafe { &mut *EXEMPTIONS.get_ptr_mut(key.pid)? };
    let is_valid = exemption.start_ns == key.start_ns && key.exec_count <= exemption.exec_count;
    (is_valid && now().wrapping_sub(exemption.made_ns) < LIFETIME_NS).then_some(exemption)
}

/// Gives a new process its forker's exemption, or a new one if the forker is a runtime.
#[inline(always)]
pub fn note_fork(forker: Task, child: Task) -> Option<()> {
    let name = name_of(forker.executable()?);
    if !is_stage(name) && !sets_up_without_exec(name) {
        return None;
    }
    let key = child.key();
    let (start_ns, exec_count) = (key.start_ns, key.exec_count);
    let exemption = if let Some(inherited) = exemption_of(forker) {
        Exemption { start_ns, exec_count, ..*inherited }
    } else {
        let selection = *Search::run(&mut MaybeUninit::uninit(), forker);
        Exemption {
            start_ns,
            exec_count,
            mount_namespace: forker.mount_namespace(),
            made_ns: now(),
            cgroup: cgroup_serial(forker.follow(field!(TaskCgroups))?),
            generation: settings::enforcement(|it| &it.generation),
            selection,
        }
    };
    EXEMPTIONS.insert(key.pid, exemption, 0).ok()
}

/// Lets an exemption outlast the exec of this file, if that is the runtime's next stage and not a
/// file of the workload's. Returns whether it does.
#[inline(never)]
pub fn note_exec<const TYPED: bool>(task: Task, file: Ptr<TYPED>) -> bool {
    let Some(exemption) = exemption_of(task) else { return false };
    let goes_on = task.mount_namespace() == exemption.mount_namespace && is_stage(name_of(file));
    exemption.exec_count = task.key().exec_count + u32::from(goes_on);
    goes_on
}

/// Called at the first violation. If the task has an exemption, it restarts the request with the
/// runtime's policies, and returns non-zero.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn pass_set_up(request: *mut AccessRequest) -> u32 {
    let request = global_argument(request);
    let restart = || {
        let request = request.filter(|it| it.flags & flag::IS_STRICT == 0)?;
        request.flags |= flag::IS_STRICT;
        let task = Task::current()?;
        let exemption = exemption_of(task)?;
        if exemption.cgroup == cgroup_serial(task.follow(field!(TaskCgroups))?) {
            return None;
        }
        // Another generation numbers its policies differently.
        request.selection = if exemption.generation == settings::enforcement(|it| &it.generation) {
            exemption.selection
        } else {
            exemption.selection.renumbered()?
        };
        request.position = 0;
        Some(())
    };
    restart().is_some().into()
}
