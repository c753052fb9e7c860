//! The freezes and isolations that are in force.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use agent_base::clock;
use agent_event::response::{Action, Extent, Target};
use agent_event::timestamp::Timestamps;
use agent_sensor::{isolation, syscall};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::cgroup::Cgroup;
use super::{Error, Report, sockets};

const FILE: &str = "responses.json";
const FORMAT_VERSION: u32 = 1;

/// One cgroup of a hold.
#[derive(Debug, Serialize, Deserialize)]
struct Held {
    cgroup: Cgroup,
    /// A later cgroup at the same path is not held.
    id: u64,
    /// If the agent has made it, where its processes came from.
    origin: Option<Cgroup>,
    /// The id of the program that drops its packets.
    filter: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Hold {
    pub target: Target,
    since: String,
    cgroups: Vec<Held>,
    is_frozen: bool,
    /// The ids of the programs on the root cgroup. A socket stays in the cgroup that it was made in,
    /// so these list the ones that the processes had open.
    socket_filters: Vec<u32>,
}

/// A hold, as the kernel has it now.
#[derive(Debug, Serialize, Deserialize)]
pub struct HoldStatus {
    pub target: Target,
    pub frozen: bool,
    pub isolated: bool,
    pub since: String,
    pub processes: usize,
    pub cgroups: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Holds {
    version: u32,
    holds: Vec<Hold>,
    #[serde(skip)]
    file: PathBuf,
}

impl Held {
    fn exists(&self) -> bool {
        self.cgroup.id() == Some(self.id)
    }
}

impl Hold {
    fn existing(&self) -> impl Iterator<Item = &Held> {
        self.cgroups.iter().filter(|it| it.exists())
    }

    pub fn cgroups(&self) -> impl Iterator<Item = &Cgroup> {
        self.existing().map(|it| &it.cgroup)
    }

    pub fn pids(&self) -> Vec<u32> {
        self.cgroups().flat_map(Cgroup::pids).collect()
    }

    fn is_isolated(&self) -> bool {
        !self.socket_filters.is_empty() || self.cgroups.iter().any(|it| it.filter.is_some())
    }

    /// Whether `lifting` has something to end.
    fn awaits(&self, lifting: Action) -> bool {
        if lifting == Action::Thaw { self.is_frozen } else { self.is_isolated() }
    }

    /// Adds a cgroup, and freezes it. Returns whether it was running until now.
    pub fn seize(&mut self, cgroup: Cgroup, origin: Option<Cgroup>) -> Result<bool, Error> {
        let was_running = !cgroup.is_told_to_freeze();
        cgroup.set_frozen(true)?;
        if self.cgroups().all(|it| *it != cgroup) {
            self.cgroups.push(Held { id: cgroup.id().unwrap_or(0), cgroup, origin, filter: None });
        }
        Ok(was_running)
    }

    /// Leaves the seized cgroups frozen.
    pub fn freeze(&mut self) {
        self.is_frozen = true;
    }

    pub fn is_frozen(&self) -> bool {
        self.is_frozen
    }

    /// The cgroups must be frozen meanwhile. Their filters come last, since the status goes by those.
    pub fn isolate(&mut self) -> Result<(), Error> {
        let mut cookies = Vec::new();
        for pid in self.pids() {
            cookies.extend(sockets::cookies_of(pid).map_err(|error| Error::Process(pid, error))?);
        }
        if !cookies.is_empty() {
            let root = Cgroup::root()?.open()?;
            self.socket_filters
                .push(isolation::drop_listed(root.as_fd(), &cookies).map_err(Error::Filter)?);
        }
        for held in self.cgroups.iter_mut().filter(|it| it.exists() && it.filter.is_none()) {
            held.filter =
                Some(isolation::drop_all(held.cgroup.open()?.as_fd()).map_err(Error::Filter)?);
        }
        Ok(())
    }

    fn release(&mut self) -> Result<(), Error> {
        for held in &mut self.cgroups {
            if let Some(id) = held.filter.filter(|_| held.exists()) {
                isolation::lift(held.cgroup.open()?.as_fd(), id).map_err(Error::Filter)?;
            }
            held.filter = None;
        }
        while let Some(&id) = self.socket_filters.last() {
            isolation::lift(Cgroup::root()?.open()?.as_fd(), id).map_err(Error::Filter)?;
            self.socket_filters.pop();
        }
        Ok(())
    }

