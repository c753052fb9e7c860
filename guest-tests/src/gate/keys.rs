//! Trust changes without a restart, and refusals outlast the agent.

use std::fs;

use rustix::process::Signal;

use super::attempt::*;
use super::changed_code::cached;
use super::files::*;
use super::gated::Gated;
use super::signer::*;
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [keys_change_without_a_gap_and_a_dead_agent_admits_nothing_new in ON_REQUEST,]
}

fn keys_change_without_a_gap_and_a_dead_agent_admits_nothing_new() {
    let signer = Signer::new("First");
    let mut gated = signer.start_agent("deny", &[]);
    let good = put(&scratch(), &signer.program);
    let prober = Repeating::start(|| {
        assert_eq!(workload_runs(&good).outcome, DONE, "a good exec during a reload");
        Ok(())
    });
    reloads(&mut gated, &signer);
    gated.case("no good exec fails across the reloads", |_| prober.never_failed());
    death(&mut gated, &signer);
    gated.finish();
}

fn reloads(gated: &mut Gated, signer: &Signer) {
    let (second, folder) = (Signer::new("Second"), scratch());
    let of_second = put(&folder, &second.program);
    let revoke = |gated: &mut Gated, what: &[&str]| {
        let list = signer.trust.join("revoked");
        gated.counting("trust_reloads", |_| {
            agent_succeeds(&[&["revoke", "--list", text(&list)], what].concat())
        });
    };
    gated.case("a second key is added", |gated| {
        gated.refuses(&of_second, "unknown_signer");
        gated.earn_pass(&of_second);
        let certificate = fs::read(&second.certificate).unwrap();
        gated
            .counting("trust_reloads", |_| publish(&signer.trust.join("second.crt"), &certificate));
        workload_runs(&of_second).is(DONE);
    });
    gated.case("a cached file is revoked", |gated| {
        let flawed = cached(gated, put(&folder, &signer.sign(&[&tiny()[..], b"flawed"].concat())));
        revoke(gated, &[text(&flawed)]);
        gated.refuses(&flawed, "revoked");
    });
    gated.case("the key of a cached file is revoked", |gated| {
        let program = cached(gated, put(&folder, &second.program));
        revoke(gated, &["--cert", text(&second.certificate)]);
        gated.refuses(&program, "revoked");
    });
    gated.case("a damaged certificate leaves the earlier trust", |gated| {
        let damaged = signer.trust.join("damaged.crt");
        publish(&damaged, b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n");
        gated.mentions("damaged.crt");
        workload_runs(&put(&folder, &signer.program)).is(DONE);
        gated.refuses(&of_second, "revoked");
    });
    gated.case("the damaged certificate is removed", |gated| {
        fs::remove_file(signer.trust.join("damaged.crt")).unwrap();
        gated.wait_until_ready();
    });
    gated.case("SIGHUP reloads", |gated| {
        gated.counting("trust_reloads", |gated| gated.agent.signal(Signal::HUP));
        gated.refuses(&of_second, "revoked");
    });
}

fn death(gated: &mut Gated, signer: &Signer) {
    let folder = scratch();
    let [kept, changed, unseen] = [(); 3].map(|()| put(&folder, &signer.program));
    let unsigned = put(&folder, &tiny());
    gated.case("verdicts are cached before the agent is killed", |gated| {
        // A reload that is still to come would invalidate the cached verdicts.
        std::thread::sleep(std::time::Duration::from_secs(3));
        for program in [&kept, &changed] {
            cached(gated, program.clone());
        }
    });
    gated.agent.kill();
    gated.case("while it is dead, cached code runs", |_| {
        workload_runs(&kept).is(DONE);
    });
    gated.case("while it is dead, other code is refused in the workload alone", |_| {
        for program in [&unseen, &unsigned] {
            workload_runs(program).is(DENIED);
            running(program).is(DONE);
        }
    });
    gated.case("while it is dead, a write clears a verdict", |_| {
        workload_runs(&changed).is(DONE);
        overwrite(&changed, ALTERED_START);
        workload_runs(&changed).is(DENIED);
    });
    gated.case("it starts again", |gated| {
        gated.restart();
        workload_runs(&kept).is(DONE);
        workload_runs(&unseen).is(DONE);
        gated.refuses(&changed, "altered");
    });
    gated.agent.kill();
    gated
        .case("unload ends the refusals", |gated| gated.unload_admits(|| workload_runs(&unsigned)));
}
