//! Has open files scanned in a sandbox. Nothing here reads their content, or logs.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use agent_base::diagnostics::Diagnostic;
use agent_base::locks::lock;
use agent_base::passwd;

use crate::counts::SignatureCounts;
use crate::job::{Job, Outcome, Scan, Skip};
use crate::loader::Options;
use crate::sandbox::Sandbox;

/// The least time between two tries to replace a sandbox that has died.
const RESTART_INTERVAL: Duration = Duration::from_secs(10);

/// The result of [`load`].
pub struct Loaded<T = Scanner> {
    /// `None` if a diagnostic is an error, since an incomplete database would call malware clean.
    pub scanner: Option<T>,
    /// What was loaded.
    pub counts: SignatureCounts,
    /// The errors and the warnings, by file and line.
    pub diagnostics: Vec<Diagnostic>,
}

/// Loads the signatures, in a child process that runs this binary's [`crate::sandbox::SUBCOMMAND`].
/// `before_reading` gets each folder and file first, so that the caller can watch it for changes.
pub fn load(options: &Options, before_reading: &mut dyn FnMut(&Path)) -> Loaded {
    let Loaded { scanner, counts, diagnostics } = Sandbox::start(options, before_reading);
    let users = String::from_utf8_lossy(&fs::read(passwd::PATH).unwrap_or_default()).into_owned();
    let scanner = scanner.map(|sandbox| Scanner {
        options: options.clone(),
        users: passwd::entries(&users).map(|(uid, name)| (uid, name.into())).collect(),
        sandbox: Mutex::new(sandbox.into()),
        failure: Mutex::default(),
        last_restart: Mutex::default(),
    });
    Loaded { scanner, counts, diagnostics }
}

/// Loaded signatures. Any number of threads can scan with them, and each gets a worker.
pub struct Scanner {
    options: Options,
    users: HashMap<u32, String>,
    sandbox: Mutex<Arc<Sandbox>>,
    failure: Mutex<Option<String>>,
    /// It is held during a restart, so that other scans wait for that.
    last_restart: Mutex<Option<Instant>>,
}

impl Scanner {
    /// Scans the file, and may move its offset. The timeout can't end a read that a filesystem
    /// stalls.
    pub fn scan(&self, file: &File, job: Job) -> Scan {
        let run = |job: &Job| {
            let sandbox = lock(&self.sandbox).clone();
            let scan = sandbox.run(file, job).or_else(|_| self.replace(&sandbox)?.run(file, job));
            *lock(&self.failure) = scan.as_ref().err().cloned();
            scan.unwrap_or_else(|why| Skip::NoWorker(why).into())
        };
        let name_of = |uid| self.users.get(&uid).cloned().unwrap_or_else(|| format!("{uid}"));
        scan_by(run, file, job, self.options.max_size, name_of).unwrap_or_else(Scan::from)
    }

    /// Why the last scan got no worker.
    pub fn failure(&self) -> Option<String> {
        lock(&self.failure).clone()
    }

    /// The sandbox to try again with. The signatures die with one, so they are read again.
    fn replace(&self, failed: &Arc<Sandbox>) -> Result<Arc<Sandbox>, String> {
        let mut last_restart = lock(&self.last_restart);
        let current = lock(&self.sandbox).clone();
        if !Arc::ptr_eq(&current, failed) || failed.is_running() {
            return Ok(current);
        }
        if let Some(why) = self.failure()
            && last_restart.is_some_and(|at| at.elapsed() < RESTART_INTERVAL)
        {
            return Err(why);
        }
        let Loaded { scanner, diagnostics, .. } = Sandbox::start(&self.options, &mut |_| {});
        *last_restart = Some(Instant::now());
        let errors = diagnostics.iter().filter(|it| it.is_error);
        let new = Arc::new(
            scanner.ok_or_else(|| errors.take(1).map(|it| it.to_string()).collect::<String>())?,
        );
        *lock(&self.sandbox) = new.clone();
        Ok(new)
    }
}

/// Does around `run` what a worker may not: FUSE lets only the agent's user see a file's metadata.
pub(crate) fn scan_by(
    run: impl FnOnce(&Job) -> Scan,
    file: &File,
    mut job: Job,
    max_size: Option<u64>,
    name_of: impl FnOnce(u32) -> String,
) -> Result<Scan, Skip> {
    let before = file.metadata()?;
    let size = before.len();
    match max_size {
        _ if !before.is_file() => return Err(Skip::NotRegular),
        Some(limit) if size > limit => return Err(Skip::TooLarge { size, limit }),
        _ if size > job.max_bytes => return Err(Skip::Outgrown(size)),
        _ => (job.size, job.owner) = (size, name_of(before.uid())),
    }
    let scan = run(&job);
    // An archive that is being written looks damaged.
    let is_final = matches!(scan.outcome, Outcome::Clean | Outcome::Skipped(Skip::Partial(_)));
    if is_final && job.regions.is_empty() && !is_unchanged(&before, &file.metadata()?) {
        return Err(Skip::Changed);
    }
    Ok(scan)
}

pub(super) fn is_unchanged(before: &Metadata, after: &Metadata) -> bool {
    let stamp =
        |it: &Metadata| (it.len(), it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec());
    stamp(before) == stamp(after)
}
