//! Changes rules, trusted keys, signatures and policies under a running agent.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::json;

use super::chart::{Chart, MEMORY_BUDGET_KIB};
use super::{levels, share};
use crate::gate::files::{add_rule, publish, put};
use crate::gate::signer::agent_succeeds;
use crate::policies::acts::{outcome_of, read, socket};
use crate::policies::case::Outcome;
use crate::policies::enforcer::{Pins, enter, entrance, policy, write_policies};
use crate::rules::rule;
use crate::support::*;

const STEPS: u64 = 5;
/// By then the heap's use has nearly levelled off.
const WARM_UP: u64 = 800;
const WORKLOAD: &str = "reloaded";
/// The members of the status that count reloads. The first three take turns, since they are cheap.
const COUNTS: [&str; 4] =
    ["rules.reloads", "gate.signature_reloads", "gate.trust_reloads", "policies.reloads"];

/// What the agent reads, and how often each has changed, in the order of [`COUNTS`].
struct Files {
    folder: PathBuf,
    changes: [u64; 4],
}

impl Files {
    fn new() -> Self {
        let files = Self { folder: scratch(), changes: [0; 4] };
        ["signatures", "scanned"].iter().for_each(|it| fs::create_dir(files.at(it)).unwrap());
        // On a filesystem of its own, so that the other opens aren't held.
        shell(&format!("mount -t tmpfs scanned {}", text(&files.at("scanned"))));
        let [key, certificate] = ["key", "certificate"].map(|name| files.at(name));
        agent_succeeds(&["keygen", "--key", text(&key), "--cert", text(&certificate)]);
        (0..COUNTS.len()).for_each(|which| files.write(which));
        files
    }

    fn at(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    fn flags(&self) -> [String; 5] {
        [
            ("rules", "rules.yml"),
            ("signatures", "signatures"),
            ("on-access", "scanned"),
            ("trust", "trusted.crt"),
            ("policy", "policy.yml"),
        ]
        .map(|(flag, name)| format!("--{flag}={}", text(&self.at(name))))
    }

    fn write(&self, which: usize) {
        let version = self.changes[which];
        match which {
            0 => {
                let selection = format!("{{CommandLine|endswith: ' version-{version}'}}");
                let mut rules = rule(&format!("version-{version}"), "exec", &selection);
                // Now and then a hook is attached, which the next reload detaches.
                if version % 50 == 2 {
                    rules += &rule("another-hook", "file_truncate", "{file.name: none}");
                }
                publish(&self.at("rules.yml"), rules.as_bytes());
            }
            1 => {
                let draft = scratch();
                add_rule(&draft, &format!("version_{version}_"));
                let rule = draft.join(format!("version_{version}_.yar"));
                fs::rename(rule, self.at("signatures/current.yar")).unwrap();
            }
            2 => publish(&self.at("trusted.crt"), &fs::read(self.at("certificate")).unwrap()),
            _ => {
                let family = if version.is_multiple_of(2) { "inet" } else { "inet6" };
                let body = format!("privileged: true\nsockets: [{{families: [{family}]}}]");
                write_policies(&self.at("policy.yml"), &[policy(WORKLOAD, &body)]);
            }
        }
    }

    /// Waits for their reloads. Returns the longest that the agent took to answer meanwhile.
    fn change(&mut self, agent: &Agent, which: impl Iterator<Item = usize>) -> Duration {
        for which in which {
            self.changes[which] += 1;
            self.write(which);
        }
        let mut longest = Duration::ZERO;
        wait_for("a reload", || {
            std::thread::sleep(Duration::from_millis(100));
            let (asked, status) = (Instant::now(), agent.status());
            longest = longest.max(asked.elapsed());
            (COUNTS.map(|count| status.number(count)) == self.changes).then_some(())
        });
        longest
    }

    fn assert_in_force(&self, agent: &mut Agent) {
        let [of_rules, of_signatures, _, of_policy] = self.changes;
        let pid = run(BUSYBOX, &["true", &format!("version-{of_rules}")]);
        let raised = agent.alerts().with("process.pid", pid).column("rule.id");
        assert_eq!(raised, [format!("version-{of_rules}")], "FAILED: the newest rule's alert");

        let refused = Outcome::Error(libc::EPERM);
        let mark = format!("harmless mark for version_{of_signatures}_");
        let marked = put(&self.at("scanned"), mark.as_bytes());
        assert_eq!(outcome_of(|| read(&marked)).1, refused, "FAILED: the newest signature");
        fs::remove_file(marked).unwrap();

        let is_refused = |family| {
            let in_workload = || {
                enter(&entrance(WORKLOAD));
                socket(family, libc::SOCK_DGRAM, 0)
            };
            outcome_of(in_workload).1 == refused
        };
        let is_even = of_policy.is_multiple_of(2);
        let refusals = [libc::AF_INET, libc::AF_INET6].map(is_refused);
        assert_eq!(refusals, [is_even, !is_even], "FAILED: the newest policy alone");
        agent.settled().has(json!({ "ready": true, "problems": [] }));
    }
}

/// `count` includes those of the policies.
pub fn soak(count: u64, of_policies: u64) {
    let (mut files, _pins) = (Files::new(), Pins);
    let flags = files.flags();
    let flags = flags.each_ref().map(String::as_str);
    let own = ["--events", "exec,exit", "--fold", "off"];
    let mut agent = Agent::with_builtin_rules(&[&flags[..], &own, &levels::METRICS].concat());
    let (mut chart, mut longest_silence) =
        (Chart::new("Reloads", MEMORY_BUDGET_KIB), Duration::ZERO);
    for step in 1..=STEPS {
        let cheap = share(count - of_policies, step, STEPS) as usize;
        for first in (0..cheap).step_by(3) {
            files.change(&agent, 0..(cheap - first).min(3));
        }
        for _ in 0..share(of_policies, step, STEPS) {
            longest_silence = longest_silence.max(files.change(&agent, 3..4));
        }
        files.assert_in_force(&mut agent);
        let done = files.changes.iter().sum();
        chart.add(done, levels::of_agent(&agent), done >= WARM_UP);
    }
    chart.assert_level(|| levels::of_agent(&agent));
    let [rules, signatures, trust, policies] = files.changes;
    println!(
        "Reloads: {rules} of rules, {signatures} of signatures, {trust} of trusted keys and {policies} of policies."
    );
    println!("While policies were reloaded, a status took up to {longest_silence:.1?}.");
}
