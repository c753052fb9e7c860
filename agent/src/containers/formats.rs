//! Reads the runtimes' files. They also hold each container's environment, so only the wanted
//! keys are kept, and no error quotes them.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use agent_base::messages::reason;
use agent_event::enrich::container;
use agent_event::workload::{Key, Pod, Workload};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::roots::{Root, Runtime};

pub const MAX_FILE_BYTES: u64 = 32 << 20;
/// Longer than any name or image reference that a runtime accepts.
const MAX_NAME_BYTES: usize = 1024;
/// The containerd namespace of Docker's containers. It is skipped, because Docker's own files say
/// more.
const DOCKER_NAMESPACE: &str = "moby";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {}; check its permissions", .0.display(), reason(.1))]
    Unreadable(PathBuf, io::Error),
    #[error("{}:{}: not the JSON that was expected; check that the right program wrote it", .0.display(), .1)]
    Malformed(PathBuf, usize),
}

/// What one file says of one container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub workload: Workload,
    /// containerd keeps the image's digest only in its database, and outside Kubernetes its name too.
    pub image_query: Option<ImageQuery>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageQuery {
    pub socket: PathBuf,
    pub namespace: String,
    pub id: String,
    /// The inode and creation time of the bundle, because a later container can have the same id.
    bundle: Option<(u64, Option<SystemTime>)>,
}

impl From<Workload> for Description {
    fn from(workload: Workload) -> Self {
        Self { workload, image_query: None }
    }
}

fn read_bytes(path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    // O_NONBLOCK keeps a FIFO at this path from blocking the thread.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    file.and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
        .map_err(|error| Error::Unreadable(path.into(), error))?;
    Ok(bytes)
}

fn json<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(bytes).map_err(|error| Error::Malformed(path.into(), error.line()))
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    json(path, &read_bytes(path)?)
}

/// `file` is one of [`Root::files`].
pub fn read(root: &Root, file: &Path) -> Result<Vec<Description>, Error> {
    describe(root, file, || read_bytes(file))
}

/// Parses a runtime's file. `content` is called only if the file is of interest.
pub fn describe(
    root: &Root,
    file: &Path,
    content: impl FnOnce() -> Result<Vec<u8>, Error>,
) -> Result<Vec<Description>, Error> {
    let folder = |up| file.ancestors().nth(up).and_then(|it| it.file_name()?.to_str());
    let folder = |up| folder(up).unwrap_or_default();
    Ok(match root.runtime {
        Runtime::Docker => vec![json::<Docker>(file, &content()?)?.describe(folder(1)).into()],
        Runtime::Containerd if folder(2) == DOCKER_NAMESPACE => Vec::new(),
        Runtime::Containerd => {
            let (spec, id, namespace) = (json::<Spec>(file, &content()?)?, folder(1), folder(2));
            let cgroup = spec.cgroup().unwrap_or_else(|| format!("/{namespace}/{id}"));
            let workload = spec.describe(id, &cgroup);
            let image_query = (workload.image_digest.is_none()
                && (workload.image.is_some() || workload.pod.is_none()))
            .then(|| {
                let bundle = file.parent().and_then(|folder| folder.metadata().ok());
                let bundle = bundle.map(|folder| (folder.ino(), folder.created().ok()));
                let socket = root.path.join("containerd.sock");
                ImageQuery { socket, namespace: namespace.into(), id: id.into(), bundle }
            });
            vec![Description { workload, image_query }]
        }
        Runtime::CriO => {
            let workload = json::<Spec>(file, &content()?)?.describe(folder(2), "");
            // Podman uses the same store, and its containers have no pod.
            Vec::from_iter(workload.pod.is_some().then(|| workload.into()))
        }
        Runtime::Podman => {
            let stored = json::<Option<Vec<Stored>>>(file, &content()?)?.unwrap_or_default();
            stored.into_iter().filter_map(Stored::describe).map(Description::from).collect()
        }
    })
}

fn valid_name(text: Option<String>) -> Option<String> {
    text.filter(|text| (1..=MAX_NAME_BYTES).contains(&text.len()))
}

/// The digest that a reference ends with, or that an image's bare id is.
pub fn digest_in(reference: &str) -> Option<String> {
    let digits = reference.rsplit_once("sha256:").map_or(reference, |it| it.1);
    container::is_id(digits).then(|| format!("sha256:{digits}"))
}

/// The wanted annotations of a bundle, or labels of a Docker container.
#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "io.kubernetes.cri.container-name")]
    cri_name: Option<String>,
    #[serde(rename = "io.kubernetes.cri.image-name")]
    cri_image: Option<String>,
    #[serde(rename = "io.kubernetes.cri.container-type")]
    cri_type: Option<String>,
    #[serde(rename = "io.kubernetes.cri.sandbox-namespace")]
    cri_namespace: Option<String>,
    #[serde(rename = "io.kubernetes.cri.sandbox-name")]
    cri_pod: Option<String>,
    #[serde(rename = "io.kubernetes.cri.sandbox-uid")]
    cri_uid: Option<String>,
    #[serde(rename = "io.kubernetes.cri-o.ImageName")]
    crio_image: Option<String>,
    #[serde(rename = "io.kubernetes.cri-o.ImageRef")]
    crio_digest: Option<String>,
    #[serde(rename = "io.kubernetes.cri-o.ContainerType")]
    crio_type: Option<String>,
    /// The kubelet's labels, as JSON.
    #[serde(rename = "io.kubernetes.cri-o.Labels")]
    crio_labels: Option<String>,
    #[serde(rename = "io.kubernetes.docker.type")]
    docker_type: Option<String>,
    #[serde(rename = "io.kubernetes.container.name")]
    name: Option<String>,
    #[serde(rename = "io.kubernetes.pod.namespace")]
    namespace: Option<String>,
    #[serde(rename = "io.kubernetes.pod.name")]
    pod: Option<String>,
    #[serde(rename = "io.kubernetes.pod.uid")]
    uid: Option<String>,
    #[serde(rename = "nerdctl/name")]
    nerdctl_name: Option<String>,
}

