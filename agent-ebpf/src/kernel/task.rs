//! Reads a `task_struct`.

use agent_common::facts::Fact;
use agent_common::payloads::Target;
use agent_common::records::{Context, Namespaces, Origin, ProcessKey, Terminal, UNSET_ID, flag};
use aya_ebpf::bindings::task_struct;
use aya_ebpf::helpers::generated::{bpf_get_current_pid_tgid, bpf_get_current_task_btf};

use crate::bpf::settings::{self, Offset, fact, field};
use crate::bpf::verifier::as_number;
use crate::kernel::location::Location;
use crate::kernel::ptr::{Ptr, Typed, Untyped};

const PF_IO_WORKER: u32 = 0x10;
const PF_KTHREAD: u32 = 0x0020_0000;

#[inline(always)]
pub fn current_tid() -> u32 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_get_current_pid_tgid() as u32 }
}

#[inline(always)]
pub fn current_pid() -> u32 {
    // SAFETY: the helper takes no arguments.
    (unsafe { bpf_get_current_pid_tgid() } >> 32) as u32
}

/// A typed pointer to a `task_struct`.
#[derive(Clone, Copy)]
pub struct Task(pub Typed);

impl Task {
    /// The current task. It is typed in every kind of program, kprobes included.
    #[inline(always)]
    pub fn current() -> Option<Self> {
        // SAFETY: the helper takes no arguments.
        Typed::new(unsafe { bpf_get_current_task_btf() } as u64).map(Self)
    }

    #[inline(always)]
    pub fn as_ptr(self) -> *mut task_struct {
        self.0.address() as _
    }

    /// The pointer at `offset`, unless it is null.
    #[inline(always)]
    pub fn follow(self, offset: impl Offset) -> Option<Typed> {
        self.0.untrusted(fact!(TaskStruct)).follow(offset)
    }

    #[inline(always)]
    pub fn tid(self) -> u32 {
        self.0.get(field!(TaskPid))
    }

    #[inline(always)]
    pub fn pid(self) -> u32 {
        self.0.get(field!(TaskTgid))
    }

    #[inline(always)]
    pub fn comm(self) -> [u64; 2] {
        self.0.short_text(fact!(TaskComm))
    }

    /// [`flag::KERNEL_THREAD`], or zero.
    #[inline(always)]
    pub fn kernel_thread_flag(self) -> u16 {
        if self.0.get::<u32>(field!(TaskFlags)) & PF_KTHREAD != 0 { flag::KERNEL_THREAD } else { 0 }
    }

    #[inline(always)]
    pub fn leader(self) -> Option<Self> {
        self.follow(field!(TaskLeader)).map(Self)
    }

    #[inline(always)]
    pub fn memory(self) -> Option<Typed> {
        self.follow(field!(TaskMm))
    }

    /// The `struct file` of its program.
    #[inline(always)]
    pub fn executable(self) -> Option<Typed> {
        self.memory()?.follow(field!(MmExeFile))
    }

    /// What the threads of a process share: its `signal_struct`.
    #[inline(always)]
    pub fn group(self) -> Option<Typed> {
        self.follow(field!(TaskSignal))
    }

    /// Whether every thread of the process has begun to exit.
    #[inline(always)]
    pub fn is_last_to_exit(self) -> bool {
        self.group().is_some_and(|group| group.get::<u32>(field!(SignalLive)) == 0)
    }

    /// Identifies its process and the program that it runs.
    #[inline(always)]
    pub fn key(self) -> ProcessKey {
        ProcessKey {
            start_ns: self.leader().map_or(0, |leader| leader.0.get(field!(TaskStart))),
            pid: self.pid(),
            exec_count: self.0.get::<u64>(field!(TaskExecCount)) as u32,
        }
    }

    /// The parent, unless that can't be the process that forked it. A child remembers its forker's
    /// exec count, and counts never go down, so a parent with a lower count has only adopted it.
    #[inline(always)]
    pub fn likely_forker(self) -> Option<Self> {
        let parent = self.parent()?.0;
        let at_fork: u64 = self.0.get(field!(TaskParentExecCount));
        (at_fork <= parent.get(field!(TaskExecCount))).then_some(Self(parent))
    }

