//! The agent's own process: its host, its memory, its signals and its state folder.

pub mod caller;
pub mod host;
pub mod memory;
pub mod readiness;
pub mod run_marks;
pub mod signals;
pub mod state_dir;
