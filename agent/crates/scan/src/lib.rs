//! Malware scanning: [`load`] builds a [`Scanner`] from YARA and ClamAV signatures, which then
//! scans open files, and a [`Quarantine`] keeps what was found. [`BatchScanner`] joins the two for
//! a scan on demand. It may depend on no other crate of the agent but `agent-base` and `agent-common`.
//!
//! The caller's process only opens files. The `loader` hands the signatures to a [`sandbox`], which
//! compiles them and forks workers. A worker gets a descriptor and a [`Job`], and runs an
//! `inspection`: `yara` and `clamav` search the content, whole or in `windows`, and then each
//! member that can be unpacked from it.

#![warn(missing_docs)]
// `println!` panics on a closed pipe, and nothing here may panic.
#![warn(clippy::print_stdout, clippy::print_stderr)]
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
// `cargo xtask fuzz` links libFuzzer's `main` in place of the test runner's.
#![cfg_attr(fuzzing, no_main)]

mod batch;
mod clamav;
mod counts;
pub mod eicar;
#[cfg(test)]
mod fuzz;
mod inspection;
mod job;
mod loader;
mod memory;
mod quarantine;
pub mod sandbox;
mod scanner;
mod search;
mod signatures;
mod targets;
#[cfg(test)]
mod tests;
mod unpack;
mod windows;
mod yara;

pub use self::batch::{BatchScanner, Verdict};
pub use self::counts::SignatureCounts;
pub use self::job::{Job, Outcome, Scan, Skip, WHOLE_BYTES};
pub use self::loader::{ONLY_EICAR, Options};
pub use self::quarantine::{
    DEFAULT_QUARANTINE, Error as QuarantineError, Quarantine, Record as QuarantineRecord,
};
pub use self::scanner::{Loaded, Scanner, load};
pub use self::search::{Engine, Finding};
pub use self::targets::{OpenError, Target, all_pids, files_under, memory_of, program_of};
pub use self::yara::Definition;
