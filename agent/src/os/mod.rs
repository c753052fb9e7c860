//! The agent's own process: its host, its signals and its state folder.

pub mod caller;
pub mod host;
pub mod readiness;
pub mod run_marks;
pub mod signals;
pub mod state_dir;
