//! Loads and attaches programs, falling back from one mechanism to the next.

use std::any::Any;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::rc::Rc;

use agent_common::hooks::{Hook, Mechanism, Role};
use agent_common::settings::{PROBE_ERRNO, PROBE_PROTOCOL};
use aya::programs::kprobe::KProbeLink;
use aya::programs::links::FdLink;
use aya::programs::{
    BtfTracePoint, FEntry, FExit, Iter, KProbe, Lsm, Program, ProgramError, ProgramFd,
    RawTracePoint,
};
use aya::{Btf, Ebpf};
use rustix::net::{AddressFamily, Protocol, SocketType};

use crate::error::Error;
use crate::kretprobe::{Kretprobe, Undefined};
use crate::layout::{Candidate, Layout};
use crate::preemption::Preemptible;
use crate::refusal::Refusal;
use crate::{fmod_ret, syscall};

/// An attached program. Dropping it detaches the program.
pub struct Attachment {
    pub(super) mechanism: Mechanism,
    pub(super) target: String,
    /// The program's descriptor.
    pub program: OwnedFd,
    link: Box<dyn Any>,
    /// The programs and links for the other functions of the same alternative, such as a system
    /// call's 32-bit entry.
    pub(super) others: Vec<(OwnedFd, Box<dyn Any>)>,
}

impl Attachment {
    /// Its links of one type.
    pub(super) fn links<T: 'static>(&self) -> impl Iterator<Item = &T> {
        let all = [&self.link].into_iter().chain(self.others.iter().map(|it| &it.1));
        all.filter_map(|link| link.downcast_ref())
    }
}

/// A hook that was wanted, and what became of it.
#[derive(Clone)]
pub struct HookState {
    /// Which hook it is.
    pub hook: Hook,
    /// `None` if every mechanism was refused. Two hooks share one if one carries the other.
    pub attached: Option<Rc<Attachment>>,
    /// The mechanisms that were tried first, and failed.
    pub refusals: Vec<(Mechanism, Refusal)>,
}

impl HookState {
    /// As in `lsm:socket_connect`.
    pub fn attach_point(&self) -> Option<String> {
        self.attached.as_ref().map(|at| format!("{}:{}", at.mechanism.name(), at.target))
    }

    /// How it is attached, if it is.
    pub fn mechanism(&self) -> Option<Mechanism> {
        Some(self.attached.as_ref()?.mechanism)
    }

    /// Pins its link, which keeps it attached until the path is removed. If pinning fails, the hook
    /// stays attached.
    pub fn pin(&self, path: &Path) -> io::Result<()> {
        let link = self.attached.as_ref().map(|it| &*it.link);
        if let Some(own) = link.and_then(<dyn Any>::downcast_ref::<OwnedFd>) {
            return syscall::pin(own, path);
        }
        let of_kprobe = link.and_then(<dyn Any>::downcast_ref::<FdLink>);
        let of_kprobe = of_kprobe.ok_or_else(|| io::Error::other("a hook has no link to pin"))?;
        syscall::pin(syscall::link_by_id(of_kprobe.info().map_err(io::Error::other)?.id())?, path)
    }

    /// Why an enforcing hook can't deny. A kprobe never does, so its refusal takes nothing away.
    pub fn obstacle_to_denying(&self) -> Option<&Refusal> {
        self.refusals.iter().find(|it| it.0 != Mechanism::Kprobe).map(|(_, refusal)| refusal)
    }

    /// Why its kretprobe has few slots, and no count of the calls that find none.
    pub fn obstacle_to_counting(&self) -> Option<&Undefined> {
        self.attached.as_ref()?.links::<(KProbeLink, Undefined)>().next().map(|it| &it.1)
    }

    /// Why the hook isn't attached: the last refusal, since no fallback came after it.
    pub fn failure(&self) -> Option<&Refusal> {
        self.refusals.last().filter(|_| self.attached.is_none()).map(|(_, refusal)| refusal)
    }
}

/// The name of a hook's program in the object, as in `lsm_connect`.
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

