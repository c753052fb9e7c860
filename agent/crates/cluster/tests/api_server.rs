//! The watchers and the Helm chart, against a real API server on loopback. Each node is a
//! [`Cluster`] with the chart's service account, whose policies are compiled but not loaded. Without
//! the programs that `cargo xtask test --slow` downloads, those tests are reported as ignored.

#[path = "api_server/chart.rs"]
mod chart;
#[path = "api_server/faults.rs"]
mod faults;
#[path = "api_server/node.rs"]
mod node;
#[path = "api_server/policies.rs"]
mod policies;
#[path = "api_server/server.rs"]
mod server;

use std::time::Duration;

use libtest_mimic::{Arguments, Trial};

use self::server::Server;

#[track_caller]
fn wait_for<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    agent_testing::wait_up_to(Duration::from_secs(120), what, attempt)
}

macro_rules! named {
    ($($test:path,)*) => { [$((stringify!($test), $test as fn(&mut Server)),)*] };
}

fn main() {
    let tests = named![
        chart::the_plain_manifests_are_generated_from_it,
        chart::its_values_reach_the_pod,
        policies::kubectl_refuses_a_typo,
        policies::a_node_knows_only_its_own_pods_with_their_owners,
        policies::the_status_says_where_a_policy_is_in_force_and_why_not,
        policies::varmors_objects_apply_with_their_peers,
        policies::denials_show_on_their_pod_at_a_limited_rate,
        faults::policies_hold_through_an_outage_a_restart_and_a_new_token,
        faults::many_nodes_make_few_writes_and_no_conflicts,
        // Last, since it removes the release.
        chart::an_uninstall_waits_for_every_node_and_keeps_the_policies,
    ];
    let shared = std::sync::Arc::new(std::sync::Mutex::new(None));
    let trial = |(name, test): (&str, fn(&mut Server))| {
        let shared = shared.clone();
        let run = move || {
            let mut server = agent_base::locks::lock(&shared);
            test(server.get_or_insert_with(Server::with_chart));
            Ok(())
        };
        Trial::test(name, run).with_ignored_flag(!server::is_available())
    };
    let mut trials = Vec::from(tests.map(trial));
    trials.push(Trial::test("faults::an_expired_watch_and_a_busy_server_are_no_failures", || {
        faults::an_expired_watch_and_a_busy_server_are_no_failures();
        Ok(())
    }));
    let conclusion =
        libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, trials);
    agent_base::locks::lock(&shared).take();
    conclusion.exit();
}
