//! Reads back what a `recvmsg` has put into its caller's buffers, however many those are.
//!
//! The `iov_iter` has moved past the buffers by then, so they are read from the last to the first.

use agent_common::facts::Fact;
use aya_ebpf::helpers::generated::bpf_probe_read_user;

use crate::bpf::atomic::{load, store};
use crate::bpf::repeat::{CONTINUE, STOP, repeat};
use crate::bpf::settings::{self, fact, field};
use crate::bpf::verifier::opaque;
use crate::kernel::ptr::{Untyped, untagged, word_at};
use crate::records::draft::{PREFIX, SMALL, Slot};

/// `UIO_MAXIOV`, plus one for the position past the last buffer.
const MAX_BUFFERS: u32 = 1025;
const IOVEC_BYTES: u64 = 16;
/// The most that [`append`] keeps.
const MAX_BYTES: u64 = 4096;

/// Walks an `iov_iter` backwards.
struct Rewind {
    /// The kernel's copy of the current `struct iovec`, if there is one.
    vector: u64,
    /// That buffer, and how much of it was filled.
    base: u64,
    filled: u64,
    /// How many bytes of the message are in that buffer or before it.
    left: u64,
}

impl Rewind {
    /// Takes a `struct msghdr`. Buffers that can't be found read as zeros.
    #[inline(always)]
    fn of(message: Untyped, copied: u64) -> Self {
        let kind = message.get::<u8>(field!(MessageKind)) as usize;
        let filled = message.get(field!(MessageOffset));
        // Read for every kind, since the verifier would follow a constant through each round.
        let vector = message.get(field!(MessageVector));
        if kind == fact!(KindBuffer) {
            return Self { vector, base: message.get(field!(MessageBuffer)), filled, left: copied };
        }
        if kind == fact!(KindVector) {
            return Self { vector, base: word_at(vector, 0), filled, left: copied };
        }
        // Of a buffer that is registered with io_uring, only the request knows the address.
        let mut base = 0;
        if settings::has(Fact::MessageRequest) && settings::has(Fact::RequestAddress) {
            let request = message.follow(field!(MessageRequest));
            base = request.map_or(0, |request| request.get(field!(RequestAddress)));
        }
        Self { vector, base, filled: copied, left: copied }
    }

    /// The address and the length of the last piece not yet taken. `left` becomes its place in the message.
    #[inline(always)]
    fn next(&mut self) -> (u64, u64) {
        let length = self.filled.min(self.left);
        let address = self.base.wrapping_add(self.filled - length);
        self.left -= length;
        if self.left != 0 {
            self.vector = self.vector.wrapping_sub(IOVEC_BYTES);
            (self.base, self.filled) =
                (word_at(self.vector, 0), word_at(self.vector.wrapping_add(8), 0));
        }
        (address, length)
    }

    #[inline(always)]
    fn next_round(&self) -> i64 {
        if self.left == 0 { STOP } else { CONTINUE }
    }
}

/// The first eight of the `copied` bytes.
#[inline(never)]
pub fn first_word(message: Untyped, copied: u64) -> u64 {
    let mut state = (Rewind::of(message, copied), 0);
    repeat(MAX_BUFFERS, add_to_word, &mut state);
    state.1
}

extern "C" fn add_to_word(_: u64, (rewind, word): &mut (Rewind, u64)) -> i64 {
    let (address, length) = rewind.next();
    let mut piece = 0u64;
    if rewind.left < 8 {
        let length = opaque(length as usize).min(8);
        // SAFETY: at most the eight bytes of `piece` are written.
        unsafe {
            bpf_probe_read_user((&raw mut piece).cast(), length as u32, untagged(address) as _)
        };
        *word |= piece << (rewind.left * 8);
    }
    rewind.next_round()
}

struct Copying<'a> {
    rewind: Rewind,
    slot: &'a mut Slot<SMALL>,
}

/// Appends the `copied` bytes to the record, as one text.
#[inline(never)]
pub fn append(slot: &mut Slot<SMALL>, message: Untyped, copied: u64) {
    let mut copying = Copying { rewind: Rewind::of(message, copied), slot };
    repeat(MAX_BUFFERS, copy_piece, &mut copying);
    let start = load(&slot.length);
    store(&mut slot.length, start + PREFIX as u64 + copied.min(MAX_BYTES));
    slot.close_text(start, copied > MAX_BYTES);
}

extern "C" fn copy_piece(_: u64, Copying { rewind, slot }: &mut Copying) -> i64 {
    let (address, length) = rewind.next();
    let offset = load(&slot.length) + PREFIX as u64 + rewind.left;
    if rewind.left < MAX_BYTES
        && let Some(place) = slot.place(offset, MAX_BYTES as usize)
    {
        let length = opaque(length as usize).min(MAX_BYTES as usize);
        // SAFETY: `place` checked that this much fits. What goes past the text's end isn't sent.
        unsafe { bpf_probe_read_user(place.cast(), length as u32, untagged(address) as _) };
    }
    rewind.next_round()
}
