//! A plugin for QEMU 7 and 8 that counts how often a guest with one CPU runs each block of code.
//!
//! Its one argument is `out=FILE`. Each time the guest runs a marker instruction, it appends a line
//! of `ADDRESS:INSTRUCTIONS` pairs, for what has run since the last marker.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{ptr, slice};

/// What `mark` in the benchmark runs, on x86-64 and on arm64. Neither has any effect.
const MARKERS: [&[u8]; 2] = [b"\x0f\x1f\x80PROF", &0xf28a_0a5f_u32.to_le_bytes()];
const ADD_U64: c_int = 0;
const NO_REGISTERS: c_int = 0;

type Handle = *mut c_void;

unsafe extern "C" {
    fn qemu_plugin_register_vcpu_tb_trans_cb(id: u64, callback: unsafe extern "C" fn(u64, Handle));
    fn qemu_plugin_register_vcpu_tb_exec_inline(block: Handle, op: c_int, sum: *mut u64, n: u64);
    fn qemu_plugin_register_vcpu_insn_exec_cb(
        instruction: Handle,
        callback: extern "C" fn(c_uint, Handle),
        flags: c_int,
        data: Handle,
    );
    fn qemu_plugin_tb_vaddr(block: Handle) -> u64;
    fn qemu_plugin_tb_n_insns(block: Handle) -> usize;
    fn qemu_plugin_tb_get_insn(block: Handle, index: usize) -> Handle;
    fn qemu_plugin_insn_data(instruction: Handle) -> *const u8;
    fn qemu_plugin_insn_size(instruction: Handle) -> usize;
}

#[unsafe(export_name = "qemu_plugin_version")]
static VERSION: c_int = 1;

static OUTPUT: OnceLock<File> = OnceLock::new();
/// Each block's address, and the sum that its translated code adds to.
static BLOCKS: Mutex<Vec<(u64, &AtomicU64)>> = Mutex::new(Vec::new());

/// # Safety
/// `arguments` must be `count` C strings.
#[unsafe(no_mangle)]
unsafe extern "C" fn qemu_plugin_install(
    id: u64,
    _info: Handle,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    // SAFETY: there is one string.
    let argument = (count == 1).then(|| unsafe { CStr::from_ptr(*arguments) });
    let path = argument.and_then(|it| it.to_str().ok()?.strip_prefix("out="));
    let Some(file) = path.and_then(|it| File::create(it).ok()) else { return 1 };
    OUTPUT.get_or_init(|| file);
    // SAFETY: the id is ours.
    unsafe { qemu_plugin_register_vcpu_tb_trans_cb(id, translated) };
    0
}

/// # Safety
/// `block` must be the one that QEMU is translating.
unsafe extern "C" fn translated(_id: u64, block: Handle) {
    let sum: &AtomicU64 = Box::leak(Box::default());
    // SAFETY: the handles and the instructions' bytes last for this call, and the sum for ever.
    unsafe {
        let length = qemu_plugin_tb_n_insns(block);
        qemu_plugin_register_vcpu_tb_exec_inline(block, ADD_U64, sum.as_ptr(), length as u64);
        let mut blocks = BLOCKS.lock().unwrap_or_else(PoisonError::into_inner);
        blocks.push((qemu_plugin_tb_vaddr(block), sum));
        for one in (0..length).map(|index| qemu_plugin_tb_get_insn(block, index)) {
            let bytes =
                slice::from_raw_parts(qemu_plugin_insn_data(one), qemu_plugin_insn_size(one));
            if MARKERS.contains(&bytes) {
                qemu_plugin_register_vcpu_insn_exec_cb(one, marked, NO_REGISTERS, ptr::null_mut());
            }
        }
    }
}

extern "C" fn marked(_cpu: c_uint, _data: Handle) {
    let Some(mut output) = OUTPUT.get().map(BufWriter::new) else { return };
    let blocks = BLOCKS.lock().unwrap_or_else(PoisonError::into_inner);
    let sums = blocks.iter().map(|(address, sum)| (address, sum.swap(0, Ordering::Relaxed)));
    let written = (sums.filter(|&(_, sum)| sum > 0))
        .try_for_each(|(address, sum)| write!(output, "{address}:{sum} "))
        .and_then(|()| writeln!(output))
        .and_then(|()| output.flush());
    if let Err(error) = written {
        eprintln!("cannot write the counts: {error}");
    }
}
