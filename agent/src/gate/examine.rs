//! Reads a file for its verdicts, gives them to the kernel, and answers whoever waits. This may
//! stall, and then the warden answers.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use agent_common::gate::{Known, Look, Signature, ask, look};

use super::Guard;
use super::desk::{Note, Plan};
use super::lane::Lane;
use super::reader::Needs;
use super::request::Request;
use super::status::Undecided;
use crate::locks::lock;
use crate::policy::model::Action;
use crate::scan::{Finding, Outcome};
use crate::trust::{Interruption, Store, Verdict};
use crate::{clock, descriptor};

/// Work goes on past its waiter's deadline, for the sake of the next open.
const MAX_WORK: Duration = Duration::from_secs(60);
/// A signature's check gets a second more for this much, since the price of being late is a refusal.
const BYTES_PER_SECOND: u64 = 8 << 20;
const MAX_EXTRA_TIMEOUTS: u32 = 5;
/// A write, a sweep or a reload can spoil a check.
const CHECK_ATTEMPTS: usize = 3;

struct Examination<'a> {
    guard: &'a Guard,
    lane: &'a Lane,
    file: &'a File,
    deadline: Instant,
}

pub fn run(guard: &Arc<Guard>, request: Request) {
    let Request { opening, look, is_held, asker, earns_pass, hand } = request;
    let file = opening.file;
    let (lane, options) = (&*hand.0, &guard.desk.options);
    let deadline = Instant::now() + MAX_WORK.max(options.timeout);
    let examination = Examination { guard, lane, file: &file, deadline };
    let release = |allows: &dyn Fn() -> bool| {
        is_held.then(|| lane.release(file.as_raw_fd(), allows)).flatten()
    };
    let needs = Needs::of(&look, &guard.desk.plan(), guard);
    if needs.check {
        (0..CHECK_ATTEMPTS).any(|_| examination.check());
    }
    let scans = needs.scan && (asker.is_some() || earns_pass);
    if scans && (asker.is_none() || options.only_audits) {
        release(&|| true);
    }
    let scanned = (scans && options.quarantines).then(|| file.metadata().ok()).flatten();
    let outcome = if scans { examination.scan() } else { Ok(Vec::new()) };
    if earns_pass {
        examination.pass(opening.is_held);
    }
    match (asker, outcome) {
        (Some(asker), Ok(findings)) if !findings.is_empty() => {
            let is_denied = release(&|| asker.is_exempt(guard)) == Some(false);
            asker.report_find(guard, (file, hand), (findings, scanned), is_denied);
        }
        (Some(asker), Err(why)) => {
            let allowed = release(&|| asker.allows_undecided(guard));
            // Otherwise its deadline has been reported.
            if allowed.is_some() || options.only_audits {
                asker.report_undecided(guard, why, allowed == Some(false));
            }
        }
        _ => _ = release(&|| true),
    }
}

fn is_cacheable(look: &Look) -> bool {
    look.inode != 0 && look.known.has(Known::CLAIMED) && look.flags & look::HAS_WRITERS == 0
}

