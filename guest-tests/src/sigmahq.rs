//! Each of SigmaHQ's Linux rules fires on a live event. A stand-in plays the programs.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, UdpSocket};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fs};

use serde_json::json;

use crate::dns::{answer, resolve};
use crate::support::imitate::{Succeeds, on_stage, program, with_folder};
use crate::support::sigma_events::{Dice, SigmaFields, as_event, made_for, rules_in};
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        every_rule_fires_on_a_live_event needs RULES in ON_REQUEST,
    ]
}

const RULES: &str = "/opt/bin/sigma.tar";
const ATTEMPTS: usize = 12;

/// The fields travel in the environment.
fn field(name: &str) -> String {
    env::var(name).unwrap()
}

fn start(image: &str, line: &str, act: fn()) -> Command {
    let mut command = program(image, act);
    let (first, rest) =
        line.split_once(' ').map_or((line, None), |(first, rest)| (first, Some(rest)));
    command.arg0(first).args(rest);
    command
}

fn as_the_parent() {
    start(&field("Image"), &field("CommandLine"), as_the_process).succeeds();
}

fn as_the_process() {
    fs::File::create(with_folder(&field("TargetFilename"))).unwrap();
    let ip: IpAddr = field("DestinationIp").parse().unwrap();
    if let (Ok(name), IpAddr::V4(ip)) = (env::var("DestinationHostname"), ip) {
        resolve(&answer(&name, Some(ip.octets())));
    }
    // It fails, since the guest has no route. Connecting a UDP socket sends nothing anyway.
    let _ = UdpSocket::bind("0.0.0.0:0")
        .unwrap()
        .connect((ip, field("DestinationPort").parse().unwrap()));
}

fn enact(fields: &SigmaFields) {
    on_stage(|| {
        fs::create_dir_all(&fields["CurrentDirectory"]).unwrap();
        let mut parent = start(&fields["ParentImage"], &fields["ParentCommandLine"], as_the_parent);
        parent.envs(fields).current_dir(&fields["CurrentDirectory"]).succeeds();
    });
}

fn every_rule_fires_on_a_live_event() {
    let folder = scratch();
    shell(&format!("tar -xf {RULES} -C {}", text(&folder)));
    let (rules, dice) = (rules_in(&folder), &mut Dice(1));

    // A replay tells which of the made-up events are worth enacting.
    let made: Vec<_> = rules
        .iter()
        .flat_map(|rule| [rule; ATTEMPTS])
        .map(|rule| (rule, made_for(rule, dice)))
        .collect();
    let lines = made
        .iter()
        .enumerate()
        .map(|(index, (rule, fields))| format!("{}\n", as_event(rule, fields, index)));
    let recording = folder.join("made.jsonl");
    fs::write(&recording, lines.collect::<String>()).unwrap();
    let flags = ["--fold", "off", "--rules", text(&folder)];
    let replayed = agent_command(&["replay", "--no-builtin-rules", text(&recording)])
        .args(flags)
        .output()
        .unwrap();
    let mut chosen = BTreeMap::new();
    for alert in Events::parse(&String::from_utf8(replayed.stdout).unwrap()).iter() {
        let (rule, fields) = &made[alert.number("process.pid") as usize];
        if alert.at("rule.id") == &json!(rule.id) {
            chosen.entry(&rule.id).or_insert(fields);
        }
    }

    let mut agent = Agent::start(&[&["--events", "exit", "--hash", "none"], &flags[..]].concat());
    agent.status().has(json!({ "rules.active": 135, "rules.skipped": 0 }));
    chosen.into_values().for_each(enact);
    let alerts = agent.alerts();
    let fired: BTreeSet<_> =
        alerts.iter().map(|alert| (alert.text("rule.id"), alert.text("rule.author"))).collect();
    let has_fired = |rule: &&rsigma_parser::SigmaRule| {
        fired.contains(&(rule.id.as_ref().unwrap(), rule.author.as_ref().unwrap()))
    };
    let silent: Vec<_> =
        rules.iter().filter(|rule| !has_fired(rule)).map(|rule| &rule.title).collect();
    assert!(silent.is_empty(), "{silent:?}");
}
