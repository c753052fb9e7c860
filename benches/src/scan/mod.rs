//! The scan suite, after a published comparison of antivirus products for Linux.

mod extras;
mod generated;
mod index;
pub mod on_access;
pub mod on_demand;
mod real_files;
mod scanners;
