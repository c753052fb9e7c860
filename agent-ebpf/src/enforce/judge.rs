//! Runs one policy's automata over an inquiry.

use agent_common::automaton::{AT_END, Found, Step, Verdict, policy_flag};
use agent_common::questions::{Key, Question};
use zerocopy::IntoBytes;

use super::argument;
use super::table::Table;
use super::{Asks, Inquiry, Place, runtime};
use crate::kernel::{FIRST_ERROR, Members, Untyped, Window, as_number, can_cast, cast, opaque};
use crate::repeat::{CONTINUE, STOP, repeat};
use crate::settings::fact;
use crate::task::Task;
use crate::walk::Location;

/// Automata for all the questions of an inquiry. The compiler keeps below it.
const MAX_AUTOMATA: u32 = 1 << 16;
/// Calling back costs as much as a name, so each call takes several. The verifier follows each.
const STEPS_PER_ROUND: usize = 8;
/// With this many names and mounts behind it, a path counts as unresolved.
const MAX_ROUNDS: u32 = 8192;

/// Values of [`Inquiry::progress`].
const READING: u8 = 0;
const DONE: u8 = 1;
const AT_TOP: u8 = 2;
const UNRESOLVED: u8 = 3;

const fn questions_with(part: u8) -> u64 {
    let (mut set, mut index) = (0, 0);
    while index < Question::COUNT {
        let shape = Question::ALL[index].spec();
        let parts = [shape.has_key, shape.has_text, shape.paths > 0, shape.paths > 1];
        set |= (parts[part as usize] as u64) << index;
        index += 1;
    }
    set
}

const WITH_KEY: u64 = questions_with(0);
const WITH_TEXT: u64 = questions_with(1);
const WITH_PATH: u64 = questions_with(2);
const WITH_TWO_PATHS: u64 = questions_with(3);

pub const NO_MORE: u32 = 0;
pub const OBJECTS: u32 = 1;
const CONSENTS: u32 = 2;

/// Leaves the policy's verdict in the inquiry.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn judge_by_next_policy(inquiry: *mut Inquiry) -> u32 {
    let Some(mut inquiry) = argument(inquiry) else { return NO_MORE };
    inquiry.policy = inquiry.selection.policy(inquiry.position.into());
    if inquiry.policy == 0 {
        return NO_MORE;
    }
    inquiry.position += 1;
    inquiry.asks_left = inquiry.asks.0;
    (inquiry.verdict, inquiry.unlisted, inquiry.found.then) = (Verdict(0), 0, Step(0));
    repeat(MAX_AUTOMATA, run_next, &mut inquiry);
    if inquiry.verdict.0 != 0 {
        return if runtime::pass_set_up(inquiry) == 0 { OBJECTS } else { CONSENTS };
    }
    if inquiry.selection.policy(inquiry.position.into()) == 0 { NO_MORE } else { CONSENTS }
}

extern "C" fn run_next(_: u64, inquiry: &mut &mut Inquiry) -> i64 {
    let (inquiry, Some(table)) = (&mut **inquiry, Table::get()) else { return STOP };
    let entry = |inquiry: &Inquiry| {
        let question = opaque((inquiry.asks_left & Asks::QUESTION) as usize);
        table.header(inquiry.policy).entries.get(question)
    };
    if inquiry.found.then.is_nowhere() {
        let Some(entry) = entry(inquiry) else { return STOP };
        inquiry.found = Found { verdict: Verdict(0), is_listed: 0, then: entry.start };
    }
    let start = core::mem::take(&mut inquiry.found.then);
    inquiry.progress = READING;
    if !start.is_nowhere() {
        inquiry.arrive(table, start);
        run(inquiry);
    }
    let is_unresolved = inquiry.progress == UNRESOLVED;
    if is_unresolved {
        inquiry.found.then = Step(0);
    } else if !inquiry.found.then.is_nowhere() {
        return CONTINUE;
    }
    let Some(entry) = entry(inquiry) else { return STOP };
    let verdict = inquiry.found.conclude(entry, is_unresolved);
    if verdict.rule() == Verdict::UNLISTED {
        inquiry.unlisted |= (1u64 << (inquiry.asks_left & Asks::QUESTION)) as u32;
    }
    if verdict.0 > inquiry.verdict.0 {
        (inquiry.verdict, inquiry.answered) = (verdict, inquiry.asks_left as u8);
        inquiry.was_unresolved = is_unresolved.into();
    }
    inquiry.asks_left >>= 8;
    if inquiry.asks_left == 0 { STOP } else { CONTINUE }
}

/// Whether the automaton still reads, and its question is one of these.
#[inline(always)]
fn has(inquiry: &Inquiry, questions: u64) -> bool {
    inquiry.progress == READING && questions >> (inquiry.asks_left & Asks::QUESTION) & 1 != 0
}

/// Feeds an automaton the parts of its question, until it is done.
#[inline(always)]
fn run(inquiry: &mut Inquiry) {
    if has(inquiry, WITH_KEY | WITH_TEXT) {
        read_key_and_text(inquiry);
    }
    for (questions, is_second) in [(WITH_PATH, false), (WITH_TWO_PATHS, true)] {
        if has(inquiry, questions) {
            let is_old = (inquiry.asks_left & Asks::OLD_FIRST != 0) != is_second;
            let place = if is_old { inquiry.old_path } else { inquiry.path };
            read_path(inquiry, place.mount, place.dentry);
        }
    }
    if inquiry.progress == READING {
        let executable = Task::current().and_then(Task::executable).and_then(Location::of_file);
        let place = executable.map_or(Place::UNKNOWN, Place::of);
        read_path(inquiry, place.mount, place.dentry);
    }
}

