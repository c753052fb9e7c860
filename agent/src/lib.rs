//! A Linux runtime security agent. The product is the `agent` command; `docs/architecture.md`
//! maps the code.

// `println!` panics on a closed pipe, and nothing here may panic.
#![warn(clippy::print_stdout, clippy::print_stderr)]
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod allowlist;
mod cli;
mod clock;
mod config;
mod containers;
mod control;
mod daemon;
mod diagnostics;
mod doctor;
mod enforcer;
mod enrich;
mod event;
mod latency;
mod lookup;
mod pattern;
mod policy;
mod recording;
mod redact;
mod remarks;
mod rootkit;
mod rules;
mod scan;
mod sensor;
mod sink;
mod table;
mod text_file;
mod trust;
mod yaml;
mod yaml_files;

pub use cli::main;
