//! x86-64, with its i386 and x32 programs.

use super::call_name::CallName::{self, *};
use crate::bpf::settings::field;
use crate::kernel::ptr::Typed;
use crate::kernel::task::Task;

// Offsets in `struct pt_regs`, which is part of the kernel's ABI.
const RBP: usize = 32;
const RBX: usize = 40;
const R10: usize = 56;
const R9: usize = 64;
const R8: usize = 72;
const RAX: usize = 80;
const RCX: usize = 88;
const RDX: usize = 96;
const RSI: usize = 104;
const RDI: usize = 112;
const ORIG_RAX: usize = 120;

pub const RETURN_REGISTER: usize = RAX;
/// The first arguments of a native system call, and of a 32-bit one.
pub const CALL_REGISTERS: [[usize; 4]; 2] = [[RDI, RSI, RDX, R10], [RBX, RCX, RDX, RSI]];
/// `EM_386` and `EM_X86_64`
pub const ELF_MACHINES: [u16; 2] = [3, 62];

const X32_CALL: u64 = 0x4000_0000;
const X32_WRITE_WITH_FLAGS: u64 = 547;
/// In `thread_info.status`: the current system call uses the 32-bit table.
const TS_COMPAT: u32 = 2;

#[inline(always)]
pub fn is_32_bit(task: Task) -> bool {
    task.0.get::<u32>(field!(TaskStatus)) & TS_COMPAT != 0
}

#[inline(always)]
pub fn number(registers: Typed) -> u64 {
    registers.get::<u64>(ORIG_RAX) & !X32_CALL
}

/// Its native numbers, with x32's, and its 32-bit ones.
#[inline(always)]
pub fn numbers_of(name: CallName) -> (&'static [u64], &'static [u64]) {
    match name {
        Exec => (&[59, 520], &[11]),
        ExecAt => (&[322, 545], &[358]),
        Mknod => (&[133, 259], &[14, 297]),
        Open => (&[2, 257, 437], &[5, 295, 437]),
        Read => (&[0, 17], &[3, 180]),
        Write => (&[1, 18], &[4, 181]),
        WriteVector => (&[20, 296, 516, 535], &[146, 334]),
        WriteWithFlags => (&[328, X32_WRITE_WITH_FLAGS], &[379]),
        Fallocate => (&[285], &[324]),
        SubmitAio => (&[209, 544], &[248]),
        SendFile => (&[40], &[187, 239]),
        Ptrace => (&[101, 521], &[26]),
        ProcessVmRead => (&[310, 539], &[347]),
        ProcessVmWrite => (&[311, 540], &[348]),
        PidfdGetfd => (&[438], &[438]),
        SocketCall => (&[], &[102]),
        NewNamespace => (&[56, 435, 272], &[120, 435, 310]),
        Splice => (&[275], &[313]),
        OpenTree => (&[428, 467], &[428, 467]),
        ChangeMount => (&[433, 442], &[433, 442]),
        ConfigureMount => (&[431], &[431]),
    }
}

/// x32 has them one place earlier.
#[inline(always)]
pub fn write_flags(registers: Typed, is_32_bit: bool) -> u64 {
    let number = number(registers);
    let [legacy, x32, native]: [u64; 3] =
        [registers.get(RBP), registers.get(R8), registers.get(R9)];
    match number {
        _ if is_32_bit => legacy,
        X32_WRITE_WITH_FLAGS => x32,
        _ => native,
    }
}
