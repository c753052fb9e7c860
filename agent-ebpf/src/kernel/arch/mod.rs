//! Everything that depends on the CPU. The code for both is always compiled, so that one run of the
//! linter sees it all, and a constant drops the other's.

mod arm64;
mod call_name;
mod x86_64;

use aya_ebpf::helpers::generated::bpf_task_pt_regs;

pub use self::call_name::CallName;
use crate::bpf::IS_ARM64;
use crate::kernel::ptr::Typed;
use crate::kernel::task::Task;

macro_rules! of_cpu {
    ($($item:tt)*) => {
        if IS_ARM64 { arm64::$($item)* } else { x86_64::$($item)* }
    };
}

/// Where a kretprobe finds a function's result.
pub const RETURN_REGISTER: usize = of_cpu!(RETURN_REGISTER);
/// The `e_machine` of the programs that the kernel runs by itself.
pub const ELF_MACHINES: [u16; 2] = of_cpu!(ELF_MACHINES);

/// The system call that the current task is in, from its saved registers.
#[derive(Clone, Copy)]
pub struct SystemCall {
    registers: Typed,
    pub is_32_bit: bool,
}

impl SystemCall {
    #[inline(always)]
    pub fn of(task: Task) -> Option<Self> {
        // SAFETY: the helper takes a typed task, and returns a typed pointer.
        let registers = Typed::new(unsafe { bpf_task_pt_regs(task.as_ptr()) } as u64)?;
        let is_32_bit =
            if IS_ARM64 { arm64::is_32_bit(registers) } else { x86_64::is_32_bit(task) };
        Some(Self { registers, is_32_bit })
    }

    #[inline(always)]
    pub fn is(self, name: CallName) -> bool {
        let (native, legacy) = of_cpu!(numbers_of(name));
        let number = of_cpu!(number(self.registers));
        let among = |numbers: &[u64]| {
            numbers.iter().fold(false, |found, &candidate| found | (candidate == number))
        };
        if self.is_32_bit { among(legacy) } else { among(native) }
    }

    #[inline(always)]
    pub fn is_exec(self) -> bool {
        self.is(CallName::Exec) || self.is(CallName::ExecAt)
    }

    /// The last argument of `pwritev2`.
    #[inline(always)]
    pub fn write_flags(self) -> u64 {
        if IS_ARM64 {
            arm64::write_flags(self.registers)
        } else {
            x86_64::write_flags(self.registers, self.is_32_bit)
        }
    }

    /// One of the first four arguments.
    #[inline(always)]
    pub fn arg(self, index: usize) -> u64 {
        let [native, legacy] = of_cpu!(CALL_REGISTERS);
        let (native, legacy): (u64, u64) =
            (self.registers.get(native[index]), self.registers.get(legacy[index]));
        if self.is_32_bit { legacy as u32 as u64 } else { native }
    }
}
