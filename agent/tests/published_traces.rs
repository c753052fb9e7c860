//! `agent latency --trace` against traces whose figures were published. They are other people's
//! files, so they are found through `AGENT_TEST_DATA`; without it the test is reported as ignored.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use libtest_mimic::{Arguments, Trial};

fn latency(trace: &Path, format: &str) -> String {
    let mut agent = Command::new(env!("CARGO_BIN_EXE_agent"));
    let output =
        agent.args(["latency", "--format", format, "--trace"]).arg(trace).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn figures_match(traces: &Path) {
    let published = fs::read_to_string(traces.join("published.tsv")).unwrap();
    let rows: Vec<Vec<&str>> =
        published.lines().skip(1).map(|line| line.split('\t').collect()).collect();
    assert_eq!(rows.len(), 4);
    for row in rows {
        let trace = traces.join(row[0]);
        let json: serde_json::Value = serde_json::from_str(&latency(&trace, "json")).unwrap();
        let table = latency(&trace, "table");
        let cells: Vec<&str> = table.lines().nth(1).unwrap().split_whitespace().collect();
        assert_eq!(json[0]["hook"], row[1]);
        assert_eq!(cells[..2], row[1..3]);
        for (index, key) in ["average_us", "tp99_us", "tp95_us", "tp90_us"].into_iter().enumerate()
        {
            let expected: f64 = row[3 + index].parse().unwrap();
            for actual in [json[0][key].as_f64().unwrap(), cells[2 + index].parse().unwrap()] {
                assert!(
                    (actual - expected).abs() <= 0.0001 + 1e-9,
                    "{} {key}: {actual}, not {expected}",
                    row[1]
                );
            }
        }
    }
}

fn main() {
    let data = env::var_os("AGENT_TEST_DATA").map(PathBuf::from);
    let (is_absent, traces) = (data.is_none(), data.unwrap_or_default().join("traces"));
    let test = Trial::test("published_figures_are_reproduced", move || {
        figures_match(&traces);
        Ok(())
    });
    let test = if is_absent {
        test.with_ignored_flag(true).with_kind("needs AGENT_TEST_DATA")
    } else {
        test
    };
    libtest_mimic::run(&Arguments::from_args(), vec![test]).exit();
}
