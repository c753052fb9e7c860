//! System calls that rustix has no safe form of.

use std::arch::asm;
use std::ffi::{CStr, c_long};
use std::os::fd::{FromRawFd, OwnedFd};
use std::{io, ptr};

use rustix::mm::{self, MapFlags, ProtFlags};

pub const PAGE: usize = 4096;

/// # Safety
/// The arguments must be what that call expects.
pub unsafe fn call(number: c_long, [a, b, c, d, e, f]: [usize; 6]) -> io::Result<c_long> {
    // SAFETY: as the caller promises.
    let result = unsafe { libc::syscall(number, a, b, c, d, e, f) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// # Safety
/// As for [`call`], and the call must return a new descriptor.
pub unsafe fn call_for_descriptor(number: c_long, args: [usize; 6]) -> io::Result<OwnedFd> {
    // SAFETY: as the caller promises.
    unsafe { call(number, args).map(|descriptor| OwnedFd::from_raw_fd(descriptor as _)) }
}

/// A call as a 32-bit program makes it. Returns its result, or the negated error.
///
/// # Safety
/// The arguments must be what that call expects.
pub unsafe fn call_32(number: u32, [a, b, c, d, e]: [u32; 5]) -> i32 {
    let result: i32;
    // SAFETY: as the caller promises. The compiler reserves rbx, so it is swapped back.
    unsafe {
        asm!(
            "xchg {first}, rbx", "int 0x80", "xchg {first}, rbx",
            first = inout(reg) u64::from(a) => _,
            inout("eax") number => result, in("ecx") b, in("edx") c, in("esi") d, in("edi") e,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _,
        );
    }
    result
}

/// A page that lasts as long as the process, starts with this text, and has a 32-bit address.
pub fn low_page(text: &CStr) -> io::Result<*mut u8> {
    let flags = MapFlags::PRIVATE | MapFlags::from_bits_retain(libc::MAP_32BIT as _);
    let bytes = text.to_bytes_with_nul();
    // SAFETY: the mapping is new, and no more than its size is copied.
    unsafe {
        let page =
            mm::mmap_anonymous(ptr::null_mut(), PAGE, ProtFlags::READ | ProtFlags::WRITE, flags)?;
        ptr::copy_nonoverlapping(bytes.as_ptr(), page.cast(), bytes.len().min(PAGE));
        Ok(page.cast())
    }
}
