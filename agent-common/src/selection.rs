//! Which policies a task is under. The kernel reads the names of its cgroup and of that one's
//! ancestors, makes keys from them, and looks up the policies that the agent has bound to each key.
//!
//! So a cgroup is covered from the moment that it exists. A key only ever adds policies. A container
//! whose own key isn't bound yet gets those of its pod's key.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::hash::mix;

/// The most policies that one task can be under.
pub const MAX_PER_WORKLOAD: usize = 16;
/// The most keys that policies can be bound to.
pub const MAX_BINDINGS: u32 = 16 * 1024;
/// Cgroups that lie deeper are under the policies of their ancestor at this depth.
pub const MAX_DEPTH: u32 = 64;
/// The kernel's caches of selections, and of the actions that a model has recorded, have indices of
/// this many bits.
pub const CACHE_BITS: u32 = 12;
/// The policy that the self-test is denied by.
pub const SELF_TEST_POLICY: u16 = 1;
/// A policy that forbids everything. It takes the last place where a workload has more policies
/// than fit.
pub const OVERFLOW_POLICY: u16 = 2;
/// The number of the operator's first policy.
pub const FIRST_POLICY: u16 = 3;

/// The numbers of the policies that are bound to one key, up to the first zero.
pub type Bound = [u16; MAX_PER_WORKLOAD];

/// The key of every cgroup that is named after a container.
pub const ANY_CONTAINER: u64 = 1;
/// The only key of a cgroup outside the agent's scope. Nothing but the self-test is bound to it.
pub const OUT_OF_SCOPE: u64 = 3;

/// The key of a cgroup and its descendants.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct PathKey(pub u64);

impl PathKey {
    /// The key of the root cgroup, and so of the whole host.
    pub const ROOT: Self = Self(2);

    /// The key of its child with that name.
    #[inline(always)]
    pub const fn child(self, name: &Name) -> Self {
        Self(mix(self.0, name.key()))
    }

    /// The key of that cgroup alone.
    #[inline(always)]
    pub const fn exactly(self) -> u64 {
        !self.0
    }

    /// The key of the cgroup at that path.
    pub fn of(path: &[u8]) -> Self {
        let names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
        names.fold(Self::ROOT, |key, name| key.child(&Name::of(name)))
    }
}

const fn hash_of(mut text: &[u8]) -> u64 {
    let mut hash = 0;
    while let [first, rest @ ..] = text {
        (hash, text) = (mix(hash, *first as u64), rest);
    }
    hash
}

/// Reads a cgroup's name byte by byte, to hash it and to find whether it is a container's.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Name {
    hash: u64,
    /// The last eight bytes.
    recent: u64,
    /// The length of the current run of hexadecimal digits, and whether it follows [`Self::MONITOR`].
    digits: u16,
    follows_monitor: u16,
    /// What the name says of the cgroups below, and what its parent's said.
    role: u16,
    parent_role: u16,
    /// The last sixteen hexadecimal digits, of whichever runs.
    number: u64,
    /// The key of the container. Zero unless the name holds a container's id, or is that of a
    /// system container.
    pub container: u64,
    /// The key of the last pod's uid in this name or one above it, or zero.
    pub pod: u64,
}

impl Name {
    const ID_DIGITS: u16 = 64;
    /// The last group of a pod's uid. A static pod's has no groups, and follows the `d` of `pod`.
    const UID_END_DIGITS: u16 = 12;
    const STATIC_UID_DIGITS: u16 = 33;
    /// An id after this names conmon's cgroup, which watches a container from outside.
    const MONITOR: u64 = u64::from_be_bytes(*b"-conmon-");

    /// Values of a role. `LXC_FOLDER`: each child is a container. `MACHINE`: it is a container
    /// itself if it is a scope. `UNIT`: its child `payload` is one.
    const LXC_FOLDER: u16 = 1;
    const MACHINE: u16 = 2;
    const UNIT: u16 = 3;

    /// Starts on the name of a child.
    #[inline(always)]
    pub fn begin_child(&mut self) {
        (self.hash, self.recent, self.number, self.container) = (0, 0, 0, 0);
        (self.digits, self.follows_monitor, self.parent_role, self.role) = (0, 0, self.role, 0);
    }

    /// LXC and systemd-nspawn name a cgroup after its container. The hash so far tells a prefix.
    #[inline(always)]
    fn note_system_container(&mut self, byte: u8) {
        const LXC_PREFIX: u64 = hash_of(b"lxc.payload.");
        const MACHINE_PREFIX: u64 = hash_of(b"machine-");
        const QEMU_PREFIX: u64 = hash_of(br"machine-qemu\x2d");
        const NSPAWN_PREFIX: u64 = hash_of(b"systemd-nspawn@");
        const LXC: u64 = hash_of(b"lxc\0");
        const LXC_PAYLOAD: u64 = hash_of(b"lxc.payload\0");
        const PAYLOAD: u64 = hash_of(b"payload\0");
        const SCOPE_SUFFIX: u64 = u64::from_be_bytes(*b".scope\0\0");
        match self.hash {
            LXC_PREFIX => self.container = ANY_CONTAINER,
            PAYLOAD if self.parent_role == Self::UNIT => self.container = ANY_CONTAINER,
            MACHINE_PREFIX => self.role = Self::MACHINE,
            QEMU_PREFIX => self.role = 0,
            NSPAWN_PREFIX => self.role = Self::UNIT,
            LXC | LXC_PAYLOAD => self.role = Self::LXC_FOLDER,
            _ if self.recent << 8 == SCOPE_SUFFIX => {
                if self.role == Self::MACHINE {
                    self.container = ANY_CONTAINER;
                }
                self.role = Self::UNIT;
            }
            _ => {}
        }
        if byte != 0 && self.parent_role == Self::LXC_FOLDER && self.container == 0 {
            self.container = ANY_CONTAINER;
        }
    }

