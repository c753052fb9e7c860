//! Notices when `/etc/passwd` changes.

use std::fs;
use std::os::unix::fs::MetadataExt;

use agent_event::enrich::Users;

pub use agent_base::passwd::PATH;

#[derive(Default)]
pub struct Passwd {
    /// The inode, size and change time of the file that was last read.
    stamp: Option<(u64, u64, i64, i64)>,
}

impl Passwd {
    /// The users, if the file is new or has changed. Without it, events have ids but no names.
    pub fn if_changed(&mut self) -> Option<Users> {
        let file = fs::metadata(PATH).ok().filter(fs::Metadata::is_file)?;
        let stamp = Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
        if std::mem::replace(&mut self.stamp, stamp) == stamp {
            return None;
        }
        Some(Users::parse(&String::from_utf8_lossy(&fs::read(PATH).ok()?)))
    }
}
