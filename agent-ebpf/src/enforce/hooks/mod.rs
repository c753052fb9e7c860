//! One file for each family of enforcing hooks. Each spells out what is being done, and leaves the
//! verdict to [`Inquiry`](super::Inquiry). A hook that can't read its arguments lets the call go ahead.

mod file;
mod mount;
mod network;
mod process;
