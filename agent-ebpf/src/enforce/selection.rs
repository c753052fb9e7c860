//! Finds a task's policies from the names of its cgroups, and caches them for each cgroup.

use core::mem::MaybeUninit;

use agent_common::hash::mix;
use agent_common::selection::{
    ANY_CONTAINER, Bound, CACHE_BITS, MAX_DEPTH, MAX_PER_WORKLOAD, Name, OUT_OF_SCOPE,
    OVERFLOW_POLICY, PathKey, SELF_TEST_POLICY,
};
use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};

use crate::bpf::atomic::{self, load, store};
use crate::bpf::repeat::{CONTINUE, STOP, repeat};
use crate::bpf::settings::{self, fact, field};
use crate::bpf::verifier::{as_number, global_argument, opaque, zero_words};
use crate::enforce::counters::counters;
use crate::filters::scope;
use crate::kernel::ptr::Untyped;
use crate::kernel::task::{Task, cgroup_serial};
use crate::maps::global::{Global, SET_BY_AGENT, element};

/// The policies that the agent has bound to each key of a cgroup.
#[map]
static POLICY_BINDINGS: HashMap<u64, Bound> =
    HashMap::with_max_entries(SET_BY_AGENT, BPF_F_NO_PREALLOC);

/// The agent raises this number after each change of the bindings, which invalidates the cache.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".bss.POLICY_EPOCH")]
static POLICY_EPOCH: Global<u64> = Global::zeroed();

/// A two-way cache of selections. A miss costs only time.
#[map]
static POLICY_CACHE: Array<[CacheEntry; 2]> = Array::with_max_entries(SET_BY_AGENT, 0);

#[repr(C)]
struct CacheEntry {
    words: [u64; 4],
    /// Of the words and their key, so that a half-written entry is a miss.
    checksum: u64,
}

/// A task's policies: 16-bit numbers up to the first zero, with two flags above the last.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Selection(pub [u64; 4]);

const NUMBER_BITS: u16 = 0x3fff;
const IN_CONTAINER: u64 = 1 << 63;
/// Some policy selects the task that doesn't select the whole host.
const IN_WORKLOAD: u64 = 1 << 62;

#[inline(always)]
fn checksum(key: u64, [first, second, third, last]: [u64; 4]) -> u64 {
    key.wrapping_add(first) ^ second.wrapping_add(third << 1) ^ last.wrapping_mul(3)
}

impl Selection {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0[0] == 0
    }

    #[inline(always)]
    pub fn is_in_container(&self) -> bool {
        self.0[3] & IN_CONTAINER != 0
    }

    /// Translates a selection from another generation of policies, if that is possible without the
    /// task.
    #[inline(always)]
    pub fn renumbered(&self) -> Option<Self> {
        if settings::watches_cgroup() && self.0[0] <= SELF_TEST_POLICY.into() {
            return Some(Self([0; 4]));
        }
        (self.0[3] & IN_WORKLOAD == 0).then(Self::host_wide)
    }

    /// A hash, for telling selections apart.
    #[inline(always)]
    pub fn fingerprint(&self) -> u64 {
        self.0.into_iter().fold(0, mix)
    }

    #[inline(always)]
    fn numbers(&mut self) -> &mut Bound {
        zerocopy::transmute_mut!(&mut self.0)
    }

    #[inline(always)]
    pub fn policy(&mut self, position: usize) -> u16 {
        self.numbers().get(opaque(position)).map_or(0, |number| number & NUMBER_BITS)
    }

    #[inline(always)]
    fn host_wide() -> Self {
        // SAFETY: the entry is only read, and this one never changes.
        let bound = unsafe { POLICY_BINDINGS.get(PathKey::ROOT.0) };
        // SAFETY: the sizes are equal, and the kernel aligns a map's values.
        Self(bound.map_or([0; 4], |bound| unsafe { *core::ptr::from_ref(bound).cast() }))
    }
}

impl CacheEntry {
    #[inline(always)]
    fn read(&self, key: u64) -> Option<[u64; 4]> {
        let [first, second, third, last] = &self.words;
        let words = [load(first), load(second), load(third), load(last)];
        (load(&self.checksum) == checksum(key, words)).then_some(words)
    }
}

/// The memory in which a selection is found.
#[repr(C)]
pub struct Search {
    selection: Selection,
    cgroup: u64,
    level: u64,
    path: PathKey,
    name: Name,
    name_address: u64,
    word: u64,
}

impl Search {
    #[inline(always)]
    pub fn run(room: &mut MaybeUninit<Self>, task: Task) -> &Selection {
        // SAFETY: the room is there.
        unsafe { Self::run_at(room.as_mut_ptr(), task) }
    }

