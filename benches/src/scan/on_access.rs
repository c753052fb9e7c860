//! What scanning adds to an open, and takes from other work.

use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};

use super::extras::{self, Extras};
use super::generated::{Dice, RULES};
use super::index::{COPIES, ITEMS, Index};
use super::scanners::{Files, Scanner};
use crate::daemon::Memory;
use crate::meter::{self, Cost, mean};
use crate::monitor::QUIET_FLAGS;
use crate::report::{Spread, Table, Unit, whole};
use crate::run::Run;
use crate::workload::{OPERATIONS, Workload};

const OPEN_BUDGET: f64 = 1000.0;
const INDEX_BUDGET: f64 = -2.0;
const FRESH_SIZES: [(&str, usize); 2] = [("4 KiB", 4 << 10), ("1 MiB", 1 << 20)];
const FRESH_FILES: usize = 5;

struct Opens {
    known_clean: Cost,
    /// The first of a new file, for each size.
    cold: [f64; 2],
}

struct Pass {
    /// Without a scanner, and with ours on access.
    opens: Option<Opens>,
    /// The items with one copy, the items with two, and the extras.
    costs: [Vec<f64>; 3],
    memory: Memory,
}

/// By scanner. The last may be left out.
type Round = Vec<Pass>;

fn first_open(file: &Path, size: usize) -> Result<f64> {
    // No rule was made from this seed, so none matches.
    let content = Dice(u64::MAX).bytes(size);
    let costs = (0..FRESH_FILES).map(|_| {
        fs::write(file, &content)?;
        let cost = meter::elapsed(|| Ok(File::open(file).map(drop)?))?;
        fs::remove_file(file)?;
        Ok(cost)
    });
    Ok(mean(costs.collect::<Result<Vec<_>>>()?))
}

fn opens(run: &Run, workload: &Workload) -> Result<Opens> {
    let open = OPERATIONS.iter().find(|it| it.key == "open").context("no open is defined")?;
    // The gate passes a file after some hundreds of opens.
    (0..3).try_for_each(|_| open.warm_up(workload))?;
    let known_clean = open.cost(run, workload, meter::idle(run)?, open.times(run))?;
    let [small, large] = FRESH_SIZES.map(|(_, size)| first_open(&run.folder.join("fresh"), size));
    Ok(Opens { known_clean, cold: [small?, large?] })
}

pub fn measure(run: &Run) -> Result<Vec<Table>> {
    let (workload, index) = (Workload::new(&run.folder)?, Index::new(run)?);
    let extras = run.plan.has_extras().then(|| Extras::new(run, &index)).transpose()?;
    let files = Files::write(run, &index.stage.0)?;
    let mut scanners = vec![Scanner::None, Scanner::OnAccess, Scanner::OnDemand];
    scanners.extend((!run.plan.no_builtin_peers).then_some(Scanner::Clamonacc));
    let pass = |&scanner: &Scanner| {
        run.step(scanner.name())?;
        let scanning = scanner.start(run, &files)?;
        let is_compared = matches!(scanner, Scanner::None | Scanner::OnAccess);
        let opens = is_compared.then(|| opens(run, &workload)).transpose()?;
        index.warm_up(scanner)?;
        let extras = || extras.as_ref().map_or(Ok(Vec::new()), Extras::pass);
        let [one, two] = COPIES.map(|copies| index.pass(scanner, copies));
        let costs = [one?, two?, extras()?];
        scanning.prove(&files)?;
        Ok(Pass { opens, costs, memory: scanning.memory() })
    };
    let mut due = &scanners[..];
    let rounds: Vec<Round> = run.rounds(|| {
        let round = due.iter().map(pass).collect();
        if let [others @ .., Scanner::Clamonacc] = due
            && run.counts_instructions()
            && !run.plan.full
        {
            run.note("clamonacc has one round, since it is slow to emulate.");
            due = others;
        }
        round
    })?;
    run.note(format!(
        "Each scanner has the same {} YARA rules. On access, the agent runs with `{} --on-access /`, and clamonacc watches \
         only the workload's folder, less the libraries. On demand is `agent scan` at normal priority, so it takes its share of a busy CPU.",
        whole(RULES as f64),
        QUIET_FLAGS.join(" "),
    ));
    let items = ITEMS.map(|(name, ..)| name);
    let mut tables = vec![
        scores(run, &scanners, &rounds, 0, &items),
        scores(run, &scanners, &rounds, 1, &items),
    ];
    tables.extend(extras.map(|_| scores(run, &scanners, &rounds, 2, &extras::NAMES)));
    tables.extend([memory(&scanners, &rounds), added_to_opens(run, &rounds)]);
    Ok(tables)
}

