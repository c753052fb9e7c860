//! The hooks suite: what each hook costs by its own timing, and from the workload's side.

mod calls;
pub mod latency;
pub mod operations;
pub mod pipeline;
pub mod profile;
mod raw;
