//! Policies, which say what a workload may not do. This crate reads them, compiles them to the
//! automata that the kernel runs, and learns new ones from recordings. It uses neither the kernel
//! nor tokio. It may depend on `agent-event`, `agent-base` and `agent-common`.
//!
//! [`load`] reads files in the agent's own format (`native`) or in vArmor's (`varmor`) into the
//! [`model`]. [`compile`] turns that into one table for the kernel, and [`learn`] writes an
//! allow-list from what a workload did.

#![warn(missing_docs)]
// `println!` panics on a closed pipe, and nothing here may panic.
#![warn(clippy::print_stdout, clippy::print_stderr)]
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
// `cargo xtask fuzz` links libFuzzer's `main` in place of the test runner's.
#![cfg_attr(fuzzing, no_main)]

pub mod builtin;
pub mod compile;
#[cfg(test)]
mod fuzz;
mod glob;
mod keywords;
pub mod learn;
mod loader;
pub mod model;
mod native;
pub mod object;
pub mod peers;
mod reader;
pub mod schema;
mod sections;
pub mod selector;
#[cfg(test)]
mod tests;
mod validate;
mod varmor;

pub use self::loader::{Loaded, Options, load, load_visiting, parse, parse_object};
pub use self::validate::{MAX_POLICIES, valid_name};
