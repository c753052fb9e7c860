//! What `agent run` does with a cluster, but for the kernel.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{io, thread};

use agent_base::Problem;
use agent_cluster::{Cluster, Options};
use agent_policy::compile::{CompileOptions, compile};
use agent_policy::model::Policy;
use tokio::sync::oneshot;

pub fn resolve(host: &str) -> io::Result<Vec<SocketAddr>> {
    assert_eq!(host, "localhost");
    Ok(vec![(Ipv4Addr::LOCALHOST, 0).into()])
}

pub struct Node {
    pub cluster: Cluster,
    policies: Arc<Mutex<Vec<Policy>>>,
    _alive: oneshot::Sender<()>,
}

impl Node {
    /// Its state folder is beside the kubeconfig. A node whose name starts with `old` can't deny.
    pub fn start(kubeconfig: &Path, name: &str) -> Self {
        let state_dir = kubeconfig.with_file_name(format!("state-{name}"));
        std::fs::create_dir_all(&state_dir).unwrap();
        let options = Options {
            kubeconfig: Some(kubeconfig.into()),
            node: name.into(),
            accept_partial: false,
        };
        let (cluster, policies) =
            (Cluster::start(&options, &state_dir, resolve).unwrap(), Arc::default());
        let ((alive, mut dropped), can_deny) = (oneshot::channel(), !name.starts_with("old"));
        let (own, in_force) = (cluster.clone(), Arc::<Mutex<_>>::clone(&policies));
        let follow = async move {
            loop {
                let check = |policy: &Policy| match policy.denies() && !can_deny {
                    true => Err(Problem::new("this kernel can't deny", "upgrade it")),
                    false => Ok(()),
                };
                let compiled =
                    |all: Vec<Policy>| compile(&all, &CompileOptions::default()).map(|_| all);
                let (plan, all) = own.plan(&[], &check, compiled).unwrap();
                *in_force.lock().unwrap() = all;
                own.note_switch(&plan, Ok(()));
                tokio::select! {
                    () = own.policies_changed() => {}
                    _ = &mut dropped => return,
                }
            }
        };
        thread::spawn(|| {
            tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(follow)
        });
        Self { cluster, policies, _alive: alive }
    }

    pub fn policy(&self, name: &str) -> Option<Policy> {
        self.policies.lock().unwrap().iter().find(|it| it.name == name).cloned()
    }

    pub fn problems(&self) -> String {
        self.cluster.problems().iter().map(|it| format!("{it}\n")).collect()
    }
}
