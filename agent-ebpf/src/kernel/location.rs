//! Where a file is in the tree of mounts.

use crate::bpf::settings::{fact, field};
use crate::bpf::verifier::as_number;
use crate::kernel::ptr::{FIRST_ERROR, Members, Ptr, Untyped, Window, can_cast};

/// Where a file is: the address of its `vfsmount`, and its dentry.
#[derive(Clone, Copy)]
pub struct Location<const TYPED: bool> {
    pub mount: u64,
    pub dentry: Ptr<TYPED>,
}

impl<const TYPED: bool> Location<TYPED> {
    /// From a `struct path`.
    #[inline(always)]
    pub fn of_path(path: Ptr<TYPED>) -> Option<Self> {
        if TYPED || can_cast() {
            return Some(Self::in_directory(path, path.follow(field!(PathDentry))?));
        }
        let mut window = Window::<2>::starting_at(0);
        window.fill(path.address());
        Some(Self {
            mount: window.member(field!(PathMount)),
            dentry: Ptr::new(window.member(field!(PathDentry)))?,
        })
    }

    /// From a `struct file`.
    #[inline(always)]
    pub fn of_file(file: Ptr<TYPED>) -> Option<Self> {
        Self::of_path(file.at(fact!(FilePath)))
    }

    /// Like [`Self::of_file`], but `None` for the file that overlayfs opens beneath the one that
    /// the process sees. Linux 6.1 gives that inner file the outer one's path, and later kernels a
    /// path on a mount of no namespace.
    #[inline(always)]
    pub fn of_visible_file(file: Ptr<TYPED>) -> Option<Self> {
        let location = Self::of_file(file)?;
        let has_own_path = as_number(file.get(field!(FileInode)))
            == as_number(location.dentry.get(field!(DentryInode)));
        (has_own_path && location.is_in_a_tree()).then_some(location)
    }

    /// False on the kernel's own mounts, such as those of pipes and memfds.
    #[inline(always)]
    pub fn is_in_a_tree(self) -> bool {
        match Untyped::new(self.whole_mount())
            .map_or(FIRST_ERROR, |it| it.get::<u64>(field!(MountOwner)))
        {
            // Older kernels don't mark their mount for anonymous huge pages, so it looks detached.
            0 => !self.is_anonymous_huge(),
            owner => owner < FIRST_ERROR,
        }
    }

    #[inline(always)]
    fn is_anonymous_huge(self) -> bool {
        const HUGETLBFS_MAGIC: u64 = 0x9584_58f6;
        let filesystem = self.dentry.follow(field!(DentrySuperblock));
        as_number(self.dentry.get(field!(DentryParent))) == as_number(self.dentry.address())
            && filesystem
                .is_some_and(|it| it.get::<u64>(field!(SuperblockMagic)) == HUGETLBFS_MAGIC)
    }

    /// Another dentry on the same mount.
    #[inline(always)]
    pub fn beside(self, dentry: Ptr<TYPED>) -> Self {
        Self { dentry, ..self }
    }

    /// From the address of a `struct mount`.
    #[inline(always)]
    pub fn on(mount: u64, dentry: Ptr<TYPED>) -> Self {
        Self { mount: mount.wrapping_add(fact!(MountVfs) as u64), dentry }
    }

    /// The address of its `struct mount`.
    #[inline(always)]
    pub fn whole_mount(self) -> u64 {
        self.mount.wrapping_sub(fact!(MountVfs) as u64)
    }

    /// From the `struct path` of a directory, and the dentry of a name in it.
    #[inline(always)]
    pub fn in_directory(directory: Ptr<TYPED>, dentry: Ptr<TYPED>) -> Self {
        Self { mount: as_number(directory.get(field!(PathMount))), dentry }
    }
}
