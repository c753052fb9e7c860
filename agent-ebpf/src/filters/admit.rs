//! Decides whether a process may send an event, by the allowlists and by its rate limit.

use agent_common::kind::{Kind, Priority};
use agent_common::provenance::{PRELOAD, SCRIPT, UNTRUSTED, heeds_environment};
use agent_common::records::{Head, ProcessKey, flag};
use agent_common::settings::{ALLOW_COMMAND, ALLOW_EXECUTABLE, AllowKey, MAX_ALLOW_KEYS};
use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::macros::map;
use aya_ebpf::maps::lpm_trie::Key;
use aya_ebpf::maps::{LpmTrie, LruHashMap};

use crate::bpf::verifier::as_number;
use crate::bpf::{atomic, settings};
use crate::kernel::ptr::Untyped;
use crate::kernel::task::Task;
use crate::maps::global::Global;
use crate::maps::ring_share::Class;
use crate::paths::provenance;
use crate::records::draft::{Draft, LARGE};
use crate::ring::{self, Loss};

/// How many entries the allowlists have. While there are none, they cost one load.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".bss.ALLOWED_COUNT")]
static ALLOWED_COUNT: Global<u64> = Global::zeroed();

/// The allowlists' executables and commands, which the agent writes.
#[map]
static ALLOWED: LpmTrie<AllowKey, u32> =
    LpmTrie::with_max_entries(MAX_ALLOW_KEYS, BPF_F_NO_PREALLOC);

/// The processes that an allowlist covers, by pid. The whole process key is compared, so a stale
/// entry matches nothing, and an evicted one only lets events through.
#[map]
static MUTED: LruHashMap<u32, ProcessKey> = LruHashMap::with_max_entries(4096, 0);

const RATE_ENTRIES: u32 = 4096;

#[repr(C)]
struct Rate {
    /// The pid and the current second. Processes that share an entry reset each other's count,
    /// which only lets events through.
    owner: u64,
    events: u64,
}

#[unsafe(no_mangle)]
static RATES: Global<[Rate; RATE_ENTRIES as usize]> = Global::zeroed();

#[inline(always)]
fn has_allowlists() -> bool {
    atomic::load(ALLOWED_COUNT.get()) != 0
}

#[inline(never)]
fn is_marked(task: Task) -> bool {
    let key = task.key();
    // SAFETY: the value is only read, while the program holds the map.
    unsafe { MUTED.get(key.pid) }
        .is_some_and(|muted| muted.start_ns == key.start_ns && muted.exec_count == key.exec_count)
}

/// Whether an allowlist covers the task's process.
#[inline(always)]
pub fn is_muted(task: Task) -> bool {
    has_allowlists() && is_marked(task)
}

/// Marks a process as covered by an allowlist.
#[inline(always)]
pub fn mute(key: ProcessKey) {
    // If it fails, the process is reported after all.
    let _ = MUTED.insert(key.pid, key, 0);
}

/// Looks up the text at the address `text` in one allowlist. Returns its value, or zero.
#[inline(never)]
fn look_up(list: u32, text: u64) -> u32 {
    let mut key = core::mem::MaybeUninit::<Key<AllowKey>>::uninit();
    let Some(text) = Untyped::new(text) else { return 0 };
    // SAFETY: every field is written before the key is used. The text's length and bytes are
    // copied together, as they follow each other in both.
    unsafe {
        let fields = key.as_mut_ptr();
        (&raw mut (*fields).prefix_len).write_unaligned(size_of::<AllowKey>() as u32 * 8);
        (&raw mut (*fields).data.list).write_unaligned(list);
        text.copy_to((&raw mut (*fields).data.length).cast::<[u8; size_of::<AllowKey>() - 4]>());
        if list > ALLOW_COMMAND {
            (&raw mut (*fields).data.length).write_unaligned(0);
        }
        ALLOWED.get(key.assume_init_ref()).copied().unwrap_or(0)
    }
}

/// Mutes the process if an allowlist covers its exec. `path`, `args` and `environment` are the
/// offsets of those texts in the exec's record.
#[inline(always)]
pub fn apply_allowlists(draft: &mut Draft<LARGE>, path: u64, args: u64, environment: u64) {
    if !has_allowlists() || draft.fixed::<Head>().header.flags & UNTRUSTED != 0 {
        return;
    }
    let record = as_number(draft.contents().0 as u64);
    if look_up(ALLOW_EXECUTABLE, record + path) == 0 {
        // A caller can pass any arguments, so the executable must also be one that argv[0] names.
        let programs = look_up(ALLOW_COMMAND, record + args);
        let has_untrusted_script = draft.fixed::<Head>().header.flags & SCRIPT != 0;
        if programs == 0 || has_untrusted_script || look_up(programs, record + path) == 0 {
            return;
        }
    }
    if heeds_environment(draft.fixed()) && provenance::directs_loader_at(draft.0, environment) {
        draft.fixed::<Head>().header.flags |= PRELOAD;
        return;
    }
    let head: &mut Head = draft.fixed();
    head.header.flags |= flag::ALLOWLISTED;
    // If it fails, the process is reported after all.
    #[expect(clippy::needless_borrows_for_generic_args, reason = "a copy would take up stack")]
    let _ = MUTED.insert(&head.process.pid, &head.process, 0);
}

/// Counts an event, and returns how many the process has had in this second.
#[inline(always)]
fn rate_of(pid: u32, now: u64) -> u64 {
    let rate = RATES.of(pid);
    let owner = u64::from(pid) << 40 | (now / 1_000_000_000);
    if rate.owner != owner {
        *rate = Rate { owner, events: 0 };
    }
    atomic::add(&mut rate.events, 1);
    rate.events
}

#[inline(always)]
fn is_over_rate(kind: Kind, task: Task, now: u64) -> bool {
    // Counted apart from the process's other events, so that a flood of those can't hide them.
    const OF_WATCHED_FILES: u32 = (1 << 23) + RATE_ENTRIES / 2;
    if kind.spec().priority != Priority::Bulk || settings::rate_limit() == u32::MAX.into() {
        return false;
    }
    let is_watched = matches!(kind, Kind::FileOpen | Kind::FileWrite) && Class::of(kind).is_ruled();
    rate_of(task.pid() ^ if is_watched { OF_WATCHED_FILES } else { 0 }, now)
        > settings::rate_limit()
}

/// Whether the task may send this event. One that it may not is counted as allowlisted or lost.
#[inline(always)]
pub fn admit(kind: Kind, task: Task, now: u64) -> bool {
    if is_muted(task) {
        ring::count_allowlisted(kind);
        return false;
    }
    if is_over_rate(kind, task, now) {
        ring::count_produced(kind);
        ring::count_lost(kind, Loss::RateLimit);
        return false;
    }
    true
}
