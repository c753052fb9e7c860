//! Counts what came of a scan on access, and reports it to the event loop.

use std::collections::BTreeSet;
use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use agent_event::{Malware, ScanTrigger, Text};
use agent_scan::Finding;

use super::context::Report;
use super::opener::Opener;
use super::shared::Shared;
use super::status::Undecided;

/// The most members that an alert names.
const MAX_MEMBERS: usize = 16;

/// Counts and reports an open that got no verdict.
pub fn report_undecided(shared: &Shared, opener: &Opener, why: Undecided, is_denied: bool) {
    shared.context.count_undecided(why, 1);
    if !opener.is_exempt(&shared.verdicts) {
        report(shared, opener, Err(why), is_denied, None);
    }
}

/// Reports malware. If `scanned` has the metadata from before the scan, the file is also
/// quarantined.
pub fn report_finding(
    shared: &Shared,
    opener: &Opener,
    file: &File,
    (findings, scanned): (&[Finding], Option<&Metadata>),
    is_denied: bool,
) {
    if opener.is_canary() {
        return shared.canary.set_found();
    }
    if opener.is_exempt(&shared.verdicts) {
        return;
    }
    shared.context.counts.found.add(1);
    shared.context.counts.denied.add(is_denied.into());
    let quarantined = scanned.and_then(|scanned| {
        let seen = opener.path.clone().unwrap_or_default();
        let path = shared.mounts.table().own_path(opener.mount_id, &seen).unwrap_or(seen);
        shared.context.quarantine(&path, file, scanned, findings)
    });
    report(shared, opener, Ok(findings), is_denied, quarantined);
}

fn report(
    shared: &Shared,
    opener: &Opener,
    findings: Result<&[Finding], Undecided>,
    is_denied: bool,
    quarantined: Option<Result<String, String>>,
) {
    let what = malware(opener.trigger, opener.path.as_deref(), findings);
    let message = Report::Malware {
        what: Malware { is_denied, quarantined, ..what }.into(),
        pid: opener.pid,
        head: opener.process(&shared.verdicts).map(|it| it.head.into()),
        time_ns: opener.time_ns,
    };
    let is_sent = shared.context.send(opener.account(&shared.verdicts), message);
    shared.context.counts.alerts_lost.add((!is_sent).into());
}

/// The alert's part for a file that is left as it is. `path` is `None` if it is too long to read.
pub fn malware(
    trigger: ScanTrigger,
    path: Option<&Path>,
    findings: Result<&[Finding], Undecided>,
) -> Malware {
    let bytes = path.map(|path| path.as_os_str().as_bytes().to_vec());
    let distinct = |text: fn(&Finding) -> Option<&String>| {
        let all = BTreeSet::from_iter(findings.iter().copied().flatten().filter_map(text));
        Vec::from_iter(all.into_iter().cloned())
    };
    let mut members = distinct(|it| it.member.as_ref());
    members.truncate(MAX_MEMBERS);
    Malware {
        trigger,
        path: Text { truncated: bytes.is_none(), bytes: bytes.unwrap_or_default() },
        is_denied: false,
        findings: findings.map(|_| distinct(|it| Some(&it.name))).map_err(Undecided::name),
        members,
        quarantined: None,
    }
}
