//! Appends file and cgroup paths to a record, leaf first.
//!
//! `bpf_d_path` is closed to most of our hooks and stops at a chroot, so we walk the dentries
//! ourselves, up to the root of the mount namespace.

use agent_common::path_filter::SHORT_NAME;
use agent_common::records::MAX_PATH;
use aya_ebpf::helpers::generated::{bpf_probe_read_kernel, bpf_probe_read_kernel_str};

use crate::bpf::atomic::{load, store};
use crate::bpf::repeat::{CONTINUE, STOP, repeat};
use crate::bpf::settings::{fact, field};
use crate::bpf::verifier::{as_number, opaque};
use crate::kernel::location::Location;
use crate::kernel::mount::top_mount;
use crate::kernel::ptr::{Members, Ptr, Untyped, Window, can_cast, cast};
use crate::records::draft::{Cursor, Draft, PREFIX, Slot};

const MAX_NAME: usize = 255;
/// Enough for the longest path of one-letter names, and the mounts on the way.
const MAX_STEPS: u32 = MAX_PATH as u32 / 2 + 256;

impl<const SIZE: usize> Draft<SIZE> {
    /// Appends a file's path.
    #[inline(always)]
    pub fn path<const TYPED: bool>(&mut self, location: Location<TYPED>) {
        self.0.path(location);
    }

    /// Appends the path of a cgroup's kernfs node, from the root of its hierarchy.
    #[inline(always)]
    pub fn cgroup_path(&mut self, node: u64) {
        self.0.begin_walk(node);
        repeat(MAX_STEPS, cgroup_step, &mut &mut *self.0);
        self.0.end_walk();
    }
}

impl Cursor {
    #[inline(always)]
    fn enter(&mut self, mount: u64) {
        self.mount = mount;
        let mut window = Window::<3>::starting_at(fact!(MountParent));
        window.fill(mount);
        store(&mut self.mount_parent, window.member(field!(MountParent)));
        store(&mut self.mount_point, window.member(field!(MountPoint)));
        store(&mut self.mount_root, window.member(field!(MountRoot)));
    }

    #[inline(always)]
    fn finish(&mut self) -> i64 {
        self.reached_root = 1;
        STOP
    }
}

impl<const SIZE: usize> Slot<SIZE> {
    #[inline(always)]
    pub fn path<const TYPED: bool>(&mut self, location: Location<TYPED>) {
        self.append_path(location.whole_mount(), location.dentry);
    }

    /// Appends a path. Unless the kernel can cast, only the first mount's dentries can be typed,
    /// because the verifier allows no step back from a `vfsmount` to the `mount` around it. The
    /// walk then goes on by helper calls.
    #[inline(never)]
    fn append_path<const TYPED: bool>(&mut self, mount: u64, dentry: Ptr<TYPED>) {
        self.begin_walk(dentry.address());
        if can_cast() {
            self.cursor.mount = mount;
            self.cursor.mount_root = cast(mount, fact!(MountStruct)).get(field!(MountRoot));
            repeat(MAX_STEPS, cast_step, &mut &mut *self);
            return self.end_walk();
        }
        self.cursor.enter(mount);
        if TYPED && load(&self.cursor.node) != self.cursor.mount_root {
            repeat(MAX_STEPS, typed_step, &mut (&mut *self, dentry));
        }
        if load(&self.cursor.node) == self.cursor.mount_root && mount == top_mount() {
            self.cursor.finish();
        } else {
            repeat(MAX_STEPS, untyped_step, &mut &mut *self);
        }
        self.end_walk();
    }

    #[inline(always)]
    fn begin_walk(&mut self, node: u64) {
        let start = load(&self.length);
        store(&mut self.cursor.node, node);
        store(&mut self.cursor.start, start);
        store(&mut self.cursor.reached_root, 0);
        store(&mut self.length, start + PREFIX as u64);
    }

    #[inline(always)]
    fn end_walk(&mut self) {
        self.close_text(load(&self.cursor.start), load(&self.cursor.reached_root) == 0);
    }

    /// Where the next name goes.
    #[inline(always)]
    fn name_place(&mut self) -> Option<*mut u8> {
        self.place(self.length, MAX_NAME + 1)
    }

    /// Takes in the name just written, and its terminator, unless that makes the path too long.
    #[inline(always)]
    fn accept_name(&mut self, place: *mut u8, length: usize) -> bool {
        let end = self.length + length as u64 + 1;
        if end - self.cursor.start > (PREFIX + MAX_PATH) as u64 {
            return false;
        }
        // SAFETY: `name_place` left room for the longest name and one byte more.
        unsafe { place.add(opaque(length) & MAX_NAME).write(0) };
        self.length = end;
        true
    }

