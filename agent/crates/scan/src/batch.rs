//! Scans a series of files and programs on demand, and quarantines what it finds.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, ErrorKind};
use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::path::{self, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use agent_base::locks::lock;

use crate::job::{Job, Outcome, Skip};
use crate::quarantine::{self, Quarantine};
use crate::scanner::Scanner;
use crate::search::Finding;
use crate::targets::{OpenError, Target};

/// What became of one target.
pub enum Verdict {
    /// No signature matched.
    Clean,
    /// Signatures matched. If it was to be quarantined, this has the entry's id or the failure.
    Found(Vec<Finding>, Option<Result<String, quarantine::Error>>),
    /// It wasn't scanned.
    Skipped {
        /// A fixed word for programs, such as `too_large`.
        reason: &'static str,
        /// The reason for the operator.
        message: String,
        /// Whether it has content that went unscanned. A FIFO or a symlink has none.
        has_content: bool,
    },
}

impl From<Skip> for Verdict {
    fn from(skip: Skip) -> Self {
        let reason = match skip {
            Skip::NotRegular => "not_regular",
            Skip::TooLarge { .. } => "too_large",
            Skip::TimedOut => "timed_out",
            Skip::Paused | Skip::Partial(_) => "not_fully_scanned",
            Skip::Changed | Skip::Outgrown(_) => "changed",
            Skip::Failed | Skip::NoWorker(_) => "failed",
            Skip::Unreadable(_) => "unreadable",
        };
        Self::Skipped {
            reason,
            message: skip.to_string(),
            has_content: !matches!(skip, Skip::NotRegular),
        }
    }
}

impl From<OpenError> for Verdict {
    fn from(error: OpenError) -> Self {
        let (reason, message) = match error {
            OpenError::Failed(error) => return Skip::from(error).into(),
            OpenError::Special => return Skip::NotRegular.into(),
            OpenError::Symlink => ("symlink", "a symlink"),
            OpenError::KernelFilesystem => {
                ("kernel_filesystem", "made up by the kernel, not stored")
            }
            OpenError::Quarantine => ("quarantine", "the quarantine"),
        };
        Self::Skipped { reason, message: message.into(), has_content: false }
    }
}

/// Opens, scans and quarantines targets.
pub struct BatchScanner {
    scanner: Scanner,
    quarantine: Option<Quarantine>,
    timeout: Duration,
    /// By path, device, inode and ctime, so that a program that many processes run is scanned once.
    clean_programs: Mutex<HashSet<(PathBuf, [u64; 4])>>,
    bytes: AtomicU64,
}

impl BatchScanner {
    /// `timeout` is for each file. Without a quarantine, what is found stays in place.
    pub fn new(scanner: Scanner, quarantine: Option<Quarantine>, timeout: Duration) -> Self {
        Self { scanner, quarantine, timeout, clean_programs: Mutex::default(), bytes: 0.into() }
    }

    /// The total size of the files that were scanned so far.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    /// Scans several targets at once, and gives them to `take` in their own order. There is no
    /// verdict for a file that is gone since it was listed, or a process that has no program.
    pub fn scan_all(
        &self,
        targets: impl Iterator<Item = Target> + Send,
        threads: NonZeroUsize,
        mut take: impl FnMut(&Target, Option<Verdict>) -> io::Result<()>,
    ) -> io::Result<()> {
        let targets = &Mutex::new(targets.enumerate());
        let scan_next = || {
            let (number, mut target) = lock(targets).next()?;
            let verdict = self.scan(&mut target);
            Some((number, (target, verdict)))
        };
        let (mut early, mut due) = (BTreeMap::new(), 0);
        let mut take_in_order = |(number, result)| {
            early.insert(number, result);
            while let Some((target, verdict)) = early.remove(&due) {
                take(&target, verdict)?;
                due += 1;
            }
            Ok(())
        };
        thread::scope(|scope| {
            let (sender, results) = mpsc::channel();
            for sender in vec![sender; threads.get() - 1] {
                // The channel closes early if `take` fails. With fewer threads it only takes longer.
                let work =
                    move || std::iter::from_fn(scan_next).try_for_each(|it| sender.send(it).ok());
                drop(thread::Builder::new().spawn_scoped(scope, work));
            }
            // This thread scans too, so that no result costs a wake-up.
            while let Some(own) = scan_next() {
                results.try_iter().chain([own]).try_for_each(&mut take_in_order)?;
            }
            results.into_iter().try_for_each(take_in_order)
        })
    }

    fn scan(&self, target: &mut Target) -> Option<Verdict> {
        let (file, metadata) = match target.open() {
            Ok(opened) => opened,
            Err(OpenError::Failed(error))
                if error.kind() == ErrorKind::NotFound && !target.is_named =>
            {
                return None;
            }
            Err(error) => return Some(error.into()),
        };
        let is_memory = !target.regions.is_empty();
        let stamp =
            [metadata.dev(), metadata.ino(), metadata.ctime() as u64, metadata.ctime_nsec() as u64];
        let program = (target.pid.is_some() && !is_memory).then(|| (target.path.clone(), stamp));
        if program.as_ref().is_some_and(|it| lock(&self.clean_programs).contains(it)) {
            return Some(Verdict::Clean);
        }
        let path = path::absolute(&target.path).unwrap_or_else(|_| target.path.clone());
        let job = Job { regions: target.regions.clone(), ..Job::new(&path, self.timeout) };
        let bytes = metadata.len() + job.regions.iter().map(|it| it.size).sum::<u64>();
        let verdict = match self.scanner.scan(&file, job).outcome {
            Outcome::Skipped(skip) => return Some(skip.into()),
            Outcome::Clean => {
                lock(&self.clean_programs).extend(program);
                Verdict::Clean
            }
            Outcome::Found(findings) => {
                // A program with no links was deleted, or quarantined for an earlier process.
                let is_stored = metadata.nlink() > 0 && !is_memory;
                let quarantine = self.quarantine.as_ref().filter(|_| is_stored);
                let id = quarantine.map(|it| it.take(&target.path, &file, &metadata, &findings));
                Verdict::Found(findings, id)
            }
        };
        self.bytes.fetch_add(bytes, Ordering::Relaxed);
        Some(verdict)
    }
}
