//! Programs with which the agent finds out whether LSM programs run here, and what timing a hook
//! costs.

use core::ffi::c_void;

use agent_common::histogram::CALIBRATION;
use agent_common::settings::{PROBE_ERRNO, PROBE_PROTOCOL};

use crate::bpf::settings::fact;
use crate::bpf::verifier::{as_number, opaque};
use crate::entry::timing::{now, record_since};
use crate::kernel::ptr::Untyped;

/// `socket_create(int family, int type, int protocol, int kern)`
///
/// An LSM program attaches without complaint even where the BPF LSM is inactive and never calls
/// it. Only a real denial proves that it runs.
#[unsafe(no_mangle)]
#[unsafe(link_section = "lsm/probe")]
extern "C" fn lsm_probe(context: *mut c_void) -> i32 {
    let protocol = Untyped::new(as_number(context as u64) + fact!(SocketCreateProtocol) as u64 * 8)
        .map_or(0, Untyped::copied::<i32>);
    if protocol == PROBE_PROTOCOL { -PROBE_ERRNO } else { 0 }
}

/// Never attached. A test run returns the nanoseconds that timing adds to one call of a hook.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/timing_cost")]
extern "C" fn timing_cost(_: *mut c_void) -> i32 {
    const ROUNDS: usize = 32;
    let start = now();
    for _ in 0..opaque(ROUNDS) {
        record_since(now(), CALIBRATION);
    }
    (now().wrapping_sub(start) / ROUNDS as u64) as i32
}
