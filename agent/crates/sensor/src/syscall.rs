//! The `bpf(2)` calls that aya doesn't offer on a bare descriptor.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::path::Path;

use aya::programs::ProgramFd;
use aya_obj::Function;
use aya_obj::generated::{
    bpf_attach_type, bpf_attr, bpf_cmd, bpf_insn, bpf_map_type, bpf_prog_info, bpf_prog_type,
    perf_event_attr, perf_type_id,
};

/// The most of a verifier's log that Linux 6.1 gives.
const MAX_LOG_BYTES: usize = (u32::MAX >> 8) as usize;

/// It only borrows, since the descriptor has to stay open for the call.
fn number(descriptor: &impl AsFd) -> u32 {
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

/// What the kernel knows of a loaded program, such as its run time.
pub(crate) fn program_info(program: &impl AsFd) -> io::Result<bpf_prog_info> {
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
pub(crate) fn test_run<const N: usize>(program: &ProgramFd, args: [u64; N]) -> io::Result<u32> {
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
pub(crate) fn open_iterator(program: &ProgramFd, pid: Option<u32>) -> io::Result<File> {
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

fn name_object(place: &mut [libc::c_char; 16], name: &str) {
    place[..15].iter_mut().zip(name.bytes()).for_each(|(own, byte)| *own = byte as _);
}

/// A map with these entries, which nothing can change. There must be one at least.
fn frozen_map<K>(name: &str, kind: bpf_map_type, keys: &[K], value: &[u8]) -> io::Result<OwnedFd> {
    // SAFETY: each key and the value outlive the call that reads them, and have the map's sizes. The
    // first call returns a new descriptor.
    unsafe {
        let (map, _) = bpf(bpf_cmd::BPF_MAP_CREATE, |attributes| {
            let new = &mut attributes.__bindgen_anon_1;
            (new.map_type, new.max_entries) = (kind as u32, keys.len() as u32);
            (new.key_size, new.value_size) = (size_of::<K>() as u32, value.len() as u32);
            new.map_flags = aya_obj::generated::BPF_F_RDONLY_PROG;
            name_object(&mut new.map_name, name);
        })?;
        let map = OwnedFd::from_raw_fd(map);
        for key in keys {
            bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, |attributes| {
                attributes.__bindgen_anon_2.map_fd = number(&map);
                attributes.__bindgen_anon_2.key = std::ptr::from_ref(key) as u64;
                attributes.__bindgen_anon_2.__bindgen_anon_1.value = value.as_ptr() as u64;
            })?;
        }
        bpf(bpf_cmd::BPF_MAP_FREEZE, |attributes| {
            attributes.__bindgen_anon_2.map_fd = number(&map)
        })?;
        Ok(map)
    }
}

/// An array of one element, which nothing can change.
pub(crate) fn constant_map(name: &str, value: &[u8]) -> io::Result<OwnedFd> {
    frozen_map(name, bpf_map_type::BPF_MAP_TYPE_ARRAY, &[0u32], value)
}

/// A hash map with these keys, which nothing can change.
pub(crate) fn set_of(name: &str, keys: &[u64]) -> io::Result<OwnedFd> {
    frozen_map(name, bpf_map_type::BPF_MAP_TYPE_HASH, keys, &[0])
}

/// Loads a `cgroup_skb` program.
pub(crate) fn load_packet_filter(name: &str, code: &[bpf_insn]) -> io::Result<OwnedFd> {
    // SAFETY: the code outlives the call, which only reads it, and returns a new descriptor.
    unsafe {
        let (program, _) = bpf(bpf_cmd::BPF_PROG_LOAD, |attributes| {
            let new = &mut attributes.__bindgen_anon_3;
            new.prog_type = bpf_prog_type::BPF_PROG_TYPE_CGROUP_SKB as u32;
            (new.insns, new.insn_cnt) = (code.as_ptr() as u64, code.len() as u32);
            new.license = c"Dual MIT/GPL".as_ptr() as u64;
            name_object(&mut new.prog_name, name);
        })?;
        Ok(OwnedFd::from_raw_fd(program))
    }
}

/// Attaches a program to a cgroup, beside any others, or detaches it.
pub(crate) fn set_attached(
    cgroup: BorrowedFd,
    program: BorrowedFd,
    place: bpf_attach_type,
    is_attached: bool,
) -> io::Result<()> {
    let command = if is_attached { bpf_cmd::BPF_PROG_ATTACH } else { bpf_cmd::BPF_PROG_DETACH };
    // SAFETY: the call takes no addresses.
    unsafe {
        bpf(command, |attributes| {
            let call = &mut attributes.__bindgen_anon_5;
            call.__bindgen_anon_1.target_fd = number(&cgroup);
            (call.attach_bpf_fd, call.attach_type) = (number(&program), place as u32);
            call.attach_flags = if is_attached { aya_obj::generated::BPF_F_ALLOW_MULTI } else { 0 };
        })
    }
    .map(drop)
}

/// Pins a map or a link at a path in bpffs.
pub fn pin(object: impl AsFd, path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_encoded_bytes())?;
    // SAFETY: the path outlives the call, which only reads it.
    unsafe {
        bpf(bpf_cmd::BPF_OBJ_PIN, |attributes| {
            attributes.__bindgen_anon_4.bpf_fd = number(&object);
            attributes.__bindgen_anon_4.pathname = path.as_ptr() as u64;
        })
    }
    .map(drop)
}

/// Loads an object's own BTF.
pub(crate) fn load_btf(types: &[u8]) -> io::Result<OwnedFd> {
    // SAFETY: the types outlive the call, which only reads them, and returns a new descriptor.
    unsafe {
        let (btf, _) = bpf(bpf_cmd::BPF_BTF_LOAD, |attributes| {
            attributes.__bindgen_anon_7.btf = types.as_ptr() as u64;
            attributes.__bindgen_anon_7.btf_size = types.len() as u32;
        })?;
        Ok(OwnedFd::from_raw_fd(btf))
    }
}

pub(crate) struct FmodRetProgram<'a> {
    pub name: &'a str,
    /// The id of the function to attach to, in the kernel's BTF.
    pub target: u32,
    pub code: &'a [bpf_insn],
    /// The object's loaded BTF, and the function whose records refer to it.
    pub types: Option<(BorrowedFd<'a>, &'a Function)>,
}

/// On failure, it also returns the verifier's log.
pub(crate) fn load_fmod_ret(program: &FmodRetProgram) -> Result<OwnedFd, (io::Error, String)> {
    let records = program.types.map(|(btf, it)| (btf, it, it.func_info.func_info_bytes()));
    let load = |log: &mut [u8]| {
        let fill = |attributes: &mut bpf_attr| {
            // SAFETY: the union is all integers.
            let new = unsafe { &mut attributes.__bindgen_anon_3 };
            new.prog_type = bpf_prog_type::BPF_PROG_TYPE_TRACING as u32;
            new.expected_attach_type = bpf_attach_type::BPF_MODIFY_RETURN as u32;
            new.attach_btf_id = program.target;
            (new.insns, new.insn_cnt) = (program.code.as_ptr() as u64, program.code.len() as u32);
            new.license = c"Dual MIT/GPL".as_ptr() as u64;
            name_object(&mut new.prog_name, program.name);
            if let Some((btf, function, bytes)) = &records {
                new.prog_btf_fd = number(btf);
                new.func_info = bytes.as_ptr() as u64;
                new.func_info_cnt = function.func_info.len() as u32;
                new.func_info_rec_size = function.func_info_rec_size as u32;
            }
            if !log.is_empty() {
                new.log_level = 1;
                (new.log_buf, new.log_size) = (log.as_mut_ptr() as u64, log.len() as u32);
            }
        };
        // SAFETY: each buffer outlives the call, with the size that is given for it. The call
        // returns a new descriptor.
        unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, fill).map(|(it, _)| OwnedFd::from_raw_fd(it)) }
    };
    // Logging slows the verifier down, so only a second try has it. That try also gets past a
    // signal, which makes the verifier give up.
    load(&mut []).or_else(|error| {
        let mut log = vec![0; MAX_LOG_BYTES];
        load(&mut log).map_err(|_| {
            let text = log.split(|&byte| byte == 0).next().unwrap_or_default();
            (error, String::from_utf8_lossy(text).into_owned())
        })
    })
}

