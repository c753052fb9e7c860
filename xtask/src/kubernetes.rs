//! The programs of a Kubernetes cluster, which tests start themselves.

use std::path::PathBuf;

use anyhow::Result;

use crate::apt::{Apt, DEBIAN_13_BACKPORTS};
use crate::arch::Arch;
use crate::setup;

/// etcd, the API server, kubectl and helm.
pub fn control_plane() -> Result<[PathBuf; 4]> {
    // With an older etcd, as Debian 12 and conda-forge have, some watches fail.
    let etcd = Apt::Debian(DEBIAN_13_BACKPORTS, Arch::HOST)
        .unpacked("etcd", || Ok(vec!["etcd-server".into()]))?;
    Ok([
        etcd.join("usr/bin/etcd"),
        setup::conda("kubernetes-server=1.34")?.join("bin/kube-apiserver"),
        setup::conda("kubernetes-client=1.34")?.join("bin/kubectl"),
        setup::conda("kubernetes-helm=4")?.join("bin/helm"),
    ])
}

pub fn kubelet() -> Result<PathBuf> {
    Ok(setup::conda("kubernetes-node=1.34")?.join("bin/kubelet"))
}
