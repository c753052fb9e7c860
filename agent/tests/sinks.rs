//! Sinks, driven by `agent replay --output`, against files and receivers on loopback: servers of
//! the tests' own, rsyslog, a Kafka broker and OpenSearch. A test whose receiver is missing is reported
//! as ignored, and so are those of the last two without `AGENT_TEST_SLOW`.

#[path = "sinks/apis.rs"]
mod apis;
#[path = "sinks/brokers.rs"]
mod brokers;
#[path = "sinks/file.rs"]
mod file;
#[path = "sinks/http.rs"]
mod http;
#[path = "sinks/kafka.rs"]
mod kafka;
#[path = "sinks/proxy.rs"]
mod proxy;
#[path = "sinks/rsyslog.rs"]
mod rsyslog;
#[path = "sinks/syslog.rs"]
mod syslog;

use std::fs::{self, File};
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use libtest_mimic::{Arguments, Trial};
use serde_json::{Value, json};

const RULE: &str = "title: Tea\nid: tea\nlevel: high\nlogsource:\n  category: process_creation\n\
                    detection:\n  selection:\n    Image: /tea\n  condition: selection\n";
/// Every credential in these tests starts with it, and no message may have it.
const SECRET: &str = "hunter2";
/// For a replay whose receiver is down.
const BRIEFLY: &str = "--wait=1s";
/// A loaded machine is slow, but nothing here waits for this long unless it fails.
const PATIENTLY: &str = "--wait=120s";

/// Where `cargo xtask test` unpacks the receivers.
fn unpacked(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/guest").join(name)
}

/// One of those programs, or else an installed one.
fn tool(path: &str) -> Option<Command> {
    let root = [unpacked("receivers"), "/".into()].into_iter().find(|it| it.join(path).exists())?;
    let mut command = Command::new(root.join(path));
    command.env("LD_LIBRARY_PATH", root.join(format!("usr/lib/{}-linux-gnu", env::consts::ARCH)));
    Some(command)
}

#[track_caller]
fn wait_for<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    agent_testing::wait_up_to(Duration::from_secs(180), what, attempt)
}

fn free_ports<const N: usize>() -> [u16; N] {
    let listeners = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.map(|listener| listener.local_addr().unwrap().port())
}

#[track_caller]
fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// It is killed when it is dropped.
struct Running(Child);

impl Running {
    /// Its output goes to `log`.
    fn listening(command: &mut Command, log: &Path, ports: &[u16]) -> Self {
        let file = File::create(log).unwrap();
        let mut server =
            Self(command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap());
        wait_for("the receiver to listen", || {
            assert!(server.0.try_wait().unwrap().is_none(), "{}", fs::read_to_string(log).unwrap());
            ports.iter().all(|&port| TcpStream::connect(("127.0.0.1", port)).is_ok()).then_some(())
        });
        server
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// `ca.pem` has signed `server.pem`, for localhost, and `client.pem`. `other.pem` is another CA.
fn make_certificates(folder: &Path) {
    let by_ca = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost";
    for (name, more) in [("ca", ""), ("other", ""), ("server", by_ca), ("client", by_ca)] {
        let line = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} -keyout {name}.key -out {name}.pem {more}"
        );
        succeeds(Command::new("openssl").args(line.split_whitespace()).current_dir(folder));
    }
}

/// An exec that fires the rule.
fn exec(number: u64, argument: &str) -> String {
    let process = json!({ "pid": number, "executable": "/tea", "args": ["tea", argument] });
    let event = json!({ "kind": "event", "action": "exec" });
    format!(
        "{}\n",
        json!({ "@timestamp": "2026-01-31T12:00:00Z", "event": event, "process": process })
    )
}

fn execs(numbers: Range<u64>) -> String {
    numbers.map(|number| exec(number, "green")).collect()
}

/// The numbers of the execs that these alerts are about.
fn numbers<'a>(lines: impl IntoIterator<Item = &'a str>) -> Vec<u64> {
    let number = |line: &str| {
        let alert: Value = serde_json::from_str(line).unwrap_or_else(|_| panic!("{line}"));
        assert_eq!(
            (&alert["rule"]["id"], alert["event"]["id"].as_str().unwrap().len()),
            (&json!("tea"), 32)
        );
        alert["process"]["pid"].as_u64().unwrap()
    };
    lines.into_iter().map(number).collect()
}

fn replay_command(folder: &Path, wait: &str, sink: &str, recording: &str) -> Command {
    fs::write(folder.join("recording"), recording).unwrap();
    let mut agent = Command::new(env!("CARGO_BIN_EXE_agent"));
    agent
        .args("replay --no-builtin-rules --rules rule.yml --fold off --spool-dir spool".split(' '));
    agent.args([wait, "--output", sink, "recording"]).current_dir(folder);
    agent.env("SECRET", format!("{SECRET}-variable"));
    for name in ["SSL_CERT_FILE", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"] {
        agent.env_remove(name).env_remove(name.to_lowercase());
    }
    agent
}

/// A replay that reads its recording from a pipe. Its messages go to the file `messages`.
impl Running {
    fn fed(folder: &Path, mut replay: Command) -> Self {
        let log = File::create(folder.join("messages")).unwrap();
        Self(replay.arg("-").stdin(Stdio::piped()).stderr(log).spawn().unwrap())
    }

