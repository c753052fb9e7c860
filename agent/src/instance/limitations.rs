//! Finds each missing capability, namespace and mount that the agent can run without, and says what
//! it then can't do.

use agent_base::Problem;
use agent_event::Digests;
use agent_sensor::host::has_any;
use rustix::thread::CapabilitySet;

use super::Instance;
use crate::config::Config;
use crate::scope::Scope;

const HOST_PIDS: &str = "set hostPID: true, or Docker's --pid=host";

pub fn find(config: &Config, instance: &Instance) -> Vec<Problem> {
    let own_exec = instance.stream.pipeline.selection.own_exec.as_ref();
    let is_contained = own_exec.is_some_and(|it| it.actor.container().is_some());
    let (hashes, kills) = (config.digests != Digests::None, !config.rules.kill.is_empty());
    let (sees_all, is_sidecar) = (instance.sees_all_processes, config.scope == Scope::Pod);
    let mut problems = Vec::new();
    let mut check = |is_missing: bool, cause: &str, fix: &str| {
        // A command is the agent's child, with its user and its namespaces.
        if is_missing && !instance.follows_command {
            problems.push(Problem { cause: cause.into(), fix: fix.into() });
        }
    };
    check(
        !sees_all && !is_sidecar,
        "the agent is outside the host's pid namespace, so it can't name older processes, hash programs or kill",
        HOST_PIDS,
    );
    check(
        !sees_all && is_sidecar && hashes,
        "the agent is outside the host's pid namespace, so events have no digests",
        &format!("pass --hash none, or {HOST_PIDS}"),
    );
    check(
        sees_all && hashes && !has_any(CapabilitySet::SYS_PTRACE),
        "without CAP_SYS_PTRACE, the programs of other users and of containers get no digests",
        "add that capability, or pass --hash none",
    );
    check(
        sees_all
            && hashes
            && !has_any(CapabilitySet::DAC_READ_SEARCH | CapabilitySet::DAC_OVERRIDE),
        "without CAP_DAC_READ_SEARCH, the programs of other users get no digests",
        "add that capability, or pass --hash none",
    );
    check(
        kills && !has_any(CapabilitySet::KILL),
        "without CAP_KILL, --kill can't end the processes of other users",
        "add that capability",
    );
    check(
        is_contained && !config.containers.roots.iter().any(|root| root.path.is_dir()),
        "no container runtime's folder is mounted, so events have no container names or images",
        "mount containerd's /run/containerd/io.containerd.runtime.v2.task or Docker's /var/lib/docker/containers, or name another with --runtime-root",
    );
    problems.extend(instance.skippable_hooks());
    problems.extend(instance.uncounted_hooks());
    problems
}
