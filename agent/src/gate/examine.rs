//! Checks a file's signature, scans it, caches the verdicts in the kernel, and responds to the
//! processes that wait. A filesystem can stall this, and then the deadline thread responds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use agent_base::clock;
use agent_common::gate::{FileInfo, FileState, Signature, command, file_flag};
use agent_event::ScanTrigger;
use agent_policy::model::Action;
use agent_scan::{Job, Outcome, Scan, Skip};
use agent_trust::{ReadError, Store, Verdict};

use super::cache_entry::{CacheEntry, is_cacheable};
use super::context::Report;
use super::criteria::{Needs, time_to_check};
use super::opener::path_of;
use super::request::{Class, Request};
use super::shared::Shared;
use super::status::Undecided;
use super::{alerts, scanning};

/// The time limit of an examination. It goes on after its waiter's deadline, so that the next open
/// finds a verdict.
pub const MAX_WORK: Duration = Duration::from_secs(60);
/// A write, a cache eviction or a reload can invalidate a running check, and a `chmod` a running
/// scan.
const ATTEMPTS: usize = 3;

struct Examination<'a> {
    shared: &'a Shared,
    /// The request whose descriptor is read on behalf of the whole batch.
    request: &'a Request,
    deadline: Instant,
}

/// Examines the file that all requests of `batch` are for. If the file has outgrown `class`, this
/// returns its size, and the caller must queue the requests with an opener again.
pub fn run(shared: &Arc<Shared>, batch: &[Request], class: Class) -> Option<u64> {
    let (context, options) = (&shared.context, &shared.context.options);
    let deadline = Instant::now() + MAX_WORK.max(options.timeout);
    let of = |request| Examination { shared, request, deadline };
    let examination = of(batch.last()?);
    if examination.is_write_only_after_all() {
        examination.request.release(|| true);
        return None;
    }
    if batch.iter().any(|it| it.checks)
        && context.catch_panic(|| (0..ATTEMPTS).any(|_| examination.check())).is_none()
    {
        context.count_undecided(Undecided::Failed, 1);
    }
    let openers = || batch.iter().filter_map(|it| Some((it, it.opener.as_ref()?)));
    let scans = batch.iter().any(|it| it.scans);
    let release_checked = || {
        let checked = batch.iter().filter(|it| it.opener.is_none() || options.only_audits);
        checked.for_each(|request| _ = request.release(|| true));
    };
    if scans {
        release_checked();
    }

    let metadata = (scans && options.quarantines).then(|| examination.request.file.metadata());
    let named_by = batch.iter().find(|it| it.opener.is_some()).unwrap_or(examination.request);
    let first = match scans {
        true => examination.scan(named_by, batch, class),
        false => Scan { outcome: Outcome::Clean, is_name_bound: false },
    };
    if let Outcome::Skipped(Skip::Outgrown(size)) = first.outcome {
        return Some(size);
    }
    batch.iter().find(|it| it.gets_ignore_mark).and_then(|it| of(it).add_ignore_mark());
    if !scans {
        release_checked();
    }

    // Respond to every process before reporting any, because quarantining takes time.
    let responses = Vec::from_iter(openers().map(|(request, opener)| {
        let is_named_alike = named_by.opener.as_ref().is_some_and(|it| it.path == opener.path);
        let outcome = match first.is_name_bound && !is_named_alike {
            true => examination.scan(request, batch, class).outcome,
            false => first.outcome.clone(),
        };
        let allowed = request.release(|| match &outcome {
            Outcome::Clean => true,
            Outcome::Found(_) => opener.is_exempt(&shared.verdicts),
            Outcome::Skipped(skip) => {
                opener.allows(&shared.verdicts, options.fallback, skip.into())
            }
        });
        (outcome, allowed)
    }));
    let metadata = metadata.and_then(Result::ok);
    for ((request, opener), (outcome, allowed)) in openers().zip(responses) {
        let is_denied = allowed == Some(false);
        match &outcome {
            Outcome::Clean => {}
            Outcome::Found(findings) => alerts::report_finding(
                shared,
                opener,
                &request.file,
                (findings, metadata.as_ref()),
                is_denied,
            ),
            // The deadline thread has already responded, and reported the timeout.
            Outcome::Skipped(_) if allowed.is_none() && !options.only_audits => {}
            Outcome::Skipped(skip) => {
                alerts::report_undecided(shared, opener, skip.into(), is_denied)
            }
        }
        if outcome == Outcome::Skipped(Skip::Paused) {
            scanning::resume(shared, request, opener);
        }
    }
    None
}

