//! The hooks: where each attaches, which arguments it reads and which events need it. Their rows
//! are in the table of kinds, in `events.rs`.

use crate::access::{AccessKind, HAS_APPEND_ONLY};
use crate::kind::{Kind, Kinds};

/// The most arguments that one hook reads.
pub const MAX_ARGS: usize = 6;

/// A program reads an argument by a load from its context whose offset is the argument's index less
/// this. The agent puts the offset of its position or its register in that place.
pub const ARGUMENT_BIAS: i16 = 0x7ace;

/// A place in the kernel that a hook attaches to.
///
/// Tracepoints, security hooks and system calls are stable. Any other function may be renamed or
/// inlined, so `Entry` and `Return` list alternatives, best first, as in `old|new|sys_one
/// sys_other`. All the functions of one alternative are hooked, and `sys_NAME` is that call in
/// every ABI. `native_sys_NAME` is only the native entry, and `legacy_sys_NAME` only the one for
/// 32-bit programs, if they have their own. A system call is the last choice, since io_uring
/// bypasses it.
#[derive(Clone, Copy, Debug)]
pub enum Site {
    /// A BTF tracepoint.
    Tracepoint(&'static str),
    /// A BTF tracepoint, and a function beside it. Where the kernel may skip a tracepoint's program, a
    /// kprobe goes there instead.
    ProbedTracepoint {
        /// The tracepoint's name, as in `sched_process_fork`.
        tracepoint: &'static str,
        /// The function's name, or alternatives as for `Entry`.
        function: &'static str,
    },
    /// An LSM hook, and the function that calls it, for a kprobe or an `fmod_ret` program.
    Security {
        /// The hook's name, as in `socket_connect`.
        lsm: &'static str,
        /// The function's name, as in `security_socket_connect`.
        function: &'static str,
    },
    /// The entry of a function, by fentry or kprobe.
    Entry(&'static str),
    /// The return of a function, by fexit or kretprobe.
    Return(&'static str),
}

/// What a hook is for, and so what is lost when it can't be attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Process tracking, which every event needs.
    Tracking,
    /// It sends the events that it serves.
    Source,
    /// Like `Source`, on a code path that only some kernels have.
    SourceIfPresent,
    /// It adds a detail to those events, such as their result.
    Detail,
    /// Like `Detail`, on a code path that only some kernels have.
    DetailIfPresent,
    /// It enforces this set of [`AccessKind`]s. If the set is empty, every policy needs it.
    Enforcing(u64),
    /// Like `Enforcing`, on a code path that only some kernels have.
    EnforcingIfPresent(u64),
    /// It serves the file gate.
    Gate,
}

/// What the table says of one hook.
#[derive(Clone, Copy, Debug)]
pub struct HookSpec {
    /// As `agent status` shows it. It is also the end of its programs' names.
    pub name: &'static str,
    /// Where it attaches.
    pub site: Site,
    /// The parameters that it reads, by name. Their positions come from the running kernel's BTF.
    pub args: &'static [&'static str],
    /// What it is for.
    pub role: Role,
    /// The kinds of event that need it.
    pub serves: Kinds,
}

impl HookSpec {
    /// Fills in which events need a hook that stands in the row of `kind`.
    const fn of(self, kind: Kind) -> Self {
        let serves = match (kind, self.role) {
            (_, Enforcing(_) | EnforcingIfPresent(_) | Gate) => Kinds::of(&[]),
            // Every event describes its process, and that process's script.
            (_, Tracking) | (Kind::Script, _) => Kinds::ALL,
            (Kind::ModuleLoad, _) => Kinds::of(&[kind, Kind::Rootkit]),
            (Kind::Connect | Kind::Listen, _) => Kinds::of(&[kind, Kind::StreamConnect]),
            _ => Kinds::of(&[kind]),
        };
        Self { serves, ..self }
    }
}

const fn hook(
    name: &'static str,
    site: Site,
    args: &'static [&'static str],
    role: Role,
) -> HookSpec {
    assert!(args.len() <= MAX_ARGS);
    HookSpec { name, site, args, role, serves: Kinds::of(&[]) }
}

const fn security(lsm: &'static str, function: &'static str) -> Site {
    Site::Security { lsm, function }
}

const fn probed(tracepoint: &'static str, function: &'static str) -> Site {
    Site::ProbedTracepoint { tracepoint, function }
}

const FORK: Site = probed("sched_process_fork", "wake_up_new_task");
const EXEC: Site = probed("sched_process_exec", "finalize_exec");

const fn enforcing(
    name: &'static str,
    site: Site,
    args: &'static [&'static str],
    accesses: &[AccessKind],
) -> HookSpec {
    hook(name, site, args, Enforcing(AccessKind::set_of(accesses)))
}

use AccessKind as A;
use Role::{
    Detail, DetailIfPresent, Enforcing, EnforcingIfPresent, Gate, Source, SourceIfPresent, Tracking,
};
use Site::{Entry, Return, Tracepoint};