    fn lift(&mut self, action: Action) -> Result<(), Error> {
        if action == Action::Release {
            return self.release();
        }
        self.cgroups().try_for_each(|it| it.set_frozen(false))?;
        self.is_frozen = false;
        Ok(())
    }

    /// Puts its processes back, and removes the cgroups that were made for it.
    fn dissolve(&self) {
        for Held { cgroup, origin, .. } in self.existing() {
            origin.iter().for_each(|origin| cgroup.dissolve(origin));
        }
    }

    fn status(&self) -> HoldStatus {
        let mut filters = self.existing().map(|it| it.filter);
        HoldStatus {
            target: self.target.clone(),
            frozen: self.is_frozen && self.cgroups().all(|it| it.says("frozen 1")),
            isolated: filters.all(|id| id.is_some_and(syscall::is_loaded)),
            since: self.since.clone(),
            processes: self.pids().len(),
            cgroups: self.cgroups().map(Cgroup::path).collect(),
        }
    }
}

impl Holds {
    pub fn load(state_dir: &Path) -> Result<Self, Error> {
        let file = state_dir.join(FILE);
        let read = fs::read(&file).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        match read {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Ok(Self { file, ..Self::default() })
            }
            Err(source) => Err(Error::File { doing: "read", path: file, source }),
            Ok(holds) => Ok(Self { file, ..holds }),
        }
    }

    /// Ends the holds that are no longer in force or have no process left, and stores the rest.
    pub fn settle(&mut self) -> Result<(), Error> {
        for hold in &mut self.holds {
            if hold.cgroups().all(|it| it.says("populated 0"))
                && hold.cgroups.iter().all(|it| it.origin.is_some() || !it.exists())
            {
                hold.lift(Action::Release)?;
                hold.lift(Action::Thaw)?;
            }
        }
        self.holds
            .extract_if(.., |it| !it.is_frozen && !it.is_isolated())
            .for_each(|it| it.dissolve());
        self.version = FORMAT_VERSION;
        let write = || {
            let mut new = NamedTempFile::new_in(self.file.parent().unwrap_or(&self.file))?;
            new.write_all(serde_json::json!(self).to_string().as_bytes())?;
            Ok(new.persist(&self.file).map(drop)?)
        };
        write().map_err(|source| Error::File { doing: "write", path: self.file.clone(), source })
    }

    /// The target's hold, which is new if it has none.
    pub fn entry(&mut self, target: &Target) -> &mut Hold {
        let index = self.holds.iter().position(|it| it.target == *target).unwrap_or_else(|| {
            self.holds.push(Hold {
                target: target.clone(),
                since: String::from_utf8_lossy(&Timestamps::default().format(clock::wall_ns()))
                    .into(),
                cgroups: Vec::new(),
                is_frozen: false,
                socket_filters: Vec::new(),
            });
            self.holds.len() - 1
        });
        &mut self.holds[index]
    }

    /// Thaws or releases the target, or without one all that is held. A container's id may be cut short.
    pub fn lift(
        &mut self,
        action: Action,
        target: Option<&Target>,
        dry_run: bool,
    ) -> Result<Vec<Report>, Error> {
        let is_named = |hold: &Hold, Target { extent, id }: &Target| {
            let is_start = *extent == Extent::Container && hold.target.id.starts_with(id);
            hold.target.extent == *extent && (hold.target.id == *id || is_start)
        };
        let chosen = self
            .holds
            .iter_mut()
            .filter(|it| it.awaits(action) && target.is_none_or(|target| is_named(it, target)));
        let chosen = Vec::from_iter(chosen);
        match (target.cloned(), chosen.len()) {
            (Some(target), 0) => {
                return Err(Error::NotHeld(
                    target,
                    if action == Action::Thaw { "frozen" } else { "isolated" },
                ));
            }
            (Some(target), 2..) => return Err(Error::Ambiguous(target)),
            _ => {}
        }
        let lift = |hold: &mut Hold| {
            let report = Report::of_pids(action, &hold.target, dry_run, &hold.pids());
            if dry_run { Ok(report) } else { hold.lift(action).map(|()| report) }
        };
        let reports: Result<Vec<_>, _> = chosen.into_iter().map(lift).collect();
        if !dry_run && reports.as_ref().map_or(true, |it| !it.is_empty()) {
            self.settle()?;
        }
        reports
    }

    pub fn status(&self) -> Vec<HoldStatus> {
        self.holds.iter().filter(|it| it.existing().next().is_some()).map(Hold::status).collect()
    }
}
