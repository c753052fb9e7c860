//! The guest's side of `cargo xtask profile`: runs each operation between two marks.

use std::arch::asm;
use std::fs;

use anyhow::Result;
use bench_plan::{Profile, Selection};

use crate::cgroup::{Cgroup, write_policy};
use crate::meter;
use crate::monitor::{Agent, chosen_flags};
use crate::policy::TEN_RULES;
use crate::run::Run;
use crate::workload::{Operation, Workload, chosen};

/// The emulator's plugin knows this instruction, and writes its counts out.
#[inline(never)]
fn mark() {
    // SAFETY: neither has any effect.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("nop dword ptr [rax + 0x464f5250]");
        #[cfg(target_arch = "aarch64")]
        asm!("movk xzr, #0x5052");
    }
}

fn pass(run: &Run, workload: &Workload, agent: Option<&Agent>) -> Result<()> {
    chosen(run).try_for_each(|operation| operation.warm_up(workload))?;
    meter::await_aftermath(run);
    for operation in chosen(run) {
        agent.map(|it| it.output.forget()).transpose()?;
        mark();
        operation.cost(run, workload, 0.0, operation.times(run))?;
        mark();
    }
    Ok(())
}

pub fn take(run: &Run, selection: Option<Selection>) -> Result<Profile> {
    let (workload, cgroup) = (Workload::new(&run.folder)?, Cgroup::new()?);
    let pass = |agent: Option<&Agent>| match selection {
        Some(Selection::Selected) => cgroup.within(|| pass(run, &workload, agent)),
        _ => pass(run, &workload, agent),
    };
    pass(None)?;
    let policy = selection.map(|_| write_policy(run, TEN_RULES)).transpose()?;
    let agent = Agent::start(run, &chosen_flags(run), policy.as_deref())?;
    pass(Some(&agent))?;
    let describe = |operation: &Operation| (operation.name.into(), operation.times(run));
    Ok(Profile {
        kernel_symbols: fs::read_to_string("/proc/kallsyms")?,
        agent_address: agent.daemon.load_address()?,
        operations: chosen(run).map(describe).collect(),
    })
}
