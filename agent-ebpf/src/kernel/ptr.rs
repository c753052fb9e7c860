//! Pointers to kernel structs, through which every read of kernel memory goes. Offsets come from
//! the running kernel's BTF, by `fact!` or `field!`.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use agent_common::facts::{Fact, MISSING_FACT_HELPER};
use aya_ebpf::helpers::generated::{bpf_probe_read_kernel, bpf_probe_read_user};

use crate::bpf::IS_ARM64;
use crate::bpf::settings::{self, Offset, fact};

/// Pointers from here up are error codes.
pub const FIRST_ERROR: u64 = -4095i64 as u64;

/// A pointer to a kernel struct.
///
/// A typed one came from an LSM hook, a tracepoint or a helper: the verifier knows its struct,
/// and a read is a plain load. An untyped one is a bare address, and a read costs twice as much
/// where the kernel [can cast](can_cast), and elsewhere ten times. With both, a bad address reads as zero.
#[derive(Clone, Copy)]
pub struct Ptr<const TYPED: bool>(*const u8);

pub type Typed = Ptr<true>;
pub type Untyped = Ptr<false>;

impl<const TYPED: bool> Ptr<TYPED> {
    #[inline(always)]
    pub fn new(address: u64) -> Option<Self> {
        (address != 0).then_some(Self(address as *const u8))
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 as u64
    }

    #[inline(always)]
    pub fn untyped(self) -> Untyped {
        Ptr(self.0)
    }

    /// The same pointer, without the trust that the verifier puts in a hook's arguments and in the
    /// current task. For each pointer that is loaded through a trusted one, Linux 6.12 searches all
    /// of its BTF four times, which would be most of the agent's start.
    #[inline(always)]
    pub fn untrusted(self, type_id: usize) -> Self {
        if TYPED { Self(cast(self.address(), type_id).0) } else { self }
    }

    /// A member that is embedded at `offset`.
    #[inline(always)]
    pub fn at(self, offset: usize) -> Self {
        Self(self.0.wrapping_add(offset))
    }

    /// The integer at `offset`.
    #[inline(always)]
    pub fn get<T: Copy>(self, offset: impl Offset) -> T {
        if TYPED {
            // SAFETY: the pointer is typed.
            return unsafe { offset.load(self.0) };
        }
        let source = self.at(offset.bytes());
        let address = source.address();
        let word = match size_of::<T>() {
            1 => read_integer::<u8>(address),
            2 => read_integer::<u16>(address),
            4 => read_integer::<u32>(address),
            8 => read_integer::<u64>(address),
            _ => return source.copied(),
        };
        // SAFETY: `T` is no larger, the CPU is little-endian, and callers ask only for integers.
        unsafe { core::mem::transmute_copy(&word) }
    }

    /// A copy of the value here, read by a helper call.
    #[inline(always)]
    pub fn copied<T: Copy>(self) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        self.copy_to(value.as_mut_ptr());
        // SAFETY: the helper has written every byte, and callers ask only for integers.
        unsafe { value.assume_init() }
    }

    /// The pointer at `offset`, unless it is null.
    #[inline(always)]
    pub fn follow(self, offset: impl Offset) -> Option<Self> {
        Self::new(self.get(offset))
    }

    /// The pointer at `offset` of a struct that was [cast], or reached from one. The verifier asks for no check of such
    /// a pointer, and through a null one everything reads as zero.
    #[inline(always)]
    pub fn follow_untrusted(self, offset: impl Offset) -> Self {
        Self(self.get::<u64>(offset) as *const u8)
    }

    /// Sixteen bytes of text at `offset`.
    #[inline(always)]
    pub fn short_text(self, offset: usize) -> [u64; 2] {
        [self.get(offset), self.get(offset + 8)]
    }

    /// Fills `target` with the bytes here, or with zeros if they can't be read.
    #[inline(always)]
    pub fn copy_to<T>(self, target: *mut T) {
        // SAFETY: the verifier checks that the target is writable for this size.
        unsafe {
            bpf_probe_read_kernel(target.cast(), size_of::<T>() as u32, self.0.cast::<c_void>())
        };
    }
}