macro_rules! declare_hooks {
    ($($(#[$doc:meta])* $kind:ident = $number:literal {
        spec: $spec:expr,
        payload: $payload:ident $({ $($fields:tt)* })?,
        hooks: { $($hook:ident => $row:expr,)* },
    })*) => {
        table! {
            /// A place in the kernel where the agent runs a program, and what it does there.
            Hook: HookSpec { $($($hook => $row.of(Kind::$kind),)*)* }
        }
    };
}
with_kinds!(declare_hooks);

impl Hook {
    /// As `agent status` shows it.
    pub const fn name(self) -> &'static str {
        self.spec().name
    }

    /// A hook whose program does this one's work too. When both are wanted only that one is
    /// attached, which saves every call a second program; each still has its own latency row.
    pub const fn carried_by(self) -> Option<Self> {
        match self {
            Self::FileCreate => Some(Self::FileOpen),
            Self::PrivilegeEscalation => Some(Self::Exec),
            _ => None,
        }
    }

    /// A hook needs no program of its own if its carrier is always attached.
    pub fn has_program(self) -> bool {
        self.carried_by().is_none_or(|carrier| carrier.spec().role != Tracking)
    }

    /// The hook that this one is a fallback for, because some kernels inline that one's function
    /// into this one's. Where the self-test shows that it runs, this one is detached.
    pub const fn fallback_for(self) -> Option<Self> {
        if let Self::ConnectSyscall = self { Some(Self::ConnectResult) } else { None }
    }

    /// The return probe for which this hook only keeps the function's arguments. An fexit program has
    /// those itself, so then this one isn't attached.
    pub const fn keeps_arguments_for(self) -> Option<Self> {
        match self {
            Self::DnsReceive => Some(Self::Dns),
            Self::Dns6Receive => Some(Self::Dns6),
            _ => None,
        }
    }

    /// Whether this hook sends events of that kind, rather than a detail of them.
    pub fn is_source_of(self, kind: Kind) -> bool {
        match self.spec().role {
            Tracking => self.name() == kind.name(),
            // A module load only prompts a rootkit check.
            Source | SourceIfPresent => kind != Kind::Rootkit && self.spec().serves.contains(kind),
            Detail | DetailIfPresent | Enforcing(_) | EnforcingIfPresent(_) | Gate => false,
        }
    }

    /// Whether it clears the file gate's verdicts. Such a hook is pinned with the policies that
    /// rely on them.
    pub const fn clears_verdicts(self) -> bool {
        matches!(self, Self::GateOpen | Self::GateTruncate | Self::GateCopyUp | Self::GateFree)
    }

    /// Whether policies that restrict this set of [`AccessKind`]s need it.
    pub fn enforces(self, restricted: u64) -> bool {
        match self.spec().role {
            Enforcing(accesses) | EnforcingIfPresent(accesses) => {
                accesses == 0 || accesses & restricted != 0
            }
            _ => false,
        }
    }
}

/// How one program is attached. A site's alternatives differ only in this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mechanism {
    /// A BTF tracepoint.
    Tracepoint,
    /// A program of the BPF LSM.
    #[default]
    Lsm,
    /// A BPF trampoline that can make a `security_*` function return an error. It runs the code of
    /// the hook's LSM program.
    FmodRet,
    /// A kprobe at a function's entry.
    Kprobe,
    /// A BPF trampoline at a function's entry.
    Fentry,
    /// A BPF trampoline at a function's return.
    Fexit,
    /// A kprobe at a function's return.
    Kretprobe,
}

impl Mechanism {
    /// Its short name, which is also the prefix of a program's name in the object, as in
    /// `lsm_connect`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Tracepoint => "tp",
            Self::Lsm => "lsm",
            Self::FmodRet => "fmod_ret",
            Self::Kprobe => "kprobe",
            Self::Fentry => "fentry",
            Self::Fexit => "fexit",
            Self::Kretprobe => "kretprobe",
        }
    }

    /// Whether arguments arrive as raw registers, without BTF types.
    pub const fn reads_registers(self) -> bool {
        matches!(self, Self::Kprobe | Self::Kretprobe)
    }
}

impl Site {
    /// The ways to attach here, cheapest first, each with the names that it may attach to.
    pub fn mechanisms(self) -> impl Iterator<Item = (Mechanism, &'static str)> {
        let (best, fallback) = match self {
            Self::Tracepoint(name) => ((Mechanism::Tracepoint, name), None),
            Self::ProbedTracepoint { tracepoint, function } => {
                ((Mechanism::Tracepoint, tracepoint), Some((Mechanism::Kprobe, function)))
            }
            Self::Security { lsm, function } => {
                ((Mechanism::Lsm, lsm), Some((Mechanism::Kprobe, function)))
            }
            Self::Entry(names) => ((Mechanism::Fentry, names), Some((Mechanism::Kprobe, names))),
            Self::Return(names) => ((Mechanism::Fexit, names), Some((Mechanism::Kretprobe, names))),
        };
        core::iter::once(best).chain(fallback)
    }
}
