//! Decides from the verdict cache whether an open can go on at once, and queues it otherwise. This
//! runs on a reader thread, so it must not log or open a file.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use agent_base::clock::{self, SECOND_NS};
use agent_base::locks::lock;
use agent_base::shares::{Permit, Share};
use agent_common::account::Account;
use agent_common::gate::{FileInfo, MAX_FILES, command, file_flag};
use agent_event::ScanTrigger;
use agent_policy::model::Action;

use super::criteria::{Needs, time_to_check};
use super::fanotify::OpenEvent;
use super::group::{Group, Waiter};
use super::opener::{Opener, path_of};
use super::request::{Class, Request};
use super::shared::Shared;
use super::status::Undecided;
use super::tasks::Task;
use super::{alerts, workers};

/// At this many entries, the kernel's verdict cache is evicted.
const FULL_CACHE: u64 = MAX_FILES as u64 / 4 * 3;
const WAIT_FOR_ROOM: Duration = Duration::from_millis(2);
/// How far an audit may fall behind, in time and in events. The kernel's queue holds twice as many.
const MAX_BACKLOG: (Duration, usize) = (Duration::from_secs(10), 8192);
/// With fewer requests queued, a small one skips the look-up of its user for the quota.
const QUIET: usize = 3;

fn opener_if_watched(shared: &Shared, event: &OpenEvent, info: &FileInfo) -> Option<Arc<Opener>> {
    let path = path_of(&event.file);
    let is_watched = event.pid == shared.own_pid
        || path.as_ref().is_none_or(|path| shared.mounts.table().watches(info.mount_id, path));
    is_watched.then(|| {
        Arc::new(Opener {
            pid: event.pid,
            trigger: if event.is_exec { ScanTrigger::Exec } else { ScanTrigger::Open },
            path,
            mount_id: info.mount_id,
            time_ns: clock::monotonic_ns(),
            process: OnceLock::new(),
        })
    })
}

/// Denies the open if the reader panics, because its process would otherwise wait for ever.
struct Unanswered<'a>(&'a Group, RawFd);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.fanotify.respond(self.1, false);
        }
    }
}

/// Responds to the open at once unless it must wait for a verdict, and queues any work that its
/// file needs.
pub fn handle_open(shared: &Arc<Shared>, group: &Arc<Group>, event: OpenEvent) {
    let (context, descriptor, blocks) =
        (&shared.context, event.file.as_raw_fd(), group.fanotify.blocks());
    let _unanswered = Unanswered(group, descriptor);
    let respond = |allows| blocks && group.fanotify.respond(descriptor, allows);
    let is_own = event.pid == shared.own_pid;
    let info = (!is_own || shared.canary.is_active())
        .then(|| shared.verdicts.file_info(&event.file, group.command_for(command::DESCRIBE)).ok());
    let Some(info) = info.flatten().filter(|info| !is_own || shared.canary.is(info)) else {
        context.count_undecided(Undecided::Unreadable, (!is_own).into());
        respond(true);
        return;
    };
    context.counts.requests.add((!is_own).into());
    if info.files >= FULL_CACHE {
        context.tasks.add(Task::EvictCache);
    }

    let (criteria, has) = (context.criteria(), |flag| info.flags & flag != 0);
    let (needs, has_no_writers) =
        (Needs::of(&info, &criteria, &context.options), !has(file_flag::HAS_WRITERS));
    let checks = needs.check && has_no_writers;
    // An audit sees the open late, when a reader may have closed the file, so only a blocked open
    // can be known to be write-only.
    let reads = info.size > 0 && !(blocks && info.is_write_only(event.pid));
    let opener = (needs.scan && reads).then(|| opener_if_watched(shared, &event, &info)).flatten();
    let fits = context.options.signatures.max_size.is_none_or(|limit| info.size <= limit);
    // A large file outside the watched paths isn't worth a scan.
    let can_be_clean = fits && (opener.is_some() || info.size <= agent_scan::WHOLE_BYTES);
    let now_seconds = clock::wall_ns() as u64 / SECOND_NS;
    let gets_ignore_mark = has_no_writers
        && (can_be_clean || !needs.scan)
        && group.gets_ignore_mark(&info, needs.scan && opener.is_none(), now_seconds);
    let denies = |action| blocks && action == Some(Action::Deny);
    let awaited_scan = opener.clone().filter(|_| denies(context.options.on_access_action()));
    let awaits_check = checks && denies(criteria.signed);
    let (is_blocked, is_due) = (awaited_scan.is_some() || awaits_check, checks || opener.is_some());
    context.counts.cached.add((!is_due).into());
    if !is_blocked {
        respond(true);
    }
    if !is_due && !gets_ignore_mark {
        return;
    }

    let scans = needs.scan && (opener.is_some() || gets_ignore_mark);
    let class = match (scans && fits, checks) {
        (true, _) if !is_due => Class::Background,
        (true, _) => Class::of_scan(info.size),
        (false, true) => Class::of_check(info.size),
        (false, false) => Class::Small,
    };
    let account = match &opener {
        _ if class == Class::Small && shared.queue.slots.in_use() < QUIET => Account::UNKNOWN,
        Some(opener) => opener.account(&shared.verdicts),
        None => shared.account_of(event.pid),
    };
    let share = Share { account, filesystem: info.device };
    let Some(slot) = admit(shared, group, share, is_due) else {
        // An open that only awaits a signature check may go on: the BPF hooks refuse unverified
        // code.
        let allows = awaited_scan.is_none_or(|it| {
            it.allows(&shared.verdicts, context.options.fallback, Undecided::Overloaded)
        });
        let is_denied = is_blocked && respond(allows) && !allows;
        return match opener {
            Some(opener) => {
                alerts::report_undecided(shared, &opener, Undecided::Overloaded, is_denied)
            }
            None => context.count_undecided(Undecided::Overloaded, is_due.into()),
        };
    };
    if is_blocked {
        let timeout = context.options.timeout;
        let extra = if awaits_check { time_to_check(info.size, timeout) } else { Duration::ZERO };
        let (deadline, filesystem) = (Instant::now() + timeout + extra, info.device);
        let waiter = Waiter { deadline, is_late: false, filesystem, opener: awaited_scan };
        lock(&group.waiters).insert(descriptor, waiter);
    }
    let (file, group, slot) = (event.file, group.clone(), slot.into());
    let request = Request {
        file,
        group,
        info,
        class,
        checks,
        scans,
        is_blocked,
        opener,
        gets_ignore_mark,
        slot,
    };
    workers::add(shared, request);
}

/// Takes a slot in the queue, if the share's quota allows. Work that isn't due gets only spare
/// slots.
fn admit(shared: &Shared, group: &Group, share: Share, is_due: bool) -> Option<Permit> {
    let slots = &shared.queue.slots;
    if !is_due {
        return slots.admit_optional(share);
    }
    slots.admit(share).or_else(|| {
        // An audit group blocks no process, so a burst can wait in the kernel's queue.
        let mut backlog = (!group.fanotify.blocks()).then(|| lock(&group.readers.backlog))?;
        let since = *backlog.get_or_insert_with(Instant::now);
        let may_wait =
            || since.elapsed() < MAX_BACKLOG.0 && group.fanotify.queued() < MAX_BACKLOG.1;
        std::iter::from_fn(|| may_wait().then(|| thread::sleep(WAIT_FOR_ROOM)))
            .find_map(|()| slots.admit(share))
    })
}
