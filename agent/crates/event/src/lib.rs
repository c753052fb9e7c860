//! The event: how ring records are decoded and enriched into one, the table of its fields, the
//! redaction of its secrets, and its JSON and text. It touches no kernel interface, so it is tested
//! from recorded bytes. It may depend on `agent-base` and `agent-common`.

#![warn(missing_docs)]
// `println!` panics on a closed pipe, and nothing here may panic.
#![warn(clippy::print_stdout, clippy::print_stderr)]
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
// `cargo xtask fuzz` links libFuzzer's `main` in place of the test runner's.
#![cfg_attr(fuzzing, no_main)]

mod alert;
mod attack;
mod bytes;
pub mod decode;
mod detail;
mod digests;
pub mod dns;
mod ends;
pub mod enrich;
mod event;
mod event_name;
pub mod fields;
#[cfg(test)]
mod fuzz;
mod id;
pub mod json;
mod kinds;
mod lead;
mod lifecycle;
mod login;
mod malware;
pub mod names;
mod process;
pub mod recording;
pub mod redact;
#[cfg(test)]
mod reference;
mod render;
pub mod response;
mod routine;
mod sweep;
pub mod text;
pub mod timestamp;
mod violation;
pub mod watch;
pub mod workload;

pub use self::alert::{Alert, Kill, LEVELS, Level, RuleInfo};
pub use self::attack::{TACTICS, Tactic};
pub use self::bytes::{Text, file_name, until_nul};
pub use self::detail::{Detail, ExecContext, Finding, Found, Source, Stream};
pub use self::digests::Digests;
pub use self::ends::Ends;
pub use self::event::{Event, FORMAT_VERSION, LossSummary, Outcome};
pub use self::event_name::{EventName, default_events, events_help};
pub use self::id::Id;
pub use self::kinds::classes;
pub use self::lifecycle::{Change, Lifecycle};
pub use self::login::{Login, LoginService};
pub use self::malware::{Malware, ScanTrigger};
pub use self::process::{Actor, Ancestors, Args, Cgroup, Container, Host, Process, Program};
pub use self::routine::ROUTINE_KINDS;
pub use self::violation::{MODELING, UNLISTED, Violation};
