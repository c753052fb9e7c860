//! The kernel side, as the agent sees it: reads BTF, loads the eBPF programs, attaches those that
//! are needed, and hands over the ring and the histograms. It is the only user of aya, and the only
//! crate whose build needs the eBPF toolchain. It may depend on `agent-base` and `agent-common`.

#![warn(missing_docs)]
// `println!` panics on a closed pipe, and nothing here may panic.
#![warn(clippy::print_stdout, clippy::print_stderr)]
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
// `cargo xtask fuzz` links libFuzzer's `main` in place of the test runner's.
#![cfg_attr(fuzzing, no_main)]

mod attach;
mod btf;
mod change;
mod error;
mod filters;
mod fit;
mod fmod_ret;
#[cfg(test)]
mod fuzz;
mod generation;
pub mod host;
mod identify;
pub mod isolation;
mod kretprobe;
mod layout;
mod maps;
mod object;
mod peek;
pub mod pinned;
mod preemption;
mod prerequisites;
mod readings;
mod refusal;
mod request;
mod sensor;
pub mod syscall;
mod verdicts;

pub use self::attach::HookState;
pub use self::error::Error;
pub use self::filters::TrieEntry;
pub use self::generation::{Backlog, BindingMaps, Generator, Unattached};
pub use self::identify::Identifier;
pub use self::maps::Ring;
pub use self::peek::Peeker;
pub use self::preemption::{Hazard, Preemption};
pub use self::prerequisites::{check_btf, check_privileges};
pub use self::refusal::Refusal;
pub use self::request::Request;
pub use self::sensor::Sensor;
pub use self::verdicts::{NotificationRing, Verdicts};
