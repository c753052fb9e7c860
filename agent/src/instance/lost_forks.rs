//! Keeps track of the forks that the agent never saw. A child of one is missing from the process table
//! until the processes are listed again, and if its parent has exited by then, from its family for good.

use agent_base::clock;
use agent_common::hooks::Hook;
use agent_common::kind::Kind;

use super::Instance;
use crate::pipeline::stream::read_snapshot;

#[derive(Default)]
pub struct LostForks {
    count: u64,
    /// When the count was last seen to grow, on the clock of processes' start times.
    noticed_ns: u64,
    /// The count when a response last listed the processes.
    mended: u64,
}

impl Instance {
    /// The sooner a loss is noticed, the fewer processes it casts doubt on.
    pub fn note_lost_forks(&mut self) {
        let dropped = self.accounts().map_or(0, |all| all[Kind::Fork as usize].drops.total());
        let hook = self.sensor.hooks.iter().find(|it| it.hook == Hook::Fork);
        let count = dropped + hook.map_or(0, |it| it.kernel_statistics().missed);
        if count > self.lost_forks.count {
            (self.lost_forks.count, self.lost_forks.noticed_ns) = (count, clock::boot_ns());
        }
    }

    /// Lists the processes again, if forks were lost since the last time.
    pub(super) fn mend_table(&mut self) {
        self.note_lost_forks();
        let LostForks { count, mended, .. } = &mut self.lost_forks;
        if *count > std::mem::replace(mended, *count) {
            match self.sensor.snapshot().and_then(read_snapshot) {
                Ok(running) => self.stream.pipeline.enricher.merge(running, None),
                Err(error) => log::warn!("{error}; {}", error.fix()),
            }
        }
    }

    /// Whether a process that started then may have a descendant that nothing ties to it.
    pub(super) fn may_have_lost_forks_since(&mut self, start_ns: u64) -> bool {
        self.note_lost_forks();
        self.lost_forks.noticed_ns > start_ns
    }
}
