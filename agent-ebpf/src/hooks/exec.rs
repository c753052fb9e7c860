//! Execs, with the context that reveals a reverse shell or a fileless program.

use agent_common::fingerprint;
use agent_common::kind::Kind;
use agent_common::payloads::{Exec, Returned};
use agent_common::provenance::{SCRIPT, TRACED, UNTRUSTED};
use agent_common::records::{MAX_ARGS_BYTES, MAX_ENVIRONMENT_BYTES, MAX_PATH, Script, flag};

use super::credentials::check_escalation;
use super::open_files::write_open_files;
use crate::bpf::settings::{self, fact, field};
use crate::entry::call::{Call, programs};
use crate::entry::event::Event;
use crate::filters::admit;
use crate::kernel::arch::{ELF_MACHINES, SystemCall};
use crate::kernel::location::Location;
use crate::kernel::ptr::{Ptr, read_user};
use crate::kernel::task::{Task, current_pid};
use crate::kernel::{account, inode};
use crate::paths::provenance;
use crate::records::awaited;
use crate::records::draft::{Draft, Memory};
use crate::ring;

programs! {
    probed_tracepoint Exec "exec" => exec;
    security Script "script" => script;
    returning ExecFailure "exec_failure" => failure::<0, _>;
    returning ExecAtFailure "execat_failure" => failure::<1, _>;
    returning Exec32Failure "exec32_failure" => failure::<0, _>;
    returning ExecAt32Failure "execat32_failure" => failure::<1, _>;
}

/// `bprm_check_security(struct linux_binprm *bprm)`
///
/// By the time of the exec hook a script has been swapped for its interpreter, so its
/// resolved path is sent from here, and its traits are kept for the exec. The hook runs again for
/// each interpreter, which may be a script too.
#[inline(always)]
fn script<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let program = call.pointer(0)?;
    let file = program.follow(field!(BinprmFile))?;
    let node = file.follow(field!(FileInode))?;
    let waiter = awaited::exec_of(current_pid());
    if is_interpreted(program) {
        let [traits, flags, _] = awaited::take(waiter, Kind::Script)?;
        let own = inode::traits(node, Location::of_file(file)?.dentry);
        awaited::arm_for(waiter, Kind::Script, [traits | own, flags, 0]);
        return None;
    }
    // A thread that execs may take over its leader's id, and then never exits under its own.
    awaited::disarm();
    awaited::disarm_for(waiter);
    // binfmt_misc can claim any file, so an unlinked one is always followed, even if it is ELF.
    if is_plain_elf(program) && node.get::<u32>(field!(InodeLinks)) != 0 {
        return None;
    }
    let (location, task) = (Location::of_file(file)?, Task::current()?);
    let Some(mut draft) = Draft::small(Kind::Script) else { return Some(()) };
    *draft.begin() = Script {
        header: ring::header(Kind::Script, task.tid(), call.now),
        process: task.key(),
        identity: inode::identity(node),
    };
    draft.program_path(location);
    if draft.send(Kind::Script) {
        let is_untrusted = provenance::of(task, location) & UNTRUSTED & !TRACED != 0;
        let flags = flag::HAS_SCRIPT | if is_untrusted { SCRIPT } else { 0 };
        let kept = [inode::traits(node, location.dentry), flags.into(), 0];
        awaited::arm_for(waiter, Kind::Script, kept);
    }
    Some(())
}

/// Whether the file of a `linux_binprm` has been swapped for an interpreter.
#[inline(always)]
fn is_interpreted<const TYPED: bool>(program: Ptr<TYPED>) -> bool {
    program.get::<u64>(field!(BinprmFilename)) != program.get(field!(BinprmInterpreter))
}

/// False for the ELF files that binfmt_misc is used for: another machine's, and those with a mark in
/// the header's padding, such as AppImages.
#[inline(always)]
fn is_plain_elf<const TYPED: bool>(program: Ptr<TYPED>) -> bool {
    const PADDING: usize = 8;
    const MACHINE: usize = 18;
    const LEGACY: u16 = ELF_MACHINES[0];
    const NATIVE: u16 = ELF_MACHINES[1];
    let header = fact!(BinprmBuffer);
    program.get::<u32>(header) == u32::from_ne_bytes(*b"\x7fELF")
        && program.get::<u32>(header + PADDING) == 0
        && matches!(program.get(header + MACHINE), LEGACY | NATIVE)
}

