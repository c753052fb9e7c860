//! One file for each family of hooks. `agent_common::hooks` says where each one attaches.

mod file;
mod module;
mod network;
mod process;

use agent_common::kind::Kind;

use crate::awaited;
use crate::call::Call;

/// The logic of a return probe that has nothing to add to the result.
#[inline(always)]
fn plain_result<const TYPED: bool>(call: Call<TYPED>, kind: Kind) -> Option<()> {
    awaited::send_result(kind, call.result(), call.now, |_, _, _| {})
}
