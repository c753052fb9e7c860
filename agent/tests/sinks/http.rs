//! `http://` and `https://`, against a server that answers as each test tells it.

use std::io::{BufRead, BufReader, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use crate::*;

pub const OK: &str = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
const CHUNKED: &str = "HTTP/1.1 202 Accepted\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n";
const BAD: &str =
    "HTTP/1.1 400 Bad\r\nContent-Length: 31\r\n\r\nno black\r\ntea for hunter2-file\x1b";
const TOO_LARGE: &str = "HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n";
const FORBIDDEN: &str = "HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n";
const BUSY: &str = "HTTP/1.1 503 Busy\r\nRetry-After: 1\r\nConnection: close\r\n\r\n";
const HANG_UP: &str = "";

#[derive(Clone)]
pub struct Request {
    pub head: String,
    pub body: String,
    answer: &'static str,
}

impl Request {
    #[track_caller]
    pub fn has(&self, header: &str) {
        assert!(self.head.contains(&format!("\r\n{header}\r\n")), "{}", self.head);
    }
}

/// From the number of earlier requests, and the body.
type Answer = fn(usize, &str) -> &'static str;

#[derive(Clone, Default)]
pub struct Server(Arc<Mutex<Vec<Request>>>);

impl Server {
    pub fn start(port: u16, tls: Option<Arc<ServerConfig>>, answer: Answer) -> Self {
        let (server, listener) = (Self::default(), TcpListener::bind(("127.0.0.1", port)).unwrap());
        let serving = server.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                match tls.clone().map(|config| ServerConnection::new(config).unwrap()) {
                    Some(session) => serving.serve(StreamOwned::new(session, socket), answer),
                    None => serving.serve(socket, answer),
                };
            }
        });
        server
    }

    fn serve(&self, stream: impl Read + Write, answer: Answer) -> Option<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let (mut head, mut body) = (String::new(), String::new());
            while !head.ends_with("\r\n\r\n") {
                stream.read_line(&mut head).ok().filter(|&count| count > 0)?;
            }
            let length = head.split_once("\ncontent-length: ")?.1.lines().next()?.parse().ok()?;
            let mut bytes = vec![0; length];
            stream.read_exact(&mut bytes).ok()?;
            match head.contains("content-encoding: gzip") {
                true => flate2::read::GzDecoder::new(&bytes[..]).read_to_string(&mut body).ok()?,
                false => (&bytes[..]).read_to_string(&mut body).ok()?,
            };
            let mut requests = self.0.lock().unwrap();
            let answer = Some(answer(requests.len(), &body));
            requests.push(Request { head, body, answer: answer? });
            stream.get_mut().write_all(answer.filter(|&it| it != HANG_UP)?.as_bytes()).ok()?;
            answer.filter(|it| !it.contains("Connection: close"))?;
        }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.0.lock().unwrap().clone()
    }

    pub fn accepted(&self) -> Vec<u64> {
        let requests = self.requests();
        let accepted = requests.iter().filter(|it| [OK, CHUNKED].contains(&it.answer));
        numbers(accepted.flat_map(|it| it.body.lines()))
    }
}

pub fn batches_carry_credentials_and_outlast_failures_under_the_same_ids(folder: &Path) {
    let [port] = free_ports();
    let answer: Answer =
        |earlier, _| *[HANG_UP, BUSY, "SSH-2.0\r\n", CHUNKED].get(earlier).unwrap_or(&OK);
    let (server, url) =
        (Server::start(port, None, answer), format!("http://localhost:{port}/in?a=b"));
    delivers(folder, &format!("token-file=secret compress=gzip {url}"), &execs(0..3000));
    assert_eq!(server.accepted(), Vec::from_iter(0..3000));
    let requests = server.requests();
    assert!(requests.len() < 100 && requests[3].body.starts_with(&requests[0].body));
    assert!(requests[0].head.starts_with("POST /in?a=b HTTP/1.1\r\n"));
    requests[0].has(&format!("host: localhost:{port}"));
    requests[0].has("content-type: application/x-ndjson");
    requests[0].has("authorization: Bearer hunter2-file");

    fs::write(folder.join("headers"), "# ours\nX-Api-Key: hunter2\r\nContent-Type: text/plain\n")
        .unwrap();
    delivers(
        folder,
        &format!("user=me password-env=SECRET headers-file=headers {url}"),
        &execs(0..1),
    );
    let last = server.requests().pop().unwrap();
    last.has("x-api-key: hunter2\r\ncontent-type: text/plain\r\nauthorization: Basic bWU6aHVudGVyMi12YXJpYWJsZQ==");
}

pub fn alerts_outlast_an_outage_and_a_kill(folder: &Path) {
    let [port] = free_ports();
    let sink = format!("http://127.0.0.1:{port}");
    ends(&mut replay_command(folder, BRIEFLY, &sink, &execs(0..500)), 1, "0 dropped, 500 unsent");
    complains(folder, &format!("name=other {sink}"), &execs(500..501), "an output that is gone");
    let server = Server::start(port, None, |_, _| OK);
    let recovered = "of earlier runs, 500 delivered, 0 discarded";
    ends(&mut replay_command(folder, PATIENTLY, &sink, ""), 0, recovered);
    delivers(folder, &format!("name=other {sink}"), &execs(501..510));
    delivers(folder, &sink, "");
    assert_eq!(server.accepted(), Vec::from_iter(0..510));
}

