//! Finds a task's policies from the names of its cgroups, and remembers them for each cgroup.

use agent_common::facts::Fact;
use agent_common::selection::{
    ANY_CONTAINER, Bound, MAX_DEPTH, MAX_PER_WORKLOAD, Name, PathKey, SELF_TEST_POLICY,
};
use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};

use super::report::tally;
use super::argument;
use crate::atomic::{self, load, store};
use crate::kernel::{Typed, Untyped, as_number, opaque};
use crate::maps::{SET_BY_AGENT, element};
use crate::repeat::{CONTINUE, STOP, repeat};
use crate::settings::{self, fact};
use crate::task::Task;

#[map]
static POLICY_BINDINGS: HashMap<u64, Bound> =
    HashMap::with_max_entries(SET_BY_AGENT, BPF_F_NO_PREALLOC);

/// The agent raises it after each change of the bindings.
#[map]
static POLICY_EPOCH: Array<u64> = Array::with_max_entries(1, 0);

/// Each cgroup has two neighbouring places here. A miss costs time, and nothing else.
#[map]
static POLICY_CACHE: Array<[Remembered; 2]> = Array::with_max_entries(SET_BY_AGENT, 0);

#[repr(C)]
struct Remembered {
    words: [u64; 4],
    /// The words and their key combined, so that a half-written entry is a miss.
    seal: u64,
}

/// Policy numbers up to the first zero, with two flags above the last.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Selection(pub [u64; 4]);

const NUMBER_BITS: u16 = 0x3fff;
const IN_CONTAINER: u64 = 1 << 63;
const IN_WORKLOAD: u64 = 1 << 62;

#[inline(always)]
fn seal(key: u64, [first, second, third, last]: [u64; 4]) -> u64 {
    key.wrapping_add(first) ^ second.wrapping_add(third << 1) ^ last.wrapping_mul(3)
}

/// Tells cgroups apart, for as long as the kernel runs.
#[inline(always)]
pub fn cgroup_serial(set: Typed) -> u64 {
    let serial = |member, offset| set.follow(member).map_or(0, |it| it.get::<u64>(offset));
    let legacy = if settings::has(Fact::PidsController) {
        serial(fact!(CssSetControllers) + fact!(PidsController) * 8, fact!(CssSerial))
    } else {
        0
    };
    serial(fact!(CssSetUnified), fact!(CgroupSerial)) ^ legacy << 32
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

    /// Whether a policy selects it that doesn't select the whole host.
    #[inline(always)]
    pub fn is_in_workload(&self) -> bool {
        self.0[3] & IN_WORKLOAD != 0
    }

    #[inline(always)]
    pub fn is_same_as(&self, Self(other): &Self) -> bool {
        (0..4).fold(0, |differing, word| differing | self.0[word] ^ other[word]) == 0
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
    pub fn host_wide() -> Self {
        // SAFETY: the entry is only read, and this one never changes.
        let bound = unsafe { POLICY_BINDINGS.get(PathKey::ROOT.0) };
        // SAFETY: the sizes are equal, and the kernel aligns a map's values.
        Self(bound.map_or([0; 4], |bound| unsafe { *core::ptr::from_ref(bound).cast() }))
    }

    /// It must be empty before. A kernel thread is under no policy.
    #[inline(always)]
    pub fn find(&mut self, task: Task) -> Option<()> {
        let set = task.follow(fact!(TaskCgroups)).filter(|_| task.kernel_thread_flag() == 0)?;
        let epoch = load(element(&POLICY_EPOCH, 0)?);
        let key = cgroup_serial(set).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let index = key >> (u64::BITS - agent_common::selection::CACHE_BITS);
        let [newer, older] = element(&POLICY_CACHE, index as u32)?;
        let key = key ^ epoch.wrapping_mul(0xc2b2_ae3d_27d4_eb4f);
        if self.recall(key, newer) || self.recall(key, older) {
            return Some(());
        }
        select(self, as_number(set.address()));
        let place = if crate::timing::now() & 1 << 10 == 0 { newer } else { older };
        (0..4).for_each(|word| store(&mut place.words[word], self.0[word]));
        store(&mut place.seal, seal(key, self.0));
        Some(())
    }

    #[inline(always)]
    fn recall(&mut self, key: u64, entry: &Remembered) -> bool {
        let [first, second, third, last] = &entry.words;
        self.0 = [load(first), load(second), load(third), load(last)];
        load(&entry.seal) == seal(key, self.0)
    }
}

#[repr(C)]
struct Descent {
    selection: Selection,
    cgroup: u64,
    level: u64,
    path: PathKey,
    name: Name,
    name_address: u64,
    word: u64,
}

/// Takes the address of a `css_set`. With cgroup v1, the `pids` hierarchy counts too.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn select(selection: *mut Selection, set: u64) -> u32 {
    let selection = argument(selection);
    let (Some(selection), Some(set)) = (selection, Untyped::new(set)) else { return 0 };
    let mut descent = Descent {
        selection: Selection::host_wide(),
        cgroup: set.get(fact!(CssSetUnified)),
        level: 0,
        path: PathKey::ROOT,
        name: Name::default(),
        name_address: 0,
        word: 0,
    };
    descend(&raw mut descent);
    if let Some((_, legacy)) = Task::legacy_cgroup(set) {
        descent.cgroup = legacy.address();
        descend(&raw mut descent);
    }
    *selection = descent.selection;
    0
}

