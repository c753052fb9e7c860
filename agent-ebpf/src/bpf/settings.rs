//! The read-only values that the agent sets before loading, and the kernel facts that it writes
//! into the code.

use agent_common::facts::{FIELD_BIAS, Fact, MISSING, MISSING_FACT_HELPER};
use agent_common::scope::Reach;
use agent_common::selection::Enforcement;
use agent_common::settings::Settings;

#[unsafe(no_mangle)]
// SAFETY: the struct is all integers.
static SETTINGS: Settings = unsafe { core::mem::zeroed() };

#[unsafe(no_mangle)]
// SAFETY: the struct is all integers.
static ENFORCEMENT: Enforcement = unsafe { core::mem::zeroed() };

/// One of the settings of this generation of enforcing programs.
#[inline(always)]
pub fn enforcement(setting: impl FnOnce(&Enforcement) -> &u64) -> u64 {
    read(setting(&ENFORCEMENT))
}

/// The read is volatile, or the compiler would fold in the zeros above.
#[inline(always)]
fn read<T: Copy>(setting: &T) -> T {
    // SAFETY: the reference is valid and aligned.
    unsafe { core::ptr::read_volatile(setting) }
}

#[inline(always)]
pub fn ring_bytes() -> u64 {
    read(&SETTINGS.ring_bytes).into()
}

#[inline(always)]
pub fn rate_limit() -> u64 {
    read(&SETTINGS.rate_limit).into()
}

#[inline(always)]
pub fn opens_report_creates() -> bool {
    read(&SETTINGS.opens_report_creates) != 0
}

#[inline(always)]
pub fn execs_report_escalations() -> bool {
    read(&SETTINGS.execs_report_escalations) != 0
}

#[inline(always)]
pub fn follows_command() -> bool {
    read(&SETTINGS.reach) == Reach::Command as u32
}

#[inline(always)]
pub fn watches_cgroup() -> bool {
    read(&SETTINGS.reach) == Reach::Cgroup as u32
}

#[inline(always)]
pub fn watches_host() -> bool {
    read(&SETTINGS.reach) == Reach::Host as u32
}

/// Whether the running kernel has a fact that a program can do without.
#[inline(always)]
pub fn has(fact: Fact) -> bool {
    read(&SETTINGS.facts[fact as usize]) != MISSING
}

/// The value of a kernel [`Fact`], such as a member's offset. If the running kernel doesn't have
/// it, the calling program fails to load, and the verifier's log names the fact.
macro_rules! fact {
    ($name:ident) => {
        $crate::bpf::settings::require::<{ agent_common::facts::Fact::$name as u32 }>()
    };
}
pub(crate) use fact;

#[inline(always)]
pub fn require<const FACT: u32>() -> usize {
    let value;
    // SAFETY: the agent changes the number that is moved, or makes the program fail to load. The
    // block isn't pure, so that the compiler can't move it ahead of a check with `has`.
    unsafe {
        core::arch::asm!(
            "{value} = {request}",
            value = out(reg) value,
            request = const MISSING_FACT_HELPER + FACT,
            options(nomem, nostack),
        );
    }
    value
}

/// Like [`fact!`], for the offset of a member that is read there and then. It goes into the load
/// itself, which saves each read two or three instructions.
macro_rules! field {
    ($name:ident) => {
        $crate::bpf::settings::Field::<{ agent_common::facts::Fact::$name as u32 }>
    };
}
pub(crate) use field;

#[derive(Clone, Copy)]
pub struct Field<const FACT: u32>;

/// Where a member is in its struct.
pub trait Offset: Copy {
    fn bytes(self) -> usize;

    /// The integer that far from `start`.
    ///
    /// # Safety
    /// The verifier must know the struct at `start`.
    #[inline(always)]
    unsafe fn load<T: Copy>(self, start: *const u8) -> T {
        // SAFETY: the verifier checks the load against the struct, and the kernel catches faults.
        unsafe { start.wrapping_add(self.bytes()).cast::<T>().read_volatile() }
    }
}

impl Offset for usize {
    #[inline(always)]
    fn bytes(self) -> usize {
        self
    }
}

impl<const FACT: u32> Offset for Field<FACT> {
    #[inline(always)]
    fn bytes(self) -> usize {
        require::<FACT>()
    }

    #[inline(always)]
    unsafe fn load<T: Copy>(self, start: *const u8) -> T {
        let word: u64;
        macro_rules! load {
            ($type:literal) => {
                core::arch::asm!(
                    concat!("{word} = *(", $type, " *)({start} - {request})"),
                    word = lateout(reg) word,
                    start = in(reg) start,
                    request = const FIELD_BIAS - FACT,
                    options(readonly, nostack),
                )
            };
        }
        // SAFETY: the agent sets the offset, or makes the program fail to load. `T` is no larger
        // than the word, the CPU is little-endian, and callers ask only for integers.
        unsafe {
            match size_of::<T>() {
                1 => load!("u8"),
                2 => load!("u16"),
                4 => load!("u32"),
                8 => load!("u64"),
                _ => return self.bytes().load(start),
            }
            // A load clears the upper bits. The compiler would clear them again.
            core::hint::assert_unchecked(word <= u64::MAX >> (64 - 8 * size_of::<T>().min(8)));
            core::mem::transmute_copy(&word)
        }
    }
}
