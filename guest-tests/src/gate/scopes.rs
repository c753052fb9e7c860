//! The gate for the whole host, and for one command.

use std::fs;
use std::io::{self, Write};

use serde_json::json;

use super::attempt::*;
use super::files::*;
use super::gated::{Gated, says};
use super::signer::*;
use crate::policies::enforcer::policy_file;
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        a_host_that_requires_signatures_can_still_start_and_unload_the_agent in ON_REQUEST,
        with_a_command_only_its_descendants_are_denied in LINUX_6_1,
    ]
}

fn a_host_that_requires_signatures_can_still_start_and_unload_the_agent() {
    let (signer, folder) = (Signer::new("Release"), scratch());
    let (good, bad) = (put(&folder, &signer.program), put(&folder, &tiny()));
    let file = policy_file(&[format!("policy: host\nselect: host\n{REQUIRE_SIGNED}")]);
    let mut gated = Gated::start(&[
        "--require-signed-host",
        "--trust",
        text(&signer.trust),
        "--policy",
        text(&file),
    ]);
    gated.case("it covers the root cgroup and any other", |gated| {
        running(&good).is(DONE);
        let fields = json!({ "rule.id": "host/require-signed", "signature.problem": "unsigned" });
        gated.alerted(running(&bad).is(DENIED), fields);
        gated.refuses(&bad, "unsigned");
    });
    gated.case("root can run the agent's unsigned binary", |gated| {
        let output = gated.agent.command(&["status"]);
        assert!(output.status.success(), "{output:?}");
    });
    gated.agent.kill();
    gated.case("it starts again after SIGKILL", |gated| {
        let unseen = put(&folder, &signer.program);
        running(&unseen).is(DENIED);
        gated.restart();
        running(&unseen).is(DONE);
        running(&bad).is(DENIED);
    });
    gated.agent.kill();
    gated.case("unload ends the refusals", |gated| gated.unload_admits(|| running(&bad)));
    gated.finish();
}

/// Only the shell's built-in commands, since busybox isn't signed.
const SCRIPT: &str = r#"
cd "$0"; exec >results 2>errors; : >started; read -r go
for program in signed unsigned; do ./$program && echo $program ran || echo $program refused; done
for file in clean eicar; do (true <watched/$file) && echo $file opened || echo $file denied; done
exit 7"#;

fn with_a_command_only_its_descendants_are_denied() {
    let (signer, folder) = (Signer::new("Release"), scratch());
    let watched = folder.join("watched");
    fs::create_dir(&watched).unwrap();
    put_at(folder.join("signed"), &signer.program);
    put_at(watched.join("clean"), CLEAN);
    let unsigned = put_at(folder.join("unsigned"), &tiny());
    let infected = put_at(watched.join("eicar"), &eicar());

    let file = policy_file(&[format!("policy: command\nselect: command\n{REQUIRE_SIGNED}")]);
    let flags =
        ["--trust", text(&signer.trust), "--policy", text(&file), "--on-access", text(&watched)];
    // The command itself must be trusted too.
    signer.trust_by_manifest(&[BUSYBOX]);
    let command = ["--", BUSYBOX, "sh", "-c", SCRIPT, text(&folder)];
    let (input, mut go) = io::pipe().unwrap();
    let mut gated = Gated::spawn(&[&flags[..], &command].concat(), |agent| _ = agent.stdin(input));
    gated.agent.wait_until_listening();
    wait_for("the command to start", || folder.join("started").exists().then_some(()));

    gated.case("others are left alone", |_| {
        // Open it often enough to get an ignore mark, which must not then hide it from the
        // command's checks.
        (0..10).for_each(|_| _ = opening(&infected).is(DONE));
        running(&unsigned).is(DONE);
    });
    gated.case("the command's descendants are judged", |gated| {
        go.write_all(b"\n").unwrap();
        assert_eq!(gated.agent.ended().code(), Some(7), "the command's exit code");
        let [results, errors] =
            ["results", "errors"].map(|name| fs::read_to_string(folder.join(name)).unwrap());
        assert_eq!(
            results, "signed ran\nunsigned refused\nclean opened\neicar denied\n",
            "{errors}"
        );
    });
    gated.case("both denials are reported", |gated| {
        for (rule, file) in [("require-signed", &unsigned), (EICAR_NAME, &infected)] {
            let fields = json!({ "file.path": text(file), "event.type": "denied", "process.executable": BUSYBOX });
            says(&gated.alert_with("rule.name", rule), fields);
        }
    });
    gated.finish();
}
