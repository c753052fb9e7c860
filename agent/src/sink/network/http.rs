//! Posts batches of JSON Lines over HTTP/1.1.

use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::{HeaderName, HeaderValue, StatusCode};

use super::connection::{Connection, Dialer};
use super::record::Record;
use super::{Error, Secret, Settings, Transport, gzip};
use crate::sink::destination::Address;

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 128;
/// A longer body isn't read to its end, and the connection is closed instead.
const MAX_BODY_BYTES: u64 = 1 << 20;
/// A file of headers may not set these.
const OWN_HEADERS: [&str; 5] =
    ["host", "content-length", "content-encoding", "transfer-encoding", "connection"];

pub struct Http {
    server: Address,
    /// The request's line, and the headers that never change.
    start: String,
    dialer: Dialer,
    settings: Settings,
    connection: Option<Connection>,
}

pub(super) struct Response {
    pub status: StatusCode,
    retry_after: Option<Duration>,
    /// The body's length, if the connection can be used again after that.
    reusable_after: Option<u64>,
}

impl Http {
    pub fn new(
        server: Address,
        authority: &str,
        target: &str,
        dialer: Dialer,
        settings: Settings,
    ) -> Result<Self, Error> {
        let version = env!("CARGO_PKG_VERSION");
        let start = format!(
            "POST {target} HTTP/1.1\r\nHost: {authority}\r\nUser-Agent: agent/{version}\r\n"
        );
        let http = Self { server, start, dialer, settings, connection: None };
        http.head(0)?;
        Ok(http)
    }

    fn head(&self, body_bytes: usize) -> Result<String, Error> {
        let Settings { login, token, headers, gzip, .. } = &self.settings;
        let mut lines = headers.as_ref().map(read_headers).transpose()?.unwrap_or_default();
        if !lines.iter().any(|line| line.starts_with("content-type:")) {
            lines.push("Content-Type: application/x-ndjson".into());
        }
        if let Some(login) = login {
            let pair = format!("{}:{}", login.user, login.password.read()?);
            lines.push(format!("Authorization: Basic {}", BASE64.encode(pair)));
        }
        if let Some(token) = token {
            lines.push(format!("Authorization: Bearer {}", token.read_line()?));
        }
        lines.extend(gzip.then(|| "Content-Encoding: gzip".into()));
        Ok(format!("{}{}\r\nContent-Length: {body_bytes}\r\n\r\n", self.start, lines.join("\r\n")))
    }

    fn post(&mut self, body: &[u8]) -> Result<(), Error> {
        let head = self.head(body.len())?;
        let open = self.connection.take().and_then(Connection::if_open);
        let mut connection = open.map_or_else(|| self.dialer.dial(&self.server), Ok)?;
        let sent = connection.send(head.as_bytes()).and_then(|()| connection.send(body));
        let Response { status, retry_after, reusable_after } = match sent {
            Ok(()) => read_response(&mut connection)?,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(error.into()),
            // A server may refuse a request, and hang up, before it has read it all.
            Err(error) => read_response(&mut connection)
                .ok()
                .filter(|it| !it.status.is_success())
                .ok_or(error)?,
        };
        let mut skip = |bytes| io::copy(&mut (&mut connection).take(bytes), &mut io::sink()).ok();
        if reusable_after.is_some_and(|bytes| bytes <= MAX_BODY_BYTES && skip(bytes) == Some(bytes))
        {
            self.connection = Some(connection);
        }
        if status.is_success() { Ok(()) } else { Err(Error::Status { status, retry_after }) }
    }
}

impl Transport for Http {
    fn send(&mut self, records: &[Record]) -> Result<(), Error> {
        let lines: Vec<&[u8]> = records.iter().flat_map(|it| [&*it.text, b"\n"]).collect();
        let body = if self.settings.gzip { gzip(&lines.concat())? } else { lines.concat() };
        self.post(&body).inspect_err(|_| self.dialer.reload())
    }

    fn linger(&self) -> Duration {
        Duration::from_secs(1)
    }
}

/// Lines of `Name: value`, with the names in lower case.
fn read_headers(file: &Secret) -> Result<Vec<String>, Error> {
    let text = file.read()?;
    let lines =
        (1..).zip(text.lines()).filter(|(_, it)| !it.trim().is_empty() && !it.starts_with('#'));
    lines
        .map(|(number, line)| {
            header_in(line).ok_or_else(|| Error::Content {
                path: if let Secret::File(path) = file { path.clone() } else { Default::default() },
                fault: format!(
                    "line {number} is not `Name: value`, or is a header that the agent sets"
                ),
            })
        })
        .collect()
}

pub(super) fn header_in(line: &str) -> Option<String> {
    let (name, value) = line.split_once(':')?;
    let name = name.parse::<HeaderName>().ok().filter(|it| !OWN_HEADERS.contains(&it.as_str()))?;
    HeaderValue::from_str(value).ok().map(|_| format!("{name}: {}", value.trim()))
}

pub(super) fn read_response(connection: &mut impl Read) -> Result<Response, Error> {
    let malformed = || Error::Malformed("HTTP");
    let (mut bytes, mut start) = (Vec::new(), 0);
    while bytes.len() < MAX_HEAD_BYTES {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(length) =
            response.parse(&bytes[start..]).map_err(|_| malformed())?
        else {
            let mut more = [0; 4096];
            match connection.read(&mut more)? {
                0 => return Err(io::Error::from(ErrorKind::UnexpectedEof).into()),
                count => bytes.extend_from_slice(&more[..count]),
            }
            continue;
        };
        start += length;
        let status = StatusCode::from_u16(response.code.unwrap_or(0)).map_err(|_| malformed())?;
        if status.is_informational() {
            continue;
        }
        let header = |name: &str| {
            let found = response.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name))?;
            str::from_utf8(found.value).ok()
        };
        let number = |name| header(name)?.parse::<u64>().ok();
        let stays_open = response.version == Some(1)
            && header("transfer-encoding").is_none()
            && header("connection").is_none_or(|it| it.eq_ignore_ascii_case("keep-alive"));
        let body =
            if status == StatusCode::NO_CONTENT { Some(0) } else { number("content-length") };
        return Ok(Response {
            status,
            retry_after: number("retry-after").map(Duration::from_secs),
            reusable_after: body
                .filter(|_| stays_open)
                .and_then(|body| body.checked_sub((bytes.len() - start) as u64)),
        });
    }
    Err(malformed())
}
