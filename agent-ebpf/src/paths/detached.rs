//! Finds a path for a program on a mount that is not attached in any namespace.
//!
//! Such a mount is a copy that `open_tree` has made, or one that was unmounted while in use. A path
//! walk ends at its root, so every file would seem to be in `/`, or to be `/` itself.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;

use crate::bpf::settings::field;
use crate::bpf::verifier::as_number;
use crate::kernel::location::Location;
use crate::kernel::mount::{attached_mount, namespace_of, own_namespace};
use crate::kernel::ptr::FIRST_ERROR;
use crate::records::draft::Draft;

const NAME_BYTES: usize = 256;

impl<const SIZE: usize> Draft<SIZE> {
    /// Appends the path of a file that is run. If the current namespace shows it nowhere, that is
    /// its name alone, marked as cut.
    #[inline(always)]
    pub fn program_path<const TYPED: bool>(&mut self, location: Location<TYPED>) {
        match visible_mount(location.whole_mount(), as_number(location.dentry.address())) {
            0 => self.text::<NAME_BYTES>(
                #[inline(always)]
                |place| {
                    let name: u64 = location.dentry.get(field!(DentryName));
                    // SAFETY: `text` checked that this much fits.
                    let copied = unsafe {
                        bpf_probe_read_kernel_str(place.cast(), NAME_BYTES as u32, name as _)
                    };
                    (copied.max(0) as usize, true)
                },
            ),
            mount => self.path(Location::on(mount, location.dentry)),
        }
    }
}

/// The mount to build a path through: `mount` if it is the current namespace's or the kernel's own,
/// and else an [`attached_mount`].
#[inline(never)]
fn visible_mount(mount: u64, dentry: u64) -> u64 {
    let (owner, own) = (namespace_of(mount), own_namespace());
    if owner == own || owner >= FIRST_ERROR { mount } else { attached_mount(dentry, own) }
}
