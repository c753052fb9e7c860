//! Reads a task's table of file descriptors.

use crate::bpf::settings::field;
use crate::kernel::ptr::{Typed, Untyped};
use crate::kernel::task::Task;

/// The task's `struct fdtable`.
#[inline(always)]
pub fn table(task: Task) -> Option<Typed> {
    task.follow(field!(TaskFiles))?.follow(field!(FilesTable))
}

/// A table's array of `struct file` pointers.
#[inline(always)]
pub fn files_of(table: Typed) -> Option<Untyped> {
    Untyped::new(table.get(field!(TableFiles)))
}

/// The `struct file` behind one of the task's descriptors.
#[inline(always)]
pub fn file(task: Task, descriptor: u32) -> Option<Untyped> {
    let table = table(task).filter(|table| descriptor < table.get(field!(TableSize)))?;
    files_of(table)?.follow(descriptor as usize * 8)
}
