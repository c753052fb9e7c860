//! Holds an event until a second record brings the result of its system call.

use std::net::SocketAddr;

use agent_base::clock::SECOND_NS;
use agent_common::kind::Kind;
use agent_common::payloads::{AF_INET, AF_INET6};
use agent_common::records::{self as raw, LocalEnd};
use foldhash::HashMap;

use crate::detail::Detail;
use crate::ends::Ends;
use crate::event::{Event, Outcome};

/// After this long an event is emitted with an unknown outcome. It allows for one retransmitted
/// SYN.
const MAX_WAIT_NS: u64 = 3 * SECOND_NS;
const MAX_EVENTS: usize = 4096;

/// What an interrupted call returns inside the kernel, before it is restarted.
const ERESTARTSYS: i32 = 512;

/// Waiting events by thread id, because a thread makes one call at a time.
#[derive(Default)]
pub struct Pending {
    events: HashMap<u32, Event>,
    /// The newest is kept apart, since its result is nearly always the next record.
    newest: Option<Event>,
    /// Events that were emitted without their result.
    pub unanswered: u64,
}

impl Pending {
    pub fn is_empty(&self) -> bool {
        self.newest.is_none() && self.events.is_empty()
    }

    #[inline]
    pub fn hold(&mut self, mut event: Event, emit: &mut impl FnMut(&Event)) {
        event.outcome = Outcome::Unknown;
        self.file_newest();
        if self.events.len() >= MAX_EVENTS {
            self.make_room(emit);
        }
        self.newest = Some(event);
    }

    #[inline]
    fn file_newest(&mut self) {
        if self.newest.is_some() {
            self.events.extend(self.newest.take().map(|event| (event.tid, event)));
        }
    }

    /// Emits the oldest quarter. Most results come at once, so one user's blocked calls don't cost
    /// others their results.
    #[cold]
    fn make_room(&mut self, emit: &mut impl FnMut(&Event)) {
        let mut by_age = Vec::from_iter(self.events.values().map(|it| (it.time_ns, it.tid)));
        by_age.sort_unstable();
        by_age.iter().take(MAX_EVENTS / 4).for_each(|&(_, tid)| self.release(tid, emit));
    }

    /// Emits the thread's waiting event, if any, without a result.
    #[inline]
    pub fn release(&mut self, tid: u32, emit: &mut impl FnMut(&Event)) {
        self.file_newest();
        if !self.is_empty()
            && let Some(event) = self.events.remove(&tid)
        {
            self.unanswered += 1;
            emit(&event);
        }
    }

    pub fn name_module(&mut self, tid: u32, module: Vec<u8>) {
        self.file_newest();
        if let Some(Detail::Module { name, .. }) =
            self.events.get_mut(&tid).map(|event| &mut event.detail)
        {
            *name = Some(module);
        }
    }

    pub fn complete(&mut self, result: &raw::Outcome, emit: &mut impl FnMut(&Event)) {
        let tid = result.header.tid;
        if self.newest.as_ref().is_none_or(|event| event.tid != tid) {
            self.file_newest();
            self.newest = self.events.remove(&tid);
        }
        let Some(event) = &mut self.newest else { return };
        if event.kind as u32 == result.of_kind {
            event.outcome = outcome(event.kind, result.value);
            if let Some(Ends { source, destination, .. }) = &mut event.ends {
                // A socket still shows the port of a connect that has failed.
                if let Some(source) = source.as_mut().filter(|_| event.kind == Kind::Listen) {
                    source.set_port(0);
                }
                *source = local_end(*source, *destination, &result.local);
            }
        } else {
            self.unanswered += 1;
        }
        emit(event);
        self.newest = None;
    }

    /// Emits the events that have waited too long by `now_ns`, oldest first.
    pub fn expire(&mut self, now_ns: u64, emit: &mut impl FnMut(&Event)) {
        self.file_newest();
        let overdue =
            self.events.extract_if(|_, event| now_ns.saturating_sub(event.time_ns) >= MAX_WAIT_NS);
        let mut overdue: Vec<Event> = overdue.map(|(_, event)| event).collect();
        overdue.sort_by_key(|event| event.time_ns);
        self.unanswered += overdue.len() as u64;
        overdue.iter().for_each(emit);
    }
}

fn outcome(kind: Kind, value: i32) -> Outcome {
    match (kind, value.saturating_neg()) {
        (_, ..=0) => Outcome::Success,
        // The handshake goes on in the background.
        (Kind::Connect, libc::EINPROGRESS | libc::EALREADY | libc::EINTR) | (_, ERESTARTSYS) => {
            Outcome::Unknown
        }
        // The file existed when the hook ran, so this result belongs to a later call: the kernel
        // skipped this call's return probe.
        (Kind::FileUnlink | Kind::FileRmdir | Kind::FileRename, libc::ENOENT) => Outcome::Unknown,
        (_, errno) => Outcome::Failure(errno),
    }
}

/// Completes the address of a bind or a listen, or gives a connect its source.
fn local_end(
    given: Option<SocketAddr>,
    destination: Option<SocketAddr>,
    local: &LocalEnd,
) -> Option<SocketAddr> {
    let port = u16::from_be(local.port as u16);
    if let Some(given) = given {
        return Some(if given.port() == 0 { SocketAddr::new(given.ip(), port) } else { given });
    }
    let (family, ip) = if destination?.is_ipv4() {
        (AF_INET, [local.ip4.into(), 0])
    } else {
        (AF_INET6, local.ip6)
    };
    Ends::address(family, ip, local.port as u16)
        .filter(|end| port != 0 || !end.ip().is_unspecified())
}
