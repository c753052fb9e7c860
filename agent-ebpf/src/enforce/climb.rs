//! Feeds an automaton the names of a path, from the leaf up, straight from the dentries.

use agent_common::automaton::{Found, Step};

use super::Place;
use super::table::Table;
use crate::kernel::{FIRST_ERROR, Members, Untyped, Window, as_number, can_cast, cast};
use crate::settings::fact;
use crate::task::Task;

/// For kernels that can't cast. There is one for all reads, to spare the stack.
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

/// How far an automaton has come.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Progress {
    Reading = 0,
    Done,
    AtTop,
    Unresolved,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Climb {
    /// The address of a `struct mount`.
    mount: u64,
    dentry: u64,
    pub state: Step,
    /// In the name, if it takes several steps.
    name_offset: u32,
}

impl Climb {
    #[inline(always)]
    pub fn new(state: Step, Place { mount, dentry }: Place) -> Self {
        Self { mount: mount.wrapping_sub(fact!(MountVfs) as u64), dentry, state, name_offset: 0 }
    }

    /// A step takes a mount, or up to eight bytes of a name.
    #[inline(always)]
    pub fn advance(&mut self, table: Table, found: &mut Found) -> Progress {
        let scratch = &mut Scratch::starting_at(0);
        if self.dentry == root_of(self.mount, scratch) {
            let (parent, point): (u64, u64) = with_members!(self.mount, MountStruct from MountParent in scratch,
                |it| (it.member(fact!(MountParent)), it.member(fact!(MountPoint))));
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

    /// At the top: whether that is the root of a namespace, or the kernel's own mount of something
    /// like a memfd. A detached mount hides what lay above it.
    #[inline(always)]
    pub fn is_whole(&self, task: Task) -> bool {
        first_folder(task) == self.dentry
            || Untyped::new(self.mount)
                .is_some_and(|it| it.get::<u64>(fact!(MountOwner)) >= FIRST_ERROR)
    }
}

#[inline(always)]
fn root_of(mount: u64, scratch: &mut Scratch) -> u64 {
    with_members!(mount, MountStruct from MountRoot in scratch, |it| it.member(fact!(MountRoot)))
}

/// A dentry's parent, and eight bytes of its name. A name is terminated, and aligned.
#[inline(always)]
fn parent_and_name(dentry: u64, offset: u64, scratch: &mut Scratch) -> (u64, u64) {
    let (parent, name): (u64, u64) = with_members!(dentry, DentryStruct from DentryParent in scratch,
        |it| (it.member(fact!(DentryParent)), it.member(fact!(DentryName))));
    let place = name.wrapping_add(offset);
    let word = if can_cast() {
        cast(place, fact!(WordStruct)).get(0)
    } else if place == dentry.wrapping_add(fact!(DentryShortName) as u64) {
        scratch.member(fact!(DentryShortName))
    } else {
        Untyped::new(place).map_or(0, Untyped::copied)
    };
    (parent, word)
}

/// Stops where the rest of the name doesn't matter, which is usually after a byte or two.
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

/// The address of the dentry that every mount namespace is built on.
#[inline(always)]
pub fn first_folder(task: Task) -> u64 {
    let find = || {
        let namespace = task.follow(fact!(TaskNamespaces))?.follow(fact!(MountNamespace))?;
        Some(as_number(namespace.follow(fact!(NamespaceRootMount))?.get(fact!(MountRoot))))
    };
    find().unwrap_or(0)
}
