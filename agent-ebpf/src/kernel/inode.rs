//! Reads a `struct inode`.

use agent_common::facts::Fact;
use agent_common::hash::mix;
use agent_common::payloads::{FileId, executable};

use crate::bpf::settings::{self, fact, field};
use crate::bpf::verifier::as_number;
use crate::kernel::ptr::{Ptr, Untyped};

pub const TYPE_BITS: u16 = 0o170_000;
pub const FIFO: u16 = 0o010_000;
pub const DIRECTORY: u16 = 0o040_000;
pub const BLOCK_DEVICE: u16 = 0o060_000;
pub const REGULAR: u16 = 0o100_000;
pub const SYMLINK: u16 = 0o120_000;
pub const SOCKET: u16 = 0o140_000;

/// Bits of a file's `f_mode`.
pub const FMODE_READ: u32 = 1;
pub const FMODE_WRITE: u32 = 2;
pub const FMODE_CREATED: u32 = 1 << 20;

pub const OVERLAYFS_MAGIC: u64 = 0x794c_7630;
/// Newer kernels keep a flag above the nanoseconds.
const NANOSECOND_BITS: u32 = (1 << 30) - 1;

/// The type and permission bits behind a `struct file`.
#[inline(always)]
pub fn mode_of<const TYPED: bool>(file: Ptr<TYPED>) -> Option<u16> {
    Some(file.follow(field!(FileInode))?.get(field!(InodeMode)))
}

/// The type and permission bits behind a `struct dentry`, or zero for a negative dentry.
#[inline(always)]
pub fn mode_at<const TYPED: bool>(dentry: Ptr<TYPED>) -> u32 {
    dentry.follow(field!(DentryInode)).map_or(0, |inode| inode.get::<u16>(field!(InodeMode)).into())
}

/// Its [`identity`](agent_common::payloads::FileCall::identity). The generation tells apart the
/// files that have had one number.
#[inline(always)]
pub fn identity<const TYPED: bool>(inode: Ptr<TYPED>) -> u64 {
    let block = inode.follow(field!(InodeSuperblock));
    let device = block.map_or(0, |block| block.get::<u32>(field!(SuperblockDevice)));
    let generation: u32 = inode.get(field!(InodeGeneration));
    mix(u64::from(device) << 32 | u64::from(generation), inode.get(field!(InodeNumber)))
}

/// Writes every field of `id`.
#[inline(always)]
pub fn write_id<const TYPED: bool>(inode: Ptr<TYPED>, id: &mut FileId) {
    let time = |seconds, nanoseconds| {
        let nanoseconds = inode.get::<u32>(nanoseconds) & NANOSECOND_BITS;
        inode.get::<u64>(seconds).wrapping_mul(1_000_000_000).wrapping_add(nanoseconds.into())
    };
    id.device = 0;
    id.instance = mix(as_number(inode.address()), inode.get::<u32>(field!(InodeGeneration)).into());
    if let Some(block) = inode.follow(field!(InodeSuperblock)) {
        id.device = block.get::<u32>(field!(SuperblockDevice)).into();
        id.instance = mix(id.instance, medium_of(block).unwrap_or(as_number(block.address())));
    }
    id.inode = inode.get(field!(InodeNumber));
    id.size = inode.get(field!(InodeSize));
    id.modified_ns = time(fact!(InodeModifiedSeconds), fact!(InodeModifiedNanoseconds));
    id.changed_ns = time(fact!(InodeChangedSeconds), fact!(InodeChangedNanoseconds));
}

/// A number that changes whenever the disk of that `struct super_block` gets another medium.
#[inline(always)]
fn medium_of<const TYPED: bool>(block: Ptr<TYPED>) -> Option<u64> {
    if !settings::has(Fact::DiskSequence) {
        return None;
    }
    let disk = block.follow(field!(SuperblockBlockDevice))?.follow(field!(BlockDeviceDisk))?;
    Some(disk.get(field!(DiskSequence)))
}

/// The [`executable`] bits of a file.
#[inline(always)]
pub fn traits<const TYPED: bool>(inode: Ptr<TYPED>, dentry: Ptr<TYPED>) -> u64 {
    if inode.get::<u32>(field!(InodeLinks)) == 0 {
        // A deleted file still has a parent directory. A memfd never had one.
        let is_own_parent =
            as_number(dentry.get(field!(DentryParent))) == as_number(dentry.address());
        return if is_own_parent { executable::MEMFD } else { executable::DELETED };
    }
    let magic = dentry.follow(field!(DentrySuperblock)).map(|it| it.get(field!(SuperblockMagic)));
    match () {
        () if magic != Some(OVERLAYFS_MAGIC) => 0,
        () if is_in_upper_layer(inode) == Some(true) => executable::UPPER_LAYER,
        () => executable::LOWER_LAYER,
    }
}

/// Whether an overlay's file is in its upper layer. overlayfs is usually a module, whose types
/// aren't in the kernel's BTF. It keeps the upper dentry right after the inode; as a check, that
/// must be the dentry of a file with the same size.
#[inline(always)]
fn is_in_upper_layer<const TYPED: bool>(inode: Ptr<TYPED>) -> Option<bool> {
    let upper = Untyped::new(as_number(inode.address()))?.follow(field!(InodeStructSize))?;
    Some(
        upper.follow(field!(DentryInode))?.get::<u64>(field!(InodeSize))
            == inode.get(field!(InodeSize)),
    )
}