impl Annotations {
    fn describe(self, key: Key) -> Workload {
        let inner = self.crio_labels.and_then(|labels| serde_json::from_str::<Self>(&labels).ok());
        let inner = inner.unwrap_or_default();
        let namespace = valid_name(self.cri_namespace.or(inner.namespace).or(self.namespace));
        let pod = namespace.zip(valid_name(self.cri_pod.or(inner.pod).or(self.pod)));
        let uid = valid_name(self.cri_uid.or(inner.uid).or(self.uid)).unwrap_or_default();
        let kind = self.cri_type.or(self.crio_type).or(self.docker_type);
        let is_sandbox = pod.is_some() && matches!(kind.as_deref(), Some("sandbox" | "podsandbox"));
        let name = self.cri_name.or(inner.name).or(self.name).or(self.nerdctl_name);
        let image = valid_name(self.cri_image.or(self.crio_image));
        Workload {
            key,
            name: valid_name(name).filter(|_| !is_sandbox),
            image_digest: self.crio_digest.iter().chain(&image).find_map(|it| digest_in(it)),
            image,
            pod: pod.map(|(namespace, name)| Pod { namespace, name, uid, ..Pod::default() }),
            is_sandbox,
        }
    }
}

/// An OCI bundle's `config.json`.
#[derive(Deserialize)]
pub struct Spec {
    annotations: Option<Annotations>,
    linux: Option<Linux>,
}

#[derive(Deserialize)]
struct Linux {
    #[serde(rename = "cgroupsPath")]
    cgroup: Option<String>,
}

impl Spec {
    /// The container's cgroup path, or `None` if that is relative to the runtime's own cgroup.
    fn cgroup(&self) -> Option<String> {
        let path = self.linux.as_ref()?.cgroup.as_deref()?;
        if path.starts_with('/') {
            return Some(path.trim_end_matches('/').into());
        }
        let [slice, prefix, name] = path.split(':').collect::<Vec<_>>()[..] else { return None };
        // systemd keeps `a-b.slice` in `a.slice`.
        let slice = slice.strip_suffix(".slice").unwrap_or("system").trim_start_matches('-');
        let ends = slice.match_indices('-').map(|(end, _)| end).chain([slice.len()]);
        let parents: String =
            ends.filter(|&end| end > 0).map(|end| format!("/{}.slice", &slice[..end])).collect();
        Some(format!("{parents}/{prefix}-{name}.scope"))
    }

    pub fn describe(self, id: &str, cgroup: &str) -> Workload {
        let key =
            if container::is_id(id) { Key::Id(id.into()) } else { Key::Cgroup(cgroup.into()) };
        let mut workload = self.annotations.unwrap_or_default().describe(key);
        if workload.name.is_none() && workload.pod.is_none() && !container::is_id(id) {
            workload.name = valid_name(Some(id.into()));
        }
        workload
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Docker {
    name: Option<String>,
    /// Its id.
    image: Option<String>,
    config: Option<DockerConfig>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerConfig {
    image: Option<String>,
    labels: Option<Annotations>,
}

impl Docker {
    fn describe(self, id: &str) -> Workload {
        let DockerConfig { image, labels } = self.config.unwrap_or_default();
        let mut workload = labels.unwrap_or_default().describe(Key::Id(id.into()));
        let name = self.name.map(|name| name.trim_start_matches('/').to_owned());
        // An image can carry Kubernetes labels too, so trust them only with the kubelet's `k8s_`
        // name.
        if workload.pod.is_none() || !name.as_ref().is_some_and(|name| name.starts_with("k8s_")) {
            (workload.name, workload.pod, workload.is_sandbox) = (valid_name(name), None, false);
        }
        Workload {
            image: valid_name(image),
            image_digest: self.image.as_deref().and_then(digest_in),
            ..workload
        }
    }
}

/// An entry of the store that Podman, Buildah and CRI-O share.
#[derive(Deserialize)]
struct Stored {
    id: String,
    names: Option<Vec<String>>,
    /// Its id.
    image: Option<String>,
    /// A [`StoredMetadata`], as JSON.
    metadata: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct StoredMetadata {
    name: Option<String>,
    image_name: Option<String>,
    /// Only CRI-O writes this field.
    pod_name: Option<String>,
}

impl Stored {
    fn describe(self) -> Option<Workload> {
        let metadata: StoredMetadata = serde_json::from_str(&self.metadata?).ok()?;
        (metadata.pod_name.is_none() && container::is_id(&self.id)).then(|| Workload {
            key: Key::Id(self.id),
            // Renaming a container changes `names`, but not the metadata.
            name: valid_name(self.names.into_iter().flatten().next().or(metadata.name)),
            image: valid_name(metadata.image_name),
            image_digest: self.image.as_deref().and_then(digest_in),
            pod: None,
            is_sandbox: false,
        })
    }
}
