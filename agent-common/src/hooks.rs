//! Every hook: where it attaches, which arguments it reads and which events need it.

use crate::kind::{Kind, Kinds};
use crate::table;

/// The most arguments that one hook reads.
pub const MAX_ARGS: usize = 4;

/// A place in the kernel. Each kind of place has its own ways to attach.
#[derive(Clone, Copy, Debug)]
pub enum Site {
    /// A BTF tracepoint.
    Tracepoint(&'static str),
    /// An LSM hook, and the function that calls it, for a kprobe.
    Security { lsm: &'static str, function: &'static str },
    /// The return of a function, by fexit or kretprobe.
    Return(&'static str),
}

/// What is lost when a hook can't be attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Process tracking, which every event needs.
    Tracking,
    /// The events that it serves.
    Source,
    /// A detail of those events, such as their result.
    Detail,
    /// A detail, on a code path that only some kernels have.
    DetailIfPresent,
}

#[derive(Clone, Copy, Debug)]
pub struct HookSpec {
    pub name: &'static str,
    pub site: Site,
    /// Parameter names. Their positions come from the running kernel's BTF.
    pub args: &'static [&'static str],
    pub role: Role,
    pub serves: Kinds,
}

const fn hook(
    name: &'static str,
    site: Site,
    args: &'static [&'static str],
    role: Role,
    serves: &[Kind],
) -> HookSpec {
    assert!(args.len() <= MAX_ARGS);
    HookSpec { name, site, args, role, serves: Kinds::of(serves) }
}

const fn security(lsm: &'static str, function: &'static str) -> Site {
    Site::Security { lsm, function }
}

use Role::{Detail, DetailIfPresent, Source, Tracking};
use Site::{Return, Tracepoint};

table! {
    Hook: HookSpec {
        Fork => hook("fork", Tracepoint("sched_process_fork"), &["child"], Tracking, Kind::ALL),
        Exec => hook("exec", Tracepoint("sched_process_exec"), &["old_pid", "bprm"], Tracking, Kind::ALL),
        Exit => hook("exit", Tracepoint("sched_process_exit"), &[], Tracking, Kind::ALL),
        Script => hook("script", security("bprm_check_security", "security_bprm_check"), &["bprm"], Detail, Kind::ALL),

        Connect => hook("connect", security("socket_connect", "security_socket_connect"), &["sock", "address", "addrlen"], Source, &[Kind::Connect]),
        ConnectResult => hook("connect_result", Return("__sys_connect_file"), &[], Detail, &[Kind::Connect]),
        ConnectSyscall => hook("connect_syscall", Return("__sys_connect"), &[], Detail, &[Kind::Connect]),
        Bind => hook("bind", security("socket_bind", "security_socket_bind"), &["sock", "address", "addrlen"], Source, &[Kind::Bind]),
        BindResult => hook("bind_result", Return("__sys_bind"), &[], Detail, &[Kind::Bind]),
        BindUring => hook("bind_uring", Return("__sys_bind_socket"), &[], DetailIfPresent, &[Kind::Bind]),

        FileCreate => hook("file_create", security("file_open", "security_file_open"), &["file"], Source, &[Kind::FileCreate]),
        Mknod => hook("mknod", security("path_mknod", "security_path_mknod"), &["dir", "dentry", "mode"], Source, &[Kind::FileCreate]),
        MknodResult => hook("mknod_result", Return("do_mknodat"), &[], Detail, &[Kind::FileCreate]),
        FileUnlink => hook("file_unlink", security("path_unlink", "security_path_unlink"), &["dir", "dentry"], Source, &[Kind::FileUnlink]),
        UnlinkResult => hook("unlink_result", Return("do_unlinkat"), &[], Detail, &[Kind::FileUnlink]),

        ModuleFile => hook("module_file", security("kernel_read_file", "security_kernel_read_file"), &["file", "id"], Source, &[Kind::ModuleLoad]),
        ModuleData => hook("module_data", security("kernel_load_data", "security_kernel_load_data"), &["id"], Source, &[Kind::ModuleLoad]),
        ModuleName => hook("module_name", Tracepoint("module_load"), &["mod"], Detail, &[Kind::ModuleLoad]),
        ModuleResult => hook("module_result", Return("load_module"), &[], Detail, &[Kind::ModuleLoad]),
    }
}

impl Hook {
    pub const fn name(self) -> &'static str {
        self.spec().name
    }

    /// Whether this hook sends events of that kind, rather than a detail of them.
    pub fn is_source_of(self, kind: Kind) -> bool {
        match self.spec().role {
            Tracking => self.name() == kind.name(),
            Source => self.spec().serves.contains(kind),
            Detail | DetailIfPresent => false,
        }
    }
}

/// How one program is attached. A site's alternatives differ only in this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Tracepoint,
    Lsm,
    Kprobe,
    Fexit,
    Kretprobe,
}

impl Mechanism {
    /// Also the prefix of the program's name in the object, as in `lsm_connect`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Tracepoint => "tp",
            Self::Lsm => "lsm",
            Self::Kprobe => "kprobe",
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
    /// The ways to attach here, best first, each with the name that it attaches to.
    pub fn alternatives(self) -> impl Iterator<Item = (Mechanism, &'static str)> {
        let (best, fallback) = match self {
            Self::Tracepoint(name) => ((Mechanism::Tracepoint, name), None),
            Self::Security { lsm, function } => {
                ((Mechanism::Lsm, lsm), Some((Mechanism::Kprobe, function)))
            }
            Self::Return(name) => ((Mechanism::Fexit, name), Some((Mechanism::Kretprobe, name))),
        };
        core::iter::once(best).chain(fallback)
    }
}
