//! Feeds an automaton the names of a path, from the leaf up, straight from the dentries.

use agent_common::automaton::{Found, Step};

use crate::bpf::settings::{fact, field};
use crate::bpf::verifier::as_number;
use crate::enforce::table::Table;
use crate::kernel::location::Location;
use crate::kernel::ptr::{FIRST_ERROR, Members, Untyped, Window, can_cast, cast};
use crate::kernel::task::Task;

/// The copy through which kernels that can't cast are read. One serves all reads, to save stack.
type Scratch = Window<5>;

/// Runs `read` on the members of the struct at `address`.
macro_rules! with_members {
    ($address:expr, $type:ident from $first:ident in $scratch:ident, |$members:ident| $read:expr) => {
        if can_cast() {
            let $members = &cast($address, fact!($type));
            $read
        } else {
            *$scratch = Scratch::starting_at(fact!($first));
            $scratch.fill($address);
            let $members = &*$scratch;
            $read
        }
    };
}

/// A [`Location`] as plain numbers. All zero for one that the hook can't know.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RawLocation {
    pub mount: u64,
    pub dentry: u64,
}

impl RawLocation {
    pub const UNKNOWN: Self = Self { mount: 0, dentry: 0 };

    #[inline(always)]
    pub fn of<const TYPED: bool>(location: Location<TYPED>) -> Self {
        Self { mount: location.mount, dentry: as_number(location.dentry.address()) }
    }
}

/// How far an automaton has come.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Progress {
    Reading = 0,
    Done,
    AtTop,
    Unresolved,
}

/// An automaton's state, and the position in the path that it reads.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PathCursor {
    /// The address of a `struct mount`.
    mount: u64,
    dentry: u64,
    pub state: Step,
    /// The offset in a name that takes several steps.
    name_offset: u32,
}

impl PathCursor {
    #[inline(always)]
    pub fn new(state: Step, RawLocation { mount, dentry }: RawLocation) -> Self {
        Self { mount: mount.wrapping_sub(fact!(MountVfs) as u64), dentry, state, name_offset: 0 }
    }

    /// Takes one step: up to the parent mount, or through up to eight bytes of a name.
    #[inline(always)]
    pub fn advance(&mut self, table: Table, found: &mut Found) -> Progress {
        let scratch = &mut Scratch::starting_at(0);
        if self.dentry == root_of(self.mount, scratch) {
            let (parent, point): (u64, u64) = with_members!(self.mount, MountStruct from MountParent in scratch,
                |it| (it.member(field!(MountParent)), it.member(field!(MountPoint))));
            if parent == self.mount {
                return Progress::AtTop;
            }
            (self.mount, self.dentry) = (parent, point);
            return Progress::Reading;
        }
        let (parent, word) = parent_and_name(self.dentry, self.name_offset.into(), scratch);
        self.state = read_word(table, self.state, word);
        if !self.state.ends_name() {
            self.name_offset += 8;
            return Progress::Reading;
        }
        self.name_offset = 0;
        if self.state.finds() && found.note(table.state(self.state)) {
            return Progress::Done;
        }
        // A memfd, or a file that has been moved out from under its mount.
        if parent == self.dentry {
            return Progress::AtTop;
        }
        self.dentry = parent;
        Progress::Reading
    }

    /// Once at the top, whether the whole path was seen: the top is the root of a namespace, or a
    /// kernel-internal mount such as that of memfds. A detached mount hides what lay above it.
    #[inline(always)]
    pub fn is_whole(&self, task: Task) -> bool {
        initial_root(task) == self.dentry
            || Untyped::new(self.mount)
                .is_some_and(|it| it.get::<u64>(field!(MountOwner)) >= FIRST_ERROR)
    }
}

#[inline(always)]
fn root_of(mount: u64, scratch: &mut Scratch) -> u64 {
    with_members!(mount, MountStruct from MountRoot in scratch, |it| it.member(field!(MountRoot)))
}

/// A dentry's parent, and eight bytes of its name. A name is terminated, and aligned.
#[inline(always)]
fn parent_and_name(dentry: u64, offset: u64, scratch: &mut Scratch) -> (u64, u64) {
    let (parent, name): (u64, u64) = with_members!(dentry, DentryStruct from DentryParent in scratch,
        |it| (it.member(field!(DentryParent)), it.member(field!(DentryName))));
    let place = name.wrapping_add(offset);
    let word = if can_cast() {
        cast(place, fact!(WordStruct)).get(0)
    } else if place == dentry.wrapping_add(fact!(DentryShortName) as u64) {
        scratch.member(field!(DentryShortName))
    } else {
        Untyped::new(place).map_or(0, Untyped::copied)
    };
    (parent, word)
}

/// Feeds an automaton eight bytes of a name. It stops where the rest of the name doesn't matter,
/// which is usually after a byte or two.
#[inline(always)]
pub fn read_word(table: Table, mut step: Step, word: u64) -> Step {
    macro_rules! bytes {
        ($($index:literal)*) => {$(
            step = Step::next(table.state(step), (word >> ($index * 8)) as u8);
            if step.ends_name() {
                return step;
            }
        )*};
    }
    bytes!(0 1 2 3 4 5 6 7);
    step
}

/// The address of the root dentry of the initial, empty mount that every namespace is built on.
#[inline(always)]
pub fn initial_root(task: Task) -> u64 {
    let find = || {
        let namespace = task.follow(field!(TaskNamespaces))?.follow(field!(MountNamespace))?;
        Some(as_number(namespace.follow(field!(NamespaceRootMount))?.get(field!(MountRoot))))
    };
    find().unwrap_or(0)
}
