//! Refuses a file that any user could write or replace, since its content decides what is
//! protected.
//!
//! Only the permissions of "others" count, which are the mode's last bits even if there is an ACL.
//! Access for a group or a named user was granted on purpose.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, Metadata};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::{LazyLock, Mutex};
use std::{env, io};

use rustix::fs::{PROC_SUPER_MAGIC, StatVfs, StatVfsMountFlags};

use crate::locks::lock;
use crate::messages::reason;

/// The kernel's limit for one path.
const MAX_SYMLINKS: usize = 40;

/// The paths that were warned of. It is `None` until [`only_warn`] is called.
static WARNED: Mutex<Option<BTreeSet<PathBuf>>> = Mutex::new(None);

/// Root, this process's user, and whoever became root through `sudo` or `su`.
static OPERATORS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let invokers = [env::var("SUDO_UID").ok(), fs::read_to_string("/proc/self/loginuid").ok()];
    let invokers = invokers.into_iter().filter_map(|uid| uid?.trim().parse().ok());
    [0, rustix::process::geteuid().as_raw()].into_iter().chain(invokers).collect()
});

/// Why a path was refused.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It couldn't be examined or opened.
    #[error("cannot read it: {}", reason(.0))]
    Unreadable(#[from] io::Error),
    /// This file, or this folder on the way to it, is writable by others.
    #[error("anyone may write to {}", .0.display())]
    WorldWritable(PathBuf),
    /// This entry of a sticky folder, such as `/tmp`, belongs to this untrusted uid.
    #[error("user {} put {} in a folder that anyone may write to", .1, .0.display())]
    ForeignOwner(PathBuf, u32),
}

impl Error {
    /// What the operator should do about it.
    pub fn fix(&self) -> String {
        let quoted = |path: &Path| {
            let text = path.to_string_lossy();
            shlex::try_quote(&text).map_or_else(|_| text.to_string(), Into::into)
        };
        match self {
            Self::Unreadable(_) => "check the path and its permissions".into(),
            Self::WorldWritable(path) => {
                format!("check what it holds, and run `chmod o-w {}`", quoted(path))
            }
            Self::ForeignOwner(path, _) => format!(
                "remove it, and keep the agent's files in a folder of their own, after `chmod o-w` on that; or, if you trust it, run `chown -h root {}`",
                quoted(path)
            ),
        }
    }
}

/// Turns this process's refusals into warnings. It is for commands that protect nothing, which may
/// run on a checkout in CI, where every file is writable.
pub fn only_warn() {
    lock(&WARNED).get_or_insert_default();
}

fn refuse(path: &Path, error: impl FnOnce(PathBuf) -> Error) -> Result<(), Error> {
    let path = std::path::absolute(path)?;
    let error = error(path.clone());
    let Some(warned) = &mut *lock(&WARNED) else { return Err(error) };
    if warned.insert(path) {
        log::warn!("{error}, so `agent run` would refuse it; {}", error.fix());
    }
    Ok(())
}

/// A read-only mount doesn't count, since a Kubernetes volume on one has mode 0777 or 1777.
fn is_world_writable(metadata: &Metadata, mount: impl Fn() -> rustix::io::Result<StatVfs>) -> bool {
    // What is written to `/dev/null` or a terminal isn't read back, and a memfd has no name to open.
    metadata.mode() & libc::S_IWOTH != 0
        && !metadata.file_type().is_char_device()
        && metadata.nlink() > 0
        && !mount().is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY))
}

/// Refuses a world-writable entry, unless it is a sticky folder. Returns true for such a folder.
fn check_entry(path: &Path, metadata: &Metadata) -> Result<bool, Error> {
    if !is_world_writable(metadata, || rustix::fs::statvfs(path)) {
        return Ok(false);
    }
    let is_sticky = metadata.is_dir() && metadata.mode() & libc::S_ISVTX != 0;
    if is_sticky { Ok(true) } else { refuse(path, Error::WorldWritable).map(|()| false) }
}

/// Checks a file or a folder, and every folder and symlink on the way to it. It goes from the top
/// down, so that no other user can swap a component that has been checked.
pub fn check(path: &Path) -> Result<(), Error> {
    walk(path).map(drop)
}

/// As [`check`], and also checks the folder's entries if anyone may have created them.
pub fn check_with_entries(folder: &Path) -> Result<(), Error> {
    if walk(folder)? {
        fs::read_dir(folder)?.try_for_each(|entry| check(&entry?.path()))?;
    }
    Ok(())
}

