//! Entry points. A hook's logic is written once, and `programs!` makes a program of it for each
//! mechanism by which it can be attached.
//!
//! These programs only observe: they always let the operation go ahead.

use core::ffi::c_void;

use agent_common::hooks::Hook;
use agent_common::kind::Kind;
use aya_ebpf::helpers::generated::bpf_get_func_ret;

use crate::bpf::verifier::as_number;
use crate::entry::event::Event;
use crate::kernel::arch::RETURN_REGISTER;
use crate::kernel::context::{argument, argument_offset, context_word};
use crate::kernel::ptr::{Ptr, Typed, Untyped, cast};
use crate::kernel::task::Task;
use crate::records::awaited;

/// The call that a hook intercepted. Its arguments are typed unless it came through a kprobe.
#[derive(Clone, Copy)]
pub struct Call<const TYPED: bool> {
    pub hook: Hook,
    pub context: *mut c_void,
    /// `CLOCK_MONOTONIC` at the start of the hook's logic.
    pub now: u64,
}

impl<const TYPED: bool> Call<TYPED> {
    /// The argument at `index` in the `args` of the hook's row in the table of hooks.
    #[inline(always)]
    pub fn arg(self, index: usize) -> u64 {
        argument(self.context, index)
    }

    /// The same for a `const void *`, which the verifier lets no typed program load.
    #[inline(always)]
    pub fn void_arg(self, index: usize) -> u64 {
        if !TYPED {
            return self.arg(index);
        }
        let offset = argument_offset(index);
        Untyped::new(as_number(self.context as u64) + offset).map_or(0, Untyped::copied)
    }

    /// That argument as a pointer, unless it is null.
    #[inline(always)]
    pub fn pointer(self, index: usize) -> Option<Ptr<TYPED>> {
        Ptr::new(self.arg(index))
    }

    /// The same pointer with its type, for a kprobe too. Only for a `probed_tracepoint`, whose kprobe
    /// is loaded only by kernels that can cast.
    #[inline(always)]
    pub fn typed_pointer(self, index: usize, type_id: usize) -> Option<Typed> {
        let address = self.pointer(index)?.address();
        if TYPED { Typed::new(address) } else { Some(cast(address, type_id)) }
    }

    /// Starts an event of the current task, unless it is allowlisted or over its rate.
    #[inline(always)]
    pub fn event(self, kind: Kind) -> Option<Event> {
        Event::admitted(kind, Task::current()?, self.now)
    }

    /// In a return probe, the `int` that the function returned.
    #[inline(always)]
    pub fn result(self) -> i32 {
        self.result_word() as i32
    }

    /// In a return probe, what the function returned, as an untyped word.
    #[inline(always)]
    pub fn result_word(self) -> u64 {
        if !TYPED {
            return context_word::<RETURN_REGISTER>(self.context);
        }
        let mut value = 0;
        // SAFETY: the helper writes one word.
        unsafe { bpf_get_func_ret(self.context, &raw mut value) };
        value
    }
}

/// The logic of a return probe that only reports what the function returned.
#[inline(always)]
pub fn plain_result<const TYPED: bool>(call: Call<TYPED>, kind: Kind) -> Option<()> {
    awaited::send_result(kind, call.result(), call.now, |_, _| {})
}