/// A descriptor of a loaded program, which keeps it in the kernel.
pub fn descriptor(ebpf: &Ebpf, name: &str) -> Result<ProgramFd, Refusal> {
    let loaded = ebpf.program(name).ok_or(ProgramError::NotLoaded)?.fd()?;
    loaded.try_clone().map_err(|error| Refusal::from_call("dup", &error))
}

/// Loads a program that is never attached.
pub fn load_for_test_runs(ebpf: &mut Ebpf, name: &str) -> Result<ProgramFd, Refusal> {
    program::<RawTracePoint>(ebpf, name)?.load()?;
    descriptor(ebpf, name)
}

pub fn load_task_iterator(ebpf: &mut Ebpf, btf: &Btf, name: &str) -> Result<ProgramFd, Refusal> {
    program::<Iter>(ebpf, name)?.load("task", btf)?;
    descriptor(ebpf, name)
}

/// Loads and attaches the hooks' programs of one copy of the object.
pub struct Loader<'a> {
    ebpf: &'a mut Ebpf,
    btf: &'a Btf,
    layout: &'a Layout,
    lsm: &'a Result<(), Refusal>,
    preemptible: Preemptible,
    /// For a layout that has `fmod_ret` in the LSM's place.
    fmod_ret: Option<&'a mut fmod_ret::Programs>,
}

impl<'a> Loader<'a> {
    pub fn new(
        ebpf: &'a mut Ebpf,
        btf: &'a Btf,
        layout: &'a Layout,
        lsm: &'a Result<(), Refusal>,
        preemptible: Preemptible,
        fmod_ret: Option<&'a mut fmod_ret::Programs>,
    ) -> Self {
        Self { ebpf, btf, layout, lsm, preemptible, fmod_ret }
    }

    /// Attaches the wanted hooks. It fails if processes can't be tracked. Any other hook that fails
    /// is returned with its refusals, unless it is optional and this kernel has no such place.
    pub fn attach_all(
        &mut self,
        wanted: &[Hook],
        meanwhile: &mut dyn FnMut(),
    ) -> Result<Vec<HookState>, Error> {
        let mut hooks: Vec<HookState> = Vec::new();
        for &hook in wanted {
            meanwhile();
            let probe = hooks.iter().find(|state| Some(state.hook) == hook.keeps_arguments_for());
            if probe.and_then(HookState::mechanism) == Some(Mechanism::Fexit) {
                continue;
            }
            let carrier = hooks
                .iter()
                .find(|state| Some(state.hook) == hook.carried_by() && state.attached.is_some());
            let state = match carrier {
                Some(carrier) => HookState { hook, ..carrier.clone() },
                None => self.attach(hook),
            };
            match (hook.spec().role, state.failure()) {
                (Role::Tracking, Some(refusal)) => {
                    return Err(Error::Tracking { hook: hook.name(), refusal: refusal.clone() });
                }
                (
                    Role::SourceIfPresent | Role::DetailIfPresent | Role::EnforcingIfPresent(_),
                    Some(Refusal::NoSuchPlace(_)),
                ) => {}
                _ => hooks.push(state),
            }
        }
        Ok(hooks)
    }

    /// Has the verifier check each hook's best program, which is most of the work of
    /// [`Self::attach_all`]. Failures are ignored here, since that meets them again and reports them.
    pub fn load_ahead(&mut self, wanted: &[Hook]) {
        for &hook in wanted {
            let may_work = self.layout.ways(hook, self.preemptible).into_iter();
            let mut may_work =
                may_work.filter(|it| it.mechanism != Mechanism::Lsm || self.lsm.is_ok());
            let best =
                may_work.find_map(|it| Some((it.mechanism, it.targets.as_ref().ok()?.first()?)));
            if let Some((mechanism, target)) = best {
                let _ = self.load(hook, mechanism, target);
            }
        }
    }

    fn attach(&mut self, hook: Hook) -> HookState {
        let mut state = HookState { hook, attached: None, refusals: Vec::new() };
        for &Candidate { mechanism, ref targets } in self.layout.ways(hook, self.preemptible) {
            let runs = if mechanism == Mechanism::Lsm { self.lsm.clone() } else { Ok(()) };
            match runs.and(targets.clone()).and_then(|it| self.attach_by(hook, mechanism, &it)) {
                Ok(attachment) => {
                    state.attached = Some(Rc::new(attachment));
                    break;
                }
                Err(refusal) => {
                    log::debug!("{}: {refusal}", program_name(hook, mechanism));
                    state.refusals.push((mechanism, refusal));
                }
            }
        }
        state
    }