/// `sched_process_exec(struct task_struct *p, pid_t old_pid, struct linux_binprm *bprm)`, or
/// `finalize_exec(struct linux_binprm *bprm)`
#[inline(always)]
fn exec<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let task = Task::current()?;
    let reported = report_exec(call, task);
    if settings::execs_report_escalations() {
        check_escalation(task);
    }
    reported
}

#[inline(always)]
fn report_exec<const TYPED: bool>(call: Call<TYPED>, task: Task) -> Option<()> {
    let program = call.typed_pointer(0, fact!(BinprmStruct))?;
    let memory = task.memory()?;
    let file = program.follow(field!(BinprmFile))?;
    let (executable, node) = (Location::of_file(file)?, file.follow(field!(FileInode))?);
    let [script_traits, script_flags, _] =
        awaited::take(awaited::exec_of(task.pid()), Kind::Script).unwrap_or(awaited::NOTHING);
    let flags = if is_interpreted(program) { script_flags as u16 } else { 0 };
    let flags = flags | provenance::of(task, executable);
    let event = Event::tracking(Kind::Exec, task, call.now).with_flag(flags, true);

    let span = |start, end| {
        let start: u64 = memory.get(start);
        (start, memory.get::<u64>(end).wrapping_sub(start) as usize)
    };
    let (args, args_bytes) = span(fact!(MmArgStart), fact!(MmArgEnd));
    let draft = event.draft(
        #[inline(always)]
        |exec: &mut Exec| {
            task.write_origin(task.likely_forker(), &mut exec.origin);
            (exec.args_count, exec.args_bytes) =
                (program.get(field!(BinprmArgc)), args_bytes as u32);
            inode::write_id(node, &mut exec.file);
            exec.identity = inode::identity(node);
            let start = program.at(fact!(BinprmBuffer));
            exec.fingerprint = fingerprint::of(
                #[inline(always)]
                |offset| start.get(offset),
            );
            exec.account = account::of(task);
            exec.traits = script_traits | inode::traits(node, executable.dentry);
            write_open_files(task, call.now, exec);
        },
    );
    let Some(mut draft) = draft else { return Some(()) };
    let path_at = draft.end();
    draft.program_path(executable);
    let args_at = draft.end();
    // No other thread is left to change these, and the new program hasn't run yet.
    draft.user_bytes::<MAX_ARGS_BYTES>(args, args_bytes);
    draft.string::<MAX_PATH>(Memory::Kernel, program.get(field!(BinprmFilename)));
    // Copying it is cheaper than searching it here. The agent keeps two variables.
    let (environment, environment_bytes) = span(fact!(MmEnvStart), fact!(MmEnvEnd));
    let environment_at = draft.end();
    draft.user_bytes::<MAX_ENVIRONMENT_BYTES>(environment, environment_bytes);
    // The announced path may be a second old, and a directory above may have been renamed since.
    match task.working_directory() {
        Some(directory) => draft.path(directory),
        None => draft.empty_text(),
    }

    admit::apply_allowlists(&mut draft, path_at, args_at, environment_at);
    draft.send(Kind::Exec);
    Some(())
}

const ENOENT: i32 = 2;

/// `long sys_execve(name, argv, envp)`, or `sys_execveat`, which has one argument before those
#[inline(always)]
fn failure<const FIRST: usize, const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let value = call.result();
    // A search along PATH fails with `ENOENT` in every directory but one.
    if value >= 0 || value == -ENOENT {
        return None;
    }
    let event = call.event(Kind::ExecFailure)?;
    let system_call = SystemCall::of(event.task)?;
    let (name, list) = (system_call.arg(FIRST), system_call.arg(FIRST + 1));
    event.send_with(
        |payload| *payload = Returned { value, flags: 0 },
        #[inline(always)]
        |draft| {
            draft.string::<MAX_PATH>(Memory::User, name);
            draft.arguments(Memory::User, |index| {
                if system_call.is_32_bit {
                    read_user::<u32>(list + 4 * index as u64).into()
                } else {
                    read_user(list + 8 * index as u64)
                }
            });
        },
    )
}
