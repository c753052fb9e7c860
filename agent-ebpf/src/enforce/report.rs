//! Acts on a violated policy's verdict, and tells the agent. A report that is lost changes no
//! verdict.

use agent_common::access::AccessKind;
use agent_common::automaton::{MAX_LABEL_BYTES, Verdict, policy_flag};
use agent_common::hash::mix;
use agent_common::kind::Kind;
use agent_common::payloads::{Violation, violation};
use agent_common::selection::CACHE_BITS;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

use crate::bpf::atomic::{self, load, swap};
use crate::bpf::settings::{self, field};
use crate::bpf::verifier::{as_number, global_argument};
use crate::enforce::counters::counters;
use crate::enforce::request::{ALLOWED, AUDITED, AccessRequest, Accesses, DENIED, flag};
use crate::enforce::runtime;
use crate::enforce::table::Table;
use crate::entry::event::Event;
use crate::entry::timing::now;
use crate::kernel::location::Location;
use crate::kernel::ptr::Untyped;
use crate::kernel::task::Task;
use crate::maps::global::{SET_BY_AGENT, element};
use crate::records::draft::{Draft, Memory, SMALL, Slot};

/// Hashes of the actions that behavior-modeling has recorded lately, each at the index that its top
/// bits give.
#[map]
static POLICY_SEEN: Array<u64> = Array::with_max_entries(SET_BY_AGENT, 0);

/// Whether the dentry is the agent's binary. It goes by directory and name, so that an upgraded
/// binary counts and a file of the same name elsewhere doesn't.
#[inline(never)]
fn is_agent_binary(dentry: u64) -> bool {
    let check = || {
        let directory =
            Untyped::new(dentry)?.follow(field!(DentryParent))?.follow(field!(DentryInode))?;
        let device =
            directory.follow(field!(InodeSuperblock))?.get::<u32>(field!(SuperblockDevice));
        let mut name = [0; 2];
        runtime::write_name(dentry, &mut name);
        Some(
            u64::from(device) == settings::enforcement(|it| &it.own_device)
                && directory.get::<u64>(field!(InodeNumber))
                    == settings::enforcement(|it| &it.own_folder)
                && name[0] == settings::enforcement(|it| &it.own_name[0])
                && name[1] == settings::enforcement(|it| &it.own_name[1]),
        )
    };
    check().unwrap_or(false)
}

#[inline(always)]
fn executable_of(task: Task) -> u64 {
    let location = task.executable().and_then(Location::of_file);
    location.map_or(0, |location| as_number(location.dentry.address()))
}

/// Whether root is running the agent in that task.
#[inline(always)]
pub fn runs_agent(task: Task) -> bool {
    task.is_root() && is_agent_binary(executable_of(task))
}

/// Whether root or the scanner's sandbox is running the agent, or about to.
#[inline(always)]
fn is_agent(task: Task, request: &AccessRequest) -> bool {
    let is_exec = request.flags & flag::IS_EXEC != 0;
    // A command that the agent starts must be signed like any other.
    let is_of_next_program =
        is_exec && request.violated_access & Accesses::ACCESS as u8 == AccessKind::Unsigned as u8;
    task.is_root_or_scanner()
        && ((!is_of_next_program && is_agent_binary(executable_of(task)))
            || (is_exec && is_agent_binary(request.path.dentry)))
}

/// Whether this action hasn't been recorded in this second. A model needs each action only once,
/// and repeats would fill the ring.
#[inline(never)]
fn is_new_action(task: Task, request: &AccessRequest, now: u64) -> bool {
    let name_hash =
        Untyped::new(request.path.dentry).map_or(0, |it| it.get::<u32>(field!(DentryNameHash)));
    let [first, second, third] = request.key.0;
    let what = (u64::from(request.policy) << 52) ^ u64::from(request.unlisted) << 20;
    let parts = [first, second, third, request.path.dentry, request.old_path.dentry, request.text];
    let start = mix(mix(now >> 30, what ^ u64::from(name_hash)), executable_of(task));
    let id = parts.into_iter().fold(start, mix);
    let index = id >> (u64::BITS - CACHE_BITS);
    element(&POLICY_SEEN, index as u32).is_none_or(|seen| load(seen) != id && swap(seen, id) != id)
}

#[inline(always)]
fn denies(request: &AccessRequest) -> bool {
    request.verdict.denies() && request.flags & flag::CANNOT_DENY == 0
}

