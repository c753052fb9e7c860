//! ClamAV's signature formats.

mod archive;
mod database;
mod executable;
mod expression;
#[cfg(test)]
pub mod fuzz;
mod hashes;
mod hex;
mod lines;
mod logical;
mod names;
mod offset;
mod patterns;
mod signature;
mod steps;
mod syntax;
mod text;

pub use self::archive::read_archive;
pub use self::database::Database;
pub use self::lines::{Builder, Kind};