impl Examination<'_> {
    fn entry(&self) -> CacheEntry<'_> {
        CacheEntry { shared: self.shared, file: &self.request.file, group: &self.request.group }
    }

    fn file_info(&self, code: u64) -> Option<FileInfo> {
        self.entry().info(code).ok()
    }

    /// Scans the file under the name by which that request opened it.
    fn scan(&self, request: &Request, batch: &[Request], class: Class) -> Scan {
        let (context, options) = (&self.shared.context, &self.shared.context.options);
        let openers = || batch.iter().filter_map(|it| it.opener.as_ref());
        let is_exec = openers().any(|opener| opener.trigger == ScanTrigger::Exec);
        // Half of the timeout is left for the end of the scan, and for the members of an archive.
        let patience = match openers().map(|it| it.time_ns).min().filter(|_| !options.only_audits) {
            Some(since_ns) => (options.timeout / 2)
                .saturating_sub(Duration::from_nanos(clock::monotonic_ns() - since_ns)),
            None => MAX_WORK / 2,
        };
        let path =
            request.opener.as_ref().map_or_else(|| path_of(&request.file), |it| it.path.clone());
        let path = path.unwrap_or_default();
        let scan = || {
            let mut job = Job::new(&path, self.deadline.saturating_duration_since(Instant::now()));
            (job.patience, job.max_bytes) = (Some(patience), class.max_bytes());
            scanning::scan(self.entry(), &path, job)
        };
        let mut scans = std::iter::repeat_with(scan).take(if is_exec { ATTEMPTS } else { 1 });
        let settled = || scans.find(|it| it.outcome != Outcome::Skipped(Skip::Changed));
        context
            .catch_panic(settled)
            .map_or(Skip::Failed.into(), |it| it.unwrap_or(Skip::Changed.into()))
    }

    /// Repeats the test for a write-only open. The descriptor of an earlier request may have
    /// counted as a reader the first time.
    fn is_write_only_after_all(&self) -> bool {
        let Request { is_blocked: true, opener: Some(opener), info: first, .. } = self.request
        else {
            return false;
        };
        first.flags & file_flag::HAS_WRITERS != 0
            && self.file_info(command::DESCRIBE).is_some_and(|now| now.is_write_only(opener.pid))
    }

    /// Checks the signature and caches the result. Returns false if it is worth trying again.
    fn check(&self) -> bool {
        let (context, criteria) = (&self.shared.context, self.shared.context.criteria());
        let claimed = self.file_info(command::CLAIM).filter(is_cacheable);
        let wanted = claimed.filter(|info| Needs::of(info, &criteria, &context.options).check);
        let (Some(claimed), Some(store)) = (wanted, &criteria.trust) else { return true };
        let (signature, is_code) = match self.signature(store, &claimed) {
            Ok(Some(signature)) => (signature, true),
            Ok(None) => (Signature::Unsigned, false),
            Err(ReadError::Changed) => return false,
            Err(why) => {
                // The deadline thread has already counted a timeout.
                let is_late = matches!(why, ReadError::TimedOut);
                context.count_undecided(Undecided::Unreadable, (!is_late).into());
                return true;
            }
        };
        let is_kept = self
            .entry()
            .commit(&claimed, &criteria, |it| it.with_signature(signature, criteria.trust_epoch));
        if is_kept && is_code {
            let is_trusted = signature == Signature::Trusted;
            (if is_trusted { &context.counts.trusted } else { &context.counts.refused }).add(1);
            if criteria.signed == Some(Action::Audit) {
                let time_ns = clock::monotonic_ns();
                let report = Report::SignatureChecked { inode: claimed.inode, signature, time_ns };
                // If the report is dropped, the audit lists the code as unverified.
                context.send(self.request.slot.share.account, report);
            }
        }
        is_kept
    }

    /// Returns `None` for a file that isn't code.
    fn signature(&self, store: &Store, claimed: &FileInfo) -> Result<Option<Signature>, ReadError> {
        // A FUSE server could give the agent one content, and the process another.
        if claimed.flags & file_flag::IS_ON_FUSE != 0 {
            return Ok(Some(Signature::UntrustedFilesystem));
        }
        if !agent_trust::is_code(&self.request.file)? {
            return Ok(None);
        }
        let extra = time_to_check(claimed.size, self.shared.context.options.timeout);
        match store.verify(&self.request.file, Some(self.deadline + extra)) {
            Verdict::Trusted(_) => Ok(Some(Signature::Trusted)),
            Verdict::Refused(refusal) => Ok(Some(refusal.code())),
            Verdict::Undecided(why) => Err(why),
        }
    }

    /// Gives the file an ignore mark, if it has every verdict.
    fn add_ignore_mark(&self) -> Option<()> {
        let (criteria, info) = (
            self.shared.context.criteria(),
            self.file_info(command::DESCRIBE).filter(is_cacheable)?,
        );
        let Needs { check: false, scan: false } =
            Needs::of(&info, &criteria, &self.shared.context.options)
        else {
            return None;
        };
        // Flag the cache entries before adding the mark, so that the BPF hooks report any write
        // from now on.
        let is_overlaid = info.inode != info.visible;
        if is_overlaid {
            self.file_info(command::CLAIM_VISIBLE)?;
        }
        let flagged = FileState(info.state.0 | FileState::IGNORED);
        self.shared.verdicts.swap(info.inode, info.state, flagged).then_some(())?;
        self.request.group.fanotify.add_ignore_mark(&self.request.file).ok()?;
        // A write or a reload in between may have flushed the ignore marks before this one was
        // added.
        let is_still_flagged =
            |now: FileInfo| !is_overlaid || now.visible_state.has(FileState::IGNORED);
        if !self.entry().info_if_unchanged(&info).is_some_and(is_still_flagged)
            || !self.shared.context.is_current(&criteria)
        {
            self.request.group.fanotify.flush_ignore_marks();
        }
        Some(())
    }
}
