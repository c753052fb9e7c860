//! The process that opened a watched file, and whether it may go on without a verdict.

use std::fs::File;
use std::path::PathBuf;
use std::sync::OnceLock;

use agent_base::descriptor;
use agent_common::account::Account;
use agent_common::gate::ProcessInfo;
use agent_event::ScanTrigger;
use agent_sensor::Verdicts;

use super::options::Fallback;
use super::status::Undecided;

pub struct Opener {
    pub pid: u32,
    pub trigger: ScanTrigger,
    /// `None` if the path is too long to read.
    pub path: Option<PathBuf>,
    pub mount_id: u32,
    pub time_ns: u64,
    pub process: OnceLock<Option<ProcessInfo>>,
}

impl Opener {
    /// Whether this is the self-test's open. No other open by the agent gets this far.
    pub fn is_canary(&self) -> bool {
        self.pid == std::process::id()
    }

    /// Reads the process from the kernel at the first call. It may exit once it is no longer
    /// blocked.
    pub fn process(&self, verdicts: &Verdicts) -> Option<&ProcessInfo> {
        self.process.get_or_init(|| verdicts.process_info(self.pid)).as_ref()
    }

    /// Whether the process is out of scope, or is root's `agent scan`, which must be able to read
    /// malware. For a process that has exited, the event loop decides.
    pub fn is_exempt(&self, verdicts: &Verdicts) -> bool {
        !self.is_canary()
            && self.process(verdicts).is_some_and(|it| {
                it.is_in_scope == 0 || (it.is_agent != 0 && self.trigger == ScanTrigger::Open)
            })
    }

    pub fn account(&self, verdicts: &Verdicts) -> Account {
        self.process(verdicts).map_or(Account::UNKNOWN, |it| it.account)
    }

    /// Whether to allow an open that has no verdict. `--gate-default allow` doesn't apply to a
    /// reason that a user could cause in order to avoid a scan.
    pub fn allows(&self, verdicts: &Verdicts, fallback: Fallback, why: Undecided) -> bool {
        let gets_default = match why {
            Undecided::TooLarge | Undecided::Unreadable | Undecided::NotFullyScanned => true,
            // The part that was read is clean. A growing log must stay readable, but no program
            // should change while it starts.
            Undecided::Changed => self.trigger == ScanTrigger::Open,
            Undecided::TimedOut | Undecided::Overloaded | Undecided::Failed => false,
        };
        (gets_default && fallback == Fallback::Allow) || self.is_exempt(verdicts)
    }
}

/// The path of an open file, in the mount namespace of the process that opened it.
pub fn path_of(file: &File) -> Option<PathBuf> {
    std::fs::read_link(descriptor::path(file)).ok()
}
