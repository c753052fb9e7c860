//! Runs the path filter over a file's dentries. When in doubt it lets the file through.

use agent_common::path_filter::PathFilter;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

use crate::kernel::{Members, Ptr, Untyped, Window, as_number, opaque};
use crate::maps::element;
use crate::settings::fact;
use crate::walk::{Location, top_mount};

const MAX_TYPED_STEPS: usize = 24;
const MAX_UNTYPED_STEPS: usize = 40;

#[map]
static PATH_FILTER: Array<PathFilter> = Array::with_max_entries(1, 0);

/// Whether the `struct path` may match a pattern. `start` picks the patterns.
#[inline(always)]
pub fn may_match<const TYPED: bool>(
    path: Ptr<TYPED>,
    start: impl FnOnce(&PathFilter) -> u64,
) -> Option<bool> {
    let filter = element(&PATH_FILTER, 0)?;
    let mut state = start(filter);
    let location = Location::of_path(path)?;
    let mut dentry = location.dentry;
    if TYPED {
        let root = as_number(path.follow(fact!(PathMount))?.get(fact!(VfsRoot)));
        for _ in 0..opaque(MAX_TYPED_STEPS) {
            if as_number(dentry.address()) == root {
                if location.whole_mount() == top_mount() {
                    return Some(filter.accepts(state));
                }
                break;
            }
            state = filter.step(state, dentry.get(fact!(DentryNameLength)), || {
                dentry.get(fact!(DentryShortName))
            });
            if let Some(verdict) = filter.decided(state) {
                return Some(verdict);
            }
            dentry = dentry.follow(fact!(DentryParent))?;
        }
    }
    Some(climb(filter, state, as_number(dentry.address()), location.whole_mount()))
}

/// Goes on by helper calls, across mounts.
#[inline(never)]
fn climb(filter: &PathFilter, mut state: u64, mut dentry: u64, mut mount: u64) -> bool {
    let top = top_mount();
    let mut of_mount = Window::<3>::starting_at(fact!(MountParent));
    let mut of_dentry = Window::<2>::starting_at(fact!(DentryParent));
    of_mount.fill(mount);
    for _ in 0..opaque(MAX_UNTYPED_STEPS) {
        if dentry == of_mount.member(fact!(MountRoot)) {
            let parent = of_mount.member(fact!(MountParent));
            if mount == top || mount == parent {
                return filter.accepts(state);
            }
            (mount, dentry) = (parent, of_mount.member(fact!(MountPoint)));
            of_mount.fill(mount);
            continue;
        }
        of_dentry.fill(dentry);
        state = filter.step(state, of_dentry.member(fact!(DentryNameLength)), || {
            Untyped::new(dentry).map_or(0, |dentry| dentry.get(fact!(DentryShortName)))
        });
        if let Some(verdict) = filter.decided(state) {
            return verdict;
        }
        dentry = of_dentry.member(fact!(DentryParent));
    }
    true
}
