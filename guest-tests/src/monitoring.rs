//! The metrics and the probes of `--metrics`, on a running agent.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::path::Path;
use std::process::Command;

use crate::policies::enforcer::{Enforcer, enter, entrance, policy};
use crate::support::refusing::{self, Step};
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        metrics_count_what_happened_and_workloads_add_no_series needs PROMTOOL in LINUX_6_1 if can_deny,
        a_blind_agent_fails_both_probes in LINUX_6_1,
    ]
}

/// It is copied only into guests that have the BPF LSM.
const PROMTOOL: &str = "/opt/bin/promtool";

/// The status code and the body.
fn get(agent: &Agent, path: &str) -> (u16, String) {
    let messages = agent.messages();
    let port = messages.split_once("http://127.0.0.1:").unwrap().1.split('/').next().unwrap();
    let mut server = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
    let mut response = String::new();
    server.write_all(format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes()).unwrap();
    server.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.into())
}

/// The status codes of `/healthz` and `/readyz`. A slow guest may still say `starting` at first.
fn probes(agent: &Agent) -> [u16; 2] {
    wait_for("a verdict", || (get(agent, "/readyz").1 != "starting\n").then_some(()));
    ["/healthz", "/readyz"].map(|path| get(agent, path).0)
}

pub fn series(agent: &Agent) -> BTreeMap<String, f64> {
    let (code, page) = get(agent, "/metrics");
    assert_eq!(code, 200, "{page}");
    let samples = page.lines().filter(|line| !line.starts_with('#'));
    let samples = samples.map(|line| line.rsplit_once(' ').unwrap());
    samples.map(|(name, value)| (name.into(), value.parse().unwrap())).collect()
}

fn assert_promtool_accepts(page: &str, folder: &Path) {
    fs::write(folder.join("page"), page).unwrap();
    let page = File::open(folder.join("page")).unwrap();
    let output = Command::new(PROMTOOL).args(["check", "metrics"]).stdin(page).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn metrics_count_what_happened_and_workloads_add_no_series() {
    const WORKLOADS: usize = 20;
    let folder = scratch();
    let secret = folder.join("secret");
    fs::write(&secret, "").unwrap();
    let forbid = policy("watched", &format!("files: [{{ path: {} }}]", text(&secret)));
    let mut enforcer = Enforcer::spawn(&[forbid], &["--metrics", "0", "--events", "bind"], |_| {});
    enforcer.agent.wait_until_listening();
    assert_eq!(probes(&enforcer.agent), [200, 200]);

    let before = series(&enforcer.agent);
    for number in 0..WORKLOADS {
        in_child(|| {
            enter(&entrance(&format!("watched/docker-{number:064x}.scope")));
            UdpSocket::bind("127.0.0.1:0").unwrap();
            File::open(&secret).unwrap_err();
        });
    }
    assert_eq!(enforcer.alerts().len(), WORKLOADS);
    let (after, status) = (series(&enforcer.agent), enforcer.agent.status());
    assert!(before.keys().eq(after.keys()));
    for name in [
        r#"agent_hook_duration_seconds_count{hook="bind",call="reported"}"#,
        r#"agent_policy_violations_total{policy="watched",action="denied"}"#,
        r#"agent_alerts_total{level="high"}"#,
        r#"agent_sink_alerts_delivered_total{sink="stdout"}"#,
    ] {
        assert_eq!(after[name] - before[name], WORKLOADS as f64, "{name}");
    }
    assert_eq!(after[r#"agent_events_total{event="bind"}"#], WORKLOADS as f64);
    assert!(after[r#"agent_hook_duration_seconds_sum{hook="bind",call="reported"}"#] > 0.0);
    let [rules, policies] = ["rules.hash", "policies.hash"].map(|field| status.at(field));
    assert_eq!(after[&format!("agent_rules_info{{hash={rules}}}")], 1.0);
    assert_eq!(after[&format!("agent_policies_info{{hash={policies},mode=\"enforcing\"}}")], 1.0);
    assert_promtool_accepts(&get(&enforcer.agent, "/metrics").1, &folder);

    shell("rm -r /sys/fs/bpf/agent; rmdir /sys/fs/cgroup/watched/docker-*");
    wait_for("it to miss its pins", || (probes(&enforcer.agent) == [200, 503]).then_some(()));
}

fn a_blind_agent_fails_both_probes() {
    let agent = Agent::spawn(&["--metrics", "0", "--events", "bind"], |command| {
        // `bind` includes `listen`.
        let programs = &["lsm_bind", "kprobe_bind", "lsm_listen", "kprobe_listen"];
        refusing::spawn(command, Step::Load, programs, libc::EPERM)
    })
    .listening();
    assert_eq!(probes(&agent), [503, 503]);
    let series = series(&agent);
    for name in [
        "agent_ready",
        r#"agent_event_visible{event="bind"}"#,
        r#"agent_hook_attached{hook="bind"}"#,
    ] {
        assert_eq!(series[name], 0.0, "{name}");
    }
}
