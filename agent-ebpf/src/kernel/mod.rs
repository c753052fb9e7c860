//! Reads of kernel memory, one module for each kind of struct. Nothing here uses a map.

pub mod account;
pub mod arch;
pub mod connection;
pub mod constants;
pub mod context;
pub mod descriptors;
pub mod image;
pub mod inode;
pub mod interfaces;
pub mod location;
pub mod mount;
pub mod ptr;
pub mod socket;
pub mod stacked;
pub mod task;
pub mod uring;
