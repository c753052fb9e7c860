//! Sigma rules: it parses and compiles them, matches events against them, runs correlations and
//! folds repeated alerts. It uses neither the kernel nor tokio, and does I/O only to read rule
//! files and test cases. It may depend on `agent-event`, `agent-base` and `agent-common`.
//!
//! [`load`] takes files through `parse` (one document at a time) and `link` (references between
//! rules) to a [`RuleSet`]. A [`Detector`] runs that set over live events or [`Recorded`] ones,
//! using the expressions and the index in `matching`.

#![warn(missing_docs)]
// `println!` panics on a closed pipe, and nothing here may panic.
#![warn(clippy::print_stdout, clippy::print_stderr)]
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
// `cargo xtask fuzz` links libFuzzer's `main` in place of the test runner's.
#![cfg_attr(fuzzing, no_main)]

mod auditd;
mod builtin;
pub mod cases;
mod correlate;
mod detector;
mod field;
mod field_cache;
mod fold;
#[cfg(test)]
mod fuzz;
mod link;
pub mod listing;
mod live;
mod loader;
mod matching;
mod options;
mod parse;
mod provenance;
mod recorded;
mod seen_events;
mod selection;
mod set;
mod subject;
#[cfg(test)]
mod tests;
mod unusable;
mod values;

pub use self::detector::{AlertHandler, DEFAULT_FOLD_WINDOW, Detector, Statistics};
pub use self::field::FieldId;
pub use self::field_cache::FieldCache;
pub use self::loader::{Loaded, load, load_visiting};
pub use self::options::Options;
pub use self::recorded::{NotAnEvent, Recorded};
pub use self::seen_events::SeenEvents;
pub use self::selection::Selection;
pub use self::set::{Needs, RuleSet};
pub use self::values::Fields;
