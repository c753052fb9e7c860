//! Proves that a write clears a verdict, and that an open of the EICAR test file is caught.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use agent_base::descriptor;
use agent_common::gate::command;
use agent_policy::model::Action;
use agent_scan::{Job, Outcome, eicar};

use super::reader;
use super::shared::Shared;
use super::threads::wait_until;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Runs the test on a temporary file in `folder`.
pub fn run(shared: &Arc<Shared>, folder: &Path) -> io::Result<()> {
    // The file never has a name, so no other scanner can find it.
    let written = tempfile::tempfile_in(folder)?;
    let file = File::open(descriptor::path(&written))?;
    drop(written);
    let (path, claimed) =
        (descriptor::path(&file), shared.verdicts.file_info(&file, command::CLAIM)?);
    fs::write(&path, Vec::from_iter(eicar::text()))?;
    let now = shared.verdicts.file_info(&file, command::DESCRIBE)?;
    if !claimed.state.continues(claimed.state) || now.state.continues(claimed.state) {
        return Err(io::Error::other("a write didn't clear a verdict"));
    }

    let (action, scanner) =
        (shared.context.options.on_access_action(), shared.context.criteria().scanner.clone());
    // The operator's own signatures may allow that file.
    let finds = |it: Arc<agent_scan::Scanner>| {
        matches!(it.scan(&file, Job::new(path.as_ref(), TIMEOUT)).outcome, Outcome::Found(_))
    };
    let group = shared.groups_numbered(0).find(|group| Some(group.fanotify.action()) == action);
    let Some(group) = group.filter(|_| scanner.is_some_and(finds)) else { return Ok(()) };
    if !reader::start(shared, group) {
        return Err(io::Error::other("no thread can start"));
    }
    group.fanotify.watch_file(&file, true)?;
    shared.canary.inode.store(now.visible, Ordering::SeqCst);
    let was_found = || shared.canary.was_found.load(Ordering::SeqCst);
    let is_denied = || File::open(&path).is_err_and(|it| it.raw_os_error() == Some(libc::EPERM));
    // With a short timeout, an open may get the default before the scan ends, so keep trying.
    let is_caught =
        wait_until(TIMEOUT, || (is_denied() || action == Some(Action::Audit)) && was_found());
    shared.canary.inode.store(0, Ordering::SeqCst);
    group.fanotify.watch_file(&file, false)?;
    if is_caught { Ok(()) } else { Err(io::Error::other("the EICAR test file wasn't caught")) }
}