const QUOTED: &str = "400 Bad Request, saying `no black tea for [redacted]`";

/// The only sink's.
fn spool(folder: &Path) -> PathBuf {
    let mut folders = fs::read_dir(folder.join("spool")).unwrap();
    let only = folders.next().unwrap().unwrap().path();
    assert!(folders.next().is_none());
    only
}

pub fn lines_that_are_refused_while_others_pass_are_set_aside(folder: &Path) {
    let [port] = free_ports();
    let server = Server::start(port, None, |_, body| match body.contains("black") {
        _ if body.len() > 20_000 => TOO_LARGE,
        true => BAD,
        _ if body.contains("/etc/shadow") => FORBIDDEN,
        false => OK,
    });
    let bad = [0, 1, 2, 3, 4, 5, 200, 300, 398];
    let line = |number| match number {
        200 => exec(number, "/etc/shadow"),
        300 => exec(number, &"x".repeat(30_000)),
        _ => exec(number, if bad.contains(&number) { "black" } else { "green" }),
    };
    let sink = format!("token-file=secret http://127.0.0.1:{port}");
    let mut agent =
        replay_command(folder, PATIENTLY, &sink, &String::from_iter((0..400).map(line)));
    let messages =
        ends(&mut agent, 1, "391 alerts delivered, 9 dropped, 0 unsent; 9 set aside in ");
    assert!(messages.contains(&format!("refused.jsonl: it answered {QUOTED}")), "{messages}");
    assert_eq!(server.accepted(), Vec::from_iter((0..400).filter(|it| !bad.contains(it))));
    let kept = fs::read_to_string(spool(folder).join("refused.jsonl")).unwrap();
    assert_eq!(numbers(kept.lines()), bad);
}

pub fn temporary_refusals_lose_nothing_and_are_quoted_without_credentials(folder: &Path) {
    static REFUSES: AtomicBool = AtomicBool::new(false);
    let [port] = free_ports();
    let server =
        Server::start(port, None, |_, _| if REFUSES.load(Ordering::SeqCst) { BAD } else { OK });
    let sink = format!("token-file=secret http://127.0.0.1:{port}");
    let mut agent = Running::fed(folder, replay_command(folder, PATIENTLY, &sink, &execs(0..200)));
    agent.feed(&execs(200..201));
    wait_for("the first lines", || (server.accepted().len() == 201).then_some(()));
    REFUSES.store(true, Ordering::SeqCst);
    let (began, before) = (Instant::now(), server.requests().len());
    agent.feed(&execs(201..400));
    wait_for_message(folder, QUOTED);
    wait_for("more attempts", || (server.requests().len() > before + 25).then_some(()));
    assert!(began.elapsed() > Duration::from_millis(300), "it backs off");
    REFUSES.store(false, Ordering::SeqCst);
    assert!(agent.0.wait().unwrap().success());
    let mut accepted = server.accepted();
    accepted.sort();
    assert_eq!(accepted, Vec::from_iter(0..400));
    assert!(!spool(folder).join("refused.jsonl").exists());
}