    /// Appends the name of the dentry that the cursor is at. False if it can't.
    #[inline(always)]
    fn append_name(&mut self, dentry: &impl Members) -> bool {
        let Some(place) = self.name_place() else { return false };
        let length = opaque(dentry.member::<u32>(field!(DentryNameLength)) as usize);
        if length == 0 || length > MAX_NAME {
            return false;
        }
        let copy_word = |word: usize| {
            // SAFETY: `name_place` left room for more than 32 bytes; neither CPU needs alignment.
            unsafe {
                let text = dentry.member(fact!(DentryShortName) + word * 8);
                place.cast::<u64>().add(word).write_volatile(text)
            }
        };
        if length <= SHORT_NAME as usize {
            copy_word(0);
            if length > 8 {
                copy_word(1);
            }
            if length > 16 {
                copy_word(2);
                copy_word(3);
            }
        } else {
            let name: u64 = dentry.member(field!(DentryName));
            // SAFETY: `name_place` left room for the longest name.
            unsafe {
                bpf_probe_read_kernel(place.cast(), (opaque(length) & MAX_NAME) as u32, name as _)
            };
        }
        // SAFETY: the first byte was written above.
        let left_its_mount = length == 1 && unsafe { place.read() } == b'/';
        !left_its_mount && self.accept_name(place, length)
    }
}

/// Appends a name by plain loads, and then moves to the parent mount if that name was the mount's
/// last.
extern "C" fn cast_step<const SIZE: usize>(_: u64, slot: &mut &mut Slot<SIZE>) -> i64 {
    let slot = &mut **slot;
    if slot.cursor.node != slot.cursor.mount_root {
        let dentry = cast(slot.cursor.node, fact!(DentryStruct));
        if !slot.append_name(&dentry) {
            return STOP;
        }
        let parent = as_number(dentry.get(field!(DentryParent)));
        if core::mem::replace(&mut slot.cursor.node, parent) == parent {
            return slot.cursor.finish();
        }
        if parent != slot.cursor.mount_root {
            return CONTINUE;
        }
    }
    let cursor = &mut slot.cursor;
    let mount = cast(cursor.mount, fact!(MountStruct));
    let parent = mount.follow_untrusted(field!(MountParent));
    cursor.mount = as_number(parent.address());
    cursor.mount_root = as_number(parent.get(field!(MountRoot)));
    cursor.node = as_number(mount.get(field!(MountPoint)));
    // The top mount is its own parent, and is mounted on its own root.
    let is_at_top = cursor.node == cursor.mount_root
        && as_number(parent.get(field!(MountParent))) == cursor.mount;
    if is_at_top { cursor.finish() } else { CONTINUE }
}

/// Appends a name of the first mount, and leaves anything unusual to [`untyped_step`].
extern "C" fn typed_step<const SIZE: usize, const TYPED: bool>(
    _: u64,
    (slot, dentry): &mut (&mut Slot<SIZE>, Ptr<TYPED>),
) -> i64 {
    let Some(parent) = dentry.follow(field!(DentryParent)) else { return STOP };
    if as_number(parent.address()) == slot.cursor.node || !slot.append_name(dentry) {
        return STOP;
    }
    (slot.cursor.node, *dentry) = (parent.address(), parent);
    if slot.cursor.node == slot.cursor.mount_root { STOP } else { CONTINUE }
}

/// Appends a name or moves to the parent mount, by helper calls.
extern "C" fn untyped_step<const SIZE: usize>(_: u64, slot: &mut &mut Slot<SIZE>) -> i64 {
    let slot = &mut **slot;
    let dentry = slot.cursor.node;
    if dentry == slot.cursor.mount_root {
        let cursor = &mut slot.cursor;
        if cursor.mount_parent == cursor.mount {
            return cursor.finish();
        }
        cursor.node = cursor.mount_point;
        cursor.enter(cursor.mount_parent);
        return CONTINUE;
    }
    let mut window = Window::<8>::starting_at(fact!(DentryParent));
    window.fill(dentry);
    if !slot.append_name(&window) {
        return STOP;
    }
    slot.cursor.node = window.member(field!(DentryParent));
    // A dentry that is its own parent has a name but no directory, as a memfd does.
    if slot.cursor.node == dentry { slot.cursor.finish() } else { CONTINUE }
}

extern "C" fn cgroup_step<const SIZE: usize>(_: u64, slot: &mut &mut Slot<SIZE>) -> i64 {
    let slot = &mut **slot;
    let Some(node) = Untyped::new(slot.cursor.node) else { return STOP };
    slot.cursor.node = node.get(field!(NodeParent));
    if slot.cursor.node == 0 {
        return slot.cursor.finish();
    }
    let name: u64 = node.get(field!(NodeName));
    let Some(place) = slot.name_place() else { return STOP };
    // SAFETY: `name_place` left room for the longest name and its terminator.
    let read = unsafe { bpf_probe_read_kernel_str(place.cast(), MAX_NAME as u32 + 1, name as _) };
    if read > 0 && slot.accept_name(place, read as usize - 1) { CONTINUE } else { STOP }
}
