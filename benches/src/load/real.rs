//! What a monitor adds to the whole CPU under two everyday loads: a parallel build, and nginx.

use std::fs;
use std::net::SocketAddr;

use anyhow::Result;

use super::project::{HEADERS, Project, UNITS};
use super::traffic::{totals, wrk};
use crate::daemon::Daemon;
use crate::monitor::{self, Expected, Watching};
use crate::report::{Cell, Spread, Table, Unit};
use crate::run::Run;
use crate::workload::{SERVER, free_address};
use crate::{child, meter};

const BUDGET_PERCENT: f64 = 1.0;
const CLIENTS: u64 = 20;
const FULL_SECONDS: u32 = 60;
const LOADS: [&str; 2] = ["An object of a parallel build", "A request to nginx, with keep-alive"];

/// For one object, or one request.
struct Outcome {
    busy: f64,
    lines: f64,
    /// Why a peer's figure doesn't count.
    shortfall: Option<String>,
}

/// With its defaults, which open the page and write to the log for each request.
fn start_nginx(run: &Run, address: SocketAddr) -> Result<Daemon> {
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let folders = String::from_iter(folders.map(|name| format!("{name}_temp_path {name}; ")));
    fs::create_dir_all(run.folder.join("html"))?;
    fs::write(run.folder.join("html/page"), "x".repeat(4096))?;
    fs::write(
        run.folder.join("nginx.conf"),
        format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}\n\
             http {{ {folders}access_log access.log; server {{ listen {address}; root html; }} }}\n"
        ),
    )?;
    let mut nginx = run.tool("usr/sbin/nginx")?;
    nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(&run.folder);
    let daemon = Daemon::start(run, "nginx", &mut nginx, None)?;
    daemon.wait_until_listening(address).map(|()| daemon)
}

/// `load` returns how many objects or requests it was for.
fn outcome(
    run: &Run,
    monitor: Option<&Watching>,
    expected: &Expected,
    load: impl Fn() -> Result<f64>,
) -> Result<Outcome> {
    let (idle, mut lines, mut done, mut shortfall) = (meter::idle(run)?, 0, 0.0, None);
    let mut busy = 0.0;
    meter::repeat_for(run.span(2.0, FULL_SECONDS), || {
        monitor.map(Watching::forget_output).transpose()?;
        let spent = meter::cost(run, idle, 1, || load().map(|count| done += count))?.total;
        if let Some(monitor) = monitor {
            shortfall = shortfall.take().or(monitor.shortfall(run, expected)?);
            lines += monitor.lines()?;
        }
        busy += spent;
        Ok(spent)
    })?;
    Ok(Outcome { busy: busy / done, lines: lines as f64 / done, shortfall })
}

fn pass(run: &Run, project: &Project, monitor: Option<&Watching>) -> Result<[Outcome; 2]> {
    // The agent hashes a program the first time that it runs.
    project.build()?;
    run.tool("usr/bin/wrk")?.arg("--version").output()?;
    let address = free_address(SERVER)?;
    let _nginx = start_nginx(run, address)?;
    let serve = || {
        let mut wrk = wrk(run)?;
        wrk.args(["-t1", "-d1", &format!("-c{CLIENTS}"), &format!("http://{address}/page")]);
        Ok(totals(&child::read(&mut wrk)?)?.requests)
    };
    let compiles = Expected { events: &["exec"], marker: "cc1", count: UNITS as u64 };
    let connects = Expected { events: &["connect"], marker: SERVER, count: CLIENTS };
    Ok([
        outcome(run, monitor, &compiles, || project.build().map(|()| UNITS as f64))?,
        outcome(run, monitor, &connects, serve)?,
    ])
}

pub fn measure(run: &Run) -> Result<Vec<Table>> {
    let (project, monitors) = (Project::generate(run.folder.join("project"))?, monitor::all(run)?);
    // No monitor first.
    let rounds: Vec<Vec<[Outcome; 2]>> = run.rounds(|| {
        let watched = monitors.iter().map(|it| pass(run, &project, Some(&it.start(run)?)));
        [pass(run, &project, None)].into_iter().chain(watched).collect()
    })?;
    let names = monitors.iter().map(|it| it.name());
    let mut table = Table::new(
        "The whole cost of everyday loads",
        format!(
            "What all CPUs spend, and how much more with each monitor. `make -j{UNITS}` compiles C \
             files that include {HEADERS} headers each. wrk has {CLIENTS} connections, and counts too."
        ),
        ["Load", "No monitor"].into_iter().chain(names).chain(["The agent's lines, for 1,000"]),
    )
    .with_bars(1..=monitors.len());
    for (load, name) in LOADS.into_iter().enumerate() {
        let of =
            |side: usize| rounds.iter().map(move |round| (&round[side][load], &round[0][load]));
        let added = (1..=monitors.len()).map(|side| {
            let percent = Spread::of(of(side), |(it, bare)| (it.busy / bare.busy - 1.0) * 100.0);
            let figure = match monitors[side - 1].is_agent() {
                true => Unit::Percent.of(percent).ours().within(BUDGET_PERCENT),
                false => Unit::Percent.of(percent),
            };
            of(side).find_map(|it| it.0.shortfall.clone()).map_or(figure.into(), Cell::Text)
        });
        let bare = run.unit().of(Spread::of(of(0), |it| it.0.busy)).median();
        let lines = Unit::Count.of(Spread::of(of(1), |it| it.0.lines * 1000.0)).median();
        table.push(name, [bare.into()].into_iter().chain(added).chain([lines.into()]));
    }
    Ok(vec![table])
}