impl Examination<'_> {
    fn look(&self, what: u64) -> Option<Look> {
        self.guard.verdicts.look(self.file, self.lane.ask(what)).ok()
    }

    /// The file now, if nothing can have changed it since the claim.
    fn look_again(&self, claimed: &Look) -> Option<Look> {
        let now = if claimed.inode == claimed.visible {
            self.look(ask::LOOK)?
        } else {
            // After a copy-up, reading our descriptor gives another file than it was opened on.
            // Only a new open shows that.
            let path = descriptor::path(self.file);
            let again =
                File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
            self.guard.verdicts.look(again, ask::LOOK).ok()?
        };
        let is_same = now.inode == claimed.inode && now.known.continues(claimed.known);
        (is_same && is_cacheable(claimed) && is_cacheable(&now)).then_some(now)
    }

    fn commit(&self, claimed: &Look, plan: &Arc<Plan>, change: impl Fn(Known) -> Known) -> bool {
        // A swap fails only if another thread's has come first.
        while let Some(now) = self.look_again(claimed).filter(|_| self.guard.desk.is_current(plan))
        {
            if self.guard.verdicts.swap(now.inode, now.known, change(now.known)) {
                return true;
            }
        }
        false
    }

    /// False if it is worth trying again.
    fn check(&self) -> bool {
        let (desk, plan) = (&self.guard.desk, self.guard.desk.plan());
        let claimed = self.look(ask::CLAIM).filter(is_cacheable);
        let wanted = claimed.filter(|look| Needs::of(look, &plan, self.guard).check);
        let (Some(claimed), Some(store)) = (wanted, &plan.trust) else { return true };
        let (signature, is_code) = match self.signature(store, &claimed) {
            Ok(Some(signature)) => (signature, true),
            Ok(None) => (Signature::Unsigned, false),
            Err(Interruption::Changed) => return false,
            Err(why) => {
                // Its deadline has been counted.
                let is_late = matches!(why, Interruption::TimedOut);
                desk.undecided[Undecided::Unreadable as usize].add((!is_late).into());
                return true;
            }
        };
        let is_kept =
            self.commit(&claimed, &plan, |it| it.with_signature(signature, plan.trust_epoch));
        if is_kept && is_code {
            let is_trusted = signature == Signature::Trusted;
            (if is_trusted { &desk.counts.trusted } else { &desk.counts.refused }).add(1);
            if plan.signed == Some(Action::Audit) {
                let time_ns = clock::monotonic_ns();
                // Without it, the code is listed as unverified.
                let _ =
                    desk.notes.try_send(Note::Checked { inode: claimed.inode, signature, time_ns });
            }
        }
        is_kept
    }

    /// `None` for a file that isn't code.
    fn signature(&self, store: &Store, claimed: &Look) -> Result<Option<Signature>, Interruption> {
        // Its server could show us one content, and the process another.
        if claimed.flags & look::IS_ON_FUSE != 0 {
            return Ok(Some(Signature::UntrustedFilesystem));
        }
        if !crate::trust::is_code(self.file)? {
            return Ok(None);
        }
        let most = self.guard.desk.options.timeout * MAX_EXTRA_TIMEOUTS;
        let extra = Duration::from_secs(claimed.size / BYTES_PER_SECOND).min(most);
        for waiter in lock(&self.lane.waiters).iter_mut() {
            if waiter.descriptor == self.file.as_raw_fd() {
                waiter.deadline = waiter.began + self.guard.desk.options.timeout + extra;
            }
        }
        match store.verify(self.file, Some(self.deadline + extra)) {
            Verdict::Trusted(_) => Ok(Some(Signature::Trusted)),
            Verdict::Refused(refusal) => Ok(Some(refusal.code())),
            Verdict::Undecided(why) => Err(why),
        }
    }

    /// Empty if the file is clean.
    fn scan(&self) -> Result<Vec<Finding>, Undecided> {
        let plan = self.guard.desk.plan();
        let claimed = self.look(ask::CLAIM).ok_or(Undecided::Unreadable)?;
        let wanted = plan.scanner.as_ref().filter(|_| !claimed.known.is_clean(plan.scan_epoch));
        let Some(scanner) = wanted else { return Ok(Vec::new()) };
        match scanner.scan(self.file, self.deadline) {
            Outcome::Found(findings) => Ok(findings),
            Outcome::Skipped(skip) => Err(skip.into()),
            Outcome::Clean => {
                self.guard.desk.counts.clean.add(1);
                self.commit(&claimed, &plan, |it| it.as_clean(plan.scan_epoch));
                Ok(Vec::new())
            }
        }
    }

    /// Tells fanotify to pass the file, if it has every verdict.
    fn pass(&self, is_held: bool) -> Option<()> {
        let (plan, look) = (self.guard.desk.plan(), self.look(ask::LOOK).filter(is_cacheable)?);
        let Needs { check: false, scan: false } = Needs::of(&look, &plan, self.guard) else {
            return None;
        };
        // The flags first, so that any write from now on rings the bell.
        let is_overlaid = look.inode != look.visible;
        if is_overlaid {
            self.look(ask::CLAIM_VISIBLE)?;
        }
        let passed = Known(look.known.0 | Known::PASSED);
        self.guard.verdicts.swap(look.inode, look.known, passed).then_some(())?;
        self.lane.group.pass(self.file, is_held).ok()?;
        // A bell or a reload in between has revoked the passes before this one was there.
        let stands = |now: Look| !is_overlaid || now.known_of_visible.has(Known::PASSED);
        if !self.look_again(&look).is_some_and(stands) || !self.guard.desk.is_current(&plan) {
            self.lane.group.revoke_passes();
        }
        Some(())
    }
}
