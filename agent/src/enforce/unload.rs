//! `agent unload`: ends the policies that outlast the agent.

use std::io;
use std::path::{Path, PathBuf};

use agent_base::messages::{counted, reason};

use super::pins::{self, Pins};
use crate::os::{run_marks, state_dir};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}; {}", .0, .0.fix())]
    Pins(#[from] pins::Error),
    #[error(
        "the agent (pid {0}) is still running; stop it first, or take its policies out of their folder"
    )]
    Running(String),
    #[error("cannot remove the cluster's saved policies from {}: {}; run as root", .0.display(), reason(.1))]
    Forget(PathBuf, io::Error),
}

/// Unloads the instance of `own_dir`, or with `all` every instance. The next run in that folder
/// reports it. Returns the text to print.
pub fn run(own_dir: &Path, all: bool) -> Result<String, Error> {
    let state_dir = (!all).then_some(own_dir);
    // The lock keeps an agent from starting meanwhile. If the folder can't be locked for another
    // reason, no agent can be using it.
    let _lock = match state_dir.filter(|it| it.exists()).map(state_dir::lock) {
        Some(Err(state_dir::Error::Taken { pid, .. })) => return Err(Error::Running(pid)),
        other => other,
    };
    let chosen = match state_dir {
        Some(state_dir) => vec![Pins::of(state_dir)],
        None => Pins::of_every_instance()?,
    };
    let hooks =
        chosen.iter().map(|pins| pins.remove(&|_| true, &mut || {})).sum::<Result<usize, _>>()?;
    agent_cluster::forget(own_dir).map_err(|error| Error::Forget(own_dir.into(), error))?;
    if hooks > 0 && own_dir.exists() {
        run_marks::note_unload(own_dir);
    }
    let others = Pins::of_every_instance()?.len();
    if others > 0 {
        log::warn!(
            "{} left, with another --state-dir; `agent unload --all` removes every one",
            counted(others, "instance")
        );
    }
    Ok(if hooks == 0 {
        "nothing was pinned\n".into()
    } else {
        format!("unloaded {}\n", counted(hooks, "hook"))
    })
}
