//! Keeps up with what is installed: the programs that rules name, on the host and in each
//! container, and the host's packages.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::SystemTime;

use agent_base::clock::SECOND_NS;
use agent_base::descriptor;
use agent_base::shares::{Limits, Pool, Share};
use agent_common::account::Account;
use agent_common::fingerprint;
use agent_event::enrich::{Installed, Originals, PROGRAM_FOLDERS};
use foldhash::HashSet;

use super::packages::Packages;

const PROGRAMS_CHECK_NS: u64 = SECOND_NS;
/// An upgrade changes the database all the time, and reading it takes up to seconds.
const PACKAGES_CHECK_NS: u64 = 60 * SECOND_NS;
const LIMITS: Limits = Limits { share: 1, account: 2, filesystem: 2, total: 8 };
const OF_HOST: Share = Share { account: Account::ROOT, filesystem: u64::MAX };
const MAX_WAITING_CONTAINERS: usize = 256;
/// A folder with more is not one of programs.
const MAX_ENTRIES: usize = 20_000;

type Names = Arc<BTreeSet<String>>;

enum Update {
    Host(Installed),
    Container(u64, Installed),
    Packages(Packages),
}

/// Files whose change calls for reading something again.
#[derive(Default)]
struct Watched {
    paths: Vec<PathBuf>,
    times: Vec<Option<SystemTime>>,
    due_ns: u64,
}

impl Watched {
    fn new(paths: Vec<PathBuf>) -> Self {
        let mut watched = Self { paths, ..Self::default() };
        watched.has_changed(0, 0);
        watched
    }

    fn has_changed(&mut self, now_ns: u64, interval_ns: u64) -> bool {
        if now_ns < self.due_ns {
            return false;
        }
        self.due_ns = now_ns.saturating_add(interval_ns);
        let times = Vec::from_iter(self.paths.iter().map(|it| it.metadata().ok()?.modified().ok()));
        std::mem::replace(&mut self.times, times) != self.times
    }
}

pub struct Inventory {
    root: PathBuf,
    names: Names,
    pub packages: Arc<Packages>,
    folders: Watched,
    databases: Watched,
    /// The containers that are to be read, with a root to read each from.
    wanted: Vec<(u64, Share, Vec<PathBuf>)>,
    in_progress: HashSet<u64>,
    pool: Pool,
    sender: Sender<Update>,
    updates: Receiver<Update>,
}

impl Inventory {
    pub fn new(reads_packages: bool) -> Self {
        // The agent may itself be in a container.
        let root = ["/proc/1/root", "/"].map(PathBuf::from).into_iter().find(|it| it.is_dir());
        let (root, (sender, updates)) = (root.unwrap_or_default(), channel());
        let databases =
            Watched::new(if reads_packages { Packages::databases(&root) } else { Vec::new() });
        Self {
            packages: Arc::new(if reads_packages {
                Packages::read(&root)
            } else {
                Packages::default()
            }),
            root,
            names: Names::default(),
            folders: Watched::default(),
            databases,
            wanted: Vec::new(),
            in_progress: HashSet::default(),
            pool: Pool::new("inventory", LIMITS, || {
                log::warn!("reading the installed programs panicked; report this as a bug")
            }),
            sender,
            updates,
        }
    }

    /// Sets the globs of the programs whose copies are to be known, and reads the host's at once.
    pub fn name_programs(&mut self, names: &BTreeSet<String>, originals: &mut Originals) {
        if *self.names != *names {
            self.names = Arc::new(names.clone());
            self.folders = Watched::new(PROGRAM_FOLDERS.map(|it| self.root.join(&it[1..])).into());
            originals.add_of_host(programs_in(&self.root, names));
            originals.forget_containers();
        }
    }

    /// Notes a container that runs a program of its image. `roots` may each lead to its root.
    pub fn note_container(&mut self, key: u64, share: Share, roots: impl FnOnce() -> Vec<PathBuf>) {
        if !self.names.is_empty()
            && self.in_progress.len() < MAX_WAITING_CONTAINERS
            && self.in_progress.insert(key)
        {
            self.wanted.push((key, share, roots()));
        }
    }

