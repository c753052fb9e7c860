//! What the Helm chart's hooks run at `helm uninstall`, since the image has no other program.

use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use super::exit::{Error, Exit, SUCCESS};
use super::output::print;
use crate::config::DEFAULT_STATE_DIR;
use crate::enforce::unload;

/// Shorter than Helm's own timeout, so that the reason is in the Job's log by then.
const TIMEOUT: Duration = Duration::from_secs(240);

#[derive(clap::Subcommand)]
pub enum Step {
    /// Wait until this node's agent has stopped, and unload its policies
    Unload,
    /// Do nothing until killed, since a DaemonSet's container must not end
    Idle,
    /// Wait until that DaemonSet is ready on every node, and delete the nodes' reports
    Finish {
        daemon_set: String,
        #[arg(long)]
        kubeconfig: Option<PathBuf>,
    },
}

impl Step {
    pub fn run(self) -> Exit {
        match self {
            Self::Unload => loop {
                match unload::run(DEFAULT_STATE_DIR.as_ref(), false) {
                    Err(unload::Error::Running(_)) => thread::sleep(Duration::from_millis(500)),
                    ended => return print(ended?),
                }
            },
            Self::Idle => loop {
                thread::park();
            },
            Self::Finish { daemon_set, kubeconfig } => {
                match agent_cluster::uninstall::finish(
                    (kubeconfig, agent_sinks::resolve_host),
                    &daemon_set,
                    TIMEOUT,
                )? {
                    0 => Ok(SUCCESS),
                    nodes => Err(Error::StillPinned(nodes as usize, daemon_set)),
                }
            }
        }
    }
}