    /// Writes where a process came from. `self` is its leader.
    #[inline(always)]
    pub fn write_origin(self, parent: Option<Self>, origin: &mut Origin) {
        origin.parent = parent.map_or_else(ProcessKey::default, Self::key);
        let credentials = parent.and_then(Self::credentials);
        origin.parent_uid = credentials.map_or(UNSET_ID, |it| it.get(field!(CredUid)));
        origin.padding = 0;
        (origin.vpid, origin.pid_namespace) = self.innermost_pid().unwrap_or((0, 0));
    }

    #[inline(always)]
    fn innermost_pid(self) -> Option<(u32, u32)> {
        let pid = self.follow(field!(TaskThreadPid))?;
        let level = pid.get::<u32>(field!(PidLevel)) as usize;
        let numbers = as_number(pid.address()) as usize + fact!(PidNumbers);
        let upid = Untyped::new((numbers + level * fact!(UpidSize)) as u64)?;
        let namespace = upid.follow(field!(UpidNamespace))?;
        Some((upid.get(field!(UpidNumber)), namespace.get(field!(PidNamespaceId))))
    }

    #[inline(always)]
    pub fn parent(self) -> Option<Self> {
        self.follow(field!(TaskParent)).map(Self)
    }

    /// Whether it is a kernel thread, or one that io_uring started inside a process.
    #[inline(always)]
    pub fn is_kernels_own(self) -> bool {
        self.0.get::<u32>(field!(TaskFlags)) & (PF_KTHREAD | PF_IO_WORKER) != 0
    }

    /// Its `struct cred`.
    #[inline(always)]
    pub fn credentials(self) -> Option<Typed> {
        self.follow(field!(TaskCred))
    }

    /// Whether its effective uid is zero, as the host sees it.
    #[inline(always)]
    pub fn is_root(self) -> bool {
        self.credentials().is_some_and(|it| it.get::<u32>(field!(CredEuid)) == 0)
    }

    /// Whether its effective uid is one that the agent's own processes have.
    #[inline(always)]
    pub fn is_root_or_scanner(self) -> bool {
        let uid = self.credentials().map_or(u32::MAX, |it| it.get::<u32>(field!(CredEuid)));
        uid == 0 || uid == agent_common::gate::SCANNER_ID
    }

    /// The characters of the name in its UTS namespace.
    #[inline(always)]
    pub fn host_name(self) -> Option<Typed> {
        Some(
            self.follow(field!(TaskNamespaces))?
                .follow_untrusted(field!(UtsNamespace))
                .at(fact!(UtsNodeName)),
        )
    }

    #[inline(always)]
    pub fn working_directory(self) -> Option<Location<true>> {
        Location::of_path(self.follow(field!(TaskFs))?.at(fact!(FsWorkingDirectory)))
    }

    /// Its kernfs node in the hierarchy that containers are told apart in: that of `pids` where it
    /// is mounted as cgroup v1, else the unified one.
    #[inline(always)]
    pub fn cgroup(self) -> Option<Typed> {
        let set = self.follow(field!(TaskCgroups))?;
        let cgroup = match Self::legacy_cgroup(set) {
            Some(legacy) => legacy,
            None => set.follow(field!(CssSetUnified))?,
        };
        cgroup.follow(field!(CgroupNode))
    }

    /// The `pids` cgroup of a `css_set`, where that controller is mounted as
    /// cgroup v1.
    #[inline(always)]
    pub fn legacy_cgroup<const TYPED: bool>(set: Ptr<TYPED>) -> Option<Ptr<TYPED>> {
        if !settings::has(Fact::PidsController) {
            return None;
        }
        let state = set.follow(fact!(CssSetControllers) + fact!(PidsController) * 8)?;
        let cgroup = state.follow(field!(CssCgroup))?;
        let hierarchy: u32 = cgroup.follow(field!(CgroupRoot))?.get(field!(CgroupHierarchy));
        (hierarchy != 0).then_some(cgroup)
    }

    /// The inode number of its mount namespace, or zero for a task that is exiting.
    #[inline(never)]
    pub fn mount_namespace(self) -> u32 {
        let namespace =
            self.follow(field!(TaskNamespaces)).and_then(|it| it.follow(field!(MountNamespace)));
        namespace.map_or(0, |it| it.get(field!(MountNamespaceId)))
    }