/// From the root down, so that names that a workload makes up can't crowd out its own policies.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn descend(descent: *mut Descent) -> u32 {
        let Some(mut descent) = argument(descent) else { return 0 };
    let Some(cgroup) = Untyped::new(descent.cgroup) else { return 0 };
    (descent.path, descent.level) = (PathKey::ROOT, 0);
    repeat(cgroup.get::<u32>(fact!(CgroupLevel)).min(MAX_DEPTH), next_level, &mut descent);
    add_bound(&raw mut descent.selection, descent.path.exactly());
    0
}

extern "C" fn next_level(_: u64, descent: &mut &mut Descent) -> i64 {
    let descent = &mut **descent;
    descent.level += 1;
    let name = || {
        let place = fact!(CgroupAncestors) + descent.level as usize * 8;
        Untyped::new(descent.cgroup)?.follow(place)?.follow(fact!(CgroupNode))?.follow(fact!(NodeName))
    };
    let Some(name) = name() else { return STOP };
    (descent.name_address, descent.name) = (name.address(), Name::default());
    repeat(256, next_byte, &mut &mut *descent);
    descent.path = descent.path.child(&descent.name);
    add_bound(&raw mut descent.selection, descent.path.0);
    add_bound(&raw mut descent.selection, descent.name.key());
    if descent.name.container != 0 {
        descent.selection.0[3] |= IN_CONTAINER;
        add_bound(&raw mut descent.selection, ANY_CONTAINER);
        add_bound(&raw mut descent.selection, descent.name.container);
    }
    CONTINUE
}

extern "C" fn next_byte(position: u64, descent: &mut &mut Descent) -> i64 {
    if position.is_multiple_of(8) {
        let name = Untyped::new(descent.name_address);
        descent.word = name.map_or(0, |name| name.get(position as usize));
    }
    let byte = descent.word as u8;
    descent.word >>= 8;
    descent.name.read(byte);
    if byte == 0 { STOP } else { CONTINUE }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn add_bound(selection: *mut Selection, key: u64) -> u32 {
    let selection = argument(selection);
    // SAFETY: the entry is only read. One that changes meanwhile is followed by a new epoch.
    let (Some(selection), Some(bound)) = (selection, unsafe { POLICY_BINDINGS.get(key) }) else {
        return 0;
    };
    repeat(MAX_PER_WORKLOAD as u32, add_one, &mut (selection, bound));
    0
}

extern "C" fn add_one(position: u64, (selection, bound): &mut (&mut Selection, &Bound)) -> i64 {
    let Some(&policy) = bound.get(opaque(position as usize)).filter(|&&it| it != 0) else {
        return STOP;
    };
    if policy != SELF_TEST_POLICY {
        selection.0[3] |= IN_WORKLOAD;
    }
    for number in selection.numbers() {
        if *number & NUMBER_BITS == 0 || *number & NUMBER_BITS == policy {
            *number |= policy;
            return CONTINUE;
        }
    }
    if let Some(tally) = tally() {
        atomic::add(&mut tally.crowded, 1);
    }
    STOP
}
