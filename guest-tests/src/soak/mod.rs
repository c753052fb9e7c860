//! The scenarios of `cargo xtask soak`, which chooses their sizes.

mod accounts;
mod cgroups;
mod chart;
mod flood;
mod levels;
mod processes;
mod reloads;
mod replay;

/// With `--soak SCENARIO SIZE...`, runs that scenario and never returns.
pub fn run_if_told(in_guest: bool) {
    let args: Vec<String> = std::env::args().collect();
    let [_, flag, scenario, sizes @ ..] = args.as_slice() else { return };
    if flag != "--soak" {
        return;
    }
    let sizes: Result<Vec<u64>, _> = sizes.iter().map(|size| size.parse()).collect();
    match (scenario.as_str(), sizes.as_deref()) {
        ("replay", Ok(&[count])) => replay::soak(count),
        ("processes", Ok(&[count])) if in_guest => processes::soak(count),
        ("cgroups", Ok(&[count])) if in_guest => cgroups::soak(count),
        ("reloads", Ok(&[count, of_policies])) if in_guest => reloads::soak(count, of_policies),
        ("flood", Ok(&[rounds])) if in_guest => flood::soak(rounds),
        _ => {
            eprintln!("There is no such scenario to run here; run `cargo xtask soak`.");
            std::process::exit(2);
        }
    }
    std::process::exit(0);
}

/// That step's part of `total`. Steps count from 1, and their parts add up to it.
fn share(total: u64, step: u64, steps: u64) -> u64 {
    total * step / steps - total * (step - 1) / steps
}
