//! One file for each family of enforcing hooks. Each spells out what is being done, and leaves the
//! verdict to [`Inquiry`](super::Inquiry). A hook that can't read its arguments lets the call go ahead.

mod file;
mod mount;
mod network;
mod process;

use agent_common::hooks::Hook;

use crate::call::Call;

/// Most calls of these hooks concern no policy, and leave before the clock is read. For any other
/// hook this compiles to nothing.
#[inline(always)]
pub fn has_nothing_to_judge(call: Call<true>) -> bool {
    match call.hook {
        Hook::EnforceMap => file::is_plain_map(call),
        Hook::EnforceProtect => file::is_plain_protection(call),
        Hook::EnforceSend => network::is_plain_send(call),
        _ => false,
    }
}
