//! The soak's way into the pipeline: made-up processes and containers come and go, with no kernel.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use agent::offline::{Catalog, CatalogOptions, Lookups, Pipeline};
use agent_base::memory::{self, HugePages};
use agent_common::kind::{Kind, Kinds};
use agent_common::records::{Head, Origin, ProcessKey};
use agent_event::decode::Running;
use agent_event::workload::{Key, Workload};
use agent_event::{Digests, Program};
use agent_sinks::Backpressure;
use agent_testing::records::{self as record, key};
use anyhow::Result;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use zerocopy::{FromBytes, IntoBytes};

use crate::pipeline;

const PROCESSES_IN_A_CONTAINER: u32 = 10;
/// The agent repairs its table once in 10 s, and a busy host starts this many in that time.
const PROCESSES_BETWEEN_REPAIRS: u32 = 20_000;
/// The parent of all others.
const INIT: u32 = 1;
/// It execs itself again for each container.
const CHAIN: u32 = 2;

#[derive(clap::Args)]
pub struct Churn {
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    lose_exit_every: u32,
    /// Now and then, merge a list of the living processes
    #[arg(long)]
    repair: bool,
}

struct Node {
    pipeline: Pipeline,
    processes: u32,
    /// Also the id of the newest one's cgroup and of its working directory.
    containers: u32,
    exits_lost: u32,
}

impl Churn {
    /// Each line of standard input asks for that many more processes, and is answered by a report.
    pub fn run(self) -> Result<()> {
        HugePages::disable();
        memory::keep_one_heap();
        let mut node = Node::new()?;
        for line in io::stdin().lines() {
            for _ in 0..line?.parse::<u32>().map_err(io::Error::other)? {
                node.run_process(&self);
            }
            writeln!(io::stdout(), "{}", node.report())?;
        }
        Ok(())
    }
}

impl Node {
    fn new() -> Result<Self> {
        let catalog = Catalog::start(&CatalogOptions::default(), Path::new(""))?;
        let lookups = Lookups::start(Digests::None, Kinds::default(), catalog);
        let backpressure = Backpressure::Offline(Duration::from_secs(60));
        let pipeline = pipeline::open(&agent_rules::Options::default(), lookups, backpressure)?;
        let mut node = Self { pipeline, processes: 0, containers: 0, exits_lost: 0 };
        node.repair();
        memory::return_freed();
        Ok(node)
    }

    fn accept(&mut self, record: &[u8]) {
        self.pipeline.accept(record);
    }

    /// As an event of the newest container.
    fn accept_event(&mut self, mut record: Vec<u8>) {
        if let Ok((mut head, _)) = Head::read_from_prefix(&record) {
            head.context.cgroup = self.containers.into();
            head.context.directory = self.containers.into();
            record[..size_of::<Head>()].copy_from_slice(head.as_bytes());
        }
        self.accept(&record);
    }

    fn exec(&mut self, process: ProcessKey) {
        let args = ["job", &format!("--number={}", self.processes)];
        self.accept_event(record::exec_with(process, key(INIT, 0), "/usr/bin/job", &args, b""));
    }

    fn start_container(&mut self) {
        self.containers += 1;
        let (number, id) = (self.containers, format!("{:064x}", self.containers));
        let cgroup = format!("/system.slice/docker-{id}.scope");
        self.accept(&record::announcement(Kind::Cgroup, number.into(), &cgroup));
        let workload = Workload {
            name: Some(format!("job-{number}")),
            image: Some(format!("registry.example.com/jobs:{number}")),
            ..Workload::new(Key::Id(id))
        };
        let (reply, is_known) = oneshot::channel();
        self.pipeline.lookups.catalog().announce(workload.into(), reply);
        drop(is_known.blocking_recv());
        self.exec(key(CHAIN, number));
        self.pipeline.outputs.finish();
    }

    fn run_process(&mut self, churn: &Churn) {
        if self.processes.is_multiple_of(PROCESSES_IN_A_CONTAINER) {
            self.start_container();
        }
        self.processes += 1;
        // No pid is used twice, so nothing but an exit or a repair ends an entry.
        let pid = CHAIN + self.processes;
        self.accept(&record::fork(key(pid, 0), key(INIT, 0)));
        self.exec(key(pid, 1));
        if self.processes.is_multiple_of(churn.lose_exit_every) {
            self.exits_lost += 1;
        } else {
            self.accept_event(record::exit(key(pid, 1), 0));
        }
        if churn.repair && self.processes.is_multiple_of(PROCESSES_BETWEEN_REPAIRS) {
            self.repair();
        }
    }

    fn repair(&mut self) {
        let running = |key| Running {
            key,
            origin: Origin::default(),
            program: Program::default(),
            context: Default::default(),
            is_reader: false,
        };
        let living = [key(INIT, 0), key(CHAIN, self.containers)].map(running);
        self.pipeline.enricher.merge(living.into(), Some(self.pipeline.enricher.mark()));
    }

    fn report(&mut self) -> Value {
        self.pipeline.finish();
        let sinks = &self.pipeline.outputs.sinks;
        let written = |kind: Kind| -> u64 {
            sinks.iter().map(|sink| sink.tallies()[kind as usize].delivered).sum()
        };
        json!({
            "chained": self.containers,
            "exits_lost": self.exits_lost,
            "execs": written(Kind::Exec),
            "exits": written(Kind::Exit),
            "enrichment": self.pipeline.enricher.statistics(),
            "containers": self.pipeline.lookups.catalog().status(),
        })
    }
}
