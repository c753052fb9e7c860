//! Scans the programs that run from a memfd. fanotify sees no open of one, so it can't be denied.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use agent_base::clock;
use agent_base::shares::Share;
use agent_common::account::Account;
use agent_event::ScanTrigger;
use agent_scan::{Job, Outcome};

use super::alerts;
use super::examine::MAX_WORK;
use super::opener::Opener;
use super::request::Class;
use super::shared::Shared;
use super::status::Undecided;

/// How many of a process's descriptors are looked at, for the script that an interpreter runs.
const MAX_DESCRIPTORS: usize = 64;

/// Queues the scan of what that process has just started to run.
pub fn add(shared: &Arc<Shared>, pid: u32, account: Account) {
    let share = Share { account, filesystem: 0 };
    let Some(slot) = shared.queue.slots.admit(share) else {
        return shared.context.count_undecided(Undecided::Overloaded, 1);
    };
    let for_job = shared.clone();
    shared.queue.pools[Class::Medium as usize].run(share, move || {
        let (memfds, _slot) = (memfds_of(pid), slot);
        // The process has ended, or runs something else by now.
        for_job.context.count_undecided(Undecided::Unreadable, memfds.is_empty().into());
        memfds.into_iter().for_each(|(path, file)| scan(&for_job, pid, path, &file));
    });
}

/// Its program if that is a memfd, or else the memfds that it has open.
fn memfds_of(pid: u32) -> Vec<(PathBuf, File)> {
    let open = |link: PathBuf| {
        let path = fs::read_link(&link)
            .ok()
            .filter(|it| it.as_os_str().as_bytes().starts_with(b"/memfd:"))?;
        let mut target = agent_scan::Target::named(link);
        Some((path, target.open().ok().filter(|(_, metadata)| metadata.nlink() == 0)?.0))
    };
    let descriptors =
        fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().take(MAX_DESCRIPTORS);
    match open(format!("/proc/{pid}/exe").into()) {
        Some(program) => vec![program],
        None => descriptors.filter_map(|entry| open(entry.ok()?.path())).collect(),
    }
}

fn scan(shared: &Shared, pid: u32, path: PathBuf, file: &File) {
    let Some(scanner) = shared.context.criteria().scanner.clone() else { return };
    let mut job = Job::new(&path, MAX_WORK);
    job.patience = Some(MAX_WORK / 2);
    let (trigger, time_ns, process) = (ScanTrigger::Exec, clock::monotonic_ns(), OnceLock::new());
    let opener = Opener { pid, trigger, path: Some(path), mount_id: 0, time_ns, process };
    match scanner.scan(file, job).outcome {
        Outcome::Clean => shared.context.counts.clean.add(1),
        Outcome::Found(findings) => {
            alerts::report_finding(shared, &opener, file, (&findings, None), false)
        }
        Outcome::Skipped(skip) => alerts::report_undecided(shared, &opener, (&skip).into(), false),
    }
}
