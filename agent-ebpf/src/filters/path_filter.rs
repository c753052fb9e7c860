//! Runs the [`PathFilter`] over a file's dentries. When in doubt it lets the file through, because
//! the agent checks the whole path again.

use agent_common::path_filter::PathFilter;

use crate::bpf::atomic::load;
use crate::bpf::settings::{fact, field};
use crate::bpf::verifier::{as_number, opaque};
use crate::kernel::location::Location;
use crate::kernel::mount::top_mount;
use crate::kernel::ptr::{Members, Ptr, Window, can_cast, cast};
use crate::maps::global::Global;

const MAX_FIRST_MOUNT_STEPS: usize = 24;
/// The most names and mounts that a walk takes, before it lets the file through.
const MAX_STEPS: usize = 40;

#[unsafe(no_mangle)]
#[unsafe(link_section = ".bss.PATH_FILTER")]
static PATH_FILTER: Global<PathFilter> = Global::zeroed();

/// Whether the `struct path` may match a pattern. `start` picks the patterns.
#[inline(always)]
pub fn may_match<const TYPED: bool>(
    path: Ptr<TYPED>,
    start: impl FnOnce(&PathFilter) -> u64,
) -> Option<bool> {
    may_match_on(path, Location::of_path(path)?, start)
}

/// Like [`may_match`], with the walk inlined, for the test that every open runs.
#[inline(always)]
pub fn may_match_inline<const TYPED: bool>(
    path: Ptr<TYPED>,
    start: impl FnOnce(&PathFilter) -> u64,
) -> Option<bool> {
    if !can_cast() {
        return may_match(path, start);
    }
    let location = Location::of_path(path)?;
    let state = start(PATH_FILTER.get());
    Some(climb(state, location.dentry.address(), location.whole_mount()) != 0)
}

/// Whether every unlink is reported, so that none needs the walk.
#[inline(always)]
pub fn watches_all_removals() -> bool {
    let filter = PATH_FILTER.get();
    filter.removals & filter.certain != 0
}

/// Like [`may_match`], for a location on the mount of the `struct path`.
#[inline(always)]
pub fn may_match_on<const TYPED: bool>(
    path: Ptr<TYPED>,
    location: Location<TYPED>,
    start: impl FnOnce(&PathFilter) -> u64,
) -> Option<bool> {
    let filter = &*PATH_FILTER.get();
    let mut state = start(filter);
    let (mount, mut dentry) = (location.whole_mount(), location.dentry);
    if can_cast() {
        return Some(climb_typed(state, as_number(dentry.address()), mount) != 0);
    }
    if TYPED {
        let root = as_number(path.follow(field!(PathMount))?.get(field!(VfsRoot)));
        for _ in 0..opaque(MAX_FIRST_MOUNT_STEPS) {
            if as_number(dentry.address()) == root {
                break;
            }
            state = step(filter, state, &dentry);
            if let Some(verdict) = filter.decided(state) {
                return Some(verdict);
            }
            dentry = dentry.follow(field!(DentryParent))?;
        }
        let top = top_mount();
        if mount == top && as_number(dentry.address()) == root {
            return Some(filter.accepts(state));
        }
        return Some(climb_untyped(filter, state, as_number(dentry.address()), mount, top));
    }
    Some(climb_untyped(filter, state, dentry.address(), mount, top_mount()))
}

#[inline(always)]
fn step(filter: &PathFilter, state: u64, dentry: &impl Members) -> u64 {
    filter.step(state, dentry.member(field!(DentryNameLength)), || {
        dentry.member(field!(DentryShortName))
    })
}

/// [`climb`], as a global function, which is verified once. Twice in one program is too much for
/// Linux 6.18.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn climb_typed(state: u64, dentry: u64, mount: u64) -> u64 {
    // Linux 6.1 verifies it even though nothing calls it there.
    if can_cast() { climb(state, dentry, mount) } else { state }
}

/// Walks up to the root by plain loads. It is tuned for names that match nothing: the state after
/// any number of those is the same, `resting`. Returns zero if the path is ruled out.
#[inline(always)]
fn climb(mut state: u64, dentry: u64, mount: u64) -> u64 {
    let filter = &*PATH_FILTER.get();
    let mut mount = cast(mount, fact!(MountStruct));
    let mut dentry = cast(dentry, fact!(DentryStruct));
    let mut root = mount.follow_untrusted(field!(MountRoot));
    let mut resting = filter.advance(state, 0);
    let mut steps_left = opaque(MAX_STEPS);
    loop {
        if dentry.address() == root.address() {
            let parent = mount.follow_untrusted(field!(MountParent));
            if parent.address() == mount.address() {
                return state & filter.ends;
            }
            dentry = mount.follow_untrusted(field!(MountPoint));
            (mount, root) = (parent, parent.follow_untrusted(field!(MountRoot)));
        } else {
            let matched = filter.matched(state, dentry.get(field!(DentryNameLength)), || {
                dentry.get(field!(DentryShortName))
            });
            if matched == 0 {
                state = resting;
            } else {
                state = filter.advance(state, matched);
                if state & load(&filter.certain) != 0 {
                    return state;
                }
                resting = filter.advance(state, 0);
            }
            state = opaque(state as usize) as u64;
            if state == 0 {
                return state;
            }
            dentry = dentry.follow_untrusted(field!(DentryParent));
        }
        // Without `opaque` the compiler may negate the count, and the verifier loses track of it.
        steps_left = opaque(steps_left - 1);
        if steps_left == 0 {
            return state;
        }
    }
}

/// Walks up to the mount `top`, with one helper call for each name and each mount.
#[inline(never)]
fn climb_untyped(
    filter: &PathFilter,
    mut state: u64,
    mut dentry: u64,
    mut mount: u64,
    top: u64,
) -> bool {
    let mut of_mount = Window::<3>::starting_at(fact!(MountParent));
    let mut of_dentry = Window::<5>::starting_at(fact!(DentryParent));
    of_mount.fill(mount);
    for _ in 0..opaque(MAX_STEPS) {
        if dentry == of_mount.member(field!(MountRoot)) {
            let parent = of_mount.member(field!(MountParent));
            if mount == top || mount == parent {
                return filter.accepts(state);
            }
            (mount, dentry) = (parent, of_mount.member(field!(MountPoint)));
            of_mount.fill(mount);
            continue;
        }
        of_dentry.fill(dentry);
        state = step(filter, state, &of_dentry);
        if let Some(verdict) = filter.decided(state) {
            return verdict;
        }
        dentry = of_dentry.member(field!(DentryParent));
    }
    true
}