/// A new descriptor of the link or the program with that id. It needs `CAP_SYS_ADMIN`.
fn by_id(command: bpf_cmd, id: u32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no addresses, and returns a new descriptor.
    unsafe {
        let (found, _) =
            bpf(command, |attributes| attributes.__bindgen_anon_6.__bindgen_anon_1.start_id = id)?;
        Ok(OwnedFd::from_raw_fd(found))
    }
}

pub(crate) fn link_by_id(id: u32) -> io::Result<OwnedFd> {
    by_id(bpf_cmd::BPF_LINK_GET_FD_BY_ID, id)
}

pub(crate) fn program_by_id(id: u32) -> io::Result<OwnedFd> {
    by_id(bpf_cmd::BPF_PROG_GET_FD_BY_ID, id)
}

/// Attaches an LSM, `fmod_ret` or tracepoint program where it was loaded for. aya's own link would
/// be closed by a pin that fails.
pub(crate) fn link(program: &impl AsFd) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no addresses, and returns a new descriptor.
    unsafe {
        let (link, _) = bpf(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |attributes| {
            attributes.raw_tracepoint.prog_fd = number(program)
        })?;
        Ok(OwnedFd::from_raw_fd(link))
    }
}

/// Attaches a kprobe program to the event with that id in tracefs. It then runs on every CPU.
pub(crate) fn link_to_trace_event(program: &impl AsFd, id: u64) -> io::Result<OwnedFd> {
    // SAFETY: the struct is all integers, and outlives the call that reads it. Each call returns a
    // new descriptor.
    unsafe {
        let mut wanted: perf_event_attr = std::mem::zeroed();
        (wanted.type_, wanted.config) = (perf_type_id::PERF_TYPE_TRACEPOINT as u32, id);
        wanted.size = size_of_val(&wanted) as u32;
        let (any_process, cpu, no_group) = (-1, 0, -1);
        let flags = libc::c_ulong::from(aya_obj::generated::PERF_FLAG_FD_CLOEXEC);
        let call = libc::SYS_perf_event_open;
        let event = match libc::syscall(call, &raw const wanted, any_process, cpu, no_group, flags)
        {
            ..0 => return Err(io::Error::last_os_error()),
            event => OwnedFd::from_raw_fd(event as i32),
        };
        let (link, _) = bpf(bpf_cmd::BPF_LINK_CREATE, |attributes| {
            attributes.link_create.__bindgen_anon_1.prog_fd = number(program);
            attributes.link_create.__bindgen_anon_2.target_fd = number(&event);
            attributes.link_create.attach_type = bpf_attach_type::BPF_PERF_EVENT as u32;
        })?;
        Ok(OwnedFd::from_raw_fd(link))
    }
}

/// Whether a program with that id is in the kernel. Asking takes no reference to it.
pub fn is_loaded(program_id: u32) -> bool {
    // SAFETY: the call takes no addresses, and fills in `next_id`.
    unsafe {
        let next = bpf(bpf_cmd::BPF_PROG_GET_NEXT_ID, |attributes| {
            attributes.__bindgen_anon_6.__bindgen_anon_1.start_id = program_id.saturating_sub(1)
        });
        next.is_ok_and(|(_, attributes)| attributes.__bindgen_anon_6.next_id == program_id)
    }
}
