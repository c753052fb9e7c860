//! The `bpf(2)` calls that aya doesn't offer on a bare descriptor.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use aya::programs::ProgramFd;
use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_prog_info};

fn number(descriptor: impl AsFd) -> u32 {
    descriptor.as_fd().as_raw_fd() as u32
}

/// Returns the call's result and its attributes as they are afterwards.
///
/// # Safety
/// Every address that `fill` writes must be valid for what the command does with it.
unsafe fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<(i32, bpf_attr)> {
    // SAFETY: the union is all integers, the size is its own, and the caller vouches for the rest.
    unsafe {
        let mut attributes: bpf_attr = std::mem::zeroed();
        fill(&mut attributes);
        match libc::syscall(
            libc::SYS_bpf,
            command as libc::c_long,
            &raw mut attributes,
            size_of::<bpf_attr>(),
        ) {
            ..0 => Err(io::Error::last_os_error()),
            result => Ok((result as i32, attributes)),
        }
    }
}

pub fn program_info(program: &ProgramFd) -> io::Result<bpf_prog_info> {
    // SAFETY: the struct is all integers, and the kernel writes at most `info_len` bytes to it.
    unsafe {
        let mut info: bpf_prog_info = std::mem::zeroed();
        bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, |attributes| {
            attributes.info.bpf_fd = number(program);
            attributes.info.info_len = size_of::<bpf_prog_info>() as u32;
            attributes.info.info = &raw mut info as u64;
        })?;
        Ok(info)
    }
}

/// Runs a raw tracepoint program once, and returns what it returned.
pub fn test_run(program: &ProgramFd, args: [u64; 2]) -> io::Result<u32> {
    // SAFETY: `args` outlives the call, which only reads it, and fills in `test`.
    unsafe {
        let (_, attributes) = bpf(bpf_cmd::BPF_PROG_TEST_RUN, |attributes| {
            attributes.test.prog_fd = number(program);
            attributes.test.ctx_in = args.as_ptr() as u64;
            attributes.test.ctx_size_in = size_of_val(&args) as u32;
        })?;
        Ok(attributes.test.retval)
    }
}

/// Reading the file runs the iterator program, over every task or those of one process.
pub fn open_iterator(program: &ProgramFd, pid: Option<u32>) -> io::Result<File> {
    // `bpf_iter_link_info.task`: a thread, a process, or a pidfd. All zero stands for every task.
    let which = [0, pid.unwrap_or(0), 0_u32];
    // SAFETY: `which` outlives the call, which only reads it. Each call returns a new descriptor.
    unsafe {
        let (link, _) = bpf(bpf_cmd::BPF_LINK_CREATE, |attributes| {
            attributes.link_create.__bindgen_anon_1.prog_fd = number(program);
            attributes.link_create.attach_type = bpf_attach_type::BPF_TRACE_ITER as u32;
            attributes.link_create.__bindgen_anon_3.__bindgen_anon_1.iter_info =
                which.as_ptr() as u64;
            attributes.link_create.__bindgen_anon_3.__bindgen_anon_1.iter_info_len =
                size_of_val(&which) as u32;
        })?;
        let link = OwnedFd::from_raw_fd(link);
        let (file, _) = bpf(bpf_cmd::BPF_ITER_CREATE, |attributes| {
            attributes.iter_create.link_fd = number(&link)
        })?;
        Ok(File::from_raw_fd(file))
    }
}