    /// Takes the name's next byte. The last one must be its terminator.
    #[inline(always)]
    pub fn read(&mut self, byte: u8) {
        self.hash = mix(self.hash, byte.into());
        self.recent = self.recent << 8 | u64::from(byte);
        self.note_system_container(byte);
        let digit = match byte {
            b'0'..=b'9' => byte - b'0',
            b'a'..=b'f' => byte - b'a' + 10,
            _ => {
                match self.digits {
                    Self::ID_DIGITS if self.follows_monitor == 0 => {
                        self.container = self.number | 1 << 63;
                    }
                    Self::UID_END_DIGITS | Self::STATIC_UID_DIGITS => {
                        self.pod = self.number | 1 << 62
                    }
                    _ => {}
                }
                (self.digits, self.follows_monitor) = (0, (self.recent == Self::MONITOR).into());
                return;
            }
        };
        (self.digits, self.number) =
            (self.digits.wrapping_add(1), self.number << 4 | u64::from(digit));
    }

    /// Reads a whole name, without regard to its parent's.
    pub fn of(name: &[u8]) -> Self {
        let mut read = Self::default();
        name.iter().chain(&[0]).for_each(|&byte| read.read(byte));
        read
    }

    /// The key of every cgroup with this name, by which a systemd unit is selected.
    #[inline(always)]
    pub const fn key(&self) -> u64 {
        self.hash
    }
}

/// The settings of one generation of enforcing programs, which the agent writes before it loads
/// them.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Enforcement {
    /// Masks an offset into the table of automata, whose size is a power of two plus one state.
    pub offset_mask: u64,
    /// Tells this generation from others, which number their policies differently.
    pub generation: u64,
    /// The set of accesses that some policy restricts.
    pub restricted: u64,
    /// Non-zero if the LSM programs are loaded as `fmod_ret` programs.
    pub is_fmod_ret: u64,
    /// The device of the agent's binary. With the next two fields it identifies the binary in a way
    /// that an upgrade doesn't change.
    pub own_device: u64,
    /// The inode number of the binary's directory.
    pub own_folder: u64,
    /// The first sixteen bytes of the binary's name.
    pub own_name: [u64; 2],
}

/// What the enforcing programs count, and what a later agent needs in order to read their ring. The
/// map is pinned, so this layout is part of the version of the pins.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct PolicyCounters {
    /// Violations that never got into the ring.
    pub lost: u64,
    /// Times that a workload had more policies than fit.
    pub overflows: u64,
    /// Identifies the build that wrote the ring's records, since another build may lay them out
    /// differently.
    pub layout: u64,
    /// The first two bytes of a violation's record.
    pub violation_kind: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_containers_key_is_the_same_in_every_runtimes_name_for_it() {
        let id = "0123456789abcdef".repeat(4);
        let key = |name: &str| Name::of(name.replace("ID", &id).as_bytes()).container;
        assert_ne!(key("ID"), 0);
        for name in ["docker-ID.scope", "libpod-payload-ID", "p.slice:cri-containerd:ID", "crio-ID"]
        {
            assert_eq!(key(name), key("ID"), "{name}");
        }
        for name in ["crio-conmon-ID.scope", "libpod-conmon-ID", "IDf", "web.service"] {
            assert_eq!(key(name), 0, "{name}");
        }
    }

    #[test]
    fn a_pods_key_is_the_same_under_either_cgroup_driver() {
        for uid in ["7d1e0a52-3c4b-4f6e-9a01-b2c3d4e5f607", "0123456789abcdef0123456789abcdef"] {
            let key = |name: &str| Name::of(name.as_bytes()).pod;
            let (own, escaped) = (key(&format!("pod{uid}")), uid.replace('-', "_"));
            assert_ne!(own, 0);
            assert_eq!(key(&format!("kubelet-kubepods-besteffort-pod{escaped}.slice")), own);
            let id = "0123456789abcdef".repeat(4);
            assert_eq!(key(&format!("kubepods-pod{escaped}.slice:cri-containerd:{id}")), own);
            assert_ne!(key(&format!("pod{}", uid.replace('f', "e"))), own);
        }
        assert_eq!(Name::of(b"kubepods-burstable.slice").pod, 0);
    }

    #[test]
    fn a_path_has_one_key_however_it_is_written() {
        assert!(PathKey::of(b"/") == PathKey::ROOT);
        assert!(PathKey::of(b"/a/b/") == PathKey::of(b"a//b"));
        assert!(
            PathKey::of(b"/a/b") != PathKey::of(b"/b/a")
                && PathKey::of(b"/ab") != PathKey::of(b"/a/b")
        );
    }
}
