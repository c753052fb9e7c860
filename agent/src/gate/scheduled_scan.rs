//! Scheduled scans, on a thread that gets only the CPU and the disk that nothing else wants.

use std::io::ErrorKind;
use std::thread;
use std::time::{Duration, Instant};

use agent_base::clock;
use agent_base::messages::reason;
use agent_event::{Malware, ScanTrigger};
use agent_scan::sandbox::become_idle;
use agent_scan::{Job, OpenError, Outcome, Target, files_under};

use super::alerts;
use super::context::{Context, PANICKED, Report};
use super::status::{Scheduled, Undecided};

/// The limit is generous, because a thread at idle priority may have to wait a long while.
const TIME_PER_FILE: Duration = Duration::from_secs(600);
/// A file gets one more second for this many bytes.
const BYTES_PER_SECOND: u64 = 8 << 20;

pub fn run(context: &Context, counts: &Scheduled) {
    if let Err(error) = become_idle() {
        let cause = reason(&error);
        log::warn!(
            "scheduled scans run at normal priority: {cause}; allow sched_setscheduler and ioprio_set"
        );
    }
    loop {
        let (started, before, panics) =
            (Instant::now(), counts.clone(), context.counts.panics.get());
        for root in &context.options.scheduled {
            let files = || files_under(root, &context.options.quarantine_dir);
            context.catch_panic(|| files().for_each(|target| scan(context, counts, target)));
        }
        // A gate that watches opens has a maintenance thread, which logs the panic.
        if !context.options.watches() && context.counts.panics.get() > panics {
            log::warn!("{PANICKED}");
        }
        counts.rounds.add(1);
        let [clean, found, skipped] = [
            (&counts.clean, before.clean),
            (&counts.found, before.found),
            (&counts.skipped, before.skipped),
        ]
        .map(|(now, before)| now.get() - before.get());
        log::info!("scheduled scan: {clean} clean, {found} found, {skipped} skipped");
        thread::sleep(context.options.scan_interval.saturating_sub(started.elapsed()));
    }
}

fn scan(context: &Context, counts: &Scheduled, mut target: Target) {
    let Some(scanner) = context.criteria().scanner.clone() else { return };
    let (findings, quarantined) = match target.open() {
        Err(OpenError::Failed(error)) if error.kind() != ErrorKind::NotFound || target.is_named => {
            (Err(Undecided::Unreadable), None)
        }
        // The file is gone, or is of a type that has no content.
        Err(_) => return,
        Ok((file, metadata)) => {
            let extra = Duration::from_secs(metadata.len() / BYTES_PER_SECOND);
            let mut job = Job::new(&target.path, TIME_PER_FILE + extra);
            job.is_idle = true;
            match context.catch_panic(|| scanner.scan(&file, job).outcome) {
                Some(Outcome::Clean) => return counts.clean.add(1),
                Some(Outcome::Skipped(skip)) => (Err((&skip).into()), None),
                Some(Outcome::Found(findings)) => {
                    let quarantined = context.quarantine(&target.path, &file, &metadata, &findings);
                    (Ok(findings), quarantined)
                }
                None => (Err(Undecided::Failed), None),
            }
        }
    };
    (if findings.is_ok() { &counts.found } else { &counts.skipped }).add(1);
    let what = alerts::malware(
        ScanTrigger::Schedule,
        Some(&target.path),
        findings.as_deref().map_err(|&why| why),
    );
    let what = Malware { quarantined, ..what };
    let report =
        Report::Malware { what: what.into(), pid: 0, head: None, time_ns: clock::monotonic_ns() };
    context.send_blocking(report);
}