    /// Finds the task's selection. A kernel thread is under no policy.
    ///
    /// # Safety
    /// There must be room for a search, for as long as the result is used.
    #[inline(always)]
    pub unsafe fn run_at(room: *mut Self, task: Task) -> &'static Selection {
        // SAFETY: the caller vouches for the room, which is written before it is read.
        let none = || unsafe {
            zero_words!(room, 0 1 2 3);
            &(*room).selection
        };
        let Some(set) = task.follow(field!(TaskCgroups)).filter(|_| task.kernel_thread_flag() == 0)
        else {
            return none();
        };
        let key = cgroup_serial(set).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let index = key >> (u64::BITS - CACHE_BITS);
        let Some([first, second]) = element(&POLICY_CACHE, index as u32) else { return none() };
        let key = key ^ load(POLICY_EPOCH.get()).wrapping_mul(0xc2b2_ae3d_27d4_eb4f);
        if let Some(words) = first.read(key).or_else(|| second.read(key)) {
            // SAFETY: as above.
            return unsafe {
                (&raw mut (*room).selection).write(Selection(words));
                &(*room).selection
            };
        }
        const { assert!(size_of::<Self>() == 15 * 8) };
        // SAFETY: as above.
        unsafe {
            zero_words!(room, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14);
            search_and_remember(room, as_number(set.address()), key, index);
            &(*room).selection
        }
    }
}

/// Finds and caches the selection of the `css_set` at that address. With cgroup v1, the `pids`
/// hierarchy counts too.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn search_and_remember(search: *mut Search, set: u64, key: u64, index: u64) -> u32 {
    let Some((search, set)) = global_argument(search).zip(Untyped::new(set)) else { return 0 };
    // The key has the epoch in it, so the bindings must not be read before that was.
    atomic::fence();
    if settings::watches_cgroup() && !scope::contains(set.address()) {
        add_bound(&raw mut search.selection, OUT_OF_SCOPE);
    } else {
        search.selection = Selection::host_wide();
        search.cgroup = set.get(field!(CssSetUnified));
        descend(search);
        if let Some(legacy) = Task::legacy_cgroup(set) {
            search.cgroup = legacy.address();
            descend(search);
        }
    }
    if let Some([newer, older]) = element(&POLICY_CACHE, index as u32) {
        for word in 0..4 {
            store(&mut older.words[word], load(&newer.words[word]));
            store(&mut newer.words[word], search.selection.0[word]);
        }
        store(&mut older.checksum, load(&newer.checksum));
        store(&mut newer.checksum, checksum(key, search.selection.0));
    }
    0
}

/// Adds the policies of each of the cgroup's ancestors. It goes from the root down, so that cgroups
/// that a workload creates can't crowd out the policies that it is under.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn descend(search: *mut Search) -> u32 {
    let Some(mut search) = global_argument(search) else { return 0 };
    let Some(cgroup) = Untyped::new(search.cgroup) else { return 0 };
    (search.path, search.level) = (PathKey::ROOT, 0);
    repeat(cgroup.get::<u32>(field!(CgroupLevel)).min(MAX_DEPTH), next_level, &mut search);
    add_bound(&raw mut search.selection, search.path.exactly());
    0
}

extern "C" fn next_level(_: u64, search: &mut &mut Search) -> i64 {
    let search = &mut **search;
    search.level += 1;
    let name = || {
        let place = fact!(CgroupAncestors) + search.level as usize * 8;
        Untyped::new(search.cgroup)?
            .follow(place)?
            .follow(field!(CgroupNode))?
            .follow(field!(NodeName))
    };
    let Some(name) = name() else { return STOP };
    search.name_address = name.address();
    search.name.begin_child();
    repeat(256, next_byte, &mut &mut *search);
    search.path = search.path.child(&search.name);
    add_bound(&raw mut search.selection, search.path.0);
    add_bound(&raw mut search.selection, search.name.key());
    if search.name.container != 0 {
        search.selection.0[3] |= IN_CONTAINER;
        add_bound(&raw mut search.selection, ANY_CONTAINER);
        if add_bound(&raw mut search.selection, search.name.container) == 0 {
            add_bound(&raw mut search.selection, search.name.pod);
        }
        // A container that is nested in this one is not the pod's own.
        search.name.pod = 0;
    }
    CONTINUE
}

