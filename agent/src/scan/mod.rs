//! Malware scanning: signatures are loaded once into a [`Scanner`], which judges open files.

mod clamav;
pub mod commands;
mod eicar;
mod load;
mod quarantine;
mod scanner;
mod targets;
#[cfg(test)]
mod tests;
mod yara;

pub use self::load::{Census, Options, load_visiting};
pub use self::scanner::{Deadline, Engine, Finding, Late, Outcome, Scanner, Skip};
