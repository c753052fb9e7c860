//! Runs one policy's automata over an inquiry.

use agent_common::automaton::{AT_END, Found, Step, Verdict, policy_flag};
use agent_common::questions::{Key, Question};
use zerocopy::IntoBytes;

use super::argument;
use super::climb::{Climb, Progress};
use super::table::Table;
use super::{Asks, Inquiry, Place, runtime};
use crate::kernel::{Untyped, opaque};
use crate::repeat::{CONTINUE, STOP, repeat};
use crate::task::Task;
use crate::walk::Location;

/// Automata for all the questions of an inquiry. The compiler keeps below it.
const MAX_AUTOMATA: u32 = 1 << 16;
/// With this many names and mounts behind it, a path counts as unresolved.
const MAX_ROUNDS: u32 = 1 << 16;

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
    inquiry.progress = Progress::Reading;
    if !start.is_nowhere() {
        inquiry.arrive(table, start);
        run(inquiry);
    }
    let is_unresolved = inquiry.progress == Progress::Unresolved;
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
    inquiry.progress == Progress::Reading
        && questions >> (inquiry.asks_left & Asks::QUESTION) & 1 != 0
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
    if inquiry.progress == Progress::Reading {
        let executable = Task::current().and_then(Task::executable).and_then(Location::of_file);
        let place = executable.map_or(Place::UNKNOWN, Place::of);
        read_path(inquiry, place.mount, place.dentry);
    }
}

impl Inquiry {
    #[inline(always)]
    fn arrive(&mut self, table: Table, step: Step) {
        self.climb.state = step;
        if step.finds() && self.found.note(table.state(step)) {
            self.progress = Progress::Done;
        }
    }

    #[inline(always)]
    fn read_symbol(&mut self, symbol: u8) -> i64 {
        let Some(table) = Table::get() else { return STOP };
        let step = Step::next(table.state(self.climb.state), symbol);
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
    inquiry.climb = Climb::new(inquiry.climb.state, Place { mount, dentry });
    if dentry != 0 {
        repeat(MAX_ROUNDS, climb, &mut inquiry);
    }
    if inquiry.progress == Progress::Done {
        return 0;
    }
    let is_at_top = inquiry.progress == Progress::AtTop;
    inquiry.progress = Progress::Unresolved;
    let Some((table, task)) = Table::get().zip(Task::current()).filter(|_| is_at_top) else {
        return 0;
    };
    // The host's own tools work on detached mounts, and root could as well bind one anywhere.
    let is_trusted =
        || table.header(inquiry.policy).flags & policy_flag::IS_HOST_WIDE != 0 && task.is_root();
    if inquiry.climb.is_whole(task) || is_trusted() {
        inquiry.progress = Progress::Reading;
        inquiry.arrive(table, Step(table.state(inquiry.climb.state)[AT_END]));
    }
    0
}

extern "C" fn climb(_: u64, inquiry: &mut &mut Inquiry) -> i64 {
    let Some(table) = Table::get() else { return STOP };
    inquiry.progress = inquiry.climb.advance(table, &mut inquiry.found);
    if inquiry.progress == Progress::Reading { CONTINUE } else { STOP }
}
