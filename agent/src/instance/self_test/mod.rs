//! The self-test's child process, the canary. It makes the system calls that the agent names, and
//! reports which of them reached the kernel. The agent then checks that their hooks ran and that
//! their events arrived.

mod triggers;

use std::ffi::{CStr, OsStr};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use agent_common::hooks::Hook;
use agent_common::kind::{Kind, Kinds};
use rustix::process::{PTracer, Pid};
use serde::{Deserialize, Serialize};

use self::triggers::{Context, TRIGGERS};

/// The hidden subcommand that calls [`act`].
pub const SUBCOMMAND: &str = "canary";

/// The ptrace hooks need a second process.
const NEED_A_TRACEE: [Hook; 3] = [Hook::Ptrace, Hook::PtraceResult, Hook::PtracePoke];

/// The first line of a canary's input.
#[derive(Serialize, Deserialize)]
enum Instruction {
    /// Make these calls, given as indexes into `TRIGGERS`.
    Trigger { triggers: Vec<usize>, tracee: Option<u32> },
    /// Wait to be traced by another canary, until standard input ends.
    AwaitTracer,
}

/// The hooks that must have run, and the events that must have arrived. A call that seccomp or a
/// missing capability has stopped proves nothing, and is left out.
pub struct Triggered {
    pub hooks: Vec<Hook>,
    pub events: Kinds,
}

impl Default for Triggered {
    fn default() -> Self {
        Self { hooks: Vec::new(), events: Kinds::of(&[Kind::Exec, Kind::Exit]) }
    }
}

/// The canary's `main`. It prints the index of each call that it made, so a failure is a missing line.
pub fn act(folder: &Path) {
    let mut lines = io::stdin().lines().map_while(Result::ok);
    match lines.next().and_then(|line| serde_json::from_str(&line).ok()) {
        Some(Instruction::Trigger { triggers, tracee }) => {
            let context = Context {
                folder: folder.join(format!("canary-{}", std::process::id())),
                tracee: tracee.and_then(|pid| Pid::from_raw(pid as i32)),
            };
            for index in triggers {
                // One at a time, since a seccomp filter may kill the caller.
                if TRIGGERS.get(index).is_some_and(|trigger| (trigger.call)(&context).is_some()) {
                    let _ = writeln!(io::stdout(), "{index}");
                }
            }
        }
        Some(Instruction::AwaitTracer) => {
            // For Yama, which then admits the agent's other children. Without Yama it fails.
            let agent = rustix::process::getppid().map_or(PTracer::None, PTracer::ProcessID);
            let _ = rustix::process::set_ptracer(agent);
            let _ = writeln!(io::stdout());
            lines.for_each(drop);
        }
        None => {}
    }
}

fn own_executable() -> PathBuf {
    let through_proc = Path::new("/proc/self/exe");
    // SAFETY: the kernel gives every process this string, and it lasts as long as the process.
    let name_at_exec = || unsafe { CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as *const _) };
    if through_proc.exists() {
        through_proc.into()
    } else {
        OsStr::from_bytes(name_at_exec().to_bytes()).into()
    }
}

fn start(folder: &Path, instruction: &Instruction) -> io::Result<Child> {
    let mut command = Command::new(own_executable());
    // Pipes, since an empty root has no /dev/null.
    command.arg(SUBCOMMAND).arg("--").arg(folder).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn()?;
    let line = serde_json::to_string(instruction)? + "\n";
    // If it has ended, it reports no calls.
    let _ = child.stdin.as_mut().map(|input| input.write_all(line.as_bytes()));
    Ok(child)
}

fn start_tracee(folder: &Path) -> io::Result<Child> {
    let mut tracee = start(folder, &Instruction::AwaitTracer)?;
    // It writes a line once it may be traced.
    let _ = tracee.stdout.as_mut().map(|output| output.read(&mut [0]));
    Ok(tracee)
}

/// Runs a child that triggers these hooks, and waits for it.
pub fn run(folder: &Path, hooks: &[Hook]) -> io::Result<Triggered> {
    let has_any = |of: &[Hook]| of.iter().any(|hook| hooks.contains(hook));
    let wanted = (0..TRIGGERS.len()).filter(|&index| has_any(TRIGGERS[index].hooks));
    let mut tracee = has_any(&NEED_A_TRACEE).then(|| start_tracee(folder)).transpose()?;
    let instruction =
        Instruction::Trigger { triggers: wanted.collect(), tracee: tracee.as_ref().map(Child::id) };
    let output = start(folder, &instruction).and_then(Child::wait_with_output);
    tracee.as_mut().map(Child::wait).transpose()?;
    let of_any_child = vec![Hook::Fork, Hook::Exec, Hook::Exit];
    let mut triggered = Triggered { hooks: of_any_child, ..Triggered::default() };
    for line in String::from_utf8_lossy(&output?.stdout).lines() {
        if let Some(trigger) = line.parse().ok().and_then(|index: usize| TRIGGERS.get(index)) {
            triggered.hooks.extend(trigger.hooks);
            triggered.events = triggered.events.union(Kinds::of(trigger.events));
        }
    }
    Ok(triggered)
}