    /// Takes what the threads have read, and has them read what has changed.
    pub fn update(&mut self, now_ns: u64, originals: &mut Originals) {
        for update in self.updates.try_iter() {
            match update {
                Update::Host(programs) => originals.add_of_host(programs),
                Update::Container(key, programs) => {
                    self.in_progress.remove(&key);
                    originals.set_of_container(key, programs);
                }
                Update::Packages(packages) => self.packages = packages.into(),
            }
        }
        for (key, share, roots) in std::mem::take(&mut self.wanted) {
            if originals.knows_container(key) {
                self.in_progress.remove(&key);
                continue;
            }
            self.read(share, move |_, names| {
                let root = roots.iter().find(|it| it.is_dir());
                Update::Container(key, root.map(|it| programs_in(it, names)).unwrap_or_default())
            });
        }
        if self.folders.has_changed(now_ns, PROGRAMS_CHECK_NS) {
            self.read(OF_HOST, |root, names| Update::Host(programs_in(root, names)));
        }
        if self.databases.has_changed(now_ns, PACKAGES_CHECK_NS) {
            self.read(OF_HOST, |root, _| Update::Packages(Packages::read(root)));
        }
    }

    fn read(&self, share: Share, job: impl FnOnce(&Path, &Names) -> Update + Send + 'static) {
        let (root, names, sender) = (self.root.clone(), self.names.clone(), self.sender.clone());
        // The send fails only if the agent is stopping.
        self.pool.run(share, move || drop(sender.send(job(&root, &names))));
    }
}

fn programs_in(root: &Path, names: &BTreeSet<String>) -> Installed {
    let globs = Vec::from_iter(names.iter().filter(|it| it.contains('*')));
    let is_named =
        |name: &str| names.contains(name) || globs.iter().any(|it| fast_glob::glob_match(it, name));
    let mut programs = Vec::new();
    for folder in PROGRAM_FOLDERS {
        // Where `/bin` is a symlink, its programs are those of `/usr/bin`.
        let path = Some(root.join(&folder[1..])).filter(|it| !it.is_symlink());
        for entry in path.iter().flat_map(fs::read_dir).flatten().flatten().take(MAX_ENTRIES) {
            let name = entry.file_name().into_string().unwrap_or_default();
            if is_named(&name)
                && let Some(found) = fingerprint_of(&entry.path(), &name)
            {
                programs.push((found, format!("{folder}/{name}")));
            }
        }
    }
    programs
}

fn fingerprint_of(path: &Path, name: &str) -> Option<u64> {
    // It may be a FIFO or a device, so look before opening.
    let open = |path: &Path, flags| File::options().read(true).custom_flags(flags).open(path).ok();
    let handle = open(path, libc::O_PATH | libc::O_NOFOLLOW)?;
    // A program with many names is each of them by turns, and so is the original of none.
    handle.metadata().ok().filter(|it| it.is_file() && (it.nlink() <= 2 || name == "busybox"))?;
    let mut start = [0; fingerprint::BYTES];
    open(descriptor::path(&handle).as_ref(), libc::O_NONBLOCK)?
        .read_exact_at(&mut start, 0)
        .ok()?;
    let word =
        |offset: usize| start[offset..].first_chunk().map_or(0, |it| u64::from_ne_bytes(*it));
    start.starts_with(b"\x7fELF").then(|| fingerprint::of(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_programs_are_read_and_each_has_its_own_fingerprint() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("usr/bin");
        fs::create_dir_all(&folder).unwrap();
        for (name, of) in [("sh", "sh"), ("python3.11", "cat"), ("other", "ls"), ("multi", "ls")] {
            fs::copy(Path::new("/bin").join(of), folder.join(name)).unwrap();
        }
        ["a", "b"]
            .iter()
            .for_each(|it| fs::hard_link(folder.join("multi"), folder.join(it)).unwrap());
        fs::write(folder.join("script"), "#".repeat(300)).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, folder.join("fifo"), 0o600.into()).unwrap();
        let names = ["sh", "python3.*", "multi", "script", "fifo"].map(String::from).into();
        let mut found = programs_in(root.path(), &names);
        found.sort_by(|a, b| a.1.cmp(&b.1));
        assert_eq!(
            Vec::from_iter(found.iter().map(|it| &*it.1)),
            ["/usr/bin/python3.11", "/usr/bin/sh"]
        );
        assert_ne!(found[0].0, found[1].0);
    }
}