    fn attach_by(
        &mut self,
        hook: Hook,
        mechanism: Mechanism,
        targets: &[String],
    ) -> Result<Attachment, Refusal> {
        let name = &program_name(hook, mechanism);
        let [target, others @ ..] = targets else { return Err(Refusal::NoSuchPlace(name.into())) };
        let first = self.load(hook, mechanism, target)?;
        let link = self.link(hook, mechanism, target, &first)?;
        let link_again = |target: &String| {
            // These programs are verified for one function, so each target needs a new load. A link
            // keeps its own copy loaded.
            match mechanism {
                Mechanism::Fentry => program::<FEntry>(self.ebpf, name)?.unload()?,
                Mechanism::Fexit => program::<FExit>(self.ebpf, name)?.unload()?,
                _ => {}
            }
            let loaded = self.load(hook, mechanism, target)?;
            self.link(hook, mechanism, target, &loaded).map(|link| (loaded, link))
        };
        let others = others.iter().map(link_again).collect::<Result<_, _>>()?;
        Ok(Attachment { mechanism, target: target.clone(), program: first, link, others })
    }

    /// Loads a program, unless it is loaded already, and returns a descriptor of it.
    fn load(&mut self, hook: Hook, mechanism: Mechanism, target: &str) -> Result<OwnedFd, Refusal> {
        let (ebpf, btf, name) = (&mut *self.ebpf, self.btf, &program_name(hook, mechanism));
        let copy = |program: &dyn AsFd| {
            program.as_fd().try_clone_to_owned().map_err(|it| Refusal::from_call("dup", &it))
        };
        let loaded = match mechanism {
            Mechanism::Tracepoint => program::<BtfTracePoint>(ebpf, name)?.load(target, btf),
            Mechanism::Lsm => program::<Lsm>(ebpf, name)?.load(target, btf),
            Mechanism::Fentry => program::<FEntry>(ebpf, name)?.load(target, btf),
            Mechanism::Fexit => program::<FExit>(ebpf, name)?.load(target, btf),
            Mechanism::Kprobe | Mechanism::Kretprobe => program::<KProbe>(ebpf, name)?.load(),
            Mechanism::FmodRet => {
                let programs = self.fmod_ret.as_mut().ok_or(ProgramError::NotLoaded)?;
                return copy(programs.load(btf, hook, target)?);
            }
        };
        match loaded {
            Ok(()) | Err(ProgramError::AlreadyLoaded) => copy(&descriptor(ebpf, name)?),
            Err(error) => Err(error.into()),
        }
    }

    fn link(
        &mut self,
        hook: Hook,
        mechanism: Mechanism,
        target: &str,
        loaded: &OwnedFd,
    ) -> Result<Box<dyn Any>, Refusal> {
        let name = &program_name(hook, mechanism);
        macro_rules! link {
            ($program:ty, attach($($attach:expr),*)) => {{
                let program: &mut $program = program(self.ebpf, name)?;
                let link = program.attach($($attach),*)?;
                program.take_link(link)?
            }};
        }
        Ok(match mechanism {
            Mechanism::Tracepoint | Mechanism::Lsm | Mechanism::FmodRet => {
                Box::new(syscall::link(loaded).map_err(|error| Refusal::from_attach(&error))?)
            }
            Mechanism::Fentry => Box::new(link!(FEntry, attach())),
            Mechanism::Fexit => Box::new(link!(FExit, attach())),
            Mechanism::Kprobe => {
                // In this form it can be pinned.
                let link = FdLink::try_from(link!(KProbe, attach(target, 0)));
                Box::new(link.map_err(|error| Refusal::Other(error.to_string()))?)
            }
            Mechanism::Kretprobe => match Kretprobe::attach(hook, target, loaded) {
                Ok(probe) => Box::new(probe),
                Err(obstacle) => Box::new((link!(KProbe, attach(target, 0)), obstacle)),
            },
        })
    }
}
