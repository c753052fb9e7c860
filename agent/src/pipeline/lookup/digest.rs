//! Hashes the very file that an event is about, and never another with its name.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agent_base::clock::SECOND_NS;
use agent_base::descriptor;
use agent_common::payloads::FileId;
use agent_event::Found;
use md5::Md5;
use sha2::{Digest, Sha256};

use super::packages::Packages;

pub const MAX_FILE_BYTES: u64 = 512 << 20;

pub struct Job {
    pub id: FileId,
    /// The path in the event.
    pub path: PathBuf,
    /// The process's `exe` link. It leads to the file even after a rename or an unlink.
    pub running: Option<PathBuf>,
    /// Its path under each root that may still hold it.
    pub paths: Vec<PathBuf>,
    pub with_md5: bool,
    pub packages: Arc<Packages>,
}

fn nanoseconds(seconds: i64, nanoseconds: i64) -> u64 {
    (seconds as u64).wrapping_mul(SECOND_NS).wrapping_add(nanoseconds as u64)
}

impl Job {
    /// A running program can't be written to, so a new change time there doesn't mean new content.
    fn is_the_file(&self, file: &Metadata, is_running: bool) -> bool {
        file.is_file()
            && (file.ino(), file.len()) == (self.id.inode, self.id.size)
            && nanoseconds(file.mtime(), file.mtime_nsec()) == self.id.modified_ns
            && (is_running || nanoseconds(file.ctime(), file.ctime_nsec()) == self.id.changed_ns)
    }

    /// overlayfs and btrfs show other devices than the kernel has, and their inode numbers repeat. There
    /// only its name tells the program from one that the process has gone on to run.
    fn is_in_place(&self, handle: &File, file: &Metadata) -> io::Result<bool> {
        let device = u64::from(libc::major(file.dev())) << 20 | u64::from(libc::minor(file.dev()));
        if device == self.id.device {
            return Ok(true);
        }
        let (now, then) =
            (fs::read_link(descriptor::path(handle))?, self.path.as_os_str().as_bytes());
        let now = now.as_os_str().as_bytes();
        Ok(now.ends_with(then)
            || now.strip_suffix(b" (deleted)").is_some_and(|it| it.ends_with(then)))
    }

    pub fn run(&self) -> Option<Found> {
        let running = self.running.iter().map(|link| (link, true));
        let mut candidates = running.chain(self.paths.iter().map(|path| (path, false)));
        candidates.find_map(|(path, is_running)| self.hash(path, is_running).ok()?)
    }

    fn hash(&self, path: &Path, is_running: bool) -> io::Result<Option<Found>> {
        // Whatever is there now may be a FIFO or a device, so look before opening.
        let handle = File::options().read(true).custom_flags(libc::O_PATH).open(path)?;
        let found = handle.metadata()?;
        if !self.is_the_file(&found, is_running) || !self.is_in_place(&handle, &found)? {
            return Ok(None);
        }
        // With a lease on the file, this fails instead of waiting for its holder.
        let file = File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(descriptor::path(&handle))?;
        let (name, packages) = (self.path.as_os_str().as_bytes(), &self.packages);
        let needs_md5 = self.with_md5 || (packages.has_md5 && packages.lists(name));
        let (mut sha256, mut md5) = (Sha256::new(), needs_md5.then(Md5::new));
        let (mut content, mut buffer) = ((&file).take(self.id.size), vec![0; 64 * 1024]);
        while let count @ 1.. = content.read(&mut buffer)? {
            sha256.update(&buffer[..count]);
            md5.iter_mut().for_each(|md5| md5.update(&buffer[..count]));
        }
        let sha256 = const_hex::encode(sha256.finalize());
        let md5 = md5.map(|md5| const_hex::encode(md5.finalize()));
        let is_packaged = [&sha256].into_iter().chain(&md5).any(|it| packages.has(name, it));
        let digests = Found::Digests { sha256, md5: md5.filter(|_| self.with_md5), is_packaged };
        Ok(self.is_the_file(&file.metadata()?, is_running).then_some(digests))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_file_with_that_identity_is_hashed() {
        let folder = tempfile::tempdir().unwrap();
        let [fifo, namesake, real] =
            ["fifo", "namesake", "real"].map(|name| folder.path().join(name));
        rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, 0o600.into()).unwrap();
        fs::write(&namesake, "xyz").and_then(|()| fs::write(&real, "abc")).unwrap();
        let file = fs::metadata(&real).unwrap();
        let (modified_ns, changed_ns) = (
            nanoseconds(file.mtime(), file.mtime_nsec()),
            nanoseconds(file.ctime(), file.ctime_nsec()),
        );
        let id =
            FileId { inode: file.ino(), size: 3, modified_ns, changed_ns, ..FileId::default() };
        let (path, paths) = (real.canonicalize().unwrap(), vec![fifo, namesake]);
        let mut job =
            Job { id, path, running: None, paths, with_md5: true, packages: Arc::default() };
        assert!(job.run().is_none());
        job.paths.push(real);
        let Some(Found::Digests { sha256, md5, .. }) = job.run() else { panic!("no digests") };
        assert_eq!(sha256, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
        assert_eq!(md5.unwrap(), "900150983cd24fb0d6963f7d28e17f72");
        // On what shows as another device, the same numbers under another name are another file.
        job.path.set_file_name("earlier");
        assert!(job.run().is_none());
    }
}
