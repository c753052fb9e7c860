//! A Linux runtime security agent. This crate wires the others into the `agent` command, and has
//! what needs a running host: containers, enforcement, the file gate and monitoring.
//!
//! `pipeline/mod.rs` shows an event's whole way, and `docs/architecture.md` maps the code. Each of
//! the groups of modules below imports only from the groups above it.

// `println!` panics on a closed pipe, and nothing here may panic.
#![warn(clippy::print_stdout, clippy::print_stderr)]
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
// `cargo xtask fuzz` links libFuzzer's `main` in place of the test runner's.
#![cfg_attr(fuzzing, no_main)]

mod allowlist;
mod os;
mod respond;
mod rootkit;
mod scope;

mod containers;
mod gate;
mod reload;

mod config;
mod enforce;

mod pipeline;

mod instance;

mod monitor;

mod daemon;

mod cli;

#[cfg(test)]
mod fuzz;

pub use cli::main;

/// The pipeline without a kernel, which the benchmark and the soak feed with made-up records.
pub mod offline {
    pub use crate::containers::{Catalog, Options as CatalogOptions};
    pub use crate::pipeline::Pipeline;
    pub use crate::pipeline::lookup::Lookups;
    pub use crate::pipeline::outputs::Outputs;
    pub use crate::pipeline::selection::Selection;
}
