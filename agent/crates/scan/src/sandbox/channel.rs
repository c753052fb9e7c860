//! Messages between the agent and its sandbox: a length, JSON, and perhaps one descriptor.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most that the agent reads from a sandbox, which it doesn't trust.
pub const MAX_REPLY_BYTES: u32 = 16 << 20;

pub fn send(
    socket: &UnixStream,
    message: &impl Serialize,
    file: Option<BorrowedFd>,
) -> io::Result<()> {
    let mut bytes = vec![0; 4];
    serde_json::to_writer(&mut bytes, message)?;
    let length = u32::try_from(bytes.len() - 4).map_err(|_| ErrorKind::FileTooLarge)?;
    bytes[..4].copy_from_slice(&length.to_ne_bytes());
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut rights, mut rest) = (SendAncillaryBuffer::new(&mut space), &bytes[..]);
    if file.is_some() {
        rights.push(SendAncillaryMessage::ScmRights(file.as_slice()));
    }
    while !rest.is_empty() {
        let parts = [IoSlice::new(rest)];
        rest =
            &rest[retry_on_intr(|| sendmsg(socket, &parts, &mut rights, SendFlags::NOSIGNAL))?..];
        rights.clear();
    }
    Ok(())
}

pub fn receive<T: DeserializeOwned>(
    mut socket: &UnixStream,
    max_bytes: u32,
) -> io::Result<(T, Option<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut rights, mut length) = (RecvAncillaryBuffer::new(&mut space), [0; 4]);
    let first = retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(&mut length)], &mut rights, RecvFlags::CMSG_CLOEXEC)
    })?;
    let file = rights.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    socket.read_exact(&mut length[first.bytes..])?;
    let length = Some(u32::from_ne_bytes(length)).filter(|&it| it <= max_bytes);
    let mut json = vec![0; length.ok_or(ErrorKind::InvalidData)? as usize];
    socket.read_exact(&mut json)?;
    Ok((serde_json::from_slice(&json)?, file))
}