/// `set` is an index of [`Pass::costs`].
fn scores(run: &Run, scanners: &[Scanner], rounds: &[Round], set: usize, names: &[&str]) -> Table {
    const ITEMS: &str = "UnixBench-style items, written for this benchmark: the cost of a loop, and the change in its score.";
    let (name, caption) = [
        ("One copy", ITEMS),
        ("Two copies", ITEMS),
        ("Other loads", "The cost of a run, and the change in its score."),
    ][set];
    let columns = ["Item"].into_iter().chain(scanners.iter().map(|it| it.name()));
    let mut table = Table::new(name, caption, columns).with_bars(1..scanners.len());
    let mut push = |name, items: Range<usize>| {
        let is_index = items.len() > 1;
        let bare =
            Spread::of(rounds.iter().filter(|_| !is_index), |it| it[0].costs[set][items.start]);
        let changes = scanners.iter().enumerate().skip(1).map(|(at, &scanner)| {
            let ratio =
                |round: &Round, item: usize| round[0].costs[set][item] / round[at].costs[set][item];
            let rounds = rounds.iter().filter(|round| at < round.len());
            let change =
                Spread::of(rounds, |it| meter::change(items.clone().map(|item| ratio(it, item))));
            let is_judged = is_index && scanner == Scanner::OnAccess;
            Unit::ScorePercent
                .of(change)
                .ours_if(is_judged)
                .within(is_judged.then_some(INDEX_BUDGET))
        });
        table.push(name, [run.unit().of(bare).median()].into_iter().chain(changes));
    };
    names.iter().enumerate().for_each(|(at, &name)| push(name, at..at + 1));
    if set < COPIES.len() {
        push("Index, their geometric mean", 0..names.len());
    }
    table
}

fn memory(scanners: &[Scanner], rounds: &[Round]) -> Table {
    let caption = "Over all of a scanner's processes, after the load.";
    let mut table = Table::new("Memory", caption, ["Scanner", "Resident", "Anonymous", "BPF maps"]);
    for (at, &scanner) in scanners.iter().enumerate().skip(1) {
        let parts: [fn(Memory) -> f64; 3] = [|it| it.resident, |it| it.anonymous, |it| it.maps];
        let figure = |part: fn(Memory) -> f64| {
            let passes = rounds.iter().filter_map(|round| round.get(at));
            Unit::Mebibytes.of(Spread::of(passes, |it| part(it.memory)))
        };
        table.push(
            scanner.name(),
            parts.map(|part| figure(part).ours_if(scanner != Scanner::Clamonacc)),
        );
    }
    table
}

fn added_to_opens(run: &Run, rounds: &[Round]) -> Table {
    let caption = "What the agent adds by scanning on access, against no agent.";
    let mut table = Table::new("Added to an open", caption, ["File", "Bare", "Added"]);
    let pairs = || rounds.iter().filter_map(|it| it[0].opens.as_ref().zip(it[1].opens.as_ref()));
    let mut push = |name: &str, budget: Option<f64>, part: &dyn Fn(&Opens) -> f64| {
        let bare = run.unit().of(Spread::of(pairs(), |(bare, _)| part(bare))).median();
        let added = Spread::of(pairs(), |(bare, scanned)| part(scanned) - part(bare));
        table.push(name, [bare, run.unit().of(added).ours().within(budget)]);
    };
    push("Known clean", run.counted(OPEN_BUDGET), &|it| {
        it.known_clean.inline.max(it.known_clean.total)
    });
    for (at, (size, _)) in FRESH_SIZES.into_iter().enumerate() {
        push(&format!("New, of {size}"), None, &|it| it.cold[at]);
    }
    table
}
