//! Malware scanning: signatures are loaded once into a [`Scanner`], which judges open files.

mod clamav;
pub mod commands;
pub mod eicar;
#[cfg(test)]
pub mod fuzz;
mod load;
mod quarantine;
mod scanner;
mod targets;
#[cfg(test)]
pub mod tests;
mod yara;

pub use self::load::{Census, ONLY_EICAR, Options, load_visiting};
pub use self::quarantine::{
    DEFAULT_FOLDER as DEFAULT_QUARANTINE, Error as QuarantineError, Quarantine,
};
pub use self::scanner::{Deadline, Engine, Finding, Late, Outcome, Scanner, Skip};
pub use self::targets::{Target, Unopened, all_pids, under as files_under};