extern "C" fn next_byte(position: u64, search: &mut &mut Search) -> i64 {
    if position.is_multiple_of(8) {
        let name = Untyped::new(search.name_address);
        search.word = name.map_or(0, |name| name.get(position as usize));
    }
    let byte = search.word as u8;
    search.word >>= 8;
    search.name.read(byte);
    if byte == 0 { STOP } else { CONTINUE }
}

/// Adds the policies that are bound to `key`. Returns zero if it isn't bound, not even to none.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn add_bound(selection: *mut Selection, key: u64) -> u32 {
    let selection = global_argument(selection);
    // SAFETY: the entry is only read. One that changes meanwhile is followed by a new epoch.
    let (Some(selection), Some(bound)) = (selection, unsafe { POLICY_BINDINGS.get(key) }) else {
        return 0;
    };
    repeat(MAX_PER_WORKLOAD as u32, add_one, &mut (selection, bound));
    1
}

extern "C" fn add_one(position: u64, (selection, bound): &mut (&mut Selection, &Bound)) -> i64 {
    let Some(&policy) = bound.get(opaque(position as usize)).filter(|&&it| it != 0) else {
        return STOP;
    };
    if policy != SELF_TEST_POLICY {
        selection.0[3] |= IN_WORKLOAD;
    }
    for place in 0..opaque(MAX_PER_WORKLOAD) {
        let Some(number) = selection.numbers().get_mut(place) else { break };
        if *number & NUMBER_BITS == 0 || *number & NUMBER_BITS == policy {
            *number |= policy;
            return CONTINUE;
        }
    }
    if policy != SELF_TEST_POLICY {
        let last = &mut selection.numbers()[MAX_PER_WORKLOAD - 1];
        *last = *last & !NUMBER_BITS | OVERFLOW_POLICY;
        if let Some(counters) = counters() {
            atomic::add(&mut counters.overflows, 1);
        }
    }
    STOP
}

pub const NO_POLICY: u16 = 0;
pub const SEVERAL_POLICIES: u16 = u16::MAX;

/// The one policy that selects the task, or one of those two.
#[inline(always)]
pub fn only_policy(task: Task) -> u16 {
    Search::run(&mut MaybeUninit::uninit(), task).0[0].try_into().unwrap_or(SEVERAL_POLICIES)
}

/// Whether any policy selects the task. It isn't inlined, so that its stack is free again for a
/// request.
#[inline(never)]
pub fn has_policies(task: Task) -> bool {
    only_policy(task) != NO_POLICY
}

/// A task's policies, and room for finding those of the cgroup that it would move to.
#[repr(C)]
pub struct Migration {
    before: Selection,
    after: Search,
}

/// Leaves only the policies that would no longer select the current task in `destination`, the
/// address of a cgroup. With zero, it might be any.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn keep_left_behind(migration: *mut Migration, destination: u64) -> u32 {
    let set = Task::current().and_then(|task| task.follow(field!(TaskCgroups)));
    let Some((mut migration, set)) = global_argument(migration).zip(set) else { return 0 };
    // SAFETY: these are the words of the search.
    unsafe { zero_words!(&raw mut migration.after, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14) };
    migration.after.selection = Selection::host_wide();
    if destination != 0 {
        migration.after.cgroup = after_move(as_number(set.get(field!(CssSetUnified))), destination);
        descend(&raw mut migration.after);
        if let Some(legacy) = Task::legacy_cgroup(set) {
            migration.after.cgroup = after_move(as_number(legacy.address()), destination);
            descend(&raw mut migration.after);
        }
    }
    repeat((MAX_PER_WORKLOAD * MAX_PER_WORKLOAD) as u32, drop_if_kept, &mut migration);
    0
}

/// The cgroup that the task will have in the hierarchy of `cgroup`. A move changes only one
/// hierarchy.
#[inline(never)]
fn after_move(cgroup: u64, destination: u64) -> u64 {
    let hierarchy = |it| Untyped::new(it).map_or(0, |it| it.get::<u64>(field!(CgroupRoot)));
    if hierarchy(cgroup) == hierarchy(destination) { destination } else { cgroup }
}

/// Drops a policy from `before` if it is in `after` too. Each round compares one pair of positions.
extern "C" fn drop_if_kept(pair: u64, migration: &mut &mut Migration) -> i64 {
    let (old, new) = (pair as usize / MAX_PER_WORKLOAD, pair as usize % MAX_PER_WORKLOAD);
    let kept = migration.after.selection.policy(new);
    if let Some(number) = migration.before.numbers().get_mut(opaque(old))
        && kept != 0
        && *number & NUMBER_BITS == kept
    {
        // A zero would end the list, so use a policy that never restricts a move.
        *number = SELF_TEST_POLICY;
    }
    CONTINUE
}
