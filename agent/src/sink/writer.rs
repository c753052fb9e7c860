//! A sink's thread, the only place that may block on its reader.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, poll};
use tokio::sync::Notify;

use super::queue::Queue;
use super::rotation::Rotation;
use crate::clock;
use crate::diagnostics::reason;

pub struct Writer {
    pub name: String,
    pub queue: Arc<Queue>,
    pub rotation: Option<(Rotation, PathBuf)>,
    pub on_closed: Arc<Notify>,
}

impl Writer {
    pub fn run(self, mut file: File) {
        let mut was_failing = false;
        // A failed write can leave half a line, which must not swallow the next one.
        let mut mid_line = false;
        loop {
            let batch = self.queue.next();
            let mut written = 0;
            let is_new = match &self.rotation {
                Some((rotation, path)) => rotation.make_room(path, &mut file, batch.bytes.len()),
                None => Ok(false),
            };
            let mut result = is_new.and_then(|is_new| match mid_line && !is_new {
                true => write_all(&mut file, b"\n", &mut 0),
                false => Ok(()),
            });
            if result.is_ok() {
                result = write_all(&mut file, &batch.bytes, &mut written);
                mid_line = batch.bytes[..written].last().is_some_and(|&last| last != b'\n');
            }
            if let Err(error) = &result
                && !was_failing
            {
                self.report(error);
            }
            was_failing = result.is_err();
            self.queue.done(
                batch,
                written,
                clock::monotonic_ns(),
                result.as_ref().err().map(reason),
            );
        }
    }

    fn report(&self, error: &io::Error) {
        let name = &self.name;
        if error.kind() == ErrorKind::BrokenPipe {
            log::error!(
                "the reader of {name} closed the pipe; keep it running, or write to --output file:PATH"
            );
            self.queue.close();
            self.on_closed.notify_one();
        } else {
            log::warn!(
                "cannot write to {name}: {}; its events are counted as lost until you fix that",
                reason(error)
            );
        }
    }
}

fn write_all(file: &mut File, bytes: &[u8], written: &mut usize) -> io::Result<()> {
    while *written < bytes.len() {
        match file.write(&bytes[*written..]) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => *written += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                rustix::io::retry_on_intr(|| {
                    poll(&mut [PollFd::new(&*file, PollFlags::OUT)], None)
                })?;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
