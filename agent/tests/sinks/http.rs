//! `http://` and `https://`, against a server that answers as each test tells it.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::sync::{Arc, Mutex};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use crate::*;

const OK: &str = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
const CHUNKED: &str = "HTTP/1.1 202 Accepted\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n";
const BAD: &str = "HTTP/1.1 400 hunter2\r\nContent-Length: 7\r\n\r\nhunter2";
const TOO_LARGE: &str = "HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n";
const BUSY: &str = "HTTP/1.1 503 Busy\r\nRetry-After: 1\r\nConnection: close\r\n\r\n";
const HANG_UP: &str = "";

#[derive(Clone)]
struct Request {
    head: String,
    body: String,
    answer: &'static str,
}

/// From the number of earlier requests, and the body.
type Answer = fn(usize, &str) -> &'static str;

#[derive(Clone, Default)]
struct Server(Arc<Mutex<Vec<Request>>>);

impl Server {
    fn start(port: u16, tls: Option<Arc<ServerConfig>>, answer: Answer) -> Self {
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
            let length = head.split_once("Content-Length: ")?.1.trim().parse().ok()?;
            let mut bytes = vec![0; length];
            stream.read_exact(&mut bytes).ok()?;
            match head.contains("Content-Encoding: gzip") {
                true => flate2::read::GzDecoder::new(&bytes[..]).read_to_string(&mut body).ok()?,
                false => (&bytes[..]).read_to_string(&mut body).ok()?,
            };
            let mut requests = self.0.lock().unwrap();
            let answer = Some(answer(requests.len(), &body));
            requests.push(Request { head, body, answer: answer? });
            stream.get_mut().write_all(answer.filter(|&it| it != HANG_UP)?.as_bytes()).ok()?;
        }
    }

    fn requests(&self) -> Vec<Request> {
        self.0.lock().unwrap().clone()
    }

    fn accepted(&self) -> Vec<u64> {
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
    let start = format!("POST /in?a=b HTTP/1.1\r\nHost: localhost:{port}\r\n");
    assert!(
        requests[0].head.starts_with(&start) && requests[0].head.contains("application/x-ndjson")
    );
    assert!(requests[0].head.contains("\r\nAuthorization: Bearer hunter2-file\r\n"));

    fs::write(folder.join("headers"), "# ours\nX-Api-Key: hunter2\r\nContent-Type: text/plain\n")
        .unwrap();
    delivers(
        folder,
        &format!("user=me password-env=SECRET headers-file=headers {url}"),
        &execs(0..1),
    );
    let head = server.requests().pop().unwrap().head;
    let wanted = "x-api-key: hunter2\r\ncontent-type: text/plain\r\nAuthorization: Basic bWU6aHVudGVyMi12YXJpYWJsZQ==\r\n";
    assert!(head.contains(wanted), "{head}");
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

pub fn a_refused_line_is_dropped_alone_but_refusing_all_empties_nothing(folder: &Path) {
    let [picky, wrong] = free_ports();
    let server = Server::start(picky, None, |_, body| match body.contains("black") {
        _ if body.len() > 20_000 => TOO_LARGE,
        true => BAD,
        false => OK,
    });
    let recording = execs(0..200) + &exec(200, "black") + &execs(201..400);
    let mut agent =
        replay_command(folder, PATIENTLY, &format!("http://127.0.0.1:{picky}"), &recording);
    ends(&mut agent, 1, "399 alerts delivered, 1 dropped, 0 unsent");
    assert_eq!(server.accepted(), Vec::from_iter((0..400).filter(|&number| number != 200)));

    let server = Server::start(wrong, None, |_, _| BAD);
    let mut agent =
        replay_command(folder, BRIEFLY, &format!("http://127.0.0.1:{wrong}"), &recording);
    ends(&mut agent, 1, "0 dropped, 400 unsent");
    assert!(server.requests().len() < 20, "it backs off");
}

pub fn a_disk_that_takes_nothing_stops_no_delivery(folder: &Path) {
    let [port] = free_ports();
    let mut agent =
        replay_command(folder, PATIENTLY, &format!("http://127.0.0.1:{port}"), &execs(0..1000));
    let limit_files = || {
        // SAFETY: ignoring a signal has no preconditions.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
        let limit = rustix::process::Rlimit { current: Some(100), maximum: Some(100) };
        Ok(rustix::process::setrlimit(rustix::process::Resource::Fsize, limit)?)
    };
    // SAFETY: it only makes two system calls.
    unsafe { agent.pre_exec(limit_files) };
    let server = Server::start(port, None, |_, _| OK);
    ends(&mut agent, 0, "its spool can't be written: file too large");
    assert_eq!(server.accepted(), Vec::from_iter(0..1000));
}

pub fn tls_checks_both_sides(folder: &Path) {
    let certificate = |name| CertificateDer::from_pem_file(folder.join(name)).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate("ca.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(folder.join("server.key")).unwrap();
    #[allow(deprecated, reason = "the agent's own choice of provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients.build().unwrap())
        .with_single_cert(vec![certificate("server.pem")], key);
    let [port] = free_ports();
    let server = Server::start(port, Some(config.unwrap().into()), |_, _| OK);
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
    assert_eq!(server.accepted(), Vec::from_iter(0..1001));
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
