//! Reads the request that a worker thread of io_uring is carrying out.

use agent_common::facts::Fact;

use crate::bpf::settings::{self, fact, field};
use crate::bpf::verifier::as_number;
use crate::kernel::ptr::Untyped;
use crate::kernel::task::Task;

const FALLOCATE: u8 = 17;
const SPLICE: u8 = 30;
const IOCB_APPEND: u32 = 0x10;

/// A `struct io_kiocb`.
#[derive(Clone, Copy)]
pub struct UringRequest(Untyped);

impl UringRequest {
    /// The task must be [the kernel's own](Task::is_kernels_own). `None` for the `SQPOLL` thread.
    #[inline(always)]
    pub fn of(task: Task) -> Option<Self> {
        if !settings::has(Fact::TaskUring) || task.kernel_thread_flag() != 0 {
            return None;
        }
        let worker = Untyped::new(as_number(task.0.get(field!(TaskWorker))))?;
        let work = worker.follow(field!(WorkerWork))?;
        Untyped::new(work.address().wrapping_sub(fact!(RequestWork) as u64)).map(Self)
    }

    /// The address of the credentials that it runs with.
    #[inline(always)]
    pub fn credentials(self) -> u64 {
        self.0.get(field!(RequestCred))
    }

    #[inline(always)]
    pub fn is_splice(self) -> bool {
        self.0.get::<u8>(field!(RequestOpcode)) == SPLICE
    }

    /// The mode, if the request is an `fallocate`. Each operation keeps its own struct at the start
    /// of the request.
    #[inline(always)]
    pub fn fallocate_mode(self) -> Option<u32> {
        (self.0.get::<u8>(field!(RequestOpcode)) == FALLOCATE).then(|| self.0.get(field!(SyncMode)))
    }

    /// For a write, whether it appends.
    #[inline(always)]
    pub fn appends(self) -> bool {
        self.0.get::<u32>(field!(KiocbFlags)) & IOCB_APPEND != 0
    }
}
