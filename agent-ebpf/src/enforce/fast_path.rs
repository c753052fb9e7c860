//! The fast path for the usual open. It runs the same automaton as the full check, at about half
//! the cost.
//!
//! It runs in registers and plain loops. It never denies: whatever is unusual, or violates the
//! policy, it leaves to the full check.

use core::ops::ControlFlow::{self, Break, Continue};

use agent_common::automaton::{AT_END, FINDING, Finding, Step, THEN};
use agent_common::path_filter::SHORT_NAME;

use crate::bpf::settings::{fact, field};
use crate::bpf::verifier::{as_number, opaque};
use crate::enforce::path_cursor::{initial_root, read_word};
use crate::enforce::table::Table;
use crate::kernel::location::Location;
use crate::kernel::ptr::{FIRST_ERROR, Members, Typed, Window, can_cast, cast};
use crate::kernel::task::Task;

/// The most names and mounts that it takes. The verifier follows each step.
const MAX_STEPS: usize = 16;

/// Breaks with whether the open is surely allowed.
type Reading<T = ()> = ControlFlow<bool, T>;

/// Whether the policy is sure to allow that access to a `struct path`.
#[inline(always)]
pub fn surely_allows(policy: u16, access: u64, path: Typed, task: Task) -> bool {
    if !can_cast() {
        return climb_without_casts(policy, access, path, task);
    }
    Location::of_path(path).is_some_and(|location| {
        climb_by_casts(policy, access, location.whole_mount(), location.dentry.address(), task)
    })
}

/// Takes the addresses of a `struct mount` and a dentry.
#[inline(never)]
fn climb_by_casts(policy: u16, access: u64, mount: u64, dentry: u64, task: Task) -> bool {
    answer(
        #[inline(always)]
        || {
            let mut reader = Reader::start(policy, access)?;
            let mut mount = cast(mount, fact!(MountStruct));
            let mut dentry = cast(dentry, fact!(DentryStruct));
            let mut root = mount.follow_untrusted(field!(MountRoot));
            let mut steps = Steps::new();
            loop {
                steps.take()?;
                if dentry.address() != root.address() {
                    reader.read_name(&dentry)?;
                    dentry = dentry.follow_untrusted(field!(DentryParent));
                    continue;
                }
                let parent = mount.follow_untrusted(field!(MountParent));
                if parent.address() == mount.address() {
                    if initial_root(task) == as_number(root.address()) {
                        return reader.read_end();
                    }
                    // This may be the file that overlayfs opens beneath another, which no policy
                    // restricts.
                    return Break(mount.get::<u64>(field!(MountOwner)) >= FIRST_ERROR);
                }
                dentry = mount.follow_untrusted(field!(MountPoint));
                (mount, root) = (parent, parent.follow_untrusted(field!(MountRoot)));
            }
        },
    )
}

/// The first mount's names take plain loads. From there on, each name and mount takes a helper call.
#[inline(never)]
fn climb_without_casts(policy: u16, access: u64, path: Typed, task: Task) -> bool {
    answer(
        #[inline(always)]
        || {
            let mut reader = Reader::start(policy, access)?;
            let location = known(Location::of_path(path))?;
            let root = as_number(known(path.follow(field!(PathMount)))?.get(field!(VfsRoot)));
            let (mut dentry, mut steps) = (location.dentry, Steps::new());
            while as_number(dentry.address()) != root {
                steps.take()?;
                reader.read_name(&dentry)?;
                dentry = known(dentry.follow(field!(DentryParent)))?;
            }

            let (mut mount, mut dentry, mut steps) = (location.whole_mount(), root, Steps::new());
            let mut of_mount = Window::<3>::starting_at(fact!(MountParent));
            let mut of_dentry = Window::<6>::starting_at(fact!(DentryParent));
            of_mount.fill(mount);
            loop {
                steps.take()?;
                if dentry != of_mount.member(field!(MountRoot)) {
                    of_dentry.fill(dentry);
                    reader.read_name(&of_dentry)?;
                    dentry = of_dentry.member(field!(DentryParent));
                    continue;
                }
                let parent = of_mount.member(field!(MountParent));
                if parent == mount {
                    return if initial_root(task) == dentry {
                        reader.read_end()
                    } else {
                        Break(false)
                    };
                }
                (mount, dentry) = (parent, of_mount.member(field!(MountPoint)));
                of_mount.fill(mount);
            }
        },
    )
}

#[inline(always)]
fn answer(read: impl FnOnce() -> Reading) -> bool {
    read() == Break(true)
}

#[inline(always)]
fn known<T>(value: Option<T>) -> Reading<T> {
    value.map_or(Break(false), Continue)
}

/// The steps that are left.
struct Steps(usize);

impl Steps {
    #[inline(always)]
    fn new() -> Self {
        Self(opaque(MAX_STEPS))
    }

    #[inline(always)]
    fn take(&mut self) -> Reading {
        if self.0 == 0 {
            return Break(false);
        }
        // Without `opaque` the compiler may negate the count, and the verifier loses track of it.
        self.0 = opaque(self.0 - 1);
        Continue(())
    }
}

/// One policy's automaton for one kind of access.
struct Reader {
    table: Table,
    step: Step,
    needs_listing: bool,
}

impl Reader {
    #[inline(always)]
    fn start(policy: u16, access: u64) -> Reading<Self> {
        let table = known(Table::get())?;
        let entry = known(table.header(policy).entries.get(opaque(access as usize)))?;
        let (step, needs_listing) = (entry.start, entry.unlisted.0 != 0);
        if step.is_nowhere() || step.finds() {
            return Break(step.is_nowhere() && !needs_listing);
        }
        Continue(Self { table, step, needs_listing })
    }

    #[inline(always)]
    fn read_name(&mut self, dentry: &impl Members) -> Reading {
        if dentry.member::<u32>(field!(DentryNameLength)) > SHORT_NAME {
            return Break(false);
        }
        self.step = read_word(self.table, self.step, dentry.member(field!(DentryShortName)));
        if !self.step.ends_name() {
            self.step = read_word(self.table, self.step, dentry.member(fact!(DentryShortName) + 8));
            if !self.step.ends_name() {
                return Break(false);
            }
        }
        self.settle()
    }

    /// Feeds the automaton the end of the path, at the root of the namespace.
    #[inline(always)]
    fn read_end(&mut self) -> Reading {
        self.step = Step(self.table.state(self.step)[AT_END]);
        self.settle()
    }

    #[inline(always)]
    fn settle(&mut self) -> Reading {
        if !self.step.finds() {
            return Continue(());
        }
        let state = self.table.state(self.step);
        let finding = Finding(state[FINDING]);
        if finding.verdict().0 != 0 || !Step(state[THEN]).is_nowhere() {
            return Break(false);
        }
        self.needs_listing &= !finding.is_listed();
        if finding.is_last() { Break(!self.needs_listing) } else { Continue(()) }
    }
}
