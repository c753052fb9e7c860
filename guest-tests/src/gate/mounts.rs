//! Filesystems that last as long as a case.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use super::files::{new_folder, new_name, put, put_at};
use crate::policies::acts::{bind_mount, bystander, c_path, cover, done};
use crate::support::*;

/// Each is mounted on a new folder in `parent`.
pub struct Mount {
    pub path: PathBuf,
}

impl Mount {
    pub fn new(parent: &Path, mount_on: impl FnOnce(&str)) -> Self {
        let path = new_folder(parent);
        mount_on(text(&path));
        Self { path }
    }

    pub fn tmpfs(parent: &Path) -> Self {
        Self::new(parent, cover)
    }

    pub fn bind(source: &Path, parent: &Path) -> Self {
        Self::new(parent, |target| bind_mount(text(source), target).unwrap())
    }

    pub fn overlay(options: &str, parent: &Path) -> Self {
        Self::new(parent, |target| {
            let flags = rustix::mount::MountFlags::empty();
            rustix::mount::mount("overlay", target, "overlay", flags, &*c_path(options)).unwrap();
        })
    }

    pub fn ext4_image() -> PathBuf {
        let image = new_name(&scratch());
        File::create(&image).unwrap().set_len(4 << 20).unwrap();
        shell(&format!("{BUSYBOX} mke2fs -F {} >/dev/null", text(&image)));
        image
    }

    /// On a loop device, which goes with the mount.
    pub fn of_image(image: &Path, parent: &Path) -> Self {
        let image = text(image);
        Self::new(parent, |target| {
            shell(&format!(
                "modprobe -d /kernel -a loop ext4; mount -t ext4 -o loop {image} {target}"
            ));
        })
    }

    pub fn ext4(parent: &Path) -> Self {
        Self::of_image(&Self::ext4_image(), parent)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        // Not a panic, since a case may be failing already.
        if let Err(error) = unmount(text(&self.path)) {
            eprintln!("cannot unmount {}: {error}", self.path.display());
        }
    }
}

pub fn load_overlayfs() {
    shell("modprobe -d /kernel overlay");
}

/// An overlay with a file in each layer. The layers are outside `parent`.
pub struct Overlay {
    pub mount: Mount,
    /// The two files, as the overlay shows them.
    pub from_lower: PathBuf,
    pub from_upper: PathBuf,
    /// The second, in the upper directory itself.
    pub in_upper: PathBuf,
}

impl Overlay {
    pub fn holding(content: &[u8], parent: &Path) -> Self {
        let layers = scratch();
        let [lower, upper, work] = [(); 3].map(|()| new_folder(&layers));
        let (in_lower, in_upper) = (put(&lower, content), put(&upper, content));
        let options =
            format!("lowerdir={},upperdir={},workdir={}", text(&lower), text(&upper), text(&work));
        let mount = Mount::overlay(&options, parent);
        let shown = |file: &Path| mount.path.join(file.file_name().unwrap());
        Self { from_lower: shown(&in_lower), from_upper: shown(&in_upper), in_upper, mount }
    }
}

/// Another mount namespace, with files on a tmpfs that only it has.
pub struct Elsewhere<const N: usize> {
    process: Forked,
    pub files: [PathBuf; N],
}

impl<const N: usize> Elsewhere<N> {
    pub fn holding(contents: [&[u8]; N], parent: &Path) -> Self {
        let folder = new_folder(parent);
        let files = contents.map(|_| new_name(&folder));
        let pid = bystander(|| {
            unshare(UnshareFlags::NEWNS);
            cover(text(&folder));
            for (file, content) in files.iter().zip(contents) {
                put_at(file.clone(), content);
            }
        });
        Self { process: Forked { pid }, files }
    }

    pub fn enter(&self) -> io::Result<()> {
        let namespace = File::open(format!("/proc/{}/ns/mnt", self.process.pid)).unwrap();
        done(move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount)))
    }
}

impl<const N: usize> Drop for Elsewhere<N> {
    fn drop(&mut self) {
        self.process.kill();
    }
}
