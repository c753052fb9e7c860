//! Loads on the calls that read and change files.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, chown, symlink};
use std::{io, ptr};

use anyhow::Result;
use rustix::fs::{CWD, FileType, Mode, OFlags, chmod, fcntl_setfl, mknodat};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::pipe::{SpliceFlags, splice};

use super::{Call, WATCHED_FILE, call};
use crate::hooks::raw::{self, PAGE};
use crate::workload::repeat;

const FILE: &str = "file";
const OTHER: &str = "other";

#[rustfmt::skip]
pub const CALLS: &[Call] = &[
    call("open", &["file_open"], |times| on(WATCHED_FILE, times, |_| File::open(WATCHED_FILE).map(drop))),
    call("write", &["file_write"], |times| on(WATCHED_FILE, times, |file| file.write_all_at(b"x", 0))),
    call("create", &["file_create", "file_unlink"], |times| making(times, || File::create_new(OTHER).map(drop))),
    call("mknod", &["file_create"], |times| making(times, || Ok(mknodat(CWD, OTHER, FileType::Fifo, Mode::RUSR, 0)?))),
    call("link", &["file_link"], |times| making(times, || fs::hard_link(FILE, OTHER))),
    call("symlink", &["file_symlink"], |times| making(times, || symlink(FILE, OTHER))),
    call("rename", &["file_rename"], |times| on(FILE, times, |_| fs::rename(FILE, OTHER).and_then(|()| fs::rename(OTHER, FILE)))),
    call("rmdir", &["file_rmdir"], |times| on(FILE, times, |_| fs::create_dir(OTHER).and_then(|()| fs::remove_dir(OTHER)))),
    call("chmod", &["file_chmod"], |times| on(FILE, times, |_| Ok(chmod(FILE, Mode::RUSR | Mode::WUSR)?))),
    call("chown", &["file_chown"], |times| on(FILE, times, |_| chown(FILE, Some(0), Some(0)))),
    call("truncate", &["file_truncate"], |times| on(FILE, times, |_| truncate())),
    call("ftruncate", &["file_truncate"], |times| on(FILE, times, |file| file.set_len(1))),
    call("fcntl", &[], |times| on(FILE, times, |file| Ok(fcntl_setfl(file, OFlags::APPEND).and_then(|()| fcntl_setfl(file, OFlags::empty()))?))),
    call("mmap", &[], |times| on(FILE, times, map)),
    call("splice", &[], splices),
];

fn on(name: &str, times: u64, mut act: impl FnMut(&File) -> io::Result<()>) -> Result<()> {
    let file = File::options().read(true).write(true).create(true).truncate(false).open(name)?;
    file.write_all_at(b"x", 0)?;
    repeat(times, || Ok(act(&file)?))
}

fn making(times: u64, make: fn() -> io::Result<()>) -> Result<()> {
    on(FILE, times, |_| make().and_then(|()| fs::remove_file(OTHER)))
}

fn truncate() -> io::Result<()> {
    // SAFETY: the path ends in a null byte.
    unsafe { raw::call(libc::SYS_truncate, [c"file".as_ptr() as _, 1, 0, 0, 0, 0]) }.map(drop)
}

fn map(file: &File) -> io::Result<()> {
    // SAFETY: the mapping is new, and is never used.
    unsafe {
        let page = mm::mmap(ptr::null_mut(), PAGE, ProtFlags::WRITE, MapFlags::SHARED, file, 0)?;
        Ok(mm::munmap(page, PAGE)?)
    }
}

fn splices(times: u64) -> Result<()> {
    let (reader, writer) = io::pipe()?;
    on(FILE, times, |file| {
        splice(file, Some(&mut 0), &writer, None, 1, SpliceFlags::empty())?;
        Ok(rustix::io::read(&reader, &mut [0]).map(drop)?)
    })
}
