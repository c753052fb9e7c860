//! The eBPF object that is built into the binary, and how a copy of it is opened.

use std::{io, thread};

use agent_base::messages::reason;
use agent_common::gate::MAX_FILES;
use agent_common::hooks::Hook;
use agent_common::scope::Reach;
use agent_common::selection::{CACHE_BITS, Enforcement, MAX_BINDINGS};
use agent_common::settings::{
    LARGE_SLOTS_PER_CPU, MAX_FOLLOWED, SMALL_SLOTS_PER_CPU, SPARE_LARGE_SLOTS, SPARE_SMALL_SLOTS,
};
use aya::maps::MapError;
use aya::{Ebpf, EbpfError, EbpfLoader};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use zerocopy::IntoBytes;

use crate::fit;
use crate::layout::Layout;
use crate::maps::PLACEHOLDER_RING_BYTES;
use crate::refusal::Refusal;
use crate::request::Request;

/// The most processes that are exempt at once, as part of a container runtime's set-up.
const MAX_EXEMPTIONS: u32 = 4096;
/// The ring of debug messages, if any are wanted.
const LOG_BYTES: u32 = 128 << 10;

pub(crate) static COMPRESSED_OBJECT: &[u8] =
    include_bytes!(concat!(env!("OUT_DIR"), "/agent.bpf.o.gz"));

pub(crate) fn object() -> io::Result<Vec<u8>> {
    let mut object = Vec::new();
    io::Read::read_to_end(&mut flate2::bufread::GzDecoder::new(COMPRESSED_OBJECT), &mut object)?;
    Ok(object)
}

/// A copy of the object with the running kernel's facts in its code.
pub(crate) fn fitted(layout: &Layout) -> Result<Vec<u64>, Refusal> {
    object()
        .and_then(|object| fit::fitted(&object, layout).ok_or(io::ErrorKind::InvalidData.into()))
        .map_err(|error| Refusal::Other(format!("the binary is damaged: {error}")))
}

/// aya's constructor parses the kernel's BTF, which we have done already, and has no way to decline.
/// So it runs on a thread that can't open files.
fn loader<'a>() -> EbpfLoader<'a> {
    let refuse_opens = || -> Result<(), seccompiler::Error> {
        let (opens, cpu) = ([(libc::SYS_openat, Vec::new())], std::env::consts::ARCH.try_into()?);
        let refusal = SeccompAction::Errno(libc::ENOENT as u32);
        let filter = SeccompFilter::new(opens.into(), SeccompAction::Allow, refusal, cpu)?;
        seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
    };
    let make = || refuse_opens().ok().map(|()| EbpfLoader::new());
    thread::scope(|scope| thread::Builder::new().spawn_scoped(scope, make).ok()?.join().ok()?)
        .unwrap_or_default()
}

/// Opens a copy of the object and creates its maps, without loading any program. `hooks` are those
/// that this copy is for.
pub(crate) fn create_maps(
    layout: &Layout,
    request: &Request,
    hooks: &[Hook],
    ring_bytes: u32,
    enforcement: Option<&Enforcement>,
) -> Result<Ebpf, Refusal> {
    let cpus = aya::util::nr_cpus()
        .map_err(|(path, error)| Refusal::Other(format!("{path}: {}", reason(&error))))?;
    let mut settings = layout.settings;
    settings.ring_bytes = request.ring_bytes;
    settings.rate_limit = request.rate_limit.unwrap_or(u32::MAX);
    settings.opens_report_creates = hooks.contains(&Hook::FileCreate).into();
    settings.execs_report_escalations = hooks.contains(&Hook::PrivilegeEscalation).into();
    settings.reach = request.reach as u32;
    let log_level = if log::max_level() >= log::Level::Debug { u8::MAX } else { 0 };
    let if_enforcing = |entries| if enforcement.is_some() { entries } else { 1 };
    let enforcement = enforcement.copied().unwrap_or_default();
    let loaded = loader()
        .btf(None)
        .override_global("SETTINGS", settings.as_bytes(), true)
        .override_global(aya_log::LEVEL, &log_level, true)
        .override_global("ENFORCEMENT", enforcement.as_bytes(), true)
        .map_max_entries("POLICY_BINDINGS", if_enforcing(MAX_BINDINGS))
        .map_max_entries("POLICY_CACHE", if_enforcing(1 << CACHE_BITS))
        .map_max_entries("POLICY_SEEN", if_enforcing(1 << CACHE_BITS))
        .map_max_entries("POLICY_PASSES", if_enforcing(MAX_EXEMPTIONS))
        .map_max_entries("GATE_FILES", if hooks.contains(&Hook::GateOpen) { MAX_FILES } else { 1 })
        .map_max_entries(
            "AYA_LOGS",
            if log_level == 0 { PLACEHOLDER_RING_BYTES } else { LOG_BYTES },
        )
        .map_max_entries("EVENTS", ring_bytes)
        .map_max_entries("FOLLOWED", if request.reach == Reach::Command { MAX_FOLLOWED } else { 1 })
        .map_max_entries("SMALL_SLOTS", cpus as u32 * SMALL_SLOTS_PER_CPU + SPARE_SMALL_SLOTS)
        .map_max_entries("LARGE_SLOTS", cpus as u32 * LARGE_SLOTS_PER_CPU + SPARE_LARGE_SLOTS)
        .load(fitted(layout)?.as_bytes());
    loaded.map_err(|error| match error {
        EbpfError::MapError(MapError::CreateError { io_error, .. }) => {
            Refusal::from_call("bpf(2)", &io_error)
        }
        other => Refusal::Other(other.to_string()),
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_loader_has_no_btf_of_its_own() {
        assert!(format!("{:?}", loader()).starts_with("EbpfLoader { btf: None,"));
        assert!(std::fs::File::open("Cargo.toml").is_ok());
    }

    #[test]
    fn the_object_has_exactly_the_programs_that_the_hook_table_names() {
        let programs: BTreeSet<String> =
            aya_obj::Object::parse(&object().unwrap()).unwrap().programs.into_keys().collect();
        let of_hook = |&hook: &Hook| {
            hook.spec()
                .site
                .mechanisms()
                .map(move |(mechanism, _)| crate::attach::program_name(hook, mechanism))
        };
        let others = [
            "gate_ask",
            "gate_witness",
            "identify",
            "lsm_probe",
            "peek",
            "peek_lister",
            "snapshot",
            "timing_cost",
        ]
        .map(String::from);
        let hooks = Hook::ALL.iter().filter(|hook| hook.has_program());
        assert_eq!(programs, hooks.flat_map(of_hook).chain(others).collect());
    }
}
