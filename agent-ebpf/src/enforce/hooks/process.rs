//! Execs, capabilities, ptrace, and the kernel's features.

use agent_common::access::{AccessKind, Key};
use agent_common::facts::Fact;
use agent_common::hooks::Hook;
use agent_common::records::MAX_PATH;

use crate::bpf::settings::{self, fact, field};
use crate::bpf::verifier::{as_number, opaque};
use crate::enforce::check::Decision;
use crate::enforce::entry::{enforcing_programs, runs_at_function};
use crate::enforce::path_cursor::RawLocation;
use crate::enforce::request::{AccessRequest, Accesses, flag};
use crate::enforce::runtime;
use crate::enforce::selection::Search;
use crate::entry::call::{Call, programs};
use crate::kernel::constants::{BPF_PROG_LOAD, PTRACE_MODE_ATTACH};
use crate::kernel::inode::OVERLAYFS_MAGIC;
use crate::kernel::location::Location;
use crate::kernel::ptr::{Typed, Untyped, can_cast};
use crate::kernel::task::Task;

programs! {
    probed_tracepoint EnforceFork "enforce_fork" => fork;
}

enforcing_programs! {
    EnforceExec "enforce_exec" => exec;
    EnforceCapability "enforce_capability" => capability;
    EnforcePtrace "enforce_ptrace" => ptrace;
    EnforceTraceMe "enforce_trace_me" => trace_me;
    EnforceUserNamespace "enforce_user_namespace" => |call| feature(call, AccessKind::UserNamespace, true);
    EnforceBpf "enforce_bpf" => |call: Call<_>| feature(call, AccessKind::BpfProgram, call.arg(0) as u32 == BPF_PROG_LOAD);
    EnforceUserfaultfd "enforce_userfaultfd" => userfaultfd;
}

const CAP_SYS_ADMIN: u8 = 21;
const CAP_OPT_NOAUDIT: u64 = 2;
const PTRACE_MODE_NOAUDIT: u64 = 4;

/// `sched_process_fork(struct task_struct *parent, struct task_struct *child)`, or
/// `wake_up_new_task(struct task_struct *p)`
#[inline(always)]
fn fork<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let child = call.typed_pointer(0, fact!(TaskStruct)).map(Task);
    let child = child.filter(|child| child.pid() == child.tid())?;
    runtime::note_fork(Task::current()?, child)
}

/// `bprm_check_security(struct linux_binprm *bprm)`, for a script and again for its interpreter
#[inline(always)]
fn exec<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    let (task, program) = (Task::current()?, call.pointer(0)?);
    let file = program.follow(field!(BinprmFile))?;
    let is_set_up = runtime::note_exec(task, file);
    AccessRequest::check_task::<TYPED>(
        call.hook,
        task,
        #[inline(always)]
        |request| {
            request.flags |= flag::IS_EXEC | if is_set_up { 0 } else { flag::IS_STRICT };
            request.path = RawLocation::of(Location::of_file(file)?);
            request.set_text(program.get(field!(BinprmInterpreter)), MAX_PATH as u32);
            Some(
                request
                    .accesses_of_code(file)
                    .and(AccessKind::ExecByName, true)
                    .and(AccessKind::Exec, true),
            )
        },
    )
}

/// `capable(const struct cred *cred, struct user_namespace *ns, int cap, unsigned int opts)`
#[inline(always)]
fn capability<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    let (task, number) = (Task::current()?, call.arg(1) as u8);
    // The LSM hook runs only for a capability that the task has, but the function for any.
    if runs_at_function::<TYPED>()
        && has_capability(as_number(call.arg(0)), as_number(call.arg(3)), number.into()) == 0
    {
        return None;
    }
    // Two requests, since the second has another key.
    let of_itself = AccessRequest::check_task::<TYPED>(
        call.hook,
        task,
        #[inline(always)]
        |request| {
            if call.arg(2) & CAP_OPT_NOAUDIT != 0 {
                request.flags |= flag::IS_QUIET;
            }
            request.key = Key::byte(number);
            Some(Accesses::one(AccessKind::Capability))
                .filter(|accesses| accesses.0 != 0 && !acts_for_kernel(task))
        },
    );
    if of_itself == Some(true) || number != CAP_SYS_ADMIN {
        return of_itself;
    }
    AccessRequest::check_task::<TYPED>(
        call.hook,
        task,
        #[inline(always)]
        |request| request.describe_mount_call(task),
    )
    .or(of_itself)
}

/// Non-zero if the credentials give that capability in a user namespace. It holds in their own
/// namespace and in all below it, and the owner of one that is directly below has every capability.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn has_capability(credentials: u64, mut namespace: u64, number: u32) -> u32 {
    const MAX_NESTING: usize = 34;
    let Some(credentials) = Untyped::new(credentials) else { return 0 };
    let own: u64 = credentials.get(field!(CredUserNamespace));
    for _ in 0..opaque(MAX_NESTING) {
        if namespace == own {
            return (credentials.get::<u64>(field!(CredEffective)) >> (number & 63)) as u32 & 1;
        }
        let Some(child) = Untyped::new(namespace) else { break };
        namespace = child.get(field!(UserNamespaceParent));
        if namespace == own
            && child.get::<u32>(field!(UserNamespaceOwner)) == credentials.get(field!(CredEuid))
        {
            return 1;
        }
    }
    0
}

