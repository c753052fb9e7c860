//! arm64, with its 32-bit Arm programs.

use super::call_name::CallName::{self, *};
use crate::bpf::settings::field;
use crate::kernel::ptr::Typed;

/// The offset of a register in `struct user_pt_regs`, which is part of the kernel's ABI.
const fn x(number: usize) -> usize {
    number * 8
}

const PSTATE: usize = x(33);
/// It follows that struct in `struct pt_regs`, and keeps what the result overwrites in `x0`.
const ORIG_X0: usize = x(34);

pub const RETURN_REGISTER: usize = x(0);
/// The first arguments of a native system call, and of a 32-bit one.
pub const CALL_REGISTERS: [[usize; 4]; 2] = [[ORIG_X0, x(1), x(2), x(3)]; 2];
/// `EM_ARM` and `EM_AARCH64`
pub const ELF_MACHINES: [u16; 2] = [40, 183];

const PSR_MODE32_BIT: u64 = 0x10;

/// It goes by the saved state, since an exec changes the flag in `thread_info` halfway through.
#[inline(always)]
pub fn is_32_bit(registers: Typed) -> bool {
    registers.get::<u64>(PSTATE) & PSR_MODE32_BIT != 0
}

#[inline(always)]
pub fn number(registers: Typed) -> u64 {
    registers.get::<u32>(field!(RegistersCallNumber)).into()
}

/// Its native numbers, and its 32-bit ones.
#[inline(always)]
pub fn numbers_of(name: CallName) -> (&'static [u64], &'static [u64]) {
    match name {
        Exec => (&[221], &[11]),
        ExecAt => (&[281], &[387]),
        Mknod => (&[33], &[14, 324]),
        Open => (&[56, 437], &[5, 322, 437]),
        Read => (&[63, 67], &[3, 180]),
        Write => (&[64, 68], &[4, 181]),
        WriteVector => (&[66, 70], &[146, 362]),
        WriteWithFlags => (&[287], &[393]),
        Fallocate => (&[47], &[352]),
        SubmitAio => (&[2], &[246]),
        SendFile => (&[71], &[187, 239]),
        Ptrace => (&[117], &[26]),
        ProcessVmRead => (&[270], &[376]),
        ProcessVmWrite => (&[271], &[377]),
        PidfdGetfd => (&[438], &[438]),
        SocketCall => (&[], &[]),
        NewNamespace => (&[220, 435, 97], &[120, 435, 337]),
        Splice => (&[76], &[340]),
        OpenTree => (&[428, 467], &[428, 467]),
        ChangeMount => (&[433, 442], &[433, 442]),
        ConfigureMount => (&[431], &[431]),
    }
}

#[inline(always)]
pub fn write_flags(registers: Typed) -> u64 {
    registers.get(x(5))
}