/// Checks each component. Returns whether the last one is a world-writable sticky folder.
fn walk(path: &Path) -> Result<bool, Error> {
    let (mut folder, mut rest, mut symlinks) = (PathBuf::new(), Path::new(".").join(path), 0);
    // The owner of `folder`, if anyone may add entries to it.
    let mut shared_by = None;
    loop {
        let mut names = rest.components();
        let Some(name) = names.next() else { return Ok(shared_by.is_some()) };
        let (entry, after) = (folder.join(name), names.as_path().to_owned());
        let mut metadata = fs::symlink_metadata(&entry)?;
        let uid = metadata.uid();
        if matches!(name, Component::Normal(_))
            && shared_by.is_some_and(|owner| owner != uid)
            && !OPERATORS.contains(&uid)
        {
            refuse(&entry, |path| Error::ForeignOwner(path, uid))?;
        }
        if metadata.is_symlink() {
            // Only the kernel can follow those of /proc, as to the pipe behind `<(...)`.
            if rustix::fs::statfs(&folder).is_ok_and(|it| it.f_type == PROC_SUPER_MAGIC) {
                metadata = fs::metadata(&entry)?;
            } else if symlinks == MAX_SYMLINKS {
                return Err(io::Error::from_raw_os_error(libc::ELOOP).into());
            } else {
                (rest, symlinks) = (fs::read_link(&entry)?.join(after), symlinks + 1);
                continue;
            }
        }
        shared_by = check_entry(&entry, &metadata)?.then_some(metadata.uid());
        (folder, rest) = (entry, after);
    }
}

/// Checks the path, opens it with `open`, and checks the file that this gave.
pub fn open_with<E: From<Error>>(
    path: &Path,
    open: impl FnOnce(&Path) -> Result<File, E>,
) -> Result<File, E> {
    check(path)?;
    let file = open(path)?;
    let metadata = file.metadata().map_err(Error::from)?;
    if metadata.is_file() && is_world_writable(&metadata, || rustix::fs::fstatvfs(&file)) {
        refuse(path, Error::WorldWritable)?;
    }
    Ok(file)
}

/// Checks a file, and opens it for reading.
pub fn open(path: &Path) -> Result<File, Error> {
    open_with(path, |path| Ok(File::open(path)?))
}

/// Creates a folder, and those above it, that only its owner can enter.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Replaces a file whole, with one that only its owner can read.
pub fn replace_privately(path: &Path, content: &[u8]) -> io::Result<()> {
    let (draft, mut options) = (path.with_extension("new"), File::options());
    options.write(true).create(true).truncate(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    io::Write::write_all(&mut options.open(&draft)?, content)?;
    fs::rename(&draft, path)
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;
    use crate::descriptor;

    fn chmod(path: &Path, mode: u32) {
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    }

    #[test]
    fn every_step_of_a_path_counts() {
        let top = tempfile::tempdir().unwrap();
        let at = |name: &str| top.path().canonicalize().unwrap().join(name);
        for folder in ["a/b", "links"] {
            fs::create_dir_all(at(folder)).unwrap();
        }
        fs::write(at("a/b/f"), "").unwrap();
        symlink("../a/b", at("links/b")).and(symlink(at("links/b/f"), at("f"))).unwrap();
        for (name, open_mode, usual) in [
            ("a/b/f", 0o646, 0o664),
            ("a/b", 0o777, 0o1777),
            ("a", 0o773, 0o775),
            ("links", 0o777, 0o755),
        ] {
            chmod(&at(name), open_mode);
            let Err(Error::WorldWritable(blamed)) = open(&at("f")) else { panic!("{name}") };
            assert_eq!(blamed.canonicalize().unwrap(), at(name));
            chmod(&at(name), usual);
            open(&at("f")).unwrap();
        }
    }

    #[test]
    fn the_fix_can_be_pasted_into_a_shell() {
        let fix = Error::WorldWritable("/srv/my rules".into()).fix();
        assert!(fix.ends_with("`chmod o-w '/srv/my rules'`"), "{fix}");
    }

    #[test]
    fn a_pipe_and_the_null_device_pass_and_a_circle_of_links_ends() {
        let (reader, _writer) = io::pipe().unwrap();
        open(descriptor::path(&reader).as_ref()).unwrap();
        open("/dev/null".as_ref()).unwrap();
        let top = tempfile::tempdir().unwrap();
        let circle = top.path().join("circle");
        symlink("circle", &circle).unwrap();
        assert!(matches!(open(&circle), Err(Error::Unreadable(_))));
    }
}
