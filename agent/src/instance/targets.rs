//! Finds what a response's target stands for, and refuses what must be spared.

use std::rc::Rc;

use agent_common::records::ProcessKey;
use agent_event::response::{Extent, Target};
use agent_event::workload::Key;
use agent_event::{Actor, Container, Process};

use super::Instance;
use crate::containers::Peek;
use crate::gate::watchdog;
use crate::respond::Error;
use crate::respond::cgroup::Cgroup;
use crate::respond::killer::is_kernel_thread;
use crate::scope::{Scope, is_within};

pub enum Members {
    Processes(Vec<Rc<Process>>),
    Cgroups(Vec<Cgroup>),
}

/// The actor's own process, session, container or cgroup.
pub fn target_of(actor: &Actor, extent: Extent) -> Result<Target, Error> {
    let id = match extent {
        _ if actor.has_no_process() => None,
        Extent::Process => Some(actor.process.key.pid.to_string()),
        Extent::Session => actor.process.login.as_ref().map(|it| it.id.clone()),
        Extent::Container => actor.container().map(|it| it.id.clone()),
        Extent::Cgroup => {
            actor.cgroup.as_ref().map(|it| String::from_utf8_lossy(&it.path.bytes).into())
        }
    };
    Ok(Target { extent, id: id.ok_or(Error::NoExtent(extent.name()))? })
}

impl Instance {
    /// Gives a cgroup's path and a container's id the form that events have.
    pub(super) fn normalise(&self, Target { extent, id }: Target) -> Result<Target, Error> {
        let found = match extent {
            Extent::Process => None,
            Extent::Session => Some(id.to_ascii_lowercase()),
            Extent::Cgroup => Cgroup::at(&id)?.map(|it| it.path()),
            Extent::Container => {
                let all = Vec::from_iter(Cgroup::root()?.containers().into_iter().map(|it| it.0));
                // A whole id first, so that no container can take another's id for its name.
                let tests: [&dyn Fn(&Container) -> bool; 3] = [
                    &|it| it.id == id,
                    &|it| {
                        !it.is_named
                            && it.id.starts_with(&id.to_ascii_lowercase())
                            && !id.is_empty()
                    },
                    &|it| self.name_of(it).is_some_and(|name| name == id),
                ];
                let matching = |test: &dyn Fn(&Container) -> bool| {
                    Vec::from_iter(all.iter().filter(|it| test(it)))
                };
                match tests.into_iter().map(matching).find(|it| !it.is_empty()).as_deref() {
                    Some([first, rest @ ..]) if rest.iter().all(|it| it.id == first.id) => {
                        Some(first.id.clone())
                    }
                    Some(_) => return Err(Error::Ambiguous(Target { extent, id: id.clone() })),
                    None => None,
                }
            }
        };
        Ok(Target { extent, id: found.unwrap_or(id) })
    }

    fn name_of(&self, container: &Container) -> Option<String> {
        match self
            .containers
            .peek(&Key::Id(container.id.clone()), agent_base::clock::monotonic_ns())
        {
            Peek::Known(workload) => workload.name.clone(),
            Peek::Pending | Peek::Unknown => None,
        }
    }

    /// `process` is the very one that a rule means, whose pid may be another's by now.
    pub(super) fn members_of(
        &self,
        target: &Target,
        process: Option<ProcessKey>,
    ) -> Result<Members, Error> {
        let table = &self.stream.pipeline.enricher.table;
        let running = || table.line_of(target.id.parse().ok()?).first().map(|it| it.key);
        let members = match target.extent {
            Extent::Process => Members::Processes(
                process.or_else(running).map(|it| table.family(it)).unwrap_or_default(),
            ),
            Extent::Session => Members::Processes(table.session(&target.id)),
            Extent::Cgroup => Members::Cgroups(Vec::from_iter(Cgroup::at(&target.id)?)),
            Extent::Container => {
                let all = Cgroup::root()?.containers().into_iter();
                Members::Cgroups(all.filter(|it| it.0.id == target.id).map(|it| it.1).collect())
            }
        };
        let is_watched = |cgroup: &Cgroup| match &self.scope {
            Scope::Cgroup(scope) => is_within(&cgroup.path(), scope),
            Scope::Host | Scope::Pod => true,
        };
        let is_found = match &members {
            Members::Processes(all) => !all.is_empty(),
            Members::Cgroups(all) => !all.is_empty() && all.iter().all(is_watched),
        };
        if is_found { Ok(members) } else { Err(Error::NotFound(target.clone())) }
    }

    /// Refuses a target that takes in init, the kernel's threads, the agent, or the caller's session.
    pub(super) fn spare(
        &self,
        target: &Target,
        members: &Members,
        caller: Option<&Actor>,
    ) -> Result<(), Error> {
        const INIT: &str = "process 1 or the kernel's threads";
        const AGENT: &str = "the agent";
        const CALLER: &str = "your own session";
        let (table, own_pid) =
            (&self.stream.pipeline.enricher.table, self.stream.pipeline.selection.own_pid);
        // The caller's connection was accepted by an ancestor, and belongs to that one's cgroup.
        let callers =
            caller.iter().flat_map(|it| [&it.process].into_iter().chain(it.ancestors.iter()));
        let callers = Vec::from_iter(callers.filter(|it| table.has(it.key)));
        let protected = match members {
            Members::Processes(all) => {
                let is_watchdog = |it: &Process| {
                    let subcommand = it.program.as_ref().and_then(|it| it.args.iter().nth(1));
                    subcommand == Some(watchdog::SUBCOMMAND.as_bytes())
                        && table.line_of(it.key.pid).get(1).is_some_and(|it| it.key.pid == own_pid)
                };
                let has = |test: &dyn Fn(&Process) -> bool| all.iter().any(|it| test(it));
                [
                    (INIT, has(&|it| self.killer.pid_of(it) == Some(1) || is_kernel_thread(it))),
                    (AGENT, has(&|it| it.key.pid == own_pid || is_watchdog(it))),
                    (CALLER, has(&|it| callers.iter().any(|caller| caller.key.pid == it.key.pid))),
                ]
            }
            Members::Cgroups(all) => {
                let has = |pid| {
                    Cgroup::of(pid)
                        .ok()
                        .flatten()
                        .is_some_and(|own| all.iter().any(|it| it.contains(&own)))
                };
                [
                    (INIT, has(1) || all.iter().any(|it| it.path() == "/")),
                    (AGENT, has(std::process::id())),
                    (CALLER, callers.iter().filter_map(|it| self.killer.pid_of(it)).any(has)),
                ]
            }
        };
        protected
            .into_iter()
            .find(|it| it.1)
            .map_or(Ok(()), |(what, _)| Err(Error::Protected(target.clone(), what)))
    }
}