    /// Writes every field of `context` but the ids of the directory and the cgroup.
    #[inline(always)]
    pub fn write_context(self, context: &mut Context) {
        if self.write_ids(context).is_none() {
            (context.uid, context.euid) = (UNSET_ID, UNSET_ID);
            (context.gid, context.egid) = (UNSET_ID, UNSET_ID);
            (context.capabilities, context.capability_bound) = (0, 0);
            context.namespaces.user = 0;
        }
        (context.login_uid, context.session_id) = if settings::has(Fact::TaskLoginUid) {
            (self.0.get(field!(TaskLoginUid)), self.0.get(field!(TaskSessionId)))
        } else {
            (UNSET_ID, UNSET_ID)
        };
        if self.write_namespaces(&mut context.namespaces).is_none() {
            context.namespaces =
                Namespaces { user: context.namespaces.user, ..Namespaces::default() };
        }
        let group = self.group();
        context.process_group = Self::group_pid(group, fact!(GroupPidType)).unwrap_or(0);
        context.session_leader = Self::group_pid(group, fact!(SessionPidType)).unwrap_or(0);
        if Self::write_terminal(group, &mut context.terminal).is_none() {
            context.terminal = Terminal::default();
        }
    }

    /// The host's number for the process group or the session.
    #[inline(always)]
    fn group_pid(group: Option<Typed>, of_type: usize) -> Option<u32> {
        let pid = group?.follow(fact!(SignalPids) + of_type * 8)?;
        Some(pid.get(fact!(PidNumbers) + fact!(UpidNumber)))
    }

    #[inline(always)]
    fn write_ids(self, context: &mut Context) -> Option<()> {
        let cred = self.credentials()?;
        context.uid = cred.get(field!(CredUid));
        context.euid = cred.get(field!(CredEuid));
        context.gid = cred.get(field!(CredGid));
        context.egid = cred.get(field!(CredEgid));
        context.capabilities = cred.get(field!(CredEffective));
        context.capability_bound = cred.get(field!(CredBound));
        context.namespaces.user =
            cred.follow_untrusted(field!(CredUserNamespace)).get(field!(UserNamespaceId));
        Some(())
    }

    #[inline(always)]
    fn write_namespaces(self, ids: &mut Namespaces) -> Option<()> {
        let all = self.follow(field!(TaskNamespaces))?;
        ids.mount = all.follow_untrusted(field!(MountNamespace)).get(field!(MountNamespaceId));
        ids.net = all.follow_untrusted(field!(NetNamespace)).get(field!(NetNamespaceId));
        ids.uts = all.follow_untrusted(field!(UtsNamespace)).get(field!(UtsNamespaceId));
        ids.ipc = all.follow_untrusted(field!(IpcNamespace)).get(field!(IpcNamespaceId));
        ids.cgroup = all.follow_untrusted(field!(CgroupNamespace)).get(field!(CgroupNamespaceId));
        Some(())
    }

    #[inline(always)]
    fn write_terminal(group: Option<Typed>, terminal: &mut Terminal) -> Option<()> {
        let tty = group?.follow(field!(SignalTty))?;
        let driver = tty.follow(field!(TtyDriver))?;
        terminal.name = tty.short_text(fact!(TtyName));
        terminal.major = driver.get(field!(TtyMajor));
        terminal.minor =
            driver.get::<u32>(field!(TtyMinorStart)) + tty.get::<u32>(field!(TtyIndex));
        Some(())
    }
}

/// A number for the cgroups of a `css_set`, which isn't reused for as long as the kernel runs.
#[inline(always)]
pub fn cgroup_serial(set: Typed) -> u64 {
    let mut serial = set.follow(field!(CssSetUnified)).map_or(0, |it| it.get(field!(CgroupSerial)));
    if settings::has(Fact::PidsController) {
        let state = set.follow(fact!(CssSetControllers) + fact!(PidsController) * 8);
        serial ^= state.map_or(0, |it| it.get::<u64>(field!(CssSerial))) << 32;
    }
    serial
}

/// Identifies the `task_struct` that another task acts on.
#[inline(always)]
pub fn target<const TYPED: bool>(task: Ptr<TYPED>) -> Target {
    Target {
        comm: task.short_text(fact!(TaskComm)),
        pid: task.get(field!(TaskTgid)),
        tid: task.get(field!(TaskPid)),
    }
}