/// Whether a bare address can be given a type, which came with Linux 6.2.
#[inline(always)]
pub fn can_cast() -> bool {
    settings::has(Fact::Cast)
}

/// The struct with that type id at `address`. Unless the kernel [can cast](can_cast), the address
/// must be typed already.
#[inline(always)]
pub fn cast(address: u64, type_id: usize) -> Typed {
    const REQUEST: usize = MISSING_FACT_HELPER as usize + Fact::Cast as usize;
    // SAFETY: the agent redirects this call to `bpf_rdonly_cast`, which has this signature.
    let cast: extern "C" fn(u64, usize) -> *const u8 = unsafe { core::mem::transmute(REQUEST) };
    Ptr(cast(address, type_id))
}

/// Reads an integer at a bare address. It isn't inlined, because the verifier would have a dead
/// branch to remove at every use.
#[inline(never)]
fn read_integer<T: Copy + Into<u64>>(address: u64) -> u64 {
    if can_cast() {
        cast(address, fact!(WordStruct)).get::<T>(0).into()
    } else {
        Ptr::<false>(address as *const u8).copied::<T>().into()
    }
}

/// A copy of neighbouring members of a struct, taken with one helper call instead of several.
pub struct Window<const WORDS: usize> {
    start: usize,
    words: MaybeUninit<[u64; WORDS]>,
}

impl<const WORDS: usize> Window<WORDS> {
    /// An empty window on the members from offset `start`.
    #[inline(always)]
    pub fn starting_at(start: usize) -> Self {
        Self { start, words: MaybeUninit::uninit() }
    }

    #[inline(always)]
    pub fn fill(&mut self, address: u64) {
        Ptr::<false>(address as *const u8).at(self.start).copy_to(self.words.as_mut_ptr());
    }
}

/// A struct's members, wherever they are read from.
pub trait Members {
    /// The integer at the struct's `offset`.
    fn member<T: Copy>(&self, offset: impl Offset) -> T;
}

impl<const TYPED: bool> Members for Ptr<TYPED> {
    #[inline(always)]
    fn member<T: Copy>(&self, offset: impl Offset) -> T {
        self.get(offset)
    }
}

impl<const WORDS: usize> Members for Window<WORDS> {
    /// If a kernel's layout puts the member outside the window, the program fails to load.
    #[inline(always)]
    fn member<T: Copy>(&self, offset: impl Offset) -> T {
        let within = offset.bytes().wrapping_sub(self.start);
        // SAFETY: the verifier knows `within`, so it removes the call to a helper that doesn't
        // exist, or refuses the program. What is left is a read inside the filled window.
        unsafe {
            core::arch::asm!(
                "if {within} <= {last} goto +1",
                "call {helper}",
                within = in(reg) within,
                last = const WORDS * 8 - size_of::<T>(),
                helper = const MISSING_FACT_HELPER - 1,
                options(nomem, nostack),
            );
            self.words.as_ptr().byte_add(within).cast::<T>().read_volatile()
        }
    }
}

/// An address in the current process, as the helpers take it. arm64 lets a process put a tag in a
/// pointer's top byte, which system calls ignore and the helpers may not.
#[inline(always)]
pub fn untagged(address: u64) -> u64 {
    if IS_ARM64 { address & u64::MAX >> 8 } else { address }
}

/// The integer at `address` in the current process, or zero if it can't be read.
#[inline(always)]
pub fn read_user<T: Copy>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper writes every byte, even when it fails, and callers ask only for integers.
    unsafe {
        bpf_probe_read_user(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            untagged(address) as _,
        );
        value.assume_init()
    }
}

/// The word at `offset` of the struct at `address`, or zero if that is null or unreadable.
#[inline(always)]
pub fn word_at(address: u64, offset: usize) -> u64 {
    Untyped::new(address).map_or(0, |it| it.get(offset))
}
