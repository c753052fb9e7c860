//! The file gate: signed execution and on-access scanning.
//!
//! A start takes long, so each test takes one agent through many cases, and reports all that failed.

mod attempt;
mod audit;
mod changed_code;
mod contents;
mod digests;
mod fairness;
pub mod files;
mod fuse;
mod gated;
mod keys;
mod mounts;
mod never_hangs;
mod on_access;
mod options;
mod quarantine;
mod scopes;
mod signed;
pub mod signer;
mod users;
mod watched_mounts;

use crate::support::can_deny;
use crate::{Test, only_if};

pub fn tests() -> Vec<Test> {
    let with_policies = [signed::TESTS, keys::TESTS, audit::TESTS, scopes::TESTS].concat();
    let others = [
        digests::TESTS,
        fairness::TESTS,
        options::TESTS,
        on_access::TESTS,
        contents::TESTS,
        quarantine::TESTS,
        never_hangs::TESTS,
    ]
    .concat();
    [others, only_if(can_deny, &with_policies)].concat()
}
