//! Checks an [`AccessRequest`] against every policy of its task. Hooks enter here.
//!
//! A verdict needs nothing but the stack: no scratch slot, no room in the ring, and no agent. The
//! larger steps are global functions, which the verifier checks once in a program, and to which the
//! request is memory of unknown content.

use agent_common::access::AccessKind;
use agent_common::hooks::Hook;
use agent_common::selection::MAX_PER_WORKLOAD;

use crate::bpf::verifier::{as_number, opaque};
use crate::enforce::request::{
    ALLOWED, AUDITED, AccessRequest, Accesses, DENIED, is_restricted, tag,
};
use crate::enforce::selection::Search;
use crate::enforce::{evaluate, report};
use crate::entry::call::Call;
use crate::gate::cache::is_trusted;
use crate::kernel::image;
use crate::kernel::ptr::Ptr;
use crate::kernel::task::Task;

/// What an enforcing hook's logic returns: `None` if no policy is violated, and else whether one
/// denies the call.
pub type Decision = Option<bool>;

/// From [`ALLOWED`], or any of [`AUDITED`] and [`DENIED`] or-ed together.
#[inline(always)]
pub fn decision(answer: u32) -> Decision {
    (answer != ALLOWED).then_some(answer & DENIED != 0)
}

impl AccessRequest {
    /// Checks what `describe` writes against the policies of the current task, if it has any.
    #[inline(always)]
    pub fn check<const TYPED: bool>(
        call: Call<TYPED>,
        describe: impl FnOnce(&mut Self) -> Option<Accesses>,
    ) -> Decision {
        Self::check_task::<TYPED>(call.hook, Task::current()?, describe)
    }

    /// Like [`Self::check`], for any task.
    #[inline(always)]
    pub fn check_task<const TYPED: bool>(
        hook: Hook,
        task: Task,
        describe: impl FnOnce(&mut Self) -> Option<Accesses>,
    ) -> Decision {
        Self::check_tagged(tag::<TYPED>(hook), task, describe)
    }

    /// Like [`Self::check`], as the body of a global function, for a hook that checks in a loop.
    /// The results can be or-ed, and given to [`decision`].
    #[inline(always)]
    pub fn check_in_loop(tag: u32, describe: impl FnOnce(&mut Self) -> Option<Accesses>) -> u32 {
        match Task::current().and_then(|task| Self::check_tagged(tag, task, describe)) {
            Some(true) => DENIED,
            Some(false) => AUDITED,
            None => ALLOWED,
        }
    }

    #[inline(always)]
    fn check_tagged(
        tag: u32,
        task: Task,
        describe: impl FnOnce(&mut Self) -> Option<Accesses>,
    ) -> Decision {
        let mut request = core::mem::MaybeUninit::<Self>::uninit();
        const { assert!(size_of::<Search>() <= size_of::<Self>() && size_of::<Self>() == 21 * 8) };
        // The search borrows the request's room, and leaves the selection at its start.
        // SAFETY: it fits, as checked above.
        let selection = unsafe { Search::run_at(request.as_mut_ptr().cast(), task) };
        if selection.is_empty() {
            return None;
        }
        // SAFETY: the selection has been written.
        let request = unsafe { Self::blank(request.as_mut_ptr(), tag) };
        request.accesses = describe(request).filter(|accesses| accesses.0 != 0)?;
        request.check_policies()
    }

    /// Evaluates each policy in turn. Every violated one gets its own report.
    #[inline(always)]
    fn check_policies(&mut self) -> Decision {
        let mut answer = ALLOWED;
        // Twice the limit, since a runtime's set-up starts again with the runtime's own policies.
        for _ in 0..opaque(2 * MAX_PER_WORKLOAD) {
            match evaluate::judge_by_next_policy(self) {
                evaluate::VIOLATED => answer |= report::uphold(self),
                evaluate::NO_MORE => break,
                _ => {}
            }
        }
        decision(answer)
    }

    /// The accesses of running that file: as unsigned code unless it has a trusted signature, and as
    /// drift unless it is in the container's image.
    #[inline(always)]
    pub fn accesses_of_code<const TYPED: bool>(&mut self, file: Ptr<TYPED>) -> Accesses {
        let file = as_number(file.address());
        let is_unsigned =
            is_restricted(AccessKind::Unsigned) && is_trusted(&raw mut self.key, file) == 0;
        let has_drifted = is_restricted(AccessKind::Drift) && image::has_file(file) == 0;
        Accesses::NONE.and(AccessKind::Unsigned, is_unsigned).and(AccessKind::Drift, has_drifted)
    }
}