    fn feed(&mut self, recording: &str) {
        self.0.stdin.as_mut().unwrap().write_all(recording.as_bytes()).unwrap();
    }
}

#[track_caller]
fn wait_for_message(folder: &Path, mention: &str) {
    let read = || fs::read_to_string(folder.join("messages")).unwrap();
    wait_for(mention, || read().contains(mention).then_some(()));
}

/// Beyond this size, a write to any file fails as it would on a full disk.
fn limit_files(agent: &mut Command, bytes: u64) {
    let limit = move || {
        // SAFETY: ignoring a signal has no preconditions.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
        let limit = rustix::process::Rlimit { current: Some(bytes), maximum: None };
        Ok(rustix::process::setrlimit(rustix::process::Resource::Fsize, limit)?)
    };
    // SAFETY: it only makes two system calls.
    unsafe { agent.pre_exec(limit) };
}

/// Asserts the exit code, that the messages mention this, and that they have no secret.
#[track_caller]
fn ends(agent: &mut Command, code: i32, mention: &str) -> String {
    let output = agent.output().unwrap();
    let messages = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(code) && messages.contains(mention),
        "{agent:?}: {messages}"
    );
    assert!(!messages.contains(SECRET) && output.stdout.is_empty(), "{messages}");
    messages.into()
}

#[track_caller]
fn delivers(folder: &Path, sink: &str, recording: &str) {
    ends(&mut replay_command(folder, PATIENTLY, sink, recording), 0, "0 dropped, 0 unsent");
}

/// Kills the agent once it has complained. By then its alerts are in the spool.
#[track_caller]
fn complains(folder: &Path, sink: &str, recording: &str, mention: &str) {
    complains_with(folder, &mut replay_command(folder, PATIENTLY, sink, recording), mention);
}

#[track_caller]
fn complains_with(folder: &Path, agent: &mut Command, mention: &str) {
    let log = folder.join("messages");
    let _agent = Running(agent.stderr(File::create(&log).unwrap()).spawn().unwrap());
    let is_told = |text: &String| {
        text.ends_with('\n')
            && (text.contains("cannot send")
                || text.contains("unsent\n")
                || text.contains("error:"))
    };
    let messages = wait_for("a complaint", || fs::read_to_string(&log).ok().filter(is_told));
    assert!(messages.contains(mention) && !messages.contains(SECRET), "{agent:?}: {messages}");
}

fn main() {
    macro_rules! trial {
        ($test:path) => {
            Trial::test(stringify!($test), || {
                let folder = tempfile::tempdir()?;
                fs::write(folder.path().join("rule.yml"), RULE)?;
                fs::write(folder.path().join("secret"), format!("{SECRET}-file\n"))?;
                make_certificates(folder.path());
                $test(folder.path());
                Ok(())
            })
        };
    }
    let trials = vec![
        trial!(http::batches_carry_credentials_and_outlast_failures_under_the_same_ids),
        trial!(http::alerts_outlast_an_outage_and_a_kill),
        trial!(http::lines_that_are_refused_while_others_pass_are_set_aside),
        trial!(http::temporary_refusals_lose_nothing_and_are_quoted_without_credentials),
        trial!(http::one_users_flood_in_an_outage_spares_anothers_alerts),
        trial!(http::a_released_spool_is_delivered_whole),
        trial!(http::a_key_in_the_path_is_in_no_message_and_no_folders_name),
        trial!(file::a_file_that_takes_nothing_gets_each_line_once_when_it_has_room),
        trial!(syslog::messages_end_in_a_newline_unless_octets_are_asked_for),
        trial!(brokers::a_fallback_partition_is_used_only_while_the_leader_is_down),
        trial!(brokers::a_refused_timestamp_names_the_clock),
        trial!(http::a_disk_that_takes_nothing_stops_no_delivery),
        trial!(apis::elasticsearch_gets_ids_and_its_item_errors_count),
        trial!(apis::splunk_gets_each_line_in_an_envelope),
        trial!(apis::loki_gets_streams_of_lines_within_its_limit),
        trial!(apis::otlp_gets_log_records_and_a_partial_success_is_counted_once),
        trial!(apis::opensearch_takes_the_template_and_a_repeat_adds_nothing).with_ignored_flag(
            !unpacked(apis::OPENSEARCH).exists() || env::var_os("AGENT_TEST_SLOW").is_none(),
        ),
        trial!(http::tls_checks_both_sides),
        trial!(http::bad_credentials_are_named_at_the_start_and_never_shown),
        trial!(proxy::https_is_tunnelled_and_the_proxy_resolves_the_name),
        trial!(proxy::http_is_forwarded_unless_no_proxy_covers_the_host),
        trial!(proxy::an_https_proxy_is_checked_against_the_systems_authorities),
        trial!(proxy::a_failing_proxy_is_named_without_its_password_and_never_bypassed),
        trial!(rsyslog::messages_arrive_over_every_socket_and_cannot_be_forged)
            .with_ignored_flag(rsyslog::is_missing()),
        trial!(rsyslog::alerts_outlast_its_restart_and_the_agents)
            .with_ignored_flag(rsyslog::is_missing()),
        trial!(kafka::alerts_arrive_by_tls_and_sasl_and_outlast_an_outage)
            .with_ignored_flag(kafka::is_missing() || env::var_os("AGENT_TEST_SLOW").is_none()),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