/// `programs! { site Hook "name" => logic; ... }` makes the programs `MECHANISM_name` for each
/// hook.
///
/// The site is `tracepoint`, `probed_tracepoint` (and kprobe), `security` (LSM and kprobe),
/// `entering` (fentry and kprobe) or `returning` (fexit and kretprobe). The logic returns `None` if
/// it leaves without an event.
///
/// After the logic of the last three, `only_if: test` leaves before the clock is read, which would
/// double the cost of a call that is mostly of no interest.
macro_rules! programs {
    ($($site:ident $hook:ident $name:literal => $logic:expr $(, only_if: $test:expr)?;)*) => {
        $($crate::entry::call::programs!(@$site $hook $name $logic $(, $test)?);)*
    };
    (@tracepoint $hook:ident $name:literal $logic:expr) => {
        $crate::entry::call::programs!(@one "tp_btf" "tp" true $hook $name $logic);
    };
    (@probed_tracepoint $hook:ident $name:literal $logic:expr) => {
        $crate::entry::call::programs!(@tracepoint $hook $name $logic);
        $crate::entry::call::programs!(@one "kprobe" "kprobe" false $hook $name $logic);
    };
    (@security $hook:ident $name:literal $logic:expr $(, $test:expr)?) => {
        $crate::entry::call::programs!(@one "lsm" "lsm" true $hook $name $logic $(, $test)?);
        $crate::entry::call::programs!(@one "kprobe" "kprobe" false $hook $name $logic $(, $test)?);
    };
    // These two sites leave timing to the logic, and run for tasks outside the agent's scope too.
    (@unscoped_security $hook:ident $name:literal $logic:expr) => {
        $crate::entry::call::programs!(@bare "lsm" "lsm" true $hook $name $logic);
        $crate::entry::call::programs!(@bare "kprobe" "kprobe" false $hook $name $logic);
    };
    (@unscoped_returning $hook:ident $name:literal $logic:expr) => {
        $crate::entry::call::programs!(@bare "fexit" "fexit" true $hook $name $logic);
        $crate::entry::call::programs!(@bare "kretprobe" "kretprobe" false $hook $name $logic);
    };
    (@bare $section:literal $prefix:literal $typed:literal $hook:ident $name:literal $logic:expr) => {
        $crate::entry::call::programs!(@entry $section $prefix $hook $name |context, hook| {
            let _: Option<()> = $logic($crate::entry::call::Call::<$typed> { hook, context, now: 0 });
            0
        });
    };
    (@entering $hook:ident $name:literal $logic:expr $(, $test:expr)?) => {
        $crate::entry::call::programs!(@one "fentry" "fentry" true $hook $name $logic $(, $test)?);
        $crate::entry::call::programs!(@one "kprobe" "kprobe" false $hook $name $logic $(, $test)?);
    };
    (@returning $hook:ident $name:literal $logic:expr $(, $test:expr)?) => {
        $crate::entry::call::programs!(@one "fexit" "fexit" true $hook $name $logic $(, $test)?);
        $crate::entry::call::programs!(@one "kretprobe" "kretprobe" false $hook $name $logic $(, $test)?);
    };
    (@one $section:literal $prefix:literal $typed:literal $hook:ident $name:literal $logic:expr $(, $test:expr)?) => {
        $crate::entry::call::programs!(@entry $section $prefix $hook $name |context, hook| {
            let test = $crate::entry::call::programs!(@test $typed hook context $($test)?);
            $crate::entry::timing::timed(hook, test, #[inline(always)] |now| {
                $logic($crate::entry::call::Call::<$typed> { hook, context, now })
            });
            0
        });
    };
    (@test $typed:literal $hook:ident $context:ident) => {
        $crate::entry::timing::NO_TEST
    };
    (@test $typed:literal $hook:ident $context:ident $test:expr) => {
        Some(#[inline(always)] || {
            $test($crate::entry::call::Call::<$typed> { hook: $hook, context: $context, now: 0 })
        })
    };
    (@entry $section:literal $prefix:literal $hook:ident $name:literal |$context:ident, $which:ident| $body:expr) => {
        const _: () = {
            #[unsafe(export_name = concat!($prefix, "_", $name))]
            #[unsafe(link_section = concat!($section, "/", $name))]
            #[expect(non_snake_case, reason = "bpftool shows this name")]
            extern "C" fn $hook($context: *mut core::ffi::c_void) -> i32 {
                let $which = agent_common::hooks::Hook::$hook;
                $body
            }
        };
    };
}
pub(crate) use programs;
