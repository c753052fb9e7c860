//! Loads and attaches programs, falling back from one mechanism to the next.

use agent_common::hooks::{Hook, Mechanism};
use agent_common::settings::{PROBE_ERRNO, PROBE_PROTOCOL};
use aya::programs::{BtfTracePoint, FExit, KProbe, Lsm, Program, ProgramError};
use aya::{Btf, Ebpf};
use rustix::net::{AddressFamily, Protocol, SocketType};

use super::layout::Candidate;
use super::refusal::Refusal;

/// A hook that was wanted, and what became of it.
pub struct HookState {
    pub hook: Hook,
    /// The mechanism in use and what it is attached to.
    pub attached: Option<(Mechanism, &'static str)>,
    /// The mechanisms that were tried first, and failed.
    pub refusals: Vec<(Mechanism, Refusal)>,
}

impl HookState {
    /// As in `lsm:socket_connect`.
    pub fn attach_point(&self) -> Option<String> {
        self.attached.map(|(mechanism, target)| format!("{}:{target}", mechanism.name()))
    }

    pub fn program_name(&self) -> Option<String> {
        self.attached.map(|(mechanism, _)| program_name(self.hook, mechanism))
    }

    /// Why the hook isn't attached: the last refusal, since no fallback came after it.
    pub fn failure(&self) -> Option<&Refusal> {
        self.refusals.last().filter(|_| self.attached.is_none()).map(|(_, refusal)| refusal)
    }
}

pub fn program_name(hook: Hook, mechanism: Mechanism) -> String {
    format!("{}_{}", mechanism.name(), hook.name())
}

pub fn program<'a, P>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut P, Refusal>
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    let program = ebpf
        .program_mut(name)
        .ok_or_else(|| Refusal::Other(format!("this build has no program {name}")))?;
    Ok(program.try_into()?)
}

/// Proves that LSM programs really run here, by having one deny a call of our own.
pub fn probe_lsm(ebpf: &mut Ebpf, btf: &Btf) -> Result<(), Refusal> {
    let probe: &mut Lsm = program(ebpf, "lsm_probe")?;
    probe.load("socket_create", btf).map_err(|error| match error {
        ProgramError::Btf(_) => Refusal::NoSuchPlace("BPF LSM".into()),
        other => other.into(),
    })?;
    probe.attach()?;
    let protocol = std::num::NonZero::new(PROBE_PROTOCOL as u32).map(Protocol::from_raw);
    let answer = rustix::net::socket(AddressFamily::UNIX, SocketType::DGRAM, protocol);
    probe.unload()?;
    match answer {
        Err(errno) if errno.raw_os_error() == PROBE_ERRNO => Ok(()),
        _ => Err(Refusal::LsmInactive),
    }
}

pub fn attach(
    ebpf: &mut Ebpf,
    btf: &Btf,
    hook: Hook,
    candidates: &[Candidate],
    lsm: &Result<(), Refusal>,
) -> HookState {
    let mut state = HookState { hook, attached: None, refusals: Vec::new() };
    for &Candidate { mechanism, target, ref fits } in candidates {
        let runs = if mechanism == Mechanism::Lsm { lsm.clone() } else { Ok(()) };
        let name = program_name(hook, mechanism);
        match runs
            .and(fits.clone())
            .and_then(|()| attach_program(ebpf, btf, &name, mechanism, target))
        {
            Ok(()) => {
                state.attached = Some((mechanism, target));
                break;
            }
            Err(refusal) => {
                log::debug!("{name}: {refusal}");
                state.refusals.push((mechanism, refusal));
            }
        }
    }
    state
}

fn attach_program(
    ebpf: &mut Ebpf,
    btf: &Btf,
    name: &str,
    mechanism: Mechanism,
    target: &str,
) -> Result<(), Refusal> {
    macro_rules! by_btf {
        ($program:ty) => {{
            let program: &mut $program = program(ebpf, name)?;
            program.load(target, btf)?;
            program.attach()?;
        }};
    }
    match mechanism {
        Mechanism::Tracepoint => by_btf!(BtfTracePoint),
        Mechanism::Lsm => by_btf!(Lsm),
        Mechanism::Fexit => by_btf!(FExit),
        Mechanism::Kprobe | Mechanism::Kretprobe => {
            let program: &mut KProbe = program(ebpf, name)?;
            program.load()?;
            program.attach(target, 0)?;
        }
    }
    Ok(())
}
