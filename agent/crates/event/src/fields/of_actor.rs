//! Fields that say who acted. Every event of a process has them, and their rendering is cached.

use agent_common::provenance::{REASONS, UNPRIVILEGED};
use agent_common::records::{Terminal, UNSET_ID};
use zerocopy::IntoBytes;

use crate::bytes::until_nul;
use crate::event::FORMAT_VERSION;
use crate::login::Login;
use crate::process::{Actor, Process, Program};
use crate::render::field::Getter::{
    Ancestors, Args, Bytes, CommandLine, Flag, Id, Ip, Made, MadeList, NullObject, Number,
    OptionalPath, Path, Time, Word,
};
use crate::render::field::{Field, field};
use crate::workload::{Workload, split_image};

const ECS_VERSION: &str = "8.17.0";

fn known(number: u32) -> Option<i64> {
    (number != 0).then_some(number.into())
}

fn if_set(id: u32) -> Option<u32> {
    (id != UNSET_ID).then_some(id)
}

fn program(actor: &Actor) -> Option<&Program> {
    actor.process.program.as_deref()
}

fn parent_program(actor: &Actor) -> Option<&Program> {
    actor.parent()?.program.as_deref()
}

fn untrusted_reasons(process: &Process) -> Vec<String> {
    let bits = process.provenance() & !UNPRIVILEGED;
    if bits == 0 {
        return Vec::new();
    }
    REASONS.iter().filter(|(bit, _)| bits & bit != 0).map(|&(_, reason)| reason.into()).collect()
}

fn is_unprivileged(process: &Process) -> bool {
    process.provenance() & UNPRIVILEGED != 0
}

fn filled(text: &str) -> Option<&[u8]> {
    (!text.is_empty()).then_some(text.as_bytes())
}

/// Whether its container's name, image and pod are all unknown. The runtime's OCI hook may have
/// reported only the id.
fn has_unknown_metadata(actor: &Actor) -> bool {
    let is_blank = |it: &Workload| it.name.is_none() && it.image.is_none() && it.pod.is_none();
    actor.container().is_some_and(|it| !it.is_named) && actor.workload().is_none_or(is_blank)
}

fn container_name(actor: &Actor) -> Option<&[u8]> {
    let named = actor.container().filter(|it| it.is_named).map(|it| &it.id);
    filled(named.or_else(|| actor.workload()?.name.as_ref())?)
}

fn labels(actor: &Actor) -> Vec<String> {
    let labels = actor.pod().and_then(|pod| pod.labels.as_ref()).into_iter().flatten();
    labels.map(|(key, value)| format!("{key}:{value}")).collect()
}

fn image(actor: &Actor) -> Option<(&str, Option<&str>)> {
    Some(split_image(actor.workload()?.image.as_ref()?))
}

fn login(actor: &Actor) -> Option<&Login> {
    actor.process.login.as_deref()
}

fn terminal(actor: &Actor) -> Option<&Terminal> {
    Some(&actor.context.terminal).filter(|terminal| terminal.major != 0)
}

