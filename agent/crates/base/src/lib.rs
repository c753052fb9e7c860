//! Plumbing that knows nothing of security: text and YAML files with their diagnostics, escaping,
//! tables, clocks, histograms, bounded caches and fair thread pools. It may depend on no other
//! crate of the agent but `agent-common`.

#![warn(missing_docs)]
// `println!` panics on a closed pipe, and nothing here may panic.
#![warn(clippy::print_stdout, clippy::print_stderr)]
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
// `cargo xtask fuzz` links libFuzzer's `main` in place of the test runner's.
#![cfg_attr(fuzzing, no_main)]

pub mod bounded_regex;
pub mod clock;
pub mod descriptor;
pub mod diagnostics;
pub mod distribution;
pub mod escape;
pub mod eviction;
#[cfg(test)]
mod fuzz;
pub mod locks;
pub mod logger;
pub mod memory;
pub mod messages;
pub mod passwd;
pub mod pcre;
pub mod permissions;
mod problem;
pub mod recent;
pub mod shares;
pub mod style;
pub mod table;
pub mod text_file;
pub mod values;
pub mod xattr;
pub mod yaml;
pub mod yaml_files;

pub use self::problem::Problem;
