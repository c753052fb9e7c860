//! Twelve items in the style of UnixBench's. They are our own, in `bin/item.rs`, so their figures
//! can't be compared with its scores.

use std::io::Read;
use std::process::{Child, Stdio};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use super::generated::Dice;
use super::scanners::Scanner;
use crate::meter;
use crate::run::Run;
use crate::stage::Stage;
use crate::workload::sibling;

pub const COPIES: [u32; 2] = [1, 2];
/// UnixBench gives most items seven runs of ten seconds.
const ORIGINAL_SECONDS: u32 = 70;
/// More than the opens after which the gate passes a file.
const WARM_UP_LOOPS: u32 = 8;
/// The agent reads its ring 20 ms after a record.
const LATE_WORK: Duration = Duration::from_millis(50);

/// The name, the argument of `item`, and the loops in a batch.
pub const ITEMS: [(&str, &str, u32); 12] = [
    ("Integers and strings, as Dhrystone", "integers", 1_000_000),
    ("Floating point, as Whetstone", "floats", 200_000),
    ("execl", "execl", 150),
    ("File copy, 256-byte buffer", "copy-256", 20_000),
    ("File copy, 1024-byte buffer", "copy-1024", 15_000),
    ("File copy, 4096-byte buffer", "copy-4096", 6000),
    ("Pipe throughput", "pipe", 20_000),
    ("Pipe context switching", "switch", 5000),
    ("Process creation", "fork", 400),
    ("Shell scripts, 1 at once", "shell-1", 4),
    ("Shell scripts, 8 at once", "shell-8", 1),
    ("System call overhead", "calls", 40_000),
];

/// clamonacc holds every read of a file for a scan of all of it, so these would take it hours.
const READING_ITEMS: [&str; 5] = ["execl", "copy-256", "copy-1024", "copy-4096", "shell-1"];
const READING_SHARE: u32 = 3000;

/// Like UnixBench's, it writes files and at once reads them, so each of those needs a scan.
const SCRIPT: &str = "set -e
sort words >sorted.$$
od sorted.$$ | sort -n >dump.$$
grep the sorted.$$ | tee found.$$ | wc >count.$$
test -s dump.$$ -a -s found.$$ -a -s count.$$
rm sorted.$$ dump.$$ found.$$ count.$$
";

pub struct Index<'a> {
    run: &'a Run,
    pub stage: Stage,
}

impl<'a> Index<'a> {
    pub fn new(run: &'a Run) -> Result<Self> {
        let tools = ["sh", "sort", "od", "grep", "tee", "wc", "rm"];
        let stage = Stage::new(run.folder.join("index"), &tools)?;
        // Here, a scanner that watches only this folder sees it too.
        fs::copy(sibling("item")?, stage.command("item"))?;
        fs::write(stage.0.join("script"), SCRIPT)?;
        fs::write(stage.0.join("words"), Dice(0).text(8 << 10) + "the end\n")?;
        Ok(Self { run, stage })
    }

    /// What those loops cost. As in UnixBench, starting the item doesn't count. `late_work` is how
    /// long a scanner may go on working for what is over.
    pub fn cost(&self, item: &str, loops: u32, copies: u32, late_work: Duration) -> Result<f64> {
        let mut command = self.stage.prepare("item");
        command.args([item, &loops.to_string()]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let cannot = || format!("cannot run the item `{item}`");
        let children = (0..copies).map(|_| command.spawn());
        let mut children = children.collect::<Result<Vec<_>, _>>().with_context(cannot)?;
        for ready in children.iter_mut().filter_map(|child| child.stdout.as_mut()) {
            ready.read_exact(&mut [0]).with_context(cannot)?;
        }
        thread::sleep(late_work);
        meter::spent(self.run, || {
            children.iter_mut().for_each(|child| child.stdin = None);
            let statuses: Vec<_> = children.iter_mut().map(Child::wait).collect();
            thread::sleep(late_work);
            for status in statuses {
                let status = status.with_context(cannot)?;
                ensure!(status.success(), "the item `{item}` failed ({status})");
            }
            Ok(())
        })
    }

    /// Lets the scanner cache its verdicts on the programs and their libraries.
    pub fn warm_up(&self, scanner: Scanner) -> Result<()> {
        let loops = match scanner {
            Scanner::None | Scanner::OnAccess => WARM_UP_LOOPS,
            Scanner::OnDemand => return Ok(()),
            Scanner::Clamonacc => 1,
        };
        let run = |item| self.cost(item, loops, 1, Duration::ZERO).map(drop);
        ["execl", "fork", "shell-1"].into_iter().try_for_each(run)
    }

    /// What a loop of each item costs, with that many copies at once.
    pub fn pass(&self, scanner: Scanner, copies: u32) -> Result<Vec<f64>> {
        // Only a count has all of the CPU in it, and a scan on demand never ends.
        let late_work = if self.run.counts_instructions() && scanner != Scanner::OnDemand {
            LATE_WORK
        } else {
            Duration::ZERO
        };
        let cost = |&(_, item, loops): &(&str, &'static str, u32)| {
            if self.run.plan.full {
                self.run.step(item)?;
            }
            let is_slowed = scanner == Scanner::Clamonacc && READING_ITEMS.contains(&item);
            let loops = if is_slowed { loops.div_ceil(READING_SHARE) } else { loops };
            let batch = || self.cost(item, loops, copies, late_work);
            let cost = meter::repeat_for(self.run.span(0.2, ORIGINAL_SECONDS), batch)?;
            Ok(cost / f64::from(loops * copies))
        };
        ITEMS.iter().map(cost).collect()
    }
}
