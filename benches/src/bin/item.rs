//! `item NAME LOOPS` runs one UnixBench-style item in the working directory. None of it is
//! UnixBench's code: each only does the same kind of work.
//!
//! It writes a byte when it is ready, and begins at the end of its standard input.
//!
//! It is a program of its own, without Rust's start-up, for the same reasons as `spawner`.

#![no_main]

use std::cmp::Ordering;
use std::ffi::c_int;
use std::fs::{self, File};
use std::hint::black_box;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::{array, env};

use anyhow::{Result, bail, ensure};
use rustix::fs::Mode;
use rustix::process::{getpid, getuid, umask};

/// What `execl` runs, which doesn't wait.
const NEXT_EXECL: &str = "next-execl";

fn await_start() -> Result<()> {
    rustix::io::write(rustix::stdio::stdout(), b"\n")?;
    rustix::io::read(rustix::stdio::stdin(), &mut [0])?;
    Ok(())
}

#[derive(Clone, Copy)]
struct Record {
    next: usize,
    number: u32,
    name: [u8; 30],
}

/// Copies, compares and follows records.
fn integers(loops: u32) {
    let mut records: [Record; 8] = array::from_fn(|index| Record {
        next: (index + 3) % 8,
        number: 1,
        name: [index as u8; 30],
    });
    let mut at = 0;
    for turn in 0..loops {
        let (record, other) = (*black_box(&records[at]), &mut records[turn as usize % 8]);
        other.number = match record.name.cmp(&other.name) {
            Ordering::Less => record.number.wrapping_mul(5).wrapping_add(turn),
            Ordering::Equal => record.number / (turn % 7 + 1),
            Ordering::Greater => record.number ^ turn,
        };
        other.name = record.name;
        other.name[turn as usize % 30] = other.number as u8;
        at = record.next;
    }
}

fn floats(loops: u32) {
    let (mut x, mut y) = (0.5_f64, 0.75_f64);
    for _ in 0..loops {
        x = black_box((x.sin() * y.cos() + 1.0).atan());
        y = black_box(((y + x).ln() / 2.0).exp().sqrt());
    }
}

fn execl(program: &str, loops: u32) -> Result<()> {
    let Some(left) = loops.checked_sub(1) else { return Ok(()) };
    Err(Command::new(program).args([NEXT_EXECL, &left.to_string()]).exec().into())
}

/// A loop copies one buffer. The files stay open, and are rewound at their end.
fn copy(loops: u32, buffer_bytes: usize) -> Result<()> {
    const BUFFERS: u32 = 500;
    let names = ["from", "to"].map(|name| format!("{name}.{}", process::id()));
    let (mut from, mut to) = (File::create_new(&names[0])?, File::create_new(&names[1])?);
    let mut buffer = vec![b'x'; buffer_bytes];
    (0..BUFFERS).try_for_each(|_| from.write_all(&buffer))?;
    await_start()?;
    for turn in 0..loops {
        if turn % BUFFERS == 0 {
            from.rewind()?;
            to.rewind()?;
        }
        from.read_exact(&mut buffer)?;
        to.write_all(&buffer)?;
    }
    Ok(names.iter().try_for_each(fs::remove_file)?)
}

/// A loop writes one block somewhere in a file of 16 MiB. They reach the disk at the end.
fn random_writes(loops: u32) -> Result<()> {
    const BLOCKS: u32 = 4096;
    let name = format!("blocks.{}", process::id());
    let (file, block) = (File::create_new(&name)?, [b'x'; 4096]);
    for turn in 0..loops {
        let place = turn.wrapping_mul(0x9e37_79b9) >> (32 - BLOCKS.ilog2());
        file.write_all_at(&block, u64::from(place) * block.len() as u64)?;
    }
    file.sync_all()?;
    Ok(fs::remove_file(name)?)
}

/// Writes a message and reads one, that many times.
fn exchange(loops: u32, mut to: impl Write, mut from: impl Read, message: &mut [u8]) -> Result<()> {
    for _ in 0..loops {
        to.write_all(message)?;
        from.read_exact(message)?;
    }
    Ok(())
}

fn fork(work: impl FnOnce() -> Result<()>) -> Result<libc::pid_t> {
    // SAFETY: this process has one thread.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error().into()),
        // SAFETY: the call takes no pointers.
        0 => unsafe { libc::_exit(work().is_err().into()) },
        child => Ok(child),
    }
}

fn reap(child: libc::pid_t) -> Result<()> {
    let mut status = 0;
    // SAFETY: the call only writes to `status`.
    let reaped = unsafe { libc::waitpid(child, &raw mut status, 0) };
    ensure!(reaped == child && status == 0, "a child failed");
    Ok(())
}

/// Two processes hand a message back and forth.
fn switch(loops: u32) -> Result<()> {
    let ((mut calls, caller), (answers, mut answerer)) = (io::pipe()?, io::pipe()?);
    let mut message = [0; 8];
    let child = fork(move || {
        for _ in 0..loops {
            calls.read_exact(&mut message)?;
            answerer.write_all(&message)?;
        }
        Ok(())
    })?;
    exchange(loops, caller, answers, &mut message)?;
    reap(child)
}

fn shell(at_once: usize) -> Result<()> {
    let start = |_| fork(|| Err(Command::new("sh").arg("script").exec().into()));
    (0..at_once).map(start).collect::<Result<Vec<_>>>()?.into_iter().try_for_each(reap)
}

fn calls() -> Result<()> {
    drop(rustix::io::dup(rustix::stdio::stderr())?);
    black_box((getpid(), getuid(), umask(Mode::WGRP | Mode::WOTH)));
    Ok(())
}

fn run() -> Result<()> {
    let [program, name, loops] = &env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: item NAME LOOPS");
    };
    let loops = loops.parse()?;
    let repeat = |work: fn() -> Result<()>| (0..loops).try_for_each(|_| work());
    // A copy first writes its file.
    if name != NEXT_EXECL && !name.starts_with("copy-") {
        await_start()?;
    }
    match name.as_str() {
        "integers" => integers(loops),
        "floats" => floats(loops),
        "execl" | NEXT_EXECL => execl(program, loops)?,
        "copy-256" => copy(loops, 256)?,
        "copy-1024" => copy(loops, 1024)?,
        "copy-4096" => copy(loops, 4096)?,
        "random-writes" => random_writes(loops)?,
        "pipe" => {
            let (reader, writer) = io::pipe()?;
            exchange(loops, writer, reader, &mut [0; 512])?;
        }
        "switch" => switch(loops)?,
        "fork" => repeat(|| reap(fork(|| Ok(()))?))?,
        "shell-1" => repeat(|| shell(1))?,
        "shell-8" => repeat(|| shell(8))?,
        "calls" => repeat(calls)?,
        _ => bail!("there is no item `{name}`"),
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    run().inspect_err(|error| eprintln!("item: error: {error:#}")).is_err().into()
}
