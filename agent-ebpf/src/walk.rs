//! Appends file and cgroup paths to a record, leaf first. The only user of `bpf_loop`.
//!
//! `bpf_d_path` is closed to most of our hooks and stops at a chroot, so we walk the dentries
//! ourselves, up to the root of the mount namespace.

use core::ffi::c_void;

use agent_common::records::MAX_PATH;
use aya_ebpf::helpers::generated::{bpf_loop, bpf_probe_read_kernel, bpf_probe_read_kernel_str};

use crate::atomic::{load, store};
use crate::draft::{Draft, PREFIX, Slot};
use crate::kernel::{Ptr, Untyped, Window, as_number, opaque};
use crate::settings::fact;

const MAX_NAME: usize = 255;
/// Enough for the longest path of one-letter names, and the mounts on the way.
const MAX_STEPS: u32 = MAX_PATH as u32 / 2 + 256;

const CONTINUE: i64 = 0;
const STOP: i64 = 1;

/// A walk's state. It lives in map memory: on the stack, the verifier finds it too complex.
#[repr(C)]
pub struct Cursor {
    /// Where the path's text starts in the record.
    start: u64,
    reached_root: u64,
    /// A dentry, or a cgroup's kernfs node.
    node: u64,
    mount: u64,
    mount_root: u64,
    mount_parent: u64,
    mount_point: u64,
}

/// A file's place: the addresses of its `vfsmount` and its dentry.
#[derive(Clone, Copy)]
pub struct Location {
    pub mount: u64,
    pub dentry: u64,
}

impl Location {
    /// From a `struct path`.
    #[inline(always)]
    pub fn of_path<const TYPED: bool>(path: Ptr<TYPED>) -> Self {
        Self { mount: path.get(fact!(PathMount)), dentry: path.get(fact!(PathDentry)) }
    }

    /// From a `struct file`.
    #[inline(always)]
    pub fn of_file<const TYPED: bool>(file: Ptr<TYPED>) -> Self {
        Self::of_path(file.at(fact!(FilePath)))
    }

    /// From the `struct path` of a directory, and the dentry of a name in it.
    #[inline(always)]
    pub fn in_directory<const TYPED: bool>(directory: Ptr<TYPED>, dentry: u64) -> Self {
        Self { mount: directory.get(fact!(PathMount)), dentry }
    }
}

type Step<const SIZE: usize> = extern "C" fn(u64, &mut &mut Slot<SIZE>) -> i64;

impl<const SIZE: usize> Draft<SIZE> {
    #[inline(always)]
    pub fn path(&mut self, location: Location) {
        let cursor = &mut self.0.cursor;
        store(&mut cursor.node, location.dentry);
        cursor.enter(as_number(location.mount).wrapping_sub(fact!(MountVfs) as u64));
        self.walk(dentry_step);
    }

    /// Appends the path of a cgroup's kernfs node, from the root of its hierarchy.
    #[inline(always)]
    pub fn cgroup_path(&mut self, node: u64) {
        store(&mut self.0.cursor.node, node);
        self.walk(cgroup_step);
    }

    #[inline(always)]
    fn walk(&mut self, step: Step<SIZE>) {
        let mut slot = &mut *self.0;
        let start = load(&slot.length);
        store(&mut slot.cursor.start, start);
        store(&mut slot.cursor.reached_root, 0);
        store(&mut slot.length, start + PREFIX as u64);
        // SAFETY: the callback has the signature that the helper expects, for this context.
        unsafe { bpf_loop(MAX_STEPS, step as *mut c_void, (&raw mut slot).cast(), 0) };
        let slot = &mut *self.0;
        slot.close_text(load(&slot.cursor.start), load(&slot.cursor.reached_root) == 0);
    }
}

impl Cursor {
    #[inline(always)]
    fn enter(&mut self, mount: u64) {
        let mut window = Window::<3>::starting_at(fact!(MountParent));
        window.fill(mount);
        self.mount = mount;
        self.mount_parent = window.get(fact!(MountParent));
        self.mount_point = window.get(fact!(MountPoint));
        self.mount_root = window.get(fact!(MountRoot));
    }

    #[inline(always)]
    fn finish(&mut self) -> i64 {
        self.reached_root = 1;
        STOP
    }
}

impl<const SIZE: usize> Slot<SIZE> {
    /// Where the next name goes.
    #[inline(always)]
    fn name_place(&mut self) -> Option<*mut u8> {
        self.place(self.length, MAX_NAME + 1)
    }

    /// Takes in the name just written, and its `/`, unless that makes the path too long.
    #[inline(always)]
    fn accept_name(&mut self, place: *mut u8, length: usize) -> bool {
        let end = self.length + length as u64 + 1;
        if end - self.cursor.start > (PREFIX + MAX_PATH) as u64 {
            return false;
        }
        // SAFETY: `name_place` left room for the longest name and one byte more.
        unsafe { place.add(opaque(length) & MAX_NAME).write(b'/') };
        self.length = end;
        true
    }
}

extern "C" fn dentry_step<const SIZE: usize>(_: u64, slot: &mut &mut Slot<SIZE>) -> i64 {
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
    let Some(place) = slot.name_place() else { return STOP };
    let full_length = window.get::<u32>(fact!(DentryNameLength)) as usize;
    let length = opaque(full_length) & MAX_NAME;
    if length == 0 || length != full_length {
        return STOP;
    }
    let name: u64 = window.get(fact!(DentryName));
    let short_name = fact!(DentryShortName);
    if name == dentry + short_name as u64 && length <= 32 {
        for word in 0..4 {
            // SAFETY: `name_place` left room for more than 32 bytes; x86-64 needs no alignment.
            unsafe { place.cast::<u64>().add(word).write_volatile(window.get(short_name + word * 8)) };
        }
    } else {
        // SAFETY: `name_place` left room for the longest name.
        unsafe { bpf_probe_read_kernel(place.cast(), (opaque(length) & MAX_NAME) as u32, name as _) };
    }

    // SAFETY: the first byte was written above.
    let left_its_mount = unsafe { place.read() } == b'/' && length == 1;
    if left_its_mount || !slot.accept_name(place, length) {
        return STOP;
    }
    slot.cursor.node = window.get(fact!(DentryParent));
    // A dentry that is its own parent has a name but no folder, as a memfd does.
    if slot.cursor.node == dentry { slot.cursor.finish() } else { CONTINUE }
}

extern "C" fn cgroup_step<const SIZE: usize>(_: u64, slot: &mut &mut Slot<SIZE>) -> i64 {
    let slot = &mut **slot;
    let Some(node) = Untyped::new(slot.cursor.node) else { return STOP };
    slot.cursor.node = node.get(fact!(NodeParent));
    if slot.cursor.node == 0 {
        return slot.cursor.finish();
    }
    let name: u64 = node.get(fact!(NodeName));
    let Some(place) = slot.name_place() else { return STOP };
    // SAFETY: `name_place` left room for the longest name and its terminator.
    let read = unsafe { bpf_probe_read_kernel_str(place.cast(), MAX_NAME as u32 + 1, name as _) };
    if read > 0 && slot.accept_name(place, read as usize - 1) { CONTINUE } else { STOP }
}