/// Reports the violation in the request, and returns [`ALLOWED`], [`AUDITED`] or [`DENIED`].
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn uphold(request: *mut AccessRequest) -> u32 {
    let Some(request) = global_argument(request) else { return ALLOWED };
    match weigh(request) {
        EXEMPT => return ALLOWED,
        UNREPORTED => return if denies(request) { DENIED } else { ALLOWED },
        _ => {}
    }
    if !send(request)
        && let Some(counters) = counters()
    {
        atomic::add(&mut counters.lost, 1);
    }
    if denies(request) { DENIED } else { AUDITED }
}

const EXEMPT: u32 = 0;
const UNREPORTED: u32 = 1;
const REPORTED: u32 = 2;

/// Decides whether a violation is exempt, and if not, whether it is reported.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn weigh(request: *mut AccessRequest) -> u32 {
    let request = global_argument(request);
    let (Some(request), Some(table), Some(task)) = (request, Table::get(), Task::current()) else {
        return UNREPORTED;
    };
    let (header, now) = (table.header(request.policy), now());
    if header.flags & policy_flag::SPARES_AGENT != 0 && is_agent(task, request) {
        return EXEMPT;
    }
    let is_modelled =
        header.flags & policy_flag::IS_MODELING != 0 && request.verdict.rule() == Verdict::UNLISTED;
    let is_reported = if is_modelled {
        now / 1_000_000_000 < header.records_until.into() && is_new_action(task, request, now)
    } else {
        request.flags & flag::IS_QUIET == 0
    };
    if is_reported { REPORTED } else { UNREPORTED }
}

/// Sends the violation. The record holds the names of its policy and rule, since it may be read by
/// a later agent with other policies.
#[inline(always)]
fn send(request: &mut AccessRequest) -> bool {
    let Some(task) = Task::current() else { return false };
    let event = Event::tracking(Kind::Violation, task, now());
    let Some(mut draft) = Draft::small(Kind::Violation) else { return false };
    let payload: &mut Violation = event.write(draft.begin());
    write_payload(payload, request);
    append_texts(draft.0, request);
    append_place(draft.0, request.path.mount, request.path.dentry);
    append_place(draft.0, request.old_path.mount, request.old_path.dentry);
    draft.send(Kind::Violation)
}

#[inline(never)]
fn write_payload(payload: &mut Violation, request: &AccessRequest) {
    let flag_if = |flag: u8, is_set: bool| if is_set { flag } else { 0 };
    (payload.key, payload.unlisted) = (request.key, request.unlisted);
    payload.hook = request.hook.into();
    payload.access = request.violated_access & Accesses::ACCESS as u8;
    payload.flags = flag_if(violation::IS_DENIED, denies(request))
        | flag_if(violation::IS_UNRESOLVED, request.was_unresolved != 0)
        | flag_if(violation::IS_EXEC, request.flags & flag::IS_EXEC != 0)
        | flag_if(violation::HAS_PATH, request.path.dentry != 0)
        | flag_if(violation::HAS_OLD_PATH, request.old_path.dentry != 0);
}

/// Appends the policy's label, the rule's name and the request's text. It is a function of its own,
/// so that its locals are off the stack during the walk of a path.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn append_texts(slot: *mut Slot<SMALL>, request: *mut AccessRequest) -> u32 {
    let Some((slot, request)) = global_argument(slot).zip(global_argument(request)) else {
        return 0;
    };
    // The caller still holds the slot.
    let mut draft = core::mem::ManuallyDrop::new(Draft(slot));
    if let Some(table) = Table::get() {
        let header = table.header(request.policy);
        // The list starts with the name for what is unlisted.
        let rule = request.verdict.rule();
        let rule = if rule == Verdict::UNLISTED { 0 } else { u32::from(rule) + 1 };
        for word in [header.label, *table.word(header.rule_names + rule)] {
            let address = as_number(core::ptr::from_ref(table.word(word)) as u64);
            draft.string::<MAX_LABEL_BYTES>(Memory::Kernel, address);
        }
    }
    draft.limited_string::<MAX_LABEL_BYTES>(request.text, request.text_limit as usize);
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn append_place(slot: *mut Slot<SMALL>, mount: u64, dentry: u64) -> u32 {
    if let Some((slot, dentry)) = global_argument(slot).zip(Untyped::new(dentry)) {
        slot.path(Location { mount, dentry });
    }
    0
}
