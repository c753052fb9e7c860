//! Runs a program or a function in another process, to its end.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, WaitOptions, WaitStatus, waitpid};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Its standard output.
pub fn read(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot start {name}"))?;
    let [said, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    ensure!(
        output.status.success(),
        "{name} failed ({}): {}",
        output.status,
        (errors + said).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// Where a process is mapped decides how many page tables and faults each of its forks costs.
pub fn fix_addresses() -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    let failed = unsafe { libc::personality(libc::ADDR_NO_RANDOMIZE as _) } == -1;
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub fn fix_addresses_of(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes one system call, which takes no pointers.
    unsafe { command.pre_exec(fix_addresses) }
}

pub fn wait(pid: Pid) -> Result<WaitStatus> {
    Ok(waitpid(Some(pid), WaitOptions::empty())?.context("the child has no status")?.1)
}

/// The child's exit status is whether `work` failed.
pub fn fork(work: impl FnOnce() -> Result<()>) -> Result<Pid> {
    // SAFETY: the benchmark has one thread.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        // SAFETY: the call takes no pointers.
        unsafe { libc::_exit(work().is_err().into()) }
    }
    Ok(Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?)
}

/// What `work` returned in a new process, and that process's id.
pub fn evaluate<T: Serialize + DeserializeOwned>(
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, Pid)> {
    let (mut reader, mut writer) = io::pipe()?;
    let pid = fork(move || {
        let result = work().map_err(|error| format!("{error:#}"));
        Ok(writer.write_all(&serde_json::to_vec(&result)?)?)
    })?;
    let mut answer = Vec::new();
    reader.read_to_end(&mut answer)?;
    let status = wait(pid)?;
    let result: Result<T, String> =
        serde_json::from_slice(&answer).with_context(|| format!("a child ended: {status:?}"))?;
    Ok((result.map_err(|cause| anyhow!(cause))?, pid))
}