pub fn one_users_flood_in_an_outage_spares_anothers_alerts(folder: &Path) {
    let [port] = free_ports();
    let sink = format!("spool=1M http://127.0.0.1:{port}");
    let of_user = |uid: &str, numbers: Range<u64>| {
        let lines = String::from_iter(numbers.map(|number| exec(number, &"x".repeat(1000))));
        lines.replace(r#""process":"#, &format!(r#""user":{{"id":"{uid}"}},"process":"#))
    };
    let recording = of_user("1001", 0..2000) + &of_user("1002", 2000..2005);
    ends(&mut replay_command(folder, BRIEFLY, &sink, &recording), 1, "its spool is full");
    let server = Server::start(port, None, |_, _| OK);
    delivers(folder, &sink, "");
    let accepted = server.accepted();
    assert!((500..1000).contains(&accepted.len()));
    assert!(accepted.ends_with(&[2000, 2001, 2002, 2003, 2004]));
}

pub fn a_released_spool_is_delivered_whole(folder: &Path) {
    let released = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/spool");
    succeeds(Command::new("cp").args(["-r", "--no-preserve=mode"]).arg(&released).arg(folder));
    let [port] = free_ports();
    let server = Server::start(port, None, |_, _| OK);
    let sink = format!("name=siem http://127.0.0.1:{port}");
    ends(&mut replay_command(folder, PATIENTLY, &sink, ""), 0, "37 delivered, 0 discarded");
    let stored = ["alerts", "events"].map(|prefix| {
        fs::read_to_string(released.join(format!("siem-5eabe06f/{prefix}-0000000001"))).unwrap()
    });
    let stored = stored.iter().flat_map(|file| file.lines().skip(1));
    let stored = String::from_iter(stored.map(|it| format!("{}\n", &it[it.find('{').unwrap()..])));
    assert_eq!(String::from_iter(server.requests().into_iter().map(|it| it.body)), stored);
}

pub fn a_key_in_the_path_is_in_no_message_and_no_folders_name(folder: &Path) {
    let [port] = free_ports();
    let url = format!("http://127.0.0.1:{port}/in/{SECRET}Zq3xKp9wLm2v");
    // This gives the folder the name that a released agent gave it.
    let mut released = replay_command(folder, BRIEFLY, &format!("name={url} {url}"), &execs(0..1));
    assert_eq!(released.output().unwrap().status.code(), Some(1));
    let server = Server::start(port, None, |_, _| OK);
    ends(&mut replay_command(folder, PATIENTLY, &url, &execs(1..2)), 0, "/in/redacted-");
    assert_eq!(server.accepted(), [0, 1]);
    assert!(!spool(folder).to_string_lossy().contains(SECRET));
}

pub fn a_disk_that_takes_nothing_stops_no_delivery(folder: &Path) {
    let [port] = free_ports();
    let mut agent =
        replay_command(folder, PATIENTLY, &format!("http://127.0.0.1:{port}"), &execs(0..1000));
    limit_files(&mut agent, 100);
    let server = Server::start(port, None, |_, _| OK);
    ends(&mut agent, 0, "its spool can't be written: file too large");
    assert_eq!(server.accepted(), Vec::from_iter(0..1000));
}

/// For `localhost`. With `mutual`, it demands a client certificate.
pub fn server_tls(folder: &Path, mutual: bool) -> Arc<ServerConfig> {
    let certificate = |name| CertificateDer::from_pem_file(folder.join(name)).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate("ca.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(folder.join("server.key")).unwrap();
    #[allow(deprecated, reason = "the agent's own choice of provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let clients = if mutual { clients } else { clients.allow_unauthenticated() };
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients.build().unwrap())
        .with_single_cert(vec![certificate("server.pem")], key);
    config.unwrap().into()
}

pub fn tls_checks_both_sides(folder: &Path) {
    let [port] = free_ports();
    let server = Server::start(port, Some(server_tls(folder, true)), |_, _| OK);
    let (url, ours) =
        (format!("https://localhost:{port}"), "name=a cert-file=client.pem key-file=client.key");
    complains(folder, &format!("{ours} ca-file=other.pem {url}"), &execs(0..1), "UnknownIssuer");
    complains(
        folder,
        &format!("{ours} ca-file=ca.pem https://127.0.0.1:{port}"),
        "",
        "not valid for name",
    );
    complains(folder, &format!("name=a ca-file=ca.pem {url}"), "", "cannot send");
    assert!(server.requests().is_empty());
    delivers(folder, &format!("{ours} ca-file=ca.pem {url}"), &execs(1..1000));
    let mut by_bundle =
        replay_command(folder, PATIENTLY, &format!("{ours} {url}"), &execs(1000..1001));
    ends(by_bundle.env("SSL_CERT_FILE", "ca.pem"), 0, "1 alert delivered");
    fs::create_dir(folder.join("certs")).unwrap();
    let mut by_folder =
        replay_command(folder, PATIENTLY, &format!("{ours} {url}"), &execs(1001..1002));
    ends(by_folder.env("SSL_CERT_DIR", "certs"), 1, "found no CA certificates");
    fs::copy(folder.join("ca.pem"), folder.join("certs/0a1b2c3d.0")).unwrap();
    // A replay only warns of what `agent run` refuses.
    succeeds(Command::new("chmod").arg("o+w").arg(folder.join("certs")));
    ends(&mut by_folder, 0, "chmod o-w");
    assert_eq!(server.accepted(), Vec::from_iter(0..1002));
}

pub fn bad_credentials_are_named_at_the_start_and_never_shown(folder: &Path) {
    let own = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = own.local_addr().unwrap();
    fs::write(folder.join("two"), "hunter2\r\nHost: hunter2\n").unwrap();
    for (settings, code, mention) in [
        ("password=hunter2", 2, "`password-file` or `password-env`"),
        ("token-file=absent", 1, "absent: cannot read it"),
        ("token-env=hunter2", 1, "`token-env` names is empty or not set"),
        ("token-file=two", 1, "line break"),
        ("headers-file=two", 1, "two: line 1 is not `Name: value`"),
        (
            "cert-file=client.pem key-file=secret",
            1,
            "secret: it has no unencrypted PEM private key",
        ),
        ("cert-file=client.pem key-file=server.key", 1, "server.key: its key doesn't work"),
    ] {
        let sink = format!("{settings} ca-file=ca.pem https://{address}/?x=hunter2");
        ends(&mut replay_command(folder, BRIEFLY, &sink, ""), code, mention);
    }
    let in_url = format!("https://me:hunter2@{address}");
    ends(&mut replay_command(folder, BRIEFLY, &in_url, ""), 2, "no credentials");
}
