//! `agent policy`.

use std::path::PathBuf;

use agent_base::messages::counted;
use agent_base::table::Table;
use agent_policy::compile::{CompileOptions, compile};
use agent_policy::{Loaded, Options, builtin, load};

use super::exit::{Error, Exit};
use super::learn::Learn;
use super::output::print;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Report every error in policy files. Exits 0 if there is none. It needs no root
    Check {
        /// Policy files, or folders of them
        #[arg(value_name = "PATH", required = true)]
        paths: Vec<PathBuf>,
        /// Only warn of the parts that can't be honoured
        #[arg(long)]
        accept_partial: bool,
        /// Check them for an agent that runs with --kubernetes, and so can honour rules on Services and pods
        #[arg(long)]
        kubernetes: bool,
    },
    /// List the built-in rules that a policy can name
    Builtin,
    /// Write a policy that allows only what a workload did, in a recording or from now on
    Learn(Learn),
}

impl Command {
    pub fn run(self) -> Exit {
        match self {
            Self::Check { paths, accept_partial, kubernetes } => {
                let mut loaded = load(&Options { paths, accept_partial, has_cluster: kubernetes });
                let refusal = compile(&loaded.content, &CompileOptions::default()).err();
                loaded.diagnostics.extend(refusal.map(Into::into));
                if !loaded.report(true) {
                    return Err(Error::Invalid(loaded.errors().count(), "policies"));
                }
                print(summary(&loaded))
            }
            Self::Builtin => print(builtin::table(str::to_owned).plain()),
            Self::Learn(learn) => learn.run(),
        }
    }
}

fn summary(Loaded { content: policies, diagnostics, .. }: &Loaded) -> String {
    let mut table = Table::new(3, &["POLICY", "MODE", "ACTION", "RULES"]);
    for policy in policies {
        let rules = (policy.rules.len() + policy.allowed.len()).to_string();
        let (mode, action) = (policy.mode.name().into(), policy.action.name().into());
        table.push(vec![policy.name.clone(), mode, action, rules]);
    }
    let table = if table.is_empty() { String::new() } else { table.plain() };
    let noun = if policies.len() == 1 { "policy" } else { "policies" };
    format!(
        "{table}{} {noun}, no errors, {}\n",
        policies.len(),
        counted(diagnostics.len(), "warning")
    )
}