impl Inquiry {
    #[inline(always)]
    fn arrive(&mut self, table: Table, step: Step) {
        self.state = step;
        if step.finds() && self.found.note(table.state(step)) {
            self.progress = DONE;
        }
    }

    #[inline(always)]
    fn read_symbol(&mut self, symbol: u8) -> i64 {
        let Some(table) = Table::get() else { return STOP };
        let step = Step::next(table.state(self.state), symbol);
        self.arrive(table, step);
        if step.ends_name() { STOP } else { CONTINUE }
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn read_key_and_text(inquiry: *mut Inquiry) -> u32 {
    let Some(mut inquiry) = argument(inquiry) else { return 0 };
    if has(inquiry, WITH_KEY) {
        repeat(Key::DIGITS + 1, read_key, &mut inquiry);
    }
    if has(inquiry, WITH_TEXT) {
        repeat(u32::from(inquiry.text_limit) + 1, read_text, &mut inquiry);
    }
    0
}

extern "C" fn read_key(position: u64, inquiry: &mut &mut Inquiry) -> i64 {
    let byte = inquiry.key.as_bytes().get(opaque(position as usize / 2)).copied();
    inquiry.read_symbol(byte.map_or(0, |byte| Key::symbol_in(byte, position)))
}

extern "C" fn read_text(position: u64, inquiry: &mut &mut Inquiry) -> i64 {
    let text = Untyped::new(inquiry.text).filter(|_| position < inquiry.text_limit.into());
    inquiry.read_symbol(text.map_or(0, |text| text.get(position as usize)))
}

/// Reads names up to the root, unless the automaton is done before.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn read_path(inquiry: *mut Inquiry, mount: u64, dentry: u64) -> u32 {
    let Some(mut inquiry) = argument(inquiry) else { return 0 };
    (inquiry.mount, inquiry.dentry) = (mount.wrapping_sub(fact!(MountVfs) as u64), dentry);
    inquiry.name_offset = 0;
    if dentry != 0 {
        repeat(MAX_ROUNDS, climb, &mut inquiry);
    }
    if inquiry.progress == DONE {
        return 0;
    }
    let is_whole = inquiry.progress == AT_TOP && is_root(inquiry).unwrap_or(false);
    inquiry.progress = UNRESOLVED;
    if is_whole && let Some(table) = Table::get() {
        inquiry.progress = READING;
        inquiry.arrive(table, Step(table.state(inquiry.state)[AT_END]));
    }
    0
}

/// Whether the climb has ended at the root of a namespace. A detached mount hides what lay above it.
#[inline(always)]
fn is_root(inquiry: &Inquiry) -> Option<bool> {
    let task = Task::current()?;
    // Every namespace is built on the same first folder.
    let namespace = task.follow(fact!(TaskNamespaces))?.follow(fact!(MountNamespace))?;
    let first = namespace.follow(fact!(NamespaceRootMount))?.get(fact!(MountRoot));
    if inquiry.dentry == as_number(first) {
        return Some(true);
    }
    // A memfd has nothing above its name.
    let is_internal = Untyped::new(inquiry.mount)?.get::<u64>(fact!(MountOwner)) >= FIRST_ERROR;
    // The host's own tools work on detached mounts, and root could as well bind one anywhere.
    let is_host_wide = Table::get()?.header(inquiry.policy).flags & policy_flag::IS_HOST_WIDE != 0;
    Some(is_internal || (is_host_wide && task.credentials()?.get::<u32>(fact!(CredEuid)) == 0))
}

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
fn read_word(table: Table, mut step: Step, word: u64) -> Step {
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

extern "C" fn climb(_: u64, inquiry: &mut &mut Inquiry) -> i64 {
    let (inquiry, Some(table)) = (&mut **inquiry, Table::get()) else { return STOP };
    let (mut step, mut dentry) = (inquiry.state, inquiry.dentry);
    let scratch = &mut Scratch::starting_at(0);
    let mut root = root_of(inquiry.mount, scratch);
    for _ in 0..opaque(if can_cast() { STEPS_PER_ROUND } else { 1 }) {
        if dentry == root {
            let mount = inquiry.mount;
            let (parent, point): (u64, u64) = with_members!(mount, MountStruct from MountParent in scratch,
                |it| (it.member(fact!(MountParent)), it.member(fact!(MountPoint))));
            if parent == mount {
                inquiry.progress = AT_TOP;
                break;
            }
            (inquiry.mount, dentry, root) = (parent, point, root_of(parent, scratch));
            continue;
        }
        let (parent, word) = parent_and_name(dentry, inquiry.name_offset.into(), scratch);
        step = read_word(table, step, word);
        if !step.ends_name() {
            inquiry.name_offset += 8;
            continue;
        }
        inquiry.name_offset = 0;
        if step.finds() && inquiry.found.note(table.state(step)) {
            inquiry.progress = DONE;
            break;
        }
        // A memfd, or a file that has been moved out from under its mount.
        if parent == dentry {
            inquiry.progress = AT_TOP;
            break;
        }
        dentry = parent;
    }
    (inquiry.state, inquiry.dentry) = (step, dentry);
    if inquiry.progress == READING { CONTINUE } else { STOP }
}
