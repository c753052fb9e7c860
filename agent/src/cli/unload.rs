//! `agent unload`.

use super::exit::Exit;
use super::flags::AgentFlags;
use super::output::print;
use crate::enforce::unload;

#[derive(clap::Args)]
pub struct Unload {
    /// Those of every instance
    #[arg(long, conflicts_with_all = ["state_dir", "config"])]
    all: bool,
    #[command(flatten)]
    agent: AgentFlags,
}

impl Unload {
    pub fn run(self) -> Exit {
        print(unload::run(&self.agent.state_dir()?, self.all)?)
    }
}