/// Whether the kernel has lent the task other credentials, as overlayfs does with its mounter's.
#[inline(never)]
fn acts_for_kernel(task: Task) -> bool {
    let address = |offset| task.follow(offset).map_or(0, |it| as_number(it.address()));
    let lent = address(fact!(TaskCred));
    if lent == address(fact!(TaskRealCred)) {
        return false;
    }
    // io_uring lends a task its own earlier credentials, so there only a known lender counts.
    let uses_uring = settings::has(Fact::TaskUring) && address(fact!(TaskUring)) != 0;
    !(uses_uring || task.is_kernels_own()) || is_root_overlays(task, lent).unwrap_or(false)
}

/// Whether those are the credentials of whoever mounted the overlay that is the task's root.
/// overlayfs is usually a module, whose types are unknown, so this searches the first members of
/// its private data.
#[inline(always)]
fn is_root_overlays(task: Task, credentials: u64) -> Option<bool> {
    const SEARCHED_WORDS: usize = 24;
    let root = task.follow(field!(TaskFs))?.follow(fact!(FsRoot) + fact!(PathDentry))?;
    let superblock = root.follow(field!(DentrySuperblock))?;
    if superblock.get::<u64>(field!(SuperblockMagic)) != OVERLAYFS_MAGIC {
        return None;
    }
    let private = Untyped::new(as_number(superblock.get(field!(SuperblockPrivate))))?;
    Some((0..opaque(SEARCHED_WORDS)).any(|word| private.get::<u64>(word * 8) == credentials))
}

/// `ptrace_access_check(struct task_struct *child, unsigned int mode)`
#[inline(always)]
fn ptrace<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    let mode = call.arg(1);
    let accesses = if mode & PTRACE_MODE_ATTACH != 0 {
        [AccessKind::Trace, AccessKind::TracedBy]
    } else {
        [AccessKind::ReadProcess, AccessKind::ReadBy]
    };
    between(call, Task::current()?, other_task(call)?, accesses, mode & PTRACE_MODE_NOAUDIT != 0)
}

/// `ptrace_traceme(struct task_struct *parent)`
#[inline(always)]
fn trace_me<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    between(
        call,
        other_task(call)?,
        Task::current()?,
        [AccessKind::Trace, AccessKind::TracedBy],
        false,
    )
}

/// A kprobe's argument has no type, and only newer kernels can give it one.
#[inline(always)]
pub fn other_task<const TYPED: bool>(call: Call<TYPED>) -> Option<Task> {
    let task = Typed::new(call.arg(0)).filter(|_| TYPED || can_cast())?;
    Some(Task(task.untrusted(fact!(TaskStruct))))
}

/// Whether a tracer is in its target's workload, and if not, where it is.
#[derive(Clone, Copy, PartialEq)]
enum Distance {
    Inside,
    FromContainer,
    FromHost,
}

#[inline(never)]
fn distance(tracer: Task, target: Task) -> Distance {
    let room = &mut core::mem::MaybeUninit::uninit();
    let of_target = Search::run(room, target).fingerprint();
    let of_tracer = Search::run(room, tracer);
    let (one, other) = (tracer.mount_namespace(), target.mount_namespace());
    let is_apart = one != other && one != 0 && other != 0;
    match (is_apart || of_tracer.fingerprint() != of_target, of_tracer.is_in_container()) {
        (false, _) => Distance::Inside,
        (true, true) => Distance::FromContainer,
        (true, false) => Distance::FromHost,
    }
}

/// What a ptrace request needs to know. It fits a register.
#[derive(Clone, Copy)]
struct Details {
    other_pid: u32,
    hook: Hook,
    is_outside: bool,
    is_quiet: bool,
}

/// Checks one side of a ptrace. It isn't inlined, since the stack has room for only one request.
#[inline(never)]
fn check_ptrace<const TYPED: bool>(task: Task, access: AccessKind, details: Details) -> Decision {
    AccessRequest::check_task::<TYPED>(
        details.hook,
        task,
        #[inline(always)]
        |request| {
            request.flags |= if details.is_quiet { flag::IS_QUIET } else { 0 };
            request.key = Key::ptrace(details.is_outside, details.other_pid);
            Some(Accesses::one(access))
        },
    )
}

/// Checks the first access against the tracer's policies, and the second against the target's.
#[inline(always)]
fn between<const TYPED: bool>(
    call: Call<TYPED>,
    tracer: Task,
    target: Task,
    [of_tracer, of_target]: [AccessKind; 2],
    is_quiet: bool,
) -> Decision {
    let distance = distance(tracer, target);
    let other_pid =
        if Task::current()?.pid() == tracer.pid() { target.pid() } else { tracer.pid() };
    let details =
        Details { other_pid, hook: call.hook, is_outside: distance != Distance::Inside, is_quiet };
    let check = |task, access| check_ptrace::<TYPED>(task, access, details);
    let decision = check(tracer, of_tracer);
    // The host's own processes may look into any workload.
    if decision == Some(true) || distance == Distance::FromHost {
        return decision;
    }
    check(target, of_target).or(decision)
}

#[inline(always)]
fn feature<const TYPED: bool>(call: Call<TYPED>, access: AccessKind, is_used: bool) -> Decision {
    if is_used {
        AccessRequest::check(
            call,
            #[inline(always)]
            |_| Some(Accesses::one(access)),
        )
    } else {
        None
    }
}

/// `inode_init_security_anon(struct inode *inode, const struct qstr *name, ...)`
#[inline(always)]
fn userfaultfd<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    let name = Untyped::new(as_number(call.pointer(0)?.get(field!(NameText))))?;
    feature(call, AccessKind::Userfaultfd, name.get::<u64>(0) == u64::from_ne_bytes(*b"[userfau"))
}
