//! The file on tmpfs to which a monitor writes its events.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{process, thread};

use anyhow::{Context, Result};
use memchr::memmem::Finder;
use rustix::fs::{FallocateFlags, fallocate};

const POLL: Duration = Duration::from_millis(50);
/// An event waits up to 3 s for its result.
const PATIENCE: Duration = Duration::from_secs(4);

pub struct Output {
    /// In a folder of its own, as auditd demands.
    path: PathBuf,
    forgotten_bytes: Cell<u64>,
}

impl Output {
    pub fn new(name: &str) -> Result<Self> {
        let folder = PathBuf::from(format!("/dev/shm/bench-{}-{name}", process::id()));
        fs::create_dir(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let output = Self { path: folder.join("events"), forgotten_bytes: Cell::new(0) };
        output.appender()?;
        Ok(output)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn appender(&self) -> Result<File> {
        Ok(File::options().create(true).append(true).open(&self.path)?)
    }

    fn bytes(&self) -> Result<u64> {
        Ok(fs::metadata(&self.path)?.len())
    }

    /// Frees what was written so far. A hole works even for a writer that doesn't append.
    pub fn forget(&self) -> Result<()> {
        let (file, bytes) = (File::options().write(true).open(&self.path)?, self.bytes()?);
        if bytes > 0 {
            fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, bytes)?;
        }
        self.forgotten_bytes.set(bytes);
        Ok(())
    }

    /// The lines that hold all of these.
    pub fn count(&self, needles: &[&str]) -> Result<u64> {
        let finders: Vec<_> = needles.iter().map(Finder::new).collect();
        let mut file = BufReader::with_capacity(1 << 16, File::open(&self.path)?);
        file.seek(SeekFrom::Start(self.forgotten_bytes.get()))?;
        let (mut line, mut count) = (Vec::new(), 0);
        while file.read_until(b'\n', &mut line)? > 0 {
            count += u64::from(finders.iter().all(|finder| finder.find(&line).is_some()));
            line.clear();
        }
        Ok(count)
    }

    /// The same, once there are as many as wanted, or no more come.
    pub fn await_count(&self, needles: &[&str], wanted: u64) -> Result<u64> {
        let (mut count, mut bytes, mut waited) = (0, 0, Duration::ZERO);
        while count < wanted && waited < PATIENCE {
            if self.bytes()? != bytes {
                bytes = self.bytes()?;
                let before = std::mem::replace(&mut count, self.count(needles)?);
                if count > before {
                    waited = Duration::ZERO;
                    continue;
                }
            }
            thread::sleep(POLL);
            waited += POLL;
        }
        Ok(count)
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        // It is on tmpfs, so at worst it lasts until the next boot.
        let _ = self.path.parent().map(fs::remove_dir_all);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn only_lines_since_the_last_forgetting_are_counted() {
        let output = Output::new("test").unwrap();
        // As a peer would that opens the file by itself.
        let mut writer = File::create(output.path()).unwrap();
        writer.write_all(b"exec one\nexec two\nexit two\n").unwrap();
        assert_eq!(output.count(&["exec", "two"]).unwrap(), 1);
        output.forget().unwrap();
        writer.write_all(b"exec \xff three\n").unwrap();
        assert_eq!(output.await_count(&["exec"], 1).unwrap(), 1);
        assert_eq!(output.count(&["two"]).unwrap(), 0);
    }
}
