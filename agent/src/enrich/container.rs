//! Finds a container's id in its cgroup's path, without asking any runtime.

use crate::event::Container;

const ID_DIGITS: usize = 64;

/// The innermost one. It needn't be the leaf, since crun and workloads make child cgroups.
pub fn in_cgroup(path: &[u8]) -> Option<Container> {
    let mut names = path.rsplit(|&byte| byte == b'/').peekable();
    while let Some(name) = names.next() {
        if let Some((prefix, id)) = split_id(name) {
            let runtime = runtime_of(prefix, names.peek().copied().unwrap_or_default());
            return Some(Container { id: id.to_owned(), runtime });
        }
    }
    None
}

pub fn is_id(text: &str) -> bool {
    text.len() == ID_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn split_id(name: &[u8]) -> Option<(&str, &str)> {
    let name = str::from_utf8(name).ok()?;
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let (prefix, id) = name.rsplit_once(['-', ':']).unwrap_or(("", name));
    // conmon watches a container from outside.
    (is_id(id) && !prefix.ends_with("conmon")).then_some((prefix, id))
}

fn runtime_of(prefix: &str, parent: &[u8]) -> Option<&'static str> {
    let named = [
        ("docker", "docker"),
        ("libpod", "podman"),
        ("libpod-payload", "podman"),
        ("containerd", "containerd"),
        ("nerdctl", "containerd"),
        ("crio", "cri-o"),
    ];
    let found = named.iter().find(|(word, _)| prefix.ends_with(word)).map(|&(_, runtime)| runtime);
    found.or((parent == b"docker").then_some("docker"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(pattern: &str) -> Option<(bool, Option<&'static str>)> {
        let id = "0123456789abcdef".repeat(4);
        let path = pattern.replace("OUTER", &"f".repeat(64)).replace("ID", &id);
        in_cgroup(path.as_bytes()).map(|container| (container.id == id, container.runtime))
    }

    #[test]
    fn every_runtimes_layout_gives_the_id() {
        for (path, runtime) in [
            ("/docker/ID", Some("docker")),
            ("/system.slice/docker-ID.scope", Some("docker")),
            ("/libpod_parent/libpod-ID", Some("podman")),
            ("/machine.slice/libpod-ID.scope/container", Some("podman")),
            ("/system.slice/web.service/libpod-payload-ID", Some("podman")),
            ("/system.slice/nerdctl-ID.scope", Some("containerd")),
            ("/kubepods/burstable/pod1-2-3/ID", None),
            ("/kubepods.slice/kubepods-pod1_2.slice/cri-containerd-ID.scope", Some("containerd")),
            (
                "/system.slice/containerd.service/kubepods-pod1_2.slice:cri-containerd:ID",
                Some("containerd"),
            ),
            ("/kubepods/pod1/crio-ID", Some("cri-o")),
            ("/actions_job/ID", None),
            ("/docker/OUTER/kubepods/pod1/crio-ID.scope/child", Some("cri-o")),
        ] {
            assert_eq!(find(path), Some((true, runtime)), "{path}");
        }
    }

    #[test]
    fn monitors_and_look_alikes_are_not_containers() {
        for path in [
            "/",
            "/user.slice/session-1.scope",
            "/p/crio-conmon-ID.scope",
            "/libpod-conmon-ID",
            "/docker/IDf",
        ] {
            assert_eq!(find(path), None, "{path}");
        }
    }
}
