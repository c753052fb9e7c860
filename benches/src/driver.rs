//! Alternates between no agent and the agent, since the state of the kernel's allocators moves a
//! bare figure by more than the agent adds.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::Options;
use crate::meter::{self, Cost};
use crate::subject::{Agent, Memory};
use crate::workload::Workload;

const WARM_UP_RUNS: u64 = 100;

/// One run through the operations.
pub struct Pass {
    pub idle_per_second: f64,
    /// In the order of [`Options::operations`].
    pub costs: Vec<Cost>,
}

pub struct Round {
    pub bare: Pass,
    pub watched: Pass,
    /// After the load.
    pub memory: Memory,
}

pub struct Results {
    pub rounds: Vec<Round>,
    /// The rows of `agent latency` after a pass of its own, with the kernel's statistics on.
    pub latency: Vec<Value>,
    pub binary_bytes: u64,
}

fn pass(options: &Options, workload: &Workload, agent: Option<&Agent>) -> Result<Pass> {
    // The agent hashes a program the first time that it runs, and the kernel fills its caches.
    options.operations().try_for_each(|operation| (operation.run)(workload, WARM_UP_RUNS))?;
    let idle_per_second = meter::idle()?;
    let mut costs = Vec::new();
    for operation in options.operations() {
        agent.map(Agent::clear_output).transpose()?;
        costs.push(meter::cost(operation, workload, idle_per_second)?);
        for (agent, event) in
            agent.iter().flat_map(|agent| operation.events.iter().map(move |event| (agent, event)))
        {
            let (written, expected) = (agent.written(event)?, operation.repeats);
            ensure!(
                written == expected,
                "{written} of {expected} {event} events were delivered, so the run doesn't count"
            );
        }
    }
    Ok(Pass { idle_per_second, costs })
}

pub fn measure(options: &Options, folder: &Path) -> Result<Results> {
    let workload = Workload::new(folder)?;
    eprintln!("Timing each hook");
    let latency = {
        // The kernel's statistics slow every program down, so they are on for this pass alone.
        let _statistics = aya::sys::enable_stats(aya::sys::Stats::RunTime)?;
        let agent = Agent::start(options, folder)?;
        pass(options, &workload, Some(&agent))?;
        agent.latency()?
    };
    let mut rounds = Vec::new();
    for round in 1..=options.rounds {
        eprintln!("Round {round} of {}", options.rounds);
        let bare = pass(options, &workload, None)?;
        let agent = Agent::start(options, folder)?;
        rounds.push(Round {
            bare,
            watched: pass(options, &workload, Some(&agent))?,
            memory: agent.memory()?,
        });
    }
    Ok(Results { rounds, latency, binary_bytes: fs::metadata(&options.agent)?.len() })
}
