//! Drops the IP packets of a cgroup's sockets, and of listed ones.
//!
//! The programs are attached without links, so each stays until it is detached or its cgroup goes,
//! with no agent and no bpffs. They are a few instructions that need nothing of the kernel's types.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use aya_obj::generated::bpf_attach_type::{BPF_CGROUP_INET_EGRESS, BPF_CGROUP_INET_INGRESS};
use aya_obj::generated::{bpf_attach_type, bpf_insn};

use crate::syscall;

const DIRECTIONS: [bpf_attach_type; 2] = [BPF_CGROUP_INET_INGRESS, BPF_CGROUP_INET_EGRESS];

const MOVE: u8 = 0xb7;
const MOVE_REGISTER: u8 = 0xbf;
const ADD: u8 = 0x07;
const STORE_WORD: u8 = 0x7b;
const LOAD_WIDE: u8 = 0x18;
const JUMP_IF_EQUAL: u8 = 0x15;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
const MAP_DESCRIPTOR: u8 = 1;
const MAP_LOOKUP: i32 = 1;
const GET_SOCKET_COOKIE: i32 = 46;
const FRAME: u8 = 10;
const DROP: i32 = 0;
const PASS: i32 = 1;

fn instruction(code: u8, destination: u8, source: u8, off: i16, imm: i32) -> bpf_insn {
    let _bitfield_1 = bpf_insn::new_bitfield_1(destination, source);
    bpf_insn { code, _bitfield_align_1: [], _bitfield_1, off, imm }
}

fn verdict(value: i32) -> [bpf_insn; 2] {
    [instruction(MOVE, 0, 0, 0, value), instruction(EXIT, 0, 0, 0, 0)]
}

/// Covers the sockets that were made in that cgroup or below it. Returns the program's id.
pub fn drop_all(cgroup: BorrowedFd) -> io::Result<u32> {
    attach(cgroup, &verdict(DROP))
}

/// Covers those of the cgroup's sockets that have these cookies. Returns the program's id.
pub fn drop_listed(cgroup: BorrowedFd, cookies: &[u64]) -> io::Result<u32> {
    let listed = syscall::set_of("agent_isolated", cookies)?;
    let look_up = [
        instruction(CALL, 0, 0, 0, GET_SOCKET_COOKIE),
        instruction(STORE_WORD, FRAME, 0, -8, 0),
        instruction(MOVE_REGISTER, 2, FRAME, 0, 0),
        instruction(ADD, 2, 0, 0, -8),
        instruction(LOAD_WIDE, 1, MAP_DESCRIPTOR, 0, listed.as_raw_fd()),
        instruction(0, 0, 0, 0, 0),
        instruction(CALL, 0, 0, 0, MAP_LOOKUP),
        instruction(JUMP_IF_EQUAL, 0, 0, 2, 0),
    ];
    attach(cgroup, &[&look_up[..], &verdict(DROP), &verdict(PASS)].concat())
}

fn attach(cgroup: BorrowedFd, code: &[bpf_insn]) -> io::Result<u32> {
    let program = syscall::load_packet_filter("agent_isolate", code)?;
    let id = syscall::program_info(&program)?.id;
    let attached = DIRECTIONS
        .into_iter()
        .try_for_each(|it| syscall::set_attached(cgroup, program.as_fd(), it, true));
    attached.map(|()| id).inspect_err(|_| drop(lift(cgroup, id)))
}

/// Detaches the program with that id. One that has gone is no error.
pub fn lift(cgroup: BorrowedFd, id: u32) -> io::Result<()> {
    let unless_gone = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => Ok(()),
        _ => Err(error),
    };
    let detach = |direction| {
        syscall::set_attached(cgroup, syscall::program_by_id(id)?.as_fd(), direction, false)
    };
    DIRECTIONS.into_iter().try_for_each(|it| detach(it).or_else(unless_gone))
}