/// The fields that say who acted.
#[rustfmt::skip]
pub static ACTOR_FIELDS: &[Field<Actor>] = &[
    field("process.entity_id", Word(|a| Some(&a.process.entity_id)), "Boot id, pid, start time and exec count. Never reused; each exec gives a new one."),
    field("process.pid", Number(|a| Some(a.process.key.pid.into())), "In the host's pid namespace."),
    field("process.vpid", Number(|a| known(a.process.vpid)), "In the process's own pid namespace."),
    field("process.start", Time(|a| a.process.started_ns), "When it was forked."),
    field("process.group_leader.pid", Number(|a| known(a.context.process_group)), "The process group."),
    field("process.session_leader.pid", Number(|a| known(a.context.session_leader)), "The session."),
    field("process.name", Bytes(|a| Some(&program(a)?.name)), "The executable's file name."),
    field("process.executable", Path(|a| a.process.executable_path()), "The resolved path of what runs. For a script, its interpreter. Null if the process's mount namespace shows that file nowhere."),
    field("process.script", OptionalPath(|a| program(a)?.script.as_ref()), "The resolved path of the file that was handed to an interpreter."),
    field("process.copy_of", OptionalPath(|a| program(a)?.copy_of.as_deref()), "The installed program that the executable is [a copy of](events.md#copies)."),
    field("process.untrusted", MadeList(|a| untrusted_reasons(&a.process)), "Why its path [meets no exception](rules.md#which-programs-an-exception-trusts): `user_namespace`, `writable`, `detached`, `preload`, `traced` or `script`."),
    field("process.unprivileged", Flag(|a| is_unprivileged(&a.process)), "The program didn't start as root, of the host or of a container that root has made."),
    field("process.invoked_as", OptionalPath(|a| program(a)?.invoked_as.as_ref()), "The name that was passed to exec."),
    field("process.args", Args(|a| Some(&program(a)?.args)), "With argv[0]."),
    field("process.command_line", CommandLine(|a| Some(&program(a)?.args)), "The same, joined by spaces."),
    field("process.args_count", Number(|a| Some(program(a)?.args.count.into())), "The real number, even if `args` is cut."),
    field("process.args_bytes", Number(|a| program(a).filter(|p| p.args.text.truncated).map(|p| p.args.bytes.into())), "The real length with terminators, if `args` is cut."),
    field("process.working_directory", Path(|a| a.directory.as_deref()), "At the time of the event."),
    field("process.cache_miss", Flag(Actor::has_cache_miss), "The program, directory or cgroup is unknown, because an earlier record was lost."),
    field("process.tty.name", Bytes(|a| Some(until_nul(terminal(a)?.name.as_bytes()))), "The controlling terminal, as in `pts0`."),
    field("process.tty.char_device.major", Number(|a| Some(terminal(a)?.major.into())), "Its major number."),
    field("process.tty.char_device.minor", Number(|a| Some(terminal(a)?.minor.into())), "Its minor number."),
    field("process.namespaces.mnt", Number(|a| known(a.context.namespaces.mount)), "The inode number, as in `/proc/PID/ns/mnt`."),
    field("process.namespaces.pid", Number(|a| known(a.process.pid_namespace)), "Likewise."),
    field("process.namespaces.net", Number(|a| known(a.context.namespaces.net)), "Likewise."),
    field("process.namespaces.uts", Number(|a| known(a.context.namespaces.uts)), "Likewise."),
    field("process.namespaces.ipc", Number(|a| known(a.context.namespaces.ipc)), "Likewise."),
    field("process.namespaces.cgroup", Number(|a| known(a.context.namespaces.cgroup)), "Likewise."),
    field("process.namespaces.user", Number(|a| known(a.context.namespaces.user)), "Likewise."),
    field("process.cap_effective", Made(|a| Some(a.context.capabilities).filter(|&it| it != 0).map(|it| format!("{it:x}"))), "The thread's effective capabilities in its user namespace, in hexadecimal, as `capsh --decode` takes them. Rules have their names in `process.capabilities`."),
    field("process.uts_name", Bytes(|a| Some(&a.cgroup.as_ref()?.uts_name)), "The host name that the process sees."),
    field("process.cgroup.path", Path(|a| Some(&a.cgroup.as_ref()?.path)), "From the host's root. With cgroup v1, in the `pids` hierarchy."),
    field("process.parent", NullObject(|a| a.parent().is_none()), "The process that forked it, as it was then. Null if unknown."),
    field("process.parent.entity_id", Word(|a| Some(&a.parent()?.entity_id)), "As for the process."),
    field("process.parent.pid", Number(|a| Some(a.parent()?.key.pid.into())), "Likewise."),
    field("process.parent.name", Bytes(|a| Some(&parent_program(a)?.name)), "Likewise."),
    field("process.parent.executable", OptionalPath(|a| a.parent()?.executable_path()), "Likewise."),
    field("process.parent.script", OptionalPath(|a| parent_program(a)?.script.as_ref()), "Likewise."),
    field("process.parent.copy_of", OptionalPath(|a| parent_program(a)?.copy_of.as_deref()), "Likewise."),
    field("process.parent.untrusted", MadeList(|a| a.parent().map(untrusted_reasons).unwrap_or_default()), "Likewise."),
    field("process.parent.unprivileged", Flag(|a| a.parent().is_some_and(is_unprivileged)), "Likewise."),
    field("process.parent.invoked_as", OptionalPath(|a| parent_program(a).and_then(|p| p.invoked_as.as_ref().filter(|&name| Some(name) != p.executable.as_ref()))), "Likewise, if it differs from the executable."),
    field("process.parent.args", Args(|a| Some(&parent_program(a)?.args)), "Likewise."),
    field("process.parent.command_line", CommandLine(|a| Some(&parent_program(a)?.args)), "Likewise."),
    field("process.parent.user.id", Id(|a| a.parent().and(a.process.parent_uid)), "Its real uid, as the host sees it."),
    field("process.parent.user.name", Bytes(|a| Some(a.parent().and(a.parent_user.as_ref())?.as_bytes())), "As for `user.name`."),
    field("process.ancestors", Ancestors(|a| &a.ancestors), "The parent first, then up to 15 more, living or not."),
    field("user.id", Id(|a| Some(a.context.uid)), "The real uid, as the host sees it."),
    field("user.name", Bytes(|a| Some(a.user.as_ref()?.as_bytes())), "From the `/etc/passwd` that the agent sees. In a container, only `root` is named."),
    field("user.effective.id", Id(|a| Some(a.context.euid)), "The effective uid."),
    field("user.effective.name", Bytes(|a| Some(a.effective_user.as_ref()?.as_bytes())), "Its name."),
    field("user.effective.group.id", Id(|a| Some(a.context.egid)), "The effective gid."),
    field("user.audit.id", Id(|a| if_set(a.context.login_uid)), "The login uid, which `sudo` and `su` leave as it is."),
    field("user.audit.name", Bytes(|a| Some(a.login_user.as_ref()?.as_bytes())), "Its name."),
    field("user.audit.session", Id(|a| if_set(a.context.session_id)), "The audit session."),
    field("group.id", Id(|a| Some(a.context.gid)), "The real gid."),
    field("login.id", Word(|a| Some(&login(a)?.id)), "The [login](events.md#logins) that the process descends from, as `agent respond --session` takes it."),
    field("login.user.id", Id(|a| login(a)?.uid), "Who logged in."),
    field("login.user.name", Bytes(|a| Some(login(a)?.user.as_ref()?.as_bytes())), "As for `user.name`."),
    field("login.source.ip", Ip(|a| Some(login(a)?.source?.ip())), "The SSH client's address."),
    field("login.source.port", Number(|a| Some(login(a)?.source?.port().into())), "Its port."),
    field("login.tty", Bytes(|a| Some(&login(a)?.tty[..]).filter(|it| !it.is_empty())), "The session's terminal, as in `pts0`."),
    field("container.id", Bytes(|a| filled(&a.container()?.id)), "The innermost 64-digit id in the cgroup's path, or the name of a container that is kept there. A label, not proof: a user with a delegated cgroup can imitate one."),
    field("container.runtime", Word(|a| a.container()?.runtime), "`docker`, `podman`, `containerd`, `cri-o`, `lxc`, `libvirt-lxc` or `systemd-nspawn`, where the path tells."),
    field("container.name", Bytes(container_name), "From the runtime. In a pod, the name in its spec."),
    field("container.image.name", Bytes(|a| filled(image(a)?.0)), "As the runtime recorded it, without its tag and digest."),
    field("container.image.tag", MadeList(|a| Vec::from_iter(image(a).and_then(|it| Some(it.1?.into())))), "That tag."),
    field("container.image.hash.all", MadeList(|a| Vec::from_iter(a.workload().and_then(|it| it.image_digest.clone()))), "The [image's digest](containers.md#image-digests), as in `sha256:...`."),
    field("container.security_context.privileged", Flag(Actor::is_privileged), "The process may gain every capability over the host, as with `--privileged`."),
    field("container.host_namespaces", MadeList(|a| a.host_namespaces().map(String::from).collect()), "Those that the process shares with the host: `pid`, `net`, `ipc`, `uts` and `mnt`."),
    field("container.is_exec", Flag(|a| a.process.is_container_exec && a.container().is_some()), "The process, or an ancestor, was started in the running container, as by `docker exec`, `kubectl exec` or an exec probe."),
    field("container.sandbox", Flag(|a| a.workload().is_some_and(|it| it.is_sandbox)), "It is a pod's pause container."),
    field("container.metadata_unknown", Flag(has_unknown_metadata), "No runtime has told of this id, so its name, image and pod are unknown."),
    field("orchestrator.type", Word(|a| a.pod().map(|_| "kubernetes")), "`kubernetes`, for a container in a pod."),
    field("orchestrator.namespace", Bytes(|a| filled(&a.pod()?.namespace)), "The pod's namespace."),
    field("orchestrator.resource.type", Word(|a| a.pod().map(|_| "pod")), "`pod`."),
    field("orchestrator.resource.name", Bytes(|a| filled(&a.pod()?.name)), "Its name."),
    field("orchestrator.resource.id", Bytes(|a| filled(&a.pod()?.uid)), "Its uid."),
    field("orchestrator.resource.label", MadeList(labels), "Its labels as `key:value`, with `--kubernetes` or while a policy selects by labels."),
    field("orchestrator.resource.parent.type", Bytes(|a| filled(&a.pod()?.owner.as_ref()?.kind)), "With `--kubernetes`, what manages the pod, as in `deployment`, `statefulset` or `job`."),
    field("orchestrator.resource.parent.name", Bytes(|a| filled(&a.pod()?.owner.as_ref()?.name)), "The name of that."),
    field("host.name", Bytes(|a| Some(a.host.name.as_bytes())), "The host name when the agent started."),
    field("agent.format_version", Number(|_| Some(FORMAT_VERSION)), "The version of this format."),
    field("agent.version", Word(|a| a.host.agent_version), "Only in the [events about the agent](running.md#the-agents-own-events)."),
    field("ecs.version", Word(|_| Some(ECS_VERSION)), "The Elastic Common Schema that the names follow."),
];

/// The fields of each of `process.ancestors`.
#[rustfmt::skip]
pub static ANCESTOR_FIELDS: &[Field<Process>] = &[
    field("entity_id", Word(|p| Some(&p.entity_id)), "As for the process."),
    field("pid", Number(|p| Some(p.key.pid.into())), "Likewise."),
    field("executable", Path(Process::executable_path), "Likewise."),
    field("untrusted", MadeList(untrusted_reasons), "Likewise."),
    field("unprivileged", Flag(is_unprivileged), "Likewise."),
];
