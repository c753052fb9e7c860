//! Holds tasks to their policies. A hook spells out what is being done, `selection` finds the
//! task's policies, `judge` runs their automata, and `report` tells the agent afterwards.
//!
//! A verdict needs nothing but the stack: no scratch slot, no room in the ring, and no agent.
//! The larger steps are global functions, which the verifier checks once in a program, and to which
//! the inquiry is memory of unknown content.

mod hooks;
mod judge;
mod report;
mod runtime;
mod selection;
mod table;

use agent_common::automaton::{Found, Step, Verdict};
use agent_common::questions::{Key, Question};
use agent_common::selection::MAX_PER_WORKLOAD;

use self::selection::Selection;
use crate::call::Call;
use crate::kernel::{Ptr, as_number, opaque};
use crate::settings;
use crate::task::Task;
use crate::walk::Location;

/// What a hook's logic returns if a policy has objected: whether it denies.
pub type Objection = Option<bool>;

/// A [`Location`] as plain numbers. All zero for one that the hook can't know.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Place {
    mount: u64,
    dentry: u64,
}

impl Place {
    const UNKNOWN: Self = Self { mount: 0, dentry: 0 };

    #[inline(always)]
    fn of<const TYPED: bool>(location: Location<TYPED>) -> Self {
        Self { mount: location.mount, dentry: as_number(location.dentry.address()) }
    }

    #[inline(always)]
    fn location(self) -> Option<Location<false>> {
        Some(Location { mount: self.mount, dentry: Ptr::new(self.dentry)? })
    }
}

/// Up to eight questions, a byte each. A policy's gravest answer counts.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Asks(u64);

impl Asks {
    const NONE: Self = Self(0);
    const PRESENT: u64 = 0x40;
    /// The question takes the old path first.
    const OLD_FIRST: u64 = 0x80;
    const QUESTION: u64 = 0x3f;

    #[inline(always)]
    fn push(self, question: Question, flags: u64, is_asked: bool) -> Self {
        let is_asked = settings::enforcement(|it| &it.asked) & question.bit() != 0 && is_asked;
        if is_asked { Self(self.0 << 8 | Self::PRESENT | flags | question as u64) } else { self }
    }

    #[inline(always)]
    fn one(question: Question) -> Self {
        Self::NONE.and(question, true)
    }

    /// The last one added is asked first, and wins a tie.
    #[inline(always)]
    fn and(self, question: Question, is_asked: bool) -> Self {
        self.push(question, 0, is_asked)
    }

    #[inline(always)]
    fn and_of_old(self, question: Question, is_asked: bool) -> Self {
        self.push(question, Self::OLD_FIRST, is_asked)
    }
}

/// Bits of [`Inquiry::flags`].
mod flag {
    /// The kernel only probes, so a denial is no news.
    pub const IS_QUIET: u32 = 1;
    /// A runtime's set-up is judged like anything else.
    pub const IS_STRICT: u32 = 1 << 1;
    /// The path is of a program that is about to run.
    pub const IS_EXEC: u32 = 1 << 2;
    /// It came through a kprobe, which can't deny.
    pub const IS_POWERLESS: u32 = 1 << 3;
}

#[repr(C)]
pub struct Inquiry {
    selection: Selection,
    // What is being done. The hook writes what its questions read.
    key: Key,
    text: u64,
    path: Place,
    old_path: Place,
    asks: Asks,
    text_limit: u32,
    target_pid: u32,
    flags: u32,
    hook: u32,
    /// In the selection.
    position: u16,
    /// Of all policies so far.
    answer: u16,
    // The policy at hand, and its answer.
    policy: u32,
    verdict: Verdict,
    answered: u16,
    was_unresolved: u16,
    /// The set of questions that its allow-list lacks.
    unlisted: u64,
    // Where the automata are.
    asks_left: u64,
    found: Found,
    state: Step,
    progress: u32,
    name_offset: u32,
    mount: u64,
    dentry: u64,
}

impl Inquiry {
    /// For the current task, unless no policy selects it.
    #[inline(always)]
    fn open<const TYPED: bool>(call: Call<TYPED>, describe: impl FnOnce(&mut Self) -> Option<Asks>) -> Objection {
        Self::of(call, Task::current()?, describe)
    }

    /// Holds what `describe` writes against the policies of `task`.
    #[inline(always)]
    fn of<const TYPED: bool>(
        call: Call<TYPED>,
        task: Task,
        describe: impl FnOnce(&mut Self) -> Option<Asks>,
    ) -> Objection {
        let mut inquiry = core::mem::MaybeUninit::<Self>::uninit();
        // Zeroing would become a loop over bytes.
        macro_rules! zero {
            ($($word:literal)*) => {$(
                if $word < size_of::<Self>() / 8 {
                    // SAFETY: the word lies within the inquiry.
                    unsafe { inquiry.as_mut_ptr().cast::<u64>().add($word).write_volatile(0) };
                }
            )*};
        }
        const { assert!(size_of::<Self>() <= 26 * 8) };
        zero!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25);
        // SAFETY: it is all integers, and they have been written.
        let inquiry = unsafe { inquiry.assume_init_mut() };
        inquiry.selection.find(task);
        if inquiry.selection.is_empty() {
            return None;
        }
        inquiry.hook = call.hook as u32;
        inquiry.flags = if TYPED { 0 } else { flag::IS_POWERLESS };
        inquiry.asks = describe(inquiry).filter(|asks| asks.0 != 0)?;
        match hold_to_policies(inquiry) {
            SILENT => None,
            answer => Some(answer == DENIED),
        }
    }

    /// Sets a terminated text of at most `limit` bytes.
    #[inline(always)]
    fn set_text(&mut self, address: u64, limit: u32) {
        (self.text, self.text_limit) = (as_number(address), limit);
    }
}

/// The first argument of a global function. The verifier knows no references, and wants the check.
#[inline(always)]
fn argument<T>(pointer: *mut T) -> Option<&'static mut T> {
    // SAFETY: the verifier checks that each caller passes that much memory, which outlasts the call.
    unsafe { pointer.as_mut() }
}

const SILENT: u32 = 0;
const AUDITED: u32 = 1;
const DENIED: u32 = 2;

/// Every policy that objects gets its own report.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn hold_to_policies(inquiry: *mut Inquiry) -> u32 {
        let Some(inquiry) = argument(inquiry) else { return SILENT };
    // Twice round, if a runtime's set-up turns out to be under other policies.
    for _ in 0..opaque(2 * MAX_PER_WORKLOAD) {
        inquiry.policy = inquiry.selection.policy(inquiry.position.into()).into();
        if inquiry.policy == 0 {
            break;
        }
        inquiry.position += 1;
        if judge::judge(inquiry) != 0 && runtime::pass_set_up(inquiry) == 0 {
            inquiry.answer |= report::uphold(inquiry) as u16;
        }
    }
    u32::from(inquiry.answer).min(DENIED)
}
