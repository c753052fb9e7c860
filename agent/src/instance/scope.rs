//! Tells the kernel which cgroup a scope is, finding the agent's own pod if need be.

use std::path::Path;

use agent_base::messages::reason;
use agent_common::records::ProcessKey;
use agent_common::scope::Subtree;

use super::{Error, Instance, read_snapshot, self_test};
use crate::scope::{Scope, is_within, pod_of};

const CGROUPS: &str = "/sys/fs/cgroup";

impl Instance {
    /// The path from the root of the host's hierarchy, which came with the canary's exec. In a
    /// container, `/proc/self/cgroup` says only `/`.
    fn own_cgroup(&self) -> Option<String> {
        let cgroup = self.stream.pipeline.selection.own_exec.as_ref()?.actor.cgroup.as_ref()?;
        Some(String::from_utf8_lossy(&cgroup.path.bytes).into())
    }

    /// Until this is called, the hooks report no process. `own` is the key of the agent's process.
    pub(super) fn narrow_to(&mut self, scope: Scope, own: ProcessKey) -> Result<(), Error> {
        let with_agent =
            |subtree| Subtree { agent_pid: own.pid, agent_start_ns: own.start_ns, ..subtree };
        self.sensor.set_scope(with_agent(Subtree::default()))?;
        self.stream.pipeline.selection.canary_events = Some(Vec::new());
        let ran = self_test::run(&self.state_dir, &[]).and_then(|triggered| {
            match self.sensor.replace_dead(&triggered.hooks, &mut || {}) {
                Ok(true) => self_test::run(&self.state_dir, &[]),
                // What is still amiss shows below.
                _ => Ok(triggered),
            }
        });
        self.stream.catch_up();
        self.stream.pipeline.selection.canary_events = None;
        ran.map_err(|error| Error::Unplaced(reason(&error).to_string()))?;
        let own_cgroup = self.own_cgroup();
        let own_cgroup = own_cgroup.ok_or(Error::Unplaced("its exec wasn't seen".into()))?;

        let path = match &scope {
            Scope::Cgroup(path) => path,
            _ => pod_of(&own_cgroup).ok_or_else(|| Error::NoPod(own_cgroup.clone()))?,
        };
        let subtree = Subtree::of(path.as_bytes());
        if is_within(&own_cgroup, path) {
            // The self-test then proves the filter too.
            self.sensor.set_scope(subtree)?;
        } else {
            self.sensor.set_scope(with_agent(subtree))?;
            // In a cgroup namespace, the mount shows too little to tell.
            let is_shown = |cgroup: &str| Path::new(&format!("{CGROUPS}{cgroup}")).is_dir();
            let is_unified = Path::new(CGROUPS).join("cgroup.procs").exists();
            if is_unified && is_shown(&own_cgroup) && !is_shown(path) {
                log::warn!(
                    "there is no cgroup {path}, so nothing is watched until it is made; check --scope"
                );
            }
        }
        log::debug!("the scope is the cgroup {path}");
        self.stream.pipeline.enricher.merge(read_snapshot(self.sensor.snapshot()?)?, None);
        self.scope = scope;
        Ok(())
    }
}
