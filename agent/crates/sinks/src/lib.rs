//! Delivers events and alerts: to standard output, to rotating files, and over syslog, HTTP and
//! Kafka. A [`Sink`] renders lines into a bounded queue, and its own thread writes them out, so a
//! slow reader loses lines instead of stalling the agent. A network sink first writes each line to
//! a spool on disk, and removes it once the receiver has it. Every line is counted as delivered,
//! dropped or queued. This crate may depend on `agent-event`, `agent-base` and `agent-common`.

#![warn(missing_docs)]
// `println!` panics on a closed pipe, and nothing here may panic.
#![warn(clippy::print_stdout, clippy::print_stderr)]
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
// `cargo xtask fuzz` links libFuzzer's `main` in place of the test runner's.
#![cfg_attr(fuzzing, no_main)]

mod backpressure;
mod batch;
mod destination;
mod failure;
mod file;
#[cfg(test)]
mod fuzz;
mod loss;
mod network;
mod open;
mod output_arg;
mod queue;
mod rotation;
mod severity;
mod share;
mod sink;
mod spec;
mod spool;
mod stats;
#[cfg(test)]
mod tests;
mod writer;

pub use self::backpressure::Backpressure;
pub use self::destination::Destination;
pub use self::loss::Loss;
pub use self::network::resolver::resolve_host;
pub use self::open::{OpenError, SinkOptions, default_spool_dir};
pub use self::output_arg::OutputArg;
pub use self::share::Owner;
pub use self::sink::Sink;
pub use self::spec::{Format, Spec};
pub use self::stats::{ALERTS, ROWS, SinkStats, SpoolStatus, Tally};
